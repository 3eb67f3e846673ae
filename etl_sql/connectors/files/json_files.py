"""JSON and JSON Lines files as columns. Numbers are taken from their text, so that no digit is lost."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from etl_sql.connectors.files.base import (
    DEEPEST_JSON,
    LONGEST_RECORD,
    Cells,
    DataFile,
    Field,
    Reader,
    distinct_names,
    path_list,
    quoted,
    require_few_enough_columns,
)
from etl_sql.connectors.files.formats import extension_of
from etl_sql.connectors.files.plain import chunks, find_line
from etl_sql.connectors.files.readings import digits_of
from etl_sql.connectors.json_text import USUAL_ROWS_KEYS, members
from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, SqlError
from etl_sql.sql.quoting import literal, literals

_LARGEST_DOCUMENT = 2**30  # An object is parsed whole. An array is streamed, and has no limit.
_MOST_STRUCT_FIELDS = 200  # more keys than this are data, not names
_SAMPLE_ROWS = 300
_NUMBERS = {"UBIGINT", "BIGINT", "HUGEINT", "DOUBLE"}
_STRING, _LONG_NUMBER = r'"(?:[^"\\]|\\.)*"', r"-?\d[\d.]{15,}(?:[eE][-+]?\d+)?|-?[\d.]+[eE][-+]?\d{3,}"
# DuckDB parses a fraction as a double, so long numbers are put in quotes first. Strings are matched to be passed over.
_MARKED = f"regexp_replace(json, {literal(f'({_STRING})|({_LONG_NUMBER})')}, '\\1\x01\\2\x02', 'g')"
_EXACT = f"""CASE WHEN regexp_matches(json, '[0-9.]{{16}}|[0-9][eE][-+]?[0-9]{{3}}')
    THEN translate(replace({_MARKED}, '\x01\x02', ''), '\x01\x02', '""') ELSE json::VARCHAR END"""


def read_json(reader: Reader, files: Sequence[DataFile]) -> Cells:
    framed = [_framed(reader, file) for file in files]
    scans = [_scan([file for file, _ in group], frame) for frame, group in groupby(framed, lambda pair: pair[1])]
    objects = f"({' UNION ALL '.join(scans)})"
    try:
        shape = _shape(reader, objects, files[0])
    except SqlError as error:
        cause = f"This is not valid JSON: {error.cause.splitlines()[0].rpartition(': ')[2].strip()}"
        raise _malformed(reader, framed) or reader.refusal(cause, reader.place) from None
    names = distinct_names([key.strip() if reader.options.trim else key for key in shape])
    if renamed := [name for name, key in zip(names, shape, strict=True) if name != key.strip()]:
        reader.note(f"keys that are blank or differ only in case became {', '.join(renamed[:4])}")
    pointers = literals(map(_pointer, shape))
    has_fractions = any(leaf & {"DOUBLE", "JSON"} for leaf in _leaves(shape))
    text = _EXACT if has_fractions else "json"
    source = f"(SELECT json_extract_string({text}, [{pointers}]) AS cell FROM {objects})"
    sample = [row[0] for row in reader.execute(f"FROM {source} LIMIT {_SAMPLE_ROWS}")] if shape else []
    fields = []
    for at, (name, kinds) in enumerate(zip(names, shape.values(), strict=True)):
        cell, texts = f"cell[{at + 1}]", [row[at] for row in sample if row[at] is not None]
        if isinstance(kinds, set):
            fields.append(_scalar_field(reader, name, cell, kinds, texts))
        else:
            fields.append(Field(name, _nested_sql(reader, name, kinds, cell, objects, list(shape)[at]), "typed"))

    def locate(_: str, value: str) -> Place:
        found = (find_line(reader, file, value, ".") for file in files)
        return next(filter(None, found), Place(files[0].shown))._replace(text="")

    return Cells(fields, source, locate)


def _framed(reader: Reader, file: DataFile) -> tuple[DataFile, str]:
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
        raise _not_json(reader, file, error) from None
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


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _scan(files: Sequence[DataFile], frame: str) -> str:
    return f"""SELECT json FROM read_json_objects({path_list(file.path for file in files)}, format = '{frame}',
        compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {LONGEST_RECORD})"""


def _shape(reader: Reader, objects: str, file: DataFile) -> dict[str, Any]:
    """Every key, with all the kinds of value that it has."""
    place = Place(file.shown)
    # The depth of a row is checked before DuckDB descends into it.
    brackets = f"regexp_replace(json, {literal(_STRING + '|[^][{}]+')}, '', 'g')"
    depth = f"""list_reduce(list_transform(string_split({brackets}, ''), lambda c: [if(c IN ('[', '{{'), 1, -1), 0]),
        lambda a, b: [a[1] + b[1], greatest(a[2], a[1] + b[1])])[2]"""
    is_deep = f"CASE WHEN strlen(json) > 4000 THEN {depth} > {DEEPEST_JSON} END"
    described = f"CASE WHEN {is_deep} THEN NULL ELSE json_structure(json) END"
    select = f"SELECT {described} AS structure, len(json_keys(json)) AS keys FROM {objects}"

    def row_of(structure: str, keys: int) -> str:
        numbered = f"SELECT *, row_number() OVER () AS row FROM ({select})"
        found = reader.execute(
            f"SELECT min(row) FROM ({numbered}) WHERE structure = {literal(structure)} AND keys = {keys}"
        )
        return f"Row {found[0][0]:,}"

    shape: Any = {}
    # The first rows give the keys their order. All the rows are then scanned in parallel, which keeps no order.
    first = reader.execute(f"{select} LIMIT {_SAMPLE_ROWS}")
    rest = reader.execute(f"SELECT DISTINCT * FROM ({select}) ORDER BY ALL") if len(first) == _SAMPLE_ROWS else []
    for structure, keys in dict.fromkeys(first + rest):
        try:
            kinds = _kinds(json.loads(structure)) if structure else None
        except RecursionError:
            kinds = None
        if kinds is None:
            raise _not_json(reader, file, RecursionError())
        if not isinstance(kinds, dict):
            raise reader.refusal(
                f"{row_of(structure, keys)} is not a JSON object.",
                place,
                fix='Each row needs names for its values: {"id": 1}.',
            )
        if len(kinds) != keys:
            raise reader.refusal(
                f"{row_of(structure, keys)} has the same key twice, so one of its values would be lost.", place
            )
        shape = _merged(shape, kinds)
        require_few_enough_columns(len(shape), place)
    return dict(shape)


def _kinds(structure: Any, depth: int = 0) -> Any:
    """DuckDB's description of a value, with a set of types at each leaf."""
    if depth > DEEPEST_JSON:
        raise RecursionError
    if isinstance(structure, dict):
        return {key: _kinds(item, depth + 1) for key, item in structure.items()}
    if isinstance(structure, list):
        return [_kinds(structure[0], depth + 1)]
    return {structure} - {"NULL"}


