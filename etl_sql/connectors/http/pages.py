"""Reads one JSON reply: its rows, and what it says about the others."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from etl_sql.connectors import json_rows
from etl_sql.connectors.http.client import Reply
from etl_sql.connectors.http.content import JSON, extension_of_reply
from etl_sql.connectors.http.credentials import Credentials
from etl_sql.connectors.http.explanations import explanation
from etl_sql.connectors.http.failures import ON_PURPOSE, Failure, Transient, cut_short
from etl_sql.connectors.http.headers import next_link
from etl_sql.connectors.http.signs import Signs, read_signs
from etl_sql.connectors.http.urls import Url, value_of
from etl_sql.connectors.json_rows import WHOLE, NoRows, Rows, listed
from etl_sql.connectors.json_text import Value, parse
from etl_sql.core.endpoints import HttpSource

_ERROR_KEYS = ("errors", "error", "errorMessages", "error_message")
_NO_ERROR = ("none", "false", "", "0", "ok")
_SUCCESS_KEYS = ("ok", "success")
_BACKWARDS = re.compile(r"prev|before|start_?cursor", re.IGNORECASE)
_NO_CONTENT = parse(b"null")


class Page(NamedTuple):
    url: Url
    rows: list[bytes]  # as sent
    rows_path: str
    document: Value
    next_link: str | None  # from the Link header
    signs: Signs


class PageReader:
    def __init__(self, source: HttpSource, credentials: Credentials) -> None:
        self._records = source.records  # once it is inferred, later pages are held to it
        self._ignored = source.ignored_signs
        self._is_backwards = source.paging is not None and _BACKWARDS.search(source.paging.path) is not None
        self._credentials = credentials
        self._header: tuple[str, ...] | None = None  # of rows that are arrays
        self.remark = ""  # about an error that came beside rows

    def read(self, reply: Reply) -> Page:
        extension_of_reply(reply, JSON)
        link = next_link(reply.headers)
        if reply.status == 204:
            return Page(reply.url, [], WHOLE, _NO_CONTENT, link, read_signs(reply.url, reply.headers, self._ignored))
        document = _document(reply)
        try:
            rows = json_rows.find(document, self._records, may_be_one_row=False)
            texts = rows.texts()
        except NoRows as error:
            self._require_no_error(reply, document, has_rows=False)
            raise Failure(f"The reply (status {reply.status}) {error.cause}", _fix_for(error)) from None
        has_data = _has_data(document, rows, texts)
        if rows.path != WHOLE or not has_data:  # Otherwise the keys are a row's own.
            self._require_no_error(reply, document, has_data)
        self._hold_to_the_first(rows)
        signs = read_signs(reply.url, reply.headers, self._ignored, (document, rows))
        if self._is_backwards:
            signs = signs.going_backwards()
        if signs.partial:
            cause = f"The reply says by '{signs.partial[0]}' that the server left rows out."
            raise Failure(cause, "Run again later, or ask for fewer rows in `params`.")
        return Page(reply.url, texts, rows.path, document, link, signs)

    def _hold_to_the_first(self, rows: Rows) -> None:
        if rows.path != WHOLE:
            self._records = rows.path
        if rows.header and self._header and set(rows.header) != set(self._header):
            cause = "The rows are arrays, and this page does not start with the header that the first page has."
            raise Failure(cause, "Ask for rows that are objects, or for all of them in one reply.")
        self._header = self._header or rows.header

    def _require_no_error(self, reply: Reply, document: Value, has_rows: bool) -> None:
        """Fails if a reply with a good status reports an error in the place of data."""
        for key in _reports_of_errors(document, reply.url, has_rows):
            if key in self._ignored:
                continue
            value = document.members[key]
            has_message = key in _ERROR_KEYS and value.scalar is not True
            said = explanation(value.text if has_message else document.text, self._credentials.secrets)
            # In GraphQL, an error with a path has put null in the place of the data there.
            has_nulled_data = any("path" in error.members for error in value.items())
            if has_rows and not has_nulled_data and key not in _SUCCESS_KEYS:
                self.remark = self.remark or f"beside its rows, the reply has '{key}': {said}"
                continue
            cause = f"The reply (status {reply.status}) reports a failure by '{key}'."
            failure = Failure(cause, f"Check `from`, `auth` and `params`, or run again later.\n{ON_PURPOSE}")
            failure.explanation = said
            raise failure


def _has_data(document: Value, rows: Rows, texts: list[bytes]) -> bool:
    if rows.path == WHOLE and "data" in document.members:
        return not document.members["data"].is_null
    if rows.value.is_object:
        return not all(member.is_null for member in rows.value.members.values())
    return bool(texts)


def _reports_of_errors(document: Value, url: Url, has_rows: bool) -> Iterator[str]:
    """Yields the keys by which a reply says that something went wrong, first those that may say what."""
    for key, value in document.members.items():
        if key in _ERROR_KEYS and (value.members or value.length or str(value.scalar).lower() not in _NO_ERROR):
            yield key
    for key, value in document.members.items():
        if key in _SUCCESS_KEYS and value.scalar is False:
            yield key
    status = str(document.members["status"].scalar) if "status" in document.members else ""
    # A status may also repeat a filter of the request.
    if not has_rows and status.lower() in ("error", "fail", "failed") and status not in map(value_of, url.query):
        yield "status"


def _fix_for(error: NoRows) -> str:
    if paths := [path for path in error.choices if path != WHOLE]:
        return f"Set `records` to one of: {listed(paths)}."
    if error.choices:
        return f'It may be an error message. If it is itself the one row, set `records: "."`. {error.fix}'
    return error.fix


def _document(reply: Reply) -> Value:
    body = b"".join([reply.start, *reply.rest])
    try:
        return parse(_text(body, reply).encode())
    except UnicodeError:
        failure = Failure(f"The reply (status {reply.status}) is not UTF-8 text.", "If it is not JSON, set `format`.")
    except json.JSONDecodeError as error:
        place = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        cause = f"The reply (status {reply.status}) is not valid JSON: {place}."
        if error.msg == "Extra data":
            raise Failure(cause, "If it has an object on each line, set `format: jsonl`.") from None
        if error.pos == len(error.doc) or error.msg.startswith("Unterminated"):
            raise Transient(f"The JSON in the reply (status {reply.status}) is cut short.", cut_short().fix) from None
        failure = Failure(cause, "Check `from`. If the data is not JSON, set `format`.")
    raise failure if reply.has_marked_end else Transient(failure.cause, failure.fix)


def _text(body: bytes, reply: Reply) -> str:
    try:
        return body.decode(json.detect_encoding(body))
    except UnicodeError:
        # The label comes second, because many servers call UTF-8 something else.
        if charset := re.search(r'charset="?([-\w]+)', reply.headers.get("Content-Type", ""), re.IGNORECASE):
            with suppress(LookupError):
                return body.decode(charset[1])
        raise
