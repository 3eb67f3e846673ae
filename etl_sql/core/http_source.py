"""A source that is a URL, with every template filled in. It can hold secrets, so it is never stored."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from etl_sql.core.secrets import without_password

# Such a header says who is asking and not for what. It may be renewed for every run.
_CREDENTIAL_HEADER = r"(?i)(proxy-)?authorization|cookie"


class Paging(NamedTuple):
    kind: str  # next_url, link_header, page, offset or cursor
    path: str = ""  # dotted, to the next URL or the cursor in a reply
    param: str = ""  # the query parameter that carries the page, the offset or the cursor
    start: int | None = None  # the first page (1) or offset (0)


class HttpSource(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}
    params: Mapping[str, Any] = {}
    basic_auth: tuple[str, str] | None = None
    bearer_token: str | None = None
    records: str | None = None
    paging: Paging | None = None
    format: str | None = None  # an extension such as "csv", where neither the URL nor the reply tells
    timeout: float = 60
    retries: int | None = None
    # These tell where the rows end, and not which are asked for, so a change to them does not start a source afresh.
    more_path: str | None = None  # `while`: dotted, to a value that is true while there is a next page
    is_first_page_only: bool = False
    ignored_signs: tuple[str, ...] = ()  # paths in a reply, or names of headers

    @property
    def asked(self) -> tuple[object, ...]:
        """All that says which rows are wanted."""
        headers = sorted(item for item in self.headers.items() if not re.fullmatch(_CREDENTIAL_HEADER, item[0]))
        user = self.basic_auth and self.basic_auth[0]
        reading = (self.records, self.paging, self.format)
        return without_password(self.url), sorted(self.params.items()), headers, user, reading
