"""Reads the settings of a source that is a database."""

from pathlib import Path

from etl_sql.core.columns import fold
from etl_sql.core.database_source import DatabaseSource
from etl_sql.project.transfers import anchored
from etl_sql.project.yaml_file import Section


def read_database_source(url: str, section: Section, root: Path) -> DatabaseSource:
    table = section.get("table", str)
    query = section.get("query", str)
    if (table is None) == (query is None):
        fix = "For several tables, list them under `tables`." if table is None else ""
        section.complain(
            "from" if table is None else "query", "A database source needs either `table` or `query`.", fix
        )
    excluded = section.texts("exclude_columns")
    if excluded and query is not None:
        section.complain("exclude_columns", "'exclude_columns' does not apply to a query.", "Do not select them in it.")
    incremental = section.section("incremental")
    for setting in ("unique_key", "cursor"):
        needed = set(map(fold, incremental.texts(setting)))
        for name in (name for name in excluded if fold(name) in needed):
            section.complain("exclude_columns", f"'{name}' cannot be excluded, since `{setting}` needs it.")
    return DatabaseSource(anchored(url, root), table, query, tuple(sorted(set(excluded))))
