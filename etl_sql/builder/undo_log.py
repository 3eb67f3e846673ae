"""Keeps what each publish changes in the tables that keep their rows, so that `build --undo` can take it back.

The table `_etl_sql.undo` has a row for each run and node, which says what the node's record and tables were before. The
rows themselves are in tables beside it.
"""

import datetime
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from etl_sql.builder.candidates import REJECTS, WAITING, Candidate, candidate_of
from etl_sql.builder.names import replaced_by
from etl_sql.builder.rowsets import RowSet
from etl_sql.builder.state import ALWAYS_REFRESHED, KEEPING, KEPT, SCHEMA, UNDO, Label, Record, State, waiting_of
from etl_sql.builder.workspace import Workspace
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Table
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Change, Drop, Engine, Replace, Stored
from etl_sql.sql.quoting import identifier, literal, literals

RUN, IS_ADDED = "_etl_sql_run", "_etl_sql_is_added"  # the columns that a table of changed rows has besides
_FORGOTTEN = ""  # the node of the row which says that its run, and all before it, can no longer be undone


class Earlier(NamedTuple):
    """What one table was before a run."""

    table: Relation
    # absent: not there, or plain. whole: `kept` is a copy. changes: `kept` has the rows that went and those that came.
    form: Literal["absent", "whole", "changes"]
    label: Sequence[str] = ()  # its `materialized` and its version
    kept: str | None = None  # a table's name in our schema; None if no row changed
    columns: Sequence[str] = ()  # of changes: the table's, without any that the run added
    key: Sequence[str] = ()  # of changes: if there is one, only this is kept of a row that came


class Before(NamedTuple):
    """What one node was before a run."""

    run: int
    key: str
    record: Record | None
    tables: Sequence[Earlier]
    made_at: datetime.datetime


def read_undo_log(engine: Engine, state: State, where: str) -> list[Before]:
    """Returns the entries that meet a condition, the earliest first."""
    found = []
    for run, key, text, made_at in _select(
        engine, state, "run, node, before, made_at", f"node <> {literal(_FORGOTTEN)} AND {where}"
    ):
        record, tables = json.loads(text)
        earlier = [Earlier(Relation(*table), *rest) for table, *rest in tables]
        found.append(Before(run, key, record and Record(*record), earlier, made_at))
    return sorted(found, key=lambda before: before.run)


def last_forgotten(engine: Engine, state: State) -> int:
    """Returns the last run whose changes are no longer kept, or 0."""
    return int(max((run for (run,) in _select(engine, state, "run", f"node = {literal(_FORGOTTEN)}")), default=0))


def forgetting(engine: Engine, state: State, last: int) -> list[Change]:
    """Returns the changes that drop all that is kept of a run and of those before it."""
    changes: list[Change] = []
    expired = (earlier for before in read_undo_log(engine, state, f"run <= {last}") for earlier in before.tables)
    for name, form in {(earlier.kept, earlier.form) for earlier in expired}:
        if name and (entry := state.entry(Relation(SCHEMA, name))):
            is_in_use = form == "changes" and not RowSet.of(engine, entry.relation).where(f"{RUN} > {last}").is_empty()
            edit = state.edit(UNDO, delete_where=f"{RUN} <= {last}")._replace(table=entry.relation, is_there=True)
            changes.append(edit if is_in_use else Drop(entry))
    marker = (last, state.owner, _FORGOTTEN, None, None)
    return [*changes, state.edit(UNDO, [marker], f"owner = {literal(state.owner)} AND run <= {last}")]


def forgetting_tables(engine: Engine, state: State, tables: Collection[Relation]) -> list[Change]:
    """Returns the changes that drop all that is kept of these tables."""
    gone = set(map(state.stored_as, tables))
    entries = read_undo_log(engine, state, "true")
    keys = {each.key for each in entries if any(state.stored_as(earlier.table) in gone for earlier in each.tables)}
    kept = {
        earlier.kept
        for each in entries
        for earlier in each.tables
        if earlier.kept and state.stored_as(earlier.table) in gone
    }
    drops = [Drop(entry) for name in kept if (entry := state.entry(Relation(SCHEMA, name)))]
    rows = []
    for each in (each for each in entries if each.key in keys):
        if others := [earlier for earlier in each.tables if state.stored_as(earlier.table) not in gone]:
            rows.append(
                (each.run, state.owner, each.key, each.made_at.isoformat(" "), json.dumps([each.record, others]))
            )
    where = f"owner = {literal(state.owner)} AND node IN ({literals(keys)})"
    return [*drops, state.edit(UNDO, rows, where)] if keys else []


