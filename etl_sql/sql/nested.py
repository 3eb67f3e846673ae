"""DuckDB's SQL for the parts of a nested value."""

from typing import NamedTuple

from etl_sql.core.type_names import fields_of, parts_of
from etl_sql.sql.quoting import literal


class Member(NamedTuple):
    name: str
    sql: str
    type: str


def members_of(value: str, type_name: str) -> list[Member]:
    """Returns the fields of a struct or a tuple, the members of a union, or a map's lists of keys and of values."""
    if type_name.startswith("MAP("):
        key_type, value_type = parts_of(type_name)
        return [
            Member("keys", f"map_keys({value})", f"{key_type}[]"),
            Member("values", f"map_values({value})", f"{value_type}[]"),
        ]
    if type_name.startswith("TUPLE("):
        return [Member("", f"struct_extract({value}, {at})", part) for at, part in enumerate(parts_of(type_name), 1)]
    extract = "union_extract" if type_name.startswith("UNION(") else "struct_extract"
    return [Member(name, f"{extract}({value}, {literal(name)})", part) for name, part in fields_of(type_name).items()]


def item_of(type_name: str) -> str:
    """Returns a name for a lambda over a list or a map. The types inside it are shorter, and so get other names."""
    return f"_etl_sql_item_{len(type_name)}"
