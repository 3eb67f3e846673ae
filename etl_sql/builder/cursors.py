"""Where an incremental source goes on from. The cursor is a fact of its record, so only a publish moves it."""

import datetime
from typing import NamedTuple

from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.columns import Columns
from etl_sql.core.database_source import Since
from etl_sql.core.errors import EtlError, SqlError, counted
from etl_sql.core.nodes import Cursor, Source
from etl_sql.core.type_names import MOMENTS, is_numeric, kind_of
from etl_sql.engines.base import Engine
from etl_sql.engines.local import locally, rows_of
from etl_sql.sql.quoting import identifier, literal

_ZONED = "TIMESTAMP WITH TIME ZONE"
# An API cannot be asked for what it has missed. A time with no zone may also be up to a day from our clock's.
_API_LOOKBACKS = {"timestamptz": "1 hour", "timestamp": "1 day", "date": "1 day"}
_EPOCH_UNITS = (1, 10**3, 10**6, 10**9)  # in a second
_EARLIEST_EPOCH = 10**9  # in 2001
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_YEAR_FIRST = r"^(19|2\d|99)\d\d\D?(0[1-9]|1[0-2])\D?(0[1-9]|[12]\d|3[01])"
_ENDS_IN_ZONE = r":\d\d(\.\d+)? ?([-+]\d\d(:?\d\d)?|Z)$"
_OUT_OF_ORDER = "|".join(
    [
        r"^\d{1,2}[-/. ]\d",  # a date that starts with its day or month
        r"(^|[^a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]",
        r"^\d{1,2}(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d{2,4}($|[^a-z\d])",
        r":\d\d ?[ap]m",
        r"^-[\d.]+$",
        r"^[\da-f]{8}-[\da-f]{4}-[1-5][\da-f]{3}-",  # a UUID that does not start with a time
    ]
)


class Ordering(NamedTuple):
    """How a cursor's values are put in order."""

    value: str  # SQL for a row's value, in the type
    type: str


def starting_point(job: Job, source: Source, cursor: Cursor) -> Since | None:
    """Returns the point from which rows are fetched, or None if all of them have to be."""
    stored = job.fact("cursor")
    if not (stored and job.merges) or job.decision.is_refreshed or not job.workspace.recipes.is_as_defined(source):
        return None
    point = Since(*stored)
    if not (lookback := _lookback(source, cursor, point)):
        return point
    step = lookback if is_numeric(point.type) else f"INTERVAL {literal(lookback)}"
    cast = job.engine.cast
    earlier = cast(f"{cast(literal(point.value), point.type)} - {step}", point.type)
    return point._replace(value=_one_value(job, f"SELECT {earlier} AS since") or point.value)


def record_cursor(job: Job, source: Source, cursor: Cursor) -> None:
    """Records the greatest value that has been kept, leaving out any that is later than the fetch's beginning.

    One row that is dated in the future would otherwise hide all that are written before its time comes.
    """
    batch = job.batch()
    previous = Since(*job.fact("cursor")) if job.goes_on else None
    name = column_named(source, cursor.column, batch.columns, "cursor")
    if missing := batch.where(f"{identifier(name)} IS NULL").count():
        fate = "they are fetched only if the API sends them" if cursor.param else "they are fetched on every run"
        job.step.note(f"{counted(missing, 'row')} with no {name}; {fate}")
    if not batch.has_values(name):
        job.facts["cursor"] = previous
        return
    order = ordering(job, batch, name, previous)
    values = f"SELECT {order.value} AS v FROM ({batch.sql}) AS batch"
    if previous:
        common = job.engine.common_type(previous.type, order.type)
        if not common or _family(previous.type) != _family(order.type):
            raise _unordered(job, f"was {previous.type} and is now {order.type}")
        values += f" UNION ALL SELECT {job.engine.cast(literal(previous.value), previous.type)}"
        order = order._replace(type=common)
    candidates = RowSet(job.engine, values, Columns({"v": order.type}))
    if _family(order.type) == "time":
        greatest = extreme(job, candidates.where(f"v <= {_began(job, order.type)}"), name, "max")
    else:  # A database's copy gets what such a cursor hides from its checksum.
        greatest = extreme(job, candidates, name, "max", may_be_times=bool(cursor.param))
    job.facts["cursor"] = greatest
    if greatest:
        _lookback(source, cursor, greatest)  # so that the first run reports one that does not suit


def ordering(job: Job, rows: RowSet, name: str, previous: Since | None = None) -> Ordering:
    """Returns how the column is put in order. Text is in the order of its values only in two cases.

    Either it is all ISO dates, which are read as times, or it is all of one length and is no other kind of date.
    """
    value = rows.quoted(name)
    type_name = rows.columns[name]
    if type_name != "VARCHAR":
        return Ordering(value, type_name)
    select = f"SELECT {value} AS v FROM ({rows.sql}) AS batch WHERE {value} IS NOT NULL"
    with locally(job.engine, select) as (local, texts):
        if previous and previous.type == "VARCHAR":
            texts = f"FROM ({texts}) UNION ALL SELECT {literal(previous.value)}"
        is_iso, has_zone, shortest, longest, out_of_order = local.execute(
            f"SELECT bool_and(regexp_matches(v, '{_ISO_DATE}')), bool_or(regexp_matches(v, '{_ENDS_IN_ZONE}')), "
            "arg_min(v, length(v)), arg_max(v, length(v)), "
            f"min(v) FILTER (regexp_matches(v, '{_OUT_OF_ORDER}', 'i')) FROM ({texts})"
        )[0]
    if is_iso:
        type_name = _ZONED if has_zone else "TIMESTAMP"
        return Ordering(job.engine.cast(value, type_name), type_name)
    if out_of_order:
        raise _unordered(job, f"is text such as '{out_of_order}', which does not sort as its values do")
    if shortest is not None and len(shortest) != len(longest):
        raise _unordered(job, f"is text such as '{shortest}' and '{longest}', which does not sort as its values do")
    return Ordering(value, type_name)


