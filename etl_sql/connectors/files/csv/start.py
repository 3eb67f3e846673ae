"""Finds the row at which the table starts, under any titles, comments and details of the export."""

from collections import Counter
from collections.abc import Sequence

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.records import Row
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place

ROWS_COMPARED = 40
SEVERAL_TABLES = "Save each table as a file of its own. Or pick one out with `skip_rows` and `skip_footer`."
_MOST_DETAILS = 30  # More rows of one width than this are a table, whatever they hold.


def place_of(file: DataFile, row: Row) -> Place:
    return Place(file.shown, row.record.line, None, row.record.text.split("\n")[0])


def cells_below(rows: Sequence[Row], at: int) -> list[list[str]]:
    return [row.cells for row in rows[at + 1 : at + ROWS_COMPARED]]


def heads_the_rest(rows: Sequence[Row], at: int) -> bool:
    return heuristics.names_typed_columns(rows[at].cells, cells_below(rows, at))


def is_published_header(reader: Reader, row: Row) -> bool:
    names = heuristics.filled_cells(row.cells)
    return bool(names) and {fold(name) for name in reader.published.types} >= set(map(fold, names))


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if not heuristics.is_comment(row.record.text)) or Counter([1])
    return widths.most_common(1)[0][0]


def guess_start(rows: Sequence[Row]) -> int:
    """Returns the index of the row that is likeliest to be the table's first."""
    width = _table_width(rows)
    if width < 2:
        top = next((at for at, row in enumerate(rows) if not heuristics.is_lone_comment(row.record.text)), 0)
        return _header_under_details(rows, top, width) or top
    full = (at for at, row in enumerate(rows) if not heuristics.is_slight(row.record.text, row.cells, width))
    if (start := next(full, None)) is None:
        return next((at for at, row in enumerate(rows) if len(row.cells) >= width), 0)
    if header := _header_under_details(rows, start, width):
        return header
    if heads_the_rest(rows, start):
        return start
    # A header may have blank names or too few, so a row above that could be one needs more evidence to be skipped.
    doubtful = [
        at
        for at, row in enumerate(rows[:start])
        if not row.record.text.startswith(("# ", "#\t"))
        and (len(heuristics.filled_cells(row.cells)) > 1 or len(row.cells) == width == 2)
    ]
    is_names = heuristics.are_names(rows[start].cells)
    if doubtful and not (rows[start].after_blank and is_names):
        return next(at for at in doubtful if len(rows[at].cells) >= min(width, len(rows[doubtful[-1]].cells)))
    padded = [at for at in range(start) if len(rows[at].cells) >= width]
    if padded and next(full, None) is None and start < len(rows) - 1 and not all(rows[start].cells[:width]):
        return padded[0]  # The table has one column, with a note typed beside it.
    return padded[-1] if padded and not is_names else start


def _table_width(rows: Sequence[Row]) -> int:
    """Returns how many columns are in use. Later rows count for more, since they are past any titles."""
    body = [row for row in rows if len(row.cells) > 1] or rows
    usual = usual_width(body[len(body) // 2 :])
    if sum(len(row.cells) == usual for row in body) < 2:
        usual = usual_width(body)
    counted = [row for row in body if len(row.cells) == usual or usual == 1 or row is body[0]]
    used = max(heuristics.used_width(row.cells) for row in counted)
    return used if used > 1 else usual


def _header_under_details(rows: Sequence[Row], start: int, width: int) -> int | None:
    """Finds a row that is plainly the header, under titles and details that are as wide as the table."""
    at = next((at for at, row in enumerate(rows[:12]) if at > start and row.after_blank), start + 1)
    if at + 1 >= len(rows) or not heads_the_rest(rows, at):
        return None
    cells = rows[at].cells
    below = cells_below(rows, at)
    top = rows[start].cells
    if any(heuristics.fits_typed_columns(row.cells, below) for row in rows[start + 1 : at]):
        return None
    if not heuristics.are_distinct_names(cells[: heuristics.used_width(below[0])], below):
        return None
    if not rows[at].after_blank:
        return at if heuristics.is_detail(top) and not heuristics.fits_typed_columns(top, below) else None
    could_be_header = width > 2 and len(top) == len(cells) and not any(map(heuristics.is_value, top))
    is_double_spaced = rows[at + 1].after_blank
    return None if could_be_header or (is_double_spaced and width != 2) else at


def require_only_titles_above(reader: Reader, file: DataFile, rows: Sequence[Row], start: int) -> None:
    """Stops if the rows that a guess would skip could be data."""
    above = [row for row in rows[:start] if not heuristics.is_comment(row.record.text)]
    if not above or (is_published_header(reader, rows[start]) and start == len(rows) - 1):
        return
    skip = {"skip_rows": rows[start].record.line - 1}
    if start == len(rows) - 1 and reader.options.header != 0:
        cause = "This could be a header under a title, but then the table would have no rows."
        raise reader.refusal(cause, place_of(file, rows[start]), (skip, "it is the header"), proposals=())
    if table := next((row for at, row in enumerate(above) if _starts_table_above(above[at:])), None):
        cause = f"There seem to be two tables in this file: one here, and one from line {rows[start].record.line}."
        choice = (skip, "the first is only details of the export")
        raise reader.refusal(cause, place_of(file, table), choice, fix=SEVERAL_TABLES, proposals=())
    if reader.options.header == 0 and not rows[start].after_blank:
        typed = heuristics.typed_columns([row.cells for row in rows[start:]], len(rows[start].cells))
        for row in above:
            could_be_row = len(row.cells) == len(rows[start].cells) or any(map(heuristics.is_value, row.cells))
            if could_be_row and not heuristics.words_among_values(row.cells, typed):
                choices = [({"skip_rows": row.record.line - 1}, "it is a row"), (skip, "it is a title")]
                raise reader.refusal("This could be a title, or a row with gaps.", place_of(file, row), *choices)


def _starts_table_above(rows: Sequence[Row]) -> bool:
    """Tells whether these rows, which stand above the header, start with a table and not with details."""
    top = rows[0].cells
    width = heuristics.used_width(top)
    body = []
    for row in rows[1:]:
        if len(row.cells) != len(top) or heuristics.used_width(row.cells) > width or heuristics.is_detail(row.cells):
            break
        body.append(row.cells[:width])
    if len(body) < 2 or not heuristics.are_names(top) or top[0].startswith("#"):
        return False
    full = [cells for cells in body if 2 * len(heuristics.filled_cells(cells)) > width]
    if len(full) < 2 or width < 2:
        return False
    return width > 2 or len(full) > _MOST_DETAILS or all(heuristics.fits_typed_columns(cells, full) for cells in full)
