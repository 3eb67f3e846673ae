"""What the page says of a failure: where it was, and which commands to type next."""

import os
import re
import shlex
from typing import Any

from etl_sql.builder.candidates import candidate_of, left_unpublished
from etl_sql.builder.state import State
from etl_sql.core.columns import fold
from etl_sql.core.nodes import REJECTS_SUFFIX, Node, Table, Test, UnitTest
from etl_sql.project.loader import Project
from etl_sql.report.outcomes import Outcomes
from etl_sql.report.past import Past, PastRun, PastStep
from etl_sql.report.written import is_outside

_PLACE = re.compile(r"^(([^:\n]+)(?::\d+){0,2}): ", re.MULTILINE)

Command = dict[str, str]  # the line to type, and its purpose


class Failures:
    def __init__(self, project: Project, state: State, past: Past, outcomes: Outcomes) -> None:
        self._project = project
        self._state = state
        self._past = past
        self._outcomes = outcomes

    def last_run(self) -> dict[str, Any] | None:
        if not self._past.runs:
            return None
        run = self._past.runs[-1]
        steps = self._past.steps_in(run)
        return {
            "number": run.number,
            "at": run.at,
            "command": run.command,
            "result": run.result,
            "published": run.published,
            "is_partial": any(_shows_a_partial_run(step) for step in steps),
            "has_steps": bool(steps),
            "places": self._places(run.error),
            "commands": [] if run.result == "ok" else self._for_run(run),
        }

    def failure(self, step: PastStep) -> dict[str, Any]:
        return {
            "kind": step.kind,
            "name": step.name,
            "run": step.run.number,
            "places": self._places(step.error),
            "commands": [self._command("See the error", "history", str(step.run.number)), *self._for_step(step)],
        }

    def for_held(self, node: Node, run: int) -> list[Command]:
        """Returns the commands for a table or an export that a run did not publish."""
        commands = [self._command("See why", "history", str(run))]
        if isinstance(node, Table) and (node.is_view or left_unpublished(self._state, node)):
            commands.append(self._command("See the rows that were held back", "show", "--unpublished", node.name))
        return commands

    def _for_run(self, run: PastRun) -> list[Command]:
        commands = []
        if run.result != "killed":
            commands.append(self._command("See what happened", "history", str(run.number)))
        selection = (*(run.selection or ()), *run.modes)
        if self._could_publish_a_part(run):
            commands.append(self._command("Publish what is not affected", "build", "--partial", *selection))
        purpose = "Once it is fixed, run it again" if run.result == "failed" else "Run it again"
        return [*commands, self._command(purpose, run.command, *selection)]

    def _for_step(self, step: PastStep) -> list[Command]:
        node = self._outcomes.node_of(step)
        if isinstance(node, UnitTest):
            return [self._command("Run it alone, for all that it found", "test", "--select", node.name)]
        if not self._past.is_latest_work(step.run):  # Its candidates may be gone, and `show` would give other rows.
            return []
        if isinstance(node, Test) and step.counts["rows"]:
            name = node.key if fold(node.name) in self._project.graph.makers else node.name
            unpublished = [] if step.run.command == "export" else ["--unpublished"]
            return [self._command("See the rows that it found", "show", *unpublished, name)]
        if isinstance(node, Table) and step.counts["rejected"] and self._state.version(candidate_of(node.rejects)):
            return [self._command("See the rejected rows", "show", "--unpublished", node.name + REJECTS_SUFFIX)]
        return []

    def _could_publish_a_part(self, run: PastRun) -> bool:
        """Tells whether a build that published nothing has made a table that no failure is about or leads to."""
        is_partial = any(map(_shows_a_partial_run, self._past.steps_in(run)))
        if run.command != "build" or run.published or run.is_cut_short or is_partial or "--undo" in run.modes:
            return False
        graph = self._project.graph
        blamed: set[str] = set()
        for node in filter(None, map(self._outcomes.node_of, self._past.failures_in(run))):
            blamed.update(node.inputs if isinstance(node, Test) else [getattr(node, "subject", node.key)])
        affected = graph.downstream(blamed) | graph.upstream(blamed)
        others = (node for key, node in graph.nodes.items() if key not in affected)
        return any(self._outcomes.status(node) == "unpublished" for node in others)

    def _places(self, error: str | None) -> list[str]:
        """Returns the places in the project's files that an error names. Its cause can hold a value or an address."""
        root = self._project.settings.root
        found = _PLACE.findall(error or "")
        return [place for place, file in found if not is_outside(file) and os.path.isfile(root / file)]

    def _command(self, purpose: str, *words: str) -> Command:
        settings = self._project.settings
        target = ["--target", settings.target.name] if len(settings.targets) > 1 else []
        return {"purpose": purpose, "line": shlex.join(["etl-sql", *words, *target])}


def _shows_a_partial_run(step: PastStep) -> bool:
    """Only `build --partial` holds some steps back, or publishes although a table or a test has failed."""
    return bool(step.held_by) or (step.run.published and step.status == "failed" and step.kind != "export")
