"""Where rows come from and go to, with every template filled in. These can hold secrets, so none is ever stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Paging(NamedTuple):
    kind: str  # next_url, link_header, page, offset or cursor
    path: str = ""  # dotted, to the next URL or the cursor in a reply
    param: str = ""  # the query parameter that carries the page, the offset or the cursor
    start: int | None = None  # the first page (1) or offset (0)


class FileSource(NamedTuple):
    pattern: str  # a path or a glob, relative to the project


class HttpSource(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}
    params: Mapping[str, Any] = {}
    basic_auth: tuple[str, str] | None = None
    bearer_token: str | None = None
    records: str | None = None
    paging: Paging | None = None
    format: str | None = None  # an extension such as "csv", where neither the URL nor the reply tells
    timeout: float = 60
    retries: int | None = None
    # These tell where the rows end, and not which are asked for, so a change to them does not start a source afresh.
    more_path: str | None = None  # `while`: dotted, to a value that is true while there is a next page
    is_first_page_only: bool = False
    ignored_signs: tuple[str, ...] = ()  # paths in a reply, or names of headers


class DatabaseSource(NamedTuple):
    url: str  # a SQLite path in it is absolute
    table: str | None = None  # perhaps schema.table
    query: str | None = None


class Since(NamedTuple):
    """Only rows whose `column` is at least `value`, or is NULL."""

    column: str
    value: str  # as DuckDB spells it
    type: str  # DuckDB's name for the value's type


class FileDestination(NamedTuple):
    path: Path
    table: str  # in a .duckdb file, or the sheet in a workbook
    key: str | None = None  # with `value`: write one JSON object
    value: str | None = None
    formulas: str | None = None  # keep or escape: what becomes of text in a CSV that a spreadsheet would run

    @property
    def file(self) -> Path:
        return self.path


class DatabaseDestination(NamedTuple):
    url: str  # a SQLite path in it is absolute
    table: str  # perhaps schema.table
    mode: str = "replace"  # or append, or upsert
    primary_key: tuple[str, ...] = ()
    is_cumulative: bool = False  # the rows include those of earlier runs, which `append` must not send again

    @property
    def file(self) -> Path | None:
        return sqlite_file(self.url)


def sqlite_file(url: str) -> Path | None:
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:///") else None


Endpoint = FileSource | HttpSource | DatabaseSource
Destination = FileDestination | DatabaseDestination
