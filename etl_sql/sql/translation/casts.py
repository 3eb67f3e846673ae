"""Casts. Where an engine might read text differently from DuckDB, the query fails instead."""

import re

from etl_sql.core.type_names import fields_of
from etl_sql.sql.translation import types
from etl_sql.sql.translation.printing import failure, to_text
from etl_sql.sql.translation.sharing import shared
from etl_sql.sql.translation.types import INTEGER_BITS, MOMENTS, NULL, UNKNOWN, ZONED, plain_cast
from etl_sql.sql.translation.values import Refusal, Value, string

_DAY = (
    "(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    "|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
)
_MOMENT = _DAY + "([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6})?(Z| UTC|[+]00(:00)?)?)?)?"
_NUMBER = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)"
_ODD_NUMBER = "(?=.*[0-9])[+-]?([0-9._]+([eE][-+0-9_.]*)?|0[xXbB][0-9a-fA-F_]*)?"
_WORDS = "[+-]?([iI][nN][fF]|[nN][aA][nN]|[eE][pP][oO][cC][hH]).*"
# For each kind of target: the text that every engine reads alike, and the other text that DuckDB might accept.
_READABLE = {
    "exact": (_NUMBER, rf"\s*{_ODD_NUMBER}\s*"),
    "DOUBLE": (_NUMBER + "([eE][+-]?[0-9]{1,2})?", rf"\s*({_ODD_NUMBER}|{_WORDS})\s*"),
    "TIME": ("([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6})?)?", rf".*[0-9].*|\s*{_WORDS}"),
    "UUID": ("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", r"\s*[{]?(-*[0-9a-fA-F]){32}-*[}]?\s*"),
    "moment": (
        _MOMENT,
        r"(?!0000-00-00|[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}$)"
        rf"\s*(-?[0-9]+[-/ \\][0-9]+[-/ \\][0-9]{{1,2}}([^0-9].*)?|{_WORDS})",
    ),
}
_BOOLEANS = "WHEN {0} IN ('true', 't', 'yes', 'y', '1') THEN TRUE WHEN {0} IN ('false', 'f', 'no', 'n', '0') THEN FALSE"


def round_double(sql: str, dialect: str) -> str:
    """Halves go away from zero. PostgreSQL's own ROUND takes them to the even side."""
    if dialect == "spark":
        return f"(ROUND(ABS({sql})) * SIGN({sql}))"  # Its ROUND alone would drop the sign of a zero.
    return f"TRUNC({sql} - SIGN(- {sql}) * 0.49999999999999994::float8)"  # To add would drop that sign too.


def convert(value: Value, kind: str, dialect: str, *, trying: bool = False) -> Value:
    """Casts a value as DuckDB would."""
    if value.type == kind:
        return Value(value.sql, kind)
    sql = shared(lambda values: convert_in_place(values[0], kind, dialect, trying=trying).sql, [value], dialect)
    return Value(sql, kind)


def convert_in_place(value: Value, kind: str, dialect: str, *, trying: bool = False) -> Value:
    """Is like `convert`, but repeats the value if it must, so the value may hold an aggregate or a window."""
    if UNKNOWN in (value.type, kind):
        return Value(value.sql, kind)
    if value.type == kind:
        return Value(value.sql, kind)
    if value.type == NULL:
        return Value(plain_cast("NULL", kind, dialect) if types.is_plain(kind) or types.is_list(kind) else "NULL", kind)
    if value.type == "VARCHAR":
        return Value(_from_text(value, kind, dialect, trying), kind)
    sql = to_text(value, dialect) if kind == "VARCHAR" else _between(value, kind, dialect)
    if sql is None:
        raise Refusal(f"A cast from {value.type} to {kind}")
    if trying and not _cannot_fail(value.type, kind):
        sql = f"(CASE WHEN {_fits(value, kind, dialect)} THEN {sql} END)"
    return Value(sql, kind)


def _cannot_fail(source: str, target: str) -> bool:
    if types.is_exact(source) and types.is_exact(target):
        return types.common([Value("", source), Value("", target)]) == target and types.digits(source)[0] < 38
    return target in ("VARCHAR", "DOUBLE", "BOOLEAN", "TIME", *MOMENTS) or (target == "FLOAT" and source != "DOUBLE")


