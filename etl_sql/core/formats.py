"""Rows as lines of CSV or JSON, with every digit kept."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from etl_sql.core.nodes import Rows
from etl_sql.core.type_names import is_numeric, kind_of

# DuckDB's JSON takes NaN, infinities and trailing commas, which other readers do not. Strings are only passed over.
STRING_OR_LAX_JSON = r'(?i)("(?:[^"\\]|\\.)*")|(-?(?:nan|inf(?:inity)?))|,\s*([\]}])'
_NEEDS_QUOTES = re.compile(r'[,"\r\n]|^\s|\s$|^$')


def csv_lines(rows: Rows) -> Iterator[str]:
    """NULL is an empty cell and '' is a quoted one, which Python's csv module cannot keep apart."""
    row: Sequence[str | None]
    for row in chain([rows.columns], rows.values):
        yield ",".join(map(_csv_cell, row))


def json_objects(rows: Rows) -> Iterator[str]:
    keys = [json.dumps(column, ensure_ascii=False) for column in rows.columns]
    kinds = ["number" if is_numeric(type_name) else type_name for type_name in rows.types]
    for row in rows.values:
        members = (f"{key}: {_json_value(cell, kind)}" for key, cell, kind in zip(keys, row, kinds, strict=True))
        yield "{" + ", ".join(members) + "}"


def dicts(rows: Rows) -> Iterator[dict[str, Any]]:
    """Gives the rows as Python's values. A fraction is a Decimal in a decimal column, and where a float would round."""
    from decimal import Decimal

    def fraction(text: str) -> float | Decimal:
        number = float(text)
        return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else Decimal(text)

    def whole(text: str) -> int:
        return int(Decimal(text))  # int() refuses text of over 4,300 digits.

    decoder = json.JSONDecoder(parse_float=fraction, parse_int=whole)
    decimals = [
        column for column, type_name in zip(rows.columns, rows.types, strict=True) if kind_of(type_name) == "decimal"
    ]
    for line in json_objects(rows):
        exact = json.loads(line, parse_float=Decimal, parse_int=whole) if decimals else {}
        yield decoder.decode(line) | {column: exact[column] for column in decimals}


def _csv_cell(cell: str | None) -> str:
    if cell is None:
        return ""
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _mended(match: re.Match[str]) -> str:
    string, not_a_number, bracket = match.groups()
    return string or bracket or f'"{not_a_number}"'


def _json_value(cell: str | None, kind: str) -> str:
    if cell is None:
        return "null"
    if kind == "BOOLEAN" or (kind == "number" and cell[-1].isdigit()):
        return cell.replace(".", "0.") if cell.lstrip("-").startswith(".") else cell
    if kind == "JSON":
        return re.sub(STRING_OR_LAX_JSON, _mended, cell)
    return json.dumps(cell, ensure_ascii=False)
