"""Builds the tables with no rows, in the empty database, so that DuckDB's own binder works out their columns."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property

from etl_sql.builder import other_catalogs, stand_ins
from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.decisions import Decision
from etl_sql.builder.files import Files
from etl_sql.builder.jobs import Job
from etl_sql.builder.materialisations import build_table
from etl_sql.builder.production import produce
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.results import Step
from etl_sql.builder.rules import require_condition
from etl_sql.builder.source_producers import InPlaceProducer
from etl_sql.builder.state import SCHEMA, State
from etl_sql.builder.storable import require_storable_sql
from etl_sql.builder.workspace import Workspace
from etl_sql.connectors.files.base import BAD_LINE_COLUMNS
from etl_sql.core.columns import Columns
from etl_sql.core.errors import EtlError, NotFound, SqlError
from etl_sql.core.nodes import Loaded, Model, Node, PythonModel, Seed, Source, Table
from etl_sql.core.queries import STANDARD, Query, Relation
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import DuckDB, empty_table
from etl_sql.engines.local import EmptyDatabase
from etl_sql.project.loader import Project

_LARGE_FILE_BYTES = 2**24
_CREATES = re.compile(r"(?i)\b(create\s+(?!(unique\s+)?index)|create_|attach|call|copy|import|load\s|rename)")


class Unknown(Exception):
    """Says why something cannot be checked without data."""


class LastSeen:
    """What the target's database holds. Without an engine, it could not be opened."""

    def __init__(self, recipes: Recipes, engine: Engine | None) -> None:
        self.recipes = recipes
        self.is_open = engine is not None
        self.columns = engine.all_columns() if engine else {}
        self._engine = engine

    def of(self, table: Relation) -> Columns | None:
        """Returns the columns of one of the project's published tables."""
        state = self.recipes.state
        columns = self.columns_of(table) if state.version(table) else None
        return columns and stand_ins.as_meant(columns, self._types_meant.get(table, {}))

    @cached_property
    def _types_meant(self) -> dict[Relation, Mapping[str, str]]:
        makers = self.recipes.project.graph.makers
        return {node.outputs[key]: stand_ins.recorded(self.recipes.state, node) for key, node in makers.items()}

    def others(self) -> dict[Relation, Columns]:
        """Returns the columns of the tables and views that the project did not make."""
        state = self.recipes.state
        tables = (entry.relation for entry in state.relations.values() if not state.our_label(entry))
        return {table: columns for table in tables if (columns := self.columns_of(table))} | self.in_other_catalogs

    @cached_property
    def in_other_catalogs(self) -> dict[Relation, Columns]:
        return other_catalogs.all_that_exist(self.recipes.project, self._engine) if self._engine else {}

    def columns_of(self, table: Relation) -> Columns | None:
        state = self.recipes.state
        if self._engine and (name := state.elsewhere(table)):
            with suppress(SqlError):  # A view may be broken.
                self.columns[state.stored_as(table)] = self._engine.columns_of(name)
        return self.columns.get(state.stored_as(table))


