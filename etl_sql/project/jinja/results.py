"""The result of a query, in the shape of the table that dbt's run_query() gives."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NoReturn

from etl_sql.core.queries import Answer
from etl_sql.project.jinja.rendering import unsupported_attribute


class Named(Sequence[Any]):
    """Values that can be picked by position or by name: a row's cells, or a table's columns."""

    def __init__(self, values: Sequence[Any], names: Sequence[str] = ()) -> None:
        self._values = tuple(values)
        self._names = tuple(names)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._values[key]
        if key not in self._names:
            raise KeyError(key)
        return self._values[self._names.index(key)]

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._values == tuple(other)

    def __hash__(self) -> int:
        return hash(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def keys(self) -> tuple[str, ...]:
        return self._names

    def values(self) -> tuple[Any, ...]:
        return self._values

    def items(self) -> tuple[tuple[str, Any], ...]:
        return tuple(zip(self._names, self._values, strict=False))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._names else default

    def dict(self) -> dict[str, Any]:
        return dict(self.items())


class ResultColumn(Named):
    def __init__(self, name: str, values: Sequence[Any]) -> None:
        super().__init__(values)
        self.name = name

    def __getattr__(self, name: str) -> NoReturn:
        unsupported_attribute("a result's column", name)

    def values_distinct(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self._values))

    def values_without_nulls(self) -> tuple[Any, ...]:
        return tuple(value for value in self._values if value is not None)


class ResultTable(Named):
    def __init__(self, answer: Answer) -> None:
        names = answer.columns
        super().__init__([Named(list(map(_as_dbt_has_it, row)), names) for row in answer.rows])
        self.column_names = tuple(names)
        self.rows = Named(self._values)
        self.columns = Named([ResultColumn(name, [row[at] for row in self]) for at, name in enumerate(names)], names)

    def rename(self, column_names: Mapping[str, str] | Iterable[str] | None = None) -> "ResultTable":
        if column_names is None:
            return self
        if isinstance(column_names, Mapping):
            column_names = [column_names.get(name, name) for name in self.column_names]
        return ResultTable(Answer(list(column_names), list(self)))

    def select(self, key: str | Iterable[str]) -> "ResultTable":
        names = _names_in(key)
        return ResultTable(Answer(names, [tuple(row[name] for name in names) for row in self]))

    def exclude(self, key: str | Iterable[str]) -> "ResultTable":
        unwanted = _names_in(key)
        return self.select(name for name in self.column_names if name not in unwanted)

    def limit(self, count: int) -> "ResultTable":
        return ResultTable(Answer(list(self.column_names), list(self)[:count]))

    def __getattr__(self, name: str) -> NoReturn:
        unsupported_attribute("a query's result", name)

    def print_table(self, *_: Any, **__: Any) -> str:
        """Prints nothing, like log()."""
        return ""

    print_csv = print_json = print_structure = print_table


def _names_in(key: str | Iterable[str]) -> list[str]:
    return [key] if isinstance(key, str) else list(key)


def _as_dbt_has_it(value: Any) -> Any:
    if isinstance(value, float):
        return Decimal(repr(value))
    return json.dumps(value, default=str) if isinstance(value, list | dict | tuple) else value
