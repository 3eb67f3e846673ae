"""Keeps numbered pages whole while rows are added or deleted, which moves the others from one page to the next."""

from collections.abc import Callable, Collection

from etl_sql.connectors.http.failures import ON_PURPOSE, Failure
from etl_sql.connectors.http.pages import Page
from etl_sql.connectors.json_text import parse

_ID_KEYS = ("id", "_id", "uuid")
_MOST_ROWS_REMEMBERED = 250_000
_USE_A_FIXED_ORDER = (
    "Run again. If the API can, ask for a fixed order with the oldest first in `params`, or use a cursor."
)


class Seams:
    """Joins each page to the one before."""

    def __init__(self, read_again: Callable[[Page], Page], ignored: Collection[str]) -> None:
        self._read_again = read_again
        self._rows_may_repeat = "id" in ignored
        self._seen: set[int] = set()  # hashes of rows

    def joined(self, previous: Page, page: Page, received: int) -> list[bytes]:
        """The rows that follow `previous`: without any that it had, and with any that have slipped back into it."""
        change = _change_in_total(previous, page, received)
        if change < 0:
            rows = self._slipped(previous, page) + page.rows
        else:
            rows = page.rows[self._pushed(previous, page, has_grown=change > 0) :]
        self._require_new(previous, rows)
        return rows

    def _slipped(self, previous: Page, page: Page) -> list[bytes]:
        """The rows that a deletion has moved to the page before, which had been read by then."""
        again = self._read_again(previous).rows
        if again == previous.rows:
            return []
        known = set(map(_identity, previous.rows))
        places = [at for at, row in enumerate(again) if _identity(row) in known]
        if places and len(known) == len(previous.rows):
            coming = set(map(_identity, page.rows))
            slipped = [row for row in again[places[-1] + 1 :] if _identity(row) not in coming]
            # A row with no id could be one that has been read already, and has changed since.
            if all(map(_id_of, slipped)):
                return slipped
        raise Failure("Rows were deleted during the paging, so others may have been passed over.", _USE_A_FIXED_ORDER)

    def _pushed(self, previous: Page, page: Page, has_grown: bool) -> int:
        """How many rows at the start of the page have been pushed over from the page before, by new rows."""
        if not page.rows or not (has_grown or (page.rows[0] in previous.rows and _id_of(page.rows[0]))):
            return 0
        before = list(map(_identity, previous.rows))
        after = list(map(_identity, page.rows))
        overlaps = [count for count in range(1, len(before)) if before[-count:] == after[:count]]
        if not overlaps:
            return 0
        again = list(map(_identity, self._read_again(previous).rows))
        if again == before:
            return 0
        if len(overlaps) == 1 and again and again[-1] in before[: -overlaps[0]]:
            return overlaps[0]
        raise _doubled()

    def _require_new(self, previous: Page, rows: list[bytes]) -> None:
        """Fails on a row that came before: where an order is not fixed, each row that is doubled hides another."""
        if len(self._seen) > _MOST_ROWS_REMEMBERED:
            self._seen.clear()
        self._seen.update(map(hash, previous.rows))
        if self._rows_may_repeat or self._seen.isdisjoint(map(hash, rows)):
            return
        # Rows with no id may well be alike.
        if _id_of(next(row for row in rows if hash(row) in self._seen)):
            raise _doubled()


def _doubled() -> Failure:
    cause = "This page overlaps an earlier one, so rows would be doubled."
    return Failure(cause, f"Check `start` in `paginate`. {_USE_A_FIXED_ORDER}\n{ON_PURPOSE}")


def _change_in_total(previous: Page, page: Page, received: int) -> int:
    """By how many rows the whole has grown between two pages. A count of one page's own rows does not tell."""
    for name, before in previous.signs.row_totals.items():
        after = page.signs.row_totals.get(name, before)
        has_shrunk = after < before and received < before
        has_grown = after > before and received <= before and after != len(page.rows)
        if has_shrunk or has_grown:
            return after - before
    return 0


def _id_of(row: bytes) -> bytes | None:
    for key, value in parse(row).members.items():
        if key.lower() in _ID_KEYS and not value.is_null:
            return value.text
    return None


def _identity(row: bytes) -> bytes:
    return _id_of(row) or row
