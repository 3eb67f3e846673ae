"""SQL that a setting holds, such as a key or a constraint. It is in the engine's own dialect, and reads one row."""

import re

from etl_sql.builder.explaining import column_named, failure_of, missing_column
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.errors import SqlError, did_you_mean
from etl_sql.sql.merging import bracketed
from etl_sql.sql.quoting import identifier

_NOT_NAMES = ("current_date", "current_timestamp", "localtimestamp", "true", "false", "null")


def is_name(text: str) -> bool:
    """Tells whether a setting's text can only be meant as a column's name."""
    return bool(re.fullmatch(r"(?!\d)\w+", text)) and text.lower() not in _NOT_NAMES


def checked_sql(job: Job, rows: RowSet, text: str, role: str) -> str:
    """Returns SQL for a column of the rows or an expression over them. `role` is the setting that holds the text."""
    if text in rows.columns or is_name(text):
        return identifier(column_named(job.node, text, rows.columns, role))
    sql = bracketed(text, job.engine.native)
    try:
        job.engine.columns(f"SELECT {sql} AS found FROM ({rows.sql}) AS one")
    except SqlError as error:
        if error.missing and error.missing.code == "column":
            problem = missing_column(error.missing, rows.columns, job.node.place._replace(text=""))
            problem.cause = f"In the {role} `{text}`: {problem.cause}"
            raise problem from None
        cause = f"The {role} `{text}` is neither a column nor SQL that can be run: {error.cause.splitlines()[0]}"
        raise failure_of(job.node, cause, did_you_mean(text, rows.columns)) from None
    return sql
