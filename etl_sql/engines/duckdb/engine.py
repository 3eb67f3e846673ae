"""The DuckDB engine."""

import glob
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import duckdb

from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import FAILED, EtlError, SqlError, did_you_mean
from etl_sql.core.nodes import Rows, Target
from etl_sql.core.queries import Relation
from etl_sql.core.type_names import SAME_IF_EQUAL, is_nested, kind_of
from etl_sql.engines.base import (
    BrokenView,
    Change,
    Drop,
    Edit,
    Engine,
    KeepWorking,
    Merge,
    Replace,
    Run,
    SetMacro,
    SetView,
    Stored,
)
from etl_sql.engines.duckdb import file as duckdb_file
from etl_sql.engines.duckdb.errors import as_sql_error, translating
from etl_sql.engines.waiting import take_turn
from etl_sql.sql.json_values import json_text
from etl_sql.sql.quoting import identifier, literal, literals

UNKNOWN_TYPE = "BIT"
_PASSING_MEMORY = "1GB"
_PASSING_FILE = "TYPE duckdb, READ_WRITE, STORAGE_VERSION 'latest'"
_BITS_PER_VALUE = 32
_ATTACHED, _DIVERTED = "_etl_sql_other", "_etl_sql_aside"  # names of databases
_TRAP = "_etl_sql_trap_"


@contextmanager
def connect(target: Target, read_only: bool, wait: float, on_wait: Callable[[str], None]) -> Iterator["DuckDB"]:
    with duckdb_file.opened(Path(target.database), read_only, wait, on_wait) as connection:
        engine = _configured(connection, target)
        for statement in target.setup:
            try:
                engine.execute(statement)
            except SqlError as error:  # The statement is not shown, since it may hold a password.
                cause = f"The profile's {statement.split()[0]} failed: {error.cause.splitlines()[0]}"
                raise EtlError(cause, target.place._replace(text=""), exit_code=FAILED) from None
        yield engine


@contextmanager
def scratch(target: Target | None = None) -> Iterator["DuckDB"]:
    """An empty database that is gone afterwards. What does not fit in memory goes to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder, duckdb_file.scratch() as connection:
        connection.execute(f"SET temp_directory = {literal(folder)}")
        if not (target and target.file):  # It only passes rows on, and has no `settings` to say how much it may take.
            connection.execute(f"SET memory_limit = {literal(_PASSING_MEMORY)}")
        yield _configured(connection, target if not target or target.file else target._replace(settings={}))


def _configured(connection: duckdb.DuckDBPyConnection, target: Target | None) -> "DuckDB":
    database = connection.execute("SELECT current_database()").fetchall()[0][0]
    engine = DuckDB(connection, database, target.schema if target else "main")
    # In UTC, a project gives the same answers on every machine.
    settings = {"TimeZone": "UTC", **({"file_search_path": target.root, **target.settings} if target else {})}
    for name, value in settings.items():
        try:
            engine.execute(f"SET GLOBAL {identifier(name)} = {literal(value)}")
        except SqlError as error:
            known = [row[0] for row in engine.execute("SELECT name FROM duckdb_settings()")]
            fix = "" if name in known else did_you_mean(name, known)
            raise EtlError(
                f"The setting '{name}': {error.cause.splitlines()[0]}", target and target.place, fix
            ) from None
    return engine


def empty_table(columns: Mapping[str, str]) -> str:
    """Another engine's own types, which are in lower case, become one that nothing can be done with."""
    values = [
        f"NULL::{UNKNOWN_TYPE if kind.islower() else kind} AS {identifier(name)}" for name, kind in columns.items()
    ]
    return f"SELECT {', '.join(values)} LIMIT 0"


def syntax_error(sql: str) -> SqlError | None:
    with duckdb_file.scratch() as connection:
        connection.execute("SET errors_as_json = true")
        try:
            connection.execute(f"EXPLAIN {sql}")
        except duckdb.ParserException as error:
            problem = as_sql_error(error, f"EXPLAIN {sql}")
            return SqlError(problem.cause, sql, problem.offset and problem.offset - len("EXPLAIN "))
        except duckdb.Error:
            pass  # It parsed. Its tables are not here, which is no matter.
    return None


