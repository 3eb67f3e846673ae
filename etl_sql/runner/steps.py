"""What happens to each node: it is skipped, found unchanged, or worked on."""

import shlex
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING

from etl_sql.errors import EtlError
from etl_sql.nodes import Export, Model, Node, Rejects, Source, Table, Test, UnitTest, fold
from etl_sql.project.loader import Project
from etl_sql.runner.audit import audit
from etl_sql.runner.cursors import since
from etl_sql.runner.exports import write_export
from etl_sql.runner.extract import Extracted, fetched
from etl_sql.runner.history import builds_on_published
from etl_sql.runner.materialise import materialise
from etl_sql.runner.plan import Decision, Planner, is_remote
from etl_sql.runner.results import Observer, Step
from etl_sql.runner.rules import RulesBroken
from etl_sql.runner.schedule import Job
from etl_sql.runner.state import CANDIDATE_PREFIX, CHANGES, Label, Record, candidate_of
from etl_sql.runner.workspace import Workspace

if TYPE_CHECKING:
    from etl_sql.runner.unit_tests import UnitTester

_REMEMBERED = ("rows", "rejected", "warned", "rejected_by", "warned_by", "new_rows")


def new_step(project: Project, node: Node) -> Step:
    inputs = [project.graph.nodes[key].name for key in node.inputs]
    has_rules = isinstance(node, Table) and bool(node.rules or node.has_rejects)
    return Step(node.kind, node.name, "built", inputs=inputs, has_rules=has_rules)


