"""`--defer`: shows a command another target's tables in the place of those that it would build the same."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

from etl_sql.builder.files import Files, Pattern
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.state import SCHEMA, Label, Record, State, owner_of, read_state
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import REJECTS_SUFFIX, Export, Node, Table, Target
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Engine, Stored
from etl_sql.engines.duckdb.engine import DuckDB
from etl_sql.project.loader import Project
from etl_sql.project.settings import Settings


def defer_to(
    other: Settings,
    project: Project,
    engine: Engine,
    state: State,
    wait: float,
    on_wait: Callable[[str], None],
    refreshed: Collection[str] = (),
) -> tuple[Project, State]:
    """Returns the project and the state as the command is to see them. The other target is only ever read.

    The `refreshed` nodes are built here even if they are the same.
    """
    name = other.target.name
    reader = _reader(project.settings, other, engine, wait, on_wait)
    theirs = read_state(reader, other)
    if not theirs.records:
        raise EtlError(
            f"The target '{name}' has not been built, so there is nothing to defer to.",
            fix=f"Build it first: etl-sql build -t {name}",
        )
    recipes = Recipes(project, state, Files(project.settings))
    relations = dict(state.relations)
    records = dict(state.records)
    deferred: dict[str, str] = {}
    for node in project.graph.nodes.values():
        record = theirs.records.get(node.record_key)
        if node.key in refreshed or not all(key in deferred for key in node.inputs):
            continue
        if isinstance(node, Export):
            deferred[node.key] = f"its table is read from {name}"
        elif record and not isinstance(node, Table):
            records.setdefault(node.key, record)  # A test that has passed on those very tables need not run.
        elif record and isinstance(node, Table) and _is_built_the_same(recipes, node, record, other.target):
            if (entries := _their_tables(node, record, theirs)) is None:
                continue
            deferred[node.key] = f"read from {name}"
            records[node.key] = record
            for table, entry in entries.items():
                label = state.label(node.materialized, record.version)
                relations[state.stored_as(table)] = Stored(table, entry.type, label, reader.name(entry.relation))
    for node in (node for node in project.graph.nodes.values() if isinstance(node, Table) and node.key not in deferred):
        if reader is engine and theirs.version(node.relation):
            cause = f"This differs from {name}'s, and both targets have it at {node.relation}."
            node.refusal = EtlError(
                cause, node.place, "Give each target a schema of its own, as with {{ target.schema }}_marts."
            )
        elif (old := state.entry(node.relation)) and _is_another_branchs(recipes, node):
            relations[state.stored_as(node.relation)] = old._replace(comment=state.label("outgrown", "none"))
    if not any(key in project.graph.makers for key in deferred):
        on_wait(f"Every table differs from {name}'s, or was built there by an earlier release.")
    for table, entry in _outside_tables(project, other.target, theirs).items():
        relations.setdefault(state.stored_as(table), Stored(table, entry.type, None, reader.name(entry.relation)))
    state = state._replace(relations=relations, records=records, deferred=deferred, deferred_to=name)
    return _with_tables_for_views(project, state), state


def _reader(own: Settings, other: Settings, engine: Engine, wait: float, on_wait: Callable[[str], None]) -> Engine:
    """Returns a connection whose names for the other target's tables can be used in this one's queries."""
    here = own.target
    there = other.target
    if not engine.has_transactions:
        raise EtlError("--defer is not supported on Spark.")
    if _database_of(here) == _database_of(there):
        if owner_of(own) == owner_of(other):
            cause = f"The targets '{here.name}' and '{there.name}' have the same tables."
            raise EtlError(cause, fix="Build in another target than the one that you defer to: add --target NAME")
        return engine
    if isinstance(engine, DuckDB) and there.file:
        if not there.file.exists():
            raise EtlError(
                f"The target '{there.name}' has no file {there.file}.", fix="Build it, or copy the file there."
            )
        return engine.attached(there.file, there.schema, wait, on_wait)
    cause = f"A query in '{here.name}' cannot read the tables of '{there.name}', which is in another database."
    fix = "--defer needs two DuckDB files, or two schemas of one database. Add such a target."
    raise EtlError(cause, fix=fix)


def _database_of(target: Target) -> object:
    if target.engine != "postgres":
        return target.database
    from etl_sql.connectors.databases.address import parse_url

    address = parse_url(target.database)
    place = address.location.replace(":5432/", "/")
    return place, *(address.options.get(name) for name in ("host", "port", "dbname"))


def _is_built_the_same(recipes: Recipes, node: Table, record: Record, other: Target) -> bool:
    if node.refusal or record.facts.get("code") != recipes.code(node, other):
        return False
    if recipes.has_rendered_inputs_changed(record):
        return False
    if not recipes.target_names(node).issuperset(record.facts.get("rendered", {}).get("names", ())):
        return False  # Its rows have the other target's own names in them.
    # A checkout may lack the data files that SQL reads. Where it has them, they have to be the same.
    for query in (query for query in node.queries if query.files):
        has_files = any(recipes.files.listing(Pattern(pattern, is_in_sql=True)).stamps for pattern in query.files)
        parts = recipes.parts_read_by(query, {})
        if has_files and any(record.recipe.get(part) != value for part, value in parts.items()):
            return False
    return True


def _is_another_branchs(recipes: Recipes, node: Table) -> bool:
    """Tells whether a table's history was made under --defer by other SQL, its own or above it, and so is of no use."""
    record = recipes.state.last_run(node) if node.keeps_rows else None
    return record is not None and record.facts.get("branch", recipes.branch(node)) != recipes.branch(node)


