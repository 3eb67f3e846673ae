"""Loads files into a table."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from etl_sql.connectors.files import shapes
from etl_sql.connectors.files.base import (
    BAD_LINE_COLUMNS,
    FILE_NUMBER,
    LONGEST_RECORD,
    Cells,
    DataFile,
    Execute,
    Field,
    FileShape,
    Reader,
    Refusal,
    Shape,
    path_list,
)
from etl_sql.connectors.files.csv.scan import cells_of, prepare_files
from etl_sql.connectors.files.folders import with_folder_columns
from etl_sql.connectors.files.opening import inapplicable_settings, open_files
from etl_sql.connectors.files.plain import as_utf8
from etl_sql.connectors.files.types.table import create_table, finish_table, needs_tidying
from etl_sql.core.columns import Columns
from etl_sql.core.errors import FAILED, EtlError, Place, SqlError, counted
from etl_sql.core.nodes import FileOptions
from etl_sql.sql.quoting import identifier

_MOST_NOTES = 12
_NOTHING = Shape()


class Loaded(NamedTuple):
    rows: int
    notes: list[str]
    bad_rows: int
    shape: Shape


def load_files(
    execute: Execute,
    files: Sequence[DataFile],
    options: FileOptions,
    settings_at: tuple[str, ...],
    table: str,
    bad_rows_table: str | None = None,
    published: Shape = _NOTHING,
) -> Loaded:
    """Makes `table` from the files, joined by column name. Guesses may fail, so this cannot run in a transaction."""

    def attempt(options: FileOptions, is_about_values: bool) -> bool:
        """Tells whether other options find the rows: some, and more than they reject."""
        with suppress(_Failure), _reader(execute, options, settings_at, files, published) as reader:
            try:
                rows = _load(reader, files, table)[0]
            except Refusal as refusal:
                # What is left to settle about the values is another matter, which only the user can judge.
                if reader.has_found_rows and not is_about_values and refusal.proposals is None:
                    return True
                raise
            return rows >= max(sum(path.read_bytes().count(b"\n") for path in reader.bad_rows), 1)
        return False

    try:
        with _reader(execute, options, settings_at, files, published) as reader:
            rows, shape = _load(reader, files, table)
            return Loaded(rows, _condensed(reader.notes, files), _load_bad_rows(reader, bad_rows_table), shape)
    except Refusal as refusal:
        from etl_sql.connectors.files.trials import with_working_advice

        advised = with_working_advice(refusal, options, partial(attempt, is_about_values=reader.has_found_rows))
        execute(f"DROP TABLE IF EXISTS {table}")
        raise advised from None


def load_select(
    execute: Execute,
    select: str,
    place: Place,
    options: FileOptions,
    settings_at: tuple[str, ...],
    table: str,
    bad_rows_table: str | None = None,
    published: Shape = _NOTHING,
) -> Loaded:
    """Makes `table` from rows that have their types, unless others are declared."""
    with _reader(execute, options, settings_at, [], published, place) as reader:
        fields = [Field(name, f"typed.{identifier(name)}", "typed") for name, *_ in execute(f"DESCRIBE {select}")]
        rows, shape = _create(reader, Cells(fields, f"({select}) AS typed", lambda *_: place), table)
        return Loaded(rows, reader.notes, _load_bad_rows(reader, bad_rows_table), shape)


def load_folder_names(
    execute: Execute,
    files: Sequence[DataFile],
    options: FileOptions,
    settings_at: tuple[str, ...],
    table: str,
    published: Shape,
) -> Shape:
    """Makes `table` with a row for each file, which is not opened: its number, then the columns of its folders."""
    number = Field("_etl_sql_number", FILE_NUMBER, "typed")
    source = f"(SELECT range::INTEGER AS {FILE_NUMBER} FROM range({len(files)})) AS files"
    with _reader(execute, options, settings_at, files, published) as reader:
        cells = Cells([number], source, lambda *_: reader.place, [FileShape(file, [number.name]) for file in files])
        return _create(reader, cells, table)[1]


class _Failure(EtlError):
    """DuckDB or the system cannot read the files."""


@contextmanager
def _reader(
    execute: Execute,
    options: FileOptions,
    settings_at: tuple[str, ...],
    files: Sequence[DataFile],
    published: Shape,
    place: Place | None = None,
) -> Iterator[Reader]:
    place = place or Place(files[0].shown)
    numbers = itertools.count()
    try:
        with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
            yield Reader(options, execute, settings_at, place, lambda: Path(folder, str(next(numbers))), published)
    except SqlError as error:
        cause = error.cause.splitlines()[0].replace(folder, "")
        raise _Failure(f"Cannot load this: {cause}", place, exit_code=FAILED) from None
    except OSError as error:
        place = next((Place(file.shown) for file in files if str(file.path) == str(error.filename)), place)
        raise _Failure(f"Cannot load this: {error.strerror}.", place, exit_code=FAILED) from None


def _load(reader: Reader, files: Sequence[DataFile], table: str) -> tuple[int, Shape]:
    file_format, files = open_files(reader, files)
    if unused := inapplicable_settings(reader.options, file_format):
        reader.note(f"{file_format} has no use for {', '.join(f'`{key}`' for key in unused)}")
    if file_format == "parquet":
        from etl_sql.connectors.files.parquet import read_parquet

        return _create(reader, read_parquet(reader, files), table)
    if file_format == "xlsx":
        from etl_sql.connectors.files.xlsx.cells import read_workbooks

        return _create(reader, read_workbooks(reader, files), table)
    files = [as_utf8(reader, file) for file in files]
    if file_format == "json":
        from etl_sql.connectors.files.json_files import read_json

        return _create(reader, read_json(reader, files), table)
    notes = list(reader.notes)
    try:
        return _create(reader, cells_of(reader, prepare_files(reader, files, tidied=False)), table)
    except SqlError as error:
        if not needs_tidying(error):
            raise
    reader.notes[:] = notes
    reader.bad_rows.clear()
    return _create(reader, cells_of(reader, prepare_files(reader, files, tidied=True)), table)


def _create(reader: Reader, cells: Cells, table: str) -> tuple[int, Shape]:
    if not cells.fields:
        cells = _without_rows(reader, cells)
    cells = with_folder_columns(cells)
    cells = replace(cells, fields=shapes.with_optional_columns(reader, cells.fields))
    typed = create_table(reader, cells, table)
    shape = shapes.require_same_shape(reader, cells, typed)
    return finish_table(reader, cells, typed), shape


def _without_rows(reader: Reader, cells: Cells) -> Cells:
    """Returns the cells of JSON with no keys, which has the columns that are published or declared."""
    names = Columns(reader.published.types).plus(reader.options.column_types)
    if not names:
        cause = "There are no rows here, so the table's columns are not known."
        choice = ({"column_types": {"id": "bigint"}}, "you want an empty table, with every column listed")
        raise reader.refusal(cause, reader.place, choice, proposals=())
    return replace(cells, fields=[Field(name, "NULL::VARCHAR", is_whole=True) for name in names])


def _load_bad_rows(reader: Reader, table: str | None) -> int:
    if not table:
        return 0
    columns = BAD_LINE_COLUMNS
    reader.execute(f"CREATE OR REPLACE TABLE {table} ({', '.join(map(' '.join, columns.items()))})")
    if not reader.bad_rows:
        return 0
    settings = f"columns = {columns}, format = 'newline_delimited', maximum_object_size = {8 * LONGEST_RECORD}"
    scan = f"read_json({path_list(reader.bad_rows)}, {settings})"
    return int(reader.execute(f"INSERT INTO {table} FROM {scan}")[0][0])


def _condensed(notes: list[str], files: Sequence[DataFile]) -> list[str]:
    if len(files) == 1:
        notes = [note.removeprefix(f"{files[0].shown}: ").replace(f" of {files[0].shown};", ";") for note in notes]
        return [note.removesuffix(f" of {files[0].shown}") for note in notes]
    if len(notes) <= _MOST_NOTES:
        return notes
    # Notes on columns come last, and matter most.
    return [f"{counted(len(notes) - _MOST_NOTES, 'more note')} on other files", *notes[-_MOST_NOTES:]]
