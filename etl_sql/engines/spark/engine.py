"""The Spark engine. It speaks Spark Connect, to the target's server or to a driver that it starts itself."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from etl_sql.core.columns import Columns
from etl_sql.core.errors import EtlError, SqlError
from etl_sql.core.nodes import FileOptions, Target
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Change, Engine, FileStamp, InPlaceFiles, Stored
from etl_sql.engines.spark.catalog import OWN_SCHEMA, Catalog, Entry, stored_name, unused_versions
from etl_sql.engines.spark.client import Client, opened, translating
from etl_sql.engines.spark.lock import Lock
from etl_sql.engines.spark.partitions import Partitions
from etl_sql.engines.spark.parts import VERSION, Part, reading
from etl_sql.engines.spark.publish import Publication
from etl_sql.engines.spark.sql import duckdb_name, native, spark_name, spelled
from etl_sql.sql.quoting import identifier

_STATE_READS = 3


@contextmanager
def connect(target: Target, read_only: bool, wait: float, on_wait: Callable[[str], None]) -> Iterator["Spark"]:
    with opened(target, wait, on_wait) as client, ExitStack() as turn:
        engine = Spark(client, target)
        if not read_only:
            turn.enter_context(engine.lock.held(wait, on_wait))
            engine.tidy(on_wait)
        elif engine.catalog.records():
            on_wait("A publish is not finished, so some tables may be newer than others.")
        yield engine


class Spark(Engine):
    dialect = "spark"
    has_transactions = False
    has_partitions = True

    def __init__(self, client: Client, target: Target) -> None:
        self._client, self._target = client, target
        self.catalog = Catalog(client)
        self._partitions = Partitions(client, self.catalog)
        if target.written_schemas is not None:
            schemas = frozenset(stored_name(schema).lower() for schema in target.written_schemas)
            self.held_schemas = None if OWN_SCHEMA in schemas else schemas
        self.lock = Lock(client, self.catalog, self.held_schemas)
        self._numbers = count(1)
        self._listing: dict[Relation, Entry] | None = None  # until something is changed
        with suppress(SqlError):  # Until the schema is made, there is nothing to find in it.
            client.run(f"USE {identifier(stored_name(target.schema))}")

    def _entries(self) -> dict[Relation, Entry]:
        if self._listing is None:
            self._listing = self.catalog.entries()
        return self._listing

    def tidy(self, tell: Callable[[str], None]) -> None:
        """Versions outlive the command that replaces them, so that queries that are reading them can end."""
        with self.lock.on_state():
            if self._publication().finish_interrupted():
                tell("Finished a publish that was interrupted.")
            running = self.lock.living_runs()  # Their versions may have no view yet.
            for entry in unused_versions(self.catalog.matching(OWN_SCHEMA, "*")):
                if entry.maker not in running:
                    self.catalog.drop(entry.relation, entry.is_view)
        entries = self._entries().values()
        for entry in filter(self._holds, unused_versions(entries)):
            self.catalog.drop(entry.relation, entry.is_view)
        for entry in filter(self._holds, entries):
            self._partitions.drop_left_out(entry)

    def _holds(self, entry: Entry) -> bool:
        return self.held_schemas is None or entry.relation.schema.lower() in self.held_schemas

    def _publication(self) -> Publication:
        return Publication(self, self.catalog, self._partitions, self.lock)

    def fork(self) -> Self:
        """Threads can share a session, because no two temporary views have the same name."""
        return self

    def interrupt(self) -> None:
        with suppress(SqlError), translating(""):
            self._client.session.interruptAll()

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        if not re.match(r"(?i)\W*(SELECT|WITH)\b", statement):
            self._listing = None
        elif re.match(rf'SELECT [\w*()]+ FROM "{OWN_SCHEMA}"\.', statement):
            # Other projects may replace a table of state, and drop its old version, while this waits for an executor.
            for _ in range(_STATE_READS - 1):
                with suppress(SqlError):
                    return self._client.rows(statement)
        return self._client.rows(statement)

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()

    def native(self, sql: str) -> str:
        return native(sql)

    def spelled(self, sql: str) -> str:
        return spelled(sql)

    def divert(self, prefix: str) -> None:
        raise EtlError("A preview is not supported on Spark.", fix="Preview the model in a DuckDB target.")

    def stored_as(self, relation: Relation) -> Relation:
        return Relation(*map(stored_name, relation))

    def cast(self, value: str, type_name: str) -> str:
        return f"CAST({value} AS {spark_name(type_name)})"

    def exact_values(self, alias: str, columns: Columns) -> list[str]:
        values = []
        for name, type_name in columns.items():
            value = f"{alias}.{identifier(name)}"
            # Text may have a collation, and Spark cannot compare maps or variants at all.
            is_loose = type_name in ("VARCHAR", "variant") or "MAP(" in type_name
            values.append(f"CAST(CAST({value} AS STRING) AS BINARY)" if is_loose else value)
        return values

    def relations(self) -> dict[Relation, Stored]:
        return {key: entry.stored for key, entry in self._entries().items() if not entry.is_hidden}

    def functions(self) -> dict[Relation, Stored]:
        found = {}
        for schema in self.catalog.schemas():
            for (name,) in self._client.rows(f"SHOW USER FUNCTIONS IN {identifier(schema)}"):
                relation = Relation(schema, name.rpartition(".")[2].strip("`"))
                found[relation.folded()] = Stored(relation, "MACRO", None)
        return found

    def columns(self, select: str) -> Columns:
        with translating(select):
            fields = self._client.frame(select).schema.fields
        return Columns((field.name, duckdb_name(field.dataType.jsonValue())) for field in fields)

    def all_columns(self) -> dict[Relation, Columns]:
        found = {}
        for key, entry in self._entries().items():
            with suppress(SqlError):  # Somebody's view may be broken.
                if not entry.is_hidden:
                    found[key] = Columns(entry.flat_columns() or self.columns(f"SELECT * FROM {identifier(*key)}"))
        return found

    def tables_read(self, select: str, views: Mapping[str, Relation]) -> set[Relation]:
        self.columns(select)  # EXPLAIN would give a mistake as text.
        ((plan,),) = self._client.rows(f"EXPLAIN EXTENDED\n{select}")
        analysed = plan.partition("== Analyzed Logical Plan ==")[2].partition("== Optimized Logical Plan ==")[0]
        ((catalog,),) = self._client.rows("SELECT current_catalog() FROM VALUES (1)")
        named = re.findall(rf"(?i)SubqueryAlias `?{re.escape(catalog)}`?\.(\w+)\.(\w+)", analysed)
        return {Relation(*parts).folded() for parts in named if not parts[1].startswith(VERSION)}

    def view_sql(self, view: Relation) -> str:
        return self.catalog.view_text(self.stored_as(view))

    def shadow(self, name: str, select: str) -> str:
        view = self._temporary_name()
        self._client.run(f"CREATE TEMPORARY VIEW {view} AS\n{select}")
        return view

    def _temporary_name(self) -> str:
        return f"_etl_sql_view_{next(self._numbers)}"

    def create_schema(self, schema: str) -> None:
        self.catalog.create_schema(stored_name(schema))
        if schema.lower() == self._target.schema.lower():
            self._client.run(f"USE {identifier(stored_name(schema))}")

    def create_table(self, relation: Relation, select: str) -> int:
        return self._counted(relation, Part(self.catalog.write(self._new_version(relation), select)))

    def create_partitioned_table(self, relation: Relation, select: str, partition_by: Sequence[str]) -> int:
        part = self._partitions.write(self._new_version(relation), select, self.columns(select), partition_by)
        return self._counted(relation, part)

    def partition(self, relation: Relation, partition_by: Sequence[str]) -> None:
        entry = self.catalog.entry(self.stored_as(relation))
        if not entry or self._partitions.columns_of(entry.parts[0]) != list(partition_by):
            self.create_partitioned_table(relation, f"SELECT * FROM {self.name(relation)}", partition_by)

    def _new_version(self, relation: Relation) -> Relation:
        return self.catalog.unique(stored_name(relation.schema))

    def _counted(self, relation: Relation, part: Part) -> int:
        self._set_table(relation, part)
        return self.count(relation)

    def _set_table(self, relation: Relation, part: Part) -> None:
        """Makes the table one of just this part, and drops the versions that it had."""
        table = self.stored_as(relation)
        self.lock.require_held()
        old, self._listing = self.catalog.entry(table), None
        self.catalog.set_view(table, reading([part]), None, old)
        for replaced in old.versions if old else ():
            self.catalog.drop(replaced, is_view=False)

    def comment(self, entry: Stored) -> None:
        self.lock.require_held()
        self._listing = None
        self.catalog.comment(self.stored_as(entry.relation), entry.comment)

    def apply(self, changes: Sequence[Change]) -> None:
        self._listing = None
        self._publication().run(changes)

    def upload(self, relation: Relation, local: Engine, select: str) -> None:
        from etl_sql.engines.spark import transfer

        version = self._new_version(relation)
        transfer.upload(self._client, version, local, select)
        self._set_table(relation, Part(version))

    def download(self, select: str, folder: Path) -> str:
        from etl_sql.engines.spark import transfer

        with translating(select):
            ordered = self._as_written(select)
        return transfer.download(self._client, ordered, folder)

    def _as_written(self, select: str) -> str:
        """Spark reads a table's files largest first. Their names have the order of the query that wrote them."""
        whole = re.fullmatch(r'SELECT \* FROM "(\w+)"\."(\w+)"', select)
        entry = self.catalog.entry(Relation(*whole.groups())) if whole else None
        if not entry or len(entry.parts) != 1 or entry.parts[0].is_partitioned:
            return select
        rows = native(entry.parts[0].sql)
        frame = self._client.frame(rows)
        if len(frame.inputFiles()) < 2 or "_metadata" in frame.columns:
            return select
        return f"{rows} ORDER BY _metadata.file_path, _metadata.row_index"

    def file_stamps(self, location: str) -> list[FileStamp]:
        from etl_sql.engines.spark import files, listing

        stamps = listing.matching_files(self._client, location, self._target.root)
        if files.kind_at(location) == "parquet":
            listing.require_plain_files(self._client, [stamp.url for stamp in stamps])
        return stamps

    def read_in_place(self, relation: Relation, files: InPlaceFiles, options: FileOptions, may_refer: bool) -> int:
        from etl_sql.engines.spark import listing
        from etl_sql.engines.spark.files import kind_at, select_from

        view = self._temporary_name()
        select = select_from(self._client, view, files, options)
        # A CSV file is copied, so that its values are checked and parsed only once.
        if may_refer and kind_at(files.location) == "parquet":
            version = self._new_version(relation)
            if part := listing.refer_to(self._client, version, view, files, self._target.root):
                return self._counted(relation, part)
        return self.create_table(relation, select)
