"""A small, SQL-first ETL runner that never publishes bad data."""

from typing import TYPE_CHECKING, Any

from etl_sql.core.version import __version__ as __version__

__all__ = [
    "EtlError",
    "Result",
    "Step",
    "add",
    "build",
    "check",
    "clean",
    "compile",
    "deps",
    "diff",
    "docs",
    "export",
    "freshness",
    "history",
    "init",
    "list",
    "run",
    "schema",
    "seed",
    "show",
    "test",
]

if TYPE_CHECKING:
    from etl_sql.api import (
        add,
        build,
        check,
        clean,
        deps,
        diff,
        docs,
        export,
        freshness,
        history,
        init,
        run,
        schema,
        seed,
        show,
        test,
    )
    from etl_sql.api import compile_sql as compile
    from etl_sql.api import list_steps as list
    from etl_sql.builder.results import Result, Step
    from etl_sql.core.errors import EtlError


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `etl-sql --help` pays for none of it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from etl_sql import api

    return getattr(api, {"compile": "compile_sql", "list": "list_steps"}.get(name, name))
