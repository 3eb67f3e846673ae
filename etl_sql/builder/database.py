"""Opens a project's database, and finds its state."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from etl_sql import engines
from etl_sql.builder import state_cache
from etl_sql.builder.state import Label, State, read_state
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Relation
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project


@contextmanager
def opened(
    project: Project, read_only: bool, wait: float, on_wait: Callable[[str], None]
) -> Iterator[tuple[Engine, State]]:
    """Gives a connection, and the state as it is then. Unless `read_only`, other commands are kept out meanwhile."""
    settings = project.settings
    path = settings.target.file
    is_new = path is not None and not path.exists()
    if path and is_new and not read_only:
        _require_no_earlier_name(project, path)
    with engines.connect(settings.target, read_only, wait, on_wait) as engine:
        state = state_cache.cached_state(settings) or current_state(project, engine)
        if is_new and not state.relations:  # Listing DuckDB's functions takes a tenth of a small build.
            state = dataclasses.replace(state, functions=dict)
        yield engine, state


def current_state(project: Project, engine: Engine) -> State:
    """Reads the state from the database, in this release's format whichever it is stored in."""
    state = read_state(engine, project.settings)
    if not state.unmigrated:
        return state
    from etl_sql.builder.migration import migrated

    return migrated(project, state)


def _require_no_earlier_name(project: Project, path: Path) -> None:
    """Stops a project that has been renamed from starting its history again in a file of its new name."""
    settings = project.settings
    kept = {node.relation.folded() for node in project.graph.makers.values() if node.keeps_rows}
    if not kept or not path.is_relative_to(settings.root):
        return
    for other in sorted({*path.parent.glob("*.duckdb"), *(settings.root / "target").glob("*.duckdb")}):
        if other.stem != settings.name and (table := _history_in(other, kept)):
            old, new = (file.relative_to(settings.root) for file in (other, path))
            raise EtlError(
                f"The project was named {other.stem}, and {old} holds the history of {table}, which {new} would lack.",
                settings.file.place("name"),
                f"To go on from it, rename that file to {new} and add: --adopt '*'\n"
                "To start afresh, move that file out of its folder.",
            )


def _history_in(path: Path, kept: set[Relation]) -> Relation | None:
    """Returns one of these tables, if a project that is named like the file keeps its rows there."""
    from etl_sql.engines.duckdb.file import tables_in

    for entry in tables_in(path):
        label = Label.of(entry)
        is_history = label and label.materialized in ("incremental", "snapshot")
        if label and is_history and label.owner.startswith(f"{path.stem}/") and entry.relation.folded() in kept:
            return entry.relation
    return None
