"""`build --partial`: finds what has to be held back, so that all the rest can be published."""

import dataclasses
from collections.abc import Collection, Iterable

from etl_sql.builder.data_tests import run_data_test
from etl_sql.builder.names import Names
from etl_sql.builder.plan import Plan
from etl_sql.builder.published_views import published_inputs
from etl_sql.builder.results import Step
from etl_sql.builder.steps import Steps
from etl_sql.builder.workspace import Workspace
from etl_sql.core.errors import EtlError, NotBuilt
from etl_sql.core.graph import reach
from etl_sql.core.nodes import Node, Test, UnitTest


class Holding:
    """Takes candidates out of the workspace until what would be published, old tables and new, passes its tests."""

    def __init__(self, plan: Plan, workspace: Workspace, steps: Steps) -> None:
        self.held: dict[str, str] = {}  # each node that stays as it is, and the failure that holds it
        self._plan = plan
        self._workspace = workspace
        self._steps = steps
        self._graph = workspace.project.graph
        for key, outcome in steps.outcomes.items():
            if outcome.step.status == "failed":
                self.hold(_subjects(self._graph.nodes[key]), outcome.step.name)
        self.settle()

    def hold(self, keys: Iterable[str], failure: str) -> None:
        """Holds the nodes back, with all that this command makes of them."""
        graph = self._graph
        recipes = self._plan.recipes

        def readers(key: str) -> list[str]:
            return [child for child in graph.children[key] if child in self._plan.decisions or graph.is_view(child)]

        for key in reach(keys, readers) - self.held.keys():
            self.held[key] = failure
            self._workspace.candidates.pop(key, None)
            self._steps.contents.pop(key, None)
            view = graph.makers[key] if graph.is_view(key) else None
            if view and not view.is_ephemeral and not recipes.is_as_defined(view):
                self._workspace.tables.held_views.add(key)

    def settle(self) -> None:
        """Looks at each view and test that would see some tables as they were and others as they will be."""
        tried: dict[str, set[str]] = {}  # the candidates that each has been tried with
        size = None
        while size != len(self.held):
            size = len(self.held)
            for node in self._graph.in_order(self.held):
                new = self._new_under(node.inputs if isinstance(node, Test) else [node.key])
                is_published_view = self._graph.is_view(node.key) and self._is_published(node.key)
                if tried.get(node.key) != new and isinstance(node, Test) and (new or self._has_free_subject(node)):
                    self._try_test(node)
                elif tried.get(node.key) != new and is_published_view and new and not self._works(node.key):
                    self.hold(new, self.held[node.key])
                tried[node.key] = new

    def _try_test(self, test: Test) -> None:
        step = Step(test.kind, test.name, "failed")
        blamed = self._new_under(test.inputs).union(_subjects(test))
        try:
            if not test.refusal:
                run_data_test(self._names(), dataclasses.replace(test, failures=None), step, 0)
        except NotBuilt:  # A table that has never been published cannot be left with rows that fail.
            subjects = [key for key in _subjects(test) if key not in self.held or self._is_published(key)]
            blamed = self._new_under(subjects).union(subjects)
        except EtlError:
            step.status = "failed"
        if step.status == "failed":
            self.hold(blamed, self.held[test.key])

    def _works(self, view: str) -> bool:
        try:
            names = self._names()
            names.resolve([view])
            names.engine.columns_of(names.meanings[view])
        except EtlError:
            return False
        return True

    def _names(self) -> Names:
        return self._workspace.fresh_names()

    def _has_free_subject(self, test: Test) -> bool:
        return any(key not in self.held for key in _subjects(test))

    def _is_published(self, key: str) -> bool:
        return self._workspace.state.entry(self._graph.makers[key].relation) is not None

    def _new_under(self, keys: Collection[str]) -> set[str]:
        """Returns those of the nodes, and of all that is read through them, that are still to be published."""
        graph = self._graph

        def read_by(key: str) -> Collection[str]:
            if key in self._workspace.tables.held_views:
                return published_inputs(graph, self._workspace.state, graph.nodes[key])
            return graph.nodes[key].inputs if graph.is_view(key) else ()

        return reach(keys, read_by) & self._workspace.candidates.keys()


def _subjects(node: Node) -> Collection[str]:
    """Returns the nodes that a failure is laid to. Of a test between a table and its parent, that is the table."""
    if isinstance(node, Test | UnitTest):
        return [node.subject] if node.subject else node.inputs
    return [node.key]
