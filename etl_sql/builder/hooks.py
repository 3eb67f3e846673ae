"""Runs hooks without breaking all-or-nothing: whatever readers would see of a hook waits for the publish."""

import re
from collections.abc import Iterator, Sequence

from etl_sql.builder.inquiry import Inquiry
from etl_sql.builder.names import Names
from etl_sql.builder.workspace import Workspace
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Hook, Statement
from etl_sql.engines.base import Run, Turn
from etl_sql.project.loader import Project
from etl_sql.sql.quoting import rewrite

_TRANSACTION_VERBS = ("begin", "start", "commit", "end")  # The publish is the one transaction.
_OUTSIDE_TRANSACTIONS = ("vacuum", "checkpoint", "force")
_SESSION_VERBS = ("set", "reset", "pragma", "load", "install", "attach", "use")
_PREPARING_VERBS = ("create", "call", "select")
_CHANGES_NO_TABLE = re.compile(r"(?i)create\s+(or\s+replace\s+)?(temp|table\s+if\s+not\s+exists)")


def statements_of(
    hooks: Sequence[Hook], inquiry: Inquiry, is_incremental: bool = False
) -> Iterator[tuple[Hook, Statement]]:
    """Renders each hook once those before it have been dealt with."""
    for hook in hooks:
        statements = hook.render(inquiry, is_incremental)
        yield from ((hook, statement) for statement in statements if statement.verb not in _TRANSACTION_VERBS)


def run_or_put_off(names: Names, hook: Hook, statement: Statement, is_before: bool) -> list[Run]:
    """Runs a statement that the build needs, or returns it for the publish. It does not change its own table's rows."""
    project = names.tables.project
    if statement.key and (statement.changes_rows or statement.verb == "drop" or _creates_table(statement)):
        name = project.graph.makers[statement.key].name
        cause = f"This hook changes '{name}', whose tests and readers would not see that."
        raise EtlError(cause, hook.place, f"Make it a hook of {name}, or a part of its SQL.", FAILED)
    is_needed = _is_read(project, statement.table) or (is_before and _prepares(names, statement))
    if statement.verb in _SESSION_VERBS or (is_needed and not statement.key):
        run_now(names, hook, statement)
        return []
    names.tables.put_off.add(statement.table[-1:])
    turn: Turn = "first" if is_before else "last"
    if statement.verb in _OUTSIDE_TRANSACTIONS or not (hook.in_transaction or is_before):
        turn = "afterwards"
    return [Run(statement.query.text, turn, hook.place)]


def run_now(names: Names, hook: Hook, statement: Statement) -> None:
    """Runs a statement on the tables as they will be."""
    query = statement.query
    names.resolve(query.tables)
    Run(rewrite(query, lambda mention: names.meanings.get(mention.key or "")), "first", hook.place).apply(names.engine)


def run_project_hooks(workspace: Workspace, hooks: Sequence[Hook], is_before: bool, is_read_only: bool) -> list[Run]:
    """Deals with on-run-start or on-run-end, and returns what is left for the publish."""
    names = workspace.fresh_names()
    left = []
    for hook, statement in statements_of(hooks, Inquiry(names, (), None)):
        if not is_read_only or statement.verb in _SESSION_VERBS:
            left += run_or_put_off(names, hook, statement, is_before)
    return left


def _prepares(names: Names, statement: Statement) -> bool:
    """Tells whether a statement makes something that a step may need, such as a macro, and changes no table."""
    if not statement.table:
        return statement.verb in _PREPARING_VERBS
    # The statements about one table have to keep their order.
    return statement.table[-1:] not in names.tables.put_off and bool(_CHANGES_NO_TABLE.match(statement.query.text))


def _creates_table(statement: Statement) -> bool:
    return statement.verb == "create" and "index" not in statement.query.text.lower().split()[:3]


def _is_read(project: Project, table: Sequence[str]) -> bool:
    """Tells whether any SQL of the project may read a table of that name."""
    if not table:
        return False
    declared = (source.name.lower() for source in project.linker.directory.sources.values())
    queries = [query for node in project.graph.nodes.values() for query in node.queries]
    named = (parts[-1] for query in queries for parts in query.others)
    # Of a template that has yet to ask the database, there is only its own text to go by.
    words = (word for query in queries if query.late for word in re.findall(r"\w+", query.origin.text.lower()))
    return table[-1] in {*declared, *named, *words}
