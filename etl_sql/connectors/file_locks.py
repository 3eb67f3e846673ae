"""Keeps two writers of one exported file from losing each other's work.

Windows needs neither lock: it refuses to replace or remove a file that another process has open.
"""

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from etl_sql.core.errors import FAILED, EtlError

if sys.platform != "win32":
    import fcntl

WRITER_SECONDS = 10  # how long to wait for another program to close the file


@contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """Waits until no other export is writing in the folder. The lock is on the folder, so it leaves no file behind."""
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def without_writers(path: Path) -> Iterator[BinaryIO]:
    """Opens a DuckDB file with the lock that DuckDB's readers take, so that no program can open it for writing."""
    deadline = time.monotonic() + WRITER_SECONDS
    with path.open("rb") as file:
        while not _share(file) or Path(f"{path}.wal").exists():
            if time.monotonic() > deadline:
                cause = f"Another program is writing to {path.name}, and its changes would be lost."
                raise EtlError(
                    cause,
                    fix="Have it close the file. If it was killed, open the file once in DuckDB.",
                    exit_code=FAILED,
                )
            time.sleep(0.05)
        yield file


def _share(file: BinaryIO) -> bool:
    """Takes a shared lock on the whole file, unless somebody is writing to it."""
    try:
        if sys.platform == "linux":  # This kind also meets a lock that another connection in this process holds.
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
        elif sys.platform != "win32":
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
