"""Names on an engine other than DuckDB: they are replaced in the text, and DuckDB's SQL is translated."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from etl_sql.builder import other_catalogs
from etl_sql.builder.names import Names, Translation
from etl_sql.builder.stand_ins import as_read_back, as_translated
from etl_sql.builder.tables import Tables
from etl_sql.builder.translating import BoundQuery
from etl_sql.core.columns import Columns
from etl_sql.core.errors import FAILED, EtlError, SqlError
from etl_sql.core.nodes import Model
from etl_sql.core.queries import STANDARD, Mention, Query, Relation
from etl_sql.engines.base import Engine
from etl_sql.engines.local import EmptyDatabase
from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.quoting import aliased, identifier, in_dialect, last_name, rewrite


class Renaming(Names):
    def __init__(self, tables: Tables, engine: Engine, empty: EmptyDatabase) -> None:
        super().__init__(tables, engine)
        self._empty = empty
        self._assumed: dict[str, Columns] = {}  # by the SQL that stands for a table

    def assume(self, key: str, columns: Columns) -> None:
        """Takes a table to have these columns, so that SQL can be translated before it is built."""
        self.point(key, self._project.linker.tables[key])
        is_loaded = not isinstance(self._graph.makers[key], Model)
        self._assumed[self.meanings[key]] = as_read_back(columns, self.engine.dialect, is_loaded)

    def stored_sql(self, query: Query) -> str:
        tables = self._project.linker.tables
        names = {key: self._inlined(key) or self.engine.name(tables[key]) for key in query.tables}
        return self._sql(
            query._replace(mentions=tuple(each for each in query.mentions if each.form != "catalog")), names
        )

    @contextmanager
    def prepared(self, query: Query) -> Iterator[str]:
        self.translation = None
        sql = self._sql(query, self.meanings)
        with self._explained(query, sql, is_as_written=query.dialect == self.engine.dialect), self._naming_sqlglot():
            yield sql

    @contextmanager
    def _naming_sqlglot(self) -> Iterator[None]:
        """Adds to an engine's error that the SQL was sqlglot's, if it was. The user's own text may have no mistake."""
        refusal = self.translation.refusal if self.translation else ""
        try:
            yield
        except SqlError as error:
            if refusal:
                cause, *more = error.cause.splitlines()
                error.cause = "\n".join([cause, f"The query was left to sqlglot. {refusal}", *more])
            raise

    def _sql(self, query: Query, names: Mapping[str, str]) -> str:
        """Returns the query in the engine's SQL. `names` has the SQL that is to name each of the project's tables."""
        try:
            if query.dialect == STANDARD:
                return self._with_real_columns(query, self._renamed(query, names, STANDARD))
            if query.dialect == self.engine.dialect:
                return self.engine.native(self._as_written(query, names))
            self.translation = self._translated(query, names)
            return self.engine.native(self.translation.sql)
        except SqlMistake as mistake:
            raise EtlError(mistake.cause, query.place(query.text, mistake.offset), mistake.fix, FAILED) from None

    def _as_written(self, query: Query, names: Mapping[str, str]) -> str:
        dialect = self.engine.dialect
        sql = self._renamed(query, names, dialect)
        if not query.macros:
            return sql
        from etl_sql.sql.translation import inline_macros

        macros = {key: self._renamed(self._project.linker.macros[key].query, names, dialect) for key in query.macros}
        return inline_macros(sql, dialect, macros)

    def _renamed(self, query: Query, names: Mapping[str, str], dialect: str) -> str:
        def name(mention: Mention) -> str | None:
            if mention.form == "catalog" and dialect == "postgres":
                return self._catalog(query, mention)
            if mention.key is None:
                return None
            if mention.form == "column prefix":
                return last_name(query, mention)
            return aliased(query, mention, in_dialect(names[mention.key], dialect))

        return rewrite(query, name)

    def _with_real_columns(self, query: Query, sql: str) -> str:
        """Gives the columns that YAML names their real case. Our own SQL always has a table's alias before them."""
        if not self.engine.minds_case:
            return sql
        columns = Columns(item for key in query.tables for item in self._columns(self.meanings[key]).items())

        def real(match: re.Match[str]) -> str:
            name = match[1].replace('""', '"')
            return "." + identifier(columns.real_name(name) if name in columns else name)

        return re.sub(r'\."((?:[^"]|"")*)"(?! as )', real, sql)

    def _translated(self, query: Query, names: Mapping[str, str]) -> Translation:
        from etl_sql.sql.translation import Known

        inputs: dict[str | tuple[str, ...], Known] = {
            key: Known(names[key], self._columns_meant(key)) for key in query.tables
        }
        for parts in query.others:
            if name := self._name_of_other(parts):
                inputs[parts] = Known(name, self._columns(name))
        for table, columns in other_catalogs.read_by(self._project, self.engine, query).items():
            inputs[table] = Known(other_catalogs.name_of(table), columns)
        return BoundQuery(self.tables, self._empty, query, inputs).translated()

    def _name_of_other(self, parts: Sequence[str]) -> str | None:
        """Returns the name of somebody else's table, which DuckDB's SQL may write in any case."""
        schema = parts[-2] if len(parts) > 1 else self._project.settings.target.schema
        entry = self.tables.state.entry(Relation(schema, parts[-1]))
        return entry and self.engine.name(entry.relation)

    def _columns_meant(self, key: str) -> Columns:
        name = self.meanings[key]
        return self._assumed.get(name) or as_translated(self._columns(name), self.tables.types_meant(key))

    def _columns(self, name: str) -> Columns:
        return self._assumed.get(name) or self.engine.columns(f"SELECT * FROM {name}")
