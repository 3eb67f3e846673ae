"""Decides which nodes are out of date, by comparing what would go into each with what last did."""

import glob
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from etl_sql import __version__
from etl_sql.endpoints import FileDestination, FileSource, HttpSource
from etl_sql.errors import EtlError
from etl_sql.hashing import digest
from etl_sql.nodes import Export, Model, Node, Query, Rejects, Seed, Source, Table, Test, UnitTest
from etl_sql.project.discovery import matching_files
from etl_sql.project.loader import Project
from etl_sql.runner.state import MACRO, MATERIALIZED, State
from etl_sql.secrets import names_a_secret, without_credentials

# These change how fast a query runs, and never its rows.
_RESOURCE_SETTINGS = {"memory_limit", "max_memory", "threads", "temp_directory", "max_temp_directory_size"}
_FETCHED = "the data"
_INPUT_DIGITS = 12


class Decision(NamedTuple):
    reason: str | None  # None: it is up to date
    version: str
    recipe: Mapping[str, str]


class Planner:
    def __init__(
        self, project: Project, state: State, forced: Collection[str] = (), full_refresh: bool = False
    ) -> None:
        """`forced` nodes run even if they are up to date."""
        self._full_refresh = full_refresh
        self._project, self._state, self._forced = project, state, forced
        self._graph, self._root = project.graph, f"{project.settings.root}{os.sep}"
        self._versions: dict[str, str] = {}  # of what has been decided; the rest is as published
        self._file_digests: dict[str, str] = {}
        settings = project.settings.target.settings
        self._settings = digest(
            __version__, sorted(item for item in settings.items() if item[0] not in _RESOURCE_SETTINGS)
        )

    def decide(self, node: Node, ignore_volatility: bool = False, fetched: str | None = None) -> Decision:
        """Call this for a node after its inputs. Later decisions assume that this one is carried out.

        `fetched` is a digest of what a remote source gave.
        """
        if isinstance(node, Rejects):
            self._versions[node.key] = version = self._versions[node.inputs[0]]
            return Decision(None if self._state.version(node.relation) == version else "its table changed", version, {})
        record, inputs = self._state.record(node), self._inputs(node)
        recipe = self.own_recipe(node) | inputs
        if is_remote(node):
            recipe[_FETCHED] = fetched or (record.recipe.get(_FETCHED, "") if record else "")
        volatile = None if ignore_volatility else self._volatility(node, is_fetched=fetched is not None)
        if node.key in self._forced:
            reason: str | None = "--full-refresh" if self._full_refresh else "it was asked for"
        else:
            reason = (_difference(record.recipe, recipe) or volatile) if record else self._why_no_record(node)
        chance = os.urandom(16) if volatile else ""
        version = record.version if record and not reason else digest(node.key, sorted(recipe.items()), chance)
        if reason and isinstance(node, Table) and node.keeps_rows:
            # Its rows depend on every earlier run too. The first digits are for has_same_inputs.
            is_afresh = self.is_refreshed(node) and node.can_be_refreshed
            rest = digest(version, None if is_afresh else self._state.version(node.relation))
            version = digest(sorted(inputs.items()), chance)[:_INPUT_DIGITS] + rest[_INPUT_DIGITS:]
        self._versions[node.key] = version
        return Decision(reason, version, recipe)

    def has_same_inputs(self, node: Table) -> bool:
        """Whether a table that keeps rows would read just what it last read. Its label tells, even if state is lost."""
        start = digest(sorted(self._inputs(node).items()), "")[:_INPUT_DIGITS]
        return (self._state.version(node.relation) or "").startswith(start)

    def _queries_of(self, node: Node) -> list[Query]:
        """Its own, and those of the views that it reads."""
        views = self._graph.in_order(filter(self._graph.is_view, self._graph.read_by(node)))
        return [query for other in (node, *views) for query in other.queries]

    def _inputs(self, node: Node) -> dict[str, str]:
        redact, inputs = self._project.settings.secrets.redact, {}
        for pattern in (pattern for query in self._queries_of(node) for pattern in query.files):
            inputs[f"file {redact(self._relative(pattern))}"] = self._digest_files(pattern)
        for other in self._graph.in_order(self._graph.read_by(node)):
            assert isinstance(other, Table)
            inputs[f"{other.kind} {other.name}"] = (
                self._versions.get(other.key) or self._state.version(other.relation) or ""
            )
        return inputs

    def _volatility(self, node: Node, is_fetched: bool) -> str | None:
        """Why it could come out otherwise though nothing that went into it has changed."""
        if is_remote(node) and not is_fetched:
            return "it has to be fetched to tell"
        if isinstance(node, Source) and node.in_place and "://" in node.endpoint()[0]:
            return "only the cluster can see its files"
        for query in self._queries_of(self._graph.nodes[node.subject] if isinstance(node, UnitTest) else node):
            if query.volatile or (stored := self.stored_functions(query)):
                return query.volatile or f"calls {stored[0]}, which is not in macros/"
        return None

    def keep_version(self, node: Node, decision: Decision, version: str) -> Decision:
        """For a node that ran and changed no row, so that its children need not run."""
        self._versions[node.key] = version
        return decision._replace(version=version)

    def is_refreshed(self, node: Node) -> bool:
        return self._full_refresh and node.key in self._forced

    def has_same_sql(self, node: Node) -> bool:
        record, own = self._state.record(node), self.own_recipe(node)
        parts = [part for part in own if part == "the SQL" or part.startswith(MACRO)]
        return record is None or all(record.recipe.get(part) == own[part] for part in parts)

    def is_as_defined(self, node: Node) -> bool:
        """Whether the node's own definition is the one that it was last built by."""
        record = self._state.record(node)
        return record is not None and self.own_recipe(node).items() <= record.recipe.items()

    def own_recipe(self, node: Node) -> dict[str, str]:
        """What goes into a node apart from what it reads."""
        recipe: dict[str, str] = {}
        settings: list[object] = [self._settings, node.name]
        if isinstance(node, Model | Test):
            recipe["the SQL"] = node.query.digest
            settings.append(node.query.dialect)
        if isinstance(node, Model) and node.incremental_query:
            recipe["the SQL"] += node.incremental_query.digest
        if isinstance(node, Source) and node.cursor:
            recipe["the source"] = _digest_endpoint(node)
        if isinstance(node, Seed):
            recipe["the file"] = self._digest_files(glob.escape(str(node.path)))
        if isinstance(node, Source) and not is_remote(node) and isinstance(endpoint := node.endpoint(), FileSource):
            recipe["the files"] = self._digest_files(absolute(self._project, endpoint.pattern))
        if isinstance(node, Seed | Source):
            settings.append(node.options)
        if isinstance(node, Test):
            settings += [node.error_if, node.warn_if]
        if isinstance(node, Table):
            recipe[MATERIALIZED] = node.materialized
            settings.append(node.unique_key)
            if node.rules or node.max_rejected:
                recipe["the rules"] = digest(
                    node.max_rejected, [(r.name, r.query.digest, r.on_fail) for r in node.rules]
                )
        if isinstance(node, UnitTest):
            settings += [
                [(table, rows) for table, (rows, _) in node.given.items()],
                node.expect.rows,
                repr(node.overrides),
            ]
            # The tables above the model give it its types. With overrides, any part of their templates can matter.
            above = self._graph.in_order(self._graph.upstream([node.subject]))
            recipe["its model"] = digest(
                [self.own_recipe(other) for other in above],
                node.overrides
                and (self._project.templates.context, [query.origin for other in above for query in other.queries]),
            )
        if isinstance(node, Export):
            recipe |= self.destination_recipe(node)
        macros = self._project.linker.macros
        recipe |= {MACRO + key: macros[key].query.digest for query in node.queries for key in query.macros}
        return recipe | {"settings": digest(settings)}

    def destination_recipe(self, export: Export) -> dict[str, str]:
        """Where an export goes, and what is there now."""
        try:
            destination = export.destination()
        except EtlError:  # It is not in use, or else this has been reported.
            return {"the destination": ""}
        recipe = {"the destination": digest(self._relative(without_credentials(str(destination[0]))), destination[1:])}
        if path := destination.file:
            # Other exports may share a database, so only a plain file is known by its content.
            is_whole = isinstance(destination, FileDestination) and path.suffix.lower() != ".duckdb"
            cache = self._project.settings.cache
            recipe["its file"] = "" if not path.is_file() else cache.digest_file(path) if is_whole else "there"
        return recipe

    def is_opaque(self, node: Node) -> bool:
        return any(query.opaque or self.stored_functions(query) for query in node.queries)

    def stored_functions(self, query: Query) -> list[str]:
        """Those that the query takes from the database. They could read anything."""
        if not query.functions:
            return []
        return sorted({relation.name for relation in self._state.functions}.intersection(query.functions))

    def _why_no_record(self, node: Node) -> str:
        if not isinstance(node, Table):
            return "it has not passed on these tables" if node.kind == "test" else "not written yet"
        if node.has_rejects and self._state.version(node.relation) and not self._state.entry(node.rejects):
            return "its rejects are not built yet"
        return "there is no record of its table" if self._state.entry(node.relation) else "not built yet"

    def _relative(self, pattern: str) -> str:
        return pattern.removeprefix(self._root).removeprefix(glob.escape(self._root))

    def _digest_files(self, pattern: str) -> str:
        if pattern not in self._file_digests:
            try:
                cache = self._project.settings.cache
                contents = [(self._relative(path), cache.digest_file(Path(path))) for path in matching_files(pattern)]
            except OSError:
                contents = []
            # What cannot be read now is left for the step to report.
            self._file_digests[pattern] = digest(contents or os.urandom(16))
        return self._file_digests[pattern]


