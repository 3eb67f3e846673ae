"""Gets one URL whole: follows redirects, unpacks gzip, and tries again when that may help."""

import gzip
import io
import random
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from urllib3 import BaseHTTPResponse, HTTPHeaderDict
from urllib3.exceptions import HTTPError

from etl_sql.connectors.http.credentials import Credentials
from etl_sql.connectors.http.failures import Failure, Transient, cut_short, network_failure, status_failure, stopped
from etl_sql.connectors.http.headers import asked_wait
from etl_sql.connectors.http.pools import Pools
from etl_sql.connectors.http.urls import Url
from etl_sql.core.endpoints import HttpSource

FIRST_BACKOFF, LONGEST_BACKOFF, LONGEST_RETRY_AFTER = 0.2, 30, 300  # seconds
MOST_REDIRECTS = 10
_CHUNK_BYTES = 2**18
_GZIP_START = b"\x1f\x8b"

T = TypeVar("T")


class Reply(NamedTuple):
    url: Url  # after redirects
    status: int
    headers: HTTPHeaderDict
    start: bytes  # of the body
    rest: Iterator[bytes]
    has_marked_end: bool  # otherwise a dropped connection looks like the end of the body


class Client:
    def __init__(self, source: HttpSource, stop: threading.Event) -> None:
        self.credentials = Credentials(source)
        self._timeout, self._retries, self._stop = source.timeout, source.retries, stop
        self._pools = Pools()

    def close(self) -> None:
        self._pools.close()

    def get(self, url: Url, read: Callable[[Reply], T]) -> T:
        """What `read` makes of the reply. Each try calls it afresh."""
        tries, backoff = 1, FIRST_BACKOFF
        while True:
            try:
                return self._follow_redirects(url, read)
            except Transient as failure:
                if failure.asked_wait > LONGEST_RETRY_AFTER:
                    asks = f"It asks for a wait of {failure.asked_wait:,.0f} s; the limit is {LONGEST_RETRY_AFTER} s."
                    raise Failure(f"{failure.cause} {asks}", "Run again after that time.") from None
                if tries > self._retries:
                    raise Failure(failure.cause + f" Tried {tries} times." * (tries > 1), failure.fix) from None
                # The random part keeps sources that failed together from coming back together.
                self._stop.wait(max(failure.asked_wait, backoff * random.uniform(1, 1.25)))
                tries, backoff = tries + 1, min(2 * backoff, LONGEST_BACKOFF)

    def _follow_redirects(self, url: Url, read: Callable[[Reply], T]) -> T:
        try:
            for _ in range(MOST_REDIRECTS + 1):
                response = self._open(url)
                try:
                    if not (location := response.get_redirect_location()):
                        return read(self._reply(url, response))
                finally:
                    response.close()  # A body read to its end has already given its connection back to the pool.
                    response.release_conn()
                url = self.credentials.fitted(url.follow(location))
        except (HTTPError, EOFError) as error:
            raise network_failure(error, self._timeout) from None
        except (gzip.BadGzipFile, zlib.error):
            raise Transient("The reply is not sound gzip.", "Run again, or check the file on the server.") from None
        raise Failure(f"The server redirected more than {MOST_REDIRECTS} times.", "Check the URL in `from`.")

    def _open(self, url: Url) -> BaseHTTPResponse:
        self._check_stop()
        return self._pools[url.origin].urlopen(
            "GET",
            str(url),
            headers=self.credentials.headers_for(url),
            timeout=self._timeout,
            retries=False,
            redirect=False,  # urllib3 would pass most headers on to another host
            preload_content=False,
            decode_content=False,  # urllib3 would accept gzip that is cut short
        )

    def _reply(self, url: Url, response: BaseHTTPResponse) -> Reply:
        if response.status == 202 or not 200 <= response.status < 300:
            raise self._refusal(url, response)
        encodings = set(response.headers.get("Content-Encoding", "").lower().replace(",", " ").split())
        if unread := encodings & {"br", "compress", "deflate", "zstd"}:
            cause = f"The reply is packed with {min(unread)}, and only gzip can be read."
            raise Failure(cause, "Set `Accept-Encoding: identity` in `headers`.")
        has_marked_end = response.chunked or response.length_remaining is not None
        body = self._body(response)
        start = next(body, b"")
        if not start and not has_marked_end:
            raise cut_short()
        return Reply(url, response.status, response.headers, start, body, has_marked_end)

    def _refusal(self, url: Url, response: BaseHTTPResponse) -> Failure:
        failure = status_failure(response.status)
        if isinstance(failure, Transient):
            failure.asked_wait = asked_wait(response.headers)
        elif not self.credentials.is_home(url):
            failure.fix = f"The request was sent on to {url.origin}, which gets no credentials: it is another origin."
            failure.fix += "\nIf you trust it, point `from` at it."
        return failure

    def _body(self, response: BaseHTTPResponse) -> Iterator[bytes]:
        response.auto_close = False  # type: ignore[attr-defined]  # as urllib3 asks, for use with `io`
        stream: io.BufferedReader | gzip.GzipFile = io.BufferedReader(response)
        # Servers label a .gz file as encoded, or pack it a second time, so the bytes decide and not the header.
        for _ in range(2):
            if stream.peek(2).startswith(_GZIP_START):
                stream = gzip.GzipFile(fileobj=stream, mode="rb")
        while chunk := stream.read(_CHUNK_BYTES):
            self._check_stop()
            yield chunk

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise stopped()
