"""One table's step while it is being worked on. It belongs to one thread, and ends in an outcome."""

import dataclasses
import datetime
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from etl_sql.builder import stand_ins
from etl_sql.builder.candidates import Candidate, Comment, candidate_of, work_table
from etl_sql.builder.decisions import Contents, Decision, after_rendering
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import RowSet
from etl_sql.builder.state import Label, Record
from etl_sql.builder.workspace import Workspace
from etl_sql.core.columns import Columns
from etl_sql.core.nodes import Model, Table
from etl_sql.core.queries import Query, Relation
from etl_sql.engines.base import Run, Stored


class Outcome(NamedTuple):
    """All that a step of any kind gives back."""

    step: Step
    record: Record | None = None  # to be stored when the command publishes
    candidate: Candidate | None = None
    contents: Contents | None = None  # what its table will hold
    temporary: tuple[Relation, ...] = ()  # tables that it made, to be dropped unless they are part of the candidate
    evidence: Candidate | None = None  # of a step that failed: rows that show why
    statements: tuple[Run | Comment, ...] = ()  # of its hooks, grants and comments, for the publish
    in_use: tuple[Relation, ...] = ()  # tables that those read, and then drop


class Job:
    def __init__(self, workspace: Workspace, decision: Decision, step: Step) -> None:
        assert isinstance(decision.node, Table)
        self.workspace = workspace
        self.state = workspace.state
        self.node = decision.node
        self.decision = decision  # It is revised when a fetch tells what the rows are.
        self.names = workspace.names_for(self.node)
        self.engine = self.names.engine
        self.record = self.state.last_run(self.node)
        self.step = step  # which takes the counts and notes
        self.facts: dict[str, Any] = {}  # for the next run
        self.temporary: list[Relation] = []
        self.began = datetime.datetime.now(datetime.UTC)
        # What the producer has found out about its batch:
        self.is_as_fetched = False  # it is just what the last fetch brought
        self.adds_files = False  # it has only the rows of the files that are new, and the table keeps the rest
        self.goes_on = False  # it was fetched from a cursor, and so is not all that the source has
        self.loaded_columns = Columns()  # as they were read, before an engine made JSON of any struct
        self.settled_types = Columns()  # of stored columns with parts that were empty, and that the batch has filled
        self.has_sound_key = False  # its key is known to be neither NULL nor repeated
        self.deleted_keys: RowSet | None = None  # the keys that the source no longer has
        self.erased: tuple[str, ...] = ()  # columns that the stored rows are to lose, and that `stored` leaves out
        self.hooked: Relation | None = None  # a copy of the published table, which a hook has changed
        self.statements: list[Run | Comment] = []
        self.in_use: list[Relation] = []
        self._described: dict[str, RowSet] = {}
        self.continues = self._continues()
        # On an empty table, `where t > (select max(t) from this)` would never let a row in.
        self.merges = self.continues and not self.stored().is_empty()
        self.has_changed_rows = False  # of the table itself, by a merge
        self.labelled: set[Relation] = set()

    def _continues(self) -> bool:
        """Tells whether this run goes on from the published table. One with no label has been adopted, rows and all."""
        entry = self.state.entry(self.node.relation)
        if not self.node.keeps_rows or not entry or entry.type != "TABLE" or self.node.history.is_always_refreshed:
            return False
        label = Label.of(entry)
        # Under dbt, an incremental model goes on from the table that it used to be.
        was_table = label and label.materialized == "table" and self.workspace.project.settings.is_dbt
        if label and label.materialized != self.node.materialized and not (was_table and not self.node.is_snapshot):
            return False
        return not (self.decision.is_refreshed and self.node.can_be_refreshed)

    def fact(self, name: str) -> Any:
        """Returns what the last run recorded under a name, if this one goes on from it."""
        return self.record.facts.get(name) if self.record and self.continues else None

    def rendered_query(self) -> Query:
        """Returns the SQL that this run of a model is to use, and takes in what its template found out."""
        model = self.node
        assert isinstance(model, Model)
        field = "incremental_query" if self.merges and model.incremental_query else "query"
        template: Query = getattr(model, field)
        query, notes = self.names.rendering(template)
        if template.late:
            self.node = dataclasses.replace(model, **{field: query})  # type: ignore[arg-type]
            self.decision = after_rendering(self.decision, template, query)
            self.names.verifies_inputs = query.opaque
            self.facts["rendered"] = self.workspace.recipes.rendered_facts(model, query)
            self.step.note("\n".join(notes))
        return query

    def take_translation(self) -> None:
        """Takes in what translating the model's query found out. Call this once that query is prepared."""
        translation = self.names.translation
        self.record_types(translation.columns if translation else {})
        if translation and translation.refusal:
            target = self.workspace.project.settings.target.name
            self.step.note(
                f"Left to sqlglot, so its rows may not be DuckDB's. {translation.refusal}\n"
                f"Compare them with a DuckDB target's: etl-sql diff TARGET {target} -s {self.node.name}"
            )

    def record_types(self, columns: Mapping[str, str]) -> None:
        """Records the types that the rows have in DuckDB, for the table's readers on an engine that lacks some."""
        if self.engine.dialect == "duckdb":
            return
        types = stand_ins.worth_recording(columns)
        if self.merges:
            texts = self.columns_of_text(types)
            types = stand_ins.worth_recording(stand_ins.after_merge(self.fact(stand_ins.FACT) or {}, columns, texts))
        self.workspace.tables.new_types[self.node.key] = types
        if types:
            self.facts[stand_ins.FACT] = types

    def columns_of_text(self, among: Collection[str] | None = None) -> tuple[str, ...]:
        """Returns the stored columns that have values, and whose text is no stand-in for another type."""
        stored = self.stored()
        columns = stand_ins.as_meant(stored.columns, self.fact(stand_ins.FACT) or {})
        names = columns if among is None else among
        return tuple(name for name in names if columns.get(name) == "VARCHAR" and stored.has_values(name))

    @property
    def published(self) -> str:
        """SQL that names the table which this run goes on from."""
        return self.engine.name(self.hooked) if self.hooked else self.state.name(self.engine, self.node.relation)

    def stored(self, companion: Relation | None = None) -> RowSet:
        """Returns the rows of the published table, or of one that is published with it."""
        name = self.state.name(self.engine, companion) if companion else self.published
        if self.hooked or name not in self._described:  # Only a hook can change a table's columns during its step.
            self._described[name] = RowSet.named(self.engine, name)
        rows = self._described[name]
        return rows.as_columns(rows.columns.without(self.erased))

    def batch(self) -> RowSet:
        """Returns the rows of the candidate."""
        return RowSet.of(self.engine, candidate_of(self.node.relation))

    def work_table(self, purpose: str) -> Relation:
        relation = work_table(self.node, purpose)
        self.temporary.append(relation)
        return relation

    def label(self, table: Relation, materialized: str) -> None:
        """Marks a table that the step has made as ours, and as this version."""
        if table not in self.labelled:
            comment = self.state.label(materialized, self.decision.version)
            self.engine.comment(Stored(table, "TABLE", comment))
            self.labelled.add(table)
