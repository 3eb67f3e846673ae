"""The history of runs and their steps. It holds no secret and no value from a row."""

import datetime
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from etl_sql.builder.database import opened
from etl_sql.builder.masking import without_values
from etl_sql.builder.results import Result, Step
from etl_sql.builder.state import COLUMNS, FORMAT, RUNS, STEPS, State
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Change, Engine
from etl_sql.project.loader import Project
from etl_sql.sql.quoting import literal, literals

_KEPT_RUNS = 1000
_ADDED_COLUMNS = {RUNS: ["interrupted", "options", "error"], STEPS: ["new_rows", "warned_by", "held_by", "error"]}


class RunLog:
    """One run's entry. It is made before the work, so that a run that is killed leaves one too."""

    def __init__(self, project: Project, engine: Engine, state: State, command: str, options: str) -> None:
        self.state = state  # as it is once the entry has been made
        self._project = project
        self._engine = engine
        self._command = command
        self._options = project.settings.secrets.redact(options)
        self._started = datetime.datetime.now(datetime.UTC)
        last: Sequence[Any] = ()
        if state.entry(RUNS):
            last = next(iter(engine.execute(f"SELECT * FROM {engine.name(RUNS)} ORDER BY run DESC LIMIT 1")), ())
        self.number: int = last[0] + 1 if last else 1
        self._may_lack_columns = bool(state.entry(RUNS)) and len(last) < len(COLUMNS[RUNS])
        self._has_entry = False

    def begin(self) -> None:
        """Enters the run as one that has not ended, unless a write of its own would take the engine seconds."""
        if self._engine.has_transactions:
            self._engine.apply([*self.state.writing({}), *self._entry(Result(ok=False))])
            self.state = self.state.once_written()
            self._may_lack_columns = False
            self._has_entry = True

    def publishing(self) -> list[Change]:
        """Returns the changes that mark the run as one that published, for the transaction that does."""
        return self._entry(Result(ok=False, published=True)) if self._has_entry else []

    def is_kept(self, result: Result) -> bool:
        """A run that did nothing is left out of the history, unless it is the first to succeed after a failure."""
        has_acted = result.published or any(step.status != "unchanged" for step in result.steps)
        return has_acted or not result.ok or self.state.has_failed or self._has_mended_a_step(result)

    def _has_mended_a_step(self, result: Result) -> bool:
        """Tells whether a step that last failed has now worked, as a source does that brings its old rows again."""
        worked = {(step.kind, step.name) for step in result.steps if step.seconds}
        where = f"name IN ({literals(name for _, name in worked)})"
        rows = sorted(read_log(self._engine, self.state, STEPS, where), key=lambda row: row["run"]) if worked else []
        last = {(row["kind"], row["name"]): row["status"] for row in rows}
        return any(last.get(step) in ("failed", "interrupted") for step in worked)

    def end(self, result: Result, is_interrupted: bool = False) -> None:
        """Completes the entry."""
        # What was published stays published, whether or not there is room to note it.
        with suppress(EtlError):
            if self.is_kept(result):
                self._engine.apply(self._entry(result, is_interrupted, is_over=True))
                result.run = self.number
            elif self._has_entry:
                self._engine.apply([self.state.edit(RUNS, delete_where=f"run = {self.number}")])

    def _entry(self, result: Result, is_interrupted: bool = False, is_over: bool = False) -> list[Change]:
        seconds = round((datetime.datetime.now(datetime.UTC) - self._started).total_seconds(), 4) if is_over else None
        run = (
            *(self.number, self.state.owner, self._command, self._started.replace(tzinfo=None).isoformat(" ")),
            *(seconds, result.ok, result.published, not is_over or is_interrupted, self._options or None),
            result.error and without_values(self._project, None, result.error, False),
        )
        steps = [self._row(step) for step in result.steps if step.status != "unchanged" or step.seconds]
        old = f"run <= {self.number - _KEPT_RUNS}" if is_over and self.number % 100 == 0 else None
        replaced = " OR ".join(filter(None, [old, f"run = {self.number}" if self._has_entry else None]))
        edits = [self.state.edit(RUNS, [run], replaced or None)]
        if steps or old or self._may_lack_columns:
            edits.append(self.state.edit(STEPS, steps, old))
        if self._may_lack_columns:
            edits = [edit._replace(added=_ADDED_COLUMNS[edit.table]) for edit in edits]
        return list(edits)

    def _row(self, step: Step) -> tuple[object, ...]:
        error = None
        if step.status in ("failed", "warned") and step.message:
            nodes = self._project.graph.nodes
            node = nodes.get(f"{step.kind}:{fold(step.name)}") or nodes.get(fold(step.name))
            error = without_values(self._project, node, step.message, step.has_free_text)
        return (
            *(self.number, self.state.owner, step.kind, step.name, step.status, step.reason),
            *(step.rows, step.rejected, step.warned, json.dumps(step.rejected_by), step.seconds),
            *(step.new_rows, json.dumps(step.warned_by), step.held_by, error),
        )


def record_refusal(project: Project, command: str, options: str, error: EtlError) -> None:
    """Enters a run that stopped before its first step, if the database has a history and is free."""
    file = project.settings.target.file
    if file is None or file.exists():
        with suppress(EtlError), opened(project, False, 0, lambda _: None) as (engine, state):
            if state.format == FORMAT and state.entry(RUNS):
                RunLog(project, engine, state, command, options).end(Result(ok=False, error=str(error)))


def read_log(
    engine: Engine, state: State, table: Relation, where: str = "true", limit: int = 0
) -> list[dict[str, Any]]:
    """Returns the project's rows of RUNS or STEPS, by column. With a `limit`, those of the last runs come first."""
    if not state.entry(table):
        return []
    select = f"SELECT * FROM {engine.name(table)} WHERE owner = {literal(state.owner)} AND {where}"
    rows = engine.execute(f"{select} ORDER BY run DESC LIMIT {limit}" if limit else select)
    # A table that an earlier release wrote lacks the last columns.
    return [dict.fromkeys(COLUMNS[table]) | dict(zip(COLUMNS[table], row, strict=False)) for row in rows]


def run_number(given: int | str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(given)):
        raise EtlError(f"'{given}' is not a run.", fix="Give a number that `etl-sql history` lists, or `last`.")
    return int(given)
