"""A query's SQL for an engine other than DuckDB: as written if it is in that engine's dialect, or else translated."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack

from etl_sql.engines.base import Columns, Engine
from etl_sql.engines.duckdb import UNKNOWN_TYPE, empty_table, scratch
from etl_sql.errors import FAILED, EtlError
from etl_sql.nodes import STANDARD, Mention, Node, Query, Relation, fold
from etl_sql.project.loader import Project
from etl_sql.runner.workspace import Session, Workspace
from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.quoting import identifier, in_dialect, rewrite


def untranslatable(project: Project, nodes: Iterable[Node]) -> Iterator[tuple[Node, EtlError]]:
    """All that can be refused before anything is built, and so without knowing the columns' types."""
    dialect, cache = project.settings.target.engine, project.settings.cache
    foreign = [(node, query) for node in nodes for query in node.queries if query.dialect not in (dialect, STANDARD)]
    for node, query in foreign:
        macros = _macros(project, query)

        def refusals(query: Query = query, macros: Mapping[str, str] = macros) -> list[tuple[str, int | None, str]]:
            from etl_sql.sql.translation import unsupported

            return [(found.cause, found.offset, found.fix) for found in unsupported(query.text, dialect, macros)]

        for cause, offset, fix in cache.remember(
            ("refusals", query.text, dialect, macros), refusals, lambda found: not found
        ):
            yield node, EtlError(cause, query.place(query.text, offset), fix)


def _macros(project: Project, query: Query) -> dict[str, str]:
    return {key: project.linker.macros[key].query.text for key in query.macros}


class Dialects(ExitStack):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._project = workspace, workspace.project
        self._local: Engine | None = None
        self._turn = threading.Lock()

    def spell(self, session: Session, query: Query, names: Mapping[str, str]) -> str:
        """`names` has the SQL that is to name each of the project's tables."""
        engine = session.engine
        try:
            if query.dialect == STANDARD:
                return self._with_real_columns(session, query, self._renamed(query, names, STANDARD))
            if query.dialect == engine.dialect:
                sql = self._renamed(query, names, engine.dialect)
                macros = {
                    key: self._renamed(self._project.linker.macros[key].query, names, engine.dialect)
                    for key in query.macros
                }
                if macros:
                    from etl_sql.sql.translation import inline_macros

                    sql = inline_macros(sql, engine.dialect, macros)
                return engine.native(sql)
            return engine.native(self._translated(session, query, names))
        except SqlMistake as mistake:
            raise EtlError(mistake.cause, query.place(query.text, mistake.offset), mistake.fix, FAILED) from None

    def _renamed(self, query: Query, names: Mapping[str, str], dialect: str) -> str:
        def name(mention: Mention) -> str | None:
            relation = mention.subject
            if not isinstance(relation, Relation) or self._project.linker.tables[fold(relation.name)] != relation:
                return None
            # As it was typed, so that it is folded, or not, as the names before its columns are.
            typed = re.findall(r'"(?:[^"]|"")*"|`[^`]*`|[^.\s]+', query.text[mention.start : mention.end])[-1]
            if mention.form == "column prefix":
                return str(typed)
            return in_dialect(names[fold(relation.name)], dialect) + f" AS {typed}" * (not mention.aliased)

        return rewrite(query, name)

    def _with_real_columns(self, session: Session, query: Query, sql: str) -> str:
        """YAML names a column in any case. Our own SQL always has a table's alias before it."""
        if session.engine.folds_quoted_names:
            return sql
        exact = [name for key in query.tables for name in self._columns(session, session.tables[key])]
        real = {fold(name): name for name in exact}

        def spelled(match: re.Match[str]) -> str:
            name = match[1].replace('""', '"')
            return "." + identifier(name if name in exact else real.get(fold(name), name))

        return re.sub(r'\."((?:[^"]|"")*)"(?! as )', spelled, sql)

    def _translated(self, session: Session, query: Query, names: Mapping[str, str]) -> str:
        from etl_sql.sql.translation import Known, translate

        columns = {key: self._columns(session, session.tables[key]) for key in query.tables}
        others = {parts: name for parts in query.others if (name := self._name_of_other(session, parts))}
        other_columns = {parts: self._columns(session, name) for parts, name in others.items()}

        def resolve(parts: Sequence[str]) -> Known:
            key, folded = self._project.linker.key_of(parts), tuple(map(fold, parts))
            return Known(names[key], columns[key]) if key else Known(others[folded], other_columns[folded])

        output = self._output(query, columns, other_columns)
        return translate(query.text, session.engine.dialect, resolve, _macros(self._project, query), output)

    def _name_of_other(self, session: Session, parts: Sequence[str]) -> str | None:
        """Somebody else's table, which DuckDB's SQL may name in any case."""
        schema = parts[-2] if len(parts) > 1 else self._project.settings.target.schema
        entry = self._workspace.state.entry(Relation(schema, parts[-1]))
        return entry and session.engine.name(entry.relation)

    def _columns(self, session: Session, name: str) -> Columns:
        return session.engine.columns(f"SELECT * FROM {name}")

    def _output(
        self, query: Query, columns: Mapping[str, Columns], others: Mapping[tuple[str, ...], Columns]
    ) -> list[tuple[str, str]]:
        """The columns that DuckDB would give. It also reports the query's mistakes better than a translation can."""
        with self._turn:
            self._local = self._local or self.enter_context(scratch())
            local = Session(self._local.fork())
            for key, known in columns.items():
                local.teach(self._workspace.table(key).name, empty_table(known))
            for parts, other in others.items():
                relation = Relation(*("main", *parts)[-2:])
                local.engine.create_schema(relation.schema)
                local.engine.create_table(relation, empty_table(other))
            with self._workspace.as_written(local, query) as sql:
                described = local.engine.columns(sql)
        return [(name, "UNKNOWN" if type_name == UNKNOWN_TYPE else type_name) for name, type_name in described.items()]
