"""Writes rows as a workbook. What a spreadsheet would change, such as a long number, is written as text."""

import datetime
import io
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from etl_sql.connectors.exports.base import DuckDB
from etl_sql.connectors.files.base import quoted
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError, missing_extra
from etl_sql.core.type_names import is_numeric

try:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.rich_text import CellRichText
except ImportError:
    raise missing_extra("excel", "Writing an xlsx file") from None

_MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_MOST_DIGITS = 15
# XML cannot hold these characters. Spreadsheets write them as _x001B_, so text that looks like that is escaped too.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MOMENT = re.compile(r"(?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,3})?)?")


def write_xlsx(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    rows = database.rows(select, None)
    if len(rows.columns) > _MOST_COLUMNS:
        raise _too_much(f"A sheet holds at most {_MOST_COLUMNS:,} columns.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet(re.sub(r"[][:*?/\\\x00-\x1f]", "_", destination.table)[:31])
    converters = [_converter(sheet, *column) for column in zip(rows.columns, rows.types, strict=True)]
    packed = io.BytesIO()  # On a full disk, the library would leave its file open, to fail again later.
    count = 0
    try:
        sheet.append([_text(sheet, column, column) for column in rows.columns])
        for count, row in enumerate(rows.values, start=1):
            if count > _MOST_ROWS:
                raise _too_much(f"A sheet holds at most {_MOST_ROWS:,} rows under its header.")
            sheet.append(
                [None if cell is None else convert(cell) for convert, cell in zip(converters, row, strict=True)]
            )
    finally:
        book.save(packed)  # This is also what clears away the library's temporary files.
    path.write_bytes(packed.getbuffer())
    return count


def _converter(sheet: Any, column: str, type_name: str) -> Callable[[str], Any]:
    """Returns the function that makes a cell of a value's text."""
    text = partial(_text, sheet, column)
    if type_name == "BOOLEAN":
        return lambda cell: cell == "true"
    if type_name in ("DOUBLE", "FLOAT"):
        return lambda cell: _number(sheet, cell) if _is_in_range(cell) else cell
    if is_numeric(type_name):
        return lambda cell: _number(sheet, cell) if _has_few_digits(cell) else text(cell)
    if type_name == "DATE" or (type_name.startswith("TIMESTAMP") and "ZONE" not in type_name):
        parse = (datetime.date if type_name == "DATE" else datetime.datetime).fromisoformat
        return lambda cell: parse(cell) if _MOMENT.fullmatch(cell) else cell
    return text


def _is_in_range(number: str) -> bool:
    """Tells whether a spreadsheet has the number. It has no NaN or infinity, and makes 0 of the very smallest."""
    size = abs(float(number))
    return size == 0 or sys.float_info.min <= size <= sys.float_info.max


def _has_few_digits(number: str) -> bool:
    if len(number) <= _MOST_DIGITS:
        return True
    return len(re.sub(r"\D", "", number).strip("0")) <= _MOST_DIGITS and _is_in_range(number)


def _text(sheet: Any, column: str, value: str) -> Any:
    if not value:  # The library would write an empty cell, which is NULL.
        return CellRichText([""])
    escaped = _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
    # A spreadsheet counts a character such as an emoji twice.
    if len(escaped) > _LONGEST_TEXT // 2 and len(escaped.encode("utf-16-le")) // 2 > _LONGEST_TEXT:
        raise _too_much(f"Column '{column}' has {quoted(value)}, and a cell holds {_LONGEST_TEXT:,} characters.")
    if not escaped.startswith(("=", "#")):
        return escaped
    cell = WriteOnlyCell(sheet, escaped)
    cell.data_type = "s"  # or it would be a formula, or an error
    return cell


def _number(sheet: Any, digits: str) -> Any:
    if len(digits) <= _MOST_DIGITS:
        return float(digits)
    cell = WriteOnlyCell(sheet, digits)
    cell.data_type = "n"  # The library would print a float with only 16 digits.
    return cell


def _too_much(cause: str) -> EtlError:
    return EtlError(cause, fix="Export to CSV or Parquet instead.", exit_code=FAILED)
