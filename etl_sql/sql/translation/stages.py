"""Puts one SELECT together, and splits it into a query for each stage where an engine needs that.

The stages are grouping, then windows and random numbers, then the expressions over those. While the expressions are
being translated, a mark stands for each aggregate, window and random number.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from etl_sql.sql.translation.sharing import SHARED, is_wasteful
from etl_sql.sql.translation.values import Refusal

AGGREGATE, WINDOW, RANDOM = "an aggregate", "a window", "a random number"
_MARK = re.compile(r"\0\d+\0")


class Part(NamedTuple):
    kind: str  # AGGREGATE, WINDOW or RANDOM
    sql: str
    in_total: str | None = None  # its value in a grand total, if only a grouped query can compute it


@dataclass
class Stages:
    dialect: str
    alias: Callable[[str], str]  # gives a name that no other table has
    tables: str = ""
    conditions: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # of the tables
    group_by: str = ""
    keys: list[str] = field(default_factory=list)
    has_grouping_sets: bool = False
    grand_totals: int = 0  # how many of the grouping sets are empty
    having: str = ""
    _parts: dict[str, Part] = field(default_factory=dict)  # by mark

    def mark(self, part: Part) -> str:
        """Returns the text that stands for a part until the SELECT is put together."""
        for mark, other in self._parts.items():
            if other == part and part.kind != RANDOM:
                return mark
        mark = f"\0{len(self._parts)}\0"
        self._parts[mark] = part
        return mark

    def assembled(self, items: Sequence[str]) -> tuple[list[str], str]:
        """Returns the SQL for each item of the select list, and the text from FROM on."""
        source = f" FROM {self.tables}" if self.tables else ""
        if self.conditions:
            source += f" WHERE {self._inlined(' AND '.join(self.conditions))}"
        if _MARK.search(self.group_by):
            raise Refusal("random() in GROUP BY")
        if not self._needs_stages(items):
            having = f" HAVING {self._inlined(self.having)}" if self.having else ""
            return [self._inlined(item) for item in items], source + self.group_by + having
        names: Mapping[str, str] = {column: column for column in self.columns}
        if self._is_grouped:
            source, names = self._grouped(source)
        if self._marks(WINDOW) or self._marks(RANDOM):
            source, names = self._windowed(source, names, " ".join(items))
        return [self._renamed(item, names) for item in items], source

    @property
    def has_random_numbers(self) -> bool:
        return bool(self._marks(RANDOM))

    @property
    def _is_grouped(self) -> bool:
        return bool(self.group_by or self.having or self._marks(AGGREGATE))

    def _marks(self, kind: str) -> list[str]:
        return [mark for mark, part in self._parts.items() if part.kind == kind]

    def _needs_stages(self, items: Sequence[str]) -> bool:
        if self.dialect == "spark" and self.grand_totals:
            return True
        if any(mark in item for mark in self._marks(RANDOM) for item in items):
            return True
        windows = [self._parts[mark].sql for mark in self._marks(WINDOW)]
        if not (self._is_grouped or windows):
            return False
        text = " ".join([*items, self.having, *windows])
        return SHARED in text or any(is_wasteful(text, mark, len(part.sql)) for mark, part in self._parts.items())

    def _grouped(self, source: str) -> tuple[str, dict[str, str]]:
        """Returns a FROM of the groups, and the names that the keys and the aggregates have in it."""
        alias = self.alias("_groups")
        keys = list(dict.fromkeys(self.keys))
        marks = self._marks(AGGREGATE)
        rows = _select([*keys, *map(self._inlined, marks)]) + source + self.group_by
        if self.dialect == "spark" and self.grand_totals:
            # Over no rows, Spark gives a grand total for some lists of sets and not for others. So ours replace them.
            rows += " HAVING COUNT(*) > 0"
            totals = [self._parts[mark].in_total or self._inlined(mark) for mark in marks]
            no_rows = f" FROM {self.tables} WHERE FALSE" if self.tables else " WHERE FALSE"
            total = _select([*("NULL" for _ in keys), *totals, "COUNT(*)"]) + no_rows
            kept = _select([f"c{index}" for index in range(len(keys) + len(marks))])
            for _ in range(self.grand_totals):
                rows += f" UNION ALL {kept} FROM ({total}) WHERE NOT EXISTS (SELECT 1{source})"
        names = {sql: f"{alias}.c{index}" for index, sql in enumerate([*keys, *marks])}
        having = f" WHERE {self._inlined(self._renamed(self.having, names))}" if self.having else ""
        return f" FROM ({rows}) AS {alias}{having}", names

    def _windowed(self, source: str, names: Mapping[str, str], wanted: str) -> tuple[str, dict[str, str]]:
        """Returns a FROM that adds the windows and the random numbers, and the names that all have in it."""
        alias = self.alias("_windows")
        carried = [sql for sql in (*names, *self._marks(WINDOW), *self._marks(RANDOM)) if sql in wanted]
        items = [names.get(sql) or self._inlined(sql, names) for sql in carried]
        names = {sql: f"{alias}.c{index}" for index, sql in enumerate(carried)}
        return f" FROM ({_select(items)}{source}) AS {alias}", names

    def _renamed(self, sql: str, names: Mapping[str, str]) -> str:
        if sql in names:
            return names[sql]
        # The text of a constant key could also be a piece of some rewrite.
        parts = [part for part in names if part in sql and (part in self._parts or self._reads_a_column(part))]
        if not parts:
            return sql
        longest_first = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        return re.sub(rf'(?<![\w"`])(?:{longest_first})(?![\w"`])', lambda match: names[match[0]], sql)

    def _reads_a_column(self, sql: str) -> bool:
        return any(column in sql for column in self.columns)

    def _inlined(self, sql: str, names: Mapping[str, str] | None = None) -> str:
        """Puts each part in the place of its mark."""
        for mark in self._marks(RANDOM):
            # Each copy would be another number, and PostgreSQL may run a subquery once for all rows.
            if sql.count(mark) > 1 or (mark in sql and SHARED in sql):
                raise Refusal("Computing with random() here, and not in a select list,")

        def written(match: re.Match[str]) -> str:
            return self._inlined(self._renamed(self._parts[match[0]].sql, names or {}))

        return _MARK.sub(written, sql)


def _select(items: Sequence[str]) -> str:
    return "SELECT " + ", ".join(f"{item} AS c{index}" for index, item in enumerate(items or ["1"]))
