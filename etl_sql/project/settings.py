"""Finds the project, and reads project.yml."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.core.errors import EtlError, Problems, did_you_mean
from etl_sql.core.nodes import Target
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile, require_plain_text
from etl_sql.engines import DIALECTS, engine_for
from etl_sql.project import yaml_file
from etl_sql.project.cache import Cache
from etl_sql.project.discovery import full_path
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

PROJECT_FILE = "project.yml"
_KEYS = ("name", "vars", "target", "targets", "dialect", "models", "seeds", "sources", "exports")


class Settings(NamedTuple):
    root: Path
    name: str
    target: Target
    names: Mapping[str, Any]  # what templates can read
    file: Section
    cache: Cache
    secrets: Secrets
    dialect: str


def find_root(start: Path) -> Path:
    if not start.is_dir():
        raise EtlError(f"There is no folder {start}.", fix="Check --project-dir.")
    start = start.resolve()
    require_plain_text(str(start), f"The path {start}")
    for folder in (start, *start.parents):
        if (folder / PROJECT_FILE).is_file():
            return folder
    fix = "Go to a project's folder, pass --project-dir, or start one with `etl-sql init`."
    if (start / "project.yaml").exists():
        fix = f"Rename project.yaml to {PROJECT_FILE}."
    raise EtlError(f"No project here: there is no {PROJECT_FILE} in {start} or above it.", fix=fix)


def read_settings(
    root: Path, target: str | None, variables: Mapping[str, Any] | str, secrets: Secrets, problems: Problems
) -> Settings:
    file = yaml_file.parse(TextFile.read(root, PROJECT_FILE), problems).allow(_KEYS, ("version", "description"))
    name = file.get("name", str, required=True) or "project"
    if set(name) & set('/\\:*?"<>|\n') or name.startswith("."):
        file.complain(
            "name", 'The name is used for the database file, so it cannot hold / \\ : * ? " < > | or start with a dot.'
        )
    dialect = file.choice("dialect", DIALECTS) or DIALECTS[0]
    if isinstance(variables, str):
        require_plain_text(variables, "--vars")
        variables = yaml_file.parse(TextFile("--vars", variables), problems).data
        for key in variables:
            if ":" in key:
                problems.add(f"--vars sets a variable named '{key}'.", fix="Put a space after the colon.")
    cache = Cache(root / "target", secrets)
    declared = file.section("vars").data
    for key, value in (*declared.items(), *variables.items()):
        secrets.add_variable(key, value)
    scoped = (
        declared[name] if isinstance(declared.get(name), dict) else {}
    )  # dbt can nest them under the project's name
    names: dict[str, Any] = {"project_name": name, "vars": {**declared, **scoped, **variables}}
    try:
        chosen = _read_target(root, file, target, lambda more: Templates(cache, names | more, secrets))
    except EtlError as error:
        problems.add(error.cause, error.place, error.fix)
        problems.raise_any()
        raise
    names["target"] = {
        "name": chosen.name,
        "schema": chosen.schema,
        "type": chosen.engine,
        "database": chosen.file.stem if chosen.file else "",
    }
    secrets.add_url(chosen.database)
    return Settings(root, name, chosen, names, file, cache, secrets, dialect)


def _read_target(
    root: Path, file: Section, name: str | None, templates: Callable[[dict[str, Any]], Templates]
) -> Target:
    targets = file.section("targets")
    for key in targets:
        targets.section(key).allow(("database", "schema", "settings"))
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
    return Target(
        name, engine, database, section.get("schema", str) or schema, section.section("settings").data, root, place
    )
