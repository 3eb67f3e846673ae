"""Works out every table's columns without building it, by giving DuckDB's own binder empty tables in memory."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb import DuckDB, empty_table
from etl_sql.errors import EtlError
from etl_sql.nodes import STANDARD, Model, Node, Query, Rejects, Relation, Seed, Source, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner import history
from etl_sql.runner.explaining import column_named
from etl_sql.runner.extract import NoFiles, load_input
from etl_sql.runner.plan import Planner, is_remote
from etl_sql.runner.results import Step
from etl_sql.runner.rules import apply_rules, require_condition
from etl_sql.runner.state import State, candidate_of
from etl_sql.runner.workspace import Workspace
from etl_sql.sql.quoting import identifier

Columns = Mapping[str, str]
_LARGE_FILE_BYTES = 2**24


class Unknown(Exception):
    """Why something cannot be checked without data."""


class LastSeen:
    """What the target database holds, if it could be opened."""

    def __init__(self, project: Project, engine: Engine | None) -> None:
        self.state = State(engine, project.settings) if engine else None
        self.columns = engine.all_columns() if engine else {}
        self._planner = Planner(project, self.state) if self.state else None

    def of(self, node: Table) -> Columns | None:
        return (
            self.columns.get(self.state.stored_as(node.relation))
            if self.state and self.state.version(node.relation)
            else None
        )

    def is_current(self, node: Table) -> bool:
        return self._planner is not None and self._planner.is_as_defined(node)

    def stored_functions(self, query: Query) -> list[str]:
        return self._planner.stored_functions(query) if self._planner else []

    def others(self) -> dict[Relation, Columns]:
        """The tables and views that the project did not make."""
        state = self.state
        return (
            {
                entry.relation: self.columns[key]
                for key, entry in state.relations.items()
                if key in self.columns and not state.our_label(entry)
            }
            if state
            else {}
        )


def stand_in_for_others(engine: Engine, project: Project, tables: Mapping[Relation, Columns]) -> None:
    schemas = {relation.schema for relation in (*project.linker.tables.values(), *tables)}
    for schema in schemas | {project.settings.target.schema}:
        engine.create_schema(schema)
    for relation, columns in tables.items():
        engine.create_table(relation, empty_table(columns))


class Binder:
    def __init__(self, project: Project, scratch: Engine, seen: LastSeen, hurried: bool = False) -> None:
        """If `hurried`, a large file is taken to have the columns that it had last time."""
        self._project, self._seen, self._hurried = project, seen, hurried
        stand_in_for_others(scratch, project, seen.others())
        self.workspace = Workspace(project, scratch, State(scratch, project.settings))
        self.session = self.workspace.session()
        self.errors: dict[str, list[EtlError]] = {}
        self.unknown: dict[str, str] = {}  # key, and why it could not be checked
        self._partly_known: set[str] = set()  # only their declared columns are known, or those of their inputs
        self._done: set[str] = set()

    def columns(self, key: str) -> Columns | None:
        for node in self._project.graph.in_order(self._project.graph.upstream([key]) - self._done):
            self.bind(node)
        if key not in self.workspace.pending:
            return None
        with self.workspace.running(self.session, Query("", self.workspace.table(key).place, "", tables=(key,))):
            return self.session.engine.columns(f"SELECT * FROM {identifier(self.workspace.table(key).name)}")

    @contextmanager
    def checking(self, node: Node) -> Iterator[None]:
        """Notes what goes wrong in the block: as a mistake if it is sure to be one."""
        try:
            yield
        except Unknown as reason:
            self.unknown.setdefault(node.key, str(reason))
        except EtlError as error:
            if doubt := self._doubt(node, error):
                self.unknown.setdefault(node.key, doubt)
            else:
                self.errors.setdefault(node.key, []).append(error)

    def require_inputs(self, node: Node) -> None:
        for key in node.inputs:
            if key not in self.workspace.pending:
                name = self._project.graph.nodes[key].name
                raise Unknown(
                    f"it reads {name}, which has an error"
                    if key in self.errors
                    else f"the columns of {name} are not known"
                )

    def bind(self, node: Node) -> None:
        """Call this for a table after its inputs."""
        self._done.add(node.key)
        if not self._partly_known.isdisjoint(node.inputs):
            self._partly_known.add(node.key)
        if not isinstance(node, Table) or isinstance(node, Rejects):
            return
        is_made = False
        with self.checking(node):
            if isinstance(node, Model):
                self.require_inputs(node)
                self._bind_model(node)
            elif isinstance(node, Seed | Source):
                self._bind_input(node)
            is_made = True
        if is_made:
            self._bind_settings(node)

    def bind_query(self, query: Query) -> None:
        require_duckdb(query)
        with self.workspace.running(self.session, query) as sql:
            self.session.engine.columns(sql)

    def _bind_model(self, model: Model) -> None:
        engine = self.session.engine
        require_duckdb(model.query)
        with self.workspace.running(self.session, model.query) as sql:
            if model.query.pivots:
                if not (columns := self._seen.of(model)):
                    raise Unknown("the columns of a PIVOT depend on the data")
                sql = empty_table(columns)
            engine.create_table(candidate_of(model.relation), f"SELECT * FROM (\n{sql}\n) LIMIT 0")

    def _bind_input(self, node: Seed | Source) -> None:
        engine, candidate, seen = self.session.engine, candidate_of(node.relation), self._seen.of(node)
        is_large = self._hurried and not (
            isinstance(node, Seed) and node.path.is_file() and node.path.stat().st_size < _LARGE_FILE_BYTES
        )
        if not is_remote(node) and not (seen and (is_large or self._seen.is_current(node))):
            try:
                load_input(self.workspace, engine, node, None, Step(node.kind, node.name, ""))
                for relation in [candidate, candidate_of(node.rejects)][: 1 + (node.options.on_bad_row == "reject")]:
                    engine.create_table(relation, f"FROM {engine.name(relation)} LIMIT 0")
                return
            except NoFiles:
                pass
        declared = {fold(name): (name, kind) for name, kind in node.options.column_types.items()}
        columns = {name: declared.pop(fold(name), (name, kind))[1] for name, kind in (seen or {}).items()} | dict(
            declared.values()
        )
        if not columns:
            raise Unknown("it has never been loaded, and declares no `column_types`")
        if not seen:
            self._partly_known.add(node.key)
        engine.create_table(candidate, empty_table(columns))
        if node.options.on_bad_row == "reject":
            bad_lines = {"_failed_rules": "VARCHAR", "_file": "VARCHAR", "_line": "BIGINT", "_text": "VARCHAR"}
            engine.create_table(candidate_of(node.rejects), empty_table(bad_lines))

    def _bind_settings(self, node: Table) -> None:
        """A mistake in these leaves the table's columns known, so its children are still checked."""
        engine, pending = self.session.engine, self.workspace.pending
        source = f" FROM {engine.name(candidate_of(node.relation))} AS {identifier(node.name)}"
        for rule in node.rules:
            with self.checking(node):
                self.require_inputs(node)
                require_duckdb(rule.query)
                require_condition(self.workspace, self.session, node, rule)
        self.session.tables.pop(node.key, None)
        if node.key not in self.errors and node.key not in self.unknown:
            with self.checking(node):
                apply_rules(self.workspace, self.session, node, Step(node.kind, node.name, ""))
                pending |= {fold(node.rejects.name)} if node.has_rejects else set()
        if isinstance(node, Source) and node.cursor:
            with self.checking(node):
                column_named(node, node.cursor.column, engine.columns(f"SELECT *{source}"), "cursor")
        if node.keeps_rows:
            with self.checking(node):
                history.start(engine, node)
        pending.add(node.key)
        if isinstance(node, Model) and node.incremental_query:
            with self.checking(node):
                self.bind_query(node.incremental_query)

    def _doubt(self, node: Node, error: EtlError) -> str | None:
        is_partly_known = not self._partly_known.isdisjoint({node.key, *node.inputs})
        names_a_column = re.match("There is no column|The (unique_key|cursor)", error.cause)
        if is_partly_known and names_a_column and not error.fix.startswith("Did you mean"):
            return f"{error.cause.rstrip('.')} among those that its source declares"
        if stored := next((name for query in node.queries for name in self._seen.stored_functions(query)), None):
            return f"it calls {stored}, which is only in the database"
        if (
            self._seen.state is None
            and re.match("There is no table|.* Function with name", error.cause)
            and "Did you mean '" not in error.fix
        ):
            return "it may use something in the database, which could not be opened"
        if error.cause.startswith("No files found") or any(
            table.name in error.cause
            for table in self._project.linker.sources.values()
            if error.cause.startswith("There is no table")
        ):
            return "it reads something that is not there yet"
        return None


def require_duckdb(query: Query) -> None:
    if query.dialect not in (DuckDB.dialect, STANDARD):
        raise Unknown(f"it is written for {query.dialect}, and only DuckDB runs in memory")
