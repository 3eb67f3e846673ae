"""`show --preview`: builds a model and whatever it lacks in temporary tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etl_sql.builder.files import Files
from etl_sql.builder.outdated import outdated
from etl_sql.builder.plan import Request, plan_for
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.refusals import faults_outside, unusable_settings
from etl_sql.builder.results import Observer
from etl_sql.builder.state import CANDIDATE_PREFIX, State
from etl_sql.builder.steps import Steps
from etl_sql.builder.workspace import Workspace
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Table
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project


@contextmanager
def previewing(
    project: Project, engine: Engine, state: State, keys: set[str], notice: Callable[[str], None]
) -> Iterator[Workspace]:
    """Gives a workspace in which these tables are as they would be after a build."""
    # What a failed build has left is neither used nor touched.
    left = set(state.candidates())
    state = state._replace(relations={name: entry for name, entry in state.relations.items() if entry not in left})
    recipes = Recipes(project, state, Files(project.settings))
    needed = set(outdated(recipes, keys)) | (keys - state.deferred.keys())
    for warning in faults_outside(project, needed):
        notice(warning)
    for _, error in unusable_settings(project, recipes.files, project.graph.in_order(needed)):
        raise error
    plan = plan_for(recipes, needed, Request("preview", ()))
    for node in plan.nodes:
        if isinstance(node, Table) and node.extras:
            if node.extras.hooks:
                notice(f"A preview does not run the hooks of {node.name}.")
            node.extras = None  # The project was loaded for this command alone.
    if project.start_hooks:
        notice("A preview runs only those on-run-start hooks that change nothing.")
    if needed:
        engine.divert(CANDIDATE_PREFIX)
    with Workspace(recipes, engine) as workspace:
        if project.start_hooks:
            from etl_sql.builder.hooks import run_project_hooks

            run_project_hooks(workspace, project.start_hooks, None, is_read_only=True)
        steps = Steps(workspace, plan, Observer()).run(plan.nodes, threads=1)
        for step in steps:
            if step.status == "failed":
                raise EtlError(step.message or "", exit_code=FAILED)
        yield workspace
