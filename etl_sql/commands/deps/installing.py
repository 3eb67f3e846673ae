"""Puts a new folder of packages in the place of the old one, all at once."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from etl_sql.commands.deps.entries import DBT_PROJECT
from etl_sql.commands.deps.packages import Package

_OLD = "old"


@contextmanager
def work_folder(destination: Path) -> Iterator[Path]:
    """Gives an empty folder beside the packages, so that moving from it is a rename."""
    work = destination.with_name(f".{destination.name}.etl-sql")
    _clear_away(work, destination)  # after a command that was killed
    work.mkdir(parents=True)
    try:
        yield work
    finally:
        _clear_away(work, destination)


def install(packages: Sequence[Package], destination: Path, work: Path, lock: Path, lock_text: str | None) -> None:
    """Replaces the installed packages with these, and writes the lock file if there is a text for it."""
    new = work / "new"
    new.mkdir()
    for package in packages:
        if package.entry.kind == "local":
            _link(package.folder, new / package.name, leaving_out=(destination, work))
        else:
            package.folder.rename(new / package.name)
    if destination.exists():
        _copy_other_files(destination, new)
    new_lock = lock.with_name(f".{lock.name}.etl-sql")
    try:
        if lock_text is not None:
            new_lock.write_text(lock_text, encoding="utf-8")
        if destination.exists():
            destination.rename(work / _OLD)
        new.rename(destination)
        if lock_text is not None:
            new_lock.replace(lock)
    except BaseException:
        if not new.exists() and new_lock.exists():  # The lock file is still the old one, so the packages go back too.
            destination.rename(new)
        raise
    finally:
        new_lock.unlink(missing_ok=True)


def _clear_away(work: Path, destination: Path) -> None:
    """Removes the work folder, after putting back the earlier packages if no new ones took their place."""
    if (work / _OLD).exists() and not destination.exists():
        (work / _OLD).rename(destination)
    if work.exists():
        if os.name == "nt":  # Windows does not remove a read-only file, as git's are.
            for path in work.rglob("*"):
                if not path.is_symlink():
                    path.chmod(stat.S_IWRITE)
        shutil.rmtree(work)


def _link(folder: Path, link: Path, leaving_out: Sequence[Path]) -> None:
    try:
        link.symlink_to(folder, target_is_directory=True)
    except OSError:  # Windows lets few users make links.
        shutil.copytree(folder, link, ignore=lambda parent, names: [n for n in names if Path(parent, n) in leaving_out])


def _copy_other_files(old: Path, new: Path) -> None:
    """Keeps what is not a package: a .gitkeep, or the files of a folder that was named by mistake."""
    for path in old.iterdir():
        if path.is_symlink() or (path / DBT_PROJECT).is_file() or os.path.lexists(new / path.name):
            continue
        if path.is_dir():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            shutil.copy2(path, new / path.name)
