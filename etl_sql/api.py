"""The commands, as functions. The CLI calls these and adds only the printing."""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etl_sql import scaffold
from etl_sql.engines import duckdb
from etl_sql.engines.base import Rows
from etl_sql.errors import EtlError
from etl_sql.project.loader import Project, load_bare_project, load_project
from etl_sql.runner import browse
from etl_sql.runner.build import Build, Request, shell_word
from etl_sql.runner.results import Observer, Result, Step
from etl_sql.runner.selection import Selection, choose

__all__ = ["EtlError", "Result", "Step", "build", "init", "list_steps", "run", "seed", "show", "test"]

Folder = str | os.PathLike[str]
_EVERYTHING = ("seed", "model", "test")


@dataclass
class Options:
    """The keyword arguments of every command. Each is the command-line option of the same name."""

    project_dir: Folder = "."
    target: str | None = None
    vars: Mapping[str, Any] | str | None = None
    select: str | Sequence[str] | None = None
    exclude: str | Sequence[str] | None = None
    full_refresh: bool = False
    adopt: str | Sequence[str] | None = None
    threads: int | None = None
    wait: float = 30
    observer: Observer = field(default_factory=Observer)


def seed(project_dir: Folder = ".", **options: Any) -> Result:
    """Loads seeds/."""
    return _execute(["seed"], Options(project_dir, **options))


def run(project_dir: Folder = ".", **options: Any) -> Result:
    """Builds the models, and the seeds that they need."""
    return _execute(["model"], Options(project_dir, **options))


def test(project_dir: Folder = ".", **options: Any) -> Result:
    """Runs the tests on the published tables."""
    return _execute(["test"], Options(project_dir, **options))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it wherever it is imported


def build(project_dir: Folder = ".", **options: Any) -> Result:
    """Loads, builds and tests, and publishes only if all of that succeeds."""
    return _execute(_EVERYTHING, Options(project_dir, **options))


def list_steps(project_dir: Folder = ".", **options: Any) -> Result:
    """The steps in run order, each `unchanged` or `stale`."""
    began, given = time.perf_counter(), Options(project_dir, **options)
    project = _load(given)
    selection = _choose(project, _EVERYTHING, given)
    with _connected(project, given, read_only=True) as engine:
        steps = browse.forecast(project, engine, selection)
    return Result(steps=steps, seconds=_since(began))


def show(
    name_or_sql: str, project_dir: Folder = ".", limit: int = 20, unpublished: bool = False, **options: Any
) -> list[dict[str, Any]]:
    """Rows of a table, a test or a query, as `show --format json` gives them."""
    from etl_sql.formats import json_objects

    with rows(name_or_sql, project_dir, limit, unpublished, **options) as found:
        return [json.loads(line) for line in json_objects(found)]


@contextmanager
def rows(name_or_sql: str, project_dir: Folder, limit: int, unpublished: bool, **options: Any) -> Iterator[Rows]:
    given = Options(project_dir, **options)
    try:
        project = _load(given)
    except EtlError:
        if unpublished:
            raise
        # A half-written model is no reason to hide what is published.
        project = load_bare_project(Path(given.project_dir), given.target, given.vars or {})
        given.observer.notice("The project has errors, so only the database is looked at. `etl-sql list` shows them.")
    with (
        _connected(project, given, read_only=True) as engine,
        browse.look(project, engine, name_or_sql, limit or None, unpublished) as found,
    ):
        yield found


def init(project_dir: Folder = ".") -> list[Path]:
    """Writes a small working project, and returns the files that it made."""
    return scaffold.write_starter(Path(project_dir))


def _execute(kinds: Collection[str], options: Options) -> Result:
    began = time.perf_counter()
    project = _load(options)
    request = Request(
        selection=_choose(project, kinds, options),
        read_only=list(kinds) == ["test"],
        full_refresh=options.full_refresh,
        adopt=_words(options.adopt),
        threads=max(options.threads or min(max(os.cpu_count() or 2, 2), 8), 1),
        show_command=_show_command(options),
    )
    with _connected(project, options, request.read_only) as engine:
        result = Build(project, engine, request, options.observer).run()
    result.seconds = _since(began)
    return result


def _load(options: Options) -> Project:
    return load_project(Path(options.project_dir), options.target, options.vars or {})


def _choose(project: Project, kinds: Collection[str], options: Options) -> Selection:
    select = _words(options.select)
    selection = choose(project.graph, kinds, select, _words(options.exclude))
    if select and not selection.asked and "test" not in kinds:
        cause = f"The selector '{' '.join(select)}' matches no {' or '.join(kinds)}."
        raise EtlError(cause, fix="`etl-sql build` takes every kind of step.")
    return selection


@contextmanager
def _connected(project: Project, options: Options, read_only: bool) -> Iterator[duckdb.Engine]:
    settings = project.settings
    try:
        with duckdb.connect(settings.target, settings.root, read_only, options.wait, options.observer.notice) as engine:
            yield engine
    finally:
        settings.cache.save()


def _show_command(options: Options) -> str:
    words = ["etl-sql", "show"]
    if os.fspath(options.project_dir) != ".":
        words += ["--project-dir", shell_word(os.fspath(options.project_dir))]
    if options.target:
        words += ["--target", shell_word(options.target)]
    if options.vars:
        text = options.vars if isinstance(options.vars, str) else json.dumps(dict(options.vars), default=str)
        words += ["--vars", shell_word(text)]
    return " ".join(words)


def _words(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 4)
