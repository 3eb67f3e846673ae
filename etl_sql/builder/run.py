"""Carries out a plan: builds what is out of date, tests it, publishes all of it or none, and then exports."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from etl_sql.builder import debts
from etl_sql.builder.candidates import Comment, candidate_of, replaced_keys_of
from etl_sql.builder.database import current_state
from etl_sql.builder.jobs import Outcome
from etl_sql.builder.ledger import Ledger, draw_up
from etl_sql.builder.plan import Plan, Request, make_plan
from etl_sql.builder.publish import discarding, publish, uninterrupted
from etl_sql.builder.results import Observer, Result
from etl_sql.builder.run_log import RunLog
from etl_sql.builder.state import CANDIDATE_PREFIX, KEEPING, SCHEMA, UNDO, UNPUBLISHED, Record, State, waiting_of
from etl_sql.builder.steps import Steps
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import fold
from etl_sql.core.errors import BUSY, EtlError
from etl_sql.core.hooks import Hook
from etl_sql.core.nodes import Export, Node, Table, Test
from etl_sql.core.queries import Relation, StepResult
from etl_sql.engines.base import Change, Engine, Replace, Run

if TYPE_CHECKING:
    from etl_sql.builder.undo import Undo


def execute(plan: Plan, engine: Engine, stored: State, observer: Observer, undo: "Undo | None" = None) -> Result:
    """Carries out the plan, and notes the run in the history. `stored` is what the database holds."""
    request = plan.request
    if request.read_only:
        return _Run(plan, engine, stored, observer).perform()
    log = RunLog(plan.recipes.project, engine, stored, request.command, request.own_options)
    if plan.has_work or undo:
        log.begin()
    run = _Run(plan, engine, log.state, observer, log, undo)
    try:
        result = run.perform()
    except KeyboardInterrupt:
        with uninterrupted():
            log.end(run.cut_short(None), is_interrupted=True)
        raise
    except EtlError as error:
        log.end(run.cut_short(str(error)))
        raise
    with uninterrupted():
        log.end(result)
    return result


class _Run:
    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        stored: State,
        observer: Observer,
        log: RunLog | None = None,
        undo: "Undo | None" = None,
    ) -> None:
        self._plan = plan
        self._log = log
        self._undo = undo
        self._held: Mapping[str, str] = {}  # by --partial: each node that stays as it is, and the failure that holds it
        self._engine = engine
        self._observer = observer
        self._project = plan.recipes.project
        self._workspace = Workspace(plan.recipes, engine, plan.request.common_options)
        self._workspace.tables.is_full_refresh = plan.request.full_refresh
        self._workspace.tables.command = plan.request.command
        self._statements: list[Run | Comment] = []  # of on-run-start, for the publish
        self._steps = Steps(self._workspace, plan, observer)
        self._tables = [node for node in plan.nodes if isinstance(node, Table)]
        self._result = Result()
        self._state: State | None = stored  # None once it has been written to

    def perform(self) -> Result:
        nodes = self._plan.nodes
        work = [node for node in nodes if not isinstance(node, Export)]
        exports = [node for node in nodes if isinstance(node, Export)]
        self._create_schemas()
        if any(query.late for node in self._project.graph.nodes.values() for query in node.queries) or any(
            table.extras for table in self._tables
        ):
            self._stored().functions()  # Templates need the list, and no worker may use this thread's connection.
        with self._workspace:
            if not self._plan.request.is_tested:
                self._statements = self._project_hooks(self._project.start_hooks, None)
            if self._undo:
                self._undo.restore()
            self._take(work, self._plan.request.threads)
            if self._plan.request.read_only:
                return self._result
            if self._undo:
                self._take_in_restored_tables(self._undo)
            ledger = self._hold_back() if self._plan.request.partial else self._settle_debts()
            is_published = ledger is not None and self._publish(work, ledger)
            if not self._result.ok:
                self._keep_candidates(self._held if is_published else self._steps.outcomes)
            self._export(exports, ledger if is_published and not self._result.error else None)
            if is_published:
                self._report_what_stays()
        return self._result

    def cut_short(self, error: str | None) -> Result:
        """Returns the result of a run that did not get to its end."""
        steps = self._steps.so_far()
        return Result(ok=False, published=self._result.published, error=error, steps=steps)

    def _project_hooks(self, hooks: Sequence[Hook], results: Mapping[str, StepResult] | None) -> list[Run | Comment]:
        if not hooks:
            return []
        from etl_sql.builder.hooks import run_project_hooks

        return run_project_hooks(self._workspace, hooks, results, self._plan.request.read_only or not self._tables)

    def _take(self, nodes: Sequence[Node], threads: int, obstacle: str | None = None) -> None:
        steps = self._steps.run(nodes, threads, obstacle)
        self._result.steps += steps
        if any(step.status == "failed" for step in steps):
            self._result.ok = False

    def _create_schemas(self) -> None:
        schemas = {table.schema for table in self._tables if not table.is_ephemeral}
        schemas.update(node.failures.schema for node in self._plan.nodes if isinstance(node, Test) and node.failures)
        if any(table.keeps_rows and table.has_rejects for table in self._tables):
            schemas.add(SCHEMA)  # for the rejects that are waiting
        spelling = str if self._engine.minds_case else fold
        existing = {spelling(entry.relation.schema) for entry in self._stored().relations.values()}
        for schema in sorted(schemas):
            if spelling(schema) not in existing:
                self._engine.create_schema(schema)

    def _take_in_restored_tables(self, undo: "Undo") -> None:
        """From here on, the restored tables are candidates like any other, and the state is the stored one."""
        for key, outcome in undo.outcomes(self._steps.outcomes).items():
            self._steps.outcomes[key] = outcome
            if outcome.candidate:
                self._workspace.candidates[key] = outcome.candidate
        self._workspace.state = self._workspace.tables.state = self._stored()
        for note in undo.losses(self._workspace.candidates) if self._result.ok else ():
            self._observer.notice(note)

    def _settle_debts(self) -> Ledger | None:
        """Returns what the publish will owe to exports, or None if there is to be no publish."""
        if not self._result.ok:
            return None
        ledger = draw_up(self._plan, self._workspace, self._steps.contents)
        for export in ledger.at_risk:
            if refusal := self._send_what_is_owed(export):
                self._stop(refusal)
                return None
        return ledger

    def _hold_back(self) -> Ledger:
        """Is like `_settle_debts`, but leaves out of the publish only what a failure or a debt is in the way of."""
        from etl_sql.builder.partial import Holding

        holding = Holding(self._plan, self._workspace, self._steps)
        self._held = holding.held
        sent: set[str] = set()
        while True:
            ledger = draw_up(self._plan, self._workspace, self._steps.contents, self._held)
            export = next((export for export in ledger.at_risk if export.key not in sent), None)
            if export is None:
                break
            sent.add(export.key)
            if refusal := self._send_what_is_owed(export):
                self._result.ok = False
                self._observer.notice(self._project.settings.secrets.redact(refusal))
                tables = self._project.graph.read_by(export) & self._workspace.candidates.keys()
                holding.hold([export.key, *tables], f"the export {export.name}")
                holding.settle()
        self._steps.obstacles |= {key: f"held back by {failure}" for key, failure in self._held.items()}
        return ledger

    def _report_what_stays(self) -> None:
        """Names what --partial has held back, and what --undo could not take back."""
        graph = self._project.graph
        for node in graph.in_order(self._held.keys() & self._steps.outcomes.keys()):
            outcome = self._steps.outcomes[node.key]
            if node.kind != "test" and outcome.step.status != "failed":
                outcome.step.held_by = self._held[node.key]
            if node.kind != "test" and (outcome.candidate or outcome.step.status != "unchanged"):
                self._result.held_back.append(f"export {node.name}" if isinstance(node, Export) else node.name)
        if self._undo:
            self._result.not_undone = self._undo.exports_not_undone(self._plan)

    def _send_what_is_owed(self, export: Export) -> str | None:
        """Sends a batch that is about to be replaced, if an earlier build was to. Otherwise returns why not."""
        owed = debts.owed_to(self._project, self._stored(), export).values()
        # What `run` has published may be a draft, and what is being undone is wrong. The user has to say so.
        may_send = all(debt.is_due and debt.table == export.reads[0] for debt in owed) and not self._undo
        if may_send and export.key in self._plan.decisions and self._send(export):
            return None
        return str(debts.refusal(export, owed, self._plan.request.common_options))

    def _send(self, export: Export) -> bool:
        """Writes one export from its published table, and tells whether that succeeded."""
        # The batch has passed its tests, and the tests as they are written now may be for the next one.
        request = Request("export", ["export"], [export.key], is_tested=True)
        stored = self._stored()
        result = _Run(make_plan(self._project, stored, request), self._engine, stored, Observer()).perform()
        self._state = None
        for step in result.steps:
            step.reason = "its last batch was not sent"
            self._observer.finished(step)
        self._result.steps += result.steps
        return result.ok

    def _publish(self, work: Sequence[Node], ledger: Ledger) -> bool:
        """Tells whether the publish has taken place, or had nothing to do."""
        state = self._stored()
        outcomes = self._steps.outcomes
        going = [node for node in work if node.key in outcomes and node.key not in self._held]
        records = (self._undo.records() if self._undo else {}) | self._records(going) | ledger.records
        doomed = [table for outcome in outcomes.values() for table in outcome.temporary]
        forget = list(ledger.forgotten)
        if self._tables:  # What an earlier command left unpublished has now been used, or is of no use.
            doomed += [entry.relation for entry in state.candidates()]
            forget += state.keys_under(UNPUBLISHED)
        if not records and (not doomed or self._held):
            return True
        kept = [table for outcome in outcomes.values() for table in (*_tables_left_by(outcome), *outcome.in_use)]
        statements = [*self._statements, *(each for node in going for each in outcomes[node.key].statements)]
        # A view that is made again from the same definition changes no table.
        changes_tables = any(each.form != "view" or each.removes_rows for each in self._workspace.candidates.values())
        try:
            steps = ((key, outcome.step) for key, outcome in outcomes.items())
            results = {key: StepResult(step.status, step.rows, step.seconds, step.message) for key, step in steps}
            statements += self._project_hooks(self._project.end_hooks, results)
            entries = [*state.writing(records, forget), *self._log_entries(records, changes_tables)]
            kept += [change.new for change in entries if isinstance(change, Replace)]
            with uninterrupted():
                publish(self._workspace, discarding(state, doomed, kept), entries, statements)
                self._state = None
                if changes_tables:
                    self._result.published = True
                    self._observer.published()
        except EtlError as error:
            if error.exit_code == BUSY:
                raise
            self._stop(f"Could not publish: {error}".replace(CANDIDATE_PREFIX, ""))
            return False
        try:
            for statement in (each for each in statements if isinstance(each, Run) and each.turn == "afterwards"):
                statement.apply(self._engine)
        except EtlError as error:
            self._stop(f"The tables were published, and then a hook failed: {error}")
        return True

    def _log_entries(self, records: Mapping[str, Record], changes_tables: bool) -> list[Change]:
        """Returns what the publish writes for the history and for --undo."""
        if not (self._log and self._engine.has_transactions):
            return []
        changes = self._log.publishing() if changes_tables else []
        state = self._workspace.state
        if state.entry(UNDO) or any(node.keeps_rows or state.materialized(node) in KEEPING for node in self._tables):
            from etl_sql.builder.undo_log import keep_for_undo

            is_recorded = changes_tables or self._log.is_kept(self._result)
            changes += keep_for_undo(self._workspace, records, self._log.number, is_recorded)
        return changes

    def _keep_candidates(self, keys: Collection[str]) -> None:
        """Keeps what these nodes built, for `show --unpublished` and the next command. Older tries would mislead."""
        if not self._tables:
            return
        outcomes = {key: outcome for key, outcome in self._steps.outcomes.items() if key in keys}
        kept = [table for outcome in outcomes.values() for table in _tables_left_by(outcome)]
        doomed = [table for outcome in outcomes.values() for table in (*outcome.temporary, *outcome.in_use)]
        for node in self._tables:
            doomed += [*map(candidate_of, (*node.outputs.values(), waiting_of(node))), replaced_keys_of(node)]
        records = {
            UNPUBLISHED + key: outcome.record
            for key, outcome in outcomes.items()
            if outcome.candidate and outcome.record
        }
        with suppress(EtlError):
            self._state = None
            state = self._stored()
            drops = discarding(state, filter(state.entry, doomed), kept)
            self._engine.apply([*drops, *state.writing(records, state.keys_under(UNPUBLISHED))])
            self._state = None

    def _export(self, exports: Sequence[Export], ledger: Ledger | None) -> None:
        """With no ledger, the publish has not taken place and the exports are skipped."""
        self._steps.excused |= ledger.excused if ledger else {}
        held_back = "nothing was published" if self._tables else "a test failed"
        self._take(exports, 1, None if ledger else held_back)
        if records := self._records(exports):
            # Without its record an export is only written again, and then an append finds its rows already there.
            with suppress(EtlError):
                state = self._stored()
                sent = (export for export in exports if export.record_key in records)
                cleared = [key for export in sent for key in debts.owed_to(self._project, state, export)]
                self._engine.apply(state.writing(records, cleared))

    def _records(self, nodes: Sequence[Node]) -> dict[str, Record]:
        outcomes = self._steps.outcomes
        return {
            node.record_key: record for node in nodes if node.key in outcomes and (record := outcomes[node.key].record)
        }

    def _stored(self) -> State:
        """Returns the state as it is in the database now."""
        if self._state is None:
            self._state = current_state(self._project, self._engine)
        return self._state

    def _stop(self, message: str) -> None:
        self._result.ok = False
        self._result.error = self._project.settings.secrets.redact(message)


def _tables_left_by(outcome: Outcome) -> list[Relation]:
    candidate = outcome.candidate or outcome.evidence
    return candidate.tables if candidate else []
