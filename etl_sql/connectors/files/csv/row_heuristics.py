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
    r"(?:totals?|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|(?:eind)?totaal|totale|totalt|suma|summa|somme|razem|"
    r"celkem|összesen|yhteensä|toplam|итого|всего|合計|総計|合计|总计|합계)"
)
_TOTAL = re.compile(rf"\W*{_TOTAL_WORD}(?: général| general| result)?\W*(?:\(.*\))?", re.IGNORECASE)
_MENTIONS_TOTAL = re.compile(rf"\b(?:{_TOTAL_WORD}|all|overall)\b", re.IGNORECASE)
_STATISTIC = re.compile(r"(?:average|avg|mean|median|count|min|max|minimum|maximum):?", re.IGNORECASE)
# A footer however many cells it has, and under however many columns.
_FOOTER = re.compile(
    r"\(\d+ (?:rows?|records?)(?: affected)?\)$|(?:row|record) count:?$|trailer$|total: \d|"
    r"(?:sources?|notes?|quelle):|(?:generated|exported|printed) (?:by|on|at)\b",
    re.IGNORECASE,
)
_RULE = re.compile(r"[| ]*+:?-++:?(?:(?: ?[,;|+\t] ?| ):?-++:?)*[| ]*")
_DETAIL_LABEL = re.compile(r"export|generated|created|printed|report|as of|.*:$", re.IGNORECASE)
_REMARK = re.compile(
    r"[#*©]|[(\[]?\d[)\]] |"
    r"(?:source|note|generated|exported|printed|copyright|end of|quelle)s?\b|\(?\d+ (?:rows?|records?)\b",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or the like, which a name seldom is."""
    return _VALUE.fullmatch(cell) is not None


def is_comment(text: str) -> bool:
    return text.startswith(("# ", "##", "//", "-- ")) or text == "#"


def is_lone_comment(text: str) -> bool:
    """In a file of one column, where `# of units` is a name."""
    return text.startswith("# ") and not text.startswith("# of ")


def is_rule(text: str) -> bool:
    """Whether it is the line that sqlcmd, psql or Markdown draws under a header."""
    return "--" in text and _RULE.fullmatch(text) is not None


def is_detail(cells: Cells) -> bool:
    """Whether it is a line such as `Exported,2024-01-31`."""
    return _DETAIL_LABEL.match(cells[0]) is not None and not are_names(cells)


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


def are_distinct_names(cells: Cells, below: Sequence[Cells]) -> bool:
    """Whether it is a whole header by itself, and not a row of units or of data."""
    is_whole = all(cells[1:]) and len(set(cells)) == len(cells)
    return is_whole and not recurs(cells, below) and not all(_UNIT.fullmatch(cell) for cell in cells[1:] or [""])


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
    return any(_belongs(cell, [row[at] for row in below if at < len(row)]) for at, cell in enumerate(top) if cell)


def _belongs(cell: str, column: Cells) -> bool:
    """Whether it is one of the column's texts, or a code like them, such as A001."""
    return cell in column or (sum(map(str.isdigit, cell)) > 2 and set(map(shape_of, column)) == {shape_of(cell)})


def shape_of(cell: str) -> str:
    return re.sub(r"[^\W_]", "x", cell)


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


def says_total(cell: str) -> bool:
    return _TOTAL.fullmatch(cell) is not None


def is_statistic(cells: Cells) -> bool:
    """Whether it is an average or the like, which may follow a total."""
    return _STATISTIC.fullmatch(next(filter(None, cells), "")) is not None


def is_total(cells: Cells, above: Sequence[Cells], is_all: bool) -> bool:
    """`above` is every row above it, or else the first rows of the file."""
    labels = [cell for cell in cells if cell and not is_value(cell)]
    new_labels = [label for label in labels if not any(label in row for row in above)]
    if len(cells) < 2 or not above or (labels and not new_labels):
        return False
    if (first := next(filter(None, cells), "")) in new_labels and says_total(first):
        return True
    typed = typed_columns(above, len(cells))
    sums = [
        (cells[at], _rough_number(cells[at], mark), total)
        for at, column in typed.items()
        if at and len(column) > 1 and is_value(cells[at]) and not _is_date(cells[at])
        for mark in ".,"
        if (total := sum(_rough_number(cell, mark) for cell in column))
    ]
    has_gap = any(not cell and all(row[at : at + 1] != [""] for row in above) for at, cell in enumerate(cells))
    is_odd = (has_gap and not labels) or (0 in typed and not is_value(cells[0]))
    if not is_all:
        is_odd = is_odd or any(map(_TOTAL.match, new_labels))
        return is_odd and any(found > total > 0 for _, found, total in sums)
    exact = {cell for cell, found, total in sums if abs(found - total) < 0.011}
    if is_odd or any(map(_MENTIONS_TOTAL.search, new_labels)):
        return bool(exact)
    # Under any other label, it takes more digits than would add up by chance.
    return len(above) > 2 and sum(len(re.sub(r"\D", "", cell).strip("0")) for cell in exact) > 2


def is_remark(cells: Cells, above: Sequence[Cells], width: int, after_blank: bool) -> bool:
    """Whether it is a note under the table, such as its source."""
    if _FOOTER.match(cells[0]) and not any(_FOOTER.match(row[0]) for row in above[: (len(above) + 1) // 2]):
        return True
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
