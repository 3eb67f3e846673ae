"""Brings the rows of a database into a source's candidate, by way of local files."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from etl_sql.builder.fetching import download_folder, has_to_load, starting_point
from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_select
from etl_sql.core.database_source import DatabaseSource
from etl_sql.core.hashing import digest, digest_file
from etl_sql.core.nodes import Cursor, Source

if TYPE_CHECKING:
    from etl_sql.connectors.databases.fields import Extract


def fetch_from_database(job: Job, source: Source, endpoint: DatabaseSource) -> bool:
    """Returns False, and loads nothing, if the rows are just what they were last time."""
    from etl_sql.connectors.databases.extract import extract

    with download_folder(source) as folder:
        if source.cursor:
            return _update_copy(job, source, source.cursor, endpoint, folder)
        rows = extract(endpoint, folder)
        if not has_to_load(job, _digest_of(rows, folder)):
            return False
        job.step.note("\n".join(rows.warnings))
        load_select(job, source, rows.select)
    return True


def _update_copy(job: Job, source: Source, cursor: Cursor, endpoint: DatabaseSource, folder: Path) -> bool:
    """Fetches what is new, and whatever else it takes for the copy to match. All of it is read in one transaction."""
    from etl_sql.builder.replicas import Replica
    from etl_sql.connectors.databases.extract import snapshot_of

    since = starting_point(job, source, cursor)
    with ExitStack() as reading:
        snapshot = reading.enter_context(snapshot_of(endpoint))
        checksum = snapshot.checksum(source.unique_key, cursor.column)
        replica = Replica(job, source, cursor, snapshot, checksum, folder)
        since = replica.usable(since)
        rows = snapshot.read(folder, since)
        if since is None:  # Everything is here, so the source need not be held while it loads.
            reading.close()
        if not has_to_load(job, digest(_digest_of(rows, folder), checksum)):
            return False
        replica.update(rows, since)
    return True


def _digest_of(rows: "Extract", folder: Path) -> str:
    return digest(rows.select.replace(folder.name, ""), [digest_file(path) for path in rows.files])
