"""Tables and columns, with the attributes and methods that dbt's have."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

from etl_sql.core.errors import EtlError
from etl_sql.project.jinja.rendering import current
from etl_sql.sql.quoting import identifier, in_dialect

EPHEMERAL_PREFIX = "__dbt__cte__"
_PARTS = ("database", "schema", "identifier")
_STRINGS = ("text", "character varying", "character", "varchar")
_FLOATS = ("real", "float", "float4", "float8", "double", "double precision")
_INTEGER = re.compile(r"u?(tiny|small|big|huge)?int(eger|\d)?|(small|big)?serial\d?")
_POSTGRES_PRECISIONS = {"smallint": 16, "integer": 32, "bigint": 64, "real": 24, "double precision": 53}
_USUAL_STRING_SIZE = 256


class TableName(Mapping[str, Any]):
    """What ref(), source() and `this` give. Packages tell one by its being a mapping whose type ends in Relation."""

    def __init__(
        self,
        path: Mapping[str, str | None],
        type: str | None = None,
        text: str | None = None,
        dialect: str = "duckdb",
        is_guess: bool = False,
    ) -> None:
        """`text` is SQL that stands for it, if that is not its name. In a draft, the `path` is only a guess."""
        self.type = type
        self._path = dict(path)
        self._text = text
        self._dialect = dialect
        self._is_guess = is_guess
        self._included = dict.fromkeys(_PARTS, True)
        self._quoted = dict.fromkeys(_PARTS, True)

    @classmethod
    def create(
        cls,
        database: str | None = None,
        schema: str | None = None,
        identifier: str | None = None,
        type: str | None = None,
        quote_policy: Mapping[str, bool] | None = None,
    ) -> "TableName":
        path = {"database": database, "schema": schema, "identifier": identifier}
        return cls(path, type).quote(**quote_policy or {})

    @staticmethod
    def add_ephemeral_prefix(name: str) -> str:
        return EPHEMERAL_PREFIX + name

    @property
    def database(self) -> str | None:
        return self._part("database")

    @property
    def schema(self) -> str | None:
        return self._part("schema")

    @property
    def identifier(self) -> str | None:
        return self._part("identifier")

    name = table = identifier

    @property
    def is_table(self) -> bool:
        return self.type == "table"

    @property
    def is_view(self) -> bool:
        return self.type == "view"

    @property
    def is_cte(self) -> bool:
        self._look()
        return self.type == "cte"

    @property
    def quote_policy(self) -> dict[str, bool]:
        return dict(self._quoted)

    def render(self) -> str:
        return str(self)

    def include(self, **parts: bool | None) -> Self:
        """Returns it with or without its `database`, `schema` and `identifier`."""
        other = self._changed()
        other._included = self._included | {part: wanted for part, wanted in parts.items() if wanted is not None}
        return other

    def quote(self, **parts: bool | None) -> Self:
        other = self._changed()
        other._quoted = self._quoted | {part: wanted for part, wanted in parts.items() if wanted is not None}
        return other

    def replace_path(self, **path: str | None) -> Self:
        other = self._changed()
        other._path = self._path | path
        return other

    def incorporate(self, path: Mapping[str, str | None] | None = None, type: str | None = None) -> Self:
        other = self.replace_path(**path or {})
        other.type = type or self.type
        return other

    def without_identifier(self) -> Self:
        return self.replace_path(identifier=None)

    def information_schema(self, view_name: str | None = None) -> str:
        return ".".join(filter(None, ["information_schema", view_name]))

    def __str__(self) -> str:
        if self._text is not None:
            return self._text
        parts = (
            (str(name), self._quoted[part]) for part in _PARTS if self._included[part] and (name := self._path[part])
        )
        return ".".join(in_dialect(identifier(name), self._dialect) if is_quoted else name for name, is_quoted in parts)

    def __repr__(self) -> str:
        return f"<Relation {self}>"

    def __add__(self, text: str) -> str:
        return str(self) + text

    def __radd__(self, text: str) -> str:
        return text + str(self)

    def __eq__(self, other: object) -> bool:
        self._look()
        return isinstance(other, TableName) and self._path == other._path

    def __hash__(self) -> int:
        return hash(tuple(self._path.values()))

    def __getitem__(self, key: str) -> Any:
        if key == "metadata":
            return {"type": "Relation"}
        if key == "path":
            return {part: self._part(part) for part in _PARTS}
        if key in (*_PARTS, "name", "table", "type"):
            return getattr(self, key)
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(("metadata", "path", "type"))

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def _part(self, part: str) -> str | None:
        self._look()
        return self._path[part]

    def _look(self) -> None:
        if self._is_guess:
            current().guess()

    def _changed(self) -> Self:
        self._look()
        other = copy.copy(self)
        if self._is_guess:
            other._text = None
        return other


class Column:
    def __init__(
        self,
        column: str,
        dtype: str,
        char_size: int | None = None,
        numeric_precision: int | None = None,
        numeric_scale: int | None = None,
    ) -> None:
        self.column = column
        self.name = column
        self.dtype = dtype
        self.char_size = char_size
        self.numeric_precision = numeric_precision
        self.numeric_scale = numeric_scale

    @classmethod
    def of(cls, name: str, type_name: str, dialect: str) -> "Column":
        """Returns a column as the dialect's information_schema describes it."""
        if dialect != "postgres":
            return cls(name, type_name)
        if type_name.endswith("[]"):
            return cls(name, "ARRAY")
        column = cls.from_description(name, type_name)
        if column.dtype in _POSTGRES_PRECISIONS:
            column.numeric_precision = _POSTGRES_PRECISIONS[column.dtype]
            column.numeric_scale = 0 if column.is_integer() else None
        return column

    @classmethod
    def from_description(cls, name: str, raw_data_type: str) -> "Column":
        sizes = re.search(r"\((\d+)(?:,\s*(\d+))?\)", raw_data_type)
        if not sizes:
            return cls(name, raw_data_type)
        dtype = raw_data_type.replace(sizes[0], "")
        if sizes[2]:
            return cls(name, dtype, None, int(sizes[1]), int(sizes[2]))
        return cls(name, dtype, int(sizes[1]) if dtype.lower() in _STRINGS else None)

    @classmethod
    def create(cls, name: str, label_or_dtype: str) -> "Column":
        return cls(name, cls.translate_type(label_or_dtype))

    @staticmethod
    def translate_type(dtype: str) -> str:
        return "TEXT" if dtype.upper() == "STRING" else dtype

    @staticmethod
    def string_type(size: int) -> str:
        return f"character varying({size})"

    @staticmethod
    def numeric_type(dtype: str, precision: int | None, scale: int | None) -> str:
        return dtype if precision is None or scale is None else f"{dtype}({precision},{scale})"

    @property
    def quoted(self) -> str:
        return identifier(self.column)

    @property
    def data_type(self) -> str:
        # PostgreSQL's names are in lower case, and its text has no size unless one was given.
        if self.is_string() and (self.char_size or not self.dtype.islower()):
            return self.string_type(self.string_size())
        if self.is_numeric():
            return self.numeric_type(self.dtype, self.numeric_precision, self.numeric_scale)
        return self.dtype

    def is_string(self) -> bool:
        return self.dtype.lower() in _STRINGS

    def is_numeric(self) -> bool:
        return self.dtype.lower() in ("numeric", "decimal")

    def is_integer(self) -> bool:
        return _INTEGER.fullmatch(self.dtype.lower()) is not None

    def is_float(self) -> bool:
        return self.dtype.lower() in _FLOATS

    def is_number(self) -> bool:
        return self.is_integer() or self.is_numeric() or self.is_float()

    def string_size(self) -> int:
        if not self.is_string():
            raise EtlError(f"The column '{self.name}' is not text, so it has no string_size().")
        return self.char_size or _USUAL_STRING_SIZE

    def can_expand_to(self, other_column: "Column") -> bool:
        return self.is_string() and other_column.is_string() and other_column.string_size() > self.string_size()

    def literal(self, value: object) -> str:
        return f"{value}::{self.data_type}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.dtype))

    def __repr__(self) -> str:
        return f"<Column {self.name} ({self.data_type})>"
