"""Turns a command and its selectors into the nodes to work on."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from etl_sql.graph import Graph
from etl_sql.nodes import Model, Node, Test


class Selection(NamedTuple):
    asked: set[str]
    implied: set[str]  # worked on only if they have something to do

    @property
    def keys(self) -> set[str]:
        return self.asked | self.implied


def choose(graph: Graph, kinds: Collection[str], select: Sequence[str], exclude: Sequence[str]) -> Selection:
    excluded = graph.select(exclude)
    matched = (graph.select(select) if select else set(graph.nodes)) - excluded
    asked = {key for key in matched if graph.nodes[key].kind in kinds}
    # A model's seeds are loaded for it. Its views hold no rows, so they are kept current for it too.
    needed = {key for node in graph.in_order(asked) if isinstance(node, Model) for key in graph.read_by(node)}
    implied = {
        key for key in needed - asked - excluded if graph.is_view(key) or not isinstance(graph.nodes[key], Model)
    }
    if "test" in kinds:
        for test in (node for node in graph.nodes.values() if isinstance(node, Test)):
            read = graph.read_by(test)
            if _is_excluded(test, excluded):
                asked.discard(test.key)
            elif not matched.isdisjoint(read if "model" in kinds else test.inputs):
                asked.add(test.key)
            elif not implied.isdisjoint(read):
                implied.add(test.key)
    return Selection(asked, implied - asked)


def _is_excluded(node: Node, excluded: set[str]) -> bool:
    about = [node.subject] if isinstance(node, Test) and node.subject else node.inputs
    return node.key in excluded or (bool(about) and excluded.issuperset(about))
