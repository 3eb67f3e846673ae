"""The commands, as functions. The CLI calls these and adds only the printing."""

import json
import os
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict, Unpack

from etl_sql import engines, scaffold
from etl_sql.engines.base import Engine
from etl_sql.errors import EtlError, did_you_mean
from etl_sql.nodes import Rows
from etl_sql.project.loader import Project, load_bare_project, load_project
from etl_sql.project.settings import find_root
from etl_sql.runner import browse, cleaning, rehearsal
from etl_sql.runner.build import Build, Request
from etl_sql.runner.results import Added, Observer, Result, Step
from etl_sql.runner.selection import Selection, choose
from etl_sql.runner.state import State
from etl_sql.secrets import Secrets

Folder = str | os.PathLike[str]
_EVERYTHING = ("seed", "source", "model", "test", "export")


class Options(TypedDict, total=False):
    """The keyword arguments of the commands. Each is the command-line option of the same name."""

    target: str | None
    vars: Mapping[str, Any] | str | None
    select: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    full_refresh: bool
    adopt: str | Sequence[str] | None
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
    """Writes the exports from the published tables."""
    return _execute("export", ["export"], project_dir, options)


def build(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Loads, builds and tests, then publishes and exports if all of that succeeded."""
    return _execute("build", _EVERYTHING, project_dir, options)


def list_steps(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """The steps in run order, each `unchanged` or `stale`."""
    began = time.perf_counter()
    with _loaded(project_dir, options) as project:
        selection = _selection(project, options)
        with _connected(project, options, read_only=True) as engine:
            result = browse.forecast(project, engine, selection)
    result.seconds = _since(began)
    return result


def check(project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Finds the mistakes that need no data. A step that could not be checked is `skipped`, and says why."""
    from etl_sql.engines.duckdb import scratch
    from etl_sql.runner import checking
    from etl_sql.runner.binding import Binder
    from etl_sql.runner.unit_tests import UnitTester

    began = time.perf_counter()
    with _loaded(project_dir, options) as project, ExitStack() as stack:
        selection, settings, engine = _selection(project, options), project.settings, None
        with suppress(EtlError):  # Without the database, less is known of sources and other people's tables.
            engine = stack.enter_context(engines.connect(settings.target, True, 0, lambda _: None))
        tester = stack.enter_context(UnitTester(project, engine))
        tester.binder = Binder(project, stack.enter_context(scratch(settings.target)), tester.seen)
        steps = checking.check(project, tester.binder, tester, selection)
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def diff(one: str, other: str, project_dir: Folder = ".", **options: Unpack[Options]) -> Result:
    """Compares the tables of two targets. A step has `failed` where they differ."""
    import tempfile

    from etl_sql.engines.duckdb import scratch
    from etl_sql.runner import diffing

    began, sides = time.perf_counter(), []
    with tempfile.TemporaryDirectory(prefix="etl-sql-") as folder:
        # One at a time, since both may be in the same file.
        for number, target in enumerate((one, other)):
            with (
                _loaded(project_dir, {**options, "target": target}) as project,
                _connected(project, options, True) as engine,
            ):
                keys = _selection(project, options).keys
                sides.append(diffing.copy_side(project, engine, keys, Path(folder, str(number))))
        with scratch() as local:
            steps = list(diffing.compare(local, *sides))
    return Result(ok=all(step.status != "failed" for step in steps), steps=steps, seconds=_since(began))


def docs(project_dir: Folder = ".", **options: Unpack[Options]) -> Path:
    """Writes target/docs.html, and returns its path."""
    from etl_sql.report.page import write_page
    from etl_sql.runner.unit_tests import UnitTester

    with (
        _loaded(project_dir, options) as project,
        _connected(project, options, read_only=True) as engine,
        UnitTester(project, engine) as tester,
    ):
        columns = {
            key: found
            for key in project.linker.tables
            if (found := tester.binder.columns(key) or tester.seen.of(tester.binder.workspace.table(key)))
        }
        return write_page(project, engine, columns)


def graph_as_mermaid(project_dir: Folder = ".", **options: Unpack[Options]) -> str:
    from etl_sql.report.mermaid import mermaid

    with _loaded(project_dir, options) as project:
        return mermaid(project, _selection(project, options).asked)


def show(
    name_or_sql: str, project_dir: Folder = ".", limit: int = 20, unpublished: bool = False, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Rows of a table, a test or a query, as `show --format json` gives them, but with decimals as Decimal."""
    from etl_sql.formats import dicts

    with rows(name_or_sql, project_dir, limit, unpublished, **options) as found:
        return list(dicts(found))


@contextmanager
def rows(
    name_or_sql: str, project_dir: Folder, limit: int, unpublished: bool, **options: Unpack[Options]
) -> Iterator[Rows]:
    with (
        # A half-written model is no reason to hide what is published.
        _loaded(project_dir, options, or_bare=not unpublished) as project,
        _connected(project, options, read_only=True) as engine,
        browse.look(project, engine, name_or_sql, limit or None, unpublished) as found,
    ):
        yield found


def add(file: Folder, project_dir: Folder = ".", **options: Unpack[Options]) -> Added:
    """Copies a data file into seeds/, and tells how it will load. No table is changed."""
    from etl_sql.runner import adding

    seed_file = adding.copy_into_seeds(Path(file), find_root(Path(project_dir)))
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
    began = time.perf_counter()
    with _loaded(project_dir, options, or_bare=all) as project:
        with _connected(project, options, read_only=True) as engine:
            found = cleaning.find_leftovers(project, engine, everything=all)
        result = Result(leftovers=list(map(str, found)))
        is_agreed = yes if isinstance(yes, bool) else not found or yes(result.leftovers)
        file = project.settings.target.file
        if is_agreed and (file is None or file.exists()):
            with _connected(project, options, read_only=False) as engine:
                dropped = cleaning.drop_leftovers(project, engine, found, everything=all)
            result.steps = [
                Step(item.entry.type.split()[0].lower(), str(item.entry.relation), "dropped") for item in dropped
            ]
            result.leftovers = [str(item) for item in found if item not in dropped]
    result.seconds = _since(began)
    return result


def init(project_dir: Folder = ".") -> list[Path]:
    """Writes a small working project, and returns the files that it made."""
    return scaffold.write_starter(Path(project_dir))


def _execute(command: str, kinds: Collection[str], project_dir: Folder, options: Options) -> Result:
    began = time.perf_counter()
    request = Request(
        command=command,
        kinds=kinds,
        select=_words(options.get("select")),
        exclude=_words(options.get("exclude")),
        full_refresh=options.get("full_refresh", False),
        adopt=_words(options.get("adopt")),
        threads=max(options.get("threads") or min(max(os.cpu_count() or 2, 2), 8), 1),
        show_command=_show_command(project_dir, options),
    )
    with _loaded(project_dir, options) as project:
        # A wrong selector is reported before any waiting for the database.
        project.graph.select(request.exclude)
        matched = {
            project.graph.nodes[key].kind.replace("rejects", "model") for key in project.graph.select(request.select)
        }
        if request.select and set(kinds) <= {"seed", "source", "model"} and matched.isdisjoint(kinds):
            cause = f"The selector '{' '.join(request.select)}' matches no {' or '.join(kinds)}."
            raise EtlError(cause, fix="`etl-sql build` takes every kind of step.")
        result = _rehearsed(project, request, _observer(options)) or _performed(project, request, options)
    result.seconds = _since(began)
    return result


def _rehearsed(project: Project, request: Request, observer: Observer) -> Result | None:
    result = rehearsal.rehearse(project.settings, lambda engine, silent: Build(project, engine, request, silent).run())
    if result:
        project.settings.cache.save()
        observer.planned([step.name for step in result.steps])
        for step in result.steps:
            observer.finished(step)
    return result


def _performed(project: Project, request: Request, options: Options) -> Result:
    with _connected(project, options, request.read_only) as engine:
        work = Build(project, engine, request, _observer(options))
        result = work.run()
        if result.ok and not request.read_only:
            rehearsal.remember(project.settings, engine)
    if request.read_only and (disproved := work.passes_disproved(result)):
        # Or the next build would skip them. Tests must not wait for readers, so this is given up if any is there.
        with suppress(EtlError), _connected(project, {"wait": 0}, read_only=False) as engine:
            engine.apply(State(engine, project.settings).writing({}, disproved))
    return result


@contextmanager
def _loaded(project_dir: Folder, options: Options, or_bare: bool = False) -> Iterator[Project]:
    """The project. No error leaves the block with a secret in it."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option '{name}'. {did_you_mean(name, Options.__annotations__)}".strip())
    secrets = Secrets()
    arguments = (Path(project_dir), options.get("target"), options.get("vars") or {}, secrets)
    try:
        try:
            project = load_project(*arguments)
        except EtlError:
            if not or_bare:
                raise
            project = load_bare_project(*arguments)
            _observer(options).notice(
                "The project has errors, so only the database is looked at. `etl-sql list` shows them."
            )
        yield project
    except EtlError as error:
        place = error.place and error.place._replace(text=secrets.redact(error.place.text))
        raise EtlError(secrets.redact(error.cause), place, secrets.redact(error.fix), error.exit_code) from None


def _selection(project: Project, options: Options) -> Selection:
    return choose(project.graph, _EVERYTHING, _words(options.get("select")), _words(options.get("exclude")))


def _observer(options: Options) -> Observer:
    return options.get("observer") or Observer()


@contextmanager
def _connected(project: Project, options: Options, read_only: bool) -> Iterator[Engine]:
    settings, wait = project.settings, options.get("wait", 30)
    try:
        with engines.connect(settings.target, read_only, wait, _observer(options).notice) as engine:
            yield engine
    finally:
        settings.cache.save()


def _show_command(project_dir: Folder, options: Options) -> str:
    words = ["etl-sql", "show"]
    if os.fspath(project_dir) != ".":
        words += ["--project-dir", shlex.quote(os.fspath(project_dir))]
    if target := options.get("target"):
        words += ["--target", shlex.quote(target)]
    if variables := options.get("vars"):
        words += [
            "--vars",
            shlex.quote(variables if isinstance(variables, str) else json.dumps(dict(variables), default=str)),
        ]
    return " ".join(words)


def _words(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 4)
