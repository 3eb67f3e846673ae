"""SQL for tables that keep their rows. Each run gives them a table of changes, which replace rows by key."""

from collections.abc import Callable, Mapping, Sequence

from etl_sql.core.columns import Columns
from etl_sql.core.nodes import VALID_FROM, VALID_TO, Table
from etl_sql.sql.quoting import identifier


def as_columns(table: str, has: Columns, wanted: Mapping[str, str], cast: Callable[[str, str], str]) -> str:
    """Returns a query for the table with exactly the wanted columns. Those that it lacks are NULL."""
    values = []
    for name, type_name in wanted.items():
        value = identifier(has.real_name(name)) if name in has else "NULL"
        values.append(f"{value if has.get(name) == type_name else cast(value, type_name)} AS {identifier(name)}")
    return f"SELECT {', '.join(values)} FROM {table}"


def added_columns(node: Table) -> tuple[str, ...]:
    """Returns the columns that a table has beside those of its query."""
    if not node.is_snapshot:
        return ()
    return node.history.strategy.added_columns if node.history.strategy else (VALID_FROM, VALID_TO)


def clock_columns(node: Table) -> tuple[str, ...]:
    """Returns those of a table's added columns whose values may depend on when it was built."""
    strategy = node.history.strategy
    if strategy is None:
        return added_columns(node)
    if strategy.updated_at and strategy.hard_deletes == "ignore":
        return ()
    return strategy.columns[:-1]


def bracketed(expression: str, native: Callable[[str], str]) -> str:
    """Returns a setting's SQL as one value, even if it ends in a comment. `native` marks it as the engine's own."""
    return f"({native(expression)}\n)"


def key_columns(key: Sequence[str], columns: Columns) -> dict[str, str]:
    """Returns each part of a key by the name of its column. A part that is an expression gets a name here."""
    return {
        columns.real_name(part) if part in columns else f"_unique_key_{number}": part
        for number, part in enumerate(key, start=1)
    }


def is_open(valid_to: str, current: str | None, native: Callable[[str], str]) -> str:
    """Returns the condition that a snapshot's row is current. `current` is SQL for what may stand for NULL."""
    if not current:
        return f"({valid_to} IS NULL)"
    return f"({valid_to} IS NULL OR {valid_to} = {bracketed(current, native)})"


def is_replaced(node: Table, keys: str, columns: Columns, native: Callable[[str], str]) -> str:
    """Returns the condition that the row `old` has a key of the table `keys`, which has these columns.

    A snapshot's closed rows never go.
    """
    selected = []
    same = []
    for number, part in enumerate(node.unique_key):
        # The subquery has none of the table's names, so that those in an expression mean the columns of `old`.
        value = identifier(columns.real_name(part)) if part in columns else bracketed(part, native)
        selected.append(f"{value} AS _etl_sql_part_{number}")
        same.append(f"{f'old.{value}' if part in columns else value} = changed._etl_sql_part_{number}")
    changed = f"(SELECT {', '.join(selected)} FROM {keys}) AS changed"
    matched = f"EXISTS (SELECT 1 FROM {changed} WHERE {' AND '.join(same)})"
    if not node.is_snapshot:
        return matched
    strategy = node.history.strategy
    valid_to = identifier(columns.real_name(strategy.columns.valid_to if strategy else VALID_TO))
    current = strategy.valid_to_current if strategy else None
    return f"({is_open(f'old.{valid_to}', current, native)} AND {matched})"


def table_to_be(stored_rows: str, changes: str, replaced: str | None) -> str:
    """Returns a query for a table after its changes. `replaced` is a condition on its row `old`."""
    kept = f"SELECT * FROM ({stored_rows}) AS old WHERE NOT {replaced or 'false'}"
    return f"{kept} UNION ALL SELECT * FROM {changes}"
