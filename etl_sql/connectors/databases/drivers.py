"""Chooses a database's module by its URL, and turns what its driver raises into errors for users."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from etl_sql.connectors.databases.address import Address, failure, parse_url
from etl_sql.connectors.databases.base import Table
from etl_sql.connectors.databases.checksums import Checksum
from etl_sql.connectors.databases.fields import Extract
from etl_sql.core.database_source import DatabaseSource, Since
from etl_sql.core.errors import EtlError, SqlError, missing_extra


class Driver(Protocol):
    """What postgres.py, mysql.py and sqlite.py each define."""

    def connect(self, address: Address, writing: bool) -> AbstractContextManager[Any]: ...

    def begin_reading(self, connection: Any, source: DatabaseSource) -> None:
        """Starts the read-only transaction in which `read` and `checksum` see the same rows."""

    def read(
        self, connection: Any, source: DatabaseSource, folder: Path, since: Since | None, only: Sequence[str]
    ) -> Extract: ...

    def checksum(self, connection: Any, source: DatabaseSource, key: Sequence[str], cursor: str) -> Checksum: ...

    def table(self, connection: Any, name: str) -> Table: ...

    def explain(self, error: Exception) -> str | None:
        """The message of one of the driver's own errors."""


@contextmanager
def connected(url: str, writing: bool, action: str, fix: str) -> Iterator[tuple[Driver, Any]]:
    address = parse_url(url)
    driver, is_open = _driver(address), False
    try:
        with driver.connect(address, writing) as connection:
            is_open = True
            yield driver, connection
    except SqlError as error:
        raise failure(f"Could not {action} {address}: {error.cause}", fix) from None
    except EtlError:
        raise
    except Exception as error:
        message = driver.explain(error) or (str(error) if isinstance(error, OSError | UnicodeError) else None)
        if message is None:
            raise
        if not is_open:
            action, fix = "connect to", "Check the URL, and that the database is there and accepts this user."
        elif isinstance(error, OSError):
            fix = "Check that the disk has room and that the folder can be written to."
        raise failure(f"Could not {action} {address}: {address.without_secrets(message.strip())}", fix) from None


def _driver(address: Address) -> Driver:
    try:
        if address.product == "PostgreSQL":
            from etl_sql.connectors.databases import postgres

            return postgres
        if address.product == "MySQL":
            from etl_sql.connectors.databases import mysql

            return mysql
    except ImportError:
        extra = "postgres" if address.product == "PostgreSQL" else "mysql"
        raise missing_extra(extra, f"Connecting to {address.product}") from None
    from etl_sql.connectors.databases import sqlite

    return sqlite
