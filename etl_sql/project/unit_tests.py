"""Reads `unit_tests`, in dbt's layout."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from etl_sql.core.columns import fold
from etl_sql.core.errors import did_you_mean
from etl_sql.core.nodes import Fixture, Model, Node, UnitTest
from etl_sql.core.text import TextFile
from etl_sql.project.compiler import Compiler
from etl_sql.project.config import last
from etl_sql.project.dbt.defaults import DbtDefaults
from etl_sql.project.directory import Directory
from etl_sql.project.discovery import files_under
from etl_sql.project.marks import Scope, as_mark, mark
from etl_sql.project.packages import Package
from etl_sql.project.properties import Entry
from etl_sql.project.yaml_file import Section

_FIXTURE_KEYS = ("rows", "format", "fixture")


def read_unit_tests(
    entries: Sequence[Entry], nodes: Sequence[Node], compiler: Compiler, defaults: DbtDefaults, root: Path
) -> Iterator[UnitTest]:
    linker = compiler.linker
    models = {node.key: node for node in nodes if isinstance(node, Model)}
    taken = {node.key for node in nodes}
    for package, route, section, model_name in _by_version(entries, linker.directory):
        name = section.get("name", str, required=True)
        fqn = [package.name, *route, str(section.data["model"]), name or ""]
        own = section.section("config").allow(("tags", "enabled"), ("meta",))
        layers = [*defaults.own(package, "unit_test", fqn), own, *defaults.overriding(package, "unit_test", fqn)]
        layers = [
            compiler.templates.section(layer, scope=Scope(package.scope_name, package.is_dbt)) for layer in layers
        ]
        if not name or last(layers, "enabled", bool) is False or fold(model_name) in linker.disabled:
            continue
        if (model := models.get(fold(f"{package.name}.{model_name}")) or models.get(fold(model_name))) is None:
            if fold(model_name) not in linker.tables or fold(model_name) in taken:  # or else its own error is reported
                section.complain("model", f"There is no model named '{model_name}'.", did_you_mean(model_name, models))
            continue
        folders = [f"{folder}/fixtures" for folder in package.folders("tests")]
        name = f"{model.name}_{name}" if f"test:{fold(name)}" in taken else name
        if f"test:{fold(name)}" in taken:
            section.complain("name", f"Another test is also named '{name}'.", "Rename one of them.")
        taken.add(f"test:{fold(name)}")
        overrides = section.section("overrides").allow(("vars", "env_vars", "macros"))
        section.get("expect", dict, required=True)
        with section.problems.gathering():
            given = {}
            for item in section.sections("given"):
                spelled = item.allow(("input", *_FIXTURE_KEYS)).get("input", str, required=True) or model.name
                table = as_mark(spelled) or mark(model.name if spelled == "this" else spelled)
                given[linker.find(table[1:-1], item.place("input"), package.scope_name).relation] = _fixture(
                    item, root, folders
                )
            yield UnitTest(
                name=name,
                place=section.place("name"),
                tags=tuple(tag for layer in layers for tag in layer.texts("tags")),
                labels=(
                    "resource_type:unit_test",
                    "test_type:unit",
                    f"package:{package.name}",
                    f"fqn:{'.'.join(fqn)}",
                    *(() if package.folder else ["package:this"]),
                ),
                subject=model.key,
                given=given,
                expect=_fixture(section.section("expect").allow(_FIXTURE_KEYS), root, folders),
                overrides={key: dict(overrides.section(key).data) for key in overrides},
            )


def _by_version(
    entries: Sequence[Entry], directory: Directory
) -> Iterator[tuple[Package, Sequence[str], Section, str]]:
    """Gives each entry with the name of its model, and once for each version that it is meant for."""
    for package, route, section in entries:
        section.allow(("name", "model", "given", "expect", "overrides", "config", "versions"), ("description", "meta"))
        if not (model := section.get("model", str, required=True)):
            continue
        prefix = f"{fold(model)}.v"
        keys = {
            name.removeprefix(prefix): key for name, key in directory.other_names.items() if name.startswith(prefix)
        }
        choice = section.section("versions").allow(("include", "exclude"))
        wanted = [
            key
            for version, key in keys.items()
            if version in (choice.texts("include") or keys) and version not in choice.texts("exclude")
        ]
        yield from ((package, route, section, name) for name in (wanted if keys else [model]))


def _fixture(section: Section, root: Path, folders: Sequence[str]) -> Fixture:
    kind, place = section.choice("format", ("dict", "csv", "sql")) or "dict", section.place("rows")
    if kind == "dict":
        if "fixture" in section:
            section.complain("fixture", "A fixture file needs `format: csv` or `format: sql`.")
        return Fixture([dict(row.data) for row in section.sections("rows")], place)
    if name := section.get("fixture", str):
        paths = (path for folder in folders for path in files_under(root, folder) if path.endswith(f"/{name}.{kind}"))
        text = TextFile.read(root, next(paths, f"{folders[0]}/{name}.{kind}")).text
    else:
        text = section.get("rows", str, required=True) or ""
    if kind == "sql":
        return Fixture(text.strip().removesuffix(";"), place)
    header, *rows = [row for row in csv.reader(text.strip().splitlines(keepends=True)) if row] or [[]]
    if any(len(row) != len(header) for row in rows):
        section.complain("rows", f"Each of these rows needs {len(header)} fields, as their header has.")
    return Fixture(
        [{name.strip(): cell.strip() or None for name, cell in zip(header, row, strict=False)} for row in rows], place
    )
