"""Keeps an incremental copy of a database table equal to that table.

A cursor misses rows that are committed late, and never sees a delete. So each fetch also takes a checksum of the
source's keys and cursors. If the fetched rows do not account for the change in it, every key is compared.
"""

from pathlib import Path

from etl_sql.builder import cursors
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.loading import load_some_columns
from etl_sql.builder.producers import QUERY
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.waiting import earlier_waiting
from etl_sql.connectors.databases.checksums import Checksum, local_checksum
from etl_sql.connectors.databases.extract import Snapshot
from etl_sql.core.endpoints import Since
from etl_sql.core.errors import EtlError, counted
from etl_sql.core.nodes import Cursor, Source
from etl_sql.engines.local import locally
from etl_sql.sql.quoting import literal


def adds_up(job: Job, source: Source, cursor: Cursor, checksum: Checksum) -> bool:
    """Tells whether the batch is all that has happened to the source since the last fetch."""
    if not (before := job.fact("checksum")):
        return False
    known, batch = _known_and_fetched(job, source, cursor)
    totals = []
    for rows in (batch, known.with_keys_in(batch, source.unique_key)):
        with locally(job.engine, rows.sql) as (local, select):
            totals.append(local.execute(local_checksum(select, rows.columns, checksum.forms))[0])
    expected = [old + added - replaced for old, added, replaced in zip(before, *totals, strict=True)]
    return expected == [checksum.rows, checksum.total]


def list_keys(job: Job, source: Source, cursor: Cursor, snapshot: Snapshot, folder: Path) -> RowSet:
    """Fetches the key and the cursor of every row."""
    names = _checked_columns(job, source, cursor)
    table = job.work_table("listed")
    load_some_columns(job, source, snapshot.read(folder, only=names).select, names, table)
    return RowSet.of(job.engine, table).keyed(source.unique_key)


def find_missed(job: Job, source: Source, cursor: Cursor, listed: RowSet) -> RowSet:
    """Returns the listed rows that are neither in the copy nor in the batch, with the cursors that they have now."""
    known, batch = _known_and_fetched(job, source, cursor)
    columns = common_columns(listed, known)
    return listed.as_columns(columns).without_twins_in(known.union(batch).as_columns(columns), source.unique_key)


def earliest(job: Job, missed: RowSet, since: Since) -> Since | None:
    """Returns the point from which a fetch takes in the missed rows and the batch, or None if it has to take all."""
    try:
        order = cursors.ordering(job, missed, since.column, since)
    except EtlError:  # A rule may yet reject the rows that are out of order. If none does, the step stops then.
        return None
    if order.type != since.type:
        return None
    start = job.engine.cast(literal(since.value), since.type)
    values = f"SELECT {order.value} AS v FROM ({missed.sql}) AS missed UNION ALL SELECT {start}"
    return cursors.extreme(job, RowSet(job.engine, values, missed.columns), order._replace(value="v"), "min")


def find_deleted(job: Job, source: Source, cursor: Cursor, present: RowSet) -> None:
    """Deals with the copy's keys that the source no longer has, as `deletes` says. `present` has all that it does."""
    if cursor.deletes == "keep" or not job.continues:
        return
    key = source.unique_key
    stored = job.stored()
    if not all(name in stored.columns for name in key):  # The merge reports this.
        return
    held = [stored.only(key)]
    if waiting := earlier_waiting(job):
        held.append(waiting.only(key).keyed(key))
    columns = common_columns(present.only(key), *held)
    gone = [rows.as_columns(columns).with_keys_not_in(present.as_columns(columns), key) for rows in held]
    if cursor.deletes is None and (count := gone[0].count()):
        if _has_new_query(job):
            job.step.note(f"kept {counted(count, 'row')} that the earlier query gave and this one does not")
            return
        fix = (
            f"{gone[0].sample()}\nSay what is to become of such rows, under `incremental:` in project.yml:\n"
            "  deletes: remove    # the copy stays equal to the source\n"
            "  deletes: keep      # the copy keeps every row that it ever had"
        )
        raise failure_of(source, f"The source no longer has {counted(count, 'row')} that its copy has.", fix)
    deleted, size = (gone[0].union(gone[1]) if waiting else gone[0]).save(job.work_table("deleted"))
    job.deleted_keys = deleted if size else None


def _has_new_query(job: Job) -> bool:
    """Tells whether the source's query was edited. The rows that it then leaves out have not been deleted."""
    query = job.decision.recipe[QUERY]
    return job.record is not None and job.record.recipe.get(QUERY, query) != query


def _checked_columns(job: Job, source: Source, cursor: Cursor) -> list[str]:
    return list(job.batch().columns.only([*source.unique_key, cursor.column]))


def _known_and_fetched(job: Job, source: Source, cursor: Cursor) -> tuple[RowSet, RowSet]:
    """Returns the keys and cursors as they were at the last fetch, and those of the batch, in the same types."""
    key = source.unique_key
    names = _checked_columns(job, source, cursor)
    batch = job.batch().only(names).keyed(key)
    known = job.stored().only(names)
    if waiting := earlier_waiting(job):  # A row's last version may be one that was rejected.
        rejected = waiting.only(names).keyed(key)
        rejected = rejected.as_columns(common_columns(rejected, known))
        known = rejected.union(known.as_columns(rejected.columns).with_keys_not_in(rejected, key))
    columns = common_columns(batch, known)
    return known.as_columns(columns), batch.as_columns(columns)
