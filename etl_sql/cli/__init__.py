"""The command line. Whatever is slow to import is imported inside a command, so that --help is quick."""

import io
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from etl_sql.cli.options import (
    BUILD_OPTIONS,
    DEFER_OPTION,
    FOLDER_OPTIONS,
    JSON_OPTION,
    PROJECT_OPTIONS,
    RUNNING_OPTIONS,
    SELECTING_OPTIONS,
    TARGET_OPTION,
    VARS_OPTION,
    Decorator,
    SelectingCommand,
    examples,
    with_options,
)
from etl_sql.core.version import __version__

if TYPE_CHECKING:
    from etl_sql.cli.console import Console


_MOST_ROWS = 10**18  # A LIMIT cannot be much larger.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        wants_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if not wants_json:
                raise
            from etl_sql.cli.console import Console

            Console(as_json=True).fail(error.format_message())
            sys.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="etl-sql")
def main() -> None:
    """Loads files, builds SQL models and tests them. Nothing is published unless everything passes."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


@contextmanager
def _reporting(as_json: bool = False, verbose: bool = False) -> Iterator["Console"]:
    """The one place where an error becomes a message and an exit code."""
    from etl_sql.cli.console import Console
    from etl_sql.core.errors import INTERRUPTED, EtlError

    console = Console(as_json, verbose)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield console
    except EtlError as error:
        console.fail(str(error))
        sys.exit(error.exit_code)
    except KeyboardInterrupt as interrupt:
        console.interrupted()
        sys.exit(128 + signal.SIGTERM if isinstance(interrupt, _Terminated) else INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, before)


def _import_the_builder() -> None:
    """Imports DuckDB, and what nearly every run with work to do needs."""
    for module in ("run", "loading"):
        import_module(f"etl_sql.builder.{module}")


def _add_running_command(name: str, summary: str, epilog: str, more: Sequence[Decorator] = ()) -> None:
    @main.command(name, cls=SelectingCommand, help=summary, epilog=epilog)
    @with_options(SELECTING_OPTIONS, more, RUNNING_OPTIONS, PROJECT_OPTIONS)
    def command(as_json: bool, verbose: bool, **options: Any) -> None:
        with _reporting(as_json, verbose) as console:
            from etl_sql import api
            from etl_sql.project.parser_process import parsing_aside

            with parsing_aside(meanwhile=_import_the_builder):
                result = getattr(api, name)(observer=console, **options)
            suggests_partial = name == "build" and not options["partial"] and options["undo"] is None
            console.conclude(result, suggests_partial)
        sys.exit(0 if result.ok else 1)


_add_running_command(
    "build",
    "Load, build and test. If everything passed, publish and export.",
    examples("build", "build -s +orders", "build --defer prod", "build --undo last"),
    [*BUILD_OPTIONS, DEFER_OPTION],
)
_add_running_command("seed", "Load the files in seeds/.", examples("seed -s countries"), [DEFER_OPTION])
_add_running_command(
    "run",
    "Load the sources and build the models. It loads the seeds that they need.\n\n"
    "It runs no test, so it can publish bad rows. `build` tests first.",
    examples("run -s orders+"),
    [DEFER_OPTION],
)
_add_running_command("test", "Run the tests on the published tables.", examples("test -s orders"), [DEFER_OPTION])
_add_running_command(
    "export",
    "Write the exports from the published tables, if those pass their tests.",
    examples("export -s orders -t prod"),
    [DEFER_OPTION],
)


@main.command(cls=SelectingCommand, epilog=examples("check", "check --defer prod"))
@with_options(SELECTING_OPTIONS, [DEFER_OPTION], PROJECT_OPTIONS)
def check(as_json: bool, verbose: bool, **options: Any) -> None:
    """Find mistakes in SQL and settings, without building anything."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        result = api.check(observer=console, **options)
        reports.checked(console, result)
    sys.exit(0 if result.ok else 1)


