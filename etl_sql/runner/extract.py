"""Brings a seed's or a source's rows in: first to local files, then into its candidate."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from etl_sql.endpoints import DatabaseSource, FileSource, HttpSource, Since
from etl_sql.engines.base import Engine
from etl_sql.errors import FAILED, EtlError, counted
from etl_sql.hashing import digest, digest_file
from etl_sql.nodes import FileOptions, Seed, Source
from etl_sql.project.discovery import matching_files
from etl_sql.runner.cursors import as_parameter
from etl_sql.runner.history import has_values
from etl_sql.runner.plan import absolute
from etl_sql.runner.results import Step
from etl_sql.runner.state import candidate_of
from etl_sql.runner.workspace import Workspace

if TYPE_CHECKING:
    from etl_sql.connectors.files.base import DataFile


class NoFiles(EtlError):
    pass


class Extracted(NamedTuple):
    """What a remote source gave."""

    digest: str
    files: Sequence["DataFile"] = ()  # for the file reader, or else
    select: str | None = None  # DuckDB's SQL for rows that have their types
    notes: Sequence[str] = ()


@contextmanager
def fetched(workspace: Workspace, source: Source, start: Since | None) -> Iterator[Extracted]:
    endpoint = source.endpoint()
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as name:
        folder = Path(name)
        try:
            if isinstance(endpoint, HttpSource):
                from etl_sql.connectors.http.fetch import fetch

                if start and source.cursor and source.cursor.param:
                    endpoint = endpoint._replace(params={**endpoint.params, source.cursor.param: as_parameter(start)})
                files, pages = fetch(endpoint, folder, stop=workspace.stopping)
                notes = [f"fetched {counted(pages, 'page')}"] * (pages > 1)
                extracted = Extracted(digest([digest_file(file.path) for file in files]), files, notes=notes)
            else:
                from etl_sql.connectors.databases.extract import extract

                assert isinstance(endpoint, DatabaseSource)
                select, paths, warnings = extract(endpoint, folder, start)
                contents = digest(select.replace(folder.name, ""), [digest_file(path) for path in paths])
                extracted = Extracted(contents, select=select, notes=warnings)
        except EtlError as error:
            raise EtlError(error.cause, error.place or source.place._replace(text=""), error.fix, FAILED) from None
        yield extracted


def load_input(
    workspace: Workspace, engine: Engine, node: Seed | Source, extracted: Extracted | None, step: Step
) -> None:
    """With `on_bad_row: reject`, the lines that could not be read are left in the candidate of the node's rejects."""
    from etl_sql.connectors.files.load import load_files, load_select

    if isinstance(node, Source) and node.in_place and isinstance(endpoint := node.endpoint(), FileSource):
        location = (
            endpoint.pattern if "://" in endpoint.pattern else str(workspace.project.settings.root / endpoint.pattern)
        )
        step.rows = engine.read_in_place(candidate_of(node.relation), location, node.options)
        if step.rows is not None:
            return
    files, options = (extracted.files if extracted else _local_files(workspace, node)), node.options
    if files and node.key in workspace.merging:
        options = options._replace(text_columns=_text_columns(engine, node))
    made = [node.relation, node.rejects][: 1 + (options.on_bad_row == "reject")]
    with engine.loading([candidate_of(relation) for relation in made]) as (local, names):
        if extracted and not files:
            select, place = extracted.select or _no_rows(workspace, engine, node, options), node.place._replace(text="")
            loaded = load_select(local.execute, select, place, options, ("sources", node.name), *names)
        else:
            # The rows of an API's replies have been taken out of them already.
            options = options._replace(records=None) if extracted else options
            loaded = load_files(local.execute, files, options, (f"{node.kind}s", node.name), *names)
    step.rows, step.rejected = loaded.rows, loaded.bad_rows
    step.message = "\n".join([*(extracted.notes if extracted else ()), *loaded.notes]) or None


def _text_columns(engine: Engine, node: Seed | Source) -> tuple[str, ...]:
    """Those that hold text already. A few new rows must not make them dates or numbers, and respell them."""
    table = engine.name(node.relation)
    texts = [name for name, type_name in engine.columns(f"SELECT * FROM {table}").items() if type_name == "VARCHAR"]
    return tuple(name for name in texts if has_values(engine, table, name))


def _local_files(workspace: Workspace, node: Seed | Source) -> list["DataFile"]:
    from etl_sql.connectors.files.base import DataFile

    if isinstance(node, Seed):
        return [DataFile(node.path, node.place.file)]
    endpoint, root = node.endpoint(), f"{workspace.project.settings.root}{os.sep}"
    assert isinstance(endpoint, FileSource)
    paths = matching_files(absolute(workspace.project, endpoint.pattern))
    if not paths:
        raise NoFiles(f"No file matches {endpoint.pattern}.", node.place, "Paths are relative to project.yml.", FAILED)
    return [DataFile(Path(path), path.removeprefix(root)) for path in paths]


def _no_rows(workspace: Workspace, engine: Engine, node: Seed | Source, options: FileOptions) -> str:
    """An empty reply names no columns, so the table keeps the ones that it has."""
    from etl_sql.engines.duckdb import empty_table

    columns = dict.fromkeys(options.column_types, "VARCHAR")
    if workspace.state.version(node.relation):
        published = engine.columns(f"SELECT * FROM {engine.name(node.relation)}")
        columns = published | {name: "VARCHAR" for name in columns if name.lower() not in map(str.lower, published)}
    if not columns:
        cause = "The reply has no rows, and there is no earlier table to take the columns from."
        raise EtlError(cause, node.place._replace(text=""), "List them under `column_types:` for this source.", FAILED)
    return empty_table(columns)
