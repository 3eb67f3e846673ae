"""Finds the table in a delimited file: its delimiter, its header, and what stands above and below it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    LONGEST_RECORD,
    DataFile,
    Reader,
    distinct_names,
    quoted,
    require_few_enough_columns,
)
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.records import NO_DELIMITER, Grammar, Record, grammar_of, unquoted
from etl_sql.connectors.files.plain import chunks, line_breaks, wrong_encoding
from etl_sql.core.errors import FAILED, EtlError, Place, counted

_HEAD_BYTES, _HEAD_RECORDS, _FEWEST_LINES = 2**17, 300, 60
_ROWS_COMPARED = 40
_GLANCED_ROWS = 16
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

    def is_header(self, record: Record) -> bool:
        """Whether it is the header again, quoted or not. A lone name could as well be a value."""
        if not self.header or len(self.names) < 2 or len(record.fields) != len(self.header.fields):
            return False
        fields = (field.removeprefix("\ufeff") for field in record.fields)
        return all(unquoted(ours) == unquoted(theirs) for ours, theirs in zip(fields, self.header.fields, strict=True))


def find_layout(reader: Reader, file: DataFile, delimiter: str | None) -> Layout:
    options = reader.options
    text, is_all = _head(reader, file)
    if "\0" in text[:4] or text[:200].count("\0") > 20:
        raise wrong_encoding(reader, Place(file.shown, 1))
    text, first = text.lstrip("\ufeff"), 1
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
    if broken := next((row for row in header if row.record.broken), None):
        choices = [({"delimiter": " "}, "spaces separate the fields")] * ('" "' in broken.record.text)
        raise reader.refusal(BROKEN_QUOTE, _place(file, broken), *choices, fix=QUOTE_ADVICE)
    if len(header) > 1:
        reader.note(f"the header has {len(header)} rows, the last {quoted(header[-1].record.text, 40)}", file)
    first_line = header[-1].record.last_line + 1 if header else top.record.line
    if header and body and heuristics.is_rule(body[0].record.text):
        first_line = body.pop(0).record.last_line + 1
        reader.note("skipped the line of dashes under the header", file)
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
    is_all = is_all and len(rows) < _HEAD_RECORDS
    return Layout(grammar, names, named, top.record if header else None, first_line, extra, body, is_all)


def layout_like(reader: Reader, file: DataFile, other: Layout) -> Layout | None:
    """The other file's layout, if this one starts with the very same header."""
    if not other.header or other.first_line != 2 or other.extra_separator:
        return None
    text, is_all = _head(reader, file)
    rows = _rows(other.grammar, text, is_all, 1, most=_GLANCED_ROWS)
    if not rows or rows[0].record != other.header or any(len(row.cells) != len(other.names) for row in rows[1:]):
        return None
    return other._replace(sample=rows[1:], is_all=is_all and len(rows) < _GLANCED_ROWS)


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


def _below(rows: Sequence[Row], at: int) -> list[list[str]]:
    return [row.cells for row in rows[at + 1 : at + _ROWS_COMPARED]]


def _heads_the_rest(rows: Sequence[Row], at: int) -> bool:
    return heuristics.names_typed_columns(rows[at].cells, _below(rows, at))


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if not heuristics.is_comment(row.record.text)) or Counter([1])
    return widths.most_common(1)[0][0]


class _Fit(NamedTuple):
    """How well a delimiter explains the rows. The greatest is the best."""

    share: float  # of the rows, that are as wide as the header
    is_trusted: bool
    width: int
    delimiter: str
    start: int
    rows: list[Row]


def _find_delimiter(reader: Reader, file: DataFile, text: str, is_all: bool, line: int) -> str:
    """The one that gives most rows the width of the header."""
    fits = []
    for delimiter in _DELIMITERS:
        if delimiter in text and (rows := _rows(grammar_of(delimiter), text, is_all, line)):
            start = 0 if reader.options.skip_rows is not None else _table_start(rows, headless=True)
            top, width = rows[start], len(rows[start].cells)
            alike = sum(
                not row.record.broken and len(row.cells) in (width, width + (not row.cells[-1])) for row in rows[start:]
            )
            # A comma is often part of a name or a number, but seldom twice in a header with no space after it.
            is_trusted = delimiter != "," or (
                width > 2 and ", " not in top.record.text and heuristics.are_names(top.cells)
            )
            if width > 1:
                fits.append(_Fit(alike / len(rows), is_trusted, width, delimiter, start, rows))
    if not fits:
        return ","
    best = max(fits, key=lambda fit: (fit.share, fit.is_trusted, fit.width, fit.delimiter != ","))
    if not _is_one_column(reader, file, best):
        return best.delimiter
    reader.note(f"read as one column, whose values hold {best.delimiter!r}", file)
    return NO_DELIMITER if best.delimiter == "," else ","


def _is_one_column(reader: Reader, file: DataFile, fit: _Fit) -> bool:
    """One line without the delimiter, then lines with it: a title and a table, or a column whose values hold it."""
    rows, delimiter = fit.rows, fit.delimiter
    if fit.start != 1 or len(rows[0].cells) > 1 or rows[1].after_blank or heuristics.is_comment(rows[0].record.text):
        return False
    if _heads_the_rest(rows, 1):
        return False
    if delimiter == "," and ", " in rows[1].record.text:  # prose
        return True
    if fit.share * len(rows) < len(rows) - 1.5:  # The widths vary.
        return delimiter != "," or all(heuristics.is_value(row.record.text) for row in rows[1:])
    if not heuristics.are_names(rows[1].cells) or heuristics.recurs(rows[1].cells, _below(rows, 1)):
        return True
    if delimiter in ",\t":
        return False
    if " " in rows[0].cells[0]:
        raise reader.refusal(
            f"This could be a title above a table, or the name of one column whose values hold {delimiter!r}.",
            _place(file, rows[0]),
            ({"skip_rows": rows[1].record.line - 1}, "it is a title"),
            ({"delimiter": "none"}, "there is one column"),
        )
    return True


