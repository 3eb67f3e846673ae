"""The rejects of an incremental table that may yet be let in, and the check that lets them in.

A reject is *waiting* until a later version of its row comes. It then stays among the rejects, but only as a record.
"""

import dataclasses
from collections.abc import Sequence

from etl_sql.builder.appending import Overlap, filter_columns, not_stored
from etl_sql.builder.candidates import REJECTS
from etl_sql.builder.decisions import RULES, SETTINGS, Contents
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.rules import FAILED_RULES, apply_rules, compares_rows
from etl_sql.builder.state import MACRO, Label, waiting_of
from etl_sql.connectors.files.base import BAD_LINE_COLUMNS
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import counted
from etl_sql.core.nodes import Model
from etl_sql.core.type_names import MOMENTS, kind_of
from etl_sql.sql.quoting import literal

BATCH = "_etl_sql_batch"  # the id of the batch that a waiting row came in
_BOOKKEEPING = Columns({FAILED_RULES: "VARCHAR", BATCH: "VARCHAR"})
_IS_OFFERED = "_etl_sql_is_offered"


def earlier_rejects(job: Job) -> RowSet | None:
    """Returns the published rejects, if this run goes on from them."""
    node = job.node
    entry = job.state.entry(node.rejects)
    if not (job.continues and entry):
        return None
    if label := Label.of(entry):
        return job.stored(node.rejects) if label.materialized == REJECTS else None
    if not node.has_rejects:  # Only a node that has rejects adopts their table.
        return None
    adopted = job.stored(node.rejects)
    if FAILED_RULES not in adopted.columns:
        cause = f"{node.rejects} has no column {FAILED_RULES}, so its rows cannot be kept as this table's rejects."
        raise failure_of(node, cause, "Rename that table, or drop it.")
    return adopted


def earlier_waiting(job: Job) -> RowSet | None:
    """Returns those of the published rejects that are waiting."""
    node = job.node
    if (rejects := earlier_rejects(job)) is None:
        return None
    has_same_key = job.fact("key") in (None, list(node.unique_key))
    if has_same_key and job.state.entry(waiting_of(node)):
        return job.stored(waiting_of(node))
    # With no record of which row came later, a reject waits only if no other row could be a version of it.
    rows = _as_waiting(rejects, "")
    key = node.unique_key or (filter_columns(node, rows) if isinstance(node, Model) else ())
    stored = job.stored()
    if key and all(name in rows.columns and name in stored.columns for name in key):
        rows = _without_keys(rows, stored, key) if node.unique_key else _without_later_versions(job, rows, stored, key)
    return rows.with_keys_not_in(rows.repeated_keys(key), key) if node.unique_key else not_stored(job, rows)


def newly_waiting(job: Job, fresh: RowSet, overlap: Overlap) -> RowSet:
    """Returns those of this run's rejects that could be let in later."""
    node = job.node
    rows = _as_waiting(fresh, overlap.batch_id)
    if node.unique_key and not node.key_may_repeat:
        return _without_keys(rows, job.batch(), node.unique_key)
    return rows


def still_waiting(job: Job, waiting: RowSet, judged: RowSet, overlap: Overlap) -> RowSet:
    """Returns the waiting rows that none of this run's rows, kept or rejected, is a later version of."""
    waiting = _in_the_tables_types(job, waiting)
    if key := job.node.unique_key:
        waiting = _without_keys(_less_twins(waiting, judged), judged, key)
        return _without_keys(waiting, job.deleted_keys, key) if job.deleted_keys else waiting
    if not overlap.is_possible:
        return waiting
    # With no key, a row is known to have come again if it has a twin, or if the model selected all of its kind again.
    replaced = waiting.where(f"{BATCH} = {literal(overlap.batch_id)}")
    if overlap.filter_columns and all(name in waiting.columns for name in overlap.filter_columns):
        others = _without_later_versions(job, waiting.minus(replaced), judged, overlap.filter_columns)
        replaced = waiting.minus(others.union(_without_keys(replaced, judged, overlap.filter_columns)))
    elif overlap.is_filtered:
        replaced = waiting.where("false")
    replaced = not_stored(job, replaced)  # A twin of a stored row was left out of the batch.
    return _less_twins(waiting.minus(replaced), _less_twins(judged, replaced))


def have_rules_changed(job: Job) -> bool:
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


