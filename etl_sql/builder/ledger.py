"""Works out, just before a publish, what it will owe to the exports that append, and what it must not replace."""

import enum
from collections.abc import Collection, Mapping

from etl_sql.builder import debts
from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.decisions import Contents
from etl_sql.builder.destinations import has_lost_its_table
from etl_sql.builder.plan import Plan
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.builder.selection import is_named
from etl_sql.builder.state import Record, State
from etl_sql.builder.workspace import Workspace
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Export
from etl_sql.core.queries import Relation


class Effect(enum.IntEnum):
    """What a publish does to the batch that an export reads, from the least to the most."""

    NONE = enum.auto()  # Nothing that it reads is built.
    SAME_ROWS = enum.auto()  # It is built again, as after an upgrade, and is still the same batch.
    ADDS = enum.auto()
    REPLACES = enum.auto()  # Some of its rows go.


class Ledger:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}  # to be stored by the publish
        self.forgotten: list[str] = []  # keys of debts
        self.at_risk: list[Export] = []  # They are owed a batch that the publish would replace.
        self.excused: dict[str, str] = {}  # exports that have nothing to send after all, and why


def draw_up(plan: Plan, workspace: Workspace, contents: Mapping[str, Contents], held: Collection[str] = ()) -> Ledger:
    """`contents` has what the plan's tables have come to hold. `held` are the nodes that --partial leaves out."""
    plan = plan._replace(decisions={key: each for key, each in plan.decisions.items() if key not in held})
    project = workspace.project
    state = workspace.state
    ledger = Ledger()
    ledger.forgotten += debts.lapsed(project, state)
    for export in debts.appending(project):
        _enter(ledger, plan, workspace, export, plan.recipes.inputs_of(export, contents))
    return ledger


def _enter(ledger: Ledger, plan: Plan, workspace: Workspace, export: Export, inputs: Mapping[str, Contents]) -> None:
    state = workspace.state
    owed = debts.owed_to(workspace.project, state, export)
    effect = _effect_on(workspace, export, is_owed=bool(owed))
    is_selected = export.key in plan.decisions
    if owed and is_named(plan.request.discard_unsent, export.name, export.reads[0]):
        ledger.forgotten += owed
        if effect in (Effect.NONE, Effect.SAME_ROWS):
            decision = plan.recipes.decide(export, inputs)
            ledger.records[export.record_key] = Record(decision.version, decision.recipe, {}, {})
            ledger.excused[export.key] = "its batch was given up"
            return
    elif any(debt.table != export.reads[0] for debt in owed.values()):
        if is_selected or effect is not Effect.NONE:
            ledger.at_risk.append(export)
        return
    elif owed and effect is Effect.REPLACES:
        ledger.at_risk.append(export)
    elif not owed and effect is Effect.SAME_ROWS and (record := _as_sent(plan, state, export, inputs)):
        ledger.records[export.record_key] = record
        ledger.excused[export.key] = "its table has the rows that were sent"
        return
    if effect is not Effect.NONE or (is_selected and plan.decision_for(export, inputs).reason):
        ledger.records |= debts.new_debt(export, is_due=is_selected)


def _effect_on(workspace: Workspace, export: Export, is_owed: bool) -> Effect:
    """Returns the greatest effect on the export's table, or on any that it reads if it is a view."""
    makers = workspace.project.graph.makers
    keys = workspace.project.graph.tables_behind(export.reads)
    built = ((workspace.candidates.get(makers[key].key), makers[key].outputs[key]) for key in keys)
    effects = [_effect_of(workspace, candidate, table, is_owed) for candidate, table in built if candidate]
    effect = max(effects, default=Effect.NONE)
    (key,) = export.reads
    is_published_view = makers[key].is_view and workspace.state.entry(makers[key].relation)
    # A view can lose rows when its table gains some, as one of the latest day does.
    return Effect.REPLACES if effect is Effect.ADDS and is_published_view else effect


def _effect_of(workspace: Workspace, candidate: Candidate, table: Relation, is_owed: bool) -> Effect:
    entry = workspace.state.entry(table)
    if entry is None:
        return Effect.ADDS
    if candidate.form == "view":
        return Effect.REPLACES if candidate.removes_rows else Effect.SAME_ROWS
    if candidate.form == "changes" and table == candidate.node.relation:
        return Effect.REPLACES if candidate.removes_rows else Effect.ADDS
    if entry.type != "TABLE":
        return Effect.REPLACES
    before = RowSet.of(workspace.engine, table)
    after = RowSet.of(workspace.engine, candidate_of(table))
    is_same = list(before.columns) == list(after.columns) and before.count() == after.count()
    if not is_same and not is_owed:  # Whether any row goes then makes no difference, and takes time to find out.
        return Effect.REPLACES
    if not before.as_columns(common_columns(before, after).only(before.columns)).minus(after).is_empty():
        return Effect.REPLACES
    return Effect.SAME_ROWS if is_same else Effect.ADDS


def _as_sent(plan: Plan, state: State, export: Export, inputs: Mapping[str, Contents]) -> Record | None:
    """Returns the export's record for its table's next version, if it has sent the published one where it goes now."""
    recipes = plan.recipes
    record = state.record(export)
    graph = recipes.project.graph
    table = graph.makers[export.reads[0]]
    part = f"{table.kind} {table.name}"
    if record is None or (not table.is_view and record.recipe.get(part) != state.version(table.relation)):
        return None
    # A view's rows can change with no publish, if it reads files or anything outside the project.
    views = (node for key in graph.read_by(export) if (node := graph.makers[key]).is_view)
    if any(recipes.is_opaque(view) or any(query.volatile or query.files for query in view.queries) for view in views):
        return None
    recipe = {**record.recipe, part: inputs[table.key].version}
    if export.key in plan.decisions and (recipes.decide(export, inputs).recipe != recipe or _is_gone(plan, export)):
        return None
    return record._replace(recipe=recipe)


def _is_gone(plan: Plan, export: Export) -> bool:
    try:
        return has_lost_its_table(plan.recipes.project, export.destination())
    except EtlError:  # The next build looks again.
        return False
