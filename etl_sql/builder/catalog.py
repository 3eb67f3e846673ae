"""information_schema as it will be once the candidates are published, and without etl-sql's own tables."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from etl_sql.builder.state import CANDIDATE_PREFIX, SCHEMA
from etl_sql.builder.tables import Tables
from etl_sql.core.errors import NotBuilt
from etl_sql.core.nodes import Loaded, Table
from etl_sql.core.queries import Mention, Query, Relation
from etl_sql.engines.base import Engine
from etl_sql.sql.quoting import identifier, literal, literals

_IS_TEMPORARY = "(table_catalog = 'temp' OR table_schema LIKE 'pg\\_temp%')"


class Connection(Protocol):
    """What this module and inquiry.py need of a `Names`."""

    engine: Engine
    tables: Tables
    meanings: dict[str, str]
    step_of: Collection[str]

    def resolve(self, keys: Collection[str]) -> None: ...

    def running(self, query: Query) -> AbstractContextManager[str]: ...


def catalog_view(names: Connection, query: Query, mention: Mention) -> str:
    """Returns a subquery to stand for information_schema.tables or information_schema.columns."""
    assert isinstance(mention.subject, Relation)
    view = str(mention.subject)
    tables = names.tables
    graph = tables.project.graph
    columns = list(names.engine.columns(f"SELECT * FROM {view}"))
    above = graph.upstream(graph.makers[key].key for key in query.tables)
    above |= {key for key in list(tables.candidates) if isinstance(graph.makers[key], Loaded)}
    rebuilt = [node for key in above & tables.candidates.keys() if not (node := graph.makers[key]).is_ephemeral]
    if mention.subject.name == "tables":
        # A table that is not built yet is listed too. A template that takes it is then told to name it as an input.
        waiting = (node for node in graph.makers.values() if node.key in tables.unfinished | tables.candidates.keys())
        unbuilt = {node for node in waiting if not node.is_ephemeral and not tables.state.entry(node.relation)}
        below = graph.downstream(names.step_of)
        rebuilt += [node for node in unbuilt if node.key not in above | below]
        rows = [_table_row(names, node, columns) for node in rebuilt if not _is_dropped(tables, node)]
    else:
        rows = list(_column_rows(names, view, rebuilt, columns))
    replaced = [".".join(tables.state.catalog_name(node.relation)) for node in rebuilt]
    conditions = [
        f"NOT {_IS_TEMPORARY}",
        f"table_schema <> {literal(SCHEMA)}",
        f"left(table_name, {len(CANDIDATE_PREFIX)}) <> {literal(CANDIDATE_PREFIX)}",
        f"table_schema || '.' || table_name NOT IN ({literals(replaced or [''])})",
    ]
    return f"({' UNION ALL '.join([f'SELECT * FROM {view} WHERE ' + ' AND '.join(conditions), *rows])})"


def _is_dropped(tables: Tables, node: Table) -> bool:
    return node.key in tables.candidates and tables.candidates[node.key].form == "dropped"


def _own_values(names: Connection, node: Table) -> dict[str, str]:
    schema, name = names.tables.state.catalog_name(node.relation)
    catalog = names.tables.project.settings.target.catalog
    return {"table_catalog": literal(catalog), "table_schema": literal(schema), "table_name": literal(name)}


def _table_row(names: Connection, node: Table, columns: list[str]) -> str:
    values = _own_values(names, node) | {"table_type": literal("VIEW" if node.is_view else "BASE TABLE")}
    return f"SELECT {', '.join(values.get(column.lower(), 'NULL') for column in columns)}"


def _column_rows(names: Connection, view: str, nodes: list[Table], columns: list[str]) -> Iterator[str]:
    """Gives a query for each candidate's columns, under the name of its table."""
    for node in nodes:
        with suppress(NotBuilt):
            names.resolve([node.key])
            parts = re.findall(r'"((?:[^"]|"")*)"|(\w+)', names.meanings[node.key])
            *_, schema, name = (quoted.replace('""', '"') or bare for quoted, bare in parts)
            is_there = f"table_schema = {literal(schema)}" if name.startswith(CANDIDATE_PREFIX) else _IS_TEMPORARY
            values = _own_values(names, node)
            listed = ", ".join(values.get(column.lower(), identifier(column)) for column in columns)
            yield f"SELECT {listed} FROM {view} WHERE table_name = {literal(name)} AND {is_there}"
