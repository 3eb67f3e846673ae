"""Applies changes to PostgreSQL in one transaction, leaving whatever other people have built on our tables working.

A view binds to a table and not to its name. So a table that nothing else hangs on is swapped, which takes no time, and
any other has its rows replaced, which blocks no reader.
"""

import json
import random
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from etl_sql.core.errors import BUSY, FAILED, EtlError, SqlError
from etl_sql.core.graph import reach
from etl_sql.core.queries import Relation
from etl_sql.engines.base import BrokenView, Change, Drop, Edit, Engine, Merge, Replace, Run, SetView, Stored, no_rows
from etl_sql.sql.quoting import identifier, literal, literals

# Well under the second after which a reader that is waiting for us would be ended as a deadlock.
_LOCK_MILLISECONDS = 200
_LOCK_NOT_GOT = ("55P03", "57014", "40P01")
_NAMED = """named AS (
    SELECT c.oid, relacl, relowner, relrowsecurity, relkind, reloptions,
        format('"%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""')) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace)"""
_READERS = f"""WITH {_NAMED} SELECT DISTINCT reader.name, source.name
FROM pg_depend JOIN pg_rewrite r ON (classid, objid) = ('pg_rewrite'::regclass, r.oid) AND refobjid <> ev_class
JOIN named reader ON reader.oid = ev_class JOIN named source ON source.oid = refobjid WHERE refobjid >= 16384"""
_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_FACTS = f"""WITH {_NAMED} SELECT name,
    relrowsecurity OR relowner <> current_user::regrole
        OR EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, oid)
            AND deptype <> 'i' AND classid <> 'pg_rewrite'::regclass)
        OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = oid AND attnum > 0 AND (attacl IS NOT NULL OR attnotnull)),
    ARRAY(SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', name, {_GRANTEE})
        FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r' AND grantee <> relowner)
    || ARRAY(SELECT format('GRANT %s ON %s TO %s%s', privilege_type, name, {_GRANTEE},
            CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
        FROM aclexplode(relacl) WHERE grantee <> relowner),
    (SELECT min(conrelid::regclass::text) FROM pg_constraint WHERE confrelid = named.oid AND conrelid <> named.oid),
    (SELECT min(inhrelid::regclass::text) FROM pg_inherits WHERE inhparent = named.oid),
    CASE relkind WHEN 'v' THEN array_to_string(reloptions, ', ') END
FROM named WHERE name IN ({{}})"""
# What would go with a column, unannounced. A view is not among them, since it makes the drop fail.
_ON_COLUMNS = """SELECT attname, CASE WHEN objid IS NOT NULL THEN 'the ' || pg_describe_object(classid, objid, objsubid)
    WHEN attacl IS NOT NULL THEN 'a grant' WHEN attnotnull THEN 'a NOT NULL constraint' END
FROM pg_attribute LEFT JOIN pg_depend ON classid <> 'pg_rewrite'::regclass
    AND (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
WHERE attrelid = {}::regclass"""
_KEEP_COLUMNS = "Keep the columns as they were and add new ones at the end, or have that changed or dropped first."


class _Facts(NamedTuple):
    has_attachments: bool  # indexes, constraints, triggers, policies and the like
    grants: list[str]  # They first take away what a new table is given by default.
    referenced_by: str | None  # a table with a foreign key to it
    heir: str | None  # a table that inherits from it
    view_options: str | None


class Server(Engine):
    """What a publication needs of PostgreSQL, beyond what every engine has."""

    wait: float  # seconds for which to wait for a lock

    @abstractmethod
    def holders(self, condition: str) -> str:
        """Names the other sessions that have been granted such a lock."""


