"""Finds the project, and reads project.yml or dbt_project.yml."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from etl_sql.core.errors import EtlError, Problems, did_you_mean
from etl_sql.core.nodes import Target
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile, require_plain_text
from etl_sql.engines import DIALECTS, engine_for
from etl_sql.project import yaml_file
from etl_sql.project.cache import Cache
from etl_sql.project.definitions.project import IGNORED_AT_TOP, PROJECT, TARGET, UNDO
from etl_sql.project.discovery import full_path
from etl_sql.project.packages import DBT_FILE, Package, installed_packages, read_dbt_package
from etl_sql.project.source_entries import SourceEntry, read_source_entries
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

PROJECT_FILE = "project.yml"
_FLAGS = ("warn_error", "store_failures", "full_refresh", "enable_truthy_nulls_equals_macro")
_UNSUPPORTED_FLAGS = (
    "defer",
    "empty",
    "sample",
    "indirect_selection",
    "resource_types",
    "exclude_resource_types",
    "warn_error_options",
)
_TRUE = ("true", "t", "1", "yes", "y", "on")
_KEYS_BESIDE_DBT = ("dbt", "vars", "sources", "exports", "undo")


class Retention(NamedTuple):
    """How long the rows for --undo are kept: for both this many days and this many runs."""

    days: int = 7
    runs: int = 10


class Settings(NamedTuple):
    root: Path
    name: str
    target: Target
    names: Mapping[str, Any]  # what templates can read
    file: Section  # project.yml, which a dbt project may not have
    cache: Cache
    secrets: Secrets
    dialect: str
    packages: Sequence[Package]  # the project itself, and then those that it has installed
    targets: Sequence[str]  # the names of all that are declared
    full_refresh: bool = False  # by one of dbt's flags
    undo: Retention | None = Retention()
    sources: Mapping[str, SourceEntry] = {}  # by the name of the table that each makes

    @property
    def is_dbt(self) -> bool:
        return self.packages[0].is_dbt


def find_root(start: Path) -> Path:
    if not start.is_dir():
        raise EtlError(f"There is no folder {start}.", fix="Check --project-dir.")
    start = start.resolve()
    require_plain_text(str(start), f"The path {start}")
    for folder in (start, *start.parents):
        if (folder / PROJECT_FILE).is_file() or (folder / DBT_FILE).is_file():
            return folder
    fix = "Go to a project's folder, pass --project-dir, or start one with `etl-sql init`."
    if (start / "project.yaml").exists():
        fix = f"Rename project.yaml to {PROJECT_FILE}."
    raise EtlError(f"No project here: there is no {PROJECT_FILE} or {DBT_FILE} in {start} or above it.", fix=fix)


def read_settings(
    root: Path,
    target: str | None,
    variables: Mapping[str, Any] | str,
    secrets: Secrets,
    problems: Problems,
    profiles_dir: str | os.PathLike[str] | None = None,
) -> Settings:
    file, project = _read_project(root, problems)
    if isinstance(variables, str):
        variables = _parsed_variables(variables, problems)
    if project.is_dbt:  # Those of project.yml come before dbt's.
        variables = {**file.section("vars").data, **variables}
    cache = Cache(root / "target", secrets)
    declared = project.file.section("vars").data
    for key, value in (*declared.items(), *variables.items()):
        secrets.add_variable(key, value)
    names: dict[str, Any] = {
        "project_name": project.name,
        "vars": {**_variables_for(project.name, project), **variables},
    }
    try:
        packages = installed_packages(root, project, problems)
        if project.is_dbt:
            from etl_sql.project.dbt.profiles import read_profile

            chosen, names["target"], targets = read_profile(
                root, project, target, profiles_dir, Templates(cache, dict(names), secrets), problems
            )
        else:
            chosen = _read_target(root, file, target, lambda more: Templates(cache, names | more, secrets))
            names["target"] = {
                "name": chosen.name,
                "schema": chosen.schema,
                "type": chosen.engine,
                "database": chosen.catalog,
            }
            targets = list(file.section("targets"))
    except EtlError as error:
        problems.include(error)
        problems.raise_any()
        raise
    dialect = chosen.engine if project.is_dbt else file.choice("dialect", PROJECT["dialect"].choices) or DIALECTS[0]
    if dialect != DIALECTS[0]:
        names["dialect"] = dialect
    full_refresh = False
    if project.is_dbt:
        names["flags"] = _read_flags(project.file.section("flags"))
        full_refresh = names["flags"].pop("full_refresh")  # It is the command's, and no part of what a template is.
    if packages:
        names["packages"] = {
            package.name: {
                **_variables_for(package.name, package),
                **_variables_for(package.name, project),
                **variables,
            }
            for package in packages
        }
    secrets.add_url(chosen.database)
    settings = Settings(root, project.name, chosen, names, file, cache, secrets, dialect, [project, *packages], targets)
    sources = read_source_entries(file.section("sources"))
    return settings._replace(full_refresh=full_refresh, undo=_read_retention(file), sources=sources)


def _read_retention(file: Section) -> Retention | None:
    if not isinstance(file.data.get("undo"), dict | None):
        return Retention() if file.get("undo", bool) else None
    section = file.section("undo").allow(UNDO)
    given = {name: number for name in UNDO if (number := section.get(name, int)) is not None}
    for name in (name for name, number in given.items() if number < 0):
        section.complain(name, f"'{name}' cannot be below 0.")
    return Retention(**given)


def is_dbt_project(root: Path) -> bool:
    return _read_project(root, Problems())[1].is_dbt


def _read_project(root: Path, problems: Problems) -> tuple[Section, Package]:
    """Returns project.yml, and the project as a package."""
    has_own_file = (root / PROJECT_FILE).is_file()
    file = yaml_file.parse(TextFile.read(root, PROJECT_FILE) if has_own_file else TextFile(PROJECT_FILE, ""), problems)
    if not has_own_file or file.get("dbt", bool):
        file.allow(_KEYS_BESIDE_DBT, IGNORED_AT_TOP)
        return file, read_dbt_package(root, "", problems)
    if "dbt" not in file and (root / DBT_FILE).is_file():
        problems.note(
            f"{DBT_FILE} is not read. To read it, set `dbt: true` in {PROJECT_FILE}; `dbt: false` ends this note."
        )
    name = file.allow(PROJECT, IGNORED_AT_TOP).get("name", str, required=True) or "project"
    if set(name) & set('/\\:*?"<>|\n') or name.startswith("."):
        file.complain(
            "name", 'The name is used for the database file, so it cannot hold / \\ : * ? " < > | or start with a dot.'
        )
    return file, Package(name, "", file, is_dbt=False)


def _read_flags(flags: Section) -> dict[str, bool]:
    """Returns those of dbt's flags that take effect here. The rest are about its logs, parsing and warnings."""
    given = {name: os.environ.get(f"DBT_{name.upper()}") for name in (*_FLAGS, *_UNSUPPORTED_FLAGS)}
    flags = flags.replacing(
        {**flags.data, **{name: text.lower() in _TRUE for name, text in given.items() if text and name in _FLAGS}}
    )
    for name in _UNSUPPORTED_FLAGS:
        if (given[name] or "false").lower() not in ("false", "0", "eager"):
            flags.problems.note(f"DBT_{name.upper()} has no effect here.")
    if flags.get("indirect_selection", str) not in (None, "eager"):
        flags.problems.note(
            "`indirect_selection` has no effect: a test runs with any table that it reads.",
            flags.place("indirect_selection"),
        )
    options = flags.section("warn_error_options")
    errors = {*options.texts("error"), *options.texts("include")}
    spared = {*options.texts("warn"), *options.texts("exclude"), *options.texts("silence")}
    found = {name: bool(flags.get(name, bool)) for name in _FLAGS}
    found["warn_error"] |= bool(errors & {"all", "*", "LogTestResult"}) and "LogTestResult" not in spared
    return found


