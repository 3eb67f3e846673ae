"""Short digests of content."""

import hashlib
import json
import os
import time
from pathlib import Path

_ENCODER = json.JSONEncoder(default=str)


def digest(*values: object) -> str:
    return hashlib.sha256(_ENCODER.encode(values).encode()).hexdigest()[:24]


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def stamp_of(path: Path, is_held: bool = False) -> list[int] | None:
    """Something that any write to the file changes, if the system has such a thing. `is_held`: nobody is writing."""
    status = path.stat()
    # No program can set ctime, except on Windows. But a write in the same tick as the last one would not move it.
    is_coarse = status.st_ctime_ns % 10**7 == 0
    is_recent = time.time_ns() - status.st_ctime_ns < (2 * 10**9 if is_coarse else 10**8)
    if os.name == "nt" or (is_recent and (is_coarse or not is_held)):
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
