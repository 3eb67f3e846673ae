"""`diff`: compares two targets' tables. Both are copied to local files, and compared in a DuckDB that can spill."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from etl_sql.builder.files import Files
from etl_sql.builder.outdated import outdated
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.results import Step
from etl_sql.builder.state import State
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import FAILED, EtlError, counted
from etl_sql.core.grid import grid
from etl_sql.core.nodes import Table
from etl_sql.core.queries import Relation
from etl_sql.core.type_names import SAME_IF_EQUAL, is_numeric, kind_of, leaves_of
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import DuckDB
from etl_sql.project.loader import Project
from etl_sql.sql.json_values import json_text
from etl_sql.sql.merging import clock_columns
from etl_sql.sql.quoting import identifier, literal

TOLERANCE = 1e-9  # of the larger value, or of 1 if that is larger still
_SAMPLE_ROWS = 6
_SAMPLE_WIDTH = 40
_FLOATS = ("DOUBLE", "FLOAT")
_WIDEN_EXACTLY = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"}
_LONG_NUMBER = r"[\d.]{16}|\d[eE][-+]?\d{3}"
_DAY = 86_400_000_000  # in microseconds
_ONLY_NULLS = '"NULL"'  # a type that the other engines cannot store


class Compared(NamedTuple):
    """A table, or a table's rejects."""

    key: str
    name: str
    kind: str
    clock_columns: Collection[str]  # folded


class Side(NamedTuple):
    target: str
    engine: str
    tables: Mapping[str, Compared]
    rows: Mapping[str, str]  # DuckDB's SQL for the copy of each table that is there
    setup: str | None  # what a DuckDB has to run before it can read those
    types: Mapping[str, Columns]
    settled: Mapping[str, Step]  # with --defer: the tables that need no comparing, being the same or out of date


def copy_side(
    project: Project, engine: Engine, state: State, keys: set[str], folder: Path, is_deferring_to_other: bool
) -> Side:
    tables = {}
    selects = {}
    types = {}
    settled = {}
    stale = (
        outdated(Recipes(project, state, Files(project.settings)), keys & project.graph.makers.keys())
        if state.deferred_to
        else {}
    )
    for node in project.graph.in_order(project.graph.makers.keys() & keys):
        assert isinstance(node, Table)
        for key, relation in () if node.is_ephemeral else node.outputs.items():
            is_own = key == node.key
            times = [fold(name) for name in clock_columns(node)] if is_own else []
            tables[key] = Compared(key, relation.name, node.kind if is_own else "rejects", times)
            if is_deferring_to_other and (reason := state.deferred.get(node.key)):
                size = state.records[node.key].counts.get("rows" if is_own else "rejected")
                settled[key] = Step(tables[key].kind, relation.name, "passed", reason, size)
            elif node.key in stale:  # To compare what an earlier branch left would say nothing of this one.
                message = f"It is out of date in {project.settings.target.name}: {stale[node.key]}. Build it first."
                settled[key] = Step(tables[key].kind, relation.name, "failed", message=message)
            elif state.entry(relation):
                selects[key] = f"SELECT * FROM {state.name(engine, relation)}"
                types[key] = engine.columns_of(state.name(engine, relation))
    rows, setup = _copied(engine, selects, folder)
    return Side(project.settings.target.name, engine.dialect, tables, rows, setup, types, settled)


def _copied(engine: Engine, selects: Mapping[str, str], folder: Path) -> tuple[dict[str, str], str | None]:
    """Copies each query's rows into a new folder. Returns what `Side` has as `rows` and `setup`."""
    folder.mkdir()
    numbers = {key: str(number) for number, key in enumerate(selects)}
    if isinstance(engine, DuckDB):  # Opening a file for each table would take longer than comparing most tables.
        path = folder / "rows.duckdb"
        database = f"side_{folder.name}"
        engine.copy_to_file({numbers[key]: select for key, select in selects.items()}, path, is_logged=False)
        rows = {key: f"FROM {identifier(database, 'main', number)}" for key, number in numbers.items()}
        return rows, f"ATTACH {literal(path)} AS {database} (TYPE duckdb, READ_ONLY)"
    for number in numbers.values():
        (folder / number).mkdir()
    return {key: engine.download(select, folder / numbers[key]) for key, select in selects.items()}, None


