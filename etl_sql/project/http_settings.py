"""Reads the settings of a source that is a URL."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from etl_sql.core import bodies
from etl_sql.core.http_source import ABSENT_STATUSES, CURSOR, HttpSource, OAuth2, Paging
from etl_sql.core.placeholders import PLACEHOLDER, graphql_in, placeholders_in
from etl_sql.core.secrets import is_credential, is_secret
from etl_sql.project.definitions.transfers import AUTH, HTTP, OAUTH2, PAGINATE
from etl_sql.project.settings import Settings
from etl_sql.project.transfers import refuse_keys
from etl_sql.project.yaml_file import Section, as_text

_LONGEST_TIMEOUT = 1_000_000
_MOST_CONCURRENCY = 64
_PAGING_KEYS = ("param", "body", "start")
# Each kind, with those of the keys above that it takes.
_PAGING_KINDS = {
    "next_url": (),
    "link_header": (),
    "page": ("body", "start"),
    "offset": ("body", "start"),
    "cursor": ("param", "body"),
}


def read_http_source(url: str, section: Section, settings: Settings) -> HttpSource:
    given = section.section("headers")
    headers = {name: value for name in given if (value := given.get(name, str, required=True)) is not None}
    auth = section.section("auth").allow(AUTH)
    username, password, bearer = (auth.get(key, str) for key in ("username", "password", "bearer"))
    if bearer is not None:
        refuse_keys(auth, ("username", "password"), "a source with `bearer`")
    timeout: Any = section.data.get("timeout", 60)
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= _LONGEST_TIMEOUT:
        section.complain("timeout", f"'timeout' must be a number of seconds, up to {_LONGEST_TIMEOUT:,}.")
    retries = section.get("retries", int)
    is_first_page_only = section.data.get("paginate") in (False, "no", "off")
    paginate = section.section("paginate") if "paginate" in section and not is_first_page_only else None
    body = _body(section)
    source = HttpSource(
        url=url,
        headers=headers,
        params=section.get("params", dict) or {},
        basic_auth=None if username is None and password is None else (username or "", password or ""),
        bearer_token=bearer,
        records=section.get("records", str),
        paging=_paging(paginate, body) if paginate else None,
        format=section.choice("format", HTTP["format"].choices),
        timeout=timeout,
        retries=None if retries is None else max(retries, 0),
        body=body,
        oauth2=_oauth2(auth, headers) if "oauth2" in auth else None,
        more_path=paginate.get("while", str) if paginate else None,
        is_first_page_only=is_first_page_only,
        ignored_signs=section.texts("ignore_signs"),
    )
    _register_secrets(source, settings)
    if "errors" in source.ignored_signs and bodies.graphql_query(body):
        cause = "GraphQL's errors cannot be ignored, because each has put null in the place of some data."
        section.complain("ignore_signs", cause, "Take the field that fails out of the query.")
    if "incremental" in section:
        source = _with_increments(source, section.section("incremental"))
    if "for_each" in section:
        return _for_each_row(source, section)
    refuse_keys(section, ("concurrency",), "a source with no `for_each`")
    _refuse_statuses(section, source.ignored_signs, "A status can be ignored only with `for_each`.")
    return source


def _register_secrets(source: HttpSource, settings: Settings) -> None:
    named: list[tuple[str, Any]] = [*source.headers.items(), *source.params.items()]
    named += parse_qsl(source.url.partition("#")[0].partition("?")[2])
    named += [("password", source.basic_auth[1] if source.basic_auth else ""), ("token", source.bearer_token or "")]
    # In a body, `key` alone is more often the name of a field to filter by.
    in_body = ((path.rpartition(".")[2], text) for path, text in bodies.leaves(source.body))
    named += [(name, text) for name, text in in_body if is_secret(name, text)]
    if source.oauth2:
        named += source.oauth2.params
        settings.secrets.add(source.oauth2.client_secret)
        settings.secrets.add_url(source.oauth2.token_url)
    for name, given in named:
        for value in given if isinstance(given, list) else [given]:
            if is_credential(name, str(value)) and not PLACEHOLDER.fullmatch(str(value)):
                settings.secrets.add(value)
                settings.secrets.add(str(value).rpartition(" ")[2])  # without a scheme, such as Bearer


def _body(section: Section) -> str | None:
    """Returns the JSON to POST, which may be empty, or None for a GET."""
    is_post = section.choice("method", HTTP["method"].choices) == "post"
    if "body" not in section:
        return "" if is_post else None
    if not is_post:
        section.complain("body", "Only a POST has a body.", "Add `method: POST`.")
    if not isinstance(section.data["body"], dict | list):
        section.complain("body", "'body' must be a mapping or a list.", "Write it without quotes. It is sent as JSON.")
        return ""
    try:
        body = bodies.as_json(section.data["body"])
    except ValueError:
        section.complain("body", "'body' has a number that JSON cannot hold.")
        return ""
    if re.search(r"(?m)^\s*mutation\b[^:{]*[({]", bodies.graphql_query(body) or ""):
        cause = "A source cannot run a mutation, because its request may be sent more than once."
        section.complain("body", cause, "Use a query.")
    return body


def _oauth2(auth: Section, headers: Iterable[str]) -> OAuth2:
    refuse_keys(auth, ("username", "password", "bearer"), "a source with `oauth2`")
    section = auth.section("oauth2").allow(OAUTH2)
    token_url, client_id, client_secret = (
        section.get(key, str, required=True) or "" for key in ("token_url", "client_id", "client_secret")
    )
    header = section.get("header", str)
    if header is not None and not re.fullmatch(r"[-\w]+", header, re.ASCII):
        section.complain("header", "'header' must be the name of a header.")
    if (header or "Authorization").lower() in map(str.lower, headers):
        cause = f"The token goes in the header {header or 'Authorization'}, which `headers` sets too."
        auth.complain("oauth2", cause, "Remove it from `headers`.")
    params = section.section("params")
    return OAuth2(
        token_url=token_url,
        client_id=client_id.strip(),
        client_secret=client_secret.strip(),
        scope=" ".join(section.texts("scope")) or None,
        params=tuple((name, params.get(name, str, required=True) or "") for name in params),
        header=header,
    )


def _paging(section: Section, body: str | None) -> Paging | None:
    section.allow(PAGINATE)
    kinds = [kind for kind in section if kind in _PAGING_KINDS]
    if len(kinds) != 1:
        section.complain(None, f"`paginate` needs exactly one of: {', '.join(_PAGING_KINDS)}.")
        return None
    (kind,) = kinds
    refuse_keys(section, tuple(key for key in _PAGING_KEYS if key not in _PAGING_KINDS[kind]), f"`{kind}`")
    if kind == "link_header":
        return Paging(kind) if section.get(kind, bool) else None
    value = section.get(kind, str, required=True) or ""
    if kind == "next_url":
        return Paging(kind, path=value)
    if kind == "cursor":
        return Paging(kind, path=value, param=_param_or_path(section, body), is_in_body="body" in section)
    if is_in_body := bool(section.get("body", bool)):
        _require_place_in_body(section, body, value)
    return Paging(kind, param=value, start=section.get("start", int), is_in_body=is_in_body)


def _param_or_path(section: Section, body: str | None) -> str:
    """Returns where a cursor is sent: in the query as `param`, or at the path that `body` gives."""
    if "body" not in section:
        if "param" not in section:
            fix = "Add `param:` here, or `body:` with a path in the body of a POST."
            section.complain("param", "'param' is missing.", fix)
        return section.get("param", str) or ""
    refuse_keys(section, ("param",), "a cursor that goes in the body")
    if (path := section.get("body", str)) is not None:
        _require_place_in_body(section, body, path)
    return path or ""


def _require_place_in_body(section: Section, body: str | None, path: str) -> None:
    if body is None:
        section.complain("body", "Only a POST has a body.", "Add `method: POST` to the source.")
        return
    try:
        bodies.with_value(body, path, None)
    except LookupError:
        section.complain("body", f"The body has no place for a value at '{path}'.", "Correct the path.")
    _require_variable(section, body, path)


def _require_variable(section: Section, body: str | None, path: str) -> None:
    """Reports a value that a GraphQL query does not take. The server would pass over it, and give other rows."""
    query = bodies.graphql_query(body)
    holder, name, *_ = [*path.split("."), ""]
    if query and (holder != "variables" or not re.search(rf"\${re.escape(name)}\b", query)):
        fix = "Declare a variable in the query and use it there. Its path in the body is variables.NAME."
        section.complain("body", f"The GraphQL query has no variable for '{path}'.", fix)


def _with_increments(source: HttpSource, section: Section) -> HttpSource:
    name = _param_or_path(section, source.body)
    is_in_body = "body" in section
    template = section.get("template", str)
    if template is not None and CURSOR not in template:
        section.complain("template", f"'template' has no {CURSOR}.", f"For example: updated_at:>={CURSOR}")
    elif template is not None:
        in_query = {**dict(parse_qsl(source.url.partition("?")[2])), **source.params}
        first = bodies.value_at(source.body or "", name) if is_in_body else in_query.get(name)
        pattern = r"\S+".join(map(re.escape, template.split(CURSOR)))
        if first is not None and not re.fullmatch(pattern, as_text(first)):
            cause = f"After the first run, 'template' would replace the filter that '{name}' has."
            section.complain("template", cause, f"Write the same filter in both, with a first value for {CURSOR}.")
    return source._replace(is_since_in_body=is_in_body, since_template=template)


def _for_each_row(source: HttpSource, section: Section) -> HttpSource:
    """Checks the settings that go with `for_each`."""
    if PLACEHOLDER.search(re.split(r"[/?#]", source.url.partition("://")[2])[0]):
        cause = "A value of `for_each` cannot be part of the host, since it would decide where credentials go."
        section.complain("from", cause, "Give each host a source of its own.")
    if PLACEHOLDER.search(_strings_of(graphql_in(source) or "")):
        cause = "A value of `for_each` is not written into a GraphQL query, where it could change the query."
        section.complain(
            "body" if source.body else "params", cause, 'Pass it as a variable: variables: {name: "{name}"}'
        )
    elif not placeholders_in(source):
        fix = 'Write a column\'s name, such as "{id}" with its quotes, in `from`, `params`, `headers` or `body`.'
        section.complain("for_each", "The request is the same for every row of `for_each`.", fix)
    for path, text in bodies.leaves(source.body):
        if path.startswith("variables.") and PLACEHOLDER.search(text):
            _require_variable(section, source.body, path)
    if PLACEHOLDER.search((source.since_template or "").replace(CURSOR, "")):
        section.section("incremental").complain("template", f"'template' can have no placeholder but {CURSOR}.")
    others = [sign for sign in source.ignored_signs if sign not in ABSENT_STATUSES]
    _refuse_statuses(section, others, f"Only the statuses {' and '.join(ABSENT_STATUSES)} can be ignored.")
    source = source._replace(is_one_of_many=True)
    concurrency = section.get("concurrency", int)
    if concurrency is None:
        return source
    if not 1 <= concurrency <= _MOST_CONCURRENCY:
        section.complain("concurrency", f"'concurrency' must be from 1 to {_MOST_CONCURRENCY}.")
    return source._replace(concurrency=concurrency)


def _strings_of(graphql: str) -> str:
    return " ".join(re.findall(r'"(?:[^"\\]|\\.)*"', graphql))


def _refuse_statuses(section: Section, signs: Iterable[str], cause: str) -> None:
    if any(re.fullmatch(r"[1-5]\d\d", sign) for sign in signs):
        section.complain("ignore_signs", cause, "Take it out of `ignore_signs`.")