@main.command("list", cls=SelectingCommand, epilog=examples("list -s orders+"))
@click.option(
    "--format", "format_name", type=click.Choice(["table", "mermaid"]), default="table", help="How to print them."
)
@with_options(SELECTING_OPTIONS, [DEFER_OPTION], PROJECT_OPTIONS)
def list_steps(format_name: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """List the steps in run order, and whether each is up to date."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        if format_name == "mermaid" and not as_json:
            console.tell(api.graph_as_mermaid(**options).rstrip("\n"))
        else:
            reports.list_steps(console, api.list_steps(observer=console, **options))


@main.command(cls=SelectingCommand, epilog=examples("diff dev prod --defer prod"))
@click.argument("one", metavar="TARGET_A")
@click.argument("other", metavar="TARGET_B")
@with_options(SELECTING_OPTIONS, [DEFER_OPTION], [option for option in PROJECT_OPTIONS if option is not TARGET_OPTION])
def diff(one: str, other: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """Compare two targets' columns and rows, table by table."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        result = api.diff(one, other, observer=console, **options)
        reports.compared(console, result)
    sys.exit(0 if result.ok else 1)


@main.command(epilog=examples("history", "history last"))
@click.argument("run", required=False)
@click.option("--limit", type=click.IntRange(0), default=20, metavar="N", help="How many runs (20); 0 for all.")
@with_options(PROJECT_OPTIONS)
def history(limit: int, as_json: bool, verbose: bool, **options: Any) -> None:
    """List the last runs, or the steps and errors of one. RUN is a number, or `last`."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        reports.history(console, api.history(limit=min(limit, _MOST_ROWS), observer=console, **options))


@main.command("compile", cls=SelectingCommand, epilog=examples("compile", "compile -s orders -t prod"))
@click.option("--full-refresh", is_flag=True, help="Give the SQL with which an incremental model starts from nothing.")
@with_options(SELECTING_OPTIONS, PROJECT_OPTIONS)
def compile_sql(as_json: bool, verbose: bool, **options: Any) -> None:
    """Write the SQL that would run to target/compiled/, or print that of one model."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        result = api.compile_sql(observer=console, **options)
        reports.compiled(console, result)
    sys.exit(0 if result.ok else 1)


@main.command(cls=SelectingCommand, epilog=examples("freshness -t prod"))
@with_options(SELECTING_OPTIONS, PROJECT_OPTIONS)
def freshness(as_json: bool, verbose: bool, **options: Any) -> None:
    """Check how old each source's newest row is."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        result = api.freshness(observer=console, **options)
        reports.freshness(console, result)
    sys.exit(0 if result.ok else 1)


@main.command(epilog=examples("docs"))
@with_options(PROJECT_OPTIONS)
def docs(as_json: bool, verbose: bool, **options: Any) -> None:
    """Write target/docs.html: the graph, each table, and column lineage."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.builder.results import Result

        console.tell(f"Wrote {api.docs(observer=console, **options)}")
        console.document(Result())


@main.command(epilog=examples("show orders --limit 5", "show --preview orders", 'show "select count(*) from orders"'))
@click.argument("name_or_sql")
@click.option("--limit", type=click.IntRange(0), default=20, metavar="N", help="How many rows (20); 0 for all.")
@click.option(
    "--format", "format_name", type=click.Choice(["table", "csv", "json"]), default="table", help="How to print them."
)
@click.option("--unpublished", is_flag=True, help="Read what the last failed command built.")
@click.option("--preview", is_flag=True, help="Run the model as it is written now. Nothing is published.")
@with_options([DEFER_OPTION], PROJECT_OPTIONS)
def show(name_or_sql: str, limit: int, format_name: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """Print the rows of a table, a test or a SELECT."""
    limit = min(limit, _MOST_ROWS)
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        with api.rows(name_or_sql, limit=limit and limit + 1, observer=console, **options) as rows:
            reports.show(console, rows, "json" if as_json else format_name, limit)


@main.command(epilog=examples("add ~/Downloads/orders.csv", 'add "$SHOP_URL" --name shop'))
@click.argument("file", metavar="FILE_OR_URL")
@click.option("--name", metavar="NAME", help="For a URL: the source's name. By default, the database's.")
@with_options(PROJECT_OPTIONS)
def add(file: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """Copy a data file into seeds/, or print a source for all of a database's tables."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        added = api.add(file, **options)
        reports.added(console, added)
    sys.exit(0 if added.ok else 1)


@main.command(epilog=examples("clean --yes"))
@click.option("--all", "everything", is_flag=True, help="Drop all that the project made, and its state.")
@click.option("--undo", is_flag=True, help="Also drop the rows that are kept for `build --undo`.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@with_options(PROJECT_OPTIONS)
def clean(everything: bool, yes: bool, as_json: bool, verbose: bool, **options: Any) -> None:
    """Drop the tables that the project made and no longer has."""
    with _reporting(as_json, verbose) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        result = api.clean(
            all=everything, yes=lambda doomed: reports.confirm_drop(console, doomed, yes), observer=console, **options
        )
        reports.cleaned(console, result)


@main.command(epilog=examples("deps"))
@click.option("--upgrade", is_flag=True, help="Take the newest versions allowed, and not those of package-lock.yml.")
@with_options(FOLDER_OPTIONS, [VARS_OPTION, JSON_OPTION])
def deps(as_json: bool, **options: Any) -> None:
    """Install the dbt packages of packages.yml."""
    with _reporting(as_json) as console:
        from etl_sql import api
        from etl_sql.cli import reports

        reports.installed(console, api.deps(observer=console, **options))


@main.command(epilog=examples("init shop"))
@click.argument("folder", metavar="[DIR]", required=False)
@click.option("--project-dir", default=".", hidden=True)
@JSON_OPTION
def init(folder: str | None, project_dir: str, as_json: bool) -> None:
    """Write a small working project. No file is overwritten."""
    with _reporting(as_json) as console:
        from etl_sql import api
        from etl_sql.builder.results import Result

        written = api.init(folder or project_dir)
        lines = [f"wrote {path}" for path in written] or ["There is a project here already, so nothing was written."]
        console.tell("\n".join([*lines, f"\nNext, in {folder or 'this folder'}: etl-sql build"]))
        console.document(Result())


@main.command(epilog=examples("schema > project.schema.json"))
def schema() -> None:
    """Print the JSON Schema of project.yml, with which editors complete and check it."""
    from etl_sql.commands.json_schema import schema_text

    click.echo(schema_text(), nl=False)
