"""Writes an export from its published table."""

import tempfile
from pathlib import Path

from etl_sql.builder.results import Step
from etl_sql.builder.workspace import Workspace
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError, SqlError
from etl_sql.core.nodes import Export
from etl_sql.engines.local import locally


def write_export(workspace: Workspace, export: Export, step: Step) -> None:
    destination = export.destination()
    (key,) = export.reads
    node = workspace.project.graph.makers[key]
    table = node.outputs[key]
    place = export.place._replace(text="")
    if not workspace.state.entry(table) and node.key not in workspace.candidates:
        fix = f"Build it first: etl-sql build -s +{node.name}"
        raise EtlError(f"'{table.name}' has not been built.", place, fix, FAILED)
    engine = workspace.names().engine
    shown = workspace.recipes.files.relative(str(destination.file or destination[0]))
    try:
        with locally(engine, f"SELECT * FROM {engine.name(table)}") as (local, rows):
            if isinstance(destination, FileDestination):
                from etl_sql.connectors.file_exports import write_file

                step.rows = write_file(local, rows, destination)
                step.note(f"to {shown}")
            else:
                from etl_sql.connectors.databases.load import load

                destination = destination._replace(is_cumulative=node.keeps_rows)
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
