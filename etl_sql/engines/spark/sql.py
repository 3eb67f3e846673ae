"""Spells the runner's standard SQL and DuckDB's type names for Spark, and Spark's types as DuckDB names them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from etl_sql.core.type_names import arguments_of, element_of, fields_of, kind_of
from etl_sql.sql.quoting import identifier

# Without the option, a warehouse whose path has brackets in it is taken for a pattern.
AS_PARQUET = "USING parquet OPTIONS ('__globPaths__' = 'false')"
GLOB_CHARACTER = r"[\\*?\[\]{}]"  # to Hadoop
_OPEN, _CLOSE = "\U0010fff0", "\U0010fff1"  # private-use characters
_PIECE = re.compile(rf"""{_OPEN}.*?{_CLOSE}|'(?:[^']|'')*'|"(?:[^"]|"")*"|--[^\n]*|[^{_OPEN}'"-]+|.""", re.DOTALL)
# Spark's name in a schema, and DuckDB's.
_SAME = {
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "short": "SMALLINT",
    "integer": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "string": "VARCHAR",
    "binary": "BLOB",
    "date": "DATE",
    "timestamp_ntz": "TIMESTAMP",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
}
_IN_SPARK = {ours: theirs.upper() for theirs, ours in _SAME.items()}
# What holds the values of a type that Spark lacks. For any other, it is text.
_STAND_INS = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "HUGEINT": "DECIMAL(38,0)",
    "UHUGEINT": "DECIMAL(38,0)",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
    "TIMESTAMP_NS": "TIMESTAMP",
    "TIMESTAMPTZ": "TIMESTAMP WITH TIME ZONE",
    '"NULL"': "INTEGER",
}


def native(sql: str) -> str:
    return f"{_OPEN}{sql}{_CLOSE}"


def spelled(statement: str) -> str:
    return "".join(new for _, new in _pieces(statement))


def original_offset(statement: str, offset: int) -> int:
    """Where a character of `spelled(statement)` came from."""
    start = 0
    for old, new in _pieces(statement):
        if offset < len(new):
            return start + min(offset + old.startswith(_OPEN), len(old) - 1)
        start, offset = start + len(old), offset - len(new)
    return start


def _pieces(statement: str) -> Iterator[tuple[str, str]]:
    for piece in _PIECE.findall(statement):
        first, inner = piece[0] if len(piece) > 1 else "", piece[1:-1]
        if first == _OPEN:
            yield piece, inner
        elif first == "'":
            yield piece, "'" + inner.replace("\\", "\\\\").replace("''", "\\'") + "'"
        elif first == '"':
            yield piece, "`" + inner.replace('""', '"').replace("`", "``") + "`"
        else:
            yield piece, piece


def duckdb_name(kind: str | dict[str, Any]) -> str:
    """For a type as Spark gives it in JSON."""
    if isinstance(kind, str):
        if kind.startswith("decimal"):
            return kind.upper()
        if kind.startswith(("char", "varchar", "string")):
            return "VARCHAR"
        return "INTEGER" if kind == "void" else _SAME.get(kind, kind)
    match kind["type"]:
        case "array":
            return f"{duckdb_name(kind['elementType'])}[]"
        case "map":
            return f"MAP({duckdb_name(kind['keyType'])}, {duckdb_name(kind['valueType'])})"
        case "struct":
            fields = (f"{identifier(field['name'])} {duckdb_name(field['type'])}" for field in kind["fields"])
            return f"STRUCT({', '.join(fields)})"
    return str(kind["type"])


def storable(type_name: str) -> str:
    """The DuckDB type that Spark has an equal of, and that holds this one's values."""
    return _rebuilt(type_name, _storable_scalar, "{}[]", "MAP({})", "STRUCT({})")


def spark_name(type_name: str) -> str:
    def scalar(name: str) -> str:
        # Spark's own types come back in lower case.
        return name if name.islower() else _IN_SPARK.get(_storable_scalar(name), _storable_scalar(name))

    return _rebuilt(type_name, scalar, "ARRAY<{}>", "MAP<{}>", "STRUCT<{}>")


def _storable_scalar(name: str) -> str:
    return name if name in _IN_SPARK or name.startswith("DECIMAL") else _STAND_INS.get(name, "VARCHAR")


def _rebuilt(type_name: str, scalar: Callable[[str], str], array: str, mapping: str, struct: str) -> str:
    def inner(name: str) -> str:
        return _rebuilt(name, scalar, array, mapping, struct)

    if kind_of(type_name) == "list":
        return array.format(inner(element_of(type_name)))
    if type_name.startswith("MAP("):
        return mapping.format(", ".join(map(inner, arguments_of(type_name))))
    if type_name.startswith("STRUCT("):
        fields = (f"{identifier(name)} {inner(kind)}" for name, kind in fields_of(type_name).items())
        return struct.format(", ".join(fields))
    return scalar(type_name)
