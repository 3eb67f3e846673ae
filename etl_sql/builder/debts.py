"""What is owed to exports that append.

Such an export sends each batch once, and a batch is gone when the next one takes its place. So the publish records a
debt for the export, and only the export clears it.
"""

from collections.abc import Mapping

from etl_sql.builder.candidates import Candidate
from etl_sql.builder.plan import Plan
from etl_sql.builder.refusals import is_named
from etl_sql.builder.state import OWED, Record, State
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Export
from etl_sql.project.loader import Project


def new_debts(plan: Plan, candidates: Mapping[str, Candidate]) -> dict[str, Record]:
    """Returns the records of what publishing the candidates will owe."""
    project = plan.recipes.project
    return {
        # A batch is known to have passed its tests only if its export was to follow the publish.
        OWED + export.key: Record("", {}, {}, {"table": export.reads[0], "tested": export.key in plan.decisions})
        for export in _appending(project)
        if not candidates.keys().isdisjoint(project.graph.read_by(export))
    }


def debts_at_risk(plan: Plan, state: State, candidates: Mapping[str, Candidate]) -> list[tuple[Export, Record]]:
    """Returns the debts whose rows publishing the candidates would take away, unless the user has given them up."""
    project = plan.recipes.project
    at_risk = []
    for export in _appending(project):
        table = project.graph.makers[export.reads[0]]
        debt = _debt_to(project, state, export)
        if (
            not debt
            or not state.entry(table.relation)
            or is_named(plan.request.discard_unsent, export.name, table.name)
        ):
            continue
        if any(key in candidates and candidates[key].removes_rows for key in project.graph.read_by(export)):
            at_risk.append((export, debt))
    return at_risk


def lapsed_debts(project: Project, state: State) -> list[str]:
    """Returns the keys of the debts on tables that no export appends any more."""
    appended = {export.reads[0] for export in _appending(project)}
    return [key for key in state.keys_under(OWED) if state.records[key].facts["table"] not in appended]


def cleared_by(project: Project, state: State, export: Export) -> list[str]:
    """Returns the keys of the debts that sending an export clears. It inherits those of one that was renamed."""
    current = {OWED + other.key: other.reads[0] for other in _appending(project)}
    debts = (key for key in state.keys_under(OWED) if state.records[key].facts["table"] == export.reads[0])
    return [key for key in debts if key == OWED + export.key or current.get(key) != export.reads[0]]


def refusal(plan: Plan, export: Export) -> EtlError:
    options = plan.request.common_options
    cause = f"The export '{export.name}' has not appended its last batch, and this would replace that batch."
    fix = (
        f"To send it first: etl-sql export{options} -s {export.name}\n"
        f"To give it up, add: --discard-unsent {export.name}"
    )
    return EtlError(cause, export.place._replace(text=""), fix, FAILED)


def _debt_to(project: Project, state: State, export: Export) -> Record | None:
    return next((state.records[key] for key in cleared_by(project, state, export)), None)


def _appending(project: Project) -> list[Export]:
    return [node for node in project.graph.nodes.values() if isinstance(node, Export) and node.appends]
