"""CSV and TSV files as cells of text."""

import os
import re
from collections.abc import Collection, Sequence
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
    FileShape,
    Line,
    LoadedTable,
    Reader,
    Skipped,
    file_numbers,
    path_list,
)
from etl_sql.connectors.files.csv.footer import find_footer
from etl_sql.connectors.files.csv.layout import Layout, find_layout, layout_like
from etl_sql.connectors.files.csv.records import NO_DELIMITER, Grammar, Record, rows_of
from etl_sql.connectors.files.csv.stray_rows import Part, require_only_data
from etl_sql.connectors.files.csv.tidy import lines_of_rows, tidy
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.files.plain import find_line
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.sql.quoting import literal

# Below this size, tidying a file costs less than finding out whether it is needed.
_ALWAYS_TIDIED_BYTES = 2**18
_SAMPLE_ROWS = 300
_SAMPLE_CHARACTERS = 2**17
_STUDIED_FILES = 20  # After so many, a file with the same header as the last is taken to be laid out like it.
_USUAL_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_SURVEYED_BYTES, _OVERLAP_BYTES = 2**18, 64
_FINAL_LINE_BREAKS = 2**12  # so many bytes of them may end a file that is read as it is


class _Content(NamedTuple):
    """What a file's bytes show that it may have. Its rows are checked only for that."""

    has_long_cells: bool  # of several lines
    has_doubled_quotes: bool = False
    padding: str = PADDING


class Prepared(NamedTuple):
    """A file that DuckDB can read."""

    part: Part
    path: Path
    is_tidied: bool
    skipped: Skipped | None
    content: _Content

    @property
    def layout(self) -> Layout:
        return self.part.layout


def prepare_files(reader: Reader, files: Sequence[DataFile], tidied: bool) -> list[Prepared]:
    """Unless `tidied`, a large file whose first rows are sound goes to DuckDB as it is, with checks on the way."""
    prepared: list[Prepared] = []
    for file in files:
        like = prepared[-1].layout if len(prepared) >= _STUDIED_FILES else None
        prepared.append(_prepare(reader, file, tidied, like))
    return prepared


def cells_of(reader: Reader, files: Sequence[Prepared], may_have_stray_quotes: bool = True) -> Cells:
    names, samples = _names_and_samples([file.layout for file in files])
    named = {fold(name) for file in files for name in file.layout.names[: file.layout.named]}
    alias = {key: f"c{at}" for at, key in enumerate(names)}
    groups = [list(numbers) for _, numbers in groupby(range(len(files)), lambda at: _way_of_reading(files[at]))]
    as_is = [group for group in groups if not files[group[0]].is_tidied]
    # DuckDB drops NULL fields past the last column, which hides a row that a stray delimiter has shifted. So empty
    # fields are read as '' where no quoted one needs telling from them, and are otherwise checked in a second scan.
    no_nulls = len(as_is) == len(groups) and not any(file.content.has_doubled_quotes for file in files)
    selects = []
    for group in groups:
        number = f", {file_numbers(group)}" if len(files) > 1 else ""
        scan = _scan([files[at] for at in group], alias, no_nulls)
        selects.append(f"SELECT *{number} FROM {scan} {_guard(files[group[0]], alias)}")
    is_whole = all(file.layout.is_all for file in files) and not as_is
    padding = "".join(space for space in PADDING if any(space in file.content.padding for file in files))
    fields = [
        Field(
            name,
            alias[key],
            sample=samples[key],
            unnamed_at_end=key not in named,
            is_whole=is_whole and len(samples[key]) < _SAMPLE_ROWS,
            is_untidied=bool(as_is),
            empty_is_null=no_nulls,
            padding=padding,
        )
        for key, name in names.items()
    ]
    parts = [file.part for file in files]

    def recheck() -> None:
        for group in () if no_nulls else as_is:
            reader.execute(f"SELECT count(*) FROM {_scan([files[at] for at in group], alias, no_nulls=True)}")

    def check_rows(table: LoadedTable) -> None:
        has_quotes = may_have_stray_quotes and any(file.content.has_long_cells for file in files)
        require_only_data(reader, parts, table, samples, has_quotes)

    def lines_of(number: int, rows: Collection[int]) -> dict[int, Line]:
        return lines_of_rows(reader, *parts[number], rows)

    return Cells(
        fields,
        source=f"({' UNION ALL BY NAME '.join(selects)})",
        locate=lambda name, value: _locate(reader, parts, name, value),
        files=[_shape_of(file) for file in files],
        recheck=recheck,
        require_only_data=check_rows,
        lines_of=lines_of,
    )


