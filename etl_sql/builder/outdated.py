"""Finds the published tables that the project has moved on from, without fetching anything."""

from collections.abc import Iterable

from etl_sql.builder.decisions import FETCHED, HOOKED, LOOKED_UP, OWN_TABLE
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.source_producers import ASKED
from etl_sql.core.nodes import PythonModel, Table

_ALWAYS_CHANGING = (FETCHED, HOOKED, LOOKED_UP, OWN_TABLE)


def outdated(recipes: Recipes, keys: Iterable[str]) -> dict[str, str]:
    """Returns those of the nodes, and of all above them, whose rows are not what the files now make, and why.

    That a table would run again only to see the clock or a remote source does not make it one of them.
    """
    graph = recipes.project.graph
    found: dict[str, str] = {}
    for node in graph.in_order(graph.upstream(keys) - recipes.state.deferred.keys()):
        assert isinstance(node, Table)
        above = next((key for key in node.inputs if key in found), None)
        if reason := _own_reason(recipes, node):
            found[node.key] = reason
        elif above:
            found[node.key] = f"it reads {graph.makers[above].name}, which is out of date"
    return found


def _own_reason(recipes: Recipes, node: Table) -> str | None:
    graph = recipes.project.graph
    record = recipes.state.record(node)
    if record is None:
        return "it has not been built as it is now"
    if isinstance(node, PythonModel) and recipes.has_other_code(node):
        return "the code changed"
    inputs = {key: recipes.published(graph.makers[key]) for key in node.inputs}
    recipe = recipes.decide(node, inputs).recipe
    for part in {**recipe, **record.recipe}:
        # A source whose variables are not set cannot be compared.
        is_unknown = part in _ALWAYS_CHANGING or recipe.get(ASKED) == ""
        if not is_unknown and recipe.get(part) != record.recipe.get(part):
            return f"{part} changed"
    return (
        "a macro or a file that its template leads to changed" if recipes.has_rendered_inputs_changed(record) else None
    )
