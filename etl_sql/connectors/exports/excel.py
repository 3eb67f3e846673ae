"""Writes rows as a workbook. What a spreadsheet would change, such as a long number, is written as text.

openpyxl makes the workbook. The sheet's own XML is written here, because openpyxl takes several times as long over it.
"""

import datetime
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import TextIO

from etl_sql.connectors.exports.base import DuckDB
from etl_sql.connectors.files.base import quoted
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError, missing_extra
from etl_sql.core.nodes import Rows
from etl_sql.core.type_names import is_numeric

try:
    from openpyxl import Workbook
    from openpyxl.utils.cell import get_column_letter
    from openpyxl.utils.datetime import WINDOWS_EPOCH
    from openpyxl.xml.constants import SHEET_MAIN_NS
except ImportError:
    raise missing_extra("excel", "Writing an xlsx file") from None

_MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_MOST_DIGITS = 15
_DAY = datetime.timedelta(days=1)
_NUMBER_FORMATS = {"DATE": "yyyy-mm-dd", "TIMESTAMP": "yyyy-mm-dd h:mm:ss"}
# XML cannot hold these characters. Spreadsheets write them as _x001B_, so text that looks like that is escaped too.
_NOT_XML = r"\x00-\x08\x0b-\x1f\ufffe\uffff"
_UNWRITABLE = re.compile(f"[{_NOT_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_XML}])")
# LibreOffice also takes the _x2_ of img_x2_y for an escape. Every reader joins a text that is cut there into runs.
_SHORT_ESCAPE = re.compile(r"(?<=_)(?=x[0-9A-Fa-f]{1,3}_)")
_MOMENT = re.compile(r"(?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,3})?)?")

_Converter = Callable[[str], str]  # from a value's text to the XML that follows its cell's name


def write_xlsx(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    rows = database.rows(select, None)
    if len(rows.columns) > _MOST_COLUMNS:
        raise _too_much(f"A sheet holds at most {_MOST_COLUMNS:,} columns.")
    book = Workbook()
    book.remove(book.worksheets[0])  # Renamed from `Sheet` to `sheet`, it would become `sheet1`.
    sheet = book.create_sheet(re.sub(r"[][:*?/\\\x00-\x1f]", "_", destination.table)[:31])
    styles = {}
    for column, (type_name, number_format) in enumerate(_NUMBER_FORMATS.items(), start=1):
        cell = sheet.cell(1, column)
        cell.number_format = number_format
        styles[type_name] = cell.style_id  # This is what enters the style in the workbook.
    without_rows = io.BytesIO()
    book.save(without_rows)
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
        with (cells := Path(folder, "sheet.xml")).open("w", encoding="utf-8", newline="") as out:
            count = _write_sheet(out, rows, styles)
        with zipfile.ZipFile(without_rows) as parts, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in parts.namelist():
                if f"/{name}" == sheet.path:
                    archive.write(cells, name, compresslevel=3)
                else:
                    archive.writestr(name, parts.read(name))
    return count


def _write_sheet(out: TextIO, rows: Rows, styles: Mapping[str, int]) -> int:
    letters = [get_column_letter(at + 1) for at in range(len(rows.columns))]

    def write_row(number: int, converters: Sequence[_Converter], values: Sequence[str | None]) -> None:
        cells = [
            f'<c r="{letter}{number}"{convert(value)}</c>'
            for letter, convert, value in zip(letters, converters, values, strict=True)
            if value is not None
        ]
        out.write(f'<row r="{number}">{"".join(cells)}</row>')

    out.write(f'<worksheet xmlns="{SHEET_MAIN_NS}"><sheetData>')
    write_row(1, [partial(_text, column) for column in rows.columns], rows.columns)
    converters = [_converter(*column, styles) for column in zip(rows.columns, rows.types, strict=True)]
    count = 0
    for count, row in enumerate(rows.values, start=1):
        if count > _MOST_ROWS:
            raise _too_much(f"A sheet holds at most {_MOST_ROWS:,} rows under its header.")
        write_row(count + 1, converters, row)
    out.write("</sheetData></worksheet>")
    return count


def _converter(column: str, type_name: str, styles: Mapping[str, int]) -> _Converter:
    text = partial(_text, column)
    if type_name == "BOOLEAN":
        return lambda value: f' t="b"><v>{int(value == "true")}</v>'
    if type_name in ("DOUBLE", "FLOAT"):
        return lambda value: _number(value.removesuffix(".0")) if _is_in_range(value) else text(value)
    if is_numeric(type_name):
        return lambda value: _number(value) if _has_few_digits(value) else text(value)
    if type_name == "DATE" or (type_name.startswith("TIMESTAMP") and "ZONE" not in type_name):
        style = styles.get(type_name, styles["TIMESTAMP"])
        return lambda value: _moment(value, style) if _MOMENT.fullmatch(value) else text(value)
    return text


def _is_in_range(number: str) -> bool:
    """Tells whether a spreadsheet has the number. It has no NaN or infinity, and makes 0 of the very smallest."""
    size = abs(float(number))
    return size == 0 or sys.float_info.min <= size <= sys.float_info.max


def _has_few_digits(number: str) -> bool:
    if len(number) <= _MOST_DIGITS:
        return True
    return len(re.sub(r"\D", "", number).strip("0")) <= _MOST_DIGITS and _is_in_range(number)


def _text(column: str, value: str) -> str:
    escaped = _UNWRITABLE.sub(_escaped_character, value)
    # A spreadsheet counts a character such as an emoji twice.
    if len(escaped) > _LONGEST_TEXT // 2 and len(escaped.encode("utf-16-le")) // 2 > _LONGEST_TEXT:
        raise _too_much(f"Column '{column}' has {quoted(value)}, and a cell holds {_LONGEST_TEXT:,} characters.")
    if "_x" in escaped and len(parts := _SHORT_ESCAPE.split(escaped)) > 1:
        runs = "".join(f'<r><t xml:space="preserve">{escape(part, quote=False)}</t></r>' for part in parts)
        return f' t="inlineStr"><is>{runs}</is>'
    spacing = "" if escaped == escaped.strip() else ' xml:space="preserve"'
    return f' t="inlineStr"><is><t{spacing}>{escape(escaped, quote=False)}</t></is>'


def _escaped_character(match: re.Match[str]) -> str:
    return f"_x{ord(match[0]):04X}_"


def _number(digits: str) -> str:
    return f"><v>{digits}</v>"


def _moment(value: str, style: int) -> str:
    days = (datetime.datetime.fromisoformat(value) - WINDOWS_EPOCH) / _DAY
    return f' s="{style}"{_number(repr(days).removesuffix(".0"))}'


def _too_much(cause: str) -> EtlError:
    return EtlError(cause, fix="Export to CSV or Parquet instead.", exit_code=FAILED)