def _parsed_variables(text: str, problems: Problems) -> Mapping[str, Any]:
    require_plain_text(text, "--vars")
    variables = yaml_file.parse(TextFile("--vars", text), problems).data
    for key, value in variables.items():
        if ":" in key and value is None:
            problems.add(f"--vars sets a variable named '{key}'.", fix="Put a space after the colon.")
    return variables


def _variables_for(name: str, declarer: Package) -> dict[str, Any]:
    """Returns the variables that one package declares for another. Those under that one's name come first."""
    declared = declarer.file.section("vars").data
    scoped = declared.get(name)
    return {**declared, **(scoped if isinstance(scoped, dict) else {})}


def _read_target(
    root: Path, file: Section, name: str | None, templates: Callable[[dict[str, Any]], Templates]
) -> Target:
    targets = file.section("targets")
    for key in targets:
        targets.section(key).allow(TARGET)
    place = None if name else file.place("target")
    name = name or templates({}).setting(file.get("target", str), file.place("target"))
    known = list(targets) or ["dev"]
    if not name and len(known) > 1 and "dev" not in known:
        raise EtlError(
            "There are several targets and no default.", file.place("targets"), "Add `target:`, or pass --target."
        )
    name = str(name or ("dev" if "dev" in known else known[0]))
    if name not in known:
        raise EtlError(
            f"There is no target '{name}'.", place, did_you_mean(name, known, f"The targets are: {', '.join(known)}.")
        )
    section = templates({"target": {"name": name}}).section(targets.section(name), private=True)
    database = section.get("database", str) or f"target/{file.get('name', str) or 'project'}.duckdb"
    engine, schema = engine_for(database)
    if engine == DIALECTS[0]:
        if "://" in database or database.startswith((":memory:", "md:")):
            fix = "Use the path of a DuckDB file, postgresql://..., sc://..., spark://... or spark-local."
            raise EtlError(
                "This is not a kind of database that models can be built in.", section.place("database"), fix
            )
        database = str(full_path(root, database, section.place("database")))
    place = section.place("settings" if "settings" in section else "database")
    schema = section.get("schema", str) or schema
    if engine == DIALECTS[0]:
        catalog = Path(database).name.partition(".")[0]
    else:
        catalog = unquote(database.rpartition("@")[2].partition("?")[0].split("://")[-1].partition("/")[2])
    return Target(
        name,
        engine,
        database,
        schema,
        section.section("settings").data,
        root,
        place,
        catalog if engine != "spark" else "",
    )
