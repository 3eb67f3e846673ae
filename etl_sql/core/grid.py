"""Rows as a table of aligned text."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from etl_sql.core.type_names import is_numeric

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str, keep: Collection[str] = ()) -> str:
    """Data must not be able to move a terminal's cursor."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def grid(
    columns: Sequence[str], types: Sequence[str], rows: Iterable[Sequence[str | None]], widest: int | None = None
) -> str:
    cells = [[_cell(value, widest) for value in row] for row in (columns, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    to_the_right = [is_numeric(type_name) for type_name in types]
    return "\n".join("  ".join(map(_padded, row, widths, to_the_right)).rstrip() for row in cells)


def _cell(value: str | None, widest: int | None) -> str:
    text = "NULL" if value is None else printable(value)
    return text[: widest - 3] + "..." if widest and len(text) > widest else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _padded(text: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if to_the_right else text + padding
