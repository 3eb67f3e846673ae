"""Loads a dbt project's seed into its candidate, with the types and values that dbt would give it."""

import json
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress

import duckdb

from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.connectors.files.dbt_seeds import large, small
from etl_sql.connectors.files.dbt_seeds.base import Column, SeedFile, quoted
from etl_sql.connectors.files.dbt_seeds.small import Contents, Values
from etl_sql.core.errors import EtlError, SqlError
from etl_sql.core.nodes import Seed
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import scratch
from etl_sql.sql.quoting import identifier, literal

# From these sizes on, having DuckDB read a file is quicker. For PostgreSQL, one has to be started first.
_LARGE_BYTES = {"duckdb": 100_000, "postgres": 400_000}
_ANALYZED_FROM_ROWS = 1000
_POSTGRES_NAMES = {"VARCHAR": "text", "DOUBLE": "double precision"}


class _Undone(Exception):
    """Rolls a trial back."""


def load_dbt_seed(job: Job, seed: Seed) -> None:
    file = _file_of(job, seed)
    if job.engine.dialect != file.engine:
        _load_columns_only(job, file)
    elif file.path.stat().st_size < _LARGE_BYTES[file.engine] or not _load_large(job, file):
        _load_small(job, file)


def _file_of(job: Job, seed: Seed) -> SeedFile:
    engine = job.workspace.project.settings.target.engine
    if engine not in _LARGE_BYTES:
        raise failure_of(seed, f"A dbt seed can be loaded into DuckDB or PostgreSQL, and the target is {engine}.")
    delimiter = seed.options.delimiter or ","
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise failure_of(seed, f"The `delimiter` must be one character, and no quote or line break: {delimiter!r}.")
    return SeedFile(seed.path, seed.place.file, engine, delimiter, seed.options.column_types, seed.quote_columns)


def _load_small(job: Job, file: SeedFile) -> None:
    contents = small.read(job.engine.execute, file)
    try:
        _write(job, contents.columns, lambda: _rows(job.engine, contents.columns, contents.values))
    except SqlError as error:
        raise _explained(job, file, contents, error) from None
    job.step.note("\n".join(contents.notes))


def _load_large(job: Job, file: SeedFile) -> bool:
    """Has DuckDB read the file. Returns False if Python has to, which also finds the line of any error."""
    try:
        scan = _load_into_duckdb(job, file) if file.engine == "duckdb" else _load_into_postgres(job, file)
    except SqlError as error:
        if not _is_about_the_seed(error):
            raise
        return False
    if scan:
        job.step.note("\n".join(scan.notes))
    return scan is not None


def _load_into_duckdb(job: Job, file: SeedFile) -> large.Scan | None:
    scan = large.scan(job.engine.execute, file)
    if scan:
        _write(job, scan.columns, lambda: scan.select)
    return scan


def _load_into_postgres(job: Job, file: SeedFile) -> large.Scan | None:
    engine = job.engine
    with scratch() as local:
        scan = large.scan(local.execute, file)
        if not scan:
            return None
        staged = job.work_table("seed")
        engine.upload(staged, local, scan.select)

    def select() -> str:
        # A cast to varchar(3) would cut longer text. One to plain varchar leaves it to the insert, which refuses.
        table = literal(engine.name(candidate_of(job.node.relation)))
        attributes = f"pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0 ORDER BY attnum"
        types = engine.execute(f"SELECT format_type(atttypid, -1) FROM {attributes}")
        casts = ", ".join(f"CAST(c{at} AS {type_name})" for at, (type_name,) in enumerate(types))
        return f"SELECT {casts} FROM {engine.name(staged)}"

    _write(job, scan.columns, select)
    return scan


def _load_columns_only(job: Job, file: SeedFile) -> None:
    """Makes an empty table for `check`, which runs on DuckDB even if the declared types are PostgreSQL's."""
    import sqlglot

    columns = []
    for column in small.read(job.engine.execute, file).columns:
        type_name = column.reading.type
        if column.is_declared:
            try:
                written = sqlglot.exp.DataType.build(type_name, dialect=file.engine).sql("duckdb")
                type_name = job.engine.common_type(written, written) or "VARCHAR"
            except sqlglot.errors.SqlglotError:
                type_name = "VARCHAR"
        columns.append(column._replace(reading=column.reading._replace(type=type_name)))
    _write(job, columns, lambda: None)


