"""Makes tests from tests/*.sql and from the `data_tests` of YAML files."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.nodes import Test
from etl_sql.core.queries import STANDARD, Query, Relation
from etl_sql.core.text import TextFile
from etl_sql.engines import DIALECTS
from etl_sql.project.built_in_tests import ARGUMENTS, built_in_test, means_the_same_in_dbt, unquoted
from etl_sql.project.compiler import Compiler
from etl_sql.project.config import config_call, last, merged, without_plus
from etl_sql.project.dbt import naming
from etl_sql.project.dbt.defaults import DbtDefaults
from etl_sql.project.directory import Disabled, Unknown
from etl_sql.project.discovery import name_of
from etl_sql.project.labels import Labels
from etl_sql.project.marks import Rendered, Scope, as_mark, unmark
from etl_sql.project.packages import Package
from etl_sql.project.properties import TEST_KEYS, Entry, columns_of
from etl_sql.project.settings import Settings
from etl_sql.project.works import GenericTest, Text
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import identifier

_CONFIG_KEYS = (
    *("enabled", "error_if", "severity", "tags", "warn_if", "where", "limit", "fail_calc"),
    *("store_failures", "store_failures_as", "schema", "alias"),
)
_IGNORED_KEYS = ("description", "meta", "database", "group", "docs")
_OWN_KEYS = ("name", "test_name", "config", "arguments", *_CONFIG_KEYS, *_IGNORED_KEYS)
_FAILURES_SCHEMA = "dbt_test__audit"
_THRESHOLD = re.compile(r"\s*(>=|<=|!=|<>|==|=|>|<)\s*(\d+)\s*")
_EXPRESSION = re.compile(r"\|\||^(coalesce|concat|concat_ws|lower|upper|trim|cast)\(.*\)$", re.IGNORECASE)


class Subject(NamedTuple):
    """What the tests of a YAML entry are about."""

    entry: Entry
    table: str  # its mark
    name: str  # as it stands in the names of dbt's tests
    source: str | None = None
    tags: tuple[str, ...] = ()


class _Draft(NamedTuple):
    package: Package
    name: str
    alias: str
    place: Place
    route: Sequence[str]
    layers: list[Section]  # its own, without those of a project's file
    labels: tuple[str, ...]


class TestMaker:
    def __init__(self, settings: Settings, compiler: Compiler, defaults: DbtDefaults, problems: Problems) -> None:
        self._settings = settings
        self._compiler = compiler
        self._templates = compiler.templates
        self._linker = compiler.linker
        self._defaults = defaults
        self._problems = problems
        self._flags = settings.names.get("flags", {})
        self._taken: set[str] = set()

    def from_file(self, package: Package, file: TextFile, entry: Section | None) -> Iterator[Test]:
        name = name_of(file.name)
        layers = [entry.section("config")] if entry is not None else []
        route = package.route("tests", file.name)
        draft = _Draft(package, name, name, Place(file.name), route, layers, ("test_type:singular",))
        rendered = self._compiler.first_look(Text(file), self._scope(draft))
        keys = [key for key in _CONFIG_KEYS if key != "where"]
        layers.append(
            config_call(file, rendered, self._problems, package.is_dbt).allow([*keys, "dialect"], _IGNORED_KEYS)
        )
        scope = self._scope(draft)
        scope = scope._replace(dialect=layers[-1].choice("dialect", DIALECTS) or scope.dialect)
        yield from self._finished(
            draft, scope, rendered["refs"], lambda: self._compiler.query(Text(file), scope, rendered)
        )

    def from_entry(self, subject: Subject) -> Iterator[Test]:
        section = subject.entry.section
        for column, holder in [(None, section), *columns_of(section)]:
            for items in (holder.items(key) for key in TEST_KEYS if key in holder):
                for index in items:
                    with self._problems.gathering():
                        yield from self._from_item(items, index, subject, column, holder)

    def _from_item(
        self, items: Section, index: int, subject: Subject, column: str | None, holder: Section
    ) -> Iterator[Test]:
        kind, given = _kind_and_settings(items, index)
        if kind is None:
            return
        package = subject.entry.package
        if not package.is_dbt and kind in ARGUMENTS:
            given = self._templates.section(given)
        arguments = {key: value for key, value in given.data.items() if key not in _OWN_KEYS} | dict(
            given.section("arguments").data
        )
        if column and package.is_dbt and holder.get("quote", bool):
            column = identifier(column)
        elif column and not package.is_dbt and _EXPRESSION.search(column) and not holder.get("quote", bool):
            column, arguments = None, {"column_name": column, **arguments}
        if (name := given.get("name", str)) and fold(name) in self._taken and not package.is_dbt:
            given.complain("name", f"Another test is also named '{name}'.", "Rename one of them.")
        names = (name, name) if name else _usual_names(kind, subject, column, arguments)
        tags = [
            *subject.tags,
            *(tag for each in (holder, holder.section("config")) if "tags" in each for tag in each.texts("tags")),
        ]
        layers = [given.replacing({"tags": tags})] if tags else []
        if given.data:
            layers.append(given.replacing({key: value for key, value in given.data.items() if key in _CONFIG_KEYS}))
            layers.append(without_plus(given.section("config")).allow(_CONFIG_KEYS, _IGNORED_KEYS))
        labels = ("test_type:generic", f"test_name:{kind.rpartition('.')[2]}")
        draft = _Draft(package, *names, items.place(index), subject.entry.route, layers, labels)
        yield from self._generic(draft, GenericTest(kind, subject.table, column, arguments, draft.place), given)

    def _generic(self, draft: _Draft, work: GenericTest, given: Section) -> Iterator[Test]:
        scope = self._scope(draft)
        if not scope.config.get("enabled", True):
            return
        arguments = given.replacing(work.arguments) if given.data or work.arguments else given
        refs = [mark[1:-1] for mark in (work.table, as_mark(work.arguments.get("to"))) if mark]
        try:
            is_built_in = self._is_built_in(work, arguments, scope)
        except (Disabled, Unknown):  # This comes up again below, where it is dealt with.
            is_built_in = True
        if is_built_in:
            arguments.allow((*ARGUMENTS[work.name], "column_name"), _OWN_KEYS)
            where = last(draft.layers, "where", str)
            tests = self._finished(
                draft,
                scope,
                refs,
                lambda: built_in_test(work.name, arguments, work.table, work.column, where, work.place, self._linker),
            )
        else:
            if not scope.is_dbt and work.column:
                work = work._replace(column=unquoted(work.column))
            rendered: Rendered = self._compiler.first_look(work, scope)
            draft.layers.insert(0, given.replacing(rendered["config"]).allow(_CONFIG_KEYS, _IGNORED_KEYS))
            scope = self._scope(draft)
            tests = self._finished(draft, scope, rendered["refs"], lambda: self._compiler.query(work, scope, rendered))
        for test in tests:
            key = self._linker.find(work.table[1:-1], work.place).key
            directory = self._linker.directory
            arguments_given = {**work.arguments, "column_name": work.column} if work.column else dict(work.arguments)
            package, _, kind = work.name.rpartition(".")
            directory.nodes[directory.ids[test.key]] |= {
                "test_metadata": {"name": kind, "namespace": package or None, "kwargs": arguments_given},
                "column_name": work.column,
                "attached_node": directory.ids.get(key or ""),
            }
            test.subject = key if key in test.reads else None
            if work.name == "unique" and work.column and test.query.dialect == STANDARD and not work.arguments:
                test.unique_column = unquoted(work.column)
            yield test

    def _is_built_in(self, work: GenericTest, arguments: Section, scope: Scope) -> bool:
        if work.name not in ARGUMENTS or self._templates.defines(f"test_{work.name}", scope.package):
            return False
        if not scope.is_dbt:
            return True
        # dbt's own gives other columns, which these can show.
        if any(scope.config.get(key) for key in ("where", "fail_calc", "store_failures", "store_failures_as")):
            return False
        if self._templates.defines("get_where_subquery", scope.package):
            return False
        return means_the_same_in_dbt(work.name, arguments, work.table, work.column, self._linker)

    def _layers(self, draft: _Draft) -> list[Section]:
        package = draft.package
        if not (draft.layers or self._defaults.has_any("test")):
            return []
        fqn = [package.name, *draft.route, draft.name]
        layers = [
            *self._defaults.own(package, "test", fqn),
            *draft.layers,
            *self._defaults.overriding(package, "test", fqn),
        ]
        scope = Scope(package.scope_name, package.is_dbt)
        return [self._templates.section(layer, scope=scope) for layer in layers if layer.data]

    def _scope(self, draft: _Draft) -> Scope:
        package = draft.package
        config = merged(self._layers(draft))
        if self._flags.get("store_failures"):
            config.setdefault("store_failures", True)
        node = {
            "name": draft.name,
            "resource_type": "test",
            "package_name": package.name,
            "unique_id": f"test.{package.name}.{draft.name}",
            "fqn": [package.name, *draft.route, draft.name],
            "path": f"{draft.name}.sql",
            "original_file_path": draft.place.file.removeprefix(package.folder),
            "config": {"severity": "ERROR", "enabled": True, **config},
            "tags": config.get("tags", []),
        }
        dialect = self._settings.target.engine if package.is_dbt else self._settings.dialect
        return Scope(package.scope_name, package.is_dbt, dialect, node=node, config=config)

    def _finished(
        self, draft: _Draft, scope: Scope, refs: Sequence[str], link: Callable[[], Query | None]
    ) -> Iterator[Test]:
        """Gives the test, unless it or a table that it reads is switched off."""
        if not scope.config.get("enabled", True):
            return
        refusal = None
        try:
            query = link()
        except Disabled:
            if not scope.is_dbt and "test_type:singular" in draft.labels:
                raise
            return
        except EtlError as error:
            if not scope.is_dbt:
                raise
            if isinstance(error, Unknown):
                self._problems.note(f"{error.cause} This test is left out.", draft.place)
                return
            refusal = error
            keys = (self._linker.find(inside, draft.place, scope.package).key for inside in refs)
            query = Query("", draft.place, "", tuple(dict.fromkeys(filter(None, keys))), dialect=scope.dialect)
        if query is None:
            return
        layers = self._layers(draft) if scope.config else []
        name = self._free_name(draft.name)
        directory = self._linker.directory
        own_id = directory.ids[f"test:{fold(name)}"] = f"test.{draft.package.name}.{name}"
        directory.nodes[own_id] = {**scope.node, "unique_id": own_id}
        directory.code[own_id] = (query.origin.text, refs)
        yield Test(
            name=name,
            place=draft.place,
            query=query,
            reads=query.tables,
            refusal=refusal,
            labels=Labels(scope.node, refs, directory, (*draft.labels, "test_type:data")),
            failures=self._failures(draft, layers, scope) if scope.config else None,
            warnings_fail=self._flags.get("warn_error", False),
            **_grading(layers, scope.is_dbt) if layers else {},
        )

    def _failures(self, draft: _Draft, layers: Sequence[Section], scope: Scope) -> Relation | None:
        form = last(layers, "store_failures_as", str)
        is_stored = last(layers, "store_failures", bool)
        if form:
            is_stored = form != "ephemeral"
        elif is_stored is None:
            is_stored = self._flags.get("store_failures")
        if not is_stored:
            return None
        config = {"schema": _FAILURES_SCHEMA, "alias": draft.alias, **scope.config}
        if not scope.is_dbt and "schema" in scope.config:
            return Relation(config["schema"], config["alias"])
        return naming.relation_of(scope._replace(config=config), draft.place, self._settings, self._templates)

    def _free_name(self, wanted: str) -> str:
        name, number = wanted, 1
        while fold(name) in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(fold(name))
        return name


def _kind_and_settings(items: Section, index: int) -> tuple[str | None, Section]:
    item = items.data[index]
    if isinstance(item, str):
        return item, type(items)({}, items.file, items.line_of(index), items.problems)
    section = items.section(index)
    if "test_name" in section:
        return section.get("test_name", str), section
    if len(section.data) == 1:
        kind = next(iter(section))
        return kind, section.section(kind)
    if isinstance(item, dict | None):
        fix = "Write one test for each dash, with its settings indented under its name."
        items.complain(index, "This is not one test.", fix)
    return None, section


def _usual_names(kind: str, subject: Subject, column: str | None, arguments: dict[str, Any]) -> tuple[str, str]:
    """Returns a test's name, and that of the table of its failures."""
    if not subject.entry.package.is_dbt:
        described = column or arguments.get("column_name") or ""
        name = re.sub(r"\W+", "_", f"{kind}_{unmark(subject.table[1:-1])[-1]}_{described}").rstrip("_")
        return name, name
    if column:
        arguments = {"column_name": column, **arguments}
    if subject.source is None:
        return naming.name_of_test(kind, subject.name, arguments)
    package, dot, own = kind.rpartition(".")
    return naming.name_of_test(f"{package}{dot}source_{own}", f"{subject.source}_{subject.name}", arguments)


def _grading(layers: Sequence[Section], is_dbt: bool) -> dict[str, Any]:
    grading: dict[str, Any] = {
        "tags": (),
        "limit": last(layers, "limit", int),
        "fail_calc": last(layers, "fail_calc", str),
    }
    severity = "error"
    for layer in layers:
        grading["tags"] += layer.texts("tags")
        severity = layer.choice("severity", ("error", "warn")) or severity
        for key in ("error_if", "warn_if"):
            if (condition := layer.get(key, str)) is None:
                continue
            if match := _THRESHOLD.fullmatch(condition):
                grading[key] = f"{match[1]} {match[2]}"
            elif is_dbt:
                grading[key] = condition
            else:
                layer.complain(key, f"'{key}' must compare the number of rows with a number.", 'For example: ">10".')
    return grading | ({"error_if": None} if severity == "warn" else {})
