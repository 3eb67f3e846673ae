"""Reads the settings of a source that is a database."""

from pathlib import Path

from etl_sql.core.database_source import DatabaseSource
from etl_sql.project.transfers import anchored
from etl_sql.project.yaml_file import Section

DATABASE_KEYS = ("table", "query")


def read_database_source(url: str, section: Section, root: Path) -> DatabaseSource:
    table, query = section.get("table", str), section.get("query", str)
    if (table is None) == (query is None):
        section.complain("from", "A database source needs either `table` or `query`.")
    return DatabaseSource(anchored(url, root), table, query)
