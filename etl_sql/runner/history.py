"""Incremental tables and snapshots: turns a candidate of new rows into the changes to what is published."""

import datetime
from collections.abc import Mapping

from etl_sql.engines.base import Engine
from etl_sql.errors import Problems, counted
from etl_sql.nodes import VALID_FROM, VALID_TO, Source, Table, fold
from etl_sql.runner.audit import sample_of
from etl_sql.runner.explaining import column_named, failure_of
from etl_sql.runner.state import Label, State, candidate_of
from etl_sql.sql import merging
from etl_sql.sql.quoting import identifier, literal


def require_no_loss(state: State, node: Table, full_refresh: bool, problems: Problems) -> None:
    stored = state.materialized(node)
    if stored == node.materialized:
        return
    if stored == "snapshot":
        fix = "Make it a snapshot again. To give the history up, remove the model and run `etl-sql clean`."
        problems.add(
            f"{node.relation} holds a snapshot's history, which a {node.materialized} would erase.", node.place, fix
        )
    elif stored == "incremental" and not full_refresh:
        cause = f"{node.relation} holds the rows of earlier runs, which a {node.materialized} would discard."
        problems.add(cause, node.place, f"To discard them, add: -s {node.name} --full-refresh")


def builds_on_published(state: State, engine: Engine, node: Table, full_refresh: bool) -> bool:
    """Whether this run adds to the table. One without a label has been adopted, rows and all."""
    entry = state.entry(node.relation)
    label = Label.of(entry)
    if not node.keeps_rows or not entry or entry.type != "TABLE" or (label and label.materialized != node.materialized):
        return False
    if full_refresh and node.can_be_refreshed:
        return False
    # On an empty table, `where t > (select max(t) from this)` would never let a row in.
    return bool(engine.execute(f"SELECT 1 FROM {engine.name(node.relation)} LIMIT 1"))


def start(engine: Engine, node: Table) -> None:
    """For a table that is built from nothing."""
    candidate = candidate_of(node.relation)
    rows = f"SELECT * FROM {engine.name(candidate)}"
    columns = _checked_columns(engine, node, rows)
    if node.is_snapshot:
        engine.create_table(candidate, merging.opened(rows, [*columns, VALID_FROM, VALID_TO], _now(engine, None)))


def make_changes(engine: Engine, node: Table, has_same_inputs: bool) -> tuple[int, str | None]:
    """Returns how many rows the table will have, and what changes, if anything does."""
    candidate = candidate_of(node.relation)
    table, changes = engine.name(node.relation), engine.name(candidate)
    old, new = engine.columns(f"SELECT * FROM {table}"), _checked_columns(engine, node, f"SELECT * FROM {changes}")
    columns = _joined_columns(engine, node, old, new)
    old_rows, rows = (
        merging.as_columns(table, old, columns, engine.cast),
        merging.as_columns(changes, new, columns, engine.cast),
    )
    key = merging.as_spelled(node.unique_key, columns)
    if node.is_snapshot:
        rows = _versions(engine, node, old_rows, rows, list(columns))
    elif isinstance(node, Source):  # Its window overlaps the last one.
        rows = merging.not_among(rows, old_rows, key, list(columns))
    elif has_same_inputs and not key:  # Only its definition changed, so what it has appended must not come again.
        rows = merging.not_among(rows, old_rows, [], list(old))
    elif list(new.items()) == list(columns.items()):
        rows = ""
    written = engine.create_table(candidate, rows) if rows else engine.count(candidate)
    replaced = _count_replaced(engine, node, old_rows, key) if key else 0
    if node.is_snapshot:
        notes = [f"opened {counted(written - replaced, 'version')} and closed {replaced:,}"]
    else:
        notes = [f"added {counted(written - replaced, 'row')}" + f" and replaced {replaced:,}" * bool(replaced)]
    notes += [
        f"{name} is new" if name not in old else f"{name} is now {kind}"
        for name, kind in columns.items()
        if old.get(name) != kind
    ]
    return engine.count(node.relation) + written - replaced, "; ".join(notes) if written or notes[1:] else None


def _count_replaced(engine: Engine, node: Table, old_rows: str, key: list[str]) -> int:
    condition = merging.is_replaced("old", engine.name(candidate_of(node.relation)), key, node.is_snapshot)
    by_key = (
        f"SELECT count(*) AS n FROM ({old_rows}) AS old WHERE {condition} GROUP BY {', '.join(map(identifier, key))}"
    )
    keys, most = engine.execute(f"SELECT count(*), max(n) FROM ({by_key}) AS replaced")[0]
    if keys and most > 1:
        cause = f"Earlier rows repeat the unique_key ({', '.join(key)}), so one new row would replace several."
        raise failure_of(node, cause, _way_out(node))
    return int(keys)


def keep_old_rejects(engine: Engine, node: Table) -> int:
    """Earlier rejects stay, since no later run may see those rows again. Returns how many are new."""
    candidate = candidate_of(node.rejects)
    tables = [engine.name(node.rejects), engine.name(candidate)]
    old, new = (engine.columns(f"SELECT * FROM {table}") for table in tables)
    current = {fold(name): type_name for name, type_name in new.items()}
    columns = {name: engine.common_type(kind, current.get(fold(name), kind)) or "VARCHAR" for name, kind in old.items()}
    columns |= {name: kind for name, kind in new.items() if fold(name) not in map(fold, old)}
    before, now = (
        merging.as_columns(tables[0], old, columns, engine.cast),
        merging.as_columns(tables[1], new, columns, engine.cast),
    )
    return engine.create_table(candidate, f"{before} UNION ALL ({now} EXCEPT ALL {before})") - engine.count(
        node.rejects
    )


