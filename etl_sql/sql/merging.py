"""SQL for tables that keep their rows. Each run gives them a table of changes, which replace rows by key."""

from collections.abc import Callable, Mapping, Sequence

from etl_sql.core.columns import Columns
from etl_sql.core.nodes import VALID_TO
from etl_sql.sql.quoting import identifier


def as_columns(table: str, has: Columns, wanted: Mapping[str, str], cast: Callable[[str, str], str]) -> str:
    """Returns a query for the table with exactly the wanted columns. Those that it lacks are NULL."""
    values = []
    for name, type_name in wanted.items():
        value = identifier(has.real_name(name)) if name in has else "NULL"
        values.append(f"{value if has.get(name) == type_name else cast(value, type_name)} AS {identifier(name)}")
    return f"SELECT {', '.join(values)} FROM {table}"


def is_replaced(old: str, keys: str, key: Sequence[str], is_snapshot: bool) -> str:
    """Returns the condition that the row `old` has a key of the table `keys`. A snapshot's closed rows never go."""
    same = " AND ".join(f"{old}.{name} = changed.{name}" for name in map(identifier, key))
    matched = f"EXISTS (SELECT 1 FROM {keys} AS changed WHERE {same})"
    return f"({old}.{VALID_TO} IS NULL AND {matched})" if is_snapshot else matched


def table_to_be(stored_rows: str, changes: str, replaced: str | None) -> str:
    """Returns a query for a table after its changes. `replaced` is a condition on its row `old`."""
    kept = f"SELECT * FROM ({stored_rows}) AS old WHERE NOT {replaced or 'false'}"
    return f"{kept} UNION ALL SELECT * FROM {changes}"
