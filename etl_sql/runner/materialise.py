"""Writes a node's candidate: the table that will take its place if the command succeeds."""

from etl_sql.connectors import files
from etl_sql.engines.base import SqlError, Stored
from etl_sql.errors import FAILED, EtlError
from etl_sql.nodes import Model, Seed, Table
from etl_sql.runner.publish import naming_real_tables
from etl_sql.runner.results import Step
from etl_sql.runner.state import Label, candidate_of
from etl_sql.runner.workspace import Workspace


def materialise(workspace: Workspace, node: Table, version: str, opaque: bool, step: Step) -> None:
    session = workspace.session(fresh=opaque)
    engine, candidate = session.engine, candidate_of(node.relation)
    # The label is set in the transaction that makes the table, so a candidate that has one is whole.
    labelled = Stored(candidate, "TABLE", str(Label(workspace.state.owner, node.materialized, version)))
    if isinstance(node, Seed):
        try:
            with engine.transaction():
                step.rows = engine.load(
                    candidate, lambda execute, name: files.load(execute, name, node.path, node.options)
                )
                engine.comment(labelled)
        except SqlError as error:
            raise EtlError(error.cause, node.place, exit_code=FAILED) from None
        return
    assert isinstance(node, Model)
    with workspace.running(session, node.query) as sql:
        if opaque:
            workspace.require_no_hidden_inputs(session, node.query, sql)
        if node.is_view:
            engine.shadow(node.name, sql)
            naming_real_tables(engine, node.query)  # What cannot be stored fails here, as this step.
            return
        with engine.transaction():
            step.rows = engine.create_table(candidate, sql)
            engine.comment(labelled)