def _fits(value: Value, kind: str, dialect: str) -> str:
    """Returns the condition under which a number can be cast to a narrower type."""
    if kind == "FLOAT":
        return f"(ABS({value}) < 3.4028235677973366e38 OR NOT ABS({value}) <= 1.7976931348623157e308)"
    if not (types.is_number(value.type) and types.is_exact(kind)) or kind == "HUGEINT":
        raise Refusal(f"TRY_CAST from {value.type} to {kind}")
    precision, scale = types.digits(kind)
    if types.is_exact(value.type):
        number = f"ROUND({value}, {scale})" if types.is_decimal(value.type) else value.sql
        if kind not in INTEGER_BITS:
            return f"{number} BETWEEN -{_nines(precision, scale)} AND {_nines(precision, scale)}"
        limit = 1 << INTEGER_BITS[kind] - 1
        return f"{number} BETWEEN {-limit} AND {limit - 1}"
    number = plain_cast(value.sql, "DOUBLE", dialect)
    if kind not in INTEGER_BITS:
        return f"ABS({round_double(f'({number} * 1e{scale})', dialect)}) < 1e{precision}"
    limit = 1 << INTEGER_BITS[kind] - 1
    rounded = f"{'RINT' if dialect == 'spark' else 'ROUND'}({number})"
    return f"{rounded} >= {-limit} AND {rounded} < {limit}"


def _nines(precision: int, scale: int) -> str:
    return f"{'9' * (precision - scale)}.{'9' * scale}"


def _between(value: Value, kind: str, dialect: str) -> str | None:
    source, sql = value.type, value.sql
    if source == "FLOAT" and types.is_exact(kind):
        return _between(Value(plain_cast(sql, "DOUBLE", dialect), "DOUBLE"), kind, dialect)
    if types.is_decimal(source) and kind == "FLOAT" and dialect == "spark":  # Java's direct way can be a digit out.
        return plain_cast(plain_cast(sql, "DOUBLE", dialect), kind, dialect)
    if dialect == "postgres" and all(each.startswith("STRUCT(") for each in (source, kind)):
        return sql if _is_same_json(source, kind) else None
    if source in ("TIMESTAMP", ZONED) and kind == "TIME":
        moment = convert_in_place(value, "TIMESTAMP", dialect).sql
        return (
            f"SUBSTRING_INDEX(CAST({moment} AS STRING), ' ', -1)" if dialect == "spark" else f"CAST({moment} AS TIME)"
        )
    if source in MOMENTS and kind in MOMENTS:
        if dialect == "postgres" and source == ZONED:
            sql = f"({sql} AT TIME ZONE 'UTC')"
        elif dialect == "postgres" and kind == ZONED:
            return f"(CAST({sql} AS TIMESTAMP) AT TIME ZONE 'UTC')"
    elif types.is_number(source) and kind == "BOOLEAN":
        return f"({sql} <> 0)"
    elif source == "BOOLEAN" and types.is_number(kind):
        sql = plain_cast(sql, "INTEGER", dialect)
    elif source == "DOUBLE" and kind in INTEGER_BITS and kind != "HUGEINT":
        sql = f"RINT({sql})" if dialect == "spark" else sql
    elif source == "DOUBLE" and types.is_decimal(kind) and types.digits(kind)[1] <= 18:
        # DuckDB scales in floating point. The engines would go by the digits that the double prints as.
        scale = types.digits(kind)[1]
        units = plain_cast(
            round_double(f"({sql} * {plain_cast(f'1e{scale}', 'DOUBLE', dialect)})", dialect), "BIGINT", dialect
        )
        sql = f"({plain_cast(units, 'DECIMAL(19,0)', dialect)} * {10**-scale:.{scale}f})"
    elif types.is_decimal(source) and kind in INTEGER_BITS:
        sql = f"ROUND({sql})"
    elif not (types.is_number(source) and types.is_number(kind)) or (source == "DOUBLE" and types.is_exact(kind)):
        return None
    return plain_cast(sql, kind, dialect)


