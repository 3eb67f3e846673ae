"""The commands, as functions. The CLI calls these and adds only the printing."""

import json
import os
import re
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, TypedDict, Unpack

from etl_sql.builder.command import perform
from etl_sql.builder.database import opened
from etl_sql.builder.plan import Request
from etl_sql.builder.results import Added, Observer, Result, Step
from etl_sql.builder.selection import EVERY_KIND, Selection, choose
from etl_sql.builder.state import State
from etl_sql.core.errors import EtlError, did_you_mean, system_errors
from etl_sql.core.nodes import Rows
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import require_plain_text
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project, load_bare_project, load_project
from etl_sql.project.selectors import read_selectors
from etl_sql.project.settings import find_root, is_dbt_project

Folder = str | os.PathLike[str]
_WAIT_SECONDS = 30


class Options(TypedDict, total=False):
    """The keyword arguments of the commands. Each is the command-line option of the same name."""

    target: str | None
    profiles_dir: Folder | None
    vars: Mapping[str, Any] | str | None
    select: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    selector: str | None
    full_refresh: bool
    adopt: str | Sequence[str] | None
    discard_unsent: str | Sequence[str] | None
    threads: int | None
    wait: float
    observer: Observer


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
    with _loaded(project_dir, options) as project:
        selection = _selection(project, options)
        with _opened(project, options, read_only=True) as (_, state):
            result = command.list_steps(project, state, selection)
    result.seconds = _since(began)
    return result


