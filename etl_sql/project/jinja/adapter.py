"""A template's questions to the database: `adapter`, statement() and run_query(). A draft gets empty answers."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from etl_sql.core.errors import EtlError
from etl_sql.core.queries import Answer, Query
from etl_sql.project.jinja.macros import Macros
from etl_sql.project.jinja.relations import Column, TableName
from etl_sql.project.jinja.rendering import Connection, current, unsupported_attribute
from etl_sql.project.jinja.results import ResultTable
from etl_sql.sql.quoting import identifier, in_dialect, literal

_SHOW_TABLES = re.compile(r"(?i)\s*show\s+tables[\s;]*")
_DESCRIBE = re.compile(r"(?is)\s*(describe|summarize)\s+(?:table\s+)?(.*?)[\s;]*")


class Adapter:
    Relation = TableName
    Column = Column

    def __init__(self, macros: Macros, dialect: Callable[[], str]) -> None:
        self.dispatch = macros.dispatch
        self.type = dialect

    def __getattr__(self, name: str) -> NoReturn:
        unsupported_attribute("the adapter", name)

    def quote_as_configured(self, identifier: object, quote_key: str) -> str:
        return self.quote(identifier)

    def quote(self, identifier_: object) -> str:
        return in_dialect(identifier(str(identifier_)), self.type())

    def get_relation(self, database: str | None, schema: str, identifier: str) -> TableName | None:
        return self.load_relation(TableName.create(database, schema, identifier))

    def load_relation(self, relation: TableName) -> TableName | None:
        rendering = current()
        if rendering.connection is None:
            rendering.result.setdefault("looked_up", []).append([str(relation.schema), str(relation.identifier)])
        if not (connection := _connection()):
            return None
        kind = connection.database.kind(_all_of(connection, relation))
        return relation.incorporate(type=kind) if kind else None

    def get_columns_in_relation(self, relation: object) -> list[Any]:
        connection = _connection()
        if not connection or not relation:
            return []
        columns = connection.database.columns(_all_of(connection, relation))
        return [Column.of(name, type_name, self.type()) for name, type_name in columns.items()]

    def get_column_schema_from_query(self, sql: str) -> list[Any]:
        if not (connection := _connection()):
            return []
        columns = connection.database.columns_of_query(connection.link(sql))
        return [Column.of(name, type_name, self.type()) for name, type_name in columns.items()]

    def get_missing_columns(self, from_relation: TableName, to_relation: TableName) -> list[Any]:
        present = {column.name for column in self.get_columns_in_relation(to_relation)}
        return [column for column in self.get_columns_in_relation(from_relation) if column.name not in present]

    def list_schemas(self, database: str) -> list[str]:
        table = run_query(
            f"select schema_name from information_schema.schemata where catalog_name = {literal(database)}"
        )
        return [row[0] for row in table or ()]

    def check_schema_exists(self, database: str, schema: str) -> bool:
        return schema in self.list_schemas(database)

    def list_relations_without_caching(self, schema_relation: TableName) -> list[TableName]:
        database = schema_relation.database
        schema = schema_relation.schema
        where = f"table_schema = {literal(schema)} and table_catalog = coalesce({literal(database)}, table_catalog)"
        table = run_query(f"select table_name, table_type from information_schema.tables where {where} order by 1")
        return [
            TableName.create(database, schema, name, "view" if kind == "VIEW" else "table")
            for name, kind in table or ()
        ]

    def execute(self, sql: str, auto_begin: bool = False, fetch: bool = False) -> tuple[str, ResultTable | None]:
        return "OK", run_query(sql)

    def create_schema(self, relation: TableName) -> str:
        return _write(f"create schema if not exists {relation.without_identifier().include(database=False)}")

    def drop_relation(self, relation: TableName) -> str:
        return _write(f"drop {relation.type or 'table'} if exists {relation} cascade")

    def truncate_relation(self, relation: TableName) -> str:
        return _write(f"delete from {relation}")

    def commit(self) -> str:
        """Does nothing, since a build has one transaction."""
        return ""


def run_query(sql: object) -> ResultTable | None:
    if not (connection := _connection()):
        return None
    text = str(sql)
    if (described := _DESCRIBE.fullmatch(text)) and current().scope.dialect in ("", "duckdb"):
        rows = described[2] if connection.is_query(described[2]) else f"select * from {described[2]}"
        text = f"select * from ({described[1]} {rows}\n)"
    if _SHOW_TABLES.fullmatch(text):
        text = (
            "select table_name as name from information_schema.tables where table_schema = current_schema() order by 1"
        )
    if connection.is_query(text):
        return ResultTable(connection.database.rows(connection.link(text)))
    _write(text)
    return ResultTable(Answer([], []))


def statement(
    name: str | None = None, fetch_result: bool = False, *_: Any, caller: Callable[[], str], **__: Any
) -> str:
    """Runs the body of a {% call %} block, and keeps the result for load_result()."""
    rendering = current()
    if rendering.is_draft:
        rendering.guess()
        return ""
    table = run_query(caller())
    assert table is not None
    rendering.stored[str(name)] = {"response": "OK", "table": table, "data": [tuple(row) for row in table]}
    return ""


def load_result(name: str) -> Any:
    return current().stored.get(name)


def is_full_refresh() -> bool:
    connection = _connection()
    return connection.database.is_full_refresh() if connection else False


def _connection() -> Connection | None:
    rendering = current()
    rendering.guess()
    return None if rendering.is_draft else rendering.connected()


def _all_of(connection: Connection, relation: object) -> Query:
    return connection.link(f"select * from {relation}")


def _write(sql: str) -> str:
    """Passes on a hook's statement. Any other template may only read."""
    if connection := _connection():
        if not connection.may_write:
            cause = f"A template may only read the database, and this runs: {' '.join(sql.split())[:60]}"
            raise EtlError(cause, fix="Move the statement to a pre_hook or a post_hook.")
        current().result.setdefault("statements", []).append(sql)
    return ""
