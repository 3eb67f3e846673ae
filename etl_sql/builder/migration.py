"""Brings the records that format 1 wrote up to date. The next command that writes to the database stores them."""

import dataclasses
from collections.abc import Mapping

from etl_sql.builder import origins
from etl_sql.builder.decisions import Contents
from etl_sql.builder.files import Files
from etl_sql.builder.origins import Origins
from etl_sql.builder.producers import producer_of
from etl_sql.builder.state import OWED, UNPUBLISHED, Record, State
from etl_sql.core.nodes import Export, Node, Table
from etl_sql.project.loader import Project

_UNSENT = "unsent:"  # before the key of an export that failed to append


def migrated(project: Project, state: State) -> State:
    """Returns the state with the facts that format 1 did not record, as far as its recipes show them."""
    files = Files(project.settings)
    old = {key: state.records[key] for key in state.unmigrated}
    records = {
        key: record
        for key, record in state.records.items()
        if not (key in old and key.startswith((UNPUBLISHED, _UNSENT)))
    }
    found: dict[str, Origins] = {}
    for node in project.graph.nodes.values():
        record = old.get(node.key)
        if isinstance(node, Table) and record and state.record(node):
            found[node.key] = _origins(project, state, files, node, found)
            pairs = sorted(found[node.key])
            records[node.key] = record._replace(facts={"origins": pairs, "batch": pairs})
        elif isinstance(node, Export) and node.appends and _is_owed(project, state, node, old):
            records[OWED + node.key] = Record("", {}, {}, {"table": node.reads[0], "tested": _UNSENT + node.key in old})
    return dataclasses.replace(state, records=records)


def _origins(project: Project, state: State, files: Files, node: Table, found: Mapping[str, Origins]) -> Origins:
    """Format 1 digested seeds and sources as this format does, so their origins can be followed down from there."""
    recipe = state.records[node.key].recipe
    if any(query.files for query in node.queries):  # Its digests of these left out dot-files.
        return origins.unmatched()
    read = {}
    for key in node.reads:
        is_current = _was_made_from(project, state, node, key)
        held = found.get(project.graph.makers[key].key) if is_current else None
        read[key] = Contents("", held or origins.unmatched())
    try:
        return producer_of(node, files).origins(recipe, read)
    except KeyError:  # It was another kind of node then.
        return origins.unmatched()


def _was_made_from(project: Project, state: State, node: Node, key: str) -> bool:
    """Tells whether the node last read the table as it is published now."""
    maker = project.graph.makers[key]
    relation = maker.outputs[key]
    kind = maker.kind if key == maker.key else "rejects"
    return state.records[node.key].recipe.get(f"{kind} {relation.name}") == state.version(relation)


def _is_owed(project: Project, state: State, export: Export, old: Mapping[str, Record]) -> bool:
    table = project.graph.makers[export.reads[0]]
    if unsent := old.get(_UNSENT + export.key):
        return unsent.version == state.version(table.relation)
    return export.key in old and not _was_made_from(project, state, export, export.reads[0])
