"""How each step last went, from the state and the history of runs."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from etl_sql.builder.plan import forecast
from etl_sql.builder.state import RUNS, STEPS, UNPUBLISHED, State
from etl_sql.core.columns import fold
from etl_sql.core.nodes import Node, Table
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project
from etl_sql.sql.quoting import literal

_CHARTED_RUNS = 30
_STOPPED = ("failed", "skipped")


class _Past(NamedTuple):
    at: str
    took_effect: bool
    status: str
    reason: str | None
    rows: int | None
    rejected: int
    rejected_by: str
    seconds: float


class Outcomes:
    def __init__(self, project: Project, engine: Engine, state: State) -> None:
        self._project = project
        self._state = state
        self._past: dict[tuple[str, str], list[_Past]] = defaultdict(list)  # oldest first
        self.last_run: dict[str, Any] | None = None
        if RUNS in self._state.relations and STEPS in self._state.relations:
            self._read_history(engine)
        self._recovered = self._find_recovered()

    def of(self, node: Node) -> dict[str, Any]:
        if node.kind == "rejects":
            whole = self.of(self._project.graph.nodes[node.inputs[0]])
            record = self._state.record(self._project.graph.nodes[node.inputs[0]])
            return {"status": whole["status"], "rows": record and record.counts.get("rejected"), "history": []}
        steps, record = self._steps(node), self._state.record(node)
        counts, status = record.counts if record else {}, self._status(node)
        last = steps[-1] if steps and status != "none" else None
        if last and status in ("failed", "warned"):  # Then the counts that explain it are those of that run.
            counts = {**counts, "rows": last.rows} if node.kind == "test" else counts
            if last.rejected:
                counts = {**counts, "rejected": last.rejected, "rejected_by": json.loads(last.rejected_by)}
        return {
            "status": status,
            "reason": last.reason if last and status == "skipped" else None,
            "at": last.at if last else None,
            "seconds": last.seconds if last and status != "skipped" else None,
            "rows": counts.get("rows"),
            "rejected": counts.get("rejected", 0),
            "warned": counts.get("warned", 0),
            "broken": {**counts.get("rejected_by", {}), **counts.get("warned_by", {})},
            "history": [
                {"at": step.at, "rows": step.rows, "published": step.took_effect}
                for step in steps
                if step.status == "built" and step.rows is not None
            ],
        }

    def _status(self, node: Node) -> str:
        steps, is_on_record = self._steps(node), self._state.record(node) is not None
        if steps and steps[-1].status in (*_STOPPED, "warned"):
            return steps[-1].status
        if isinstance(node, Table) and UNPUBLISHED + node.key in self._state.records:
            return "unpublished"
        if node.kind == "test":  # A pass is put on record only by a run that publishes.
            return "passed" if is_on_record or (steps and not steps[-1].took_effect) else "none"
        return "built" if is_on_record else "none"

    def _steps(self, node: Node) -> list[_Past]:
        steps = self._past.get((node.kind, fold(node.name)), [])
        return [step for step in steps if step.status not in _STOPPED] if node.key in self._recovered else steps

    def _find_recovered(self) -> set[str]:
        """Once a mistake is undone, its steps are unchanged, so the history never hears that they are well again."""
        graph = self._project.graph
        last = {key: self._past.get((node.kind, fold(node.name))) for key, node in graph.nodes.items()}
        stopped = {key for key, steps in last.items() if steps and steps[-1].status in _STOPPED}
        current: set[str] = set()
        for key, decision in forecast(self._project, self._state, stopped).decisions.items():
            if decision.reason is None and current.issuperset(stopped.intersection(decision.node.inputs)):
                current.add(key)
        return stopped & current

    def _read_history(self, engine: Engine) -> None:
        runs = f"SELECT * FROM {engine.name(RUNS)} WHERE owner = {literal(self._state.owner)}"
        latest = f"SELECT started_at, command, ok, published FROM ({runs}) AS r ORDER BY run DESC LIMIT 1"
        for at, command, ok, published in engine.execute(latest):
            self.last_run = {"at": _utc(at), "command": command, "ok": ok, "published": published}
        steps = (
            "SELECT s.*, r.started_at, r.ok OR r.published AS took_effect,"
            " row_number() OVER (PARTITION BY s.kind, s.name ORDER BY s.run DESC) AS age"
            f" FROM {engine.name(STEPS)} AS s JOIN ({runs}) AS r ON r.run = s.run"
        )
        for kind, name, at, *rest in engine.execute(
            "SELECT kind, name, started_at, took_effect, status, reason, row_count, rejected, rejected_by, seconds"
            f" FROM ({steps}) AS recent WHERE age <= {_CHARTED_RUNS} ORDER BY run"
        ):
            self._past[kind, fold(name)].append(_Past(_utc(at), *rest))


def _utc(moment: Any) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S}Z"
