"""What the database remembers: which tables are ours, and what each was made from."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from etl_sql.engines.base import Change, Drop, Edit, Engine, Stored
from etl_sql.errors import EtlError
from etl_sql.nodes import Node, Relation, Table, fold
from etl_sql.project.settings import Settings
from etl_sql.sql.quoting import literal, literals

FORMAT = 1
SCHEMA = "_etl_sql"
CANDIDATE_PREFIX = "_etl_sql_new_"
UNPUBLISHED = "unpublished:"  # before the key of a record that describes a candidate
UNSENT = "unsent:"  # before the key of an export that failed to append the version in its record
MACRO, MATERIALIZED = "macro ", "materialized"  # parts of a recipe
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
        **dict.fromkeys(("owner", "kind", "name", "status", "reason"), "VARCHAR"),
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
        return self.relations.get(self.stored_as(relation))

    def stored_as(self, relation: Relation) -> Relation:
        return self._engine.stored_as(relation).folded()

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

    def materialized(self, node: Table) -> str | None:
        """What its published table is. If somebody has overwritten the comment, the record still tells."""
        entry, record = self.entry(node.relation), self._records.get(node.key)
        label = Label.of(entry)
        return label.materialized if label else record.recipe.get(MATERIALIZED) if entry and record else None

    def unpublished_record(self, node: Table) -> Record | None:
        return self._records.get(UNPUBLISHED + node.key)

    def candidates(self) -> list[Stored]:
        """What commands that did not publish have left."""
        named = (entry for entry in self.relations.values() if entry.relation.name.startswith(CANDIDATE_PREFIX))
        # One with no label was cut short.
        return [entry for entry in named if self.our_label(entry) or not entry.comment]

    def is_unsent(self, export: Node, table: Table) -> bool:
        record = self._records.get(UNSENT + export.key)
        return record is not None and record.version == self.version(table.relation)

    def row_counts(self) -> dict[str, int]:
        return {key: record.counts.get("rows", 0) for key, record in self._records.items()}

    def keys(self) -> set[str]:
        return set(self._records)

    def writing(self, records: Mapping[str, Record], forget: Collection[str] = ()) -> list[Change]:
        """Changes to apply along with those that make the records true."""
        rows = [
            (self.owner, key, record.version, json.dumps(record.recipe), json.dumps(record.counts))
            for key, record in records.items()
        ]
        # Records of candidates are for the next command only.
        old = [key for key in self._records if key in records or key in forget or key.startswith(UNPUBLISHED)]
        where = f"owner = {literal(self.owner)} AND node IN ({literals(old)})" if old else None
        if _FORMAT_TABLE in self.relations:
            return [edit(_STATE_TABLE, rows, where)]
        return [edit(_FORMAT_TABLE, [(FORMAT,)], "true"), edit(_STATE_TABLE, rows, where), edit(RUNS), edit(STEPS)]

    def erasing(self) -> list[Change]:
        """Removes this project's state and history, and the tables for them if nothing else is left there."""
        ours = f"owner = {literal(self.owner)}"
        tables = [relation for relation in _COLUMNS if self.entry(relation)]
        owned = [self._engine.name(table) for table in tables if "owner" in _COLUMNS[table]]
        if any(self._engine.execute(f"SELECT 1 FROM {name} WHERE NOT {ours} LIMIT 1") for name in owned):
            return [edit(table, delete_where=ours) for table in tables if "owner" in _COLUMNS[table]]
        return [Drop(self.relations[table]) for table in tables]


def edit(table: Relation, rows: Sequence[Sequence[object]] = (), delete_where: str | None = None) -> Edit:
    return Edit(table, _COLUMNS[table], delete_where, rows)
