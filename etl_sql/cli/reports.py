"""What the commands that do not build print."""

import sys
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import click

from etl_sql.builder.results import Result
from etl_sql.cli.console import COLOURS, Console
from etl_sql.commands.results import Added, Compiled, Freshness, History
from etl_sql.core.errors import EtlError, counted
from etl_sql.core.formats import csv_lines, json_objects
from etl_sql.core.grid import grid, printable
from etl_sql.core.nodes import Rows

_MOST_REASONS = 10


def list_steps(console: Console, result: Result) -> None:
    if console.as_json:
        console.document(result)
        return
    rows = [
        (
            step.kind,
            step.name,
            ", ".join(step.inputs),
            f"stale: {step.reason}" if step.status == "stale" else step.reason or "up to date",
        )
        for step in result.steps
    ]
    print(grid(["kind", "name", "inputs", "state"], ["VARCHAR"] * 4, rows, width=console.width))
    console.mention_leftovers(result)


def added(console: Console, added: Added) -> None:
    if added.entry:
        console.tell(added.entry.rstrip("\n"))
        check = " Check that every update sets its table's cursor." if "{cursor: " in added.entry else ""
        console.notice(f"\nPut this in project.yml.{check}")
        console.document(added)
        return
    (step,) = added.steps
    if added.ok:
        console.tell(
            f"Added {added.file}. It will load as the table {step.name}, with {counted(step.rows or 0, 'row')}:\n"
        )
        console.tell(grid(["column", "type"], ["VARCHAR"] * 2, added.columns.items()))
        if step.message:
            console.tell(f"\n{step.message}")
    else:
        console.notice(f"Added {added.file}, but it will not load yet.\n{step.message}")
    console.document(added)


def checked(console: Console, result: Result) -> None:
    failed, unchecked = ([step for step in result.steps if step.status == status] for status in ("failed", "skipped"))
    for step in failed:
        console.tell(f"{step.message}\n")
    # What is held up by an error is not worth a line of its own.
    broken = {step.name for step in failed if step.kind not in ("test", "export")}
    reasons = [f"  {step.kind} {step.name}: {step.reason}" for step in unchecked if broken.isdisjoint(step.inputs)]
    if len(reasons) > _MOST_REASONS and not console.verbose:
        reasons[_MOST_REASONS:] = ["  ... (-v lists all)"]
    if reasons:
        console.tell("\n".join(["Could not check:", *reasons, ""]))
    verdict = f"Errors in {counted(len(failed), 'step')}" if failed else "No errors"
    total = len(result.steps)
    has_sql = [step for step in result.steps if step.kind in ("model", "test")] or result.steps
    if not failed and unchecked and all(step.status == "skipped" for step in has_sql):
        verdict = "No SQL could be checked" if len(unchecked) < total else "Nothing could be checked"
    summary = f"{verdict}. Checked {total - len(unchecked):,} of {total:,} in {result.seconds:.2f} s."
    console.tell(summary, "red" if failed else "yellow" if unchecked else "green")
    console.document(result)


def compared(console: Console, result: Result) -> None:
    from etl_sql.commands.diff import TOLERANCE

    words = {"passed": "same", "failed": "differs", "skipped": "missing"}
    for step in result.steps:
        rows = f"  {counted(step.rows, 'row')}" if step.rows is not None else ""
        console.tell_status(words[step.status], COLOURS[step.status], f"{printable(step.name)}{rows}")
        console.say_message(step)
    differing = sum(step.status == "failed" for step in result.steps)
    verdict = f"Differences in {counted(differing, 'table')}" if differing else "No difference"
    if missing := sum(step.status == "skipped" for step in result.steps):
        verdict += f", and {counted(missing, 'table')} in neither target"
    console.tell(f"\n{verdict}. Floats count as equal within a relative {TOLERANCE:g}, or an absolute one below 1.")
    console.document(result)


def confirm_drop(console: Console, doomed: list[str], is_agreed: bool) -> bool:
    console.tell("\n".join(["This drops:", *(f"  {line}" for line in doomed)]))
    try:
        return is_agreed or click.confirm("Go ahead?", err=True)
    except click.Abort:
        raise EtlError("There was no answer, so nothing was dropped.", fix="To go ahead unasked, add --yes.") from None


def cleaned(console: Console, result: Result) -> None:
    others = sum(step.kind != "undo" for step in result.steps)
    parts = [*([f"{others:,}"] if others else []), *(step.name for step in result.steps if step.kind == "undo")]
    console.tell(f"Dropped {' and '.join(parts)}." if parts else "Nothing was dropped.")
    console.document(result)


