"""The rows to be delivered, while they are still in DuckDB."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from etl_sql.connectors.databases.address import failure
from etl_sql.connectors.databases.values import Value
from etl_sql.connectors.files.base import Execute, path_list, quoted
from etl_sql.core.columns import fold
from etl_sql.core.errors import did_you_mean
from etl_sql.sql.quoting import identifier, literal

EXAMPLES = 3
_ROWS_AT_ONCE = 2048


class Batch:
    def __init__(self, execute: Execute, select: str, folder: Path) -> None:
        self._execute, self._rows, self._folder = execute, f"(\n{select}\n) AS batch", folder
        described = execute(f"DESCRIBE FROM {self._rows}")
        self.values = {name: Value(identifier("batch", name), type_name) for name, type_name, *_ in described}
        self.count = int(execute(f"SELECT count(*) FROM {self._rows}")[0][0])

    def checked_key(self, names: Sequence[str]) -> list[str]:
        """The key as the model spells it, once it is known to tell every row apart."""
        spellings = {fold(name): name for name in self.values}
        for name in names:
            if fold(name) not in spellings:
                fix = did_you_mean(name, self.values, f"Its columns are {', '.join(self.values)}.")
                raise failure(f"The primary_key names '{name}', which is not a column of the model.", fix)
        key = list(dict.fromkeys(spellings[fold(name)] for name in names))
        if not key:
            return key
        values = [self.values[name] for name in key]
        parts, texts = ", ".join(value.sql for value in values), ", ".join(value.text() for value in values)
        has_null = " OR ".join(f"{value.sql} IS NULL" for value in values)
        bad = f"FROM {self._rows} GROUP BY {parts} HAVING count(*) > 1 OR {has_null} ORDER BY {parts} NULLS FIRST"
        refuse_bad_keys(key, self._execute(f"SELECT {texts}, count(*) {bad} LIMIT {EXAMPLES}"))
        return key

    def examples(self, conditions: Sequence[tuple[str, str]]) -> list[str | None]:
        """For each column's name and condition, a value that meets it, ready to be shown. This is one scan."""
        found = [
            f"min(CASE WHEN {condition} THEN [{self.values[name].text()}] END)" if condition else "NULL"
            for name, condition in conditions
        ]
        if not any(condition for _, condition in conditions):
            return [None] * len(conditions)
        return [held and shown(held[0]) for held in self._execute(f"SELECT {', '.join(found)} FROM {self._rows}")[0]]

    def write_csv(self, expressions: Sequence[str]) -> Path:
        """Every value is quoted, so that none is taken for NULL or for PostgreSQL's end of data."""
        return self._write(expressions, "rows.csv", "FORMAT csv, HEADER false, FORCE_QUOTE *, NULLSTR 'NULL'")

    def python_rows(self, expressions: Sequence[str]) -> Iterator[list[tuple[Any, ...]]]:
        """A few rows at a time, for a driver that has no bulk loader."""
        import duckdb

        path = self._write(expressions, "rows.parquet", "FORMAT parquet")
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute(f"FROM read_parquet({path_list([path])}, hive_partitioning = false)")
            while rows := connection.fetchmany(_ROWS_AT_ONCE):
                yield rows

    def _write(self, expressions: Sequence[str], name: str, options: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        columns = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(expressions))
        self._execute(f"COPY (SELECT {columns} FROM {self._rows}) TO {literal(self._folder / name)} ({options})")
        return self._folder / name


def shown(value: object) -> str:
    return "NULL" if value is None else quoted(str(value))


def refuse_bad_keys(key: Sequence[str], found: Sequence[tuple[Any, ...]], how: str = "") -> None:
    """Each of `found` is a key's values, then the number of rows that have them."""
    if found:
        examples = [f"({', '.join(map(shown, row[:-1]))}) in {row[-1]:,} row{'s' * (row[-1] > 1)}" for row in found]
        raise failure(
            f"The key ({', '.join(key)}) is NULL or repeated{how}: {'; '.join(examples)}.",
            "Make the model give one row for each key, or choose another primary_key.",
        )
