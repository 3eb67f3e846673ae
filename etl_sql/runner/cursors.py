"""Where an incremental source goes on from. The cursor is read from the published table, so only a publish moves it."""

import datetime

from etl_sql.endpoints import Since
from etl_sql.engines.base import Engine
from etl_sql.errors import SqlError, counted
from etl_sql.grid import is_numeric
from etl_sql.nodes import Cursor, Relation, Source
from etl_sql.runner.explaining import column_named, failure_of
from etl_sql.runner.state import candidate_of
from etl_sql.sql.quoting import identifier, literal


def since(engine: Engine, source: Source, cursor: Cursor) -> Since | None:
    """None if everything has to be fetched."""
    name, type_name = _column(engine, source, cursor, source.relation)
    table, value = engine.name(source.relation), identifier(name)
    is_number = is_numeric(type_name)
    if type_name == "VARCHAR":
        # Text sorts as its values do only if they are ISO dates, or all of one length.
        is_date = f"{value} LIKE '____-__-__%'"
        has_zone = f"{value} LIKE '%:%+%' OR {value} LIKE '%:%-%' OR {value} LIKE '%Z'"
        counts = f"count(CASE WHEN {is_date} THEN 1 END), count(CASE WHEN {has_zone} THEN 1 END), count({value})"
        dates, zoned, filled, lengths = engine.execute(
            f"SELECT {counts}, count(DISTINCT length({value})) FROM {table}"
        )[0]
        if dates == filled:
            type_name = "TIMESTAMP WITH TIME ZONE" if zoned else "TIMESTAMP"
            value = engine.cast(value, type_name)
        elif lengths > 1 or cursor.lookback:
            fix = "Give it a type under `column_types`, or a `date_format`. Then add --full-refresh once."
            raise failure_of(source, f"The cursor '{name}' is text that cannot be put in order.", fix)
    latest, where = f"max({value})", ""
    if not is_number and type_name != "VARCHAR":
        # One row dated in the future would otherwise hide all that come before it.
        now = literal(datetime.datetime.now(datetime.UTC).replace(tzinfo=None))
        where = f" WHERE {value} <= {engine.cast(now, 'TIMESTAMP')}"
    if cursor.lookback:
        step = cursor.lookback if is_number else f"INTERVAL {literal(cursor.lookback)}"
        if is_number != cursor.lookback.replace(".", "", 1).isdigit():
            fix = f"Write {'a number' if is_number else 'a length of time, such as 1 day'}."
            raise failure_of(
                source, f"The lookback '{cursor.lookback}' does not suit a cursor of type {type_name}.", fix
            )
        latest = engine.cast(f"{latest} - {step}", type_name)
    try:
        ((text,),) = engine.rows(f"SELECT {latest} AS since FROM {table}{where}", None).values
    except SqlError as error:
        raise failure_of(source, f"Cannot work out where to go on from: {error.cause.splitlines()[0]}", "") from None
    return None if text is None else Since(name, text, type_name)


def as_parameter(point: Since) -> str:
    """As APIs spell it: ISO 8601."""
    if not point.type.startswith("TIMESTAMP"):
        return point.value
    text = point.value.replace(" ", "T")
    return text.removesuffix("+00") + "Z" if text.endswith("+00") else text + ":00" * (text[-3] in "+-")


def note_on_nulls(engine: Engine, source: Source, cursor: Cursor) -> str | None:
    candidate = candidate_of(source.relation)
    name, _ = _column(engine, source, cursor, candidate)
    count = engine.execute(f"SELECT count(*) FROM {engine.name(candidate)} WHERE {identifier(name)} IS NULL")[0][0]
    fate = "they are fetched only if the API sends them" if cursor.param else "they are fetched on every run"
    return f"{counted(count, 'row')} with no {name}; {fate}" if count else None


def _column(engine: Engine, source: Source, cursor: Cursor, relation: Relation) -> tuple[str, str]:
    columns = engine.columns(f"SELECT * FROM {engine.name(relation)}")
    name = column_named(source, cursor.column, columns, "cursor")
    return name, columns[name]
