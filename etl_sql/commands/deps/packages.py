"""What is known of a package once its version is chosen."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from etl_sql.commands.deps.entries import Entry, without_login


class Package(NamedTuple):
    entry: Entry  # the first that asks for it
    pin: str | None  # its version on the hub, or its commit
    needs: list[Entry]
    folder: Path  # with its files
    name: str  # as its own dbt_project.yml has it


# What package-lock.yml holds: the version or the commit for each identity.
Pins = Mapping[tuple[str, ...], str]


def identity(entry: Entry, root: Path) -> tuple[str, ...]:
    """Returns what is the same for all entries that mean one package, whatever version they ask for."""
    if entry.kind == "local":
        return entry.kind, str(local_folder(entry, root))
    if entry.kind == "git":
        address = without_login(entry.address).rstrip("/").removesuffix(".git")
        return entry.kind, address, (entry.subdirectory or "").strip("/")
    return entry.kind, without_login(entry.address)


def local_folder(entry: Entry, root: Path) -> Path:
    """Returns a local package's folder. As in dbt, its path counts from the project, whichever package asks for it."""
    return Path(os.path.realpath(root / os.path.expanduser(entry.address)))
