"""MySQL and MariaDB: the server writes each row as a line of CSV, and LOAD DATA reads them."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql
from pymysql.cursors import SSCursor

from etl_sql.connectors.databases import mysql_types as types
from etl_sql.connectors.databases.address import CONNECT_SECONDS, URL_FORMS, Address, failure
from etl_sql.connectors.databases.base import LOCK_SECONDS, Table
from etl_sql.connectors.databases.checksums import MD5_DIGITS, PRIME, Checksum, Form, checksum_query
from etl_sql.connectors.databases.fields import Extract, typed_extract, write_csv
from etl_sql.connectors.databases.mysql_table import Connection, MysqlTable, quote, run
from etl_sql.connectors.databases.queries import one_statement, positions, require_distinct, table_parts
from etl_sql.core.database_source import DatabaseSource, Since
from etl_sql.core.hashing import digest

_TEXT_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_key_password")
_SWITCHES = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")


class _RowTooLong(Exception):
    """The server cannot build a string that is longer than its max_allowed_packet."""


@contextmanager
def connect(address: Address, writing: bool) -> Iterator[Connection]:
    settings = _settings(address)
    # PyMySQL's connect_timeout does not cover a server that accepts the connection and then says nothing.
    connection = pymysql.connect(**settings, read_timeout=settings["connect_timeout"], local_infile=writing)
    connection._read_timeout = None  # type: ignore[attr-defined]
    try:
        run(connection, f"SET time_zone = '+00:00', lock_wait_timeout = {LOCK_SECONDS}, net_write_timeout = 600")
        yield connection
    finally:
        connection.close()


def explain(error: Exception) -> str | None:
    return str(error.args[-1] or "the connection was lost") if isinstance(error, pymysql.MySQLError) else None


def table(connection: Connection, name: str) -> Table:
    return MysqlTable(connection, table_parts(name))


def begin_reading(connection: Connection, source: DatabaseSource) -> None:
    run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    run(connection, "START TRANSACTION READ ONLY")


def read(
    connection: Connection, source: DatabaseSource, folder: Path, since: Since | None, only: Sequence[str]
) -> Extract:
    rows = _rows(source)
    definition = ""
    if source.query is None:
        with suppress(pymysql.OperationalError):  # It takes more rights than reading does.
            definition = run(connection, f"SHOW CREATE TABLE {rows}")[0][1]
    described = _described(connection, rows)
    if only:
        described = [described[at] for at in positions(only, [packet.name for packet in described])]
    names = [packet.name for packet in described]
    columns = [types.outgoing(f"c{at}", quote(p.name), p, definition) for at, p in enumerate(described)]
    if since:
        (at,) = positions([since.column], names)
        rows += f" WHERE {types.newer(quote(names[at]), columns[at], since)}"
    with _undecoded(connection):
        try:
            file = write_csv(_lines_from_server(connection, columns, rows), folder, len(columns))
        except _RowTooLong:
            file = write_csv(_lines_from_cells(connection, columns, rows), folder, len(columns))
    return typed_extract(file.path, file.scan, {name: c.field for name, c in zip(names, columns, strict=True)})


def checksum(connection: Connection, source: DatabaseSource, key: Sequence[str], cursor: str) -> Checksum:
    rows = _rows(source)
    described = _described(connection, rows)
    names = [packet.name for packet in described]
    forms, numbers = zip(*(_as_number(described[at]) for at in positions([*key, cursor], names)), strict=True)
    ((count, total, keyless),) = run(connection, checksum_query(numbers, rows, map(quote, key)))
    return Checksum(
        count, int(total), keyless, forms, digest([(p.name, p.type_code, p.length, p.scale) for p in described])
    )


def _rows(source: DatabaseSource) -> str:
    """Returns what follows FROM."""
    if source.query is not None:
        return f"(\n{one_statement(source.query, 'mysql')}\n) AS source"
    return quote(*table_parts(source.table or ""))


def _described(connection: Connection, rows: str) -> list[Any]:
    """Returns the protocol's description of each column. A cursor's `description` lacks signs and character sets."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {rows} LIMIT 0")
        described: list[Any] = cursor._result.fields  # type: ignore[attr-defined]
    require_distinct([packet.name for packet in described])
    return described


