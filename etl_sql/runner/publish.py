"""The only code that changes what readers see. It changes all of it in one transaction."""

import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from etl_sql.engines.base import Stored
from etl_sql.engines.duckdb import Engine
from etl_sql.errors import EtlError, Problems, SqlError
from etl_sql.nodes import Macro, Mention, Model, Node, Query, Relation, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner.state import Label, Record, State, candidate_of
from etl_sql.sql.merging import is_replaced
from etl_sql.sql.quoting import identifier, rewrite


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
            if entry and not state.our_label(entry) and fold(entry.relation.name) not in adopted:
                label = Label.of(entry)
                maker = f"belongs to another project or target ({label.owner})" if label else "was not made by etl-sql"
                problems.add(
                    f"The {entry.type.split()[0].lower()} {entry.relation} {maker}, so it will not be replaced.",
                    node.place,
                    f"Rename one of the two, or hand it over: add --adopt {entry.relation.name}",
                )


def publish(
    project: Project, engine: Engine, state: State, records: Mapping[str, Record], merging: Collection[str]
) -> None:
    """`records` holds every table to publish and every test that passed. Those in `merging` keep their rows."""
    tables = [node for node in project.graph.in_order(records) if isinstance(node, Table)]
    swapped = {candidate_of(node.relation).folded() for node in tables if not node.is_view}
    stored_macros: set[Relation] = set()
    with engine.transaction():
        for leftover in state.candidates():
            if leftover.relation.folded() not in swapped:
                engine.drop(leftover)
        for node in tables:
            if (old := state.entry(node.relation)) and node.key not in merging:
                engine.drop(old)
            label = state.our_label(state.entry(node.rejects))
            if label and label.materialized == "rejects" and not node.has_rejects:
                engine.drop(Stored(node.rejects, "TABLE", None))  # They would no longer be this table's.
            if node.key in merging:
                changes = candidate_of(node.relation)
                replaced = is_replaced("old", engine.name(changes), node.unique_key, node.is_snapshot)
                label = Label(state.owner, node.materialized, records[node.key].version)
                engine.merge(Stored(node.relation, "TABLE", str(label)), changes, replaced if node.unique_key else None)
                continue
            if not (isinstance(node, Model) and node.is_view):
                engine.rename(candidate_of(node.relation), node.name)
                continue
            for relation, macro in _macros_of(project, node):
                if relation not in stored_macros:
                    _store_macro(engine, state, relation, macro)
                    stored_macros.add(relation)
            engine.create_view(node.relation, naming_real_tables(engine, node.query))
            engine.comment(Stored(node.relation, "VIEW", str(Label(state.owner, "view", records[node.key].version))))
        for view in project.graph.in_order(project.graph.views_over(node.key for node in tables)):
            if isinstance(view, Table) and state.version(view.relation):
                _require_working(engine, view)
        state.write(engine, records)


def _require_working(engine: Engine, view: Table) -> None:
    try:
        engine.columns(f"SELECT * FROM {engine.name(view.relation)}")
    except SqlError as error:
        cause = f"This view would stop working: {error.cause.splitlines()[0]}"
        raise EtlError(cause, view.place, "Change it to match, and build the two together.") from None


def _macros_of(project: Project, node: Table) -> list[tuple[Relation, Macro]]:
    """A view's macros are stored beside it, so that it works for anyone who opens the database."""
    keys = node.query.macros if isinstance(node, Model) and node.is_view else ()
    return [(Relation(node.schema, project.linker.macros[key].name), project.linker.macros[key]) for key in keys]


def _store_macro(engine: Engine, state: State, relation: Relation, macro: Macro) -> None:
    if old := state.functions.get(relation.folded()):
        engine.drop(old)
    engine.create_function(relation, naming_real_tables(engine, macro.query))
    label = Label(state.owner, "macro", macro.query.digest)
    engine.comment(Stored(relation, "MACRO TABLE" if macro.is_table else "MACRO", str(label)))


def naming_real_tables(engine: Engine, query: Query) -> str:
    def real_name(mention: Mention) -> str:
        assert isinstance(mention.subject, Relation)
        is_prefix = mention.form == "column prefix"
        return identifier(mention.subject.name) if is_prefix else engine.portable_name(mention.subject)

    return rewrite(query, real_name)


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
