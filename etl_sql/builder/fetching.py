"""Brings the rows of an API or a database into a source's candidate, by way of local files."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from etl_sql.builder import cursors
from etl_sql.builder.batches import prepare_batch
from etl_sql.builder.decisions import FETCHED, settled
from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_files, load_no_rows, load_select
from etl_sql.core.endpoints import DatabaseSource, HttpSource, Since
from etl_sql.core.errors import FAILED, EtlError, counted
from etl_sql.core.hashing import digest, digest_file
from etl_sql.core.nodes import Cursor, Source

if TYPE_CHECKING:
    from etl_sql.connectors.databases.fields import Extract


def fetch_from_api(job: Job, source: Source, endpoint: HttpSource) -> bool:
    """Returns False, and loads nothing, if the rows are just what they were last time."""
    from etl_sql.connectors.http.fetch import fetch

    cursor = source.cursor
    if cursor and cursor.param and (since := _starting_point(job, source, cursor)):
        endpoint = endpoint._replace(params={**endpoint.params, cursor.param: cursors.as_parameter(since)})
    with _download_folder(source) as folder:
        files, pages = fetch(endpoint, folder, stop=job.workspace.stopping, note=job.step.note)
        if not _has_to_load(job, digest([digest_file(file.path) for file in files])):
            return False
        if pages > 1:
            job.step.note(f"fetched {counted(pages, 'page')}")
        if files:
            # The rows have been taken out of the replies already, but not out of the files in an archive.
            is_archive = files[0].path.suffix == ".zip"
            options = source.options if is_archive else source.options._replace(records=None, format=None)
            load_files(job, source, files, options)
        else:
            load_no_rows(job, source)
    if cursor:
        prepare_batch(job, source, cursor)
    return True


def fetch_from_database(job: Job, source: Source, endpoint: DatabaseSource) -> bool:
    """Returns False, and loads nothing, if the rows are just what they were last time."""
    from etl_sql.connectors.databases.extract import extract

    with _download_folder(source) as folder:
        if source.cursor:
            return _update_copy(job, source, source.cursor, endpoint, folder)
        rows = extract(endpoint, folder)
        if not _has_to_load(job, _digest_of(rows, folder)):
            return False
        job.step.note("\n".join(rows.warnings))
        load_select(job, source, rows.select)
    return True


def _update_copy(job: Job, source: Source, cursor: Cursor, endpoint: DatabaseSource, folder: Path) -> bool:
    """Fetches what is new, and whatever else it takes for the copy to match. All of it is read in one transaction."""
    from etl_sql.builder.replicas import Replica
    from etl_sql.connectors.databases.extract import snapshot_of

    since = _starting_point(job, source, cursor)
    with ExitStack() as reading:
        snapshot = reading.enter_context(snapshot_of(endpoint))
        checksum = snapshot.checksum(source.unique_key, cursor.column)
        replica = Replica(job, source, cursor, snapshot, checksum, folder)
        since = replica.usable(since)
        rows = snapshot.read(folder, since)
        if since is None:  # Everything is here, so the source need not be held while it loads.
            reading.close()
        if not _has_to_load(job, digest(_digest_of(rows, folder), checksum)):
            return False
        replica.update(rows, since)
    return True


def _starting_point(job: Job, source: Source, cursor: Cursor) -> Since | None:
    since = cursors.starting_point(job, source, cursor)
    job.goes_on = since is not None
    return since


def _has_to_load(job: Job, fetched: str) -> bool:
    """Decides on the source again, now that there is a digest of what it gave."""
    recipe = {**job.decision.recipe, FETCHED: fetched}
    origins = job.workspace.recipes.producer(job.node).origins(recipe, {})
    job.decision = settled(job.decision._replace(recipe=recipe, origins=origins), job.state)
    job.step.reason = job.decision.reason
    return job.decision.reason is not None


def _digest_of(rows: "Extract", folder: Path) -> str:
    return digest(rows.select.replace(folder.name, ""), [digest_file(path) for path in rows.files])


@contextmanager
def _download_folder(source: Source) -> Iterator[Path]:
    """Gives a temporary folder. An error in the block that has no place gets the source's."""
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as name:
        try:
            yield Path(name)
        except EtlError as error:
            raise EtlError(error.cause, error.place or source.place._replace(text=""), error.fix, FAILED) from None
