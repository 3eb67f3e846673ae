"""Gives each table that `sources:` makes its own settings. A source with `tables` makes several."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.project.definitions.transfers import DESCRIBING
from etl_sql.project.marks import is_template
from etl_sql.project.yaml_file import Section

_ONLY_FOR_A_TABLE = ("table", "query", "alias", "columns", "tests", "data_tests")
_ADDING_UP = ("tags", "rules", "exclude_columns", "optional_columns", "pre_hook", "post_hook")
_MERGED = ("incremental", "freshness", "column_types", "meta")
_TIME_KEYS = ("loaded_at_field", "loaded_at_query")
_LOCATION = re.compile(r"\{|(postgres(ql)?|mysql|mariadb|sqlite)\b", re.IGNORECASE)


class SourceEntry(NamedTuple):
    source: str  # its key under `sources`
    listed_as: str | None  # its key under `tables`
    place: Place
    section: Section  # with what it takes from its source
    described: Section | None = None  # its description, columns and tests, as a YAML file would have them

    @property
    def path(self) -> tuple[str, ...]:
        """The keys under `sources` that lead to its settings."""
        return (self.source,) if self.listed_as is None else (self.source, "tables", self.listed_as)


class _Items(list[Any]):
    lines: dict[int, int | None]


def read_source_entries(sources: Section) -> dict[str, SourceEntry]:
    """Returns the entries by the names of the tables that they make."""
    entries: dict[str, SourceEntry] = {}
    firsts: dict[str, SourceEntry] = {}  # by their names in one case
    for name, entry in (each for source in sources for each in _entries_of(sources, source)):
        first = firsts.setdefault(fold(name), entry)
        if first is not entry:
            cause = f"This and '{'.'.join(first.path[::2])}' would both make the table '{name}'."
            sources.problems.add(cause, entry.place, "List one under another name, and give its own as `table`.")
        else:
            entries[name] = entry
    return entries


def name_part(table: str) -> str:
    """Returns what a listed table adds to its source's name: `sales.Order Lines` gives `sales_Order_Lines`."""
    return re.sub(r"\W+", "_", table)


def as_untemplated(text: str) -> str:
    """Returns a setting that gives just this text, even if the text looks like a template."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" if is_template(text) else text


def _entries_of(sources: Section, name: str) -> Iterator[tuple[str, SourceEntry]]:
    data = sources.data[name]
    if not (isinstance(data, dict) and "tables" in data):
        with sources.problems.about(fold(name)):
            section = sources.section(name)
        yield name, SourceEntry(name, None, sources.place(name), section)
        return
    source = sources.section(name)
    if not _LOCATION.match(source.get("from", str) or "{"):
        source.complain("tables", "'tables' applies only to a database.", "Make each a source of its own.")
        return
    for key in (key for key in _ONLY_FOR_A_TABLE if key in source):
        source.complain(key, f"'{key}' cannot stand beside `tables`.", "Set it under one of the tables.")
    shared = _without(source, ("tables", *_ONLY_FOR_A_TABLE))
    for key, table in _listed(source):
        own_name = f"{name}_{name_part(key)}"
        if "from" in table:
            table.complain("from", "A table is read from its source's database.", "Make it a source of its own.")
        settings = _inheriting(_without(table, ("from", *DESCRIBING)), shared)
        if "table" not in settings and "query" not in settings:
            settings = settings.replacing({**settings.data, "table": as_untemplated(key)})
        described = {setting: table.data[setting] for setting in DESCRIBING if setting in table}
        as_entry = table.replacing({"name": own_name, **described}) if described else None
        yield own_name, SourceEntry(name, key, table.place(), settings, as_entry)


def _listed(source: Section) -> Iterator[tuple[str, Section]]:
    """Gives each table's key and settings. Tables that have no settings may be a list of names."""
    if not source.data["tables"]:
        source.complain("tables", "'tables' lists no table.", "`etl-sql add URL` prints an entry with all of them.")
    elif not isinstance(source.data["tables"], list):
        tables = source.section("tables")
        yield from ((key, tables.section(key)) for key in tables)
    else:
        items = source.items("tables")
        for index in items:
            if isinstance(items.data[index], dict):
                fix = "Write each as `orders: {...}`, with no dash before it."
                items.complain(index, "A list under `tables` can hold only names.", fix)
            elif key := items.get(index, str):
                yield key, Section({}, items.file, items.line_of(index), items.problems)


def _without(section: Section, keys: tuple[str, ...]) -> Section:
    return section.replacing({key: value for key, value in section.data.items() if key not in keys})


def _inheriting(table: Section, source: Section) -> Section:
    """Returns a table's settings together with its source's. Null or false takes one of the source's away."""
    if any(key in table for key in _TIME_KEYS):
        source = _without(source, _TIME_KEYS)
    values: dict[str, Any] = {}
    for key in (key for key in source if key in source and key in table.data):
        if key in _ADDING_UP:
            values[key] = _joined(key, source, table)
        elif key in _MERGED and isinstance(table.data[key], dict):
            values[key] = _laid_over(table.section(key), source.section(key)).data
    if table.data.get("incremental") is False:
        values["incremental"] = None
    merged = _laid_over(table, source)
    return merged.replacing({**merged.data, **values})


def _laid_over(top: Section, bottom: Section) -> Section:
    """Returns the settings of both, each with the line that it stands on."""
    both = top.replacing({**bottom.data, **top.data})
    both.data.lines |= {key: bottom.line_of(key) for key in bottom if key not in top.data}  # type: ignore[attr-defined]
    return both


def _joined(key: str, *layers: Section) -> _Items:
    """Returns the items of a list in each layer, each with the line that it stands on."""
    found: list[tuple[Any, int | None]] = []
    for layer in layers:
        if isinstance(layer.data[key], list):
            items = layer.items(key)
            found += [(items.data[index], items.line_of(index)) for index in items]
        elif key in layer:
            found.append((layer.data[key], layer.line_of(key)))
    joined = _Items(value for value, _ in found)
    joined.lines = dict(enumerate(line for _, line in found))
    return joined