def _their_tables(node: Table, record: Record, theirs: State) -> dict[Relation, Stored] | None:
    """Returns the other target's entry for each of the node's tables, or None if it lacks one."""
    table = Relation(*record.facts["table"])
    names = {} if node.is_ephemeral else {node.relation: table}
    if node.has_rejects:
        names[node.rejects] = table._replace(name=table.name + REJECTS_SUFFIX)
    found = {
        own: entry
        for own, name in names.items()
        if theirs.version(name) == record.version and (entry := theirs.entry(name))
    }
    return found if len(found) == len(names) else None


def _outside_tables(project: Project, other: Target, theirs: State) -> Mapping[Relation, Stored]:
    """Returns the tables that others have made in the other target, by the names that this one's SQL has for them."""
    own = {table.folded() for table in project.linker.tables.values()}
    found = {}
    for entry in (entry for entry in theirs.relations.values() if not Label.of(entry)):
        table = entry.relation
        if table.schema != SCHEMA and not table.name.startswith(SCHEMA):
            found[table] = entry
            if fold(table.schema) == fold(other.schema) and other.file:
                found.setdefault(table._replace(schema=project.settings.target.schema), entry)
    return {table: entry for table, entry in found.items() if table.folded() not in own}


def _with_tables_for_views(project: Project, state: State) -> Project:
    """Makes a table of each view that reads the other target.

    As a view it would not work once the other file is let go, and on PostgreSQL it would be in the way of that target.
    """
    graph = project.graph
    is_far = dict.fromkeys(state.deferred, True)  # whether reading a node means reading the other target
    nodes: list[Node] = []
    for node in graph.nodes.values():
        if isinstance(node, Table) and node.is_view and node.key not in state.deferred:
            named = (each.subject for query in node.queries for each in query.mentions if not each.key)
            reads_far = any(isinstance(table, Relation) and state.elsewhere(table) for table in named)
            reads_far |= any(map(is_far.get, node.inputs)) or any(query.late for query in node.queries)
            is_far[node.key] = reads_far and node.is_ephemeral
            if reads_far and not node.is_ephemeral:
                node = dataclasses.replace(node, materialized="table")
        nodes.append(node)
    return project._replace(graph=graph.with_nodes(nodes))
