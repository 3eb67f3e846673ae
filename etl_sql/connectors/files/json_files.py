"""JSON and JSON Lines files as columns. Numbers are taken from their text, so that no digit is lost."""

import json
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
from etl_sql.connectors.files.json_layout import find_malformed, find_rows, not_json
from etl_sql.connectors.files.plain import find_line
from etl_sql.connectors.files.types.patterns import digits_of
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place, SqlError
from etl_sql.sql.quoting import literal, literals

_MOST_STRUCT_FIELDS = 200  # more keys than this are data, not names
_SAMPLE_ROWS = 300
_NUMBERS = {"UBIGINT", "BIGINT", "HUGEINT", "DOUBLE"}
_STRING, _LONG_NUMBER = r'"(?:[^"\\]|\\.)*"', r"-?\d[\d.]{15,}(?:[eE][-+]?\d+)?|-?[\d.]+[eE][-+]?\d{3,}"
# DuckDB parses a fraction as a double, so long numbers are put in quotes first. Strings are matched to be passed over.
_MARKED = f"regexp_replace(json, {literal(f'({_STRING})|({_LONG_NUMBER})')}, '\\1\x01\\2\x02', 'g')"
_EXACT = f"""CASE WHEN regexp_matches(json, '[0-9.]{{16}}|[0-9][eE][-+]?[0-9]{{3}}')
    THEN translate(replace({_MARKED}, '\x01\x02', ''), '\x01\x02', '""') ELSE json::VARCHAR END"""


def read_json(reader: Reader, files: Sequence[DataFile]) -> Cells:
    framed = [find_rows(reader, file) for file in files]
    scans = [_scan([file for file, _ in group], frame) for frame, group in groupby(framed, lambda pair: pair[1])]
    objects = f"({' UNION ALL '.join(scans)})"
    try:
        shape = _shape(reader, objects, files[0])
    except SqlError as error:
        cause = f"This is not valid JSON: {error.cause.splitlines()[0].rpartition(': ')[2].strip()}"
        raise find_malformed(reader, framed) or reader.refusal(cause, reader.place) from None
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
            raise not_json(reader, file, RecursionError())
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
