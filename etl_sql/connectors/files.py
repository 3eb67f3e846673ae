"""Loads a data file into a table."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from etl_sql.sql.quoting import literal

EXTENSIONS = (".csv", ".csv.gz")


def format_of(name: str) -> str | None:
    return "csv" if name.lower().endswith(EXTENSIONS) else None


def load(execute: Callable[[str], list[tuple[Any, ...]]], table: str, path: Path, options: Mapping[str, Any]) -> int:
    settings = "header = true, delim = ',', sample_size = -1, strict_mode = true, hive_partitioning = false"
    if types := options.get("column_types"):
        settings += f", types = {{{', '.join(f'{literal(name)}: {literal(type_)}' for name, type_ in types.items())}}}"
    if spelling := options.get("date_format"):
        settings += f", {'timestampformat' if '%H' in spelling else 'dateformat'} = {literal(spelling)}"
    return int(execute(f"CREATE OR REPLACE TABLE {table} AS FROM read_csv({literal(path)}, {settings})")[0][0])
