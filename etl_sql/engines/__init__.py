"""Engines run SQL. They know nothing of nodes, candidates or publishing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module

from etl_sql.core.nodes import Target
from etl_sql.engines.base import Engine

# How each one's `database:` starts, and its usual schema. Anything else is the path of a DuckDB file.
_KINDS = {
    "postgres": (("postgresql://", "postgres://"), "public"),
    "spark": (("sc://", "spark://", "spark-local"), "default"),
}
DIALECTS = ("duckdb", *_KINDS)


def engine_for(database: str) -> tuple[str, str]:
    """The engine's name, and its usual schema."""
    found = ((name, schema) for name, (starts, schema) in _KINDS.items() if database.lower().startswith(starts))
    return next(found, ("duckdb", "main"))


def connect(
    target: Target, read_only: bool, wait: float, on_wait: Callable[[str], None]
) -> AbstractContextManager[Engine]:
    """Unless `read_only`, this waits for any other run to end, and keeps others out."""
    opener: Callable[..., AbstractContextManager[Engine]] = import_module(
        f"etl_sql.engines.{target.engine}.engine"
    ).connect
    return opener(target, read_only, wait, on_wait)
