"""What a row of cells looks like: names, data, units, a title or a total. Pure functions over trimmed cells."""

import re
from collections.abc import Sequence

Cells = Sequence[str]

MISSING = frozenset({"na", "n/a", "null", "-", "#n/a"})
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(
    "|".join(
        [
            r"[-+−($€£¥]{0,3} ?[.,]?\d[\d.,:/'’ \u00a0\u202f-]*(?:e[-+]?\d+)? ?[%€)]?(?: ?[ap]m)?",  # numbers, dates
            r"\d{4}-\d\d-\d\d[t ][\d:.]+ ?(?:z|utc|[-+][\d:]+)?",
            rf"(?:\d\d?[-/ ]?{_MONTH}|{_MONTH} \d\d?),?[-/ ]?\d{{2,4}}(?: .*)?",
            r"true|false|[^@ ]+@[^@ ]+\.\w+|\w+://.*",
        ]
    ),
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?:18|19|20|21)\d\d")
_DATE = re.compile(rf"\d+[-/.]\d+[-/.]\d+.*|\d{{4}}[-/]\d\d|.*{_MONTH}.*", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,8}[%°µ²³$€£¥].{0,8}|\w{1,4}/\w{1,4}|units?|[kmc]?[gml]|m?s|sec|min|h|k?wh?|k?pa|hz|lbs?|ft|in|"
    r"pcs|eur|usd|gbp|chf|years|days|number|integer|int|float|double|decimal|date|y+-m+-d+",
    re.IGNORECASE,
)
_TOTAL_WORD = (
    r"(?:(?:grand|sub|overall)[- ]?)?"
    r"(?:totals?|sum|summe|gesamt(?:summe)?|insgesamt|totaal|totale|totalt|suma|somme|итого|всего|合計|合计|总计)"
)
_TOTAL = re.compile(rf"\W*{_TOTAL_WORD}(?: général| general| result)?\W*(?:\(.*\))?", re.IGNORECASE)
_MENTIONS_TOTAL = re.compile(rf"\b{_TOTAL_WORD}\b", re.IGNORECASE)
_REMARK = re.compile(
    r"[#*©]|(?:source|note|generated|exported|printed|copyright|end of|quelle)s?\b|\(?\d+ (?:rows?|records?)\b",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or the like, which a name seldom is."""
    return _VALUE.fullmatch(cell) is not None


def is_comment(text: str) -> bool:
    return text.startswith(("# ", "##", "//", "-- ")) or text == "#"


def used_width(cells: Cells) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1]), 0)


def is_slight(text: str, cells: Cells, width: int) -> bool:
    """Whether it has the little that a title or a `label, value` line has."""
    filled = sum(map(bool, cells))
    if is_comment(text) and (len(cells) != width or ", " in text or ": " in text):
        return True
    return filled <= 1 or (filled < width and (len(cells) < width or filled == used_width(cells) == 2))


def are_names(cells: Cells) -> bool:
    return not any(is_value(cell) and not _YEAR.fullmatch(cell) for cell in cells)


def typed_columns(rows: Sequence[Cells], width: int) -> dict[int, list[str]]:
    """The columns that hold mostly values, with what they hold."""
    columns = {at: [row[at] for row in rows if at < len(row) and _is_filled(row[at])] for at in range(width)}
    return {at: cells for at, cells in columns.items() if 2 * sum(map(is_value, cells)) > len(cells)}


def names_typed_columns(cells: Cells, below: Sequence[Cells]) -> bool:
    typed = typed_columns(below, len(cells))
    return are_names(cells) and any(_is_filled(cells[at]) and not is_value(cells[at]) for at in typed)


def fits_typed_columns(cells: Cells, below: Sequence[Cells]) -> bool:
    typed = typed_columns(below, len(cells))
    return bool(typed) and all(is_value(cells[at]) and _is_date(cells[at]) == _is_date(typed[at][0]) for at in typed)


def recurs(cells: Cells, below: Sequence[Cells]) -> bool:
    return not {cell for row in below if row != cells for cell in row}.isdisjoint(filter(None, cells))


def is_data(top: Cells, below: Sequence[Cells]) -> bool:
    below = [row for row in below if row != top]
    if not below:
        return 2 * sum(is_value(cell) and not _YEAR.fullmatch(cell) for cell in top) >= len(top)
    typed = typed_columns(below, len(top))
    years = [cell for cell in top if _YEAR.fullmatch(cell)]
    are_periods = len(years) > 1 and sorted(set(years)) in (years, years[::-1])
    for_data = for_names = 0
    for at, column in typed.items():
        cell = top[at]
        if _YEAR.fullmatch(cell) and not all(map(_YEAR.fullmatch, column)):
            is_name = are_periods or not any(value.isdigit() for value in column)
        elif is_value(cell):
            is_name = _is_date(cell) and not _is_date(column[0])
        else:
            is_name = cell.lower() not in MISSING
        for_names += bool(cell) and is_name
        for_data += bool(cell) and not is_name
    if for_data or for_names:
        return for_data > for_names
    return any(cell and any(row[at : at + 1] == [cell] for row in below) for at, cell in enumerate(top))


def continues_header(top: Cells, cells: Cells, below: Sequence[Cells]) -> bool:
    """Whether a row under the header has words where the rows below it have values."""
    typed = typed_columns(below[len(below) // 4 :], len(cells))
    if cells == top or any(is_value(cells[at]) and not _YEAR.fullmatch(cells[at]) for at in typed):
        return False
    words = [at for at in typed if _is_filled(cells[at]) and not is_value(cells[at])]
    words = [at for at in words if cells[at] not in typed[at] and not cells[at].startswith("#")]
    has_groups = not all(top[: used_width(cells)]) or len(set(top)) < len(top)
    if len(words) == 1 and any(is_value(cells[at]) for at in typed):
        return False
    if len(words) == 1:
        return not all(cells) or has_groups or _UNIT.fullmatch(cells[words[0]]) is not None
    if not typed:  # With only text to go by, it takes gaps in the first row that the second one fills.
        return (
            "" in top[1 : used_width(cells)]
            and all(cells)
            and 2 * sum(map(bool, top)) <= len(top) + 1
            and not recurs(cells, below)
        )
    return (
        len({cells[at] for at in words}) > 1
        or any(_UNIT.fullmatch(cells[at]) for at in words)
        or (bool(words) and has_groups)
    )


def is_total(cells: Cells, above: Sequence[Cells], is_all: bool) -> bool:
    """`above` is every row above it, or else the first rows of the file."""
    label = next(filter(None, cells), "")
    if len(cells) < 2 or not above or any(label in row for row in above if not is_value(label)):
        return False
    if _TOTAL.fullmatch(label):
        return True
    has_gap = any(not cell and all(row[at : at + 1] != [""] for row in above) for at, cell in enumerate(cells))
    mistyped = not is_value(cells[0]) and 0 in typed_columns(above, 1)
    if not (_MENTIONS_TOTAL.search(label) or ((has_gap or mistyped) and len(above) > 1)):
        return False
    for at, column in typed_columns(above, len(cells)).items():
        for mark in ".," if is_value(cells[at]) and at and len(column) > 1 and not _is_date(cells[at]) else "":
            total, found = sum(_rough_number(cell, mark) for cell in column), _rough_number(cells[at], mark)
            is_bare = mistyped or all(not cell or is_value(cell) for cell in cells) or _MENTIONS_TOTAL.search(label)
            if total and (abs(found - total) < 0.011 if is_all else is_bare and found > total > 0):
                return bool(is_bare)
    return False


def is_remark(cells: Cells, above: Sequence[Cells], width: int, after_blank: bool) -> bool:
    """Whether it is a note under the table, such as its source."""
    if width < 2 or used_width(cells) > (1 if len(cells) >= width else width - 1) or is_value(cells[0]):
        return False
    return bool(
        after_blank or _REMARK.match(cells[0]) or 0 in typed_columns(above, 1) or (len(cells) == 1 and " " in cells[0])
    )


def _is_filled(cell: str) -> bool:
    return bool(cell) and cell.lower() not in MISSING


def _is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def _rough_number(cell: str, decimal_mark: str) -> float:
    try:
        return float(re.sub(f"[^-0-9{decimal_mark}]", "", cell).replace(",", "."))
    except ValueError:
        return 0
