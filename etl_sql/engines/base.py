"""What a build asks of an engine: to run SQL, to list its catalog, and to apply changes all at once.

A build writes standard SQL, with "identifiers" and 'literals' quoted as the standard says. Types go by DuckDB's
names everywhere, and `cast` spells them for the engine. A failed statement raises errors.SqlError.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from etl_sql.core.columns import Columns
from etl_sql.core.errors import FAILED, EtlError, Place, SqlError
from etl_sql.core.nodes import FileOptions
from etl_sql.core.queries import Relation
from etl_sql.sql.quoting import identifier


class Stored(NamedTuple):
    """An entry of the database's catalog."""

    relation: Relation
    type: str  # TABLE, VIEW, MACRO or MACRO TABLE
    comment: str | None
    elsewhere: str | None = None  # SQL that names the table to read in its place, as under --defer and --undo


class FileStamp(NamedTuple):
    """A file as a cluster sees it."""

    url: str  # percent-encoded
    hash: int  # of its path, its size and its time
    modified: int  # in microseconds since 1970


class FolderColumns(NamedTuple):
    """The columns that files have in the names of their folders, as in year=2024."""

    types: Columns = Columns()
    values: Mapping[str, Mapping[str, Any]] = {}  # by the URL of one file in each folder, and then by column


class InPlaceFiles(NamedTuple):
    """The files of a source that a cluster reads itself."""

    location: str
    stamps: Sequence[FileStamp]
    folders: FolderColumns = FolderColumns()


class Replace(NamedTuple):
    """`new` takes the table's place, comment and all."""

    table: Relation
    new: Relation
    old: Stored | None
    is_remade: bool = False  # The old table's indexes and constraints may go with it.
    hooks: tuple[str, ...] = ()  # statements that will be run on it, so that what they make need not stay either


class Merge(NamedTuple):
    """The table takes the columns of `changes`, loses the rows that are replaced, and gains those of `changes`."""

    table: Relation
    changes: Relation  # has the table's columns in order, perhaps wider, then any new ones; it is dropped afterwards
    is_replaced: str | None  # a condition on the table's row `old`, which may read `changes` or `replaced_keys`
    comment: str
    replaced_keys: Relation | None = None  # it is dropped afterwards too


class SetView(NamedTuple):
    view: Relation
    select: str
    comment: str
    old: Stored | None


class SetMacro(NamedTuple):
    """Only DuckDB stores macros."""

    macro: Stored
    definition: str
    old: Stored | None


class KeepWorking(NamedTuple):
    """A view of ours that stays as it is, and must go on to read the new tables."""

    view: Relation


class Rename(NamedTuple):
    """Gives a table or a view the project's spelling of its name. Only an engine that minds case is asked to."""

    old: Relation
    new: Relation


class Drop(NamedTuple):
    entry: Stored


class Edit(NamedTuple):
    """Deletes from a small table and then adds to it. The table and its schema are made if they are missing."""

    table: Relation
    columns: Mapping[str, str]
    delete_where: str | None = None
    rows: Sequence[Sequence[object]] = ()  # of JSON's scalars; a timestamp is text
    added: Sequence[str] = ()  # the last of the columns, if the stored table is still without them
    is_there: bool = False  # The table is known to exist, which spares making sure.


Turn = Literal["first", "last", "afterwards"]  # before the other changes, after them, or after their transaction


class Run(NamedTuple):
    """A statement in the engine's own SQL, as a hook has."""

    statement: str
    turn: Turn
    place: Place

    def apply(self, engine: "Engine") -> None:
        try:
            engine.execute(self.statement)
        except SqlError as error:
            shown = " ".join(self.statement.split())[:200]
            cause, *advice = error.cause.splitlines()
            lines = [f"{self.place}: {cause}", f"  | {shown}", *(advice if error.sqlstate else ())]
            failure = SqlError("\n".join(lines[:4]), self.statement, None)
            failure.sqlstate = error.sqlstate
            raise failure from None


Change = Replace | Merge | SetView | SetMacro | KeepWorking | Rename | Drop | Edit | Run


class BrokenView(EtlError):
    def __init__(self, view: Relation, cause: str) -> None:
        super().__init__(cause, exit_code=FAILED)
        self.view = view


