"""How a table that keeps its rows takes in a batch."""

from typing import NamedTuple


class History(NamedTuple):
    on_schema_change: str | None = None
