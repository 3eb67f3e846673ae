"""The PostgreSQL engine."""

import json
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from etl_sql.core.columns import Columns
from etl_sql.core.errors import FAILED, EtlError, Missing, SqlError, missing_extra
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Target
from etl_sql.core.queries import Relation
from etl_sql.core.type_names import digits_of
from etl_sql.engines.base import Change, Engine, Stored
from etl_sql.engines.waiting import take_turn
from etl_sql.sql.quoting import identifier, literal

try:
    import psycopg
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL target") from None

from etl_sql.connectors.databases import postgres as transfer
from etl_sql.connectors.databases.address import parse_url
from etl_sql.connectors.databases.postgres_types import duckdb_name, postgres_name
from etl_sql.engines.postgres.poolers import DIRECT_URL, HeldSession, PoolIsFull, held_if_pooled
from etl_sql.engines.postgres.publish import Publication
from etl_sql.engines.postgres.sessions import holders

_LOCK = 0x65746C73  # of the advisory lock that a run holds
_LONGEST_NAME = 63
_ANALYZED_FROM_ROWS = 1000
_SETTINGS = {
    "TimeZone": "UTC",
    "standard_conforming_strings": "on",
    "jit": "off",
    # Rows are compared as text, so no digit may be missing from it. The driver reads only these styles.
    "extra_float_digits": "3",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "client_min_messages": "notice",  # Only a notice tells that a name was cut.
}
_NOT_SYSTEM = "nspname !~ '^pg_' AND nspname <> 'information_schema'"


@contextmanager
def connect(target: Target, read_only: bool, wait: float, on_wait: Callable[[str], None]) -> Iterator["Postgres"]:
    with ExitStack() as connections:
        engine = Postgres(target, wait, connections)

        def attempt() -> str | None:
            is_taken = engine.execute(f"SELECT pg_try_advisory_lock({_LOCK})")[0][0]
            return None if is_taken else holders(engine, f"locktype = 'advisory' AND objid = {_LOCK}")

        if not read_only:
            take_turn(attempt, "The database", wait, on_wait)
        yield engine


