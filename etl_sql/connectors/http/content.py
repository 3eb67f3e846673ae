"""Tells which format a reply is in, as a file extension such as ".csv"."""

import re

from etl_sql.connectors.files.formats import EXTENSIONS, extension_of, format_of
from etl_sql.connectors.http.client import Reply
from etl_sql.connectors.http.failures import Failure
from etl_sql.connectors.http.urls import Url
from etl_sql.core.http_source import HttpSource

JSON = ".json"
JSON_LINES = (".jsonl", ".ndjson")
ZIP = ".zip"
_BY_SUBTYPE = {
    "json": JSON,
    "csv": ".csv",
    "tab-separated-values": ".tsv",
    "ndjson": ".jsonl",
    "jsonl": ".jsonl",
    "jsonlines": ".jsonl",
    "zip": ZIP,
    "zip-compressed": ZIP,
    "parquet": ".parquet",
    "vnd.apache.parquet": ".parquet",
    "vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}
_VAGUE = (".txt", ".dat")  # Files of any format have such names, so the reply's label comes first.
_SET_FORMAT = f"Set `format` to one of: {', '.join(extension[1:] for extension in EXTENSIONS)}."
_LEAD = rb"(?:\xef\xbb\xbf)?\s*"
_HTML_START = re.compile(_LEAD + rb"(?:<[?!][^>]*>\s*)*<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE)


def expected_extension(source: HttpSource, url: Url) -> str | None:
    """What the settings say, before any request."""
    if source.format and not format_of(f".{source.format}"):
        raise Failure(f"'{source.format}' is not a format that can be read.", _SET_FORMAT)
    in_url = _named(url.path)
    if ZIP in (in_url, f".{source.format}"):  # `records` and any other `format` are about the files inside.
        if source.paging:
            raise Failure("`paginate` is for JSON, and this is a .zip file.", "Remove `paginate`.")
        return ZIP
    extension = None if in_url in _VAGUE else in_url
    if source.format:
        extension = _named(f".{source.format}")
    if not source.paging and not source.records:
        return extension
    if extension not in (None, JSON):
        fix = "Remove them, or set `format: json` if the replies are JSON."
        raise Failure(f"`paginate` and `records` are for JSON, and this is a {extension} file.", fix)
    return JSON


def extension_of_reply(reply: Reply, expected: str | None) -> str:
    """Fails where the server sent something else in the data's place."""
    subtype = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower().rpartition("/")[2]
    labelled = _BY_SUBTYPE.get(subtype.removeprefix("x-").rpartition("+")[2])
    if _HTML_START.match(reply.start) or ("html" in subtype and re.match(_LEAD + b"<", reply.start)):
        fix = "It may be a sign-in, error or preview page. Check `auth`, and that `from` is the URL of the data itself."
        raise Failure(f"The reply (status {reply.status}) is an HTML page, not data.", fix)
    looks_like_json = re.match(_LEAD + rb"[\[{]", reply.start)
    if expected and format_of(expected) != "json" and labelled == JSON and looks_like_json:
        fix = "It may be an error message. Check `from` and `auth`, or set `format: json`."
        raise Failure(f"The reply (status {reply.status}) is JSON, not a {expected} file.", fix)
    attachment = re.search(r'filename\*?="?([^";]+)', reply.headers.get("Content-Disposition", ""))
    named = _named(attachment[1] if attachment else "") or _named(reply.url.path)
    extension = expected or labelled or named
    # A workbook is a zip too, and servers label an archive by what is in it.
    if not expected and reply.start.startswith(b"PK") and named in (ZIP, ".xlsx"):
        extension = named
    if not extension and not looks_like_json and reply.status != 204:
        raise Failure(f"Neither the URL nor the reply (status {reply.status}) says what format this is.", _SET_FORMAT)
    return extension or JSON


def _named(name: str) -> str | None:
    if "." not in name or not format_of(name):
        return None
    return JSON if extension_of(name) == ".geojson" else extension_of(name)
