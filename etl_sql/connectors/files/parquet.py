"""Parquet files, whose columns have their types already."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    FILE_NUMBER,
    Cells,
    DataFile,
    Field,
    FileShape,
    Reader,
    file_numbers,
    path_list,
)
from etl_sql.connectors.files.types.messages import declaring
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.sql.quoting import identifier, literal

_WIDENS_SAFELY = re.compile(r"U?(TINY|SMALL)INT|U?INTEGER|BIGINT")
_ONLY_NULLS = '"NULL"'


class _FirstSeen(NamedTuple):
    name: str
    type: str
    file: DataFile


def read_parquet(reader: Reader, files: Sequence[DataFile]) -> Cells:
    declared = set(map(fold, reader.options.column_types))
    first_seen: dict[str, _FirstSeen] = {}
    names: dict[int, list[str]] = {}
    selects = []
    for group in _with_the_same_schema(reader, files):
        file = files[group[0]]
        scan = f"read_parquet({path_list(files[at].path for at in group)}, hive_partitioning = false)"
        types = {name: type_name for name, type_name, *_ in reader.execute(f"DESCRIBE FROM {scan}")}
        names |= {number: list(types) for number in group}
        columns = [file_numbers(group)] if len(files) > 1 else []
        for name, type_name in types.items():
            other = first_seen.setdefault(fold(name), _FirstSeen(name, type_name, file))
            if other.type == _ONLY_NULLS:
                other = first_seen[fold(name)] = _FirstSeen(other.name, type_name, file)
            if fold(name) not in declared and not _is_safe_union(type_name, other.type):
                cause = f"Column '{name}' is {type_name} here and {other.type} in {other.file.shown}."
                choice = (declaring(reader, name, "text"), "or any type that all values fit")
                raise reader.refusal(cause, Place(file.shown), choice)
            cast = "::VARCHAR" if fold(name) in declared else ""
            columns.append(f"{identifier(name)}{cast} AS {identifier(name)}")
        selects.append(f"SELECT {', '.join(columns)} FROM {scan}")
    fields = [Field(seen.name, f"parquet.{identifier(seen.name)}", "typed") for seen in first_seen.values()]
    source = f"({' UNION ALL BY NAME '.join(selects)}) AS parquet"

    def locate(name: str, value: str) -> Place:
        holding = f"SELECT min({FILE_NUMBER}) FROM {source} WHERE {identifier(name)}::VARCHAR = {literal(value)}"
        number = reader.execute(holding)[0][0] if len(files) > 1 else 0
        return Place(files[number or 0].shown)

    return Cells(fields, source, locate, [FileShape(file, names[at]) for at, file in enumerate(files)])


def _with_the_same_schema(reader: Reader, files: Sequence[DataFile]) -> list[list[int]]:
    """Returns the files' numbers, in groups that one scan can read."""
    shown = {str(file.path): file.shown for file in files}
    schemas: dict[str, list[tuple[object, ...]]] = {path: [] for path in shown}
    wanted = "file_name, name, type, logical_type, converted_type, duckdb_type, precision"
    for path, name, *details, precision in reader.execute(f"SELECT {wanted} FROM parquet_schema({path_list(shown)})"):
        if (precision or 0) > 38:
            cause = f"Column '{name}' is a decimal of {precision} digits, and DuckDB would round it to a double."
            raise reader.refusal(cause, Place(shown[path]), fix="Write it as text, or with at most 38 digits.")
        schemas[path].append((name, *details, precision))
    groups: dict[tuple[object, ...], list[int]] = {}
    for number, schema in enumerate(schemas.values()):
        groups.setdefault(tuple(schema), []).append(number)
    return list(groups.values())


def _is_safe_union(one: str, other: str) -> bool:
    return one == other or _ONLY_NULLS in (one, other) or all(map(_WIDENS_SAFELY.fullmatch, (one, other)))
