"""Reads the project's list of packages, settles their versions, and installs them."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.builder.results import Step
from etl_sql.commands.deps.entries import DBT_PROJECT, entries_in, read_project_file
from etl_sql.commands.deps.installing import install, work_folder
from etl_sql.commands.deps.lock import LOCK_FILE, lock_text, pins_of, read_pins
from etl_sql.commands.deps.packages import Package
from etl_sql.commands.deps.resolving import Resolver
from etl_sql.connectors.file_locks import turn_in
from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile, require_plain_text
from etl_sql.project import yaml_file
from etl_sql.project.cache import Cache
from etl_sql.project.settings import find_root
from etl_sql.project.templates import Templates

_PROJECT_FILES = ("project.yml", DBT_PROJECT)  # Where both have a setting, the later one counts.


class _Project(NamedTuple):
    root: Path
    name: str
    destination: Path  # the folder of the packages
    templates: Templates


def install_packages(
    start: Path, variables: Mapping[str, Any] | str, upgrade: bool, secrets: Secrets, notice: Callable[[str], None]
) -> list[Step]:
    """Installs what the project at or above `start` asks for, and returns a step for each package."""
    project = _read_project(find_root(start), variables, secrets)
    root = project.root
    entries = entries_in(root, "", project.templates, secrets)
    if entries is None:
        return []
    with turn_in(root), work_folder(project.destination) as work:
        pins = {} if upgrade else read_pins(root, entries, project.templates, secrets)
        resolver = Resolver(root, work, pins, project.templates, secrets)
        packages = resolver.resolve(entries, lambda text: notice(secrets.redact(text)))
        _require_room_for(packages, project)
        is_locked = pins == pins_of(packages, root) if packages else not (root / LOCK_FILE).exists()
        install(
            packages, project.destination, work, root / LOCK_FILE, None if is_locked else lock_text(entries, packages)
        )
    return [Step("package", package.name, "installed", _origin(package, secrets)) for package in packages]


def _read_project(root: Path, given: Mapping[str, Any] | str, secrets: Secrets) -> _Project:
    """Reads the little that this command needs, since the rest may not load before the packages are there."""
    settings: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    for name in _PROJECT_FILES:
        if (root / name).is_file():
            settings |= read_project_file(root, name)
            if isinstance(settings.get("vars"), dict):
                variables |= settings["vars"]
    project_name = str(settings.get("name", ""))
    if isinstance(variables.get(project_name), dict):
        variables |= variables[project_name]
    if isinstance(given, str):
        require_plain_text(given, "--vars")
        given = yaml_file.parse(TextFile("--vars", given), Problems()).data
    variables |= given
    for key, value in variables.items():
        secrets.add_variable(key, value)
    templates = Templates(Cache(root / "target", secrets), {"project_name": project_name, "vars": variables}, secrets)
    path = templates.setting(settings.get("packages-install-path") or "dbt_packages", Place(DBT_PROJECT), private=True)
    require_plain_text(path, "`packages-install-path`", Place(DBT_PROJECT))
    destination = Path(os.path.realpath(root / str(path)))
    if root.is_relative_to(destination):
        cause = "`packages-install-path` names a folder that holds the project itself."
        raise EtlError(cause, Place(DBT_PROJECT), "Give the packages a folder of their own, such as dbt_packages.")
    return _Project(root, project_name, destination, templates)


def _require_room_for(packages: Sequence[Package], project: _Project) -> None:
    """Stops if two packages would share a folder, or if installing would remove the only copy of one."""
    seen: dict[str, Package] = {}
    for package in packages:
        entry = package.entry
        if package.name == project.name:
            raise EtlError(f"This package is named '{package.name}', as the project is.", entry.place, "Rename one.")
        if other := seen.get(package.name):
            cause = f"Two packages are named '{package.name}': {entry.shown}, and {other.entry.shown}."
            raise EtlError(cause, entry.place, f"{other.entry.place} asks for the other. Only one can be installed.")
        if entry.kind == "local" and package.folder.is_relative_to(project.destination):
            cause = f"This package is inside {project.destination.name}/, whose packages are replaced."
            raise EtlError(cause, entry.place, "Move it to another folder.")
        seen[package.name] = package


def _origin(package: Package, secrets: Secrets) -> str:
    entry = package.entry
    return secrets.redact(" ".join(part for part in (entry.shown, entry.subdirectory, package.pin) if part))
