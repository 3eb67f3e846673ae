"""Prints steps as they end, errors, and the summary of a build."""

import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import TextIO

import click

from etl_sql.builder.results import Observer, Result, Step
from etl_sql.core.errors import counted
from etl_sql.core.grid import printable

COLOURS = {
    "built": "green",
    "passed": "green",
    "warned": "yellow",
    "skipped": "yellow",
    "failed": "red",
    "interrupted": "red",
}
_WIDEST_NAME = 44
_QUIET_SECONDS, _TICK_SECONDS = 0.5, 0.1
_ERASE_LINE = "\r\x1b[K"


class Console(Observer):
    """A line for each step, and on a terminal a line of progress below them."""

    def __init__(self, as_json: bool = False, verbose: bool = False) -> None:
        self.as_json, self.verbose = as_json, verbose
        self._out = sys.stderr if as_json else sys.stdout
        self._so_far = Result(ok=False)
        self._began = time.perf_counter()
        self._total = self._name_width = 0
        self._running: list[str] = []
        self._lock = threading.RLock()
        self._done = threading.Event()
        self._progress_shown = False
        self._has_listed_steps = False

    @property
    def width(self) -> int | None:
        """How wide a table may be. There is a limit only on a terminal."""
        return _terminal_width() if is_terminal(self._out) else None

    def align(self, names: list[str]) -> None:
        self._name_width = min(max(map(len, names), default=0), _WIDEST_NAME)

    def planned(self, names: list[str]) -> None:
        self._total = len(names)
        self.align(names)
        if is_terminal(sys.stderr):
            threading.Thread(target=self._show_progress, daemon=True).start()

    def started(self, name: str) -> None:
        with self._lock:
            self._running.append(name)

    def finished(self, step: Step) -> None:
        with self._lock:
            self._so_far.steps.append(step)
            if step.name in self._running:
                self._running.remove(step.name)
            is_quiet = step.status == "unchanged" and not (step.message or step.rejected or step.warned)
            if self.verbose or not (is_quiet and is_terminal(self._out)):  # The summary counts the others.
                self.say_step(step)

    def say_step(self, step: Step) -> None:
        self._has_listed_steps = True
        self._say(self._step_line(step), self._out)
        self.say_message(step)

    def say_message(self, step: Step) -> None:
        if step.message:
            self.tell("\n".join(f"    {line}" for line in step.message.split("\n")))

    def published(self) -> None:
        self._so_far.published = True

    def notice(self, text: str) -> None:
        self._say(_safe(text), sys.stderr)

    def tell(self, text: str, colour: str | None = None) -> None:
        self._say(_styled(_safe(text), colour, self._out), self._out)

    def tell_status(self, word: str, colour: str, text: str) -> None:
        self._say(f"{_styled(f'{word:<8}', colour, self._out)} {_safe(text)}", self._out)

    def conclude(self, result: Result, suggests_partial: bool = False) -> None:
        self._done.set()
        if result.error:
            self._say(f"{_styled('Error:', 'red', sys.stderr)} {_safe(result.error)}", sys.stderr)
        self.mention_leftovers(result)
        if self._has_listed_steps:
            self._say("", self._out)
        self._say(
            _styled(_safe(_summary(result, suggests_partial)), "green" if result.ok else "red", self._out), self._out
        )
        self.document(result)

    def fail(self, message: str) -> None:
        self._done.set()
        self._say(f"{_styled('Error:', 'red', sys.stderr)} {_safe(message)}", sys.stderr)
        self._so_far.error, self._so_far.seconds = message, round(time.perf_counter() - self._began, 4)
        self.document(self._so_far)

    def interrupted(self) -> None:
        self.fail("Interrupted after publishing." if self._so_far.published else "Interrupted. Nothing was published.")

    def document(self, result: Result) -> None:
        if self.as_json:
            print(json.dumps(result.to_dict()))

    def mention_leftovers(self, result: Result) -> None:
        if names := result.leftovers:
            listed = ", ".join(names[:5])
            if len(names) > 5:
                listed += f" and {len(names) - 5} more"
            self.notice(f"No longer in the project: {listed}. `etl-sql clean` drops {'them' if names[1:] else 'it'}.")

    def _step_line(self, step: Step) -> str:
        status = _styled(
            f"{'stopped' if step.status == 'interrupted' else step.status:<9}", COLOURS.get(step.status), self._out
        )
        has_rows = step.rows is not None and (step.kind != "test" or step.rows > 0)
        rows = counted(step.rows or 0, "row") if has_rows else ""
        seconds = f"{step.seconds:.2f} s" if step.status not in ("unchanged", "skipped") else ""
        says_why = self.verbose or step.kind != "test" or step.status == "skipped"
        remarks = []
        if step.rejected:
            remarks.append(_styled(f"{step.rejected:,} rejected{_by_rule(step.rejected_by)}", "yellow", self._out))
        if step.warned:
            remarks.append(_styled(f"{step.warned:,} warned{_by_rule(step.warned_by)}", "yellow", self._out))
        if step.reason and says_why:
            remarks.append(printable(step.reason))
        if step.held_by and step.status == "built":
            remarks.append(f"held back by {printable(step.held_by)}")
        name = printable(step.name).ljust(self._name_width)
        return f"{status} {step.kind:<6} {name} {rows:>15} {seconds:>8}  {'; '.join(remarks)}".rstrip()

    def _say(self, text: str, stream: TextIO) -> None:
        with self._lock:
            if self._progress_shown:
                self._progress_shown = False
                print(end=_ERASE_LINE, file=sys.stderr, flush=True)
            try:
                print(text, file=stream, flush=True)
            except OSError:
                # Nobody is reading any more, or the log's disk is full. Neither should stop a build.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def _show_progress(self) -> None:
        delay = _QUIET_SECONDS
        while not self._done.wait(delay):
            delay = _TICK_SECONDS
            with self._lock:
                if self._done.is_set():
                    return
                doing = printable(", ".join(self._running)) or "finishing"
                line = f"[{len(self._so_far.steps)}/{self._total}] {time.perf_counter() - self._began:.1f} s  {doing}"
                print(end=_ERASE_LINE + line[: _terminal_width() - 1], file=sys.stderr, flush=True)
                self._progress_shown = True


