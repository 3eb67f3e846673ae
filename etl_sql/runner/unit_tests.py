"""Runs a model on given rows, in memory."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb import empty_table, scratch
from etl_sql.errors import FAILED, EtlError, SqlError, did_you_mean
from etl_sql.grid import grid, is_numeric
from etl_sql.nodes import Fixture, Model, Relation, UnitTest, fold
from etl_sql.project.loader import Project
from etl_sql.project.yaml_file import as_text
from etl_sql.runner.binding import Binder, Columns, LastSeen, Unknown, require_duckdb, stand_in_for_others
from etl_sql.runner.results import Step
from etl_sql.runner.rules import apply_rules
from etl_sql.runner.state import State, candidate_of
from etl_sql.runner.workspace import Session, Workspace
from etl_sql.sql.quoting import identifier, literal

_SHOWN_ROWS = 20


class UnitTester(ExitStack):
    """Takes the inputs' types from a binder, so no table has to be built."""

    def __init__(self, project: Project, engine: Engine | None) -> None:
        super().__init__()
        self._project, self._database = project, engine
        self._variants = {"{}": project}

    @cached_property
    def seen(self) -> LastSeen:
        return LastSeen(self._project, self._database and self._database.fork())

    @cached_property
    def binder(self) -> Binder:
        return Binder(
            self._project,
            self.enter_context(scratch(self._project.settings.target)),
            self.seen,
            hurried=True,
        )

    @cached_property
    def _engine(self) -> Engine:
        engine = self.enter_context(scratch(self._project.settings.target))
        stand_in_for_others(engine, self._project, self.seen.others())
        return engine

    def run(self, test: UnitTest, step: Step) -> None:
        try:
            step.rows, table = self.differences(test)
        except Unknown as reason:
            step.status, step.reason = "skipped", str(reason)
            return
        step.status = "failed" if step.rows else "passed"
        if step.rows:
            step.message = str(EtlError("The rows are not those expected.", test.place, table))

    def differences(self, test: UnitTest) -> tuple[int, str]:
        """How many rows are missing or unexpected, and a table of them."""
        project = self._variant(test.overrides)
        model = project.graph.nodes[test.subject]
        assert isinstance(model, Model)
        is_incremental = bool(test.overrides.get("macros", {}).get("is_incremental"))
        query = (is_incremental and model.incremental_query) or model.query
        require_duckdb(query)
        workspace = Workspace(project, self._engine, State(self._engine, project.settings))
        session = workspace.session(fresh=True)
        self._give(
            session,
            test,
            {*query.tables, *(key for rule in model.rules for key in rule.query.tables if key != model.key)},
        )
        try:
            with workspace.running(session, query) as sql:
                rows = session.engine.create_table(candidate_of(model.relation), sql)
            apply_rules(workspace, session, model, Step(model.kind, model.name, "", rows=rows))
            return _compare(session.engine, session.engine.name(candidate_of(model.relation)), test.expect)
        finally:
            for relation in test.given.keys() - set(project.linker.tables.values()):
                session.engine.execute(f"DELETE FROM {session.engine.name(relation)}")

    def _variant(self, overrides: Mapping[str, Mapping[str, Any]]) -> Project:
        """The project as it would be with the overrides, which can reach its macros and rules too."""
        macros = {name: value for name, value in overrides.get("macros", {}).items() if name != "is_incremental"}
        wanted = {key: value for key, value in {**overrides, "macros": macros}.items() if value}
        if repr(wanted) not in self._variants:
            self._variants[repr(wanted)] = self._project.overridden(wanted)
        return self._variants[repr(wanted)]

    def _give(self, session: Session, test: UnitTest, inputs: set[str]) -> None:
        """An input that is not given is empty."""
        tables, engine = self._project.linker.tables, session.engine
        for relation, fixture in test.given.items():
            key = fold(relation.name)
            if tables.get(key) != relation:
                engine.create_schema(relation.schema)
                engine.create_table(
                    relation, _rows(engine, fixture, self.seen.columns.get(relation.folded()), relation)
                )
            elif key in inputs:
                session.teach(relation.name, _rows(engine, fixture, self.binder.columns(key), relation))
            elif key != test.subject:
                fix = f"It reads: {', '.join(sorted(tables[key].name for key in inputs)) or 'nothing'}."
                raise EtlError(f"The model does not read '{relation.name}'.", fixture.place, fix, FAILED)
        for key in sorted(inputs - session.tables.keys()):
            if not (columns := self.binder.columns(key)):
                cause = f"The columns of '{tables[key].name}' are not known."
                raise EtlError(cause, test.place, "Give it a row that has them all, or run `etl-sql check`.", FAILED)
            session.teach(tables[key].name, empty_table(columns))


