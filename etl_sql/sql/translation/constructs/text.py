"""Text functions and LIKE."""

from etl_sql.sql.translation.constructs import letters
from etl_sql.sql.translation.constructs.rules import AS_IS, Call, Rule, both
from etl_sql.sql.translation.values import Refusal, string

# DuckDB trims every kind of space.
_SPACES = " \u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"


def _trim(call: Call) -> str:
    side = {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}[call.name]
    return f"TRIM({side} {call.args[1].sql if call.args[1:] else string(_SPACES, call.dialect)} FROM {call.args[0]})"


def _like(call: Call) -> str:
    """In DuckDB a backslash escapes nothing, unless ESCAPE names it."""
    text, pattern = call.args[0].sql, call.args[1].sql
    constant = call.args[1].constant
    if call.args[2:]:
        pattern = string(_with_backslashes(str(constant), str(call.args[2].constant), call.name), call.dialect)
    elif isinstance(constant, str):
        pattern = string(constant.replace("\\", "\\\\"), call.dialect)
    else:
        pattern = "REPLACE({}, {}, {})".format(pattern, string("\\", call.dialect), string("\\\\", call.dialect))
    if call.name == "ILIKE":
        text, pattern = letters.lower(text, call.dialect), letters.lower(pattern, call.dialect)
    return f"({text} LIKE {pattern})"


def _with_backslashes(pattern: str, escape: str, name: str) -> str:
    written, characters = "", iter(pattern)
    for character in characters:
        is_escaped = character == escape
        character = next(characters, "") if is_escaped else character
        if not character or len(escape) != 1 or escape.isalpha() or escape in "%_":
            raise Refusal(f"{name} '{pattern}' ESCAPE '{escape}'")
        written += "\\" * (character == "\\" or (is_escaped and character in "%_")) + character
    return written


def _substring(call: Call) -> str:
    """A negative start counts from the end, and a negative length counts backwards."""
    start, length = call.args[1].constant, call.args[2].constant if call.args[2:] else 0
    if isinstance(start, int) and isinstance(length, int) and start > 0 and length >= 0:
        return call.fill("SUBSTR({all})")
    first = "(CASE WHEN {1} < 0 THEN LENGTH({0}) + {1} + 1 ELSE {1} END)"
    if not call.args[2:]:
        return call.fill(f"SUBSTR({{0}}, GREATEST({first}, 1) + 0 * {{1}})")
    begin = f"GREATEST({first} + LEAST({{2}}, 0), 1)"
    return call.fill(f"SUBSTR({{0}}, {begin}, GREATEST({first} + GREATEST({{2}}, 0) - {begin}, 0) + 0 * {{1}} * {{2}})")


def _spark_side(call: Call) -> str:
    return call.fill("{name}({0}, IF({1} < 0, GREATEST(LENGTH({0}) + {1}, 0), {1}))")


def _split_part(call: Call) -> str:
    if not call.args[1].constant or call.args[2].constant == 0:
        raise Refusal("split_part() with an empty separator or part 0")
    if call.dialect == "postgres" and int(call.args[2].constant or 0) < 0:
        return call.fill(
            "(CASE WHEN {0} IS NOT NULL THEN COALESCE((STRING_TO_ARRAY({0}, {1}))[CARDINALITY(STRING_TO_ARRAY({0}, "
            "{1})) + 1 + {2}], '') END)"
        )
    return call.fill("SPLIT_PART({all})")


def _pad(call: Call) -> str:
    if not call.args[2].constant:
        raise Refusal(f"{call.name}() with nothing to pad with")
    return call.fill("{name}({all})")


