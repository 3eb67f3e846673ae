"""One command's work: build what is out of date, test it, and publish all of it or none."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from etl_sql.engines.duckdb import Engine
from etl_sql.errors import EtlError, SqlError
from etl_sql.nodes import Model, Node, Rejects, Table, Test, fold
from etl_sql.project.loader import Project
from etl_sql.runner.audit import audit
from etl_sql.runner.materialise import materialise
from etl_sql.runner.plan import Decision, Planner, outdated, redefined_views
from etl_sql.runner.publish import publish, require_ownership, uninterrupted
from etl_sql.runner.results import Observer, Result, Step
from etl_sql.runner.schedule import Job, run_in_order
from etl_sql.runner.selection import choose
from etl_sql.runner.state import CANDIDATE_PREFIX, Record, State, candidate_of
from etl_sql.runner.workspace import Workspace

_COUNTS = ("rows", "rejected", "warned")


class Request(NamedTuple):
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
        return list(self.kinds) == ["test"]


class Build:
    def __init__(self, project: Project, engine: Engine, request: Request, observer: Observer) -> None:
        self._project, self._engine, self._request, self._observer = project, engine, request, observer
        self._graph, self._state = project.graph, State(engine, project.settings)
        redefined = partial(redefined_views, project, self._state)
        self._selection = choose(self._graph, request.kinds, request.select, request.exclude, redefined)
        self._keys = self._selection.keys
        self._workspace = Workspace(project, engine, self._state)
        self._planner = Planner(project, self._state, self._selection.asked if request.full_refresh else ())
        self._decisions: dict[str, Decision] = {}
        self._steps: dict[str, Step] = {}
        self._blocked: dict[str, str] = {}  # key, and the name of the table whose failure stopped it
        self._behind: set[str] = set()

    def run(self) -> Result:
        nodes = self._graph.in_order(self._keys)
        require_ownership(self._project, self._state, nodes, self._request.adopt)
        if not self._request.read_only:
            tested = {key for node in nodes if isinstance(node, Test) for key in self._graph.read_by(node)}
            self._behind = outdated(self._project, self._state, tested - self._keys)
        has_tables = {relation.schema for relation in self._state.relations}
        for schema in sorted({node.schema for node in nodes if isinstance(node, Table)}):
            if fold(schema) not in has_tables:
                self._engine.create_schema(schema)
        self._observer.planned([node.name for node in nodes if not isinstance(node, Rejects)])
        inputs = {node.key: sorted(self._graph.read_by(node) & self._keys) for node in nodes}
        run_in_order(inputs, self._begin, self._finish, self._request.threads, self._engine.interrupt)
        result = Result(steps=[self._steps[node.key] for node in nodes if node.key in self._steps])
        result.ok = all(step.status != "failed" for step in result.steps)
        if not self._request.read_only:
            self._conclude(result)
        return result

    def _begin(self, key: str) -> Job | Step | None:
        node, pending = self._graph.nodes[key], self._workspace.pending
        step = new_step(self._project, node)
        read = self._graph.read_by(node)
        is_implied = key in self._selection.implied
        if culprit := next((self._blocked[other] for other in sorted(read) if other in self._blocked), None):
            self._blocked[key] = culprit
            step.status, step.reason = "skipped", f"{culprit} failed"
            return None if isinstance(node, Rejects) else step
        if isinstance(node, Rejects):
            self._decisions[key] = self._planner.decide(node)
            if node.inputs[0] in pending:
                pending.add(key)
            return None
        if isinstance(node, Test):
            if is_implied and pending.isdisjoint(read):
                return None
            if behind := [self._graph.nodes[other].name for other in sorted(read & self._behind)]:
                # It could fail until both sides are rebuilt, and then neither could ever be built alone.
                step.status, step.reason = (
                    "skipped",
                    f"it also reads {behind[0]}, which is out of date and not selected",
                )
                return step
        if not self._request.read_only:
            decision = self._decisions[key] = self._planner.decide(node)
            step.reason = decision.reason
            if decision.reason is None and (record := self._state.record(node)):
                step.status = "unchanged"
                vars(step).update(record.counts)
                return None if is_implied else step
        return partial(self._timed, step, self._work_for(node))

    def _work_for(self, node: Node) -> Callable[[Step], None]:
        opaque = isinstance(node, Model | Test) and (
            node.query.opaque or bool(self._planner.stored_functions(node.query))
        )
        if isinstance(node, Test):
            return partial(audit, self._workspace, node, opaque)
        assert isinstance(node, Table)
        version = self._decisions[node.key].version
        made = [node.relation, node.rejects][: 1 + node.has_rejects]
        if not self._request.full_refresh and all(
            self._state.version(candidate_of(table)) == version for table in made
        ):
            return partial(self._reuse, node)
        return partial(materialise, self._workspace, node, version, opaque)

    def _reuse(self, node: Table, step: Step) -> None:
        step.rows = self._workspace.session().engine.count(candidate_of(node.relation))
        if node.has_rejects:
            step.rejected = self._workspace.session().engine.count(candidate_of(node.rejects))
        step.status, step.reason = "unchanged", "kept from a command that did not publish"

    def _timed(self, step: Step, work: Callable[[Step], None]) -> Step:
        self._observer.started(step.name)
        began = time.perf_counter()
        try:
            work(step)
        except EtlError as error:
            step.status, step.rows, step.message = "failed", None, str(error)
        step.seconds = round(time.perf_counter() - began, 4)
        return step

    def _finish(self, key: str, step: Step) -> None:
        node = self._graph.nodes[key]
        if isinstance(node, Table):
            if step.status == "failed":
                self._blocked[key] = node.name
            elif step.status != "skipped" and step.reason:
                self._workspace.pending.add(key)
        elif step.status in ("failed", "warned") and step.rows:
            name = node.key if fold(node.name) in self._graph.nodes else node.name
            unpublished = "" if self._request.read_only else " --unpublished"
            step.message = (
                f"{step.message}\n  To see them: {self._request.show_command}{unpublished} {shell_word(name)}"
            )
        self._steps[key] = step
        self._observer.finished(step)

    def _record(self, key: str) -> Record:
        step, decision = self._steps.get(key), self._decisions[key]
        counts = {name: number for name in _COUNTS if step and (number := getattr(step, name)) is not None}
        return Record(decision.version, decision.recipe, counts)

    def _conclude(self, result: Result) -> None:
        pending = self._workspace.pending
        if not result.ok:
            # What this command built stays, for `show --unpublished` and the next command. Older tries would mislead.
            with suppress(SqlError), self._engine.transaction():
                for entry in State(self._engine, self._project.settings).candidates():
                    key = fold(entry.relation.name.removeprefix(CANDIDATE_PREFIX))
                    if key in self._keys and (key not in pending or self._graph.is_view(key)):
                        self._engine.drop(entry)
            return
        passed = [key for key, step in self._steps.items() if step.status == "passed"]
        records = {key: self._record(key) for key in (*pending, *passed)}
        if records or self._state.candidates():
            try:
                with uninterrupted():
                    publish(self._project, self._engine, self._state, records)
                    if pending:
                        result.published = True
                        self._observer.published()
            except EtlError as error:
                result.ok, result.error = False, f"Could not publish: {error}".replace(CANDIDATE_PREFIX, "")


def new_step(project: Project, node: Node) -> Step:
    return Step(node.kind, node.name, "built", inputs=[project.graph.nodes[key].name for key in node.inputs])


def shell_word(text: str) -> str:
    import shlex

    return shlex.quote(text)
