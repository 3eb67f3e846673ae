"""Snapshots: turns today's rows into the versions that end and the versions that begin."""

from etl_sql.builder import rejects
from etl_sql.builder.appending import Overlap
from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.edits import find_edits, note_older_sql
from etl_sql.builder.evolution import column_notes, with_stored_sizes
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.incremental import changes_or_none
from etl_sql.builder.jobs import Job
from etl_sql.builder.keys import Key
from etl_sql.builder.rowsets import RowSet
from etl_sql.builder.versions import OwnVersions, Versions
from etl_sql.core.errors import counted
from etl_sql.core.nodes import Model
from etl_sql.sql.merging import added_columns


def finish(job: Job) -> Candidate | None:
    """Returns the candidate for rows that have been through the rules, or None if they change nothing."""
    node = job.node
    assert isinstance(node, Model)
    batch = job.batch()
    for name in added_columns(node):
        if name in batch.columns:
            raise failure_of(node, f"A snapshot adds the column {name} itself.", "Give yours another name.")
    key = Key(job, batch)
    key.require_sound(batch)
    versions = _versions(job, key, batch)
    rejected = rejects.rejected_now(job)
    rejected_keys = key.added_to(rejected).only(key.names).save(job.work_table("keys")).rows if rejected else None
    settlement = rejects.settle(job, Overlap())
    note_older_sql(job, find_edits(job, node))
    candidate = Candidate(
        node, "table", job.decision.version, settlement.companions, settlement.dropped, removes_rows=not job.continues
    )
    if not job.merges:
        versions.first().save(candidate_of(node.relation))
        return candidate
    closed, notes = _write_changes(job, versions, rejected_keys)
    return changes_or_none(job, candidate._replace(form="changes", removes_rows=closed > 0), settlement, notes)


def _versions(job: Job, key: Key, batch: RowSet) -> Versions:
    if strategy := job.node.history.strategy:
        from etl_sql.builder.dbt_snapshots import DbtVersions

        return DbtVersions(job, key, batch, strategy)
    return OwnVersions(job, key, batch)


def _write_changes(job: Job, versions: Versions, rejected_keys: RowSet | None) -> tuple[int, list[str]]:
    """Writes the changes. Returns how many versions they close, and notes on them."""
    stored = job.stored()
    changes, written = with_stored_sizes(job, versions.changes(rejected_keys)).save(candidate_of(job.node.relation))
    closed = changes.where(f"NOT {versions.is_open}").count()
    job.has_changed_rows = written > 0
    job.step.new_rows = job.step.rows
    job.step.rows = stored.count() + written - closed
    notes = [f"opened {counted(written - closed, 'version')} and closed {closed:,}"] if written else []
    return closed, notes + column_notes(stored.columns, changes.columns)
