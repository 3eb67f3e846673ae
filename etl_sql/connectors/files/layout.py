"""Finds the table in a delimited file: its delimiter, its header, and what stands above and below it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from etl_sql.connectors.files import clues
from etl_sql.connectors.files.base import (
    LONGEST_RECORD,
    DataFile,
    Reader,
    distinct_names,
    quoted,
    require_few_enough_columns,
)
from etl_sql.connectors.files.plain import chunks, line_breaks, wrong_encoding
from etl_sql.connectors.files.records import NO_DELIMITER, Grammar, Record, grammar_of
from etl_sql.errors import FAILED, EtlError, Place, counted

_HEAD_BYTES, _HEAD_RECORDS, _FEWEST_LINES = 2**17, 300, 60
_ROWS_FOR_CLUES = 40
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t| ]*(?:\r\n|\n|\r)', re.IGNORECASE)


class Row(NamedTuple):
    """A record that is not blank."""

    record: Record
    cells: list[str]
    after_blank: bool


class Layout(NamedTuple):
    grammar: Grammar
    names: list[str]
    named: int  # how many columns there are up to the last that has a name
    header: Record | None
    first_line: int  # of the data
    extra_separator: bool  # the rows end with a separator that the header lacks
    sample: list[Row]
    is_all: bool  # the sample is the whole file


def find_layout(reader: Reader, file: DataFile, delimiter: str | None) -> Layout:
    options = reader.options
    text, is_all = _head(reader, file)
    if "\0" in text[:4] or text[:200].count("\0") > 20:
        raise wrong_encoding(reader, Place(file.shown, 1))
    first = 1
    if sep := _SEP_LINE.match(text):
        delimiter, first = delimiter or sep[1], 2
    first = max(first, (options.skip_rows or 0) + 1)
    text = re.split(r"\r\n|\n|\r", text + "\n" * first * is_all, maxsplit=first - 1)[-1] if first > 1 else text
    delimiter = delimiter or _find_delimiter(reader, file, text, is_all, first)
    grammar = grammar_of(delimiter)
    rows = _rows(grammar, text, is_all, first)
    if not rows:
        if not is_all:
            raise too_long(Place(file.shown, first))
        cause = "This file is empty." if first == 1 else f"There is nothing after line {first - 1}."
        raise reader.refusal(
            cause, Place(file.shown), fix="It needs a header at least. Did the export that makes it fail?"
        )
    start = 0 if options.skip_rows is not None else _table_start(rows, reader.options.header == 0)
    top = rows[start]
    if skipped := top.record.line - 1:
        example = f", starting {quoted(rows[0].record.text.strip(delimiter), 40)}" * bool(start)
        reader.note(f"skipped {counted(skipped, 'line')} above the header{example}", file)
    require_few_enough_columns(len(top.cells), _place(file, top))
    height = 1 if options.header is None else options.header
    header, body = rows[start : start + height], rows[start + height :]
    for row in header:
        if row.record.broken:
            raise reader.refusal(BROKEN_QUOTE, _place(file, row), fix=QUOTE_ADVICE)
    if options.header is None:
        _require_one_header_row(reader, file, top, body)
    given = _joined([row.cells for row in header]) if header else [""] * len(top.cells)
    named = max((at + 1 for at, name in enumerate(given) if name), default=len(given))
    usual = _usual_width(body) if body else len(given)
    given = given[: max(named, min(usual, len(given)))]
    extra = usual > len(given) and all(not any(row.cells[len(given) :]) for row in body[:3])
    names = distinct_names(given)
    if renamed := [name for name, old in zip(names[:named], given, strict=False) if name != old and header]:
        reader.note(
            f"blank or repeated column names became {', '.join(renamed[:4])}{', ...' * (len(renamed) > 4)}", file
        )
    first_line = header[-1].record.last_line + 1 if header else top.record.line
    is_all = is_all and len(rows) < _HEAD_RECORDS
    return Layout(grammar, names, named, top.record if header else None, first_line, extra, body, is_all)


BROKEN_QUOTE = "A quote on this line is not closed, or there is text after its closing quote."
QUOTE_ADVICE = 'Close it. A quote inside a quoted cell is written twice: "5"" pipe".'


def too_long(place: Place) -> EtlError:
    cause = f"The record that starts here is longer than {LONGEST_RECORD // 2**20} MB, which is the limit."
    return EtlError(cause, place, "Look for a quote that is not closed.", exit_code=FAILED)


def _head(reader: Reader, file: DataFile) -> tuple[str, bool]:
    parts: list[str] = []
    lines = length = 0
    for chunk in chunks(reader, file, size=_HEAD_BYTES):
        if chunk and (lines > _FEWEST_LINES + (reader.options.skip_rows or 0) or length > LONGEST_RECORD + _HEAD_BYTES):
            return "".join(parts), False
        parts.append(chunk)
        lines, length = lines + line_breaks(chunk), length + len(chunk)
    return "".join(parts), True


def _rows(grammar: Grammar, text: str, is_all: bool, line: int, most: int = _HEAD_RECORDS) -> list[Row]:
    def filled() -> Iterator[Row]:
        after_blank = False
        for record in grammar.records(text, is_all, line):
            if not record.is_blank:
                yield Row(record, record.cells, after_blank)
            after_blank = record.is_blank

    return list(islice(filled(), most))


def _place(file: DataFile, row: Row) -> Place:
    return Place(file.shown, row.record.line, None, row.record.text.split("\n")[0])


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if not clues.is_comment(row.record.text)) or Counter([1])
    return widths.most_common(1)[0][0]


def _find_delimiter(reader: Reader, file: DataFile, text: str, is_all: bool, line: int) -> str:
    """The one that gives most rows the width of the header."""
    fits = []
    for delimiter in _DELIMITERS:
        if delimiter in text and (rows := _rows(grammar_of(delimiter), text, is_all, line, most=150)):
            start = 0 if reader.options.skip_rows is not None else _table_start(rows, headless=True)
            width = len(rows[start].cells)
            alike = sum(
                not row.record.broken and len(row.cells) in (width, width + (not row.cells[-1])) for row in rows[start:]
            )
            if width > 1:
                # At a tie, a comma is the likeliest to be part of a name or a number.
                fits.append((alike / len(rows), delimiter != ",", width, delimiter, start, rows))
    if not fits:
        return ","
    share, _, _, delimiter, start, rows = max(fits, key=lambda fit: fit[:3])
    if start != 1 or len(rows[0].cells) > 1 or rows[1].after_blank or clues.is_comment(rows[0].record.text):
        return delimiter
    # One line without the delimiter, then lines with it: a title and a table, or a column whose values hold it.
    top, below = rows[1].cells, [row.cells for row in rows[2:_ROWS_FOR_CLUES]]
    if clues.names_typed_columns(top, below):
        return delimiter
    is_even = share * len(rows) >= len(rows) - 1.5
    is_prose = delimiter == "," and ", " in rows[1].record.text
    could_be_header = is_even and not is_prose and clues.are_names(top) and not clues.recurs(top, below)
    if could_be_header and delimiter in ",\t":
        return delimiter
    if could_be_header and " " in rows[0].cells[0]:
        raise reader.refusal(
            f"This could be a title above a table, or the name of one column whose values hold {delimiter!r}.",
            _place(file, rows[0]),
            ({"skip_rows": rows[1].record.line - 1}, "it is a title"),
            ({"delimiter": "none"}, "there is one column"),
        )
    if (
        delimiter == ","
        and not is_even
        and not is_prose
        and not all(clues.is_value(row.record.text) for row in rows[1:])
    ):
        return delimiter
    reader.note(f"read as one column, whose values hold {delimiter!r}", file)
    return NO_DELIMITER if delimiter == "," else ","


def _table_start(rows: Sequence[Row], headless: bool) -> int:
    """The index of the table's first row. Titles, comments and export details can stand above it."""
    body = [row for row in rows if len(row.cells) > 1] or rows
    usual = _usual_width(body[len(body) // 2 :])
    if sum(len(row.cells) == usual for row in body) < 2:
        usual = _usual_width(body)
    width = max(clues.used_width(row.cells) for row in body if len(row.cells) == usual or usual == 1 or row is body[0])
    if width < 2:
        width = usual
    if width < 2:
        return next((at for at, row in enumerate(rows) if not row.record.text.startswith("# ")), 0)

    def heads_the_rest(at: int) -> bool:
        return clues.names_typed_columns(rows[at].cells, [row.cells for row in rows[at + 1 : at + _ROWS_FOR_CLUES]])

    start = next((at for at, row in enumerate(rows) if not clues.is_slight(row.record.text, row.cells, width)), None)
    if start is None:
        return next((at for at, row in enumerate(rows) if len(row.cells) >= width), 0)
    # In a table of two columns, details are as wide as the rows. Only a blank line sets them apart.
    block = next((at for at, row in enumerate(rows[:12]) if at > start and row.after_blank), 0)
    if width == 2 and block and heads_the_rest(block):
        below = [row.cells for row in rows[block + 1 : block + _ROWS_FOR_CLUES]]
        if not any(clues.fits_typed_columns(row.cells, below) for row in rows[start + 1 : block]):
            return block
    # A header may have blank names or too few, so a row above that could be one needs more evidence to be skipped.
    doubtful = [
        at
        for at, row in enumerate(rows[:start])
        if not row.record.text.startswith("# ") and (sum(map(bool, row.cells)) > 1 or len(row.cells) == width == 2)
    ]
    is_names = clues.are_names(rows[start].cells)
    if not doubtful or heads_the_rest(start) or (rows[start].after_blank and is_names):
        padded = [at for at in range(start) if len(rows[at].cells) >= width]
        return padded[-1] if padded and not is_names and not headless and not heads_the_rest(start) else start
    return next(at for at in doubtful if len(rows[at].cells) >= min(width, len(rows[doubtful[-1]].cells)))


def _require_one_header_row(reader: Reader, file: DataFile, top: Row, body: Sequence[Row]) -> None:
    below = [row.cells for row in body[:_ROWS_FOR_CLUES] if len(row.cells) >= clues.used_width(top.cells)]
    if clues.is_data(top.cells, below):
        raise reader.refusal(
            "The first row looks like data, not like the names of columns.",
            _place(file, top),
            ({"header": False}, "it is data; the columns are column1, column2, ..."),
            ({"header": True}, "it holds the names"),
        )
    height = 1
    while height < min(len(below), 5) and clues.continues_header(top.cells, below[height - 1], below[height:]):
        height += 1
    if height > 1:
        raise reader.refusal(
            "This looks like a second row of the header, or a row of units.",
            _place(file, body[0]),
            ({"header": height}, f"the header has {height} rows"),
            ({"header": True}, "it is data"),
        )


def _joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first row's names if they are enough. Otherwise each name takes in the groups above it."""
    width = max(map(len, rows))
    used = max(map(clues.used_width, rows))
    if len(rows) == 1 or len(set(filter(None, rows[0]))) == used:
        return [*rows[0], *[""] * (width - len(rows[0]))]
    names, groups = [], [""] * len(rows)
    for column in zip(*([*row, *[""] * (width - len(row))] for row in rows), strict=True):
        level = next((at for at, cell in enumerate(column) if cell), 0)
        groups[level:] = column[level:]
        names.append(" ".join(filter(None, groups)))
    return names
