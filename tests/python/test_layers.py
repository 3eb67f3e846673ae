import ast

from harness import REPOSITORY

# A module may import from its own layer and those after it.
LAYERS = [
    {"__init__", "__main__", "cli", "console"},
    {"api"},
    {"report"},
    {"runner", "scaffold", "formats"},
    {"project"},
    {"engines"},
    {"connectors"},
    {"sql"},
    {"graph", "grid"},
    {"nodes", "endpoints"},
    {"text"},
    {"errors", "secrets", "hashing", "__version__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def test_imports_point_down():
    upward = []
    for path in (REPOSITORY / "etl_sql").rglob("*.py"):
        own = path.relative_to(REPOSITORY / "etl_sql").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("etl_sql"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in names if DEPTH[name] < DEPTH[own]]
    assert upward == []
