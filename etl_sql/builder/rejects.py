"""The rejects of a table that keeps its rows. No later run may see a rejected row again, so they stay."""

from typing import NamedTuple

from etl_sql.builder import waiting
from etl_sql.builder.appending import Overlap
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.rules import FAILED_RULES, require_few_enough_rejects
from etl_sql.builder.state import waiting_of
from etl_sql.core.queries import Relation


class Settlement(NamedTuple):
    companions: tuple[Relation, ...] = ()  # whose candidates have been written
    dropped: tuple[Relation, ...] = ()
    admitted: RowSet | None = None  # earlier rejects that now pass
    is_changed: bool = False


def rejected_now(job: Job) -> RowSet | None:
    """Returns this run's rejects. Call it before `settle`, which puts the earlier ones with them."""
    return RowSet.of(job.engine, candidate_of(job.node.rejects)) if job.node.has_rejects else None


def settle(job: Job, overlap: Overlap) -> Settlement:
    """Writes the next rejects: the earlier ones that this run has neither judged anew nor let in, and its own."""
    node = job.node
    job.facts["key"] = list(node.unique_key)
    fresh = rejected_now(job)
    earlier = waiting.earlier_rejects(job)
    is_ours = job.state.version(node.rejects) is not None  # An adopted table has still to get its label.
    if earlier is None or earlier.is_empty():
        return _settle_first(job, fresh, overlap, has_table=earlier is not None and is_ours)
    kept = job.batch()
    fresh = fresh or kept.where("false").with_values({FAILED_RULES: "''"}, {FAILED_RULES: "VARCHAR"})
    judged = fresh.union(kept)
    compared = list(earlier.columns.without([FAILED_RULES]))
    earlier = earlier.as_columns(common_columns(earlier, judged))
    new = fresh.as_columns(earlier.columns)
    staying = earlier
    if overlap.is_possible:
        new = new.minus(earlier, compared)
        staying = earlier.minus(judged, compared)
    require_few_enough_rejects(node, job.step, fresh, new.count(), is_batch=not node.is_snapshot)
    settlement = Settlement(_companions(job))
    if not node.is_snapshot:  # A snapshot is given all its rows on every run, so none has to wait.
        staying, settlement = _settle_waiting(job, staying, fresh, judged, overlap)
    rejects, size = staying.union(fresh).save(candidate_of(node.rejects))
    if not size and not node.has_rejects:
        job.temporary += map(candidate_of, settlement.companions)
        return Settlement((), settlement.companions, settlement.admitted, is_changed=True)
    return settlement._replace(is_changed=settlement.is_changed or not is_ours or not rejects.has_same_rows_as(earlier))


def _settle_waiting(
    job: Job, staying: RowSet, fresh: RowSet, judged: RowSet, overlap: Overlap
) -> tuple[RowSet, Settlement]:
    """Writes the next waiting rows. Returns the earlier rejects that stay, once those have been checked again."""
    before = waiting.earlier_waiting(job)
    assert before
    rows, size = waiting.still_waiting(job, before, judged, overlap).save(job.work_table("waiting"))
    admitted = None
    if size and waiting.have_rules_changed(job):
        staying = staying.minus(rows, staying.columns.without([FAILED_RULES]))
        admitted, rows = waiting.check_again(job, rows)
        staying = staying.union(rows)
    new = waiting.newly_waiting(job, fresh, overlap)
    after = rows.as_columns(common_columns(rows, new)).union(new).save(candidate_of(waiting_of(job.node))).rows
    is_changed = not after.only(after.columns.without([waiting.BATCH])).has_same_rows_as(before)
    return staying, Settlement(_companions(job), (), admitted, is_changed)


def _settle_first(job: Job, fresh: RowSet | None, overlap: Overlap, has_table: bool) -> Settlement:
    """Settles the rejects of a table that has had none so far."""
    node = job.node
    if fresh is None:
        return Settlement(dropped=(node.rejects, waiting_of(node)), is_changed=has_table)
    size = fresh.count()
    require_few_enough_rejects(node, job.step, fresh, size, is_batch=job.continues and not node.is_snapshot)
    if node.is_snapshot:
        return Settlement(_companions(job), (waiting_of(node),), is_changed=size > 0 or not has_table)
    waiting.newly_waiting(job, fresh, overlap).save(candidate_of(waiting_of(node)))
    return Settlement(_companions(job), is_changed=size > 0 or not has_table)


def _companions(job: Job) -> tuple[Relation, ...]:
    node = job.node
    return (node.rejects,) if node.is_snapshot else (node.rejects, waiting_of(node))
