"""Reads DuckDB's names for types, such as `DECIMAL(18,2)` and `STRUCT(a INTEGER)[]`."""

import re
from collections.abc import Mapping

NUMBERS = ("integer", "decimal", "float")
MOMENTS = ("date", "timestamp", "timestamptz")
# Two values of these kinds are equal only if they are the same value.
SAME_IF_EQUAL = (*NUMBERS, *MOMENTS, "boolean", "time", "blob")
_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
# Each family, and the names of its types up to any bracket.
_FAMILIES = {
    "json": ("STRUCT", "MAP", "UNION", "TUPLE", "VARIANT", "JSON"),
    "integer": (*_INTEGERS, *(f"U{name}" for name in _INTEGERS), "BIGNUM"),
    "decimal": ("DECIMAL",),
    "float": ("FLOAT", "DOUBLE"),
    "timestamptz": ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ", "TIMESTAMPTZ_NS"),
    "timestamp": ("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"),
    "time": ("TIME", "TIME_NS"),
    "date": ("DATE",),
    "interval": ("INTERVAL",),
    "boolean": ("BOOLEAN",),
    "blob": ("BLOB",),
}
_KINDS = {name: kind for kind, names in _FAMILIES.items() for name in names}
_QUOTED_OR_CHARACTER = r'"(?:[^"]|"")*"|\'(?:[^\']|\'\')*\'|.'


def kind_of(type_name: str) -> str:
    """Returns the family of a type, such as `integer` or `list`. Any type that has none is `text`."""
    if type_name.endswith("]"):
        return "list"
    return _KINDS.get(type_name.partition("(")[0].upper(), "text")


def is_numeric(type_name: str) -> bool:
    return kind_of(type_name) in NUMBERS


def is_nested(type_name: str) -> bool:
    return kind_of(type_name) in ("list", "json") and type_name != "JSON"


def element_of(type_name: str) -> str:
    """Returns the type of a list's elements."""
    return type_name[: type_name.rindex("[")]


def arguments_of(type_name: str) -> list[str]:
    """Returns what stands between a type's brackets, split at the outermost commas."""
    arguments = [""]
    depth = 0
    for token in re.findall(_QUOTED_OR_CHARACTER, type_name[type_name.index("(") + 1 : -1], re.DOTALL):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return [argument.strip() for argument in arguments]


def fields_of(type_name: str) -> dict[str, str]:
    """Returns the names and types of a struct's fields."""
    fields = {}
    for argument in arguments_of(type_name):
        _, name, field_type = re.split(r'^("(?:[^"]|"")*"|\S+)', argument)
        if name.startswith('"'):
            name = name[1:-1].replace('""', '"')
        fields[name] = field_type.strip()
    return fields


def parts_of(type_name: str) -> list[str]:
    """Returns the types that stand directly inside a type. One that is not nested has none."""
    if type_name.endswith("]"):
        return [element_of(type_name)]
    if type_name.startswith(("STRUCT(", "UNION(")):
        return list(fields_of(type_name).values())
    return arguments_of(type_name) if type_name.startswith(("MAP(", "TUPLE(")) else []


def leaves_of(type_name: str) -> list[str]:
    """Returns the types at any depth of a type that are not nested themselves."""
    parts = parts_of(type_name)
    return [leaf for part in parts for leaf in leaves_of(part)] if parts else [type_name]


def with_leaves(type_name: str, replacements: Mapping[str, str]) -> str:
    """Returns the type with some of its leaves replaced."""
    parts = parts_of(type_name)
    if not parts:
        return replacements.get(type_name, type_name)
    if type_name.endswith("]"):
        return with_leaves(parts[0], replacements) + type_name.removeprefix(parts[0])
    arguments = (
        argument.removesuffix(part) + with_leaves(part, replacements)
        for argument, part in zip(arguments_of(type_name), parts, strict=True)
    )
    return f"{type_name.partition('(')[0]}({', '.join(arguments)})"


def digits_of(type_name: str) -> tuple[int, int]:
    """Returns a decimal's precision and scale."""
    precision, scale = arguments_of(type_name)
    return int(precision), int(scale)


def scale_of(type_name: str) -> int:
    """Returns how many digits an integer or a decimal has after the point."""
    return digits_of(type_name)[1] if kind_of(type_name) == "decimal" else 0
