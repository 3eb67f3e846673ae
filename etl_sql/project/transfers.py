"""Reads `sources` and `exports`. Their templates are filled in only when they are used, since they may need secrets."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from etl_sql.connectors.files.formats import EXTENSIONS, format_of
from etl_sql.core.columns import fold
from etl_sql.core.endpoints import (
    DatabaseDestination,
    DatabaseSource,
    Destination,
    Endpoint,
    FileDestination,
    FileSource,
    HttpSource,
    Paging,
)
from etl_sql.core.errors import Problems, did_you_mean
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Cursor, Export
from etl_sql.core.secrets import names_a_secret
from etl_sql.project.linker import Linker
from etl_sql.project.marks import is_template
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

T = TypeVar("T")
_HTTP_KEYS = ("headers", "params", "auth", "paginate", "format", "timeout", "retries")
_DATABASE_KEYS = ("table", "query")
ENDPOINT_KEYS = ("from", *_HTTP_KEYS, *_DATABASE_KEYS)
ASKING_KEYS = ("from", "params", "records", *_DATABASE_KEYS)  # They say which rows are wanted.
_EXPORT_KEYS = ("model", "to", "name", "table", "mode", "primary_key", "key", "value", "targets", "tags")
_DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite)(\+\w+)?://", re.IGNORECASE)
_LOOKBACK = re.compile(r"[\d.]+|(\d+ (second|minute|hour|day|week|month|year)s? ?)+", re.IGNORECASE)
_PAGING_KINDS = ("next_url", "link_header", "page", "offset", "cursor")
_EXPORT_FILE = re.compile(r".*\.((csv|tsv|json|jsonl|ndjson)(\.gz)?|parquet|xlsx|duckdb)", re.IGNORECASE)


def _deferred(section: Section, templates: Templates, read: Callable[[Section], T]) -> Callable[[], T]:
    @cache
    def resolve() -> T:
        problems = Problems()
        value = read(templates.section(Section(section.data, section.file, section.line, problems), private=True))
        problems.raise_any()
        return value

    if not templates.is_needed_for(section):  # Then its mistakes can be reported now, with the project's others.
        with section.problems.gathering():
            resolve()
    return resolve


def read_endpoint(section: Section, settings: Settings, templates: Templates) -> Callable[[], Endpoint]:
    own = section.replacing(
        {
            key: value
            for key, value in section.data.items()
            if key in (*ENDPOINT_KEYS, "records", "incremental", "in_place")
        }
    )
    return _deferred(own, templates, lambda filled: _endpoint(filled, settings))


def read_incremental(section: Section) -> dict[str, Any]:
    """The fields of a source that fetches only what is new."""
    section.allow(("cursor", "unique_key", "lookback", "param", "deletes"))
    if not (key := section.texts("unique_key")):
        section.complain(
            None, "'unique_key' is missing.", "Without it, a row that is fetched twice would be stored twice."
        )
    if not _LOOKBACK.fullmatch(section.get("lookback", str) or "0"):
        section.complain("lookback", "'lookback' must be a number or a length of time.", "For example: 100, or 2 days.")
    cursor = Cursor(
        column=section.get("cursor", str, required=True) or "",
        lookback=section.get("lookback", str),
        param=section.get("param", str),
        deletes=section.choice("deletes", ("keep", "remove")),
    )
    return {"materialized": "incremental", "unique_key": key, "cursor": cursor}


def _endpoint(section: Section, settings: Settings) -> Endpoint:
    location = section.get("from", str, required=True) or ""
    settings.secrets.add_url(location)
    if section.get("in_place", bool):
        return FileSource(location)
    if _DATABASE_URL.match(location):
        _refuse(section, _HTTP_KEYS, "a database")
        table, query = section.get("table", str), section.get("query", str)
        if (table is None) == (query is None):
            section.complain("from", "A database source needs either `table` or `query`.")
        return DatabaseSource(_anchored(location, settings.root), table, query)
    if location.lower().startswith(("http://", "https://")):
        _refuse(section, _DATABASE_KEYS, "a URL")
        if "incremental" in section:
            incremental = section.section("incremental")
            incremental.get("param", str, required=True)
            if incremental.data.get("deletes") == "remove":
                incremental.complain("deletes", "An API does not tell which rows were deleted.", "Remove this setting.")
        return _http_source(location, section, settings)
    if "://" in location:
        section.complain(
            "from",
            f"'{location.partition('://')[0]}://' is not a kind of source.",
            "Use a path, https://, postgresql://, mysql:// or sqlite:///.",
        )
    elif location and not format_of(location) and not location.endswith(("*", "]", "?")):
        section.complain(
            "from",
            "This type of file cannot be loaded.",
            f"The types are: {', '.join(EXTENSIONS)}. For a folder, add /*.csv.",
        )
    _refuse(section, (*_HTTP_KEYS, *_DATABASE_KEYS, "incremental"), "a file")
    return FileSource(location)


def _http_source(url: str, section: Section, settings: Settings) -> HttpSource:
    given, auth = section.section("headers"), section.section("auth").allow(("username", "password", "bearer"))
    headers = {name: value for name in given if (value := given.get(name, str, required=True)) is not None}
    params = section.get("params", dict) or {}
    username, password, bearer = (auth.get(key, str) for key in ("username", "password", "bearer"))
    for name, value in (*headers.items(), *params.items(), ("password", password or ""), ("token", bearer or "")):
        if names_a_secret(name):
            settings.secrets.add(value)
            settings.secrets.add(str(value).rpartition(" ")[2])
    timeout: Any = section.data.get("timeout", 60)
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or timeout <= 0:
        section.complain("timeout", "'timeout' must be a number of seconds.")
    retries = section.get("retries", int)
    return HttpSource(
        url=url,
        headers=headers,
        params=params,
        basic_auth=None if username is None and password is None else (username or "", password or ""),
        bearer_token=bearer,
        records=section.get("records", str),
        paging=_paging(section.section("paginate")) if "paginate" in section else None,
        format=section.choice("format", [f"{kind[1:]}{packed}" for kind in EXTENSIONS for packed in ("", ".gz")]),
        timeout=timeout,
        retries=5 if retries is None else max(retries, 0),
    )


def _paging(section: Section) -> Paging | None:
    kinds = [kind for kind in section.allow((*_PAGING_KINDS, "param", "start")) if kind in _PAGING_KINDS]
    if len(kinds) != 1:
        section.complain(None, f"`paginate` needs exactly one of: {', '.join(_PAGING_KINDS)}.")
        return None
    (kind,) = kinds
    if kind == "link_header":
        return Paging(kind) if section.get(kind, bool) else None
    value = section.get(kind, str, required=True) or ""
    if kind in ("page", "offset"):
        return Paging(kind, param=value, start=section.get("start", int))
    return Paging(kind, path=value, param=section.get("param", str, required=kind == "cursor") or "")


def read_exports(settings: Settings, templates: Templates, linker: Linker) -> Iterator[Export]:
    targets, taken = list(settings.file.section("targets")), set[str]()
    for section in settings.file.sections("exports"):
        section.allow(_EXPORT_KEYS, ("description",))
        model, wanted = section.get("model", str, required=True), section.texts("targets")
        section.get("to", str, required=True)
        for name in (name for name in wanted if name not in (targets or ["dev"])):
            section.complain("targets", f"There is no target '{name}'.", did_you_mean(name, targets))
        location = str(section.data.get("to"))
        is_one_table = _EXPORT_FILE.fullmatch(location) and not location.lower().endswith(".duckdb")
        varies = "target.name" in location or ("target.name" in str(section.data.get("table")) and not is_one_table)
        if len(targets) > 1 and not wanted and not varies:
            fix = "Add `targets: [prod]`, or put {{ target.name }} in its destination."
            section.complain(
                "to", "Every target would write this same export, so a dev build could overwrite production's.", fix
            )
        if model is None or fold(model) in linker.disabled or "to" not in section:
            continue
        if fold(model) not in linker.tables:
            fix = did_you_mean(model, [table.name for table in linker.tables.values()])
            section.complain("model", f"There is no model, seed or source named '{model}'.", fix)
            continue
        table = linker.tables[fold(model)].name
        stem = section.get("name", str) or table
        name = next(
            name for number in range(1, len(taken) + 2) if fold(name := stem + f"_{number}" * (number > 1)) not in taken
        )
        taken.add(fold(name))
        if not wanted or settings.target.name in wanted:
            read = _deferred(section, templates, lambda filled, table=table: _destination(filled, table, settings))  # type: ignore[misc]
            yield Export(
                name=name,
                place=section.place("to"),
                reads=(fold(model),),
                tags=section.texts("tags"),
                destination=read,
                position=len(taken),
                address=digest(location, section.data.get("table")),
                appends=templates.setting(section.data.get("mode"), section.place("mode")) == "append",
                columns=tuple(
                    (role, name)
                    for role in ("key", "value", "primary_key")
                    for name in section.texts(role)
                    if not is_template(name)
                ),
            )


def _destination(section: Section, model: str, settings: Settings) -> Destination:
    location, table = section.get("to", str) or "", section.get("table", str) or model
    settings.secrets.add_url(location)
    if _DATABASE_URL.match(location):
        _refuse(section, ("key", "value"), "a database")
        mode, key = section.choice("mode", ("replace", "append", "upsert")) or "replace", section.texts("primary_key")
        if mode == "upsert" and not key:
            section.complain("mode", "An upsert needs a `primary_key`.")
        return DatabaseDestination(_anchored(location, settings.root), table, mode, key)
    if "://" in location or not _EXPORT_FILE.fullmatch(location):
        fix = "Use .csv, .tsv, .json or .jsonl (each also .gz), .parquet, .xlsx, .duckdb, or a URL like sqlite:///a.db."
        section.complain("to", "This is not a kind of destination.", fix)
    section.choice("mode", ("replace",))
    _refuse(section, ("primary_key",), "a file")
    key_column, value_column = section.get("key", str), section.get("value", str)
    if (key_column or value_column) and not location.lower().endswith((".json", ".json.gz")):
        section.complain("key", "`key` and `value` make a JSON object, so they need a .json file.")
    elif value_column and not key_column:
        section.complain("value", "`value` needs a `key`.")
    return FileDestination((settings.root / Path(location).expanduser()).resolve(), table, key_column, value_column)


def _refuse(section: Section, keys: tuple[str, ...], what: str) -> None:
    for key in (key for key in keys if key in section):
        section.complain(key, f"'{key}' does not apply to {what}.", "Remove it.")


def _anchored(url: str, root: Path) -> str:
    """A SQLite path is relative to the project. With a fourth slash it is absolute."""
    scheme, _, path = url.partition("://")
    if not scheme.lower().startswith("sqlite"):
        return url
    return f"sqlite:///{(root / Path(path.removeprefix('/')).expanduser()).resolve()}"
