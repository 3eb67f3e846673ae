"""Parses SQL in a second process, so that sqlglot is imported there while DuckDB is imported here.

The two imports are most of a short build, and threads cannot do them side by side. Only the `etl-sql` program turns
this on, because a library should not fork a process that is not its own.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, NoReturn, TypeVar

T = TypeVar("T")


class _Parser:
    def __init__(self, meanwhile: Callable[[], object]) -> None:
        self._meanwhile = meanwhile
        self._turn = threading.Lock()  # Templates that render late are parsed from the steps' threads.
        self._pid: int | None = None

    def ask(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T | None:
        """Returns the function's result in the other process, or None if it has none to give."""
        import pickle

        with self._turn, suppress(OSError, EOFError, pickle.UnpicklingError):
            is_first = self._pid is None
            self.start()
            if self._pid is None:
                return None
            pickle.dump((function, arguments), self._requests)
            self._requests.flush()
            if is_first:
                with suppress(OSError):  # The reply has to be read, or the next request would get it.
                    self._meanwhile()
            result: T | None = pickle.load(self._replies)
            return result
        return None

    def start(self) -> None:
        """Starts the process, unless it has been started or it is too late for that."""
        # DuckDB has threads, which a fork would not have. And once either is here, there is nothing to gain.
        if self._pid is not None or sys.platform != "linux" or "duckdb" in sys.modules or "sqlglot" in sys.modules:
            return
        requests, own_requests = os.pipe()
        own_replies, replies = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            os.close(own_requests)  # so that it ends with this process, however that ends
            _serve(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"))
        os.close(requests)
        os.close(replies)
        self._requests = os.fdopen(own_requests, "wb")
        self._replies = os.fdopen(own_replies, "rb")

    def stop(self) -> None:
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


_parser: _Parser | None = None


@contextmanager
def parsing_aside(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Lets `parse_with` start the process. `meanwhile` is done here while sqlglot is imported there."""
    global _parser
    parser = _parser = _Parser(meanwhile)
    try:
        yield
    finally:
        _parser = None
        parser.stop()


def expect_parsing() -> None:
    """Has sqlglot imported in the other process from now on, for SQL that is not known yet."""
    if _parser:
        with suppress(OSError):
            _parser.start()


def parse_with(function: Callable[..., T], *arguments: object) -> T:
    """Calls a pure function that needs sqlglot. If it fails in the other process, it is called here for its error."""
    result = _parser.ask(function, arguments) if _parser else None
    return function(*arguments) if result is None else result


def _serve(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    import pickle

    try:
        import_module("sqlglot.dialects.duckdb")
        while True:
            function, arguments = pickle.load(requests)
            result: Any = None
            with suppress(Exception):
                result = function(*arguments)
            pickle.dump(result, replies)
            replies.flush()
    finally:
        os._exit(0)
