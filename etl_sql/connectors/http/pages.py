"""Finds the rows in a JSON reply."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from etl_sql.connectors.http.client import Reply
from etl_sql.connectors.http.content import JSON, extension_of_reply
from etl_sql.connectors.http.document import MISSING, Object, parse
from etl_sql.connectors.http.failures import Failure, Transient, cut_short
from etl_sql.connectors.http.headers import next_link
from etl_sql.connectors.http.urls import Url
from etl_sql.connectors.json_text import USUAL_ROWS_KEYS

_MOST_KEYS_SHOWN = 10


class Page(NamedTuple):
    url: Url
    rows: list[str]  # as sent
    envelope: Object
    next_link: str | None  # from the Link header


class PageReader:
    def __init__(self, records: str | None) -> None:
        self._records = records  # once it is inferred, later pages are held to it

    def read(self, reply: Reply) -> Page:
        extension_of_reply(reply, JSON)
        if reply.status == 204:
            return Page(reply.url, [], Object(), next_link(reply.headers))
        document = _document(reply)
        envelope = document if isinstance(document, Object) else Object()
        return Page(reply.url, self._rows(document, reply.status), envelope, next_link(reply.headers))

    def _rows(self, document: Any, status: int) -> list[str]:
        if isinstance(document, list) and self._records in (None, "."):
            return document
        if not isinstance(document, Object):
            if isinstance(document, list):
                raise Failure(
                    f"The reply (status {status}) is an array, with no '{self._records}'.", "Remove `records`."
                )
            raise Failure(f"The reply (status {status}) is a single value, not rows.", "Check `from` and `params`.")
        self._records = self._records or _inferred_records(document, status)
        rows = document if self._records == "." else document.at(self._records)
        if rows is None or isinstance(rows, list):
            return rows or []
        if isinstance(rows, Object):
            return [rows.text] if rows else []
        cause = f"has no '{self._records}'" if rows is MISSING else f"has a single value at '{self._records}', not rows"
        fix = f"It may be an error message: check `records`, `auth` and `params`. {_keys_of(document)}"
        raise Failure(f"The reply (status {status}) {cause}.", fix)


def _document(reply: Reply) -> Any:
    body = b"".join([reply.start, *reply.rest])
    try:
        return parse(_text(body, reply))
    except RecursionError:
        raise Failure(f"The reply (status {reply.status}) is nested too deep.", "Ask for fewer fields.") from None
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


def _inferred_records(document: Object, status: int) -> str:
    lists = [path for path, value in document.leaves() if isinstance(value, list)]
    usual = ["records"] if "records" in lists else [key for key in USUAL_ROWS_KEYS if key in lists]
    if not lists:
        usual = [key for key in USUAL_ROWS_KEYS if document.at(key) is None]
    if len(usual) == 1:
        return usual[0]
    if lists:
        fix = f"Set `records` to one of: {_listed(lists)}."
    else:
        fix = f'It may be an error message. If it is itself the one row, set `records: "."`. {_keys_of(document)}'
    raise Failure(f"The reply (status {status}) is one JSON object, and it is not clear where its rows are.", fix)


def _keys_of(document: Object) -> str:
    return f"Its keys are: {_listed(path for path, _ in document.leaves()) or _listed(document) or 'none'}."


def _listed(paths: Iterable[str]) -> str:
    return ", ".join([path[:60] for path in paths if path.isprintable()][:_MOST_KEYS_SHOWN])
