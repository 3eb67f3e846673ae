"""The rows of a sheet as fields of CSV. Text is in quotes and all else is not, so each cell keeps its type."""

import datetime
import math
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601

from etl_sql.connectors.files.base import HIDE_BREAKS
from etl_sql.connectors.files.xlsx.workbook import NumberFormat, Sheet, Workbook, text_of, unescaped

_MERGE = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_SUM = re.compile(r"(?:SUM\(|SUBTOTAL\((?:10)?9, ?)\$?([A-Z]+)\$?(\d+):\$?\1\$?(\d+)\)")
_LONGEST_DURATION_DAYS = 1_000  # Any more is a date whose format shows only its time.
_REMEMBERED_NUMBERS = 2**14  # Dates and small numbers come again and again.
_PLAIN_NUMBER = NumberFormat("number")


class SheetRow(NamedTuple):
    number: int  # from 1
    fields: dict[int, str]  # those that are not empty, by column from 0
    uncalculated: int | None = None  # the column of a formula that has no result
    is_total: bool = False  # a formula adds up other rows of its own column


class Merge(NamedTuple):
    top: int
    bottom: int
    columns: range


def rows_of(book: Workbook, sheet: Sheet, decimal: str) -> Iterator[SheetRow]:
    """Gives the rows that the sheet stores. Numbers get `decimal` as their mark."""
    number = 0
    for row in book.elements(sheet.path, "row"):
        number = int(row.get("r") or number + 1)
        space = row.tag.removesuffix("row")
        value_tag = f"{space}v"
        formula_tag = f"{space}f"
        fields = {}
        uncalculated = None
        is_total = False
        column = -1
        for cell in row.findall(f"{space}c"):
            name = cell.get("r")
            column = _column_of(name.rstrip("0123456789")) if name else column + 1
            value = cell.findtext(value_tag)
            if (formula := cell.findtext(formula_tag)) is not None:
                is_total = is_total or _adds_up_column(formula, column)
                if uncalculated is None and not _is_result(book, cell, value):
                    uncalculated = column
            if field := _field(book, cell, value, decimal):
                fields[column] = field
        yield SheetRow(number, fields, uncalculated, is_total)


def merges_of(book: Workbook, sheet: Sheet) -> list[Merge]:
    """Returns the merged ranges. They are listed after the rows, so they are sought in the bytes, which is quick."""
    references: set[bytes] = set()
    with book.archive.open(sheet.path) as stream:
        text = b""
        while chunk := stream.read(2**22):
            text = text[-256:] + chunk
            if b"mergeCell" in text:
                references.update(match[1] for match in _MERGE.finditer(text) if match.end() < len(text))
    merges = []
    for reference in references:
        left, top, right, bottom = (bound or 0 for bound in range_boundaries(reference.decode()))
        merges.append(Merge(top, bottom, range(left - 1, right)))
    return sorted(merges, key=lambda merge: merge.top)


def as_text(text: str) -> str:
    if "\n" in text or "\r" in text:
        text = text.translate(HIDE_BREAKS)
    return '"' + text.replace('"', '""') + '"' if text else ""


def _adds_up_column(formula: str, column: int) -> bool:
    found = _SUM.fullmatch(formula)
    return found is not None and _column_of(found[1]) == column and found[2] != found[3]


@cache
def _column_of(letters: str) -> int:
    return column_index_from_string(letters) - 1


def _is_result(book: Workbook, cell: Element, value: str | None) -> bool:
    """Tells whether what a formula's cell stores was calculated, and is not missing or a stand-in."""
    if cell.get("t") == "inlineStr":
        return True
    if book.awaits_calculation and (not value or value in ("0", "0.0")):
        return False
    return value is not None and (value != "" or cell.get("t") == "str")


def _field(book: Workbook, cell: Element, value: str | None, decimal: str) -> str:
    kind = cell.get("t", "n")
    if kind == "inlineStr":
        return as_text("".join([text_of(child) for child in cell if child.tag.rpartition("}")[2] == "is"]))
    if not value:
        return ""
    if kind == "n":
        return _number(book.epoch, value, book.formats.get(cell.get("s", "0"), _PLAIN_NUMBER), decimal)
    if kind == "s":
        return as_text(book.strings[int(value)])
    if kind == "b":
        return "true" if value in ("1", "true") else "false"
    if kind == "d":
        return _moment(from_ISO8601(value))
    return as_text(unescaped(value))  # A formula's text, or an error such as #DIV/0!.


@lru_cache(_REMEMBERED_NUMBERS)
def _number(epoch: datetime.datetime, value: str, shown: NumberFormat, decimal: str) -> str:
    number = int(value) if value.removeprefix("-").isdigit() else float(value)
    if shown.kind in ("date", "time", "duration") and math.isfinite(number):
        is_duration = shown.kind == "duration" or (shown.kind == "time" and abs(number) < _LONGEST_DURATION_DAYS)
        try:
            return _moment(from_excel(number, epoch, timedelta=is_duration))
        except OverflowError:  # No calendar has such a day, and the sheet shows ####.
            return as_text(value)
    text = repr(number).removesuffix(".0")
    if shown.kind == "code" and text.isdigit():
        digits = text.zfill(shown.code.count("0"))
        extra = len(digits) - shown.code.count("0")
        code = digits[:extra] + shown.code.replace("0", "{}").format(*digits[extra:])
        return text if code == text else as_text(code)
    return text.replace(".", decimal)


def _moment(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        sign = "-" if value.days < 0 else ""
        return f"{sign}{hours:02}{str(rest).removeprefix('0')}"
    return str(value)
