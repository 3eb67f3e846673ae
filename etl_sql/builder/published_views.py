"""What the published views read, which may not be what their files now say."""

from etl_sql.builder.state import State
from etl_sql.core.columns import fold
from etl_sql.core.graph import Graph
from etl_sql.core.nodes import Model, Node
from etl_sql.project.loader import Project


def published_inputs(graph: Graph, state: State, view: Node) -> list[str]:
    """Returns the nodes that a view's recipe named when it was published."""
    record = state.records.get(view.key)
    parts = (part.partition(" ") for part in record.recipe) if record else ()
    keys = (fold(name) for kind, _, name in parts if kind in ("seed", "source", "model"))
    return [key for key in keys if key in graph.makers]


def with_broken_views_as_published(project: Project, state: State) -> Project:
    """Has each view with an error read its published tables too, so that its tests still guard them."""
    graph = project.graph
    for view in [node for node in graph.nodes.values() if node.refusal and graph.is_view(node.key)]:
        below = graph.downstream([view.key])
        more = [key for key in published_inputs(graph, state, view) if key not in view.reads and key not in below]
        if more and isinstance(view, Model):
            view.reads = (*view.reads, *more)
            view.query = view.query._replace(tables=view.reads)
            graph = graph.with_nodes(graph.nodes.values())
    return project._replace(graph=graph)
