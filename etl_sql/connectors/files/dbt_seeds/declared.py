"""Counts the values that a type from `column_types` changes. The engine does the casting, as it does for dbt."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from etl_sql.connectors.files.dbt_seeds.base import Counts, Reading, quoted
from etl_sql.connectors.files.dbt_seeds.numbers import places_of, survives
from etl_sql.core.errors import counted

ANYTHING = "(?s).*"
YEAR_FIRST = "[0-9]{4}-[0-9]{2}-[0-9]{2}"

_TYPE = re.compile(r"\s*(\w+)\s*(?:\(\s*(\d+)\s*(?:,\s*(-?\d+)\s*)?\))?(.*)", re.DOTALL)
_INTEGER = re.compile(r"u?(tiny|small|big|huge)?int(eger|\d+)?|(small|big)?serial\d?|long|short|signed")
_DECIMALS = ("decimal", "numeric", "dec")
_DUCKDB_DEFAULT_SCALE = 3
_BITS_OF_A_SINGLE = 24
_MOST_REPEATS = 1000  # in one of DuckDB's regular expressions
# Types with a time of day, and the digits that each keeps of a second.
_CLOCKS = {
    **dict.fromkeys(["timestamp", "timestamptz", "datetime", "timestamp_us", "time", "timetz"], 6),
    "timestamp_s": 0,
    "timestamp_ms": 3,
    "timestamp_ns": 9,
}


class _Limit(NamedTuple):
    """What a type can hold."""

    plain: str  # a regular expression for cells that it surely holds
    changes: Callable[[str], object]  # tells of any other cell whether it is changed
    verb: str = "rounds"
    is_double: bool = False


def as_declared(type_name: str, counts: Counts, engine: str) -> Reading:
    """Returns how to read a column with a declared type. `counts` must have every cell that is not plain."""
    limit = _limit_of(type_name, engine)
    if limit is None:
        return Reading(type_name, ANYTHING)
    is_plain = re.compile(limit.plain).fullmatch
    changed = [cell for cell in counts if not is_plain(cell) and limit.changes(cell)]
    if not changed:
        return Reading(type_name, limit.plain, is_double=limit.is_double)
    values = counted(sum(counts[cell] for cell in changed), "value")
    note = f"is declared as {type_name}, which {limit.verb} {values}, such as {quoted(min(changed))}."
    return Reading(type_name, limit.plain, note=note, is_double=limit.is_double)


def calendar_type(type_name: str) -> str | None:
    """Returns DATE or TIMESTAMP for a type that DuckDB may read by a date format."""
    return {"date": "DATE", "timestamp": "TIMESTAMP", "datetime": "TIMESTAMP"}.get(_first_word(type_name))


def _first_word(type_name: str) -> str:
    found = _TYPE.match(type_name.lower())
    return found[1] if found and "[" not in found[4] and "with time zone" not in found[4] else ""


def _limit_of(type_name: str, engine: str) -> _Limit | None:
    found = _TYPE.match(type_name.lower())
    if not found or "[" in found[4]:
        return None
    name, precision, scale, rest = found.groups()
    if _INTEGER.fullmatch(name):
        return _places(0)
    if name in _DECIMALS and precision:
        return _places(int(scale or 0))
    if name in _DECIMALS:
        return _places(_DUCKDB_DEFAULT_SCALE) if engine == "duckdb" else None
    if name == "float":
        return _float(is_single=int(precision) <= _BITS_OF_A_SINGLE if precision else engine == "duckdb")
    if name in ("real", "float4", "double", "float8"):
        return _float(is_single=name in ("real", "float4"))
    if name == "date":
        return _Limit(YEAR_FIRST, re.compile(r"[ T](?=[0-9]+:)[0:.]*[1-9]").search, "drops the time of")
    if name in _CLOCKS:
        has_zone = name.endswith("tz") or "with time zone" in rest
        return _clock(_digits_of_a_second(name, precision, engine), has_zone)
    return None


def _places(scale: int) -> _Limit:
    def changes(number: Decimal) -> bool:
        sign, digits, exponent = number.as_tuple()
        return isinstance(exponent, int) and places_of(Decimal((sign, digits, exponent + scale))) > 0

    changes_cell = _of_a_number(changes)
    if not 0 <= scale < _MOST_REPEATS:
        return _Limit("0", changes_cell)
    # The usual cell that is rounded can be told by its look, which is several times quicker.
    is_too_long = re.compile(r"-?[0-9]*\.[0-9]+").fullmatch
    return _Limit(rf"-?[0-9]*(\.[0-9]{{0,{scale}}}0*)?", lambda cell: is_too_long(cell) or changes_cell(cell))


def _float(is_single: bool) -> _Limit:
    sure_digits = 6 if is_single else 15
    plain = f"-?[0-9.]{{1,{sure_digits}}}"
    return _Limit(plain, _of_a_number(lambda number: not survives(number, is_single)), is_double=not is_single)


def _of_a_number(changes: Callable[[Decimal], bool]) -> Callable[[str], bool]:
    def of_a_cell(cell: str) -> bool:
        try:
            return changes(Decimal(cell))
        except InvalidOperation:  # The engine will refuse it, or knows a way to read it.
            return False

    return of_a_cell


def _digits_of_a_second(name: str, precision: str | None, engine: str) -> int:
    if not precision:
        return _CLOCKS[name]
    if engine == "duckdb":  # It has a type for every third digit.
        return min(-(-int(precision) // 3) * 3, 9)
    return min(int(precision), 6)


def _clock(digits: int, has_zone: bool) -> _Limit:
    plain = rf"{YEAR_FIRST}([ T][0-9:]+(\.[0-9]{{0,{digits}}}0*)?( UTC|Z|\+00|\+00:00)?)?"
    too_fine = rf":[0-9]+\.[0-9]{{{digits}}}0*[1-9]"
    if has_zone:
        return _Limit(plain, re.compile(too_fine).search)
    return _Limit(plain, re.compile(rf"{too_fine}|:[0-9.]+ ?[-+][0:]*[1-9]").search, "rounds or drops the offset of")
