"""Streams a table or a query into local files that DuckDB can read."""

from pathlib import Path

from etl_sql.connectors.databases.drivers import connected
from etl_sql.connectors.databases.fields import Extract
from etl_sql.endpoints import DatabaseSource, Since

__all__ = ["Extract", "extract"]


def extract(source: DatabaseSource, folder: Path, since: Since | None = None) -> Extract:
    if source.query is None:
        action, fix = f"read '{source.table}' from", "Check the table's name, and that this user may read it."
    else:
        action, fix = "run the query on", "It must be one SELECT, in that database's SQL, that changes nothing."
    with connected(source.url, False, action, fix) as (driver, connection):
        folder.mkdir(parents=True, exist_ok=True)
        return driver.read(connection, source, folder, since)
