"""Gets a URL into a file, with the proxies, TLS and retries of HTTP sources."""

import threading
from contextlib import closing
from itertools import chain
from pathlib import Path

from etl_sql.commands.deps.entries import without_login
from etl_sql.connectors.http.client import Client, Reply
from etl_sql.connectors.http.failures import Failure
from etl_sql.core.errors import FAILED, EtlError, Place
from etl_sql.core.http_source import HttpSource

_RETRIES = 4


class NotThere(EtlError):
    """The server has nothing at this address."""


def download(url: str, path: Path, most_bytes: int, place: Place) -> None:
    """Saves the reply, with gzip unpacked. `place` is where the package is asked for."""

    def save(reply: Reply) -> None:
        with path.open("wb") as out:
            for chunk in chain([reply.start], reply.rest):
                if out.tell() + len(chunk) > most_bytes:
                    cause = f"{without_login(url)} is larger than the limit of {most_bytes / 2**20:g} MB."
                    raise EtlError(cause, place, "Fetch it by other means, and ask for it with `local:`.", FAILED)
                out.write(chunk)

    try:
        with closing(Client(HttpSource(url, retries=_RETRIES), threading.Event())) as client:
            client.get(client.credentials.first_url, save)
    except Failure as failure:
        # Advice that quotes a setting is about the settings of a source.
        fix = "Check the address and the network, and run again." if "`" in failure.fix else failure.fix
        kind = NotThere if failure.status == 404 else EtlError
        raise kind(f"Cannot download {without_login(url)}. {failure.cause}", place, fix, FAILED) from None
