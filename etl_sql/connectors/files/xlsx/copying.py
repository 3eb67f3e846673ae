"""Copies a workbook's sheet to delimited text, so that its titles and totals are found as in any other file."""

import sys
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from openpyxl.utils.cell import get_column_letter

from etl_sql.connectors.files.base import DataFile, Reader, quoted, require_few_enough_columns, some
from etl_sql.connectors.files.xlsx.sheet import Merge, SheetRow, merges_of, rows_of
from etl_sql.connectors.files.xlsx.workbook import Sheet, Workbook
from etl_sql.core.errors import EtlError, Place, did_you_mean

DELIMITER = "\t"  # No number or date holds one, so only text needs quotes.
_GLANCED_ROWS = 200
_LAST_ROW = 1_048_576


def copy_sheet(reader: Reader, file: DataFile, decimal: str) -> DataFile:
    stated: dict[int | None, str] = {}
    copy = file._replace(path=reader.scratch(), stated=stated)
    try:
        with file.path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            book = Workbook(archive)
            sheet = _chosen_sheet(reader, file, book)
            rows = _with_merged_cells(_every_row(rows_of(book, sheet, decimal)), merges_of(book, sheet), stated)
            _write(reader, _with_results(reader, file, rows, stated), copy)
    except (EtlError, OSError):
        raise
    except Exception as error:  # A damaged file can make the zip, the XML or any value in it raise its own kind.
        fix = "Open it in a spreadsheet program and save it as .xlsx, with no password."
        reason = "its XML is damaged" if isinstance(error, SyntaxError) else str(error) or "a part of it is missing"
        cause = f"This is not a sound xlsx file: {reason}."
        raise reader.refusal(cause, Place(file.shown), fix=fix) from None
    return copy


def _chosen_sheet(reader: Reader, file: DataFile, book: Workbook) -> Sheet:
    if reader.options.sheet is not None:
        return _named_sheet(file, book, reader.options.sheet)
    if len(book.sheets) == 1:
        return book.sheets[0]
    widest = {sheet: _widest_row(book, sheet) for sheet in book.sheets}
    # A sheet of one column, such as a cover note, gives way to one that holds a table.
    filled = sorted(filter(widest.get, widest), key=lambda sheet: (not sheet.is_visible, len(widest[sheet]) < 2))
    if len(filled) < 2:
        return (filled or book.sheets)[0]
    first, *others = filled
    if alike := [quoted(sheet.name) for sheet in others if sheet.is_visible and widest[sheet] == widest[first]]:
        cause = f"The sheet {quoted(first.name)} has the same header as {some(alike)}, so it may not have all the rows."
        fix = "Load each sheet as a source of its own, and join them in a model."
        raise reader.refusal(cause, Place(file.shown), ({"sheet": first.name}, "only that one is wanted"), fix=fix)
    skipped = ", ".join(quoted(sheet.name) for sheet in others)
    reader.note(f"read the sheet {quoted(first.name)} and skipped {skipped}; `sheet:` picks another", file)
    return first


def _named_sheet(file: DataFile, book: Workbook, name: str) -> Sheet:
    names = [sheet.name for sheet in book.sheets]
    if name in names:
        return book.sheets[names.index(name)]
    cause = f"'{name}' is a chart, and has no cells." if name in book.chart_names else f"There is no sheet '{name}'."
    raise EtlError(cause, Place(file.shown), did_you_mean(name, names, f"The sheets are: {', '.join(names)}."))


def _widest_row(book: Workbook, sheet: Sheet) -> list[str]:
    """Returns the fields of the first row that no other is wider than, which is the header if there is one."""
    rows = islice(rows_of(book, sheet, "."), _GLANCED_ROWS)
    return max((sorted(row.fields.values()) for row in rows), key=len, default=[])


def _every_row(rows: Iterator[SheetRow]) -> Iterator[SheetRow]:
    """Gives the rows, with an empty one for each that the sheet does not store."""
    last = 0
    for row in rows:
        if not last < row.number <= _LAST_ROW:
            raise ValueError(f"row {row.number} is out of place")
        yield from (SheetRow(number, {}) for number in range(last + 1, row.number))
        yield row
        last = row.number


def _with_merged_cells(
    rows: Iterator[SheetRow], merges: Sequence[Merge], stated: dict[int | None, str]
) -> Iterator[SheetRow]:
    """Gives each merged cell's value to the cells that it covers. Text that has its row to itself is a heading."""
    waiting = list(reversed(merges))
    current: list[tuple[Merge, str]] = []
    above: dict[int, str] = {}
    for row in rows:
        current = [(merge, field) for merge, field in current if merge.bottom >= row.number]
        is_alone = len(row.fields) == 1 and not current
        while waiting and waiting[-1].top <= row.number:
            merge = waiting.pop()
            field = row.fields.get(merge.columns.start, "")
            if is_alone and len(merge.columns) > 1 and field.startswith('"'):
                stated[row.number] = "NOTE"
            elif field:
                current.append((merge, field))
        covered = {column: field for merge, field in current for column in merge.columns}
        is_lower_half = not row.fields and len(current) > 1 and covered == above
        if not is_lower_half:  # of a row in which every cell is merged downwards
            row.fields.update(covered)
            above = row.fields
        yield row


def _with_results(
    reader: Reader, file: DataFile, rows: Iterator[SheetRow], stated: dict[int | None, str]
) -> Iterator[SheetRow]:
    """Gives the rows, and stops at a formula with no result unless the settings leave its row out."""
    options = reader.options
    first = None
    for row in rows:
        if row.is_total:
            stated[row.number] = "TOTAL"
        if first is None and row.uncalculated is not None and row.number > (options.skip_rows or 0):
            first = row
        is_filled = bool(row.fields) or row.uncalculated is not None
        if first and is_filled and row.number >= first.number + (options.skip_footer or 0):
            column = get_column_letter((first.uncalculated or 0) + 1)
            cause = f"The formula in {column}{first.number} has no stored result."
            fix = "Open the file in a spreadsheet program, have it calculate the sheet, and save it."
            raise reader.refusal(cause, Place(file.shown), fix=fix)
        if row.uncalculated is not None:  # The row must not look blank, or `skip_footer` would not count it.
            row.fields[row.uncalculated] = '"="'
        yield row


def _write(reader: Reader, rows: Iterator[SheetRow], copy: DataFile) -> None:
    """Writes the rows with the same number of fields, and without the empty columns at the left."""
    ragged: Path = reader.scratch()
    width = 0
    margin = sys.maxsize
    with ragged.open("w", encoding="utf-8", newline="") as out:
        for row in rows:
            length = max(row.fields, default=-1) + 1
            if length > width:
                require_few_enough_columns(length, Place(copy.shown, row.number))
                width = length
            margin = min(margin, min(row.fields, default=margin))
            line = DELIMITER.join([row.fields.get(at, "") for at in range(length)])
            out.write(f"{length}:{line}\n")  # No field has a line break, as `as_text` hides them.
    with ragged.open(encoding="utf-8") as lines, copy.path.open("w", encoding="utf-8", newline="") as out:
        for stored in lines:
            count, _, line = stored.partition(":")
            out.write(f"{line[margin:-1]}{DELIMITER * (width - int(count))}\n" if count != "0" else "\n")
