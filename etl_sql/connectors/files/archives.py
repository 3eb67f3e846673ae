"""Unpacks gzip and zip files."""

import gzip
import shutil
import zipfile
import zlib

from etl_sql.connectors.files.base import DataFile, Reader, some
from etl_sql.connectors.files.formats import format_of, is_note
from etl_sql.core.errors import EtlError, Place

_CHUNK_BYTES = 4 * 2**20
_COPY_AGAIN = "Copy or download it again."


def gunzipped(reader: Reader, file: DataFile) -> DataFile:
    copy = reader.scratch()
    try:
        with gzip.open(file.path) as packed, copy.open("wb") as out:
            shutil.copyfileobj(packed, out, _CHUNK_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = "is cut off before its end" if isinstance(error, EOFError) else f"is not a sound gzip file: {error}"
        raise reader.refusal(f"This file {cause}.", Place(file.shown), fix=_COPY_AGAIN) from None
    return file._replace(path=copy)


def unzipped(reader: Reader, file: DataFile) -> list[DataFile]:
    """Returns the data files in a zip, in the order of their names."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            files = []
            for member in _data_members(reader, file, archive):
                files.append(file._replace(path=reader.scratch(), shown=f"{file.shown}/{member.filename}"))
                with archive.open(member) as packed, files[-1].path.open("wb") as out:
                    shutil.copyfileobj(packed, out, _CHUNK_BYTES)
            return files
    except (EtlError, OSError):
        raise
    except Exception as error:  # Each method of packing has errors of its own.
        raise reader.refusal(f"This zip cannot be unpacked: {error}.", Place(file.shown), fix=_COPY_AGAIN) from None


def _data_members(reader: Reader, file: DataFile, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members = [
        member
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        if not member.is_dir() and not member.filename.rpartition("/")[2].startswith(".")
    ]
    if notes := [member.filename for member in members if is_note(member.filename)]:
        reader.note(f"skipped {some(notes)}", file)
    members = [member for member in members if not is_note(member.filename)]
    if not members:
        raise reader.refusal("This zip holds no data file.", Place(file.shown))
    if any(member.flag_bits & 1 for member in members):
        raise reader.refusal("This zip has a password.", Place(file.shown), fix="Unpack it first.")
    formats = {format_of(member.filename) for member in members}
    if len(formats) > 1 or "zip" in formats:
        cause = f"The files in this zip are not one table: {some([member.filename for member in members])}."
        raise reader.refusal(cause, Place(file.shown), fix="Unpack it, and load each table's files by themselves.")
    return members
