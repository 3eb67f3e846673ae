"""The data that a table's rows came from, followed down through the models.

An incremental model with no key cannot tell a new batch from an old one by its rows. Its origins tell it: they change
with the data underneath, and with nothing else.
"""

import enum
import os
from collections.abc import Iterable

from etl_sql.core.hashing import digest

Origins = frozenset[tuple[str, str]]  # the name of some data, and a digest of it
_CONSTANT = "constant "  # before the key of a model that reads nothing
_OUTSIDE = "outside"  # for all that cannot be digested; its digest is that of the SQL on the way from it


class Data(enum.Enum):
    """How the data under a batch compares with that under the last one."""

    NEW = enum.auto()
    SAME = enum.auto()
    UNKNOWN = enum.auto()  # It may be either, as when it is outside the project.


def stored(pairs: Iterable[Iterable[str]]) -> Origins:
    """Returns origins from the JSON that a record holds them as."""
    return frozenset((name, value) for name, value in pairs)


def single(name: str, data_digest: str) -> Origins:
    return frozenset({(name, data_digest[:12])})


def outside(sql_digest: str) -> Origins:
    return single(_OUTSIDE, sql_digest)


def unmatched() -> Origins:
    """Returns origins that are like no others, for rows whose data is not known for sure."""
    return single(os.urandom(8).hex(), "")


def has_data(read: Iterable[Origins]) -> bool:
    """Tells whether any of these come from something other than values that are written in SQL."""
    return any(not name.startswith(_CONSTANT) for found in read for name, _ in found)


def of_query(key: str, sql_digest: str, read: Iterable[Origins]) -> Origins:
    """Returns the origins of a query's rows, from those of all that it reads."""
    found = frozenset[tuple[str, str]]().union(*read)
    if not found:
        return single(_CONSTANT + key, sql_digest)
    # A list of values in SQL is the data only where there is no other. Beside a seed, to change it is an edit.
    real = frozenset(item for item in found if not item[0].startswith(_CONSTANT))
    if ways_out := sorted(item for item in real if item[0] == _OUTSIDE):
        return real.difference(ways_out) | outside(digest(sql_digest, ways_out))
    return real or found


def compare(now: Origins, before: Origins) -> Data:
    """Data is new only if something that the last batch also came from has changed."""
    known = {name for name, _ in before} - {_OUTSIDE}
    changed = {name for name, _ in now - before} & known
    unchanged = {name for name, _ in now & before} - changed
    if changed:
        # In a union, the other inputs' rows come again even if the one that changed has brought none.
        return Data.UNKNOWN if unchanged else Data.NEW
    return Data.UNKNOWN if _OUTSIDE in unchanged else Data.SAME
