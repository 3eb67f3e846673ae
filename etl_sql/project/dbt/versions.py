"""The versions of a model, each of which is a model of its own."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from etl_sql.project.yaml_file import Section, as_text


def entries_of_versions(entry: Section, files: Collection[str]) -> Iterator[tuple[str, Section]]:
    """Gives the name of each version's file, and its entry with all that it takes from the model's."""
    name = entry.data["name"]
    versions = entry.sections("versions")
    numbers = [version.get("v", str, required=True) or "" for version in versions]
    latest = entry.get("latest_version", str) or max(numbers, key=_order, default="")
    shared = {key: value for key, value in entry.data.items() if key != "versions"}
    for number, version in zip(numbers, versions, strict=True):
        file = version.get("defined_in", str) or f"{name}_v{number}"
        own = {key: value for key, value in version.data.items() if key != "defined_in"}
        own["config"] = {**entry.section("config").data, **version.section("config").data}
        own["columns"] = _columns(entry, version)
        data = {**shared, **own, "v": number, "latest_version": latest}
        yield (name if file not in files and number == latest else file), entry.replacing(data)


def _order(version: str) -> tuple[float, str]:
    return (float(version) if version.replace(".", "", 1).isdigit() else 0, version)


def _columns(entry: Section, version: Section) -> list[Mapping[str, Any]]:
    listed = version.sections("columns")
    own = {column.data["name"]: column.data for column in listed if "name" in column}
    choice = next((column for column in listed if "name" not in column), None)
    include = choice.texts("include") if choice else ("all",)
    exclude = choice.texts("exclude") if choice else ()
    shared = {as_text(column.data.get("name")): column.data for column in entry.sections("columns")}
    is_all = include in (("all",), ("*",))
    kept = {name: data for name, data in shared.items() if (is_all or name in include) and name not in exclude}
    return list((kept | own).values())
