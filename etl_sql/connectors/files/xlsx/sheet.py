"""An xlsx sheet as CSV, so that its titles, totals and types are found as in any other file."""

import datetime
import json
import re
import sys
import warnings
import zipfile
from contextlib import closing
from typing import Any

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.core.errors import EtlError, Place, did_you_mean, missing_extra

# A formula whose result was never stored, as libraries write them. It would be read as an empty cell.
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
# Shows a number as a code with its leading zeros, such as 00000 or 000-00-0000.
_CODE_FORMAT = re.compile(r"0+(?:-0+)*")


def sheet_as_csv(reader: Reader, file: DataFile) -> DataFile:
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("excel", f"Reading {file.shown}") from None
    copy = file._replace(path=reader.scratch())
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            file.path.open("rb") as stream,
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
        ):
            sheet = _chosen_sheet(reader, file, book)
            _require_calculated(reader, file, sheet)
            _write(reader, sheet, copy)
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError, EOFError) as error:
        fix = "Open it in a spreadsheet program and save it as .xlsx, with no password."
        raise reader.refusal(f"This is not a sound xlsx file: {error}.", Place(file.shown), fix=fix) from None
    return copy


def _chosen_sheet(reader: Reader, file: DataFile, book: Any) -> Any:
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs store a wrong size, and rows past it would be lost.
    if (name := reader.options.sheet) is not None:
        if name not in book.sheetnames:
            fix = did_you_mean(name, book.sheetnames, f"The sheets are: {', '.join(book.sheetnames)}.")
            raise EtlError(f"There is no sheet '{name}'.", Place(file.shown), fix)
        return book[name]
    widths = {sheet: _widest_row(sheet) for sheet in book.worksheets}
    # A sheet of one column, such as a cover note, gives way to one that holds a table.
    filled = sorted(filter(widths.get, widths), key=lambda sheet: (sheet.sheet_state != "visible", widths[sheet] < 2))
    if len(filled) > 1:
        others = ", ".join(f"'{sheet.title}'" for sheet in filled[1:])
        reader.note(f"read the sheet '{filled[0].title}' and skipped {others}; `sheet:` picks another", file)
    return (filled or book.worksheets)[0]


def _widest_row(sheet: Any) -> int:
    return max((len(row) - row.count(None) for row in sheet.iter_rows(max_row=200, values_only=True)), default=0)


def _require_calculated(reader: Reader, file: DataFile, sheet: Any) -> None:
    with zipfile.ZipFile(file.path) as archive, archive.open(sheet._worksheet_path) as xml:
        text = b""
        while chunk := xml.read(2**22):
            text = text[-(2**14) :] + chunk
            if b"</f>" in text and (found := _UNCALCULATED.search(text)):
                cause = f"The formula in {found[1].decode()} has no stored result."
                raise reader.refusal(
                    cause, Place(file.shown), fix="Open the file in a spreadsheet program and save it."
                )


def _write(reader: Reader, sheet: Any, copy: DataFile) -> None:
    decimal = reader.options.decimal or {".": ","}.get(reader.options.thousands or "", ".")
    ragged, width, margin = reader.scratch(), 0, sys.maxsize
    # A sheet stores no empty cells at the end of a row, so the rows are evened out once the widest is known.
    with ragged.open("w", encoding="utf-8") as out:
        for row in sheet.iter_rows():
            cells = [_text(cell, decimal) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            line = ",".join(cells)
            if cells:
                width, margin = max(width, len(cells)), min(margin, len(line) - len(line.lstrip(",")))
            out.write(json.dumps([len(cells), line]) + "\n")
    with ragged.open(encoding="utf-8") as rows, copy.path.open("w", encoding="utf-8", newline="") as out:
        out.writelines(
            line[margin:] + "," * (width - length) * bool(length) + "\n" for length, line in map(json.loads, rows)
        )


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if value is None or value == "":
        return ""
    if isinstance(value, datetime.datetime):
        value = value.date() if value.time() == datetime.time() else value
    elif isinstance(value, float):
        value = repr(value).removesuffix(".0").replace(".", decimal)
    elif isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        value = f"{'-' * (value.days < 0)}{hours:02}{str(rest).removeprefix('0')}"
    elif type(value) is int and value >= 0 and _CODE_FORMAT.fullmatch(shown := cell.number_format.replace("\\", "")):
        digits = str(value).zfill(shown.count("0"))
        extra = len(digits) - shown.count("0")
        value = digits[:extra] + shown.replace("0", "{}").format(*digits[extra:])
    return '"' + str(value).replace('"', '""') + '"'