class Engine(ABC):
    """One connection. Each thread has a fork of its own."""

    dialect: ClassVar[str]  # sqlglot's name for its SQL
    has_transactions: ClassVar[bool] = True
    has_partitions: ClassVar[bool] = False
    minds_case: ClassVar[bool] = False  # in a quoted name
    null_safe_equals: ClassVar[str] = "IS NOT DISTINCT FROM"  # for what `exact_values` gives
    held_schemas: frozenset[str] | None = None  # by folded stored name, if other runs may write to the rest meanwhile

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

    def spelled(self, sql: str) -> str:
        """Returns a statement as the engine is given it."""
        return sql

    @abstractmethod
    def divert(self, prefix: str) -> None:
        """From now on, tables whose names start so are temporary. Only one thread at a time may then use the forks."""

    def stored_as(self, relation: Relation) -> Relation:
        """Its name in the catalog, which differs if the engine cannot hold the name. Doing this twice does no more."""
        return relation

    def name(self, relation: Relation) -> str:
        return identifier(*self.stored_as(relation))

    def cast(self, value: str, type_name: str) -> str:
        return f"CAST({value} AS {type_name})"

    @abstractmethod
    def exact_values(self, alias: str, columns: Columns) -> list[str]:
        """Returns expressions that are equal for two rows only if the rows are exactly alike, under any collation."""

    @abstractmethod
    def relations(self) -> dict[Relation, Stored]:
        """The tables and views, by their folded stored names."""

    @abstractmethod
    def functions(self) -> dict[Relation, Stored]:
        """The functions that users have stored, likewise."""

    @abstractmethod
    def columns(self, select: str) -> Columns:
        """Without running it. A type that DuckDB has no name for keeps the engine's."""

    def declared_columns(self, select: str) -> dict[str, str]:
        """Returns a query's columns, with any size that `columns` leaves out of a type. `cast` takes these names."""
        return dict(self.columns(select))

    def columns_of(self, name: str) -> Columns:
        """Returns the columns of a table or a view. `name` is SQL that names it."""
        return self.columns(f"SELECT * FROM {name}")

    @abstractmethod
    def all_columns(self) -> dict[Relation, Columns]:
        """Returns the columns of every table and view, by their folded stored names."""

    def common_type(self, one: str, other: str) -> str | None:
        """The type of a union of the two, if there is one."""
        union = f"SELECT {self.cast('NULL', one)} AS x UNION ALL SELECT {self.cast('NULL', other)}"
        try:
            return self.columns(union)["x"]
        except SqlError:
            return None

    @abstractmethod
    def tables_read(self, select: str, views: Mapping[str, Relation]) -> set[Relation]:
        """The tables that the query reads, however it comes to, folded. Also any of `views`, if that can be told."""

    @abstractmethod
    def view_sql(self, view: Relation) -> str:
        """Returns a stored view's query, in the engine's own dialect."""

    @abstractmethod
    def shadow(self, name: str, select: str) -> str:
        """Makes a temporary view of the query for this connection, and returns SQL that names it."""

    @abstractmethod
    def create_schema(self, schema: str) -> None:
        """If it is missing."""

    @abstractmethod
    def create_table(self, relation: Relation, select: str) -> int:
        """Replaces any table of that name, which the query may read. Returns the number of rows."""

    def create_partitioned_table(self, relation: Relation, select: str, partition_by: Sequence[str]) -> int:
        """Is `create_table` and then `partition`."""
        return self.create_table(relation, select)

    def partition(self, relation: Relation, partition_by: Sequence[str]) -> None:  # noqa: B027
        """Splits a table's files by the values of these columns, if the engine has partitions. It loses its comment."""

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

    def file_stamps(self, location: str) -> list[FileStamp] | None:
        """Returns the files that a cluster sees there, in a fixed order. Any other engine returns None."""
        return None

    def read_in_place(
        self, relation: Relation, files: InPlaceFiles, options: FileOptions, may_refer: bool
    ) -> int | None:
        """Has a cluster read Parquet or CSV files itself. Returns the number of rows, or None if it has no way to.

        With `may_refer`, the table may refer to the files instead of holding a copy.
        """
        return None


def no_rows(engine: Engine, columns: Mapping[str, str]) -> str:
    """Returns the engine's SQL for an empty table with these columns."""
    values = [f"{engine.cast('NULL', type_name)} AS {identifier(name)}" for name, type_name in columns.items()]
    return f"SELECT {', '.join(values)} LIMIT 0"
