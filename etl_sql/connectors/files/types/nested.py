"""Nested types in which some parts are not known yet, because they have held only null, [] or {}."""

from collections.abc import Callable, Iterator, Mapping

from etl_sql.core.columns import Columns
from etl_sql.core.type_names import MOMENTS, NUMBERS, element_of, fields_of, kind_of
from etl_sql.sql.quoting import identifier

# These stand in the place of a type's name.
UNKNOWN, ANY_OBJECT = "<unknown>", "<object>"
_FAMILIES = (NUMBERS, MOMENTS, ("time",), ("boolean",))
_ANY_LIST = f"{UNKNOWN}[]"
_SETTLED = {UNKNOWN: "VARCHAR", ANY_OBJECT: "JSON", _ANY_LIST: "VARCHAR[]"}


def struct_of(fields: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{identifier(name)} {type_name}' for name, type_name in fields.items())})"


def settled(type_name: str) -> str:
    """Returns the type that a column gets while those parts are not known."""
    return _with_parts(type_name, type_name, lambda part, _: _SETTLED.get(part, part))


def filled(type_name: str, other: str) -> str:
    """Returns the type with what another one knows about its unknown parts."""

    def fill(part: str, theirs: str) -> str:
        if part == _ANY_LIST and _is_list(theirs):
            return theirs
        return theirs if part in _SETTLED and theirs not in _SETTLED else part

    return _with_parts(type_name, other, fill)


def with_json_of(type_name: str, other: str) -> str:
    """Returns the type with JSON wherever the other one has it."""
    if other == "JSON":
        return other
    if _is_list(type_name) and _is_list(other):
        return with_json_of(element_of(type_name), element_of(other)) + "[]"
    if not (_is_struct(type_name) and _is_struct(other)):
        return type_name
    others = Columns(fields_of(other))
    fields = fields_of(type_name).items()
    return struct_of({name: with_json_of(part, others.get(name, UNKNOWN)) for name, part in fields})


def with_objects_as_json(type_name: str) -> str:
    """Returns the type with JSON for each part that has held only {}."""
    return _with_parts(type_name, type_name, lambda part, _: "JSON" if part == ANY_OBJECT else part)


def changed_kinds(path: str, before: str, after: str) -> Iterator[tuple[str, str, str]]:
    """Finds each part that was a number, a date, an object or a list and now is not, with its old and new type."""
    if _is_list(before) and _is_list(after):
        yield from changed_kinds(path, element_of(before), element_of(after))
    elif _is_struct(before) and _is_struct(after):
        fields = Columns(fields_of(after))
        for name, type_name in fields_of(before).items():
            yield from changed_kinds(f"{path}.{name}", type_name, fields.get(name, UNKNOWN))
    elif family := next((family for family in _FAMILIES if kind_of(before) in family), None):
        if after != UNKNOWN and kind_of(after) not in family:
            yield path, before, after
    elif (_is_list(before) or _is_struct(before)) and before != _ANY_LIST and after not in ("JSON", UNKNOWN):
        yield path, before, after


def _with_parts(type_name: str, other: str, change: Callable[[str, str], str]) -> str:
    """Returns the type with each simple part changed. `change` also gets the part of `other` at the same place."""
    if UNKNOWN not in type_name and ANY_OBJECT not in type_name:
        return type_name
    if _is_list(type_name) and type_name != _ANY_LIST:
        return _with_parts(element_of(type_name), element_of(other) if _is_list(other) else UNKNOWN, change) + "[]"
    if _is_struct(type_name):
        others = Columns(fields_of(other) if _is_struct(other) else {})
        fields = fields_of(type_name).items()
        return struct_of({name: _with_parts(part, others.get(name, UNKNOWN), change) for name, part in fields})
    return change(type_name, other)


def _is_list(type_name: str) -> bool:
    return kind_of(type_name) == "list"


def _is_struct(type_name: str) -> bool:
    return type_name.startswith("STRUCT(") and not _is_list(type_name)


def with_fields_of(type_name: str, other: str) -> str:
    """Returns the type with the fields that only the other one has, at any depth."""
    if _is_list(type_name) and _is_list(other):
        return with_fields_of(element_of(type_name), element_of(other)) + "[]"
    if not (_is_struct(type_name) and _is_struct(other)):
        return type_name
    others = Columns(fields_of(other))
    own = Columns(
        (name, with_fields_of(part, others.get(name, UNKNOWN))) for name, part in fields_of(type_name).items()
    )
    return struct_of({name: own.get(name, part) for name, part in others.plus(own).items()})
