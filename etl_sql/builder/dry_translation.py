"""Translates the project with the types that a dry run has found, to list what a build would refuse."""

from etl_sql.builder.dry_run import DryRun, Unknown
from etl_sql.builder.stand_ins import as_read_back
from etl_sql.builder.translating import BoundQuery, Inputs, is_translated, with_unknown_types
from etl_sql.core.columns import Columns
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Model, Node
from etl_sql.core.queries import Query, Relation
from etl_sql.engines.local import EmptyDatabase
from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.translation import Known


class DryTranslation:
    def __init__(self, run: DryRun, empty: EmptyDatabase) -> None:
        self._run = run
        self._empty = empty
        self._project = run.project
        self._selected: dict[str, Columns] = {}  # by model: its query's columns, from its inputs as the engine has them

    def check(self, node: Node) -> None:
        """Adds a node's refusals to the dry run's errors. Call this after its inputs."""
        for template in node.queries:
            query = self._run.workspace.tables.as_rendered(template)
            if query.text and is_translated(self._project, query):
                with self._run.checking(node):
                    bound = BoundQuery(self._run.workspace.tables, self._empty, query, self._inputs(query))
                    is_main = isinstance(node, Model) and template is node.query
                    if is_main:
                        self._selected[node.key] = bound.columns
                    if self._is_exact(node, query, bound) and is_main:
                        self._selected[node.key] = bound.columns_as_held()

    def _is_exact(self, node: Node, query: Query, bound: BoundQuery) -> bool:
        """Notes a query's refusals, and tells whether it has none."""
        try:
            if not query.is_best_effort:
                mistakes = bound.refusals()
            elif refusal := bound.translated().refusal:
                raise Unknown(
                    f"it is left to sqlglot, and only a build and a diff can test that. {refusal.rstrip('.')}"
                )
            else:
                mistakes = []
        except SqlMistake as mistake:
            mistakes = [mistake]
        told = [error.place for error in self._run.errors.get(node.key, ())]
        for found in mistakes:
            if (place := query.place(query.text, found.offset)) not in told:
                self._run.errors.setdefault(node.key, []).append(EtlError(found.cause, place, found.fix))
        return not mistakes

    def _inputs(self, query: Query) -> Inputs:
        self._run.require_known(query.tables)
        inputs: dict[str | tuple[str, ...], Known] = {key: Known(key, self._columns(key)) for key in query.tables}
        for parts in query.others:
            relation = Relation(*(self._project.settings.target.schema, *parts)[-2:])
            if columns := self._run.seen.columns_of(relation):
                inputs[parts] = Known(relation.name, columns)
        for table, columns in self._run.seen.in_other_catalogs.items() if query.others else ():
            inputs[table] = Known(table.name, columns)
        return inputs

    def _columns(self, key: str) -> Columns:
        maker = self._project.graph.makers[key]
        selected = self._selected.get(maker.key, Columns())
        found = with_unknown_types(self._run.columns(key) or Columns())
        columns = Columns((name, selected.get(name, kind)) for name, kind in found.items())
        return as_read_back(columns, self._project.settings.target.engine, is_loaded=not isinstance(maker, Model))
