"""What a row of cells looks like: names, data, units, a title, a note or a total. Pure functions over trimmed cells.

The patterns with public names mean the same to Python and to DuckDB.
"""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from etl_sql.connectors.files.base import MISSING_MARKS

Cells = Sequence[str]

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
VALUE = "(?i:{})".format(
    "|".join(
        [
            "[-+−($€£¥]{0,3} ?[.,]?\\d[\\d.,:/'’ \u00a0\u202f-]*(?:e[-+]?\\d+)? ?[%€)]?(?: ?[ap]m)?",  # numbers, dates
            r"\d{4}-\d\d-\d\d[t ][\d:.]+ ?(?:z|utc|[-+][\d:]+)?",
            rf"(?:\d\d?[-/ ]?{_MONTH}|{_MONTH} \d\d?),?[-/ ]?\d{{2,4}}(?: .*)?",
            r"true|false|nan|[^@ ]+@[^@ ]+\.\w+|\w+://.*",
        ]
    )
)
# A number, perhaps with a currency or a unit: `$1,234.50`, `USD 12`, `(5)`, `800 kr`, `12-`.
AMOUNT = "[-+−(△▲ ]*(?:[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3} )?[-−( ]*[.,]?\\d[\\d.,'’ \u00a0]*[^\\d]{0,4}"
_TOTAL_WORD = (
    r"(?:(?:grand|sub|sous|overall)[- ]?)?"
    r"(?:totals?|totaux|totale[ns]?|sum|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?|insgesamt|(?:eind)?totaal|totalt|"
    r"suma|summa|somme|razem|celkem|összesen|yhteensä|toplam|итого|всего|合計|総計|小計|合计|总计|小计|합계|소계)"
)
STARTS_WITH_TOTAL = rf"(?i)^[-*=(\[ ]*{_TOTAL_WORD}(?:[^a-z0-9]|$)"
MENTIONS_TOTAL = rf"(?i)(?:^|[^a-z0-9])(?:{_TOTAL_WORD}|all|overall)(?:[^a-z0-9]|$)"
NOTE = (
    r"(?i)^(?:\(\d+ (?:rows?|records?)(?: affected)?\)$|(?:row|record) count\b|(?:rows|records):$|trailer$|total: \d|"
    r"end of (?:file|report)|page \d+ of \d+$|(?:sources?|notes?|quelle) ?:|notes?$|©|copyright\b|# |"
    r"(?:report )?(?:generated|exported|printed|downloaded|prepared|approved) (?:by|on|at)\b|"
    r"(?:opening|closing|beginning|ending) balance:?$|(?:balance )?(?:brought|carried) forward:?$)"
)
_VALUE = re.compile(VALUE)
_CODE = re.compile(r"0\d+|\d\d?\.\d\d?\.\d+")  # or a date
_USUAL_NAME = re.compile(
    r"(?:\w+[ _])?(?:id|name|type|code|date|day|month|year|time|price|cost|amount|value|qty|quantity|count|units|"
    r"revenue|sales|score|description|field|column)",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[<>≤≥~△▲] ?=?[\d.,]+|tb[acd]|pending|unknown|none|missing|n\.?[ad]\.?|nil|[?.*x]+|not \w+", re.IGNORECASE
)
_YEAR = re.compile(r"(?:18|19|20|21)\d\d")
_DATE = re.compile(rf"\d+[-/.]\d+[-/.]\d+.*|\d{{4}}[-/]\d\d|.*{_MONTH}.*", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,8}[%°µ²³$€£¥].{0,8}|\w{1,4}/\w{1,4}|units?|[kmc]?[gml]|m?s|sec|min|h|k?wh?|k?pa|hz|lbs?|ft|in|"
    r"pcs|eur|usd|gbp|chf|years|days|number|integer|int|float|double|decimal|date|y+-m+-d+",
    re.IGNORECASE,
)
_TOTAL = re.compile(rf"\W*{_TOTAL_WORD}(?: général| general| result)?(?:\W*(?:\(.*\))?|:.*)", re.IGNORECASE)
_MENTIONS_TOTAL = re.compile(MENTIONS_TOTAL)
_STATISTIC = re.compile(r"(?:average|avg|mean|median|count|min|max|minimum|maximum):?", re.IGNORECASE)
_RULE = re.compile(r"[|+ ]*+:?-++:?(?:(?: ?[,;|+\t] ?| ):?-++:?)*[|+ ]*")
_DETAIL_LABEL = re.compile(r"export|generated|created|printed|report|as of|.*:$|(?:from|to)$", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[*†]|[(\[]?\d[)\]] |(?:source|note)s?\b|\d+ (?:rows?|records?)\b|.*:$", re.IGNORECASE)
_PROSE_WORDS = 8


# Cells


def is_value(cell: str) -> bool:
    """Tells whether a cell is a number, a date or the like, which a name seldom is."""
    return _VALUE.fullmatch(cell) is not None


def is_filled(cell: str) -> bool:
    return bool(cell) and cell.lower() not in MISSING_MARKS


def is_word(cell: str) -> bool:
    return is_filled(cell) and not is_value(cell)


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_amount(cell: str) -> bool:
    return re.fullmatch(AMOUNT, cell) is not None and not _CODE.fullmatch(cell)


def is_placeholder(cell: str) -> bool:
    """Tells whether a cell stands for a value that is not known or not exact, as `TBD` and `<0.1` do."""
    return _PLACEHOLDER.fullmatch(cell) is not None


def is_year(cell: str) -> bool:
    return _YEAR.fullmatch(cell) is not None


def is_usual_name(cell: str) -> bool:
    """Tells whether a cell is one of the commonest names for a column."""
    return _USUAL_NAME.fullmatch(cell) is not None


def says_total(cell: str) -> bool:
    """Tells whether a cell says little else than "total"."""
    return _TOTAL.fullmatch(cell) is not None


def mentions_total(cell: str) -> bool:
    return _MENTIONS_TOTAL.search(cell) is not None


def is_statistic(cell: str) -> bool:
    return _STATISTIC.fullmatch(cell) is not None


def is_note(cell: str) -> bool:
    """Tells whether a cell starts as only a note does, such as `Source:` or `(3 rows)`."""
    return re.match(NOTE, cell) is not None


def could_be_note(cell: str) -> bool:
    """Tells whether a cell that is alone in its row reads like a footnote or a heading."""
    is_prose = cell.count(" ") >= _PROSE_WORDS and 2 * len(re.findall(" [A-Z]", cell)) < cell.count(" ")
    return is_prose or _FOOTNOTE.match(cell) is not None


def is_underline(cell: str) -> bool:
    return len(cell) > 2 and not cell.strip("-=_+")


def lasting_label(cells: Cells) -> str:
    """Returns a row's first word, without its digits and months."""
    return re.sub(rf"(?i)\d+|\b{_MONTH}", "#", next(filter(is_word, cells), ""))


def shape_of(cell: str) -> str:
    return re.sub(r"[^\W_]", "x", cell)


# Rows by themselves


def is_comment(text: str) -> bool:
    return text.startswith(("# ", "#\t", "##", "//", "-- ")) or text == "#"


def is_lone_comment(text: str) -> bool:
    """Tells a comment in a file of one column, where `# of units` is a name."""
    return text.startswith("# ") and not text.startswith("# of ")


def is_rule(text: str) -> bool:
    """Tells whether a line is the one that sqlcmd, psql or Markdown draws under a header."""
    return "--" in text and _RULE.fullmatch(text) is not None


def is_detail(cells: Cells) -> bool:
    """Tells whether a row is a detail of the export, such as `Exported,2024-01-31`."""
    return _DETAIL_LABEL.match(cells[0]) is not None and not are_names(cells)


def is_label_and_text(cells: Cells) -> bool:
    """Tells whether a row is like `Report:,Staff list`."""
    return used_width(cells) == 2 and cells[0].endswith(":") and not cells[1].endswith(":")


def used_width(cells: Cells) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def filled_cells(cells: Cells) -> list[str]:
    return [cell for cell in cells if cell]


def is_slight(text: str, cells: Cells, width: int) -> bool:
    """Tells whether a row has as little as a title or a `label, value` line has."""
    filled = len(filled_cells(cells))
    if is_comment(text) and (len(cells) != width or ", " in text or ": " in text):
        return True
    return filled <= 1 or (filled < width and (len(cells) < width or filled == used_width(cells) == 2))


def are_names(cells: Cells) -> bool:
    return not any(is_value(cell) and not _YEAR.fullmatch(cell) for cell in cells)


# Rows beside others


def typed_columns(rows: Sequence[Cells], width: int) -> dict[int, list[str]]:
    """Returns the columns that hold mostly values, with what they hold."""
    columns = {at: [row[at] for row in rows if at < len(row) and is_filled(row[at])] for at in range(width)}
    return {at: cells for at, cells in columns.items() if 2 * sum(map(is_value, cells)) > len(cells)}


def names_typed_columns(cells: Cells, below: Sequence[Cells]) -> bool:
    return are_names(cells) and any(is_word(cells[at]) for at in typed_columns(below, len(cells)))


def fits_typed_columns(cells: Cells, others: Sequence[Cells]) -> bool:
    """Tells whether a row has a value of the usual kind in every column of values."""
    typed = typed_columns(others, len(cells))
    return bool(typed) and all(is_value(cells[at]) and is_date(cells[at]) == is_date(typed[at][0]) for at in typed)


def words_among_values(cells: Cells, typed: Collection[int]) -> list[str]:
    return [cells[at] for at in typed if at < len(cells) and is_word(cells[at])]


def recurs(cells: Cells, below: Sequence[Cells]) -> bool:
    return not {cell for row in below if row != cells for cell in row}.isdisjoint(filter(None, cells))


def are_distinct_names(cells: Cells, below: Sequence[Cells]) -> bool:
    """Tells whether a row is a whole header by itself, and not a row of units or of data."""
    is_whole = all(cells[1:]) and len(set(cells)) == len(cells)
    return is_whole and not recurs(cells, below) and not all(_UNIT.fullmatch(cell) for cell in cells[1:] or [""])


def starts_a_table(cells: Cells, below: Sequence[Cells]) -> bool:
    """Tells whether a row has names, nearly all distinct, over rows of its own width with values in some columns."""
    names = filled_cells(cells)
    if len(set(names)) < max(0.75 * len(names), 2) or not below or len(below[0]) not in (len(cells), len(cells) + 1):
        return False
    typed = typed_columns(below, len(cells))
    return are_names(cells) and bool(typed) and all(cells[at] not in column for at, column in typed.items())


def is_data(top: Cells, below: Sequence[Cells]) -> bool:
    """Tells whether the first row is more like the rows below it than like their names."""
    below = [row for row in below if row != top]
    if not below:
        return not are_names(top)
    if all(map(is_usual_name, top)):
        return False
    are_periods = _are_in_order([cell for cell in top if is_year(cell)], least=2)
    if _are_sizes(top) and not any(map(_are_sizes, below[:5])):
        return False
    votes = [
        _is_name_of(top[at], cells, are_periods) for at, cells in typed_columns(below, len(top)).items() if top[at]
    ]
    if votes:
        return votes.count(False) > votes.count(True)
    return any(_belongs(cell, [row[at] for row in below if at < len(row)]) for at, cell in enumerate(top) if cell)


def _are_in_order(numbers: Cells, least: int) -> bool:
    ordered = sorted(map(int, numbers))
    return len(set(ordered)) >= least and list(map(int, numbers)) in (ordered, ordered[::-1])


def _are_sizes(cells: Cells) -> bool:
    """Tells whether a row has a name and then numbers in even steps, as `style,36,38,40` has."""
    numbers = cells[1:]
    if len(numbers) < 3 or not is_word(cells[0]) or not all(cell.isdecimal() and len(cell) < 9 for cell in numbers):
        return False
    return _are_in_order(numbers, len(numbers)) and len({int(b) - int(a) for a, b in pairwise(numbers)}) == 1


def _is_name_of(cell: str, column: Cells, are_periods: bool) -> bool:
    if _YEAR.fullmatch(cell) and not all(map(_YEAR.fullmatch, column)):
        return are_periods or not any(value.isdigit() for value in column)
    if is_value(cell):
        return is_date(cell) and not is_date(column[0])
    return is_filled(cell)


def _belongs(cell: str, column: Cells) -> bool:
    """Tells whether a cell is one of the column's texts, or a code like them, such as A001."""
    return cell in column or (sum(map(str.isdigit, cell)) > 2 and set(map(shape_of, column)) == {shape_of(cell)})


def continues_header(top: Cells, cells: Cells, below: Sequence[Cells]) -> bool:
    """Tells whether a row under the header has words or years where the rows below it have values."""
    typed = typed_columns(below[len(below) // 4 :], len(cells))
    if cells == top or mentions_total(cells[0]):
        return False
    if _is_labelled_detail(cells, typed):
        return True
    if any(is_value(cells[at]) and not is_year(cells[at]) for at in typed):
        return False
    has_groups = not all(top[: used_width(cells)]) or len(set(top)) < len(top)
    fills_gaps = "" in top[1 : used_width(cells)] and not any(cells[at] for at in typed)
    if not typed:  # With only text to go by, it takes gaps in the first row that the second one fills.
        return fills_gaps and 2 * len(filled_cells(top)) <= len(top) + 1 and all(cells) and not recurs(cells, below)
    if fills_gaps and any(len(column) == len(below) - len(below) // 4 for column in typed.values()):
        return True
    years = [at for at, column in typed.items() if is_year(cells[at]) and not any(map(is_year, column))]
    if has_groups and len(years) > 1:
        return True
    words = [cells[at] for at in typed if _could_be_name(cells[at]) and cells[at] not in typed[at]]
    if len(words) == 1:
        is_alone = not any(is_value(cells[at]) for at in typed)
        return is_alone and (not all(cells) or has_groups or _UNIT.fullmatch(words[0]) is not None)
    return len(set(words)) > 1 or any(map(_UNIT.fullmatch, words)) or (bool(words) and has_groups)


def _could_be_name(cell: str) -> bool:
    return is_word(cell) and not is_placeholder(cell) and not cell.startswith("#")


def _is_labelled_detail(cells: Cells, typed: dict[int, list[str]]) -> bool:
    """Tells whether a row has a label where the others have their date, as `Last update;2025-05-06` has."""
    if 0 not in typed or not _could_be_name(cells[0]) or cells[0] in typed[0] or any(map(str.isdigit, cells[0])):
        return False
    others = [at for at in typed if at]
    has_usual_values = all(is_value(cells[at]) and is_date(cells[at]) == is_date(typed[at][0]) for at in others)
    return len(cells) > 1 and is_date(typed[0][-1]) and not (others and has_usual_values)
