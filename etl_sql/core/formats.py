"""Rows as lines of CSV or JSON, with every digit kept."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from etl_sql.core.nodes import Rows
from etl_sql.core.type_names import is_numeric, kind_of

_NEEDS_QUOTES = re.compile(r'[,"\r\n]|^\s|\s$|^$')
_STRING_OR_NOT_A_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')


def csv_lines(rows: Rows) -> Iterator[str]:
    """NULL is an empty cell and '' is a quoted one, which Python's csv module cannot keep apart."""
    row: Sequence[str | None]
    for row in chain([rows.columns], rows.values):
        yield ",".join(
            "" if cell is None else '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
            for cell in row
        )


def json_objects(rows: Rows) -> Iterator[str]:
    keys = [json.dumps(column, ensure_ascii=False) for column in rows.columns]
    kinds = ["number" if is_numeric(type_name) else type_name for type_name in rows.types]
    for row in rows.values:
        yield (
            "{"
            + ", ".join(f"{key}: {_json_value(cell, kind)}" for key, cell, kind in zip(keys, row, kinds, strict=True))
            + "}"
        )


def dicts(rows: Rows) -> Iterator[dict[str, Any]]:
    from decimal import Decimal

    decimals = [
        column for column, type_name in zip(rows.columns, rows.types, strict=True) if kind_of(type_name) == "decimal"
    ]
    for line in json_objects(rows):
        exact = json.loads(line, parse_float=Decimal) if decimals else {}
        yield json.loads(line) | {column: exact[column] for column in decimals}


def _json_value(cell: str | None, kind: str) -> str:
    if cell is None:
        return "null"
    if kind == "BOOLEAN" or (kind == "number" and cell[-1].isdigit()):
        return cell.replace(".", "0.") if cell.lstrip("-").startswith(".") else cell
    if kind == "JSON":  # JSON has no NaN, so it is quoted.
        return _STRING_OR_NOT_A_NUMBER.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], cell)
    return json.dumps(cell, ensure_ascii=False)
