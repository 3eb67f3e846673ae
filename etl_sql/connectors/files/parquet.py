"""Parquet files, whose columns have their types already."""

import re
from collections.abc import Sequence
from itertools import combinations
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
from etl_sql.core.type_names import digits_of, kind_of
from etl_sql.sql.quoting import identifier, literal

_WIDENS_SAFELY = re.compile(r"U?(TINY|SMALL)INT|U?INTEGER|BIGINT")
_INTEGER_DIGITS = 19
_ONLY_NULLS = '"NULL"'


class _Scanned(NamedTuple):
    """A column, as some of the files have it."""

    name: str
    type: str
    file: DataFile  # the first of them
    scan: str


def read_parquet(reader: Reader, files: Sequence[DataFile]) -> Cells:
    declared = set(map(fold, reader.options.column_types))
    seen: dict[str, list[_Scanned]] = {}
    names: dict[int, list[str]] = {}
    selects = []
    for group in _with_the_same_schema(reader, files):
        scan = f"read_parquet({path_list(files[at].path for at in group)}, hive_partitioning = false)"
        types = {name: type_name for name, type_name, *_ in reader.execute(f"DESCRIBE FROM {scan}")}
        names |= {number: list(types) for number in group}
        columns = [file_numbers(group)] if len(files) > 1 else []
        for name, type_name in types.items():
            seen.setdefault(fold(name), []).append(_Scanned(name, type_name, files[group[0]], scan))
            cast = "::VARCHAR" if fold(name) in declared else ""
            columns.append(f"{identifier(name)}{cast} AS {identifier(name)}")
        selects.append(f"SELECT {', '.join(columns)} FROM {scan}")
    for key, scans in seen.items():
        if key not in declared:
            _require_common_type(reader, scans)
    fields = [Field(first.name, f"parquet.{identifier(first.name)}", "typed") for first, *_ in seen.values()]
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
    """Tells whether DuckDB's common type for two holds every value of both, once whole numbers have been checked."""
    types = {one, other}
    if len(types) == 1 or _ONLY_NULLS in types or types in ({"DATE", "TIMESTAMP"}, {"FLOAT", "DOUBLE"}):
        return True
    others = [type_name for type_name in types if not _WIDENS_SAFELY.fullmatch(type_name)]
    if others == ["DOUBLE"]:
        return True
    if not all(kind_of(type_name) == "decimal" for type_name in others):
        return False
    sizes = [digits_of(type_name) if type_name in others else (_INTEGER_DIGITS, 0) for type_name in types]
    return max(precision - scale for precision, scale in sizes) + max(scale for _, scale in sizes) <= 38


def _require_common_type(reader: Reader, scans: Sequence[_Scanned]) -> None:
    """Stops if no one type holds a column's values from all the files."""
    name = scans[0].name
    choice = (declaring(reader, name, "text"), "or any type that all values fit")
    by_type = {scanned.type: scanned for scanned in scans}
    for other, scanned in combinations(by_type.values(), 2):
        if not _is_safe_union(scanned.type, other.type):
            cause = f"Column '{name}' is {scanned.type} here and {other.type} in {other.file.shown}."
            raise reader.refusal(cause, Place(scanned.file.shown), choice)
    if "DOUBLE" not in by_type:
        return
    column = identifier(name)
    for scanned in (scanned for scanned in scans if scanned.type == "BIGINT"):
        if wide := reader.execute(
            f"SELECT {column} FROM {scanned.scan} WHERE abs({column}::DOUBLE) >= 2 ** 53 LIMIT 1"
        ):
            cause = f"Column '{name}' is a DOUBLE in {by_type['DOUBLE'].file.shown}, which cannot hold {wide[0][0]}."
            raise reader.refusal(cause, Place(scanned.file.shown), choice)
