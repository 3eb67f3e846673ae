"""Reads the settings of a source or an export that is in a bucket."""

import re

from etl_sql.core.endpoints import BucketSource
from etl_sql.project.settings import Settings
from etl_sql.project.yaml_file import Section

BUCKET_URL = re.compile(r"(s3|gs|az|sftp)://", re.IGNORECASE)
BUCKET_KEYS = ("storage",)


def read_bucket_source(url: str, section: Section, settings: Settings) -> BucketSource:
    return BucketSource(url, section.section("storage").data)
