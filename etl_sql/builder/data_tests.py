"""Runs a data test, and describes the rows that it finds."""

import math
import operator
from decimal import Decimal
from typing import Any

from etl_sql.builder.names import Names
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import sample_of
from etl_sql.builder.state import FAILURES
from etl_sql.core.errors import FAILED, EtlError, counted
from etl_sql.core.nodes import Test
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Drop, Engine, Stored

LARGE_ROWS = 20_000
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
    with names.reading(test.query) as sql:
        if test.limit is not None:
            sql = f"SELECT * FROM (\n{sql}\n) AS limited LIMIT {test.limit}"
        if test.failures:
            sql = _stored(names, test.failures, sql)
        may_take_shortcut = test.subject and test.unique_column and subject_rows >= LARGE_ROWS
        if may_take_shortcut and engine.is_surely_unique(names.meanings[test.subject or ""], test.unique_column or ""):
            count = 0
        else:
            measure = engine.native(test.fail_calc) if test.fail_calc else "count(*)"
            found = engine.execute(f"SELECT {measure}\nFROM (\n{sql}\n) AS failing")
            count = (found and found[0][0]) or 0  # A sum of no rows is NULL.
        if not isinstance(count, int | float | Decimal) or not math.isfinite(count):
            raise EtlError(f"Its fail_calc gives {count!r}, which is not a number.", test.place, exit_code=FAILED)
        step.rows = int(count)
        if _holds(engine, test.error_if, count):
            step.status = "failed"
        elif _holds(engine, test.warn_if, count):
            step.status = "failed" if test.warnings_fail else "warned"
        else:
            step.status = "passed"
            return
        cause = (
            f"Its fail_calc gives {count}."
            if test.fail_calc
            else f"Found {counted(count, 'row')} that should not exist."
        )
        step.message = str(EtlError(cause, test.place, sample_of(engine, sql)))
        if test.failures:
            step.note(f"  They are stored in {test.failures}.")


def _stored(names: Names, table: Relation, sql: str) -> str:
    """Stores a test's rows at once, since they are wanted most when nothing is published. Returns a query of them."""
    engine = names.engine
    state = names.tables.state
    if (old := state.entry(table)) and old.type != "TABLE":
        engine.apply([Drop(old)])
    with engine.transaction():
        engine.create_table(table, sql)
        engine.comment(Stored(table, "TABLE", state.label(FAILURES, "last")))
    return f"SELECT * FROM {engine.name(table)}"


def _holds(engine: Engine, condition: str | None, count: Any) -> bool:
    if condition is None:
        return False
    comparison, _, number = condition.partition(" ")
    if comparison in _COMPARISONS and number.isdigit():
        return bool(_COMPARISONS[comparison](count, int(number)))
    return bool(engine.execute(f"SELECT {count} {condition}")[0][0])
