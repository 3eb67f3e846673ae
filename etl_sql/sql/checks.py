"""The built-in column tests, each as a query of the rows that break it."""

from collections.abc import Sequence


def not_null(table: str, column: str) -> str:
    return f"select * from {table} where {column} is null"


def unique(table: str, column: str) -> str:
    return f"{_occurrences(table, column, 'is not null')} having count(*) > 1"


def accepted_values(table: str, column: str, values: Sequence[str]) -> str:
    return _occurrences(table, column, f"not in ({', '.join(values)})")


def relationships(table: str, column: str, parent: str, field: str) -> str:
    keys = f"with etl_known_keys (etl_known_key) as (select related.{field} from {parent} as related)"
    matching = f"select 1 from etl_known_keys where etl_known_key = {column}"
    return f"{keys} select * from {table} where {column} is not null and not exists ({matching})"


def _occurrences(table: str, column: str, condition: str) -> str:
    return f"select {column}, count(*) as occurrences from {table} where {column} {condition} group by 1"
