"""Which files a project has."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from etl_sql.connectors.files.formats import format_of
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.text import TextFile, require_plain_text

CALL = "call:"  # before the name of a macro, it stands for all the nodes that call that
_RESERVED_PREFIX = "_etl_sql"


def files_under(root: Path, folder: str) -> list[str]:
    """Paths from the root, in a fixed order, without what editors and operating systems leave behind."""
    return sorted(_walk(root, folder, frozenset()))


def _walk(root: Path, folder: str, above: frozenset[Path]) -> Iterator[str]:
    real = Path(os.path.realpath(root / folder))
    if real in above or not real.is_dir():  # A link can lead back up.
        return
    with os.scandir(real) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$", "#")) or entry.name.endswith("~"):
                continue
            # A link that leads nowhere counts as a file, and is reported if it is read.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from _walk(root, f"{folder}/{entry.name}", above | {real})
            elif entry.name.lower() not in ("thumbs.db", "desktop.ini"):
                yield f"{folder}/{entry.name}"


def full_path(root: Path, text: str, place: Place | None = None) -> Path:
    """Returns the absolute path for one in project.yml, with its links followed."""
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        cause = f"The path {text} starts with the home folder of a user who does not exist."
        raise EtlError(cause, place, "Write ~/ for your own home folder, or ./~ for a name that starts with ~.")
    try:
        path = Path(os.path.realpath(root / expanded))
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # Whatever uses the path reports these.
            path.stat()
    except OSError as error:
        raise EtlError(f"The path {text} cannot be used: {error.strerror}.", place) from None
    return path


def matching_files(pattern: str, with_hidden: bool = False) -> list[str]:
    """Returns the files that an absolute path or glob names.

    The hidden ones are dot-files, and the lock files that spreadsheet programs leave.
    """
    whole = os.path.expanduser(pattern)
    found = glob.glob(whole, recursive=True, include_hidden=with_hidden)
    if not found:  # Brackets may be part of a name.
        found = [re.sub(r"\[([\[*?])\]", r"\1", whole)]
    if not with_hidden:
        found = [path for path in found if not os.path.basename(path).startswith("~$")]
    return sorted(filter(os.path.isfile, found))


def with_suffix(names: Iterable[str], *suffixes: str) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def name_of(path: str) -> str:
    """A file's name without its extensions. macOS stores accents apart from their letters, and editors do not."""
    stem, extension = os.path.splitext(path.rpartition("/")[2])
    if extension.lower() == ".gz" or (extension.lower() == ".zip" and format_of(stem)):
        stem = os.path.splitext(stem)[0]
    return unicodedata.normalize("NFC", stem)


def read_files(root: Path, paths: Iterable[str], problems: Problems) -> list[TextFile]:
    files = []
    for path in paths:
        with problems.gathering():
            files.append(TextFile.read(root, path))
    return files


def callers_of(file: TextFile) -> list[str]:
    """Returns what an error in a file of SQL macros spoils, for `Problems.about`."""
    return [CALL + name for name in re.findall(r'(?:macro|function)\s+(?:if not exists\s+)?"?(\w+)', fold(file.text))]


def require_distinct_names(named: Iterable[tuple[str, Place]], problems: Problems) -> None:
    first_with: dict[str, Place] = {}
    for name, place in named:
        if (first := first_with.setdefault(fold(name), place)) != place:
            problems.add(f"{first} and {place} are both named '{name}'.", fix="Rename one of them.")
        with problems.gathering():
            require_plain_text(name, "This name", place)
        if fold(name).startswith(_RESERVED_PREFIX):
            problems.add(f"Names that start with {_RESERVED_PREFIX} are reserved.", place, "Rename it.")
