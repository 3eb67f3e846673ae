"""The JSON Schema of project.yml, with which editors complete and check it."""

import json
import re
from typing import Any

from etl_sql.project.config import IGNORED_KEYS
from etl_sql.project.definitions import TEXTS, Definitions, ListOf, Named, Setting
from etl_sql.project.definitions.project import IGNORED_AT_TOP, PROJECT
from etl_sql.project.definitions.tables import FRESHNESS, HOOKS, MODEL, SEED, SOURCE_TABLE
from etl_sql.project.definitions.transfers import DESCRIBING, ENDPOINT, EXPORT, INCREMENTAL, LOCAL
from etl_sql.project.history import UNSUPPORTED_KEYS
from etl_sql.project.yaml_file import FLAGS

Schema = dict[str, Any]
_TEMPLATE = r"\{[{%]"
_SOURCE: Definitions = {
    **SOURCE_TABLE,
    **FRESHNESS,
    **ENDPOINT,
    **LOCAL,
    **DESCRIBING,
    "incremental": Setting("Keeps the rows, and loads only what is new.", [INCREMENTAL, bool]),
    "tables": Setting("Several tables of one database: a list of names, or each with settings of its own.", object),
}
# Forms that many settings have. Each is written once, which keeps the file small.
_SHARED = {"text": str, "flag": bool, "texts": TEXTS, "hooks": HOOKS["pre_hook"].form, "source": _SOURCE}


def project_schema() -> Schema:
    """Returns the schema. It checks names and forms, and leaves how settings combine to `etl-sql check`."""
    shared = {name: _written_out(form) for name, form in _SHARED.items()}
    shared["source"]["properties"]["tables"] |= {"anyOf": [_of(ListOf(str)), _sources_without("from", "tables")]}
    shared["models"] = _by_folder("models", MODEL, (*IGNORED_KEYS, *UNSUPPORTED_KEYS))
    shared["seeds"] = _by_folder("seeds", SEED, IGNORED_KEYS)
    top = _mapping(PROJECT)
    settings = top["properties"]
    settings["models"] |= _reference("models")
    settings["seeds"] |= _reference("seeds")
    settings["sources"] |= _sources_without("columns", "tests", "data_tests")
    settings["exports"] |= _of(ListOf(EXPORT))
    settings |= {name: {} for name in IGNORED_AT_TOP}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "project.yml", **top, "definitions": shared}


def schema_text() -> str:
    return json.dumps(project_schema(), indent=1) + "\n"


def _reference(path: str) -> Schema:
    # Draft 7, which editors support best, ignores whatever stands beside a $ref.
    return {"allOf": [{"$ref": f"#/definitions/{path}"}]}


def _sources_without(*keys: str) -> Schema:
    """Returns the schema of sources, or of a source's tables, by name. Each kind lacks a few of the other's keys."""
    entry = {**_of(_SOURCE), "properties": dict.fromkeys(keys, False)}
    return {**_of(Named(object)), "additionalProperties": entry}


def _by_folder(name: str, definitions: Definitions, ignored: tuple[str, ...]) -> Schema:
    """Returns the schema of settings that can be nested by folder, and written with dbt's plus."""
    folder = {"type": "object", **_reference(name)}
    properties = {}
    patterns: Schema = {f"^\\+?({'|'.join(ignored)})$": {}}
    for key, setting in definitions.items():
        # A folder or a file may be named like a setting.
        properties[key] = {"description": setting.meaning, "anyOf": [_of(setting.form), folder]}
        patterns[f"^\\+?{key.replace('_hook', '[-_]hook')}$"] = _reference(f"{name}/properties/{key}")
    return {
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": patterns,
        "additionalProperties": _reference(name),
    }


def _mapping(definitions: Definitions) -> Schema:
    schema: Schema = {
        "type": ["object", "null"],
        "properties": {key: {"description": each.meaning, **_of(each.form)} for key, each in definitions.items()},
        "additionalProperties": False,
    }
    if required := [key for key, each in definitions.items() if each.is_required]:
        schema["required"] = required
        for key in required:
            schema["properties"][key]["not"] = {"type": "null"}
    return schema


def _of(form: Any) -> Schema:
    name = next((name for name, shared in _SHARED.items() if shared is form), None)
    return _reference(name) if name else _written_out(form)


def _written_out(form: Any) -> Schema:
    """Returns the schema of a value. Any may be left empty, or be a template that gives it."""
    if form is object:
        return {}
    if form is str:
        return {"type": ["string", "number", "boolean", "null"]}
    if isinstance(form, list):
        return {"anyOf": [_of(each) for each in form]}
    if isinstance(form, tuple):
        return {"anyOf": [{"enum": list(form)}, _text_like(form)]}
    if form is bool:
        return {"anyOf": [{"type": "boolean"}, _text_like(tuple(FLAGS))]}
    if isinstance(form, dict):
        schema = _mapping(form)
    elif isinstance(form, Named):
        schema = {"type": ["object", "null"], "additionalProperties": _of(form.form)}
    elif isinstance(form, ListOf):
        schema = {"type": ["array", "null"], "items": _of(form.form)}
    else:
        schema = {"type": ["integer" if form is int else "number", "null"], "minimum": 0}
    return {**schema, "type": [*schema["type"], "string"], "pattern": _TEMPLATE}


def _text_like(words: tuple[str, ...]) -> Schema:
    """Returns the schema of a template, or of one of the words in upper or lower case."""
    choices = "|".join(re.sub(r"[.+]", r"\\\g<0>", word) for word in words)
    any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", choices)
    return {"type": ["string", "null"], "pattern": f"^({any_case})$|{_TEMPLATE}"}
