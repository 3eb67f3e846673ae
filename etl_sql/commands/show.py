"""`show`: the rows of a table, a test or a query."""

from collections.abc import Iterator
from contextlib import contextmanager

from etl_sql.builder.candidates import Candidate, left_unpublished
from etl_sql.builder.files import Files
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.state import State
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, did_you_mean
from etl_sql.core.nodes import Rows, Test, UnitTest
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.engines.base import Engine
from etl_sql.engines.local import rows_of
from etl_sql.project.loader import Project
from etl_sql.project.marks import Scope, mark
from etl_sql.project.works import Text


@contextmanager
def look(
    project: Project, engine: Engine, state: State, name_or_sql: str, limit: int | None, unpublished: bool
) -> Iterator[Rows]:
    """Gives the rows as they are published or, if `unpublished`, as the last command that failed had them."""
    with Workspace(Recipes(project, state, Files(project.settings)), engine) as workspace:
        for node in project.graph.makers.values() if unpublished else ():
            if candidate := Candidate(node, "view", "") if node.is_view else left_unpublished(state, node):
                workspace.candidates[node.key] = candidate
        names = workspace.names()
        with names.running(_query_for(project, engine, state, name_or_sql)) as sql:
            rows = rows_of(names.engine, sql, limit)
            # A column with no alias is named by its expression.
            redact = project.settings.secrets.redact
            yield rows._replace(columns=[redact(name) if "'" in name else name for name in rows.columns])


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
        return node.query
    if isinstance(node, UnitTest):
        raise EtlError(f"'{node.name}' is a unit test, which has no table.", fix=f"Run it: etl-sql test -s {node.name}")
    schema = fold(project.settings.target.schema)
    for relation, entry in state.relations.items():
        if str(relation) == key or relation == (schema, key):
            return Query(f"SELECT * FROM {engine.name(entry.relation)}", place, "")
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
