"""SQLite's storage classes and affinities, to and from DuckDB's types."""

import re

from etl_sql.connectors.databases.columns import Column, type_parts
from etl_sql.connectors.databases.fields import Field, Reading, Undecided, first_that_fits
from etl_sql.connectors.databases.values import Value
from etl_sql.core.database_source import Since
from etl_sql.core.type_names import MOMENTS, NUMBERS, kind_of

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_PATTERNS = {
    "DATE": _DAY,
    "TIMESTAMP": f"{_DAY}([ T]{_CLOCK})?",
    "TIMESTAMPTZ": rf"{_DAY}[ T]{_CLOCK}(Z|[-+]\d\d(:\d\d)?)",
    "TIME": _CLOCK,
}
_TIME_TYPES = {
    "date": ["DATE", "TIMESTAMP", "TIMESTAMPTZ"],
    "datetime": ["TIMESTAMP", "TIMESTAMPTZ"],
    "timestamp": ["TIMESTAMP", "TIMESTAMPTZ"],
    "timestamptz": ["TIMESTAMPTZ", "TIMESTAMP"],
    "time": ["TIME"],
}
_FROM_KIND = {
    "integer": ["INTEGER", "TEXT"],
    "decimal": ["REAL", "TEXT"],
    "float": ["REAL"],
    "boolean": ["BOOLEAN"],
    "date": ["DATE"],
    "timestamp": ["TIMESTAMP"],
    "timestamptz": ["TIMESTAMPTZ"],
    "time": ["TIME"],
    "blob": ["BLOB"],
}
# SQLite's rules for affinity, in its order.
_AFFINITIES = {"int": "flexible", "char|clob|text": "text", "blob|^$|^any$": "any", "real|floa|doub": "float"}
_CLASS_NAMES = {int: "integers", float: "fractions", str: "text", bytes: "bytes"}


def blob_text(value: bytes) -> str:
    return f"X'{value.hex().upper()}'"


def stored_type(classes: set[type]) -> str:
    """How DuckDB reads a column's JSON."""
    return "BIGINT" if classes == {int} else "DOUBLE" if classes == {float} else "VARCHAR"


def field(cell: str, declared: str, classes: set[type]) -> Field:
    """The values decide, and the declared type refines that where every value allows."""
    words, numbers = type_parts(declared)
    base, as_stored = words.partition(" ")[0], Reading(cell)
    if base in _TIME_TYPES and classes <= {str}:
        return _time_field(cell, base)
    if base in ("bool", "boolean") and classes <= {int}:
        return first_that_fits(cell, [("BOOLEAN", f"{cell}::BIGINT IN (0, 1)")], as_stored)
    if base in ("json", "jsonb") and classes <= {str}:
        return first_that_fits(cell, [("JSON", f"json_valid({cell})")], as_stored)
    if base in ("decimal", "numeric") and len(numbers) == 2 and 0 <= numbers[1] <= numbers[0] <= 38 and numbers[0]:
        name, text = f"DECIMAL({numbers[0]}, {numbers[1]})", f"{cell}::VARCHAR"
        if classes <= {int, float}:
            fits = f"try_cast({text} AS {name})::VARCHAR::DOUBLE = {text}::DOUBLE"
            exact, otherwise = first_that_fits(text, [(name, fits)], as_stored), _by_class(cell, declared, classes)
            if isinstance(otherwise, Reading):
                return exact
            return Undecided(
                [*exact.aggregates, *otherwise.aggregates],
                lambda misfits, *answers: otherwise.decide(*answers) if misfits else exact.decide(0),
            )
    return _by_class(cell, declared, classes)


def _time_field(cell: str, base: str) -> Undecided:
    choices = _TIME_TYPES[base]
    forms = " ".join(
        f"WHEN regexp_full_match({cell}, '{_PATTERNS[name]}') AND try_cast({cell} AS {name}) IS NOT NULL THEN {1 << at}"
        for at, name in enumerate(choices)
    )

    def decide(bits: int | None) -> Reading:
        found = {name for at, name in enumerate([*choices, "other"]) if (bits or 1) >> at & 1}
        if found == {"DATE", "TIMESTAMP"}:
            found = {"TIMESTAMP"}
        if len(found) > 1 or "other" in found:
            return Reading(cell, f"is text, because not every value is a {base} of one form")
        return Reading(f"{cell}::{found.pop()}")

    return Undecided([f"bit_or(CASE {forms} WHEN {cell} IS NOT NULL THEN {1 << len(choices)} END)"], decide)


def _by_class(cell: str, declared: str, classes: set[type]) -> Field:
    if not classes:
        kind = column("", declared).kind
        leanings = {"int": "BIGINT", "blob": "BLOB", "real|floa|doub|num|dec": "DOUBLE"}
        leaning = (name for form, name in leanings.items() if kind != "text" and re.search(form, declared.lower()))
        return Reading(f"{cell}::{next(leaning, 'VARCHAR')}")
    if classes == {bytes}:
        return Reading(f"unhex({cell}[3:-2])")
    if len(classes) == 1:
        return Reading(cell)
    mixture = " and ".join(name for held, name in _CLASS_NAMES.items() if held in classes)
    as_text = Reading(cell, f"is text, because it mixes {mixture}")
    if classes == {int, float}:
        fits = f"NOT regexp_full_match({cell}, '-?[0-9]+') OR abs({cell}::DOUBLE) < {2**53}"
        return first_that_fits(cell, [("DOUBLE", fits)], as_text)
    return as_text


def newer(name: str, since: Since) -> tuple[str, dict[str, object]]:
    """A condition and its parameters."""
    kind, value = kind_of(since.type), since.value
    # julianday() reads T or a space, and a zone if it has minutes.
    moment = re.sub(r"(:[\d.]+[-+]\d\d)$", r"\1:00", value)
    is_later = f"julianday({name}) >= julianday(:moment)"
    if kind in MOMENTS:
        return f"({is_later}) IS NOT FALSE", {"moment": moment}
    if kind == "boolean":
        return f"{name} >= {int(value == 'true')}", {}
    if kind in NUMBERS:
        is_integer = re.fullmatch(r"-?\d+", value) and abs(int(value)) < 2**63
        number = int(value) if is_integer else float(value)
        # The cast makes a text column compare as numbers.
        return f"{name} >= CAST(:number AS NUMERIC)", {"number": number}
    by_bytes = f"CAST({name} AS TEXT) COLLATE BINARY >= :text"
    if re.match(f"{_DAY}[ T]{_CLOCK}", value):  # As text, 11:00 after a space comes before 10:00 after a T.
        return f"coalesce({is_later}, {by_bytes})", {"text": value, "moment": moment}
    return by_bytes, {"text": value}


def for_value(value: Value) -> list[str]:
    return _FROM_KIND.get(value.kind, ["TEXT"])


def column(name: str, declared: str) -> Column:
    kinds = (kind for form, kind in _AFFINITIES.items() if re.search(form, declared.lower()))
    return Column(name, declared, next(kinds, "flexible"))


def written(value: Value, column: Column) -> str:
    """DuckDB SQL for an integer, a double, text or bytes."""
    if value.kind == "blob":
        return value.sql
    if column.kind == "text" or value.kind not in (*NUMBERS, "boolean"):
        return value.text()
    if value.kind == "boolean" or (value.kind == "integer" and column.kind != "float"):
        return f"{value.sql}::BIGINT"
    if value.kind == "decimal" and not value.digits[1] and column.kind == "flexible":
        return value.text()  # SQLite makes it an integer if it can.
    return value.sql if value.type == "DOUBLE" else f"{value.text()}::DOUBLE"
