"""Files as plain UTF-8 text, whatever they were packed or encoded as."""

import codecs
import gzip
import re
import shutil
import zlib
from collections.abc import Iterator

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.core.errors import EtlError, Place

_CHUNK_BYTES = 4 * 2**20


def unpacked(reader: Reader, file: DataFile) -> DataFile:
    if not file.path.name.lower().endswith(".gz"):
        return file
    copy = reader.scratch()
    try:
        with gzip.open(file.path) as packed, copy.open("wb") as out:
            shutil.copyfileobj(packed, out, _CHUNK_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = "is cut off before its end" if isinstance(error, EOFError) else f"is not a sound gzip file: {error}"
        raise reader.refusal(f"This file {cause}.", Place(file.shown), fix="Copy or download it again.") from None
    return file._replace(path=copy)


def as_utf8(reader: Reader, file: DataFile) -> DataFile:
    file = unpacked(reader, file)
    if codecs.lookup(reader.options.encoding).name in ("utf-8", "utf-8-sig"):
        return file
    copy = reader.scratch()
    with copy.open("w", encoding="utf-8", newline="") as out:
        out.writelines(chunks(reader, file, encoding=reader.options.encoding))
    return file._replace(path=copy)


def chunks(
    reader: Reader, file: DataFile, end: int | None = None, encoding: str = "utf-8-sig", size: int = _CHUNK_BYTES
) -> Iterator[str]:
    """The text up to byte `end`, with its line ends as they are."""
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
    usual = {
        "cp1252": "Windows in Western Europe and the Americas",
        "utf-16": "Excel's Unicode Text",
        "cp932": "Windows in Japan",
    }
    tried = codecs.lookup(reader.options.encoding).name
    choices = [({"encoding": name}, meaning) for name, meaning in usual.items() if name != tried]
    return reader.refusal(f"This is not {tried.upper()} text.", place, *choices, fix="Save the file as UTF-8.")


def line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def find_line(reader: Reader, file: DataFile, needle: str, pattern: str, first_line: int = 1) -> Place | None:
    """The first line that starts with a match. `needle` is text that any such line holds, which is quick to seek."""
    line, rest, wanted = 1, "", re.compile(pattern)
    for chunk in _whole_lines(reader, file):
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


def _whole_lines(reader: Reader, file: DataFile) -> Iterator[str]:
    held = ""
    for chunk in chunks(reader, file):
        held += chunk
        cut = max(held.rfind("\n"), held.rfind("\r", 0, -1)) + 1
        yield held[:cut]
        held = held[cut:]
    yield held
