"""How the columns of a table that keeps its rows may change. No stored or new value may change on the way."""

from collections.abc import Collection

from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet, common_type
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import counted


def next_columns(job: Job, stored: RowSet, batch: RowSet, own: Collection[str] = ()) -> Columns:
    """Returns the columns that the table will have. `own` are those that it adds to its batches by itself."""
    node = job.node
    require_stored_columns(job, stored, (*node.unique_key, *own))
    # A source's types are inferred anew from each fetch, so a narrower one is no sign of a mistake.
    may_narrow = node.kind == "source"
    stored = stored.as_columns(Columns({**stored.columns, **job.settled_types}))
    columns = {}
    for name, stored_type in stored.columns.items():
        if fold(name) in own:
            columns[name] = stored_type
            continue
        if name not in batch.columns:
            fix = f"To keep it, select: cast(null as {stored_type}) as {name}\n{way_out(job)}"
            raise failure_of(node, f"The column '{name}' is gone, and earlier rows have values in it.", fix)
        given = batch.columns[name]
        common = common_type(stored, batch, name)
        if not common or (common != given and not may_narrow and batch.has_values(name)):
            cause = f"The column '{name}' was {stored_type} and is now {given}, which could lose values."
            fix = f"Cast it to {stored_type}."
            if may_narrow:
                fix = f"If {stored_type} holds the new values, declare that under `column_types`."
            raise failure_of(node, cause, f"{fix}\n{way_out(job)}")
        columns[name] = common
    return Columns(columns).plus(batch.columns)


def require_stored_columns(job: Job, stored: RowSet, names: Collection[str]) -> None:
    for name in names:
        if name not in stored.columns:
            raise failure_of(job.node, f"The rows of earlier runs have no column '{name}'.", way_out(job))


def column_notes(before: Columns, after: Columns) -> list[str]:
    """Says which columns are new, and which have another type."""
    changed = ((name, type_name) for name, type_name in after.items() if before.get(name) != type_name)
    return [f"{name} is now {type_name}" if name in before else f"{name} is new" for name, type_name in changed]


def require_key_columns(job: Job, rows: RowSet) -> None:
    for name in job.node.unique_key:
        column_named(job.node, name, rows.columns, "unique_key")


def require_sound_key(job: Job, rows: RowSet, what: str = "the new rows") -> None:
    """Stops if the key does not tell the rows apart. `what` names them."""
    node = job.node
    if not node.unique_key:
        return
    unsound = rows.unsound_keys(node.unique_key, node.key_may_repeat)
    if count := unsound.count():
        fault = "NULL" if node.key_may_repeat else "NULL or repeated"
        cause = f"The unique_key ({', '.join(node.unique_key)}) is {fault} in {what}: {counted(count, 'value')}."
        raise failure_of(node, cause, unsound.sample())


def way_out(job: Job) -> str:
    """Says how to start the table again, and what that costs."""
    node = job.node
    if not node.can_be_refreshed:
        return f"To start afresh, give the {node.kind} another name."
    rows = counted(job.stored().count(), "earlier row")
    return f"To drop its {rows} instead: etl-sql build{job.workspace.common_options} -s {node.name} --full-refresh"
