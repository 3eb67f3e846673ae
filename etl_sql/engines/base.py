"""What an engine hands back."""

from collections.abc import Iterator
from typing import NamedTuple

from etl_sql.errors import FAILED, EtlError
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


class SqlError(EtlError):
    def __init__(
        self,
        cause: str,
        statement: str,
        offset: int | None,
        missing_table: str | None = None,
        is_about_values: bool = False,
    ) -> None:
        super().__init__(cause, exit_code=FAILED)
        self.statement, self.offset, self.missing_table = statement, offset, missing_table
        self.is_about_values = is_about_values
