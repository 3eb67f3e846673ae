"""Writes a node's candidate: its next table, or the changes to it, to be published if the command succeeds."""

from contextlib import suppress

from etl_sql.engines.base import Stored
from etl_sql.errors import SqlError
from etl_sql.nodes import Model, Seed, Source, Table
from etl_sql.runner import cursors, history
from etl_sql.runner.extract import Extracted, load_input
from etl_sql.runner.plan import Planner
from etl_sql.runner.results import Step
from etl_sql.runner.rules import RulesBroken, apply_rules, require_few_enough_rejects
from etl_sql.runner.state import CHANGES, Label, candidate_of
from etl_sql.runner.workspace import Session, Workspace


def materialise(
    workspace: Workspace,
    session: Session,
    node: Table,
    version: str,
    extracted: Extracted | None,
    step: Step,
    planner: Planner,
) -> str:
    """Returns the table's version, which stays as it is if there turns out to be nothing to change."""
    engine, state, merges = session.engine, workspace.state, node.key in workspace.merging

    def label(version: str, kind: str = node.materialized) -> None:
        """Done last, so that a candidate with a label is whole."""
        for relation, what in [(node.rejects, "rejects")] * node.has_rejects + [(node.relation, kind)]:
            engine.comment(Stored(candidate_of(relation), "TABLE", str(Label(state.owner, what, version))))

    if isinstance(node, Model):
        with workspace.running(session, (merges and node.incremental_query) or node.query) as sql:
            if node.is_view:
                session.teach(node.name, sql)
                workspace.view_sql[node.key] = workspace.stored_sql(session, node.query)
                return version
            with engine.transaction():
                step.rows = engine.create_table(candidate_of(node.relation), sql)
                if not node.rules and not node.keeps_rows:
                    label(version)
                    return version
    else:
        assert isinstance(node, Seed | Source)
        load_input(workspace, engine, node, extracted, step)
    apply_rules(workspace, session, node, step)
    is_afresh = not node.keeps_rows or (planner.is_refreshed(node) and node.can_be_refreshed)
    adds_rejects = not is_afresh and node.has_rejects and state.version(node.rejects) and state.entry(node.relation)
    new_rejects = history.keep_old_rejects(engine, node) if adds_rejects else step.rejected
    try:
        require_few_enough_rejects(engine, node, step, new_rejects)
    except RulesBroken:
        with suppress(SqlError):
            label("failed")  # The rows can be looked at, and no later command takes them for good.
        raise
    if isinstance(node, Source) and node.cursor:
        step.note(cursors.note_on_nulls(engine, node, node.cursor))
    if merges:
        step.new_rows = step.rows
        step.rows, changes = history.make_changes(engine, node, planner.has_same_inputs(node))
        step.note(changes or "no new or changed rows")
        if not changes and not new_rejects and (node.unique_key or planner.has_same_inputs(node)):
            version = state.version(node.relation) or version
    elif node.keeps_rows:
        history.start(engine, node)
    label(version, CHANGES if merges else node.materialized)
    return version
