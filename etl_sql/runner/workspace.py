"""Makes a query's names mean the tables-to-be, without touching the tables that readers see."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from etl_sql.engines.duckdb import Engine
from etl_sql.errors import FAILED, EtlError, SqlError, did_you_mean
from etl_sql.nodes import Mention, Model, Query, Relation, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner.state import CANDIDATE_PREFIX, SCHEMA, State, candidate_of
from etl_sql.sql import merging
from etl_sql.sql.quoting import identifier, rewrite

_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|.* does not have a column named) "(.*?)"[^\n]*(?:\s+Candidate bindings:(.*))?', re.DOTALL
)


class Session:
    """A connection, and the names that it has been taught."""

    def __init__(self, engine: Engine, is_wary: bool = False) -> None:
        self.engine = engine
        self.is_wary = is_wary  # of queries that may read more than their text shows
        self.tables: set[str] = set()
        self.macros: set[str] = set()


class Workspace:
    def __init__(self, project: Project, engine: Engine, state: State) -> None:
        self.project, self.state, self._engine = project, state, engine
        self.pending: set[str] = set()  # keys of what is built and not yet published
        self.merging: set[str] = set()  # those whose candidates are changes to the published table
        self.stopping = threading.Event()
        self._local = threading.local()

    def interrupt(self) -> None:
        self.stopping.set()
        self._engine.interrupt()

    def session(self, wary: bool = False, fresh: bool = False) -> Session:
        """This thread's session, or one that has been taught nothing."""
        if wary or fresh:
            return Session(self._engine.fork(), wary)
        if not hasattr(self._local, "session"):
            self._local.session = Session(self._engine.fork())
        session: Session = self._local.session
        return session

    def table(self, key: str) -> Table:
        node = self.project.graph.nodes[key]
        assert isinstance(node, Table)
        return node

    @contextmanager
    def running(self, session: Session, query: Query, suffix: str = "") -> Iterator[str]:
        """The SQL to run for a query. An error in the block is reported at the user's own line.

        `suffix` completes a query that is only a select list.
        """
        graph = self.project.graph
        for node in graph.in_order(graph.through_views(set(query.tables) - session.tables) - session.tables):
            self._teach_table(session, self.table(node.key))
        with self._with_macros(session, query) as sql:
            if session.is_wary:
                self._require_no_hidden_inputs(session, query, sql + suffix)
            yield sql

    def _require_no_hidden_inputs(self, session: Session, query: Query, sql: str) -> None:
        """Stops a query that reaches one of our tables by a way that ordering or shadowing could not see."""
        declared = self.project.graph.through_views(query.tables)
        views = [
            entry for entry in self.state.relations.values() if entry.type == "VIEW" and self.state.our_label(entry)
        ]
        # A view leaves no trace in a plan, so each is replaced by a trap.
        traps = {
            entry.relation.name: entry.relation
            for entry in views
            if fold(entry.relation.name) not in {*declared, *session.tables}
        }
        for relation in sorted(session.engine.tables_read(sql, traps)):
            key, entry = relation.name, self.state.entry(relation)
            ours = self.project.linker.tables.get(key)
            if not entry or not self.state.our_label(entry) or key.startswith(CANDIDATE_PREFIX):
                continue
            if not ours or ours.folded() != relation:
                cause = f"This reads {entry.relation}, which is left over: the project no longer builds it there."
                fix = f"It is now built as {ours}." if ours else "Bring the model back, or stop reading it."
            elif key not in declared:
                cause = f"This reads '{ours.name}' in a way that its text does not show, so it could get the old rows."
                fix = _declare(ours.name)
            elif key in self.pending and key not in self.merging:
                cause = f"This reads {ours} by a name that leads to its old rows."
                fix = "Leave the schema out of a name that is worked out at run time. Make a view over it a model."
            else:
                continue
            raise EtlError(cause, query.place(sql, None), fix, FAILED)

    def _teach_table(self, session: Session, node: Table) -> None:
        engine = session.engine
        if (
            isinstance(node, Model)
            and node.is_view
            and not self.pending.isdisjoint({node.key, *self.project.graph.read_by(node)})
        ):
            with self._with_macros(session, node.query) as sql:
                engine.shadow(node.name, sql)
        elif node.key in self.pending and node.key in self.merging:
            table, changes = engine.name(node.relation), engine.name(candidate_of(node.relation))
            old_rows = merging.as_columns(
                table, *(engine.columns(f"SELECT * FROM {name}") for name in (table, changes))
            )
            engine.shadow(node.name, merging.table_to_be(old_rows, changes, node.unique_key, node.is_snapshot))
        elif node.key in self.pending:
            engine.shadow(node.name, f"SELECT * FROM {engine.name(candidate_of(node.relation))}")
        elif self.state.entry(node.relation):
            engine.shadow(node.name, f"SELECT * FROM {engine.name(node.relation)}")
        else:
            fix = f"Build it first: etl-sql build -s +{node.name}"
            raise EtlError(f"The {node.kind} '{node.name}' has not been built.", fix=fix, exit_code=FAILED)
        session.tables.add(node.key)

    @contextmanager
    def _with_macros(self, session: Session, query: Query) -> Iterator[str]:
        for key in query.macros:
            if key not in session.macros:
                macro = self.project.linker.macros[key]
                with self._explaining(session, macro.query) as definition:
                    session.engine.shadow_function(macro.name, definition)
                session.macros.add(key)
        with self._explaining(session, query) as sql:
            yield sql

    @contextmanager
    def _explaining(self, session: Session, query: Query) -> Iterator[str]:
        def shadowed(mention: Mention) -> str | None:
            assert isinstance(mention.subject, Relation)
            name = mention.subject.name
            if query.uses_rowid and mention.form != "column prefix" and not mention.quotes:
                # A view has no rowid, so the table itself is named.
                is_new = fold(name) in self.pending - self.merging and not self.project.graph.is_view(fold(name))
                if is_new and self.project.linker.tables[fold(name)] == mention.subject:
                    return session.engine.name(candidate_of(mention.subject)) + f" AS {identifier(name)}" * (
                        not mention.aliased
                    )
                if fold(name) not in self.pending:
                    return session.engine.name(mention.subject)
            if mention.form == "qualified":
                is_ours = self.project.linker.tables[fold(name)] == mention.subject
                return session.engine.shadow_name(name) if is_ours else session.engine.name(mention.subject)
            return identifier(name) if mention.form == "column prefix" else None

        sql = rewrite(query, shadowed)
        try:
            yield sql
        except SqlError as error:
            start = error.statement.rfind(sql)
            offset = error.offset - start if error.offset is not None and start >= 0 else -1
            if offset < 0 and start >= 0 and (named := re.search(r'"(\w+)"', error.cause)):
                # Without a position from the engine, the name that it complains of is the next best thing.
                offset = found.start() if (found := re.search(rf"(?i)\b{named[1]}\b", sql)) else -1
            cause, fix = self._reword(error, session, query)
            raise EtlError(cause, query.place(sql, offset if 0 <= offset < len(sql) else None), fix, FAILED) from None

    def _reword(self, error: SqlError, session: Session, query: Query) -> tuple[str, str]:
        """The engine's message, with suggestions from the project and none of our own names."""
        if name := error.missing_table:
            tables = self.project.linker.tables
            if fold(name) in query.tables:
                return f"'{name}' is not found under that schema.", "Leave the schema out, or name it with ref()."
            if fold(name) in tables and "does not exist because schema" not in error.cause:
                where = tables[fold(name)]
                return f"'{name}' is not found here.", f"It is built as {where}. {_declare(name)}"
            stored = [entry.relation.name for entry in self.state.relations.values() if entry.relation.schema != SCHEMA]
            known = [table.name for table in tables.values()] + [
                n for n in stored if not n.startswith(CANDIDATE_PREFIX)
            ]
            fix = did_you_mean(name, known, "Add a model or a seed of that name, or correct the name.")
            if fold(name) in self.project.linker.disabled:
                fix = "It is switched off with `enabled: false`."
            return f"There is no table named '{name}'.", fix
        if column := _UNKNOWN_COLUMN.match(error.cause):
            near = [name.rpartition(".")[2] for name in re.findall(r'"([^"]*)"', column[2] or "")]
            for key in query.tables:
                near += session.engine.columns(f"SELECT * FROM {identifier(self.table(key).name)}")
            near = [name for name in dict.fromkeys(near) if fold(name) != fold(column[1])]
            otherwise = f"The columns include: {', '.join(near[:8])}." if near else "Text goes in single quotes."
            return f"There is no column named '{column[1]}'.", did_you_mean(column[1], near, otherwise)
        cause, _, more = error.cause.replace(CANDIDATE_PREFIX, "").replace("temp.main.", "").partition("\n")
        return cause, "\n".join([line.strip() for line in more.splitlines() if line.strip()][:4])


def _declare(name: str) -> str:
    return f"Name it as an input by adding this line: -- depends_on: {{{{ ref('{name}') }}}}"
