"""What an engine hands back."""

from collections.abc import Iterator
from typing import NamedTuple

from etl_sql.nodes import Relation


class Stored(NamedTuple):
    """An entry of the database's catalog."""

    relation: Relation
    type: str  # as DROP spells it: TABLE, VIEW, MACRO, MACRO TABLE
    comment: str | None


class Rows(NamedTuple):
    """A result with every value as the engine's own text, so that none is changed on the way."""

    columns: list[str]
    types: list[str]
    values: Iterator[tuple[str | None, ...]]