def _rows(engine: Engine, fixture: Fixture, known: Columns | None, relation: Relation) -> str:
    """With all of the table's columns. If those are not known, with the ones that are given."""
    given = _select(engine, fixture, known, f"'{relation.name}'")
    if not known:
        if not given:
            raise EtlError(
                f"The columns of '{relation.name}' are not known.",
                fixture.place,
                "Give it a row that has them all.",
                FAILED,
            )
        return given
    if not given:
        return empty_table(known)
    has = set(map(fold, engine.columns(given)))
    values = [
        f"{identifier(name) if fold(name) in has else f'CAST(NULL AS {kind})'} AS {identifier(name)}"
        for name, kind in known.items()
    ]
    return f"SELECT {', '.join(values)} FROM ({given})"


def _select(engine: Engine, fixture: Fixture, known: Columns | None, owner: str) -> str | None:
    """The fixture's own columns, in the known types. None if it has no rows."""
    types = {fold(name): kind for name, kind in (known or {}).items()}
    try:
        if isinstance(fixture.rows, str):
            select, names = fixture.rows + "\n", list(engine.columns(fixture.rows))
        else:
            rows = [{fold(name): value for name, value in row.items()} for row in fixture.rows]
            names = list({fold(name): name for row in fixture.rows for name in row}.values()) or list(known or ())[:1]
            cells = {name: [row.get(fold(name)) for row in rows] for name in names}
            typed = {name: _type_for(values, types.get(fold(name))) for name, values in cells.items()}
            values = ", ".join(
                f"({', '.join(_value(cells[name][at], typed[name]) for name in names)})" for at in range(len(rows))
            )
            select = f"FROM (VALUES {values}) AS given ({', '.join(map(identifier, names))})"
        for name in names:
            if known and fold(name) not in types:
                raise EtlError(
                    f"There is no column named '{name}' in {owner}.", fixture.place, did_you_mean(name, known), FAILED
                )
        if not fixture.rows or not names:
            return None
        engine.execute(f"SELECT columns(*)::VARCHAR FROM ({select})")
    except SqlError as error:
        raise EtlError(
            f"These rows do not fit {owner}: {error.cause.splitlines()[0]}", fixture.place, exit_code=FAILED
        ) from None
    return select


def _type_for(values: list[Any], known: str | None) -> str | None:
    """The known type, made wider if it would round one of the values. None leaves it to DuckDB."""
    texts = [as_text(value) for value in values if value is not None]
    if known == "DATE" and any(":" in text for text in texts):
        return "TIMESTAMP"
    if known and is_numeric(known) and known not in ("DOUBLE", "FLOAT"):
        with suppress(InvalidOperation, TypeError):
            places = max((-int(Decimal(text).normalize().as_tuple().exponent) for text in texts), default=0)
            if places > int(known.rstrip(")").partition(",")[2] or 0):
                return f"DECIMAL(38,{places})" if known.startswith("DECIMAL") else "DOUBLE"
    return known


def _value(value: Any, type_name: str | None) -> str:
    if isinstance(value, dict | list):
        return f"CAST({literal(json.dumps(value))}::JSON AS {type_name or 'JSON'})"
    return f"CAST({literal(None if value is None else as_text(value))} AS {type_name})" if type_name else literal(value)


def _compare(engine: Engine, table: str, expect: Fixture) -> tuple[int, str]:
    """Only the expected columns count, and order does not. Doubles are compared to twelve digits."""
    columns = engine.columns(f"FROM {table}")
    expected = _select(engine, expect, columns, "the model") or f"FROM {table} LIMIT 0"
    inexact = {fold(name) for name, kind in columns.items() if kind in ("DOUBLE", "FLOAT")}
    listed = ", ".join(
        f"printf('%.12g', {identifier(name)}::DOUBLE)::DOUBLE AS {identifier(name)}"
        if fold(name) in inexact
        else identifier(name)
        for name in engine.columns(expected)
    )
    wanted, found = f"SELECT {listed} FROM ({expected})", f"SELECT {listed} FROM {table}"
    sides = f"""SELECT '- expected' AS " ", * FROM ({wanted} EXCEPT ALL {found})
        UNION ALL SELECT '+ found', * FROM ({found} EXCEPT ALL {wanted})"""
    count = engine.execute(f"SELECT count(*) FROM ({sides})")[0][0]
    return count, grid(*engine.rows(f"FROM ({sides}) ORDER BY 2, 1 DESC", _SHOWN_ROWS)) if count else ""
