"""Reads `unit_tests`, in dbt's layout."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from etl_sql.core.columns import fold
from etl_sql.core.errors import did_you_mean
from etl_sql.core.nodes import Fixture, Model, Node, UnitTest
from etl_sql.core.text import TextFile
from etl_sql.project.assertions import as_mark
from etl_sql.project.linker import Linker
from etl_sql.project.marks import mark
from etl_sql.project.yaml_file import Section

_FIXTURE_KEYS = ("rows", "format", "fixture")


def read_unit_tests(
    sections: Sequence[Section], nodes: Sequence[Node], linker: Linker, root: Path
) -> Iterator[UnitTest]:
    models = {node.key: node for node in nodes if isinstance(node, Model)}
    taken = {node.key for node in nodes}
    for section in sections:
        section.allow(("name", "model", "given", "expect", "overrides", "config"), ("description", "meta"))
        name, model_name = section.get("name", str, required=True), section.get("model", str, required=True)
        config = section.section("config").allow(("tags", "enabled"), ("meta",))
        if not name or not model_name or config.get("enabled", bool) is False or fold(model_name) in linker.disabled:
            continue
        if (model := models.get(fold(model_name))) is None:
            if fold(model_name) not in linker.tables or fold(model_name) in taken:  # or else its own error is reported
                section.complain("model", f"There is no model named '{model_name}'.", did_you_mean(model_name, models))
            continue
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
                given[linker.resolve(table[1:-1], item.place("input"))] = _fixture(item, root)
            yield UnitTest(
                name=name,
                place=section.place("name"),
                tags=config.texts("tags"),
                subject=model.key,
                given=given,
                expect=_fixture(section.section("expect").allow(_FIXTURE_KEYS), root),
                overrides={key: dict(overrides.section(key).data) for key in overrides},
            )


def _fixture(section: Section, root: Path) -> Fixture:
    kind, place = section.choice("format", ("dict", "csv", "sql")) or "dict", section.place("rows")
    if kind == "dict":
        if "fixture" in section:
            section.complain("fixture", "A fixture file needs `format: csv` or `format: sql`.")
        return Fixture([dict(row.data) for row in section.sections("rows")], place)
    if name := section.get("fixture", str):
        text = TextFile.read(root, f"tests/fixtures/{name}.{kind}").text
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
