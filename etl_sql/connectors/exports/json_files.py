"""Writes JSON: an array of rows, a row on each line, or one object by key."""

import json
import re
from pathlib import Path
from typing import Any

from etl_sql.connectors.exports.base import DuckDB, copy_to
from etl_sql.connectors.files.formats import extension_of
from etl_sql.core.columns import Columns
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError, did_you_mean
from etl_sql.sql.json_values import json_text, object_text
from etl_sql.sql.nested import Member
from etl_sql.sql.quoting import identifier

# Each row's text goes out as it is. DuckDB's own JSON writer would parse it again, and round its numbers.
_AS_LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\x01', COMPRESSION none"
_AS_ARRAY = f"{_AS_LINES}, PREFIX '[\n\t', NEW_LINE ',\n\t', SUFFIX '\n]\n'"
_NUMBER_MARK = "\0number\0"
_MARKED_NUMBER = re.compile(r'"\\u0000number\\u0000([^"]*)"')


class _RepeatedKey(Exception):
    """An object inside a value has the key twice."""


def write_json(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    columns = database.columns(select)
    if destination.key:
        return _write_object(database, select, columns, destination, path)
    is_array = extension_of(destination.path.name) == ".json"
    lines = f"SELECT {_row_text(columns)} FROM (\n{select}\n)"
    rows = copy_to(database, lines, path, _AS_ARRAY if is_array else _AS_LINES)
    if is_array and not rows:
        path.write_bytes(b"[]\n")
    return rows


def _row_text(columns: Columns) -> str:
    return object_text(Member(name, identifier(name), type_name) for name, type_name in columns.items())


def _write_object(database: DuckDB, select: str, columns: Columns, destination: FileDestination, path: Path) -> int:
    """Writes one object, as json.dumps(indent=2, sort_keys=True) would. With no `value`, a key holds its row's rest."""
    key = _column(destination.key or "", columns)
    if destination.value:
        name = _column(destination.value, columns)
        value = json_text(identifier(name), columns[name])
    else:
        value = _row_text(columns.without([key]))
    entries = f"SELECT {identifier(key)} AS key, {value} AS value FROM ({select}) ORDER BY 1 NULLS FIRST"
    # Numbers pass through as marked text, because a float would round them.
    decoder = json.JSONDecoder(parse_float=_marked, parse_int=_marked, object_pairs_hook=_without_repeats)
    encoder = json.JSONEncoder(indent=2, sort_keys=True)
    count = 0
    previous = None
    with path.open("w", newline="") as out:
        for count, (text, item) in enumerate(database.rows(entries, None).values, start=1):
            if text is None or text == previous:
                problem = "is NULL in a row" if text is None else f"has '{text}' more than once"
                fix = "A JSON object holds one value for each key. Group the rows first."
                raise EtlError(f"The key column '{key}' {problem}.", fix=fix, exit_code=FAILED)
            try:
                entry = _MARKED_NUMBER.sub(r"\1", encoder.encode({text: decoder.decode(item or "null")}))
            except _RepeatedKey as repeated:
                cause = f"Where '{key}' is '{text}', the value has the key '{repeated}' twice, and one would be lost."
                raise EtlError(cause, fix="Cast that JSON to text in the model.", exit_code=FAILED) from None
            out.write(("{" if count == 1 else ",") + entry[1:-2])
            previous = text
        out.write("\n}" if count else "{}")
    return count


def _marked(number: str) -> str:
    return _NUMBER_MARK + number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        raise _RepeatedKey(max(names, key=names.count))
    return members


def _column(name: str, columns: Columns) -> str:
    if name not in columns:
        raise EtlError(f"There is no column named '{name}'.", fix=did_you_mean(name, columns), exit_code=FAILED)
    return columns.real_name(name)
