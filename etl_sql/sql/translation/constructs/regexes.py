"""Functions that take a regular expression."""

import re

from etl_sql.sql.translation.constructs.rules import Call, both
from etl_sql.sql.translation.patterns import Pattern
from etl_sql.sql.translation.values import Refusal, string


def _pattern(call: Call, *, repeatedly: bool = False) -> Pattern:
    pattern = Pattern(str(call.args[1].constant), call.dialect)
    # Engines move on from an empty match in different ways.
    if repeatedly and pattern.root.can_be_empty():
        raise Refusal(f"Finding every match of '{call.args[1].constant}', which can match nothing,")
    return pattern


def _test(call: Call) -> str:
    pattern, is_spark = _pattern(call).for_testing(), call.dialect == "spark"
    if call.name == "regexp_full_match":
        pattern = rf"\A(?:{pattern})\z" if is_spark else f"^(?:{pattern})$"
    text = call.args[0]
    return (f"({text} RLIKE " if is_spark else f"({text:bytewise} ~ ") + f"{string(pattern, call.dialect)})"


def _extract(call: Call) -> str:
    text, takes_all = call.args[0], call.name == "regexp_extract_all"
    pattern, group = _pattern(call, repeatedly=takes_all), int(call.args[2].constant or 0) if call.args[2:] else 0
    if group > pattern.groups:
        raise Refusal(f"{call.name}() of a group that the pattern does not have")
    # Spark cannot tell a group that took no part from an empty one.
    if takes_all and group and not pattern.root.always_fills(group):
        raise Refusal("regexp_extract_all() of a group that a match can leave out")
    if call.dialect == "spark":
        return f"{call.name.upper()}({text}, {string(pattern.for_extracting(), 'spark')}, {group})"
    arguments = f"{text:bytewise}, {string(f'({pattern.for_extracting()})', 'postgres')}"
    if takes_all:
        found = f"ARRAY(SELECT _match[{group + 1}] FROM REGEXP_MATCHES({arguments}, 'g') AS _matches(_match))"
        return f"(CASE WHEN {text} IS NOT NULL THEN {found} END)"
    return f"COALESCE((REGEXP_MATCH({arguments}))[{group + 1}], LEFT({text}, 0))"


def _replace(call: Call) -> str:
    text, replacement = call.args[0], str(call.args[2].constant)
    options = call.args[3].constant if call.args[3:] else ""
    if options not in ("", "g"):
        raise Refusal(f"regexp_replace() with the options '{options}'")
    pattern = _pattern(call, repeatedly=bool(options))
    written, pieces = pattern.for_extracting(), re.findall(r"\\.?|.", replacement, re.DOTALL)
    allowed = {"\\\\", *(f"\\{group}" for group in range(pattern.groups + 1))}
    if any(piece[0] == "\\" and piece not in allowed for piece in pieces):
        raise Refusal(f"The replacement '{replacement}'")
    if call.dialect == "postgres":
        replacement = "".join(r"\&" if piece == r"\0" else piece for piece in pieces)
        texts = ", ".join(string(each, "postgres") for each in (written, replacement, str(options)))
        return f"REGEXP_REPLACE({text:bytewise}, {texts})"
    # Spark replaces every match, so for the first alone the pattern starts at the start.
    shift = 0 if options else 2
    replacement = "".join(
        f"${int(piece[1]) + shift}" if piece[1:].isdigit() else f"\\{piece}" if piece in "$0123456789" else piece
        for piece in pieces
    )
    if not options:
        written, replacement = rf"\A((?s:.*?))({written})", "$1" + replacement
    return f"REGEXP_REPLACE({text}, {string(written, 'spark')}, {string(replacement, 'spark')})"


_TESTS = r"@(s, 'a.b'); @(s, '^\w+$'); @(s, '[^a-z]|b$'); @(s, '\s*\D{2,}.*'); @(s, ''); @(s, '\bb'); @(s, '[]%\\&&-]')"
_EXTRACTS = (
    r"@(s, 'a|ab'); @(s, '\d+'); @(s, '[^ ]+'); @(s, '.{1,3}?b'); @(s, '(?:a|ab)(?:c|bcd)?'); @(s, '^.'); @(s, '.')"
)

RULES = [
    both("regexp_matches, regexp_full_match", "VARCHAR, 'text'", "BOOLEAN", _test, _TESTS + "; s similar to 'a.*'"),
    both("regexp_extract", "VARCHAR, 'text'", "VARCHAR", _extract, _EXTRACTS + "; @(s, 'a*')"),
    both(
        "regexp_extract",
        "VARCHAR, 'text', count",
        "VARCHAR",
        _extract,
        r"@(s, '(\w+)@(.*)', 2); @(s, '(a)|(b)', 2); @(s, '(.*?)(b+)(.*)', 1); @(s, '(a|ab)(c|bcd)?(.*)', 3); "
        r"@(s, '^(?:a.)*(.)', 1)",
    ),
    both("regexp_extract_all", "VARCHAR, 'text'", "VARCHAR[]", _extract, _EXTRACTS),
    both(
        "regexp_extract_all", "VARCHAR, 'text', count", "VARCHAR[]", _extract, r"@(s, '(\w)(\w*)', 2); @(s, 'a(.)', 0)"
    ),
    both(
        "regexp_replace",
        "VARCHAR, 'text', 'text'",
        "VARCHAR",
        _replace,
        r"@(s, 'a', 'X'); @(s, '(\w)(\w)', '\2\10$&\\'); @(s, 'x*', '-'); @(s, 'b$', '[\0]'); @(s, '(a)|(b)', '1\2')",
    ),
    both(
        "regexp_replace",
        "VARCHAR, 'text', 'text', 'text'",
        "VARCHAR",
        _replace,
        r"@(s, '\s+', ' ', 'g'); @(s, '[^0-9]', '', 'g'); @(s, '(a|ab)', '<\1>', 'g'); @(s, '^a', '', 'g'); "
        r"@(s, '\b\w', '\0\0', 'g')",
        "The only option is `'g'`.",
    ),
]
