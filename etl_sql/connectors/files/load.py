"""Loads files into a table."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    BAD_LINE_COLUMNS,
    LONGEST_RECORD,
    Cells,
    DataFile,
    Execute,
    Field,
    Reader,
    path_list,
)
from etl_sql.connectors.files.csv.scan import read_delimited
from etl_sql.connectors.files.formats import format_of
from etl_sql.connectors.files.plain import as_utf8, unpacked
from etl_sql.connectors.files.types import messages
from etl_sql.connectors.files.types.guesses import EMPTY, TypeGuess, choose_candidates, staged, survey
from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError, Place, SqlError, counted, did_you_mean
from etl_sql.core.nodes import FileOptions
from etl_sql.sql.quoting import identifier

_MOST_NOTES = 12


class Loaded(NamedTuple):
    rows: int
    notes: list[str]
    bad_rows: int = 0


def load_files(
    execute: Execute,
    files: Sequence[DataFile],
    options: FileOptions,
    settings_at: tuple[str, str],
    table: str,
    bad_rows_table: str | None = None,
) -> Loaded:
    """Makes `table` from the files, joined by column name. Guesses may fail, so this cannot run in a transaction."""
    with _reader(execute, options, settings_at, Place(files[0].shown), files) as reader:
        rows = _load(reader, files, table)
        return Loaded(rows, _condensed(reader.notes, files), _load_bad_rows(reader, bad_rows_table))


def load_select(
    execute: Execute,
    select: str,
    place: Place,
    options: FileOptions,
    settings_at: tuple[str, str],
    table: str,
    bad_rows_table: str | None = None,
) -> Loaded:
    """The same for rows that have their types, unless others are declared."""
    with _reader(execute, options, settings_at, place, []) as reader:
        fields = [Field(name, f"typed.{identifier(name)}", "typed") for name, *_ in execute(f"DESCRIBE {select}")]
        rows = _create(reader, Cells(fields, f"({select}) AS typed", lambda *_: place), table)
        return Loaded(rows, reader.notes, _load_bad_rows(reader, bad_rows_table))


@contextmanager
def _reader(
    execute: Execute, options: FileOptions, settings_at: tuple[str, str], place: Place, files: Sequence[DataFile]
) -> Iterator[Reader]:
    numbers = itertools.count()
    try:
        with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
            yield Reader(options, execute, settings_at, place, lambda: Path(folder, str(next(numbers))))
    except SqlError as error:
        cause = error.cause.splitlines()[0].replace(folder, "")
        raise EtlError(f"Cannot load this: {cause}", place, exit_code=FAILED) from None
    except OSError as error:
        place = next((Place(file.shown) for file in files if str(file.path) == str(error.filename)), place)
        raise EtlError(f"Cannot load this: {error.strerror}.", place, exit_code=FAILED) from None


def _load(reader: Reader, files: Sequence[DataFile], table: str) -> int:
    formats = {format_of(file.shown): file for file in reversed(files)}
    if None in formats or len(formats) > 1:
        odd = formats.get(None) or next(file for kind, file in formats.items() if kind != format_of(files[0].shown))
        raise reader.refusal(
            "This file is not of a known type, or not of the same type as the others.",
            Place(odd.shown),
            fix="Narrow the pattern.",
        )
    if "parquet" in formats:
        from etl_sql.connectors.files.parquet import read_parquet

        return _create(reader, read_parquet(reader, [unpacked(reader, file) for file in files]), table)
    if "xlsx" in formats:
        from etl_sql.connectors.files.xlsx.sheet import sheet_as_csv

        sheets = [sheet_as_csv(reader, unpacked(reader, file)) for file in files]
        return _create(reader, read_delimited(reader, sheets, tidied=True, delimiter=","), table)
    files = [as_utf8(reader, file) for file in files]
    if "json" in formats:
        from etl_sql.connectors.files.json_files import read_json

        return _create(reader, read_json(reader, files), table)
    try:
        return _create(reader, read_delimited(reader, files, tidied=False), table)
    except SqlError as error:
        if not _needs_tidying(error):
            raise
    reader.notes.clear()
    reader.bad_rows.clear()
    return _create(reader, read_delimited(reader, files, tidied=True), table)


def _create(reader: Reader, cells: Cells, table: str) -> int:
    """Tries the guess straight away where it can. The load checks every value, so a wrong guess costs only time."""
    options, columns = reader.options, _columns(reader, cells)
    if not cells.fields:
        return _create_without_rows(reader, table)
    optimistic = True
    while True:
        choose_candidates(columns, options, cells.delimiters)
        messages.require_fit(reader, cells, columns)
        unchecked = [
            column for column in columns if not column.is_surveyed and (column.candidates or column.needs_survey)
        ]
        if any(column.needs_survey and not column.field.is_whole for column in unchecked):
            optimistic = False  # The whole file has to be scanned anyway.
        if wanted := [column for column in unchecked if column.needs_survey or not optimistic]:
            survey(reader, wanted, cells.source)
            continue
        messages.require_one_reading(reader, cells, columns)
        try:
            rows = reader.execute(f"CREATE OR REPLACE TABLE {table} AS {_select(columns, cells.source, optimistic)}")[
                0
            ][0]
            break
        except SqlError as error:
            if not optimistic or not error.is_about_values or _needs_tidying(error):
                raise
            optimistic = False
    cells.recheck()
    if isinstance(options.date_format, str) and rows and not any(column.date_format for column in columns):
        raise reader.refusal(
            f"No column has dates like {options.date_format}.", reader.place, fix="Correct or remove `date_format`."
        )
    messages.describe(reader, cells, columns)
    return int(rows)


def _select(columns: Sequence[TypeGuess], source: str, optimistic: bool) -> str:
    kept, checks = list(columns), ["true"]
    while (
        len(kept) > 1
        and kept[-1].field.unnamed_at_end
        and kept[-1].candidates == [EMPTY]
        and not kept[-1].missing_marks
    ):
        checks.append(f"coalesce({kept.pop().value_sql()}, '') = ''")
    values = ", ".join(f"{column.value_sql()} AS {identifier(column.name)}" for column in kept)
    return f"SELECT {values} FROM {staged(columns, source, optimistic)} WHERE {' AND '.join(checks)}"


def _needs_tidying(error: SqlError) -> bool:
    return error.cause.startswith(("CSV Error", "The CSV", "this CSV"))


def _columns(reader: Reader, cells: Cells) -> list[TypeGuess]:
    options, names = reader.options, {fold(field.name): field.name for field in cells.fields}
    formats = options.date_format if isinstance(options.date_format, dict) else {}
    for name in (*options.column_types, *formats):
        if cells.fields and fold(name) not in {*names, *map(fold, options.optional_columns)}:
            fix = did_you_mean(name, names.values(), f"The columns are: {', '.join(list(names.values())[:12])}.")
            raise reader.refusal(f"The settings name a column '{name}', and there is none.", reader.place, fix=fix)
    declared = {fold(name): "VARCHAR" for name in options.text_columns}
    declared |= {fold(name): _type_named(reader, name, spelled) for name, spelled in options.column_types.items()}
    return [TypeGuess(field, at, options, declared.get(fold(field.name))) for at, field in enumerate(cells.fields)]


def _type_named(reader: Reader, column: str, spelled: str) -> str:
    try:
        return str(reader.execute(f"SELECT typeof(cast(NULL AS {spelled}))")[0][0])
    except SqlError:
        fix = did_you_mean(
            spelled, ["text", "integer", "bigint", "double", "decimal(18,2)", "date", "timestamp", "boolean"]
        )
        raise EtlError(
            f"'{spelled}', the type given for column '{column}', is not a type.", Place("project.yml"), fix
        ) from None


def _create_without_rows(reader: Reader, table: str) -> int:
    """An empty JSON array names no columns, so they have to be declared."""
    if not reader.options.column_types:
        cause = "There are no rows here, so the table's columns are not known."
        raise reader.refusal(cause, reader.place, ({"column_types": {"id": "bigint"}}, "list every column"))
    types = [
        f"{identifier(name)} {_type_named(reader, name, spelled)}"
        for name, spelled in reader.options.column_types.items()
    ]
    reader.execute(f"CREATE OR REPLACE TABLE {table} ({', '.join(types)})")
    return 0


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
        return [note.removeprefix(f"{files[0].shown}: ").replace(f" of {files[0].shown}", "") for note in notes]
    # Notes on columns come last, and matter most.
    return (
        notes
        if len(notes) <= _MOST_NOTES
        else [f"{counted(len(notes) - _MOST_NOTES, 'more note')} on other files", *notes[-_MOST_NOTES:]]
    )
