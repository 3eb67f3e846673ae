"""Snapshots with a `strategy`. They have dbt's columns and values, so that either tool can go on from the other."""

import datetime

from etl_sql.builder.evolution import next_columns, require_stored_columns
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.expressions import checked_sql
from etl_sql.builder.jobs import Job
from etl_sql.builder.keys import Key
from etl_sql.builder.rowsets import RowSet
from etl_sql.builder.versions import Versions, checked_columns, require_rows, without_undecided
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import counted
from etl_sql.core.history import MetaColumns, Strategy
from etl_sql.core.type_names import kind_of
from etl_sql.sql.merging import is_open
from etl_sql.sql.quoting import identifier, literal

_NEXT_TIME = "_etl_sql_next_time"  # beside an open version: the `updated_at` of its key's new row
_LARGEST_ZONE_GAP = datetime.timedelta(hours=26)


class DbtVersions(Versions):
    def __init__(self, job: Job, key: Key, batch: RowSet, strategy: Strategy) -> None:
        self._job = job
        self._key = key
        self._batch = batch
        self._strategy = strategy
        # dbt does not quote these names, so PostgreSQL has them in lower case.
        self._meta = MetaColumns(*map(fold, strategy.columns)) if job.engine.minds_case else strategy.columns
        self._marks_deletions = strategy.hard_deletes == "new_record"
        self._checked = checked_columns(job, batch)
        if job.merges:
            self._require_meta_columns(job.stored())
            self._require_same_open_versions(job.stored())
            self._meta = MetaColumns(*(_real_name(job.stored().columns, name) for name in self._meta))
        job.facts["valid_to_current"] = strategy.valid_to_current
        self._now = job.engine.cast(literal(self._time_of_run()), "TIMESTAMP")
        self.is_open = is_open(identifier(self._meta.valid_to), strategy.valid_to_current, job.engine.native)

    def first(self) -> RowSet:
        job = self._job
        batch = self._batch
        meta = self._meta
        strategy = self._strategy
        time = checked_sql(job, batch, strategy.updated_at, "updated_at") if strategy.updated_at else self._now
        key = [checked_sql(job, batch, part, "unique_key") for part in job.node.unique_key]
        never = "NULL"
        if strategy.valid_to_current:
            never = checked_sql(job, batch, f"({strategy.valid_to_current})", "dbt_valid_to_current")
        values = {
            meta.scd_id: self._hash(*key, time),
            meta.updated_at: time,
            meta.valid_from: time,
            meta.valid_to: f"coalesce(CASE WHEN false THEN {time} END, {never})",  # in a type that holds both
        }
        if self._marks_deletions:
            values[meta.is_deleted] = self._text("'False'")
        return batch.with_computed(values)

    def changes(self, rejected_keys: RowSet | None) -> RowSet:
        key = self._key.names
        meta = self._meta
        stored = self._job.stored()
        offered = self.first()
        # A new row's time also goes into the `valid_to` of the version that it closes.
        as_ends = offered.with_values({meta.valid_to: identifier(meta.updated_at)}, {})
        columns = next_columns(self._job, stored, offered.union(as_ends))
        current = stored.as_columns(columns).where(self.is_open)
        self._key.require_sound(current, "the versions that are open")
        current = self._key.added_to(current)
        rows = self._key.added_to(offered.as_columns(columns))
        beginning = self._changed(rows, current, stored.columns)
        superseded = current.beside(beginning, key, {_NEXT_TIME: meta.updated_at})
        self._require_times(superseded)
        versions = self._closed(superseded, identifier(_NEXT_TIME)).only(columns).union(beginning)
        if self._strategy.hard_deletes == "ignore":
            return versions
        gone = without_undecided(current.with_keys_not_in(rows, key), rows, rejected_keys, key)
        if self._marks_deletions:
            gone = gone.where(f"NOT {self._is_deleted}")
        require_rows(self._job, gone)
        if gone.is_empty():
            return versions
        versions = versions.union(self._closed(gone, self._now))
        return versions.union(self._deletion_records(gone)) if self._marks_deletions else versions

    def _changed(self, rows: RowSet, current: RowSet, stored_columns: Columns) -> RowSet:
        """Returns the rows that begin a version."""
        key = self._key.names
        meta = self._meta
        if self._marks_deletions:  # A key that has come back begins a version, whatever its values.
            current = current.where(f"NOT {self._is_deleted}")
        if self._strategy.name == "timestamp":
            is_later = f"other.{identifier(meta.valid_from)} < one.{identifier(meta.updated_at)}"
            return rows.with_keys_not_in(current, key, f"NOT coalesce({is_later}, false)")
        if any(name not in stored_columns for name in self._checked):  # To dbt, even a NULL in it is a change.
            return rows
        return rows.without_twins_in(current, key, self._checked)

    def _closed(self, versions: RowSet, time: str) -> RowSet:
        valid_to = self._meta.valid_to
        return versions.with_values({valid_to: self._job.engine.cast(time, versions.columns[valid_to])}, {})

    def _deletion_records(self, gone: RowSet) -> RowSet:
        """Returns an open version for each key that has gone, with its last values in the columns that remain."""
        meta = self._meta
        cast = self._job.engine.cast
        values = {
            meta.scd_id: self._hash(identifier(meta.scd_id), self._now),
            meta.updated_at: self._now,
            meta.valid_from: self._now,
            meta.is_deleted: "'True'",
        }
        records = gone.only([*self._batch.columns, *meta])
        return records.with_values({name: cast(value, gone.columns[name]) for name, value in values.items()}, {})

    @property
    def _is_deleted(self) -> str:
        return f"coalesce({identifier(self._meta.is_deleted)} = 'True', false)"

    def _hash(self, *values: str) -> str:
        texts = (f"coalesce({self._text(value)}, '')" for value in values)
        return "md5(" + " || '|' || ".join(texts) + ")"

    def _text(self, value: str) -> str:
        return self._job.engine.cast(value, "VARCHAR")

    def _time_of_run(self) -> datetime.datetime:
        """Returns the time by the engine's clock and in its zone, as dbt does."""
        job = self._job
        now: datetime.datetime = job.engine.execute(f"SELECT {job.engine.cast('current_timestamp', 'TIMESTAMP')}")[0][0]
        if not job.merges or self._strategy.updated_at:
            return now
        stored = job.stored()
        if kind_of(stored.columns[self._meta.valid_from]) != "timestamp":
            return now
        # dbt may have run in a zone that is ahead of this one, and a version must not end before it began.
        (latest,) = stored.aggregate(job.engine.cast(f"max({identifier(self._meta.valid_from)})", "TIMESTAMP"))
        if latest and now <= latest < now + _LARGEST_ZONE_GAP:
            now = latest + datetime.timedelta(microseconds=1)
        return now

    def _require_meta_columns(self, stored: RowSet) -> None:
        require_stored_columns(self._job, stored, self._meta[:-1])
        name = self._meta.is_deleted
        if self._marks_deletions and name not in stored.columns:
            cause = f"The rows of earlier runs have no column '{name}', which `hard_deletes: new_record` needs."
            fix = f"Add it: ALTER TABLE {self._job.node.relation} ADD COLUMN {name} text DEFAULT 'False'"
            raise failure_of(self._job.node, cause, fix)

    def _require_same_open_versions(self, stored: RowSet) -> None:
        """Stops if another `dbt_valid_to_current` would make open versions pass for closed, and so repeat each key."""
        job = self._job
        before = job.fact("valid_to_current")
        now = self._strategy.valid_to_current
        if before in (None, now):
            return
        valid_to = stored.quoted(self._meta.valid_to)
        was, remains = (is_open(valid_to, current, job.engine.native) for current in (before, now))
        if count := stored.where(f"{was} AND NOT {remains}").count():
            cause = f"`dbt_valid_to_current` has changed, and its old value marks {counted(count, 'version')} as open."
            update = f"UPDATE {job.node.relation} SET {valid_to} = {now or 'NULL'} WHERE {valid_to} = {before}"
            raise failure_of(job.node, cause, f"Set it back, or first run: {update}")

    def _require_times(self, superseded: RowSet) -> None:
        """Stops if a version would be closed with NULL, and so stay open beside the next."""
        if not self._strategy.updated_at:
            return
        untimed = superseded.where(f"{identifier(_NEXT_TIME)} IS NULL").only(self._key.names)
        if count := untimed.count():
            cause = f"The updated_at ({self._strategy.updated_at}) is NULL in {counted(count, 'changed row')}."
            raise failure_of(self._job.node, cause, untimed.sample())


def _real_name(columns: Columns, name: str) -> str:
    return columns.real_name(name) if name in columns else name
