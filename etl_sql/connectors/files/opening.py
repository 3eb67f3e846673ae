"""Settles which format some files are in, unpacks them, and checks that they and their settings agree with it."""

import re
from collections.abc import Sequence

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.connectors.files.formats import extension_of, format_of
from etl_sql.core.errors import Place
from etl_sql.core.nodes import FileOptions

_LAYOUT_SETTINGS = ("header", "skip_rows", "skip_footer", "skip_rows_with", "doubtful_rows")
# The settings that only some formats have.
_SETTINGS = {
    "csv": (*_LAYOUT_SETTINGS, "delimiter", "quote", "encoding"),
    "xlsx": (*_LAYOUT_SETTINGS, "sheet"),
    "json": ("records", "encoding"),
    "parquet": (),
}
_LEAD = rb"(?:\xef\xbb\xbf)?\s*"
# How a file that is named like delimited text starts if it is something else, and the formats that it may be in.
_NOT_DELIMITED = [
    (rb"PK\x03\x04", "a zip or a workbook", ("xlsx", "zip")),
    (rb"\x1f\x8b", "packed with gzip", ("csv.gz",)),
    (rb"PAR1[\x00-\x1f]", "Parquet", ("parquet",)),
    (_LEAD + rb'(?:\[\s*)?\{\s*"[^"\r\n]*"\s*:', "JSON", ("json",)),
    (_LEAD + rb"(?i:<\?xml|<!doctype html|<html[\s>]|<table[\s>])", "a web page or XML", ()),
    (rb"\xd0\xcf\x11\xe0", "an old Excel workbook, or one with a password", ()),
    (rb"%PDF-", "a PDF", ()),
    (rb"version https://git-lfs", "a Git LFS pointer, which `git lfs pull` replaces with the data", ()),
]


def open_files(reader: Reader, files: Sequence[DataFile]) -> tuple[str, list[DataFile]]:
    """Returns the files' format, and the files unpacked."""
    opened = [pair for file in files for pair in _unpacked(reader, file, reader.options.format)]
    file_format = opened[0][0]
    for own_format, file in opened:
        if own_format is None:
            fix = "Narrow the pattern, or say what it is with `format`."
            raise reader.refusal("This file's name does not tell its format.", Place(file.shown), fix=fix)
        if own_format != file_format:
            cause = f"This file is not in the same format as {opened[0][1].shown}."
            raise reader.refusal(cause, Place(file.shown), fix="Narrow the pattern.")
        if own_format == "csv":
            _require_delimited_text(reader, file)
    assert file_format
    return file_format, [file for _, file in opened]


def inapplicable_settings(options: FileOptions, file_format: str) -> list[str]:
    """Returns the settings that are given and that files of a format do not have."""
    keys = dict.fromkeys(key for keys in _SETTINGS.values() for key in keys if key not in _SETTINGS[file_format])
    return [key for key in keys if getattr(options, key) != FileOptions._field_defaults[key]]


def _unpacked(reader: Reader, file: DataFile, given: str | None) -> list[tuple[str | None, DataFile]]:
    """Returns the data in a file, with its format. `given` is the setting `format`."""
    name = file.path.name.lower() if file.path.suffix else file.shown.lower()
    if name.endswith(".gz") or (given or "").endswith(".gz"):
        from etl_sql.connectors.files.archives import gunzipped

        file = gunzipped(reader, file)
    given_format = format_of(f".{given}") if given else None
    if given_format == "zip" or (extension_of(name) == ".zip" and given_format != "xlsx"):
        from etl_sql.connectors.files.archives import unzipped

        inner = None if given_format == "zip" else given and given.removesuffix(".gz")
        return [pair for member in unzipped(reader, file) for pair in _unpacked(reader, member, inner)]
    return [(given_format or format_of(file.shown), file)]


def _require_delimited_text(reader: Reader, file: DataFile) -> None:
    with file.path.open("rb") as stream:
        start = stream.read(512)
    for pattern, what, formats in _NOT_DELIMITED:
        # With a delimiter, the user has said that lines of JSON or XML are to be read as text.
        if re.match(pattern, start) and not (reader.options.delimiter and pattern.startswith(_LEAD)):
            proposals = [({"format": name}, "the name does not tell") for name in formats]
            raise reader.refusal(f"This is {what}, not delimited text.", Place(file.shown), proposals=proposals)
