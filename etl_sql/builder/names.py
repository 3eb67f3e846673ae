"""Makes the names in a query mean the tables as they will be, without touching the tables that readers see."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from etl_sql.builder import explaining
from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.state import CANDIDATE_PREFIX, State
from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError, Missing, NotFound, SqlError
from etl_sql.core.graph import reach
from etl_sql.core.nodes import STANDARD, Mention, Model, Query, Relation
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import DuckDB
from etl_sql.project.loader import Project
from etl_sql.sql import merging
from etl_sql.sql.quoting import identifier, rewrite


class Tables(NamedTuple):
    """The project's tables as a command has them so far."""

    project: Project
    state: State
    candidates: Mapping[str, Candidate]  # by node; it grows as the steps finish
    leftover_macros: Collection[str] = ()
    common_options: str = ""  # for the commands that messages suggest


class NotBuilt(EtlError):
    """A query reads one of the project's tables that is neither published nor a candidate."""


class Names(ABC):
    """One connection, and what the project's names mean on it."""

    def __init__(self, tables: Tables, engine: Engine) -> None:
        self.engine = engine
        self.meanings: dict[str, str] = {}  # each table's key, and SQL that names it here
        self.verifies_inputs = False  # for queries that may read more than their text shows
        self._tables = tables
        self._project = tables.project
        self._graph = tables.project.graph

    @abstractmethod
    def point(self, key: str, relation: Relation) -> None:
        """Makes a table's name mean another table."""

    @abstractmethod
    def stored_sql(self, query: Query) -> str:
        """Returns the SQL for a view or a macro that is to be published, and so must name the real tables."""

    @abstractmethod
    def prepared(self, query: Query) -> AbstractContextManager[str]:
        """Gives the SQL for a query whose tables all have their meanings. Errors are explained as in `running`."""

    def define(self, key: str, select: str) -> None:
        """Makes a table's name mean the rows of a query."""
        self.meanings[key] = self.engine.shadow(self._project.linker.tables[key].name, select)

    @contextmanager
    def running(self, query: Query) -> Iterator[str]:
        """Gives the SQL to run for a query. An error in the block is reported at the user's own line."""
        self.resolve(query.tables)
        with self.prepared(query) as sql:
            if self.verifies_inputs:
                self._require_no_hidden_inputs(query, sql)
            yield sql

    def resolve(self, keys: Collection[str]) -> None:
        """Gives the tables their meanings, after those that they read through views."""
        makers = self._graph.makers

        def unresolved(key: str) -> list[str]:
            return [read for read in makers[key].reads if read not in self.meanings] if makers[key].is_view else []

        wanted = reach((key for key in keys if key not in self.meanings), unresolved)
        for key in sorted(wanted, key=lambda key: self._graph.position[makers[key].key]):
            self._resolve(key)

    def _resolve(self, key: str) -> None:
        node = self._graph.makers[key]
        relation = node.outputs[key]
        candidates = self._tables.candidates
        candidate = candidates.get(node.key)
        is_view = isinstance(node, Model) and node.is_view
        if is_view and (candidate or not candidates.keys().isdisjoint(self._graph.read_by(node))):
            assert isinstance(node, Model)
            with self.prepared(node.query) as sql:
                self.define(key, sql)
        elif candidate and candidate.form == "changes" and key == node.key:
            self.define(key, self._merged(candidate))
        elif candidate and relation in (node.relation, *candidate.companions):
            self.point(key, candidate_of(relation))
        elif self._tables.state.entry(relation):
            self.point(key, relation)
        else:
            fix = f"Build it first: etl-sql build -s +{node.name}{self._tables.common_options}"
            raise NotBuilt(f"The {node.kind} '{relation.name}' has not been built.", fix=fix, exit_code=FAILED)

    def _merged(self, candidate: Candidate) -> str:
        """Returns a query for the published table with the candidate's changes made."""
        engine = self.engine
        table = engine.name(candidate.node.relation)
        changes = engine.name(candidate_of(candidate.node.relation))
        columns = engine.columns(f"SELECT * FROM {changes}")
        stored = merging.as_columns(table, engine.columns(f"SELECT * FROM {table}"), columns, engine.cast)
        return merging.table_to_be(stored, changes, replaced_by(engine, candidate))

    @contextmanager
    def _explained(self, query: Query, sql: str, is_as_written: bool = True) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            place = explaining.place_of(error, query, sql) if is_as_written else query.place(sql, None)
            if error.missing and error.missing.code == "table":
                linker = self._project.linker
                raise explaining.missing_table(linker, self._tables.state, query, error.missing, place) from None
            if error.missing and error.missing.code == "column":
                raise explaining.missing_column(error.missing, self._columns_read_by(query), place) from None
            raise explaining.in_the_engines_words(error, place) from None

    def _columns_read_by(self, query: Query) -> list[str]:
        names: list[str] = []
        for key in query.tables:
            with suppress(SqlError):
                names += self.engine.columns(f"SELECT * FROM {self.meanings[key]}")
        return names

    def _require_no_hidden_inputs(self, query: Query, sql: str) -> None:
        """Stops a query that reaches one of our tables by a way that neither ordering nor renaming could see."""
        state = self._tables.state
        makers = self._graph.makers
        declared = self._graph.tables_behind(query.tables)
        ours = {state.stored_as(relation): key for key, relation in self._project.linker.tables.items()}
        views = [
            entry.relation for entry in state.relations.values() if entry.type == "VIEW" and state.our_label(entry)
        ]
        undeclared = {
            view.name: view
            for view in views
            if ours.get(view.folded(), fold(view.name)) not in {*declared, *self.meanings}
        }
        for relation in sorted(self.engine.tables_read(sql, undeclared)):
            key = ours.get(relation)
            entry = state.entry(relation)
            if not entry or not state.our_label(entry) or relation.name.startswith(CANDIDATE_PREFIX):
                continue
            if key is None:
                cause = f"This reads {entry.relation}, which is left over: the project no longer builds it there."
                moved = self._project.linker.tables.get(relation.name)
                fix = f"It is now built as {moved}." if moved else "Bring the model back, or stop reading it."
            elif key not in declared:
                name = makers[key].outputs[key].name
                cause = f"This reads '{name}' in a way that its text does not show, so it could get the old rows."
                fix = explaining.declare_input(name)
            elif self._is_replaced(key):
                cause = f"This reads {entry.relation} by a name that leads to its old rows."
                fix = "Leave the schema out of a name that is worked out at run time. Make a view over it a model."
            else:
                continue
            raise EtlError(cause, query.place(sql, None), fix, FAILED)

    def _is_replaced(self, key: str) -> bool:
        """Tells whether a table has a candidate that takes its place whole."""
        candidate = self._tables.candidates.get(self._graph.makers[key].key)
        return candidate is not None and not (candidate.form == "changes" and key == candidate.node.key)


