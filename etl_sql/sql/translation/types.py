"""DuckDB's rules for types, and each engine's names for them."""

from collections.abc import Mapping, Sequence
from functools import reduce

from etl_sql.core.columns import Columns
from etl_sql.core.type_names import digits_of, fields_of, with_leaves
from etl_sql.sql.quoting import identifier
from etl_sql.sql.translation.values import Refusal, Value, quoted

UNKNOWN = "unknown"  # before any table is built
NULL = '"NULL"'
ZONED = "TIMESTAMP WITH TIME ZONE"
# An interval that is written out is carried as a count, and cannot be a column. INTERVAL is the type of one that can.
MONTHS, SECONDS = "INTERVAL of months", "INTERVAL of days or less"
# Spark holds a loaded INTERVAL as text, since it may have both months and days. Such a column can only be passed on.
TEXT_INTERVAL = "INTERVAL as text"

INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_DIGITS = {"TINYINT": 3, "SMALLINT": 5, "INTEGER": 10, "BIGINT": 19, "HUGEINT": 38}
MOMENTS = ("DATE", "TIMESTAMP", ZONED)

# DuckDB's name: PostgreSQL's, Spark's.
NAMES = {
    "BOOLEAN": ("BOOLEAN", "BOOLEAN"),
    "TINYINT": ("SMALLINT", "TINYINT"),
    "SMALLINT": ("SMALLINT", "SMALLINT"),
    "INTEGER": ("INTEGER", "INT"),
    "BIGINT": ("BIGINT", "BIGINT"),
    "HUGEINT": ("DECIMAL(38,0)", "DECIMAL(38,0)"),
    "FLOAT": ("REAL", "FLOAT"),
    "DOUBLE": ("FLOAT8", "DOUBLE"),
    "VARCHAR": ("TEXT", "STRING"),
    "DATE": ("DATE", "DATE"),
    "TIMESTAMP": ("TIMESTAMP", "TIMESTAMP_NTZ"),
    ZONED: ("TIMESTAMPTZ", "TIMESTAMP_LTZ"),
    "TIME": ("TIME", "STRING"),  # Spark holds DuckDB's text for it, which sorts as the times do.
    "INTERVAL": ("INTERVAL", "INTERVAL DAY TO SECOND"),
    "UUID": ("UUID", "STRING"),  # in lower case
}


def is_decimal(kind: str) -> bool:
    return kind.startswith("DECIMAL(") and kind.endswith(")")


def is_exact(kind: str) -> bool:
    return kind in INTEGER_BITS or is_decimal(kind)


def is_number(kind: str) -> bool:
    return is_exact(kind) or kind in ("FLOAT", "DOUBLE")


def is_plain(kind: str) -> bool:
    return kind in NAMES or is_decimal(kind)


def is_list(kind: str) -> bool:
    return kind.endswith("[]") and is_plain(kind[:-2])


def is_struct(kind: str) -> bool:
    return kind.startswith("STRUCT(") and kind.endswith(")")


def is_struct_list(kind: str) -> bool:
    return kind.endswith("[]") and is_struct(kind[:-2])


def is_enum(kind: str) -> bool:
    """The engines hold an ENUM as text. It acts as text too, except that it sorts in the order of its members."""
    return kind.startswith("ENUM(") and kind.endswith(")")


def unmarked(kind: str) -> str:
    """Returns a column's type as DuckDB knows it."""
    return with_leaves(kind, {TEXT_INTERVAL: "INTERVAL"})


