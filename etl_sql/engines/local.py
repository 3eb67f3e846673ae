"""The DuckDB on this machine through which rows enter and leave an engine.

Connectors speak only DuckDB's SQL. When the engine is itself DuckDB it serves directly, and nothing is copied.
"""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from etl_sql.core.nodes import Rows, Target
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import DuckDB, scratch


class EmptyDatabase(ExitStack):
    """A command's one DuckDB in memory, for checks, unit tests and translation. It is opened on first use."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self._engine: DuckDB | None = None
        self._turn = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[DuckDB]:
        """Gives the database to one thread at a time."""
        with self._turn:
            if self._engine is None:
                self._engine = self.enter_context(scratch(self._target))
            yield self._engine


@contextmanager
def loading(engine: Engine, relations: Sequence[Relation]) -> Iterator[tuple[DuckDB, list[str]]]:
    """Gives a DuckDB, and names for the block to make tables under. They end up in the engine as `relations`."""
    if isinstance(engine, DuckDB):
        yield engine, [engine.name(relation) for relation in relations]
        return
    with scratch() as local:
        names = [f"loaded_{at}" for at in range(len(relations))]
        yield local, names
        for relation, name in zip(relations, names, strict=True):
            engine.upload(relation, local, f"SELECT * FROM {name}")


@contextmanager
def locally(engine: Engine, select: str) -> Iterator[tuple[DuckDB, str]]:
    """Gives a DuckDB, and its SQL for the rows of one of the engine's queries."""
    if isinstance(engine, DuckDB):
        yield engine, select
        return
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder, scratch() as local:
        yield local, engine.download(select, Path(folder))


def rows_of(engine: Engine, select: str, limit: int | None = None) -> Rows:
    """Returns a query's rows as DuckDB's text, so that they look the same from every engine."""
    if isinstance(engine, DuckDB):
        return engine.rows(select, limit)

    def copied() -> Iterator[Any]:
        limited = select if limit is None else f"SELECT * FROM (\n{select}\n) AS limited LIMIT {limit}"
        with locally(engine, limited) as (local, sql):
            rows = local.rows(sql, None)
            yield rows
            yield from rows.values

    values = copied()
    first = next(values)
    return Rows(first.columns, first.types, values)
