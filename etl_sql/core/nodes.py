"""What a project is made of. Plain data, with no behaviour that touches a file or a database."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.contracts import Contract
from etl_sql.core.errors import EtlError, Place
from etl_sql.core.history import History
from etl_sql.core.hooks import Extras
from etl_sql.core.queries import Query, Relation

if TYPE_CHECKING:
    from etl_sql.core.endpoints import Destination, Endpoint

REJECTS_SUFFIX = "__rejects"
VALID_FROM, VALID_TO = "valid_from", "valid_to"


class Target(NamedTuple):
    name: str
    engine: str  # duckdb, postgres or spark, which is also sqlglot's name for its dialect
    database: str  # a DuckDB file's absolute path, a URL, or spark-local
    schema: str
    settings: Mapping[str, Any]
    root: Path  # the project's folder
    place: Place
    catalog: str = ""  # what SQL calls the database
    setup: tuple[str, ...] = ()  # statements for a DuckDB file that has just been opened
    written_schemas: frozenset[str] | None = None  # all that a command may write to, if it is known which

    @property
    def file(self) -> Path | None:
        return Path(self.database) if self.engine == "duckdb" else None


class FileOptions(NamedTuple):
    """How to read a data file. None means: work it out, or refuse."""

    column_types: Mapping[str, str] = {}
    date_format: str | dict[str, str] | None = None
    decimal: str | None = None
    delimiter: str | None = None
    doubtful_rows: str = "stop"
    encoding: str = "utf-8"
    format: str | None = None
    header: int | None = None  # how many rows it has
    null_values: tuple[str, ...] = ()
    on_bad_row: str = "fail"
    quote: str | None = None
    records: str | None = None
    sheet: str | None = None
    skip_footer: int | None = None
    skip_rows: int | None = None
    skip_rows_with: tuple[str, ...] = ()
    thousands: str | None = None
    trim: bool = True
    text_columns: tuple[str, ...] = ()  # no setting: those that an incremental table already holds as text
    optional_columns: tuple[str, ...] = ()  # those that a source's file or reply may lack
    file_column: str | None = None  # of a source: a column to add, with the file that each row came from
    keeps_file_numbers: bool = False  # no setting: a last column says which of the files each row is from


class Rule(NamedTuple):
    name: str
    query: Query  # selects the condition from its table
    on_fail: str  # reject, warn or fail
    flag: str  # its column in the table's `flagged`


class Cursor(NamedTuple):
    column: str
    lookback: str | None
    param: str | None  # the query parameter, or the path in the body, that tells an API where to start
    deletes: str | None  # keep or remove: what becomes of rows that a database no longer has


class Fixture(NamedTuple):
    rows: list[dict[str, Any]] | str  # or else a SELECT
    place: Place


class Limit(NamedTuple):
    number: float
    is_percent: bool

    def __str__(self) -> str:
        unit = "%" if self.is_percent else ""
        return f"{self.number:,.10g}{unit}"


class Rows(NamedTuple):
    """A result with every value as the engine's own text, so that none is changed on the way."""

    columns: list[str]
    types: list[str]
    values: Iterator[tuple[str | None, ...]]


class Macro(NamedTuple):
    name: str
    query: Query  # from the parameter list on
    is_table: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class Node:
    """One step of a build."""

    kind: ClassVar[str]
    name: str
    place: Place
    tags: tuple[str, ...] = ()
    labels: Iterable[str] = ()  # what else selectors can pick it by, each as method:value
    refusal: EtlError | None = None
    is_broken: bool = False  # An error has kept most of it from being known.
    reads: tuple[str, ...] = ()  # keys of tables, which may be a node's rejects
    inputs: tuple[str, ...] = ()  # keys of the nodes that make those tables; the graph fills this in

    @cached_property
    def key(self) -> str:
        """The node's id in the graph."""
        return f"{self.kind}:{fold(self.name)}"

    @property
    def record_key(self) -> str:
        """What its record is stored under."""
        return self.key

    @property
    def queries(self) -> list[Query]:
        """All of the user's SQL that this node runs."""
        return []

    @property
    def settings(self) -> tuple[object, ...]:
        """Those of its settings that can change its result."""
        return ()


