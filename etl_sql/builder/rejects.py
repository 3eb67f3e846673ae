"""The rejects of a table that keeps its rows.

No later run may see a rejected row again, so rejects stay, and they are checked again when the rules change. A reject
is *waiting* until a later row of its key comes. After that it stays in the rejects, and can no longer be let in.
"""

import dataclasses
from typing import NamedTuple

from etl_sql.builder.candidates import REJECTS, candidate_of
from etl_sql.builder.decisions import RULES, SETTINGS, Contents
from etl_sql.builder.jobs import Job
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.rules import FAILED_RULES, apply_rules, compares_rows, require_few_enough_rejects
from etl_sql.builder.state import MACRO, Label, waiting_of
from etl_sql.connectors.files.base import BAD_LINE_COLUMNS
from etl_sql.core.nodes import Relation

_IS_OFFERED = "_etl_sql_is_offered"


class Settlement(NamedTuple):
    companions: tuple[Relation, ...] = ()  # whose candidates have been written
    dropped: tuple[Relation, ...] = ()
    admitted: RowSet | None = None  # earlier rejects that now pass
    is_changed: bool = False


def rejected_now(job: Job) -> RowSet | None:
    """Returns this run's rejects. Call it before `settle`, which puts the earlier ones with them."""
    return RowSet.of(job.engine, candidate_of(job.node.rejects)) if job.node.has_rejects else None


def settle(job: Job, may_repeat_rejects: bool = True) -> Settlement:
    """Writes the next rejects: the earlier ones that this run has not judged anew, and its own.

    A batch usually overlaps the last one, and a row in it that is a twin of a reject is then that same row.
    """
    node = job.node
    fresh = rejected_now(job)
    earlier = _earlier(job)
    if earlier is None or earlier.is_empty():
        return _settle_first(job, fresh, earlier)
    kept = job.batch()
    columns = common_columns(earlier, kept, *filter(None, [fresh]))
    compared = list(earlier.columns.without([FAILED_RULES]))
    earlier = earlier.as_columns(columns)
    fresh = fresh.as_columns(columns) if fresh else earlier.where("false")
    judged = fresh.union(kept) if may_repeat_rejects else fresh.where("false")
    new = fresh.minus(earlier, compared) if may_repeat_rejects else fresh
    require_few_enough_rejects(node, job.step, fresh, new.count(), is_batch=not node.is_snapshot)

    staying = earlier.minus(judged, compared)
    waiting = _still_waiting(job, staying, judged, compared)
    admitted = None
    if waiting and _have_rules_changed(job) and not waiting.is_empty():
        offered = waiting
        admitted, waiting = _check_again(job, offered)
        staying = staying.minus(offered, compared).union(waiting)
    if waiting and node.unique_key:  # These are written first, since they read the candidate that is written next.
        waiting.union(_worth_waiting(job, fresh)).save(candidate_of(waiting_of(node)))
    rejects, size = staying.union(fresh).save(candidate_of(node.rejects))
    if not size and not node.has_rejects:
        job.temporary += [candidate_of(node.rejects), candidate_of(waiting_of(node))]
        return Settlement((), (node.rejects, waiting_of(node)), admitted, is_changed=True)
    is_changed = size != earlier.count() or not rejects.minus(earlier).is_empty() or _is_waiting_changed(job)
    return Settlement(_companions(job), (), admitted, is_changed)


def waiting_rows(job: Job) -> RowSet | None:
    """Returns the published rejects that are waiting, of a table with a key."""
    if (earlier := _earlier(job)) is None:
        return None
    if job.state.entry(waiting_of(job.node)):
        return RowSet.of(job.engine, waiting_of(job.node))
    # With no record of which came later, a reject must not replace a row that is stored.
    return _readable(earlier).with_keys_not_in(job.stored(), job.node.unique_key)


def _earlier(job: Job) -> RowSet | None:
    label = Label.of(job.state.entry(job.node.rejects))
    if job.continues and label and label.materialized == REJECTS:
        return RowSet.of(job.engine, job.node.rejects)
    return None


def _settle_first(job: Job, fresh: RowSet | None, earlier: RowSet | None) -> Settlement:
    """Settles the rejects of a table that has had none so far."""
    node = job.node
    if fresh is None:
        return Settlement(dropped=(node.rejects, waiting_of(node)), is_changed=earlier is not None)
    size = fresh.count()
    require_few_enough_rejects(node, job.step, fresh, size, is_batch=job.continues and not node.is_snapshot)
    if _keeps_waiting_rows(job):
        _worth_waiting(job, fresh).save(candidate_of(waiting_of(node)))
    dropped = () if _keeps_waiting_rows(job) else (waiting_of(node),)
    return Settlement(_companions(job), dropped, is_changed=earlier is None or size > 0)