def _summary(result: Result, suggests_partial: bool) -> str:
    statuses = Counter(step.status for step in result.steps)
    before_exports = [step for step in result.steps if step.kind != "export"]
    has_tables = any(step.kind != "test" for step in before_exports)
    is_held_back = has_tables and bool(result.error or any(step.status == "failed" for step in before_exports))
    order = ("built", "passed", "unchanged", "warned", "skipped", "failed")
    counts = ", ".join(f"{statuses[status]} {status}" for status in order if statuses[status]) or "Nothing to do"
    lines = [f"{counts} in {result.seconds:.2f} s."]
    if result.published:
        lines[0] += " Published the rest." if is_held_back and not result.error else " Published."
    elif is_held_back:
        lines[0] += " Nothing was published."
    if statuses["built"] and not is_held_back and (rows := _row_totals(result)):
        lines.insert(0, rows)
    if failed := [printable(step.name) for step in result.steps if step.status == "failed"]:
        lines.append(f"Failed: {', '.join(failed[:10])}{', ...' if failed[10:] else ''}")
    elif result.ok and result.tests_not_run:
        lines.append(f"Did not run {counted(result.tests_not_run, 'test')}. `etl-sql build` tests before it publishes.")
    if result.held_back:
        lines.append(f"Held back: {', '.join(map(printable, result.held_back))}")
    elif suggests_partial and is_held_back and failed and not result.published:
        lines.append("To publish all that does not depend on a failure, add --partial.")
    if result.not_undone:
        lines.append(
            f"These exports cannot be taken back, and keep what they were sent: {', '.join(result.not_undone)}"
        )
    return "\n".join(lines)


def _row_totals(result: Result) -> str:
    totals = result.totals
    if not any(step.has_rules or step.kind in ("source", "export") for step in result.steps):
        return ""
    parts = [f"{number:,} {name}" for name, number in totals.items() if number or name in ("extracted", "rejected")]
    by_rule = sum((Counter(step.rejected_by) for step in result.steps), Counter[str]())
    parts[1] += _by_rule(by_rule)
    return f"Rows: {', '.join(parts)}."


def _by_rule(counts: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{printable(name)} {number:,}' for name, number in counts.items())})" if counts else ""


def _terminal_width() -> int:
    import shutil

    return shutil.get_terminal_size().columns


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _styled(text: str, colour: str | None, stream: TextIO) -> str:
    return click.style(text, fg=colour) if colour and is_terminal(stream) and not os.environ.get("NO_COLOR") else text


def _safe(message: str) -> str:
    return printable(message, keep="\n")
