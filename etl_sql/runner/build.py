"""One command's work: build what is out of date, test it, publish all of it or none, then export."""

import datetime
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from etl_sql.engines.base import Drop, Engine
from etl_sql.errors import BUSY, EtlError, Problems
from etl_sql.nodes import Export, Node, Rejects, Source, Table, Test, UnitTest, fold
from etl_sql.project.loader import Project
from etl_sql.runner.cleaning import orphans
from etl_sql.runner.exports import appends_batches, unsafe_destinations
from etl_sql.runner.history import require_no_loss
from etl_sql.runner.journal import record_run
from etl_sql.runner.plan import Planner, outdated, redefined_views
from etl_sql.runner.publish import publish, require_ownership, uninterrupted
from etl_sql.runner.results import Observer, Result, Step
from etl_sql.runner.schedule import run_in_order
from etl_sql.runner.selection import choose
from etl_sql.runner.state import CANDIDATE_PREFIX, UNPUBLISHED, UNSENT, Record, State, candidate_of
from etl_sql.runner.steps import Steps
from etl_sql.runner.workspace import Workspace


class Request(NamedTuple):
    command: str
    kinds: Collection[str]
    select: Sequence[str]
    exclude: Sequence[str]
    full_refresh: bool
    adopt: tuple[str, ...]
    threads: int
    show_command: str  # `etl-sql show` with this command's project, target and variables

    @property
    def read_only(self) -> bool:
        """`test`: every test really runs, on the published tables."""
        return self.command == "test"


