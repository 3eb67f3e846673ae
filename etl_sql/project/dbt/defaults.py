"""The settings in a dbt_project.yml, nested by package, folder and name."""

from collections.abc import Iterator, Sequence

from etl_sql.project.config import without_plus
from etl_sql.project.packages import Package
from etl_sql.project.yaml_file import Section

# Each kind of node, and the keys that its settings may stand under.
_TREES = {
    "model": ("models",),
    "seed": ("seeds",),
    "snapshot": ("snapshots",),
    "source": ("sources",),
    "test": ("tests", "data_tests"),
    "unit_test": ("unit_tests",),
}


class DbtDefaults:
    def __init__(self, packages: Sequence[Package]) -> None:
        self._project = packages[0]
        self._reached: set[tuple[str, ...]] = set()
        self._kinds = {
            kind for kind, keys in _TREES.items() for package in packages for key in keys if key in package.file
        }

    def has_any(self, kind: str) -> bool:
        return kind in self._kinds

    def own(self, package: Package, kind: str, fqn: Sequence[str]) -> list[Section]:
        """Returns the layers that a node's own package gives it. They come before all its other settings."""
        return list(self._layers(package, kind, fqn)) if package.is_dbt else []

    def overriding(self, package: Package, kind: str, fqn: Sequence[str]) -> list[Section]:
        """Returns those that the project gives to a node of a package. They come after all its other settings."""
        if package is self._project:
            return []
        # In a project.yml, what stands above a package's name is for the project's own nodes.
        return list(self._layers(self._project, kind, fqn))[0 if self._project.is_dbt else 1 :]

    def note_unused(self) -> None:
        """Tells of the settings in the project's file that are for no node."""
        for key in (key for keys in _TREES.values() for key in keys if self._project.is_dbt):
            self._note_unused(self._project.file.section(key), (key,))

    def _layers(self, declarer: Package, kind: str, fqn: Sequence[str]) -> Iterator[Section]:
        for key in (key for key in _TREES[kind] if key in declarer.file):
            section = declarer.file.section(key)
            for depth in range(len(fqn) + 1):
                if declarer is self._project:
                    self._reached.add((key, *fqn[:depth]))
                settings = {name: value for name, value in section.data.items() if not _is_level(name, value)}
                yield without_plus(section.replacing(settings))
                if depth == len(fqn) or not _is_level(fqn[depth], section.data.get(fqn[depth], False)):
                    break
                section = section.section(fqn[depth])

    def _note_unused(self, section: Section, path: tuple[str, ...]) -> None:
        for name, value in section.data.items():
            if value and _is_level(name, value) and (*path, name) in self._reached:
                self._note_unused(section.section(name), (*path, name))
            elif value and _is_level(name, value):
                dotted = ".".join((*path, name))
                section.problems.note(
                    f"{dotted} is no package, folder or node, so it has no effect.", section.place(name)
                )


def _is_level(name: str, value: object) -> bool:
    return not name.startswith("+") and isinstance(value, dict | None)