def _prepare(reader: Reader, file: DataFile, tidied: bool, like: Layout | None) -> Prepared:
    original = file
    delimiter = NO_DELIMITER if reader.options.delimiter == "none" else reader.options.delimiter
    if delimiter == "whitespace":
        from etl_sql.connectors.files.csv import whitespace

        file = whitespace.with_tabs(reader, file)
        delimiter = "\t"
    layout = (like and layout_like(reader, file, like)) or find_layout(reader, file, delimiter)
    if file is not original:
        whitespace.require_under_their_names(reader, original, layout)
    usual = _USUAL_DELIMITERS.get(extension_of(file.shown), ",")
    if not delimiter and layout.grammar.delimiter not in (usual, NO_DELIMITER) and len(layout.names) > 1:
        reader.note(f"the delimiter is {layout.grammar.delimiter!r}", file)
    footer = find_footer(reader, file, layout)
    end = footer.offset if footer else None
    is_header_doubtful = layout.skipped is not None and layout.skipped.could_be_data
    skipped = footer.skipped if footer and not is_header_doubtful else layout.skipped
    skips_rows = footer is not None or bool(reader.options.skip_rows_with)
    is_plain = (
        layout.first_line == (2 if layout.header else 1)
        and not layout.extra_separator
        and all(len(row.cells) == len(layout.names) and not row.after_blank for row in layout.sample)
    )
    is_large = file.path.stat().st_size > _ALWAYS_TIDIED_BYTES
    if is_plain and is_large and not (tidied or skips_rows) and (content := _survey(file.path, layout.grammar)):
        return Prepared(Part(file, layout, end), file.path, False, skipped, content)
    path = tidy(reader, file, layout, end)
    if skips_rows or reader.options.on_bad_row == "reject":  # What was left out is no evidence of any type.
        layout = _with_sample_of(path, layout)
    has_long_cells = not layout.is_all or any(row.record.last_line > row.record.line for row in layout.sample)
    return Prepared(Part(file, layout, end), path, True, skipped, _Content(has_long_cells))


def _with_sample_of(tidied: Path, layout: Layout) -> Layout:
    with tidied.open(encoding="utf-8", newline="") as copy:
        text = copy.read(LONGEST_RECORD if layout.is_all else _SAMPLE_CHARACTERS)
        is_all = not copy.read(1)
    rows = rows_of(layout.grammar.records(text, is_all, layout.first_line))
    return layout._replace(sample=list(rows), is_all=layout.is_all and is_all)


