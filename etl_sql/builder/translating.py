"""Gives the translator what it needs to know of the project: a query's macros, its tables and its columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from etl_sql.builder.names import Shadowing, Translation
from etl_sql.builder.tables import Tables
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Node
from etl_sql.core.queries import STANDARD, Query, Relation
from etl_sql.engines.duckdb.engine import UNKNOWN_TYPE, empty_table
from etl_sql.engines.local import EmptyDatabase
from etl_sql.project.loader import Project
from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.quoting import in_other_catalog

if TYPE_CHECKING:
    from etl_sql.sql.translation import Known

# The tables that a query reads. The project's are under their keys, and others under their folded names.
# One in another of Spark's catalogs is under its relation.
Inputs = Mapping[str | tuple[str, ...], "Known"]
_LONGEST_NAME = 63


def is_translated(project: Project, query: Query) -> bool:
    return query.dialect not in (project.settings.target.engine, STANDARD)


def untranslatable(project: Project, nodes: Iterable[Node]) -> Iterator[tuple[Node, EtlError]]:
    """Finds all that can be refused before anything is built, and so without knowing the columns' types."""
    dialect = project.settings.target.engine
    foreign = [
        (node, query)
        for node in nodes
        for query in node.queries
        if query.text and is_translated(project, query) and not query.is_best_effort
    ]
    for node, query in foreign:
        macros = _macros(project, query)

        def refusals(query: Query = query, macros: Mapping[str, str] = macros) -> list[tuple[str, int | None, str]]:
            from etl_sql.sql.translation import unsupported

            return [(found.cause, found.offset, found.fix) for found in unsupported(query.text, dialect, macros)]

        slot = ("refusals", query.text, dialect, macros)
        for cause, offset, fix in project.settings.cache.remember(slot, refusals, lambda found: not found):
            yield node, EtlError(cause, query.place(query.text, offset), fix)


def _macros(project: Project, query: Query) -> dict[str, str]:
    return {key: project.linker.macros[key].query.text for key in query.macros}


class BoundQuery:
    """A query in DuckDB's SQL, with the columns of its tables, and those that DuckDB says it has."""

    def __init__(self, tables: Tables, empty: EmptyDatabase, query: Query, inputs: Inputs) -> None:
        self._project = tables.project
        self._query = query
        self._inputs = inputs
        self.columns = _described(tables, empty, query, inputs)
        dialect = self._project.settings.target.engine
        macros = _macros(self._project, query)
        self._arguments = (query.text, dialect, self._resolve, macros, list(self.columns.items()))

    def _resolve(self, parts: Sequence[str]) -> "Known":
        if (table := in_other_catalog(parts)) in self._inputs:
            return self._inputs[table]
        return self._inputs[self._project.linker.key_of(parts) or tuple(map(fold, parts))]

    def translated(self) -> Translation:
        from etl_sql.sql.translation import translate

        if mistakes := self._long_names():
            raise mistakes[0]
        try:
            return Translation(translate(*self._arguments), self.columns)
        except SqlMistake as mistake:
            if not self._query.is_best_effort:
                raise
            from etl_sql.sql.translation.best_effort import transpile

            return Translation(transpile(*self._arguments), self.columns, refusal=mistake.cause)

    def refusals(self) -> list[SqlMistake]:
        from etl_sql.sql.translation import refusals

        return [*refusals(*self._arguments), *self._long_names()]

    def columns_as_held(self) -> Columns:
        """Returns the columns, and marks each INTERVAL that is an input's text. The query must have no refusals."""
        from etl_sql.sql.translation import column_types
        from etl_sql.sql.translation.types import TEXT_INTERVAL

        if not any(TEXT_INTERVAL in kind for table in self._inputs.values() for kind in table.columns.values()):
            return self.columns
        pairs = zip(self.columns.items(), column_types(*self._arguments[:4]), strict=True)
        return Columns((name, ours if TEXT_INTERVAL in ours else kind) for (name, kind), ours in pairs)

    def _long_names(self) -> list[SqlMistake]:
        """DuckDB names a column that has no alias by its whole expression."""
        cause = f"PostgreSQL allows {_LONGEST_NAME} bytes in a column's name, and this has more: "
        names = self.columns if self._project.settings.target.engine == "postgres" else ()
        fix = "Give the column a shorter name with AS."
        return [SqlMistake(cause + name, None, fix) for name in names if len(name.encode()) > _LONGEST_NAME]


def _described(tables: Tables, empty: EmptyDatabase, query: Query, inputs: Inputs) -> Columns:
    """Returns the columns that DuckDB would give. It also reports mistakes better than a translation can."""
    from etl_sql.sql.translation.types import unmarked

    with empty.held() as database:
        local = Shadowing(tables, database.fork())
        for name, table in inputs.items():
            no_rows = empty_table({column: unmarked(kind) for column, kind in table.columns.items()})
            if isinstance(name, str):
                local.define(name, no_rows)
            else:
                relation = Relation(*("main", *name)[-2:])
                local.engine.create_schema(relation.schema)
                local.engine.create_table(relation, no_rows)
        with local.prepared(query._replace(uses_rowid=False)) as sql:
            return with_unknown_types(local.engine.columns(sql))


def with_unknown_types(columns: Columns) -> Columns:
    """Returns columns of the empty database, with a name in lower case for each type that only the engine has."""
    return Columns((name, kind.lower() if kind == UNKNOWN_TYPE else kind) for name, kind in columns.items())
