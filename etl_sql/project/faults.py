"""Lets a project load around the files that have errors, so that a command which does not need those can go on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, Problems, ProjectErrors
from etl_sql.core.graph import reach
from etl_sql.core.nodes import FileOptions, Model, Node, Seed, Source, Table, Test
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.project.discovery import CALL
from etl_sql.project.properties import Entry
from etl_sql.project.resources import Resource
from etl_sql.project.settings import PROJECT_FILE
from etl_sql.project.templates import Templates
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section

_SETTINGS = re.compile(r"""\b(materialized|schema|alias)\s*=\s*['"]([\w-]+)['"]""")
_IN_YAML = re.compile(r"([^:]+\.ya?ml):")
_TAGS = re.compile(r"""\btags\s*=\s*(\[[^\]]*\]|'[^']*'|"[^"]*")""")
_KNOWN_FIELDS = ("name", "schema", "alias", "tags", "materialized", "has_rejects")


def broken_table(resource: Resource, fields: Mapping[str, Any], labels: Iterable[str]) -> Table:
    """Returns a node that can be selected and read, and never built. `fields` are those that are known of it."""
    known = {name: fields[name] for name in _KNOWN_FIELDS if name in fields}
    known |= {"place": resource.place, "labels": labels, "is_broken": True}
    if resource.kind == "seed":
        return Seed(**known, options=FileOptions(), data_name="", path=Path(resource.place.file))
    if resource.kind == "source":
        return Source(**known, options=FileOptions(), data_name="", endpoint=_no_endpoint)
    return Model(**known, query=Query("", resource.sql or resource.place, ""))


def guessed_config(resource: Resource, problems: Problems) -> Section:
    """Returns the settings of a table whose template does not render, as far as its text shows them."""
    file = resource.sql or TextFile(resource.place.file, "")
    settings: dict[str, Any] = dict(_SETTINGS.findall(file.text))
    return Section({**settings, "tags": list(_tags_in(file.text))}, file, None, problems)


def broken_test(name: str, file: TextFile) -> Test:
    return Test(name=name, place=Place(file.name), query=Query("", file, ""), tags=_tags_in(file.text), is_broken=True)


def enter_faults(
    nodes: list[Node], problems: Problems, templates: Templates, entries: Mapping[str, Entry], root: Path
) -> dict[str, set[str]]:
    """Gives each spoilt node its errors as a refusal. Returns the keys of the nodes that each error spoils."""
    confined = problems.confined
    nodes += _lost_tests(nodes, confined, entries, root)
    _guess_inputs(nodes, templates)
    faults: dict[str, set[str]] = {message: set() for message in confined}
    for node in nodes:
        names = {node.key, *(CALL + name for query in node.queries for name in query.functions)}
        if messages := [message for message, subjects in confined.items() if not names.isdisjoint(subjects)]:
            node.refusal = ProjectErrors(messages)
            for message in messages:
                faults[message].add(node.key)
    return faults


def _lost_tests(
    nodes: Sequence[Node], confined: Mapping[str, set[str]], entries: Mapping[str, Entry], root: Path
) -> list[Test]:
    """Returns a stand-in for the tests of each table whose YAML has an error, since those guard other tables too."""
    tests = {}
    tables = {node.key: node for node in nodes if isinstance(node, Table)}
    for message, subjects in confined.items():
        place = _IN_YAML.match(message)
        for key in sorted(subjects & tables.keys()) if place and place[1] != PROJECT_FILE else ():
            assert place
            text = repr(entries[key].section.data) if key in entries else (root / place[1]).read_text(errors="replace")
            if "test" in text:
                related = " ".join(re.findall(r"\b(?:ref\(|to\W+)(.*?)(?:[),]|$)", text, re.MULTILINE))
                test = broken_test(f"the tests of {tables[key].name}", TextFile(place[1], f"{key} {related}"))
                test.subject = key
                tests[key] = test
                subjects.add(test.key)
    return list(tests.values())


def _guess_inputs(nodes: Sequence[Node], templates: Templates) -> None:
    """Takes a broken file to read every table that it or its macros name, so that `orders+` does not pass it over."""
    makers = {key: node for node in nodes if isinstance(node, Table) for key in node.outputs}

    def read_by(key: str) -> Sequence[str]:
        return [makers[read].key for read in makers[key].reads if read in makers]

    for node in (node for node in nodes if node.is_broken and isinstance(node, Model | Test)):
        text = fold(node.query.origin.text)
        with suppress(EtlError):  # The error may be in a file of macros.
            text = fold(templates.texts_of(Text(TextFile("", node.query.origin.text))))
        named = [
            key for key, maker in makers.items() if _names(text, key) or _names(text, fold(maker.outputs[key].name))
        ]
        node.reads = tuple(key for key in named if node.key not in reach([makers[key].key], read_by))
        node.query = node.query._replace(tables=node.reads)


def _names(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _tags_in(text: str) -> tuple[str, ...]:
    return tuple(tag for listed in _TAGS.findall(text) for tag in re.findall(r"""['"]([^'"]+)['"]""", listed))


def _no_endpoint() -> Any:
    raise EtlError("This source's settings have an error.")
