"""Gets a package's files from a git repository, with the user's own git and its credentials."""

import os
import shutil
import subprocess
from pathlib import Path

from etl_sql.commands.deps.archives import drop_outward_links
from etl_sql.commands.deps.entries import Entry
from etl_sql.core.errors import FAILED, EtlError

# A git hook sets these, and they would turn the commands here on the user's own repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def fetch_repository(entry: Entry, revision: str, root: Path, work: Path) -> tuple[Path, str]:
    """Checks out a revision in an empty folder, and returns the package's folder and the commit."""
    if not shutil.which("git"):
        raise EtlError("This package needs git, which is not installed.", entry.place, "Install git.", FAILED)
    store = work / "store"
    tree = work / "tree"
    in_store = f"--git-dir={store}"
    _run(entry, root, "init", "--bare", "--", str(store))
    if _git(root, in_store, "fetch", "--depth=1", "--", entry.address, revision).returncode == 0:
        name = "FETCH_HEAD"
    else:  # A short commit can be found only in the whole history, and some servers send nothing less.
        store = work / "whole"
        in_store = f"--git-dir={store}"
        _run(entry, root, "clone", "--quiet", "--bare", "--", entry.address, str(store))
        name = revision
    commit = _git(root, in_store, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").stdout.strip()
    if not commit:
        fix = "Check `revision`. If the commit is one in package-lock.yml, run `etl-sql deps --upgrade`."
        raise EtlError(f"{entry.shown} has no revision '{revision}'.", entry.place, fix, FAILED)
    tree.mkdir()
    _run(entry, root, in_store, f"--work-tree={tree}", "checkout", "--quiet", "--force", "--detach", commit)
    drop_outward_links(tree)
    folder = (tree / (entry.subdirectory or "")).resolve()
    if not folder.is_dir():
        cause = f"{entry.shown} has no folder '{entry.subdirectory}'."
        raise EtlError(cause, entry.written.place("subdirectory"), exit_code=FAILED)
    drop_outward_links(folder)
    return folder, commit


def _run(entry: Entry, root: Path, *arguments: str) -> None:
    done = _git(root, *arguments)
    if done.returncode:
        said = done.stderr.replace(entry.address, entry.shown).strip()
        raise EtlError(f"git cannot get {entry.shown}.", entry.place, said, FAILED)


def _git(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs git in the project's folder, from which a repository's path counts."""
    return subprocess.run(
        ["git", "-c", "protocol.ext.allow=never", *arguments],  # An `ext::` address is a command to run.
        cwd=root,
        env={name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