def _names_and_samples(layouts: Sequence[Layout]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Returns the name and the first values of each column, by its folded name."""
    names: dict[str, str] = {}
    samples: dict[str, list[str]] = {}
    for layout in layouts:
        is_wanted = any(len(samples.get(fold(name), ())) < _SAMPLE_ROWS for name in layout.names)
        sound = (row.record for row in layout.sample[:_SAMPLE_ROWS] if _is_sound(row.record, layout))
        rows = [record.values for record in sound] if is_wanted else []
        for at, name in enumerate(layout.names):
            names.setdefault(fold(name), name)
            if len(sample := samples.setdefault(fold(name), [])) < _SAMPLE_ROWS:
                sample += [values[at] for values in rows if at < len(values)]
    return names, samples


def _is_sound(record: Record, layout: Layout) -> bool:
    return not record.broken and not layout.is_header(record)


def _shape_of(file: Prepared) -> FileShape:
    layout = file.layout
    delimiter = layout.grammar.delimiter if len(layout.names) > 1 else None
    return FileShape(file.part.file, layout.names[: layout.named], delimiter, file.skipped)


def _way_of_reading(file: Prepared) -> tuple[object, ...]:
    return file.is_tidied, file.layout.grammar, file.layout.names, file.layout.header is None


def _locate(reader: Reader, parts: Sequence[Part], name: str, value: str) -> Place:
    """Finds the first line on which a column has a value."""
    for file, layout, _ in parts:
        if fold(name) in (keys := list(map(fold, layout.names))):
            grammar = layout.grammar
            needle = re.split("[\r\n]", value.replace(grammar.quote, grammar.quote * 2))[0]
            before = f"(?:{grammar.any_field}{grammar.separator}){{{keys.index(fold(name))}}}"
            padding = f"[{PADDING.replace(grammar.delimiter, '')}{grammar.quote}]*"
            pattern = f"{before}{padding}{re.escape(needle)}{padding}(?:{grammar.separator}|$)"
            if place := find_line(reader, file, needle, pattern, layout.first_line):
                return place
    # After a cell with a line break, the value is on a line that does not start a record.
    found = (find_line(reader, file, value, ".", layout.first_line) for file, layout, _ in parts)
    return next(filter(None, found), Place(parts[0].file.shown))


def _scan(files: Sequence[Prepared], alias: dict[str, str], no_nulls: bool) -> str:
    layout = files[0].layout
    columns = ", ".join(f"{alias[fold(name)]}: 'VARCHAR'" for name in layout.names)
    has_header = layout.header is not None and not files[0].is_tidied
    quote = literal(layout.grammar.quote)
    line_end = ", new_line = '\\n'" if files[0].is_tidied else ""
    nulls = ", nullstr = '\x02\x03'" if no_nulls else ""
    return f"""read_csv(
        {path_list(file.path for file in files)}, columns = {{{columns}}}, header = {has_header},
        delim = {literal(layout.grammar.delimiter)}, quote = {quote}, escape = {quote}, auto_detect = false,
        strict_mode = true, allow_quoted_nulls = false, compression = 'none', hive_partitioning = false,
        max_line_size = {LONGEST_RECORD}, buffer_size = {2 * LONGEST_RECORD}{line_end}{nulls})"""


def _guard(file: Prepared, alias: dict[str, str]) -> str:
    """Returns SQL that stops the scan at a row which tidying would leave out: a blank one, or the header again."""
    if file.is_tidied:
        return ""
    layout = file.layout
    columns = [alias[fold(name)] for name in layout.names]
    blank = f"trim(concat({', '.join(columns)}), {literal(PADDING + chr(26))}) = ''"
    branches = [f"WHEN {columns[0]} IS NULL OR {columns[0]} < '!' THEN CASE WHEN {blank} THEN {UNTIDY} ELSE true END"]
    if layout.header and layout.named > 1:
        at = min(layout.named, len(layout.header.fields)) - 1
        branches.insert(0, f"WHEN {columns[at]} = {literal(layout.header.values[at])} THEN {UNTIDY}")
    return f"WHERE CASE {' '.join(branches)} ELSE true END"


def _survey(path: Path, grammar: Grammar) -> _Content | None:
    """Returns what a file may have in its cells, or None if it has to be tidied.

    That is so if it may have a blank line before its last row, which DuckDB passes over in silence, or a cell like
    "a" "b", which DuckDB reads as the one value a b. rfind is used because it finds two bytes three times as quickly.
    """
    if grammar.quote != '"':
        return None
    spaced = re.compile(rb'"(?<![%s\r\n"]") +"' % re.escape(grammar.delimiter.encode()))
    has_quotes = False
    has_doubled_quotes = False
    padding: set[str] = set()
    with path.open("rb") as stream:
        size = path.stat().st_size
        while text := stream.read(_SURVEYED_BYTES):
            is_at_end = stream.tell() > size - _FINAL_LINE_BREAKS
            rows = text.rstrip(b"\r\n") if is_at_end else text
            has_cr = b"\r" in text
            if (has_cr and b"\n" not in text) or rows.rfind(b"\n\r" if has_cr else b"\n\n") >= 0:
                return None
            if b'"' in text:
                has_quotes = True
                has_doubled_quotes = has_doubled_quotes or text.rfind(b'""') >= 0
                if text.rfind(b'" ') >= 0 and spaced.search(text):
                    return None
            padding.update(space for space in PADDING if space.encode()[-1] in text)
            if stream.tell() < size:  # The pieces overlap, so that nothing is missed where two of them meet.
                stream.seek(-_OVERLAP_BYTES, os.SEEK_CUR)
    return _Content(has_quotes, has_doubled_quotes, "".join(padding))
