"""The settings that say how to read a data file."""

from collections.abc import Sequence
from typing import Any

from etl_sql.project.yaml_file import Section

FILE_KEYS = ("column_types", "date_format")


def read_file_options(layers: Sequence[Section]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for layer in layers:
        values = {"column_types": layer.get("column_types", dict), "date_format": layer.get("date_format", str)}
        options |= {key: value for key, value in values.items() if value is not None}
    return options
