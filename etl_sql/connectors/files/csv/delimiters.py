"""Finds the delimiter of a file that does not declare one."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from etl_sql.connectors.files.base import Choice, DataFile, Reader
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.records import NO_DELIMITER, Row
from etl_sql.connectors.files.csv.start import cells_below, guess_start, heads_the_rest, is_published_header, place_of

_DELIMITERS = ",;\t|\x01"  # Hive writes the last.
_ONE_COLUMN: Choice = ({"delimiter": "none"}, "there is one column")


class _Fit(NamedTuple):
    """How well a delimiter explains the rows."""

    share: float  # of the rows, that are as wide as the header
    is_trusted: bool
    width: int
    delimiter: str
    start: int
    rows: list[Row]


def find_delimiter(reader: Reader, file: DataFile, text: str, split: Callable[[str], list[Row]]) -> str:
    """Returns the delimiter that gives most rows the width of the header. `split` reads the first rows with one."""
    fits = [_fit(reader, delimiter, split(delimiter)) for delimiter in _DELIMITERS if delimiter in text]
    best = max(filter(None, fits), key=lambda fit: (*fit[:3], fit.delimiter != ","), default=None)
    if best is None or best.share < 0.5:
        _require_not_lined_up(reader, file, split(NO_DELIMITER))
    if best is None:
        return ","
    if not _is_one_column(reader, file, best):
        return best.delimiter
    reader.note(f"read as one column, whose values hold {best.delimiter!r}", file)
    return NO_DELIMITER if best.delimiter == "," else ","


def _fit(reader: Reader, delimiter: str, rows: list[Row]) -> _Fit | None:
    if not rows:
        return None
    start = guess_start(rows) if reader.options.skip_rows is None else 0
    top = rows[start]
    width = len(top.cells)
    if width < 2:
        return None
    alike = sum(not row.record.broken and width in (len(row.cells), _unpadded_width(row)) for row in rows[start:])
    # A comma is often part of a name or a number, but seldom twice in a header with no space after it.
    is_trusted = delimiter != "," or (width > 2 and ", " not in top.record.text and heuristics.are_names(top.cells))
    return _Fit(alike / len(rows), is_trusted, width, delimiter, start, rows)


def _unpadded_width(row: Row) -> int:
    return len(row.cells) if row.cells[-1].strip() else len(row.cells) - 1


def _is_one_column(reader: Reader, file: DataFile, fit: _Fit) -> bool:
    """Tells what lines without the delimiter, and then lines with it, are: one column, or titles and a table."""
    rows, start, delimiter = fit.rows, fit.start, fit.delimiter
    above = [row for row in rows[:start] if not heuristics.is_comment(row.record.text)]
    top = rows[start]
    if not above or any(len(row.cells) > 1 for row in above) or top.after_blank or heads_the_rest(rows, start):
        return False
    if is_published_header(reader, top):
        return False
    below = cells_below(rows, start)
    is_prose = delimiter == "," and ", " in top.record.text
    is_uneven = 4 * sum(len(cells) != fit.width for cells in below) > len(below)
    if is_prose or not heuristics.are_names(top.cells) or heuristics.recurs(top.cells, below):
        return not heuristics.is_data(top.cells, below) or fit.width == 2 or delimiter != ","
    if is_uneven:
        return delimiter != "," or any(len(cells) == 1 for cells in below)
    if delimiter in ",\t" and all(" " in row.cells[0] for row in above):
        return False  # In one column, values with a comma would be in quotes.
    title: Choice = ({"skip_rows": top.record.line - 1}, "it is a title")
    is_likely_title = " " in above[0].cells[0] or (len(above) == 1 and delimiter in ",\t")
    raise reader.refusal(
        f"This could be a title above a table, or the name of one column whose values hold {delimiter!r}.",
        place_of(file, above[0]),
        *([title, _ONE_COLUMN] if is_likely_title else [_ONE_COLUMN, title]),
    )


def _require_not_lined_up(reader: Reader, file: DataFile, rows: Sequence[Row]) -> None:
    """Stops if the lines look like columns with spaces between them."""
    rows = [row for row in rows if not heuristics.is_comment(row.record.text)]
    if top := _lined_up_start(rows):
        raise reader.refusal(
            "This looks like columns with spaces between them.",
            place_of(file, top),
            _ONE_COLUMN,
            proposals=[({"delimiter": "whitespace"}, "spaces separate the columns")],
        )


def _lined_up_start(rows: Sequence[Row]) -> Row | None:
    gutters = [len(re.findall(r"(?<=\S)  +\S", row.record.text)) for row in rows]
    if len(rows) > 2 and min(gutters) > 0 and gutters[0] > 1:
        return rows[0]
    words = [row.record.text.split() for row in rows]
    later = words[len(words) // 2 :]
    width, count = Counter(map(len, later)).most_common(1)[0] if later else (0, 0)
    if width < 2 or 2 * count <= len(later):
        return None
    first = next(at for at, line in enumerate(words) if len(line) == width)
    typed = heuristics.typed_columns(later, width)
    has_gutters = sum(map(bool, gutters[first:])) > count and (bool(typed) or width > 2)
    # A date with a time, or a telephone number, has spaces too. Its column has a name that is not one for each part.
    has_names = not heuristics.is_value(rows[first].record.text) and (width > 2 or len(typed) == 2)
    has_no_header = first == 0 and (width > 2 or all(re.fullmatch(r"-?\d*\.\d+", word) for word in later[-1]))
    return rows[first] if has_gutters or (2 * len(typed) >= width and (has_names or has_no_header)) else None
