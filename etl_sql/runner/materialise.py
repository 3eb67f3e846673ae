"""Writes a node's candidate: the table that will take its place if the command succeeds."""

from contextlib import suppress

from etl_sql.engines.base import Stored
from etl_sql.errors import SqlError
from etl_sql.nodes import Model, Seed, Source, Table
from etl_sql.runner.extract import Extracted, load_input
from etl_sql.runner.publish import naming_real_tables
from etl_sql.runner.results import Step
from etl_sql.runner.rules import RulesBroken, apply_rules
from etl_sql.runner.state import Label, candidate_of
from etl_sql.runner.workspace import Session, Workspace


def materialise(
    workspace: Workspace, session: Session, node: Table, version: str, extracted: Extracted | None, step: Step
) -> None:
    engine = session.engine

    def label(version: str) -> None:
        """Done last, so that a candidate with a label is whole."""
        for relation, kind in [(node.rejects, "rejects")] * node.has_rejects + [(node.relation, node.materialized)]:
            engine.comment(Stored(candidate_of(relation), "TABLE", str(Label(workspace.state.owner, kind, version))))

    if isinstance(node, Model):
        with workspace.running(session, node.query) as sql:
            if node.is_view:
                engine.shadow(node.name, sql)
                naming_real_tables(engine, node.query)  # What cannot be stored fails here, as this step.
                return
            with engine.transaction():
                step.rows = engine.create_table(candidate_of(node.relation), sql)
                if not node.rules:
                    label(version)
                    return
    else:
        assert isinstance(node, Seed | Source)
        load_input(workspace, engine, node, extracted, step)
    try:
        apply_rules(workspace, session, node, step)
    except RulesBroken:
        with suppress(SqlError):
            label("failed")  # The rows can be looked at, and no later command takes them for good.
        raise
    label(version)
