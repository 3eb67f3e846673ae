"""`clean`: finds and drops what this project made and no longer has."""

from collections.abc import Collection
from typing import NamedTuple

from etl_sql.engines.base import Drop, Engine, Stored
from etl_sql.errors import counted
from etl_sql.nodes import Model, Relation, Table, fold
from etl_sql.project.loader import Project
from etl_sql.runner.state import CANDIDATE_PREFIX, MACRO, State


class Leftover(NamedTuple):
    entry: Stored
    history_rows: int | None = None  # of a snapshot or an incremental table, which no build can bring back

    def __str__(self) -> str:
        kind = self.entry.type.split()[0].lower()
        loss = (
            ""
            if self.history_rows is None
            else f": its history of {counted(self.history_rows, 'row')} cannot be rebuilt"
        )
        return f"{kind} {self.entry.relation}{loss}"


def orphans(project: Project, state: State) -> list[Stored]:
    """The tables and views of models that were deleted, renamed, moved or switched off."""
    current = {state.stored_as(relation) for relation in project.linker.tables.values()}
    # A table that keeps no history drops its own rejects when it no longer has rules.
    tables = [node for node in project.graph.nodes.values() if isinstance(node, Table) and not node.keeps_rows]
    current |= {state.stored_as(node.rejects) for node in tables}
    return [
        entry
        for relation, entry in sorted(state.relations.items())
        if state.our_label(entry) and relation not in current and not relation.name.startswith(CANDIDATE_PREFIX)
    ]


def find_leftovers(project: Project, engine: Engine, everything: bool) -> list[Leftover]:
    state = State(engine, project.settings)
    entries = (
        [entry for _, entry in sorted(state.relations.items()) if state.our_label(entry)]
        if everything
        else orphans(project, state)
    )
    entries = [entry for entry in entries if not entry.relation.name.startswith(CANDIDATE_PREFIX)]
    views = [
        node for node in project.graph.nodes.values() if isinstance(node, Model) and node.is_view and not everything
    ]
    # A view that is behind its file may still call a macro that the file no longer does.
    in_use = {Relation(fold(view.schema), key) for view in views for key in view.query.macros}
    in_use |= {
        Relation(fold(view.schema), part.removeprefix(MACRO))
        for view in views
        if (record := state.record(view))
        for part in record.recipe
        if part.startswith(MACRO)
    }
    entries += [
        entry
        for relation, entry in sorted(state.functions.items())
        if state.our_label(entry) and relation not in in_use
    ]
    leftovers = []
    for entry in entries:
        label = state.our_label(entry)
        has_history = label is not None and label.materialized in ("incremental", "snapshot")
        leftovers.append(Leftover(entry, engine.count(entry.relation) if has_history else None))
    return leftovers


def drop_leftovers(project: Project, engine: Engine, agreed: Collection[Leftover], everything: bool) -> list[Leftover]:
    """The database was let go while the user was asked, so only what is still as they were told is dropped."""
    state = State(engine, project.settings)
    leftovers = [leftover for leftover in find_leftovers(project, engine, everything) if leftover in agreed]
    entries = [leftover.entry for leftover in leftovers] + state.candidates() * everything
    gone = state.keys() - project.graph.nodes.keys()
    forgetting = state.erasing() if everything else state.writing({}, gone) if gone else []
    engine.apply([*map(Drop, sorted(entries, key=lambda entry: entry.type != "VIEW")), *forgetting])
    return leftovers
