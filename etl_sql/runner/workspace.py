"""Makes a query's names mean the tables-to-be, without touching the tables that readers see."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from etl_sql.engines.base import Engine
from etl_sql.errors import FAILED, EtlError
from etl_sql.nodes import Mention, Model, Query, Relation, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner.explaining import declare_input, explained
from etl_sql.runner.state import CANDIDATE_PREFIX, State, candidate_of
from etl_sql.sql import merging
from etl_sql.sql.quoting import identifier, rewrite

if TYPE_CHECKING:
    from etl_sql.runner.dialects import Dialects


class Session:
    """A connection, and the names that it has been taught."""

    def __init__(self, engine: Engine, is_wary: bool = False) -> None:
        self.engine = engine
        self.is_wary = is_wary  # of queries that may read more than their text shows
        self.tables: dict[str, str] = {}  # key, and SQL that names the table here
        self.macros: set[str] = set()

    def teach(self, name: str, select: str) -> None:
        self.tables[fold(name)] = self.engine.shadow(name, select)

    def teach_as(self, name: str, relation: Relation) -> None:
        if self.engine.has_macros:
            self.teach(name, f"SELECT * FROM {self.engine.name(relation)}")
        else:
            self.tables[fold(name)] = self.engine.name(relation)


class Workspace(ExitStack):
    def __init__(self, project: Project, engine: Engine, state: State) -> None:
        super().__init__()
        self.project, self.state, self.engine = project, state, engine
        self.pending: set[str] = set()  # keys of what is built and not yet published
        self.merging: set[str] = set()  # those whose candidates are changes to the published table
        self.row_counts = state.row_counts()  # as last known, which is enough to tell large from small
        self.view_sql: dict[str, str] = {}  # of the pending views, as it is to be stored
        self.stopping = threading.Event()
        self._local = threading.local()
        self._dialects: Dialects | None = None
        if not engine.has_macros:
            from etl_sql.runner import dialects

            self._dialects = self.enter_context(dialects.Dialects(self))

    def interrupt(self) -> None:
        self.stopping.set()
        self.engine.interrupt()

    def session(self, wary: bool = False, fresh: bool = False) -> Session:
        """This thread's session, or one that has been taught nothing."""
        if (wary or fresh) and self.engine.has_macros:
            return Session(self.engine.fork(), wary)
        if not hasattr(self._local, "session"):
            self._local.session = Session(self.engine.fork())
        session: Session = self._local.session
        return Session(session.engine, wary) if wary or fresh else session

    def table(self, key: str) -> Table:
        node = self.project.graph.nodes[key]
        assert isinstance(node, Table)
        return node

    @contextmanager
    def running(self, session: Session, query: Query) -> Iterator[str]:
        """The SQL to run for a query. An error in the block is reported at the user's own line."""
        graph = self.project.graph
        for node in graph.in_order(
            graph.through_views(set(query.tables) - session.tables.keys()) - session.tables.keys()
        ):
            self._teach_table(session, self.table(node.key))
        with self._spelled(session, query) as sql:
            if session.is_wary:
                self._require_no_hidden_inputs(session, query, sql)
            yield sql

    def stored_sql(self, session: Session, query: Query) -> str:
        """For a view or a macro that is to be published, and so must name the real tables."""
        engine = session.engine
        if self._dialects:
            names = {key: engine.portable_name(self.table(key).relation) for key in query.tables}
            return self._dialects.spell(session, query, names)

        def real_name(mention: Mention) -> str:
            assert isinstance(mention.subject, Relation)
            is_prefix = mention.form == "column prefix"
            return identifier(mention.subject.name) if is_prefix else engine.portable_name(mention.subject)

        return rewrite(query, real_name)

    def key_of(self, engine: Engine, node: Table) -> list[str]:
        """Its unique_key as its candidate spells it. Some engines mind the case."""
        columns = engine.columns(f"SELECT * FROM {engine.name(candidate_of(node.relation))}") if node.unique_key else {}
        return merging.as_spelled(node.unique_key, columns)

    def _teach_table(self, session: Session, node: Table) -> None:
        engine, candidate = session.engine, candidate_of(node.relation)
        if (
            isinstance(node, Model)
            and node.is_view
            and not self.pending.isdisjoint({node.key, *self.project.graph.read_by(node)})
        ):
            with self._spelled(session, node.query) as sql:
                session.teach(node.name, sql)
        elif node.key in self.pending and node.key in self.merging:
            table, changes = engine.name(node.relation), engine.name(candidate)
            old, new = (engine.columns(f"SELECT * FROM {name}") for name in (table, changes))
            old_rows = merging.as_columns(table, old, new, engine.cast)
            session.teach(
                node.name, merging.table_to_be(old_rows, changes, self.key_of(engine, node), node.is_snapshot)
            )
        elif node.key in self.pending or self.state.entry(node.relation):
            session.teach_as(node.name, candidate if node.key in self.pending else node.relation)
        else:
            fix = f"Build it first: etl-sql build -s +{node.name}"
            raise EtlError(f"The {node.kind} '{node.name}' has not been built.", fix=fix, exit_code=FAILED)

    @contextmanager
    def _spelled(self, session: Session, query: Query) -> Iterator[str]:
        if self._dialects:
            sql = self._dialects.spell(session, query, session.tables)
            with explained(self, session, query, sql, is_as_written=query.dialect == session.engine.dialect):
                yield sql
        else:
            with self.as_written(session, query) as sql:
                yield sql

    @contextmanager
    def as_written(self, session: Session, query: Query) -> Iterator[str]:
        """On DuckDB, where temporary views and macros give the user's own text its meaning."""
        for key in (key for key in query.macros if key not in session.macros):
            macro = self.project.linker.macros[key]
            definition = rewrite(macro.query, lambda mention: self._shadowed(session, mention, False))
            with explained(self, session, macro.query, definition):
                session.engine.shadow_function(macro.name, definition)
            session.macros.add(key)
        sql = rewrite(query, lambda mention: self._shadowed(session, mention, query.uses_rowid))
        with explained(self, session, query, sql):
            yield sql

    def _shadowed(self, session: Session, mention: Mention, uses_rowid: bool) -> str | None:
        relation = mention.subject
        assert isinstance(relation, Relation)
        key = fold(relation.name)
        if mention.form == "column prefix":
            return identifier(relation.name)
        if self.project.linker.tables[key] != relation:
            return session.engine.name(relation)
        is_plain = key not in self.merging and not self.project.graph.is_view(key)
        if uses_rowid and is_plain and not mention.quotes and not self._dialects:
            # A view has no rowid, so the table itself is named.
            table = candidate_of(relation) if key in self.pending else relation
            return session.engine.name(table) + f" AS {identifier(relation.name)}" * (not mention.aliased)
        return session.tables[key] if mention.form == "qualified" else None

    def _require_no_hidden_inputs(self, session: Session, query: Query, sql: str) -> None:
        """Stops a query that reaches one of our tables by a way that ordering or shadowing could not see."""
        declared = self.project.graph.through_views(query.tables)
        ours = {self.state.stored_as(relation): key for key, relation in self.project.linker.tables.items()}
        views = [
            entry.relation
            for entry in self.state.relations.values()
            if entry.type == "VIEW" and self.state.our_label(entry)
        ]
        undeclared = {
            view.name: view
            for view in views
            if ours.get(view.folded(), fold(view.name)) not in {*declared, *session.tables}
        }
        for relation in sorted(session.engine.tables_read(sql, undeclared)):
            key, entry = ours.get(relation), self.state.entry(relation)
            if not entry or not self.state.our_label(entry) or relation.name.startswith(CANDIDATE_PREFIX):
                continue
            if key is None:
                cause = f"This reads {entry.relation}, which is left over: the project no longer builds it there."
                moved = self.project.linker.tables.get(relation.name)
                fix = f"It is now built as {moved}." if moved else "Bring the model back, or stop reading it."
            elif key not in declared:
                name = self.table(key).name
                cause = f"This reads '{name}' in a way that its text does not show, so it could get the old rows."
                fix = declare_input(name)
            elif key in self.pending and key not in self.merging:
                cause = f"This reads {entry.relation} by a name that leads to its old rows."
                fix = "Leave the schema out of a name that is worked out at run time. Make a view over it a model."
            else:
                continue
            raise EtlError(cause, query.place(sql, None), fix, FAILED)
