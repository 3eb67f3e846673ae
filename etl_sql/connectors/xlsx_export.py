"""Writes rows as a workbook. What a spreadsheet would change, such as a long number, is written as text."""

import datetime
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from etl_sql.core.errors import FAILED, EtlError, missing_extra
from etl_sql.core.nodes import Rows
from etl_sql.core.type_names import is_numeric

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _MOST_DIGITS = 1_048_575, 16_384, 32_767, 15
# XML cannot hold these characters. Spreadsheets write them as _x001B_, so text that looks like that is escaped too.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MOMENT = re.compile(r"(?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,3})?)?")


def write_xlsx(rows: Rows, sheet_name: str, path: Path) -> int:
    try:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell
    except ImportError:
        raise missing_extra("excel", "Writing an xlsx file") from None
    book = Workbook(write_only=True)
    sheet = book.create_sheet(re.sub(r"[][:*?/\\]", "_", sheet_name)[:31])

    def text(value: str) -> Any:
        if len(value := _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)) > _LONGEST_TEXT:
            raise _too_much(f"{_LONGEST_TEXT:,} characters in a cell")
        if not value.startswith(("=", "#")):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # or it would be a formula, or an error
        return cell

    def number(digits: str) -> Any:
        if len(digits) <= _MOST_DIGITS:
            return float(digits)
        cell = WriteOnlyCell(sheet, digits)
        cell.data_type = "n"  # The library would print a float with only 16 digits.
        return cell

    converters = [_converter(type_name, text, number) for type_name in rows.types]
    count = 0
    try:
        if len(rows.columns) > _MOST_COLUMNS:
            raise _too_much(f"{_MOST_COLUMNS:,} columns")
        sheet.append([text(column) for column in rows.columns])
        for count, row in enumerate(rows.values, start=1):
            if count > _MOST_ROWS:
                raise _too_much(f"{_MOST_ROWS:,} rows under its header")
            sheet.append(
                [None if cell is None else convert(cell) for convert, cell in zip(converters, row, strict=True)]
            )
    finally:
        book.save(path)  # This is also what clears away the library's temporary files.
    return count


def _converter(type_name: str, text: Callable[[str], Any], number: Callable[[str], Any]) -> Callable[[str], Any]:
    if type_name == "BOOLEAN":
        return lambda cell: cell == "true"
    if type_name in ("DOUBLE", "FLOAT"):
        return lambda cell: number(cell) if cell[-1].isdigit() else cell
    if is_numeric(type_name):
        return lambda cell: number(cell) if len(re.sub(r"\D", "", cell).strip("0")) <= _MOST_DIGITS else cell
    if type_name == "DATE" or (type_name.startswith("TIMESTAMP") and "ZONE" not in type_name):
        parse = (datetime.date if type_name == "DATE" else datetime.datetime).fromisoformat
        return lambda cell: parse(cell) if _MOMENT.fullmatch(cell) else cell
    return text


def _too_much(what: str) -> EtlError:
    return EtlError(f"A sheet holds at most {what}.", fix="Export to CSV or Parquet instead.", exit_code=FAILED)
