"""Files as plain UTF-8 text, whatever encoding is declared for them."""

import codecs
import re
from collections.abc import Iterator

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.core.errors import EtlError, Place

_CHUNK_BYTES = 4 * 2**20


def as_utf8(reader: Reader, file: DataFile) -> DataFile:
    """Returns the file, or a copy of it if it is in another encoding."""
    if codecs.lookup(reader.options.encoding).name in ("utf-8", "utf-8-sig"):
        return file
    copy = reader.scratch()
    with copy.open("w", encoding="utf-8", newline="") as out:
        out.writelines(chunks(reader, file, encoding=reader.options.encoding))
    return file._replace(path=copy)


def chunks(
    reader: Reader, file: DataFile, end: int | None = None, encoding: str = "utf-8-sig", size: int = _CHUNK_BYTES
) -> Iterator[str]:
    """Gives the text up to byte `end`, with its line ends as they are."""
    decoder, done = codecs.getincrementaldecoder(encoding)(), 0
    with file.path.open("rb") as stream:
        while True:
            data = stream.read(size if end is None else min(size, end - done))
            if data.endswith(b"\r") and (end is None or done + len(data) < end):
                data += stream.read(1)  # so that a CRLF is counted once
            try:
                yield decoder.decode(data, final=not data)
            except UnicodeError as error:
                stream.seek(0)
                good = done + getattr(error, "start", 0)
                before = (stream.read(min(size, good - at)) for at in range(0, good, size))
                line = 1 + sum(part.count(b"\n") or part.count(b"\r") for part in before)
                raise wrong_encoding(reader, Place(file.shown, line)) from None
            if not data:
                return
            done += len(data)


def wrong_encoding(reader: Reader, place: Place) -> EtlError:
    tried = codecs.lookup(reader.options.encoding).name.upper()
    fix = "Save the file as UTF-8, or ask its maker which encoding it has and set `encoding` to that in project.yml."
    refusal = reader.refusal(f"This is not {tried} text.", place, fix=fix)
    refusal.is_final = True
    return refusal


def line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def find_line(reader: Reader, file: DataFile, needle: str, pattern: str, first_line: int = 1) -> Place | None:
    """Finds the first line that starts with a match. Any such line holds `needle`, which is quick to seek."""
    line, rest, wanted = 1, "", re.compile(pattern)
    for chunk in whole_lines(reader, file):
        at = counted = 0
        while (found := chunk.find(needle, at)) >= 0:
            start = max(chunk.rfind("\n", at, found), chunk.rfind("\r", at, found), at - 1) + 1
            rest = _LINE.match(chunk, start)[0]  # type: ignore[index]
            line, counted, at = line + line_breaks(chunk[counted:start]), start, start + len(rest) + 1
            if line >= first_line and wanted.match(rest):
                return Place(file.shown, line, None, rest)
        line += line_breaks(chunk[counted:])
    return None


_LINE = re.compile(r"[^\r\n]*")


def whole_lines(reader: Reader, file: DataFile) -> Iterator[str]:
    """Gives the text in pieces that end with a line."""
    held = ""
    for chunk in chunks(reader, file):
        held += chunk
        cut = max(held.rfind("\n"), held.rfind("\r", 0, -1)) + 1
        yield held[:cut]
        held = held[cut:]
    yield held