class DryRun:
    def __init__(self, project: Project, empty: EmptyDatabase, seen: LastSeen, is_hurried: bool = False) -> None:
        """If `is_hurried`, a large or missing file is taken to have the columns that it had last time."""
        self.project = project
        self.seen = seen
        self.is_hurried = is_hurried
        self.errors: dict[str, list[EtlError]] = {}
        self.unknown: dict[str, str] = {}  # each node that could not be checked, and why
        self.partly_known: set[str] = set()  # only their declared columns are known, or those of their inputs
        self._done: set[str] = set()
        with empty.held() as self.engine:
            self._stand_in_for_others()
        self.workspace = self.workspace_for(project)

    def workspace_for(self, project: Project) -> Workspace:
        """Returns a workspace on the empty database in which nothing has been built."""
        return Workspace(Recipes(project, State.blank(project.settings), Files(project.settings)), self.engine)

    def columns(self, key: str) -> Columns | None:
        """Returns a table's columns, if they can be known."""
        graph = self.project.graph
        for node in graph.in_order(graph.upstream([graph.makers[key].key]) - self._done):
            self.build(node)
        return self.engine.columns(f"FROM {self.engine.name(table)}") if (table := self._candidate(key)) else None

    def build(self, node: Node) -> None:
        """Builds a table with no rows. Call this after its inputs."""
        self._done.add(node.key)
        if not self.partly_known.isdisjoint(node.inputs):
            self.partly_known.add(node.key)
        if not isinstance(node, Table):
            return
        if isinstance(node, PythonModel) and not node.refusal:
            if not self._stand_in_for(node) or self.seen.recipes.has_other_code(node):
                self.workspace.tables.made_from_rows.add(node.key)
            if node.key not in self.seen.recipes.state.deferred:
                self.unknown[node.key] = "it is written in Python, and only a build runs that"
            return
        is_late = any(query.late for query in node.queries)
        recipes = self.seen.recipes
        if (node.key in recipes.state.deferred or (is_late and recipes.is_as_defined(node))) and self._stand_in_for(
            node
        ):
            return
        is_native = isinstance(node, Model) and node.query.dialect != DuckDB.dialect
        if is_native and not node.refusal and recipes.is_as_defined(node) and self._stand_in_for(node):
            with self.checking(node):  # Its readers can be checked, though it cannot.
                require_duckdb(node.queries[0])
            return
        if node.refusal:
            self.errors[node.key] = [node.refusal]
            return
        node = dataclasses.replace(node, extras=None)  # Hooks may write anywhere.
        # A view is built as a table, so that a chain of them is not bound over and over.
        whole = dataclasses.replace(node, materialized="table") if node.is_view else node
        has_rows = self._attempt(whole)
        if isinstance(node, Model) and node.is_view:
            with self.checking(node):
                require_storable_sql(self.project, node)
        if has_rows and node.key not in self.workspace.candidates:
            self._build_around_mistakes(whole)
        if has_rows and isinstance(node, Model) and node.incremental_query:
            with self.checking(node):
                self.bind(node.incremental_query)

    def bind(self, query: Query) -> None:
        require_duckdb(query)
        names = self.workspace.names()
        with names.running(query) as sql:
            names.engine.columns(sql)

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

    def require_known(self, tables: Iterable[str]) -> None:
        for key in tables:
            if not self._candidate(key):
                maker = self.project.graph.makers[key]
                name = maker.outputs[key].name
                if maker.key in self.errors:
                    raise Unknown(f"it reads {name}, which has an error")
                raise Unknown(f"the columns of {name} are not known")

    def _candidate(self, key: str) -> Relation | None:
        node = self.project.graph.makers[key]
        candidate = self.workspace.candidates.get(node.key)
        table = candidate_of(node.outputs[key])
        return table if candidate and table in candidate.tables else None

    def _attempt(self, node: Table) -> bool:
        """Takes a table through the real step. Tells whether it got as far as its own rows."""
        step = Step(node.kind, node.name, "")
        with self.checking(node):
            job = Job(self.workspace, Decision(node, {}, version="unchecked"), step)
            candidate = build_table(job, _NoRows(self).produce).candidate
            assert candidate
            self.workspace.candidates[node.key] = candidate
        return step.rows is not None

    def _build_around_mistakes(self, node: Table) -> None:
        """A mistake in its rules or its key leaves a table's columns known, so that its readers are still checked."""
        names = self.workspace.fresh_names()
        for rule in node.rules:  # The step stopped at the first of them.
            with self.checking(node):
                self.require_known(key for key in rule.query.tables if key != node.key)
                require_duckdb(rule.query)
                require_condition(names, node, rule, candidate_of(node.relation))
        self._attempt(dataclasses.replace(node, rules=(), flagged=None, has_rejects=False, sets_lines_aside=False))
        self.workspace.candidates.setdefault(node.key, Candidate(node, "table", "unchecked"))

    def _stand_in_for(self, node: Table) -> bool:
        """Takes a table to have the columns that it was last seen with, and tells whether it has been seen."""
        found = {table: columns for table in node.outputs.values() if (columns := self.seen.of(table))}
        if len(found) < len(node.outputs):
            return False
        for table, columns in found.items():
            self.engine.create_table(candidate_of(table), empty_table(columns))
        self.workspace.candidates[node.key] = Candidate(node, "table", "unchecked", tuple(found)[1:])
        return True

    def _stand_in_for_others(self) -> None:
        others = self.seen.others()
        schemas = {relation.schema for relation in (*self.project.linker.tables.values(), *others)}
        for schema in schemas | {self.project.settings.target.schema, SCHEMA}:
            self.engine.create_schema(schema)
        for relation, columns in others.items():
            self.engine.create_table(relation, empty_table(columns))

    def _doubt(self, node: Node, error: EtlError) -> str | None:
        """Returns why the error may be no mistake in the project."""
        for query in node.queries:
            if query.late:
                return "its template asks the database, which has no rows here"
            if functions := self.seen.recipes.hand_made_functions(query):
                return f"it calls {functions[0]}, which is only in the database"
        graph = self.project.graph
        if guessed := sorted(self.workspace.tables.made_from_rows & graph.upstream(node.inputs)):
            return f"the columns of {graph.nodes[guessed[0]].name} may depend on the data"
        if not isinstance(error, NotFound):
            return None
        if error.code != "column" and self.may_hooks_create:
            return f"a hook may make {error.name}"
        if error.code == "column":
            is_partly_known = not self.partly_known.isdisjoint({node.key, *node.inputs})
            if is_partly_known and not error.suggestion:
                return f"{error.cause.rstrip('.')} among those that its source declares"
            return None
        if not self.seen.is_open and error.code != "file" and not error.suggestion:
            return "it may use something in the database, which could not be opened"
        return None

    @cached_property
    def may_hooks_create(self) -> bool:
        """Whether a table, a function or a file that is missing now may be made by a hook in time."""
        makers = self.project.graph.makers.values()
        hooks = [*self.project.start_hooks, *(hook for table in makers if table.extras for hook in table.extras.hooks)]
        return any(_CREATES.search(hook.texts()) for hook in hooks)


