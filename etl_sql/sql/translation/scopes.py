"""What names mean at one place in a query, and what a translated query consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from etl_sql.core.columns import fold
from etl_sql.sql.translation import types
from etl_sql.sql.translation.casts import convert_in_place
from etl_sql.sql.translation.stages import AGGREGATE, WINDOW, Stages
from etl_sql.sql.translation.types import plain_cast
from etl_sql.sql.translation.values import Refusal, Value, quoted

ANYTHING = Value("NULL", types.UNKNOWN)


class Known(NamedTuple):
    sql: str  # names a table on the engine, with double-quoted identifiers
    columns: Mapping[str, str]  # with DuckDB's names for their types


class Column(NamedTuple):
    name: str  # empty for an expression with no alias
    value: Value
    uses: frozenset[str] = frozenset()  # AGGREGATE, WINDOW, and the SQL of each column outside an aggregate


# Before any table is built, this stands for all the columns that one might have.
REST = Column("*", ANYTHING)


class Query(NamedTuple):
    columns: list[Column]
    tail: str = ""  # from FROM on
    head: str = "SELECT"

    def sql(self, names: Sequence[str], dialect: str) -> str:
        items = (f"{column.value} AS {quoted(name, dialect)}" for column, name in zip(self.columns, names, strict=True))
        return f"{self.head} {', '.join(items)}{self.tail}"

    def converted(self, kinds: Sequence[str], dialect: str) -> "Query":
        """With exactly these types, down to the precision that PostgreSQL would otherwise leave open."""
        columns = []
        for column, kind in zip(self.columns, kinds, strict=True):
            value = convert_in_place(column.value, kind, dialect)
            if (types.is_exact(kind) or types.is_list(kind)) and value.sql == column.value.sql:
                value = Value(plain_cast(value.sql, kind, dialect), kind)
            columns.append(column._replace(value=value))
        return self._replace(columns=columns)

    def conformed(self, output: Sequence[tuple[str, str]], dialect: str) -> str:
        if len(output) != len(self.columns):
            raise Refusal("This list of columns", offset=0)
        # A type that only the engine has is in lower case, and stays as it is.
        kinds = [
            types.UNKNOWN if kind.islower() else types.normal(kind.replace(types.NULL, "INTEGER")) for _, kind in output
        ]
        # What is held as text stays so.
        pairs = zip(kinds, (column.value.type for column in self.columns), strict=True)
        kinds = [ours if types.unmarked(ours) == kind else kind for kind, ours in pairs]
        return self.converted(kinds, dialect).sql([name for name, _ in output], dialect)


@dataclass
class Scope:
    outer: "Scope | None" = None
    is_query: bool = True  # and not only the CTEs of one
    ctes: dict[str, Known] = field(default_factory=dict)
    tables: dict[str, list[Column]] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)  # what * stands for
    aliases: dict[str, Column] = field(default_factory=dict)
    windows: dict[str, exp.Window] = field(default_factory=dict)
    uses: set[str] = field(default_factory=set)
    groups: set[str] | None = None  # after grouping, an alias hides a column that is not among these
    unnested: list[str] | None = None  # what unnest() in the select list adds to FROM
    stages: Stages | None = None  # of a SELECT, once its FROM has been translated
    is_correlated: bool = False  # once a name has been looked for further out

    def cte(self, name: str) -> Known | None:
        return self.ctes.get(fold(name)) or (self.outer.cte(name) if self.outer else None)

    def has_table(self, name: str) -> bool:
        return fold(name) in self.tables or (self.outer is not None and self.outer.has_table(name))

    def find(self, table: str, name: str, depth: int = 0) -> tuple[Value, int]:
        """A column or an alias, and how many queries out it is."""
        candidates = self.tables.get(fold(table), []) if table else self.columns
        found = [column for column in candidates if fold(column.name) == fold(name)]
        alias = None if table else self.aliases.get(fold(name))
        if len(found) == 1 and not (alias and self.groups is not None and found[0].value.sql not in self.groups):
            self.uses.add(found[0].value.sql)
            return found[0].value, depth
        if REST in candidates:
            return ANYTHING, depth
        if alias and not (depth and alias.uses & {AGGREGATE, WINDOW}):
            self.uses |= alias.uses
            return alias.value._replace(constant=None), depth
        if self.outer and not found and not alias:
            self.is_correlated = True
            return self.outer.find(table, name, depth + self.is_query)
        raise Refusal(f"This use of the name {table + '.' if table else ''}{name}")


def distinct_names(names: Sequence[str]) -> list[str]:
    """A subquery's column names, with repeats numbered as DuckDB numbers them."""
    taken: dict[str, str] = {}
    for position, name in enumerate(names):
        candidate, number = name or f"_column{position}", 0
        while fold(candidate) in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken[fold(candidate)] = candidate
    return list(taken.values())
