"""A table's settings, from its folder's defaults, its YAML and its own config() call, each overriding the last."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from etl_sql.core.columns import fold
from etl_sql.core.errors import Problems, did_you_mean
from etl_sql.core.text import TextFile
from etl_sql.project.definitions.tables import HOOKS, MODEL
from etl_sql.project.discovery import name_of
from etl_sql.project.history import UNSUPPORTED_KEYS
from etl_sql.project.marks import Rendered
from etl_sql.project.yaml_file import DbtSection, Section

T = TypeVar("T")
MODEL_KEYS = (*MODEL, *UNSUPPORTED_KEYS)
# These are dbt's, and change no row.
IGNORED_KEYS = ("access", "description", "docs", "group", "meta", "quote_columns")
# These are filled in when they are used, or never.
UNRENDERED_KEYS = ("description", "meta", "rules", *HOOKS)
_ADDING_UP = ("tags", "pre_hook", "post_hook")
_UPDATED = ("meta", "column_types", "contract", "docs", "quoting")


def own_name(key: str) -> str:
    """Returns a setting's usual name. In its project file, dbt writes `+materialized` and `post-hook`."""
    return key.removeprefix("+").strip().replace("-hook", "_hook")


def without_plus(section: Section) -> Section:
    if not section.data:
        return section
    renamed = section.replacing({own_name(key): value for key, value in section.data.items()})
    renamed.data.lines |= {own_name(key): section.line_of(key) for key in section}  # type: ignore[attr-defined]
    return renamed


def merged(layers: Sequence[Section]) -> dict[str, Any]:
    """Returns the settings as templates see them."""
    config: dict[str, Any] = {}
    if not layers:
        return config
    for layer, key, value in ((each, *item) for each in layers for item in each.data.items()):
        if key in _ADDING_UP and value is not None:
            value = [*config.get(key, ()), *(value if isinstance(value, list) else [value])]
        elif key in _UPDATED:
            value = {**config.get(key, {}), **layer.section(key).data}
        config[key] = value
    if (enabled := last(layers, "enabled", bool)) is not None:
        config["enabled"] = enabled
    return config


def last(layers: Sequence[Section], key: str, kind: type[T]) -> T | None:
    """Returns a setting from the last layer that has it."""
    return next((layer.get(key, kind) for layer in reversed(layers) if key in layer), None)


def config_call(file: TextFile, rendered: Rendered, problems: Problems, is_dbt: bool = False) -> Section:
    call = re.search(r"\bconfig\s*\(", file.text) if rendered["config"] else None
    line = file.text.count("\n", 0, call.start()) + 1 if call else None
    return without_plus((DbtSection if is_dbt else Section)(rendered["config"], file, line, problems))


class Defaults:
    """The settings under `models:` or `seeds:` in project.yml, nested by folder and then by name."""

    def __init__(
        self, top: Section, keys: Collection[str], paths: Sequence[str], project: str, packages: Collection[str]
    ) -> None:
        self._keys = {*keys, *IGNORED_KEYS}
        self._at: dict[tuple[str, ...], list[Section]] = {}
        routes = [_route(path) for path in paths]
        self._known = {route[:length] for route in routes for length in range(len(route) + 1)}
        self._by_name = {route[-1]: route for route in routes}
        self._project = project
        self._packages = packages
        self._read(top, ())

    def of(self, path: str) -> Iterator[Section]:
        route = _route(path)
        for length in range(len(route) + 1):
            yield from self._at.get(route[:length], ())

    def _read(self, section: Section, route: tuple[str, ...]) -> None:
        own: dict[str, Any] = {}
        self._at.setdefault(route, [])
        for key, value in section.data.items():
            below = (*route, key) if (*route, key) in self._known or route else self._by_name.get(key)
            if below in self._known and below is not None and isinstance(value, dict | None):
                self._read(section.section(key), below)
            elif own_name(key) in self._keys:
                own[key] = value
            elif key == self._project and not route:
                self._read(section.section(key), route)
            elif route or key not in self._packages:
                children = [known[-1] for known in self._known if known and known[:-1] == route]
                fix = did_you_mean(key, [*children, *self._keys], "Remove it, or add the file that it is meant for.")
                section.complain(key, f"'{key}' is not a setting, nor a folder or a file of this project.", fix)
        self._at[route].insert(0, without_plus(section.replacing(own)))


def _route(path: str) -> tuple[str, ...]:
    return (*path.split("/")[1:-1], name_of(path))


def read_config(layers: Sequence[Section], keys: Collection[str]) -> dict[str, Any]:
    """Returns the settings that any table of one of our own projects has."""
    config: dict[str, Any] = {}
    for layer in layers:
        layer.allow(keys, IGNORED_KEYS)
        values = {
            "dialect": layer.choice("dialect", MODEL["dialect"].choices),
            "translation": layer.choice("translation", MODEL["translation"].choices),
            "schema": layer.get("schema", str),
            "alias": layer.get("alias", str),
            "materialized": layer.choice("materialized", MODEL["materialized"].choices),
        }
        config |= {key: value for key, value in values.items() if value is not None}
    return config


def read_partition_by(layers: Sequence[Section], materialized: str, engine: str) -> tuple[str, ...]:
    layer = next((layer for layer in reversed(layers) if "partition_by" in layer), None)
    if layer is None or not (names := layer.texts("partition_by")):
        return ()
    if len(set(map(fold, names))) < len(names):
        layer.complain("partition_by", "`partition_by` has one column twice.")
    if materialized in ("view", "ephemeral"):
        layer.complain("partition_by", "A view has no files to partition.", "Make it a table, or set this to [].")
    elif engine != "spark":
        layer.problems.note(f"`partition_by` has no effect on {engine}. It is for Spark.")
    return names
