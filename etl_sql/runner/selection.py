"""Turns a command and its selectors into the nodes to work on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from etl_sql.graph import Graph
from etl_sql.nodes import Export, Model, Node, Rejects, Seed, Source, Table, Test, UnitTest


class Selection(NamedTuple):
    asked: set[str]
    implied: set[str]  # worked on only if they have something to do

    @property
    def keys(self) -> set[str]:
        return self.asked | self.implied


def choose(
    graph: Graph,
    kinds: Collection[str],
    select: Sequence[str],
    exclude: Sequence[str],
    redefined: Callable[[set[str]], set[str]] = lambda _: set(),
) -> Selection:
    """`redefined` tells which of some views have been edited since they were published."""
    excluded = graph.select(exclude)
    matched = (graph.select(select) if select else set(graph.nodes)) - excluded
    asked = {key for key in matched if graph.nodes[key].kind in kinds}
    implied: set[str] = set()
    if "model" in kinds:
        # A model's seeds are loaded for it. Views hold no rows, so those that it reads are kept current too.
        models = [node for node in graph.in_order(asked) if isinstance(node, Table)]
        needed = graph.through_views(key for node in models for key in node.inputs) - excluded
        implied = {key for key in needed if graph.is_view(key) or not isinstance(graph.nodes[key], Model)}
        # So are views that this command would change anyway, through their tables or their stored macros.
        macros = {macro for view in _views(graph, asked | implied) for macro in view.query.macros}
        sharing = {view.key for view in _views(graph, graph.nodes) if not macros.isdisjoint(view.query.macros)}
        implied |= redefined((graph.views_over(asked | implied) - excluded | sharing) - asked)
    # A rule of a seed or a source can read another one.
    while (
        more := {
            key
            for node in graph.in_order(asked | implied)
            if isinstance(node, Seed | Source)
            for key in node.inputs
            if isinstance(graph.nodes[key], Seed | Source)
        }
        - asked
        - implied
        - excluded
    ):
        implied |= more
    # A table and its rejects go together, whichever was named.
    for rejects in (node for node in graph.nodes.values() if isinstance(node, Rejects)):
        (owner,) = rejects.inputs
        if rejects.key in matched and graph.nodes[owner].kind in kinds and owner not in excluded:
            asked.add(owner)
        if rejects.key in implied and not isinstance(graph.nodes[owner], Model) and owner not in excluded:
            implied.add(owner)
        implied.discard(rejects.key)
        if owner in asked | implied:
            implied.add(rejects.key)
        if owner in matched:
            matched.add(rejects.key)
    if "test" in kinds:
        units = (node for node in graph.nodes.values() if isinstance(node, UnitTest))
        asked |= {node.key for node in units if node.subject in matched and node.key not in excluded}
        asked -= {key for key in asked if isinstance(node := graph.nodes[key], UnitTest) and node.subject in excluded}
    if "export" in kinds:
        exports = (node for node in graph.nodes.values() if isinstance(node, Export))
        asked |= {node.key for node in exports if node.inputs[0] in matched and not _is_excluded(node, excluded)}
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


def _views(graph: Graph, keys: Iterable[str]) -> list[Model]:
    return [node for key in keys if isinstance(node := graph.nodes[key], Model) and node.is_view]


def _is_excluded(node: Node, excluded: set[str]) -> bool:
    about = [node.subject] if isinstance(node, Test) and node.subject else node.inputs
    return node.key in excluded or (bool(about) and excluded.issuperset(about))
