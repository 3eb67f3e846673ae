"""Reads every file of a project and its packages, and reports all that is wrong with them together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, Problems, closest, did_you_mean
from etl_sql.core.graph import Graph
from etl_sql.core.hooks import Hook
from etl_sql.core.nodes import Node, Test
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project.assertions import Subject, TestMaker
from etl_sql.project.compiler import Compiler
from etl_sql.project.dbt.defaults import DbtDefaults
from etl_sql.project.directory import Directory
from etl_sql.project.discovery import callers_of, name_of, read_files, require_distinct_names, with_suffix
from etl_sql.project.libraries import Libraries
from etl_sql.project.linker import Linker
from etl_sql.project.marks import Rendered, Scope, as_mark, is_template, mark
from etl_sql.project.packages import Package
from etl_sql.project.properties import Properties
from etl_sql.project.resources import find_resources
from etl_sql.project.settings import Settings, find_root, read_settings
from etl_sql.project.tables import Tables
from etl_sql.project.templates import Templates
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section

if TYPE_CHECKING:
    from etl_sql.project.descriptions import Descriptions

_TEST_BLOCK = re.compile(r"\{%-?\s*test\s")


class Project(NamedTuple):
    settings: Settings
    graph: Graph
    compiler: Compiler
    described: Mapping[str, Section] = {}  # each table's entry in a YAML file
    start_hooks: Sequence[Hook] = ()
    end_hooks: Sequence[Hook] = ()
    notes: Sequence[str] = ()  # on settings and files that have no effect
    faults: Mapping[str, set[str]] = {}  # each error that stops only a command which needs one of these nodes

    @property
    def linker(self) -> Linker:
        return self.compiler.linker

    @property
    def templates(self) -> Templates:
        return self.compiler.templates

    def overridden(self, overrides: Mapping[str, Mapping[str, Any]]) -> "Project":
        """The project with other `vars`, `env_vars` or results of Jinja `macros`."""
        own = self.settings.names
        variables = overrides.get("vars", {})
        names = {**own, **overrides, "vars": {**own["vars"], **variables}}
        if "packages" in own:
            names["packages"] = {package: {**theirs, **variables} for package, theirs in own["packages"].items()}
        return _Loading(self.settings._replace(names=names), Problems()).project()


def load_project(
    folder: Path,
    target: str | None,
    variables: Mapping[str, Any] | str,
    secrets: Secrets,
    profiles_dir: str | PathLike[str] | None = None,
) -> Project:
    problems = Problems()
    settings = read_settings(find_root(folder), target, variables, secrets, problems, profiles_dir)
    return _Loading(settings, problems).project()


def load_bare_project(
    folder: Path,
    target: str | None,
    variables: Mapping[str, Any] | str,
    secrets: Secrets,
    profiles_dir: str | PathLike[str] | None = None,
) -> Project:
    """A project without its nodes: enough to find its database."""
    settings = read_settings(find_root(folder), target, variables, secrets, Problems(), profiles_dir)
    linker = Linker(settings, Directory(settings.name, settings.target, settings.is_dbt))
    return Project(
        settings, Graph([]), Compiler(Templates(settings.cache, settings.names, secrets), linker, Problems())
    )


class _Files(NamedTuple):
    """Those of one package."""

    package: Package
    paths: Mapping[str, Sequence[str]]
    macros: Sequence[TextFile]
    test_blocks: Sequence[TextFile]
    tests: Sequence[TextFile]


class _Loading:
    def __init__(self, settings: Settings, problems: Problems) -> None:
        self._settings = settings
        self._problems = problems
        self._files = [_read(settings.root, package, problems) for package in settings.packages]
        self._templates = Templates(settings.cache, settings.names, settings.secrets, self._libraries())
        self._directory = Directory(settings.name, settings.target, settings.is_dbt)
        self._directory.describe = lambda entry: self._descriptions.of(entry)
        self._compiler = Compiler(self._templates, Linker(settings, self._directory), problems)
        self._properties = Properties()
        self._defaults = DbtDefaults(settings.packages)
        self._tables = Tables(settings, self._templates, self._properties, self._defaults, self._directory, problems)

    def project(self) -> Project:
        settings = self._settings
        problems = self._problems
        compiler = self._compiler
        self._properties.read_listed(settings.packages[0], settings.sources.values())
        for files in self._files:
            self._properties.read(settings.root, files.package, files.paths, problems)
        found = (
            find_resources(settings, files.package, files.paths, self._properties, problems) for files in self._files
        )
        self._directory.unlisted = self._properties.unlisted
        self._tables.settle([resource for resources in found for resource in resources])
        subjects = [*self._table_subjects(), *self._source_subjects()]
        compiler.linker.define_macros(list(self._sql_macros()), problems)
        nodes: list[Node] = [
            *self._tables.linked(compiler),
            *self._tests(subjects),
        ]
        if "exports" in settings.file:
            from etl_sql.project.exports import read_exports

            nodes += read_exports(settings, self._templates, compiler.linker)
        if self._properties.unit_tests:
            from etl_sql.project.unit_tests import read_unit_tests

            for entry in self._properties.unit_tests:
                with problems.about(fold(str(entry.section.data.get("model")))):
                    nodes += list(read_unit_tests([entry], nodes, compiler, self._defaults, settings.root))
        self._enter_exposures()
        self._defaults.note_unused()
        hooks = [list(self._hooks(key)) for key in ("on-run-start", "on-run-end")]
        faults = {}
        if problems.confined:
            from etl_sql.project.faults import enter_faults

            faults = enter_faults(nodes, problems, self._templates, self._tables.entries, settings.root)
        graph = Graph([])
        with problems.gathering():
            graph = Graph(nodes)
        if problems.has_general_error:
            problems.raise_any()
        described = {key: entry.section for key, entry in self._tables.entries.items()}
        return Project(settings, graph, compiler, described, hooks[0], hooks[1], list(problems.notes), faults)

    @cached_property
    def _descriptions(self) -> "Descriptions":
        from etl_sql.project.descriptions import Descriptions

        return Descriptions(self._settings)

    def _libraries(self) -> Libraries:
        files = {
            own.package.name: [file for file in (*own.macros, *own.test_blocks) if is_template(file.text)]
            for own in self._files
        }
        project = self._settings.packages[0]
        orders = {
            item.get("macro_namespace", str, required=True) or "": item.texts("search_order")
            for item in project.file.sections("dispatch")
        }
        return Libraries(files, [package.name for package in self._settings.packages if package.is_dbt], orders)

    def _sql_macros(self) -> Iterator[tuple[TextFile, Rendered]]:
        """Gives the files that may have CREATE MACRO. To dbt, whatever stands outside a block is a comment."""
        for file in () if self._settings.is_dbt else self._files[0].macros:
            with self._problems.about(*callers_of(file)):
                yield file, self._compiler.rendered(Text(file), Scope())

    def _table_subjects(self) -> Iterator[Subject]:
        directory = self._directory
        for key, entry in self._tables.entries.items():
            data = entry.section.data
            name = f"{data['name']}_v{data['v']}" if "v" in data else str(data["name"])
            yield Subject(entry, mark(key if "." in key or "v" in data else name), name)
        for (_, key), entry in self._properties.tables.items():
            if key not in directory.tables and key not in directory.disabled and key not in directory.other_names:
                name = str(entry.section.data["name"])
                cause = f"There is no model, seed or source named '{name}'."
                if entry.package.is_dbt:
                    self._problems.note(f"{cause} This entry has no effect.", entry.section.place("name"))
                else:
                    fix = did_you_mean(name, directory.tables, "Add its file, or remove this entry.")
                    with self._problems.about(*filter(None, [closest(name, directory.tables)])):
                        entry.section.complain("name", cause, fix)

    def _source_subjects(self) -> Iterator[Subject]:
        if not self._properties.sources:
            return
        from etl_sql.project.declared_sources import declare_sources

        with self._problems.gathering():
            for table in declare_sources(
                self._properties.sources, self._directory, self._defaults, self._settings, self._templates
            ):
                yield Subject(table.entry, mark(table.source, table.name), table.name, table.source, table.tags)

    def _tests(self, subjects: Sequence[Subject]) -> Iterator[Test]:
        maker = TestMaker(self._settings, self._compiler, self._defaults, self._problems)
        for package, *_, tests in self._files:
            require_distinct_names([(name_of(file.name), Place(file.name)) for file in tests], self._problems)
            for file in tests:
                name = name_of(file.name)
                with self._problems.about(f"test:{fold(name)}"):
                    try:
                        yield from maker.from_file(
                            package, file, self._properties.singular_tests.get((package.name, fold(name)))
                        )
                    except EtlError:
                        from etl_sql.project.faults import broken_test

                        yield broken_test(name, file)
                        raise
        for subject in subjects:
            key = self._directory.key_if_any(subject.table[1:-1], subject.entry.package.scope_name)
            with self._problems.about(*filter(None, [key])):
                yield from maker.from_entry(subject)

    def _enter_exposures(self) -> None:
        for exposure in self._properties.exposures:
            data = exposure.section.data
            marks = [named[1:-1] for text in exposure.section.texts("depends_on") if (named := as_mark(text))]
            own_id = f"exposure.{exposure.package.name}.{data.get('name')}"
            own = {"unique_id": own_id, "resource_type": "exposure", "package_name": exposure.package.name}
            self._directory.nodes[own_id] = {**data, **own}
            self._directory.code[own_id] = ("", marks)
            for inside in marks:
                if key := self._directory.key_if_any(inside, exposure.package.scope_name):
                    self._directory.exposures.setdefault(self._directory.ids.get(key, ""), []).append(
                        str(data.get("name"))
                    )

    def _hooks(self, key: str) -> Iterator[Hook]:
        """Gives those of the packages, and then the project's own."""
        settings = self._settings
        for package in (*settings.packages[1:], settings.packages[0]):
            if package.is_dbt and key in package.file:
                from etl_sql.project.extras import read_hooks

                schemas = sorted({relation.schema for relation in self._directory.tables.values()})
                run = {
                    "schemas": schemas,
                    "database_schemas": [(settings.target.catalog, name) for name in schemas],
                }
                scope = Scope(package.scope_name, True, settings.target.engine, node=run)
                with self._problems.gathering():
                    yield from read_hooks(package.file, key, scope, self._compiler)


def _read(root: Path, package: Package, problems: Problems) -> _Files:
    paths = package.paths(root)
    macros = read_files(root, with_suffix(paths["macros"], ".sql"), problems)
    paths["tests"] = [path for path in paths["tests"] if package.route("tests", path)[:1] != ("fixtures",)]
    test_blocks: list[TextFile] = []
    tests: list[TextFile] = []
    for file in read_files(root, with_suffix(paths["tests"], ".sql"), problems):
        is_generic = package.is_dbt and package.route("tests", file.name)[:1] == ("generic",)
        (test_blocks if is_generic or _TEST_BLOCK.search(file.text) else tests).append(file)
    return _Files(package, paths, macros, test_blocks, tests)