def installed(console: Console, result: Result) -> None:
    width = max((len(step.name) for step in result.steps), default=0)
    for step in result.steps:
        console.tell(f"installed {step.name:<{width}}  {step.reason}")
    if result.steps:
        console.tell(f"\nInstalled {counted(len(result.steps), 'package')} in {result.seconds:.2f} s.")
    else:
        console.tell("The project asks for no packages. They are listed in packages.yml.")
    console.document(result)


def show(console: Console, rows: Rows, format_name: str, limit: int) -> None:
    """`rows` may hold one more than the limit, which tells that there are more."""
    shown = rows._replace(values=islice(rows.values, limit or None))
    if format_name == "csv":
        sys.stdout.writelines(f"{line}\n" for line in csv_lines(shown))
    elif format_name == "json":
        sys.stdout.write("[")
        sys.stdout.writelines(f"{',' * bool(index)}\n  {line}" for index, line in enumerate(json_objects(shown)))
        print("\n]")
    else:
        print(grid(*shown, width=console.width), flush=True)
    if next(rows.values, None):
        console.notice(f"These are the first {counted(limit, 'row')}. For all of them, add --limit 0.")


def compiled(console: Console, result: Compiled) -> None:
    for step in (step for step in result.steps if step.message):
        console.notice(f"{step.message}\n")
    if result.sql is not None and not console.as_json:
        print(printable(result.sql, keep="\r\n\t") if console.width else result.sql)
    elif result.ok:
        console.tell(f"Wrote {counted(len(result.files), 'file')} to target/compiled/.")
    else:
        failed = [step.name for step in result.steps if step.status == "failed"]
        console.notice(f"Wrote {counted(len(result.files), 'file')} to target/compiled/. Failed: {', '.join(failed)}")
    console.document(result)


def freshness(console: Console, result: Freshness) -> None:
    width = max((len(step.name) for step in result.steps), default=0)
    for step in result.steps:
        console.tell_status(step.status, COLOURS[step.status], f"{step.name:<{width}}  {step.reason or ''}".rstrip())
        console.say_message(step)
    statuses = Counter(step.status for step in result.steps)
    counts = ", ".join(f"{statuses[status]} {status}" for status in ("passed", "warned", "failed") if statuses[status])
    if counts:
        console.tell(f"\n{counts} in {result.seconds:.2f} s.", "green" if result.ok else "red")
    else:
        console.tell("Nothing was checked, since no selected source has a `freshness` setting.")
    console.document(result)


def history(console: Console, found: History) -> None:
    if console.as_json:
        console.document(found)
    elif not found.runs:
        console.tell("No run is on record.")
    elif found.run is None:
        rows = [
            (str(run["run"]), _started(run), _command(run), _seconds(run), _outcome(run), _trouble(run))
            for run in found.runs
        ]
        types = ["BIGINT", "VARCHAR", "VARCHAR", "DOUBLE", "VARCHAR", "VARCHAR"]
        print(
            grid(
                ["run", "started (UTC)", "command", "seconds", "result", "what failed"],
                types,
                rows,
                width=console.width,
            )
        )
    else:
        (run,) = found.runs
        took = f", {_seconds(run)} s" if _seconds(run) else ""
        console.tell(f"Run {run['run']}: {_command(run)}, at {_started(run)} UTC{took}: {_outcome(run)}.\n")
        console.align([step.name for step in found.steps])
        for step in found.steps:
            console.say_step(step)
        if run["error"]:
            console.tell(f"Error: {run['error']}")
        elif not found.steps:
            console.tell("No step ran." if _seconds(run) else "Its steps are not known.")


def _started(run: Mapping[str, Any]) -> str:
    return str(run["started_at"]).replace("T", " ").removesuffix("Z")


def _command(run: Mapping[str, Any]) -> str:
    return " ".join(filter(None, [run["command"], run["options"]]))


def _seconds(run: Mapping[str, Any]) -> str:
    return "" if run["seconds"] is None else f"{run['seconds']:.2f}"


def _outcome(run: Mapping[str, Any]) -> str:
    if run["seconds"] is None:
        word = "killed, or still running"
    elif run["interrupted"]:
        word = "interrupted"
    else:
        word = "ok" if run["ok"] else "failed"
    return f"{word}, published" if run["published"] else word


def _trouble(run: Mapping[str, Any]) -> str:
    return ", ".join(run["failed"]) or (run["error"] or "").partition("\n")[0]
