"""The project and the packages that it has installed, and where each keeps its files."""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.discovery import files_under
from etl_sql.project.yaml_file import Section

DBT_FILE = "dbt_project.yml"
# Each kind of file's usual folder, and the settings of dbt's that name others.
_FOLDERS = {
    "models": ("model-paths", "source-paths"),
    "seeds": ("seed-paths", "data-paths"),
    "macros": ("macro-paths",),
    "tests": ("test-paths",),
    "snapshots": ("snapshot-paths",),
    "analyses": ("analysis-paths",),
    "functions": ("function-paths",),
}
_DBT_KEYS = (
    *(key for keys in _FOLDERS.values() for key in keys),
    *("name", "profile", "vars", "dispatch", "quoting", "flags", "on-run-start", "on-run-end", "packages-install-path"),
    *("models", "seeds", "snapshots", "sources", "tests", "data_tests", "unit_tests"),
)
# These change no row.
_IGNORED_KEYS = (
    *("version", "config-version", "require-dbt-version", "target-path", "log-path", "clean-targets", "docs-paths"),
    *("asset-paths", "query-comment", "restrict-access", "dbt-cloud", "analyses", "exposures", "metrics", "functions"),
    *("semantic-models", "saved-queries", "project-root", "modules-path", "anchors"),
)


class Package(NamedTuple):
    name: str
    folder: str  # from the project's root, ending in a slash; empty for the project itself
    file: Section  # its dbt_project.yml or project.yml
    is_dbt: bool

    @property
    def scope_name(self) -> str:
        return self.name if self.folder else ""

    def folders(self, kind: str) -> list[str]:
        key = next((key for key in _FOLDERS[kind] if self.is_dbt and key in self.file), None)
        return [
            os.path.normpath(self.folder + folder).replace(os.sep, "/")
            for folder in (self.file.texts(key) if key else [kind])
        ]

    def route(self, kind: str, path: str) -> tuple[str, ...]:
        """Returns the folders that a file is in, below those of its kind."""
        below = (path.removeprefix(f"{folder}/") for folder in self.folders(kind) if path.startswith(f"{folder}/"))
        return tuple(next(below, path).split("/")[:-1])

    def paths(self, root: Path) -> dict[str, list[str]]:
        """Returns its files of each kind."""
        ignored = self._ignored(root)
        kinds = list(_FOLDERS) if self.is_dbt else ["models", "seeds", "macros", "tests", "snapshots"]
        found = {kind: [path for folder in self.folders(kind) for path in files_under(root, folder)] for kind in kinds}
        return {
            kind: [
                path
                for path in dict.fromkeys(found.get(kind, ()))
                if not _is_ignored(path.removeprefix(self.folder), ignored)
            ]
            for kind in _FOLDERS
        }

    def _ignored(self, root: Path) -> list[str]:
        if not self.is_dbt or not (root / self.folder / ".dbtignore").is_file():
            return []
        lines = map(str.strip, TextFile.read(root, f"{self.folder}.dbtignore").text.splitlines())
        return [line for line in lines if line and not line.startswith("#")]


def read_dbt_package(root: Path, folder: str, problems: Problems) -> Package:
    file = yaml_file.parse(TextFile.read(root, folder + DBT_FILE), problems, is_dbt=True).allow(
        _DBT_KEYS, _IGNORED_KEYS
    )
    return Package(file.get("name", str, required=True) or "project", folder, file, is_dbt=True)


def installed_packages(root: Path, project: Package, problems: Problems) -> list[Package]:
    chosen = project.file.get("packages-install-path", str)
    folder = chosen or "dbt_packages"
    names = sorted(os.listdir(root / folder)) if (root / folder).is_dir() else []
    folders = (f"{folder}/{name}/" for name in names if not name.startswith("."))
    packages = [read_dbt_package(root, each, problems) for each in folders if (root / each / DBT_FILE).is_file()]
    for name in ("packages.yml", "dependencies.yml"):
        if (root / name).is_file():
            wanted = yaml_file.parse(TextFile.read(root, name), problems, is_dbt=True).items("packages").data
            if len(wanted) > len(packages):
                cause = f"{len(packages)} of these {len(wanted)} packages are installed in {folder}/."
                raise EtlError(cause, Place(name), "Run `etl-sql deps`.")
    first_with = {project.name: project}
    for package in packages:
        if (first := first_with.setdefault(package.name, package)) is not package:
            cause = f"{first.file.file.name} has the name '{package.name}' too."
            package.file.complain("name", cause, "Remove one of the two, or run `etl-sql deps`.")
    return packages


def _is_ignored(path: str, patterns: list[str]) -> bool:
    """Tells whether the patterns of a .dbtignore, which are like those of a .gitignore, leave a file out."""
    parts = path.split("/") if patterns else []
    is_ignored = False
    for pattern in patterns:
        glob = pattern.removeprefix("!").rstrip("/")
        starts = range(len(parts)) if "/" not in glob or glob.startswith("**/") else [0]
        spans = ("/".join(parts[start:end]) for start in starts for end in range(start + 1, len(parts) + 1))
        if any(fnmatchcase(span, glob.removeprefix("**/").lstrip("/").replace("/**/", "/*")) for span in spans):
            is_ignored = not pattern.startswith("!")
    return is_ignored
