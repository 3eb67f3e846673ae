"""Reads every file of a project, and reports all that is wrong with them together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.connectors.files import formats
from etl_sql.errors import Place, Problems, did_you_mean
from etl_sql.graph import Graph
from etl_sql.nodes import Model, Node, Rejects, Relation, Seed, Table, Test, fold
from etl_sql.project.assertions import TestMaker
from etl_sql.project.config import COMMON_KEYS, MODEL_KEYS, Defaults, read_config, without_plus
from etl_sql.project.discovery import files_under, name_of, with_suffix
from etl_sql.project.file_options import FILE_KEYS, read_file_options
from etl_sql.project.linker import Linker
from etl_sql.project.properties import Properties
from etl_sql.project.settings import Settings, find_root, read_settings
from etl_sql.project.templates import Rendered, Templates, is_template, mark
from etl_sql.project.yaml_file import Section
from etl_sql.text import TextFile

RESERVED_PREFIX = "_etl_sql"
_TEST_BLOCK = re.compile(r"\{%-?\s*test\s")
_NOTES = re.compile(r"(readme|license|licence|notice)(\..*)?|.*\.(md|rst|ya?ml)", re.IGNORECASE)


class Project(NamedTuple):
    settings: Settings
    graph: Graph
    linker: Linker
    templates: Templates


def load_project(folder: Path, target: str | None, variables: Mapping[str, Any] | str) -> Project:
    problems = Problems()
    settings = read_settings(find_root(folder), target, variables, problems)
    return _Loader(settings, problems).load()


def load_bare_project(folder: Path, target: str | None, variables: Mapping[str, Any] | str) -> Project:
    """A project without its nodes: enough to find its database."""
    settings = read_settings(find_root(folder), target, variables, Problems())
    return Project(settings, Graph([]), Linker(settings, {}, {}), Templates(settings.cache, settings.names))


class _Loader:
    def __init__(self, settings: Settings, problems: Problems) -> None:
        self._settings, self._problems = settings, problems
        self._paths = {folder: files_under(settings.root, folder) for folder in ("models", "seeds", "macros", "tests")}
        self._macro_files = self._read(with_suffix(self._paths["macros"], ".sql"))
        tests = self._read(
            [p for p in with_suffix(self._paths["tests"], ".sql") if not p.startswith("tests/fixtures/")]
        )
        self._test_files = [file for file in tests if not _TEST_BLOCK.search(file.text)]
        libraries = [file for file in self._macro_files if is_template(file.text)]
        libraries += [file for file in tests if _TEST_BLOCK.search(file.text)]
        self._templates = Templates(settings.cache, settings.names, libraries)
        described = with_suffix(self._paths["models"] + self._paths["seeds"], ".yml", ".yaml")
        self._properties = Properties(settings.root, described, self._templates, problems)
        self._tables: dict[str, Relation] = {}
        self._disabled: set[str] = set()

    def load(self) -> Project:
        seed_paths, model_paths = self._seed_paths(), with_suffix(self._paths["models"], ".sql")
        self._require_distinct_names(seed_paths + model_paths)
        self._require_distinct_names([file.name for file in self._test_files])
        # A table is known even if its file is broken, so that one mistake is not reported again by each reader.
        self._tables = {
            fold(name_of(p)): Relation(self._settings.target.schema, name_of(p)) for p in seed_paths + model_paths
        }
        nodes: list[Node] = list(self._seeds(seed_paths))
        drafts = list(self._model_drafts(model_paths))
        nodes += self._rejects(nodes)
        linker = Linker(self._settings, self._tables, self._properties.source_tables, self._disabled)
        linker.define_macros(list(self._rendered(self._macro_files)), self._problems)
        for file, rendered, fields in drafts:
            with self._problems.gathering():
                query = linker.query(rendered, file)
                nodes.append(Model(query=query, inputs=query.tables, **fields))
        nodes += self._tests(linker)
        graph = Graph([])
        with self._problems.gathering():
            built = {node.key for node in nodes}
            for node in nodes:
                node.inputs = tuple(key for key in node.inputs if key in built)
            graph = Graph(nodes)
        self._problems.raise_any()
        return Project(self._settings, graph, linker, self._templates)

    def _read(self, paths: list[str]) -> list[TextFile]:
        read = []
        for path in paths:
            with self._problems.gathering():
                read.append(TextFile.read(self._settings.root, path))
        return read

    def _rendered(self, sql_files: list[TextFile]) -> Iterator[tuple[TextFile, Rendered]]:
        for file in sql_files:
            with self._problems.gathering():
                this = name_of(file.name) if file.name.startswith("models/") else None
                yield file, self._templates.sql(file, this)

    def _seed_paths(self) -> list[str]:
        paths = []
        for path in self._paths["seeds"]:
            if formats.format_of(path):
                paths.append(path)
            elif not _NOTES.fullmatch(path.rpartition("/")[2]):
                fix = f"Rename it or move it out of seeds/. The types are: {', '.join(formats.EXTENSIONS)}."
                self._problems.add("This type of file cannot be loaded.", Place(path), fix)
        return paths

    def _require_distinct_names(self, paths: list[str]) -> None:
        first_with: dict[str, str] = {}
        for path in paths:
            name = name_of(path)
            if (first := first_with.setdefault(fold(name), path)) != path:
                self._problems.add(f"{first} and {path} are both named '{name}'.", fix="Rename one of them.")
            if fold(name).startswith(RESERVED_PREFIX):
                self._problems.add(f"Names that start with {RESERVED_PREFIX} are reserved.", Place(path), "Rename it.")

    def _layers(self, path: str, defaults: Defaults) -> list[Section]:
        layers = list(defaults.of(path))
        if (entry := self._properties.entries.get(fold(name_of(path)))) is not None:
            layers += [entry.replacing({"tags": entry.data.get("tags")}), without_plus(entry.section("config"))]
        return [self._templates.section(layer) for layer in layers]

    def _table_fields(self, path: str, config: dict[str, Any]) -> dict[str, Any] | None:
        """What seeds and models have in common, or None for one that is switched off."""
        name = name_of(path)
        if not config.pop("enabled", True):
            self._tables.pop(fold(name), None)
            self._disabled.add(fold(name))
            return None
        fields = {"name": name, "place": Place(path), "schema": self._settings.target.schema, **config}
        self._tables[fold(name)] = Relation(fields["schema"], name)
        return fields

    def _seeds(self, paths: list[str]) -> Iterator[Seed]:
        keys = (*COMMON_KEYS, *FILE_KEYS)
        defaults = Defaults(self._settings.file.section("seeds"), keys, paths, self._settings.name)
        for path in paths:
            with self._problems.gathering():
                layers = self._layers(path, defaults)
                if fields := self._table_fields(path, read_config(layers, keys)):
                    yield Seed(path=self._settings.root / path, options=read_file_options(layers), **fields)

    def _model_drafts(self, paths: list[str]) -> Iterator[tuple[TextFile, Rendered, dict[str, Any]]]:
        defaults = Defaults(self._settings.file.section("models"), MODEL_KEYS, paths, self._settings.name)
        for file, rendered in self._rendered(self._read(paths)):
            with self._problems.gathering():
                layers = [*self._layers(file.name, defaults), self._config_call(file, rendered)]
                if fields := self._table_fields(file.name, read_config(layers, MODEL_KEYS)):
                    yield file, rendered, fields

    def _rejects(self, nodes: Sequence[Node]) -> list[Rejects]:
        made = []
        for node in nodes:
            if isinstance(node, Table) and node.has_rejects:
                schema, name = node.rejects
                if fold(name) in self._tables:
                    self._problems.add(
                        f"Its rejected rows go to '{name}', and a file has that name.", node.place, "Rename that file."
                    )
                self._tables[fold(name)] = node.rejects
                made.append(
                    Rejects(name=name, schema=schema, place=node.place, inputs=(node.key,), materialized="rejects")
                )
        return made

    def _config_call(self, file: TextFile, rendered: Rendered) -> Section:
        call = re.search(r"\bconfig\s*\(", file.text) if rendered["config"] else None
        line = file.text.count("\n", 0, call.start()) + 1 if call else None
        return Section(rendered["config"], file, line, self._problems)

    def _tests(self, linker: Linker) -> Iterator[Test]:
        maker = TestMaker(self._templates, linker)
        for file, rendered in self._rendered(self._test_files):
            with self._problems.gathering():
                yield from maker.from_file(file, self._config_call(file, rendered), rendered)
        for key, entry in self._properties.entries.items():
            if key in self._tables:
                yield from maker.from_entry(entry, mark(self._tables[key].name))
            elif key not in self._disabled:
                name = entry.data["name"]
                fix = did_you_mean(str(name), self._tables, "Add its file, or remove this entry.")
                entry.complain("name", f"There is no model or seed named '{name}'.", fix)
        for source, entry in self._properties.source_entries:
            yield from maker.from_entry(entry, mark(source, str(entry.data["name"])))
