"""What the database remembers: which tables are ours, what each was made from, and what is owed to exports."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Node, Table, Test
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Change, Drop, Edit, Engine, Stored
from etl_sql.project.loader import Project
from etl_sql.project.settings import Settings
from etl_sql.sql.quoting import literal, literals

FORMAT = 2
SCHEMA = "_etl_sql"
CANDIDATE_PREFIX = "_etl_sql_new_"
UNPUBLISHED = "unpublished:"  # before the key of a record that describes a candidate
OWED = "owed:"  # before the key of an export that has still to append what was published
FAILURES = "failures"  # what the label says of a table that holds a test's rows
MACRO = "macro "  # how a macro's part of a recipe starts
MATERIALIZED = "materialized"  # a part of every table's recipe
_FORMAT_TABLE, _STATE_TABLE, RUNS, STEPS = (Relation(SCHEMA, name) for name in ("format", "state", "runs", "steps"))
ALWAYS_REFRESHED = "always_refreshed"  # a fact of an incremental table whose every run starts from nothing
UNDO = Relation(SCHEMA, "undo")
KEEPING = ("incremental", "snapshot")  # what labels say of the tables that keep their rows
KEPT = "undo"  # what the label says of a table that holds rows for --undo
COLUMNS = {
    _FORMAT_TABLE: {"version": "INTEGER"},
    _STATE_TABLE: dict.fromkeys(("owner", "node", "version", "recipe", "counts", "facts"), "VARCHAR"),
    RUNS: {
        "run": "BIGINT",
        "owner": "VARCHAR",
        "command": "VARCHAR",
        "started_at": "TIMESTAMP",
        "seconds": "DOUBLE",
        "ok": "BOOLEAN",
        "published": "BOOLEAN",
        "interrupted": "BOOLEAN",
        "options": "VARCHAR",
        "error": "VARCHAR",
    },
    STEPS: {
        "run": "BIGINT",
        **dict.fromkeys(("owner", "kind", "name", "status", "reason"), "VARCHAR"),
        **dict.fromkeys(("row_count", "rejected", "warned"), "BIGINT"),
        "rejected_by": "VARCHAR",
        "seconds": "DOUBLE",
        "new_rows": "BIGINT",
        **dict.fromkeys(("warned_by", "held_by", "error"), "VARCHAR"),
    },
    UNDO: {"run": "BIGINT", "owner": "VARCHAR", "node": "VARCHAR", "made_at": "TIMESTAMP", "before": "VARCHAR"},
}
_LABEL = re.compile(r"^Built by etl-sql for (.*) \((\w+) (\w+)\)", re.MULTILINE)  # It may follow a description.


class Label(NamedTuple):
    """The comment on all that we make. It goes wherever the table goes, and a table made in its place lacks it."""

    owner: str
    materialized: str
    version: str

    def __str__(self) -> str:
        return f"Built by etl-sql for {self.owner} ({self.materialized} {self.version})"

    @classmethod
    def of(cls, entry: Stored | None) -> "Label | None":
        match = _LABEL.search(entry.comment or "") if entry else None
        return cls(*match.groups()) if match else None


class Record(NamedTuple):
    """A row of state."""

    version: str  # changes whenever the rows may have
    recipe: Mapping[str, str]  # a digest of each thing that went in
    counts: Mapping[str, Any]  # fields of the step
    facts: Mapping[str, Any]  # what the next run needs to know, such as a cursor


class State(NamedTuple):
    """The database as it was at one moment."""

    owner: str
    format: int | None  # None if nothing has been stored yet
    relations: Mapping[Relation, Stored]
    records: Mapping[str, Record]
    unmigrated: Collection[str]  # the keys of the records that format 1 wrote, or that stand in for those
    functions: Callable[[], Mapping[Relation, Stored]]  # a function, because listing them is slow
    catalog_name: Callable[[Relation], Relation]
    has_failed: bool = False  # The project's last run failed, or never ended.
    minds_case: bool = False  # as its engine does
    # A command may see the tables otherwise than they are stored. These say how, by node.
    restored: Mapping[str, str] = {}  # as it was before the runs that are being undone
    deferred: Mapping[str, str] = {}  # as another target has it
    deferred_to: str | None = None  # the name of that target
    held_schemas: Collection[str] | None = None  # as its engine has them

    @classmethod
    def blank(cls, settings: Settings) -> "State":
        """Returns the state of a DuckDB in which nothing has been built."""
        return cls(owner_of(settings), None, {}, {}, (), dict, lambda name: name)

    def stored_as(self, relation: Relation) -> Relation:
        return self.catalog_name(relation).folded()

    def entry(self, relation: Relation) -> Stored | None:
        return self.relations.get(self.stored_as(relation))

    def elsewhere(self, relation: Relation) -> str | None:
        """Returns SQL that names the table to read in this one's place, if there is one."""
        entry = self.entry(relation) if self.restored or self.deferred_to else None
        return entry and entry.elsewhere

    def name(self, engine: Engine, relation: Relation) -> str:
        """Returns SQL that names a published table, for reading it."""
        return self.elsewhere(relation) or engine.name(self.as_published(relation))

    def as_published(self, relation: Relation) -> Relation:
        """Returns the name under which a table can be read until the next publish."""
        return self.in_other_case(relation) or relation

    def in_other_case(self, relation: Relation) -> Relation | None:
        """Returns the name that a table still has, if the project's differs in case and the engine minds that."""
        entry = self.entry(relation) if self.minds_case else None
        if entry is None or entry.elsewhere or entry.relation == self.catalog_name(relation):
            return None
        return entry.relation

    def our_label(self, entry: Stored | None) -> Label | None:
        label = Label.of(entry)
        return label if label and label.owner == self.owner else None

    def label(self, materialized: str, version: str) -> str:
        return str(Label(self.owner, materialized, version))

    def version(self, relation: Relation) -> str | None:
        label = self.our_label(self.entry(relation))
        return label.version if label else None

    def record(self, node: Node) -> Record | None:
        """Returns what the node was last made from, if the database still holds all that it made."""
        if not isinstance(node, Table):
            return self.records.get(node.record_key)
        record = self.last_run(node)
        return record if record and (not node.has_rejects or self.version(node.rejects) == record.version) else None

    def last_run(self, node: Table) -> Record | None:
        """Returns the record of the published table, whatever has become of its rejects."""
        record = self.records.get(node.key)
        if node.is_ephemeral:  # It has no table.
            return record if record and record.recipe.get(MATERIALIZED) == node.materialized else None
        return record if record and self.version(node.relation) == record.version else None

    def materialized(self, node: Table) -> str | None:
        """Returns what the published table is. If somebody has overwritten its comment, the record still tells."""
        entry = self.entry(node.relation)
        if label := Label.of(entry):
            return label.materialized
        record = self.records.get(node.key)
        return record.recipe.get(MATERIALIZED) if entry and record else None

    def candidates(self) -> list[Stored]:
        """Returns the tables that commands which did not publish have left."""
        named = (entry for entry in self.relations.values() if entry.relation.name.startswith(CANDIDATE_PREFIX))
        # A candidate with no label was cut short, or was only needed on the way. In a schema that this command
        # does not hold, it may be one that another is writing.
        return [entry for entry in named if self.our_label(entry) or (not entry.comment and self._holds(entry))]

    def _holds(self, entry: Stored) -> bool:
        return self.held_schemas is None or fold(entry.relation.schema) in self.held_schemas

    def keys_under(self, prefix: str) -> list[str]:
        return [key for key in self.records if key.startswith(prefix)]

    def writing(self, records: Mapping[str, Record], forget: Collection[str] = ()) -> list[Change]:
        """Returns the changes that store the records, to be applied along with those that make them true."""
        migrated = {key: self.records[key] for key in self.unmigrated if key in self.records and key not in forget}
        rows = [
            (self.owner, key, record.version, *map(json.dumps, record[1:]))
            for key, record in (migrated | dict(records)).items()
        ]
        old = [
            key
            for key in {*self.records, *self.unmigrated}
            if key in records or key in forget or key in self.unmigrated
        ]
        where = f"owner = {literal(self.owner)} AND node IN ({literals(sorted(old))})" if old else None
        state = self.edit(_STATE_TABLE, rows, where)
        missing = [self.edit(table) for table in (RUNS, STEPS) if table not in self.relations]
        if self.format == FORMAT:
            return [state, *missing] if rows or where or not state.is_there else [*missing]
        if self.format == 1 and _STATE_TABLE in self.relations:
            state = state._replace(added=["facts"])
        return [self.edit(_FORMAT_TABLE, [(FORMAT,)], "true"), state, *missing]

    def once_written(self) -> "State":
        """Returns the state as it is after the changes of `writing({})`."""
        made = {table: Stored(table, "TABLE", None) for table in (_FORMAT_TABLE, _STATE_TABLE, RUNS, STEPS)}
        return self._replace(format=FORMAT, unmigrated=(), relations={**made, **self.relations})

    def edit(self, table: Relation, rows: Sequence[Sequence[object]] = (), delete_where: str | None = None) -> Edit:
        """Returns a change to one of the tables of state or history."""
        return Edit(table, COLUMNS[table], delete_where, rows, is_there=table in self.relations)

    def erasing(self, engine: Engine) -> list[Change]:
        """Returns the changes that remove this project's state and history, and their tables if nobody shares them."""
        ours = f"owner = {literal(self.owner)}"
        tables = [relation for relation in COLUMNS if self.entry(relation)]
        owned = [table for table in tables if "owner" in COLUMNS[table]]
        if not any(engine.execute(f"SELECT 1 FROM {engine.name(table)} WHERE NOT {ours} LIMIT 1") for table in owned):
            return [Drop(self.relations[table]) for table in tables]
        raising = self.writing({}) if self.format != FORMAT else []
        return [*raising, *(self.edit(table, delete_where=ours) for table in owned)]


