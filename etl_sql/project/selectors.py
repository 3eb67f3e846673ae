"""Reads selectors.yml, which gives names to selections."""

import math
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.selectors import Combination, Definition, Term
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

_FILE = "selectors.yml"
_OPERATORS: tuple[Literal["union", "intersection"], ...] = ("union", "intersection")
_METHOD_KEYS = (
    "method",
    "value",
    "parents",
    "parents_depth",
    "children",
    "children_depth",
    "childrens_parents",
    "indirect_selection",
    "exclude",
)


class SelectorsFile(NamedTuple):
    definitions: dict[str, Definition]
    default: str | None  # the name of the one for commands that select nothing


def read_selectors(root: Path, templates: Templates) -> SelectorsFile:
    if not (root / _FILE).is_file():
        return SelectorsFile({}, None)
    problems = Problems()
    file = yaml_file.parse(TextFile.read(root, _FILE), problems).allow(["selectors"], ["version"])
    definitions: dict[str, Definition] = {}
    default = None
    for entry in file.sections("selectors"):
        entry.allow(["name", "definition", "default"], ["description"])
        name = entry.get("name", str, required=True)
        if name is None:
            continue
        if name in definitions:
            entry.complain("name", f"There are two selectors named '{name}'.", "Rename one of them.")
        definitions[name] = _definition(entry, "definition", templates)
        if _is_default(entry, templates):
            if default:
                entry.complain("default", f"'{default}' is the default already.", "Keep `default: true` on one.")
            default = name
    problems.raise_any()
    return SelectorsFile(definitions, default)


def _is_default(entry: Section, templates: Templates) -> bool:
    value = entry.data.get("default")
    if isinstance(value, str) and "{{" in value:
        # dbt's manual writes `{{ target.name == 'dev' | as_bool }}`, and means the filter for the whole comparison.
        value = templates.setting(re.sub(r"\|\s*as_bool\s*(?=\}\})", "", value), entry.place("default"))
    return bool(entry.replacing({"default": value}).get("default", bool))


def _definition(parent: Section, key: Any, templates: Templates) -> Definition:
    """Reads a definition in any of its forms: text, `method: value`, a method with options, or a set operator."""
    if not isinstance(parent.data.get(key), dict):
        text = parent.get(key, str, required=True)
        return yaml_file.as_text(templates.setting(text, parent.place(key)))
    section = parent.section(key)
    for operator in _OPERATORS:
        if operator in section:
            return _combination(section.allow([operator, "exclude"]), operator, templates)
    section = templates.section(section, keep=["exclude"])
    if "method" in section:
        return _method(section.allow(_METHOD_KEYS), templates)
    if len(section.data) != 1 or "exclude" in section:
        fix = "Write `method:` and `value:`, or `union:` or `intersection:` with a list. `exclude:` goes in that list."
        parent.complain(key, "This is not the definition of a selector.", fix)
        return Term("")
    (method,) = section
    return Term(f"{method}:{section.get(method, str, required=True)}")


def _combination(section: Section, operator: Literal["union", "intersection"], templates: Templates) -> Combination:
    parts = []
    without = _exclusions(section, templates)
    items = section.items(operator)
    for index, item in items.data.items():
        if isinstance(item, dict) and list(item) == ["exclude"]:
            without += _exclusions(items.section(index), templates)
        else:
            parts.append(_definition(items, index, templates))
    return Combination(operator, parts, without)


def _method(section: Section, templates: Templates) -> Definition:
    term = Term(
        f"{section.get('method', str)}:{section.get('value', str, required=True)}",
        above=_steps(section, "parents"),
        below=_steps(section, "children"),
        with_inputs_of_readers=bool(section.get("childrens_parents", bool)),
    )
    if term.with_inputs_of_readers:  # It takes in all the parents and children.
        term = term._replace(above=0, below=0)
    mode = section.choice("indirect_selection", ("eager", "cautious", "buildable", "empty"))
    if mode not in (None, "eager"):
        fix = "The tests of a table come along with it, as with `eager`. Leave out those not wanted with `exclude`."
        return EtlError(f"`indirect_selection: {mode}` is not supported.", section.place("indirect_selection"), fix)
    return Combination("union", [term], _exclusions(section, templates))


def _exclusions(section: Section, templates: Templates) -> list[Definition]:
    items = section.items("exclude")
    return [_definition(items, index, templates) for index in items]


def _steps(section: Section, direction: str) -> float:
    """Returns how far to go. As in dbt, a depth counts only with its direction, and one of 0 sets no limit."""
    key = f"{direction}_depth"
    depth = section.get(key, str) or "0"
    if not re.fullmatch(r"[0-9]{1,9}", depth):
        section.complain(key, f"'{key}' must be a whole number, and not negative.")
        return 0
    if not section.get(direction, bool):
        return 0
    return int(depth) or math.inf
