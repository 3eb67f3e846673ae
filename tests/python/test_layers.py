import ast
from graphlib import TopologicalSorter

from harness import REPOSITORY

# A module may import from its own package and those after it.
LAYERS = ["__main__", "cli", "api", "commands", "report", "builder", "project", "engines", "connectors", "sql", "core"]


def imports():
    """Each module, and the modules of the package that it imports anywhere in its text."""
    paths = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (REPOSITORY / "etl_sql").rglob("*.py")
    }
    found = {}
    for module, path in paths.items():
        statements = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        named = [(node.module, f"{node.module}.{alias.name}") for node in statements for alias in node.names]
        found[module] = {whole if whole in paths else parent for parent, whole in named if parent in paths}
    return found


def test_imports_point_down():
    def depth(module):
        return -1 if module == "etl_sql" else LAYERS.index(module.split(".")[1])

    assert [
        (module, other) for module, used in imports().items() for other in used if depth(other) < depth(module)
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 100
