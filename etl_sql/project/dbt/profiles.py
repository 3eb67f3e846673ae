"""Reads a target from dbt's profiles.yml."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from etl_sql.core.errors import EtlError, Problems, did_you_mean
from etl_sql.core.nodes import Target
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.discovery import full_path
from etl_sql.project.packages import Package
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section, as_text
from etl_sql.sql.quoting import identifier, literal

_FILE = "profiles.yml"
_COMMON_KEYS = ("type", "schema", "database", "threads")
_DUCKDB_KEYS = ("path", "settings", "config_options", "extensions", "attach", "secrets")
_URL_OPTIONS = ("connect_timeout", "sslmode", "sslcert", "sslkey", "sslrootcert")
_POSTGRES_KEYS = ("host", "port", "user", "password", "pass", "dbname", "role", "search_path", *_URL_OPTIONS)
# These change no row.
_IGNORED_KEYS = ("retries", "keepalives_idle", "application_name", "autocommit", "keep_open", "disable_transactions")
_UNSUPPORTED_KEYS = ("plugins", "filesystems", "remote", "use_credential_provider", "is_ducklake")
# DuckDB loads these by itself when a query needs them.
_AUTOLOADED = (
    "autocomplete",
    "aws",
    "azure",
    "delta",
    "excel",
    "fts",
    "httpfs",
    "iceberg",
    "icu",
    "inet",
    "json",
    "parquet",
    "tpcds",
    "tpch",
)


class Profile(NamedTuple):
    target: Target
    names: dict[str, Any]  # what templates know as `target`
    others: list[str]  # the names of all the targets


def read_profile(
    root: Path,
    project: Package,
    wanted: str | None,
    folder: str | os.PathLike[str] | None,
    templates: Templates,
    problems: Problems,
) -> Profile:
    file = _read_file(root, folder, problems)
    profile_name = os.environ.get("DBT_PROFILE") or templates.setting(
        project.file.get("profile", str, required=True), project.file.place("profile")
    )
    problems.raise_any()
    if profile_name not in file:
        fix = did_you_mean(profile_name, file, f"It has: {', '.join(file) or 'none'}.")
        raise EtlError(f"{file.file.name} has no profile '{profile_name}'.", project.file.place("profile"), fix)
    profile = file.section(profile_name)
    outputs = profile.section("outputs")
    name = wanted or os.environ.get("DBT_TARGET")
    name = name or str(templates.setting(profile.get("target", str), profile.place("target")) or "default")
    if name not in outputs:
        fix = did_you_mean(name, outputs, f"The targets are: {', '.join(outputs)}.")
        raise EtlError(f"There is no target '{name}'.", profile.place("outputs"), fix)
    output = templates.section(outputs.section(name), private=True)
    kind = output.get("type", str, required=True)
    place = output.place("type")
    if kind not in ("duckdb", "postgres"):
        fix = "Only duckdb and postgres are. Add a target of one of those, and pass --target."
        raise EtlError(f"A target of the type '{kind}' is not supported.", place, fix)
    for key in (key for key in _UNSUPPORTED_KEYS if output.data.get(key)):
        raise EtlError(f"'{key}' is not supported.", output.place(key)._replace(text=""), "Add a target without it.")
    target = _duckdb(root, name, output) if kind == "duckdb" else _postgres(root, name, output)
    names = {key: output.data[key] for key in ("host", "port", "user", "path", "role") if key in output}
    names |= {"name": name, "target_name": name, "profile_name": profile_name, "type": kind, "schema": target.schema}
    names |= {"database": target.catalog, "dbname": target.catalog, "threads": output.data.get("threads", 1)}
    return Profile(target, names, list(outputs))


def _read_file(root: Path, given: str | os.PathLike[str] | None, problems: Problems) -> Section:
    chosen = given or os.environ.get("DBT_PROFILES_DIR")
    folders = [Path(chosen)] if chosen else [root, Path.cwd(), Path(os.path.expanduser("~/.dbt"))]
    for path in (Path(os.path.abspath(folder / _FILE)) for folder in folders):
        if path.is_file():
            name = str(path.relative_to(root) if path.is_relative_to(root) else path)
            return yaml_file.parse(TextFile.read(root, name), problems, is_dbt=True)
    cause = f"There is no {_FILE} in {' or '.join(map(str, dict.fromkeys(folders)))}."
    raise EtlError(cause, fix="Write one as for dbt, or pass --profiles-dir.")


def _duckdb(root: Path, name: str, output: Section) -> Target:
    output.allow((*_COMMON_KEYS, *_DUCKDB_KEYS), (*_IGNORED_KEYS, *_UNSUPPORTED_KEYS, "external_root", "module_paths"))
    place = output.place("path")
    path = output.get("path", str) or ":memory:"
    if path.startswith((":memory:", "md:", "motherduck:", "ducklake:")) or "://" in path:
        raise EtlError(
            "Models can be built only in a DuckDB file.",
            place._replace(text=""),
            "Set `path` to one, such as dev.duckdb.",
        )
    file = full_path(root, path, place)
    catalog = file.name.partition(".")[0]
    if output.get("database", str) not in (None, catalog):
        output.complain("database", f"The database is named after its file, '{catalog}'.", "Remove `database`.")
    settings = {**output.section("config_options").data, **output.section("settings").data}
    schema = output.get("schema", str) or "main"
    return Target(name, "duckdb", str(file), schema, settings, root, place, catalog, tuple(_setup(root, output)))


def _setup(root: Path, output: Section) -> Iterator[str]:
    for extension in output.items("extensions").data.values():
        name = str(extension.get("name") if isinstance(extension, dict) else extension)
        if name not in _AUTOLOADED:
            yield f"LOAD {identifier(name)}"
    for at, secret in enumerate(output.sections("secrets")):
        options = {key: value for key, value in secret.data.items() if key not in ("name", "persistent")}
        yield f"CREATE OR REPLACE SECRET {identifier(secret.get('name', str) or f'secret_{at}')} ({_options(options)})"
    for attached in output.sections("attach"):
        path = (
            attached.allow(("path", "alias", "type", "secret", "options"), ("read_only",)).get("path", str, True) or ""
        )
        if not re.search(r"://|=|^\w\w+:", path):
            path = str(full_path(root, path, attached.place("path")))
        alias = f" AS {identifier(attached.data['alias'])}" if "alias" in attached else ""
        options = {key: attached.data[key] for key in ("type", "secret") if key in attached}
        # Nothing is published to it, and a reader keeps out no other.
        options |= {**attached.section("options").data, "read_only": True}
        yield f"ATTACH IF NOT EXISTS {literal(path)}{alias} ({_options(options)})"


def _options(options: dict[str, Any]) -> str:
    def value(given: Any) -> str:
        return f"({', '.join(map(literal, given))})" if isinstance(given, list) else literal(given)

    return ", ".join(f"{identifier(key)} {value(given)}" for key, given in options.items())


def _postgres(root: Path, name: str, output: Section) -> Target:
    output.allow((*_COMMON_KEYS, *_POSTGRES_KEYS), _IGNORED_KEYS)
    catalog = output.get("database", str) or output.get("dbname", str, required=True) or ""
    host = output.get("host", str, required=True) or ""
    password = output.get("password", str) or output.get("pass", str) or ""
    login = f"{quote(output.get('user', str, required=True) or '', safe='')}:{quote(password, safe='')}"
    address = f"[{host}]" if ":" in host else quote(host, safe="")
    options = urlencode({key: as_text(output.data[key]) for key in _URL_OPTIONS if key in output}, quote_via=quote)
    url = f"postgresql://{login}@{address}:{output.get('port', str) or 5432}/{quote(catalog, safe='')}?{options}"
    settings = {key: output.data[key] for key in ("role", "search_path") if key in output}
    schema = output.get("schema", str, required=True) or "public"
    return Target(name, "postgres", url.removesuffix("?"), schema, settings, root, output.place("type"), catalog)
