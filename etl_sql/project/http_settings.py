"""Reads the settings of a source that is a URL."""

from typing import Any

from etl_sql.connectors.files.formats import EXTENSIONS
from etl_sql.core.endpoints import (
    HttpSource,
    Paging,
)
from etl_sql.core.secrets import names_a_secret
from etl_sql.project.settings import Settings
from etl_sql.project.yaml_file import Section

HTTP_KEYS = ("headers", "params", "auth", "paginate", "format", "timeout", "retries")
_PAGING_KINDS = ("next_url", "link_header", "page", "offset", "cursor")


def read_http_source(url: str, section: Section, settings: Settings) -> HttpSource:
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
