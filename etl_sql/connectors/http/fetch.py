"""Downloads a source into a file for the file reader."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from etl_sql.connectors.files.base import DataFile
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.http.client import Client, Reply
from etl_sql.connectors.http.content import JSON, JSON_LINES, expected_extension, extension_of_reply
from etl_sql.connectors.http.failures import Failure, stopped
from etl_sql.connectors.http.pages import PageReader
from etl_sql.connectors.http.paging import Pager
from etl_sql.core.endpoints import HttpSource
from etl_sql.core.errors import FAILED, EtlError, Place

_STOP_CHECK_SECONDS = 0.05


class Fetched(NamedTuple):
    files: list[DataFile]  # one, or none if there are no rows
    pages: int


def fetch(source: HttpSource, folder: Path, *, stop: threading.Event | None = None) -> Fetched:
    """Writes into `folder`, which is this call's alone. Once `stop` is set, it fails promptly."""
    download = _Download(source, folder)
    try:
        return _unless_stopped(lambda: download.run(stop), stop) if stop else download.run(threading.Event())
    except Failure as failure:
        cause, fix = failure.cause, failure.fix
    except OSError as error:
        cause, fix = f"Cannot save the download: {error.strerror}.", "Check that the temporary folder has room."
    page = f"Page {download.pager.number:,}: " if download.pager else ""
    raise EtlError(page + cause, Place(download.address) if download.address else None, fix, FAILED)


class _Download:
    def __init__(self, source: HttpSource, folder: Path) -> None:
        self._source, self._folder = source, folder
        self.address = ""  # the URL without its secrets
        self.pager: Pager | None = None

    def run(self, stop: threading.Event) -> Fetched:
        source = self._source
        self._folder.mkdir(parents=True, exist_ok=True)
        with closing(Client(source, stop)) as client:
            url = client.credentials.first_url
            self.address = url.origin + url.path
            expected = expected_extension(source, url)
            if not source.paging:
                return client.get(url, lambda reply: self._save_reply(reply, extension_of_reply(reply, expected)))
            self.pager = Pager(client, source.paging, source.records)
            return self._save_rows(self.pager.pages())

    def _save_reply(self, reply: Reply, extension: str) -> Fetched:
        if extension == JSON:
            return self._save_rows([PageReader(self._source.records).read(reply).rows])
        if reply.status == 204 or (extension in JSON_LINES and not reply.start):
            return Fetched([], 1)
        file = self._file(extension)
        with file.path.open("wb") as out:
            out.write(reply.start)
            out.writelines(reply.rest)
        return Fetched([file], 1)

    def _save_rows(self, pages: Iterable[list[str]]) -> Fetched:
        """JSON Lines, which DuckDB reads in parallel. The bytes depend on neither envelopes nor page breaks."""
        file, count, has_rows = self._file(".jsonl"), 0, False
        with file.path.open("w", encoding="utf-8", newline="") as out:
            for rows in pages:
                count += 1
                if rows and not has_rows and rows[0].startswith("["):  # The reader would take it for all the rows.
                    raise Failure("Row 1 is not a JSON object.", 'Each row needs names for its values: {"id": 1}.')
                # Valid JSON has line breaks only between its values.
                out.writelines(row.replace("\n", " ").replace("\r", " ") + "\n" for row in rows)
                has_rows |= bool(rows)
        if not has_rows:
            file.path.unlink()
        return Fetched([file] if has_rows else [], count)

    def _file(self, extension: str) -> DataFile:
        shown = self.address if extension_of(self.address) == extension else f"{self.address} as {extension}"
        return DataFile(self._folder / f"download{extension}", shown)


def _unless_stopped(work: Callable[[], Fetched], stop: threading.Event) -> Fetched:
    """An event cannot wake a thread that waits on a socket. So another thread waits, and ends when next it wakes."""
    outcome: Future[Fetched] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="etl-sql download", daemon=True).start()
    while not wait([outcome], _STOP_CHECK_SECONDS).done:
        if stop.is_set():
            raise stopped()
    return outcome.result()
