"""Takes each step of a plan: it is skipped, found unchanged, or worked on by a thread."""

import shlex
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from etl_sql.builder.candidates import Candidate
from etl_sql.builder.data_tests import run_data_test
from etl_sql.builder.decisions import Decision, after_rendering, in_doubt
from etl_sql.builder.destinations import destination_recipe
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job, Outcome
from etl_sql.builder.materialisations import build_table
from etl_sql.builder.plan import Plan, forecast
from etl_sql.builder.production import produce
from etl_sql.builder.results import Observer, Step
from etl_sql.builder.rules import RulesBroken
from etl_sql.builder.schedule import run_in_order
from etl_sql.builder.state import CANDIDATE_PREFIX, Record
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, NotBuilt, system_errors
from etl_sql.core.nodes import Export, Loaded, Node, Table, Test, UnitTest

if TYPE_CHECKING:
    from etl_sql.builder.unit_tests import UnitTester


class Steps:
    """Only the main thread changes this. A worker reads it, and returns an outcome."""

    def __init__(self, workspace: Workspace, plan: Plan, observer: Observer) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._workspace = workspace
        self._plan = plan
        self._observer = observer
        self._graph = workspace.project.graph
        self._unfinished = workspace.tables.unfinished
        self.contents = dict(plan.contents)
        self.excused: dict[str, str] = {}  # each node that turns out to have nothing to do, and why
        self.obstacles: dict[str, str] = {}  # each node that cannot run, and why
        self._rebuilt = set(workspace.state.restored)  # the nodes that have candidates, and the views over them
        self._begun: dict[str, tuple[Step, float]] = {}  # each step that a worker has started, and when

    def run(self, nodes: Sequence[Node], threads: int, obstacle: str | None = None) -> list[Step]:
        """Takes the nodes' steps, and returns those that are reported. With an `obstacle`, all are skipped."""
        selected = {node.key for node in nodes}
        self._unfinished |= selected & self._graph.makers.keys()
        if obstacle:
            self.obstacles |= dict.fromkeys(selected, obstacle)
        # A view that is not selected is passed through, since its rows follow those of its inputs.
        read = self._graph.through_views(key for node in nodes for key in node.inputs)
        passed_through = {key for key in read if self._graph.is_view(key) and key not in self._plan.decisions}
        keys = selected | passed_through
        # Unit tests come first, so that a wrong model is not built.
        unit_tests = [node.key for node in nodes if isinstance(node, UnitTest)]
        loaded = [node.key for node in nodes if isinstance(node, Loaded) and not node.inputs]
        inputs = {}
        for node in (*nodes, *self._graph.in_order(passed_through)):
            inputs[node.key] = [key for key in node.inputs if key in keys]
            if any(query.late for query in node.queries):  # Its template may look for any seed or source.
                inputs[node.key] += [key for key in loaded if key not in node.inputs]
            if not inputs[node.key] and not isinstance(node, UnitTest):
                inputs[node.key] = unit_tests
        running = (node for node in nodes if self._plan.decisions[node.key].reason)
        self._workspace.snapshots.expect(node for node in running if node.key not in self._plan.failures)
        run_in_order(inputs, self._begin, self._finish, threads, self._workspace.interrupt)
        return [self.outcomes[node.key].step for node in nodes if node.key in self.outcomes]

    def so_far(self) -> list[Step]:
        """Returns the steps that have ended, and then those that were cut short."""
        steps = [outcome.step for outcome in self.outcomes.values()]
        for key, (step, began) in list(self._begun.items()):
            if key not in self.outcomes:
                steps.append(Step(step.kind, step.name, "interrupted", step.reason))
                steps[-1].seconds = round(time.perf_counter() - began, 4)
        return steps

    def _begin(self, key: str) -> Callable[[], Outcome] | Outcome | None:
        """Returns the work for a node, or its outcome if there is no work, or None if it is not even reported."""
        node = self._graph.nodes[key]
        selection = self._plan.selection
        reads_a_candidate = not self._rebuilt.isdisjoint(node.inputs)
        if reads_a_candidate and self._graph.is_view(key):
            self._rebuilt.add(key)
        obstacle = next((self.obstacles[other] for other in (key, *node.inputs) if other in self.obstacles), None)
        if obstacle:
            self.obstacles[key] = obstacle
            return Outcome(Step.of(self._graph, node, "skipped", obstacle)) if key in self._plan.decisions else None
        if key not in self._plan.decisions:
            if any(self.contents[parent] != self._plan.contents[parent] for parent in node.inputs):
                self.contents[key] = self._plan.recipes.through_view(self._graph.makers[key], self.contents)
            return None
        if key in selection.incidental and not reads_a_candidate:
            return None
        if key in self._plan.failures:
            return _failed(Step.of(self._graph, node, "failed"), self._plan.failures[key])
        if key in self.excused:
            return Outcome(Step.of(self._graph, node, "unchanged", self.excused[key]))
        decision = self._plan.decision_for(node, self.contents)
        if decision.reason:
            return partial(self._work, decision)
        self.contents[key] = decision.contents
        self._unfinished.discard(key)
        return Outcome(self._plan.unchanged_step(decision)) if key in selection.asked else None

    def _finish(self, key: str, outcome: Outcome) -> None:
        node = self._graph.nodes[key]
        step = outcome.step
        self.outcomes[key] = outcome
        self._workspace.snapshots.release(node)
        if outcome.contents:
            self.contents[key] = outcome.contents
        if outcome.candidate:
            self._workspace.candidates[key] = outcome.candidate
            self._rebuilt.add(key)
        self._unfinished.discard(key)
        if (undone := self._workspace.state.restored.get(key)) and step.status in ("built", "unchanged"):
            step.reason = undone if step.status == "unchanged" else f"{undone}; {step.reason}"
            step.status = "built"
        if step.status == "failed" and isinstance(node, Table):
            self.obstacles[key] = f"{node.name} failed"
        elif step.status == "failed" and isinstance(node, UnitTest) and node.subject in self._plan.decisions:
            self.obstacles[node.subject] = f"the unit test {node.name} failed"
        elif step.status == "failed" and isinstance(node, Test):
            step.note(self._tables_behind(node))
        redact = self._workspace.project.settings.secrets.redact
        step.message = step.message and redact(step.message)
        step.reason = step.reason and redact(step.reason)
        self._observer.finished(step)

    def _work(self, decision: Decision) -> Outcome:
        """Does one step, on a worker's thread."""
        node = decision.node
        step = Step.of(self._graph, node, "built", decision.reason)
        self._observer.started(step.name)
        began = time.perf_counter()
        self._begun[node.key] = (step, began)
        try:
            with system_errors(), self._workspace.memory.step():
                outcome = self._build(decision, step) if isinstance(node, Table) else self._use(decision, step)
        except (EtlError, BrokenPipeError) as error:
            outcome = _failed(step, error)
        step.seconds = round(time.perf_counter() - began, 4)
        return outcome

    def _build(self, decision: Decision, step: Step) -> Outcome:
        job = Job(self._workspace, decision, step)
        try:
            return build_table(job, partial(produce, self._workspace.recipes.producer(job.node)))
        except RulesBroken as error:
            outcome = _failed(step, error)
            self._tell_how_to_see(step, job.node.rejects.name)
            return outcome._replace(evidence=Candidate(job.node, "table", "failed", (job.node.rejects,)))

    def _use(self, decision: Decision, step: Step) -> Outcome:
        """Does a step that reads tables and makes none: a test or an export."""
        node = decision.node
        recipes = self._workspace.recipes
        facts = {}
        if isinstance(node, Test):
            decision = self._test(decision, node, step)
        elif isinstance(node, UnitTest):
            with self._workspace.empty.held():
                self._unit_tester.run(node, step)
        else:
            from etl_sql.builder.exports import write_export

            assert isinstance(node, Export)
            if recipes.files.have_changed(decision.patterns):
                cause = "A file that its view reads has changed since the tests ran."
                raise failure_of(node, cause, "Run the command again.")
            facts = write_export(self._workspace, node, step)
            written = destination_recipe(recipes.project, recipes.files, node)
            decision = decision._replace(recipe={**decision.recipe, **written})
        if step.status not in ("passed", "built"):
            return Outcome(step)
        if recipes.files.have_changed(decision.patterns):
            decision = in_doubt(decision)
        return Outcome(step, Record(decision.version, decision.recipe, step.counts, facts))

    def _test(self, decision: Decision, test: Test, step: Step) -> Decision:
        """Runs a test, and returns its decision as revised by what its template asked."""
        subject = self.outcomes.get(test.subject or "")
        record = self._workspace.state.records.get(test.subject or "")
        rows = subject.step.rows if subject else record and record.counts.get("rows")
        try:
            names = self._workspace.names_for(test)
            run_data_test(names, test, step, rows or 0)
        except NotBuilt as error:
            if not (unbuilt := self._unbuilt_excuse(test)):
                # Where the command builds a table, the way on is to build both, which is said when the step ends.
                raise (failure_of(test, error.cause) if self._workspace.candidates else error) from None
            step.status = "skipped"
            step.reason = f"{unbuilt.name} has not been built"
            return decision
        if step.rows and step.status != "passed":
            self._tell_how_to_see(step, test.key if fold(test.name) in self._graph.makers else test.name)
        return after_rendering(decision, test.query, names.rendering(test.query).query)

    def _unbuilt_excuse(self, test: Test) -> Table | None:
        """Returns a table that is not there, if the test came along only for another table that it reads.

        That is the test's own table or, as under dbt, one that the command excludes.
        """
        workspace = self._workspace
        request = self._plan.request
        keys = [test.subject] if test.subject and not request.read_only else []
        if workspace.project.settings.is_dbt:
            keys += sorted(self._graph.select(request.exclude).intersection(self._graph.read_by(test)))
        tables = (self._graph.makers[key] for key in keys if key not in workspace.candidates)
        return next((table for table in tables if workspace.state.entry(table.relation) is None), None)

    def _tables_behind(self, test: Test) -> str | None:
        """Says so if a failed test also reads a table that is out of date and not selected, and how to build both."""
        request = self._plan.request
        tables = self._graph.read_by(test)
        building = tables & self._plan.decisions.keys()
        others = self._graph.upstream(tables) - self._plan.decisions.keys()
        if not building or not others:
            return None
        plan = forecast(self._workspace.project, self._workspace.state, others)
        stale = [
            self._graph.makers[key] for key, decision in plan.decisions.items() if key in others and decision.reason
        ]
        behind = [node for node in stale if not node.is_view or not plan.recipes.is_as_defined(node)]
        # To build a table with all above it is to build those too.
        above = self._graph.upstream(key for node in behind for key in node.inputs)
        behind = [node for node in behind if node.key not in above]
        if not behind:
            return None
        selected = request.select or [node.name for node in self._graph.in_order(building)]
        selectors = " ".join(
            map(
                shlex.quote,
                [*selected, *(f"+{node.name}" if node.key in tables else f"+{node.name}+" for node in behind)],
            )
        )
        names = ", ".join(node.name for node in behind)
        return (
            f"  It also depends on {names}, which is not selected and may be out of date.\n"
            f"  To build them together: etl-sql build{request.common_options} -s {selectors}"
        )

    def _tell_how_to_see(self, step: Step, name: str) -> None:
        request = self._plan.request
        if request.command == "preview":  # Its tables are gone once it ends.
            return
        unpublished = "" if request.command in ("test", "export") else " --unpublished"
        step.note(f"  To see them: etl-sql show{request.common_options}{unpublished} {shlex.quote(name)}")

    @cached_property
    def _unit_tester(self) -> "UnitTester":
        from etl_sql.builder.dry_run import DryRun, LastSeen
        from etl_sql.builder.unit_tests import UnitTester

        workspace = self._workspace
        seen = LastSeen(workspace.recipes, workspace.engine.fork())
        return UnitTester(DryRun(workspace.project, workspace.empty, seen, is_hurried=True))


def _failed(step: Step, error: Exception) -> Outcome:
    step.status = "failed"
    step.rows = None
    step.has_free_text = isinstance(error, EtlError) and error.has_free_text
    step.message = str(error).replace(CANDIDATE_PREFIX, "")
    return Outcome(step)
