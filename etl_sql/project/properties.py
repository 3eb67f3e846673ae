"""The YAML files that describe and test tables, in dbt's layout."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from etl_sql.core.columns import fold
from etl_sql.core.errors import Problems
from etl_sql.core.nodes import Relation
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

TEST_KEYS = ("data_tests", "tests")
_TABLE_KEYS = ("name", "description", "config", "columns", "tags", "rules", "max_rejected", *TEST_KEYS)
_SOURCE_TABLE_KEYS = ("name", "identifier", "description", "columns", *TEST_KEYS)
_COLUMN_KEYS = ("name", "description", *TEST_KEYS)
# These are dbt's, and change no row.
_IGNORED_AT_TOP = ("version", "analyses", "anchors", "exposures", "groups", "macros", "metrics", "semantic_models")
_IGNORED_ON_TABLES = ("access", "constraints", "deprecation_date", "docs", "group", "meta")
_IGNORED_ON_COLUMNS = ("config", "constraints", "data_type", "granularity", "meta", "policy_tags", "quote", "tags")
_IGNORED_ON_SOURCES = ("config", "database", "freshness", "loaded_at_field", "loader", "meta", "quoting", "tags")


class Properties:
    def __init__(self, root: Path, paths: Iterable[str], templates: Templates, problems: Problems) -> None:
        self.entries: dict[str, Section] = {}  # of models, seeds and sources, by key
        self.source_tables: dict[tuple[str, str], Relation] = {}
        self.source_entries: list[tuple[str, Section]] = []
        self.unit_tests: list[Section] = []
        for path in paths:
            with problems.gathering():
                top = yaml_file.parse(TextFile.read(root, path), problems)
                top.allow(("models", "seeds", "sources", "unit_tests"), _IGNORED_AT_TOP)
                self.unit_tests += top.sections("unit_tests")
                for entry in top.sections("models") + top.sections("seeds"):
                    self._add(entry)
                for source in top.sections("sources"):
                    if "tables" in source:  # dbt's form, for tables that others make
                        self._add_source(templates.section(source, keep=("description", "meta", "tables")))
                    else:
                        self._add(source)

    def _add(self, entry: Section) -> None:
        name = entry.allow(_TABLE_KEYS, _IGNORED_ON_TABLES).get("name", str, required=True)
        if name is not None and (first := self.entries.setdefault(fold(name), entry)) is not entry:
            entry.complain("name", f"'{name}' is also described at {first.place('name')}.", "Join the two entries.")

    def _add_source(self, source: Section) -> None:
        name = (
            source.allow(("name", "description", "schema", "tables"), _IGNORED_ON_SOURCES).get("name", str, True) or ""
        )
        for entry in source.sections("tables"):
            if table := entry.allow(_SOURCE_TABLE_KEYS, _IGNORED_ON_SOURCES).get("name", str, required=True):
                relation = Relation(source.get("schema", str) or name, entry.get("identifier", str) or table)
                self.source_tables[fold(name), fold(table)] = relation
                self.source_entries.append((name, entry))


def columns_of(entry: Section) -> Iterator[tuple[str, Section]]:
    for column in entry.sections("columns"):
        if name := column.allow(_COLUMN_KEYS, _IGNORED_ON_COLUMNS).get("name", str, required=True):
            yield name, column