def _as_number(packet: Any) -> tuple[Form, str]:
    name = quote(packet.name)
    if packet.type_code in types.INTEGERS:
        return "integer", f"CAST({name} % {PRIME} AS SIGNED)"
    if packet.type_code in types.MOMENT_TYPES:
        return "moment", f"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {name}) % {PRIME}"
    return "text", f"CAST(CONV(LEFT(MD5(CONVERT({name} USING utf8mb4)), {MD5_DIGITS}), 16, 10) AS SIGNED)"


@contextmanager
def _undecoded(connection: Connection) -> Iterator[None]:
    """Has the driver hand over each value as the server's own bytes."""
    decoders = connection.decoders
    connection.decoders = {}
    connection.use_unicode = False
    try:
        yield
    finally:
        connection.decoders = decoders
        connection.use_unicode = True


def _lines_from_server(connection: Connection, columns: Sequence[types.Outgoing], rows: str) -> Iterator[bytes]:
    null, line_end = "_utf8mb4 X'5C4E'", "_utf8mb4 X'0A'"  # in hex, which reads the same in every sql_mode
    cells = []
    for column in columns:
        if column.form == "plain":
            cells.append(f"IFNULL(CONCAT({column.sql}), {null})")
        else:
            text = f"CONVERT({column.sql} USING utf8mb4)"
            inner = f"HEX({column.sql})" if column.form == "bytes" else f"""REPLACE({text}, '"', '""')"""
            cells.append(f"""IF({column.sql} IS NULL, {null}, CONCAT('"', {inner}, '"'))""")
    line = ", ',', ".join(cells)
    stream = _stream(connection, f"SELECT CONCAT({line}, {line_end}) FROM {rows}")
    for (text,) in stream:
        if text is None:
            deque(stream, maxlen=0)  # The protocol has no way to stop a result early.
            raise _RowTooLong
        yield text


def _lines_from_cells(connection: Connection, columns: Sequence[types.Outgoing], rows: str) -> Iterator[bytes]:
    def cell(value: bytes | None, column: types.Outgoing) -> bytes:
        if value is None:
            return rb"\N"
        return b'"%b"' % (value.hex().encode() if column.form == "bytes" else value.replace(b'"', b'""'))

    for row in _stream(connection, f"SELECT {', '.join(column.sql for column in columns)} FROM {rows}"):
        yield b",".join(map(cell, row, columns)) + b"\n"


def _stream(connection: Connection, select: str) -> Iterator[tuple[Any, ...]]:
    cursor = connection.cursor(SSCursor)
    cursor.execute(select)
    result = cursor._result  # type: ignore[attr-defined]
    try:
        yield from iter(cursor.read_next, None)
    finally:
        result.unbuffered_active = False  # Or after a failure, PyMySQL would try to read the rest.


def _settings(address: Address) -> dict[str, Any]:
    parts = urlsplit(f"//{address.location}")
    options = {name: value for name, value in address.options.items() if name != "charset"}
    timeout = options.pop("connect_timeout", str(CONNECT_SECONDS))
    if unknown := sorted(options.keys() - {*_TEXT_OPTIONS, *_SWITCHES}):
        known = ", ".join(["connect_timeout", *_TEXT_OPTIONS, *_SWITCHES])
        raise failure(f"A MySQL URL has no option '{unknown[0]}'.", f"The options are {known}.")
    try:
        port = parts.port or 3306
    except ValueError:
        raise failure("The port in the MySQL URL is not one from 1 to 65535.", URL_FORMS) from None
    if not re.fullmatch(r"[1-9]\d{0,5}", timeout):
        raise failure("The connect_timeout in the MySQL URL is not a number of seconds.", "Write one such as 30.")
    return {
        **{
            name: value.lower() in ("1", "true", "yes") if name in _SWITCHES else value
            for name, value in options.items()
        },
        "host": parts.hostname,
        "port": port,
        "user": address.user,
        "password": address.password.encode(),  # PyMySQL would encode text as Latin-1.
        "database": unquote(parts.path[1:]) or None,
        "charset": "utf8mb4",
        "connect_timeout": int(timeout),
    }
