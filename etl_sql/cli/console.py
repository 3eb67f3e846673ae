"""What the commands print."""

import json
import os
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import TextIO

import click

from etl_sql.builder.results import Added, Observer, Result, Step
from etl_sql.core.errors import EtlError, counted
from etl_sql.core.formats import csv_lines, json_objects
from etl_sql.core.grid import grid, printable
from etl_sql.core.nodes import Rows

_COLOURS = {"built": "green", "passed": "green", "warned": "yellow", "skipped": "yellow", "failed": "red"}
_WIDEST_NAME = 44
_MOST_REASONS = 10
_QUIET_SECONDS, _TICK_SECONDS = 0.5, 0.1
_ERASE_LINE = "\r\x1b[K"


class Console(Observer):
    """A line for each step, and on a terminal a line of progress below them."""

    def __init__(self, as_json: bool = False, verbose: bool = False) -> None:
        self._as_json, self._verbose = as_json, verbose
        self._out = sys.stderr if as_json else sys.stdout
        self._so_far = Result(ok=False)
        self._began = time.perf_counter()
        self._total = self._name_width = 0
        self._running: list[str] = []
        self._lock = threading.RLock()
        self._done = threading.Event()
        self._progress_shown = False

    def planned(self, names: list[str]) -> None:
        self._total, self._name_width = len(names), min(max(map(len, names), default=0), _WIDEST_NAME)
        if _is_terminal(sys.stderr):
            threading.Thread(target=self._show_progress, daemon=True).start()

    def started(self, name: str) -> None:
        with self._lock:
            self._running.append(name)

    def finished(self, step: Step) -> None:
        with self._lock:
            self._so_far.steps.append(step)
            if step.name in self._running:
                self._running.remove(step.name)
            self._say(self._step_line(step), self._out)
            self._say_message(step)

    def _say_message(self, step: Step) -> None:
        if step.message:
            self.tell("\n".join(f"    {line}" for line in step.message.split("\n")))

    def published(self) -> None:
        self._so_far.published = True

    def notice(self, text: str) -> None:
        self._say(_safe(text), sys.stderr)

    def tell(self, text: str) -> None:
        self._say(_safe(text), self._out)

    def conclude(self, result: Result) -> None:
        self._done.set()
        if result.error:
            self._say(f"{_styled('Error:', 'red', sys.stderr)} {_safe(result.error)}", sys.stderr)
        self._mention_leftovers(result)
        if result.steps:
            self._say("", self._out)
        self._say(_styled(_summary(result), "green" if result.ok else "red", self._out), self._out)
        self.document(result)

    def fail(self, message: str) -> None:
        self._done.set()
        self._say(f"{_styled('Error:', 'red', sys.stderr)} {_safe(message)}", sys.stderr)
        self._so_far.error, self._so_far.seconds = message, round(time.perf_counter() - self._began, 4)
        self.document(self._so_far)

    def interrupted(self) -> None:
        self.fail("Interrupted after publishing." if self._so_far.published else "Interrupted. Nothing was published.")

    def document(self, result: Result) -> None:
        if self._as_json:
            print(json.dumps(result.to_dict()))

    def list_steps(self, result: Result) -> None:
        if self._as_json:
            self.document(result)
            return
        rows = [
            (step.kind, step.name, ", ".join(step.inputs), f"stale: {step.reason}" if step.reason else "up to date")
            for step in result.steps
        ]
        print(grid(["kind", "name", "inputs", "state"], ["VARCHAR"] * 4, rows))
        self._mention_leftovers(result)

    def added(self, added: Added) -> None:
        (step,) = added.steps
        if added.ok:
            self.tell(
                f"Added {added.file}. It will load as the table {step.name}, with {counted(step.rows or 0, 'row')}:\n"
            )
            self.tell(grid(["column", "type"], ["VARCHAR"] * 2, added.columns.items()))
            if step.message:
                self.tell(f"\n{step.message}")
        else:
            self.notice(f"Added {added.file}, but it will not load yet.\n{step.message}")
        self.document(added)

    def checked(self, result: Result) -> None:
        failed, unchecked = (
            [step for step in result.steps if step.status == status] for status in ("failed", "skipped")
        )
        for step in failed:
            self.tell(f"{step.message}\n")
        # What is held up by an error is not worth a line of its own.
        broken = {step.name for step in failed if step.kind not in ("test", "export")}
        reasons = [f"  {step.kind} {step.name}: {step.reason}" for step in unchecked if broken.isdisjoint(step.inputs)]
        if len(reasons) > _MOST_REASONS and not self._verbose:
            reasons[_MOST_REASONS:] = ["  ... (-v lists all)"]
        if reasons:
            self.tell("\n".join(["Could not check:", *reasons, ""]))
        verdict = f"Errors in {counted(len(failed), 'step')}" if failed else "No errors"
        total = len(result.steps)
        summary = f"{verdict}. Checked {total - len(unchecked):,} of {total:,} in {result.seconds:.2f} s."
        self._say(_styled(summary, "red" if failed else "green", self._out), self._out)
        self.document(result)

    def compared(self, result: Result) -> None:
        from etl_sql.commands.diff import TOLERANCE

        words = {"passed": "same", "failed": "differs", "skipped": "missing"}
        for step in result.steps:
            rows = f"  {counted(step.rows, 'row')}" if step.rows is not None else ""
            self._say(
                f"{_styled(f'{words[step.status]:<8}', _COLOURS[step.status], self._out)} {printable(step.name)}{rows}",
                self._out,
            )
            self._say_message(step)
        differing = sum(step.status == "failed" for step in result.steps)
        verdict = f"Differences in {counted(differing, 'table')}" if differing else "No difference"
        if missing := sum(step.status == "skipped" for step in result.steps):
            verdict += f", and {counted(missing, 'table')} in neither target"
        self.tell(f"\n{verdict}. Floats count as equal within a relative {TOLERANCE:g}, or an absolute one below 1.")
        self.document(result)

    def confirm_drop(self, doomed: list[str], is_agreed: bool) -> bool:
        self.tell("\n".join(["This drops:", *(f"  {line}" for line in doomed)]))
        try:
            return is_agreed or click.confirm("Go ahead?", err=True)
        except click.Abort:
            raise EtlError(
                "There was no answer, so nothing was dropped.", fix="To go ahead unasked, add --yes."
            ) from None

    def cleaned(self, result: Result) -> None:
        self.tell(f"Dropped {len(result.steps):,}." if result.steps else "Nothing was dropped.")
        self.document(result)

    def installed(self, result: Result) -> None:
        width = max((len(step.name) for step in result.steps), default=0)
        for step in result.steps:
            self.tell(f"installed {step.name:<{width}}  {step.reason}")
        if result.steps:
            self.tell(f"\nInstalled {counted(len(result.steps), 'package')} in {result.seconds:.2f} s.")
        else:
            self.tell("The project asks for no packages. They are listed in packages.yml.")
        self.document(result)

    def _mention_leftovers(self, result: Result) -> None:
        if names := result.leftovers:
            listed = ", ".join(names[:5])
            if len(names) > 5:
                listed += f" and {len(names) - 5} more"
            self.notice(f"No longer in the project: {listed}. `etl-sql clean` drops {'them' if names[1:] else 'it'}.")

    def show(self, rows: Rows, format_name: str, limit: int) -> None:
        """`rows` may hold one more than the limit, which tells that there are more."""
        shown = rows._replace(values=islice(rows.values, limit or None))
        if format_name == "csv":
            sys.stdout.writelines(f"{line}\n" for line in csv_lines(shown))
        elif format_name == "json":
            sys.stdout.write("[")
            sys.stdout.writelines(f"{',' * bool(index)}\n  {line}" for index, line in enumerate(json_objects(shown)))
            print("\n]")
        else:
            print(grid(*shown), flush=True)
        if next(rows.values, None):
            self.notice(f"These are the first {counted(limit, 'row')}. For all of them, add --limit 0.")

    def _step_line(self, step: Step) -> str:
        status = _styled(f"{step.status:<9}", _COLOURS.get(step.status), self._out)
        has_rows = step.rows is not None and (step.kind != "test" or step.rows > 0)
        rows = counted(step.rows or 0, "row") if has_rows else ""
        seconds = f"{step.seconds:.2f} s" if step.status not in ("unchanged", "skipped") else ""
        says_why = self._verbose or step.kind != "test" or step.status == "skipped"
        remarks = []
        if step.rejected:
            remarks.append(_styled(f"{step.rejected:,} rejected{_by_rule(step.rejected_by)}", "yellow", self._out))
        if step.warned:
            remarks.append(_styled(f"{step.warned:,} warned{_by_rule(step.warned_by)}", "yellow", self._out))
        if step.reason and says_why:
            remarks.append(printable(step.reason))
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
                print(end=_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], file=sys.stderr, flush=True)
                self._progress_shown = True


