"""The history as the page needs it: every run, and the last few steps of each node."""

import itertools
import json
import shlex
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from etl_sql.builder.run_log import read_log
from etl_sql.builder.state import COLUMNS, RUNS, STEPS, State
from etl_sql.core.columns import fold
from etl_sql.core.nodes import Node
from etl_sql.engines.base import Engine
from etl_sql.sql.quoting import literal

_CHARTED_RUNS = 30
_SELECTING = ("--select", "--selector", "--exclude")


class PastRun(NamedTuple):
    number: int
    at: str
    command: str
    selection: tuple[str, ...] | None  # the options that chose its steps, unless an earlier release ran it
    modes: tuple[str, ...]  # its --undo or --defer
    result: str  # ok, failed, interrupted or killed
    published: bool
    error: str | None

    @property
    def is_cut_short(self) -> bool:
        return self.result in ("interrupted", "killed") or bool(self.error)


class PastStep(NamedTuple):
    run: PastRun
    kind: str
    name: str
    status: str
    reason: str | None
    counts: Mapping[str, Any]  # as in a record
    seconds: float
    held_by: str | None
    error: str | None

    @property
    def took_effect(self) -> bool:
        if self.held_by or self.status in ("failed", "skipped", "interrupted"):
            return False
        return self.run.result == "ok" or self.run.published or self.kind == "export"


class Past:
    """Each list has the oldest first."""

    def __init__(self, engine: Engine, state: State) -> None:
        runs = {row["run"]: _run(row) for row in read_log(engine, state, RUNS)}
        self.runs = [runs[number] for number in sorted(runs)]
        self._of_node: dict[tuple[str, str], list[PastStep]] = defaultdict(list)
        self._of_run: dict[int, list[PastStep]] = defaultdict(list)
        for row in _recent_steps(engine, state):
            if row["run"] in runs:
                step = _step(row, runs[row["run"]])
                self._of_node[step.kind, fold(step.name)].append(step)
                self._of_run[step.run.number].append(step)

    def steps_of(self, node: Node) -> list[PastStep]:
        return self._of_node.get((node.kind, fold(node.name)), [])

    def steps_in(self, run: PastRun) -> list[PastStep]:
        return self._of_run.get(run.number, [])

    def failures_in(self, run: PastRun) -> list[PastStep]:
        return [step for step in self.steps_in(run) if step.status == "failed"]

    def is_latest_work(self, run: PastRun) -> bool:
        """Tells whether every later run stopped before its first step, and so left this one's candidates alone."""
        later = itertools.takewhile(lambda other: other is not run, reversed(self.runs))
        return all(other.error and not self.steps_in(other) for other in later)


def _recent_steps(engine: Engine, state: State) -> list[dict[str, Any]]:
    if not state.entry(STEPS):
        return []
    aged = (
        "SELECT row_number() OVER (PARTITION BY s.kind, s.name ORDER BY s.run DESC) AS age, s.*"
        f" FROM {engine.name(STEPS)} AS s WHERE owner = {literal(state.owner)}"
    )
    rows = engine.execute(f"SELECT * FROM ({aged}) AS recent WHERE age <= {_CHARTED_RUNS} ORDER BY run, kind, name")
    # A table that an earlier release wrote lacks the last columns.
    return [dict.fromkeys(COLUMNS[STEPS]) | dict(zip(COLUMNS[STEPS], row[1:], strict=False)) for row in rows]


def _run(row: Mapping[str, Any]) -> PastRun:
    if row["seconds"] is None:
        result = "killed"
    elif row["interrupted"]:
        result = "interrupted"
    else:
        result = "ok" if row["ok"] else "failed"
    return PastRun(
        number=row["run"],
        at=f"{row['started_at']:%Y-%m-%dT%H:%M:%S}Z",
        command=row["command"],
        selection=None if row["interrupted"] is None else _options(row["options"] or "", _SELECTING),
        modes=_options(row["options"] or "", ("--undo", "--defer")) or (),
        result=result,
        published=row["published"],
        error=row["error"],
    )


def _options(options: str, names: tuple[str, ...]) -> tuple[str, ...] | None:
    try:
        words = shlex.split(options)
    except ValueError:  # Masking a secret has taken a quote with it.
        return None
    return tuple(word for pair in itertools.pairwise(words) if pair[0] in names for word in pair)


def _step(row: Mapping[str, Any], run: PastRun) -> PastStep:
    counts = {
        "rows": row["row_count"],
        "rejected": row["rejected"],
        "warned": row["warned"],
        "rejected_by": json.loads(row["rejected_by"] or "{}"),
        "warned_by": json.loads(row["warned_by"] or "{}"),
    }
    told = {name: row[name] for name in ("kind", "name", "status", "reason", "seconds", "held_by", "error")}
    return PastStep(run=run, counts=counts, **told)
