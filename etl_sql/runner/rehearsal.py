"""Finds that a command has nothing to do without loading DuckDB, which would take half of such a run.

The command is rehearsed on what the catalog and the state last answered. That holds for as long as the file is
untouched, and the rehearsal is given up as soon as it needs anything more.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, cast

from etl_sql.engines.base import Engine, Stored
from etl_sql.errors import EtlError
from etl_sql.hashing import stamp_of
from etl_sql.nodes import Relation
from etl_sql.project.settings import Settings
from etl_sql.runner.results import Observer, Result
from etl_sql.runner.state import State
from etl_sql.sql.quoting import identifier


class _NeedsDatabase(Exception):
    pass


class _Silent(Observer):
    def started(self, name: str) -> NoReturn:
        raise _NeedsDatabase


class _StandIn:
    """Notes an engine's answers or, without an engine, gives them back."""

    has_macros = True

    def __init__(self, answers: dict[str, Any], engine: Engine | None = None) -> None:
        self.answers, self._engine = answers, engine

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsDatabase

    def interrupt(self) -> None:
        pass

    def stored_as(self, relation: Relation) -> Relation:
        return relation

    def name(self, relation: Relation) -> str:
        return identifier(*relation)

    def relations(self) -> dict[Relation, Stored]:
        rows = self._answer("", lambda engine: list(engine.relations().values()))
        return {Relation(*name).folded(): Stored(Relation(*name), *rest) for name, *rest in rows}

    def execute(self, statement: str) -> Any:
        return self._answer(statement, lambda engine: engine.execute(statement))

    def _answer(self, question: str, ask: Callable[[Engine], Any]) -> Any:
        if self._engine:
            self.answers[question] = ask(self._engine)
        elif question not in self.answers:
            raise _NeedsDatabase
        return self.answers[question]


def remember(settings: Settings, engine: Engine) -> None:
    """Call this last, while the database is still held."""
    if path := settings.target.file:
        with suppress(EtlError, OSError):
            engine.execute("CHECKPOINT")
            if stamp := stamp_of(path, is_held=True):
                stand_in = _StandIn({}, engine)
                State(cast(Engine, stand_in), settings)
                settings.cache.put(_slot(settings), [stamp, stand_in.answers])


def rehearse(settings: Settings, command: Callable[[Engine, Observer], Result]) -> Result | None:
    """The command's result, if it turns out to do nothing."""
    path = settings.target.file
    # Once DuckDB is loaded there is little to gain, and trying the lock could release one that this process holds.
    if not path or "duckdb" in sys.modules or not (remembered := settings.cache.get(_slot(settings))):
        return None
    with suppress(_NeedsDatabase, OSError):
        if remembered[0] == stamp_of(path, is_held=True) and _is_idle(path):
            return command(cast(Engine, _StandIn(remembered[1])), _Silent())
    return None


def _slot(settings: Settings) -> tuple[object, ...]:
    return "database", settings.name, settings.target.database, settings.target.schema, settings.target.settings


def _is_idle(path: Path) -> bool:
    """Raises OSError if somebody has the file open."""
    with path.open("rb+") as file:
        os.lockf(file.fileno(), os.F_TLOCK, 0)
        return not any(path.with_name(path.name + suffix).exists() for suffix in (".wal", ".wal.checkpoint"))
