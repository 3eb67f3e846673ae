"""Runs hooks without breaking all-or-nothing: whatever readers would see of a hook waits for the publish."""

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
_SESSION_VERBS = ("set", "reset", "pragma", "load", "install", "attach", "use", "call")
# Before a step, these prepare something that it may need, and change no rows.
_PREPARING_VERBS = (*_SESSION_VERBS, "create", "select")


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
    if not statement.key and (_is_read(project, statement.table) or (is_before and statement.verb in _PREPARING_VERBS)):
        run_now(names, hook, statement)
        return []
    if statement.verb in _SESSION_VERBS:
        run_now(names, hook, statement)
        return []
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


def _creates_table(statement: Statement) -> bool:
    return statement.verb == "create" and "index" not in statement.query.text.lower().split()[:3]


def _is_read(project: Project, table: Sequence[str]) -> bool:
    """Tells whether any SQL of the project may read a table of that name."""
    if not table:
        return False
    declared = (source.name.lower() for source in project.linker.directory.sources.values())
    named = (parts[-1] for node in project.graph.nodes.values() for query in node.queries for parts in query.others)
    return table[-1] in {*declared, *named}
