"""Translates one SELECT. QUALIFY, DISTINCT and ORDER BY each become a query around the one before."""

import math
from collections.abc import Sequence

from sqlglot import exp

from etl_sql.core.columns import fold
from etl_sql.sql.translation import types
from etl_sql.sql.translation.scopes import REST, Column, Query, Scope
from etl_sql.sql.translation.sources import Sources
from etl_sql.sql.translation.stages import AGGREGATE, WINDOW, Stages
from etl_sql.sql.translation.values import Refusal, SortKey, Value

_GROUPINGS: dict[type[exp.Expr], str] = {
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
    exp.Tuple: "",
}
_SETS = (exp.Rollup, exp.Cube, exp.GroupingSets)
_CLAUSES = ("with_", "expressions", "from_", "joins", "where", "group", "having", "windows", "qualify", "distinct")
ENDING = ("order", "limit", "offset")


class Selects(Sources):
    def select(self, node: exp.Select, outer: Scope | None) -> Query:
        self.allow(node, *_CLAUSES, *ENDING)
        scope = Scope(outer, windows={fold(window.name): window for window in node.args.get("windows") or []})
        tables, conditions = self.from_clause(node, scope)
        stages = scope.stages = Stages(self.dialect, self.alias, tables, conditions)
        if group := node.args.get("group"):
            stages.has_grouping_sets = any(isinstance(part, _SETS) for part in group.iter_expressions())
            stages.grand_totals = _empty_sets(group)
        scope.unnested = []
        columns = [column for item in node.expressions for column in self._items(item, scope)]
        unnested, scope.unnested = scope.unnested, None
        if unnested:
            if (
                node.args.get("group")
                or node.args.get("qualify")
                or any(each.uses & {AGGREGATE, WINDOW} for each in columns)
            ):
                self.refuse(Refusal("unnest() beside grouping or a window", node.find(exp.Explode, exp.Unnest)))
            stages.tables = f"{tables}, LATERAL {unnested[0]}" if tables else unnested[0]
        stages.columns = [column.value.sql for table in scope.tables.values() for column in table if column != REST]
        if node.args.get("where"):
            stages.conditions.append(self.condition(node.args["where"].this, scope))
        if group:
            stages.group_by, stages.keys = self._group_by(group, columns, scope)
        elif any(AGGREGATE in column.uses for column in columns):
            scope.groups = set()
        if node.args.get("having"):
            stages.having = self.condition(node.args["having"].this, scope)
        query = self.finish(node, Query(columns), scope)
        if scope.is_correlated and stages.has_random_numbers:  # An engine may draw once for all the outer rows.
            raise Refusal("random() in a subquery that reads the row around it")
        return query

    def _items(self, item: exp.Expr, scope: Scope) -> list[Column]:
        if isinstance(item, exp.Star):
            return self._star(item, scope.columns, scope)
        if isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            if fold(item.table) not in scope.tables:
                raise Refusal(f"{item.table}.*", item)
            return self._star(item.this, scope.tables[fold(item.table)], scope)
        inner = item.unnest() if isinstance(item, exp.Paren) else item
        column = self._item(item.unalias(), item.alias or (inner.name if isinstance(inner, exp.Column) else ""), scope)
        if item.alias:
            scope.aliases[fold(item.alias)] = column
        return [column]

    def _item(self, node: exp.Expr, name: str, scope: Scope) -> Column:
        scope.uses = set()
        value = self.value(node, scope)
        if value.type in (types.MONTHS, types.SECONDS):
            self.refuse(Refusal("An INTERVAL as a column", node))
        return Column(name, Value(value.sql, value.type), frozenset(scope.uses))

    def _star(self, star: exp.Star, columns: Sequence[Column], scope: Scope) -> list[Column]:
        self.allow(star, "except_", "replace", "rename")
        excluded = star.args.get("except_") or []
        names = {fold(each.name) for each in excluded if not each.table}
        qualified = {scope.find(each.table, each.name)[0] for each in excluded if each.table}
        replaced = {
            fold(each.alias): self._item(each.this, each.alias, scope) for each in star.args.get("replace") or []
        }
        renamed = {fold(each.this.name): each.alias for each in star.args.get("rename") or []}
        if REST in columns:
            return [REST]
        kept = [each for each in columns if fold(each.name) not in names and each.value not in qualified]
        changed = [fold(each.name) for each in kept if fold(each.name) in replaced | renamed]
        if len(changed) > len(set(changed)):
            raise Refusal("REPLACE or RENAME of a name that two columns have", star)
        result = [
            replaced.get(fold(name)) or Column(renamed.get(fold(name), name), value, frozenset({value.sql}))
            for name, value, _ in kept
        ]
        scope.aliases |= {
            fold(new.name): new for old, new in zip(kept, result, strict=True) if fold(old.name) in changed
        }
        return result

    def _group_by(self, group: exp.Group, columns: Sequence[Column], scope: Scope) -> tuple[str, list[str]]:
        """Returns the clause, and the SQL of each of its keys."""
        self.allow(group, "expressions", "all", "rollup", "cube", "grouping_sets")
        keys: list[Value] = []
        spellings: dict[str, str] = {}  # how each key was first written, by its SQL

        def written(node: exp.Expr) -> str:
            if isinstance(node, exp.Tuple) and node.parent is group and not node.expressions:
                return "GROUPING SETS (())"  # Spark cannot read it alone.
            if type(node) in _GROUPINGS:
                return f"{_GROUPINGS[type(node)]} ({', '.join(map(written, node.expressions))})"
            position = _position(node, columns)
            key = self._item(node, "", scope) if position is None else columns[position]
            # The engines fold a constant into the expressions that use it, and so miss its NULL in a total.
            if not key.uses and self.knows_types and isinstance(node.find_ancestor(exp.Group, *_SETS), _SETS):
                self.refuse(Refusal("A constant in ROLLUP, CUBE or GROUPING SETS, unless a subquery selects it,", node))
            # DuckDB takes j and j::int for two keys. The engines would take them for one, and give other subtotals.
            spelling = fold(node.unnest().sql())
            if self.knows_types and group.find(*_SETS) and spellings.setdefault(key.value.sql, spelling) != spelling:
                self.refuse(Refusal("A key that is written in two ways with ROLLUP, CUBE or GROUPING SETS", node))
            keys.append(self.non_literal(key.value))
            return f"({keys[-1]})" if isinstance(node.parent, exp.GroupingSets) else keys[-1].sql

        if group.args.get("all"):
            keys = [column.value for column in columns if column.uses and not column.uses & {AGGREGATE, WINDOW}]
            mixed = [column for column in columns if column.uses & {AGGREGATE, WINDOW}]
            loose = {use for column in mixed for use in column.uses} - {AGGREGATE, WINDOW, *(key.sql for key in keys)}
            if self.knows_types and (loose or not (keys or mixed)):
                raise Refusal("GROUP BY ALL with a column that is neither selected alone nor aggregated", group)
            parts = [key.sql for key in keys]
        else:
            parts = [written(part) for part in group.iter_expressions()]
        self.require_comparable(keys, group)
        scope.groups = {key.sql for key in keys}
        return f" GROUP BY {', '.join(parts)}" if parts else "", [key.sql for key in keys]

    def finish(self, node: exp.Expr, query: Query, scope: Scope) -> Query:
        """Adds QUALIFY, DISTINCT, ORDER BY and LIMIT. What they need travels in extra columns, dropped at the end."""
        shown, columns = len(query.columns), list(query.columns)

        def place(key: exp.Expr) -> int:
            position = _position(key, query.columns)
            if position is None and isinstance(key, exp.Column) and not key.table:
                named = [index for index, each in enumerate(query.columns) if fold(each.name) == fold(key.name)]
                aliased = [index for index in named if query.columns[index] is scope.aliases.get(fold(key.name))]
                position = next(iter(aliased or named), None)
            if position is not None:
                return position
            value = Value(*self.value(key, scope)[:2])  # Its type counts too: an ENUM and its text have one SQL.
            if value not in [each.value for each in columns]:
                columns.append(Column("", value))
            return [each.value for each in columns].index(value)

        order = node.args["order"].expressions if node.args.get("order") else []
        if order and isinstance(order[0].this, exp.Var) and order[0].this.name.upper() == "ALL":
            sorts = [(order[0], index) for index in range(shown)]
        else:
            sorts = [(key, place(key.this)) for key in order]
        distinct = node.args.get("distinct") if isinstance(node, exp.Select) else None
        picks = [place(key) for key in distinct.args["on"].expressions] if distinct and distinct.args.get("on") else []
        if distinct and not picks and len(columns) > shown and self.knows_types:
            raise Refusal("DISTINCT with ORDER BY something that is not selected", order[0])

        def keys(layer: Query) -> list[SortKey]:
            return [self.sort_key(key, layer.columns[index].value) for key, index in sorts]

        if node.args.get("qualify"):
            columns.append(Column("", Value(self.condition(node.args["qualify"].this, scope), "BOOLEAN")))
        query = _assembled(columns, scope.stages) if scope.stages else query._replace(columns=columns)
        if node.args.get("qualify"):
            query = self._filtered(query._replace(columns=query.columns[:-1]), query.columns[-1].value.sql)
        if distinct and picks:
            query = self.wrapped(query)
            partitions = [query.columns[index].value for index in picks]
            self.require_comparable(partitions, distinct)
            by = ", ".join(key.sql(self.dialect) for key in keys(query) or [SortKey(partitions[0])])
            query = self._filtered(
                query, f"(ROW_NUMBER() OVER (PARTITION BY {', '.join(map(format, partitions))} ORDER BY {by}) = 1)"
            )
        elif distinct:
            self.require_comparable((column.value for column in query.columns), node)
            query = self.wrapped(query._replace(head="SELECT DISTINCT"))
        elif sorts:
            query = self.wrapped(query)
        tail = f" ORDER BY {', '.join(key.sql(self.dialect) for key in keys(query))}" if sorts else ""
        tail += "".join(
            self._count(word, node.args[word], scope) for word in ("limit", "offset") if node.args.get(word)
        )
        return Query(query.columns[:shown], query.tail + tail, query.head)

    def _count(self, word: str, clause: exp.Expr, scope: Scope) -> str:
        self.allow(clause, "expression")
        count = self.value(clause.expression, scope).constant if clause.expression else None
        if not isinstance(count, int):
            self.refuse(Refusal(f"{word.upper()} with anything but a whole number", clause))
        return f" {word.upper()} {count}"

    def _filtered(self, query: Query, condition: str) -> Query:
        layer = self.wrapped(query._replace(columns=[*query.columns, Column("", Value(condition, "BOOLEAN"))]))
        return Query(layer.columns[:-1], f"{layer.tail} WHERE {layer.columns[-1].value}")

    def wrapped(self, query: Query) -> Query:
        names = [f"c{index}" for index in range(len(query.columns))]
        return self.reading(query.sql(names, self.dialect), query.columns)

    def reading(self, sql: str, columns: Sequence[Column]) -> Query:
        """A query that selects all of `sql`, whose columns are called c0, c1 and so on."""
        alias = self.alias("_rows")
        outer = [
            REST if column == REST else Column(column.name, Value(f"{alias}.c{index}", column.value.type))
            for index, column in enumerate(columns)
        ]
        return Query(outer, f" FROM ({sql}) AS {alias}")


def _assembled(columns: Sequence[Column], stages: Stages) -> Query:
    items, tail = stages.assembled([column.value.sql for column in columns])
    pairs = zip(columns, items, strict=True)
    return Query([column._replace(value=column.value._replace(sql=sql)) for column, sql in pairs], tail)


def _empty_sets(node: exp.Expr) -> int:
    """Counts the grouping sets with no key, each of which gives a grand total."""
    if isinstance(node, exp.Rollup | exp.Cube):
        return 1
    if isinstance(node, exp.GroupingSets):
        return sum(map(_empty_sets, node.expressions))
    if isinstance(node, exp.Tuple | exp.Group) and not node.args.get("all"):
        return math.prod(map(_empty_sets, node.iter_expressions()))
    return 0


def _position(node: exp.Expr, columns: Sequence[Column]) -> int | None:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if not (isinstance(node, exp.Literal) and node.is_int):
        return None
    if REST in columns:
        return columns.index(REST)
    if not 1 <= int(node.name) <= len(columns):
        raise Refusal(f"The position {node.name}", node)
    return int(node.name) - 1
