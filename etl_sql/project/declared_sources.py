"""The `sources:` of dbt's YAML files: tables and files that the project reads and does not make."""

import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.project.config import last, merged
from etl_sql.project.dbt.defaults import DbtDefaults
from etl_sql.project.directory import Directory, Named, Watched
from etl_sql.project.labels import described_columns
from etl_sql.project.marks import Scope, mark
from etl_sql.project.properties import TEST_KEYS, Entry
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

_SHARED_KEYS = ("name", "description", "config", "meta", "tags", "quoting", "freshness")
# These change no row.
_IGNORED_KEYS = ("loader", "loaded_at_field", "loaded_at_query", "external", "docs")
_UNRENDERED_KEYS = ("description", "tables", "columns", "freshness", *_IGNORED_KEYS, *TEST_KEYS)


class SourceTable(NamedTuple):
    source: str
    name: str
    entry: Entry
    tags: tuple[str, ...]


def declare_sources(
    entries: Sequence[Entry], directory: Directory, defaults: DbtDefaults, settings: Settings, templates: Templates
) -> Iterator[SourceTable]:
    """Puts the sources' tables in the directory, and gives those that are switched on."""
    for entry in _with_overrides(entries):
        package = entry.package
        scope = Scope(package.scope_name, package.is_dbt)
        source = templates.section(entry.section, _UNRENDERED_KEYS, scope=scope)
        source.allow((*_SHARED_KEYS, "database", "schema", "tables", "overrides"), _IGNORED_KEYS)
        source_name = source.get("name", str, required=True) or ""
        for written in source.sections("tables"):
            table = templates.section(written, _UNRENDERED_KEYS, scope=scope)
            name = table.allow((*_SHARED_KEYS, "identifier", "columns", *TEST_KEYS), _IGNORED_KEYS).get(
                "name", str, True
            )
            if name is None:
                continue
            fqn = [package.name, *entry.route, source_name, name]
            own = [source.section("config"), table.section("config")]
            layers = [*defaults.own(package, "source", fqn), *own, *defaults.overriding(package, "source", fqn)]
            layers = [templates.section(layer, _UNRENDERED_KEYS, scope=scope) for layer in layers]
            if last(layers, "enabled", bool) is False:
                directory.disabled.add(fold(mark(source_name, name)[1:-1]))
                continue
            node = _described(source, table, merged(layers), settings) | {"package_name": package.name, "fqn": fqn}
            named = _named(node, source, table, settings)
            if directory.sources.setdefault((fold(source_name), fold(name)), named) != named:
                table.complain("name", f"Another source is also named {source_name}.{name}.", "Rename one of them.")
            own_id = directory.source_ids[fold(source_name), fold(name)] = f"{package.name}.{source_name}.{name}"
            directory.nodes[f"source.{own_id}"] = node | {
                "unique_id": f"source.{own_id}",
                "original_file_path": table.place("name").file.removeprefix(package.folder),
            }
            nearer = [source, source.section("config"), table, table.section("config")]
            watching = [*defaults.own(package, "source", fqn), *nearer, *defaults.overriding(package, "source", fqn)]
            if any("freshness" in layer for layer in watching):
                own_mark = mark(source_name, name)
                directory.watched.append(
                    Watched(f"{source_name}.{name}", own_mark, watching, scope, package.name, node["tags"])
                )
            yield SourceTable(source_name, name, entry._replace(section=table), tuple(node["tags"]))


def _with_overrides(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Gives the sources, each with whatever another one that `overrides` it has set."""
    overriding = {
        (entry.section.get("overrides", str), entry.section.get("name", str)): entry.section for entry in entries
    }
    for entry in (entry for entry in entries if "overrides" not in entry.section):
        if (other := overriding.get((entry.package.name, entry.section.get("name", str)))) is None:
            yield entry
            continue
        changes = {table.get("name", str): table.data for table in other.sections("tables")}
        tables = [
            {**table.data, **changes.get(table.get("name", str), {})} for table in entry.section.sections("tables")
        ]
        yield entry._replace(section=entry.section.replacing({**entry.section.data, **other.data, "tables": tables}))


def _described(source: Section, table: Section, config: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Returns the source's table as templates find it in `graph`."""
    name = table.get("name", str)
    return {
        "resource_type": "source",
        "source_name": source.get("name", str),
        "name": name,
        "database": source.get("database", str) or settings.target.catalog,
        "schema": source.get("schema", str) or source.get("name", str),
        "identifier": table.get("identifier", str) or name,
        "description": table.data.get("description") or "",
        "source_description": source.data.get("description") or "",
        "loader": source.data.get("loader") or "",
        "loaded_at_field": table.data.get("loaded_at_field") or source.data.get("loaded_at_field"),
        "columns": described_columns(table.data),
        "config": config,
        "tags": [*source.texts("tags"), *table.texts("tags"), *config.get("tags", ())],
        "meta": {**source.section("meta").data, **(config.get("meta") or {}), **table.section("meta").data},
    }


def _named(node: Mapping[str, Any], source: Section, table: Section, settings: Settings) -> Named:
    names = {part: str(node[part]) for part in ("database", "schema", "identifier")}
    quoting = {**source.section("quoting").data, **table.section("quoting").data}
    # PostgreSQL turns a name that is not quoted into lower case.
    if settings.target.engine == "postgres":
        names = {part: name.lower() if quoting.get(part) is False else name for part, name in names.items()}
    database = None if fold(names["database"]) == fold(settings.target.catalog) else names["database"]
    named = Named(names["schema"], names["identifier"], database=database)
    values = {**node["config"], **node["meta"]}
    for holder in (source, table):  # A table's own comes before its source's, in whichever place each stands.
        config = holder.section("config")
        values |= {**holder.section("meta").data, **config.section("meta").data, **config.data}
    if "plugin" in values:
        table.complain("name", f"This source needs the plugin '{values['plugin']}', and plugins are not supported.")
    if not values.get("external_location"):
        return named
    try:
        location = _formatted(str(values["external_location"]), {**values, **names, "name": node["name"]})
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        cause = f"This source's external_location cannot be filled in: {error}."
        raise EtlError(cause, table.place("name"), "Set `formatter: oldstyle` if its braces are SQL.") from None
    return named._replace(text=location if "(" in location or location.startswith("'") else f"'{location}'")


def _formatted(location: str, values: Mapping[str, Any]) -> str:
    if values.get("formatter") == "oldstyle":
        return location % values
    if values.get("formatter") == "template":
        return string.Template(location).substitute(values)
    return location.format_map(values)
