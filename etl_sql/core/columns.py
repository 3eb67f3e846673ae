"""A table's columns, looked up as SQL does: without regard to case."""

import string
from collections.abc import Iterable, Iterator, Mapping

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """Returns the form in which SQL compares names: only ASCII letters lose their case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


class Columns(Mapping[str, str]):
    """Maps each column's name to its type, in the table's order. Types go by DuckDB's names."""

    def __init__(self, columns: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._types = dict(columns)
        self._names = {fold(name): name for name in self._types}

    def real_name(self, name: str) -> str:
        """Returns the name in the case that the table has it in, which matters to PostgreSQL."""
        return name if name in self._types else self._names[fold(name)]

    def only(self, names: Iterable[str]) -> "Columns":
        """Returns the named columns, in the order given."""
        return Columns((self.real_name(name), self[name]) for name in names)

    def without(self, names: Iterable[str]) -> "Columns":
        """Returns all but the named columns."""
        unwanted = set(map(fold, names))
        return Columns(item for item in self._types.items() if fold(item[0]) not in unwanted)

    def plus(self, others: Mapping[str, str]) -> "Columns":
        """Returns these columns, followed by those of the others that are not among them."""
        return Columns([*self._types.items(), *(item for item in others.items() if item[0] not in self)])

    def is_exactly(self, others: Mapping[str, str]) -> bool:
        """Tells whether the others have the same names and types, in the same order."""
        return list(self._types.items()) == list(others.items())

    def __getitem__(self, name: str) -> str:
        return self._types[self.real_name(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        return f"Columns({self._types!r})"
