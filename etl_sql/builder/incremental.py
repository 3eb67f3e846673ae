"""Incremental tables: turns a batch of new rows into the changes to what is published."""

from etl_sql.builder import rejects
from etl_sql.builder.appending import Overlap, leave_out_what_is_there
from etl_sql.builder.candidates import Candidate, candidate_of, replaced_keys_of
from etl_sql.builder.cursors import record_cursor
from etl_sql.builder.edits import find_edits, note_older_sql
from etl_sql.builder.evolution import (
    column_notes,
    next_columns,
    require_key_columns,
    require_sound_key,
    require_stored_columns,
    way_out,
)
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.rejects import Settlement
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.waiting import earlier_rejects
from etl_sql.core.errors import counted
from etl_sql.core.nodes import Model, Source


def finish(job: Job) -> Candidate | None:
    """Returns the candidate for a batch that has been through the rules, or None if it changes nothing."""
    node = job.node
    batch = job.batch()
    require_key_columns(job, batch)
    if job.continues:
        require_stored_columns(job, job.stored(), node.unique_key)
        _require_keys_in_stored_rows(job)
    if isinstance(node, Source) and node.cursor:
        record_cursor(job, node, node.cursor)
    if not job.has_sound_key:
        require_sound_key(job, batch)
    overlap = Overlap()
    if isinstance(node, Model):
        edits = find_edits(job, node)
        note_older_sql(job, edits)
        if not node.unique_key:
            overlap = leave_out_what_is_there(job, node, edits, earlier_rejects(job))
    batch_keys = _keys_of_batch(job) if node.key_may_repeat and job.merges else None
    settlement = rejects.settle(job, overlap)
    if not job.merges:
        return _whole_table(job, settlement)
    job.step.new_rows = job.step.rows
    return _changes(job, settlement, batch_keys)


def changes_or_none(job: Job, changes: Candidate, settlement: Settlement, notes: list[str]) -> Candidate | None:
    """Returns the candidate, unless the table and its rejects would stay as they are. `notes` say what changes."""
    job.step.note("; ".join(notes))
    is_ours = job.state.version(job.node.relation) is not None  # An adopted table has still to get its label.
    if is_ours and not notes and not settlement.is_changed:
        job.temporary += changes.tables
        return None
    return changes


def _require_keys_in_stored_rows(job: Job) -> None:
    """Stops if the key has been changed to one that earlier rows lack, since those could never be replaced."""
    key = job.node.unique_key
    if key and job.fact("key") not in (None, list(key)):
        stored = job.stored()
        if count := stored.count() - stored.keyed(key).count():
            cause = f"The unique_key ({', '.join(key)}) is NULL in {counted(count, 'earlier row')}."
            raise failure_of(job.node, cause, way_out(job))


def _keys_of_batch(job: Job) -> RowSet:
    """Returns the keys that delete+insert replaces. A rejected row counts, as it would in a build from nothing."""
    key = job.node.unique_key
    keys = job.batch().only(key)
    if rejected := rejects.rejected_now(job):
        keys = keys.union(rejected).keyed(key).save(job.work_table("keys")).rows
    return keys


def _with_admitted(batch: RowSet, admitted: RowSet | None) -> RowSet:
    return batch.as_columns(common_columns(batch, admitted)).union(admitted) if admitted else batch


def _whole_table(job: Job, settlement: Settlement) -> Candidate | None:
    """Returns the candidate of a table that starts from nothing, or has no rows so far."""
    node = job.node
    batch = job.batch()
    if settlement.admitted:
        batch, job.step.rows = _with_admitted(batch, settlement.admitted).save(candidate_of(node.relation))
    candidate = Candidate(
        node, "table", job.decision.version, settlement.companions, settlement.dropped, removes_rows=not job.continues
    )
    if job.continues and not job.step.rows and batch.columns.is_exactly(job.stored().columns):
        return changes_or_none(job, candidate, settlement, [])
    return candidate


def _changes(job: Job, settlement: Settlement, batch_keys: RowSet | None) -> Candidate | None:
    node = job.node
    key = node.unique_key
    stored = job.stored()
    batch = job.batch()
    columns = next_columns(job, stored, _with_admitted(batch, settlement.admitted))
    old = stored.as_columns(columns)
    rows = batch.as_columns(columns)
    replaced_keys = None
    if batch_keys:
        replaced_keys = _keys_that_differ(old, rows, batch_keys, job).save(replaced_keys_of(node)).rows
        rows = rows.with_keys_in(replaced_keys, key)
    if settlement.admitted:
        rows = rows.union(settlement.admitted)
        job.step.note(f"{counted(settlement.admitted.count(), 'earlier reject')} passed the rules this time")
    if key and not node.key_may_repeat:
        rows = rows.without_twins_in(old, key)
    rows, written = (rows, batch.count()) if rows is batch else rows.save(candidate_of(node.relation))

    replaced = deleted = 0
    if replaced_keys:
        replaced = old.with_keys_in(replaced_keys, key).count()
    elif key and written:
        replaced = _count_replaced(job, old.with_keys_in(rows, key))
    if job.deleted_keys:
        deleted_keys = job.deleted_keys.as_columns(columns.only(key))
        deleted = old.with_keys_in(deleted_keys, key).count()
        replaced_keys = rows.only(key).union(deleted_keys).save(replaced_keys_of(node)).rows
    job.has_changed_rows = bool(written or replaced or deleted)
    job.step.rows = stored.count() + written - replaced - deleted
    candidate = Candidate(
        node,
        "changes",
        job.decision.version,
        settlement.companions,
        settlement.dropped,
        replaced_keys=replaced_keys_of(node) if replaced_keys else None,
        removes_rows=bool(replaced or deleted),
    )
    notes = _row_notes(written, replaced, deleted, node.key_may_repeat) + column_notes(stored.columns, columns)
    return changes_or_none(job, candidate, settlement, notes)


def _keys_that_differ(old: RowSet, new: RowSet, batch_keys: RowSet, job: Job) -> RowSet:
    """Returns the batch's keys, less those whose rows are already just as the batch has them."""
    key = job.node.unique_key
    current = old.with_keys_in(batch_keys.as_columns(old.columns.only(key)), key)
    return current.minus(new).union(new.minus(current)).distinct_keys(key)


def _count_replaced(job: Job, replaced: RowSet) -> int:
    key = job.node.unique_key
    count = replaced.count()
    if count and not replaced.repeated_keys(key).is_empty():
        cause = f"Earlier rows repeat the unique_key ({', '.join(key)}), so one new row would replace several."
        fix = f"If that is meant, set incremental_strategy='delete+insert'.\n{way_out(job)}"
        raise failure_of(job.node, cause, fix if isinstance(job.node, Model) else way_out(job))
    return count


def _row_notes(written: int, replaced: int, deleted: int, key_may_repeat: bool) -> list[str]:
    notes = []
    if replaced and key_may_repeat:
        notes.append(f"replaced {counted(replaced, 'row')} with {written:,}")
    elif replaced:
        notes.append(f"added {counted(written - replaced, 'row')} and replaced {replaced:,}")
    elif written:
        notes.append(f"added {counted(written, 'row')}")
    if deleted:
        notes.append(f"removed {counted(deleted, 'row')} that the source no longer has")
    return notes
