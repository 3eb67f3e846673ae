"""Which nodes a picture of the graph shows."""

import dataclasses
from collections.abc import Collection

from etl_sql.core.graph import Graph
from etl_sql.core.nodes import Node, Table
from etl_sql.project.loader import Project


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Rejects(Table):
    """A table's rejects. A build makes them in that table's step, but a picture gives them a box of their own."""

    kind = "rejects"
    materialized: str = "rejects"


def with_rejects_apart(project: Project) -> Project:
    """Returns the project with a node for each table of rejects."""
    nodes: list[Node] = []
    for node in project.graph.nodes.values():
        if isinstance(node, Table) and node.has_rejects:
            nodes.append(Rejects(name=node.rejects.name, schema=node.schema, place=node.place, reads=(node.key,)))
            node = dataclasses.replace(node, has_rejects=False)
        nodes.append(dataclasses.replace(node))
    return project._replace(graph=Graph(nodes))


def drawn(graph: Graph, keys: Collection[str]) -> list[Node]:
    """Returns the chosen nodes, inputs first, less the tests and any rejects that none of the rest reads."""
    chosen = {key for key in keys if graph.nodes[key].kind not in ("test", "rejects")}
    read = (graph.nodes[parent] for key in chosen for parent in graph.nodes[key].inputs)
    rejects = {node.key for node in read if node.kind == "rejects" and (node.key in keys or node.inputs[0] in chosen)}
    return graph.in_order(chosen | rejects)
