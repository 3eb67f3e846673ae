"""What a command reports, while it runs and when it is done."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etl_sql.core.graph import Graph
from etl_sql.core.nodes import Node, Table

_COUNTS = ("rows", "rejected", "warned", "rejected_by", "warned_by", "new_rows")


@dataclass
class Step:
    """What happened to one node."""

    kind: str
    name: str
    status: str
    reason: str | None = None
    rows: int | None = None
    rejected: int = 0
    warned: int = 0
    seconds: float = 0.0
    message: str | None = None
    inputs: list[str] = field(default_factory=list)
    rejected_by: dict[str, int] = field(default_factory=dict)  # rule, and how many rows broke it
    warned_by: dict[str, int] = field(default_factory=dict)
    has_rules: bool = False
    new_rows: int | None = None  # of a table that keeps earlier rows: how many this run brought
    held_by: str | None = None  # with --partial: the failure that keeps its table from being published
    has_free_text: bool = field(default=False, repr=False)  # in its error; this is not in the JSON document

    @classmethod
    def of(cls, graph: Graph, node: Node, status: str, reason: str | None = None) -> "Step":
        inputs = [graph.makers[key].name + key.removeprefix(graph.makers[key].key) for key in node.reads]
        has_rules = isinstance(node, Table) and bool(node.rules or node.has_rejects)
        return cls(node.kind, node.name, status, reason, inputs=inputs, has_rules=has_rules)

    @property
    def counts(self) -> dict[str, Any]:
        """The counts that are stored, so that a later run that skips the step can report them."""
        return {
            name: value for name in _COUNTS if (value := getattr(self, name)) or (name.endswith("rows") and value == 0)
        }

    def take_counts(self, counts: Mapping[str, Any]) -> None:
        vars(self).update(counts)

    def note(self, text: str | None) -> None:
        """Adds a line to the message."""
        self.message = "\n".join(filter(None, [self.message, text])) or None

    @property
    def rows_brought(self) -> int:
        return (self.rows or 0) if self.new_rows is None else self.new_rows


@dataclass
class Result:
    """What a command did."""

    ok: bool = True
    published: bool = False
    seconds: float = 0.0
    error: str | None = None
    steps: list[Step] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # tables that the project made and no longer has
    tests_not_run: int = 0  # by `seed` and `run`, of the tables that they took
    run: int | None = None  # its number in the history
    held_back: list[str] = field(default_factory=list)  # with --partial: the tables and exports that stay as they were
    not_undone: list[str] = field(default_factory=list)  # with --undo: the exports that keep what the runs sent

    @property
    def totals(self) -> dict[str, int]:
        """Where the rows went, over all the steps."""
        inputs = [step for step in self.steps if step.kind in ("seed", "source")]
        return {
            "extracted": sum(step.rows_brought + step.rejected for step in inputs),
            "rejected": sum(step.rejected for step in self.steps),
            "warned": sum(step.warned for step in self.steps),
            "kept": sum(step.rows_brought for step in self.steps if step.has_rules),
            "loaded": sum(step.rows or 0 for step in self.steps if step.kind == "export" and step.status == "built"),
        }

    def to_dict(self) -> dict[str, Any]:
        """The document that --json prints."""
        steps = [{name: value for name, value in vars(step).items() if name != "has_free_text"} for step in self.steps]
        return {**vars(self), "totals": self.totals, "steps": steps}


class Observer:
    """Hears of a command's progress. This one says nothing."""

    def planned(self, names: list[str]) -> None:
        pass

    def started(self, name: str) -> None:
        pass

    def finished(self, step: Step) -> None:
        pass

    def published(self) -> None:
        pass

    def notice(self, text: str) -> None:
        pass
