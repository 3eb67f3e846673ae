"""The macros that dbt itself has, other than the cross-database ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from etl_sql.project.dbt.usual_names import usual_alias, usual_schema
from etl_sql.project.jinja.adapter import Adapter, is_full_refresh, run_query, statement
from etl_sql.project.jinja.rendering import current


def built_in_macros(adapter: Adapter, names: Mapping[str, Any]) -> Callable[[str], Mapping[str, Callable[..., Any]]]:
    """Returns a function that gives them for a dialect."""
    target = names.get("target", {})

    def generate_schema_name(custom_schema_name: str | None = None, node: Any = None) -> str:
        return usual_schema(target["schema"], custom_schema_name)

    def generate_schema_name_for_env(custom_schema_name: str | None = None, node: Any = None) -> str:
        is_custom = target["name"] == "prod" and custom_schema_name is not None
        return str(custom_schema_name).strip() if is_custom else target["schema"]

    def generate_database_name(custom_database_name: str | None = None, node: Any = None) -> str:
        return custom_database_name or target["database"]

    def get_columns_in_query(select_sql: str) -> list[str]:
        return [column.name for column in adapter.get_column_schema_from_query(select_sql)]

    def get_quoted_csv(column_names: Sequence[str]) -> str:
        return ", ".join(map(adapter.quote, column_names))

    def get_intervals_between(start_date: str, end_date: str, datepart: str) -> Any:
        table = run_query(f"select {for_dialect(adapter.type())['datediff'](start_date, end_date, datepart)}")
        return table[0][0] if table else 1

    macros: dict[str, Callable[..., Any]] = {
        "after_commit": lambda sql: json.dumps({"sql": sql, "transaction": False}),
        "before_begin": lambda sql: json.dumps({"sql": sql, "transaction": False}),
        "in_transaction": lambda sql: json.dumps({"sql": sql, "transaction": True}),
        "create_schema": adapter.create_schema,
        "drop_relation": adapter.drop_relation,
        "generate_alias_name": usual_alias,
        "generate_database_name": generate_database_name,
        "generate_schema_name": generate_schema_name,
        "generate_schema_name_for_env": generate_schema_name_for_env,
        "get_columns_in_query": get_columns_in_query,
        "get_columns_in_relation": adapter.get_columns_in_relation,
        "get_empty_subquery_sql": lambda select_sql: f"select * from (\n{select_sql}\n) as empty where false limit 0",
        "get_intervals_between": get_intervals_between,
        "get_quoted_csv": get_quoted_csv,
        "get_where_subquery": _get_where_subquery,
        "is_incremental": lambda: current().scope.is_incremental,
        "load_cached_relation": adapter.load_relation,
        "load_relation": adapter.load_relation,
        "run_query": run_query,
        "set_sql_header": _set_sql_header,
        "should_full_refresh": _should_full_refresh,
        "should_store_failures": lambda: bool(_setting("store_failures")),
        "statement": statement,
        "test_accepted_values": _test_accepted_values,
        "test_not_null": _test_not_null,
        "test_relationships": _test_relationships,
        "test_unique": _test_unique,
        "truncate_relation": adapter.truncate_relation,
    }

    @cache
    def for_dialect(dialect: str) -> Mapping[str, Callable[..., Any]]:
        from etl_sql.project.dbt.cross_database import macros_for, null_safe_equals

        flagged = {"equals": null_safe_equals} if names.get("flags", {}).get("enable_truthy_nulls_equals_macro") else {}
        return {**macros_for("postgres" if dialect == "postgres" else "duckdb"), **macros, **flagged}

    return for_dialect


def _setting(name: str) -> Any:
    rendering = current()
    rendering.guess()
    return rendering.scope.config.get(name)


def _should_full_refresh() -> bool:
    setting = _setting("full_refresh")
    return is_full_refresh() if setting is None else bool(setting)


def _set_sql_header(config: Any, caller: Callable[[], str]) -> str:
    return str(config(sql_header=caller()))


def _get_where_subquery(relation: object) -> object:
    where = _setting("where")
    return f"(select * from {relation} where {where}\n) dbt_subquery" if where else relation


def _test_unique(model: object, column_name: str) -> str:
    counted = f"select {column_name} as unique_field, count(*) as n_records from {model}"
    return f"{counted} where {column_name} is not null group by {column_name} having count(*) > 1"


def _test_not_null(model: object, column_name: str) -> str:
    return f"select * from {model} where {column_name} is null"


def _test_accepted_values(model: object, column_name: str, values: Sequence[object], quote: bool = True) -> str:
    # A NULL in a NOT IN list would let every value through.
    listed = ", ".join(f"'{value}'" if quote else str(value) for value in values if value is not None)
    counted = f"select {column_name} as value_field, count(*) as n_records from {model} group by {column_name}"
    return f"select * from ({counted}) as counted where value_field not in ({listed})"


def _test_relationships(model: object, column_name: str, to: object, field: str) -> str:
    children = f"select {column_name} as from_field from {model} where {column_name} is not null"
    parents = f"select {field} as to_field from {to}"
    is_found = f"exists (select 1 from ({parents}) as parents where to_field = from_field)"
    return f"select from_field from ({children}) as children where not {is_found}"
