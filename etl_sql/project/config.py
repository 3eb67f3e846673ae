"""A table's settings, from its folder's defaults, its YAML and its own config() call, each overriding the last."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from etl_sql.core.errors import Problems, did_you_mean
from etl_sql.core.text import TextFile
from etl_sql.engines import DIALECTS
from etl_sql.project.discovery import name_of
from etl_sql.project.history import HISTORY_KEYS
from etl_sql.project.marks import Rendered
from etl_sql.project.yaml_file import Section

MATERIALIZATIONS = ("table", "view", "incremental", "snapshot")
COMMON_KEYS = ("enabled", "schema", "tags", "rules", "max_rejected")
MODEL_KEYS = (
    *COMMON_KEYS,
    "materialized",
    "dialect",
    *HISTORY_KEYS,
)
# These are dbt's, and change no row.
IGNORED_KEYS = ("access", "contract", "description", "docs", "group", "meta", "persist_docs", "quote_columns")


def without_plus(section: Section) -> Section:
    """dbt writes `+materialized` in its project file."""
    return section.replacing({key.removeprefix("+"): value for key, value in section.data.items()})


def config_call(file: TextFile, rendered: Rendered, problems: Problems) -> Section:
    call = re.search(r"\bconfig\s*\(", file.text) if rendered["config"] else None
    line = file.text.count("\n", 0, call.start()) + 1 if call else None
    return Section(rendered["config"], file, line, problems)


class Defaults:
    """The settings under `models:` or `seeds:` in project.yml, nested by folder and then by name."""

    def __init__(self, top: Section, keys: Collection[str], paths: Sequence[str], project: str) -> None:
        self._keys = {*keys, *IGNORED_KEYS}
        self._at: dict[tuple[str, ...], list[Section]] = {}
        routes = [_route(path) for path in paths]
        self._known = {route[:length] for route in routes for length in range(len(route) + 1)}
        self._by_name = {route[-1]: route for route in routes}
        self._project = project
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
            elif key.removeprefix("+") in self._keys:
                own[key] = value
            elif key == self._project and not route:
                self._read(section.section(key), route)
            else:
                children = [known[-1] for known in self._known if known and known[:-1] == route]
                fix = did_you_mean(key, [*children, *self._keys], "Remove it, or add the file that it is meant for.")
                section.complain(key, f"'{key}' is not a setting, nor a folder or a file of this project.", fix)
        self._at[route].insert(0, without_plus(section.replacing(own)))


def _route(path: str) -> tuple[str, ...]:
    return (*PurePosixPath(path).parts[1:-1], name_of(path))


def read_config(layers: Sequence[Section], keys: Collection[str]) -> dict[str, Any]:
    config: dict[str, Any] = {"tags": ()}
    for layer in layers:
        if not layer.data:
            continue
        layer.allow(keys, IGNORED_KEYS)
        values = {
            "dialect": layer.choice("dialect", DIALECTS),
            "enabled": layer.get("enabled", bool),
            "schema": layer.get("schema", str),
            "materialized": layer.choice("materialized", MATERIALIZATIONS),
            "tags": (*config["tags"], *layer.texts("tags")),
        }
        config |= {key: value for key, value in values.items() if value is not None}
    return config
