"""What the database remembers: which tables are ours, and what each was made from."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from etl_sql.engines.base import Stored
from etl_sql.engines.duckdb import Engine
from etl_sql.errors import EtlError
from etl_sql.nodes import Node, Relation, Table, fold
from etl_sql.project.settings import Settings
from etl_sql.sql.quoting import literal, literals

FORMAT = 1
SCHEMA = "_etl_sql"
CANDIDATE_PREFIX = "_etl_sql_new_"
UNPUBLISHED = "unpublished:"  # before the key of a record that describes a candidate
CHANGES = "changes"  # what the label of a candidate says if it is to be merged into its table
_FORMAT_TABLE, _STATE_TABLE, RUNS, STEPS = (Relation(SCHEMA, name) for name in ("format", "state", "runs", "steps"))
_COLUMNS = {
    _FORMAT_TABLE: {"version": "INTEGER"},
    _STATE_TABLE: dict.fromkeys(("owner", "node", "version", "recipe", "counts"), "VARCHAR"),
    RUNS: {
        "run": "BIGINT",
        "owner": "VARCHAR",
        "command": "VARCHAR",
        "started_at": "TIMESTAMP",
        "seconds": "DOUBLE",
        "ok": "BOOLEAN",
        "published": "BOOLEAN",
    },
    STEPS: {
        "run": "BIGINT",
        **dict.fromkeys(("kind", "name", "status", "reason"), "VARCHAR"),
        **dict.fromkeys(("row_count", "rejected", "warned"), "BIGINT"),
        "rejected_by": "VARCHAR",
        "seconds": "DOUBLE",
    },
}
_LABEL = re.compile(r"Built by etl-sql for (.*) \((\w+) (\w+)\)")


class Label(NamedTuple):
    """The comment on all that we make. It goes wherever the table goes, and a table made in its place lacks it."""

    owner: str
    materialized: str
    version: str

    def __str__(self) -> str:
        return f"Built by etl-sql for {self.owner} ({self.materialized} {self.version})"

    @classmethod
    def of(cls, entry: Stored | None) -> "Label | None":
        match = _LABEL.match(entry.comment or "") if entry else None
        return cls(*match.groups()) if match else None


class Record(NamedTuple):
    version: str  # changes whenever the rows may have
    recipe: Mapping[str, str]  # a digest of each thing that went in
    counts: Mapping[str, Any]  # fields of the step


def candidate_of(relation: Relation) -> Relation:
    """Beside the table, because DuckDB cannot move a table from one schema to another."""
    return Relation(relation.schema, CANDIDATE_PREFIX + relation.name)


class State:
    """The database as it was when the command began."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        # Two targets can share a database if each has a schema of its own.
        self.owner = f"{settings.name}/{fold(settings.target.schema)}"
        self.relations = engine.relations()
        self._records: dict[str, Record] = {}
        if _FORMAT_TABLE in self.relations:
            stored = engine.execute(f"SELECT max(version) FROM {engine.name(_FORMAT_TABLE)}")[0][0] or FORMAT
            if stored > FORMAT:
                cause = (
                    f"A newer etl-sql wrote this database: its state has format {stored}, and this one reads {FORMAT}."
                )
                raise EtlError(cause, fix="Upgrade etl-sql. Nothing was changed.")
        if _STATE_TABLE in self.relations:
            select = f"SELECT node, version, recipe, counts FROM {engine.name(_STATE_TABLE)}"
            for key, version, recipe, counts in engine.execute(f"{select} WHERE owner = {literal(self.owner)}"):
                self._records[key] = Record(version, json.loads(recipe), json.loads(counts))

    @cached_property
    def functions(self) -> dict[Relation, Stored]:
        return self._engine.functions()

    def entry(self, relation: Relation) -> Stored | None:
        return self.relations.get(relation.folded())

    def our_label(self, entry: Stored | None) -> Label | None:
        label = Label.of(entry)
        return label if label and label.owner == self.owner else None

    def version(self, relation: Relation) -> str | None:
        label = self.our_label(self.entry(relation))
        return label.version if label else None

    def record(self, node: Node) -> Record | None:
        """What the node was last made from, if that is still what the database holds."""
        record = self._records.get(node.key)
        if record and isinstance(node, Table) and self.version(node.relation) != record.version:
            return None
        if record and isinstance(node, Table) and node.has_rejects and self.version(node.rejects) != record.version:
            return None
        return record

    def unpublished_record(self, node: Table) -> Record | None:
        return self._records.get(UNPUBLISHED + node.key)

    def candidates(self) -> list[Stored]:
        """What commands that did not publish have left."""
        named = (entry for entry in self.relations.values() if entry.relation.name.startswith(CANDIDATE_PREFIX))
        # One with no label was cut short.
        return [entry for entry in named if self.our_label(entry) or not entry.comment]

    def keys(self) -> set[str]:
        return set(self._records)

    def write(self, engine: Engine, records: Mapping[str, Record]) -> None:
        """Call this inside the transaction that makes the records true."""
        self.create_tables(engine)
        # Records of candidates are for the next command only.
        self.forget(engine, [key for key in self._records if key in records or key.startswith(UNPUBLISHED)])
        rows = [
            (self.owner, key, record.version, json.dumps(record.recipe), json.dumps(record.counts))
            for key, record in records.items()
        ]
        self.insert(engine, _STATE_TABLE, rows)

    def forget(self, engine: Engine, keys: Collection[str]) -> None:
        if keys:
            ours = f"owner = {literal(self.owner)}"
            engine.execute(f"DELETE FROM {engine.name(_STATE_TABLE)} WHERE {ours} AND node IN ({literals(keys)})")

    def create_tables(self, engine: Engine) -> None:
        missing = [relation for relation in _COLUMNS if relation not in self.relations]
        if missing:
            engine.create_schema(SCHEMA)
        for relation in missing:
            if engine.create_if_missing(relation, _COLUMNS[relation]) and relation == _FORMAT_TABLE:
                self.insert(engine, _FORMAT_TABLE, [(FORMAT,)])

    @staticmethod
    def insert(engine: Engine, table: Relation, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            engine.insert(table, _COLUMNS[table], rows)

    def erase(self, engine: Engine) -> None:
        """Removes this project's state and history, and the tables for them if nothing else is left there."""
        self.forget(engine, self.keys())
        if RUNS in self.relations and STEPS in self.relations:
            ours = f"FROM {engine.name(RUNS)} WHERE owner = {literal(self.owner)}"
            engine.execute(f"DELETE FROM {engine.name(STEPS)} WHERE run IN (SELECT run {ours})")
            engine.execute(f"DELETE {ours}")
        tables = [self.relations[relation] for relation in _COLUMNS if relation in self.relations]
        if not any(engine.count(entry.relation) for entry in tables if entry.relation != _FORMAT_TABLE):
            for entry in tables:
                engine.drop(entry)
