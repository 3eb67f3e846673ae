"""Which columns of its tables go into each column of one query. The query is qualified once, for all of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlglot import exp, parse_one
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

from etl_sql.core.columns import fold
from etl_sql.core.queries import Query

_OURS = "_etl_sql_"  # No table or CTE of the user's starts with this.
_QUERIES = (exp.Select, exp.SetOperation)
_PIVOT = "PIVOT and UNPIVOT are not traced."
_PATTERN = "Columns that are picked by a pattern or by position are not traced."
_UNPARSED = "sqlglot cannot follow this SQL."


class Flow(NamedTuple):
    origins: frozenset[tuple[str, str]] = frozenset()  # a table's key, and a folded column name
    gaps: frozenset[str] = frozenset()  # why there may be more


class Outputs(NamedTuple):
    columns: Sequence[tuple[str, Flow]] = ()  # by folded name
    rest: Flow | None = None  # of further columns, whose names cannot be told

    def named(self, name: str) -> Flow | None:
        return next((flow for other, flow in self.columns if other == name), self.rest)

    def whole(self) -> Flow:
        return joined([*(flow for _, flow in self.columns), self.rest])

    def renamed(self, names: Sequence[str]) -> "Outputs":
        """As by the list in `AS t(a, b)`."""
        if names and self.rest:
            return Outputs(rest=self.whole())
        first = [(fold(name), flow) for name, (_, flow) in zip(names, self.columns, strict=False)]
        return self._replace(columns=[*first, *self.columns[len(first) :]])


def gap(reason: str) -> Flow:
    return Flow(gaps=frozenset([reason]))


def joined(flows: Iterable[Flow | None]) -> Flow:
    given = [flow for flow in flows if flow is not None]
    return Flow(frozenset().union(*(f.origins for f in given)), frozenset().union(*(f.gaps for f in given)))


def trace(
    query: Query, keys_at: Mapping[int, str], columns: Mapping[str, Sequence[str]], reading_macros: Collection[str]
) -> Outputs:
    """`keys_at` has the offset of each name of a project's table. `reading_macros` read tables of their own."""
    try:
        tree = parse_one(query.text, dialect=query.dialect)
        if isinstance(tree, exp.Pivot):
            return Outputs(rest=gap(_PIVOT))
        if isinstance(tree, exp.Values):
            return Outputs(rest=Flow())
        if tree.find(exp.Command):
            return Outputs(rest=gap(_UNPARSED))
        keys = _name_our_tables(tree, keys_at)
        _expose_receivers(tree)
        for word in tree.find_all(exp.Identifier):  # In PostgreSQL a quoted name would keep its case.
            word.set("this", fold(word.name))
        schema: dict[str, object] = {
            name: {fold(column): "unknown" for column in columns[key]} for name, key in keys.items() if columns.get(key)
        }
        tree = qualify(
            tree,
            dialect=query.dialect,
            schema=schema,
            allow_partial_qualification=True,
            validate_qualify_columns=False,
            quote_identifiers=False,
        )
        scope = build_scope(tree)
        return _Tracer(keys, columns, reading_macros).outputs(scope) if scope else Outputs(rest=gap(_UNPARSED))
    except Exception:  # sqlglot fails in many ways on rare syntax, and one model must not cost the whole page.
        return Outputs(rest=gap(_UNPARSED))


def _name_our_tables(tree: exp.Expr, keys_at: Mapping[int, str]) -> dict[str, str]:
    """Gives each a name that no CTE and no other schema's table has. Returns the key for each such name."""
    names = {key: f"{_OURS}{number}" for number, key in enumerate(dict.fromkeys(keys_at.values()))}
    named: list[exp.Table | exp.Column] = [*tree.find_all(exp.Table), *tree.find_all(exp.Column)]
    for node in named:
        if not node.parts or (key := keys_at.get(node.parts[0].meta.get("start", -1))) is None:
            continue
        node.set("db", None)
        node.set("catalog", None)
        if isinstance(node, exp.Table):
            if not node.alias:
                node.set("alias", exp.TableAlias(this=node.this.copy()))
            node.set("this", exp.to_identifier(names[key]))
    return {name: key for key, name in names.items()}


