"""Keeps an incremental copy of a database table equal to that table.

A cursor misses rows that are committed late, and never sees a delete. So each fetch also takes a checksum of the
source's keys and cursors. If the fetched rows do not account for the change in it, every key is compared. Whenever that
leaves a doubt, every row is fetched.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from etl_sql.builder import cursors
from etl_sql.builder.batches import prepare_batch
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_select, load_some_columns
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.source_producers import QUERY
from etl_sql.builder.waiting import earlier_waiting
from etl_sql.connectors.databases.checksums import Checksum, local_checksum
from etl_sql.connectors.databases.fields import Extract
from etl_sql.core.columns import Columns
from etl_sql.core.database_source import Since
from etl_sql.core.errors import EtlError, SqlError, counted
from etl_sql.core.nodes import Cursor, Source
from etl_sql.core.type_names import is_numeric
from etl_sql.engines.local import locally
from etl_sql.sql.quoting import literal

Read = Callable[[Path, Since | None, Sequence[str]], Extract]  # copies some rows and columns of a source to a folder


class Replica:
    """One run's work on a copy, while its source is held as it was at one moment."""

    def __init__(self, job: Job, source: Source, cursor: Cursor, read: Read, checksum: Checksum, folder: Path) -> None:
        self._job = job
        self._source = source
        self._cursor = cursor
        self._key = source.unique_key
        self._read_into = read
        self._checksum = checksum
        self._folder = folder
        self._notes: list[str] = []

    def usable(self, since: Since | None) -> Since | None:
        """Returns the starting point, or None if the source shows that the rows from there on will not do."""
        job = self._job
        formats = self._source.options.date_format
        is_formatted = self._cursor.column in Columns(formats) if isinstance(formats, dict) else bool(formats)
        if since is None:
            return None
        if job.fact("schema") != self._checksum.schema:
            reason = "the source's columns have changed"
        elif job.fact("keyless") != self._checksum.keyless:
            reason = "rows with no key have come or gone"
        elif is_formatted and not is_numeric(since.type):
            reason = "a database cannot compare dates by `date_format`; convert the cursor in a `query`"
        else:
            return since
        self._notes.append(f"fetched every row, since {reason}")
        return None

    def has_already(self, rows: Extract) -> bool:
        """Tells whether it is plain, without loading the rows, that the source has nothing that the copy lacks."""
        engine = self._job.engine
        if engine.dialect != "duckdb" or self._job.fact("checksum") != [self._checksum.rows, self._checksum.total]:
            return False
        stored = self._job.stored()
        try:
            fetched = RowSet(engine, rows.select, engine.columns_of(f"({rows.select})"))
            return fetched.columns.is_exactly(stored.columns) and fetched.without_twins_in(stored, self._key).is_empty()
        except SqlError:  # Loading them gives the better message.
            return False

    def update(self, rows: Extract, since: Since | None) -> None:
        """Loads the fetched rows as the batch, and makes up for whatever they miss."""
        job = self._job
        job.facts |= {
            "checksum": [self._checksum.rows, self._checksum.total],
            "keyless": self._checksum.keyless,
            "schema": self._checksum.schema,
            "types": job.fact("types"),
            "unqueried": job.fact("unqueried"),
        }
        self._load(rows)
        if since and (doubt := self._doubt_about_types() or self._reconcile(since)):
            self._notes.append(f"fetched every row, since {doubt}")
            since = None
            self._load(self._read(None))
        if since is None:
            job.goes_on = False
            job.facts["types"] = dict(job.batch().columns)
            self._find_deleted(job.batch())
        job.step.note("\n".join(self._notes))

    def _doubt_about_types(self) -> str | None:
        """Some types depend on the values, and a few rows may come out in one that would rewrite or refuse the rest."""
        batch = self._job.batch()
        known = (self._job.stored().columns, Columns(self._job.fact("types")))
        for name, type_name in batch.columns.items():
            if not any(_are_alike(type_name, columns.get(name)) for columns in known) and batch.has_values(name):
                return f"the new rows alone would make {name} {type_name}"
        return None

    def _reconcile(self, since: Since) -> str | None:
        """Finds the deleted rows, and fetches the missed ones. Returns a reason instead if their keys cannot tell."""
        if self._adds_up():
            return None
        listed = self._list_keys()
        stored = self._job.stored().columns
        if not all(_are_alike(listed.columns[name], stored[name]) for name in self._key):
            return "the source's keys are of another type"
        if not listed.repeated_keys(self._key).is_empty() and not listed.distinct().repeated_keys(self._key).is_empty():
            return "the source repeats a key"
        missed = self._missed(listed)
        if count := missed.count():
            self._notes.append(f"found {counted(count, 'row')} from before the cursor")
            if not (earlier := self._earliest(missed, since)):
                return "their cursors cannot be put in order"
            self._load(self._read(earlier))
            if not self._missed(listed).is_empty():
                return "the source does not put their cursors in the same order"
            if doubt := self._doubt_about_types():
                return doubt
        self._find_deleted(listed)
        return None

    def _adds_up(self) -> bool:
        """Tells whether the batch is all that has happened to the source since the last fetch."""
        known, batch = self._known_and_fetched()
        totals = []
        for rows in (batch, known.with_keys_in(batch, self._key)):
            with locally(self._job.engine, rows.sql) as (local, select):
                totals.append(local.execute(local_checksum(select, rows.columns, self._checksum.forms))[0][:2])
        before = self._job.fact("checksum")
        expected = [old + added - replaced for old, added, replaced in zip(before, *totals, strict=True)]
        return expected == [self._checksum.rows, self._checksum.total]

    def _list_keys(self) -> RowSet:
        """Fetches the key and the cursor of every row."""
        names = self._checked_columns()
        table = self._job.work_table("listed")
        load_some_columns(self._job, self._source, self._read(None, names).select, names, table)
        return RowSet.of(self._job.engine, table).keyed(self._key)

    def _missed(self, listed: RowSet) -> RowSet:
        """Returns the listed rows that neither the copy nor the batch has with that cursor."""
        known, batch = self._known_and_fetched()
        columns = common_columns(listed, known)
        return listed.as_columns(columns).without_twins_in(known.union(batch).as_columns(columns), self._key)

    def _earliest(self, missed: RowSet, since: Since) -> Since | None:
        """Returns the point from which a fetch takes in both the missed rows and the batch."""
        job = self._job
        try:
            order = cursors.ordering(job, missed, since.column, since)
        except EtlError:  # A rule may yet reject the rows that are out of order. If none does, the step stops then.
            return None
        if not _are_alike(order.type, since.type):
            return None
        start = job.engine.cast(literal(since.value), since.type)
        values = f"SELECT {order.value} AS v FROM ({missed.sql}) AS missed UNION ALL SELECT {start}"
        return cursors.extreme(job, RowSet(job.engine, values, job.engine.columns(values)), since.column, "min")

    def _find_deleted(self, present: RowSet) -> None:
        """Deals with the copy's keys that the source no longer has, as `deletes` says. `present` has all the rest."""
        job = self._job
        key = self._key
        if self._cursor.deletes == "keep" or not job.continues or not all(name in job.stored().columns for name in key):
            return
        held = [job.stored().only(key).keyed(key)]
        if waiting := earlier_waiting(job):
            held.append(waiting.only(key).keyed(key))
        columns = common_columns(present.only(key), *held)
        gone = [rows.as_columns(columns).with_keys_not_in(present.as_columns(columns), key) for rows in held]
        if self._cursor.deletes is None and (count := gone[0].count()):
            if not self._has_new_query() and count != job.fact("unqueried"):
                fix = (
                    f"{gone[0].sample()}\nSay what is to become of such rows, under `incremental:` in project.yml:\n"
                    "  deletes: remove    # the copy stays equal to the source\n"
                    "  deletes: keep      # the copy keeps every row that it ever had"
                )
                cause = f"The source no longer has {counted(count, 'row')} that its copy has."
                raise failure_of(self._source, cause, fix)
            job.facts["unqueried"] = count
            self._notes.append(f"kept {counted(count, 'row')} that an earlier query gave and this one does not")
            return
        deleted, size = (gone[0].union(gone[1]) if waiting else gone[0]).save(job.work_table("deleted"))
        job.deleted_keys = deleted if size else None

    def _has_new_query(self) -> bool:
        """Tells whether the source's query was edited. The rows that it then leaves out have not been deleted."""
        query = self._job.decision.recipe[QUERY]
        return self._job.record is not None and self._job.record.recipe.get(QUERY, query) != query

    def _known_and_fetched(self) -> tuple[RowSet, RowSet]:
        """Returns the keys and cursors as they were at the last fetch, and those of the batch, in the same types."""
        names = self._checked_columns()
        batch = self._job.batch().only(names).keyed(self._key)
        known = self._job.stored().only(names)
        if waiting := earlier_waiting(self._job):  # A row's last version may be one that was rejected.
            rejected = waiting.only(names).keyed(self._key)
            rejected = rejected.as_columns(common_columns(rejected, known))
            known = rejected.union(known.as_columns(rejected.columns).with_keys_not_in(rejected, self._key))
        columns = common_columns(batch, known)
        return known.as_columns(columns), batch.as_columns(columns)

    def _checked_columns(self) -> list[str]:
        return list(self._job.batch().columns.only([*self._key, self._cursor.column]))

    def _read(self, since: Since | None, only: Sequence[str] = ()) -> Extract:
        return self._read_into(Path(tempfile.mkdtemp(dir=self._folder)), since, only)

    def _load(self, rows: Extract) -> None:
        """Makes the rows the batch, in the place of any that were loaded before."""
        self._job.step.message = "\n".join(rows.warnings) or None
        load_select(self._job, self._source, rows.select)
        prepare_batch(self._job, self._source, self._cursor)


def _are_alike(one: str, other: str | None) -> bool:
    return one == other or (other is not None and is_numeric(one) and is_numeric(other))