def _summary(result: Result) -> str:
    statuses = Counter(step.status for step in result.steps)
    before_exports = [step for step in result.steps if step.kind != "export"]
    has_tables = any(step.kind != "test" for step in before_exports)
    is_held_back = has_tables and bool(result.error or any(step.status == "failed" for step in before_exports))
    order = ("built", "passed", "unchanged", "warned", "skipped", "failed")
    counts = ", ".join(f"{statuses[status]} {status}" for status in order if statuses[status]) or "Nothing to do"
    lines = [f"{counts} in {result.seconds:.2f} s."]
    if result.published:
        lines[0] += " Published."
    elif is_held_back:
        lines[0] += " Nothing was published."
    if statuses["built"] and not is_held_back and (rows := _row_totals(result)):
        lines.insert(0, rows)
    if failed := [printable(step.name) for step in result.steps if step.status == "failed"]:
        lines.append(f"Failed: {', '.join(failed[:10])}{', ...' if failed[10:] else ''}")
    elif result.ok and result.tests_not_run:
        lines.append(f"Did not run {counted(result.tests_not_run, 'test')}. `etl-sql build` tests before it publishes.")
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


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _styled(text: str, colour: str | None, stream: TextIO) -> str:
    return click.style(text, fg=colour) if colour and _is_terminal(stream) and not os.environ.get("NO_COLOR") else text


def _safe(message: str) -> str:
    return printable(message, keep="\n")
