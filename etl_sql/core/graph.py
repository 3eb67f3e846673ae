"""The order of the nodes, and the selectors that pick among them."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Problems, did_you_mean
from etl_sql.core.nodes import Node, Table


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
        problems, selected = Problems(), set[str]()
        for selector in selectors:
            with problems.gathering():
                # A name with a space or a comma in it is tried whole first.
                words = [selector] if self._matching(selector.strip("+")) else selector.split() or [selector]
                for word in words:
                    terms = [word] if self._matching(word.strip("+")) else word.split(",")
                    common = set.intersection(*map(self._expand, terms))
                    if not common:
                        fix = "A comma keeps what both sides match. To select both, put a space between them."
                        raise EtlError(f"The selector '{word}' matches nothing.", fix=fix)
                    selected |= common
        problems.raise_any()
        return selected

    def _expand(self, term: str) -> set[str]:
        pattern = term.strip("+")
        matched = self._matching(pattern)
        if not matched:
            known = [name for node in self.nodes.values() for name in _selectable_as(node)]
            fix = did_you_mean(pattern, known, "`etl-sql list` shows what there is.")
            if re.search(r"^\d+\+|\+\d+$|^@|^(?!tag:|path:).*:", term):
                fix = "The forms are: name, +name, name+, tag:x, a folder and a glob."
            raise EtlError(f"The selector '{term}' matches nothing.", fix=fix)
        above = self.upstream(matched) if term.startswith("+") else matched
        below = self.downstream(matched) if term.endswith("+") else matched
        return above | below

    def _matching(self, pattern: str) -> set[str]:
        wanted = fold(re.sub(r"^(path:)?(\./)?", "", pattern.replace("\\", "/")))
        named = {key for key, node in self.nodes.items() if wanted in (key, fold(node.name))}
        if not named and wanted in self.makers:  # A table's rejects are built with it.
            return {self.makers[wanted].key}
        wanted = wanted.rstrip("/")
        return named or {
            key
            for key, node in self.nodes.items()
            if any(fold(name) == wanted or fnmatchcase(fold(name), wanted) for name in _selectable_as(node))
        }


def reach(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(start)
    waiting = list(seen)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _selectable_as(node: Node) -> list[str]:
    """Its name, its tags, its file, and each of its folders with and without the top one."""
    parts = PurePosixPath(node.place.file).parts
    paths = ["/".join(parts[first:last]) for first in (0, 1) for last in range(first + 1, len(parts) + 1)]
    return [node.name, *(f"tag:{tag}" for tag in node.tags), *paths]


def _cycle(nodes: list[Node]) -> EtlError:
    if len(nodes) == 2:
        fix = "To read somebody else's table of the same name, write its schema, as in raw.orders."
        fix += "\nAn incremental model can read {{ this }} inside {% if is_incremental() %}."
        return EtlError(f"'{nodes[0].name}' reads itself, which is a cycle.", nodes[0].place, fix)
    chain = "\n    reads ".join(str(node.place) for node in nodes)
    return EtlError(f"These models form a cycle:\n  {chain}", fix="Remove one of these references.")
