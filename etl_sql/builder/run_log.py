"""The history of runs and steps, for users to query."""

import datetime
import json
from contextlib import suppress

from etl_sql.builder.results import Result
from etl_sql.builder.state import RUNS, STEPS, State
from etl_sql.core.errors import EtlError
from etl_sql.engines.base import Engine

_KEPT_RUNS = 1000


def record_run(engine: Engine, state: State, command: str, started: datetime.datetime, result: Result) -> None:
    """Adds the run to the history, unless no step did anything. Messages are left out, because they quote rows."""
    steps = [step for step in result.steps if step.status != "unchanged"]
    if not steps and not result.published:
        return
    seconds = (datetime.datetime.now(datetime.UTC) - started).total_seconds()
    # What was published stays published, whether or not there is room to note it.
    with suppress(EtlError):
        last = engine.execute(f"SELECT max(run) FROM {engine.name(RUNS)}")[0][0] if state.entry(RUNS) else None
        run = (last or 0) + 1
        when = started.replace(tzinfo=None).isoformat(" ")
        old = f"run <= {run - _KEPT_RUNS}" if run % 100 == 0 else None
        rows = [
            (
                run,
                state.owner,
                s.kind,
                s.name,
                s.status,
                s.reason,
                s.rows,
                s.rejected,
                s.warned,
                json.dumps(s.rejected_by),
                s.seconds,
            )
            for s in steps
        ]
        summary = (run, state.owner, command, when, round(seconds, 4), result.ok, result.published)
        engine.apply([state.edit(RUNS, [summary], old), state.edit(STEPS, rows, old)])
