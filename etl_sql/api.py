"""The commands, as functions. The CLI calls these and adds only the printing."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from etl_sql.builder.command import perform
from etl_sql.builder.plan import Request
from etl_sql.builder.results import Added, History, Result, Step
from etl_sql.builder.selection import EVERY_KIND
from etl_sql.commands.options import (
    WAIT_SECONDS,
    Folder,
    Options,
    common_options,
    connected,
    exclusions_of,
    explained,
    loaded,
    observer_of,
    own_options,
    require_known,
    selection_of,
    selectors_of,
    words_of,
)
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
    with loaded(project_dir, options) as project:
        selection = selection_of(project, options)
        with connected(project, options, read_only=True) as (_, state):
            result = command.list_steps(project, state, selection)
    result.seconds = _since(began)
    return result


def check(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Finds the mistakes that need no data. A step that could not be checked is `skipped`, and says why."""
    from etl_sql.commands import check as command

    began = time.perf_counter()
    with loaded(project_dir, options) as project:
        steps = command.check(project, selection_of(project, options))
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def diff(one: str, other: str, project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Compares the tables of two targets. A step has `failed` where they differ."""
    import tempfile

    from etl_sql.commands import diff as diffing
    from etl_sql.engines.duckdb.engine import scratch

    began = time.perf_counter()
    sides = []
    secrets = []
    with system_errors(), tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
        # One at a time, since both may be in the same file.
        for number, target in enumerate((one, other)):
            with (
                loaded(project_dir, {**options, "target": target}) as project,
                connected(project, options, read_only=True) as (engine, state),
            ):
                secrets.append(project.settings.secrets)
                keys = selection_of(project, options).keys
                sides.append(diffing.copy_side(project, engine, state, keys, Path(folder, str(number))))
        with scratch() as local:
            steps = list(diffing.compare(local, *sides))
    for step, known in product(steps, secrets):
        step.message = step.message and known.redact(step.message)
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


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

    with loaded(project_dir, options) as project, connected(project, options, read_only=True) as (engine, state):
        return write_docs(project, engine, state)


def graph_as_mermaid(project_dir: Folder = ".", **options: Unpack[Options]) -> str:
    from etl_sql.report.mermaid import mermaid

    with loaded(project_dir, options) as project:
        return mermaid(project, selection_of(project, options).asked)


def show(
    name_or_sql: str, project_dir: Folder = ".", limit: int = 20, unpublished: bool = False, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Returns the rows of a table, a test or a query as `show --format json` does, but with decimals as Decimal."""
    from etl_sql.core.formats import dicts

    with rows(name_or_sql, project_dir, limit, unpublished, **options) as found:
        return list(dicts(found))


@contextmanager
def rows(
    name_or_sql: str, project_dir: Folder, limit: int, unpublished: bool, **options: Unpack[Options]
) -> Iterator[Rows]:
    from etl_sql.commands.show import look

    require_plain_text(name_or_sql, "The query")
    with (
        # A half-written model is no reason to hide what is published.
        loaded(project_dir, options, or_bare=not unpublished) as project,
        connected(project, options, read_only=True) as (engine, state),
        look(project, engine, state, name_or_sql, limit or None, unpublished) as found,
    ):
        yield found


def add(file: Folder, project_dir: Folder = ".", **options: Unpack[Options]) -> Added:
    """Copies a data file into seeds/, and tells how it will load. No table is changed."""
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

    Nothing is dropped unless `yes` is true, or is a function that agrees to the list of what would go.
    """
    from etl_sql.commands import clean as cleaning

    began = time.perf_counter()
    with loaded(project_dir, options, or_bare=all) as project:
        with connected(project, options, read_only=True) as (engine, state):
            found = cleaning.find_leftovers(project, engine, state, everything=all)
        result = Result(leftovers=list(map(str, found)))
        is_agreed = yes if isinstance(yes, bool) else not found or yes(result.leftovers)
        file = project.settings.target.file
        if is_agreed and (file is None or file.exists()):
            with connected(project, options, read_only=False) as (engine, state):
                dropped = cleaning.drop_leftovers(project, engine, state, found, everything=all)
            result.steps = [
                Step(item.entry.type.split()[0].lower(), str(item.entry.relation), "dropped") for item in dropped
            ]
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


def _execute(command: str, kinds: Collection[str], project_dir: Folder, options: Options) -> Result:
    began = time.perf_counter()
    request = Request(
        command=command,
        kinds=kinds,
        full_refresh=options.get("full_refresh", False),
        adopt=words_of(options.get("adopt")),
        discard_unsent=words_of(options.get("discard_unsent")),
        threads=max(options.get("threads") or min(max(os.cpu_count() or 2, 2), 8), 1),
        common_options=common_options(project_dir, options),
        own_options=own_options(options),
    )
    with loaded(project_dir, options) as project:
        try:
            request = request._replace(
                select=selectors_of(project, options),
                exclude=exclusions_of(project, options),
                full_refresh=request.full_refresh or project.settings.full_refresh,
            )
            result = perform(project, request, options.get("wait", WAIT_SECONDS), observer_of(options))
        finally:
            project.settings.cache.save()
    result.seconds = _since(began)
    return result


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 4)
