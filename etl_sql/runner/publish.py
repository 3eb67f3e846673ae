"""The only code that changes what readers see. It changes all of it in one transaction."""

import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from etl_sql.engines.base import (
    BrokenView,
    Change,
    Drop,
    Engine,
    KeepWorking,
    Merge,
    Replace,
    SetMacro,
    SetView,
    Stored,
)
from etl_sql.errors import EtlError, Problems
from etl_sql.nodes import Macro, Model, Node, Relation, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner.state import Label, Record, State, candidate_of
from etl_sql.runner.workspace import Session, Workspace
from etl_sql.sql.merging import is_replaced


def require_ownership(
    project: Project, state: State, nodes: Iterable[Node], adopt: Collection[str], problems: Problems
) -> None:
    """Stops before any work if publishing would replace something that this project did not make."""
    adopted = set(map(fold, adopt))
    for node in nodes:
        if not isinstance(node, Table):
            continue
        entries = [state.entry(node.relation)]
        entries += [state.functions.get(relation.folded()) for relation, _ in _macros_of(project, node)]
        for entry in entries:
            if entry and not state.our_label(entry) and adopted.isdisjoint({fold(entry.relation.name), node.key}):
                label = Label.of(entry)
                maker = f"belongs to another project or target ({label.owner})" if label else "was not made by etl-sql"
                problems.add(
                    f"The {entry.type.split()[0].lower()} {entry.relation} {maker}, so it will not be replaced.",
                    node.place,
                    f"Rename one of the two, or hand it over{'' if node.keeps_rows else ' and lose its rows'}: "
                    f"add --adopt {entry.relation.name}",
                )


def publish(workspace: Workspace, engine: Engine, records: Mapping[str, Record]) -> None:
    """`records` holds every table to publish, and every test that passed on them."""
    project, state = workspace.project, workspace.state
    tables = [node for node in project.graph.in_order(records) if isinstance(node, Table)]
    used = {state.stored_as(candidate_of(node.relation)) for node in tables if not node.is_view}
    changes: list[Change] = [Drop(entry) for entry in state.candidates() if entry.relation.folded() not in used]
    for node in tables:
        changes += _changes_for(workspace, engine, node, records[node.key].version)
    views = project.graph.in_order(project.graph.views_over(node.key for node in tables))
    changes += [
        KeepWorking(view.relation) for view in views if isinstance(view, Table) and state.version(view.relation)
    ]
    try:
        engine.apply([*dict.fromkeys(changes), *state.writing(records)])
    except BrokenView as error:
        cause = f"This view would stop working: {error.cause.splitlines()[0]}"
        raise EtlError(
            cause, workspace.table(fold(error.view.name)).place, "Change it to match, and build the two together."
        ) from None


def _changes_for(workspace: Workspace, engine: Engine, node: Table, version: str) -> Iterator[Change]:
    state, candidate = workspace.state, candidate_of(node.relation)
    label, old_rejects = str(Label(state.owner, node.materialized, version)), state.entry(node.rejects)
    if (
        old_rejects
        and not (node.has_rejects or node.keeps_rows)
        and (theirs := state.our_label(old_rejects))
        and theirs.materialized == "rejects"
    ):
        yield Drop(old_rejects)  # They would no longer be this table's.
    if node.key in workspace.merging:
        key = workspace.key_of(engine, node)
        replaced = is_replaced("old", engine.name(candidate), key, node.is_snapshot) if key else None
        yield Merge(node.relation, candidate, replaced, label)
    elif node.is_view:
        for relation, macro in _macros_of(workspace.project, node):
            entry = Stored(
                relation,
                "MACRO TABLE" if macro.is_table else "MACRO",
                str(Label(state.owner, "macro", macro.query.digest)),
            )
            yield SetMacro(
                entry, workspace.stored_sql(Session(engine), macro.query), state.functions.get(relation.folded())
            )
        yield SetView(node.relation, workspace.view_sql[node.key], label, state.entry(node.relation))
    else:
        yield Replace(node.relation, candidate, state.entry(node.relation))


def _macros_of(project: Project, node: Table) -> list[tuple[Relation, Macro]]:
    """In a DuckDB file, a view's macros are stored beside it, so that it works for anyone who opens the database."""
    keys = node.query.macros if isinstance(node, Model) and node.is_view and project.settings.target.file else ()
    return [(Relation(node.schema, project.linker.macros[key].name), project.linker.macros[key]) for key in keys]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and SIGTERM until the block ends, so that there is no doubt whether it published."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handled = [number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))]
    before = {number: signal.signal(number, lambda number, _: held.append(number)) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
