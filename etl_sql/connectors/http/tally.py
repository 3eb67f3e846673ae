"""Counts the rows and pages received, and holds them against the totals that the server gave."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal

from etl_sql.connectors.http.pages import Page
from etl_sql.connectors.http.urls import plain_name
from etl_sql.core.errors import counted

_AMOUNT = re.compile(
    r".*(amount|price|total|cost|balance|revenue|sales|spend|fee|cents|sum|count|quantity|qty|hours).*"
)
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")


class Tally:
    def __init__(self) -> None:
        self.rows = 0
        self.pages = 0
        self.skipped_rows = 0  # by settings that start after the first page
        self.skipped_pages = 0
        self.last_filled: Page | None = None
        # A total moves as rows come and go during the paging, so the least that it has been must be met.
        self._row_totals: dict[str, int] = {}
        self._page_totals: dict[str, int] = {}

    def add(self, page: Page, rows: int) -> None:
        for least, totals in ((self._row_totals, page.signs.row_totals), (self._page_totals, page.signs.page_totals)):
            for name, total in totals.items():
                # Past the end, some servers give a total of 0.
                if page.rows or total or name not in least:
                    least[name] = min(total, least.get(name, total))
        self.rows += rows
        if page.rows:
            self.last_filled = page

    def is_met_by(self, page: Page) -> bool:
        """Whether this page gives a total of just the rows that have been received."""
        return self.rows + self.skipped_rows in page.signs.sure_row_totals()

    def is_complete(self) -> bool:
        """Whether the server has given a total of rows or of pages, and all of them have been received."""
        if self.last_filled is None or self.expects_more():
            return False
        return bool(self._page_totals) or self.is_met_by(self.last_filled)

    def expects_more(self) -> bool:
        rows_are_short = any(total > self.rows + self.skipped_rows for total in self._row_totals.values())
        return rows_are_short or any(total > self.pages + self.skipped_pages for total in self._page_totals.values())

    def shortfall(self, saved_rows: Callable[[], Iterable[bytes]]) -> str | None:
        """Says which total has not been met, if any."""
        for name, total in self._row_totals.items():
            if total > self.rows + self.skipped_rows and not self._is_an_amount(name, saved_rows):
                return f"'{name}' is {total:,}, but the server gave {counted(self.rows, 'row')}"
        for name, total in self._page_totals.items():
            if total > self.pages + self.skipped_pages:
                return f"'{name}' is {total:,}, but the server gave {counted(self.pages, 'page')}"
        return None

    def _is_an_amount(self, name: str, saved_rows: Callable[[], Iterable[bytes]]) -> bool:
        """Whether a total is the sum of a column, over one page or all of them."""
        page = self.last_filled
        if page is None or name not in page.signs.possible_sums:
            return False
        total = page.signs.row_totals[name]
        return total in _sums(page.rows) or total in _sums(saved_rows())


def _sums(rows: Iterable[bytes]) -> list[Decimal]:
    """The sum of each column that is named like an amount, alone and multiplied by the row's quantity."""
    sums: dict[tuple[str, bool], Decimal] = defaultdict(Decimal)
    for row in rows:
        fields = json.loads(row, parse_int=str, parse_float=str)
        if not isinstance(fields, dict):
            return []
        amounts = {
            plain_name(key): Decimal(value)
            for key, value in fields.items()
            if isinstance(value, str) and _NUMBER.fullmatch(value) and _AMOUNT.fullmatch(plain_name(key))
        }
        quantity = amounts.get("quantity", amounts.get("qty", 1))
        for name, amount in amounts.items():
            sums[name, False] += amount
            sums[name, True] += amount * quantity
    return list(sums.values())
