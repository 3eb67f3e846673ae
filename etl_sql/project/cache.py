"""Remembers what templates gave and what SQL reads, so that a warm run needs neither Jinja nor sqlglot."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from etl_sql import __version__
from etl_sql.hashing import digest, digest_file

T = TypeVar("T")
_ALWAYS_HASHED_BYTES = 1 << 20
_CLOCK_TICK_NANOSECONDS = 2 * 10**9  # of the coarsest file systems


class Cache:
    """Every entry is keyed by all that went into it, so losing the file costs only time."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "cache.json"
        # Other code may read SQL differently, even under the same version number.
        code = [Path(__file__).with_name("sandbox.py"), *Path(__file__).parents[1].joinpath("sql").glob("*.py")]
        self._stamp = f"{__version__} {max(file.stat().st_mtime_ns for file in code)}"
        self._stored: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            stamp, checksum, entries = self._path.read_text(encoding="utf-8").split("\n")
            if stamp == self._stamp and checksum == digest(entries):
                self._stored = json.loads(entries)

    def remember(
        self, key: tuple[object, ...], compute: Callable[[], T], keep: Callable[[T], bool] = lambda _: True
    ) -> T:
        name = digest(*key)
        value: Any = self._used.get(name, self._stored.get(name))
        result: T = compute() if value is None else value
        if value is not None or keep(result):
            self._used[name] = result
        return result

    def digest_file(self, path: Path) -> str:
        """A digest of the content. A large file is read again whenever the system says that it was touched."""
        status = path.stat()
        # No program can set ctime, except on Windows. A write in the same tick as the last one would not move it.
        tick = _CLOCK_TICK_NANOSECONDS if status.st_ctime_ns % 10**7 == 0 else 10**8
        if status.st_size <= _ALWAYS_HASHED_BYTES or os.name == "nt" or time.time_ns() - status.st_ctime_ns < tick:
            return digest_file(path)
        key = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return self.remember(key, lambda: digest_file(path))

    def save(self) -> None:
        if self._used.keys() <= self._stored.keys():
            return
        # Unused entries may be another target's, so some are kept.
        unused = [name for name in self._stored if name not in self._used][-len(self._used) - 100 :]
        self._stored = {name: self._stored[name] for name in unused} | self._used
        entries = json.dumps(self._stored)
        with suppress(OSError):  # A project that cannot be written to still runs.
            self._path.parent.mkdir(exist_ok=True)
            if not (ignore := self._path.with_name(".gitignore")).exists():
                ignore.write_text("*\n")
            # The checksum catches a write that was cut short or overlapped another.
            self._path.write_text(f"{self._stamp}\n{digest(entries)}\n{entries}", encoding="utf-8")
