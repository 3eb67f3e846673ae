"""What the database remembers: which tables are ours, and what each was made from."""

import json
import re
from collections.abc import Mapping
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
_FORMAT_TABLE, _STATE_TABLE = Relation(SCHEMA, "format"), Relation(SCHEMA, "state")
_COLUMNS = {
    _FORMAT_TABLE: "version INTEGER",
    _STATE_TABLE: "owner VARCHAR, node VARCHAR, version VARCHAR, recipe VARCHAR, counts VARCHAR",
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

    def write(self, engine: Engine, records: Mapping[str, Record]) -> None:
        """Call this inside the transaction that makes the records true."""
        for relation, columns in _COLUMNS.items():
            if relation not in self.relations:
                engine.create_schema(SCHEMA)
                engine.execute(f"CREATE TABLE IF NOT EXISTS {engine.name(relation)} ({columns})")
        if _FORMAT_TABLE not in self.relations:
            engine.execute(f"INSERT INTO {engine.name(_FORMAT_TABLE)} VALUES ({FORMAT})")
        table = engine.name(_STATE_TABLE)
        # Records of candidates are for the next command only.
        if replaced := [key for key in self._records if key in records or key.startswith(UNPUBLISHED)]:
            engine.execute(
                f"DELETE FROM {table} WHERE owner = {literal(self.owner)} AND node IN ({literals(replaced)})"
            )
        if records:
            rows = [
                (self.owner, key, record.version, json.dumps(record.recipe), json.dumps(record.counts))
                for key, record in records.items()
            ]
            engine.execute(f"INSERT INTO {table} VALUES {', '.join(f'({literals(row)})' for row in rows)}")
