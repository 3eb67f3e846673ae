"""How each node stands, from the state and the history of runs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from etl_sql.builder.plan import forecast
from etl_sql.builder.state import UNPUBLISHED, State
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Node, Source, Table
from etl_sql.project.loader import Project
from etl_sql.project.selectors import read_selectors
from etl_sql.report.past import Past, PastRun, PastStep

_TROUBLED = ("failed", "interrupted", "warned", "skipped")


class Outcomes:
    def __init__(self, project: Project, state: State, past: Past) -> None:
        self._project = project
        self._state = state
        self._past = past
        self._nodes = {_identity(node): node for node in project.graph.nodes.values()}
        self._last = {node.key: steps[-1] for node in self._nodes.values() if (steps := past.steps_of(node))}
        self._troubles = self._find_troubles()
        self.failures = self._find_failures()
        self._positions = {_identity(step): index for index, step in enumerate(self.failures)}

    def of(self, node: Node) -> dict[str, Any]:
        if node.kind == "rejects":
            whole = self.of(self._project.graph.nodes[node.inputs[0]])
            shared = {name: whole[name] for name in ("status", "reason", "run", "failure", "held_by", "counted_in")}
            return {**shared, "rows": whole["rejected"], "history": []}
        status = self.status(node)
        step = self._step_behind(node, status)
        record = self._state.record(node)
        published = record.counts if record else None
        attempted = self._attempted_counts(node, status, step)
        counts = attempted or published
        timed = self._timed_step(node, status)
        return {
            "status": status,
            "reason": step.reason if step and status == "skipped" else None,
            "run": step.run.number if step else None,
            "failure": self._positions.get(_identity(step)) if step else None,
            "held_by": self._holders(step) if step and status in ("skipped", "unpublished") else [],
            "at": timed.run.at if timed else None,
            "seconds": timed.seconds if timed else None,
            **_figures(counts),
            "broken": {**counts.get("rejected_by", {}), **counts.get("warned_by", {})} if counts else {},
            "counted_in": step.run.number if step and attempted else None,
            "published": _figures(published) if attempted and published else None,
            "history": [
                {"at": each.run.at, "rows": each.counts["rows"], "published": each.took_effect}
                for each in self._past.steps_of(node)
                if each.status in ("built", "unchanged") and each.counts["rows"] is not None
            ],
        }

    def status(self, node: Node) -> str:
        if node.key in self._troubles:
            return self._troubles[node.key].status
        last = self._last.get(node.key)
        is_on_record = self._state.record(node) is not None
        if node.kind == "test":  # A pass is put on record only along with the tables that it is about.
            is_unrecorded_pass = last and last.status == "passed" and last.run.result != "ok"
            return "passed" if is_on_record or is_unrecorded_pass else "none"
        if last and self._is_unpublished(node, last):
            return "unpublished"
        return "built" if is_on_record else "none"

    def node_of(self, step: PastStep) -> Node | None:
        return self._nodes.get(_identity(step))

    def _is_unpublished(self, node: Node, last: PastStep) -> bool:
        if last.took_effect:
            return False
        if UNPUBLISHED + node.key in self._state.records:
            return True
        # A run that is cut short does not get to describe its candidates, and an export has none.
        is_held = last.held_by or (last.status == "built" and last.run.is_cut_short)
        return bool(is_held) and last.status in ("built", "unchanged") and self._past.is_latest_work(last.run)

    def _step_behind(self, node: Node, status: str) -> PastStep | None:
        """Returns the step that explains a status, if all is not well."""
        return self._last[node.key] if status in (*_TROUBLED, "unpublished") else None

    def _attempted_counts(self, node: Node, status: str, step: PastStep | None) -> Mapping[str, Any] | None:
        """Returns the counts of a step that was not published, if it got far enough to have any."""
        if not step or status in ("skipped", "interrupted"):
            return None
        if not isinstance(node, Table):
            return step.counts if node.kind == "test" else None
        if status == "unpublished" and (record := self._state.records.get(UNPUBLISHED + node.key)):
            return record.counts
        has_counts = step.counts["rows"] is not None or step.counts["rejected"] or step.counts["warned"]
        return step.counts if has_counts else None

    def _timed_step(self, node: Node, status: str) -> PastStep | None:
        """Returns the last step that did the node's work. Taking over a candidate is none, and a fetch is."""
        if status in ("none", "skipped"):
            return None
        worked = {"built", "passed", status}
        if isinstance(node, Source):
            worked.add("unchanged")
        return next((step for step in reversed(self._past.steps_of(node)) if step.status in worked), None)

    def _holders(self, step: PastStep) -> list[int]:
        """Returns the positions of the failures that held a step back, if their nodes have not recovered."""
        held = (_identity(other) for other in self._failures_holding(step))
        return sorted(self._positions[identity] for identity in held if identity in self._positions)

    def _failures_holding(self, step: PastStep) -> list[PastStep]:
        failed = self._past.failures_in(step.run)
        return [other for other in failed if fold(other.name) == fold(step.held_by)] if step.held_by else failed

    def _find_failures(self) -> list[PastStep]:
        """Returns the failures that still stand, and any of the last run whose node has since been deleted."""
        standing = [step for step in self._troubles.values() if step.status == "failed"]
        latest = self._past.failures_in(self._past.runs[-1]) if self._past.runs else []
        return [*standing, *(step for step in latest if not self.node_of(step))]

    def _find_troubles(self) -> dict[str, PastStep]:
        """Returns the last step of each node that did not go well, unless the node has recovered since.

        Once a mistake is undone its steps are unchanged, and the history leaves those out.
        """
        whole = self._last_whole_run()
        troubled = {
            key: step for key, step in self._last.items() if step.status in _TROUBLED and step.run.number >= whole
        }
        decisions = forecast(self._project, self._state, troubled).decisions
        current = {key for key in troubled if decisions[key].reason is None}
        troubles = {
            key: step
            for key, step in troubled.items()
            if step.status != "skipped" and (key not in current or self._past.is_latest_work(step.run))
        }
        failing = {step.name for step in troubles.values() if step.status == "failed"}
        for node in self._project.graph.in_order(key for key, step in troubled.items() if step.status == "skipped"):
            step = troubled[node.key]
            has_lost_nothing = node.key in current and troubles.keys().isdisjoint(node.inputs) and not step.held_by
            is_still_held = any(other.name in failing for other in self._failures_holding(step))
            if not has_lost_nothing and (is_still_held or self._past.is_latest_work(step.run)):
                troubles[node.key] = step
        return {node.key: troubles[node.key] for node in self._project.graph.in_order(troubles)}

    def _last_whole_run(self) -> int:
        """Returns the number of the last run that came to every node, and so recorded all that was wrong."""
        with suppress(EtlError):
            if not read_selectors(self._project.settings.root, self._project.templates).default:
                return max((run.number for run in self._past.runs if _is_whole(run)), default=0)
        return 0


def _is_whole(run: PastRun) -> bool:
    return run.command == "build" and run.selection == () and not run.is_cut_short


def _identity(named: Node | PastStep) -> tuple[str, str]:
    return named.kind, fold(named.name)


def _figures(counts: Mapping[str, Any] | None) -> dict[str, int | None]:
    """A record leaves out a count of no rejects. With no record, nothing is known."""
    if counts is None:
        return dict.fromkeys(("rows", "rejected", "warned"))
    return {"rows": counts.get("rows"), "rejected": counts.get("rejected", 0), "warned": counts.get("warned", 0)}