def check_again(job: Job, waiting: RowSet) -> tuple[RowSet | None, RowSet]:
    """Returns those of the waiting rows that pass the rules now, and those that still do not."""
    node = job.node
    kept = job.batch()
    columns = waiting.columns.plus(kept.columns).only(kept.columns)
    rows = waiting.as_columns(columns.plus({BATCH: "VARCHAR"})).with_values(
        {_IS_OFFERED: "true"}, {_IS_OFFERED: "BOOLEAN"}
    )
    if compares_rows(node):  # Alone, a row that was rejected for repeating another would pass.
        table = _next_rows(job, rows).as_columns(rows.columns)
        rows = table.with_values({_IS_OFFERED: "false"}, {}).union(rows)
    passing = job.work_table("passing")
    failing = job.work_table("failing")
    tally = Step(node.kind, node.name, "", rows=rows.save(passing).size)
    rules_only = dataclasses.replace(node, sets_lines_aside=False, has_rejects=True)
    apply_rules(job.names, rules_only, tally, passing, failing)
    passed = RowSet.of(job.engine, passing).where(_IS_OFFERED)
    still = RowSet.of(job.engine, failing).where(_IS_OFFERED).as_columns(waiting.columns)
    if node.unique_key:
        sound = passed.keyed(node.unique_key)
        if not node.key_may_repeat:
            sound = sound.with_keys_not_in(passed.repeated_keys(node.unique_key), node.unique_key)
        # These could never be merged, and no run could take them back, so they stay among the rejects.
        still = still.union(passed.minus(sound).with_values({FAILED_RULES: "'unique_key'"}, {FAILED_RULES: "VARCHAR"}))
        passed = sound
    return (None if passed.is_empty() else passed.only(columns)), still


def _next_rows(job: Job, offered: RowSet) -> RowSet:
    """Returns the rows that the table will have beside the offered ones."""
    key = job.node.unique_key
    kept = job.batch()
    stored = job.stored()
    if key:
        stored = _without_keys(stored, kept, key)
    if key and not job.node.key_may_repeat:
        stored = _without_keys(stored, offered, key)
    return stored.as_columns(offered.columns).union(kept)


def _in_the_tables_types(job: Job, waiting: RowSet) -> RowSet:
    """Returns the waiting rows in types that the table can take. One that would make a column text stops waiting."""
    types = dict(waiting.columns)
    for name, wanted in common_columns(job.batch(), job.stored()).items():
        if name not in waiting.columns or waiting.columns[name] == wanted:
            continue
        common = job.engine.common_type(waiting.columns[name], wanted)
        if common is None or (common == "VARCHAR" and wanted != "VARCHAR"):
            if count := waiting.where(f"{waiting.quoted(name)} IS NOT NULL").count():
                job.step.note(f"{counted(count, 'earlier reject')} cannot be let in, since {name} is now {wanted}")
            waiting = waiting.where(f"{waiting.quoted(name)} IS NULL")
            waiting = waiting.only(waiting.columns.without([name]))
            common = wanted
        types[next(own for own in types if fold(own) == fold(name))] = common
    return waiting.as_columns(Columns(types))


def _as_waiting(rejects: RowSet, batch_id: str) -> RowSet:
    if all(name in rejects.columns for name in BAD_LINE_COLUMNS):  # A line that could not be read is no row.
        rejects = rejects.where(f"{rejects.quoted('_text')} IS NULL")
    return rejects.with_values({BATCH: rejects.engine.cast(literal(batch_id), "VARCHAR")}, {BATCH: "VARCHAR"})


def _without_later_versions(job: Job, rows: RowSet, others: RowSet, filter_columns: Sequence[str]) -> RowSet:
    """Returns the rejects of a model with no key that have not come again among the others.

    A row that comes again may have values from a lookup where it had none, and other times from the clock.
    """
    columns = rows.columns.without(_BOOKKEEPING)
    compared = [name for name in columns if name in others.columns]
    if job.decision.volatile:
        compared = [name for name in compared if kind_of(columns[name]) not in MOMENTS]
    comparable = rows.as_columns(common_columns(rows, others.only([*filter_columns, *compared])))
    return comparable.without_fuller_twins_in(others, filter_columns, compared).as_columns(rows.columns)


def _less_twins(rows: RowSet, others: RowSet) -> RowSet:
    """Returns the rows less one for each twin among the others, by the columns of values that both have."""
    compared = [name for name in rows.columns.without(_BOOKKEEPING) if name in others.columns]
    comparable = rows.as_columns(common_columns(rows, others.only(compared)))
    return comparable.minus(others, compared).as_columns(rows.columns)


def _without_keys(rows: RowSet, others: RowSet, key: Sequence[str]) -> RowSet:
    """Returns the rows whose key the others do not have, though its types may differ."""
    types = common_columns(rows.only(key), others.only(key))
    comparable = rows.as_columns(Columns({**rows.columns, **types}))
    return comparable.with_keys_not_in(others.as_columns(types), key).as_columns(rows.columns)
