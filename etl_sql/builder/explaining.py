"""Turns an engine's error into one with the user's own line, suggestions from the project, and none of our names."""

import re
from collections.abc import Iterable

from etl_sql.builder.state import CANDIDATE_PREFIX, SCHEMA, State
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import FAILED, EtlError, Missing, NotFound, Place, SqlError, closest, did_you_mean
from etl_sql.core.nodes import Node
from etl_sql.core.queries import Query
from etl_sql.project.linker import Linker


def place_of(error: SqlError, query: Query, sql: str) -> Place:
    """Returns the user's line for an error in a statement that holds `sql`, the query as it ran."""
    if (start := error.statement.rfind(sql)) < 0:
        return query.place(sql, None)
    if error.offset is not None and 0 <= error.offset - start < len(sql):
        return query.place(sql, error.offset - start)
    # Without a position from the engine, the name that it complains of is the next best thing.
    named = re.search(r'"(\w+)"', error.cause)
    found = named and re.search(rf"(?i)\b{named[1]}\b", sql)
    return query.place(sql, found.start() if found else None)


def missing_table(linker: Linker, state: State, query: Query, missing: Missing, place: Place) -> EtlError:
    name = missing.name
    if fold(name) in query.tables:
        fix = "Leave the schema out, or name it with ref()."
        return EtlError(f"'{name}' is not found under that schema.", place, fix, FAILED)
    if fold(name) in linker.tables:
        fix = f"It is built as {linker.tables[fold(name)]}. {declare_input(name)}"
        return EtlError(f"'{name}' is not found here.", place, fix, FAILED)
    stored = [entry.relation for entry in state.relations.values() if entry.relation.schema != SCHEMA]
    known = [table.name for table in (*linker.tables.values(), *stored) if not table.name.startswith(CANDIDATE_PREFIX)]
    cause = f"There is no table named '{name}'."
    if fold(name) in linker.disabled:
        return NotFound(missing, cause, place, "It is switched off with `enabled: false`.")
    fix = did_you_mean(name, known, "Add a model or a seed of that name, or correct the name.")
    return NotFound(missing, cause, place, fix, closest(name, known))


def missing_column(missing: Missing, columns: Iterable[str], place: Place) -> NotFound:
    """`columns` are those of the tables that the query reads."""
    near = [name for name in dict.fromkeys([*missing.near, *columns]) if fold(name) != fold(missing.name)]
    otherwise = f"The columns include: {', '.join(near[:8])}." if near else "Text goes in single quotes."
    cause = f"There is no column named '{missing.name}'."
    return NotFound(missing, cause, place, did_you_mean(missing.name, near, otherwise), closest(missing.name, near))


def in_the_engines_words(error: SqlError, place: Place) -> EtlError:
    cause, _, more = error.cause.replace(CANDIDATE_PREFIX, "").replace("temp.main.", "").partition("\n")
    fix = "\n".join([line.strip() for line in more.splitlines() if line.strip()][:4])
    explained = NotFound(error.missing, cause, place, fix) if error.missing else EtlError(cause, place, fix, FAILED)
    explained.has_free_text = error.has_free_text or error.sqlstate == "P0001"
    return explained


def failure_of(node: Node, cause: str, fix: str = "") -> EtlError:
    """Returns a step's error without the node's line of project.yml, which adds nothing and can hold a password."""
    return EtlError(cause, node.place._replace(text=""), fix, FAILED)


def column_named(node: Node, name: str, columns: Columns, role: str) -> str:
    """Returns the table's own name for a column that a setting names. `role` is that setting."""
    if name in columns:
        return columns.real_name(name)
    at = node.place.text.rfind(name) + 1
    place = node.place._replace(column=at or None, text=node.place.text if at else "")
    cause = f"The {role} '{name}' is not one of its table's columns."
    raise NotFound(Missing("column", name), cause, place, did_you_mean(name, columns), closest(name, columns))


def declare_input(name: str) -> str:
    return f"Name it as an input by adding this line: -- depends_on: {{{{ ref('{name}') }}}}"
