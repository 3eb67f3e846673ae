"""`show`: the rows of a table, a test or a query."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from etl_sql.builder.candidates import Candidate, left_unpublished
from etl_sql.builder.files import Files
from etl_sql.builder.outdated import outdated
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.state import State
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, did_you_mean
from etl_sql.core.nodes import Node, Rows, Table, Test, UnitTest
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.engines.base import Engine
from etl_sql.engines.local import rows_of
from etl_sql.project.loader import Project
from etl_sql.project.marks import Scope, mark
from etl_sql.project.works import Text

Moment = Literal["published", "unpublished", "preview"]


@contextmanager
def look(
    project: Project,
    engine: Engine,
    state: State,
    name_or_sql: str,
    limit: int | None,
    moment: Moment,
    notice: Callable[[str], None],
) -> Iterator[Rows]:
    """Gives the rows as they are published, as the last command that failed had them, or as a build would make them."""
    query = _query_for(project, engine, state, name_or_sql)
    keys = {project.graph.makers[key].key for key in query.tables if key in project.graph.makers}
    if moment == "preview":
        from etl_sql.commands.preview import previewing

        opening: AbstractContextManager[Workspace] = previewing(project, engine, state, keys, notice)
    else:
        opening = Workspace(Recipes(project, state, Files(project.settings)), engine)
    with opening as workspace:
        for node in project.graph.makers.values() if moment == "unpublished" else ():
            if candidate := Candidate(node, "view", "") if node.is_view else left_unpublished(state, node):
                workspace.candidates[node.key] = candidate
        names = workspace.fresh_names()
        with names.running(query) as sql:
            if moment == "published" and (text := _how_far_behind(workspace.recipes, keys)):
                notice(project.settings.secrets.redact(text))
            rows = rows_of(names.engine, sql, limit)
            # A column with no alias is named by its expression.
            redact = project.settings.secrets.redact
            yield rows._replace(columns=[redact(name) if "'" in name else name for name in rows.columns])


def _how_far_behind(recipes: Recipes, keys: set[str]) -> str | None:
    reasons = outdated(recipes, keys)
    tables = [
        node
        for node in recipes.project.graph.in_order(keys & reasons.keys())
        if not _is_only_behind(recipes, node, reasons)
    ]
    if not tables:
        return None
    record = recipes.state.records.get(tables[0].key)
    if record and (target := record.facts.get("deferred_to")) and not recipes.state.deferred_to:
        return f"{tables[0].name} was built with --defer {target}. Only with that can `show` tell if it is out of date."
    listed = "; ".join(f"{node.name} is out of date: {reasons[node.key]}" for node in tables[:3])
    deferring = f" --defer {recipes.state.deferred_to}" if recipes.state.deferred_to else ""
    target = recipes.project.settings.target.name
    aiming = f" -t {target}" if len(recipes.project.settings.targets) > 1 else ""
    return f"{listed}. Run `etl-sql build{aiming}{deferring}`, or add --preview."


def _is_only_behind(recipes: Recipes, node: Node, reasons: Mapping[str, str]) -> bool:
    """Tells whether a node is a view whose rows are current, though its record is older than its tables."""
    if not (isinstance(node, Table) and node.is_view and recipes.is_as_defined(node)):
        return False
    inputs = recipes.project.graph.in_order(reasons.keys() & node.inputs)
    return all(_is_only_behind(recipes, each, reasons) for each in inputs)


def _query_for(project: Project, engine: Engine, state: State, text: str) -> Query:
    key = fold(text.strip())
    place = Place("the query")
    aliases = [own for own, table in project.linker.tables.items() if fold(table.name) == key]
    if key not in project.graph.makers and len(aliases) == 1:
        key = aliases[0]
    if key in project.graph.makers:
        return project.linker.own_query(f"SELECT * FROM {mark(key)} AS shown", place)
    node = project.graph.nodes.get(key) or project.graph.nodes.get(f"test:{key}")
    if isinstance(node, Test):
        if node.refusal:
            raise node.refusal
        return node.query
    if isinstance(node, UnitTest):
        raise EtlError(f"'{node.name}' is a unit test, which has no table.", fix=f"Run it: etl-sql test -s {node.name}")
    schema = fold(project.settings.target.schema)
    for relation, entry in state.relations.items():
        if str(relation) == key or relation == (schema, key):
            return Query(f"SELECT * FROM {state.name(engine, entry.relation)}", place, "")
    if not any(character in text.strip() for character in " \t\n(*"):
        known = [node.name for node in project.graph.nodes.values()]
        known += [table.name for table in project.linker.tables.values()]
        raise EtlError(
            f"There is no table or test named '{text}'.",
            fix=did_you_mean(text, known, "`etl-sql list` shows what there is."),
        )
    if key.split()[0] in ("describe", "summarize"):
        text = f"FROM ({text.rstrip().removesuffix(';')}\n)"
    file = TextFile(place.file, text)
    scope = Scope(is_dbt=project.settings.is_dbt)
    return project.compiler.query(Text(file), scope, is_private=True)
