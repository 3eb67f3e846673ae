"""Finds the table in a delimited file: its delimiter, its header, and what stands above it."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    LONGEST_RECORD,
    SHOW_BREAKS,
    Choice,
    DataFile,
    Reader,
    Skipped,
    distinct_names,
    quoted,
    require_few_enough_columns,
    some,
)
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.delimiters import find_delimiter
from etl_sql.connectors.files.csv.records import Grammar, Record, Row, grammar_of, rows_of
from etl_sql.connectors.files.csv.start import (
    ROWS_COMPARED,
    guess_start,
    heads_the_rest,
    is_published_header,
    place_of,
    require_only_titles_above,
    usual_width,
)
from etl_sql.connectors.files.plain import chunks, line_breaks, wrong_encoding
from etl_sql.core.errors import FAILED, EtlError, Place, counted

BROKEN_QUOTE = "A quote on this line is not closed, or there is text after its closing quote."
QUOTE_ADVICE = 'Close it. A quote inside a quoted cell is written twice: "5"" pipe".'
_HEAD_BYTES, _HEAD_RECORDS, _FEWEST_LINES = 2**17, 300, 60
_GLANCED_ROWS = 16
_TALLEST_HEADER, _MOST_TITLES = 12, 4
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t| ]*(?:\r\n|\n|\r)', re.IGNORECASE)
_IN_SINGLE_QUOTES = re.compile(r" *'.*' *", re.DOTALL)


class Layout(NamedTuple):
    grammar: Grammar
    names: list[str]
    named: int  # how many columns there are up to the last that has a name
    header: Record | None
    first_line: int  # of the data
    extra_separator: bool  # the rows end with a separator that the header lacks
    sample: list[Row]
    is_all: bool  # the sample is the whole file
    skipped: Skipped | None  # the last row of the header, if the settings say how many it has

    def is_header(self, record: Record) -> bool:
        """Tells whether a record is the header again, quoted or not. A lone name could as well be a value."""
        if not self.header or len(self.names) < 2 or len(record.fields) != len(self.header.fields):
            return False
        first, *rest = record.fields
        return record._replace(fields=[first.removeprefix("\ufeff"), *rest]).values == self.header.values

    @property
    def first_rows(self) -> list[list[str]]:
        return [row.cells for row in self.sample[:ROWS_COMPARED]]


def find_layout(reader: Reader, file: DataFile, delimiter: str | None) -> Layout:
    options = reader.options
    grammar, rows, is_all = _first_rows(reader, file, delimiter)
    start = _find_start(reader, file, rows, grammar)
    top = rows[start]
    require_few_enough_columns(len(top.cells), place_of(file, top))
    height = 1 if options.header is None else options.header
    header = rows[start : start + height]
    body = rows[start + height :]
    _require_sound_quotes(reader, file, header, body)
    if len(header) > 1:
        reader.note(f"the header has {len(header)} rows, the last {quoted(header[-1].record.text, 40)}", file)
    first_line = header[-1].record.last_line + 1 if header else top.record.line
    if header and body and heuristics.is_rule(body[0].record.text):
        first_line = body.pop(0).record.last_line + 1
        reader.note("skipped the line of dashes under the header", file)
    if options.header is None:
        _require_one_header_row(reader, file, top, body)
    given = _joined([row.cells for row in header]) if header else [""] * len(top.cells)
    named = heuristics.used_width(given) or len(given)
    usual = usual_width(body) if body else len(given)
    given = given[: max(named, min(usual, len(given)))]
    extra = usual > len(given) and all(heuristics.used_width(row.cells) <= len(given) for row in body[:3])
    given = [name.translate(SHOW_BREAKS) for name in given]
    names = distinct_names(given)
    if header and (renamed := [name for name, old in zip(names[:named], given, strict=False) if name != old]):
        reader.note(f"blank or repeated column names became {some(renamed, 4)}", file)
    skipped = _declared_header(header, body) if options.header else None
    return Layout(grammar, names, named, top.record if header else None, first_line, extra, body, is_all, skipped)


def layout_like(reader: Reader, file: DataFile, other: Layout) -> Layout | None:
    """Returns the other file's layout, if this one starts with the very same header and then with data."""
    if not other.header or other.first_line != 2 or other.extra_separator:
        return None
    text, is_all = _head(reader, file)
    rows = list(islice(rows_of(other.grammar.records(text, is_all)), _GLANCED_ROWS))
    if not rows or rows[0].record != other.header or any(len(row.cells) != len(other.names) for row in rows[1:]):
        return None
    if rows[1:] and heuristics.continues_header(rows[0].cells, rows[1].cells, [row.cells for row in rows[2:5]]):
        return None
    return other._replace(sample=rows[1:], is_all=is_all and len(rows) < _GLANCED_ROWS)


