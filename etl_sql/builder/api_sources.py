"""Brings the rows of an API into a source's candidate, by way of local files."""

from typing import TYPE_CHECKING

from etl_sql.builder import cursors
from etl_sql.builder.batches import prepare_batch
from etl_sql.builder.fetching import download_folder, has_to_load, starting_point
from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_files, load_no_rows
from etl_sql.core.errors import counted
from etl_sql.core.hashing import digest, digest_file
from etl_sql.core.http_source import HttpSource
from etl_sql.core.nodes import Source

if TYPE_CHECKING:
    pass


def fetch_from_api(job: Job, source: Source, endpoint: HttpSource) -> bool:
    """Returns False, and loads nothing, if the rows are just what they were last time."""
    from etl_sql.connectors.http.fetch import fetch

    cursor = source.cursor
    if cursor and cursor.param and (since := starting_point(job, source, cursor)):
        endpoint = endpoint._replace(params={**endpoint.params, cursor.param: cursors.as_parameter(since)})
    with download_folder(source) as folder:
        files, pages = fetch(endpoint, folder, stop=job.workspace.stopping, note=job.step.note)
        if not has_to_load(job, digest([digest_file(file.path) for file in files])):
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
