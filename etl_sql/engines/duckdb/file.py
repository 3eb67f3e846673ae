"""Opening a DuckDB file: making it, and waiting for whoever holds it."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Stored
from etl_sql.engines.waiting import take_turn
from etl_sql.sql.quoting import literal

_CONFIG: dict[str, Any] = {
    "storage_compatibility_version": "v1.4.0",  # so that 1.x clients can open the file
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    # A checkpoint that fails inside COMMIT would hide whether the commit held. Closing the file makes one.
    "checkpoint_threshold": "1TB",
}
_HELD = r"Could not set lock|already open in|being used by another process|different configuration|file handle conflict"
_HOLDER = r"(?:lock is held in|already open in)\s+(.*?) ?\(PID (\d+)\)"
# The file's own lock keeps other processes out, but not other threads of this one.
_turns: dict[Path, threading.Lock] = {}


def scratch() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(":memory:", config=dict(_CONFIG))


@contextmanager
def opened(
    path: Path, read_only: bool, wait: float, on_wait: Callable[[str], None]
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection to the file. For reading, a file that is not there yet is an empty database."""
    turn, connections = _turns.setdefault(path, threading.Lock()), []

    def attempt() -> str | None:
        if not turn.acquire(blocking=False):
            return "another thread of this process"
        with ExitStack() as trying:
            trying.callback(turn.release)
            if isinstance(outcome := _connect(path, read_only), str):
                return outcome
            connections.append(trying.enter_context(closing(outcome)))
            held.push(trying.pop_all())
        return None

    with ExitStack() as held:
        take_turn(attempt, str(path), wait, on_wait)
        yield connections[0]


def _connect(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection | str:
    """A connection, or else who holds the file."""
    try:
        if not path.exists():
            if read_only:
                return scratch()
            _create(path)
        return duckdb.connect(str(path), read_only=read_only, config=dict(_CONFIG))
    except (duckdb.Error, OSError) as error:
        if re.search(_HELD, str(error)):
            return _holder(str(error))
        raise EtlError(f"Cannot open {path}: {error}", exit_code=FAILED) from None


def attach(connection: duckdb.DuckDBPyConnection, path: Path, alias: str) -> str | None:
    """Attaches a file for reading, or else returns who holds it."""
    try:
        connection.execute(f"ATTACH {literal(path)} AS {alias} (TYPE duckdb, READ_ONLY)")
    except duckdb.Error as error:
        if re.search(_HELD, str(error)):
            return _holder(str(error))
        raise EtlError(f"Cannot open {path}: {error}", exit_code=FAILED) from None
    return None


def _create(path: Path) -> None:
    """Makes the file aside, because one that is cut short while it is being made can never be opened."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        aside.unlink(missing_ok=True)
        duckdb.connect(str(aside), config=dict(_CONFIG)).close()
        # Unlike a rename, a link never replaces a file that another process has just made. Where the file system
        # has no links, connecting makes the file.
        with suppress(OSError):
            os.link(aside, path)
    finally:
        aside.unlink(missing_ok=True)


def _holder(message: str) -> str:
    match = re.search(_HOLDER, message)
    if not match:
        return "another connection in this process" if "different configuration" in message else "another process"
    program, pid = match.groups()
    # Only the program's name: its arguments could hold a password.
    with suppress(OSError):
        program = Path(f"/proc/{pid}/comm").read_text().strip()
    return f"{program} (PID {pid})"


def tables_in(path: Path) -> list[Stored]:
    """Lists the tables of a file that is not the project's database."""
    select = "SELECT schema_name, table_name, comment FROM duckdb_tables()"
    with closing(scratch()) as connection:
        if holder := attach(connection, path, "other"):
            raise EtlError(f"Cannot open {path}: it is held by {holder}", exit_code=FAILED)
        rows = connection.execute(select).fetchall()
    return [Stored(Relation(schema, name), "TABLE", comment) for schema, name, comment in rows]
