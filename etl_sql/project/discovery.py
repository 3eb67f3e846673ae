"""Which files a project has."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def files_under(root: Path, folder: str) -> list[str]:
    """Paths from the root, in a fixed order, without what editors and operating systems leave behind."""
    return sorted(_walk(root, folder, frozenset()))


def _walk(root: Path, folder: str, above: frozenset[Path]) -> Iterator[str]:
    real = (root / folder).resolve()
    if real in above or not real.is_dir():  # A link can lead back up.
        return
    with os.scandir(real) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$", "#")) or entry.name.endswith("~"):
                continue
            if entry.is_dir():
                yield from _walk(root, f"{folder}/{entry.name}", above | {real})
            elif entry.name.lower() not in ("thumbs.db", "desktop.ini"):
                yield f"{folder}/{entry.name}"


def with_suffix(names: list[str], *suffixes: str) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def name_of(path: str) -> str:
    """A file's name without its extensions. macOS stores accents apart from their letters, and editors do not."""
    stem = PurePosixPath(path[:-3] if path.lower().endswith(".gz") else path).stem
    return unicodedata.normalize("NFC", stem)
