"""`list`: each step, as a build of the whole project would find it."""

from etl_sql.builder.plan import forecast
from etl_sql.builder.results import Result
from etl_sql.builder.selection import Selection
from etl_sql.builder.state import State, orphans
from etl_sql.project.loader import Project


def list_steps(project: Project, state: State, selection: Selection) -> Result:
    plan = forecast(project, state, selection.asked)
    steps = []
    for node in plan.nodes:
        if node.key in selection.asked:
            decision = plan.decisions[node.key]
            step = plan.unchanged_step(decision)
            if decision.reason:
                step.status = "stale"
                step.reason = decision.reason
            steps.append(step)
    return Result(steps=steps, leftovers=[str(entry.relation) for entry in orphans(project, state)])
