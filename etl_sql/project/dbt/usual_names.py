"""The schema and the name that dbt gives a table, if the project has no macro for that."""

from typing import Any


def usual_schema(target_schema: str, custom_schema_name: str | None) -> str:
    return target_schema if custom_schema_name is None else f"{target_schema}_{custom_schema_name.strip()}"


def usual_alias(custom_alias_name: str | None = None, node: Any = None) -> str:
    if custom_alias_name:
        return custom_alias_name.strip()
    if node.get("version") is None:
        return str(node["name"])
    return f"{node['name']}_v{str(node['version']).replace('.', '_')}"
