"""Arithmetic and rounding."""

from collections.abc import Callable, Sequence

from etl_sql.sql.translation import types
from etl_sql.sql.translation.casts import convert_in_place, round_double
from etl_sql.sql.translation.constructs.rules import AS_IS, REFUSED, Call, Rule, both
from etl_sql.sql.translation.types import decimal, digits, plain_cast
from etl_sql.sql.translation.values import Refusal, Value

_INFINITY, _NAN = "CAST('Infinity' AS {type})", "CAST('NaN' AS {type})"
_SPARK_KEEPS = 6  # Spark rounds a result of over 38 digits, but never to fewer places than this.


def _sum_type(args: Sequence[Value]) -> str:
    precision, scale = digits(types.common_unrounded([arg._replace(constant=None) for arg in args]))
    return decimal(precision + 1, scale)


def _product_type(args: Sequence[Value]) -> str:
    (left, left_scale), (right, right_scale) = (digits(arg.type) for arg in args)
    scale = left_scale + right_scale
    if scale > 36:
        raise Refusal("A product with over 36 decimal places")
    stays_narrow = left + right > 18 >= max(left, right) and scale < 18
    return decimal(18 if stays_narrow else left + right, scale)


def _spark_decimals(call: Call) -> str:
    """Operands that are too wide are narrowed, so that Spark fails on a huge value and never rounds a small one."""
    (left, left_scale), (right, right_scale) = (digits(arg.type) for arg in call.args)
    scale = digits(call.type)[1]
    if scale > _SPARK_KEEPS and call.name == "*" and left + right > 37:
        left = min(left, max(37 - right, left_scale + (37 - scale) // 2))
        right = min(right, 37 - left)
    elif scale > _SPARK_KEEPS and call.name != "*":
        left, right = min(left, 37 - scale + left_scale), min(right, 37 - scale + right_scale)
    if left < left_scale or right < right_scale:
        raise Refusal(f"Arithmetic with {scale} decimal places")
    first, second = decimal(left, left_scale), decimal(right, right_scale)
    return call.fill(f"CAST(CAST({{0}} AS {first}) {{name}} CAST({{1}} AS {second}) AS {{type}})")


def _infinity_like(zero: str, dialect: str) -> str:
    """Returns a template for the infinity that has a zero's sign. No comparison tells that sign."""
    return f"POWER({zero}, -1)" if dialect == "spark" else f"ATAN2({zero}, -1) * {_INFINITY}"


def _divide(call: Call) -> str:
    infinity = _infinity_like("{1}", call.dialect)
    return call.fill(f"(CASE WHEN {{1}} = 0 THEN {infinity} * {{0}} ELSE {{0}} / {{1}} END)")


def _divide_whole(call: Call) -> str:
    if call.dialect == "postgres":
        return call.fill("DIV({0}, {1})" if call.type == "HUGEINT" else "({0} / {1})")
    return call.fill(
        "CAST(({0} - {0} % {1}) / {1} AS {type})" if call.type == "HUGEINT" else "CAST({0} DIV {1} AS {type})"
    )


def _places(args: Sequence[Value]) -> int:
    return int(args[1].constant or 0) if args[1:] else 0


def _rounded_type(args: Sequence[Value]) -> str:
    precision, scale = digits(args[0].type)
    return decimal(precision, max(0, min(scale, _places(args))))


def _round_double(call: Call) -> str:
    """DuckDB rounds the exact binary value: 2.675 is a little less than it looks, though 2.675 * 100 is 267.5."""
    value, places = call.args[0].sql, _places(call.args)
    if abs(places) > 11:
        raise Refusal(f"round() of a DOUBLE to {places} places")
    if not places:
        return round_double(value, call.dialect)
    factor = plain_cast(f"1e{abs(places)}", "DOUBLE", call.dialect)
    if places > 0:
        # Dekker's split gives two halves whose products are exact, and so the error in the whole product.
        scaled, high = f"({value} * {factor})", f"({value} * 134217729 - ({value} * 134217729 - {value}))"
        shortfall = f"({high} * {factor} - {scaled} + ({value} - {high}) * {factor})"
    else:
        scaled = f"({value} / {factor})"
        shortfall = f"({value} - {scaled} * {factor})"
    is_false_half = f"ABS({scaled} - ROUND({scaled})) = 0.5 AND {shortfall} * {value} < 0"
    whole = f"CASE WHEN {is_false_half} THEN {scaled} - SIGN({value}) / 2 ELSE {round_double(scaled, call.dialect)} END"
    return f"({whole} {'/' if places > 0 else '*'} {factor})"


def _as_double(rewrite: Callable[[Call], str]) -> Callable[[Call], str]:
    """Returns the rewrite for FLOATs of one for DOUBLEs. The wider result rounds to the FLOAT that DuckDB gives."""

    def write(call: Call) -> str:
        args = [convert_in_place(arg, "DOUBLE", call.dialect) if arg.type == "FLOAT" else arg for arg in call.args]
        return plain_cast(rewrite(call._replace(args=args, type="DOUBLE")), "FLOAT", call.dialect)

    return write


def _whole(call: Call) -> str:
    """Spark's FLOOR and CEIL give a BIGINT, which holds neither every double nor the sign of a zero."""
    if call.dialect == "postgres":
        return call.fill("{name}({0})")

    def floor(sql: str) -> str:
        return f"(RINT({sql}) - IF(RINT({sql}) > {sql}, 1, 0))"

    value = call.args[0].sql
    if call.name == "trunc":
        return f"(SIGN({value}) * {floor(f'ABS({value})')})"
    return floor(value) if call.name == "floor" else f"(- {floor(f'(- {value})')})"


def _logarithm(function: str) -> str:
    return f"(CASE WHEN {{0}} = 0 THEN -{_INFINITY} WHEN {{0}} < 0 THEN {_NAN} ELSE {function}({{0}}) END)"


_POWER = (
    f"(CASE WHEN {{0}} = 0 AND {{1}} < 0 THEN {_infinity_like('POWER({0}, ABS({1}))', 'postgres')} "
    f"WHEN {{0}} < 0 AND {{1}} <> FLOOR({{1}}) THEN {_NAN} ELSE POWER({{0}}, {{1}}) END)"
)
# Spark's own takes a negative zero for a positive one.
_ANGLE = "IF({0} = 0, SIGN(POWER({0}, -1)) * ATAN2(0D, IF({1} = 0, POWER({1}, -1), {1})), ATAN2({0}, {1}))"
_DECIMALS = (
    "d @ e; d @ i; 1 @ d; b @ e; d @ 0.5; w @ w; w @ d; d::decimal(38, 2) @ w; h @ d; cast(w as decimal(38, 10)) @ e"
)
_INVERSE = f"(CASE WHEN ABS({{0}}) > 1 THEN {_NAN} ELSE {{name}}({{0}}) END)"
_CAST = "CAST({name}({all}) AS {type})"

RULES = [
    both("+, -, *", "integer, integer", "same", AS_IS, "i @ j; b @ i; y @ 1; y @ 1000; h @ i; i @ null; i @ -1"),
    Rule("+, -", "exact, exact", _sum_type, AS_IS, _spark_decimals, _DECIMALS),
    Rule("*", "exact, exact", _product_type, AS_IS, _spark_decimals, _DECIMALS + "; d * (1 - d) * (1 + d)"),
    both("+, -, *", "FLOAT, FLOAT", "FLOAT", AS_IS, "r @ r; r @ i; d @ r; r @ 0.1; b @ r; f::float @ w; h @ r"),
    both("+, -, *", "DOUBLE, DOUBLE", "DOUBLE", AS_IS, "f @ f; f @ i; d @ f; f @ 1e2; r @ f"),
    both("-, abs", "number", "same", AS_IS, "@(i); @(d); @(f); @(h); @(-1); @(w); @(r)"),
    both("/", "FLOAT, FLOAT", "FLOAT", _as_double(_divide), "r / 3; i / r; 1 / -r; r / j; e::float / d"),
    both("/", "DOUBLE, positive", "DOUBLE", "({0} / {1})", "i / 2; d / 3; f / 7"),
    both(
        "/",
        "DOUBLE, DOUBLE",
        "DOUBLE",
        _divide,
        "i / j; d / e; f / f; h / 7.0; i / 0; 1 / f; 1 / -f; i / nullif(j, 0)",
        "Dividing by zero gives infinity or NaN.",
    ),
    both("//", "integer, integer", "same", _divide_whole, "i // nullif(j, 0); b // 2; h // -2; y // 2"),
    both("//", "FLOAT, FLOAT", "FLOAT", "CAST({0} / {1} AS {type})", "r // 3"),
    both("//", "DOUBLE, DOUBLE", "DOUBLE", "({0} / {1})", "f // 2; d // 0.7; i // 2.0"),
    both("%, mod", "integer, integer", "same", "({0} % {1})", "mod(i, nullif(j, 0)); b % 2; h % -2"),
    both("%, mod", "exact, exact", types.common, "CAST({0} % {1} AS {type})", "d % 2; mod(e, 0.7); i % 1.5"),
    both("round", "integer", "same", "{0}", "@(i); @(h)"),
    both("round", "integer, constant", "same", _CAST, "@(i, -1); @(b, 2); @(i * 5, -1); @(h, -2)"),
    both("round", "decimal", _rounded_type, _CAST, "@(d); @(e)"),
    both("round", "decimal, constant", _rounded_type, _CAST, "@(e, 2); @(d, 1); @(d, 5); @(d, -1); @(w, 8)"),
    both("round", "FLOAT", "FLOAT", _as_double(_round_double), "@(r); @(f::float)"),
    both("round", "FLOAT, constant", "FLOAT", _as_double(_round_double), "@(r, 1); @(f::float, 2); @(r / 3, -1)"),
    both("floor, ceil, ceiling, trunc", "FLOAT", "FLOAT", _as_double(_whole), "@(r); @(f::float)"),
    both("round", "DOUBLE", "DOUBLE", _round_double, "@(f); @(-f); @(i / j); @(f * 1e20); @(0.49999999999999994e0)"),
    both(
        "round",
        "DOUBLE, constant",
        "DOUBLE",
        _round_double,
        "@(f, 2); @(-f, 2); @(e::double, 2); @(f, 1); @(f * 10, -1); @(i / j, 3); @(f, 0)",
    ),
    both("floor, ceil, ceiling", "decimal", _rounded_type, _CAST, "@(d); @(w)"),
    Rule("floor, ceil, ceiling", "DOUBLE", "DOUBLE", AS_IS, _whole, "@(f); @(-f); @(i); @(f * 1e20); @(i / j)"),
    Rule("trunc", "decimal", _rounded_type, _CAST, "CAST({0} - {0} % 1 AS {type})", "@(d); @(w)"),
    both("trunc", "integer", "same", "{0}", "@(i)"),
    Rule("trunc", "DOUBLE", "DOUBLE", AS_IS, _whole, "@(f); @(-f); @(f * 1e20); @(i / j)"),
    both("sign", "number", "TINYINT", "CAST(SIGN({0}) AS {type})", "@(i); @(d); @(f); @(r)"),
    Rule("sqrt", "DOUBLE", "DOUBLE", f"(CASE WHEN {{0}} < 0 THEN {_NAN} ELSE SQRT({{0}}) END)", AS_IS, "@(f); @(i)"),
    both("ln", "DOUBLE", "DOUBLE", _logarithm("LN"), "@(f); @(i)"),
    both("log, log10", "DOUBLE", "DOUBLE", _logarithm("LOG10"), "@(f); @(i)"),
    both("log2", "DOUBLE", "DOUBLE", f"({_logarithm('LN')} / LN(CAST(2 AS {{type}})))", "@(f); @(i)"),
    both("exp, sin, cos, tan, atan, radians, degrees", "DOUBLE", "DOUBLE", AS_IS, "@(i / 4); @(j)"),
    Rule("asin, acos", "DOUBLE", "DOUBLE", _INVERSE, AS_IS, "@(i / 7); @(f)"),
    Rule("atan2", "DOUBLE, DOUBLE", "DOUBLE", AS_IS, _ANGLE, "@(f, j); @(-f, -1); @(f, -f); @(-f, f); @(0, f)"),
    both(
        "random",
        "",
        "DOUBLE",
        AS_IS,
        "@() < 1; floor(@()); round(@() / 100, 1)",
        "Not in GROUP BY, ON, an aggregate or a correlated subquery.",
    ),
    both("pi", "", "DOUBLE", AS_IS, "@()"),
    Rule(
        "pow, power",
        "DOUBLE, DOUBLE",
        "DOUBLE",
        _POWER,
        "IF({0} = 1 AND {1} IS NOT NULL, 1D, POWER({0}, {1}))",
        "@(i, j); @(f, 0.5); @(-f, -1); @(-f, -2); @(-f, -0.5); d ** 2; 2 ^ j",
    ),
    Rule("isnan", "DOUBLE", "BOOLEAN", "({0} = 'NaN'::float8)", "({0} = DOUBLE('NaN'))", "@(i / j)"),
    both("isfinite", "DOUBLE", "BOOLEAN", "(ABS({0}) <= 1.7976931348623157e308)", "@(i / j)"),
    both("isinf", "DOUBLE", "BOOLEAN", "(ABS({0}) = CAST('Infinity' AS FLOAT))", "@(i / j)"),
    both("%, mod", "FLOAT, FLOAT", "FLOAT", REFUSED, "r % 2"),
    Rule(
        "%, mod",
        "DOUBLE, DOUBLE",
        "DOUBLE",
        REFUSED,
        f"IF({{1}} = 0, {{0}} * {_NAN}, {{0}} % {{1}})",
        "f % j; mod(f, 0.5)",
    ),
]
