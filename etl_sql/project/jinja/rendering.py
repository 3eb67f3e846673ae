"""One template while it is being rendered."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from etl_sql.core.errors import EtlError
from etl_sql.core.queries import Database, Query
from etl_sql.project.directory import Directory
from etl_sql.project.marks import Rendered, Scope

_thread = threading.local()


class Connection(NamedTuple):
    """The way to the database, for a template whose step has started."""

    database: Database
    link_sql: Callable[[str, bool], Query]  # It is told whether the SQL may hold a secret.
    is_query: Callable[[str], bool]
    may_write: bool = False  # A hook's statements are gathered, for the build to run.

    def link(self, sql: str) -> Query:
        return self.link_sql(sql, current().result["secret"])


class NeedsDatabase(BaseException):
    """Ends a rendering that asks the database too early. No handler of errors on the way may take it."""


class MacroCall(NamedTuple):
    macro: Any
    output: str
    is_outermost: bool
    frames: list[tuple[Any, int]]  # Python's frame and line for the outermost call


@dataclass
class Rendering:
    scope: Scope
    result: Rendered
    directory: Directory | None = None  # None for a draft, in which `execute` is false
    connection: Connection | None = None
    is_setting: bool = False  # A setting is rendered only once, and names no table.
    is_yaml: bool = False  # It is at a setting or at a test's arguments.
    stored: dict[str, Any] = field(default_factory=dict)  # the results of its statements, by name
    calls: list[MacroCall] = field(default_factory=list)  # in the order in which they ended
    frames: list[tuple[Any, int]] = field(default_factory=list)  # of the outermost call that is under way

    @property
    def is_draft(self) -> bool:
        return self.directory is None and not self.is_setting

    def guess(self) -> None:
        """Notes that a draft has used something that is known only later."""
        if self.is_draft:
            self.result["is_provisional"] = True

    def connected(self) -> Connection:
        if self.connection is None:
            raise NeedsDatabase
        return self.connection


def current() -> Rendering:
    """Returns this thread's rendering. Macros are compiled once, and find their caller's model through this."""
    rendering: Rendering = _thread.rendering
    return rendering


def unsupported_attribute(owner: str, name: str) -> NoReturn:
    """Fails for an attribute that dbt's object may have, and which would otherwise render as empty."""
    if name.startswith(("_", "jinja_", "unsafe_", "alters_")) or current().is_draft:
        raise AttributeError(name)
    raise EtlError(f"`{name}` of {owner} is not supported in templates.")


@contextmanager
def as_current(rendering: Rendering) -> Iterator[None]:
    # To answer one template, the database may have to render another.
    before = getattr(_thread, "rendering", None)
    _thread.rendering = rendering
    try:
        yield
    finally:
        _thread.rendering = before
