"""Writes rows to a file. It is written aside and then renamed, so readers see the old file or the new one."""

import gzip
import json
import os
import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

from etl_sql.connectors.file_locks import turn_in, without_writers
from etl_sql.connectors.files.formats import extension_of
from etl_sql.core.columns import Columns
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError, did_you_mean
from etl_sql.core.nodes import Rows
from etl_sql.sql.quoting import identifier, literal

_NUMBER_MARK = "\0number\0"
_MARKED_NUMBER = re.compile(r'"\\u0000number\\u0000([^"]*)"')


class DuckDB(Protocol):
    def execute(self, statement: str) -> list[tuple[Any, ...]]: ...
    def columns(self, select: str) -> Columns: ...
    def rows(self, select: str, limit: int | None) -> Rows: ...


def write_file(database: DuckDB, select: str, destination: FileDestination) -> int:
    """Writes the file, and returns how many rows it got."""
    path = destination.path
    aside = path.with_name(f".{path.name}.part")
    with suppress(FileExistsError):  # A file is in the way, which the next step says better.
        path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        held.enter_context(turn_in(path.parent))
        held.callback(aside.unlink, missing_ok=True)
        for leftover in (aside, Path(f"{aside}.wal")):
            leftover.unlink(missing_ok=True)
        is_database = extension_of(path.name) == ".duckdb"
        is_new_database = is_database and not path.exists()
        if is_database and not is_new_database:
            # Its other tables stay, so nobody may change them between this copy and the rename.
            with aside.open("wb") as copy:
                shutil.copyfileobj(held.enter_context(without_writers(path)), copy, 2**20)
        rows = _write(database, select, destination, aside)
        if path.suffix.lower() == ".gz":
            _pack(aside)
        if path.exists():
            shutil.copymode(path, aside)
        with aside.open("rb+") as written:
            os.fsync(written.fileno())
        if is_new_database and path.exists():
            cause = f"Another program has just made {path.name}, and its tables would be lost."
            raise EtlError(cause, fix="Run the command again.", exit_code=FAILED)
        aside.replace(path)
    return rows


def _pack(path: Path) -> None:
    """DuckDB's own gzip has no quicker level to choose."""
    packed = Path(f"{path}.gz")
    try:
        with path.open("rb") as plain, packed.open("wb") as out, gzip.GzipFile("", "wb", 3, out, mtime=0) as packer:
            shutil.copyfileobj(plain, packer, 2**20)
        packed.replace(path)
    finally:
        packed.unlink(missing_ok=True)


def _write(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    kind = extension_of(destination.path.name)
    if kind == ".duckdb":
        return _write_database(database, select, destination, path)
    if kind == ".xlsx":
        from etl_sql.connectors.xlsx_export import write_xlsx

        return write_xlsx(database.rows(select, None), destination.table, path)
    columns = database.columns(select)
    if destination.key:
        return _write_object(database, select, columns, destination, path)
    if kind == ".parquet":
        # DuckDB would write these, which is what sum() gives, as doubles.
        values = {
            name: f"{identifier(name)}::{re.sub(r'(?<= )U?HUGEINT|^U?HUGEINT', 'DECIMAL(38,0)', type_name)}"
            for name, type_name in columns.items()
            if "HUGEINT" in type_name
        }
        settings = "FORMAT parquet"
    else:
        is_json = kind not in (".csv", ".tsv")
        values = {
            name: _as_json(name, type_name)
            for name, type_name in columns.items()
            if is_json and re.search("DOUBLE|FLOAT", type_name)
        }
        settings = (
            f"FORMAT json, ARRAY {kind == '.json'}"
            if is_json
            else f"FORMAT csv, HEADER true, DELIMITER {literal(',' if kind == '.csv' else chr(9))}"
        )
        settings += ", COMPRESSION none"
    listed = ", ".join(f"{values.get(name, identifier(name))} AS {identifier(name)}" for name in columns)
    rows = int(
        database.execute(f"COPY (SELECT {listed} FROM ({select})) TO {literal(path)} ({settings}, USE_TMP_FILE false)")[
            0
        ][0]
    )
    if kind == ".json" and not rows:
        path.write_bytes(b"[]\n")
    return rows


def _as_json(name: str, type_name: str) -> str:
    """JSON has no NaN or Infinity, so they are written as strings."""
    value = f"to_json({identifier(name)})"
    if not re.search("DOUBLE|FLOAT", type_name):
        return value
    # Strings are matched only to be passed over.
    marked = rf"""regexp_replace({value}, '("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)', '\1{chr(1)}\2{chr(2)}', 'g')"""
    quoted = f"""translate(replace({marked}, '\x01\x02', ''), '\x01\x02', '""')::JSON"""
    is_finite = (
        f"isfinite({identifier(name)})"
        if type_name in ("DOUBLE", "FLOAT")
        else f"NOT regexp_matches({value}, 'NaN|Infinity')"
    )
    return f"CASE WHEN {is_finite} THEN {value} ELSE {quoted} END"


def _write_object(database: DuckDB, select: str, columns: Columns, destination: FileDestination, path: Path) -> int:
    """Laid out as json.dumps(indent=2, sort_keys=True) would. With no `value`, each key holds the rest of its row."""
    key = _column(destination.key or "", columns)
    if destination.value:
        name = _column(destination.value, columns)
        value = _as_json(name, columns[name])
    else:
        rest = [f"{literal(name)}, {_as_json(name, type_name)}" for name, type_name in columns.items() if name != key]
        value = f"json_object({', '.join(rest)})"
    entries = f"SELECT {identifier(key)} AS key, {value}::VARCHAR AS value FROM ({select}) ORDER BY 1 NULLS FIRST"
    count, previous = 0, None
    with path.open("w", newline="") as out:
        for count, (text, item) in enumerate(database.rows(entries, None).values, start=1):
            if text is None or text == previous:
                cause = f"The key column '{key}' " + (
                    "is NULL in a row." if text is None else f"has '{text}' more than once."
                )
                raise EtlError(
                    cause, fix="A JSON object holds one value for each key. Group the rows first.", exit_code=FAILED
                )
            # Fractions pass through as marked text, because a float would round them.
            parsed = json.loads(item or "null", parse_float=lambda number: _NUMBER_MARK + number)
            entry = _MARKED_NUMBER.sub(r"\1", json.dumps({text: parsed}, indent=2, sort_keys=True))
            out.write(("{" if count == 1 else ",") + entry[1:-2])
            previous = text
        out.write("\n}" if count else "{}")
    return count


def _column(name: str, columns: Columns) -> str:
    if name not in columns:
        raise EtlError(f"There is no column named '{name}'.", fix=did_you_mean(name, columns), exit_code=FAILED)
    return columns.real_name(name)


def _write_database(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    """Replaces the table in `path`, a copy of the file. Whoever has the old file open goes on reading that."""
    version = "" if path.exists() else ", STORAGE_VERSION 'v1.4.0'"
    database.execute(f"ATTACH {literal(path)} AS _etl_sql_export (TYPE duckdb{version})")
    try:
        if database.execute(
            "FROM duckdb_tables() WHERE database_name = '_etl_sql_export' AND schema_name = '_etl_sql'"
        ):
            cause = f"{destination.path.name} is the database of a project or of another target."
            raise EtlError(cause, fix="Export to a file of its own.", exit_code=FAILED)
        rows = database.execute(
            f"CREATE OR REPLACE TABLE _etl_sql_export.main.{identifier(destination.table)} AS {select}"
        )
        database.execute("CHECKPOINT _etl_sql_export")
    finally:
        database.execute("DETACH _etl_sql_export")
    return int(rows[0][0])
