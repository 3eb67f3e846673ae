"""Finds the rows in a JSON file, and the place at which a malformed one goes wrong."""

import json
import re
from collections.abc import Sequence

from etl_sql.connectors import json_rows
from etl_sql.connectors.files.base import DEEPEST_JSON, DataFile, Reader
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.files.plain import chunks
from etl_sql.connectors.json_rows import WHOLE, NoRows, needless_records
from etl_sql.connectors.json_text import RepeatedKey, as_lines, parse
from etl_sql.core.errors import EtlError, Place

_LARGEST_DOCUMENT = 2**30  # An object is parsed whole. An array of objects is streamed, and has no limit.
_MOST_CHOICES = 5
_ROWS_WRITTEN_AT_ONCE = 10_000
# An array of arrays, or one of a flat description and then the rows.
_NOT_AN_ARRAY_OF_ROWS = re.compile(r"\[\s*(\[|\{[^{}]*\}\s*,\s*\[)")


def find_rows(reader: Reader, file: DataFile) -> tuple[DataFile, str]:
    """Returns a file of nothing but the rows, and DuckDB's name for how they are laid out."""
    try:
        return _find_rows(reader, file)
    except (json.JSONDecodeError, RecursionError) as error:
        raise not_json(reader, file, error) from None
    except RepeatedKey as error:
        raise reader.refusal(f"{error}, so one of its values would be lost.", Place(file.shown)) from None
    except NoRows as error:
        choices = [({"records": path}, "the rows are under this key") for path in error.choices if path != WHOLE]
        del choices[_MOST_CHOICES:]
        if WHOLE in error.choices:
            choices.append(({"records": WHOLE}, "the object is one row"))
        raise reader.refusal(f"This file {error.cause}", Place(file.shown), *choices, fix=error.fix) from None


def _find_rows(reader: Reader, file: DataFile) -> tuple[DataFile, str]:
    start = next((text for chunk in chunks(reader, file, size=4096) if (text := chunk.lstrip())), "")
    if not start:
        raise reader.refusal("This file is empty.", Place(file.shown), fix="Did the export that makes it fail?")
    records = reader.options.records
    if start.startswith("["):
        if records in (None, WHOLE) and not _NOT_AN_ARRAY_OF_ROWS.match(start):
            return file, "array"
        if records and not re.match(r"[-.0-9]", records):
            raise needless_records(records, "an array")
    elif extension_of(file.shown) in (".jsonl", ".ndjson"):
        _require_no_records(records)
        # Only where each row has a line to itself can DuckDB read the file in parallel.
        is_regular = re.match(r"[^\r\n]*\}[ \t]*(\r?\n|$)|[^\r\n]*$", start)
        return file, "newline_delimited" if is_regular else "unstructured"
    return _split_document(reader, file)


def _split_document(reader: Reader, file: DataFile) -> tuple[DataFile, str]:
    """Copies the rows of a document to a file of JSON Lines."""
    if file.path.stat().st_size > _LARGEST_DOCUMENT:
        cause = "This JSON document is larger than 1 GB, which is the limit."
        fix = "Save its rows as an array of objects, or as JSON Lines in a .jsonl file."
        raise reader.refusal(cause, Place(file.shown), fix=fix)
    records = reader.options.records
    try:
        document = parse(b"".join(chunk.encode() for chunk in chunks(reader, file)))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or not re.match(r"\s*\{", error.doc):
            raise
        _require_no_records(records)
        return file, "unstructured"
    if document.is_null:
        texts = []
    else:
        # An object that has none of the table's columns is no row of it.
        is_foreign = bool(reader.published.required) and not any(map(reader.published.types.get, document.members))
        rows = json_rows.find(document, records, may_be_one_row=not (is_foreign and document.members))
        if rows.path == WHOLE and document.members:
            if not records:
                reader.note("read the object as one row", file)
            return file, "unstructured"
        if not records and len(document.members) > 1:
            reader.note(f"read the rows under '{rows.path}', and skipped the other keys", file)
        texts = rows.texts()
    copy = file._replace(path=reader.scratch())
    with copy.path.open("wb") as out:
        for at in range(0, len(texts), _ROWS_WRITTEN_AT_ONCE):
            out.write(as_lines(texts[at : at + _ROWS_WRITTEN_AT_ONCE]))
    return copy, "newline_delimited"


def _require_no_records(records: str | None) -> None:
    if records and records != WHOLE:
        raise needless_records(records, "a series")


def find_malformed(reader: Reader, framed: Sequence[tuple[DataFile, str]]) -> EtlError | None:
    """DuckDB does not say which line is wrong, so the files are parsed again to find it."""
    for file, frame in framed:
        if file.path.stat().st_size > _LARGEST_DOCUMENT:
            continue
        text, at, decoder = "".join(chunks(reader, file)), 0, json.JSONDecoder()
        try:
            if frame == "array":
                decoder.decode(text)
            while frame != "array" and (more := re.compile(r"\S").search(text, at)):
                at = decoder.raw_decode(text, more.start())[1]
        except (json.JSONDecodeError, RecursionError) as error:
            return not_json(reader, file, error)
    return None


def not_json(reader: Reader, file: DataFile, error: Exception) -> EtlError:
    if not isinstance(error, json.JSONDecodeError):
        return reader.refusal(
            f"This JSON is nested more than {DEEPEST_JSON} deep, which is the limit.", Place(file.shown)
        )
    line = error.doc[error.pos - error.colno + 1 : error.pos + 200].partition("\n")[0]
    cause = (
        "This JSON ends too early; the file may be cut off."
        if not error.doc[error.pos :].strip()
        else f"This is not valid JSON: {error.msg}."
    )
    return reader.refusal(cause, Place(file.shown, error.lineno, error.colno, line))
