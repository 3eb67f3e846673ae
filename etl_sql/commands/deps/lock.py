"""Reads and writes package-lock.yml in dbt's form, so that either tool takes the other's as current."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from etl_sql.commands.deps.entries import Entry, read_entries, without_login
from etl_sql.commands.deps.packages import Package, Pins, identity
from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.templates import Templates

LOCK_FILE = "package-lock.yml"
# What dbt's hash takes a setting to be where it is left out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "package": {"install_prerelease": False},
    "git": {"revision": None, "subdirectory": None, "warn-unpinned": None},
}


class _Dumper(yaml.SafeDumper):
    """Indents lists, as dbt does, so that the two tools do not rewrite each other's lines."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def read_pins(root: Path, entries: Sequence[Entry], templates: Templates, secrets: Secrets) -> Pins:
    """Returns what the lock file holds, or nothing if it was written for another list of packages."""
    if not (root / LOCK_FILE).is_file():
        return {}
    problems = Problems()
    try:
        file = yaml_file.parse(TextFile.read(root, LOCK_FILE), problems)
        if file.get("sha1_hash", str) != _hash(entries):
            return {}
        locked = read_entries(file, templates, secrets)
        problems.raise_any()
    except EtlError as error:
        raise EtlError(f"{error}\n  To write {LOCK_FILE} anew: etl-sql deps --upgrade") from None
    return {identity(entry, root): entry.revision or "".join(entry.filled.texts("version")) for entry in locked}


def pins_of(packages: Sequence[Package], root: Path) -> Pins:
    return {identity(package.entry, root): package.pin or "" for package in packages}


def lock_text(entries: Sequence[Entry], packages: Sequence[Package]) -> str:
    document = {"packages": [_locked(package) for package in packages], "sha1_hash": _hash(entries)}
    return yaml.dump(document, Dumper=_Dumper)


def _locked(package: Package) -> dict[str, str | None]:
    """Returns a package's item in the file. Templates stay as they are written, since they may give secrets."""
    entry = package.entry
    if entry.kind == "package":
        return {"name": package.name, "package": entry.address, "version": package.pin}
    item: dict[str, str | None] = {"name": package.name, entry.kind: without_login(str(entry.written.data[entry.kind]))}
    if entry.kind == "git":
        item["revision"] = package.pin
    if entry.subdirectory:
        item["subdirectory"] = str(entry.written.data["subdirectory"])
    return item


def _hash(entries: Sequence[Entry]) -> str:
    """Returns dbt's digest of a list of packages: each with its settings both as filled in and as written."""
    lines = []
    for entry in entries:
        written = {key: _as_dbt_reads(key, value) for key, value in entry.written.data.items()}
        filled = {key: _as_dbt_reads(key, value) for key, value in entry.filled.data.items()}
        lines.append(
            json.dumps(_DEFAULTS.get(entry.kind, {}) | filled | {"unrendered": written}, sort_keys=True, default=str)
        )
    return hashlib.sha1("\n".join(sorted(lines)).encode(), usedforsecurity=False).hexdigest()


def _as_dbt_reads(key: str, value: Any) -> Any:
    """Makes a flag of `yes` or `no`, which our YAML leaves as text."""
    if key in ("install_prerelease", "warn-unpinned") and isinstance(value, str):
        return {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
    return value