def too_long(place: Place) -> EtlError:
    cause = f"The record that starts here is longer than {LONGEST_RECORD // 2**20} MB, which is the limit."
    return EtlError(cause, place, "Look for a quote that is not closed.", exit_code=FAILED)


def header_below(rows: Sequence[Row]) -> list[Choice]:
    """Proposes to skip to a row that starts a table, if that is among the first few of these and none is data."""
    for at, row in enumerate(rows[:_MOST_TITLES]):
        below = [other.cells for other in rows[at + 1 : at + 8]]
        if heuristics.starts_a_table(row.cells, below):
            return [({"skip_rows": row.record.line - 1}, f"the header is line {row.record.line}, under a title")]
        if below and len(row.cells) == len(below[0]) and heuristics.fits_typed_columns(row.cells, below):
            break
    return []


def _declared_header(header: Sequence[Row], body: Sequence[Row]) -> Skipped:
    cells = header[-1].cells
    below = [row.cells for row in body[:ROWS_COMPARED]]
    is_only_text = len(header) > 1 and not heuristics.typed_columns(below, len(cells))
    return Skipped(heuristics.lasting_label(cells), is_only_text or heuristics.fits_typed_columns(cells, below))


def _head(reader: Reader, file: DataFile) -> tuple[str, bool]:
    """Returns the start of the file, and whether that is all of it."""
    parts: list[str] = []
    lines = length = 0
    for chunk in chunks(reader, file, size=_HEAD_BYTES):
        if chunk and (lines > _FEWEST_LINES + (reader.options.skip_rows or 0) or length > LONGEST_RECORD + _HEAD_BYTES):
            return "".join(parts), False
        parts.append(chunk)
        lines += line_breaks(chunk)
        length += len(chunk)
    return "".join(parts), True


def _first_rows(reader: Reader, file: DataFile, delimiter: str | None) -> tuple[Grammar, list[Row], bool]:
    """Returns the file's grammar, its first rows after `skip_rows`, and whether those are all."""
    options = reader.options
    text, is_all = _head(reader, file)
    if "\0" in text[:4] or text[:200].count("\0") > 20:
        raise wrong_encoding(reader, Place(file.shown, 1))
    text = text.lstrip("\ufeff")
    line = (options.skip_rows or 0) + 1
    if sep := _SEP_LINE.match(text):
        delimiter = delimiter or sep[1]
        line = max(line, 2)
    if line > 1:
        lines = re.split(r"\r\n|\n|\r", text, maxsplit=min(line - 1, len(text) + 1))
        text = lines[-1] if len(lines) == line else ""

    def split(delimiter: str) -> list[Row]:
        return list(islice(rows_of(grammar_of(delimiter, options.quote).records(text, is_all, line)), _HEAD_RECORDS))

    delimiter = delimiter or find_delimiter(reader, file, text, split)
    rows = split(delimiter)
    if not rows and not is_all:
        raise too_long(Place(file.shown, line))
    if not rows:
        cause = "This file is empty." if line == 1 else f"There is nothing after line {line - 1}."
        fix = "It needs a header at least. Did the export that makes it fail?"
        raise reader.refusal(cause, Place(file.shown), fix=fix)
    return grammar_of(delimiter, options.quote), rows, is_all and len(rows) < _HEAD_RECORDS


