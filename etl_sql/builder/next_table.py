"""A step's own table as it will be once its candidate is published."""

from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.names import replaced_by
from etl_sql.builder.rowsets import RowSet
from etl_sql.sql.merging import table_to_be


def next_table(job: Job, candidate: Candidate) -> RowSet:
    """Returns all of its rows: the candidate's, and any stored ones that they do not replace."""
    rows = job.batch()
    if candidate.form != "changes":
        return rows
    stored = job.stored().as_columns(rows.columns)
    changes = job.engine.name(candidate_of(job.node.relation))
    return RowSet(job.engine, table_to_be(stored.sql, changes, replaced_by(job.engine, candidate)), rows.columns)
