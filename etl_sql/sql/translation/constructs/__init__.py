"""The list of what is translated. Anything that is not in it is refused.

Samples read the tables in tests/python/sql/translation_tables.txt.
"""

from etl_sql.sql.translation.constructs import (
    aggregates,
    clauses,
    dates,
    json_paths,
    lists,
    logic,
    numbers,
    quantiles,
    regexes,
    strptime,
    structs,
    text,
    times,
)
from etl_sql.sql.translation.constructs.rules import Call, Rule, apply, describe, matches
from etl_sql.sql.translation.types import UNKNOWN, is_enum
from etl_sql.sql.translation.values import Refusal, Value

SECTIONS = {
    "Clauses": clauses.CLAUSES,
    "Values and casts": clauses.VALUES,
    "Comparisons and conditions": logic.RULES,
    "Numbers": numbers.RULES,
    "Text": text.RULES,
    "Regular expressions": regexes.RULES,
    "Dates and times": [*dates.RULES, *strptime.RULES],
    "Times of day, durations and zones": times.RULES,
    "Lists": lists.RULES,
    "Structs and JSON": [*structs.RULES, *json_paths.RULES],
    "Aggregates": [*aggregates.AGGREGATES, *quantiles.RULES],
    "Window functions": aggregates.WINDOWS,
}

_EQUALITIES = ("=", "<>", "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "IN")  # to which an ENUM's order is nothing

BY_NAME: dict[str, list[Rule]] = {}
for _rule in (rule for rules in SECTIONS.values() for rule in rules if rule.role != "syntax"):
    for _name in _rule.names.split(", "):
        BY_NAME.setdefault(_name, []).append(_rule)


def translate_call(call: Call) -> Value:
    if call.name not in BY_NAME:
        raise Refusal(f"The function {call.name}()")
    if call.name in _EQUALITIES:
        call = call._replace(args=[arg._replace(type="VARCHAR") if is_enum(arg.type) else arg for arg in call.args])
    rules = [rule for rule in BY_NAME[call.name] if matches(rule, call.args)]
    if any(arg.type == UNKNOWN for arg in call.args):
        rules = [rule for rule in rules if rule.rewrite(call.dialect)]
    if not rules:
        wanted = [rule.parameters for rule in BY_NAME[call.name] if rule.rewrite(call.dialect)]
        hint = f" (it takes {' or '.join(f'[{each}]' for each in wanted)})" if wanted and call.name.islower() else ""
        raise Refusal(describe(call) + hint)
    return apply(rules[0], call)
