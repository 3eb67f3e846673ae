"""Decides a seed's columns: their names from its header, and their types from their cells."""

import re
import string
from collections.abc import Collection, Sequence

from etl_sql.connectors.files.dbt_seeds.base import DUCKDB_NULLS, Column, Counts, Execute, Reading, SeedFile, is_null
from etl_sql.connectors.files.dbt_seeds.declared import ANYTHING, YEAR_FIRST, as_declared, calendar_type
from etl_sql.connectors.files.dbt_seeds.moments import as_moments
from etl_sql.connectors.files.dbt_seeds.numbers import as_numbers
from etl_sql.core.columns import fold
from etl_sql.core.errors import SqlError
from etl_sql.sql.quoting import literals

_PLAIN_BOOLEAN = "true|false|True|False|TRUE|FALSE"
_QUOTED_NAME = re.compile(r'"([^"]|"")+"')
_TEXT_TYPE = re.compile(r"(?i)\s*(text|string|n?varchar|n?char|character|bpchar)\b")


def names_of(file: SeedFile, header: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the names that `column_types` knows the columns by, and notes on them."""
    names: dict[str, None] = {}
    notes = []
    for at, written in enumerate(header):
        stem = written or string.ascii_lowercase[at % 26] * (at // 26 + 1)
        name = stem
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem}_{copies}"
        names[name] = None
        if name != written:
            problem = f"repeats the name '{written}'" if written else "has no name"
            notes.append(f"Column {at + 1} {problem}, and is called '{name}', as in dbt.")
    undeclared = {fold(name): name for name in names if name not in file.column_types}
    for key in file.column_types:
        if key not in names and fold(key) in undeclared:
            notes.append(f"As in dbt, '{key}' in `column_types` does not apply to '{undeclared[fold(key)]}'.")
    _require_distinct(file, [_stored_name(file, name) for name in names])
    return list(names), notes


def column_of(file: SeedFile, name: str, counts: Counts) -> Column:
    """Decides a column from its cells. Plain ones may be left out, once it has had some of them."""
    nulls = [cell for cell in counts if is_null(cell)]
    if nulls:
        counts = dict(counts)
        for cell in nulls:
            del counts[cell]
    declared = file.column_types.get(name)
    reading = as_declared(declared, counts, file.engine) if declared else _inferred(counts, file.engine)
    if file.engine == "duckdb" and _TEXT_TYPE.match(reading.type):
        nulls = [cell for cell in nulls if cell in DUCKDB_NULLS]
    reading = reading._replace(rewrites={**reading.rewrites, **dict.fromkeys(nulls)})
    return Column(_stored_name(file, name), reading, is_declared=bool(declared))


def with_date_formats(
    execute: Execute, file: SeedFile, columns: Sequence[Column], counts: Sequence[Counts]
) -> list[Column]:
    """Gives a format to declared dates that are not written year first. For dbt, too, DuckDB guesses it."""
    types = [calendar_type(column.reading.type) if column.is_declared else None for column in columns]
    unusual = [at for at, kind in enumerate(types) if kind and _has_other_dates(counts[at])]
    found = list(columns)
    if file.engine != "duckdb" or not unusual:
        return found
    arguments = f"{file.arguments()}, types = [{literals(kind or 'VARCHAR' for kind in types)}]"
    try:
        [(of_dates, of_timestamps)] = execute(f"SELECT DateFormat, TimestampFormat FROM sniff_csv({arguments})")
    except SqlError as error:
        if not error.is_about_values:
            raise
        return found  # The load will name the first date that cannot be read.
    for at in unusual:
        found[at] = found[at]._replace(date_format=of_dates if types[at] == "DATE" else of_timestamps)
    return found


def notes_on(columns: Sequence[Column]) -> list[str]:
    notes = []
    for column in columns:
        if column.reading.note:
            notes.append(f"Column '{column.name}' {column.reading.note}")
        if column.date_format and not column.date_format.startswith("%Y"):
            notes.append(f"Column '{column.name}' is read as {column.date_format}, which DuckDB guesses for dbt too.")
    return notes


def _inferred(cells: Collection[str], engine: str) -> Reading:
    if not cells:
        return Reading("INTEGER")
    if reading := as_numbers(cells, engine) or as_moments(cells, engine):
        return reading
    if all(cell.strip().lower() in ("true", "false") for cell in cells):
        return Reading("BOOLEAN", _PLAIN_BOOLEAN, {cell: cell.strip() for cell in cells})
    return Reading("VARCHAR", ANYTHING)


def _has_other_dates(cells: Collection[str]) -> bool:
    is_year_first = re.compile(YEAR_FIRST).match
    return not all(is_year_first(cell) or is_null(cell) for cell in cells)


def _stored_name(file: SeedFile, name: str) -> str:
    if file.quote_columns:
        return name
    bare = name.strip() or name
    if _QUOTED_NAME.fullmatch(bare):  # dbt puts it into SQL as it stands.
        return bare[1:-1].replace('""', '"')
    return fold(bare) if file.engine == "postgres" else bare


def _require_distinct(file: SeedFile, names: Sequence[str]) -> None:
    seen: dict[str, int] = {}
    for number, name in enumerate(names, start=1):
        first = seen.setdefault(fold(name) if file.engine == "duckdb" else name, number)
        if first != number:
            raise file.error(1, f"Columns {first} and {number} would both be named '{name}'.", "Rename one of them.")
