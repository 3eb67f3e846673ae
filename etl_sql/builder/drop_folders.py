"""Loads a source's files, of which only some may be new."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_files
from etl_sql.connectors.files.base import DataFile
from etl_sql.core.nodes import Source


class Dropped(NamedTuple):
    """One file of a folder or a bucket."""

    shown: str  # its path in the project, or its URL with no login
    version: str  # changes whenever its content does


def load_dropped(
    job: Job,
    source: Source,
    files: Sequence[Dropped],
    is_glob: bool,
    fetch: Callable[[Sequence[Dropped]], Sequence[Path]],
) -> None:
    """`files` are all that there are now, by name. `fetch` gives a local path for each of those that have to be read."""
    pairs = zip(files, fetch(files), strict=True)
    load_files(job, source, [DataFile(path, file.shown, is_glob) for file, path in pairs], source.options)
