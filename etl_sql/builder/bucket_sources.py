"""Brings the objects of a bucket into a source's candidate, by way of local copies."""

from etl_sql.builder.jobs import Job
from etl_sql.core.endpoints import BucketSource
from etl_sql.core.nodes import Source


def fetch_from_bucket(job: Job, source: Source, endpoint: BucketSource) -> bool:
    """Returns False, and loads nothing, if the objects are just what they were last time."""
    raise NotImplementedError
