"""Carries out a plan: builds what is out of date, tests it, publishes all of it or none, and then exports."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from etl_sql.builder import debts
from etl_sql.builder.candidates import Comment, candidate_of, replaced_keys_of
from etl_sql.builder.database import current_state
from etl_sql.builder.ledger import Ledger, draw_up
from etl_sql.builder.plan import Plan, Request, make_plan
from etl_sql.builder.publish import discarding, publish, uninterrupted
from etl_sql.builder.results import Observer, Result
from etl_sql.builder.run_log import RunLog
from etl_sql.builder.state import CANDIDATE_PREFIX, SCHEMA, UNPUBLISHED, Record, State, waiting_of
from etl_sql.builder.steps import Steps
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import fold
from etl_sql.core.errors import BUSY, EtlError
from etl_sql.core.hooks import Hook
from etl_sql.core.nodes import Export, Node, Table, Test
from etl_sql.core.queries import StepResult
from etl_sql.engines.base import Engine, Run


def execute(plan: Plan, engine: Engine, stored: State, observer: Observer) -> Result:
    """Carries out the plan, and notes the run in the history. `stored` is what the database holds."""
    request = plan.request
    if request.read_only:
        return _Run(plan, engine, stored, observer).perform()
    log = RunLog(plan.recipes.project, engine, stored, request.command, request.own_options)
    if plan.has_work:
        log.begin()
    run = _Run(plan, engine, log.state, observer, log)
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
        self, plan: Plan, engine: Engine, stored: State, observer: Observer, log: RunLog | None = None
    ) -> None:
        self._plan = plan
        self._log = log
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
            self._take(work, self._plan.request.threads)
            if self._plan.request.read_only:
                return self._result
            ledger = Ledger()
            if self._result.ok:
                ledger = draw_up(self._plan, self._workspace, self._steps.contents)
                self._send_what_is_owed(ledger.at_risk)
            if self._result.ok:
                self._publish(work, ledger)
            if not self._result.ok:
                self._keep_candidates()
            self._export(exports, ledger)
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
        existing = {relation.schema for relation in self._stored().relations}
        for schema in sorted(schemas):
            if fold(schema) not in existing:
                self._engine.create_schema(schema)

    def _send_what_is_owed(self, exports: Sequence[Export]) -> None:
        """Sends each batch that is about to be replaced, if an earlier build was to. Otherwise the command stops."""
        for export in exports:
            owed = debts.owed_to(self._project, self._stored(), export).values()
            # What `run` has published may be a draft, so that is sent only when the user says so.
            may_send = all(debt.is_due and debt.table == export.reads[0] for debt in owed)
            if not (may_send and export.key in self._plan.decisions and self._send(export)):
                self._stop(str(debts.refusal(export, owed, self._plan.request.common_options)))
                return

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

    def _publish(self, work: Sequence[Node], ledger: Ledger) -> None:
        state = self._stored()
        candidates = self._workspace.candidates
        records = self._records(work) | ledger.records
        doomed = [table for outcome in self._steps.outcomes.values() for table in outcome.temporary]
        forget = list(ledger.forgotten)
        if self._tables:  # What an earlier command left unpublished has now been used, or is of no use.
            doomed += [entry.relation for entry in state.candidates()]
            forget += state.keys_under(UNPUBLISHED)
        if not records and not doomed:
            return
        kept = [table for candidate in candidates.values() for table in candidate.tables]
        drops = discarding(
            state, doomed, [*kept, *(table for each in self._steps.outcomes.values() for table in each.in_use)]
        )
        outcomes = (self._steps.outcomes[node.key] for node in work if node.key in self._steps.outcomes)
        statements = [*self._statements, *(each for outcome in outcomes for each in outcome.statements)]
        try:
            steps = ((key, outcome.step) for key, outcome in self._steps.outcomes.items())
            results = {key: StepResult(step.status, step.rows, step.seconds, step.message) for key, step in steps}
            statements += self._project_hooks(self._project.end_hooks, results)
            # A view that is made again from the same definition changes no table.
            changes_tables = any(each.form != "view" or each.removes_rows for each in candidates.values())
            entry = self._log.publishing() if self._log and changes_tables else []
            with uninterrupted():
                publish(self._workspace, drops, [*state.writing(records, forget), *entry], statements)
                self._state = None
                if changes_tables:
                    self._result.published = True
                    self._observer.published()
        except EtlError as error:
            if error.exit_code == BUSY:
                raise
            self._stop(f"Could not publish: {error}".replace(CANDIDATE_PREFIX, ""))
            return
        try:
            for statement in (each for each in statements if isinstance(each, Run) and each.turn == "afterwards"):
                statement.apply(self._engine)
        except EtlError as error:
            self._stop(f"The tables were published, and then a hook failed: {error}")

    def _keep_candidates(self) -> None:
        """Keeps what this command built, for `show --unpublished` and the next command. Older tries would mislead."""
        if not self._tables:
            return
        outcomes = self._steps.outcomes
        left = (outcome.candidate or outcome.evidence for outcome in outcomes.values())
        kept = [table for candidate in left if candidate for table in candidate.tables]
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

    def _export(self, exports: Sequence[Export], ledger: Ledger) -> None:
        self._steps.excused |= ledger.excused
        held_back = "nothing was published" if self._tables else "a test failed"
        self._take(exports, 1, None if self._result.ok else held_back)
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
