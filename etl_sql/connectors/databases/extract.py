"""Streams a table or a query into local files that DuckDB can read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etl_sql.connectors.databases.checksums import Checksum
from etl_sql.connectors.databases.drivers import Driver, connected
from etl_sql.connectors.databases.fields import Extract
from etl_sql.core.database_source import DatabaseSource, Since


class Snapshot:
    """A source as it was at one moment, which can be read several times."""

    def __init__(self, driver: Driver, connection: Any, source: DatabaseSource) -> None:
        self._driver = driver
        self._connection = connection
        self._source = source

    def read(self, folder: Path, since: Since | None = None, only: Sequence[str] = ()) -> Extract:
        """Copies the rows from a point on, or all of them. They have all their columns unless `only` names some."""
        folder.mkdir(parents=True, exist_ok=True)
        return self._driver.read(self._connection, self._source, folder, since, only)

    def checksum(self, key: Sequence[str], cursor: str) -> Checksum:
        return self._driver.checksum(self._connection, self._source, key, cursor)


@contextmanager
def snapshot_of(source: DatabaseSource) -> Iterator[Snapshot]:
    if source.query is None:
        action = f"read '{source.table}' from"
        fix = "Check the table's name, and that this user may read it."
    else:
        action = "run the query on"
        fix = "It must be one SELECT, in that database's SQL, that changes nothing."
    with connected(source.url, False, action, fix) as (driver, connection):
        driver.begin_reading(connection, source)
        yield Snapshot(driver, connection, source)


def extract(source: DatabaseSource, folder: Path, since: Since | None = None) -> Extract:
    with snapshot_of(source) as snapshot:
        return snapshot.read(folder, since)
