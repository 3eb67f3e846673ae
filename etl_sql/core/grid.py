"""Rows as a table of aligned text."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from etl_sql.core.type_names import is_numeric

_NARROWEST = 10  # to which a column is cut for the sake of others; it holds a date
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str, keep: Collection[str] = ()) -> str:
    """Data must not be able to move a terminal's cursor."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def grid(
    columns: Sequence[str],
    types: Sequence[str],
    rows: Iterable[Sequence[str | None]],
    widest: int | None = None,
    width: int | None = None,
) -> str:
    """`widest` is the limit for a value, and `width` that for a line. A value that is cut ends in three dots."""
    cells = [["NULL" if value is None else printable(value) for value in row] for row in (columns, *rows)]
    widths = [min(max(map(_width, column)), widest or sys.maxsize) for column in zip(*cells, strict=True)]
    to_the_right = [is_numeric(type_name) for type_name in types]
    if width:
        widths = _fitted(widths, to_the_right, width)
    cells.insert(1, ["-" * own for own in widths])
    lines = ["  ".join(map(_padded, map(_cut, row, widths), widths, to_the_right)).rstrip() for row in cells]
    if width and (hidden := columns[len(widths) :]):
        lines.append(_cut(printable(f"{len(hidden):,} more did not fit: {', '.join(hidden)}"), width))
    return "\n".join(lines)


def _fitted(widths: list[int], are_numbers: Sequence[bool], width: int) -> list[int]:
    """Narrows the widest columns of text until a line fits. Columns that still do not fit are left off the end."""

    def narrowed(count: int, limit: int) -> list[int]:
        return [
            own if is_number else min(own, limit) for own, is_number in zip(widths[:count], are_numbers, strict=False)
        ]

    def fits(choice: list[int]) -> bool:
        return sum(choice) + 2 * (len(choice) - 1) <= width

    count = next((count for count in range(min(len(widths), width), 0, -1) if fits(narrowed(count, _NARROWEST))), 0)
    choices = (narrowed(count, limit) for limit in range(width, _NARROWEST - 1, -1))
    return next(filter(fits, choices)) if count and width >= _NARROWEST else [min(own, width) for own in widths[:1]]


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    kept = text[: max(width - 3, 0)]
    while kept and _width(kept) > width - 3:
        kept = kept[:-1]
    return kept + "..."


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _padded(text: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if to_the_right else text + padding
