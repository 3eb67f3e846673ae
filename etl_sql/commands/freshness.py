"""`freshness`: how old each source's newest row is."""

import datetime
import re
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from etl_sql.builder.files import Files
from etl_sql.builder.names import Names
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.refusals import faults_outside
from etl_sql.builder.results import Step
from etl_sql.builder.state import State
from etl_sql.builder.workspace import Workspace
from etl_sql.commands.results import Freshness
from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError, Problems, ProjectErrors, counted
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.core.type_names import MOMENTS, kind_of
from etl_sql.engines.base import Engine
from etl_sql.engines.local import locally
from etl_sql.project.directory import Watched
from etl_sql.project.freshness import Limits, read_freshness
from etl_sql.project.loader import Project
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import identifier, in_dialect

_IN_YAML = re.compile(r"[^:]*\.ya?ml:")
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def check_freshness(
    project: Project,
    engine: Engine,
    state: State,
    select: Sequence[str],
    exclude: Sequence[str],
    notice: Callable[[str], None],
) -> Freshness:
    # A broken model is no reason not to look at the sources, but any other error may have hidden one of them.
    spoilt = {message: project.graph.in_order(keys) for message, keys in project.faults.items()}
    if fatal := [
        text
        for text, nodes in spoilt.items()
        if not nodes or any(node.kind == "source" for node in nodes) or _IN_YAML.match(text)
    ]:
        raise ProjectErrors(fatal)
    for warning in faults_outside(project, ()):
        notice(warning)
    watched = project.linker.directory.watched
    names = _picked(project, select) if select else {source.name for source in watched}
    names -= _picked(project, exclude)
    result = Freshness()
    with Workspace(Recipes(project, state, Files(project.settings)), engine) as workspace:
        for source in (source for source in watched if source.name in names):
            _check(workspace, source, result)
    result.ok = all(step.status != "failed" for step in result.steps)
    return result


def _check(workspace: Workspace, source: Watched, result: Freshness) -> None:
    began = time.perf_counter()
    step = Step("source", source.name, "failed")
    newest = age = None
    try:
        if (limits := _limits_of(workspace.project, source)) is None:
            return
        newest = _newest(workspace.fresh_names(), source, limits)
        age = datetime.datetime.now(datetime.UTC) - newest if newest else None
        _grade(step, limits, age)
    except EtlError as error:
        step.message = workspace.project.settings.secrets.redact(str(error))
    step.seconds = round(time.perf_counter() - began, 4)
    result.steps.append(step)
    result.sources.append(
        {
            "name": source.name,
            "status": step.status,
            "max_loaded_at": newest and f"{newest.replace(tzinfo=None).isoformat(timespec='seconds')}Z",
            "age_seconds": None if age is None else round(age.total_seconds()),
        }
    )


def _limits_of(project: Project, source: Watched) -> Limits | None:
    problems = Problems()
    layers = [Section(layer.data, layer.file, layer.line, problems) for layer in source.layers]
    limits = read_freshness(layers, source.scope, project.templates)
    problems.raise_any()
    return limits


def _grade(step: Step, limits: Limits, age: datetime.timedelta | None) -> None:
    """`age` is None if there is no row with a time, which is as stale as can be."""
    step.status = "passed"
    step.reason = "it has no row with a time" if age is None else f"its newest row is {_in_words(abs(age))} old"
    if age is not None and age < datetime.timedelta(0):
        step.reason = f"its newest row is dated {_in_words(-age)} in the future"
    for status, name, limit in (
        ("failed", "error_after", limits.error_after),
        ("warned", "warn_after", limits.warn_after),
    ):
        if limit is not None and (age is None or age > limit):
            step.status = status
            step.reason += f", and {name} is {_in_words(limit)}"
            return


def _newest(names: Names, source: Watched, limits: Limits) -> datetime.datetime | None:
    """Returns the source's latest time. One with no zone is in UTC."""
    project = names.tables.project
    scope = source.scope._replace(dialect=names.engine.dialect if source.scope.is_dbt else "")

    def query(sql: str) -> Query:
        return project.compiler.query(Text(TextFile(limits.place.file, sql), limits.place), scope, is_private=True)

    if limits.query:
        sql = re.sub(r"\{\{\s*this\s*\}\}", source.table, limits.query)
    elif limits.field:
        with names.running(query(f"select * from {source.table}")) as whole:
            is_column = limits.field in list(names.engine.columns(whole))
        value = (
            in_dialect(identifier(limits.field), scope.dialect or project.settings.dialect)
            if is_column
            else limits.field
        )
        sql = f"select max({value}) as newest from {source.table}" + (
            f" where {limits.filter}" if limits.filter else ""
        )
    else:
        raise EtlError("`freshness` needs a `loaded_at_field` or a `loaded_at_query`.", limits.place)
    with names.running(query(sql)) as select, locally(names.engine, select) as (local, rows):
        name, type_name = next(iter(local.columns(rows).items()))
        if kind_of(type_name) not in MOMENTS and type_name != '"NULL"':
            cause = f"The time at which its rows were loaded is {type_name}, and not a timestamp or a date."
            raise EtlError(cause, limits.place, "Convert it there, or declare the column's type.", FAILED)
        moment = "TIMESTAMPTZ" if kind_of(type_name) == "timestamptz" else "TIMESTAMP"
        seconds = local.execute(f"SELECT epoch(max({identifier(name)})::{moment}) FROM ({rows})")[0][0]
        if seconds is None and local.execute(f"SELECT count({identifier(name)}) FROM ({rows})")[0][0]:
            raise EtlError("Its latest time is infinite.", limits.place, "Leave such rows out with `filter`.", FAILED)
    try:
        return None if seconds is None else datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    except (OverflowError, ValueError):
        raise EtlError("Its latest time is outside the years 1 to 9999.", limits.place, exit_code=FAILED) from None


def _picked(project: Project, selectors: Sequence[str]) -> set[str]:
    """Returns the names of the sources that any of the selectors picks."""
    picked: set[str] = set()
    for word in (word for selector in selectors for word in selector.split()):
        picked |= set.intersection(*(_picked_by(project, term) for term in word.split(",")))
    return picked


def _picked_by(project: Project, term: str) -> set[str]:
    watched = project.linker.directory.watched
    pattern = fold(term.strip("+@")).removeprefix("source:")
    picked = {source.name for source in watched if any(fnmatchcase(name, pattern) for name in _names_of(source))}
    if picked and term[0] not in "+@":
        return picked
    nodes = [project.graph.nodes[key] for key in project.graph.select([term])]
    picked |= {node.name for node in nodes if node.kind == "source"}
    # dbt's sources are no nodes, so `+orders` reaches them through the labels of their readers.
    read = {fold(label) for node in nodes for label in node.labels} if re.match(r"\d*\+|@|selector:", term) else set()
    return picked | {source.name for source in watched if fold(f"source:{source.package}.{source.name}") in read}


def _names_of(source: Watched) -> list[str]:
    names = [source.name, source.name.partition(".")[0], f"{source.package}.{source.name}", f"package:{source.package}"]
    return [fold(name) for name in (*names, "resource_type:source", *(f"tag:{tag}" for tag in source.tags))]


def _in_words(length: datetime.timedelta) -> str:
    """Returns a length of time in its two largest units."""
    seconds = round(length.total_seconds())
    parts: list[str] = []
    for unit, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append(counted(count, unit) if count else "")
    return " ".join(filter(None, parts[:2])) or "0 seconds"
