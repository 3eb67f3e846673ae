"""Walks the pages of an API. Where rows could be doubled or lost, it fails."""

import hashlib
import re
from collections.abc import Iterator

from etl_sql.connectors.http.client import Client
from etl_sql.connectors.http.document import MISSING, Object, parse
from etl_sql.connectors.http.failures import Failure
from etl_sql.connectors.http.pages import Page, PageReader
from etl_sql.connectors.http.urls import Url, name_of, value_of
from etl_sql.core.endpoints import Paging

MOST_PAGES, MOST_EMPTY_PAGES_IN_A_ROW = 100_000, 1_000
_PAST_THE_END = (404, 416)
_NEXT_KEY = re.compile(r"next[-_.]?(page)?[-_.]?(url|uri|link|href|cursor|token)?$", re.IGNORECASE)
_CHECK_PAGING = "Check `paginate` against the API's manual."


class Pager:
    def __init__(self, client: Client, paging: Paging, records: str | None) -> None:
        self.number = 1  # of the page in hand
        self._client, self._paging, self._read = client, paging, PageReader(records).read
        self._first_url = client.credentials.first_url

    def pages(self) -> Iterator[list[str]]:
        """The rows of each page."""
        seen: dict[bytes, int] = {}
        empty_in_a_row = 0
        for rows in self._counted() if self._paging.kind in ("page", "offset") else self._linked():
            if self.number > MOST_PAGES:
                fix = "Ask for larger pages or fewer rows in `params`, and check that the paging has an end."
                raise Failure(f"There are more than {MOST_PAGES:,} pages, which is the limit.", fix)
            empty_in_a_row = 0 if rows else empty_in_a_row + 1
            if empty_in_a_row > MOST_EMPTY_PAGES_IN_A_ROW:
                cause = f"More than {MOST_EMPTY_PAGES_IN_A_ROW:,} pages in a row are empty, which is the limit."
                raise Failure(cause, _CHECK_PAGING)
            if rows and (earlier := seen.setdefault(_digest("\n".join(rows)), self.number)) != self.number:
                raise Failure(f"The paging is in a loop: these are the same rows as on page {earlier}.", _CHECK_PAGING)
            yield rows
            self.number += 1

    def _linked(self) -> Iterator[list[str]]:
        """Each page names the next, by a URL or a cursor."""
        seen: dict[bytes, int] = {}
        url: Url | None = self._first_url
        while url:
            if (earlier := seen.setdefault(_digest(str(url)), self.number)) != self.number:
                what = "cursor" if self._paging.kind == "cursor" else "URL"
                raise Failure(f"The paging is in a loop: this is the same {what} as for page {earlier}.", _CHECK_PAGING)
            page = self._client.get(url, self._read)
            url = self._after(page)
            yield page.rows

    def _after(self, page: Page) -> Url | None:
        pointer = page.next_link if self._paging.kind == "link_header" else self._pointer(page.envelope)
        if not pointer:
            return None
        if self._paging.kind == "cursor":
            return self._first_url.with_params({self._paging.param: pointer})
        return self._client.credentials.fitted(page.url.follow(pointer))

    def _pointer(self, envelope: Object) -> str | None:
        path = self._paging.path
        value = envelope.at(path)
        if value is MISSING and self.number == 1:
            # A last page may leave the key out, so only a likelier key shows that the path is a mistake.
            for other, leaf in envelope.leaves():
                if leaf and isinstance(leaf, str) and _NEXT_KEY.search(other):
                    cause = f"The reply has no '{path}', but it has '{other}', so there may be more pages."
                    raise Failure(cause, "Correct the path in `paginate`.")
        if value is MISSING or not value:
            return None
        if not isinstance(value, str):
            raise Failure(f"The value at '{path}' is not a URL or a cursor.", "Correct the path in `paginate`.")
        return value

    def _counted(self) -> Iterator[list[str]]:
        """Pages by number or by offset, up to an empty one."""
        position = self._start()
        rows = self._rows_at(position)
        yield rows
        previous: list[str] = []
        while rows:
            last_two_pages, previous = previous + rows, rows
            position += self._step(previous)
            rows = self._rows_after(previous, position)
            if rows and rows == last_two_pages[-len(rows) :] and self._is_clamped(rows, previous, position):
                return
            if rows and rows != previous and rows[0] in previous and _has_id(rows[0]):
                fix = "Check `start`. If rows were added meanwhile, run again, or ask for the oldest first in `params`."
                raise Failure("This page overlaps the one before, so rows would be doubled.", fix)
            if rows:
                yield rows

    def _rows_after(self, previous: list[str], position: int) -> list[str]:
        try:
            return self._rows_at(position)
        except Failure as failure:
            if failure.status not in _PAST_THE_END:
                raise
            if self._look_ahead(position + self._step(previous)):
                cause = f"{failure.cause} A later page has rows, so this is not the end."
                raise Failure(cause, "Run again later.") from None
            return []

    def _is_clamped(self, rows: list[str], previous: list[str], position: int) -> bool:
        """Whether the server answers every request past the end with its last rows."""
        if self.number == 2 and rows == previous:
            cause = f"The paging is in a loop: these are the same rows as on page 1. Is '{self._paging.param}' ignored?"
            fix = "Check the parameter's name and `start` in `paginate`. If there is only one page, remove `paginate`."
            raise Failure(cause, fix)
        return self._look_ahead(position + self._step(rows)) == rows

    def _look_ahead(self, position: int) -> list[str]:
        try:
            return self._rows_at(position)
        except Failure as failure:
            if failure.status not in _PAST_THE_END:
                raise
            return []

    def _rows_at(self, position: int) -> list[str]:
        return self._client.get(self._first_url.with_params({self._paging.param: position}), self._read).rows

    def _step(self, rows: list[str]) -> int:
        return 1 if self._paging.kind == "page" else len(rows)

    def _start(self) -> int:
        if self._paging.start is not None:
            return self._paging.start
        given = [value_of(pair) for pair in self._first_url.query if name_of(pair) == self._paging.param]
        return int(given[0]) if given and given[0].isdecimal() else 1 if self._paging.kind == "page" else 0


def _has_id(row: str) -> bool:
    """Rows without one may well be alike."""
    fields = parse(row)
    return isinstance(fields, Object) and any(key.lower() in ("id", "_id", "uuid") for key in fields)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
