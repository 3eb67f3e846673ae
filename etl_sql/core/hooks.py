"""What is done around a table: hooks, grants and comments."""

from collections.abc import Callable
from typing import NamedTuple

from etl_sql.core.errors import Place
from etl_sql.core.queries import Database, Query


class Statement(NamedTuple):
    """One statement of a hook."""

    query: Query
    verb: str  # its first word, in lower case
    changes_rows: bool  # or columns, of its `table`
    table: tuple[str, ...]  # the folded name of what it writes, creates, alters or drops
    key: str | None  # if that is one of the project's tables
    reads: frozenset[str] = frozenset()  # the folded last names of the other tables and files that it may read
    comment: str | None = None  # if it sets that of its `table`


class Hook(NamedTuple):
    digest: str
    place: Place
    tables: tuple[str, ...]  # keys of those that it names with ref() or source()
    in_transaction: bool
    render: Callable[[Database, bool], list[Statement]]  # It is also told whether the run is incremental.
    code: str  # a digest that is the same in every target
    texts: Callable[[], str]  # its template, with those of the macros that it calls


class Extras(NamedTuple):
    """What is done around a table, besides making its rows."""

    pre_hooks: tuple[Hook, ...] = ()
    post_hooks: tuple[Hook, ...] = ()
    grants: tuple[tuple[str, tuple[str, ...]], ...] | None = None  # each privilege, and who has it
    comment: str = ""
    column_comments: tuple[tuple[str, str], ...] = ()

    @property
    def hooks(self) -> tuple[Hook, ...]:
        return *self.pre_hooks, *self.post_hooks

    @property
    def settings(self) -> tuple[object, ...]:
        before = [hook.digest for hook in self.pre_hooks]
        after = [hook.digest for hook in self.post_hooks]
        return before, after, self.grants, self.comment, self.column_comments
