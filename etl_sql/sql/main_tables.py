"""Finds the tables that a query's rows come from, as against those that it only joins or looks things up in."""

from sqlglot import exp

from etl_sql.core.columns import fold


def main_tables(tree: exp.Expr) -> list[int]:
    """Returns the offsets of the names that come first after FROM, through subqueries, CTEs and unions.

    A file that a function reads counts as a name. If any rows come from something else, there are no offsets.
    """
    offsets = []
    waiting: list[tuple[exp.Expr | None, dict[str, exp.Expr]]] = [(tree, {})]
    seen = set()
    while waiting:
        node, ctes = waiting.pop()
        if node is None:
            return []
        if id(node) in seen:  # A CTE may be read twice, or read itself.
            continue
        seen.add(id(node))
        if clause := node.args.get("with_"):
            ctes = ctes | {fold(cte.alias): cte.this for cte in clause.expressions}
        if isinstance(node, exp.Select):
            source = node.args.get("from_")
            waiting.append((source and source.this, ctes))
        elif isinstance(node, exp.Union):
            waiting += [(node.this, ctes), (node.expression, ctes)]
        elif isinstance(node, exp.Subquery | exp.SetOperation):
            waiting.append((node.this, ctes))
        elif isinstance(node, exp.Table) and not node.db and fold(node.name) in ctes:
            name = fold(node.name)
            # Inside the CTE, its own name means the table.
            waiting.append((ctes[name], {other: body for other, body in ctes.items() if other != name}))
        elif isinstance(node, exp.Table) and (offset := _offset(node)) is not None:
            offsets.append(offset)
        else:
            return []
    return offsets


def _offset(table: exp.Table) -> int | None:
    first = table.this.find(exp.Literal) if isinstance(table.this, exp.Func) else table.parts[0]
    offset: int | None = first.meta.get("start") if first else None
    return offset
