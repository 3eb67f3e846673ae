"""`history`: the last runs, or the steps of one."""

import json
from collections.abc import Mapping
from typing import Any

from etl_sql.builder.results import Step
from etl_sql.builder.run_log import read_log, run_number
from etl_sql.builder.state import RUNS, STEPS, State
from etl_sql.commands.results import History
from etl_sql.core.errors import EtlError
from etl_sql.engines.base import Engine


def history(engine: Engine, state: State, run: int | str | None, limit: int) -> History:
    if run is None:
        runs = sorted(read_log(engine, state, RUNS, limit=limit), key=lambda row: -row["run"])
    else:
        runs = read_log(engine, state, RUNS, "true" if run == "last" else f"run = {run_number(run)}", limit=1)
        if not runs:
            raise EtlError(f"There is no run {run} in the history.", fix="`etl-sql history` lists the runs.")
    steps: dict[int, list[dict[str, Any]]] = {row["run"]: [] for row in runs}
    for row in read_log(engine, state, STEPS, f"run BETWEEN {min(steps)} AND {max(steps)}") if runs else ():
        steps.setdefault(row["run"], []).append(row)
    found = History(runs=[_summary(row, steps[row["run"]]) for row in runs])
    if run is not None:
        found.run = runs[0]["run"]
        found.steps = list(map(_step, steps[runs[0]["run"]]))
    return found


def _summary(run: Mapping[str, Any], steps: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **{name: value for name, value in run.items() if name != "owner"},
        "started_at": f"{run['started_at']:%Y-%m-%dT%H:%M:%S}Z",
        "interrupted": bool(run["interrupted"]),
        "built": sum(step["status"] == "built" for step in steps),
        "failed": [step["name"] for step in steps if step["status"] == "failed"],
    }


def _step(row: Mapping[str, Any]) -> Step:
    return Step(
        **{name: row[name] for name in ("kind", "name", "status", "reason", "rejected", "warned", "seconds")},
        rows=row["row_count"],
        message=row["error"],
        rejected_by=json.loads(row["rejected_by"]),
        warned_by=json.loads(row["warned_by"] or "{}"),
        new_rows=row["new_rows"],
        held_by=row["held_by"],
    )
