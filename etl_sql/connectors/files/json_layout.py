"""Finds the rows in a JSON file, and the place at which a malformed one goes wrong."""

import json
import re
from collections.abc import Sequence

from etl_sql.connectors.files.base import (
    DEEPEST_JSON,
    DataFile,
    Reader,
)
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.files.plain import chunks
from etl_sql.connectors.json_text import USUAL_ROWS_KEYS, members
from etl_sql.core.errors import EtlError, Place

_LARGEST_DOCUMENT = 2**30  # An object is parsed whole. An array is streamed, and has no limit.


def find_rows(reader: Reader, file: DataFile) -> tuple[DataFile, str]:
    """A file of nothing but the rows, and DuckDB's name for how they are laid out."""
    start = next((text for chunk in chunks(reader, file, size=4096) if (text := chunk.lstrip())), "")
    is_lines = extension_of(file.shown) in (".jsonl", ".ndjson")
    if not start:
        raise reader.refusal("This file is empty.", Place(file.shown), fix="Did the export that makes it fail?")
    if start.startswith("["):
        return file, "array"
    if is_lines:  # Only where each row has a line to itself can DuckDB read the file in parallel.
        is_regular = re.match(r"[^\r\n]*\}[ \t]*(\r?\n|$)|[^\r\n]*$", start)
        return file, "newline_delimited" if is_regular else "unstructured"
    if file.path.stat().st_size > _LARGEST_DOCUMENT:
        cause = "This JSON object is larger than 1 GB, which is the limit."
        raise reader.refusal(
            cause, Place(file.shown), fix="Save its rows as an array, or as JSON Lines in a .jsonl file."
        )
    text = "".join(chunks(reader, file))
    try:
        rows = _records(reader, file, text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise not_json(reader, file, error) from None
    if rows is None:
        return file, "unstructured"
    copy = file._replace(path=reader.scratch())
    copy.path.write_text(rows, encoding="utf-8")
    return copy, "array"


def _records(reader: Reader, file: DataFile, text: str) -> str | None:
    """The text of the array of rows, or None if the file is one or more objects that are themselves rows."""
    found, end = members(text)
    if text[end:].strip():
        return None
    path = reader.options.records
    if path is None:
        lists = [key for key, value in found.items() if re.match(r"\[\s*[{\]]", value)]
        nested = [
            f"{key}.{inner}"
            for key, value in found.items()
            if value[0] == "{"
            for inner, item in members(value)[0].items()
            if re.match(r"\[\s*\{", item)
        ]
        if "records" in lists or (len(lists) == 1 and lists[0] in USUAL_ROWS_KEYS):
            path = "records" if "records" in lists else lists[0]
            if len(found) > 1:
                reader.note(f"read the rows under '{path}', and skipped the other keys", file)
        elif found and all(value[0] in "[{" for value in found.values()) and not lists and not nested:
            cause = "This is one JSON object of lists or objects, which may be a table's columns and not a row."
            fix = 'Save it as an array of rows. In pandas: to_json(orient="records").'
            raise reader.refusal(cause, Place(file.shown), ({"records": "."}, "the object is one row"), fix=fix)
        elif lists or nested:
            choices = [({"records": key}, "the rows are under this key") for key in [*lists, *nested][:5]]
            cause = "This is one JSON object, and it is not clear where its rows are."
            raise reader.refusal(cause, Place(file.shown), *choices, ({"records": "."}, "the object is one row"))
        else:
            reader.note("read the object as one row", file)
    if path in (None, "."):
        return None
    assert path
    for key in [path] if path in found else path.split("."):
        if key not in found:
            fix = f"The keys there are: {', '.join(list(found)[:10])}."
            raise reader.refusal(f"There is no key '{key}', which `records` names.", Place(file.shown), fix=fix)
        text = found[key]
        found = members(text)[0] if text[0] == "{" else {}
    return text if text[0] == "[" else f"[{text}]"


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
