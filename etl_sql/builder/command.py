"""One of the commands that build, from its plan to its result."""

from etl_sql.builder import state_cache
from etl_sql.builder.candidates import stored_macros
from etl_sql.builder.database import opened
from etl_sql.builder.plan import Plan, Request, make_plan
from etl_sql.builder.refusals import faults_outside
from etl_sql.builder.results import Observer, Result
from etl_sql.builder.selection import choose
from etl_sql.builder.state import orphans
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.nodes import Table, Test
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project
from etl_sql.project.parser_process import expect_parsing


def perform(project: Project, request: Request, wait: float, observer: Observer) -> Result:
    """Plans the command and, if there is anything to do, carries it out."""
    _require_usable_selectors(project, request)
    plan = None if request.defer or request.undo is not None else _plan_from_cache(project, request)
    if plan and not plan.has_work:
        _announce(plan, observer)
        result = _report_unchanged(plan, observer)
    else:
        if plan and any(query.late for node in plan.running for query in node.queries):
            expect_parsing()
        plan, result = _perform_in_database(project, request, plan, wait, observer)
    if not project.faults:  # Where a broken model's table is cannot be told.
        result.leftovers = [str(entry.relation) for entry in orphans(project, plan.recipes.state)]
    if "test" not in request.kinds and "export" not in request.kinds:
        result.tests_not_run = _count_tests(plan)
    if request.read_only:
        _forget_disproved_passes(plan, result, observer)
    return result


def _require_usable_selectors(project: Project, request: Request) -> None:
    """Reports a wrong selector before any waiting for the database."""
    graph = project.graph
    try:
        graph.select(request.exclude)
        matched = {graph.nodes[key].kind for key in graph.select(request.select)}
    except EtlError as error:
        raise EtlError(error.cause, error.place, error.fix) from None  # It is the command's, and not for the history.
    if request.select and set(request.kinds) <= {"seed", "source", "model"} and matched.isdisjoint(request.kinds):
        cause = f"The selector '{' '.join(request.select)}' matches no {' or '.join(request.kinds)}."
        raise EtlError(cause, fix="`etl-sql build` takes every kind of step.")


def _plan_from_cache(project: Project, request: Request) -> Plan | None:
    """Returns the plan without opening the database, if nobody has it open or has touched it."""
    path = project.settings.target.file
    state = state_cache.cached_state(project.settings)
    return make_plan(project, state, request) if path and state and state_cache.is_idle(path) else None


def _perform_in_database(
    project: Project, request: Request, early_plan: Plan | None, wait: float, observer: Observer
) -> tuple[Plan, Result]:
    from etl_sql.builder.run import execute

    stores_failures = any(isinstance(node, Test) and node.failures for node in project.graph.nodes.values())
    with opened(project, request.read_only and not stores_failures, wait, observer.notice) as (engine, state):
        seen = state
        undo = None
        if request.defer:
            from etl_sql.builder.deferring import defer_to

            refreshed = project.graph.select(request.select) if request.full_refresh else set()
            project, seen = defer_to(request.defer, project, engine, state, wait, observer.notice, refreshed)
        elif request.undo is not None:
            from etl_sql.builder.undo import Undo

            undo = Undo(project, engine, state, request.undo)
            seen = undo.state
        is_still_good = early_plan is not None and state_cache.is_current(project.settings)
        plan = early_plan if early_plan and is_still_good else make_plan(project, seen, request)
        _announce(plan, observer)
        for note in [*undo.notes, *undo.left_behind(plan)] if undo else ():
            observer.notice(note)
        result = execute(plan, engine, state, observer, undo)
        if project.settings.target.file and not request.read_only:
            _remember(plan, engine)
    return plan, result


def _announce(plan: Plan, observer: Observer) -> None:
    """Stops if the plan has found a reason to, and otherwise tells the observer of its steps."""
    for warning in faults_outside(plan.recipes.project, plan.decisions):
        observer.notice(warning)
    if plan.request.defer and plan.request.read_only:
        from etl_sql.builder.outdated import outdated

        for key, reason in outdated(
            plan.recipes, plan.contents.keys() & plan.recipes.project.graph.makers.keys()
        ).items():
            observer.notice(f"{key} is out of date: {reason}.")
    problems = Problems()
    for error in plan.refusals:
        problems.include(error)
    problems.raise_any()
    observer.planned([node.name for node in plan.nodes])


def _report_unchanged(plan: Plan, observer: Observer) -> Result:
    asked = (node for node in plan.nodes if node.key in plan.selection.asked)
    steps = [plan.unchanged_step(plan.decisions[node.key]) for node in asked]
    for step in steps:
        observer.finished(step)
    return Result(steps=steps)


def _remember(plan: Plan, engine: Engine) -> None:
    """Puts the state in the cache. The functions are listed again only if this command may have changed them."""
    recipes = plan.recipes
    project = recipes.project
    stores_macros = any(isinstance(node, Table) and stored_macros(project, node) for node in plan.running)
    has_hooks = (
        project.start_hooks
        or project.end_hooks
        or any(node.extras and node.extras.hooks for node in project.graph.makers.values())
    )
    functions = engine.functions if stores_macros or has_hooks or recipes.leftover_macros else recipes.state.functions
    state_cache.remember(project.settings, engine, functions)


def _count_tests(plan: Plan) -> int:
    """Counts the tests that `build` would have run on the tables that this command took."""
    graph = plan.recipes.project.graph
    tables = plan.decisions.keys() | graph.views_over(plan.decisions)
    tests = choose(graph, ["test"], (), plan.request.exclude).asked
    nodes = (graph.nodes[key] for key in tests)
    return sum(not tables.isdisjoint([*node.inputs, getattr(node, "subject", None)]) for node in nodes)


def _forget_disproved_passes(plan: Plan, result: Result, observer: Observer) -> None:
    """Takes back the passes of the tests that have now failed, as after an edit by hand, or a build would skip them."""
    failed = {f"test:{fold(step.name)}" for step in result.steps if step.status != "passed"}
    if disproved := failed.intersection(plan.recipes.state.records):
        try:
            with opened(plan.recipes.project, False, 0, lambda _: None) as (engine, state):  # `test` waits for nobody.
                engine.apply(state.writing({}, disproved))
        except EtlError:
            observer.notice(
                "The database is in use, so the tests that failed are still on record as passing. "
                "Run `etl-sql test` again when it is free, or `build` and `export` will skip them."
            )