class Shadowing(Names):
    """On DuckDB, temporary views and macros take the tables' own names, so the text runs as it is."""

    engine: DuckDB

    def __init__(self, tables: Tables, engine: DuckDB) -> None:
        super().__init__(tables, engine)
        self._macros: set[str] = set()
        self._unshadowed: set[str] = set()  # tables that mean another table, and have no temporary view of it yet
        if tables.leftover_macros:  # They stay until the publish, and one may have the name of a built-in function.
            engine.prefer_built_in_functions()

    def point(self, key: str, relation: Relation) -> None:
        self.meanings[key] = self.engine.name(relation)
        self._unshadowed.add(key)

    def define(self, key: str, select: str) -> None:
        super().define(key, select)
        self._unshadowed.discard(key)

    def stored_sql(self, query: Query) -> str:
        def real_name(mention: Mention) -> str:
            assert isinstance(mention.subject, Relation)
            if mention.form == "column prefix":
                return identifier(mention.subject.name)
            return self.engine.portable_name(mention.subject)

        return rewrite(query, real_name)

    @contextmanager
    def prepared(self, query: Query) -> Iterator[str]:
        if query.dialect == STANDARD:  # Our own SQL has an alias for each table, so it can name the table itself.
            sql = rewrite(query, lambda mention: self.meanings[mention.key] if mention.key else None)
            with self._explained(query, sql):
                yield sql
            return
        for key in self._unshadowed.intersection(query.tables):
            self.define(key, f"SELECT * FROM {self.meanings[key]}")
        for name in query.functions:
            if name in self._tables.leftover_macros and not self.engine.is_built_in(name):
                cause = f"This calls the macro '{name}', which is no longer in macros/."
                raise NotFound(
                    Missing("function", name), cause, query.place("", None), "Bring it back, or do not call it."
                )
        for key in query.macros:
            if key not in self._macros:
                macro = self._project.linker.macros[key]
                definition = rewrite(macro.query, self._shadow_of)
                with self._explained(macro.query, definition):
                    self.engine.shadow_function(macro.name, definition)
                self._macros.add(key)
        sql = rewrite(query, self._table_with_rowid if query.uses_rowid else self._shadow_of)
        with self._explained(query, sql):
            yield sql

    def _shadow_of(self, mention: Mention) -> str | None:
        """Returns what to put in the place of a name, unless it finds its temporary view by itself."""
        assert isinstance(mention.subject, Relation)
        if mention.form == "column prefix":
            return identifier(mention.subject.name)
        if mention.key is None:
            return self.engine.name(mention.subject)
        return self.meanings[mention.key] if mention.form == "qualified" else None

    def _table_with_rowid(self, mention: Mention) -> str | None:
        """Returns the name of the table itself where there is one, because a view has no rowid."""
        key = mention.key
        if key is None or mention.form == "column prefix" or mention.quotes or self._graph.is_view(key):
            return self._shadow_of(mention)
        table = self._graph.makers[key].outputs[key]
        if self._is_replaced(key):
            name = self.engine.name(candidate_of(table))
        elif self._graph.makers[key].key not in self._tables.candidates and self._tables.state.entry(table):
            name = self.engine.name(table)
        else:
            return self._shadow_of(mention)
        return name if mention.aliased else f"{name} AS {identifier(table.name)}"


def replaced_by(engine: Engine, candidate: Candidate) -> str | None:
    """Returns the condition under which a candidate's changes replace the published row `old`."""
    node = candidate.node
    if not node.unique_key or not candidate.removes_rows:
        return None
    keys = engine.name(candidate.replaced_keys or candidate_of(node.relation))
    return merging.is_replaced(node, keys, engine.columns(f"SELECT * FROM {keys}"), engine.native)