def _table_width(rows: Sequence[Row]) -> int:
    """How many columns are in use. Later rows count for more, since they are past any titles."""
    body = [row for row in rows if len(row.cells) > 1] or rows
    usual = _usual_width(body[len(body) // 2 :])
    if sum(len(row.cells) == usual for row in body) < 2:
        usual = _usual_width(body)
    used = max(
        heuristics.used_width(row.cells) for row in body if len(row.cells) == usual or usual == 1 or row is body[0]
    )
    return used if used > 1 else usual


def _table_start(rows: Sequence[Row], headless: bool) -> int:
    """The index of the table's first row. Titles, comments and export details can stand above it."""
    width = _table_width(rows)
    if width < 2:
        top = next((at for at, row in enumerate(rows) if not heuristics.is_lone_comment(row.record.text)), 0)
        return _header_under_details(rows, top, width) or top
    full = (at for at, row in enumerate(rows) if not heuristics.is_slight(row.record.text, row.cells, width))
    if (start := next(full, None)) is None:
        return next((at for at, row in enumerate(rows) if len(row.cells) >= width), 0)
    if header := _header_under_details(rows, start, width):
        return header
    if _heads_the_rest(rows, start):
        return start
    # A header may have blank names or too few, so a row above that could be one needs more evidence to be skipped.
    doubtful = [
        at
        for at, row in enumerate(rows[:start])
        if not row.record.text.startswith("# ") and (sum(map(bool, row.cells)) > 1 or len(row.cells) == width == 2)
    ]
    is_names = heuristics.are_names(rows[start].cells)
    if doubtful and not (rows[start].after_blank and is_names):
        return next(at for at in doubtful if len(rows[at].cells) >= min(width, len(rows[doubtful[-1]].cells)))
    padded = [at for at in range(start) if len(rows[at].cells) >= width]
    if padded and next(full, None) is None and start < len(rows) - 1 and not all(rows[start].cells[:width]):
        return padded[0]  # One column, with a note typed beside it.
    return padded[-1] if padded and not is_names and not headless else start


def _header_under_details(rows: Sequence[Row], start: int, width: int) -> int | None:
    """Titles and details can be as wide as the table. Then it takes a row that is plainly the header to pass them."""
    at = next((at for at, row in enumerate(rows[:12]) if at > start and row.after_blank), start + 1)
    if at + 1 >= len(rows) or not _heads_the_rest(rows, at):
        return None
    cells, below, top = rows[at].cells, _below(rows, at), rows[start].cells
    if any(heuristics.fits_typed_columns(row.cells, below) for row in rows[start + 1 : at]):
        return None
    if not heuristics.are_distinct_names(cells[: heuristics.used_width(below[0])], below):
        return None
    if not rows[at].after_blank:
        return at if heuristics.is_detail(top) and not heuristics.fits_typed_columns(top, below) else None
    could_be_header = width > 2 and len(top) == len(cells) and not any(map(heuristics.is_value, top))
    is_double_spaced = rows[at + 1].after_blank
    return None if could_be_header or (is_double_spaced and width != 2) else at


def _require_one_header_row(reader: Reader, file: DataFile, top: Row, body: Sequence[Row]) -> None:
    rows = [row for row in body[:_ROWS_COMPARED] if len(row.cells) >= heuristics.used_width(top.cells)]
    below = [row.cells for row in rows]
    if heuristics.is_data(top.cells, below):
        titles = [row for row in rows[:1] if _heads_the_rest(rows, 0)]
        raise reader.refusal(
            "The first row looks like data, not like the names of columns.",
            _place(file, top),
            *[({"skip_rows": row.record.line - 1}, "it is a title, and the names are below it") for row in titles],
            ({"header": False}, "it is data; the columns are column1, column2, ..."),
            ({"header": True}, "it holds the names"),
        )
    height = 1
    while height < min(len(below), 5) and heuristics.continues_header(top.cells, below[height - 1], below[height:]):
        height += 1
    if height > 1:
        raise reader.refusal(
            "This looks like a second row of the header, or a row of units.",
            _place(file, body[0]),
            ({"header": height}, f"the header has {height} rows"),
            ({"header": True}, "it is data"),
            ({"skip_rows": rows[height - 2].record.line - 1}, "what is above the last of them is a title"),
        )


def _joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first row's names if they are enough. Otherwise each name takes in the groups above it."""
    width = max(map(len, rows))
    used = max(map(heuristics.used_width, rows))
    if len(rows) == 1 or len(set(filter(None, rows[0]))) == used:
        return [*rows[0], *[""] * (width - len(rows[0]))]
    names, groups = [], [""] * len(rows)
    for column in zip(*([*row, *[""] * (width - len(row))] for row in rows), strict=True):
        level = next((at for at, cell in enumerate(column) if cell), 0)
        groups[level:] = column[level:]
        names.append(" ".join(filter(None, groups)))
    return names