def _write(job: Job, columns: Sequence[Column], rows: Callable[[], str | None]) -> None:
    """Makes the candidate. `rows` is called once the table is there, and gives a query or VALUES if it has any."""
    node = job.node
    with job.engine.transaction():
        table = _create(job, columns)
        source = rows()
        job.step.rows = int(job.engine.execute(f"INSERT INTO {table} {source}")[0][0]) if source else 0
        if job.engine.dialect == "postgres" and job.step.rows >= _ANALYZED_FROM_ROWS:
            job.engine.execute(f"ANALYZE {table}")  # Its readers come too soon for autovacuum.
        # One commit is quicker than two. But a label vouches for the version, so the file must be the planned one.
        is_finished = not (node.rules or node.keeps_rows)
        if is_finished and not job.workspace.recipes.files.have_changed(job.decision.patterns):
            job.label(candidate_of(node.relation), node.materialized)


def _create(job: Job, columns: Sequence[Column]) -> str:
    """Makes the candidate with no rows, and returns its name. A declared type may bring a constraint with it."""
    table = job.engine.name(candidate_of(job.node.relation))
    is_postgres = job.engine.dialect == "postgres"
    definitions = []
    for column in columns:
        type_name = column.reading.type
        if is_postgres and not column.is_declared:
            type_name = _POSTGRES_NAMES.get(type_name, type_name)
        definitions.append(f"{identifier(column.name)} {type_name}")
    create = f"DROP TABLE IF EXISTS {table}; CREATE" if is_postgres else "CREATE OR REPLACE"
    job.engine.execute(f"{create} TABLE {table} ({', '.join(definitions)})")
    return table


def _rows(engine: Engine, columns: Sequence[Column], values: Sequence[Values]) -> str | None:
    """Returns SQL for rows of text, which an insert casts."""
    rows = list(zip(*values, strict=True))
    if not rows:
        return None
    if engine.dialect == "postgres":
        return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
    # DuckDB parses one JSON string many times faster than a long VALUES list.
    cells = ", ".join(column.dated(f"cells[{at}]") for at, column in enumerate(columns, start=1))
    return f"""SELECT {cells} FROM (SELECT unnest(from_json({literal(json.dumps(rows))}, '[["VARCHAR"]]')) AS cells)"""


def _is_about_the_seed(error: SqlError) -> bool:
    """Tells a bad value or type from an interruption or a failure of the database."""
    if error.sqlstate:
        return error.sqlstate.startswith(("22", "23", "42"))
    return error.is_about_values or isinstance(error.__context__, duckdb.IntegrityError | duckdb.ProgrammingError)


def _explained(job: Job, file: SeedFile, contents: Contents, error: SqlError) -> EtlError:
    """Returns the error of a failed load, with the column and the line that the engine refuses."""
    if _is_about_the_seed(error):
        for column, values in zip(contents.columns, contents.values, strict=True):
            if column.is_declared and _refusal(job, column, values):
                return _first_refusal(job, file, column, values, contents.lines)
    return file.error(None, error.cause.partition("\n")[0])


def _first_refusal(job: Job, file: SeedFile, column: Column, values: Values, lines: Sequence[int]) -> EtlError:
    taken = bisect_left(range(len(values)), True, key=lambda count: bool(_refusal(job, column, values[:count])))
    reason = _refusal(job, column, values[:taken])
    subject = f"Column '{column.name}' is declared as {column.reading.type}"
    if not taken:
        return file.error(None, f"{subject}, which is refused: {reason}", "Correct it under `column_types`.")
    value = values[taken - 1]
    cause = f"{subject}, which cannot take {'NULL' if value is None else quoted(value)}: {reason}"
    return file.error(lines[taken - 1], cause, "Correct the value, or the type under `column_types`.")


def _refusal(job: Job, column: Column, values: Values) -> str | None:
    """Tries one column by itself, and returns the engine's complaint if it has one."""
    try:
        with suppress(_Undone), job.engine.transaction():
            table = _create(job, [column])
            if source := _rows(job.engine, [column], [values]):
                job.engine.execute(f"INSERT INTO {table} {source}")
            raise _Undone
    except SqlError as error:
        return error.cause.partition("\n")[0].replace(candidate_of(job.node.relation).name, job.node.name)
    return None
