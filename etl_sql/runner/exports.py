"""Writes exports from the published tables."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from etl_sql.endpoints import DatabaseDestination, DatabaseSource, FileDestination, FileSource, sqlite_file
from etl_sql.errors import FAILED, EtlError, SqlError
from etl_sql.nodes import Export, Source, Table, fold
from etl_sql.project.discovery import matching_files
from etl_sql.project.loader import FOLDERS, Project
from etl_sql.runner.plan import absolute
from etl_sql.runner.results import Step
from etl_sql.runner.workspace import Workspace
from etl_sql.secrets import without_credentials


def unsafe_destinations(project: Project, exports: Sequence[Export]) -> Iterator[tuple[Export, EtlError]]:
    """An export may overwrite neither what the project reads nor another export."""
    inputs, taken = list(_inputs(project)) if exports else [], dict[tuple[str, str], Export]()
    for export in exports:
        destination, path = export.destination(), export.destination().file
        is_shared = isinstance(destination, DatabaseDestination) or destination.path.suffix.lower() == ".duckdb"
        slot = (str(path or destination[0]), fold(destination.table) if is_shared else "")
        replaces = not isinstance(destination, DatabaseDestination) or destination.mode == "replace"
        if path and any(path.is_relative_to((project.settings.root / folder).resolve()) for folder in FOLDERS):
            harm = "write into a folder that the project reads"
        elif path and path in _databases(project):
            harm = "overwrite the project's database"
        elif any(_is_overwritten(read, slot, isinstance(destination, FileDestination)) for read in inputs):
            harm = "overwrite one of the project's own tables or inputs"
        elif (other := taken.setdefault(slot, export)) is not export and replaces:
            harm = f"overwrite the export at {other.place}"
        else:
            continue
        yield export, EtlError(f"This export would {harm}.", export.place, "Send it somewhere else, such as exports/.")


def _inputs(project: Project) -> Iterator[str | DatabaseSource]:
    """Patterns of files, and tables."""
    for table in project.linker.tables.values() if not project.settings.target.file else ():
        yield from (DatabaseSource(project.settings.target.database, name) for name in (table.name, str(table)))
    for node in project.graph.nodes.values():
        yield from (pattern for query in node.queries for pattern in query.files)
        with suppress(EtlError):  # One whose settings cannot be filled in is not being read.
            endpoint = node.endpoint() if isinstance(node, Source) else None
            if isinstance(endpoint, FileSource):
                yield absolute(project, endpoint.pattern)
            elif isinstance(endpoint, DatabaseSource):
                yield endpoint


def _is_overwritten(read: str | DatabaseSource, slot: tuple[str, str], is_whole_file: bool) -> bool:
    place, table = slot
    if isinstance(read, str):
        pattern = os.path.normpath(read)
        is_matched = fnmatch(place, pattern.replace("**/", "*")) and (
            "**" in pattern or place.count(os.sep) == pattern.count(os.sep)
        )
        return is_matched or place in map(os.path.realpath, matching_files(read))
    is_same = without_credentials(place) == without_credentials(str(sqlite_file(read.url) or read.url))
    return is_same and (is_whole_file or fold(read.table or "") == table)


def _databases(project: Project) -> set[Path]:
    root, targets = project.settings.root, project.settings.file.section("targets")
    named = [targets.section(name).data.get("database") for name in targets]
    return {Path(project.settings.target.database), *((root / str(path)).resolve() for path in named if path)}


def appends_batches(project: Project, export: Export) -> bool:
    """Whether each version of its table is a batch, which is gone for good once the next replaces it."""
    table, destination = project.graph.nodes[export.inputs[0]], export.destination()
    is_append = isinstance(destination, DatabaseDestination) and destination.mode == "append"
    return is_append and isinstance(table, Table) and table.materialized == "table"


def write_export(workspace: Workspace, export: Export, step: Step) -> None:
    destination, table = export.destination(), workspace.table(export.inputs[0])
    engine, place = workspace.session().engine, export.place._replace(text="")
    if not workspace.state.entry(table.relation):
        raise EtlError(
            f"'{table.name}' has not been built.", place, f"Build it first: etl-sql build -s +{table.name}", FAILED
        )
    select = f"SELECT * FROM {engine.name(table.relation)}"
    shown = str(destination.file or destination[0]).removeprefix(f"{workspace.project.settings.root}{os.sep}")
    try:
        with engine.locally(select) as (local, rows):
            if isinstance(destination, FileDestination):
                from etl_sql.connectors.file_exports import write_file

                step.rows, step.message = write_file(local, rows, destination), f"to {shown}"
            else:
                from etl_sql.connectors.databases.load import load

                with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
                    step.rows, note = load(
                        local.execute, rows, destination._replace(is_cumulative=table.keeps_rows), Path(folder)
                    )
                step.message = f"to table {destination.table} of {shown.partition('?')[0]}" + f"\n{note}" * bool(note)
    except SqlError as error:
        raise EtlError(f"Cannot write {shown}: {error.cause.splitlines()[0]}", place, exit_code=FAILED) from None
    except EtlError as error:
        raise EtlError(error.cause, error.place or place, error.fix, FAILED) from None
    except OSError as error:
        raise EtlError(f"Cannot write {shown}: {error.strerror}.", place, exit_code=FAILED) from None
