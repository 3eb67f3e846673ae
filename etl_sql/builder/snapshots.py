"""Snapshots: turns today's rows into the versions that end and the versions that begin."""

import datetime

from etl_sql.builder import rejects
from etl_sql.builder.appending import Overlap
from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.edits import find_edits, note_older_sql
from etl_sql.builder.evolution import column_notes, next_columns, require_key_columns, require_sound_key
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.incremental import changes_or_none
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.errors import counted
from etl_sql.core.nodes import VALID_FROM, VALID_TO, Model
from etl_sql.sql.quoting import literal

_STAMPS = (VALID_FROM, VALID_TO)


def finish(job: Job) -> Candidate | None:
    """Returns the candidate for rows that have been through the rules, or None if they change nothing."""
    node = job.node
    assert isinstance(node, Model)
    batch = job.batch()
    for name in _STAMPS:
        if name in batch.columns:
            raise failure_of(node, f"A snapshot adds the column {name} itself.", "Give yours another name.")
    require_key_columns(job, batch)
    require_sound_key(job, batch)
    rejected = rejects.rejected_now(job)
    rejected_keys = rejected.only(node.unique_key).save(job.work_table("keys")).rows if rejected else None
    settlement = rejects.settle(job, Overlap())
    note_older_sql(job, find_edits(job, node))
    candidate = Candidate(
        node, "table", job.decision.version, settlement.companions, settlement.dropped, removes_rows=not job.continues
    )
    if not job.merges:
        _opened(batch, _now(job, None)).save(candidate_of(node.relation))
        return candidate
    closed, notes = _write_versions(job, batch, rejected_keys)
    return changes_or_none(job, candidate._replace(form="changes", removes_rows=closed > 0), settlement, notes)


def _write_versions(job: Job, batch: RowSet, rejected_keys: RowSet | None) -> tuple[int, list[str]]:
    """Writes the changes. Returns how many versions they close, and notes on them."""
    node = job.node
    key = node.unique_key
    stored = job.stored()
    columns = next_columns(job, stored, batch, own=_STAMPS)
    current = stored.as_columns(columns).where(f"{VALID_TO} IS NULL")
    require_sound_key(job, current, "the versions that are open")
    rows = batch.as_columns(columns)
    values = list(columns.without(_STAMPS))
    ending = current.without_twins_in(rows, key, values)
    if rejected_keys:  # A key whose new version was rejected has not gone.
        undecided = rejected_keys.as_columns(columns.only(key)).with_keys_not_in(rows, key)
        ending = ending.with_keys_not_in(undecided, key)
    if not job.step.rows and not node.allow_empty and (count := ending.count()):
        cause = f"The input has no rows that pass, which would close every key ({count:,}) of the snapshot."
        raise failure_of(node, cause, "If that can be right, add to the model's config(): allow_empty=true")
    beginning = rows.without_twins_in(current, key, values)
    (latest,) = stored.aggregate(job.engine.cast(f"max(coalesce({VALID_TO}, {VALID_FROM}))", "TIMESTAMP"))
    now = _now(job, latest)
    versions = ending.with_values({VALID_TO: now}, {}).union(_opened(beginning, now))
    changes, written = versions.save(candidate_of(node.relation))
    closed = changes.where(f"{VALID_TO} IS NOT NULL").count()
    job.has_changed_rows = written > 0
    job.step.new_rows = job.step.rows
    job.step.rows = stored.count() + written - closed
    notes = [f"opened {counted(written - closed, 'version')} and closed {closed:,}"] if written else []
    return closed, notes + column_notes(stored.columns, columns)


def _opened(rows: RowSet, now: str) -> RowSet:
    never = rows.engine.cast("NULL", "TIMESTAMP")
    return rows.with_values({VALID_FROM: now, VALID_TO: never}, dict.fromkeys(_STAMPS, "TIMESTAMP"))


def _now(job: Job, latest: datetime.datetime | None) -> str:
    """Returns SQL for the time in UTC. It is after every earlier version, even if the clock has been set back."""
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    if latest:
        now = max(now, latest + datetime.timedelta(microseconds=1))
    return job.engine.cast(literal(now), "TIMESTAMP")
