"""Turns DuckDB's exceptions into errors that tell the place, the kind and any missing name."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import duckdb

from etl_sql.core.errors import Missing, SqlError

_UNKNOWN_COLUMN = (
    r'(?s)(?:Referenced column|.* does not have a column named) "(.*?)"[^\n]*(?:\s+Candidate bindings:(.*))?'
)
_UNKNOWN_SCHEMA = r'Table with name "(?:.*\.)?(.*?)" does not exist because schema'
_NO_FILES = r'No files found that match the pattern "(.*)"'


@contextmanager
def translating(statement: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise as_sql_error(error, statement) from None
    except RuntimeError as error:
        # This is how DuckDB passes on a signal that arrives during a query.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def as_sql_error(error: duckdb.Error, statement: str) -> SqlError:
    try:
        details = json.loads(str(error)[str(error).index("{") :])
        message = details["exception_message"]
    except (ValueError, KeyError):
        return SqlError(str(error).split("\n\nLINE ")[0], statement, None)
    offset = None
    if "position" in details:  # in bytes
        offset = len(statement.encode()[: int(details["position"])].decode(errors="ignore"))
    is_about_values = isinstance(error, duckdb.DataError | duckdb.InvalidInputException)
    problem = SqlError(message, statement, offset, _missing(message, details), is_about_values)
    problem.is_out_of_memory = isinstance(error, duckdb.OutOfMemoryException)
    problem.has_free_text = isinstance(error, duckdb.InvalidInputException)
    return problem


def _missing(message: str, details: Mapping[str, str]) -> Missing | None:
    """Returns the name that an error complains of. DuckDB gives some names only inside its message."""
    if details.get("error_subtype") == "MISSING_ENTRY":
        if details.get("type") == "Table":
            return Missing("table", details["name"])
        if details.get("type", "").endswith("Function"):
            return Missing("function", details["name"])
    if column := re.match(_UNKNOWN_COLUMN, message):
        near = [name.rpartition(".")[2] for name in re.findall(r'"([^"]*)"', column[2] or "")]
        return Missing("column", column[1], tuple(near))
    if table := re.match(_UNKNOWN_SCHEMA, message):
        return Missing("schema", table[1])
    if files := re.match(_NO_FILES, message):
        return Missing("file", files[1])
    return None
