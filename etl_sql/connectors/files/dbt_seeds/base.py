"""A seed's file, and what has been decided about each of its columns."""

import glob
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.core.errors import FAILED, EtlError, Place
from etl_sql.sql.quoting import literal, literals

Execute = Callable[[str], list[tuple[Any, ...]]]  # runs a statement on DuckDB
Counts = Mapping[str, int]  # a column's cells, and how often each is there

DUCKDB_NULLS = ("", "null", "NULL", "Null")
_LONGEST_SHOWN = 60


class SeedFile(NamedTuple):
    path: Path
    shown: str  # its name in messages
    engine: str  # duckdb or postgres: whose adapter to follow
    delimiter: str
    column_types: Mapping[str, str]  # in that engine's dialect
    quote_columns: bool

    def error(self, line: int | None, cause: str, fix: str = "") -> EtlError:
        return EtlError(cause, Place(self.shown, line), fix, FAILED)

    def arguments(self) -> str:
        """Returns the arguments that DuckDB's functions for CSV need to read it."""
        return (
            f"{literal(glob.escape(str(self.path)))}, header = true, delim = {literal(self.delimiter)}, comment = '', "
            f"skip = 0, nullstr = [{literals(DUCKDB_NULLS)}], hive_partitioning = false"
        )


class Reading(NamedTuple):
    """How a column's cells become values."""

    type: str  # by DuckDB's name, unless it is declared
    # A regular expression for cells that need no look: more of them would change nothing here, and DuckDB casts them.
    plain: str | None = None
    rewrites: Mapping[str, str | None] = {}  # cells that an engine would refuse or misread, and the text to cast
    note: str | None = None  # what follows the column's name in a sentence
    is_double: bool = False  # If so, a cell is also plain when it is just how a double is printed.


class Column(NamedTuple):
    name: str
    reading: Reading
    is_declared: bool
    date_format: str | None = None  # for strptime, if DuckDB reads its dates by one

    def dated(self, cell: str) -> str:
        """Returns SQL for a cell's text, with any date in it written year first."""
        if not self.date_format:
            return cell
        return f"coalesce(CAST(try_strptime({cell}, {literal(self.date_format)}) AS VARCHAR), {cell})"


def is_null(cell: str) -> bool:
    """Tells whether dbt's Python takes a cell for NULL."""
    return cell.strip().lower() in ("", "null")


def quoted(cell: str) -> str:
    """Returns a cell as a message shows it."""
    return repr(cell if len(cell) <= _LONGEST_SHOWN else f"{cell[:_LONGEST_SHOWN]}...")
