"""What an odd row of a loaded table seems to be, going by its cells."""

import re
from enum import IntEnum, auto

from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.odd_rows import FileRows, OddRow, Table

_LAST_ROWS = 3


class Kind(IntEnum):
    """The kinds of doubtful row. Of several in a file, the first kind here is the one to tell the user of."""

    JOINED = auto()
    OTHER_HEADER = auto()
    REORDERED_HEADER = auto()
    SAME_HEADER = auto()
    TOTAL = auto()
    NOTE = auto()


def kind_of(table: Table, layout: Layout, file: FileRows, row: OddRow) -> Kind | None:
    """Returns what a row seems to be, if that is neither data nor a total."""
    if row.long_cell and _joins_rows(table, layout, *row.long_cell):
        return Kind.JOINED
    cells = [cell.lower() for cell in row.cells]
    names = [name.lower() for name in table.names]
    filled = heuristics.filled_cells(cells)
    if filled and set(filled) <= set(names) and len(set(filled)) == len(filled) >= min(layout.named, 2):
        own = [name.lower() for name in layout.names]
        is_same = all(not cell or cell == name for cell, name in zip(cells, names, strict=False))
        return Kind.SAME_HEADER if is_same and own[: len(names)] == names[: len(own)] else Kind.REORDERED_HEADER
    if filled and _is_note(table, row, is_last=row.number in file.rows[-_LAST_ROWS:]):
        return Kind.NOTE
    return Kind.OTHER_HEADER if _is_other_header(table, row) else None


def _is_other_header(table: Table, row: OddRow) -> bool:
    cells = [cell.lower() for cell in row.cells]
    names = [name.lower() for name in table.names]
    filled = heuristics.filled_cells(cells)
    if len(set(filled)) < max(len(filled), 2):
        return False
    if _has_other_years(names, cells):
        return True
    if not heuristics.are_names(row.cells):
        return False
    words = heuristics.words_among_values(row.cells, table.typed)
    shared = sum(cell in names for cell in filled)
    if shared > 1 or (shared and words):
        return True
    if not table.typed:
        return cells[0] == names[0] and row.alike == 1 and len(filled) == 2
    is_rare = row.alike <= 2 and not any(word[0] in "#<>" or heuristics.is_placeholder(word) for word in words)
    return is_rare and (len(words) > 1 or any(map(heuristics.is_usual_name, words)))


def _has_other_years(names: list[str], cells: list[str]) -> bool:
    """Tells whether a row has a run of years under a header that has one."""
    pairs = [(name, cell) for name, cell in zip(names, cells, strict=False) if heuristics.is_year(name)]
    years = [(int(name), cell.removesuffix(".0")) for name, cell in pairs if cell]
    if len(years) < 2 or not all(heuristics.is_year(cell) for _, cell in years):
        return False
    return len({int(cell) - name for name, cell in years}) == 1


def _is_note(table: Table, row: OddRow, is_last: bool) -> bool:
    filled = heuristics.filled_cells(row.cells)
    reads_as_note = heuristics.is_note(filled[0]) and not table.has_notes_as_values
    if len(table.names) == 1:
        return is_last and reads_as_note
    if all(map(heuristics.is_underline, filled)):
        return len(filled) > 1 or bool(heuristics.words_among_values(row.cells, table.typed))
    gaps = [at for at in table.always_filled if not row.cells[at]]
    is_misplaced = 0 in table.typed and heuristics.is_word(row.cells[0])
    if reads_as_note:
        return is_misplaced or (bool(gaps) and len(filled) < 3) or (is_last and bool(row.cells[0]) and not table.typed)
    if len(filled) > 1 or not gaps or heuristics.is_value(filled[0]):
        return False
    is_heading = row.cells.index(filled[0]) in table.seldom_filled and len(gaps) > 1
    is_code = " " not in filled[0] and any(map(str.isdigit, filled[0]))
    is_remark = heuristics.could_be_note(filled[0]) and not table.has_notes_as_values
    return is_heading or is_remark or (is_misplaced and not is_code)


def _joins_rows(table: Table, layout: Layout, column: int, text: str) -> bool:
    """Tells whether the lines of a cell would be rows of the table, if its quotes were only text."""
    first, *middle, last = (line.split(layout.grammar.delimiter) for line in re.split(r"\r\n|\r|\n", text))
    width = len(layout.names)
    widths = range(layout.named, width + (2 if layout.extra_separator else 1))
    whole = [cells for cells in middle if len(cells) in widths]
    # The first line has to finish its row, and the last to reach the column. A stray value may hold a delimiter.
    excess = (column + len(first) - widths[0], len(last) - column - 1)
    if 2 * len(whole) < sum(cells != [""] for cells in middle) or min(excess) < 0:
        return False
    if column + len(first) > widths[-1] + 1 or excess[1] > (1 if whole else 0):
        return False
    rows = [[""] * (column + 1) + first[1:], *whole[:10], last[:-1]]
    checked = [cells[at].strip() for cells in rows for at in table.typed if at < len(cells) and cells[at].strip()]
    if checked:
        return 2 * sum(map(heuristics.is_word, checked)) < len(checked)
    if any(at in table.always_filled for at in table.typed if at < column):
        return False
    # With only text to go by, a space after a delimiter or nothing after it shows an address or a sentence.
    cells = [cell for line in (first, *whole[:10], last) for cell in line]
    is_prose = any(cell.startswith(" ") for cell in cells) or (not first[-1] and width - 1 in table.always_filled)
    return not is_prose and (bool(whole) or width > 2)