RULES = [
    both("||", "printable, printable", "VARCHAR", AS_IS, "s || u; s || i; d || '-' || dt; s || null::text; o || ''"),
    Rule("concat", "printable, ...", "VARCHAR", AS_IS, "CONCAT_WS('', {all})", "@(s, u); @(s, i, null, d, o, ts)"),
    both("concat_ws", "VARCHAR, printable, ...", "VARCHAR", AS_IS, "@(u, s, i); @(', ', s, u, null)"),
    both("length, len, char_length", "VARCHAR", "BIGINT", "CAST(LENGTH({0}) AS BIGINT)", "@(s)"),
    both(
        "upper, ucase",
        "VARCHAR",
        "VARCHAR",
        lambda call: letters.upper(call.args[0].sql, call.dialect),
        "@(s); @(s) < u",
    ),
    both(
        "lower, lcase",
        "VARCHAR",
        "VARCHAR",
        lambda call: letters.lower(call.args[0].sql, call.dialect),
        "@(s); @(upper(s)) = lower(u)",
    ),
    both("initcap", "VARCHAR", "VARCHAR", letters.initcap, "@(s); @(trim(s) || ' o''NEIL-x2y_z'); @(lower(s))"),
    both("trim, ltrim, rtrim", "VARCHAR", "VARCHAR", _trim, "@(s)"),
    both(
        "trim, ltrim, rtrim",
        "VARCHAR, VARCHAR",
        "VARCHAR",
        _trim,
        "@(s, u); @(s, 'aß '); trim(leading 'a' from s); trim(both from s)",
    ),
    both(
        "LIKE, ILIKE",
        "VARCHAR, VARCHAR",
        "BOOLEAN",
        _like,
        r"s @ 'a%'; s not @ '%_b%'; s @ u; s @ '%\%'; s @ '_'; s @ '%É%'; s @ ''",
    ),
    both(
        "LIKE, ILIKE",
        "VARCHAR, 'text', 'text'",
        "BOOLEAN",
        _like,
        r"s @ '%!%%' escape '!'; s not @ '%\_%' escape '\'; s @ '%\%' escape '!'",
        "With ESCAPE.",
    ),
    both(
        "substring, substr", "VARCHAR, index", "VARCHAR", _substring, "@(s, 2); @(s, j); @(s, -20); substring(s from 2)"
    ),
    both(
        "substring, substr",
        "VARCHAR, index, index",
        "VARCHAR",
        _substring,
        "@(s, 1, 2); @(s, j, 2); @(s, 2, j); @(s, i, j); @(s, 0, 2); @(s, -5, 3); substring(s from 1 for 2)",
    ),
    Rule("left, right", "VARCHAR, index", "VARCHAR", AS_IS, _spark_side, "@(s, 2); @(s, j); @(s, -20)"),
    both("replace", "VARCHAR, VARCHAR, VARCHAR", "VARCHAR", AS_IS, "@(s, u, 'x'); @(s, 'a', ''); @(s, 'a', u)"),
    both(
        "split_part",
        "VARCHAR, 'text', constant",
        "VARCHAR",
        _split_part,
        "@(s, '@', 2); @(s, '.', 1); @(s, ' ', -1); @(s, 'aa', -1); @(s, 'a', 9); @(s, 'a', -9)",
    ),
    both(
        "strpos, instr",
        "VARCHAR, VARCHAR",
        "BIGINT",
        "CAST(POSITION({1} IN {0}) AS BIGINT)",
        "@(s, u); @(s, 'b'); position('a' in s)",
    ),
    both("contains", "VARCHAR, VARCHAR", "BOOLEAN", "(POSITION({1} IN {0}) > 0)", "@(s, u); @(s, '%')"),
    Rule(
        "starts_with, prefix",
        "VARCHAR, VARCHAR",
        "BOOLEAN",
        "STARTS_WITH({all})",
        "STARTSWITH({all})",
        "@(s, u); s ^@ 'a'",
    ),
    Rule(
        "ends_with, suffix",
        "VARCHAR, VARCHAR",
        "BOOLEAN",
        "(RIGHT({0}, LENGTH({1})) = {1})",
        "ENDSWITH({all})",
        "@(s, u); @(s, 'b')",
    ),
    both("lpad, rpad", "VARCHAR, index, 'text'", "VARCHAR", _pad, "@(s, 5, '0'); @(s, j, 'é-'); @(s, 20, 'xyz')"),
    both("repeat", "VARCHAR, index", "VARCHAR", AS_IS, "@(s, j)"),
    both("md5", "VARCHAR", "VARCHAR", AS_IS, "@(s)"),
    Rule("sha256", "VARCHAR", "VARCHAR", "ENCODE(SHA256(CONVERT_TO({0}, 'UTF8')), 'hex')", "SHA2({0}, 256)", "@(s)"),
]
