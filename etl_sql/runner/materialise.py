"""Writes a node's candidate: the table that will take its place if the command succeeds."""

from etl_sql.engines.base import Stored
from etl_sql.nodes import Model, Seed, Table
from etl_sql.runner.publish import naming_real_tables
from etl_sql.runner.results import Step
from etl_sql.runner.state import Label, candidate_of
from etl_sql.runner.workspace import Workspace


def materialise(workspace: Workspace, node: Table, version: str, opaque: bool, step: Step) -> None:
    session = workspace.session(fresh=opaque)
    engine, candidate = session.engine, candidate_of(node.relation)
    # The label is set last, so a candidate that has one is whole.
    labelled = Stored(candidate, "TABLE", str(Label(workspace.state.owner, node.materialized, version)))
    if isinstance(node, Seed):
        from etl_sql.connectors.files.base import DataFile
        from etl_sql.connectors.files.load import load_files

        rejects = candidate_of(node.rejects) if node.has_rejects else None
        files, names = (
            [DataFile(node.path, node.place.file)],
            (engine.name(candidate), rejects and engine.name(rejects)),
        )
        loaded = load_files(engine.execute, files, node.options, ("seeds", node.name), *names)
        step.rows, step.rejected, step.message = loaded.rows, loaded.bad_rows, "\n".join(loaded.notes) or None
        if rejects:
            columns = f"FROM {engine.name(candidate)} WHERE false UNION ALL BY NAME FROM {engine.name(rejects)}"
            engine.create_table(rejects, columns)
            engine.comment(Stored(rejects, "TABLE", str(Label(workspace.state.owner, "rejects", version))))
        engine.comment(labelled)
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
