"""Types a column of dates or of timestamps as dbt does, unless that would damage one."""

import re
from collections.abc import Callable, Collection
from datetime import UTC, date, datetime

from etl_sql.connectors.files.dbt_seeds.base import Reading, quoted

_PLAIN_DATE = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
_PLAIN_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_PLAIN_SPACED = f"{_PLAIN_DATE} {_PLAIN_TIME}"
_PLAIN_ISO = rf"{_PLAIN_DATE}T{_PLAIN_TIME}(\.[0-9]{{1,6}})?(Z|\+00:00)?"
_PLAIN_ZONED = rf"{_PLAIN_DATE}T{_PLAIN_TIME}(\.[0-9]{{1,6}})?(Z|[-+][01][0-9]:[0-5][0-9])?"

_DATE = r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})"
_SPACED = re.compile(rf"{_DATE}\s+([0-9]{{1,2}}):([0-9]{{1,2}}):([0-9]{{1,2}})")
_ISO = re.compile(r"[0-9]{4}[-W0-9]{3,6}T(?!24)[0-9][0-9:.,]+(Z|[-+][0-9:]+)?")
_OFFSET = re.compile(r"T.*[-+][0:]*[1-9]")
_FINER_THAN_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")


def as_moments(cells: Collection[str], engine: str) -> Reading | None:
    """Returns how to read cells that dbt takes for dates or timestamps, or None if it does not. No cell is NULL.

    They must all be written the same way, of three.
    """
    if (dates := _unusual(cells, _PLAIN_DATE, _date)) is not None:
        return Reading("DATE", _PLAIN_DATE, {cell: str(moment.date()) for cell, moment in dates.items()})
    if (moments := _unusual(cells, _PLAIN_SPACED, _spaced)) is not None:
        return Reading("TIMESTAMP", _PLAIN_SPACED, {cell: str(moment) for cell, moment in moments.items()})
    if (moments := _unusual(cells, _PLAIN_ISO, _iso)) is None:
        return None
    if fine := next(filter(_FINER_THAN_MICROSECONDS.search, moments), None):
        note = f"is kept as text, because dbt would cut {quoted(fine)} to microseconds."
        return Reading("VARCHAR", _PLAIN_ISO, note=note)
    rewrites = {cell: str(moment) for cell, moment in moments.items()}
    zoned = next(filter(_OFFSET.search, moments), None)
    if zoned and engine == "duckdb":  # On PostgreSQL dbt converts it, which keeps the instant.
        note = f"is TIMESTAMPTZ, because dbt would drop the offset of {quoted(zoned)}."
        return Reading("TIMESTAMPTZ", _PLAIN_ZONED, rewrites, note)
    return Reading("TIMESTAMP", _PLAIN_ISO, rewrites)


def _unusual(cells: Collection[str], plain: str, parse: Callable[[str], datetime]) -> dict[str, datetime] | None:
    """Returns the values of the cells that are not plain, or None if any cell is not a value."""
    is_plain = re.compile(plain).fullmatch
    moments = {}
    try:
        for cell in cells:
            if is_plain(cell):
                date.fromisoformat(cell[:10])  # The pattern lets 30 February through.
            else:
                moments[cell] = parse(cell)
    except (ValueError, OverflowError):
        return None
    return moments


def _date(cell: str) -> datetime:
    if not (found := re.fullmatch(_DATE, cell.strip())):
        raise ValueError(cell)
    year, month, day = map(int, found.groups())
    return datetime(year, month, day)


def _spaced(cell: str) -> datetime:
    if not (found := _SPACED.fullmatch(cell.strip())):
        raise ValueError(cell)
    year, month, day, hour, minute, second = map(int, found.groups())
    return datetime(year, month, day, hour, minute, second)


def _iso(cell: str) -> datetime:
    if not _ISO.fullmatch(cell):
        raise ValueError(cell)
    moment = datetime.fromisoformat(cell)
    return moment.astimezone(UTC) if moment.tzinfo else moment