class Publication:
    def __init__(self, engine: Server, changes: Sequence[Change]) -> None:
        self._engine, self._changes = engine, changes
        self._olds = {engine.name(entry.relation): entry for change in changes if (entry := _old(change))}
        self._facts: dict[str, _Facts] = {}
        self._reads: dict[str, list[str]] = {}
        self._pinned: set[str] = set()  # what must stay the same object, because something that stays reads it
        self._alters = False

    def run(self) -> None:
        engine = self._engine
        if self._olds:
            self._facts = {
                name: _Facts(*facts) for name, *facts in engine.execute(_FACTS.replace("{}", literals(self._olds)))
            }
            for reader, source in engine.execute(_READERS):
                self._reads.setdefault(reader, []).append(source)
        remade = {
            name
            for name, facts in self._facts.items()
            if not facts.has_attachments and self._olds[name].type != "MERGED"
        }
        remade |= {
            engine.name(change.table) for change in self._changes if isinstance(change, Replace) and change.is_remade
        }
        remade |= {engine.name(change.entry.relation) for change in self._changes if isinstance(change, Drop)}
        staying = (self._reads.keys() | self._facts.keys()) - remade
        self._pinned = reach(staying, lambda name: self._reads.get(name, ()))
        slow = [statement for change in self._changes for statement in self._in_place(change)]
        with engine.transaction():
            engine.execute("SET LOCAL row_security = off")  # so that a policy fails a DELETE instead of narrowing it
            self._run_hooks("first")
            # Rows are replaced before any reader is made to wait, unless a changed column makes them wait anyway.
            if slow and not self._alters:
                self._patiently(lambda: self._run_all(slow))
            self._patiently(lambda: self._switch(slow * self._alters))

    def _switch(self, in_place: list[str]) -> None:
        engine = self._engine
        going = {name: entry for name, entry in self._olds.items() if name in self._facts and name not in self._pinned}
        for change in self._changes:
            if isinstance(change, Drop) and (name := engine.name(change.entry.relation)) in self._pinned:
                raise self._in_the_way(name, "it cannot be dropped")
        # Views go first, in the order in which a reader would lock.
        for kind in ("VIEW", "TABLE"):
            if names := [name for name, entry in going.items() if entry.type == kind]:
                random.shuffle(names)
                engine.execute(f"SET LOCAL statement_timeout = {2 * _LOCK_MILLISECONDS + 10 * len(names)}")
                engine.execute(f"DROP {kind} {', '.join(names)}; SET LOCAL statement_timeout = 0")
        self._run_all(in_place)
        renames = []
        for change in self._changes:
            if isinstance(change, Replace) and not self._stays(change.table):
                name = identifier(engine.stored_as(change.table).name)
                renames += [f"ALTER TABLE {engine.name(change.new)} RENAME TO {name}", *self._grants(change.table)]
        if renames:
            engine.execute("; ".join(renames))
        for change in self._changes:
            if isinstance(change, SetView):
                self._set_view(change)
            elif isinstance(change, Edit):
                self._edit(change)
        self._run_hooks("last")

    def _run_hooks(self, turn: str) -> None:
        for change in self._changes:
            if isinstance(change, Run) and change.turn == turn:
                change.apply(self._engine)

    def _in_place(self, change: Change) -> list[str]:
        engine = self._engine
        if not isinstance(change, Merge) and not (isinstance(change, Replace) and self._stays(change.table)):
            return []
        table, new = (
            engine.name(change.table),
            engine.name(change.new if isinstance(change, Replace) else change.changes),
        )
        deleted = "true" if isinstance(change, Replace) else change.is_replaced
        if isinstance(change, Replace) and change.old and change.old.type != "TABLE":
            raise self._in_the_way(table, "it cannot become a table")
        if deleted and (child := self._facts[table].referenced_by):
            cause = f"The table {child} has a foreign key to {change.table}, whose rows would be deleted."
            raise EtlError(cause, fix="Drop the key, or point it at an export of this table.", exit_code=FAILED)
        if heir := self._facts[table].heir:
            cause = f"The table {heir} inherits from {change.table}, so its rows would be changed too."
            raise EtlError(cause, fix="Have it inherit from an export of this table instead.", exit_code=FAILED)
        before, after = (engine.declared_columns(f"SELECT * FROM {name}") for name in (table, new))
        alters = self._column_changes(table, before, after, keeps_rows=isinstance(change, Merge))
        self._alters |= bool(alters)
        comment = (
            change.comment
            if isinstance(change, Merge)
            else engine.execute(f"SELECT obj_description({literal(new)}::regclass)")[0][0]
        )
        altering = [f"ALTER TABLE {table} {', '.join(alters)}"] if alters else []
        deleting = [f"DELETE FROM {table} AS old WHERE {deleted}"] if deleted else []
        statements = [
            *(deleting + altering if isinstance(change, Replace) else altering + deleting),
            f"INSERT INTO {table} ({', '.join(map(identifier, after))}) SELECT * FROM {new}",
            f"COMMENT ON TABLE {table} IS {literal(comment)}",
            f"DROP TABLE {new}",
        ]
        if isinstance(change, Merge) and change.replaced_keys:
            statements.append(f"DROP TABLE {engine.name(change.replaced_keys)}")
        return statements

    def _column_changes(
        self, table: str, before: Mapping[str, str], after: Mapping[str, str], keeps_rows: bool
    ) -> list[str]:
        # A column can be added only at the end. So from the first that is out of order, all are added again.
        unpassed = iter(before)
        kept = before.keys() & after.keys() if keeps_rows else set(takewhile(lambda name: name in unpassed, after))
        dropped = [name for name in before if name not in kept]
        for name, attached in self._engine.execute(_ON_COLUMNS.format(literal(table))) if dropped else ():
            if attached and name in dropped:
                cause = f"The column {name} of {table} has {attached}, so it cannot be moved or dropped."
                raise EtlError(cause, fix=_KEEP_COLUMNS, exit_code=FAILED)
        alters = [f"DROP COLUMN {identifier(name)}" for name in dropped]
        for name, declared in after.items():
            column = identifier(name)
            if name not in kept:
                alters.append(f"ADD {column} {declared}")
            elif before[name] != declared:
                alters.append(f"ALTER {column} TYPE {declared} USING {column if keeps_rows else 'NULL'}::{declared}")
        return alters

    def _run_all(self, statements: Sequence[str]) -> None:
        for statement in statements:
            try:
                self._engine.execute(statement)
            except SqlError as error:
                if error.sqlstate not in ("2BP01", "0A000"):
                    raise
                detail = error.cause.splitlines()[1:2] or [error.cause]
                cause = f"A change to the columns of {statement.split()[2]} would break what reads it: {detail[0]}."
                raise EtlError(cause, fix=_KEEP_COLUMNS, exit_code=FAILED) from None

    def _set_view(self, change: SetView) -> None:
        name = self._engine.name(change.view)
        if self._stays(change.view) and change.old and change.old.type != "VIEW":
            raise self._in_the_way(name, "it cannot become a view")
        facts = self._facts.get(name)
        options = f" WITH ({facts.view_options})" if facts and facts.view_options else ""
        try:
            self._engine.execute(f"CREATE OR REPLACE VIEW {name}{options} AS\n{change.select}")
        except SqlError as error:
            if error.sqlstate in _LOCK_NOT_GOT:
                raise
            raise (
                self._in_the_way(name, "its columns cannot change")
                if error.sqlstate == "42P16"
                else BrokenView(change.view, error.cause)
            ) from None
        self._engine.comment(Stored(change.view, "VIEW", change.comment))
        self._run_all(self._grants(change.view))

    def _edit(self, edit: Edit) -> None:
        engine, name = self._engine, self._engine.name(edit.table)
        if not edit.is_there and engine.execute(f"SELECT to_regclass({literal(name)}) IS NULL")[0][0]:
            engine.create_schema(edit.table.schema)
            engine.create_table(edit.table, no_rows(engine, edit.columns))
            engine.execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")  # or a replicated database refuses a DELETE
        for column in edit.added:
            engine.execute(f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {identifier(column)} {edit.columns[column]}")
        if edit.delete_where:
            engine.execute(f"DELETE FROM {name} WHERE {edit.delete_where}")
        if edit.rows:
            values = ", ".join(engine.cast(f"item ->> {at}", kind) for at, kind in enumerate(edit.columns.values()))
            engine.execute(
                f"INSERT INTO {name} SELECT {values} FROM json_array_elements({literal(json.dumps(edit.rows))}) AS item"
            )

    def _patiently(self, work: Callable[[], None]) -> None:
        """While we wait for a lock, new readers queue behind us. So we wait briefly, and often."""
        engine, deadline, holders = self._engine, time.monotonic() + self._engine.wait, ""
        while True:
            try:
                with engine.transaction():
                    # Autovacuum gives way only to one who has waited for a second.
                    engine.execute(
                        f"SET LOCAL lock_timeout = {1500 if holders == 'autovacuum' else _LOCK_MILLISECONDS}"
                    )
                    return work()
            except SqlError as error:
                if error.sqlstate not in _LOCK_NOT_GOT:
                    raise
            names = f"SELECT to_regclass(name) FROM unnest(ARRAY[{literals(self._olds)}]::text[]) AS name"
            holders = engine.holders(f"relation IN ({names})")
            if time.monotonic() >= deadline:
                cause = f"A table is still held by {holders} after {engine.wait:g} s."
                raise EtlError(
                    cause, fix="What was built is kept. Run the command again, or with a longer --wait.", exit_code=BUSY
                )
            time.sleep(random.uniform(0.02, 0.2))

    def _stays(self, relation: Relation) -> bool:
        return (name := self._engine.name(relation)) in self._facts and name in self._pinned

    def _grants(self, relation: Relation) -> list[str]:
        facts = self._facts.get(self._engine.name(relation))
        return facts.grants if facts and not self._stays(relation) else []

    def _in_the_way(self, name: str, consequence: str) -> EtlError:
        above = reach([name], lambda source: [reader for reader, read in self._reads.items() if source in read])
        views = sorted(above - self._olds.keys())
        what = f"The view {views[0]} reads" if views else "Somebody has attached an index or a constraint to"
        return EtlError(
            f"{what} {name}, so {consequence}.", fix="Have that changed or dropped first.", exit_code=FAILED
        )


def _old(change: Change) -> Stored | None:
    if isinstance(change, Merge):
        return Stored(change.table, "MERGED", None)
    return change.entry if isinstance(change, Drop) else change.old if isinstance(change, Replace | SetView) else None
