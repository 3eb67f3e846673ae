"""Answers a template's questions from the tables as they will be, and notes any that go beyond its inputs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from etl_sql.builder.catalog import Connection
from etl_sql.builder.explaining import declare_input
from etl_sql.builder.staleness import require_no_write_put_off, require_true_catalog
from etl_sql.core.errors import FAILED, EtlError, NotBuilt, NotFound
from etl_sql.core.nodes import Loaded
from etl_sql.core.queries import Answer, Query, StepResult
from etl_sql.engines.base import Stored

_MOST_ROWS = 1_000_000


def render_late(names: Connection, query: Query) -> tuple[Query, list[str]]:
    """Returns the query that a template gives, and its warnings."""
    assert query.late
    nodes = names.tables.project.graph.nodes.values()
    owner = next((node.key for node in nodes if any(own is query for own in node.queries)), None)
    inquiry = Inquiry(names, query.tables, owner)
    with inquiry.rendering():
        rendered = query.late(inquiry)
    if inquiry.has_read_rows and owner:
        names.tables.made_from_rows.add(owner)
    inquiry.account_for(rendered)
    tables = tuple(dict.fromkeys([*query.tables, *rendered.tables]))
    return rendered._replace(tables=tables, volatile=inquiry.volatile), inquiry.notes


class Inquiry:
    def __init__(self, names: Connection, inputs: Collection[str], owner: str | None, is_strict: bool = True) -> None:
        """If it `is_strict`, a question about a table that may be built at the same time is an error."""
        self.volatile = ""  # why the same inputs may give other answers
        self.notes: list[str] = []
        self.has_read_rows = False
        self.step_results: Mapping[str, StepResult] = {}
        self._names = names
        self._tables = names.tables
        self._graph = names.tables.project.graph
        self._inputs = inputs
        self._owner = owner
        self._is_strict = is_strict and owner is not None

    @contextmanager
    def rendering(self) -> Iterator[None]:
        """Marks an error from the block as one that the template may have made of the rows that it has read."""
        try:
            yield
        except EtlError as error:
            error.has_free_text |= self.has_read_rows and not isinstance(error, NotFound)
            raise

    def rows(self, query: Query) -> Answer:
        engine = self._names.engine
        self.account_for(query)
        require_true_catalog(self._names, query, self._inputs)
        require_no_write_put_off(self._names, query)
        if any(mention.form == "catalog" for mention in query.mentions):
            query = query._replace(tables=(*query.tables, *self._inputs))
        with self._names.running(query) as sql:
            columns = list(engine.columns(sql))
            rows: list[tuple[Any, ...]] = engine.execute(f"SELECT * FROM (\n{sql}\n) AS asked LIMIT {_MOST_ROWS + 1}")
        if len(rows) > _MOST_ROWS:
            raise EtlError(f"A template's query may give at most {_MOST_ROWS:,} rows.", fix="Do this work in SQL.")
        if rows and len(rows[0]) != len(columns):
            raise EtlError("Two columns of a template's query have one name.", fix="Give each its own with AS.")
        self.has_read_rows = True
        return Answer(columns, rows)

    def columns_of_query(self, query: Query) -> Mapping[str, str]:
        self.account_for(query)
        require_no_write_put_off(self._names, query, reads_rows=False)
        with self._names.running(query) as sql:
            return self._described(sql, query)

    def columns(self, table: Query) -> Mapping[str, str]:
        key = next(iter(table.tables), None)
        if key is not None and not self._is_settled(key):
            entry = self._published(key)
            name = entry and self._tables.state.name(self._names.engine, entry.relation)
            return self._described(f"SELECT * FROM {name}", table) if name else {}
        try:
            if key is None or key == self._owner or not self._is_strict:
                return self.columns_of_query(table)
            # A table that has had its step keeps its columns, and packages ask for them over and over.
            self.account_for(table)
            if (key, table.dialect) not in self._tables.columns:
                self._tables.columns[key, table.dialect] = self.columns_of_query(table)
            return self._tables.columns[key, table.dialect]
        except NotBuilt:
            if key != self._owner:
                raise
            return {}
        except NotFound as error:
            if error.code not in ("table", "schema"):
                raise
            return {}

    def kind(self, table: Query) -> str | None:
        key = next(iter(table.tables), None)
        if key is not None and not self._is_settled(key):
            entry = self._published(key)
            return entry.type.lower() if entry else None
        try:
            if not self.columns(table):
                return None
        except NotBuilt:
            return None
        if key is not None:
            return "view" if self._graph.is_view(key) else "table"
        parts = table.others[0][-2:] if table.others else ()
        entries = (entry for relation, entry in self._tables.state.relations.items() if relation == parts)
        return next((entry.type.lower() for entry in entries), "table")

    def is_full_refresh(self) -> bool:
        if self._tables.is_full_refresh:
            self.volatile = "was rendered for a full refresh"
        return self._tables.is_full_refresh

    def command(self) -> str:
        return self._tables.command

    def results(self) -> Mapping[str, StepResult]:
        return self.step_results

    def rerun_always(self, reason: str) -> None:
        self.volatile = reason

    def note(self, text: str) -> None:
        self.notes.append(text)

    def account_for(self, query: Query) -> None:
        """Notes whatever a query reads that the recipe does not cover. Stops if that may not be ready."""
        for key in query.tables:
            if not self._is_settled(key):
                raise self._undeclared(key)
            if key not in self._inputs:
                self.volatile = f"reads {key}, which is not among its inputs"
        functions = {relation.name for relation in self._tables.state.functions()} if query.functions else set()
        if query.volatile or query.files or query.macros or not functions.isdisjoint(query.functions):
            self.volatile = query.volatile or "reads a file or calls a macro"

    def _described(self, select: str, query: Query) -> Mapping[str, str]:
        engine = self._names.engine
        return engine.declared_columns(select) if query.dialect == engine.dialect else engine.columns(select)

    def _is_settled(self, key: str) -> bool:
        """Tells whether a table is an input, or is above one and has had its step."""
        if key in self._inputs:
            return True
        makers = self._graph.makers
        if not self._tables.unfinished.isdisjoint(makers[each].key for each in self._graph.tables_behind([key])):
            return False
        if (
            isinstance(makers[key], Loaded) and not makers[key].inputs
        ):  # A step whose template asks the database waits for all of these.
            return True
        return not self._is_strict or makers[key].key in self._graph.upstream(makers[each].key for each in self._inputs)

    def _published(self, key: str) -> Stored | None:
        """Returns the catalog's entry for the template's own table, or for one that is built after it."""
        maker = self._graph.makers[key]
        if self._is_strict and self._owner and maker.key not in self._graph.downstream([self._owner]):
            raise self._undeclared(key)
        self.volatile = f"looks at {key}, which is not among its inputs"
        return self._tables.state.entry(maker.outputs[key])

    def _undeclared(self, key: str) -> EtlError:
        name = self._graph.makers[key].name
        if key == self._owner:
            return EtlError(
                "Only an incremental model can read its own rows, inside {% if is_incremental() %}.", exit_code=FAILED
            )
        cause = (
            f"Its template comes to read '{name}' only once it has asked the database, so that may not be built yet."
        )
        return EtlError(cause, fix=declare_input(name), exit_code=FAILED)
