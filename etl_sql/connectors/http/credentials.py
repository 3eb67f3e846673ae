"""Decides what of the user's goes with a request: all of it to the source's own origin, and none to any other."""

import re
from base64 import b64encode

from urllib3 import HTTPHeaderDict

from etl_sql.connectors.http.failures import Failure
from etl_sql.connectors.http.urls import Url, encoded, login_in, name_of, parsed, value_of
from etl_sql.core.endpoints import HttpSource

_PUBLIC_HEADERS = {"User-Agent": "etl-sql", "Accept": "*/*", "Accept-Encoding": "gzip"}
_HEADER_NAME = re.compile(r"[-\w!#$%&'*+.^`|~]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|sig|credential|session", re.IGNORECASE)


class Credentials:
    def __init__(self, source: HttpSource) -> None:
        self.first_url = parsed(source.url).with_params(source.params)
        self._headers = _own_headers(source)
        self._params = set(map(_decoded, encoded(source.params)))
        self._secrets = {_decoded(pair) for pair in self.first_url.query if _SECRET_NAME.search(name_of(pair))}

    def headers_for(self, url: Url) -> HTTPHeaderDict:
        return self._headers if self.is_home(url) else HTTPHeaderDict(_PUBLIC_HEADERS)

    def is_home(self, url: Url) -> bool:
        return url.origin == self.first_url.origin

    def fitted(self, link: Url) -> Url:
        """A redirect or a next link, with the parameters that its origin may have."""
        if self.is_home(link):
            return link.with_missing(self.first_url.query)
        kept = tuple(pair for pair in link.query if _decoded(pair) not in self._secrets)
        # Any other parameter could be a secret too, or a filter without which the rows would be the wrong ones.
        if copied := [name_of(pair) for pair in kept if _decoded(pair) in self._params]:
            raise Failure(
                f"The server points to another origin, {link.origin}, with '{copied[0]}' from `params` in the link.",
                "Point `from` at that origin. Or, if the parameter is no secret, write it in the URL in `from`.",
            )
        return link._replace(query=kept)


def basic(login: bytes) -> str:
    return f"Basic {b64encode(login).decode()}"


def _own_headers(source: HttpSource) -> HTTPHeaderDict:
    headers = HTTPHeaderDict(_PUBLIC_HEADERS)
    if login := login_in(source.url):
        headers["Authorization"] = basic(login)
    for name, value in source.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise Failure("A name in `headers` is not a header's name.", "Write each header as Name: value.")
        headers[name] = str(value).strip()
    if source.basic_auth:
        headers["Authorization"] = basic(":".join(source.basic_auth).encode())
    if source.bearer_token is not None:
        headers["Authorization"] = f"Bearer {source.bearer_token.strip()}"
    for name, value in headers.items():
        if not _HEADER_VALUE.fullmatch(value):
            cause = f"The {name} header has a line break, or another character that HTTP does not allow."
            raise Failure(cause, "Check its value in `headers` or `auth`, and any variable that it comes from.")
    return headers


def _decoded(pair: str) -> tuple[str, str]:
    return name_of(pair), value_of(pair)
