"""The commands that only look: `list` and `show`."""

from collections.abc import Iterator
from contextlib import contextmanager

from etl_sql.engines.base import Engine
from etl_sql.errors import EtlError, Place, did_you_mean
from etl_sql.nodes import Query, Rows, Table, Test, UnitTest, fold
from etl_sql.project.loader import Project
from etl_sql.project.templates import mark
from etl_sql.runner.cleaning import orphans
from etl_sql.runner.plan import Planner
from etl_sql.runner.results import Result
from etl_sql.runner.selection import Selection
from etl_sql.runner.state import CHANGES, Label, State, candidate_of
from etl_sql.runner.steps import new_step
from etl_sql.runner.workspace import Workspace
from etl_sql.text import TextFile


def forecast(project: Project, engine: Engine, selection: Selection) -> Result:
    """Each selected step, as a build of the whole project would find it."""
    state, steps = State(engine, project.settings), []
    planner = Planner(project, state)
    for node in project.graph.in_order(project.graph.upstream(selection.asked)):
        reason = planner.decide(node).reason
        if node.key in selection.asked:
            step, record = new_step(project, node), state.record(node)
            step.status, step.reason = "stale" if reason else "unchanged", reason
            vars(step).update(record.counts if record else {})
            steps.append(step)
    steps.sort(
        key=lambda step: (
            (step.kind == "export") - isinstance(project.graph.nodes.get(f"{step.kind}:{fold(step.name)}"), UnitTest)
        )
    )
    return Result(steps=steps, leftovers=[str(entry.relation) for entry in orphans(project, state)])


@contextmanager
def look(project: Project, engine: Engine, name_or_sql: str, limit: int | None, unpublished: bool) -> Iterator[Rows]:
    state = State(engine, project.settings)
    workspace = Workspace(project, engine, state)
    if unpublished:
        tables = (node for node in project.graph.nodes.values() if isinstance(node, Table))
        workspace.pending = {node.key for node in tables if node.is_view or state.version(candidate_of(node.relation))}
        labels = {key: Label.of(state.entry(candidate_of(workspace.table(key).relation))) for key in workspace.pending}
        workspace.merging = {key for key, label in labels.items() if label and label.materialized == CHANGES}
    session = workspace.session()
    with workspace, workspace.running(session, _query_for(project, engine, state, name_or_sql)) as sql:
        rows = session.engine.rows(sql, limit)
        # A column with no alias is named by its expression.
        yield rows._replace(
            columns=[project.settings.secrets.redact(name) if "'" in name else name for name in rows.columns]
        )


def _query_for(project: Project, engine: Engine, state: State, text: str) -> Query:
    key, place = fold(text.strip()), Place("the query")
    node = project.graph.nodes.get(key) or project.graph.nodes.get(f"test:{key}")
    if isinstance(node, Test):
        return node.query
    if isinstance(node, UnitTest):
        raise EtlError(f"'{node.name}' is a unit test, which has no table.", fix=f"Run it: etl-sql test -s {node.name}")
    if node:
        return project.linker.own_query(f"SELECT * FROM {mark(node.name)} AS shown", place)
    schema = fold(project.settings.target.schema)
    for relation, entry in state.relations.items():
        if str(relation) == key or relation == (schema, key):
            return Query(f"SELECT * FROM {engine.name(entry.relation)}", place, "")
    if not any(character in text.strip() for character in " \t\n(*"):
        known = [node.name for node in project.graph.nodes.values()]
        raise EtlError(
            f"There is no table or test named '{text}'.",
            fix=did_you_mean(text, known, "`etl-sql list` shows what there is."),
        )
    if key.split()[0] in ("describe", "summarize"):
        text = f"FROM ({text.rstrip().removesuffix(';')}\n)"
    file = TextFile(place.file, text)
    return project.linker.query({**project.templates.sql(file), "secret": True}, file)
