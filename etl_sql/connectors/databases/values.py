"""DuckDB's types sorted into a few kinds, and SQL for the text that other databases read."""

import re
from typing import NamedTuple

_KINDS = {
    r".*\[\d*\]": "list",
    r"(STRUCT|MAP|UNION|TUPLE)\(.*|VARIANT|JSON": "json",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM": "integer",
    r"DECIMAL.*": "decimal",
    r"FLOAT|DOUBLE": "float",
    r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ.*": "timestamptz",
    r"TIMESTAMP.*": "timestamp",
    r"TIME|TIME_NS": "time",
    r"DATE": "date",
    r"INTERVAL": "interval",
    r"BOOLEAN": "boolean",
    r"BLOB": "blob",
}
NUMBERS = ("integer", "decimal", "float")
MOMENTS = ("date", "timestamp", "timestamptz")


def kind_of(type_name: str) -> str:
    return next((kind for form, kind in _KINDS.items() if re.fullmatch(form, type_name, re.DOTALL | re.I)), "text")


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
        precision, scale = re.findall(r"\d+", self.type)
        return int(precision), int(scale)

    @property
    def element(self) -> "Value":
        """What a lambda over this list receives."""
        return Value(f"item{self.type.count('[')}", self.type[: self.type.rindex("[")])

    def each(self, sql: str) -> str:
        return f"list_transform({self.sql}, lambda {self.element.sql}: {sql})"

    def text(self, utc_mark: str = "+00:00") -> str:
        """Exact, and the same in any time zone."""
        if self.kind == "timestamptz" and not self.type.endswith("_NS"):
            in_utc = f"make_timestamp(epoch_us({self.sql}))::VARCHAR || '{utc_mark}'"
            return f"if(isfinite({self.sql}), {in_utc}, {self.sql}::VARCHAR)"
        return f"to_json({self.sql})::VARCHAR" if self.is_nested else f"{self.sql}::VARCHAR"

    @property
    def is_nested(self) -> bool:
        return self.kind in ("list", "json") and self.type != "JSON"

    def hex(self) -> str:
        return f"hex({self.sql if self.kind == 'blob' else self.text()})"
