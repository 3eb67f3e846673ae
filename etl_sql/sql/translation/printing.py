"""Casts to text, in the forms that DuckDB prints."""

from etl_sql.sql.translation import types
from etl_sql.sql.translation.types import INTEGER_BITS, plain_cast
from etl_sql.sql.translation.values import Value, string

# From here on, several texts of one length stand for the same number, and engines choose differently among them.
_UNAMBIGUOUS_BELOW = 2**53


def failure(text: str, kind: str, dialect: str) -> str:
    """Returns SQL of a type that stops the query when it is reached, and shows the text that it stopped at."""
    message = f"'Not in a form that every engine reads alike: ' || {text}"
    if types.engine_name(kind, dialect) == types.engine_name("VARCHAR", dialect):
        message = plain_cast(message, "DOUBLE", dialect)
    return plain_cast(message, kind, dialect)


def to_text(value: Value, dialect: str) -> str | None:
    source, sql = value.type, value.sql
    if dialect == "postgres" and source in ("DATE", "TIMESTAMP"):
        if source == "DATE":
            return f"TO_CHAR(CAST({sql} AS TIMESTAMP), 'YYYY-MM-DD')"
        return f"RTRIM(RTRIM(TO_CHAR({sql}, 'YYYY-MM-DD HH24:MI:SS.US'), '0'), '.')"
    if source == types.ZONED:
        in_utc = f"({sql} AT TIME ZONE 'UTC')" if dialect == "postgres" else plain_cast(sql, "TIMESTAMP", dialect)
        return f"({to_text(Value(in_utc, 'TIMESTAMP'), dialect)} || '+00')"
    # With no room for a whole part, DuckDB writes .5 for 0.5.
    if types.is_decimal(source) and types.digits(source)[0] > types.digits(source)[1]:
        return plain_cast(plain_cast(sql, source, dialect), "VARCHAR", dialect)
    if source in INTEGER_BITS or source in ("BOOLEAN", "DATE", "TIMESTAMP", "TIME", "UUID"):
        return plain_cast(sql, "VARCHAR", dialect)
    if types.is_enum(source) or (dialect == "spark" and source in ("JSON", types.TEXT_INTERVAL)):
        return sql  # What is stored is DuckDB's own text.
    return double_to_text(sql, dialect) if source == "DOUBLE" else None


def double_to_text(sql: str, dialect: str) -> str:
    """Writes the fewest digits that tell the number: `2.0`, `0.0001`, `1e-05`."""
    text = plain_cast(sql, "VARCHAR", dialect)

    def replaced(subject: str, pattern: str, replacement: str) -> str:
        replacement = replacement.replace("$", "\\") if dialect == "postgres" else replacement
        return f"REGEXP_REPLACE({subject}, {string(pattern, dialect)}, {string(replacement, dialect)})"

    if dialect == "postgres":
        digits = replaced(f"CAST(CAST({text} AS DECIMAL) AS TEXT)", "^(-?[0-9]+)$", "$1.0")
        small = replaced(text, "^(-?0)$", "$1.0")
    else:
        digits = replaced(f"CAST(CAST({text} AS DECIMAL(38,21)) AS STRING)", "([.][0-9]+?)0*$", "$1")
        # Before version 19, Java gives some small powers of two a digit too many. Below 1e-22 it errs in other ways.
        shorter = f"FORMAT_STRING('%.15E', {sql})"
        fewest = f"IF({text} RLIKE '[0-9]{{16}}E' AND CAST({shorter} AS DOUBLE) = {sql}, {shorter}, {text})"
        small = replaced(replaced(fewest, "[.]?0*E", "e"), "e-([0-9])$", "e-0$1")
        small = f"IF({sql} = 0 OR ABS({sql}) >= 1e-22, {small}, {failure(text, 'VARCHAR', dialect)})"
    return (
        f"(CASE WHEN ABS({sql}) < 1e-4 THEN {small} WHEN ABS({sql}) < {_UNAMBIGUOUS_BELOW} THEN {digits} "
        f"WHEN {text} IN ('NaN', 'Infinity', '-Infinity') THEN REPLACE(LOWER({text}), 'inity', '') "
        f"ELSE {failure(text, 'VARCHAR', dialect)} END)"
    )
