"""Lets a project load around the files that have errors, so that a command which does not need those can go on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, ProjectErrors
from etl_sql.core.graph import reach
from etl_sql.core.nodes import FileOptions, Model, Node, Seed, Source, Table, Test
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.project.discovery import CALL
from etl_sql.project.resources import Resource

_MATERIALIZED = re.compile(r"""materialized\W+(table|view|ephemeral|incremental|snapshot)\b""")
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


def guessed_settings(resource: Resource, config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of a table whose template does not render, as far as its text and its folder show them."""
    text = resource.sql.text if resource.sql else ""
    own = _MATERIALIZED.search(text)
    tags = [*config.get("tags", ()), *_tags_in(text)]
    return {"materialized": own[1] if own else config.get("materialized", "table"), "tags": tuple(map(str, tags))}


def broken_test(name: str, file: TextFile) -> Test:
    return Test(name=name, place=Place(file.name), query=Query("", file, ""), tags=_tags_in(file.text), is_broken=True)


def enter_faults(nodes: Sequence[Node], confined: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Gives each spoilt node its errors as a refusal. Returns the keys of the nodes that each error spoils."""
    _guess_inputs(nodes)
    faults: dict[str, set[str]] = {message: set() for message in confined}
    for node in nodes:
        names = {node.key, *(CALL + name for query in node.queries for name in query.functions)}
        if messages := [message for message, subjects in confined.items() if not names.isdisjoint(subjects)]:
            node.refusal = ProjectErrors(messages)
            for message in messages:
                faults[message].add(node.key)
    return faults


def _guess_inputs(nodes: Sequence[Node]) -> None:
    """Takes a broken file to read every table that it names, so that `orders+` does not pass it over."""
    makers = {key: node for node in nodes if isinstance(node, Table) for key in node.outputs}

    def read_by(key: str) -> Sequence[str]:
        return [makers[read].key for read in makers[key].reads if read in makers]

    for node in (node for node in nodes if node.is_broken and isinstance(node, Model | Test)):
        words = dict.fromkeys(re.findall(r"\w+", fold(node.query.origin.text)))
        node.reads = tuple(key for key in words if key in makers and node.key not in reach([makers[key].key], read_by))
        node.query = node.query._replace(tables=node.reads)


def _tags_in(text: str) -> tuple[str, ...]:
    return tuple(tag for listed in _TAGS.findall(text) for tag in re.findall(r"""['"]([^'"]+)['"]""", listed))


def _no_endpoint() -> Any:
    raise EtlError("This source's settings have an error.")
