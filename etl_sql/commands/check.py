"""`check`: every mistake that can be found without data."""

from contextlib import ExitStack, suppress

from etl_sql.builder.database import opened
from etl_sql.builder.dry_run import DryRun, LastSeen, Unknown
from etl_sql.builder.explaining import column_named
from etl_sql.builder.files import Files
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.refusals import unusable_settings
from etl_sql.builder.results import Step
from etl_sql.builder.selection import Selection
from etl_sql.builder.state import State
from etl_sql.builder.unit_tests import UnitTester
from etl_sql.core.columns import Columns
from etl_sql.core.errors import EtlError, UnsetVariable
from etl_sql.core.nodes import Export, Node, Test, UnitTest
from etl_sql.engines.local import EmptyDatabase
from etl_sql.project.loader import Project


def check(project: Project, selection: Selection) -> list[Step]:
    graph = project.graph
    files = Files(project.settings)
    nodes = graph.in_order(selection.asked)
    with ExitStack() as stack:
        engine = None
        state = State.blank(project.settings)
        with suppress(EtlError):  # Without the database, less is known of sources and other people's tables.
            engine, state = stack.enter_context(opened(project, True, 0, lambda _: None))
        seen = LastSeen(Recipes(project, state, files), engine)
        dry_run = DryRun(project, stack.enter_context(EmptyDatabase(project.settings.target)), seen)
        tester = UnitTester(dry_run)
        for node in graph.in_order(graph.upstream(selection.asked)):
            dry_run.build(node)
        for node in nodes:
            with dry_run.checking(node):
                _check_reader(dry_run, tester, node)
    for node, problem in unusable_settings(project, files, nodes):
        # The environment is needed only when a source or an export is used.
        if not isinstance(problem, UnsetVariable):
            dry_run.errors.setdefault(node.key, []).append(problem)
    return [_step(dry_run, node) for node in nodes]


def _check_reader(dry_run: DryRun, tester: UnitTester, node: Node) -> None:
    if node.refusal:
        return
    if isinstance(node, UnitTest):
        if dry_run.columns(node.subject) is None:
            raise Unknown(f"the columns of {dry_run.project.graph.nodes[node.subject].name} are not known")
        if node.subject not in dry_run.errors:
            tester.differences(node)
    elif isinstance(node, Test):
        dry_run.require_known(node.reads)
        dry_run.bind(node.query)
    elif isinstance(node, Export):
        dry_run.require_known(node.reads)
        for role, name in node.columns:
            column_named(node, name, dry_run.columns(node.reads[0]) or Columns(), role)


def _step(dry_run: DryRun, node: Node) -> Step:
    project = dry_run.project
    if errors := dry_run.errors.get(node.key):
        step = Step.of(project.graph, node, "failed")
        step.note(project.settings.secrets.redact("\n".join(dict.fromkeys(map(str, errors)))))
        return step
    if node.key in dry_run.unknown:
        return Step.of(project.graph, node, "skipped", dry_run.unknown[node.key])
    return Step.of(project.graph, node, "passed")
