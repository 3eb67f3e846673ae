"""What an engine hands back."""

from typing import NamedTuple

from etl_sql.nodes import Relation


class Stored(NamedTuple):
    """An entry of the database's catalog."""

    relation: Relation
    type: str  # as DROP spells it: TABLE, VIEW, MACRO, MACRO TABLE
    comment: str | None