class Build:
    def __init__(self, project: Project, engine: Engine, request: Request, observer: Observer) -> None:
        self._project, self._engine, self._request, self._observer = project, engine, request, observer
        self._graph, self._state = project.graph, State(engine, project.settings)
        redefined = partial(redefined_views, project, self._state)
        self._selection = choose(self._graph, request.kinds, request.select, request.exclude, redefined)

    def run(self) -> Result:
        started, nodes = datetime.datetime.now(datetime.UTC), self._graph.in_order(self._selection.keys)
        # Exports go in the order in which they are listed, since one table may refer to another.
        exports = sorted((node for node in nodes if isinstance(node, Export)), key=lambda node: node.position)
        work = sorted(
            (node for node in nodes if not isinstance(node, Export)), key=lambda node: not isinstance(node, UnitTest)
        )
        self._prepare(work, exports)
        self._observer.planned([node.name for node in nodes if not isinstance(node, Rejects)])
        result = Result(leftovers=[str(entry.relation) for entry in orphans(self._project, self._state)])
        if work and (unsent := [export for export in exports if self._state.is_unsent(export, self._table_of(export))]):
            result.steps += self._send_before_replacing(unsent)
        steps = self._run(work, self._request.threads, result)
        if not self._request.read_only and work:
            (self._publish if result.ok else self._keep_candidates)(steps, result)
        if exports:
            self._export(exports, result)
        if not self._request.read_only:
            record_run(self._engine, self._state, self._request.command, started, result)
        return result

    def passes_disproved(self, result: Result) -> set[str]:
        """The tests that failed though they are on record as passing, as when a table was edited by hand."""
        return {f"test:{fold(step.name)}" for step in result.steps if step.status != "passed"} & self._state.keys()

    def _prepare(self, work: Sequence[Node], exports: Sequence[Export]) -> None:
        """Whatever would stop the command is found before any work is done."""
        problems = Problems()
        for source in (node for node in work if isinstance(node, Source)):
            with problems.gathering():
                source.endpoint()
        usable = []
        for export in exports:
            with problems.gathering():
                export.destination()
                usable.append(export)
        refused: list[tuple[Node, EtlError]] = [*unsafe_destinations(self._project, usable)]
        if not self._engine.has_macros:
            from etl_sql.runner.dialects import untranslatable

            refused += untranslatable(self._project, work)
        for _, error in refused:
            problems.include(error)
        require_ownership(self._project, self._state, work, self._request.adopt, problems)
        for table in (node for node in work if isinstance(node, Table)):
            is_refreshed = self._request.full_refresh and table.key in self._selection.asked
            require_no_loss(self._state, table, is_refreshed, problems)
        problems.raise_any()
        existing = {relation.schema for relation in self._state.relations}
        for schema in sorted({node.schema for node in work if isinstance(node, Table)}):
            if fold(schema) not in existing:
                self._engine.create_schema(schema)

    def _run(self, nodes: Sequence[Node], threads: int, result: Result) -> Steps:
        request, keys = self._request, {node.key for node in nodes}
        workspace = Workspace(self._project, self._engine, self._state)
        is_forced = request.full_refresh or request.command == "export"
        planner = Planner(self._project, self._state, self._selection.asked if is_forced else (), request.full_refresh)
        tested = {key for node in nodes if isinstance(node, Test) for key in self._graph.read_by(node)}
        units = [node.key for node in nodes if isinstance(node, UnitTest)]
        steps = Steps(
            workspace,
            planner,
            self._observer,
            implied=self._selection.implied,
            behind=set() if request.read_only else outdated(self._project, self._state, tested - keys),
            read_only=request.read_only,
            show_command=request.show_command,
        )
        if not result.ok:
            steps.hold_back("nothing was published")
        # Unit tests come first, so that a wrong model is not built.
        inputs = {
            node.key: sorted(self._graph.read_by(node) & keys) or ([] if node.key in units else units) for node in nodes
        }
        with workspace:
            run_in_order(inputs, steps.begin, steps.finish, threads, workspace.interrupt)
        result.steps += [steps.done[node.key] for node in nodes if node.key in steps.done]
        result.ok = result.ok and all(step.status != "failed" for step in result.steps)
        return steps

    def _publish(self, steps: Steps, result: Result) -> None:
        records = steps.records()
        if not records and not self._state.candidates():
            return
        try:
            with uninterrupted():
                publish(steps.workspace, self._engine, records)
                if steps.workspace.pending:
                    result.published = True
                    self._observer.published()
        except EtlError as error:
            if error.exit_code == BUSY:
                raise
            message = f"Could not publish: {error}".replace(CANDIDATE_PREFIX, "")
            result.ok, result.error = False, self._project.settings.secrets.redact(message)

    def _keep_candidates(self, steps: Steps, _: Result) -> None:
        """What this command built stays, for `show --unpublished` and the next command. Older tries would mislead."""
        pending = steps.workspace.pending
        wanted = {key for key in pending if not self._graph.is_view(key)} | steps.to_look_at
        tables = [node for node in self._graph.in_order(self._selection.keys - wanted) if isinstance(node, Table)]
        with suppress(EtlError):
            now, records = State(self._engine, self._project.settings), steps.records()
            drops = [Drop(entry) for node in tables if (entry := now.entry(candidate_of(node.relation)))]
            self._engine.apply([*drops, *now.writing({UNPUBLISHED + key: records[key] for key in pending})])

    def _export(self, exports: Sequence[Export], result: Result) -> None:
        if result.published:
            self._state = State(self._engine, self._project.settings)
        steps = self._run(exports, 1, result)
        records = steps.records()
        sent = [UNSENT + key for key in records]
        for export in exports:
            if steps.done[export.key].status == "failed" and appends_batches(self._project, export):
                records[UNSENT + export.key] = Record(
                    self._state.version(self._table_of(export).relation) or "", {}, {}
                )
        if records:
            # Without its record an export is only written again, which does no harm.
            with suppress(EtlError):
                self._engine.apply(self._state.writing(records, forget=sent))

    def _send_before_replacing(self, exports: Sequence[Export]) -> list[Step]:
        """The batch itself may be what the destination refuses, so a failure here must not stop its replacement."""
        observer, self._observer, early = self._observer, Observer(), Result()
        self._export(exports, early)
        self._observer, self._state = observer, State(self._engine, self._project.settings)
        for step in early.steps:
            step.reason = "its last batch was not sent"
            if step.status == "failed":
                step.status = "warned"
                step.note("That batch is lost if this build replaces its table.")
            observer.finished(step)
        return early.steps

    def _table_of(self, export: Export) -> Table:
        table = self._graph.nodes[export.inputs[0]]
        assert isinstance(table, Table)
        return table
