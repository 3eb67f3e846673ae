"""Keeps a copy of a DuckDB file's state in the cache, for as long as the file is untouched.

With it, a command that has nothing to do ends without importing DuckDB, which would take half of its time.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from etl_sql.builder.state import FORMAT, Record, State, owner_of, read_state
from etl_sql.core.errors import EtlError
from etl_sql.core.hashing import stamp_of
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Engine, Stored
from etl_sql.project.settings import Settings


def remember(settings: Settings, engine: Engine, functions: Callable[[], Mapping[Relation, Stored]]) -> None:
    """Puts the state in the cache. Call this last, while the database is still held."""
    if not (path := settings.target.file):
        return
    with suppress(EtlError, OSError):
        engine.execute("CHECKPOINT")
        stamp = stamp_of(path, is_held=True)
        state = read_state(engine, settings)
        if stamp and state.format == FORMAT and not state.unmigrated:
            catalog = [list(state.relations.values()), list(functions().values())]
            settings.cache.put(_slot(settings), [stamp, *catalog, state.records, state.has_failed])


def cached_state(settings: Settings) -> State | None:
    """Returns the state from the cache, if it still holds."""
    if not is_current(settings):
        return None
    _, relations, functions, stored, has_failed = settings.cache.get(_slot(settings))
    records = {key: Record(*fields) for key, fields in stored.items()}
    catalog = _catalog(functions)
    owner = owner_of(settings)
    return State(owner, FORMAT, _catalog(relations), records, (), lambda: catalog, lambda name: name, has_failed)


def is_current(settings: Settings) -> bool:
    """Tells whether the file is as it was when its state was put in the cache."""
    path = settings.target.file
    remembered = settings.cache.get(_slot(settings))
    if not path or not remembered:
        return False
    with suppress(OSError):
        has_log = any(path.with_name(path.name + suffix).exists() for suffix in (".wal", ".wal.checkpoint"))
        return not has_log and remembered[0] == stamp_of(path, is_held=True)
    return False


def is_idle(path: Path) -> bool:
    """Tells whether it is certain that nobody has the file open."""
    # Once DuckDB is loaded there is little to gain, and trying the lock could release one that this process holds.
    if "duckdb" in sys.modules:
        return False
    try:
        with path.open("rb+") as file:
            os.lockf(file.fileno(), os.F_TLOCK, 0)
    except OSError:
        return False
    return True


def _catalog(rows: list[Any]) -> dict[Relation, Stored]:
    entries = (Stored(Relation(*name), *rest) for name, *rest in rows)
    return {entry.relation.folded(): entry for entry in entries}


def _slot(settings: Settings) -> tuple[object, ...]:
    return "stored state", settings.name, settings.target.database, settings.target.schema, settings.target.settings
