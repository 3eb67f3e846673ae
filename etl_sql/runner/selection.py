"""Turns a command and its selectors into the nodes to work on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from etl_sql.graph import Graph, reach
from etl_sql.nodes import Model, Node, Rejects, Table, Test, UnitTest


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
    implied = _needed(graph, asked, excluded)
    if "model" in kinds:
        implied |= redefined(_views_affected(graph, asked | implied, excluded) - asked)
    # A table and its rejects go together, whichever was named.
    for rejects in (node for node in graph.nodes.values() if isinstance(node, Rejects)):
        (owner,) = rejects.inputs
        if rejects.key in matched and graph.nodes[owner].kind in kinds and owner not in excluded:
            asked.add(owner)
        implied |= {rejects.key} if owner in asked or owner in implied else set()
        matched |= {rejects.key} if owner in matched else set()
    # Tests and exports come along with the tables that they are about.
    for node in graph.nodes.values():
        if isinstance(node, Table) or node.kind not in kinds:
            continue
        about = _about(node)
        read = graph.read_by(node) if isinstance(node, Test) and "model" in kinds else {*about, *node.inputs}
        if node.key in excluded or (about and excluded.issuperset(about)):
            asked.discard(node.key)
        elif not matched.isdisjoint(read):
            asked.add(node.key)
        elif isinstance(node, Test) and not implied.isdisjoint(read):
            implied.add(node.key)
    return Selection(asked, implied - asked)


def _needed(graph: Graph, asked: set[str], excluded: set[str]) -> set[str]:
    """The seeds and sources that the tables read are loaded for them. Views hold no rows, and are kept current too."""

    def is_brought(key: str) -> bool:
        node = graph.nodes[key]
        return is_brought(node.inputs[0]) if isinstance(node, Rejects) else not isinstance(node, Model) or node.is_view

    tables = [key for key in asked if isinstance(graph.nodes[key], Table)]
    return (
        reach(tables, lambda key: [up for up in graph.nodes[key].inputs if is_brought(up) and up not in excluded])
        - asked
    )


def _views_affected(graph: Graph, changing: set[str], excluded: set[str]) -> set[str]:
    """Those that would change anyway, through their tables or through the stored macros that they share."""
    macros = {macro for view in _views(graph, changing) for macro in view.query.macros}
    sharing = {view.key for view in _views(graph, graph.nodes) if not macros.isdisjoint(view.query.macros)}
    return graph.views_over(changing) - excluded | sharing


def _views(graph: Graph, keys: Iterable[str]) -> list[Model]:
    return [node for key in keys if isinstance(node := graph.nodes[key], Model) and node.is_view]


def _about(node: Node) -> Sequence[str]:
    return [node.subject] if isinstance(node, Test | UnitTest) and node.subject else node.inputs