@dataclass(kw_only=True, eq=False, repr=False)
class Table(Node):
    """A node that ends up in the database."""

    schema: str
    alias: str | None = None  # its table's name, if that is not its own
    materialized: str = "table"
    extras: Extras | None = None
    rules: tuple[Rule, ...] = ()
    max_rejected: Limit | None = None
    flagged: Query | None = None  # its rows, each with a column for each rule that is true if the row breaks it
    has_rejects: bool = False
    sets_lines_aside: bool = False  # its rejects also get the lines of its files that cannot be read
    unique_key: tuple[str, ...] = ()
    key_may_repeat: bool = False  # delete+insert: a batch replaces all the rows of each key that it has
    allow_empty: bool = False  # whether an empty input may close every key of a snapshot
    full_refresh: bool = True  # whether --full-refresh may discard its rows
    history: History = History()  # noqa: RUF009
    contract: Contract | None = None
    partition_by: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        return fold(self.name)

    @cached_property
    def relation(self) -> Relation:
        return Relation(self.schema, self.alias or self.name)

    @property
    def is_view(self) -> bool:
        """Whether its rows are only SQL. An ephemeral model is a view that is not published."""
        return self.materialized in ("view", "ephemeral")

    @property
    def is_ephemeral(self) -> bool:
        return self.materialized == "ephemeral"

    @property
    def is_snapshot(self) -> bool:
        return self.materialized == "snapshot"

    @property
    def keeps_rows(self) -> bool:
        return self.materialized in ("incremental", "snapshot")

    @property
    def can_be_refreshed(self) -> bool:
        return self.full_refresh and not self.is_snapshot

    @property
    def queries(self) -> list[Query]:
        return [rule.query for rule in self.rules]

    @property
    def settings(self) -> tuple[object, ...]:
        extras = self.extras and self.extras.settings
        history = self.history if self.keeps_rows else None
        return (
            self.unique_key,
            self.key_may_repeat,
            self.allow_empty,
            history,
            self.contract,
            extras,
            *self.partition_by,
        )

    @property
    def rejects(self) -> Relation:
        return Relation(self.schema, self.relation.name + REJECTS_SUFFIX)

    @property
    def rejects_key(self) -> str:
        return self.key + REJECTS_SUFFIX

    @property
    def outputs(self) -> dict[str, Relation]:
        """The tables that it makes for others to read, by key."""
        if self.has_rejects:
            return {self.key: self.relation, self.rejects_key: self.rejects}
        return {self.key: self.relation}


@dataclass(kw_only=True, eq=False, repr=False)
class Loaded(Table):
    """A table whose rows are read from outside the database."""

    options: FileOptions
    # What its data goes by. An edit to what a source asks for changes it, and other variables do not.
    data_name: str

    @property
    def settings(self) -> tuple[object, ...]:
        return *super().settings, self.options


@dataclass(kw_only=True, eq=False, repr=False)
class Seed(Loaded):
    """A data file under seeds/."""

    kind = "seed"
    path: Path
    is_dbt: bool = False  # It gets the types and values that dbt would give it.
    quote_columns: bool = True  # If not, PostgreSQL has its columns' names in lower case.

    @property
    def settings(self) -> tuple[object, ...]:
        return *super().settings, self.is_dbt, self.quote_columns