def extreme(job: Job, values: RowSet, column: str, function: str, may_be_times: bool = False) -> Since | None:
    """Returns the `min` or the `max` of a cursor's values, which are in the column `v`.

    With `may_be_times`, numbers and text that look like times are taken for them, and those in the future are left out.
    If they are no times, some rows are only fetched again.
    """
    type_name = values.columns["v"]
    if type_name != "VARCHAR" and not may_be_times:
        text = _one_value(job, f"SELECT {function}(v) AS since FROM ({values.sql}) AS batch")
    else:  # Sources compare text by its bytes, as DuckDB does and a PostgreSQL target may not.
        with locally(job.engine, values.sql) as (local, rows):
            is_past = _is_past(local, rows, job.began) if may_be_times else "true"
            value = 'v COLLATE "C"' if type_name == "VARCHAR" else "v"
            text = local.execute(f"SELECT {function}({value})::VARCHAR FROM ({rows}) WHERE {is_past}")[0][0]
    return None if text is None else Since(column, text, type_name)


def as_parameter(point: Since) -> str:
    """Returns the point as APIs take it: a time in ISO 8601."""
    if not point.type.startswith("TIMESTAMP"):
        return point.value
    text = point.value.replace(" ", "T")
    if text.endswith("+00"):
        return text.removesuffix("+00") + "Z"
    return f"{text}:00" if text[-3] in "+-" else text


def _lookback(source: Source, cursor: Cursor, point: Since) -> str | None:
    """Returns how far before the cursor to start: a number, or a length of time."""
    family = _family(point.type)
    if cursor.lookback is None:
        if not cursor.param:
            return None
        if family == "number" and (unit := _epoch_unit(float(point.value))):
            return str(3600 * unit)
        return _API_LOOKBACKS.get(kind_of(point.type))
    if cursor.lookback == "0":
        return None
    if family != ("number" if cursor.lookback.replace(".", "", 1).isdigit() else "time"):
        fixes = {"number": "Write a number.", "time": "Write a length of time, such as 1 day."}
        cause = f"The lookback '{cursor.lookback}' does not suit a cursor of type {point.type}."
        raise failure_of(source, cause, fixes.get(family, "Give the cursor a type under `column_types`."))
    return cursor.lookback


def _began(job: Job, type_name: str) -> str:
    """Returns SQL for the moment when the fetch began, to compare with times of this type."""
    if kind_of(type_name) == "timestamptz":
        return job.engine.cast(literal(job.began), _ZONED)
    return job.engine.cast(literal(job.began.replace(tzinfo=None)), "TIMESTAMP")


def _is_past(local: Engine, rows: str, began: datetime.datetime) -> str:
    """Returns a condition on `v` that leaves out the future, if the values look like Unix times or like 20240131."""
    number = "try_cast(v AS DOUBLE)"
    now = int(began.timestamp())
    kinds = [f"bool_or({number} BETWEEN {_EARLIEST_EPOCH * unit} AND {now * unit})" for unit in _EPOCH_UNITS]
    is_calendar, *are_epochs = local.execute(
        f"SELECT bool_and(regexp_matches(v::VARCHAR, '{_YEAR_FIRST}')), {', '.join(kinds)} FROM ({rows})"
    )[0]
    if is_calendar:
        return f"regexp_replace(v::VARCHAR, '\\D', '', 'g') <= '{began:%Y%m%d%H%M%S%f}'"
    unit = next((unit for unit, is_epoch in zip(_EPOCH_UNITS, are_epochs, strict=True) if is_epoch), None)
    return f"{number} <= {now * unit}" if unit else "true"


def _epoch_unit(number: float) -> int | None:
    """Returns the units in a second by which the number is a Unix time in the past, if there are any."""
    now = datetime.datetime.now(datetime.UTC).timestamp()
    return next((unit for unit in _EPOCH_UNITS if _EARLIEST_EPOCH * unit <= number <= now * unit), None)


def _family(type_name: str) -> str:
    if is_numeric(type_name) or type_name == "numeric":
        return "number"
    return "time" if kind_of(type_name) in MOMENTS else "other"


def _one_value(job: Job, select: str) -> str | None:
    try:
        ((text,),) = rows_of(job.engine, select).values
    except SqlError as error:
        raise _unordered(job, f"cannot be put in order: {error.cause.splitlines()[0]}") from None
    return text


def _unordered(job: Job, fault: str) -> EtlError:
    source = job.node
    assert isinstance(source, Source) and source.cursor
    fix = "Give it a type under `column_types`, convert it in a `query`, or choose a column that only grows."
    if source.cursor.param:
        fix = "Give it a type under `column_types` or a `date_format`, or choose a column that only grows."
    return failure_of(source, f"The cursor '{source.cursor.column}' {fault}.", fix)
