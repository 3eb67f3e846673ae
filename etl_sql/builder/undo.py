"""`build --undo`: has a build go on from the tables as they were before some runs, and publish them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from etl_sql.builder.candidates import REJECTS, WAITING, Candidate, candidate_of
from etl_sql.builder.destinations import DESTINATION, destination_recipe
from etl_sql.builder.jobs import Outcome
from etl_sql.builder.names import replaced_by
from etl_sql.builder.plan import Plan
from etl_sql.builder.rowsets import RowSet
from etl_sql.builder.run_log import read_log, run_number
from etl_sql.builder.state import RUNS, SCHEMA, STEPS, Record, State, waiting_of
from etl_sql.builder.undo_log import IS_ADDED, RUN, Earlier, last_forgotten, read_undo_log
from etl_sql.core.columns import fold
from etl_sql.core.endpoints import DatabaseDestination
from etl_sql.core.errors import FAILED, EtlError, counted
from etl_sql.core.nodes import Export, Table
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Engine, Merge, Replace, Stored
from etl_sql.project.loader import Project
from etl_sql.sql.quoting import literals

_Changes = Sequence[tuple[int, Earlier]]  # of one table, each with its run, the earliest first


class _Target(NamedTuple):
    """What one table is to be taken back to."""

    copy: Relation  # where it is put together
    label: str
    start: Relation  # the table itself, or the earliest whole copy of it
    changes: _Changes  # those that have to be taken back from `start`


class Undo:
    def __init__(self, project: Project, engine: Engine, stored: State, given: int | str) -> None:
        """Finds what has to be taken back, and changes nothing."""
        self._project = project
        self._engine = engine
        self._stored = stored
        self.run = _first_run(engine, stored, given)
        self.notes: list[str] = []
        self._targets: dict[str, dict[Relation, _Target]] = {}  # by node
        self._records: dict[str, Record | None] = {}
        log = read_undo_log(engine, stored, f"run >= {self.run}")
        changes: dict[Relation, list[tuple[int, Earlier]]] = {}  # by table, since a node's name may have changed
        for before in log:
            for earlier in before.tables:
                changes.setdefault(stored.stored_as(earlier.table), []).append((before.run, earlier))
        for before in reversed(log):
            if before.key in project.graph.makers:
                self._records[before.key] = before.record
        relations = dict(stored.relations)
        restored = {}
        for node in project.graph.nodes.values():
            if not isinstance(node, Table) or stored.stored_as(node.relation) not in changes:
                continue
            own = {table: changes.pop(stored.stored_as(table), []) for table in _tables_of(node)}
            self._targets[node.key] = dict(self._targets_of(node, own))
            restored[node.key] = _taken_back([run for run, _ in own[node.relation]])
            for table in _tables_of(node):
                if table == node.relation or _is_companion(stored, table):
                    relations.pop(stored.stored_as(table), None)
            for table, target in self._targets[node.key].items():
                relations[stored.stored_as(table)] = Stored(table, "TABLE", target.label, engine.name(target.copy))
        for table in (table for table in changes if stored.entry(table) and not _is_companion(stored, table)):
            self.notes.append(f"The project does not build {table} now, so that table stays as it is.")
        if not restored and not self.notes:
            self.notes.append(f"From run {self.run} on, no run has changed a table that keeps rows.")
        records = {key: record for key, record in {**stored.records, **self._records}.items() if record}
        self.state = stored._replace(relations=relations, records=records, restored=restored)

    def _targets_of(self, node: Table, changes: Mapping[Relation, _Changes]) -> Iterator[tuple[Relation, _Target]]:
        """Gives each of the node's tables that was there before the runs."""
        stored = self._stored
        for table, history in changes.items():
            entry = stored.entry(table)
            label = stored.label(*history[0][1].label) if history and history[0][1].label else entry and entry.comment
            is_own = bool(stored.our_label(entry)) if table == node.relation else _is_companion(stored, table)
            start = entry.relation if entry and entry.type == "TABLE" and (history or is_own) else None
            for at, (_, earlier) in enumerate(history):
                if earlier.form != "changes":
                    start = Relation(SCHEMA, earlier.kept) if earlier.kept else None
                    history = history[:at]
                    break
            needed = [Relation(SCHEMA, earlier.kept) for _, earlier in history if earlier.kept]
            if start and (lost := next((each for each in (start, *needed) if not stored.entry(each)), None)):
                raise EtlError(f"{table} cannot be taken back, since somebody has dropped {lost}.", exit_code=FAILED)
            if start and label:
                copy = candidate_of(table._replace(name=f"{SCHEMA}_restored_{table.name}"))
                yield table, _Target(copy, label, start, history)
            elif table == node.relation:
                return

    def restore(self) -> None:
        """Puts the tables together as they were, under other names."""
        for target in (target for targets in self._targets.values() for target in targets.values()):
            rows = RowSet.of(self._engine, target.start)
            if not target.changes:
                rows.save(target.copy)
            for _, alike in groupby(reversed(target.changes), lambda change: change[1][3:]):
                rows = self._before(rows, list(alike)).save(target.copy).rows

    def _before(self, after: RowSet, changes: _Changes) -> RowSet:
        """Returns the rows as they were before some changes, which are all kept in the same way."""
        earlier = changes[0][1]
        if not earlier.kept:
            return after.only(earlier.columns)
        runs = literals(run for run, _ in changes)
        kept = RowSet.of(self._engine, Relation(SCHEMA, earlier.kept)).where(f"{RUN} IN ({runs})")
        columns = kept.columns.only(earlier.columns)
        after = after.as_columns(columns)
        removed = kept.where(f"NOT {IS_ADDED}")
        if earlier.key:  # A key gets back the row that the first run to touch it found, if there was one.
            first = removed.with_keys_not_in(kept, earlier.key, f"other.{RUN} < one.{RUN}")
            return after.with_keys_not_in(kept, earlier.key).union(first)
        added = kept.where(IS_ADDED).as_columns(columns)
        rows = after.union(removed)
        # Counting twins is slow, so it is done only for the rows that have any.
        return rows.without_twins_in(added).union(rows.with_twins_in(added).minus(added))

    def outcomes(self, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """Returns the outcomes of the restored nodes, with candidates that replace the published tables whole."""
        revised = {}
        for key, targets in self._targets.items():
            outcome = outcomes[key]
            node = self._project.graph.makers[key]
            temporary = (*outcome.temporary, *(target.copy for target in targets.values()))
            if outcome.step.status not in ("failed", "skipped"):
                candidate = self._whole(node, outcome.candidate, targets)
                outcome = outcome._replace(candidate=candidate, record=outcome.record or self.state.records.get(key))
            revised[key] = outcome._replace(temporary=temporary)
        return revised

    def losses(self, built: Collection[str]) -> Iterator[str]:
        """Gives a note for each restored table that will have fewer rows, as it may not be the one that was wrong."""
        for node in (self._project.graph.makers[key] for key in self._targets if key in built):
            if self._stored.entry(node.relation):
                before = self._engine.count(self._stored.as_published(node.relation))
                if (lost := before - self._engine.count(candidate_of(node.relation))) > 0:
                    yield (
                        f"The undo leaves {node.name} with {counted(lost, 'row')} fewer than it had. If its inputs no "
                        "longer hold rows that were good, load those again, or take this back with --undo last."
                    )

    def _whole(self, node: Table, candidate: Candidate | None, targets: Mapping[Relation, _Target]) -> Candidate:
        engine = self._engine
        if candidate is None:
            for table, target in targets.items():
                engine.comment(Stored(target.copy, "TABLE", target.label))
                self._rename(target.copy, candidate_of(table))
            companions = tuple(table for table in targets if table != node.relation)
            candidate = Candidate(node, "table", self.state.version(node.relation) or "", companions)
        elif candidate.form == "changes":
            copy = targets[node.relation].copy
            changes = candidate_of(node.relation)
            label = self.state.label(node.materialized, candidate.version)
            engine.apply([Merge(copy, changes, replaced_by(engine, candidate), label, candidate.replaced_keys)])
            self._rename(copy, changes)
            candidate = candidate._replace(form="table", replaced_keys=None)
        dropped = tuple(table for table in _tables_of(node)[1:] if table not in candidate.companions)
        return candidate._replace(dropped=dropped, removes_rows=True, starts_afresh=True)

    def _rename(self, table: Relation, name: Relation) -> None:
        self._engine.apply([Replace(name, table, Stored(name, "TABLE", None))])

    def records(self) -> dict[str, Record]:
        """Returns the earlier records, which stand unless a step makes a new one."""
        return {key: record for key, record in self._records.items() if record}

    def exports_not_undone(self, plan: Plan) -> list[str]:
        """Returns the exports that the runs wrote, and that no build writes over."""
        where = f"run >= {self.run} AND kind = 'export' AND status = 'built'"
        names = dict.fromkeys(step["name"] for step in read_log(self._engine, self._stored, STEPS, where))
        return [name for name in names if not self._can_be_written_over(plan, f"export:{fold(name)}")]

    def _can_be_written_over(self, plan: Plan, key: str) -> bool:
        export = self._project.graph.nodes.get(key)
        if not isinstance(export, Export) or not (record := self._stored.record(export)):
            return False
        if record.recipe.get(DESTINATION) != destination_recipe(self._project, plan.recipes.files, export)[DESTINATION]:
            return False
        destination = export.destination()
        return not isinstance(destination, DatabaseDestination) or destination.mode == "replace"

    def left_behind(self, plan: Plan) -> list[str]:
        """Returns a note if the selection leaves out tables or exports that were made from the rows that go."""
        graph = self._project.graph
        below = graph.in_order(graph.downstream(self._targets) - plan.decisions.keys())
        names = [node.name for node in below if node.kind != "test" and not graph.is_view(node.key)]
        return (
            [f"These are not selected, and keep the old rows until they are built: {', '.join(names)}"] if names else []
        )


def _first_run(engine: Engine, state: State, given: int | str) -> int:
    """Returns the number of the run to undo, if all that it and later runs did is still kept."""
    if not engine.has_transactions:
        raise EtlError("--undo is not supported on Spark.", fix="To start a table again, use --full-refresh.")
    where = "published" if given == "last" else f"run = {run_number(given)}"
    found = read_log(engine, state, RUNS, where, limit=1)
    if not found and given != "last":  # The history holds only so many runs.
        found = [{"run": before.run} for before in read_undo_log(engine, state, where)]
    if not found:
        cause = "No run has published yet." if given == "last" else f"There is no run {given} in the history."
        raise EtlError(cause, fix="`etl-sql history` lists the runs.")
    first: int = found[0]["run"]
    # Format 1 kept nothing, and had no such column.
    older = [run["run"] for run in read_log(engine, state, RUNS, f"run >= {first}") if run["interrupted"] is None]
    lost = max(last_forgotten(engine, state), *older, 0)
    if older:
        cause = f"Run {first} cannot be undone: an earlier release of etl-sql ran it, and kept no rows for that."
        raise EtlError(cause, fix=f"Only the runs after {lost} can be.")
    if first <= lost:
        cause = f"Run {first} cannot be undone: the rows that it replaced are no longer kept."
        raise EtlError(
            cause, fix=f"Only the runs after {lost} can be. `undo` in project.yml says how long rows are kept."
        )
    return first


def _tables_of(node: Table) -> tuple[Relation, ...]:
    return node.relation, node.rejects, waiting_of(node)


def _is_companion(state: State, table: Relation) -> bool:
    """Tells whether a table holds rejects. A model may have the name that they would."""
    label = state.our_label(state.entry(table))
    return label is not None and label.materialized in (REJECTS, WAITING)


def _taken_back(runs: Sequence[int]) -> str:
    if len(runs) == 1:
        return f"took back run {runs[0]}"
    return f"took back {counted(len(runs), 'run')}, from {runs[0]} to {runs[-1]}"
