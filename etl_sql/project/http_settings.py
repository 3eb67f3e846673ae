"""Reads the settings of a source that is a URL."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from etl_sql.connectors.files.formats import FORMAT_NAMES
from etl_sql.core.http_source import HttpSource, Paging
from etl_sql.core.secrets import is_credential
from etl_sql.project.settings import Settings
from etl_sql.project.yaml_file import Section

HTTP_KEYS = ("headers", "params", "auth", "paginate", "ignore_signs", "format", "timeout", "retries")
_LONGEST_TIMEOUT = 1_000_000
_PAGING_KINDS = ("next_url", "link_header", "page", "offset", "cursor")


def read_http_source(url: str, section: Section, settings: Settings) -> HttpSource:
    given, auth = section.section("headers"), section.section("auth").allow(("username", "password", "bearer"))
    headers = {name: value for name in given if (value := given.get(name, str, required=True)) is not None}
    params = section.get("params", dict) or {}
    username, password, bearer = (auth.get(key, str) for key in ("username", "password", "bearer"))
    in_url = parse_qsl(url.partition("#")[0].partition("?")[2])
    logins = [("password", password or ""), ("token", bearer or "")]
    _register_secrets([*headers.items(), *params.items(), *in_url, *logins], settings)
    timeout: Any = section.data.get("timeout", 60)
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        section.complain("timeout", f"'timeout' must be a number of seconds, up to {_LONGEST_TIMEOUT:,}.")
    retries = section.get("retries", int)
    is_first_page_only = section.data.get("paginate") in (False, "no", "off")
    paginate = section.section("paginate") if "paginate" in section and not is_first_page_only else None
    return HttpSource(
        url=url,
        headers=headers,
        params=params,
        basic_auth=None if username is None and password is None else (username or "", password or ""),
        bearer_token=bearer,
        records=section.get("records", str),
        paging=_paging(paginate) if paginate else None,
        format=section.choice("format", FORMAT_NAMES),
        timeout=timeout,
        retries=None if retries is None else max(retries, 0),
        more_path=paginate.get("while", str) if paginate else None,
        is_first_page_only=is_first_page_only,
        ignored_signs=section.texts("ignore_signs"),
    )


def _register_secrets(named_values: Iterable[tuple[str, Any]], settings: Settings) -> None:
    for name, given in named_values:
        for value in given if isinstance(given, list) else [given]:
            if is_credential(name, str(value)):
                settings.secrets.add(value)
                settings.secrets.add(str(value).rpartition(" ")[2])  # without a scheme, such as Bearer


def _paging(section: Section) -> Paging | None:
    kinds = [kind for kind in section.allow((*_PAGING_KINDS, "param", "start", "while")) if kind in _PAGING_KINDS]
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