def _find_start(reader: Reader, file: DataFile, rows: Sequence[Row], grammar: Grammar) -> int:
    start = guess_start(rows) if reader.options.skip_rows is None else 0
    is_lone = len(heuristics.filled_cells(rows[start].cells)) < 2
    if reader.options.header == 0 and is_lone and heads_the_rest(rows, start):
        start += 1
    require_only_titles_above(reader, file, rows, start)
    if skipped := rows[start].record.line - 1:
        example = f", starting {quoted(rows[0].record.text.strip(grammar.delimiter), 40)}" if start else ""
        reader.note(f"skipped {counted(skipped, 'line')} above the header{example}", file)
    return start


def _require_sound_quotes(reader: Reader, file: DataFile, header: Sequence[Row], body: Sequence[Row]) -> None:
    if broken := next((row for row in header if row.record.broken), None):
        spaced = [({"delimiter": " "}, "spaces separate the fields")] if '" "' in broken.record.text else []
        proposals = [*spaced, *header_below(body)]
        raise reader.refusal(BROKEN_QUOTE, place_of(file, broken), fix=QUOTE_ADVICE, proposals=proposals)
    if reader.options.quote is not None or not body or "'" not in body[0].record.text:
        return
    for column in zip(*(row.record.fields for row in body), strict=False):
        if any(column) and all(_IN_SINGLE_QUOTES.fullmatch(field) for field in column if field):
            raise reader.refusal(
                "A column here has every value in single quotes.",
                place_of(file, body[0]),
                ({"quote": '"'}, "they are part of the values"),
                proposals=[({"quote": "'"}, "the file puts text in single quotes")],
            )


def _require_one_header_row(reader: Reader, file: DataFile, top: Row, body: Sequence[Row]) -> None:
    rows = [row for row in body[:ROWS_COMPARED] if len(row.cells) >= heuristics.used_width(top.cells)]
    below = [row.cells for row in rows]
    # What follows a blank line may be another table, in which the same names are no sign of data.
    block = next((at for at, row in enumerate(rows) if row.after_blank and not rows[0].after_blank), len(rows))
    if (rows or not body) and heuristics.is_data(top.cells, below[:block]) and not is_published_header(reader, top):
        raise reader.refusal(
            "The first row looks like data, not like the names of columns.",
            place_of(file, top),
            ({"header": True}, "it holds the names"),
            fix="Does this file lack the lines that `skip_rows` is meant for?" if reader.options.skip_rows else "",
            proposals=[*header_below(body), ({"header": False}, "it is data; the columns are column1, column2, ...")],
        )
    widths = sorted(len(heuristics.filled_cells(cells)) for cells in below)
    if len(heuristics.filled_cells(top.cells)) == 1 and widths and widths[len(widths) // 2] > 2:
        cause = "This row has only one name, so it may be a title and not the header."
        raise reader.refusal(
            cause, place_of(file, top), ({"header": True}, "it is the header"), proposals=header_below(body)
        )
    if rows and heuristics.is_label_and_text(top.cells) and heuristics.are_distinct_names(below[0], below[1:]):
        title: Choice = ({"skip_rows": rows[0].record.line - 1}, "it is a title")
        cause = "This could be a title, or the header."
        raise reader.refusal(cause, place_of(file, top), title, ({"header": True}, "it is the header"))
    height = 1
    while height < min(len(below), _TALLEST_HEADER):
        if not heuristics.continues_header(top.cells, below[height - 1], below[height:]):
            break
        height += 1
    if height > 1:
        raise reader.refusal(
            "This looks like a second row of the header, a row of units or a note, not like data.",
            place_of(file, rows[0]),
            ({"header": True}, "it is data"),
            ({"skip_rows": rows[height - 2].record.line - 1}, "what is above the last such row is a title"),
            proposals=[({"header": height}, f"the header has {height} rows")],
        )


def _joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the first row's names if they are enough. Otherwise each name takes in the groups above it."""
    width = max(map(len, rows))
    padded = [[*row, *[""] * (width - len(row))] for row in rows]
    if len(rows) == 1 or len(set(filter(None, rows[0]))) == max(map(heuristics.used_width, rows)):
        return padded[0]
    names = []
    groups = [""] * len(rows)
    for column in zip(*padded, strict=True):
        level = next((at for at, cell in enumerate(column) if cell), 0)
        groups[level:] = column[level:]
        # A cell that is merged down the header gives the same name to each of its rows.
        names.append(" ".join(dict.fromkeys(filter(None, groups))))
    return names
