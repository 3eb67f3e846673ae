"""The kinds of thing that Jinja is asked to render."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from etl_sql.core.errors import Place
from etl_sql.core.text import TextFile


class Text(NamedTuple):
    """A file's SQL, or SQL that stands in a setting at some `place`."""

    file: TextFile
    inline_at: Place | None = None

    @property
    def is_inline(self) -> bool:
        return self.inline_at is not None

    @property
    def place(self) -> Place:
        return self.inline_at or Place(self.file.name)

    @property
    def content(self) -> str:
        return self.file.text


class Setting(NamedTuple):
    text: str
    place: Place

    @property
    def content(self) -> str:
        return self.text


class Call(NamedTuple):
    """A call of a macro that gives a name, such as generate_schema_name."""

    macro: str
    arguments: tuple[Any, ...]
    place: Place

    @property
    def content(self) -> str:
        return f"{self.macro}{self.arguments!r}"


class GenericTest(NamedTuple):
    name: str
    table: str  # a mark
    column: str | None
    arguments: Mapping[str, Any]
    place: Place

    @property
    def content(self) -> str:
        package, _, name = self.name.rpartition(".")
        return f"{package} test_{name} get_where_subquery {self.table} {self.column!r} {self.arguments!r}"


Work = Text | Setting | Call | GenericTest