def owner_of(settings: Settings) -> str:
    """Returns the name that the project's tables are labelled with. Targets with a schema each can share a database."""
    return f"{settings.name}/{fold(settings.target.schema)}"


def read_state(engine: Engine, settings: Settings) -> State:
    """Reads the catalog and this project's records, as they are stored."""
    owner = owner_of(settings)
    relations = engine.relations()
    stored_format = None
    if _FORMAT_TABLE in relations:
        stored_format = engine.execute(f"SELECT max(version) FROM {engine.name(_FORMAT_TABLE)}")[0][0]
    if stored_format and stored_format > FORMAT:
        cause = (
            f"A newer etl-sql wrote this database: its state has format {stored_format}, and this one reads {FORMAT}."
        )
        raise EtlError(cause, fix="Upgrade etl-sql. Nothing was changed.")
    records = {}
    unmigrated = set()
    if _STATE_TABLE in relations:
        if stored_format is None:  # Somebody has dropped the table that tells.
            stored_format = None if "facts" in engine.columns(f"SELECT * FROM {engine.name(_STATE_TABLE)}") else 1
        select = f"SELECT * FROM {engine.name(_STATE_TABLE)} WHERE owner = {literal(owner)}"
        for _, key, version, recipe, counts, *rest in engine.execute(select):
            facts = rest[0] if rest else None
            records[key] = Record(version, json.loads(recipe), json.loads(counts), json.loads(facts or "{}"))
            if facts is None:
                unmigrated.add(key)
    has_failed = False
    if RUNS in relations:
        last = f"SELECT ok FROM {engine.name(RUNS)} WHERE owner = {literal(owner)} ORDER BY run DESC LIMIT 1"
        has_failed = any(not ok for (ok,) in engine.execute(last))
    functions = cache(engine.functions)
    return State(
        owner,
        stored_format,
        relations,
        records,
        unmigrated,
        functions,
        engine.stored_as,
        has_failed,
        engine.minds_case,
        held_schemas=engine.held_schemas,
    )


def orphans(project: Project, state: State) -> list[Stored]:
    """Returns the tables and views of models that were deleted, renamed, moved or switched off."""
    current: set[Relation] = set()
    for node in project.graph.makers.values():
        # A table drops its own rejects, once it has no rules and none of them is left.
        current.update((node.relation, node.rejects, waiting_of(node)))
    current.update(node.failures for node in project.graph.nodes.values() if isinstance(node, Test) and node.failures)
    stored = set(map(state.stored_as, current))
    others = (entry for relation, entry in state.relations.items() if relation not in stored)
    found = [
        entry
        for entry in others
        if (label := state.our_label(entry))
        and label.materialized != KEPT
        and not entry.relation.name.startswith(CANDIDATE_PREFIX)
    ]
    return sorted(found, key=lambda entry: entry.relation.folded())


def waiting_of(node: Table) -> Relation:
    """Returns where an incremental table keeps those of its rejects that no later row has superseded."""
    return Relation(SCHEMA, f"waiting.{node.relation}")
