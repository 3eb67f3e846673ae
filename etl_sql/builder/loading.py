"""Reads local files, or rows that have been fetched into local files, into a candidate.

With `on_bad_row: reject`, the lines that could not be read are left in the candidate of the table's rejects.
"""

from collections.abc import Callable, Sequence
from functools import partial

from etl_sql.builder import shapes
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.connectors.files import load
from etl_sql.connectors.files.base import DataFile, Shape
from etl_sql.connectors.files.formats import format_of
from etl_sql.core.columns import Columns
from etl_sql.core.nodes import FileOptions, Loaded, PythonModel, Source, Table
from etl_sql.core.queries import Relation
from etl_sql.engines.duckdb.engine import DuckDB, empty_table
from etl_sql.engines.local import loading


def load_files(
    job: Job,
    node: Loaded | PythonModel,
    files: Sequence[DataFile],
    options: FileOptions,
    published: Shape | None = None,
    finish: Callable[[DuckDB, str], None] | None = None,
) -> Shape:
    """Returns the files' shape. They are held to the table's own, unless another is given as `published`.

    `finish` may change the table that they are loaded into, before it goes to the engine.
    """
    if job.merges:
        # A few new rows must not make a column of text into dates or numbers, and so rewrite its values.
        options = options._replace(text_columns=job.columns_of_text())
    published = published or shapes.published_shape(job, node)
    with loading(job.engine, _candidates(node)) as (local, names):
        table, *rejects = names
        settings_at = (f"{node.kind}s", node.name)
        memory = job.workspace.memory
        csv_paths = [file.path for file in files if local is job.engine and format_of(file.shown) == "csv"]
        with memory.limit_for(csv_paths):
            loaded = load.load_files(
                partial(memory.execute, local), files, options, settings_at, table, next(iter(rejects), None), published
            )
        if finish:
            finish(local, table)
        job.loaded_columns = local.columns(f"FROM {table}") if node.keeps_rows else Columns()
    _count(job, loaded)
    shapes.remember(job, node, published, loaded.shape)
    return loaded.shape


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
    if columns and source.options.file_column:
        columns = columns.plus({source.options.file_column: "VARCHAR"})
    if not columns:
        cause = "The reply has no rows, and there is no earlier table to take the columns from."
        raise failure_of(source, cause, "List them under `column_types:` for this source.")
    options = source.options._replace(file_column=None)  # It is among the columns already.
    _count(job, _load_select(job, source, empty_table(columns), options, _candidates(source), Shape()))
    published = shapes.published_shape(job, source)
    shapes.remember(job, source, published, published)


def _load_select(
    job: Job, source: Source, select: str, options: FileOptions, tables: Sequence[Relation], published: Shape
) -> load.Loaded:
    place = source.place._replace(text="")
    with loading(job.engine, tables) as (local, names):
        table, *rejects = names
        settings_at = ("sources", source.name, *job.workspace.project.settings.sources[source.name].path)
        return load.load_select(
            local.execute, select, place, options, settings_at, table, next(iter(rejects), None), published
        )


def _candidates(node: Table) -> list[Relation]:
    if node.sets_lines_aside:
        return [candidate_of(node.relation), candidate_of(node.rejects)]
    return [candidate_of(node.relation)]


def _count(job: Job, loaded: load.Loaded) -> None:
    job.step.rows = loaded.rows
    job.step.rejected = loaded.bad_rows
    job.step.note("\n".join(loaded.notes))
