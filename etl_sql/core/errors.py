"""The one error that users see: where it is, what caused it and how to fix it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from etl_sql.core.secrets import without_credentials

FAILED, MISUSED, BUSY, INTERRUPTED = 1, 2, 3, 130
NOT_UTF8_FIX = "Write it in UTF-8. If it is, set PYTHONUTF8=1 or use a UTF-8 locale."
_LONGEST_QUOTED_LINE = 160


class Place(NamedTuple):
    file: str
    line: int | None = None
    column: int | None = None
    text: str = ""
    source: "tuple[str, Place] | None" = None  # a heading, and a line that was made from this one

    def __str__(self) -> str:
        return ":".join(str(part) for part in self[:3] if part)

    def excerpt(self) -> list[str]:
        """The line itself, with a caret under the column."""
        if self.source:
            return [*self._replace(source=None).excerpt(), f"  {self.source[0]}", *self.source[1].excerpt()]
        if not self.text.strip():
            return []
        # Secrets are hidden before the line is cut, which could part one from the name that it is known by.
        text = without_credentials(self.text)
        column = self.column and len(without_credentials(self.text[: self.column - 1])) + 1
        indent = len(text) - len(text.lstrip())
        first = max(indent, (column or 0) - _LONGEST_QUOTED_LINE + 40)
        shown = text[first : first + _LONGEST_QUOTED_LINE].rstrip().replace("\t", " ")
        lines = [f"  | {shown}"]
        if column:
            lines.append(f"  | {' ' * (column - 1 - first)}^")
        return lines

    def redacted(self, redact: Callable[[str], str]) -> "Place":
        source = self.source and (self.source[0], self.source[1].redacted(redact))
        return self._replace(text=redact(self.text), source=source)


class EtlError(Exception):
    """Something that the user can put right. Any other exception is a bug in etl-sql."""

    has_free_text = False  # Its cause may be any text, as one from SQL's error() is, and so may come from a row.
    is_in_project = False  # It is a mistake in the project or its environment, and not in the command.

    def __init__(self, cause: str, place: Place | None = None, fix: str = "", exit_code: int = MISUSED) -> None:
        super().__init__(cause)
        self.cause, self.place, self.fix, self.exit_code = cause, place, fix, exit_code

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.cause}", *self.place.excerpt()] if self.place else [self.cause]
        return "\n".join(lines + [f"  {line}" for line in self.fix.splitlines()])


class UnsetVariable(EtlError):
    """Of the environment."""


class NotBuilt(EtlError):
    """A query reads one of the project's tables that is neither published nor a candidate."""


class Missing(NamedTuple):
    """A name that was not found."""

    code: Literal["table", "schema", "column", "function", "file"]  # `schema`: a table's schema is not there
    name: str
    near: tuple[str, ...] = ()  # names that the engine found in its place


class NotFound(EtlError):
    """SQL or a setting names something that is not there."""

    def __init__(self, missing: Missing, cause: str, place: Place, fix: str, suggestion: str | None = None) -> None:
        super().__init__(cause, place, fix, FAILED)
        self.code = missing.code
        self.name = missing.name
        self.suggestion = suggestion  # the name that it looks like a slip for


class SqlError(EtlError):
    """An engine refused a statement."""

    sqlstate: str | None = None
    is_out_of_memory = False

    def __init__(
        self,
        cause: str,
        statement: str,
        offset: int | None,
        missing: Missing | None = None,
        is_about_values: bool = False,
    ) -> None:
        super().__init__(cause, exit_code=FAILED)
        self.statement = statement
        self.offset = offset
        self.missing = missing
        self.is_about_values = is_about_values

    @property
    def missing_table(self) -> str | None:
        return self.missing.name if self.missing and self.missing.code == "table" else None


class ProjectErrors(EtlError):
    """All that `Problems` has gathered."""

    is_in_project = True

    def __init__(self, messages: list[str]) -> None:
        heading = [f"{len(messages)} errors in the project"] if len(messages) > 1 else []
        super().__init__("\n\n".join([*heading, *messages]))
        self.messages = messages


class Problems:
    """Gathers errors, so that one command reports them all."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}
        self._subjects: Collection[str] | None = None
        self.notes: dict[str, None] = {}  # what the user should know, though it stops nothing
        self.confined: dict[str, set[str]] = {}  # the errors that spoil only some nodes, and which those are
        self.has_general_error = False

    def note(self, text: str, place: Place | None = None) -> None:
        self.notes[f"{place}: {text}" if place else text] = None

    def add(self, cause: str, place: Place | None = None, fix: str = "") -> None:
        self.include(EtlError(cause, place, fix))

    def include(self, error: EtlError) -> None:
        for message in error.messages if isinstance(error, ProjectErrors) else [str(error)]:
            self._messages[message] = None
            if self._subjects is None:
                self.has_general_error = True
            else:
                self.confined.setdefault(message, set()).update(self._subjects)

    @contextmanager
    def about(self, *subjects: str) -> Iterator[None]:
        """Is like `gathering`, for a block whose errors spoil only these nodes."""
        before = self._subjects
        self._subjects = subjects
        try:
            yield
        except EtlError as error:
            self.include(error)
        finally:
            self._subjects = before

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except EtlError as error:
            self.include(error)

    def raise_any(self) -> None:
        if self._messages:
            raise ProjectErrors(list(self._messages))


@contextmanager
def system_errors() -> Iterator[None]:
    """Makes an EtlError of what the operating system refuses, where no code has more to say about it."""
    try:
        yield
    except BrokenPipeError:  # Whoever read the output has all that they wanted.
        raise
    except OSError as error:
        subject = f"Cannot use {error.filename}" if error.filename else "The system refused"
        raise EtlError(f"{subject}: {error.strerror or error}.", exit_code=FAILED) from None
    except UnicodeEncodeError as error:
        raise EtlError(f"The system's encoding cannot spell {error.object[-200:]}.", fix=NOT_UTF8_FIX) from None


def closest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known name that the word looks like a slip for."""
    import difflib

    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return names[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    suggestion = closest(word, known)
    return f"Did you mean '{suggestion}'?" if suggestion else otherwise


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def missing_extra(extra: str, purpose: str) -> EtlError:
    fix = f'Install it from the etl-sql folder: pip install ".[{extra}]"   (the package is etl-sql[{extra}])'
    return EtlError(f"{purpose} needs the '{extra}' extra.", fix=fix)