def kept_for_undo(state: State) -> list[Stored]:
    labelled = ((entry, state.our_label(entry)) for entry in state.relations.values())
    return [entry for entry, label in labelled if label and label.materialized == KEPT]


def keep_for_undo(workspace: Workspace, records: Mapping[str, Record], run: int, is_recorded: bool) -> list[Change]:
    """Copies the rows that a publish will change. Returns the changes that enter them, for the same transaction."""
    engine = workspace.engine
    state = workspace.state
    retention = workspace.project.settings.undo
    nodes = [
        node
        for key, node in workspace.project.graph.makers.items()
        if key == node.key and key in records and _has_history(state, node)
        if key in workspace.candidates or records[key] != state.records.get(key)
    ]
    if retention is None:
        return forgetting(engine, state, run) if nodes else []
    if not is_recorded:  # Its number will be given to the next run, so what it did counts as the end of the last one.
        run -= 1
        entered = {before.key for before in read_undo_log(engine, state, f"run = {run}")}
        nodes = [node for node in nodes if node.key not in entered]
    keeper = _Keeper(workspace, run)
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    rows = []
    for node in nodes:
        candidate = workspace.candidates.get(node.key)
        before = [state.records.get(node.key), list(keeper.keep(candidate)) if candidate else []]
        rows.append((run, state.owner, node.key, now.isoformat(" "), json.dumps(before)))
    is_entry = f"node <> {literal(_FORGOTTEN)}"
    times = dict(_select(engine, state, "DISTINCT run, made_at", is_entry))
    # An entry that ends in an empty list of tables has only a record, and does not count among the last runs.
    counted = {each for (each,) in _select(engine, state, "DISTINCT run", f"{is_entry} AND before NOT LIKE '%, []]'")}
    counted.update(run for node in nodes if node.key in workspace.candidates)
    oldest = min(sorted(counted, reverse=True)[: retention.runs], default=run + 1)
    expired = [
        each for each, at in times.items() if each < oldest and (now - at).total_seconds() > retention.days * 86400
    ]
    changes = [*keeper.changes, *(forgetting(engine, state, max(expired)) if expired else [])]
    return [*changes, state.edit(UNDO, rows)] if rows else changes


def _has_history(state: State, node: Table) -> bool:
    """Tells whether the table has, or is to have, rows that no build can bring back."""
    if node.history.is_always_refreshed and state.records.get(node.key):
        return not state.records[node.key].facts.get(ALWAYS_REFRESHED)
    return node.keeps_rows or state.materialized(node) in KEEPING


def _select(engine: Engine, state: State, values: str, where: str) -> list[tuple[Any, ...]]:
    if not state.entry(UNDO):
        return []
    return engine.execute(f"SELECT {values} FROM {engine.name(UNDO)} WHERE owner = {literal(state.owner)} AND {where}")