class Steps:
    def __init__(
        self,
        workspace: Workspace,
        planner: Planner,
        observer: Observer,
        *,
        implied: Collection[str],
        behind: set[str],
        read_only: bool,
        show_command: str,
    ) -> None:
        """`implied` nodes are reported only if they do something. `behind` are out of date, and not selected."""
        self.workspace, self._planner, self._observer = workspace, planner, observer
        self._implied, self._behind, self._read_only, self._show_command = implied, behind, read_only, show_command
        self._graph, self._state = workspace.project.graph, workspace.state
        self._one_unit_test_at_a_time = threading.Lock()
        self.done: dict[str, Step] = {}
        self.to_look_at: set[str] = set()  # tables that failed, and whose candidates show why
        self._decisions: dict[str, Decision] = {}
        self._blocked: dict[str, str] = {}  # key, and why it cannot run
        self._held_back: str | None = None

    def hold_back(self, reason: str) -> None:
        self._held_back = reason

    def begin(self, key: str) -> Job | Step | None:
        node, pending = self._graph.nodes[key], self.workspace.pending
        step, read = new_step(self.workspace.project, node), self._graph.read_by(node)
        if obstacle := self._held_back or next(
            (self._blocked[other] for other in (key, *sorted(read)) if other in self._blocked), None
        ):
            self._blocked[key] = obstacle
            step.status, step.reason = "skipped", obstacle
            return None if isinstance(node, Rejects) else step
        if isinstance(node, Rejects):
            self._decisions[key] = self._planner.decide(node)
            if node.inputs[0] in pending:
                pending.add(key)
            return None
        if isinstance(node, Test):
            if key in self._implied and pending.isdisjoint(read):
                return None
            if behind := self._graph.in_order(read & self._behind):
                # It could fail until both sides are rebuilt, and then neither could ever be built alone.
                step.status, step.reason = (
                    "skipped",
                    f"it also reads {behind[0].name}, which is out of date and not selected",
                )
                return step
        if not self._read_only and not is_remote(node) and self._is_unchanged(node, step):
            return None if key in self._implied else step
        return partial(self._work, node, step, self._planner.is_opaque(node))

    def finish(self, key: str, step: Step) -> None:
        node, redact = self._graph.nodes[key], self.workspace.project.settings.secrets.redact
        if isinstance(node, Table) and step.status == "failed":
            self._blocked[key] = f"{node.name} failed"
        elif isinstance(node, Table) and step.status != "skipped" and step.reason:
            self.workspace.pending.add(key)
            self.workspace.row_counts[key] = step.rows or 0
        elif isinstance(node, UnitTest) and step.status == "failed" and not self._read_only:
            self._blocked[node.subject] = f"the unit test {node.name} failed"
        if isinstance(node, Test) and step.status in ("failed", "warned") and step.rows:
            self._tell_how_to_see(step, node.key if fold(node.name) in self._graph.nodes else node.name)
        elif isinstance(node, Table) and key in self.to_look_at:
            self._tell_how_to_see(step, node.rejects.name)
        step.message, step.reason = step.message and redact(step.message), step.reason and redact(step.reason)
        self.done[key] = step
        self._observer.finished(step)

    def records(self) -> dict[str, Record]:
        """Of all that was built, passed or exported."""
        succeeded = [key for key, step in self.done.items() if step.status in ("passed", "built")]
        return {
            key: Record(
                self._decisions[key].version,
                self._decisions[key].recipe,
                {
                    name: value
                    for name in _REMEMBERED
                    if (value := getattr(self.done.get(key), name, None)) or value == 0
                },
            )
            for key in (*self.workspace.pending, *succeeded)
        }

    @cached_property
    def _unit_tester(self) -> "UnitTester":
        from etl_sql.runner.unit_tests import UnitTester

        return self.workspace.enter_context(UnitTester(self.workspace.project, self.workspace.engine))

    def _is_unchanged(self, node: Node, step: Step, extracted: Extracted | None = None) -> bool:
        decision = self._decisions[node.key] = self._planner.decide(node, fetched=extracted and extracted.digest)
        step.reason = decision.reason
        if decision.reason is None:
            record = self._state.record(node)
            vars(step).update(record.counts if record else {}, status="unchanged")
        return decision.reason is None

    def _work(self, node: Node, step: Step, is_opaque: bool) -> Step:
        """Runs on a worker's thread."""
        self._observer.started(step.name)
        began = time.perf_counter()
        try:
            if isinstance(node, Test):
                audit(self.workspace, self.workspace.session(wary=is_opaque), node, step)
            elif isinstance(node, UnitTest):
                with self._one_unit_test_at_a_time:
                    self._unit_tester.run(node, step)
            elif isinstance(node, Export):
                self._export(node, step)
            elif isinstance(node, Table):
                self._build(node, step, is_opaque)
        except (EtlError, OSError) as error:
            step.status, step.rows, step.message = "failed", None, str(error).replace(CANDIDATE_PREFIX, "")
            if isinstance(error, RulesBroken) and isinstance(node, Table):
                self.to_look_at |= {node.key, fold(node.rejects.name)}
        step.seconds = round(time.perf_counter() - began, 4)
        return step

    def _build(self, node: Table, step: Step, is_opaque: bool) -> None:
        # In its own session `this` means the published table, which in no other may it do.
        session = self.workspace.session(wary=is_opaque, fresh=node.keeps_rows)
        merges = builds_on_published(self._state, session.engine, node, self._planner.is_refreshed(node))
        if merges:
            self.workspace.merging.add(node.key)
        with ExitStack() as stack:
            extracted = None
            if isinstance(node, Source) and is_remote(node):
                goes_on = merges and self._planner.is_as_defined(node) and self._planner.has_same_inputs(node)
                start = since(session.engine, node, node.cursor) if goes_on and node.cursor else None
                extracted = stack.enter_context(fetched(self.workspace, node, start))
                if self._is_unchanged(node, step, extracted):
                    return
            decision = self._decisions[node.key]
            if self._reuse(node, decision.version, step):
                return
            version = materialise(self.workspace, session, node, decision.version, extracted, step, self._planner)
        if version != decision.version:
            self._decisions[node.key] = self._planner.keep_version(node, decision, version)
            if isinstance(node, Source):
                step.status, step.reason, step.message = "unchanged", "no new or changed rows", None
        if merges and isinstance(node, Model) and not self._planner.has_same_sql(node):
            again = f" To rebuild them: etl-sql build -s {node.name}+ --full-refresh" * node.can_be_refreshed
            step.note(f"The earlier rows were built by older SQL, and are kept.{again}")

    def _reuse(self, node: Table, version: str, step: Step) -> bool:
        """Takes over the candidate of a command that did not publish, if it is just what this one would build."""
        if self._planner.is_refreshed(node) or any(
            self._state.version(candidate_of(table)) != version for table in node.relations
        ):
            return False
        label = Label.of(self._state.entry(candidate_of(node.relation)))
        if label and (label.materialized == CHANGES) != (node.key in self.workspace.merging):
            return False
        record = self._state.unpublished_record(node)
        if record and record.version == version:
            vars(step).update(record.counts)
        elif step.has_rules or node.keeps_rows:  # It was killed before it could note its counts.
            return False
        else:
            step.rows = self.workspace.session().engine.count(candidate_of(node.relation))
        step.status, step.reason = "unchanged", "kept from a command that did not publish"
        return True

    def _export(self, node: Export, step: Step) -> None:
        write_export(self.workspace, node, step)
        decision = self._decisions[node.key]
        self._decisions[node.key] = decision._replace(
            recipe={**decision.recipe, **self._planner.destination_recipe(node)}
        )

    def _tell_how_to_see(self, step: Step, name: str) -> None:
        unpublished = "" if self._read_only else " --unpublished"
        step.message = f"{step.message}\n  To see them: {self._show_command}{unpublished} {shlex.quote(name)}"