def compare(local: DuckDB, one: Side, other: Side) -> Iterator[Step]:
    settled = {**one.settled, **other.settled}
    if not (one.rows or other.rows or settled):
        cause = f"There is no table to compare, in {one.target} or in {other.target}."
        raise EtlError(cause, fix="Build both targets first.", exit_code=FAILED)
    for statement in filter(None, (one.setup, other.setup)):
        local.execute(statement)
    for key, node in {**other.tables, **one.tables}.items():
        if key in settled:
            yield settled[key]
            continue
        step = Step(node.kind, node.name, "passed")
        having = [side for side in (one, other) if key in side.rows]
        if len(having) == 2:
            findings = _differences(local, node, one, other, step)
        else:
            findings = [f"It is only in {side.target}." for side in having]
        if findings:
            step.status = "failed"
            step.message = "\n".join(findings)
        elif not having:
            step.status = "skipped"
            step.reason = "it is in neither target"
        yield step


def _differences(local: DuckDB, node: Compared, one: Side, other: Side, step: Step) -> list[str]:
    sides = (one, other)
    findings = []
    columns = [local.columns_of(f"({side.rows[node.key]})") for side in sides]
    for side, own, theirs in zip(sides, columns, columns[::-1], strict=True):
        findings += [f"The column {name} is only in {side.target}." for name in own if name not in list(theirs)]
    shared = [name for name in columns[0] if name in list(columns[1])]
    if shared != [name for name in columns[1] if name in shared]:
        findings.append("The columns are in another order.")
    for name in shared:
        first, second = (side.types[node.key][name] for side in sides)
        # Engines have different widths of number, and not all have every type.
        is_alike = _ONLY_NULLS in (first, second) or _family(first) == _family(second)
        if first != second and (one.engine == other.engine or not is_alike):
            findings.append(f"The column {name} is {first} in {one.target} and {second} in {other.target}.")
    counts = [local.execute(f"SELECT count(*) FROM ({side.rows[node.key]})")[0][0] for side in sides]
    step.rows = counts[0]
    if counts[0] != counts[1]:
        findings.append(f"It has {counted(counts[0], 'row')} in {one.target} and {counts[1]:,} in {other.target}.")
    types = {name: (columns[0][name], columns[1][name]) for name in shared}
    if types and (rows := _unmatched(local, node, sides, types, is_same_size=counts[0] == counts[1])):
        findings.append(rows)
    return findings


def _family(type_name: str) -> str:
    if is_numeric(type_name) or type_name.startswith("numeric"):
        return "float" if type_name in _FLOATS else "exact"
    return type_name if type_name in ("BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE") else "other"


def _comparable(value: str, type_name: str, pair: tuple[str, str], is_one_engine: bool) -> str:
    """Returns SQL for a value that equals the other side's only if the two are the same. `pair` has both types."""
    is_one_type = pair[0] == pair[1]
    if (is_one_type and set(map(kind_of, leaves_of(type_name))) <= set(SAME_IF_EQUAL)) or set(pair) <= _WIDEN_EXACTLY:
        return value
    if all(map(is_numeric, pair)):  # The type that both would be cast to may round them, or be too narrow.
        return rf"regexp_replace(regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.'), '\.0*$|(\.\d*[1-9])0*$', '\1')"
    if pair == ("INTERVAL", "INTERVAL") and not is_one_engine:  # Not every engine tells a day from 24 hours.
        months = f"to_months(year({value}) * 12 + month({value}))"
        rest = f"epoch_us({value} - {months})"
        value = f"({months} + to_days({rest} // {_DAY}) + to_microseconds({rest} % {_DAY}))"
    elif not is_one_type and "JSON" in pair:
        # Spacing and the spelling of numbers are evened out, unless that could round a number.
        text = json_text(value, type_name)
        unspaced = rf"""regexp_replace({text}, '("(?:[^"\\]|\\.)*")|\s+', '\1', 'g')"""
        value = f"CASE WHEN regexp_matches({text}, '{_LONG_NUMBER}') THEN {unspaced} ELSE json({text})::VARCHAR END"
    elif is_one_type and ("UNION(" in type_name or "VARIANT" in type_name):  # Their text hides the type.
        value = json_text(value, type_name)
    return f'({value}::VARCHAR COLLATE "binary")'


