"""The graph as a Mermaid flowchart."""

import re
from collections.abc import Collection

from etl_sql.project.loader import Project
from etl_sql.report.outline import drawn, with_rejects_apart

_SHAPES = {"seed": '[("{}")]', "source": '[("{}")]', "export": '(["{}"])'}
# Labels are read as Markdown and as HTML. Inside a word, these few marks mean nothing to either.
_PLAIN_OR_MARK = re.compile(r"([^\W_]+(?:(?:_+|[ .-])[^\W_]+)*)|.", re.DOTALL)


def mermaid(project: Project, keys: Collection[str]) -> str:
    nodes = drawn(with_rejects_apart(project).graph, keys)
    # A name could be a keyword, such as `end`, so none serves as an id.
    ids = {node.key: f"n{number}" for number, node in enumerate(nodes, start=1)}
    boxes = [ids[node.key] + _SHAPES.get(node.kind, '["{}"]').format(_label(node.name)) for node in nodes]
    arrows = [f"{ids[parent]} --> {ids[node.key]}" for node in nodes for parent in node.inputs if parent in ids]
    return "\n    ".join(["flowchart LR", *boxes, *arrows])


def _label(name: str) -> str:
    return _PLAIN_OR_MARK.sub(lambda match: match[1] or f"#{ord(match[0])};", name)
