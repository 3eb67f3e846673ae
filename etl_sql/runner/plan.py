"""Decides which nodes are out of date, by comparing what would go into each with what last did."""

import glob
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from etl_sql import __version__
from etl_sql.hashing import digest
from etl_sql.nodes import Model, Node, Query, Rejects, Seed, Table, Test
from etl_sql.project.loader import Project
from etl_sql.runner.state import State

# These change how fast a query runs, and never its rows.
_RESOURCE_SETTINGS = {"memory_limit", "max_memory", "threads", "temp_directory", "max_temp_directory_size"}


class Decision(NamedTuple):
    reason: str | None  # None: it is up to date
    version: str
    recipe: Mapping[str, str]


class Planner:
    def __init__(self, project: Project, state: State, forced: Collection[str] = ()) -> None:
        self._project, self._state, self._forced = project, state, forced
        self._graph, self._root = project.graph, f"{project.settings.root}{os.sep}"
        self._versions: dict[str, str] = {}  # of what has been decided; the rest is as published
        self._file_digests: dict[str, str] = {}
        settings = project.settings.target.settings
        self._settings = digest(
            __version__, sorted(item for item in settings.items() if item[0] not in _RESOURCE_SETTINGS)
        )

    def decide(self, node: Node, ignore_volatility: bool = False) -> Decision:
        """Call this for a node after its inputs. Later decisions assume that this one is carried out."""
        if isinstance(node, Rejects):
            self._versions[node.key] = version = self._versions[node.inputs[0]]
            return Decision(None if self._state.version(node.relation) == version else "its table changed", version, {})
        read = self._graph.in_order(self._graph.read_by(node))
        queries = [
            other.query
            for other in (node, *read)
            if isinstance(other, Model | Test) and (other is node or self._graph.is_view(other.key))
        ]
        recipe = self.own_recipe(node)
        for query in queries:
            recipe |= {f"file {self._relative(pattern)}": self._digest_files(pattern) for pattern in query.files}
        for other in read:
            assert isinstance(other, Table)
            recipe[f"{other.kind} {other.name}"] = (
                self._versions.get(other.key) or self._state.version(other.relation) or ""
            )
        volatile = "" if ignore_volatility else next(filter(None, map(self.volatility, queries)), "")
        record = self._state.record(node)
        if record is None:
            reason: str | None = self._why_no_record(node)
        else:
            reason = (
                "--full-refresh" if node.key in self._forced else _difference(record.recipe, recipe) or volatile or None
            )
        if reason is None and record:
            version = record.version
        else:
            version = digest(node.key, sorted(recipe.items()), os.urandom(16) if volatile else "")
        self._versions[node.key] = version
        return Decision(reason, version, recipe)

    def own_recipe(self, node: Node) -> dict[str, str]:
        """What goes into a node apart from what it reads."""
        if isinstance(node, Seed):
            return {
                "the file": self._digest_files(glob.escape(str(node.path))),
                "settings": digest(self._settings, node.options, node.name),
            }
        assert isinstance(node, Model | Test)
        settings = (node.materialized, node.name) if isinstance(node, Model) else (node.error_if, node.warn_if)
        macros = {f"macro {key}": self._project.linker.macros[key].query.digest for key in node.query.macros}
        return {"the SQL": node.query.digest, "settings": digest(self._settings, settings), **macros}

    def volatility(self, query: Query) -> str:
        stored = self.stored_functions(query)
        return query.volatile or (f"calls {stored[0]}, which is not in macros/" if stored else "")

    def stored_functions(self, query: Query) -> list[str]:
        """Those that the query takes from the database. They could read anything."""
        if not query.functions:
            return []
        return sorted({relation.name for relation in self._state.functions}.intersection(query.functions))

    def _why_no_record(self, node: Node) -> str:
        if not isinstance(node, Table):
            return "it has not passed on these tables"
        return "there is no record of its table" if self._state.entry(node.relation) else "not built yet"

    def _relative(self, pattern: str) -> str:
        return pattern.removeprefix(self._root).removeprefix(glob.escape(self._root))

    def _digest_files(self, pattern: str) -> str:
        if pattern not in self._file_digests:
            whole = os.path.expanduser(pattern)
            paths = [whole] if os.path.isfile(whole) else sorted(glob.glob(whole, recursive=True, include_hidden=True))
            try:
                contents = [
                    (self._relative(path), self._project.settings.cache.digest_file(Path(path))) for path in paths
                ]
            except OSError:
                contents = []
            # What cannot be read now is left for the step to report.
            self._file_digests[pattern] = digest(contents or os.urandom(16))
        return self._file_digests[pattern]


def redefined_views(project: Project, state: State, keys: Iterable[str]) -> set[str]:
    """Those of the published views whose own definition has changed. A view shows its inputs as they are."""
    planner = Planner(project, state)
    return {
        node.key
        for node in project.graph.in_order(filter(project.graph.is_view, keys))
        if (record := state.record(node)) and not planner.own_recipe(node).items() <= record.recipe.items()
    }


def outdated(project: Project, state: State, keys: set[str]) -> set[str]:
    """Those of the tables and views that are missing or behind the project's files."""
    planner, behind = Planner(project, state), redefined_views(project, state, keys)
    for node in project.graph.in_order(project.graph.upstream(keys)):
        changed = planner.decide(node, ignore_volatility=True).reason is not None
        if changed and node.key in keys and not (project.graph.is_view(node.key) and state.record(node)):
            behind.add(node.key)
    return behind


def _difference(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    changed = [part for part in {**new, **old} if old.get(part) != new.get(part)]
    if not changed:
        return None
    return f"{changed[0]} changed"
