"""Runs a data test, and describes the rows that it finds."""

import operator

from etl_sql.builder.names import Names
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import sample_of
from etl_sql.core.errors import EtlError, counted
from etl_sql.core.nodes import Test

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


def run_data_test(names: Names, test: Test, step: Step, subject_rows: int) -> None:
    """`subject_rows` is roughly how many rows the tested table has."""
    engine = names.engine
    with names.running(test.query) as sql:
        may_take_shortcut = test.subject and test.unique_column and subject_rows >= _LARGE_ROWS
        if may_take_shortcut and engine.is_surely_unique(names.meanings[test.subject or ""], test.unique_column or ""):
            count = 0
        else:
            count = engine.execute(f"SELECT count(*) FROM (\n{sql}\n) AS failing")[0][0]
        step.rows = count
        if _holds(test.error_if, count):
            step.status = "failed"
        elif _holds(test.warn_if, count):
            step.status = "warned"
        else:
            step.status = "passed"
            return
        cause = f"Found {counted(count, 'row')} that should not exist."
        step.message = str(EtlError(cause, test.place, sample_of(engine, sql)))


def _holds(condition: str | None, count: int) -> bool:
    if condition is None:
        return False
    comparison, number = condition.split()
    return bool(_COMPARISONS[comparison](count, int(number)))
