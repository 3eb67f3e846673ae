"""Which nodes a picture of the graph shows."""

from collections.abc import Collection

from etl_sql.graph import Graph
from etl_sql.nodes import Node


def drawn(graph: Graph, keys: Collection[str]) -> list[Node]:
    """The chosen nodes, inputs first. Tests are left out, and so is a table of rejects that none of the rest reads."""
    chosen = {key for key in keys if graph.nodes[key].kind not in ("test", "rejects")}
    read = (graph.nodes[parent] for key in chosen for parent in graph.nodes[key].inputs)
    rejects = {node.key for node in read if node.kind == "rejects" and (node.key in keys or node.inputs[0] in chosen)}
    return graph.in_order(chosen | rejects)
