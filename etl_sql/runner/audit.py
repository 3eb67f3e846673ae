"""Runs a test, and describes the rows that it finds."""

import operator

from etl_sql.engines.base import Engine
from etl_sql.errors import EtlError, counted
from etl_sql.grid import grid
from etl_sql.nodes import Test
from etl_sql.runner.results import Step
from etl_sql.runner.workspace import Session, Workspace

_SAMPLE_ROWS, _SAMPLE_WIDTH = 5, 40
_LARGE_ROWS = 20_000
_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
}


def audit(workspace: Workspace, session: Session, test: Test, step: Step) -> None:
    with workspace.running(session, test.query) as sql:
        is_large = test.subject and workspace.row_counts.get(test.subject, 0) >= _LARGE_ROWS
        if (
            is_large
            and test.unique_column
            and session.engine.is_surely_unique(session.tables[test.subject or ""], test.unique_column)
        ):
            count = 0
        else:
            count = session.engine.execute(f"SELECT count(*) FROM (\n{sql}\n) AS failing")[0][0]
        step.rows = count
        step.status = (
            "failed" if _holds(test.error_if, count) else "warned" if _holds(test.warn_if, count) else "passed"
        )
        if step.status != "passed":
            sample = sample_of(session.engine, sql)
            step.message = str(EtlError(f"Found {counted(count, 'row')} that should not exist.", test.place, sample))


def sample_of(engine: Engine, select: str) -> str:
    return grid(*engine.rows(select, _SAMPLE_ROWS), widest=_SAMPLE_WIDTH)


def _holds(condition: str | None, count: int) -> bool:
    if condition is None:
        return False
    comparison, number = condition.split()
    return bool(_COMPARISONS[comparison](count, int(number)))
