"""Turns an engine's error into one with the user's own line, suggestions from the project, and none of our names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from etl_sql.errors import FAILED, EtlError, SqlError, did_you_mean
from etl_sql.nodes import Node, Query, fold
from etl_sql.runner.state import CANDIDATE_PREFIX, SCHEMA

if TYPE_CHECKING:
    from etl_sql.runner.workspace import Session, Workspace

_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|.* does not have a column named) "(.*?)"[^\n]*(?:\s+Candidate bindings:(.*))?', re.DOTALL
)


@contextmanager
def explained(
    workspace: "Workspace", session: "Session", query: Query, sql: str, is_as_written: bool = True
) -> Iterator[None]:
    try:
        yield
    except SqlError as error:
        offset = _offset(error, sql) if is_as_written else None
        cause, fix = (
            _about_a_table(workspace, query, error) or _about_a_column(session, query, error) or _as_it_is(error)
        )
        raise EtlError(cause, query.place(sql, offset), fix, FAILED) from None


def failure_of(node: Node, cause: str, fix: str = "") -> EtlError:
    """Without the node's line of project.yml, which adds nothing and can hold a password."""
    return EtlError(cause, node.place._replace(text=""), fix, FAILED)


def column_named(node: Node, name: str, columns: Mapping[str, str], role: str) -> str:
    """As the table spells it. `role` is the setting that names it."""
    for column in columns:
        if fold(column) == fold(name):
            return column
    at = node.place.text.rfind(name) + 1
    place = node.place._replace(column=at or None, text=node.place.text if at else "")
    raise EtlError(
        f"The {role} '{name}' is not one of its table's columns.", place, did_you_mean(name, columns), FAILED
    )


def declare_input(name: str) -> str:
    return f"Name it as an input by adding this line: -- depends_on: {{{{ ref('{name}') }}}}"


def _offset(error: SqlError, sql: str) -> int | None:
    if (start := error.statement.rfind(sql)) < 0:
        return None
    if error.offset is not None and 0 <= error.offset - start < len(sql):
        return error.offset - start
    # Without a position from the engine, the name that it complains of is the next best thing.
    named = re.search(r'"(\w+)"', error.cause)
    found = named and re.search(rf"(?i)\b{named[1]}\b", sql)
    return found.start() if found else None


def _about_a_table(workspace: "Workspace", query: Query, error: SqlError) -> tuple[str, str] | None:
    name, linker = error.missing_table, workspace.project.linker
    if not name:
        return None
    if fold(name) in query.tables:
        return f"'{name}' is not found under that schema.", "Leave the schema out, or name it with ref()."
    if fold(name) in linker.tables and "does not exist because schema" not in error.cause:
        return f"'{name}' is not found here.", f"It is built as {linker.tables[fold(name)]}. {declare_input(name)}"
    stored = [entry.relation for entry in workspace.state.relations.values() if entry.relation.schema != SCHEMA]
    known = [table.name for table in (*linker.tables.values(), *stored) if not table.name.startswith(CANDIDATE_PREFIX)]
    fix = did_you_mean(name, known, "Add a model or a seed of that name, or correct the name.")
    return f"There is no table named '{name}'.", "It is switched off with `enabled: false`." if fold(
        name
    ) in linker.disabled else fix


def _about_a_column(session: "Session", query: Query, error: SqlError) -> tuple[str, str] | None:
    if not (column := _UNKNOWN_COLUMN.match(error.cause)):
        return None
    near = [name.rpartition(".")[2] for name in re.findall(r'"([^"]*)"', column[2] or "")]
    for key in query.tables:
        with suppress(SqlError):
            near += session.engine.columns(f"SELECT * FROM {session.tables[key]}")
    near = [name for name in dict.fromkeys(near) if fold(name) != fold(column[1])]
    otherwise = f"The columns include: {', '.join(near[:8])}." if near else "Text goes in single quotes."
    return f"There is no column named '{column[1]}'.", did_you_mean(column[1], near, otherwise)


def _as_it_is(error: SqlError) -> tuple[str, str]:
    cause, _, more = error.cause.replace(CANDIDATE_PREFIX, "").replace("temp.main.", "").partition("\n")
    return cause, "\n".join([line.strip() for line in more.splitlines() if line.strip()][:4])