def _keeps_waiting_rows(job: Job) -> bool:
    """With no key, every reject is waiting. A snapshot is given all its rows on every run, so none is."""
    return bool(job.node.unique_key) and not job.node.is_snapshot


def _companions(job: Job) -> tuple[Relation, ...]:
    node = job.node
    return (node.rejects, waiting_of(node)) if _keeps_waiting_rows(job) else (node.rejects,)


def _worth_waiting(job: Job, fresh: RowSet) -> RowSet:
    """Returns those of this run's rejects that could be let in later."""
    node = job.node
    rows = _readable(fresh)
    if node.key_may_repeat:
        return rows
    return rows.with_keys_not_in(job.batch().as_columns(rows.columns), node.unique_key)


def _readable(rejects: RowSet) -> RowSet:
    if all(name in rejects.columns for name in BAD_LINE_COLUMNS):
        return rejects.where(f"{rejects.quoted('_text')} IS NULL")
    return rejects


def _still_waiting(job: Job, staying: RowSet, judged: RowSet, compared: list[str]) -> RowSet | None:
    """Returns the earlier rejects that nothing in this run supersedes."""
    node = job.node
    if node.is_snapshot:
        return None
    if not node.unique_key:
        return staying
    waiting = waiting_rows(job)
    assert waiting
    waiting = waiting.as_columns(staying.columns).minus(judged, compared).with_keys_not_in(judged, node.unique_key)
    if job.deleted_keys:
        deleted = job.deleted_keys.as_columns(waiting.columns.only(node.unique_key))
        waiting = waiting.with_keys_not_in(deleted, node.unique_key)
    return waiting


def _is_waiting_changed(job: Job) -> bool:
    if not _keeps_waiting_rows(job):
        return False
    before = waiting_rows(job)
    assert before
    after = RowSet.of(job.engine, candidate_of(waiting_of(job.node)))
    return after.count() != before.count() or not after.minus(before).is_empty()


def _have_rules_changed(job: Job) -> bool:
    """Tells whether the rules, or anything that they read, may be other than they were in the last run."""
    if job.record is None:
        return True
    recipes = job.workspace.recipes
    parts = {RULES, SETTINGS}
    unknown = dict.fromkeys(job.node.inputs, Contents(""))  # Only the parts' names are needed.
    for query in (rule.query for rule in job.node.rules):
        if query.volatile or recipes.hand_made_functions(query):
            return True
        parts.update(recipes.parts_read_by(query, unknown), (MACRO + key for key in query.macros))
    return any(job.record.recipe.get(part) != job.decision.recipe.get(part) for part in parts)


def _check_again(job: Job, offered: RowSet) -> tuple[RowSet | None, RowSet]:
    """Returns those of the offered rejects that pass the rules now, and those that still do not."""
    node = job.node
    kept = job.batch()
    columns = common_columns(kept, offered).only(kept.columns)
    rows = offered.as_columns(columns).with_values({_IS_OFFERED: "true"}, {_IS_OFFERED: "BOOLEAN"})
    if compares_rows(node):  # Alone, a row that was rejected for repeating another would pass.
        stored = job.stored().as_columns(columns)
        if node.unique_key:
            stored = stored.with_keys_not_in(kept.as_columns(columns), node.unique_key)
        if node.unique_key and not node.key_may_repeat:
            stored = stored.with_keys_not_in(rows, node.unique_key)
        rows = stored.union(kept).with_values({_IS_OFFERED: "false"}, {_IS_OFFERED: "BOOLEAN"}).union(rows)
    passing = job.work_table("passing")
    failing = job.work_table("failing")
    tally = Step(node.kind, node.name, "", rows=rows.save(passing).size)
    rules_only = dataclasses.replace(node, sets_lines_aside=False, has_rejects=True)
    apply_rules(job.names, rules_only, tally, passing, failing)
    admitted = RowSet.of(job.engine, passing).where(_IS_OFFERED).only(columns)
    still = RowSet.of(job.engine, failing).where(_IS_OFFERED).as_columns(offered.columns)
    if node.unique_key:
        sound = admitted.keyed(node.unique_key)
        if not node.key_may_repeat:
            sound = sound.with_keys_not_in(admitted.repeated_keys(node.unique_key), node.unique_key)
        # These could never be merged, and no run could take them back, so they stay among the rejects.
        unsound = admitted.minus(sound).with_values({FAILED_RULES: "'unique_key'"}, {FAILED_RULES: "VARCHAR"})
        admitted = sound
        still = still.union(unsound)
    return (None if admitted.is_empty() else admitted), still
