"""Writes a table into a DuckDB file."""

from pathlib import Path

from etl_sql.connectors.exports.base import DuckDB
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.sql.narrowing import FOR_OLDER_CLIENTS, with_narrowed_columns
from etl_sql.sql.quoting import identifier, literal


def write_table(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    """Replaces the table in `path`, a copy of the file. Whoever has the old file open goes on reading that."""
    select = with_narrowed_columns(select, database.columns(select), FOR_OLDER_CLIENTS)
    version = "" if path.exists() else ", STORAGE_VERSION 'v1.4.0'"
    database.execute(f"ATTACH {literal(path)} AS _etl_sql_export (TYPE duckdb{version})")
    try:
        if database.execute(
            "FROM duckdb_tables() WHERE database_name = '_etl_sql_export' AND schema_name = '_etl_sql'"
        ):
            cause = f"{destination.path.name} is the database of a project or of another target."
            raise EtlError(cause, fix="Export to a file of its own.", exit_code=FAILED)
        rows = database.execute(
            f"CREATE OR REPLACE TABLE _etl_sql_export.main.{identifier(destination.table)} AS {select}"
        )
        database.execute("CHECKPOINT _etl_sql_export")
    finally:
        database.execute("DETACH _etl_sql_export")
    return int(rows[0][0])