class _NoRows:
    """Stands in for every producer. It gives a table's columns and none of its rows, and fetches nothing."""

    def __init__(self, run: DryRun) -> None:
        self._run = run

    def produce(self, job: Job) -> bool:
        node = job.node
        if isinstance(node, Model):
            self._select(job, node)
        else:
            assert isinstance(node, Loaded)
            self._load(job, node)
        job.step.rows = 0
        job.step.rejected = 0
        for rule in node.rules:
            self._run.require_known(key for key in rule.query.tables if key != node.key)
            require_duckdb(rule.query)
        return True

    def _select(self, job: Job, model: Model) -> None:
        self._run.require_known(model.query.tables)
        require_duckdb(model.query)
        with job.names.running(model.query) as sql:
            if model.query.pivots:
                if not (columns := self._run.seen.of(model.relation)):
                    raise Unknown("the columns of a PIVOT depend on the data")
                sql = empty_table(columns)
            job.engine.create_table(candidate_of(model.relation), f"SELECT * FROM (\n{sql}\n) LIMIT 0")

    def _load(self, job: Job, node: Loaded) -> None:
        run = self._run
        seen = run.seen.of(node.relation)
        added = self._parent_columns(job, node)
        columns = self._read_files(job, node, is_optional=seen is not None)
        if columns is None:
            # `empty_table` takes a type in lower case for another engine's.
            declared = Columns({name: kind.upper() for name, kind in node.options.column_types.items()})
            if seen and run.seen.recipes.is_as_defined(node):
                declared = Columns()
            columns = Columns({name: declared.get(name, kind) for name, kind in (seen or {}).items()}).plus(declared)
            if not columns:
                raise Unknown("it has never been loaded, and declares no `column_types`")
            if not seen:
                run.partly_known.add(node.key)
        job.engine.create_table(candidate_of(node.relation), empty_table(columns.plus(added)))
        if node.sets_lines_aside:
            job.engine.create_table(candidate_of(node.rejects), empty_table(BAD_LINE_COLUMNS))

    def _parent_columns(self, job: Job, node: Loaded) -> Columns:
        if not isinstance(node, Source) or not node.for_each:
            return Columns()
        from etl_sql.builder.parents import checked_columns

        self._run.require_known(node.for_each.tables)
        require_duckdb(node.for_each)
        return checked_columns(job, node)

    def _read_files(self, job: Job, node: Loaded, is_optional: bool) -> Columns | None:
        """Returns the columns of a table's files, unless it has none or its published table will do."""
        recipes = self._run.seen.recipes
        producer = recipes.producer(node)
        if producer.is_remote or (isinstance(producer, InPlaceProducer) and not producer.is_seen_here):
            return None
        is_small = isinstance(node, Seed) and node.path.is_file() and node.path.stat().st_size < _LARGE_FILE_BYTES
        if is_optional and ((self._run.is_hurried and not is_small) or recipes.is_as_defined(node)):
            return None
        try:
            produce(producer, job)
        except NotFound as error:
            may_be_archived = node.keeps_rows and is_optional
            if error.code != "file" or not (self._run.is_hurried or may_be_archived):
                raise
            return None
        return job.batch().columns


def require_duckdb(query: Query) -> None:
    if query.dialect not in (DuckDB.dialect, STANDARD):
        raise Unknown(f"it is written for {query.dialect}, and only DuckDB runs in memory")
