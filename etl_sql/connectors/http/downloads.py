"""Saves a reply that is a file, and makes sure that it is the whole file."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from etl_sql.connectors.http.client import Reply
from etl_sql.connectors.http.content import JSON_LINES
from etl_sql.connectors.http.failures import ON_PURPOSE, Failure
from etl_sql.connectors.http.positions import asked_size
from etl_sql.connectors.http.signs import read_signs
from etl_sql.core.errors import counted
from etl_sql.core.http_source import HttpSource

_LENGTH = "content-length"  # in `ignore_signs`, for a server that never marks the end
_NOT_LINES = (".parquet", ".xlsx", ".zip")  # These have an index at their end, so their readers see a cut.
_MOST_DOWNLOADS = 4


class Saved(NamedTuple):
    path: Path
    lines: int
    may_be_cut: bool  # nothing marks its end
    ends_mid_line: bool


def save(reply: Reply, path: Path, source: HttpSource) -> Saved:
    lines = 0
    end = b""
    with path.open("wb") as out:
        for chunk in chain([reply.start], reply.rest):
            out.write(chunk)
            lines += chunk.count(b"\n") or chunk.count(b"\r")
            end = (end + chunk[-4:])[-4:]
    is_lines = path.suffix not in _NOT_LINES
    if not source.is_first_page_only:
        _require_no_more(reply, source, path)
    may_be_cut = is_lines and not reply.has_marked_end and _LENGTH not in map(str.lower, source.ignored_signs)
    # A row of JSON shows by itself where it ends. UTF-16 puts a zero after the line break.
    line_ends = (b"\n", b"\r", b"}") if path.suffix in JSON_LINES else (b"\n", b"\r")
    return Saved(path, lines, may_be_cut, not end.rstrip(b"\0 ").endswith(line_ends))


def confirm(saved: Saved, save_again: Callable[[], Saved]) -> None:
    """Downloads a file with no marked end again, until it has come at its longest twice."""
    most = saved.lines
    for _ in range(_MOST_DOWNLOADS - 1):
        saved = save_again()
        if not saved.may_be_cut or (saved.lines == most and not saved.ends_mid_line):
            return
        most = max(most, saved.lines)
    evidence = "it ends in the middle of a line" if saved.ends_mid_line else "its downloads differ"
    raise Failure(f"The reply may be cut short: it has no length, and {evidence}.", f"Run again later. {ON_PURPOSE}")


def _require_no_more(reply: Reply, source: HttpSource, path: Path) -> None:
    signs = read_signs(reply.url, reply.headers, source.ignored_signs)
    evidence = [f"the {name} header names a next page" for name in (*signs.more, *signs.links, *signs.cursors)]
    if signs.last:
        evidence = []
    for name, total in signs.page_totals.items():
        if total > 1:
            evidence.append(f"the {name} header is {total:,}")
    size = asked_size(reply.url, reply.headers)
    if path.suffix not in _NOT_LINES and (size or signs.row_totals):
        most_rows, rows = _count_lines_and_rows(path)
        for name, total in signs.row_totals.items():
            if total > most_rows:
                evidence.append(f"the {name} header is {total:,}, but the file has {counted(most_rows, 'line')}")
        if rows == size and not signs.last and not signs.row_totals:
            evidence.append(f"the file has {counted(rows, 'row')}, which is the limit for the request")
    if evidence:
        fix = f"Only JSON can be paged. Ask the API for JSON, or for all rows in one file.\n{ON_PURPOSE}"
        raise Failure(f"There are more rows than were read: {evidence[0]}.", fix)


def _count_lines_and_rows(path: Path) -> tuple[int, int]:
    """Counts a file's lines, and the rows that they make if it has a header and is quoted as usual."""
    lines = 0
    rows = 0
    is_in_quotes = False
    with path.open(encoding="latin-1") as file:
        for line in file:
            lines += 1
            if line.strip() and not is_in_quotes:
                rows += 1
            if path.suffix not in JSON_LINES and line.count('"') % 2:
                is_in_quotes = not is_in_quotes
    return lines, rows if path.suffix in JSON_LINES else rows - 1
