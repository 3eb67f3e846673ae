"""`check`: every mistake that can be found without data."""

from collections.abc import Iterator, Sequence

from etl_sql.errors import EtlError, UnsetVariable
from etl_sql.nodes import Export, Node, Rejects, Test, UnitTest
from etl_sql.project.loader import Project
from etl_sql.runner.binding import Binder
from etl_sql.runner.explaining import column_named
from etl_sql.runner.exports import unsafe_destinations
from etl_sql.runner.results import Step
from etl_sql.runner.selection import Selection
from etl_sql.runner.steps import new_step
from etl_sql.runner.unit_tests import UnitTester


def check(project: Project, binder: Binder, tester: UnitTester, selection: Selection) -> list[Step]:
    graph, steps = project.graph, []
    for node in graph.in_order(graph.upstream(selection.asked)):
        binder.bind(node)
    nodes = [node for node in graph.in_order(selection.asked) if not isinstance(node, Rejects)]
    for node in nodes:
        with binder.checking(node):
            _check_reader(project, binder, tester, node)
    for node, problem in _other_problems(project, nodes):
        binder.errors.setdefault(node.key, []).append(problem)
    for node in nodes:
        step, errors = new_step(project, node), binder.errors.get(node.key)
        step.status = "failed" if errors else "skipped" if node.key in binder.unknown else "passed"
        step.reason = None if errors else binder.unknown.get(node.key)
        step.message = project.settings.secrets.redact("\n".join(dict.fromkeys(map(str, errors)))) if errors else None
        steps.append(step)
    return steps


def _check_reader(project: Project, binder: Binder, tester: UnitTester, node: Node) -> None:
    if isinstance(node, UnitTest):
        if binder.columns(node.subject) is None:
            binder.unknown[node.key] = f"the columns of {project.graph.nodes[node.subject].name} are not known"
        elif node.subject not in binder.errors:
            tester.differences(node)
    elif isinstance(node, Test):
        binder.require_inputs(node)
        binder.bind_query(node.query)
    elif isinstance(node, Export):
        binder.require_inputs(node)
        for role, name in node.columns:
            column_named(node, name, binder.columns(node.inputs[0]) or {}, role)


def _other_problems(project: Project, nodes: Sequence[Node]) -> Iterator[tuple[Node, EtlError]]:
    """What a build would refuse before it began."""
    exports = []
    for export in (node for node in nodes if isinstance(node, Export)):
        try:
            export.destination()
            exports.append(export)
        except UnsetVariable:  # Its environment is needed only when it is written.
            pass
        except EtlError as error:
            yield export, error
    yield from unsafe_destinations(project, exports)
    if not project.settings.target.file:
        from etl_sql.runner.dialects import untranslatable

        yield from untranslatable(project, nodes)
