"""What the runner asks of an engine.

The runner writes standard SQL, with "identifiers" and 'literals' quoted as the standard says. Types go by DuckDB's
names everywhere, and `cast` spells them for the engine. A failed statement raises errors.SqlError.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from etl_sql.errors import FAILED, EtlError, SqlError
from etl_sql.nodes import FileOptions, Relation, Rows
from etl_sql.sql.quoting import identifier

Columns = Mapping[str, str]  # name and type


class Stored(NamedTuple):
    """An entry of the database's catalog."""

    relation: Relation
    type: str  # TABLE, VIEW, MACRO or MACRO TABLE
    comment: str | None


class Replace(NamedTuple):
    """`new` takes the table's place, comment and all."""

    table: Relation
    new: Relation
    old: Stored | None


class Merge(NamedTuple):
    """The table takes the columns of `changes`, loses the rows that are replaced, and gains those of `changes`."""

    table: Relation
    changes: Relation  # has the table's columns in order, perhaps wider, then any new ones; it is dropped afterwards
    is_replaced: str | None  # a condition on the table's row `old`, which may read `changes`
    comment: str


class SetView(NamedTuple):
    view: Relation
    select: str
    comment: str
    old: Stored | None


class SetMacro(NamedTuple):
    """Only for an engine that `has_macros`."""

    macro: Stored
    definition: str
    old: Stored | None


class KeepWorking(NamedTuple):
    """A view of ours that stays as it is, and must go on to read the new tables."""

    view: Relation


class Drop(NamedTuple):
    entry: Stored


class Edit(NamedTuple):
    """Deletes from a small table and then adds to it. The table and its schema are made if they are missing."""

    table: Relation
    columns: Columns
    delete_where: str | None = None
    rows: Sequence[Sequence[object]] = ()  # of JSON's scalars; a timestamp is text


Change = Replace | Merge | SetView | SetMacro | KeepWorking | Drop | Edit


class BrokenView(EtlError):
    def __init__(self, view: Relation, cause: str) -> None:
        super().__init__(cause, exit_code=FAILED)
        self.view = view


class Engine(ABC):
    """One connection. Each thread has a fork of its own."""

    dialect: ClassVar[str]  # sqlglot's name for its SQL
    # With macros, `shadow` can stand in for a table under the table's own name, and SQL runs without any rewriting.
    has_macros: ClassVar[bool] = False
    folds_quoted_names: ClassVar[bool] = True

    @abstractmethod
    def fork(self) -> Self:
        """Another connection, which closes with this one."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stops whatever the forks are running. Another thread calls this."""

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Groups work on candidates, where the engine can. Only `apply` has to be all or nothing."""

    def native(self, sql: str) -> str:
        """Marks SQL that is in the engine's own dialect, for it to be run untouched inside a standard statement."""
        return sql

    def stored_as(self, relation: Relation) -> Relation:
        """Its name in the catalog, which differs if the engine cannot hold the name. Doing this twice does no more."""
        return relation

    def name(self, relation: Relation) -> str:
        return identifier(*self.stored_as(relation))

    def portable_name(self, relation: Relation) -> str:
        """A name for SQL that is stored."""
        return self.name(relation)

    def cast(self, value: str, type_name: str) -> str:
        return f"CAST({value} AS {type_name})"

    @abstractmethod
    def relations(self) -> dict[Relation, Stored]:
        """The tables and views, by their folded stored names."""

    @abstractmethod
    def functions(self) -> dict[Relation, Stored]:
        """The functions that users have stored, likewise."""

    @abstractmethod
    def columns(self, select: str) -> dict[str, str]:
        """Without running it. A type that DuckDB has no name for keeps the engine's."""

    def all_columns(self) -> dict[Relation, dict[str, str]]:
        return {
            key: self.columns(f"SELECT * FROM {self.name(entry.relation)}") for key, entry in self.relations().items()
        }

    def common_type(self, one: str, other: str) -> str | None:
        """The type of a union of the two, if there is one."""
        try:
            return self.columns(f"SELECT {self.cast('NULL', one)} AS x UNION ALL SELECT {self.cast('NULL', other)}")[
                "x"
            ]
        except SqlError:
            return None

    def no_rows(self, columns: Columns) -> str:
        values = [f"{self.cast('NULL', type_name)} AS {identifier(name)}" for name, type_name in columns.items()]
        return f"SELECT {', '.join(values)} LIMIT 0"

    @abstractmethod
    def tables_read(self, select: str, views: Mapping[str, Relation]) -> set[Relation]:
        """The tables that the query reads, however it comes to, folded. Also any of `views`, if that can be told."""

    @abstractmethod
    def shadow(self, name: str, select: str) -> str:
        """Makes a temporary view of the query for this connection, and returns SQL that names it."""

    def shadow_function(self, name: str, definition: str) -> None:
        raise NotImplementedError

    @abstractmethod
    def create_schema(self, schema: str) -> None:
        """If it is missing."""

    @abstractmethod
    def create_table(self, relation: Relation, select: str) -> int:
        """Replaces any table of that name, which the query may read. Returns the number of rows."""

    def count(self, relation: Relation) -> int:
        return int(self.execute(f"SELECT count(*) FROM {self.name(relation)}")[0][0])

    def is_surely_unique(self, table: str, column: str) -> bool:
        """True only if the engine has a way to prove it that is quicker than counting each value."""
        return False

    @abstractmethod
    def comment(self, entry: Stored) -> None: ...

    @abstractmethod
    def apply(self, changes: Sequence[Change]) -> None:
        """Makes all of the changes, in order, or none. Raises BrokenView if a view would stop working."""

    @abstractmethod
    def upload(self, relation: Relation, local: "Engine", select: str) -> None:
        """Replaces the table with the rows of a query on a local DuckDB."""

    @abstractmethod
    def download(self, select: str, folder: Path) -> str:
        """Copies the rows, in order, to files in the folder. Returns DuckDB's SQL for them."""

    def read_in_place(self, relation: Relation, location: str, options: FileOptions) -> int | None:
        """Has a cluster read Parquet or CSV files itself. Returns the number of rows, or None if it has no way to."""
        return None

    @contextmanager
    def loading(self, relations: Sequence[Relation]) -> Iterator[tuple["Engine", list[str]]]:
        """A DuckDB, and names in it for the block to make tables under. They end up here, as `relations`."""
        from etl_sql.engines.duckdb import scratch

        with scratch() as local:
            names = [f"loaded_{at}" for at in range(len(relations))]
            yield local, names
            for relation, name in zip(relations, names, strict=True):
                self.upload(relation, local, f"SELECT * FROM {name}")

    @contextmanager
    def locally(self, select: str) -> Iterator[tuple["Engine", str]]:
        """A DuckDB, and its SQL for the query's rows."""
        import tempfile

        from etl_sql.engines.duckdb import scratch

        with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder, scratch() as local:
            yield local, self.download(select, Path(folder))

    def rows(self, select: str, limit: int | None) -> Rows:
        """As DuckDB spells the values, so that they look the same from every engine."""

        def copied() -> Iterator[Any]:
            limited = select if limit is None else f"SELECT * FROM (\n{select}\n) AS limited LIMIT {limit}"
            with self.locally(limited) as (local, sql):
                rows = local.rows(sql, None)
                yield rows
                yield from rows.values

        values = copied()
        first = next(values)
        return Rows(first.columns, first.types, values)
