"""Reads local files, or rows that have been fetched into local files, into a candidate.

With `on_bad_row: reject`, the lines that could not be read are left in the candidate of the table's rejects.
"""

import glob
from collections.abc import Sequence
from pathlib import Path

from etl_sql.builder import shapes
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.connectors.files import load
from etl_sql.connectors.files.base import DataFile, Shape
from etl_sql.core.columns import Columns
from etl_sql.core.endpoints import FileSource
from etl_sql.core.errors import Missing, NotFound
from etl_sql.core.nodes import FileOptions, Loaded, Seed, Source
from etl_sql.core.queries import Relation
from etl_sql.engines.duckdb.engine import empty_table
from etl_sql.engines.local import loading


def load_local_files(job: Job, node: Loaded, paths: Sequence[str]) -> None:
    if isinstance(node, Seed):
        load_files(job, node, [DataFile(node.path, node.place.file)], node.options)
        return
    assert isinstance(node, Source)
    endpoint = node.endpoint()
    assert isinstance(endpoint, FileSource)
    pattern = endpoint.pattern
    if node.in_place:
        location = pattern if "://" in pattern else str(job.workspace.project.settings.root / pattern)
        job.step.rows = job.engine.read_in_place(candidate_of(node.relation), location, node.options)
        if job.step.rows is not None:
            return
    if not paths:
        fix = "Paths are relative to project.yml."
        raise NotFound(Missing("file", pattern), f"No file matches {pattern}.", node.place, fix)
    relative = job.workspace.recipes.files.relative
    files = [DataFile(Path(path), relative(path), is_from_glob=glob.has_magic(pattern)) for path in paths]
    load_files(job, node, files, node.options)


def load_files(job: Job, node: Loaded, files: Sequence[DataFile], options: FileOptions) -> None:
    if job.merges:
        # A few new rows must not make a column of text into dates or numbers, and so rewrite its values.
        stored = job.stored()
        texts = (name for name, type_name in stored.columns.items() if type_name == "VARCHAR")
        options = options._replace(text_columns=tuple(filter(stored.has_values, texts)))
    published = shapes.published_shape(job, node)
    with loading(job.engine, _candidates(node)) as (local, names):
        table, *rejects = names
        settings_at = (f"{node.kind}s", node.name)
        loaded = load.load_files(
            local.execute, files, options, settings_at, table, next(iter(rejects), None), published
        )
        job.loaded_columns = local.columns(f"FROM {table}") if node.keeps_rows else Columns()
    _count(job, loaded)
    shapes.remember(job, node, published, loaded.shape)


def load_select(job: Job, source: Source, select: str) -> None:
    """Loads rows that have their types. `select` is DuckDB's SQL for them."""
    published = shapes.published_shape(job, source)
    loaded = _load_select(job, source, select, source.options, _candidates(source), published)
    _count(job, loaded)
    shapes.remember(job, source, published, loaded.shape)


def load_some_columns(job: Job, source: Source, select: str, names: Sequence[str], table: Relation) -> None:
    """Loads a few of a source's columns into another table, with the types that they have in its own."""
    declared = Columns(source.options.column_types)
    types = dict(declared.only(name for name in names if name in declared))
    _load_select(job, source, select, source.options._replace(column_types=types, date_format=None), [table], Shape())


def load_no_rows(job: Job, source: Source) -> None:
    """Loads an empty reply. It names no columns, so the table keeps the ones that it has."""
    columns = Columns(dict.fromkeys(source.options.column_types, "VARCHAR"))
    if job.continues or job.state.version(source.relation):
        columns = job.stored().columns.plus(columns)
    if not columns:
        cause = "The reply has no rows, and there is no earlier table to take the columns from."
        raise failure_of(source, cause, "List them under `column_types:` for this source.")
    _count(job, _load_select(job, source, empty_table(columns), source.options, _candidates(source), Shape()))
    published = shapes.published_shape(job, source)
    shapes.remember(job, source, published, published)


def _load_select(
    job: Job, source: Source, select: str, options: FileOptions, tables: Sequence[Relation], published: Shape
) -> load.Loaded:
    place = source.place._replace(text="")
    with loading(job.engine, tables) as (local, names):
        table, *rejects = names
        settings_at = ("sources", source.name)
        return load.load_select(
            local.execute, select, place, options, settings_at, table, next(iter(rejects), None), published
        )


def _candidates(node: Loaded) -> list[Relation]:
    if node.sets_lines_aside:
        return [candidate_of(node.relation), candidate_of(node.rejects)]
    return [candidate_of(node.relation)]


def _count(job: Job, loaded: load.Loaded) -> None:
    job.step.rows = loaded.rows
    job.step.rejected = loaded.bad_rows
    job.step.note("\n".join(loaded.notes))
