"""How the columns of a table that keeps its rows may change. No stored or new value may change on the way."""

from collections.abc import Collection

from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet, common_type, survives
from etl_sql.builder.stand_ins import WIDE_INTEGERS
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import counted
from etl_sql.core.nodes import PythonModel


def next_columns(job: Job, stored: RowSet, batch: RowSet, own: Collection[str] = ()) -> Columns:
    """Returns the columns that the table will have. `own` are those that it adds to its batches by itself."""
    node = job.node
    policy = node.history.on_schema_change
    require_stored_columns(job, stored, [*(part for part in node.unique_key if part in batch.columns), *own])
    if policy == "fail":
        _require_same_columns(job, stored.columns, batch.columns)
    stored = stored.as_columns(Columns({**stored.columns, **job.settled_types}))
    columns = {}
    for name, stored_type in stored.columns.items():
        if name in batch.columns:
            columns[name] = _next_type(job, stored, batch, name)
        elif fold(name) in own or policy == "append_new_columns":
            columns[name] = stored_type
        elif policy != "sync_all_columns":
            fix = f"To keep it, select: cast(null as {stored_type}) as {name}\n{way_out(job)}"
            raise failure_of(node, f"The column '{name}' is gone, and earlier rows have values in it.", fix)
    if policy != "ignore":
        return Columns(columns).plus(batch.columns)
    if new := batch.columns.without(columns):
        job.step.note(f"The table does not get {', '.join(new)}, since `on_schema_change` is ignore.")
    return Columns(columns)


def _require_same_columns(job: Job, stored: Columns, given: Columns) -> None:
    if changes := column_notes(stored, given):
        cause = f"The columns have changed, and `on_schema_change` is fail: {'; '.join(changes)}."
        raise failure_of(job.node, cause, f"Select them as they were, or set it to another value.\n{way_out(job)}")


def _next_type(job: Job, stored: RowSet, batch: RowSet, name: str) -> str:
    """Returns the type for a column that the table and the batch both have."""
    node = job.node
    stored_type = stored.columns[name]
    given = batch.columns[name]
    if given == stored_type or (given, stored_type) == WIDE_INTEGERS:
        return stored_type
    fix = f"Cast it to {stored_type}."
    if _takes_new_types(job) and survives(stored, name, given):
        return given
    if isinstance(node, PythonModel) and not stored.has_values(name):  # Its type was only a stand-in.
        return given
    if node.contract:
        fix = f"Declare it as {stored_type} in the contract."
    elif node.history.on_schema_change or isinstance(node, PythonModel):  # Python's types follow each batch's values.
        if survives(batch, name, stored_type):
            return stored_type
        # dbt would round or fail here. To make text of the stored values would break whatever reads them.
        common = common_type(stored, batch, name)
        if common and (common != "VARCHAR" or not stored.has_values(name)):
            return common
    elif node.kind == "source":  # Its types are inferred anew from each fetch, so a narrower one is no mistake.
        if common := common_type(stored, batch, name):
            return common
        fix = f"If {stored_type} holds the new values, declare that under `column_types`."
    elif (common := common_type(stored, batch, name)) and (common == given or not batch.has_values(name)):
        return common
    cause = f"The column '{name}' was {stored_type} and is now {given}, which could lose values."
    raise failure_of(node, cause, f"{fix}\n{way_out(job)}")


def _takes_new_types(job: Job) -> bool:
    """Tells whether the table's types are to follow the batch's, and not the other way round."""
    return job.node.contract is not None or job.node.history.on_schema_change == "sync_all_columns"


def with_stored_sizes(job: Job, changes: RowSet) -> RowSet:
    """Returns the changes with sizes, such as that of a varchar(10), which cut neither them nor the stored rows.

    A publish gives the table the exact types of its changes, and `Columns` does not tell such sizes apart.
    """
    engine = job.engine
    stored = job.stored()
    before = engine.declared_columns(stored.sql)
    if stored.columns.is_exactly(before):  # This engine has no such sizes.
        return changes
    old = stored.as_columns(changes.columns)
    now = engine.declared_columns(changes.sql)
    given = Columns(engine.declared_columns(job.batch().sql))
    values = {}
    for name, type_name in changes.columns.items():
        if name not in before or before[name] == now[name]:
            continue
        choices = [before[name], now[name]] if stored.columns[name] == type_name else [now[name]]
        if _takes_new_types(job) and job.batch().columns.get(name) == type_name:
            choices.insert(0, given[name])
        fitting = (
            choice
            for choice in choices
            if (choice == before[name] or _is_uncut(old, name, choice)) and _is_uncut(changes, name, choice)
        )
        values[name] = engine.cast(changes.quoted(name), next(fitting, type_name))
    return changes.with_values(values, {}) if values else changes


def _is_uncut(rows: RowSet, name: str, declared: str) -> bool:
    if rows.columns[name] == "JSON":  # Its two forms differ only in how they spell a value.
        return True
    cast = rows.engine.cast
    value = rows.quoted(name)
    return rows.where(f"{cast(cast(value, declared), 'VARCHAR')} <> {cast(value, 'VARCHAR')}").is_empty()


def require_stored_columns(job: Job, stored: RowSet, names: Collection[str]) -> None:
    for name in names:
        if name not in stored.columns:
            raise failure_of(job.node, f"The rows of earlier runs have no column '{name}'.", way_out(job))


def column_notes(before: Columns, after: Columns) -> list[str]:
    """Says which columns are new, which have another type, and which are gone."""
    changed = ((name, type_name) for name, type_name in after.items() if before.get(name) != type_name)
    notes = [f"{name} is now {type_name}" if name in before else f"{name} is new" for name, type_name in changed]
    return notes + [f"{name} is gone" for name in before.without(after)]


def way_out(job: Job) -> str:
    """Says how to start the table again, and what that costs."""
    node = job.node
    if not node.can_be_refreshed:
        return f"To start afresh, give the {node.kind} another name."
    rows = counted(job.stored().count(), "earlier row")
    return f"To drop its {rows} instead: etl-sql build{job.workspace.common_options} -s {node.name} --full-refresh"