@dataclass(kw_only=True, eq=False, repr=False)
class Source(Loaded):
    """An entry under `sources:` in project.yml: files, an API or a database."""

    kind = "source"
    endpoint: Callable[[], "Endpoint"]
    request: str = ""  # a digest of what it asks for as that is written, which needs no secret
    quiet_seconds: float | None = None  # for which a file must have been left alone, if not the usual moment
    in_place: bool = False  # a cluster reads its files itself
    cursor: Cursor | None = None
    for_each: Query | None = None  # Its URL is fetched once for each of these rows.

    @property
    def queries(self) -> list[Query]:
        return [*filter(None, [self.for_each]), *super().queries]


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Table):
    """A SELECT under models/."""

    kind = "model"
    query: Query
    incremental_query: Query | None = None  # the same file with is_incremental() true

    @property
    def queries(self) -> list[Query]:
        return [self.query, *filter(None, [self.incremental_query]), *(rule.query for rule in self.rules)]

    @property
    def settings(self) -> tuple[object, ...]:
        settings = (*super().settings, self.query.dialect)
        return (*settings, "best effort") if self.query.is_best_effort else settings

    @property
    def reads_itself(self) -> bool:
        if self.history.is_always_refreshed:
            return False
        return self.incremental_query is not None and self.key in self.incremental_query.tables


@dataclass(kw_only=True, eq=False, repr=False)
class PythonModel(Model):
    """A file under models/ with a function `model`. Its query has no text, and holds only the file and its digest."""

    named: Mapping[tuple[str, ...], Query]  # for the arguments of each dbt.ref() and dbt.source(), all of that table
    config: Mapping[str, Any]  # what dbt.config.get() gives
    folders: tuple[Path, ...]  # from which it can import
    options: FileOptions  # It has only `column_types`.
    names_this: bool  # `dbt.this` is in its file, or in a module

    @property
    def settings(self) -> tuple[object, ...]:
        return *super().settings, self.options

    @property
    def reads_itself(self) -> bool:
        return self.names_this and self.materialized == "incremental" and not self.history.is_always_refreshed

    @property
    def data_name(self) -> str:
        """What its data goes by, as a source's does. An edit changes it."""
        return self.query.code


@dataclass(kw_only=True, eq=False, repr=False)
class Test(Node):
    """A query of rows that must not exist."""

    kind = "test"
    query: Query
    subject: str | None = None  # the table whose YAML holds it
    unique_column: str | None = None  # if all that it asks is that this column of its subject is unique
    error_if: str | None = "!= 0"  # conditions on the number of rows
    warn_if: str = "!= 0"
    warnings_fail: bool = False
    fail_calc: str | None = None  # SQL for that number, if it is not count(*)
    limit: int | None = None  # how many rows are looked at
    failures: Relation | None = None  # where the rows are stored

    @property
    def queries(self) -> list[Query]:
        return [self.query]

    @property
    def settings(self) -> tuple[object, ...]:
        return (
            self.query.dialect,
            self.error_if,
            self.warn_if,
            self.warnings_fail,
            self.fail_calc,
            self.limit,
            self.failures,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class UnitTest(Node):
    """A model's rows for given inputs. It reads no table, so it has no inputs of its own."""

    kind = "test"
    subject: str
    given: Mapping[Relation, Fixture]
    expect: Fixture
    overrides: Mapping[str, Mapping[str, Any]]  # of vars, env_vars and macros

    @property
    def settings(self) -> tuple[object, ...]:
        return [(table, fixture.rows) for table, fixture in self.given.items()], self.expect.rows, repr(self.overrides)


@dataclass(kw_only=True, eq=False, repr=False)
class Export(Node):
    """An entry under `exports:` in project.yml."""

    kind = "export"
    destination: Callable[[], "Destination"]
    position: int  # in project.yml
    appends: bool = False
    address: str = ""  # a digest of `to` and `table` as they are written
    columns: tuple[tuple[str, str], ...] = ()  # each setting that names a column, and that name

    @property
    def record_key(self) -> str:
        """One that appends goes by its destination, so that a new name does not make it send its batch again."""
        return f"export:{self.reads[0]}:{self.address}" if self.appends else self.key
