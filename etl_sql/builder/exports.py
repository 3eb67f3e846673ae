"""Writes an export from its published table."""

import tempfile
from pathlib import Path
from typing import Any

from etl_sql.builder.decisions import FOLDER
from etl_sql.builder.destinations import FOUND, place_of
from etl_sql.builder.results import Step
from etl_sql.builder.workspace import Workspace
from etl_sql.core.endpoints import BucketDestination, FileDestination, FolderDestination
from etl_sql.core.errors import FAILED, EtlError, SqlError, counted
from etl_sql.core.graph import Graph, reach
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Export, Model, Table
from etl_sql.engines.local import locally


def write_export(workspace: Workspace, export: Export, step: Step) -> dict[str, Any]:
    """Returns the facts to record about what was written."""
    destination = export.destination()
    (key,) = export.reads
    graph = workspace.project.graph
    node = graph.makers[key]
    table = node.outputs[key]
    place = export.place._replace(text="")
    under = [graph.makers[other.key] for other in graph.in_order(graph.read_by(export))]
    fix = f"Build it first: etl-sql build -s +{node.name}{workspace.common_options}"
    if not workspace.state.entry(table) and node.key not in workspace.candidates:
        raise EtlError(f"'{table.name}' has not been built.", place, fix, FAILED)
    for view in under:
        if view.is_view and _reads_another_folder(workspace, view):
            raise EtlError(
                f"The view '{view.name}' reads the files of the folder that it was built in.", place, fix, FAILED
            )
    engine = workspace.names().engine
    if not workspace.candidates:  # Otherwise the publish has renamed it.
        table = workspace.state.as_published(table)
    shown = workspace.recipes.files.relative(place_of(destination))
    facts: dict[str, Any] = {}
    try:
        with locally(engine, f"SELECT * FROM {engine.name(table)}") as (local, rows):
            if isinstance(destination, FileDestination):
                from etl_sql.connectors.exports.write import write_file

                step.rows = write_file(local, rows, destination)
                step.note(f"to {shown}")
            elif isinstance(destination, FolderDestination):
                from etl_sql.connectors.exports.folders import write_folder

                step.rows, files, warning = write_folder(local, rows, destination)
                step.note(f"to {counted(len(files), 'file')} in {shown}")
                step.note(warning)
            elif isinstance(destination, BucketDestination):
                from etl_sql.connectors.exports.to_bucket import write_to_bucket

                record = workspace.state.record(export)
                receipts = set(record.facts.get("receipts", ()) if record else ())
                sent = write_to_bucket(local, rows, destination, receipts, workspace.stopping)
                step.rows = sent.rows
                for line in (f"to {shown}", *sent.notes):
                    step.note(line)
                facts = {FOUND: sent.found, "receipts": sent.receipts}
            else:
                from etl_sql.connectors.databases.load import load

                destination = destination._replace(is_cumulative=_has_earlier_rows(graph, node))
                with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
                    step.rows, note = load(local.execute, rows, destination, Path(folder))
                step.note(f"to table {destination.table} of {shown.partition('?')[0]}")
                step.note(note)
    except SqlError as error:
        raise EtlError(f"Cannot write {shown}: {error.cause.splitlines()[0]}", place, exit_code=FAILED) from None
    except EtlError as error:
        raise EtlError(error.cause, error.place or place, error.fix, FAILED) from None
    except OSError as error:
        raise EtlError(f"Cannot write {shown}: {error.strerror}.", place, exit_code=FAILED) from None
    return facts


def _has_earlier_rows(graph: Graph, node: Table) -> bool:
    """Tells whether a table keeps its rows, or is a view whose rows come from such tables and not just join them."""

    def main_tables(key: str) -> list[str]:
        view = graph.makers[key]
        mentions = view.query.main_mentions if isinstance(view, Model) and view.is_view else ()
        return [mention.key for mention in mentions if mention.key]

    return any(graph.makers[key].keeps_rows for key in reach([node.key], main_tables))


def _reads_another_folder(workspace: Workspace, view: Table) -> bool:
    """Tells whether the project has been moved or copied since the view was published."""
    record = workspace.state.record(view)
    here = digest(workspace.project.settings.root)
    return record is not None and record.recipe.get(FOLDER, here) != here and view.key not in workspace.candidates
