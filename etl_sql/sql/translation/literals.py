"""Literals, intervals and the names of types, read as DuckDB reads them."""

import re

from sqlglot import exp

from etl_sql.sql.translation import types
from etl_sql.sql.translation.constructs.dates import UNITS
from etl_sql.sql.translation.types import plain_cast
from etl_sql.sql.translation.values import Refusal, Value, string

# sqlglot's name: DuckDB's.
_TYPES = {
    **{name: name for name in ("BOOLEAN", "TINYINT", "SMALLINT", "BIGINT", "FLOAT", "DOUBLE", "DATE", "TIME", "JSON")},
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR"), "VARCHAR"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), "TIMESTAMP"),
    "UUID": "UUID",
    "INT": "INTEGER",
    "INT128": "HUGEINT",
    "TIMESTAMPTZ": types.ZONED,
}


def read(node: exp.Expr, dialect: str) -> Value | None:
    if isinstance(node, exp.Null):
        return Value("NULL", types.NULL)
    if isinstance(node, exp.Boolean):
        return Value("TRUE" if node.this else "FALSE", "BOOLEAN")
    if isinstance(node, exp.RawString) or (isinstance(node, exp.Literal) and node.is_string):
        return Value(string(node.this, dialect) + ("::text" if dialect == "postgres" else ""), "VARCHAR", node.this)
    if not isinstance(node, exp.Literal):
        return None
    text = node.this.replace("_", "")
    is_fraction = re.fullmatch(r"0?\.\d{1,9}|[01](\.0{1,9})?", text)
    return _number(text, dialect)._replace(fraction=text if is_fraction else None)


def _number(text: str, dialect: str) -> Value:
    if text.isdigit() and len(text) <= 38:
        kind = next(kind for kind in ("INTEGER", "BIGINT", "HUGEINT") if types.fits(int(text), kind))
        return Value(str(int(text)) if kind == "INTEGER" else plain_cast(text, kind, dialect), kind, int(text))
    if "e" in text.lower():
        return Value(plain_cast(f"'{text}'", "DOUBLE", dialect), "DOUBLE")
    if "." not in text or len(text) > 39:
        raise Refusal("A number with over 38 digits")
    kind = types.decimal(len(text) - 1, len(text.partition(".")[2]))
    return Value(plain_cast(text, kind, dialect), kind)


def type_name(node: exp.DataType) -> str:
    name = node.this.name
    if name == "DECIMAL":
        precision, scale, *_ = [*(int(each.name) for each in node.expressions), 0]
        return types.decimal(precision, scale)
    if name not in _TYPES or (node.expressions and _TYPES[name] != "VARCHAR"):
        raise Refusal(f"A cast to {node.sql('duckdb')}")
    return _TYPES[name]


def interval(amount: Value, unit: str, dialect: str) -> Value:
    unit = unit.lower().removesuffix("s")
    if isinstance(amount.constant, str):
        written = f"{amount.constant} {unit}".strip()
        match = re.fullmatch(r"(-?\d+) *([a-z]+?)s?", written.lower())
        if not match or match[2] not in UNITS:
            raise Refusal(f"INTERVAL '{written}', which is not a whole number of one unit,")
        kind, size = UNITS[match[2]]
        count = int(match[1]) * size
        return Value(plain_cast(str(count), "BIGINT", dialect), kind, count)
    if unit not in UNITS or amount.type not in (*types.INTEGER_BITS, types.UNKNOWN):
        raise Refusal(f"An INTERVAL in {unit}s of {amount.type}")
    kind, size = UNITS[unit]
    count_if_known = amount.constant * size if amount.constant else None
    return Value(f"({plain_cast(amount.sql, 'BIGINT', dialect)} * {size})", kind, count_if_known)
