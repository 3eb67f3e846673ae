"""Takes a text, a number or a boolean out of JSON."""

import re
from collections.abc import Sequence
from functools import reduce

from etl_sql.sql.translation.casts import matches
from etl_sql.sql.translation.constructs.rules import Call, Rule
from etl_sql.sql.translation.printing import double_to_text, failure
from etl_sql.sql.translation.sharing import computed_once
from etl_sql.sql.translation.types import plain_cast
from etl_sql.sql.translation.values import Refusal, Value, string

_KEY = r"""[^"'\\?*]+"""
_STEP = re.compile(rf'\.(?:(\w[\w -]*)|"({_KEY})")|\[(\d{{1,9}})\]')


def joined(paths: Sequence[Value]) -> Value:
    """Returns the one path that a chain of keys, indexes and paths comes to."""
    whole = "$"
    for path in (each.constant for each in paths):
        if isinstance(path, int) and path >= 0:
            whole += f"[{path}]"
        elif isinstance(path, str) and re.fullmatch(rf"\$(?:{_STEP.pattern})*", path):
            whole += path[1:]
        elif isinstance(path, str) and re.fullmatch(_KEY, path) and path[0] not in "$/":
            whole += f'."{path}"'
        else:
            raise Refusal("A JSON path that is not a literal of keys and indexes")
    return Value("", "VARCHAR", whole)


def _steps(call: Call) -> list[str | int]:
    return [int(index) if index else bare or key for bare, key, index in _STEP.findall(str(call.args[1].constant))]


def _not_text(text: Value, dialect: str) -> str:
    """Returns the branches of a CASE for a value that is no string. DuckDB prints a number afresh."""
    number = plain_cast(text.sql, "DOUBLE", dialect)
    stop = failure(text.sql, "VARCHAR", dialect)
    is_plain = f"ABS({number}) >= 1e-4 OR {number} = 0"
    return (
        f"WHEN {text} = '-0' THEN '0' WHEN {matches(text, 'true|false|-?[0-9]+', dialect)} THEN {text} "
        f"WHEN {matches(text, '[-0-9].*', dialect)} THEN "
        f"CASE WHEN {is_plain} THEN {double_to_text(number, dialect)} ELSE {stop} END ELSE {stop}"
    )


def _member(parent: Value, step: str | int) -> Value:
    """Returns PostgreSQL's SQL for one step. Of two equal keys its -> takes the last, and DuckDB the first."""
    if isinstance(step, int):
        return Value(f"({parent} -> {step})", "JSON")

    def write(found: Sequence[Value]) -> str:
        members = f"JSON_EACH(CASE WHEN JSON_TYPEOF({found[0]}) = 'object' THEN {found[0]} END)"
        return f"(SELECT value FROM {members} WHERE key = {string(step, 'postgres')} LIMIT 1)"

    return Value(computed_once(write, [parent], "postgres"), "JSON")


def _on_postgres(call: Call) -> str:
    def write(found: Sequence[Value]) -> str:
        text = Value(f"({found[0]} #>> '{{}}')", "VARCHAR")
        return f"(CASE WHEN JSON_TYPEOF({found[0]}) = 'string' THEN {text} {_not_text(text, 'postgres')} END)"

    document = Value(f"CAST({call.args[0]} AS JSON)", "JSON")
    return computed_once(write, [reduce(_member, _steps(call), document)], "postgres")


def _on_spark(call: Call) -> str:
    """A variant tells a string from a number, and only the text tells 1.0 from 1."""
    if any(str(step)[:1].isspace() for step in _steps(call)):  # Its paths skip the space, and so find another key.
        raise Refusal("A JSON key that starts with a space")
    path = string(
        "$" + "".join(f"[{step}]" if isinstance(step, int) else f"['{step}']" for step in _steps(call)), "spark"
    )

    def write(found: Sequence[Value]) -> str:
        variant, text = found
        return (
            f"(CASE WHEN {variant} IS NULL OR SCHEMA_OF_VARIANT({variant}) IN ('STRING', 'VOID') "
            f"THEN CAST({variant} AS STRING) {_not_text(text, 'spark')} END)"
        )

    variant = Value(f"VARIANT_GET(PARSE_JSON({call.args[0]}), {path})", "VARIANT")
    return computed_once(write, [variant, Value(f"GET_JSON_OBJECT({call.args[0]}, {path})", "VARCHAR")], "spark")


RULES = [
    Rule(
        "json_extract_string",
        "json, 'text'",
        "VARCHAR",
        _on_postgres,
        _on_spark,
        "doc ->> 'a'; doc::json ->> '$.a'; @(doc, '$.b.c'); doc -> 'b' ->> 'c'; doc ->> '$.\"d.e\"[1]'; "
        "doc -> 'd.e' ->> 0; @(json_extract(doc, '$.b'), 'c'); doc ->> 0; doc ->> 'A'; (doc ->> 'a') is null; "
        "coalesce(doc -> 'b' ->> 'c', doc -> 1 ->> 'a', 'none')",
        "Also as `->>`, which may follow `->`. The path is a literal of keys and indexes.",
    ),
]
