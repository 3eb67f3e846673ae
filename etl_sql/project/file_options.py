"""The settings that say how to read a data file."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

from etl_sql.core.nodes import FileOptions
from etl_sql.project.definitions.tables import FILE
from etl_sql.project.yaml_file import Section

_TYPE = re.compile(r"""[\w\s(),\[\]"']+""")


def read_file_options(layers: Sequence[Section]) -> FileOptions:
    options: dict[str, Any] = {}
    for layer in (layer for layer in layers if layer.data):
        options |= {key: value for key, value in _read(layer).items() if key in layer and value is not None}
        if options.get("decimal") and options.get("decimal") == options.get("thousands"):
            layer.complain("thousands", "'decimal' and 'thousands' cannot be the same mark.")
    return FileOptions(**options)


def _read(layer: Section) -> dict[str, Any]:
    return {
        "column_types": _by_column(layer, "column_types"),
        "date_format": _date_format(layer),
        "decimal": layer.choice("decimal", FILE["decimal"].choices),
        "delimiter": _delimiter(layer),
        "doubtful_rows": layer.choice("doubtful_rows", FILE["doubtful_rows"].choices),
        "encoding": _encoding(layer),
        "file_column": layer.get("file_column", str),
        "format": layer.choice("format", FILE["format"].choices),
        "header": _header(layer),
        "null_values": layer.texts("null_values"),
        "on_bad_row": layer.choice("on_bad_row", FILE["on_bad_row"].choices),
        "optional_columns": layer.texts("optional_columns"),
        "quote": layer.choice("quote", FILE["quote"].choices),
        "records": layer.get("records", str),
        "sheet": layer.get("sheet", str),
        "skip_footer": _count(layer, "skip_footer"),
        "skip_rows": _count(layer, "skip_rows"),
        "skip_rows_with": _labels(layer),
        "thousands": layer.choice("thousands", FILE["thousands"].choices),
        "trim": layer.get("trim", bool),
    }


def _by_column(layer: Section, key: str) -> dict[str, str]:
    section = layer.section(key)
    values = {name: value for name in section if (value := section.get(name, str, required=True))}
    for name, value in values.items():
        if key == "column_types" and not _TYPE.fullmatch(value):
            section.complain(name, f"'{value}' is not a type.")
        elif key == "column_types" and value.count("(") != value.count(")"):
            section.complain(name, f"'{value}' is not a whole type.", 'Inside { }, put it in quotes: "decimal(10,2)".')
    return values


def _date_format(layer: Section) -> dict[str, str] | str | None:
    if isinstance(layer.data.get("date_format"), dict):
        return _by_column(layer, "date_format")
    return layer.get("date_format", str)


def _header(layer: Section) -> int | None:
    """Returns how many rows the header has, if that is given as a number or as true or false."""
    if type(layer.data.get("header")) is int:
        return _count(layer, "header")
    flag = layer.get("header", bool)
    return None if flag is None else int(flag)


def _labels(layer: Section) -> tuple[str, ...]:
    labels = tuple(label.strip() for label in layer.texts("skip_rows_with"))
    if not all(label.strip("*") for label in labels):
        layer.complain(
            "skip_rows_with", "Each text in 'skip_rows_with' needs more than a star, or any row would have it."
        )
    return labels


def _count(layer: Section, key: str) -> int | None:
    number = layer.get(key, int)
    if number is not None and number < 0:
        layer.complain(key, f"'{key}' cannot be negative.")
    return number


def _delimiter(layer: Section) -> str | None:
    given = layer.get("delimiter", str)
    delimiter = "\t" if given in ("tab", "\\t") else given
    if delimiter not in (None, "none", "whitespace") and (len(delimiter) != 1 or delimiter in '"\r\n'):
        layer.complain(
            "delimiter", "'delimiter' must be one character, `tab`, `whitespace`, or `none` for a single column."
        )
    return delimiter


def _encoding(layer: Section) -> str | None:
    name = layer.get("encoding", str)
    try:
        "".encode(codecs.lookup(name or "utf-8").name)
    except LookupError:
        layer.complain("encoding", f"There is no encoding '{name}'.", "Use one of the names that Python has for them.")
    return name
