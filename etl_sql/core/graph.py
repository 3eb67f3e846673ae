"""The order of the nodes, and the ways through them."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Node, Table
from etl_sql.core.selectors import Selectors


class Graph:
    def __init__(self, nodes: Iterable[Node]) -> None:
        by_key = {node.key: node for node in nodes}
        # The node that makes each table. A node with rules makes two: its own, and that of its rejects.
        self.makers = {key: node for node in by_key.values() if isinstance(node, Table) for key in node.outputs}
        for node in by_key.values():
            # A table whose file is broken has no node. Its readers stay, so that a cycle is still reported.
            node.inputs = tuple(dict.fromkeys(self.makers[key].key for key in node.reads if key in self.makers))
        try:
            order = list(TopologicalSorter({key: node.inputs for key, node in by_key.items()}).static_order())
        except CycleError as error:
            raise _cycle([by_key[key] for key in reversed(error.args[1])]) from None
        self.nodes: Mapping[str, Node] = {key: by_key[key] for key in order}
        self.position = {key: index for index, key in enumerate(order)}
        self.children: dict[str, list[str]] = {key: [] for key in order}
        for key, node in self.nodes.items():
            for parent in node.inputs:
                self.children[parent].append(key)
        self.selectors = Selectors(self.nodes, self.children)

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        """Returns a graph of other nodes, with the same named selectors."""
        graph = Graph(nodes)
        graph.selectors.named = self.selectors.named
        return graph

    def in_order(self, keys: Iterable[str]) -> list[Node]:
        return [self.nodes[key] for key in sorted(keys, key=self.position.__getitem__)]

    def upstream(self, keys: Iterable[str]) -> set[str]:
        return reach(keys, lambda key: self.nodes[key].inputs)

    def downstream(self, keys: Iterable[str]) -> set[str]:
        return reach(keys, self.children.__getitem__)

    def is_view(self, key: str) -> bool:
        return key in self.makers and self.makers[key].is_view

    def through_views(self, keys: Iterable[str]) -> set[str]:
        """Returns the nodes, and all those that are read through the views among them."""
        return reach(keys, lambda key: self.nodes[key].inputs if self.is_view(key) else ())

    def tables_behind(self, tables: Iterable[str]) -> set[str]:
        """Returns the tables, and all that are read through the views among them. A node's rejects count apart."""
        return reach(tables, lambda key: self.makers[key].reads if self.is_view(key) else ())

    def read_by(self, node: Node) -> set[str]:
        return self.through_views(node.inputs)

    def views_over(self, keys: Iterable[str]) -> set[str]:
        """Returns the views whose rows change with these tables."""
        keys = set(keys)
        return reach(keys, lambda key: filter(self.is_view, self.children[key])) - keys

    def select(self, selectors: Iterable[str]) -> set[str]:
        """Returns everything that any selector matches. Within one selector, commas intersect."""
        return self.selectors.pick(selectors).keys


def reach(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(start)
    waiting = list(seen)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _cycle(nodes: list[Node]) -> EtlError:
    if len(nodes) == 2:
        fix = "To read somebody else's table of the same name, write its schema, as in raw.orders."
        fix += "\nAn incremental model can read {{ this }} inside {% if is_incremental() %}."
        return EtlError(f"'{nodes[0].name}' reads itself, which is a cycle.", nodes[0].place, fix)
    chain = "\n    reads ".join(str(node.place) for node in nodes)
    return EtlError(f"These models form a cycle:\n  {chain}", fix="Remove one of these references.")
