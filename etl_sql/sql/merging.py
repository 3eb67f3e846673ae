"""SQL for tables that keep their rows. Each run gives them a table of changes, which replace rows by key."""

from collections.abc import Callable, Mapping, Sequence

from etl_sql.nodes import VALID_FROM, VALID_TO, fold
from etl_sql.sql.quoting import identifier

Columns = Mapping[str, str]  # name and type


def as_columns(table: str, has: Columns, wanted: Columns, cast: Callable[[str, str], str]) -> str:
    """The table with exactly the wanted columns. Those that it lacks are NULL."""
    own = {fold(name): (name, type_name) for name, type_name in has.items()}
    values = []
    for name, type_name in wanted.items():
        spelled, current = own.get(fold(name), (None, None))
        value = identifier(spelled) if spelled else "NULL"
        values.append(f"{value if current == type_name else cast(value, type_name)} AS {identifier(name)}")
    return f"SELECT {', '.join(values)} FROM {table}"


def as_spelled(names: Sequence[str], columns: Columns) -> list[str]:
    spellings = {fold(name): name for name in columns}
    return [spellings.get(fold(name), name) for name in names]


def is_replaced(old: str, changes: str, key: Sequence[str], is_snapshot: bool) -> str:
    """A condition on the row `old`. Of a snapshot's rows, only the open ones are ever replaced."""
    if not key:
        return "false"
    matched = f"EXISTS (SELECT 1 FROM {changes} AS changed WHERE {_equal(old, 'changed', key)})"
    return f"({old}.{VALID_TO} IS NULL AND {matched})" if is_snapshot else matched


def table_to_be(old_rows: str, changes: str, key: Sequence[str], is_snapshot: bool) -> str:
    kept = f"SELECT * FROM ({old_rows}) AS kept WHERE NOT {is_replaced('kept', changes, key, is_snapshot)}"
    return f"{kept} UNION ALL SELECT * FROM {changes}"


def bad_keys(rows: str, key: Sequence[str]) -> str:
    columns = ", ".join(map(identifier, key))
    is_null = " OR ".join(f"{identifier(column)} IS NULL" for column in key)
    grouped = f"SELECT {columns}, count(*) AS occurrences FROM ({rows}) AS keyed GROUP BY {columns}"
    return f"{grouped} HAVING count(*) > 1 OR {is_null}"


def not_among(rows: str, others: str, key: Sequence[str], columns: Sequence[str]) -> str:
    """The rows that have no twin among the others. Between twins, NULL equals NULL."""
    same = " AND ".join(f"one.{name} IS NOT DISTINCT FROM other.{name}" for name in map(identifier, columns))
    twin = f"SELECT 1 FROM ({others}) AS other WHERE {_equal('one', 'other', key) or 'true'} AND {same}"
    return f"SELECT * FROM ({rows}) AS one WHERE NOT EXISTS ({twin})"


def opened(rows: str, columns: Sequence[str], now: str) -> str:
    stamps = {VALID_FROM: now, VALID_TO: f"nullif({now}, {now})"}
    return _stamped(rows, columns, stamps)


def closed(rows: str, columns: Sequence[str], now: str) -> str:
    return _stamped(rows, columns, {VALID_TO: now})


def _stamped(rows: str, columns: Sequence[str], stamps: Mapping[str, str]) -> str:
    values = ", ".join(f"{stamps.get(fold(name), identifier(name))} AS {identifier(name)}" for name in columns)
    return f"SELECT {values} FROM ({rows}) AS versions"


def _equal(one: str, other: str, key: Sequence[str]) -> str:
    return " AND ".join(f"{one}.{name} = {other}.{name}" for name in map(identifier, key))
