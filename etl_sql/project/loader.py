"""Reads every file of a project, and reports all that is wrong with them together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.core.errors import Place, Problems, did_you_mean
from etl_sql.core.graph import Graph
from etl_sql.core.nodes import Node, Test
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project.assertions import TestMaker
from etl_sql.project.config import config_call
from etl_sql.project.discovery import files_under, name_of, read_files, require_distinct_names, with_suffix
from etl_sql.project.exports import read_exports
from etl_sql.project.linker import Linker
from etl_sql.project.marks import Rendered, is_template, mark
from etl_sql.project.properties import Properties
from etl_sql.project.settings import Settings, find_root, read_settings
from etl_sql.project.tables import Tables
from etl_sql.project.templates import Templates
from etl_sql.project.unit_tests import read_unit_tests
from etl_sql.project.yaml_file import Section

FOLDERS = ("models", "seeds", "macros", "tests")
_TEST_BLOCK = re.compile(r"\{%-?\s*test\s")


class Project(NamedTuple):
    settings: Settings
    graph: Graph
    linker: Linker
    templates: Templates
    described: Mapping[str, Section]  # each table's entry in a YAML file

    def overridden(self, overrides: Mapping[str, Mapping[str, Any]]) -> "Project":
        """The project with other `vars`, `env_vars` or results of Jinja `macros`."""
        names = {
            **self.settings.names,
            **overrides,
            "vars": {**self.settings.names["vars"], **overrides.get("vars", {})},
        }
        return _load(self.settings._replace(names=names), Problems())


def load_project(folder: Path, target: str | None, variables: Mapping[str, Any] | str, secrets: Secrets) -> Project:
    problems = Problems()
    return _load(read_settings(find_root(folder), target, variables, secrets, problems), problems)


def _load(settings: Settings, problems: Problems) -> Project:
    secrets = settings.secrets
    paths = {name: files_under(settings.root, name) for name in FOLDERS}
    macro_files = read_files(settings.root, with_suffix(paths["macros"], ".sql"), problems)
    test_paths = [path for path in with_suffix(paths["tests"], ".sql") if not path.startswith("tests/fixtures/")]
    test_files = read_files(settings.root, test_paths, problems)
    test_blocks = [file for file in test_files if _TEST_BLOCK.search(file.text)]
    libraries = [file for file in macro_files if is_template(file.text)] + test_blocks
    templates = Templates(settings.cache, settings.names, secrets, libraries)
    properties = Properties(
        settings.root, with_suffix(paths["models"] + paths["seeds"], ".yml", ".yaml"), templates, problems
    )

    tables = Tables(settings, templates, properties, problems)
    tables.find(paths["seeds"], with_suffix(paths["models"], ".sql"))
    linker = Linker(settings, tables.relations, properties.source_tables, tables.disabled)
    linker.define_macros(list(_rendered(macro_files, templates, problems)), problems)
    nodes: list[Node] = [
        *tables.linked(linker),
        *_tests([file for file in test_files if file not in test_blocks], properties, templates, linker, problems),
        *read_exports(settings, templates, linker),
    ]
    nodes += list(read_unit_tests(properties.unit_tests, nodes, linker, settings.root))
    graph = Graph([])
    with problems.gathering():
        graph = Graph(nodes)
    problems.raise_any()
    return Project(settings, graph, linker, templates, properties.entries)


def load_bare_project(
    folder: Path, target: str | None, variables: Mapping[str, Any] | str, secrets: Secrets
) -> Project:
    """A project without its nodes: enough to find its database."""
    settings = read_settings(find_root(folder), target, variables, secrets, Problems())
    return Project(
        settings, Graph([]), Linker(settings, {}, {}), Templates(settings.cache, settings.names, secrets), {}
    )


def _rendered(
    files: Sequence[TextFile], templates: Templates, problems: Problems
) -> Iterator[tuple[TextFile, Rendered]]:
    for file in files:
        with problems.gathering():
            yield file, templates.sql(file)


def _tests(
    files: Sequence[TextFile], properties: Properties, templates: Templates, linker: Linker, problems: Problems
) -> Iterator[Test]:
    maker = TestMaker(templates, linker)
    require_distinct_names([(name_of(file.name), Place(file.name)) for file in files], problems)
    for file, rendered in _rendered(files, templates, problems):
        with problems.gathering():
            yield from maker.from_file(file, config_call(file, rendered, problems), rendered)
    for key, entry in properties.entries.items():
        if key in linker.tables:
            yield from maker.from_entry(entry, mark(linker.tables[key].name))
        elif key not in linker.disabled:
            name = str(entry.data["name"])
            fix = did_you_mean(name, linker.tables, "Add its file, or remove this entry.")
            entry.complain("name", f"There is no model, seed or source named '{name}'.", fix)
    for source, entry in properties.source_entries:
        yield from maker.from_entry(entry, mark(source, str(entry.data["name"])))
