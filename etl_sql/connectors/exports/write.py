"""Writes rows to a file. It is written aside and then renamed, so readers see the old file or the new one."""

import gzip
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from etl_sql.connectors.exports.base import DuckDB
from etl_sql.connectors.exports.delimited import write_delimited
from etl_sql.connectors.exports.duckdb_file import write_table
from etl_sql.connectors.exports.json_files import write_json
from etl_sql.connectors.exports.parquet import write_parquet
from etl_sql.connectors.file_locks import turn_in, without_writers
from etl_sql.connectors.files.formats import extension_of
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.sql.narrowing import refusing

_WRITERS = {
    ".csv": write_delimited,
    ".tsv": write_delimited,
    ".json": write_json,
    ".jsonl": write_json,
    ".ndjson": write_json,
    ".parquet": write_parquet,
    ".duckdb": write_table,
}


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
    if kind == ".xlsx":
        from etl_sql.connectors.exports.excel import write_xlsx

        return write_xlsx(database, select, destination, path)
    with refusing():
        return _WRITERS[kind](database, select, destination, path)
