"""Holds a model to its contract: the names and types of its columns, and the constraints on its rows."""

import re

from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.expressions import checked_sql
from etl_sql.builder.jobs import Job
from etl_sql.builder.next_table import next_table
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.columns import Columns, fold
from etl_sql.core.contracts import Constraint, Contract, PromisedColumn
from etl_sql.core.errors import Missing, NotFound, SqlError, closest, counted
from etl_sql.core.nodes import Model

# On PostgreSQL, dbt takes the types of one line for the same, and looks at no size.
_ALIKE_IN_POSTGRES = {
    "smallint": "integer",
    "real": "double precision",
    "character": "text",
    "character varying": "text",
    "name": "text",
}


def check_view(job: Job, contract: Contract) -> None:
    """Stops a view whose columns are not the contract's."""
    _promised_types(job, contract, f"SELECT * FROM {job.names.meanings[job.node.key]}")
    if contract.constraints:
        job.step.note("A view stores no rows, so its constraints are not checked.")


def conform(job: Job, contract: Contract) -> None:
    """Stops unless the candidate has the contract's columns, and gives it their order and their exact types."""
    if contract.refusal:  # Only `check` gets this far, and it has reported that.
        return
    batch = job.batch()
    promised = _promised_types(job, contract, batch.sql)
    given = job.engine.declared_columns(batch.sql)
    if contract.is_of_view or promised.is_exactly(given):
        return
    for name, declared in promised.items():
        if declared != given[name]:
            _check_fit(job, batch, name, declared)
    RowSet(job.engine, batch.sql, Columns(given)).as_columns(promised).save(candidate_of(job.node.relation))


def verify(job: Job, contract: Contract, candidate: Candidate | None) -> None:
    """Stops if the table as it will be breaks a constraint. With no candidate, it stays as it is."""
    node = job.node
    if contract.is_of_view or not (contract.constraints or node.keeps_rows):
        return
    rows = next_table(job, candidate) if candidate else job.stored()
    for column in contract.columns:
        if column.name not in rows.columns:
            cause = f"The contract has the column '{column.name}', which the table would not get."
            raise failure_of(node, cause, "Set `on_schema_change` to append_new_columns.")
    for constraint in contract.constraints:
        for breaking, noun in _breaches(job, rows, constraint):
            if count := breaking.count():
                cause = f"The constraint {constraint} is broken by {counted(count, noun)}."
                raise failure_of(node, cause, breaking.sample())


def _breaches(job: Job, rows: RowSet, constraint: Constraint) -> list[tuple[RowSet, str]]:
    """Returns each set of rows that has to be empty, and a noun for one of them."""
    if constraint.type == "check":  # As in a database, NULL passes.
        condition = checked_sql(job, rows, constraint.expression, "check constraint")
        return [(rows.where(f"NOT {condition}"), "row")]
    columns = [column_named(job.node, name, rows.columns, "constrained column") for name in constraint.columns]
    breaches = []
    if constraint.type != "unique":
        breaches.append((rows.unkeyed(columns), "row"))
    if constraint.type != "not_null":
        breaches.append((rows.keyed(columns).repeated_keys(columns), "repeated value"))
    return breaches


def _promised_types(job: Job, contract: Contract, select: str) -> Columns:
    """Returns the contract's columns with the engine's own names for their types. Stops if the query has others."""
    promised = {_stored_name(job, column): _declared_type(job, column) for column in contract.columns}
    given = job.engine.declared_columns(select)
    missing = [name for name in promised if name not in given]
    extra = [name for name in given if name not in promised]
    faults = [f"{name} is in the contract, and is not selected." for name in missing]
    faults += [f"{name} is selected, and is not in the contract." for name in extra]
    for name, declared in promised.items():
        if name in given and _family(job, given[name]) != _family(job, declared):
            faults.append(f"{name} is {given[name]}, and the contract says {declared}.")
    if not faults:
        return Columns(promised)
    error = failure_of(job.node, "The columns are not those of the contract.", "\n".join(faults))
    if len(faults) == len(missing) and error.place:  # `check` can then allow for an input that it only partly knows.
        raise NotFound(Missing("column", missing[0]), error.cause, error.place, error.fix, closest(missing[0], extra))
    raise error


def _is_in_engines_dialect(job: Job) -> bool:
    return not isinstance(job.node, Model) or job.node.query.dialect == job.engine.dialect


def _stored_name(job: Job, column: PromisedColumn) -> str:
    is_folded = job.engine.minds_case and not column.is_quoted and _is_in_engines_dialect(job)
    return fold(column.name) if is_folded else column.name


def _declared_type(job: Job, column: PromisedColumn) -> str:
    """Returns the engine's own name for a column's type, which is written in the dialect of its model."""
    engine = job.engine
    try:
        if _is_in_engines_dialect(job):
            value = f"CAST(NULL AS {engine.native(column.data_type)})"
        else:
            with job.workspace.empty.held() as local:
                value = engine.cast("NULL", local.columns(f"SELECT CAST(NULL AS {column.data_type}) AS x")["x"])
        return engine.declared_columns(f"SELECT {value} AS x")["x"]
    except SqlError as error:
        cause = f"The data_type '{column.data_type}' of the column '{column.name}' is not a type."
        raise failure_of(job.node, cause, error.cause.splitlines()[0]) from None


def _family(job: Job, declared: str) -> str:
    """Returns what two types have in common if a contract takes one for the other."""
    if job.engine.dialect != "postgres":
        return declared
    plain = re.sub(r"\([-\d, ]*\)", "", declared)
    element = plain.removesuffix("[]")
    return _ALIKE_IN_POSTGRES.get(element, element) + plain.removeprefix(element)


def _check_fit(job: Job, rows: RowSet, name: str, declared: str) -> None:
    """Stops if a value is too large for the size that a column is declared with, and counts those that it rounds."""
    value = rows.quoted(name)
    changed = rows.only([name]).where(f"{job.engine.cast(value, declared)} <> {value}")
    try:
        count = changed.count()
    except SqlError as error:
        cause = f"The column '{name}' has a value that does not fit its type in the contract, {declared}."
        raise failure_of(job.node, cause, error.cause) from None
    if count and _family(job, declared).startswith(("text", "bit")):
        cause = f"The column '{name}' has {counted(count, 'value')} too long for its type in the contract, {declared}."
        raise failure_of(job.node, cause, changed.sample())
    if count:
        job.step.note(f"The contract's type {declared} rounds {counted(count, 'value')} of {name}.")