def _merged(ours: Any, theirs: Any) -> Any:
    if ours == set() or theirs == set():
        return theirs if ours == set() else ours
    if type(ours) is not type(theirs):
        return {"JSON", "nested"}
    if isinstance(ours, dict):
        for key, kinds in theirs.items():
            ours[key] = _merged(ours.get(key, set()), kinds)
        return ours
    return [_merged(ours[0], theirs[0])] if isinstance(ours, list) else ours | theirs


def _scalar_field(reader: Reader, name: str, cell: str, kinds: set[str], texts: list[str]) -> Field:
    if kinds <= _NUMBERS or kinds == {"BOOLEAN"}:
        return Field(name, cell, "number", texts)
    if kinds not in ({"VARCHAR"}, {"JSON"}):
        reader.note(
            f"{name} is text, because its values are of several JSON types, such as {quoted(texts[0] if texts else '')}"
        )
        return Field(name, cell, "typed")
    return Field(name, cell, "string", texts)


def _nested_sql(reader: Reader, name: str, kinds: Any, cell: str, objects: str, key: str) -> str:
    fraction, whole = "DOUBLE", "BIGINT"
    if any(leaf & _NUMBERS for leaf in _leaves(kinds)):
        in_quotes = literal(f'"({_LONG_NUMBER})"')
        long_ones = f"unnest(regexp_extract_all(json_extract({_EXACT}, {literal(_pointer(key))}), {in_quotes}, 1))"
        lossy = f"{digits_of('n')} <> {digits_of('try_cast(n AS DOUBLE)::VARCHAR')}"
        huge = "regexp_full_match(n, '-?[0-9]+') AND try_cast(n AS BIGINT) IS NULL"
        select = f"SELECT min(n) FILTER ({lossy}), bool_or({huge}) FROM (SELECT {long_ones} AS n FROM {objects})"
        lost, is_huge = reader.execute(select)[0]
        whole = "DECIMAL(38,0)" if is_huge else whole
        if lost and any("DOUBLE" in leaf for leaf in _leaves(kinds)):
            fraction = "VARCHAR"
            reader.note(f"the fractions in {name} are text, because a double would lose digits of {lost}")
    return f"json_transform({cell}, {literal(json.dumps(_nested_type(kinds, whole, fraction)))})"


def _leaves(kinds: Any) -> Iterator[set[str]]:
    if isinstance(kinds, set):
        yield kinds
    else:
        for item in kinds.values() if isinstance(kinds, dict) else kinds:
            yield from _leaves(item)


def _nested_type(kinds: Any, whole: str, fraction: str) -> Any:
    """A structure for json_transform that every value fits."""
    if isinstance(kinds, list):
        return [_nested_type(kinds[0], whole, fraction)]
    if isinstance(kinds, dict):
        if not 0 < len(kinds) <= _MOST_STRUCT_FIELDS or "" in kinds or len(set(map(fold, kinds))) < len(kinds):
            return "JSON"
        return {key: _nested_type(item, whole, fraction) for key, item in kinds.items()}
    if kinds and kinds <= _NUMBERS:
        return fraction if "DOUBLE" in kinds else whole
    return "BOOLEAN" if kinds == {"BOOLEAN"} else "VARCHAR" if kinds <= {"VARCHAR"} else "JSON"


def _malformed(reader: Reader, framed: Sequence[tuple[DataFile, str]]) -> EtlError | None:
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
            return _not_json(reader, file, error)
    return None


def _not_json(reader: Reader, file: DataFile, error: Exception) -> EtlError:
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