def _compared_values(
    node: Compared, types: Mapping[str, tuple[str, str]], is_one_engine: bool
) -> tuple[dict[str, tuple[str, ...]], dict[str, float]]:
    """Returns each column's SQL on each side, and the tolerance of those that are floats."""
    values: dict[str, tuple[str, ...]] = {}
    floats = {}
    for name, pair in types.items():
        value = identifier(name)
        if fold(name) in node.clock_columns:  # Each target has its own times.
            values[name] = (f"CASE WHEN {value} IS NOT NULL THEN 'set' END",) * 2
        elif all(map(is_numeric, pair)) and set(pair) & set(_FLOATS):
            values[name] = (f"{value}::DOUBLE",) * 2
            floats[name] = 1e-6 if "FLOAT" in pair else TOLERANCE
        else:
            values[name] = tuple(_comparable(value, own, pair, is_one_engine) for own in pair)
    return values, floats


def _unmatched(
    local: DuckDB, node: Compared, sides: tuple[Side, Side], types: Mapping[str, tuple[str, str]], is_same_size: bool
) -> str | None:
    """Counts and shows the rows that only one side has. Returns None if there are none."""
    values, floats = _compared_values(node, types, is_one_engine=sides[0].engine == sides[1].engine)
    exact = [f"c{at}" for at, name in enumerate(values) if name not in floats]
    near = {f"c{at}": floats[name] for at, name in enumerate(values) if name in floats}
    rows = []
    for number, side in enumerate(sides):
        listed = ", ".join(f"{both[number]} AS c{at}" for at, both in enumerate(values.values()))
        rows.append(f"SELECT {listed} FROM ({side.rows[node.key]})")
    if is_same_size and not local.execute(f"SELECT 1 FROM ({rows[0]} EXCEPT ALL {rows[1]}) LIMIT 1"):
        return None
    # Equal rows are taken out first. The rest are paired by their exact columns, in the order of their floats.
    window = f"PARTITION BY {', '.join(exact) or 'true'} ORDER BY {', '.join(near) or 'true'}"
    for name, (own, theirs) in zip(("one", "other"), (rows, rows[::-1]), strict=True):
        rest = f"SELECT *, row_number() OVER ({window}) AS place FROM ({own} EXCEPT ALL {theirs})"
        local.create_table(Relation("main", name), rest)
    same = [f"one.{column} IS NOT DISTINCT FROM other.{column}" for column in (*exact, "place")]
    for column, tolerance in near.items():
        a, b = f"one.{column}", f"other.{column}"
        is_close = f"isfinite({a} - {b}) AND abs({a} - {b}) <= {tolerance} * greatest(abs({a}), abs({b}), 1)"
        same.append(f"coalesce({a} IS NOT DISTINCT FROM {b} OR ({is_close}), false)")
    named = ", ".join(f"c{at} AS {identifier(name)}" for at, name in enumerate(values))
    only = [
        f'SELECT {literal(side.target)} AS "only in", {named} FROM {own} ANTI JOIN {theirs} ON {" AND ".join(same)}'
        for side, own, theirs in ((sides[0], "one", "other"), (sides[1], "other", "one"))
    ]
    counts = [local.execute(f"SELECT count(*) FROM ({select})")[0][0] for select in only]
    if not any(counts):
        return None
    sample = grid(*local.rows(f"FROM ({' UNION ALL '.join(only)}) ORDER BY 2, 1", _SAMPLE_ROWS), widest=_SAMPLE_WIDTH)
    return f"Rows with no match: {counts[0]:,} in {sides[0].target}, {counts[1]:,} in {sides[1].target}.\n{sample}"
