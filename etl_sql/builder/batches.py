"""Makes what an incremental source has fetched fit to be merged: each row once, and no column lost."""

from collections.abc import Iterator

from etl_sql.builder import cursors
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.evolution import way_out
from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.keys import require_key_columns
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.core.columns import Columns
from etl_sql.core.errors import counted
from etl_sql.core.nodes import Cursor, Source
from etl_sql.core.type_names import element_of, fields_of, kind_of


def prepare_batch(job: Job, source: Source, cursor: Cursor) -> None:
    batch = job.batch()
    if job.merges:
        batch = _with_every_column(job, source, cursor, batch)
    require_key_columns(job, batch)
    structs = {name: type_name for name, type_name in job.loaded_columns.items() if "STRUCT(" in type_name}
    job.facts["structs"] = (job.fact("structs") or {}) | structs
    column_named(source, cursor.column, batch.columns, "cursor")
    job.has_sound_key = batch.unsound_keys(source.unique_key, may_repeat=False).is_empty()
    if job.has_sound_key:
        return
    once = batch.distinct()
    if cursor.param:  # A row that changes while an API is being paged through can come in both versions.
        once = _latest_versions(job, once, cursor)
    size = once.save(candidate_of(source.relation)).size
    if repeats := (job.step.rows or 0) - size:
        job.step.note(f"left out {counted(repeats, 'row')} that came twice")
    job.step.rows = size


def _with_every_column(job: Job, source: Source, cursor: Cursor, batch: RowSet) -> RowSet:
    """Stops if the batch has lost a column that holds values. One that may be left out is added."""
    stored = job.stored()
    structs = Columns(job.fact("structs") or {})
    for name, type_name in stored.columns.without(source.options.optional_columns).items():
        if name in batch.columns:
            lost = next(_lost_fields(name, structs.get(name, type_name), job.loaded_columns.get(name, "")), None)
        else:
            lost = name
        if lost and stored.has_values(name) and not (cursor.param and _may_be_empty(job, batch, name)):
            new = list(batch.columns.without(stored.columns))
            renamed = f" The source now has {', '.join(new)}." if new else ""
            fix = f"If the source may leave it out, add to its settings: optional_columns: [{name}]\n{way_out(job)}"
            raise failure_of(source, f"The column '{lost}' is gone, and earlier rows have values in it.{renamed}", fix)
    absent = stored.columns.without(batch.columns)
    if not absent:
        return batch
    whole = batch.as_columns(batch.columns.plus(absent))
    # An API leaves out a field that is empty. A database has dropped the column, and the copy keeps its values.
    if not cursor.param and all(name in batch.columns and name in stored.columns for name in source.unique_key):
        whole = _with_stored_values(batch, stored, absent, source)
    return whole.save(candidate_of(source.relation)).rows


def _may_be_empty(job: Job, batch: RowSet, name: str) -> bool:
    """Tells whether an API may have left a field out only because it is empty in these rows.

    Not so if a row that had a value comes without it, or if a new field comes in the place of one that all rows had.
    """
    key = job.node.unique_key
    stored = job.stored()
    if not all(column in batch.columns and column in stored.columns for column in key):
        return False
    if batch.columns.without(stored.columns) and stored.where(f"{stored.quoted(name)} IS NULL").is_empty():
        return False
    types = common_columns(stored.only(key), batch.only(key))
    filled = stored.where(f"{stored.quoted(name)} IS NOT NULL").as_columns(types)
    return filled.with_keys_in(batch.as_columns(types), key).is_empty()


def _lost_fields(path: str, stored_type: str, given_type: str) -> Iterator[str]:
    """Finds the fields that a struct had and no longer has, at any depth."""
    if kind_of(stored_type) == kind_of(given_type) == "list":
        yield from _lost_fields(path, element_of(stored_type), element_of(given_type))
    elif all(kind_of(name) == "json" and name.startswith("STRUCT(") for name in (stored_type, given_type)):
        given = Columns(fields_of(given_type))
        for name, field_type in fields_of(stored_type).items():
            if name in given:
                yield from _lost_fields(f"{path}.{name}", field_type, given[name])
            else:
                yield f"{path}.{name}"


def _with_stored_values(batch: RowSet, stored: RowSet, absent: Columns, source: Source) -> RowSet:
    key = source.unique_key
    key_columns = common_columns(batch.only(key), stored.only(key))
    old = stored.as_columns(key_columns.plus(absent))
    cast = batch.engine.cast
    same = " AND ".join(
        f"{cast(f'new.{batch.quoted(name)}', key_columns[name])} = old.{old.quoted(name)}" for name in key
    )
    kept = ", ".join(f"old.{old.quoted(name)}" for name in absent)
    sql = f"SELECT new.*, {kept} FROM ({batch.sql}) AS new LEFT JOIN ({old.sql}) AS old ON {same}"
    return RowSet(batch.engine, sql, batch.columns.plus(absent))


def _latest_versions(job: Job, rows: RowSet, cursor: Cursor) -> RowSet:
    """Returns, for each key, only the rows with its greatest cursor. A row with no key is left for the rules."""
    key = job.node.unique_key
    if rows.keyed(key).repeated_keys(key).is_empty():
        return rows
    order = cursors.ordering(job, rows, cursor.column)
    rank = f"rank() OVER (PARTITION BY {rows.quoted(*key)} ORDER BY {order.value} DESC NULLS LAST)"
    ranked = rows.with_values({"_etl_sql_rank": rank}, {"_etl_sql_rank": "BIGINT"})
    has_no_key = " OR ".join(f"{rows.quoted(name)} IS NULL" for name in key)
    return ranked.where(f"_etl_sql_rank = 1 OR {has_no_key}").as_columns(rows.columns)