class DuckDB(Engine):
    dialect = "duckdb"

    def __init__(self, connection: duckdb.DuckDBPyConnection, database: str, schema: str) -> None:
        self._connection, self._database, self._schema = connection, database, schema
        self._forks: list[DuckDB] = []
        self._diverted: str | None = None
        self.execute("SET errors_as_json = true; SET enable_progress_bar = false")
        # DuckDB cannot make views while it uses a schema that is named like the database.
        if fold(schema) not in ("main", fold(database)):
            with suppress(SqlError):  # Until the schema is made, there is nothing to find in it.
                self.execute(f"USE {identifier(database, schema)}")

    def fork(self) -> Self:
        engine = type(self)(self._connection.cursor(), self._database, self._schema)
        engine._diverted = self._diverted
        self._forks.append(engine)
        return engine

    def attached(self, path: Path, schema: str, wait: float, on_wait: Callable[[str], None]) -> "DuckDB":
        """Opens another file for reading. The names that its engine gives can be used in this one's queries."""
        cursor = self._connection.cursor()
        take_turn(lambda: duckdb_file.attach(cursor, path, _ATTACHED), str(path), wait, on_wait)
        return DuckDB(cursor, _ATTACHED, schema)

    def divert(self, prefix: str) -> None:
        self.execute(f"ATTACH ':memory:' AS {_DIVERTED} (READ_WRITE)")
        self._diverted = prefix

    def interrupt(self) -> None:
        for engine in list(self._forks):
            engine._connection.interrupt()

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with translating(statement):
            return self._connection.execute(statement).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(SqlError):  # A failed COMMIT has already rolled back.
                self.execute("ROLLBACK")
            raise

    def name(self, relation: Relation) -> str:
        if self._diverted and relation.name.startswith(self._diverted):
            return identifier(_DIVERTED, "main", str(relation))
        return identifier(self._database, *relation)

    def portable_name(self, relation: Relation) -> str:
        """A name for stored SQL, which must outlive a renaming of the file."""
        if fold(relation.schema) == fold(self._database):
            cause = f"DuckDB cannot store a view that reads {relation}, because that schema is named like the database."
            raise EtlError(
                cause, fix="Rename the schema or the database file, or make the view a table.", exit_code=FAILED
            )
        return identifier(*relation)

    def exact_values(self, alias: str, columns: Columns) -> list[str]:
        values = []
        for name, type_name in columns.items():
            value = f"{alias}.{identifier(name)}"
            # The function is named in full, because a project may have a macro of the same name.
            values.append(value if kind_of(type_name) in SAME_IF_EQUAL else f"system.main.encode({value}::VARCHAR)")
        return values

    def relations(self) -> dict[Relation, Stored]:
        return self._catalog(
            "SELECT database_name, schema_name, table_name, 'TABLE', comment FROM duckdb_tables() UNION ALL "
            "SELECT database_name, schema_name, view_name, 'VIEW', comment FROM duckdb_views()"
        )

    def functions(self) -> dict[Relation, Stored]:
        return self._catalog(
            "SELECT database_name, schema_name, function_name, if(function_type = 'macro', 'MACRO', 'MACRO TABLE'), "
            "comment FROM duckdb_functions() WHERE NOT internal"
        )

    def all_columns(self) -> dict[Relation, Columns]:
        found: dict[Relation, dict[str, str]] = {}
        select = "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()"
        for schema, table, name, type_name in self.execute(
            f"{select} WHERE database_name = {literal(self._database)} ORDER BY column_index"
        ):
            found.setdefault(Relation(schema, table).folded(), {})[name] = type_name
        return {relation: Columns(columns) for relation, columns in found.items()}

    def _catalog(self, select: str) -> dict[Relation, Stored]:
        rows = self.execute(f"FROM ({select}) WHERE database_name = {literal(self._database)}")
        entries = [Stored(Relation(schema, name), type_, comment) for _, schema, name, type_, comment in rows]
        return {entry.relation.folded(): entry for entry in entries}

    def tables_read(self, select: str, views: Mapping[str, Relation]) -> set[Relation]:
        """The tables in the query's plan before it is optimised, however it came to name them, or one of `views`."""
        traps = {f"{_TRAP}{index}": name for index, name in enumerate(views)}
        # Each name is shadowed by a view of a table that is then dropped, so binding it fails and tells which.
        for trap, name in traps.items():
            self.execute(
                f"CREATE TEMP TABLE {trap} (x INT); CREATE TEMP VIEW {identifier(name)} AS FROM {trap};"
                f"DROP TABLE {trap}"
            )
        self.execute("SET explain_output = 'all'")
        try:
            waiting, found = json.loads(self.execute(f"EXPLAIN (FORMAT json) FROM (\n{select}\n)")[0][1]), set()
        except SqlError as error:
            if error.missing_table in traps:
                return {views[traps[error.missing_table]].folded()}
            raise
        finally:
            for name in views:
                self.execute(f"DROP VIEW temp.main.{identifier(name)}")
        while waiting:
            operator = waiting.pop()
            waiting += operator["children"]
            parts = re.findall(r'"((?:[^"]|"")*)"|([^.]+)', operator["extra_info"].get("Table", ""))
            if len(parts) > 1 and _ATTACHED not in parts[0]:
                found.add(Relation(*(quoted.replace('""', '"') or bare for quoted, bare in parts[-2:])).folded())
        return found

    def columns(self, select: str) -> Columns:
        return Columns((name, type_name) for name, type_name, *_ in self.execute(f"DESCRIBE FROM (\n{select}\n)"))

    def columns_of(self, name: str) -> Columns:
        with translating(name):  # This only binds the query, in a quarter of the time that DESCRIBE takes.
            found = self._connection.sql(f"FROM {name}")
        return Columns(zip(found.columns, map(str, found.types), strict=True))

    def rows(self, select: str, limit: int | None) -> Rows:
        """Returns the rows with every value as text. Nested values come as JSON."""
        columns = self.columns(select)
        types = ["JSON" if is_nested(type_name) else type_name for type_name in columns.values()]
        names = [f"_etl_sql_value_{at}" for at in range(len(columns))]
        texts = ", ".join(
            json_text(name, type_name, is_strict=False)
            if kind_of(type_name) in ("list", "json")
            else f"{name}::VARCHAR"
            for name, type_name in zip(names, columns.values(), strict=True)
        )
        source = f"(\n{select}\n) AS shown ({', '.join(names)})"
        statement = f"SELECT {texts} FROM {source} LIMIT {'ALL' if limit is None else limit}"

        def values() -> Iterator[tuple[str | None, ...]]:
            with translating(statement):
                while batch := self._connection.fetchmany(2048):
                    yield from batch

        with translating(statement):
            self._connection.execute(statement)
        return Rows(list(columns), types, values())

    def view_sql(self, view: Relation) -> str:
        names = f"(database_name, schema_name, view_name) = ({literals([self._database, *view])})"
        statement = str(self.execute(f"SELECT sql FROM duckdb_views() WHERE {names}")[0][0])
        return re.sub(r'^(?:"[^"]*"|[^"])*? AS ', "", statement, count=1)

    def shadow(self, name: str, select: str) -> str:
        self.execute(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS\n{select}")
        return f"temp.main.{identifier(name)}"

    def shadow_function(self, name: str, definition: str) -> None:
        self.execute(f"CREATE OR REPLACE TEMP MACRO {identifier(name)}{definition}")

    def prefer_built_in_functions(self) -> None:
        """Makes this connection take a built-in function before a stored macro of the same name."""
        schema = self.execute("SELECT current_schema()")[0][0]
        self.execute(f"SET search_path = {literal('system.main,' + identifier(self._database, schema))}")

    def is_built_in(self, function: str) -> bool:
        return bool(self.execute(f"FROM duckdb_functions() WHERE internal AND function_name = {literal(function)}"))

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(self._database, schema)}")

    def create_table(self, relation: Relation, select: str) -> int:
        counted = self.execute(f"CREATE OR REPLACE TABLE {self.name(relation)} AS\n{select}")
        return int(counted[0][0]) if counted else self.count(relation)  # A PIVOT gives no count.

    def is_surely_unique(self, table: str, column: str) -> bool:
        values = f"(FROM (SELECT tested.{identifier(column)} AS value FROM {table} AS tested) WHERE value IS NOT NULL)"
        pairs = f"SELECT value, lag(value) OVER () AS earlier FROM {values}"
        # Two values that are not NULL may still compare as NULL, as unions with a NULL member do.
        if not self.execute(f"FROM ({pairs}) WHERE earlier IS NOT NULL AND (value > earlier) IS NOT TRUE LIMIT 1"):
            return True  # It only ever rises.
        if self.columns(f"FROM {values}")["value"] not in ("INTEGER", "BIGINT"):
            return False
        count, least, most = self.execute(f"SELECT count(*), min(value), max(value) FROM {values}")[0]
        is_dense = most - least < min(_BITS_PER_VALUE * count, 10**9 - 1)
        return is_dense and self.execute(f"SELECT bit_count(bitstring_agg(value, {least}, {most})) FROM {values}") == [
            (count,)
        ]

    def comment(self, entry: Stored) -> None:
        self.execute(f"COMMENT ON {entry.type} {self.name(entry.relation)} IS {literal(entry.comment)}")

    def upload(self, relation: Relation, local: Engine, select: str) -> None:
        with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
            self.create_table(relation, local.download(select, Path(folder)))

    def download(self, select: str, folder: Path) -> str:
        """Copies the rows to a DuckDB file of the newest format, since no other kind of file holds every type."""
        path = folder / "rows.duckdb"
        self.copy_to_file({"copied": select}, path)
        return f"FROM read_duckdb({literal(glob.escape(str(path)))})"

    def copy_to_file(self, selects: Mapping[str, str], path: Path, is_logged: bool = True) -> None:
        """Makes a DuckDB file with a table for each query, under its name.

        It is quicker with no log, but then a full disk leaves every connection to this database unusable.
        """
        copy = f"_etl_sql_copy_{os.urandom(8).hex()}"  # Steps that run at the same time share what is attached.
        options = _PASSING_FILE if is_logged else f"{_PASSING_FILE}, RECOVERY_MODE no_wal_writes"
        self.execute(f"ATTACH {literal(path)} AS {copy} ({options})")
        try:
            for name, select in selects.items():
                self.execute(f"CREATE TABLE {identifier(copy, 'main', name)} AS\n{select}")
        except BaseException:
            with suppress(SqlError):  # The first error is the one that tells the cause.
                self.execute(f"DETACH {copy}")
            raise
        self.execute(f"DETACH {copy}")

    def apply(self, changes: Sequence[Change]) -> None:
        with self.transaction():
            for change in changes:
                if old := change.entry if isinstance(change, Drop) else getattr(change, "old", None):
                    self._drop(old)
                match change:
                    case Replace(table, new):
                        self.execute(f"ALTER TABLE {self.name(new)} RENAME TO {identifier(table.name)}")
                    case SetView(view, select, comment):
                        self.execute(f"CREATE VIEW {self.name(view)} AS\n{select}")
                        self.comment(Stored(view, "VIEW", comment))
                    case SetMacro():
                        self._set_macro(change)
                    case Merge():
                        self._merge(change)
                    case KeepWorking(view):
                        self._require_working(view)
                    case Edit():
                        self._edit(change)
                    case Run():
                        change.apply(self)

    def _drop(self, entry: Stored) -> None:
        self.execute(f"DROP {entry.type} IF EXISTS {self.name(entry.relation)}")

    def _set_macro(self, change: SetMacro) -> None:
        # The macros that it calls are beside it, where DuckDB does not look by itself.
        before = self.execute("SELECT current_schema()")[0][0]
        self.execute(f"USE {identifier(self._database, change.macro.relation.schema)}")
        self.execute(f"CREATE MACRO {self.name(change.macro.relation)}{change.definition}")
        self.execute(f"USE {identifier(self._database, before)}")
        self.comment(change.macro)

    def _merge(self, merge: Merge) -> None:
        name, new = self.name(merge.table), self.name(merge.changes)
        columns = self.columns(f"FROM {name}")
        # DuckDB does not let a transaction alter a table whose rows it has changed.
        self.comment(Stored(merge.table, "TABLE", merge.comment))
        for column, type_name in self.columns(f"FROM {new}").items():
            if columns.get(column) != type_name:
                change = f"ALTER {identifier(column)} TYPE" if column in columns else f"ADD COLUMN {identifier(column)}"
                self.execute(f"ALTER TABLE {name} {change} {type_name}")
        if merge.is_replaced:
            self.execute(f"DELETE FROM {name} AS old WHERE {merge.is_replaced}")
        self.execute(f"INSERT INTO {name} FROM {new}; DROP TABLE {new}")
        if merge.replaced_keys:
            self.execute(f"DROP TABLE {self.name(merge.replaced_keys)}")

    def _require_working(self, view: Relation) -> None:
        try:
            self.columns(f"FROM {self.name(view)}")
        except SqlError as error:
            raise BrokenView(view, error.cause) from None

    def _edit(self, edit: Edit) -> None:
        name = self.name(edit.table)
        listed = ", ".join(f"{identifier(column)} {type_name}" for column, type_name in edit.columns.items())
        if not edit.is_there:
            self.create_schema(edit.table.schema)
            self.execute(f"CREATE TABLE IF NOT EXISTS {name} ({listed})")
        for column in edit.added:
            self.execute(f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {identifier(column)} {edit.columns[column]}")
        if edit.delete_where:
            self.execute(f"DELETE FROM {name} WHERE {edit.delete_where}")
        if edit.rows:
            # One JSON string is parsed many times faster than a long VALUES list.
            values = ", ".join(f"row[{at}]::{type_name}" for at, type_name in enumerate(edit.columns.values(), start=1))
            rows = f"""SELECT unnest(from_json({literal(json.dumps(edit.rows))}, '[["VARCHAR"]]')) AS row"""
            self.execute(f"INSERT INTO {name} SELECT {values} FROM ({rows})")