def is_remote(node: Node) -> bool:
    try:
        return isinstance(node, Source) and not isinstance(node.endpoint(), FileSource)
    except EtlError:  # It is not in use, or else this has been reported.
        return True


def _digest_endpoint(source: Source) -> str:
    """What decides which rows an incremental source holds. If it changes, they are all fetched again."""
    try:
        endpoint = source.endpoint()
    except EtlError:
        return ""
    asked: list[object] = [without_credentials(endpoint[0]), source.cursor and source.cursor.column]
    if isinstance(endpoint, HttpSource):
        params = {name: value for name, value in endpoint.params.items() if not names_a_secret(name)}
        return digest(asked, params, endpoint.records)
    return digest(asked, endpoint[1:])


def absolute(project: Project, pattern: str) -> str:
    return os.path.join(glob.escape(str(project.settings.root)), os.path.expanduser(pattern))


def redefined_views(project: Project, state: State, keys: Iterable[str]) -> set[str]:
    """Those of the published views whose own definition has changed. A view shows its inputs as they are."""
    planner = Planner(project, state)
    return {
        node.key
        for node in project.graph.in_order(filter(project.graph.is_view, keys))
        if state.record(node) and not planner.is_as_defined(node)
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
    return f"{changed[0]} {'changed' if new.get(changed[0]) != '' else 'is missing'}"
