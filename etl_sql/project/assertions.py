"""Makes tests from tests/*.sql and from the `data_tests` of YAML files."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.core.nodes import STANDARD, Query, Test
from etl_sql.core.text import TextFile
from etl_sql.engines import DIALECTS
from etl_sql.project.discovery import name_of
from etl_sql.project.linker import Linker
from etl_sql.project.marks import MARK, Rendered, mark, unmark
from etl_sql.project.properties import TEST_KEYS, columns_of
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section, as_text
from etl_sql.sql import checks
from etl_sql.sql.quoting import identifier, in_dialect, literal

_CONFIG_KEYS = ("enabled", "error_if", "severity", "tags", "warn_if", "where")
_IGNORED_KEYS = ("alias", "description", "limit", "meta", "store_failures", "store_failures_as")
_ARGUMENTS = {"unique": (), "not_null": (), "accepted_values": ("values", "quote"), "relationships": ("to", "field")}
_THRESHOLD = re.compile(r"\s*(>=|<=|!=|<>|==|=|>|<)\s*(\d+)\s*")
_EXPRESSION = re.compile(r"\|\||^(coalesce|concat|concat_ws|lower|upper|trim|cast)\(.*\)$", re.IGNORECASE)
_REF_OR_SOURCE = re.compile(r"\s*(?:ref|source)\((.*)\)\s*")


class TestMaker:
    def __init__(self, templates: Templates, linker: Linker) -> None:
        self._templates, self._linker = templates, linker
        self._taken: set[str] = set()

    def from_file(self, file: TextFile, config: Section, rendered: Rendered) -> Iterator[Test]:
        config.allow([key for key in _CONFIG_KEYS if key != "where"] + ["dialect"], _IGNORED_KEYS)
        if config.get("enabled", bool) is not False:
            query = self._linker.query(rendered, file, config.choice("dialect", DIALECTS))
            name = name_of(file.name)
            self._taken.add(fold(name))
            yield Test(name=name, place=Place(file.name), query=query, reads=query.tables, **_grading([config]))

    def from_entry(self, entry: Section, table: str) -> Iterator[Test]:
        """`table` is the mark of the table that the entry describes."""
        for column, holder in [(None, entry), *columns_of(entry)]:
            for items in (holder.items(key) for key in TEST_KEYS if key in holder):
                for index in items:
                    with entry.problems.gathering():
                        yield from self._from_item(items, index, table, column, holder)

    def _from_item(self, items: Section, index: int, table: str, column: str | None, holder: Section) -> Iterator[Test]:
        kind, given = _kind_and_settings(items, index)
        if kind is None:
            return
        given = self._templates.section(given)
        configs = [given, given.section("config").allow(_CONFIG_KEYS, _IGNORED_KEYS)]
        own_keys = ("name", "test_name", "config", "arguments", *_CONFIG_KEYS, *_IGNORED_KEYS)
        arguments = {key: value for key, value in given.data.items() if key not in own_keys}
        arguments |= given.section("arguments").data
        if _last(configs, "enabled", bool) is False:
            return
        where = _last(configs, "where", str)
        place = items.place(index)
        if column and _EXPRESSION.search(column) and not holder.get("quote", bool):
            column, arguments = None, {"column_name": column, **arguments}
        subject = unmark(table[1:-1])[-1]
        if kind in _ARGUMENTS and not self._templates.defines_test(kind):
            checked = given.replacing(arguments).allow((*_ARGUMENTS[kind], "column_name"), own_keys)
            query = self._built_in(kind, checked, table, column, where, place)
        else:
            arguments = {key: as_mark(value) or value for key, value in arguments.items()}
            arguments |= {
                "model": f"(select * from {table} where ({where}\n))" if where else table,
                "model_name": subject,
            }
            if column is not None:
                arguments["_column"] = _unquoted(column)
            rendered = self._templates.generic_test(kind, arguments, place)
            refs = [*rendered["refs"], *MARK.findall(rendered["value"])]
            query = self._linker.query({**rendered, "refs": refs}, place)
            configs.insert(0, given.replacing(rendered["config"]).allow(_CONFIG_KEYS, _IGNORED_KEYS))
        if query is None:
            return
        name = given.get("name", str)
        if name and fold(name) in self._taken:
            given.complain("name", f"Another test is also named '{name}'.", "Rename one of them.")
        described = column or arguments.get("column_name")
        name = self._free_name(name or re.sub(r"\W+", "_", f"{kind}_{subject}_{described or ''}").rstrip("_"))
        grading = _grading(configs)
        grading["tags"] += holder.texts("tags") + holder.section("config").texts("tags")
        key = fold(subject) if fold(subject) in query.tables else None
        yield Test(
            name=name,
            place=place,
            query=query,
            reads=query.tables,
            subject=key,
            **grading,
            unique_column=_unquoted(column)
            if column and kind == "unique" and query.dialect == STANDARD and not arguments
            else None,
        )

    def _built_in(
        self, kind: str, arguments: Section, table: str, column: str | None, where: str | None, place: Place
    ) -> Query | None:
        # `column_name` may be an expression, as in dbt.
        expression = arguments.get("column_name", str, required=column is None)
        is_plain = not where and not (expression and not expression.isidentifier())
        reads_ours = len(unmark(table)) == 1 and not re.search(r"\.|source\(|\ue002", str(arguments.data.get("to")))
        is_plain = is_plain and reads_ours and arguments.get("quote", bool) is not False
        # With any of the user's own SQL in it, all of it is in the project's dialect.
        dialect = STANDARD if is_plain else self._linker.dialect

        def quoted(name: str) -> str:
            return in_dialect(identifier(_unquoted(name)), dialect)

        alias = quoted(unmark(table[1:-1])[-1])
        if expression and not expression.isidentifier():
            value = f"({expression})"
        else:
            value = f"{alias}.{quoted(expression or column or '')}"
        source = f"(select * from {table} as {alias} where ({where}\n)) as {alias}" if where else f"{table} as {alias}"
        if kind == "accepted_values":
            # A NULL in a NOT IN list would let every value through.
            values = [as_text(item) for item in arguments.get("values", list, required=True) or () if item is not None]
            if not values:
                if isinstance(arguments.data.get("values"), list):
                    arguments.complain("values", "'values' is empty.", "List the values that the column may hold.")
                return None
            are_texts = arguments.get("quote", bool) is not False
            sql = checks.accepted_values(source, value, [literal(item) if are_texts else item for item in values])
        elif kind == "relationships":
            to, field = arguments.get("to", str, required=True), arguments.get("field", str, required=True)
            if not to or not field:
                return None
            parent = as_mark(to) or (
                to if MARK.fullmatch(to) or ("." in to and fold(to) not in self._linker.tables) else mark(to)
            )
            sql = checks.relationships(source, value, parent, quoted(field))
        else:
            sql = (checks.unique if kind == "unique" else checks.not_null)(source, value)
        return self._link(sql, is_plain, place)

    def _link(self, sql: str, is_plain: bool, place: Place) -> Query | None:
        refs = MARK.findall(sql)
        if any(fold(ref) in self._linker.disabled for ref in refs):
            return None
        if not is_plain:
            return self._linker.query(Rendered(value=sql, config={}, refs=refs, secret=False), place)
        return self._linker.own_query(sql, place)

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
        return item, Section({}, items.file, items.line_of(index), items.problems)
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


def as_mark(value: object) -> str | None:
    """ref('a') and source('a', 'b') are written without braces in YAML."""
    call = _REF_OR_SOURCE.fullmatch(value) if isinstance(value, str) else None
    names = [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", call[1])] if call else []
    return mark(*names[-2 if "source" in str(value).partition("(")[0] else -1 :]) if names else None


def _unquoted(column: str) -> str:
    return column[1:-1].replace('""', '"') if len(column) > 2 and column[0] == column[-1] == '"' else column


def _last(configs: Sequence[Section], key: str, kind: type) -> Any:
    return next((config.get(key, kind) for config in reversed(configs) if key in config), None)


def _grading(configs: Sequence[Section]) -> dict[str, Any]:
    grading: dict[str, Any] = {"tags": ()}
    severity = "error"
    for config in (config for config in configs if config.data):
        grading["tags"] += config.texts("tags")
        severity = config.choice("severity", ("error", "warn")) or severity
        for key in ("error_if", "warn_if"):
            if (condition := config.get(key, str)) is None:
                continue
            if match := _THRESHOLD.fullmatch(condition):
                grading[key] = f"{match[1]} {match[2]}"
            else:
                config.complain(key, f"'{key}' must compare the number of rows with a number.", 'For example: ">10".')
    return grading | ({"error_if": None} if severity == "warn" else {})
