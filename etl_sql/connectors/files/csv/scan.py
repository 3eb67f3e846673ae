"""CSV and TSV files as cells of text."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    LONGEST_RECORD,
    PADDING,
    UNTIDY,
    Cells,
    DataFile,
    Field,
    Reader,
    path_list,
    quoted,
)
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.footer import find_end
from etl_sql.connectors.files.csv.layout import Layout, Row, find_layout, layout_like
from etl_sql.connectors.files.csv.records import NO_DELIMITER, Record, unquoted
from etl_sql.connectors.files.csv.tidy import tidy
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.files.plain import find_line
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.sql.quoting import literal

# Tidying counts blank lines, which DuckDB passes over in silence. Below this size it costs nothing.
_ALWAYS_TIDIED_BYTES = 2**18
_SAMPLE_ROWS = 300
_STUDIED_FILES = 20  # After so many, a file with the same header as the last is taken to be laid out like it.


class _Part(NamedTuple):
    file: DataFile
    layout: Layout
    path: Path  # what DuckDB reads
    is_tidied: bool
    has_doubled_quotes: bool = False


def read_delimited(reader: Reader, files: Sequence[DataFile], tidied: bool, delimiter: str | None = None) -> Cells:
    """Unless `tidied`, a large file whose first rows are sound goes to DuckDB as it is, with checks on the way."""
    given = NO_DELIMITER if reader.options.delimiter == "none" else reader.options.delimiter
    parts: list[_Part] = []
    for file in files:
        like = parts[-1].layout if len(parts) >= _STUDIED_FILES else None
        parts.append(_prepare(reader, file, tidied, delimiter or given, like))
    names: dict[str, str] = {}
    samples: dict[str, list[str]] = {}
    named: set[str] = set()
    for layout in (part.layout for part in parts):
        is_wanted = any(len(samples.get(fold(name), ())) < _SAMPLE_ROWS for name in layout.names)
        rows = [row.record.fields for row in layout.sample if is_wanted and _is_sound(row.record, layout)]
        named.update(map(fold, layout.names[: layout.named]))
        for at, name in enumerate(layout.names):
            names.setdefault(fold(name), name)
            if len(sample := samples.setdefault(fold(name), [])) < _SAMPLE_ROWS:
                sample += [unquoted(fields[at]) for fields in rows if at < len(fields)]
    alias = {key: f"c{at}" for at, key in enumerate(names)}
    groups = [list(group) for _, group in groupby(parts, lambda part: (part.is_tidied, _shape(part.layout)))]
    as_is = [group for group in groups if not group[0].is_tidied]
    # DuckDB drops NULL fields past the last column, which hides a row that a stray delimiter has shifted. So empty
    # fields are read as '' where no quoted one needs telling from them, and are otherwise checked in a second scan.
    no_nulls = len(as_is) == len(groups) and not any(part.has_doubled_quotes for part in parts)
    selects = [f"FROM {_scan(group, alias, no_nulls)} {_guard(group[0], alias)}" for group in groups]
    is_whole = all(part.layout.is_all for part in parts) and not as_is

    def locate(name: str, value: str) -> Place:
        for file, layout, *_ in parts:
            if fold(name) in (keys := list(map(fold, layout.names))):
                grammar, needle = layout.grammar, re.split("[\r\n]", value.replace('"', '""'))[0]
                before = f"(?:{grammar.any_field}{grammar.separator}){{{keys.index(fold(name))}}}"
                padding = f'[{PADDING.replace(grammar.delimiter, "")}"]*'
                pattern = f"{before}{padding}{re.escape(needle)}{padding}(?:{grammar.separator}|$)"
                if place := find_line(reader, file, needle, pattern, layout.first_line):
                    return place
        # After a cell with a line break, the value is on a line that does not start a record.
        return find_line(reader, files[0], value, ".", parts[0].layout.first_line) or Place(files[0].shown)

    def recheck() -> None:
        for group in () if no_nulls else as_is:
            reader.execute(f"SELECT count(*) FROM {_scan(group, alias, no_nulls=True)}")

    return Cells(
        fields=[
            Field(
                name,
                alias[key],
                "cell",
                samples[key],
                key not in named,
                is_whole and len(samples[key]) < _SAMPLE_ROWS,
                bool(as_is),
                no_nulls,
            )
            for key, name in names.items()
        ],
        source=f"({' UNION ALL BY NAME '.join(selects)})",
        locate=locate,
        recheck=recheck,
        delimiters={part.layout.grammar.delimiter for part in parts},
    )


def _prepare(reader: Reader, file: DataFile, tidied: bool, delimiter: str | None, like: Layout | None) -> _Part:
    layout = (like and layout_like(reader, file, like)) or find_layout(reader, file, delimiter)
    usual = "\t" if extension_of(file.shown) == ".tsv" else ","
    if not delimiter and layout.grammar.delimiter not in (usual, NO_DELIMITER) and len(layout.names) > 1:
        reader.note(f"the delimiter is {layout.grammar.delimiter!r}", file)
    end = find_end(reader, file, layout)
    _note_doubtful_rows(reader, file, layout, is_cut=end is not None)
    is_plain = (
        layout.first_line == (2 if layout.header else 1)
        and end is None
        and not layout.extra_separator
        and all(len(row.cells) == len(layout.names) and not row.after_blank for row in layout.sample)
    )
    if is_plain and not tidied and file.path.stat().st_size > _ALWAYS_TIDIED_BYTES:
        has_doubled, has_spaced = _survey_quotes(file.path, layout.grammar.delimiter)
        if not has_spaced:  # DuckDB would read "a" "b" as the one value a b.
            return _Part(file, layout, file.path, False, has_doubled)
    path = tidy(reader, file, layout, end)
    if end is not None and layout.is_all:  # The footer is no evidence of any type.
        with path.open(encoding="utf-8", newline="") as copy:
            records = layout.grammar.records(copy.read(), is_all=True)
            layout = layout._replace(sample=[Row(record, [], False) for record in records])
    return _Part(file, layout, path, True)


def _note_doubtful_rows(reader: Reader, file: DataFile, layout: Layout, is_cut: bool) -> None:
    """Among the first rows, those that load as they are written but may not be what they seem."""
    footer = (reader.options.skip_footer or 0) if is_cut and layout.is_all else 0
    rows, delimiter = layout.sample[: max(len(layout.sample) - footer, 0)], layout.grammar.delimiter
    for row in rows:
        label = next(filter(None, row.cells), "")
        if heuristics.says_total(label) and any(map(heuristics.is_value, row.cells)):
            reader.note(f"line {row.record.line} says {quoted(label)}, and is loaded as a row like any other", file)
            break
    for record in (row.record for row in rows if row.record.last_line > row.record.line):
        widths = {line.count(delimiter) + 1 for line in record.text.splitlines()}
        if len(layout.names) > 1 and widths == {len(layout.names)}:
            lines = f"lines {record.line} to {record.last_line}"
            reader.note(f"quotes make one row of {lines}, though each is as wide as a row; is a quote astray?", file)
            break


def _is_sound(record: Record, layout: Layout) -> bool:
    return (
        not record.broken
        and not layout.is_header(record)
        and layout.named <= len(record.fields) <= len(layout.names) + layout.extra_separator
    )


def _shape(layout: Layout) -> tuple[object, ...]:
    return layout.grammar.delimiter, layout.names, layout.header is None


def _scan(parts: Sequence[_Part], alias: dict[str, str], no_nulls: bool) -> str:
    layout = parts[0].layout
    columns = ", ".join(f"{alias[fold(name)]}: 'VARCHAR'" for name in layout.names)
    has_header = layout.header is not None and not parts[0].is_tidied
    line_end = ", new_line = '\\n'" * parts[0].is_tidied
    nulls = ", nullstr = '\x02\x03'" * no_nulls
    return f"""read_csv(
        {path_list(part.path for part in parts)}, columns = {{{columns}}}, header = {has_header},
        delim = {literal(layout.grammar.delimiter)}, quote = '"', escape = '"', auto_detect = false, strict_mode = true,
        allow_quoted_nulls = false, compression = 'none', hive_partitioning = false,
        max_line_size = {LONGEST_RECORD}, buffer_size = {2 * LONGEST_RECORD}{line_end}{nulls})"""


def _guard(part: _Part, alias: dict[str, str]) -> str:
    """Stops the scan at a row that tidying would leave out: a blank one, or the header again."""
    if part.is_tidied:
        return ""
    columns = [alias[fold(name)] for name in part.layout.names]
    blank = f"trim(concat({', '.join(columns)}), {literal(PADDING)}) = ''"
    branches = [f"WHEN {columns[0]} IS NULL OR {columns[0]} < '!' THEN CASE WHEN {blank} THEN {UNTIDY} ELSE true END"]
    if part.layout.header and part.layout.named > 1:
        at = min(part.layout.named, len(part.layout.header.fields)) - 1
        branches.insert(0, f"WHEN {columns[at]} = {literal(unquoted(part.layout.header.fields[at]))} THEN {UNTIDY}")
    return f"WHERE CASE {' '.join(branches)} ELSE true END"


def _survey_quotes(path: Path, delimiter: str) -> tuple[bool, bool]:
    """Whether there are two quotes in a row, and whether a closing quote may be followed by spaces and another."""
    spaced, doubled = re.compile(rb'"(?<![%s\r\n"]") +"' % re.escape(delimiter.encode())), False
    with path.open("rb") as stream:
        text = b""
        while chunk := stream.read(2**20):
            text = text[-64:] + chunk if b'"' in chunk else chunk[-64:]
            doubled = doubled or b'""' in text
            if b'" ' in text and spaced.search(text):
                return doubled, True
    return doubled, False
