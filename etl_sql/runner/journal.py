"""The history of runs and steps, for users to query."""

import datetime
import json
from contextlib import suppress

from etl_sql.engines.duckdb import Engine
from etl_sql.errors import SqlError
from etl_sql.runner.results import Result
from etl_sql.runner.state import RUNS, STEPS, State
from etl_sql.sql.quoting import literal

_KEPT_RUNS = 1000


def record_run(engine: Engine, state: State, command: str, started: datetime.datetime, result: Result) -> None:
    """A run in which no step did anything leaves no trace. Messages are left out, because they quote rows."""
    steps = [step for step in result.steps if step.status != "unchanged"]
    if not steps and not result.published:
        return
    seconds = (datetime.datetime.now(datetime.UTC) - started).total_seconds()
    # What was published stays published, whether or not there is room to note it.
    with suppress(SqlError), engine.transaction():
        state.create_tables(engine)
        run = engine.execute(f"SELECT coalesce(max(run), 0) + 1 FROM {engine.name(RUNS)}")[0][0]
        when = started.replace(tzinfo=None).isoformat(" ")
        state.insert(engine, RUNS, [(run, state.owner, command, when, round(seconds, 4), result.ok, result.published)])
        rows = [
            (
                run,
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
        state.insert(engine, STEPS, rows)
        if run % 100 == 0:
            for table in (RUNS, STEPS):
                engine.execute(f"DELETE FROM {engine.name(table)} WHERE run <= {literal(run - _KEPT_RUNS)}")
