"""The rows of a source's `for_each`, which are the parents of the rows that are fetched for them."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from etl_sql.builder import cursors
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.source_producers import HttpProducer
from etl_sql.connectors.files.base import FILE_NUMBER
from etl_sql.core.columns import Columns, fold
from etl_sql.core.database_source import Since
from etl_sql.core.errors import SqlError, counted, did_you_mean
from etl_sql.core.http_source import HttpSource
from etl_sql.core.nodes import Cursor, Source
from etl_sql.core.placeholders import placeholders_in, unquoted_in
from etl_sql.core.type_names import is_numeric
from etl_sql.engines.duckdb.engine import DuckDB, scratch
from etl_sql.sql.quoting import identifier, literal, literals

_TABLE = "_etl_sql_parents"
_MARK = "_etl_sql_mark"
_MARK_START = "_etl_sql_row"  # It is our own word, so that no setting such as `null_values` changes a mark.
_NUMBER = "_etl_sql_number"
_DIGEST_LENGTH = 12


class Parent(NamedTuple):
    mark: str
    texts: Sequence[str | None]  # of its columns
    since: Since | None


def checked_columns(job: Job, source: Source) -> Columns:
    """Returns the columns that `for_each` adds, for a check. It runs nothing, and needs no secret."""
    assert source.for_each
    with job.names.running(source.for_each) as sql:
        columns = job.engine.columns(sql)
    producer = job.workspace.recipes.producer(source)
    if isinstance(producer, HttpProducer):  # Otherwise its settings cannot be filled in here.
        _require_placeholders(source, producer.endpoint, columns)
    return columns


def _require_placeholders(source: Source, endpoint: HttpSource, columns: Columns) -> None:
    """Stops if the request names a column that the query of `for_each` does not give."""
    for name in placeholders_in(endpoint):
        if name not in columns:
            fix = did_you_mean(name, columns, f"Its columns are: {', '.join(columns)}.")
            raise failure_of(source, f"The request has {{{name}}}, and `for_each` gives no such column.", fix)
    for name in unquoted_in(endpoint):
        if name in columns:
            cause = f"The request has {{{name}}} with no quotes, which YAML reads as a mapping."
            raise failure_of(source, cause, f'Write "{{{name}}}".')


@contextmanager
def parents_of(job: Job, source: Source, endpoint: HttpSource, folder: Path) -> Iterator["Parents"]:
    """Runs the query once, and keeps its rows in a local DuckDB for the block."""
    with ExitStack() as stack:
        local = job.engine if isinstance(job.engine, DuckDB) else stack.enter_context(scratch())
        parents = Parents(job, source, endpoint, local, folder)
        try:
            yield parents
        finally:
            with suppress(SqlError):
                local.execute(f"DROP TABLE temp.{_TABLE}")


class Parents:
    def __init__(self, job: Job, source: Source, endpoint: HttpSource, local: DuckDB, folder: Path) -> None:
        assert source.for_each
        self._job = job
        self._source = source
        self._local = local
        self._folder = folder
        with job.names.reading(source.for_each) as sql:
            local.execute(f"CREATE OR REPLACE TEMP TABLE {_TABLE} AS {self._copied(sql)}")
        self._give_declared_types()
        self.columns = local.columns(f"FROM temp.{_TABLE}")
        _require_placeholders(source, endpoint, self.columns)
        self.named = self.columns.only(placeholders_in(endpoint))  # those that the request has
        self._number_the_rows()

    def rows(self, point: Since | None = None, outdated: Collection[str] = ()) -> Iterator[Parent]:
        """Yields the rows in a fixed order. With the source's starting point, each has a point of its own.

        A row has none if its digest is among the `outdated`.
        """
        cursor = self._source.cursor
        listed = ", ".join(f"parent.{identifier(name)}" for name in self.columns)
        since = "NULL"
        joined = ""
        if cursor and point and (reached := self._reached(cursor, point)):
            since = "reached.since"
            same = (
                f"parent.{identifier(name)}::VARCHAR IS NOT DISTINCT FROM reached.c{at}"
                for at, name in enumerate(self.columns)
            )
            joined = f"LEFT JOIN ({reached}) AS reached ON {' AND '.join(same)}"
        values = f"parent.{_MARK}, {self._digest('parent')}, {since}, {listed}"
        select = f"SELECT {values} FROM temp.{_TABLE} AS parent {joined} ORDER BY {_NUMBER}"
        for mark, own_digest, start, *texts in self._local.rows(select, None).values:
            if point and start is not None and own_digest not in outdated:
                yield Parent(str(mark), texts, point._replace(value=start))
            else:
                yield Parent(str(mark), texts, None)

    def left_out(self) -> set[str]:
        """Returns a digest of each parent that has stored rows, and that the query does not give now."""
        stored = self._job.stored()
        if self.named.without(stored.columns):
            return set()
        rows = self._copied(f"SELECT DISTINCT {stored.quoted(*self.named)} FROM ({stored.sql}) AS batch")
        before = f"SELECT {self._digest('parent')} FROM ({rows}) AS parent"
        now = f"SELECT {self._digest('parent')} FROM temp.{_TABLE} AS parent"
        return {text for (text,) in self._local.execute(f"{before} EXCEPT {now}")}

    def described(self, parent: Parent) -> str:
        pairs = zip(self.columns, parent.texts, strict=True)
        return ", ".join(f"{name} = {_shown(text)}" for name, text in pairs)

    def add_to(self, local: DuckDB, table: str, field: str, marks: Sequence[str]) -> None:
        """Gives each loaded row its parent's columns. Its `field` has the mark, or else `marks` has its file's."""
        parents = f"FROM temp.{_TABLE}"
        if local is not self._local:
            parents = self._local.download(parents, self._new_folder())
        mark = f"([{literals(marks)}])[loaded.{FILE_NUMBER} + 1]" if marks else f"loaded.{field}"
        joined = f"{table} AS loaded JOIN ({parents}) AS parent ON parent.{_MARK} = {mark}"
        own = local.columns(f"FROM {table}").without([field, FILE_NUMBER])
        for name in (name for name in self.columns if name in own):
            self._require_same_values(local, joined, name, own[name])
        values = [f"loaded.{identifier(name)}" for name in own.without(self.columns)]
        values += [f"parent.{identifier(name)}" for name in self.columns]
        local.execute(
            f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(values)} FROM {joined} ORDER BY loaded.rowid"
        )

    def _require_same_values(self, local: DuckDB, joined: str, name: str, own_type: str) -> None:
        """Stops if the replies have a field with the name of a parent's column, and it is not the same thing."""
        theirs = f"loaded.{identifier(name)}"
        ours = f"parent.{identifier(name)}"
        is_same = f"{theirs}::VARCHAR IS NOT DISTINCT FROM {ours}::VARCHAR"
        if is_numeric(own_type) and is_numeric(self.columns[name]):
            is_same = f"{theirs} IS NOT DISTINCT FROM {ours}"
        select = f"SELECT {theirs}::VARCHAR, {ours}::VARCHAR FROM {joined} WHERE NOT ({is_same})"
        for found, wanted in local.execute(f"{select} LIMIT 1"):
            cause = (
                f"The replies have their own '{name}', which is {_shown(found)} where `for_each` has {_shown(wanted)}."
            )
            fix = f"Give the column another name in `for_each` and in the request, such as parent_{fold(name)}."
            raise failure_of(self._source, cause, fix)

    def _reached(self, cursor: Cursor, point: Since) -> str | None:
        """Returns SQL for how far each parent's stored rows go, less the lookback.

        The source's own point will not do: a parent may be new, or may have been left out of some runs.
        """
        job = self._job
        stored = job.stored()
        if self.columns.without(stored.columns) or cursor.column not in stored.columns:
            return None
        value = cursors.ordering(job, stored, cursor.column).value
        listed = ", ".join(f"{stored.quoted(name)} AS c{at}" for at, name in enumerate(self.columns))
        rows = self._copied(f"SELECT {listed}, {value} AS v FROM ({stored.sql}) AS batch")
        recorded = Since(*job.fact("cursor")).value  # It leaves out any row that is dated in the future.
        greatest = f"{literal(recorded)}::{point.type}"
        latest = 'max(v COLLATE "C")' if point.type == "VARCHAR" else "max(v)"
        since = "latest"
        if point.value != recorded:
            lookback = f"({greatest} - {literal(point.value)}::{point.type})"
            if point.type == "DATE":  # Two dates differ by a BIGINT, and only an INTEGER can be taken from one.
                lookback += "::INTEGER"
            since = f"try((latest - {lookback})::{point.type})"
        texts = ", ".join(f"c{at}::VARCHAR AS c{at}" for at in range(len(self.columns)))
        typed = f"SELECT {texts}, v::{point.type} AS v FROM ({rows})"
        grouped = f"SELECT * EXCLUDE (v), {latest} AS latest FROM ({typed}) WHERE v <= {greatest} GROUP BY ALL"
        return f"SELECT *, {since} AS since FROM ({grouped})"

    def _digest(self, alias: str) -> str:
        """Returns SQL for a digest of the values that a row puts into the request."""
        texts = ", ".join(f"{alias}.{identifier(name)}::VARCHAR" for name in sorted(self.named, key=fold))
        return f"left(md5(to_json([{texts}])), {_DIGEST_LENGTH})"

    def _give_declared_types(self) -> None:
        """Applies `column_types` to the columns that it names, provided that no value changes."""
        columns = self._local.columns(f"FROM temp.{_TABLE}")
        for name, given in self._source.options.column_types.items():
            if name not in columns:
                continue
            column = identifier(name)
            is_changed = f"try_cast(try_cast({column} AS {given}) AS {columns[name]}) IS DISTINCT FROM {column}"
            for (text,) in self._local.execute(
                f"SELECT {column}::VARCHAR FROM temp.{_TABLE} WHERE {is_changed} LIMIT 1"
            ):
                cause = f"{_shown(text)} in the column '{name}' of `for_each` does not fit the type {given}."
                raise failure_of(self._source, cause, "Convert it in the query, or take it out of `column_types`.")
            self._local.execute(f"ALTER TABLE temp.{_TABLE} ALTER {column} TYPE {given}")

    def _number_the_rows(self) -> None:
        """Leaves one of any rows that are alike, since their children would come twice."""
        # Texts are compared, because a collation may take two different values for the same.
        texts = ", ".join(f"encode({identifier(name)}::VARCHAR)" for name in self.columns)
        once = f"SELECT DISTINCT ON ({texts}) * FROM temp.{_TABLE}"
        number = f"row_number() OVER (ORDER BY {', '.join(map(identifier, self.columns))}, {texts})"
        numbered = f"SELECT *, {number} AS {_NUMBER}, '{_MARK_START}' || {_NUMBER} AS {_MARK} FROM ({once})"
        before = self._local.execute(f"SELECT count(*) FROM temp.{_TABLE}")[0][0]
        after = self._local.execute(f"CREATE OR REPLACE TEMP TABLE {_TABLE} AS {numbered}")[0][0]
        if before > after:
            self._job.step.note(f"left out {counted(before - after, 'repeated row')} of for_each")

    def _copied(self, select: str) -> str:
        """Returns the local DuckDB's SQL for one of the engine's queries."""
        engine = self._job.engine
        return select if engine is self._local else engine.download(select, self._new_folder())

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))


def _shown(text: str | None) -> str:
    """Returns a value for a message. It is not cut, since part of a secret would not be recognised."""
    return "NULL" if text is None else repr(text)