class Postgres(Engine):
    dialect = "postgres"
    minds_case = True
    null_safe_equals = "="  # A row's text is never NULL, and only = can be joined by hash.

    def __init__(self, target: Target, wait: float, connections: ExitStack) -> None:
        self._target = target
        self._wait = wait
        self._connections = connections
        self._held: HeldSession | None = None
        self._forks: list[Postgres] = []
        self._shadows = 0
        self._diverted: str | None = None
        self._type_names: dict[tuple[int, int], str] = {}
        self._cut_name: str | None = None
        self._thread = threading.current_thread()
        self._full_pool: PoolIsFull | None = None
        with self._translating("connect"):
            self._connection = connections.enter_context(transfer.connect(parse_url(target.database), writing=True))
            if held := held_if_pooled(self._connection, wait):
                self._held = connections.enter_context(closing(held))
        self._connection.add_notice_handler(self._notice)
        path = f"{identifier(target.schema)}, public"
        self._set({**_SETTINGS, "search_path": path, "row_security": self._connection.row_security})
        # So that a connection outlasts the other steps, and the query of a run that was killed stops too.
        with suppress(SqlError):  # Not every server can.
            self._set({"idle_session_timeout": "0", "client_connection_check_interval": "1s"})
        for name, value in dict(target.settings).items():
            try:
                self._set({name: str(value)})
            except SqlError as error:
                raise EtlError(f"The setting '{name}': {error.cause.splitlines()[0]}", target.place) from None

    def _set(self, settings: Mapping[str, str]) -> None:
        calls = [f"set_config({literal(name)}, {literal(value)}, false)" for name, value in settings.items()]
        self.execute(f"SELECT {', '.join(calls)}")

    def fork(self) -> Self:
        if self._diverted:  # No other connection can see this one's temporary tables.
            return self
        if self._full_pool:  # Or each of the remaining steps would wait in turn.
            raise self._full_pool
        self._give_back_sessions()
        try:
            engine = type(self)(self._target, self._wait, self._connections)
        except PoolIsFull as error:
            self._full_pool = error
            raise
        engine._type_names = self._type_names
        engine.execute("SET synchronous_commit = off")  # The commit that publishes a candidate also flushes it.
        self._forks.append(engine)
        return engine

    def _give_back_sessions(self) -> None:
        """Closes the pooled connections of threads that have ended, so that exports have room."""
        for engine in list(self._forks):
            if engine._held and not engine._thread.is_alive():
                self._forks.remove(engine)
                engine._held.close()

    def interrupt(self) -> None:
        for engine in list(self._forks):
            with suppress(psycopg.Error):
                engine._connection.cancel_safe(timeout=1)

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with self._translating(statement):
            cursor = self._connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else [(cursor.rowcount,)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._translating("COMMIT"), self._connection.transaction():
            yield

    def stored_as(self, relation: Relation) -> Relation:
        """PostgreSQL would cut a long name, and two that differ only at the end would collide."""
        if self._diverted and relation.name.startswith(self._diverted):
            relation = Relation("pg_temp", f"table {relation}")
        return Relation(*map(_shortened, relation))

    def divert(self, prefix: str) -> None:
        self._diverted = prefix

    def cast(self, value: str, type_name: str) -> str:
        return f"CAST({value} AS {postgres_name(type_name)})"

    def exact_values(self, alias: str, columns: Columns) -> list[str]:
        """Returns the whole row as text, because json and some other types have no equality."""
        values = []
        for name, type_name in columns.items():
            value = f"{alias}.{identifier(name)}"
            values.append(f"trim_scale({value})" if type_name == "numeric" else value)
        return [f'ROW({", ".join(values)})::text COLLATE "C"']

    def common_type(self, one: str, other: str) -> str | None:
        """PostgreSQL's own union of two decimals has no precision."""
        common = super().common_type(one, other)
        if common != "numeric" or common in (one, other):
            return common
        if one.endswith(",0)") and other.endswith(",0)"):  # They may have more digits than DuckDB has a type for.
            return max(one, other, key=digits_of)
        from etl_sql.engines.duckdb.engine import scratch

        with scratch() as local:
            return local.common_type(one, other)

    def relations(self) -> dict[Relation, Stored]:
        return self._catalog(
            "SELECT nspname, relname, CASE WHEN relkind IN ('r', 'p', 'f') THEN 'TABLE' ELSE 'VIEW' END, description "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_description "
            "ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0) "
            f"WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND {_NOT_SYSTEM} ORDER BY description NULLS FIRST"
        )

    def functions(self) -> dict[Relation, Stored]:
        functions = "pg_proc JOIN pg_namespace n ON n.oid = pronamespace"
        # An extension's immutable functions are as good as built in. citext, for one, adds its own max and replace.
        extension = "SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, pg_proc.oid, 'e')"
        wanted = f"{_NOT_SYSTEM} AND NOT (provolatile = 'i' AND EXISTS ({extension}))"
        return self._catalog(f"SELECT nspname, proname, 'MACRO', NULL FROM {functions} WHERE {wanted}")

    def _catalog(self, select: str) -> dict[Relation, Stored]:
        entries = [
            Stored(Relation(schema, name), kind, comment) for schema, name, kind, comment in self.execute(select)
        ]
        return {entry.relation.folded(): entry for entry in entries}

    def columns(self, select: str) -> Columns:
        return Columns((name, duckdb_name(declared)) for name, declared in self.declared_columns(select).items())

    def declared_columns(self, select: str) -> dict[str, str]:
        statement = f"SELECT * FROM (\n{select}\n) AS described LIMIT 0"
        with self._translating(statement):
            result = self._connection.execute(statement.encode()).pgresult
        assert result
        types = [(result.ftype(at), result.fmod(at)) for at in range(result.nfields)]
        for oid, modifier in set(types) - self._type_names.keys():
            self._type_names[oid, modifier] = self.execute(f"SELECT format_type({oid}, {modifier})")[0][0]
        return {(result.fname(at) or b"").decode(): self._type_names[kind] for at, kind in enumerate(types)}

    def all_columns(self) -> dict[Relation, Columns]:
        found: dict[Relation, dict[str, str]] = {}
        for schema, table, name, declared in self.execute(
            "SELECT nspname, relname, attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE attnum > 0 AND NOT attisdropped AND {_NOT_SYSTEM} AND relkind <> 'i' ORDER BY attnum"
        ):
            found.setdefault(Relation(schema, table).folded(), {})[name] = duckdb_name(declared)
        return {relation: Columns(columns) for relation, columns in found.items()}

    def tables_read(self, select: str, views: Mapping[str, Relation]) -> set[Relation]:
        plan = json.dumps(self.execute(f"EXPLAIN (VERBOSE, FORMAT json)\n{select}")[0][0])
        scans = re.findall(r'"Relation Name": ("(?:[^"\\]|\\.)*"), "Schema": ("(?:[^"\\]|\\.)*")', plan)
        return {Relation(json.loads(schema), json.loads(name)).folded() for name, schema in scans}

    def view_sql(self, view: Relation) -> str:
        return str(self.execute(f"SELECT pg_get_viewdef({literal(self.name(view))}::regclass)")[0][0])

    def shadow(self, name: str, select: str) -> str:
        self._shadows += 1
        view = f"pg_temp._etl_sql_view_{self._shadows}"
        self.execute(f"CREATE VIEW {view} AS\n{select}")
        return view

    def create_schema(self, schema: str) -> None:
        # Even with IF NOT EXISTS, creating one takes a right that its owner may lack.
        name = identifier(_shortened(schema))
        if self.execute(f"SELECT to_regnamespace({literal(name)}) IS NULL")[0][0]:
            self.execute(f"CREATE SCHEMA {name}")

    def create_table(self, relation: Relation, select: str) -> int:
        with self._replacing(relation, is_read=self.name(relation) in select) as new:
            rows = int(self.execute(f"CREATE TABLE {self.name(new)} AS\n{select}")[0][0])
        self._analyze(relation, rows)
        return rows

    def upload(self, relation: Relation, local: Engine, select: str) -> None:
        with (
            self._translating("COPY"),
            self._replacing(relation, is_read=False),
            tempfile.TemporaryDirectory(prefix="etl-sql-") as folder,
        ):
            rows = transfer.copy_in(self._connection, local.execute, select, self.stored_as(relation), Path(folder))
            self.execute(f"COMMENT ON TABLE {self.name(relation)} IS NULL")
        self._analyze(relation, rows)

    def download(self, select: str, folder: Path) -> str:
        with self._translating(select):
            return transfer.copy_out(self._connection, select, folder).select

    @contextmanager
    def _replacing(self, relation: Relation, is_read: bool) -> Iterator[Relation]:
        """Gives the name to make the table under."""
        new = relation._replace(name=f"{relation.name} next") if is_read else relation
        with self.transaction():
            self.execute(f"DROP TABLE IF EXISTS {self.name(new)}")
            yield new
            if is_read:
                rename = f"ALTER TABLE {self.name(new)} RENAME TO {identifier(self.stored_as(relation).name)}"
                # All that can hang on such a table is the temporary view through which it was read.
                self.execute(f"DROP TABLE {self.name(relation)} CASCADE; {rename}")

    def _analyze(self, relation: Relation, rows: int) -> None:
        if rows >= _ANALYZED_FROM_ROWS:  # Its readers come too soon for autovacuum.
            self.execute(f"ANALYZE {self.name(relation)}")

    def comment(self, entry: Stored) -> None:
        self.execute(f"COMMENT ON {entry.type} {self.name(entry.relation)} IS {literal(entry.comment)}")

    def apply(self, changes: Sequence[Change]) -> None:
        for engine in (engine for engine in self._forks if engine._shadows):
            engine.execute("DISCARD TEMP")  # or its views would hold on to the tables that they read
            engine._shadows = 0
        Publication(self, changes, self._wait).run()

    def _advice_for(self, error: psycopg.Error) -> str | None:
        if self._held and isinstance(error, psycopg.errors.ActiveSqlTransaction):
            return f"Behind a connection pooler, every statement runs in one. {DIRECT_URL}"
        return transfer.hint_for(error)

    def _notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.sqlstate == "42622":
            self._cut_name = notice.message_primary

    @contextmanager
    def _translating(self, statement: str) -> Iterator[None]:
        try:
            with self._held.committing() if self._held else nullcontext():
                yield
        except psycopg.Error as error:
            details = error.diag
            cause = details.message_primary or " ".join(str(error).split())
            if statement == "connect":
                raise EtlError(
                    f"Cannot connect to PostgreSQL: {cause}", self._target.place._replace(text=""), exit_code=FAILED
                ) from None
            table = re.fullmatch(r'relation "(?:.*\.)?(.*)" does not exist', cause)
            missing = Missing("table", table[1]) if table else None
            offset = int(details.statement_position) - 1 if details.statement_position else None
            lines = [cause, details.message_detail, self._advice_for(error)]
            problem = SqlError("\n".join(filter(None, lines)), statement, offset, missing)
            problem.sqlstate = error.sqlstate
            raise problem from None
        if cut := self._cut_name:
            self._cut_name = None
            raise SqlError(
                f"{cut}, since PostgreSQL allows {_LONGEST_NAME} bytes\nUse a shorter name.", statement, None
            )


def _shortened(name: str) -> str:
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{name.encode()[: _LONGEST_NAME - 9].decode(errors='ignore')}_{digest(name.lower())[:8]}"
