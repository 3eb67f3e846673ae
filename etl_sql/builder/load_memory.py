"""Keeps DuckDB's memory level while large files are loaded.

DuckDB caches every block that it writes until it reaches `memory_limit`, so a load would grow with its file. That limit
is shared by all connections. It is therefore lowered only while every step that is running is such a load.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etl_sql.core.errors import SqlError
from etl_sql.engines.base import Engine

_LARGE_BYTES = 2**26
_HEAD_BYTES = 2**16
# Each of DuckDB's threads holds a buffer or two of the file, and a few groups of rows that it has yet to write.
_BUFFER_BYTES = 48 * 2**20
_HELD_ROWS = 3 * 122_880
_COLUMN_BYTES = 9 * 2**20  # With less for each column, DuckDB writes with fewer threads.
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}


class LoadMemory:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = threading.Lock()
        self._needs: dict[int, int | None] = {}  # of each worker that has a step, for each of DuckDB's threads
        self._connection: Engine | None = None
        self._usual_limit: int | None = None  # set while the limit is lowered

    @contextmanager
    def step(self) -> Iterator[None]:
        """Gives a step all the memory, unless it calls `limit_for`."""
        self._set_need(None)
        try:
            yield
        finally:
            with self._turn:
                del self._needs[threading.get_ident()]
                self._apply()

    @contextmanager
    def limit_for(self, paths: Sequence[Path]) -> Iterator[None]:
        """Holds this step to what it takes to load these files of text."""
        with suppress(OSError):  # The load says what is wrong with a file.
            if sum(path.stat().st_size for path in paths) > _LARGE_BYTES:
                self._set_need(_need_of(paths[0]))
        try:
            yield
        finally:
            self._set_need(None)

    def execute(self, engine: Engine, statement: str) -> list[tuple[Any, ...]]:
        """Runs a statement of a load. If it needs more memory than the first lines suggested, it gets all there is."""
        try:
            return engine.execute(statement)
        except SqlError as error:
            if not error.is_out_of_memory or self._needs.get(threading.get_ident()) is None:
                raise
        self._set_need(None)
        return engine.execute(statement)

    def _set_need(self, need: int | None) -> None:
        with self._turn:
            self._needs[threading.get_ident()] = need
            self._apply()

    def _apply(self) -> None:
        needs = [need for need in self._needs.values() if need]
        is_only_loading = bool(needs) and len(needs) == len(self._needs)
        if not is_only_loading and not self._usual_limit:
            return
        connection = self._connection = self._connection or self._engine.fork()
        [(shown, threads)] = connection.execute("SELECT current_setting('memory_limit'), current_setting('threads')")
        usual = self._usual_limit or _bytes_of(shown)
        if not is_only_loading:
            connection.execute(f"SET memory_limit = '{usual}B'")
            self._usual_limit = None
            return
        with suppress(SqlError):  # More than that is in use and cannot be let go, or the settings are locked.
            connection.execute(f"SET memory_limit = '{min(sum(needs) * threads, usual)}B'")
            self._usual_limit = usual


def _bytes_of(shown: str) -> int:
    """Returns the least limit that DuckDB shows as this, such as `1.8 GiB`. Any less, and each load would lower it."""
    number, unit = shown.split()
    return math.ceil(float(number) * 1024) * _UNITS[unit] // 1024


def _need_of(path: Path) -> int:
    """Estimates from a file's first lines how much memory each thread takes to load it."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    lines = max(head.count(b"\n"), 1)
    columns = max(map(head.count, b",;|\t")) // lines + 1
    return max(_BUFFER_BYTES + _HELD_ROWS * len(head) // lines, _COLUMN_BYTES * columns)
