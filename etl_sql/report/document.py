"""All that the page knows, as plain data. Nodes and columns refer to each other by position."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from etl_sql.builder.state import State
from etl_sql.core.columns import fold
from etl_sql.core.matching import labels_of
from etl_sql.core.nodes import Node, Table
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project
from etl_sql.report.failures import Failures
from etl_sql.report.lineage import trace_project
from etl_sql.report.outcomes import Outcomes
from etl_sql.report.outline import drawn, with_rejects_apart
from etl_sql.report.past import Past
from etl_sql.report.written import Written, sql_of

# Our own words, and the names of the project's files. An environment variable may happen to have the same value.
_NEVER_SECRET = (
    "key",
    "label",
    "kind",
    "status",
    "result",
    "file",
    "places",
    "at",
    "on_fail",
    "materialized",
    "medium",
)


def describe(project: Project, engine: Engine, state: State, types: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    describer = _Describer(project, engine, state, types)
    document = {
        "label": project.settings.name,
        "description": describer.written.description(project.settings.file.data),
        "target": project.settings.target.name,
        "at": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%S}Z",
        "last_run": describer.failures.last_run(),
        "failures": [describer.failures.failure(step) for step in describer.outcomes.failures],
        "nodes": [describer.node(node) for node in describer.nodes],
        "tests": [describer.test(test) for test in describer.tests],
    }
    # Last, since looking at the sources and exports is what makes their secrets known.
    redacted: dict[str, Any] = _redacted(document, cache(project.settings.secrets.redact))
    return redacted


class _Describer:
    def __init__(self, project: Project, engine: Engine, state: State, types: Mapping[str, Mapping[str, str]]) -> None:
        self._graph = graph = with_rejects_apart(project).graph
        past = Past(engine, state)
        self.written = Written(project)
        self.outcomes = Outcomes(project, state, past)
        self.failures = Failures(project, state, past, self.outcomes)
        self.nodes = drawn(graph, graph.nodes)
        self.tests = [node for node in graph.nodes.values() if node.kind == "test"]
        self._columns = trace_project(project, types)
        self._position = {node.key: index for index, node in enumerate(self.nodes)}
        self._column_position = {
            (node.key, fold(column.name)): (self._position[node.key], index)
            for node in self.nodes
            for index, column in enumerate(self._columns[node.key])
        }
        self._tests_of: dict[str, list[int]] = defaultdict(list)
        for index, test in enumerate(self.tests):
            for key in self._tested_by(test):
                self._tests_of[key].append(index)

    def node(self, node: Node) -> dict[str, Any]:
        outcome, (medium, path) = self.outcomes.of(node), self.written.far_end(node)
        broken = outcome.pop("broken", {})
        table = node if isinstance(node, Table) else None
        return {
            "key": node.key,
            "label": node.name,
            "kind": node.kind,
            "file": node.place.file,
            "schema": table and table.schema,
            "materialized": table and table.materialized,
            "medium": medium,
            "path": path,
            "tags": list(node.tags),
            "description": self.written.node_description(node),
            "sql": sql_of(node),
            "inputs": [self._position[key] for key in node.inputs],
            "columns": self._columns_of(node),
            "tests": self._tests_of[node.key],
            "rules": self._rules(table, broken) if table else [],
            "commands": self.failures.for_held(node, outcome["run"]) if outcome["status"] == "unpublished" else [],
            **outcome,
        }

    def test(self, test: Node) -> dict[str, Any]:
        outcome = self.outcomes.of(test)
        return {"name": test.name, "file": test.place.file, "sql": sql_of(test)} | {
            key: outcome[key] for key in ("status", "rows", "failure")
        }

    def _tested_by(self, test: Node) -> set[str]:
        """Returns the tables that a test is about. One from YAML is not about the others that it reads."""
        keys: Sequence[str] = ()
        if subject := getattr(test, "subject", None):
            keys = [subject]
        elif "test_type:singular" in labels_of(test):
            keys = test.inputs
        tables = (node for key in keys if (node := self._graph.nodes.get(key)))
        return {node.key if node.key in self._position else node.inputs[0] for node in tables}

    def _columns_of(self, node: Node) -> list[dict[str, Any]]:
        descriptions = self.written.column_descriptions(node)
        return [
            {
                "name": name,
                "type": type,
                "description": descriptions.get(fold(name), ""),
                "origins": sorted(self._column_position[origin] for origin in flow.origins),
                "gaps": sorted(flow.gaps),
            }
            for name, type, flow in self._columns[node.key]
        ]

    def _rules(self, table: Table, broken: Mapping[str, int]) -> Sequence[dict[str, Any]]:
        declared = {rule.name: {"on_fail": rule.on_fail, **self.written.rule(rule)} for rule in table.rules}
        # Lines that a file's reader set aside are counted under a name that no rule has.
        unreadable = {name: {"on_fail": "reject"} for name in broken if name not in declared}
        return [{"name": name, "rows": broken.get(name, 0), **rule} for name, rule in (declared | unreadable).items()]


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _NEVER_SECRET else _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value