def check(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Finds the mistakes that need no data. A step that could not be checked is `skipped`, and says why."""
    from etl_sql.commands import check as command

    began = time.perf_counter()
    with _loaded(project_dir, options) as project:
        steps = command.check(project, _selection(project, options))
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
                _loaded(project_dir, {**options, "target": target}) as project,
                _opened(project, options, read_only=True) as (engine, state),
            ):
                secrets.append(project.settings.secrets)
                keys = _selection(project, options).keys
                sides.append(diffing.copy_side(project, engine, state, keys, Path(folder, str(number))))
        with scratch() as local:
            steps = list(diffing.compare(local, *sides))
    for step, known in product(steps, secrets):
        step.message = step.message and known.redact(step.message)
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def docs(project_dir: Folder = ".", **options: Unpack[Options]) -> Path:
    """Writes target/docs.html, and returns its path."""
    from etl_sql.commands.docs import write_docs

    with _loaded(project_dir, options) as project, _opened(project, options, read_only=True) as (engine, state):
        return write_docs(project, engine, state)


def graph_as_mermaid(project_dir: Folder = ".", **options: Unpack[Options]) -> str:
    from etl_sql.report.mermaid import mermaid

    with _loaded(project_dir, options) as project:
        return mermaid(project, _selection(project, options).asked)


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
        _loaded(project_dir, options, or_bare=not unpublished) as project,
        _opened(project, options, read_only=True) as (engine, state),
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
    with _loaded(project_dir, options) as project:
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
    with _loaded(project_dir, options, or_bare=all) as project:
        with _opened(project, options, read_only=True) as (engine, state):
            found = cleaning.find_leftovers(project, engine, state, everything=all)
        result = Result(leftovers=list(map(str, found)))
        is_agreed = yes if isinstance(yes, bool) else not found or yes(result.leftovers)
        file = project.settings.target.file
        if is_agreed and (file is None or file.exists()):
            with _opened(project, options, read_only=False) as (engine, state):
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
    _require_known(options)
    secrets = Secrets()
    with _explained(secrets):
        variables = options.get("vars") or {}
        steps = install_packages(Path(project_dir), variables, upgrade, secrets, _observer(options).notice)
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
        adopt=_words(options.get("adopt")),
        discard_unsent=_words(options.get("discard_unsent")),
        threads=max(options.get("threads") or min(max(os.cpu_count() or 2, 2), 8), 1),
        common_options=_common_options(project_dir, options),
    )
    with _loaded(project_dir, options) as project:
        try:
            request = request._replace(
                select=_selectors(project, options),
                exclude=_excluded(project, options),
                full_refresh=request.full_refresh or project.settings.full_refresh,
            )
            result = perform(project, request, options.get("wait", _WAIT_SECONDS), _observer(options))
        finally:
            project.settings.cache.save()
    result.seconds = _since(began)
    return result


@contextmanager
def _loaded(project_dir: Folder, options: Options, or_bare: bool = False) -> Iterator[Project]:
    """Gives the project. No error leaves the block with a secret in it."""
    _require_known(options)
    secrets = Secrets()
    arguments = (
        Path(project_dir),
        options.get("target"),
        options.get("vars") or {},
        secrets,
        options.get("profiles_dir"),
    )
    with _explained(secrets):
        try:
            project = load_project(*arguments)
        except EtlError:
            if not or_bare:
                raise
            project = load_bare_project(*arguments)
            _observer(options).notice(
                "The project has errors, so only the database is looked at. `etl-sql list` shows them."
            )
        for note in project.notes:
            _observer(options).notice(secrets.redact(note))
        yield project


def _require_known(options: Options) -> None:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option '{name}'. {did_you_mean(name, Options.__annotations__)}".strip())


@contextmanager
def _explained(secrets: Secrets) -> Iterator[None]:
    """Makes an EtlError of whatever the system refuses, and takes the secrets out of any."""
    try:
        with system_errors():
            yield
    except EtlError as error:
        redact = secrets.redact
        place = error.place and error.place.redacted(redact)
        raise EtlError(redact(error.cause), place, redact(error.fix), error.exit_code) from None


def _selection(project: Project, options: Options) -> Selection:
    return choose(project.graph, EVERY_KIND, _selectors(project, options), _excluded(project, options))


def _selectors(project: Project, options: Options) -> tuple[str, ...]:
    """Returns what to select, where `--selector NAME` and the default of selectors.yml become `selector:NAME`."""
    select = _words(options.get("select"))
    name = options.get("selector")
    if name and select:
        raise EtlError("--selector and --select cannot be used together.", fix=f"For both: -s selector:{name} ...")
    file = read_selectors(project.settings.root, project.templates)
    project.graph.selectors.named = file.definitions
    if file.default and not (name or select or options.get("exclude")):
        name = file.default
        _observer(options).notice(f"Using the default selector '{name}' of selectors.yml.")
    if not name:
        return select
    for pattern in project.graph.selectors.unmatched_in(name):
        _observer(options).notice(
            project.settings.secrets.redact(f"In the selector '{name}', '{pattern}' matches nothing.")
        )
    return (f"selector:{name}",)


def _excluded(project: Project, options: Options) -> tuple[str, ...]:
    """Returns what to leave out. Under dbt, a job may exclude a tag that nothing has at the moment."""
    words = _words(options.get("exclude"))
    if not project.settings.is_dbt:
        return words
    tags = {f"tag:{tag}" for node in project.graph.nodes.values() for tag in node.tags}
    unused = [word for word in words if re.fullmatch(r"tag:[\w-]+", word) and word not in tags]
    for word in unused:
        _observer(options).notice(f"The selector '{word}' matches nothing.")
    return tuple(word for word in words if word not in unused)


def _observer(options: Options) -> Observer:
    return options.get("observer") or Observer()


@contextmanager
def _opened(project: Project, options: Options, read_only: bool) -> Iterator[tuple[Engine, State]]:
    try:
        with opened(project, read_only, options.get("wait", _WAIT_SECONDS), _observer(options).notice) as database:
            yield database
    finally:
        project.settings.cache.save()


def _common_options(project_dir: Folder, options: Options) -> str:
    """Returns the options that another command needs to mean the same project, each after a space."""
    words = []
    if os.fspath(project_dir) != ".":
        words += ["--project-dir", os.fspath(project_dir)]
    if target := options.get("target"):
        words += ["--target", target]
    if profiles_dir := options.get("profiles_dir"):
        words += ["--profiles-dir", os.fspath(profiles_dir)]
    if variables := options.get("vars"):
        words += ["--vars", variables if isinstance(variables, str) else json.dumps(dict(variables), default=str)]
    return "".join(f" {shlex.quote(word)}" for word in words)


def _words(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 4)
