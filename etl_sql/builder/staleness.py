"""Stops SQL that would read something as it is in the middle of a build, and not as it will be."""

from collections.abc import Collection, Iterable
from pathlib import PurePath

from etl_sql.builder.catalog import Connection
from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.queries import Query

_OTHER_CATALOGS = {
    *("duckdb_columns", "duckdb_tables", "duckdb_views", "sqlite_master", "sqlite_schema"),
    *("pg_attribute", "pg_class", "pg_tables", "pg_views", "to_regclass"),
}


def require_true_catalog(names: Connection, query: Query, inputs: Iterable[str]) -> None:
    """Stops a query of a part of the catalog that would show its inputs as they were."""
    asked = sorted(_OTHER_CATALOGS.intersection([*query.functions, *(parts[-1] for parts in query.others)]))
    makers = names.tables.project.graph.makers
    if asked and not names.tables.candidates.keys().isdisjoint(makers[key].key for key in inputs):
        cause = f"This asks {asked[0]}, which does not show the tables that are still to be published."
        fix = "Ask information_schema.tables or information_schema.columns, or use adapter.get_columns_in_relation()."
        raise EtlError(cause, query.place("", None), fix, FAILED)


def require_no_write_put_off(
    names: Connection, query: Query, more: Collection[str] = (), reads_rows: bool = True
) -> None:
    """Stops a query of a table or a file that an earlier hook is to write. `more` are other names that it reads."""
    tables = names.tables
    if not tables.put_off:
        return
    graph = tables.project.graph
    views = (graph.makers[key] for key in graph.tables_behind(query.tables) if graph.is_view(key))
    queries = [query, *(tables.as_rendered(own) for view in views for own in view.queries)]
    read = {*more, *(parts[-1] for each in queries for parts in each.others)}
    read.update(fold(PurePath(path).name) for each in queries for path in each.files)
    earlier = graph.upstream(names.step_of)
    for write in list(tables.put_off):
        if (
            write.name in read
            and (write.owner is None or write.owner in earlier)
            and (reads_rows or not write.changes_only_rows)
        ):
            cause = (
                f"This reads {write.name}, and the hook at {write.place} writes that only when the build is published."
            )
            fix = "Make what the hook writes a model, or read it in a later command."
            raise EtlError(cause, query.place("", None), fix, FAILED)