def _expose_receivers(tree: exp.Expr) -> None:
    """sqlglot does not take the `name` of `name.upper()` for a column."""
    for dot in list(tree.find_all(exp.Dot)):
        parts = list(dot.this.flatten()) if isinstance(dot.this, exp.Dot) else [dot.this]
        if isinstance(dot.expression, exp.Func) and all(isinstance(part, exp.Identifier) for part in parts):
            dot.set("this", exp.Column(**dict(zip(("this", "table", "db", "catalog"), parts[::-1], strict=False))))


class _Tracer:
    def __init__(
        self, keys: Mapping[str, str], columns: Mapping[str, Sequence[str]], reading_macros: Collection[str]
    ) -> None:
        self._keys, self._columns, self._reading_macros = keys, columns, reading_macros
        self._known: dict[int, Outputs] = {}  # by the id of a query or a table

    def outputs(self, source: Scope | exp.Expr) -> Outputs:
        node = source.expression if isinstance(source, Scope) else source
        if id(node) not in self._known:
            self._known[id(node)] = self._of_scope(source) if isinstance(source, Scope) else self._of_table(source)
        return self._known[id(node)]

    def _of_table(self, table: exp.Expr) -> Outputs:
        if key := self._keys.get(table.name):
            columns = [(name, Flow(frozenset([(key, name)]))) for name in map(fold, self._columns.get(key, ()))]
            unknown = None if columns else gap(f"The columns of {key} are not known until it is built.")
            return Outputs(columns, unknown).renamed(table.alias_column_names)
        if isinstance(table.this, exp.GenerateSeries) and not table.this.find(exp.Column):
            return Outputs(rest=Flow())
        if isinstance(table.this, exp.Func):
            name = fold(table.this.name if isinstance(table.this, exp.Anonymous) else table.this.sql_name())
            return Outputs(rest=gap(f"It comes from {name}(). Table macros and table functions are not traced."))
        # Its name is left out, since a template may have filled in a private path.
        return Outputs(rest=gap("It comes from a table or a file outside the project."))

    def _of_scope(self, scope: Scope) -> Outputs:
        node = scope.expression
        if isinstance(node, exp.SetOperation):
            found = self._of_set_operation(scope, node)
        elif isinstance(node, exp.Select):
            found = self._of_select(scope, node)
        elif isinstance(node, exp.Pivot):
            found = Outputs(rest=gap(_PIVOT))
        elif isinstance(node, exp.Subquery) or isinstance(node.this, exp.Subquery):  # brackets, or LATERAL
            inner = [*scope.subquery_scopes, *scope.derived_table_scopes]
            found = self.outputs(inner[0]) if inner else Outputs(rest=gap(_UNPARSED))
        elif isinstance(node, exp.Lateral) and not isinstance(node.this, exp.Unnest | exp.Explode):
            found = self._of_table(node)
        else:  # UNNEST or VALUES
            flow = self._flow(scope, node)
            names = scope.outer_columns
            found = Outputs([(name, flow) for name in names], None if names else flow)
        return found.renamed(scope.outer_columns)

    def _of_set_operation(self, scope: Scope, node: exp.SetOperation) -> Outputs:
        left, right = scope.set_operation_scopes
        found = self.outputs(left).renamed(scope.outer_columns)
        if isinstance(node, exp.Except):  # Its right side only takes rows away.
            return found
        clause = node.parent.parent if isinstance(node.parent, exp.CTE) else None
        is_recursive = clause is not None and clause.args.get("recursive")
        settled = self._known
        while True:
            if is_recursive:  # To sqlglot, the CTE's name means its left side. Each round sees one step further.
                self._known = {**settled, id(node.this): found}
            merged = _stacked(found, self.outputs(right), by_name=bool(node.args.get("by_name")))
            if not is_recursive or merged == found:
                return merged
            found = merged

    def _of_select(self, scope: Scope, select: exp.Select) -> Outputs:
        if scope.pivots:
            return Outputs(rest=gap(_PIVOT))
        columns: list[tuple[str, Flow]] = []
        rest: list[Flow] = []
        for item in select.selects:
            if isinstance(item, exp.Star) and not any(item.args.values()):
                # sqlglot expands no star if one source is unknown. What is known of the others still holds.
                for _, source in scope.selected_sources.values():
                    found = self.outputs(source)
                    columns += [(name, joined([flow, *rest])) for name, flow in found.columns]
                    rest += [found.rest] if found.rest else []
            elif item.is_star and not isinstance(item, exp.Subquery):
                sources = (self.outputs(source) for _, source in scope.selected_sources.values())
                reasons = joined(found.rest for found in sources).gaps
                rest.append(Flow(gaps=reasons) if reasons else gap(_PATTERN))
            elif _PATTERN in (flow := self._flow(scope, item)).gaps and item.find(exp.Columns, exp.Star):
                rest.append(flow)
            else:
                columns.append((fold(item.alias_or_name), flow))
        return Outputs(_numbered(columns), joined(rest) if rest else None)

    def _flow(self, scope: Scope, expression: exp.Expr) -> Flow:
        flows = []
        for node in expression.walk(prune=lambda node: isinstance(node, (*_QUERIES, exp.Column))):
            if isinstance(node, exp.Column):
                flows.append(self._column(scope, node))
            elif isinstance(node, exp.TableColumn):  # a whole row, as a struct
                flows.append(self._source(scope, node.name).whole())
            elif isinstance(node, _QUERIES):
                flows.append(self._subquery(scope, node))
            elif isinstance(node, exp.Window) and (name := node.args.get("alias")):
                named = (window for window in scope.expression.args.get("windows") or () if window.this == name)
                flows += [self._flow(scope, window) for window in named if window is not node]
            elif isinstance(node, exp.Columns | exp.PositionalColumn) or (
                isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
            ):
                flows.append(gap(_PATTERN))
            elif isinstance(node, exp.Anonymous) and fold(node.name) in self._reading_macros:
                flows.append(gap(f"The macro {fold(node.name)}() reads tables of its own, which is not traced."))
        return joined(flows)

    def _subquery(self, scope: Scope, query: exp.Expr) -> Flow:
        inner = next((inner for inner in scope.subquery_scopes if inner.expression.unnest() is query), None)
        if inner is None:
            return gap(_UNPARSED)
        if isinstance(query.parent, exp.Exists):  # Its value is its condition, whatever it selects.
            return self._flow(inner, where) if (where := query.args.get("where")) else Flow()
        return self.outputs(inner).whole()

    def _column(self, scope: Scope, column: exp.Column) -> Flow:
        if not column.table:
            unknown = joined(self.outputs(source).rest for _, source in scope.selected_sources.values())
            return Flow(gaps=unknown.gaps | {f"sqlglot cannot tell which table has the column {column.name}."})
        source = self._source(scope, column.table)
        if column.is_star:
            return source.whole()
        return source.named(fold(column.name)) or gap(f"No column {column.name} is known in {column.table}.")

    def _source(self, scope: Scope | None, name: str) -> Outputs:
        while scope and name not in scope.sources:  # A subquery sees the tables around it.
            scope = scope.parent
        return self.outputs(scope.sources[name]) if scope else Outputs(rest=gap(_UNPARSED))


def _stacked(left: Outputs, right: Outputs, by_name: bool) -> Outputs:
    rest = joined([left.rest, right.rest]) if left.rest or (by_name and right.rest) else None
    if by_name:
        names = dict.fromkeys(name for name, _ in (*left.columns, *right.columns))
        return Outputs([(name, joined([left.named(name), right.named(name)])) for name in names], rest)
    if left.rest or right.rest or len(left.columns) != len(right.columns):
        unpaired = Flow(
            gaps=joined([left.rest, right.rest]).gaps or frozenset(["The sides of a UNION cannot be paired."])
        )
        return Outputs([(name, joined([flow, unpaired])) for name, flow in left.columns], rest and unpaired)
    pairs = zip(left.columns, right.columns, strict=True)
    return Outputs([(name, joined([one, other])) for (name, one), (_, other) in pairs])


def _numbered(columns: Iterable[tuple[str, Flow]]) -> list[tuple[str, Flow]]:
    """A second `id` becomes `id_1`, as in the table."""
    found: dict[str, Flow] = {}
    for name, flow in columns:
        free, number = name, 0
        while free in found:
            number += 1
            free = f"{name}_{number}"
        found[free] = flow
    return list(found.items())
