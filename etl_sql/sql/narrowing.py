"""Casts columns to the types that a format has, and stops at the first value that this would change.

The check is a part of the query that copies the rows, so they are read only once.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from etl_sql.core.errors import FAILED, EtlError, SqlError
from etl_sql.core.type_names import kind_of, leaves_of, parts_of, with_leaves
from etl_sql.sql.nested import item_of, members_of
from etl_sql.sql.quoting import identifier, literal

_MARK = "_etl_sql_refusal"  # parts the pieces of an error that a query raises
_LONGEST_SHOWN = 60


class Narrowing(NamedTuple):
    """What a format does with a type that it lacks, or holds only in part."""

    type: str  # which the values get
    misfit: str  # a condition on the value {0}
    problem: str
    fix: str


HAS_NANOSECONDS = "epoch_ns({0}) % 1000 <> 0 AND isfinite({0}::TIMESTAMP_NS)"
_OVER_38_DIGITS = Narrowing(
    "DECIMAL(38,0)",
    "try_cast({0} AS DECIMAL(38,0)) IS NULL AND {0} IS NOT NULL",
    "which has more than the 38 digits of a decimal",
    "Cast it to text in the model.",
)
WIDE_INTEGERS = {"HUGEINT": _OVER_38_DIGITS, "UHUGEINT": _OVER_38_DIGITS}
# DuckDB stores this type in a file of the 1.4 format, and a 1.5 client can then not open the file at all.
FOR_OLDER_CLIENTS = {
    "TIMESTAMPTZ_NS": Narrowing(
        "TIMESTAMP WITH TIME ZONE",
        HAS_NANOSECONDS,
        "and DuckDB 1.5 cannot open a database that holds nanoseconds with a time zone",
        "To keep every digit, make it text with `column_types`. In a model, cast it to timestamp_ns, which is in UTC.",
    )
}


def narrowed(column: str, type_name: str, narrowings: Mapping[str, Narrowing]) -> str:
    """Returns SQL for a column in the format's types. Run it inside `refusing`."""
    value = identifier(column)
    leaves = [leaf for leaf in dict.fromkeys(leaves_of(type_name)) if leaf in narrowings]
    if not leaves:
        return value
    checks = []
    for leaf in leaves:
        narrowing = narrowings[leaf]
        misfit = _first_misfit(value, type_name, leaf, narrowing.misfit)
        checks.append(f"WHEN {misfit} IS NOT NULL THEN {refusal(column, misfit, narrowing.problem, narrowing.fix)}")
    new_type = with_leaves(type_name, {leaf: narrowings[leaf].type for leaf in leaves})
    return f"CASE {' '.join(checks)} ELSE CAST({value} AS {new_type}) END"


def with_narrowed_columns(select: str, columns: Mapping[str, str], narrowings: Mapping[str, Narrowing]) -> str:
    """Returns the query with all of its columns in the format's types."""
    values = (f"{narrowed(name, type_name, narrowings)} AS {identifier(name)}" for name, type_name in columns.items())
    return f"SELECT {', '.join(values)} FROM (\n{select}\n)"


def refusal(column: str, text: str, problem: str, fix: str) -> str:
    """Returns SQL that stops its query, and names the column and the value. `text` is SQL for the value."""
    shown = f"CASE WHEN length({text}) > {_LONGEST_SHOWN} THEN left({text}, {_LONGEST_SHOWN}) || '...' ELSE {text} END"
    before = f"{_MARK}Column '{column}' has '"
    after = f"', {problem}.{_MARK}{fix}"
    return f"error({literal(before)} || {shown} || {literal(after)})"


@contextmanager
def refusing() -> Iterator[None]:
    """Turns what the SQL of `refusal` raises into an error for users."""
    try:
        yield
    except SqlError as error:
        if not error.cause.startswith(_MARK):
            raise
        cause, _, fix = error.cause.removeprefix(_MARK).rpartition(_MARK)
        raise EtlError(cause, fix=fix, exit_code=FAILED) from None


def _first_misfit(value: str, type_name: str, leaf: str, condition: str) -> str:
    """Returns SQL for the text of the first part of a value that has the type `leaf` and meets the condition."""
    if type_name == leaf:
        return f"CASE WHEN {condition.format(value)} THEN {value}::VARCHAR END"
    if kind_of(type_name) == "list":
        item = item_of(type_name)
        inner = _first_misfit(item, parts_of(type_name)[0], leaf, condition)
        return f"list_any_value(list_transform({value}, lambda {item}: {inner}))"
    members = (member for member in members_of(value, type_name) if leaf in leaves_of(member.type))
    return f"coalesce({', '.join(_first_misfit(member.sql, member.type, leaf, condition) for member in members)})"