def _is_same_json(source: str, target: str) -> bool:
    """Tells whether a value's JSON can be read as another type. A field that is missing reads as NULL."""
    if source.endswith("[]") and target.endswith("[]"):
        return _is_same_json(source[:-2], target[:-2])
    if types.is_struct(source) and types.is_struct(target):
        fields = fields_of(target)
        return all(name in fields and _is_same_json(kind, fields[name]) for name, kind in fields_of(source).items())
    is_wider_number = types.is_exact(source) and types.is_number(target)
    return source == target or is_wider_number or (source in MOMENTS and target in MOMENTS)


def _from_text(value: Value, kind: str, dialect: str, trying: bool) -> str:
    if kind == "JSON" and not trying:
        return value.sql if dialect == "spark" else f"CAST({value} AS JSON)"
    if kind == "BOOLEAN":
        lowered = f"LOWER({value:bytewise})" if dialect == "postgres" else f"LOWER({value})"
        otherwise = "" if trying else f" ELSE {failure(value.sql, 'INTEGER', dialect)} = 0"
        return f"(CASE {_BOOLEANS.format(lowered)}{otherwise} END)"
    family = "exact" if types.is_exact(kind) else "moment" if kind in MOMENTS else kind.replace("FLOAT", "DOUBLE")
    if family not in _READABLE or (family == "exact" and types.digits(kind)[1] > 18):
        raise Refusal(f"A cast from VARCHAR to {kind}")
    readable, doubtful = _READABLE[family]
    readable = readable if kind == "UUID" else f" *{readable} *"
    if isinstance(value.constant, str) and not trying:
        if not re.fullmatch(readable, value.constant) and (family, value.constant.lower()) not in _SPECIAL:
            raise Refusal(f"Reading '{value.constant}' as {kind}")
        return _read(value.sql, kind, dialect, False)
    is_readable = matches(value, readable, dialect)
    stop = failure(value.sql, kind, dialect)
    otherwise = f"WHEN {matches(value, doubtful, dialect)} THEN" if trying else "ELSE"
    return f"(CASE WHEN {is_readable} THEN {_read(value.sql, kind, dialect, trying)} {otherwise} {stop} END)"


_SPECIAL = {("DOUBLE", word) for word in ("nan", "inf", "-inf", "infinity", "-infinity")}


def matches(value: Value, pattern: str, dialect: str) -> str:
    if dialect == "spark":
        return f"({value} RLIKE " + string(rf"(?s)\A(?:{pattern})\z", dialect) + ")"
    return f"({value:bytewise} ~ {string(f'^(?:{pattern})$', dialect)})"


def _read(sql: str, kind: str, dialect: str, trying: bool) -> str:
    if kind == ZONED:
        return convert_in_place(Value(plain_cast(sql, "TIMESTAMP", dialect), "TIMESTAMP"), kind, dialect).sql
    if kind == "TIME" and dialect == "spark":
        moment = plain_cast(f"'1970-01-01 ' || TRIM({sql})", "TIMESTAMP", dialect)
        return convert_in_place(Value(moment, "TIMESTAMP"), kind, dialect).sql
    if kind == "UUID" and dialect == "spark":
        return f"LOWER({sql})"
    if not types.is_exact(kind):
        return plain_cast(sql, kind, dialect)
    precision, scale = types.digits(kind)
    if dialect == "spark":
        cast = "TRY_CAST" if trying else "CAST"
        return f"{cast}({cast}({sql} AS DECIMAL(38,{scale})) AS {types.engine_name(kind, dialect)})"
    number = f"ROUND(CAST({sql} AS DECIMAL), {scale})"
    if trying and kind in INTEGER_BITS:
        limit = 1 << INTEGER_BITS[kind] - 1
        number = f"CASE WHEN {number} BETWEEN {-limit} AND {limit - 1} THEN {number} END"
    elif trying:
        number = f"CASE WHEN ABS({number}) < 1e{precision - scale} THEN {number} END"
    return plain_cast(number, kind, dialect)