def _checked_columns(engine: Engine, node: Table, rows: str) -> dict[str, str]:
    columns = engine.columns(rows)
    names = set(map(fold, columns))
    if node.is_snapshot and (taken := names & {VALID_FROM, VALID_TO}):
        raise failure_of(node, f"A snapshot adds the column {min(taken)} itself.", "Give yours another name.")
    for name in node.unique_key:
        column_named(node, name, columns, "unique_key")
    _require_sound_key(engine, node, rows, "the new rows")
    return columns


def _require_sound_key(engine: Engine, node: Table, rows: str, what: str) -> None:
    if not node.unique_key:
        return
    bad = merging.bad_keys(rows, merging.as_spelled(node.unique_key, engine.columns(rows)))
    if count := engine.execute(f"SELECT count(*) FROM ({bad}) AS bad")[0][0]:
        cause = (
            f"The unique_key ({', '.join(node.unique_key)}) is NULL or repeated in {what}: {counted(count, 'value')}."
        )
        raise failure_of(node, cause, sample_of(engine, bad))


def _joined_columns(engine: Engine, node: Table, old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """The columns that the table will have. No stored or new value may change on the way."""
    table, changes = engine.name(node.relation), engine.name(candidate_of(node.relation))
    incoming = {fold(name): (name, type_name) for name, type_name in new.items()}
    stamps = (VALID_FROM, VALID_TO) if node.is_snapshot else ()
    if missing := [name for name in (*node.unique_key, *stamps) if fold(name) not in map(fold, old)]:
        raise failure_of(node, f"The rows of earlier runs have no column '{missing[0]}'.", _way_out(node))
    # An API leaves out fields that are empty, and its types are inferred anew from each reply.
    is_lenient, columns = isinstance(node, Source), {}
    for name, stored in old.items():
        spelled, given = incoming.pop(fold(name), (None, stored))
        if spelled is None and not is_lenient and fold(name) not in stamps:
            fix = f"To keep it, select: cast(null as {stored}) as {name}\n{_way_out(node)}"
            raise failure_of(node, f"The column '{name}' is gone, and earlier rows have values in it.", fix)
        if given == stored or not has_values(engine, changes, spelled or name):
            columns[name] = stored
        elif not has_values(engine, table, name):
            columns[name] = given
        else:
            common = engine.common_type(stored, given)
            sides = [(table, name, stored), (changes, spelled or name, given)]
            if (
                not common
                or (common != given and not is_lenient)
                or not all(_survives(engine, *side, common) for side in sides)
            ):
                fix = f"Cast it to {stored}.\n{_way_out(node)}"
                raise failure_of(
                    node, f"The column '{name}' was {stored} and is now {given}, which could lose values.", fix
                )
            columns[name] = common
    return columns | dict(incoming.values())


def has_values(engine: Engine, table: str, column: str) -> bool:
    return bool(engine.execute(f"SELECT 1 FROM {table} WHERE {identifier(column)} IS NOT NULL LIMIT 1"))


def _survives(engine: Engine, table: str, column: str, own_type: str, wider: str) -> bool:
    value = identifier(column)
    changed = f"{engine.cast(engine.cast(value, wider), own_type)} IS DISTINCT FROM {value}"
    return own_type == wider or not engine.execute(f"SELECT 1 FROM {table} WHERE {changed} LIMIT 1")


def _versions(engine: Engine, node: Table, old_rows: str, rows: str, columns: list[str]) -> str:
    """The open versions that end now, and those that begin."""
    open_rows = f"SELECT * FROM ({old_rows}) AS stored WHERE {VALID_TO} IS NULL"
    _require_sound_key(engine, node, open_rows, "the versions that are open")
    key = merging.as_spelled(node.unique_key, dict.fromkeys(columns, ""))
    values = [name for name in columns if fold(name) not in (VALID_FROM, VALID_TO)]
    latest = engine.cast(f"max(coalesce({VALID_TO}, {VALID_FROM}))", "TIMESTAMP")
    now = _now(engine, engine.execute(f"SELECT {latest} FROM {engine.name(node.relation)}")[0][0])
    ending = merging.closed(merging.not_among(open_rows, rows, key, values), columns, now)
    beginning = merging.opened(merging.not_among(rows, open_rows, key, values), columns, now)
    return f"{ending} UNION ALL {beginning}"


def _now(engine: Engine, latest: datetime.datetime | None) -> str:
    """In UTC, and after every earlier version even if the clock has been set back."""
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    return engine.cast(literal(max(now, latest + datetime.timedelta(microseconds=1)) if latest else now), "TIMESTAMP")


def _way_out(node: Table) -> str:
    if node.can_be_refreshed:
        return f"To discard the earlier rows instead: etl-sql build -s {node.name}+ --full-refresh"
    return "To start afresh, give the model another name."