class _Keeper:
    """Copies the rows of one publish."""

    def __init__(self, workspace: Workspace, run: int) -> None:
        self.changes: list[Change] = []  # which give the new tables their names
        self._engine = workspace.engine
        self._state = workspace.state
        self._is_dbt = workspace.project.settings.is_dbt
        self._run = run

    def keep(self, candidate: Candidate) -> Iterator[Earlier]:
        """Gives what each of the tables was that a candidate changes."""
        node = candidate.node
        has_rows_to_keep = self._has_rows_to_keep(candidate)
        for table, kind in {node.relation: node.materialized, node.rejects: REJECTS, waiting_of(node): WAITING}.items():
            entry = self._state.entry(table)
            theirs = Label.of(entry)
            is_replaced = candidate_of(table) in candidate.tables
            is_adopted = is_replaced and not theirs
            is_ours = table == node.relation or is_adopted or (theirs and theirs.materialized == kind)
            if not (entry and has_rows_to_keep and is_ours):
                if is_replaced or table == node.relation:
                    yield Earlier(table, "absent")
            elif is_replaced or table in (node.relation, *candidate.dropped):
                earlier = self._differences(candidate, table) if is_replaced else None
                yield (earlier or self._whole(table))._replace(label=theirs[1:] if theirs else (kind, "adopted"))

    def _has_rows_to_keep(self, candidate: Candidate) -> bool:
        entry = self._state.entry(candidate.node.relation)
        label = Label.of(entry)
        if not entry or entry.type != "TABLE":
            return False
        # Under dbt, an incremental model goes on from the table that it used to be.
        return not label or label.materialized in KEEPING or (self._is_dbt and not candidate.starts_afresh)

    def _whole(self, table: Relation) -> Earlier:
        name = f"undo.{table}.{self._run}"
        self._create(name, f"SELECT * FROM {self._engine.name(self._state.as_published(table))}")
        return Earlier(table, "whole", kept=name)

    def _differences(self, candidate: Candidate, table: Relation) -> Earlier | None:
        """Keeps the rows that go and those that come, unless all of them are written anew."""
        engine = self._engine
        node = candidate.node
        stored = self._state.as_published(table)
        old = RowSet.of(engine, stored)
        new = RowSet.of(engine, candidate_of(table))
        declared = list(engine.declared_columns(old.sql).items())
        if candidate.starts_afresh or list(engine.declared_columns(new.sql).items())[: len(declared)] != declared:
            return None
        new = new.only(old.columns)
        key: Sequence[str] = ()
        if candidate.form == "changes" and table == node.relation:
            condition = replaced_by(engine, candidate)
            removed = condition and f"SELECT * FROM {engine.name(stored)} AS old WHERE {condition}"
            is_unique = not (node.is_snapshot or node.key_may_repeat or node.history.allows_null_keys)
            if is_unique and all(part in old.columns for part in node.unique_key):
                key = [old.columns.real_name(part) for part in node.unique_key]
            added = new.only(key) if key else new
        else:
            removed = old.minus(new).sql
            added = new.minus(old)
        name = f"undo.{table}.{digest(self._state.owner, declared)[:8]}"
        name = self._state.as_published(Relation(SCHEMA, name)).name
        log = self._log(name, old)
        with engine.transaction():
            count = self._insert(log, list(added.columns), added.sql, is_added=True)
            count += self._insert(log, list(old.columns), removed, is_added=False) if removed else 0
        if log != Relation(SCHEMA, name) and not count:
            self.changes[-1] = Drop(Stored(log, "TABLE", None))
        return Earlier(table, "changes", (), name if count else None, list(old.columns), key)

    def _log(self, name: str, old: RowSet) -> Relation:
        """Returns the table for the changed rows. Rows count only once their run has an entry."""
        if self._state.entry(Relation(SCHEMA, name)):
            return Relation(SCHEMA, name)
        more = f"{self._engine.cast('NULL', 'BIGINT')} AS {RUN}, true AS {IS_ADDED}"
        return self._create(name, f"SELECT *, {more} FROM ({old.sql}) AS old LIMIT 0")

    def _create(self, name: str, select: str) -> Relation:
        table = Relation(SCHEMA, name)
        self._engine.create_table(candidate_of(table), select)
        self._engine.comment(Stored(candidate_of(table), "TABLE", self._state.label(KEPT, "rows")))
        self.changes.append(Replace(table, candidate_of(table), self._state.entry(table)))
        return candidate_of(table)

    def _insert(self, log: Relation, columns: Sequence[str], select: str, is_added: bool) -> int:
        into = f"{self._engine.name(log)} ({', '.join(map(identifier, columns))}, {RUN}, {IS_ADDED})"
        return int(
            self._engine.execute(f"INSERT INTO {into} SELECT *, {self._run}, {is_added} FROM ({select}) AS kept")[0][0]
        )
