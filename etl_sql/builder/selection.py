"""Turns a command and its selectors into the nodes to work on."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.graph import Graph, reach
from etl_sql.core.matching import labels_of
from etl_sql.core.nodes import Export, Model, Node, Table, Test, UnitTest

EVERY_KIND = ("seed", "source", "model", "test", "export")
_OWN_LABELS = ("tag:", "resource_type:", "test_type:", "test_name:")  # A test does not share these with its table.


class Selection(NamedTuple):
    asked: set[str]
    # The rest are reported only if they do something.
    needed: set[
        str
    ]  # tables that the others read, and tests that guard them or an export; each runs if it is out of date
    incidental: set[str]  # tests that run only if something that they read is built

    @property
    def keys(self) -> set[str]:
        return self.asked | self.needed | self.incidental


def choose(
    graph: Graph,
    kinds: Collection[str],
    select: Sequence[str],
    exclude: Sequence[str],
    more_tables: Iterable[str] = (),
) -> Selection:
    """Returns the nodes of these kinds that the selectors pick, with all that has to come along."""
    picked = graph.selectors.pick(select)
    # What a selector of selectors.yml excludes is treated as if --exclude had named it.
    excluded = graph.select(exclude) | picked.excluded
    exclude = [*exclude, *picked.exclusions]
    matched = (picked.keys if select else set(graph.nodes)) - excluded
    asked = {key for key in matched if graph.nodes[key].kind in kinds}
    needed = _brought_along(graph, asked, excluded).union(more_tables)
    # Whatever reads a table through a view is about that table too.
    over_matched = matched | graph.views_over(matched) if "model" in kinds else matched
    over_built = asked | needed | graph.views_over(asked | needed)
    incidental = set()
    for node in graph.nodes.values():
        if isinstance(node, Table) or node.kind not in kinds or _is_left_out(node, exclude, excluded):
            continue
        about = _subjects(node)
        if node.key in excluded or (about and excluded.issuperset(about)):
            asked.discard(node.key)
        elif not (over_matched if isinstance(node, Test) else matched).isdisjoint({*about, *node.inputs}):
            asked.add(node.key)
        if isinstance(node, Test) and node.key not in asked and not over_built.isdisjoint(node.inputs):
            incidental.add(node.key)
        elif isinstance(node, UnitTest) and node.subject in needed:
            needed.add(node.key)
    needed |= {key for key in _guards(graph, asked) if not _is_left_out(graph.nodes[key], exclude, excluded)}
    return Selection(asked, needed - asked, incidental - needed)


def views_affected(graph: Graph, changing: set[str], excluded: set[str]) -> set[str]:
    """Returns the views that change with these nodes, through their tables or through stored macros that they share."""
    macros = {macro for view in _views(graph, changing) for macro in view.query.macros}
    sharing = {view.key for view in _views(graph, graph.nodes) if not macros.isdisjoint(view.query.macros)}
    return (graph.views_over(changing) - excluded) | sharing


def _is_left_out(node: Node, exclude: Sequence[str], excluded: set[str]) -> bool:
    """Tells whether a node is excluded for its own sake, and not just as it shares a folder with a table that is."""
    if node.key not in excluded:
        return False
    words = [word for selector in exclude for word in (selector, *selector.split())]
    labels = [label for label in labels_of(node) if label.startswith(_OWN_LABELS)]
    return excluded.isdisjoint(node.inputs) or is_named(words, node.name, *labels)


def _brought_along(graph: Graph, asked: set[str], excluded: set[str]) -> set[str]:
    """Returns the seeds and sources that the tables read. Views hold no rows, and are kept current too."""

    def brought(key: str) -> list[str]:
        inputs = (graph.makers[parent] for parent in graph.nodes[key].inputs if parent not in excluded)
        return [node.key for node in inputs if node.kind != "model" or node.is_view]

    return reach(asked & graph.makers.keys(), brought) - asked


def _guards(graph: Graph, asked: set[str]) -> set[str]:
    """Returns the tests of the tables that are to be exported."""
    exports = (node for key in asked if isinstance(node := graph.nodes[key], Export))
    shipped = graph.through_views(key for export in exports for key in export.inputs)
    readers = (graph.nodes[child] for key in shipped | graph.views_over(shipped) for child in graph.children[key])
    return {node.key for node in readers if isinstance(node, Test)}


def _views(graph: Graph, keys: Iterable[str]) -> list[Model]:
    return [node for key in keys if isinstance(node := graph.nodes[key], Model) and node.is_view]


def _subjects(node: Node) -> Sequence[str]:
    return [node.subject] if isinstance(node, Test | UnitTest) and node.subject else node.inputs


def is_named(patterns: Collection[str], *names: str) -> bool:
    """Tells whether an option's names or globs take in any of these names."""
    pairs = ((fold(name), fold(pattern)) for name in names for pattern in patterns)
    return any(name == pattern or fnmatchcase(name, pattern) for name, pattern in pairs)