def struct(fields: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{identifier(name)} {normal(kind)}' for name, kind in fields.items())})"


def normal(kind: str) -> str:
    """Returns a type's name with every field in quotes, so that equal types have equal names."""
    if is_struct_list(kind):
        return f"{normal(kind[:-2])}[]"
    return struct(fields_of(kind)) if is_struct(kind) else kind


def is_ordered(kind: str) -> bool:
    return is_plain(kind) or kind in (NULL, UNKNOWN)


def digits(kind: str) -> tuple[int, int]:
    """The precision and scale of an integer or a decimal."""
    if kind in _INTEGER_DIGITS:
        return _INTEGER_DIGITS[kind], 0
    return digits_of(kind)


def decimal(precision: int, scale: int) -> str:
    return f"DECIMAL({min(precision, 38)},{scale})"


def fits(number: int, kind: str) -> bool:
    return -(1 << INTEGER_BITS[kind] - 1) <= number < 1 << INTEGER_BITS[kind] - 1


def engine_name(kind: str, dialect: str) -> str:
    if dialect == "postgres" and (is_struct(kind) or is_struct_list(kind)):
        return "JSONB"
    if is_struct(kind):
        fields = (f"{quoted(name, dialect)}: {engine_name(each, dialect)}" for name, each in fields_of(kind).items())
        return f"STRUCT<{', '.join(fields)}>"
    if is_list(kind) or is_struct_list(kind):
        element = engine_name(kind[:-2], dialect)
        return f"ARRAY<{element}>" if dialect == "spark" else f"{element}[]"
    if not is_plain(kind):
        raise Refusal(f"The type {kind}")
    return kind if is_decimal(kind) else NAMES[kind][dialect == "spark"]


def plain_cast(sql: str, kind: str, dialect: str) -> str:
    return f"CAST({sql} AS {engine_name(kind, dialect)})"


def common(values: Sequence[Value]) -> str:
    """The type that DuckDB brings values to, to choose among them."""
    return reduce(_combine, values).type


def common_unrounded(values: Sequence[Value]) -> str:
    """To compare or add decimals, DuckDB keeps every decimal place, even at the cost of whole digits.

    To compare text with a UUID, it reads the text as one.
    """
    if {value.type for value in values} - {NULL} == {"UUID", "VARCHAR"}:
        return "UUID"
    if all(is_exact(value.type) for value in values):
        scale = max(digits(value.type)[1] for value in values)
        if scale and any(digits(value.type)[0] - digits(value.type)[1] + scale > 38 for value in values):
            return decimal(38, scale)
    return common(values)


def _combine(left: Value, right: Value) -> Value:
    if UNKNOWN in (left.type, right.type):
        return Value("", UNKNOWN)
    for one, other in ((left, right), (right, left)):
        if one.type == NULL:
            return Value("", other.type)
    for one, other in ((left, right), (right, left)):
        if isinstance(one.constant, str):
            kind = "VARCHAR" if is_enum(other.type) else other.type
            return other if isinstance(other.constant, str) else Value("", kind)
    for one, other in ((left, right), (right, left)):
        is_fitted = isinstance(one.constant, int) and other.type in INTEGER_BITS and fits(one.constant, other.type)
        if is_fitted and other.constant is None:
            return other
    return Value("", _wider(left.type, right.type))


def _wider(left: str, right: str) -> str:
    if left == right:
        return left
    if left in INTEGER_BITS and right in INTEGER_BITS:
        return max(left, right, key=INTEGER_BITS.__getitem__)
    if is_exact(left) and is_exact(right):
        scale = max(digits(left)[1], digits(right)[1])
        whole = max(digits(kind)[0] - digits(kind)[1] for kind in (left, right))
        if is_decimal(left) and is_decimal(right):  # Past 38 digits, DuckDB rounds one of the two.
            scale = min(scale, 38 - whole)
        return decimal(whole + scale, scale)
    if is_number(left) and is_number(right):
        return "DOUBLE" if "DOUBLE" in (left, right) else "FLOAT"
    if "BOOLEAN" in (left, right) and (left in INTEGER_BITS or right in INTEGER_BITS):
        return right if left == "BOOLEAN" else left
    if is_struct_list(left) and is_struct_list(right):
        return f"{_wider(left[:-2], right[:-2])}[]"
    if is_struct(left) and is_struct(right):
        ours, theirs = Columns(fields_of(left)), Columns(fields_of(right))
        return struct({name: _wider(kind, theirs.get(name, kind)) for name, kind in ours.plus(theirs).items()})
    if "VARCHAR" in (left, right) and (is_enum(left) or is_enum(right)):
        return "VARCHAR"
    if left in MOMENTS and right in MOMENTS:
        return max(left, right, key=MOMENTS.index)
    raise Refusal(f"Mixing {left} with {right}")
