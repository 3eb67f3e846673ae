"""The options that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any

import click

Decorator = Callable[[Any], Any]

TARGET_OPTION = click.option("-t", "--target", metavar="NAME", help="One of the targets in project.yml.")
FOLDER_OPTIONS = [
    click.option("--project-dir", default=".", metavar="DIR", help="The project, or any folder inside it."),
    click.option("--profiles-dir", metavar="DIR", help="For a dbt project: the folder of profiles.yml."),
]
VARS_OPTION = click.option("--vars", metavar="YAML", help="Variables, such as '{min_age: 30}'.")
JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
PROJECT_OPTIONS = [
    *FOLDER_OPTIONS,
    TARGET_OPTION,
    VARS_OPTION,
    click.option(
        "--wait",
        type=click.FloatRange(0),
        default=30,
        metavar="SECONDS",
        help="How long to wait for a database that is in use (30).",
    ),
    JSON_OPTION,
    click.option("-v", "--verbose", is_flag=True, help="Also list the unchanged steps, and say why each test runs."),
]
SELECTING_OPTIONS = [
    click.option(
        "-s", "--select", multiple=True, metavar="SELECTOR...", help="name, +name, name+, tag:x, a folder or a glob."
    ),
    click.option("--exclude", multiple=True, metavar="SELECTOR...", help="Leave these out."),
    click.option("--selector", metavar="NAME", help="One of the selectors in selectors.yml."),
]
RUNNING_OPTIONS = [
    click.option("--threads", type=click.IntRange(1), metavar="N", help="How many steps run side by side."),
    click.option(
        "--full-refresh",
        is_flag=True,
        help="Rebuild even what is up to date. Incremental tables start from nothing, "
        "and so lose any rows that their inputs no longer have.",
    ),
    click.option(
        "--adopt", multiple=True, metavar="NAME", help="Take over a table that etl-sql did not make; '*' for all."
    ),
    click.option(
        "--discard-unsent", multiple=True, metavar="NAME", help="Give up a batch that this export has not appended."
    ),
]
DEFER_OPTION = click.option(
    "--defer", metavar="TARGET", help="Read from that target every table that this project would build the same."
)
BUILD_OPTIONS = [
    click.option("--partial", is_flag=True, help="Publish all that does not depend on a failure. Still exits with 1."),
    click.option(
        "--undo",
        metavar="RUN",
        help="First take back what that run and later ones did to incremental tables and snapshots. "
        "A number, or `last`.",
    ),
]


def examples(*lines: str) -> str:
    """Returns the end of a command's help. The mark before it keeps click from joining the lines."""
    return "\n".join(["\b", "Examples:" if lines[1:] else "Example:", *(f"  etl-sql {line}" for line in lines)])


def with_options(*groups: Sequence[Decorator]) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed([option for group in groups for option in group]):
            function = option(function)
        return function

    return decorate


class SelectingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes `-s a b`, as dbt does, to mean `-s a -s b`."""
        spread: list[str] = []
        for word in args:
            if not word.startswith("-") and spread[-2:-1] in (["-s"], ["--select"], ["--exclude"]):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)
