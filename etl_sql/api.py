"""The commands, as functions. The CLI calls these and adds only the printing."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from etl_sql.builder.results import Observer, Result, Step
from etl_sql.builder.selection import EVERY_KIND
from etl_sql.builder.state import orphans
from etl_sql.commands.build import take_steps
from etl_sql.commands.options import (
    Folder,
    Options,
    connected,
    explained,
    is_narrowed,
    loaded,
    observer_of,
    require_known,
    selection_of,
    selectors_of,
    viewed,
    words_of,
)
from etl_sql.commands.results import Added, Compiled, Freshness, History
from etl_sql.core.errors import EtlError, system_errors
from etl_sql.core.nodes import Rows
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import require_plain_text
from etl_sql.project.settings import find_root, is_dbt_project


def seed(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Loads seeds/."""
    return _execute("seed", ["seed"], project_dir, options)


def run(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Builds the models, and the sources, after the seeds that they need."""
    return _execute("run", ["source", "model"], project_dir, options)


def test(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Runs the tests on the published tables."""
    return _execute("test", ["test"], project_dir, options)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it wherever it is imported


def export(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Writes the exports from the published tables, once those have passed their tests."""
    return _execute("export", ["export"], project_dir, options)


def build(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Loads, builds and tests, then publishes and exports if all of that succeeded."""
    return _execute("build", EVERY_KIND, project_dir, options)


def list_steps(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Lists the steps in run order, each `unchanged` or `stale`."""
    from etl_sql.commands import list as command

    began = time.perf_counter()
    with loaded(project_dir, options, with_faults=is_narrowed(options)) as own:
        selection = selection_of(own, options)
        with viewed(own, options) as (project, _, state):
            result = command.list_steps(project, state, selection)
    result.seconds = _since(began)
    return result


def check(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Finds the mistakes that need no data. A step that could not be checked is `skipped`, and says why."""
    from etl_sql.commands import check as command

    began = time.perf_counter()
    with loaded(project_dir, options, with_faults=is_narrowed(options)) as own:
        selection = selection_of(own, options)
        if options.get("defer") is None:
            steps = command.check(own, selection)
        else:
            with viewed(own, options) as (project, engine, state):
                steps = command.check(project, selection, (engine, state))
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def diff(one: str, other: str, project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Compares the tables of two targets. A step has `failed` where they differ."""
    import tempfile

    from etl_sql.commands import diff as diffing
    from etl_sql.engines.duckdb.engine import scratch

    began = time.perf_counter()
    sides: dict[int, diffing.Side] = {}
    secrets = []
    with system_errors(), tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
        # One at a time, since both may be in the same file.
        # The side that defers comes first, since it tells which tables the other need not copy.
        defer = options.get("defer")
        for number, target in sorted(enumerate((one, other)), key=lambda item: item[1] == defer):
            side_options: Options = {**options, "target": target, "defer": None if defer == target else defer}
            with (
                loaded(project_dir, side_options, with_faults=is_narrowed(options)) as own,
                viewed(own, side_options) as (project, engine, state),
            ):
                secrets.append(project.settings.secrets)
                keys = selection_of(project, options).keys.difference(*(side.settled for side in sides.values()))
                if target == defer and (gone := ", ".join(str(entry.relation) for entry in orphans(project, state))):
                    observer_of(options).notice(f"{target} has tables that the project no longer builds: {gone}")
                side_folder = Path(folder, str(number))
                sides[number] = diffing.copy_side(project, engine, state, keys, side_folder, defer in (one, other))
        with scratch() as local:
            steps = list(diffing.compare(local, sides[0], sides[1]))
    for step, known in product(steps, secrets):
        step.message = step.message and known.redact(step.message)
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def compile_sql(project_dir: Folder = ".", **options: Unpack[Options]) -> Compiled:
    """Writes the SQL that would run to target/compiled/. If one model or test is selected, `sql` has it too."""
    from etl_sql.commands.compile import compile_project

    began = time.perf_counter()
    with loaded(project_dir, options, with_faults=is_narrowed(options)) as own:
        keys = selection_of(own, options).asked
        picked = own.graph.select(selectors_of(own, {**options, "observer": Observer()})) & keys
        is_one = len(picked) == 1 and bool(options.get("select"))
        with viewed(own, options) as (project, engine, state):
            refresh = options.get("full_refresh", False)
            result = compile_project(
                project, engine, state, picked if is_one else keys, refresh, not is_narrowed(options)
            )
    result.sql = result.sql if is_one else None
    result.seconds = _since(began)
    return result


def freshness(project_dir: Folder = ".", **options: Unpack[Options]) -> Freshness:
    """Checks each source's `freshness`. Its step has `failed` if it is past `error_after`, or cannot be checked."""
    from etl_sql.commands.freshness import check_freshness

    began = time.perf_counter()
    with loaded(project_dir, options, with_faults=True) as project:
        select = selectors_of(project, options) if options.get("selector") else words_of(options.get("select"))
        with viewed(project, options) as database:
            result = check_freshness(*database, select, words_of(options.get("exclude")), observer_of(options).notice)
    result.seconds = _since(began)
    return result


def history(
    project_dir: Folder = ".", run: int | str | None = None, limit: int = 20, **options: Unpack[Options]
) -> History:
    """Lists the last runs, or the steps of one. `run` is a number, or `last`. A `limit` of 0 means all."""
    from etl_sql.commands import history as command

    began = time.perf_counter()
    with (
        loaded(project_dir, options, or_bare=True) as project,
        connected(project, options, read_only=True) as (engine, state),
    ):
        result = command.history(engine, state, run, limit)
    result.seconds = _since(began)
    return result


def docs(project_dir: Folder = ".", **options: Unpack[Options]) -> Path:
    """Writes target/docs.html, and returns its path."""
    from etl_sql.commands.docs import write_docs

    with (
        loaded(project_dir, options, with_faults=True) as project,
        connected(project, options, read_only=True) as (engine, state),
    ):
        for message in project.faults:  # The page is wanted most when something is wrong.
            observer_of(options).notice(project.settings.secrets.redact(f"Warning: {message}"))
        return write_docs(project, engine, state)


def graph_as_mermaid(project_dir: Folder = ".", **options: Unpack[Options]) -> str:
    from etl_sql.report.mermaid import mermaid

    with loaded(project_dir, options) as project:
        return mermaid(project, selection_of(project, options).asked)


def show(
    name_or_sql: str,
    project_dir: Folder = ".",
    limit: int = 20,
    unpublished: bool = False,
    preview: bool = False,
    **options: Unpack[Options],
) -> list[dict[str, Any]]:
    """Returns the rows of a table, a test or a query as `show --format json` does, but with decimals as Decimal."""
    from etl_sql.core.formats import dicts

    with rows(name_or_sql, project_dir, limit, unpublished, preview, **options) as found:
        return list(dicts(found))


@contextmanager
def rows(
    name_or_sql: str, project_dir: Folder, limit: int, unpublished: bool, preview: bool, **options: Unpack[Options]
) -> Iterator[Rows]:
    from etl_sql.commands.show import Moment, look

    require_plain_text(name_or_sql, "The query")
    if unpublished and preview:
        raise EtlError("--unpublished and --preview cannot be used together.")
    moment: Moment = "preview" if preview else "unpublished" if unpublished else "published"
    # A half-written model is no reason to hide what is published.
    or_bare = moment == "published" and options.get("defer") is None
    with (
        loaded(project_dir, options, or_bare, with_faults=not or_bare) as own,
        viewed(own, options) as (project, engine, state),
        look(project, engine, state, name_or_sql, limit or None, moment, observer_of(options).notice) as found,
    ):
        yield found


def add(file: Folder, project_dir: Folder = ".", name: str | None = None, **options: Unpack[Options]) -> Added:
    """Copies a data file into seeds/, and tells how it will load. No table is changed.

    Given a database's URL instead, it returns the `entry` of a source, called `name`, that copies all of its tables.
    """
    if isinstance(file, str) and "://" in file:
        from etl_sql.commands.add_database import describe_database

        require_known(options)
        secrets = Secrets()
        secrets.add_url(file)
        with explained(secrets):
            require_plain_text(file, "The URL")
            return describe_database(file, name, Path(project_dir))
    if name is not None:
        raise EtlError("--name is for a database's URL.", fix="A seed is named after its file.")
    from etl_sql.commands import add as adding

    with system_errors():
        root = find_root(Path(project_dir))
        if is_dbt_project(root):
            fix = "Copy a CSV there yourself. For any other file, add a source to a project.yml with `dbt: true`."
            raise EtlError("`add` does not work on a dbt project's seeds.", fix=fix)
        seed_file = adding.copy_into_seeds(Path(file), root)
    with loaded(project_dir, options) as project:
        return adding.preview(project, seed_file)


def clean(
    project_dir: Folder = ".",
    all: bool = False,
    yes: bool | Callable[[list[str]], bool] = False,
    **options: Unpack[Options],
) -> Result:
    """Drops what the project made and no longer has, or with `all` everything that it made.

    With `undo=True` it also drops the rows that are kept for `build(undo=...)`. Nothing is dropped unless `yes` is
    true, or is a function that agrees to the list of what would go.
    """
    from etl_sql.commands import clean as cleaning

    began = time.perf_counter()
    with loaded(project_dir, options, or_bare=all) as project:
        with connected(project, options, read_only=True) as (engine, state):
            found = cleaning.find_leftovers(project, engine, state, everything=all)
            kept = [] if all else cleaning.describe_undo(engine, state)
        if kept and not options.get("undo"):
            observer_of(options).notice(f"To drop {kept.pop()} as well, add --undo.")
        result = Result(leftovers=[*map(str, found), *kept])
        is_agreed = yes if isinstance(yes, bool) else not result.leftovers or yes(result.leftovers)
        file = project.settings.target.file
        if is_agreed and (file is None or file.exists()):
            # With `all`, it may drop the tables of state, which every project shares.
            with connected(project, options, read_only=False, is_alone=all) as (engine, state):
                dropped = cleaning.drop_leftovers(project, engine, state, found, everything=all)
                if kept:
                    cleaning.drop_undo(project, engine)
            result.steps = [
                Step(item.entry.type.split()[0].lower(), str(item.entry.relation), "dropped") for item in dropped
            ]
            result.steps += [Step("undo", line, "dropped") for line in kept]
            result.leftovers = [str(item) for item in found if item not in dropped]
    result.seconds = _since(began)
    return result


def deps(project_dir: Folder = ".", upgrade: bool = False, **options: Unpack[Options]) -> Result:
    """Installs the packages of packages.yml, at the versions of package-lock.yml unless `upgrade` is true."""
    from etl_sql.commands.deps.command import install_packages

    began = time.perf_counter()
    require_known(options)
    secrets = Secrets()
    with explained(secrets):
        variables = options.get("vars") or {}
        steps = install_packages(Path(project_dir), variables, upgrade, secrets, observer_of(options).notice)
    return Result(steps=steps, seconds=_since(began))


def init(project_dir: Folder = ".") -> list[Path]:
    """Writes a small working project, and returns the files that it made."""
    from etl_sql.commands.init import write_starter

    with system_errors():
        return write_starter(Path(project_dir))


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of project.yml."""
    from etl_sql.commands.json_schema import project_schema

    return project_schema()


def _execute(command: str, kinds: Collection[str], project_dir: Folder, options: Options) -> Result:
    began = time.perf_counter()
    result = take_steps(command, kinds, project_dir, options)
    result.seconds = _since(began)
    return result


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 4)
