"""A typed DuckDB expression, and SQL for the text that other databases read it as."""

from typing import NamedTuple

from etl_sql.core.type_names import digits_of, element_of, is_nested, kind_of
from etl_sql.sql.json_values import json_text


class Value(NamedTuple):
    """A DuckDB expression and its type."""

    sql: str
    type: str

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    @property
    def digits(self) -> tuple[int, int]:
        """A decimal's precision and scale."""
        return digits_of(self.type)

    @property
    def element(self) -> "Value":
        """What a lambda over this list receives."""
        return Value(f"item{self.type.count('[')}", element_of(self.type))

    def each(self, sql: str) -> str:
        return f"list_transform({self.sql}, lambda {self.element.sql}: {sql})"

    def text(self, utc_mark: str = "+00:00") -> str:
        """Exact, and the same in any time zone."""
        if self.kind == "timestamptz" and not self.type.endswith("_NS"):
            in_utc = f"make_timestamp(epoch_us({self.sql}))::VARCHAR || '{utc_mark}'"
            return f"if(isfinite({self.sql}), {in_utc}, {self.sql}::VARCHAR)"
        return json_text(self.sql, self.type) if self.is_nested else f"{self.sql}::VARCHAR"

    @property
    def is_nested(self) -> bool:
        return is_nested(self.type)

    def hex(self) -> str:
        return f"hex({self.sql if self.kind == 'blob' else self.text()})"
