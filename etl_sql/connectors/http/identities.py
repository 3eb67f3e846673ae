"""Tells which row a row is, so that it is known when it comes again, even with other values."""

import re
from collections.abc import Callable

import msgspec
from msgspec import Raw

from etl_sql.connectors.json_text import parse

_LIKE_AN_ID = re.compile(r"(?i:([-\w .]*[-_ .])?(id|uuid|guid|gid|sid|key|number|sku))|\w*[a-z](Id|ID|Key|Number)")
_NULL = Raw(b"null")

IdReader = Callable[[bytes], bytes | None]


def _reader(*keys: str) -> IdReader:
    """Returns a function that gives the first value under these keys. It is much quicker than splitting the row."""
    names = {f"key{at}": key for at, key in enumerate(keys)}
    decoder = msgspec.json.Decoder(msgspec.defstruct("Ids", [(name, Raw, _NULL) for name in names], rename=names))

    def read(row: bytes) -> bytes | None:
        try:
            values = list(map(bytes, msgspec.structs.astuple(decoder.decode(row))))
        except msgspec.DecodeError:  # The row is no object, or it has a NaN.
            members = parse(row).members
            values = [members[key].text for key in keys if key in members]
        return next((value for value in values if value != b"null"), None)

    return read


id_of = _reader("id", "Id", "ID", "_id", "uuid", "UUID")


def identities(rows: list[bytes]) -> list[bytes]:
    """Returns each row's id, or else its text."""
    return [id_of(row) or row for row in rows]


def likely_id_reader(rows: list[bytes]) -> IdReader:
    """Returns `id_of`, or for rows with no id, a reader of a field such as ticket_id in which they all differ."""
    if not id_of(rows[0]):
        for read in map(_reader, filter(_LIKE_AN_ID.fullmatch, parse(rows[0]).members)):
            if len(set(map(read, rows)) - {None}) == len(rows):
                return read
    return id_of
