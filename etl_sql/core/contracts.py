"""What a model's YAML promises about its columns."""

from typing import NamedTuple

from etl_sql.core.errors import EtlError


class PromisedColumn(NamedTuple):
    name: str
    data_type: str  # as it was written
    is_quoted: bool = False  # If not, PostgreSQL has its name in lower case.


class Constraint(NamedTuple):
    type: str  # not_null, unique, primary_key or check
    columns: tuple[str, ...] = ()
    expression: str = ""  # of a check
    name: str | None = None

    def __str__(self) -> str:
        rule = f"{self.type} ({self.expression or ', '.join(self.columns)})"
        return f"{self.name}, {rule}," if self.name else rule


class Contract(NamedTuple):
    columns: tuple[PromisedColumn, ...]
    constraints: tuple[Constraint, ...] = ()
    is_of_view: bool = False  # Only the names and types are checked, and the columns stay as the SQL has them.
    refusal: EtlError | None = None  # why it cannot be enforced
