"""Parquet files, whose columns have their types already."""

import re
from collections.abc import Sequence

from etl_sql.connectors.files.base import Cells, DataFile, Field, Reader, path_list
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.sql.quoting import identifier

_WIDENS_SAFELY = re.compile(r"U?(TINY|SMALL)INT|U?INTEGER|BIGINT|\"NULL\"")


def read_parquet(reader: Reader, files: Sequence[DataFile]) -> Cells:
    shown = {str(file.path): file.shown for file in files}
    paths = path_list(shown)
    declared = set(map(fold, reader.options.column_types))
    layouts: dict[str, list[tuple[object, ...]]] = {path: [] for path in shown}
    wanted = "file_name, name, type, logical_type, converted_type, duckdb_type, precision"
    for path, name, *details, precision in reader.execute(f"SELECT {wanted} FROM parquet_schema({paths})"):
        if (precision or 0) > 38:
            cause = f"Column '{name}' is a decimal of {precision} digits, and DuckDB would round it to a double."
            raise reader.refusal(cause, Place(shown[path]), fix="Write it as text, or with at most 38 digits.")
        layouts[path].append((name, *details, precision))
    alike: dict[tuple[object, ...], list[str]] = {}
    for path, layout in layouts.items():
        alike.setdefault(tuple(layout), []).append(path)
    first_seen: dict[str, tuple[str, str, str]] = {}
    selects = []
    for group in alike.values():
        scan = f"read_parquet({path_list(group)}, hive_partitioning = false)"
        columns = []
        for name, type_name, *_ in reader.execute(f"DESCRIBE FROM {scan}"):
            _, other_type, other_file = first_seen.setdefault(fold(name), (name, type_name, shown[group[0]]))
            is_safe = other_type == type_name or all(map(_WIDENS_SAFELY.fullmatch, (type_name, other_type)))
            if not is_safe and fold(name) not in declared:
                raise reader.refusal(
                    f"Column '{name}' is {type_name} here and {other_type} in {other_file}.",
                    Place(shown[group[0]]),
                    (
                        {"column_types": {**reader.options.column_types, name: "text"}},
                        "or any type that all values fit",
                    ),
                )
            columns.append(f"{identifier(name)}{'::VARCHAR' * (fold(name) in declared)} AS {identifier(name)}")
        selects.append(f"SELECT {', '.join(columns)} FROM {scan}")
    fields = [Field(name, f"parquet.{identifier(name)}", "typed") for name, _, _ in first_seen.values()]
    return Cells(fields, f"({' UNION ALL BY NAME '.join(selects)}) AS parquet", lambda *_: Place(files[0].shown))
