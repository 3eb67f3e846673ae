"""Reads where a source's rows come from."""

import re
from collections.abc import Callable, Collection
from typing import Any

from etl_sql.connectors.files.formats import EXTENSIONS, format_of
from etl_sql.core.endpoints import Endpoint, FileSource
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Cursor
from etl_sql.core.secrets import is_credential, without_password
from etl_sql.project.bucket_settings import BUCKET_URL, read_bucket_source
from etl_sql.project.database_settings import read_database_source
from etl_sql.project.definitions.tables import FILE
from etl_sql.project.definitions.transfers import BUCKET, CURSOR, DATABASE, ENDPOINT, HTTP, INCREMENTAL, LOCAL
from etl_sql.project.http_settings import read_http_source
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.transfers import DATABASE_URL, deferred, refuse_keys
from etl_sql.project.yaml_file import Section

ASKING_KEYS = (
    "from",
    "params",
    "records",
    "method",
    "body",
    "for_each",
    *DATABASE,
)  # They say which rows are wanted.
# How a file is laid out. The other settings for files also bear on a database's text that is given a type.
_LAYOUT_KEYS = (
    "delimiter",
    "doubtful_rows",
    "encoding",
    "header",
    "quote",
    "sheet",
    "skip_footer",
    "skip_rows",
    "skip_rows_with",
    "trim",
)
_LOOKBACK = re.compile(r"[\d.]+|(\d+ (second|minute|hour|day|week|month|year)s? ?)+", re.IGNORECASE)


def allow_source_keys(section: Section, common: Collection[str]) -> None:
    """Reports unknown settings, and lists only those of the source's own kind. `common` are for every kind."""
    location = str(section.data.get("from", ""))
    file_keys = set(FILE)
    own = {*common, "from"}
    if DATABASE_URL.match(location) or any(key in section for key in DATABASE):
        own = (own - file_keys - {"file_column"}) | {*DATABASE, "incremental", "column_types", "date_format"}
        if DATABASE_URL.match(location) or location.startswith("{"):
            refuse_keys(section, _LAYOUT_KEYS, "a database")
    elif location.lower().startswith(("http://", "https://")) or any(key in section for key in set(HTTP) - file_keys):
        own |= {*HTTP, "incremental", "for_each"}
    elif location.startswith("{"):  # Only the environment tells its kind.
        own |= {*ENDPOINT, "incremental", *LOCAL}
    else:
        own |= {"incremental", *LOCAL, *BUCKET}
    # A setting of another kind has a message of its own.
    known = {*common, *ENDPOINT, "incremental", *LOCAL}
    section.replacing({key: value for key, value in section.data.items() if key not in known}).allow(
        own, ("description",)
    )


def data_name(name: str, section: Section) -> str:
    """Returns the name under which the state knows a source's data."""
    # Stored names were made of these settings, so any other counts only where it is set.
    always = ("from", "params", "records", "table", "query")
    return digest(name, [repr(section.data.get(key)) for key in ASKING_KEYS if key in always or key in section])[:12]


def request_digest(section: Section, settings: Settings) -> str:
    """Returns a digest of what a source asks for, which is the same whatever the environment holds."""
    headers = section.data.get("headers")
    if isinstance(headers, dict):
        headers = {name: value for name, value in headers.items() if not is_credential(name, str(value))}
    others = [section.data.get(key) for key in (*ASKING_KEYS[1:], "paginate", "format", "incremental")]
    written = repr([without_password(str(section.data.get("from"))), headers, others])
    names = re.findall(r"""\bvar\(\W*(\w+)""", written)
    return digest(written, [repr(settings.names["vars"].get(name)) for name in names])


def read_endpoint(section: Section, settings: Settings, templates: Templates) -> Callable[[], Endpoint]:
    own = section.replacing(
        {
            key: value
            for key, value in section.data.items()
            if key in (*ENDPOINT, "records", "incremental", "file_column", *LOCAL)
        }
    )
    if "for_each" in own:  # Its template is that of a query, which is rendered with the models.
        own = own.replacing({**own.data, "for_each": True})
    return deferred(own, templates, lambda filled: _endpoint(filled, settings))


def read_incremental(section: Section) -> dict[str, Any]:
    """The fields of a source that fetches only what is new."""
    section.allow(INCREMENTAL)
    if not (key := section.texts("unique_key")):
        section.complain(
            None, "'unique_key' is missing.", "Without it, a row that is fetched twice would be stored twice."
        )
    if not _LOOKBACK.fullmatch(section.get("lookback", str) or "0"):
        section.complain("lookback", "'lookback' must be a number or a length of time.", "For example: 100, or 2 days.")
    cursor = Cursor(
        column=section.get("cursor", str) or "",
        lookback=section.get("lookback", str),
        param=section.get("param", str) or section.get("body", str),
        deletes=section.choice("deletes", CURSOR["deletes"].choices),
    )
    return {"materialized": "incremental", "unique_key": key, "cursor": cursor if cursor.column else None}


def _endpoint(section: Section, settings: Settings) -> Endpoint:
    location = section.get("from", str, required=True) or ""
    settings.secrets.add_url(location)
    if section.get("in_place", bool):
        refused = ("incremental", "file_column", "quiet_seconds", *BUCKET)
        refuse_keys(section, refused, "files that a cluster reads in place")
        return FileSource(location)
    if "://" in location and not location.lower().startswith("sftp://"):
        refuse_keys(section, ("quiet_seconds",), "anything but local files and SFTP")
    if (
        "incremental" in section
        and (DATABASE_URL.match(location) or location.lower().startswith("http"))
        and "://" in location
    ):
        section.section("incremental").get("cursor", str, required=True)
    if DATABASE_URL.match(location):
        refuse_keys(section, (*HTTP, *BUCKET, "for_each", "file_column"), "a database")
        refuse_keys(section.section("incremental"), ("param", "body", "template"), "a database")
        return read_database_source(location, section, settings.root)
    if location.lower().startswith(("http://", "https://")):
        refuse_keys(section, (*DATABASE, *BUCKET), "a URL")
        if "incremental" in section:
            incremental = section.section("incremental")
            if incremental.data.get("deletes") == "remove":
                incremental.complain("deletes", "An API does not tell which rows were deleted.", "Remove this setting.")
        return read_http_source(location, section, settings)
    is_in_bucket = BUCKET_URL.match(location)
    if "://" in location and not is_in_bucket:
        section.complain(
            "from",
            f"'{location.partition('://')[0]}://' is not a kind of source.",
            "Use a path, s3://, gs://, az://, sftp://, https://, postgresql://, mysql:// or sqlite:///.",
        )
    elif location and not (format_of(location) or "format" in section or location.endswith(("*", "]", "?"))):
        section.complain(
            "from",
            "This name does not tell what format the file is in.",
            f"Set `format`. For a folder, add /*.csv. These names tell: {', '.join(EXTENSIONS)}.",
        )
    refuse_keys(section, (*(key for key in HTTP if key != "format"), *DATABASE, "for_each"), "a file")
    refuse_keys(section.section("incremental"), CURSOR, "files, which are told apart by their contents")
    if is_in_bucket:
        return read_bucket_source(location, section, settings)
    refuse_keys(section, BUCKET, "a local file")
    return FileSource(location)
