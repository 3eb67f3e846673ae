"""Reads `exports`."""

import re
from collections.abc import Iterator
from pathlib import Path

from etl_sql.core.columns import fold
from etl_sql.core.endpoints import (
    BucketDestination,
    DatabaseDestination,
    Destination,
    FileDestination,
    FolderDestination,
)
from etl_sql.core.errors import did_you_mean
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Export
from etl_sql.project.bucket_settings import BUCKET_URL, read_storage
from etl_sql.project.definitions.transfers import BUCKET, EXPORT
from etl_sql.project.discovery import full_path
from etl_sql.project.linker import Linker
from etl_sql.project.marks import is_template
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.transfers import DATABASE_URL, anchored, deferred, refuse_keys
from etl_sql.project.yaml_file import Section

_EXPORT_FILE = re.compile(r".*\.((csv|tsv|json|jsonl|ndjson)(\.gz)?|parquet|xlsx|duckdb)", re.IGNORECASE)
_DELIMITED_FILE = re.compile(r".*\.[ct]sv(\.gz)?", re.IGNORECASE)


def read_exports(settings: Settings, templates: Templates, linker: Linker) -> Iterator[Export]:
    targets = settings.targets
    taken: set[str] = set()
    for section in settings.file.sections("exports"):
        section.allow(EXPORT)
        model, wanted = section.get("model", str, required=True), section.texts("targets")
        section.get("to", str, required=True)
        for name in (name for name in wanted if name not in (targets or ["dev"])):
            section.complain("targets", f"There is no target '{name}'.", did_you_mean(name, targets))
        location = str(section.data.get("to"))
        is_one_table = _EXPORT_FILE.fullmatch(location) and not location.lower().endswith(".duckdb")
        varies = "target.name" in location or ("target.name" in str(section.data.get("table")) and not is_one_table)
        if len(targets) > 1 and not wanted and not varies:
            fix = "Add `targets: [prod]`, or put {{ target.name }} in its destination."
            section.complain(
                "to", "Every target would write this same export, so a dev build could overwrite production's.", fix
            )
        if model is None or fold(model) in linker.disabled or "to" not in section:
            continue
        if fold(model) not in linker.tables:
            fix = did_you_mean(model, [table.name for table in linker.tables.values()])
            section.complain("model", f"There is no model, seed or source named '{model}'.", fix)
            continue
        table = linker.tables[fold(model)].name
        if fold(model) in linker.directory.ephemeral:
            section.complain("model", f"'{model}' is ephemeral, so it has no table to export.", "Make it a view.")
        name = _free_name(section.get("name", str) or table, taken)
        taken.add(fold(name))
        if not wanted or settings.target.name in wanted:
            read = deferred(section, templates, lambda filled, table=table: _destination(filled, table, settings))  # type: ignore[misc]
            yield Export(
                name=name,
                place=section.place("to"),
                reads=(fold(model),),
                tags=section.texts("tags"),
                destination=read,
                position=len(taken),
                address=digest(location, section.data.get("table")),
                appends=templates.setting(section.data.get("mode"), section.place("mode")) == "append",
                columns=tuple(
                    (role, name)
                    for role in ("key", "value", "primary_key", "partition_by")
                    for name in section.texts(role)
                    if not is_template(name)
                ),
            )


def _free_name(stem: str, taken: set[str]) -> str:
    name = stem
    number = 1
    while fold(name) in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _destination(section: Section, model: str, settings: Settings) -> Destination:
    location, table = section.get("to", str) or "", section.get("table", str) or model
    settings.secrets.add_url(location)
    if DATABASE_URL.match(location):
        refuse_keys(section, ("key", "value", "formulas", "partition_by", *BUCKET), "a database")
        mode, key = section.choice("mode", EXPORT["mode"].choices) or "replace", section.texts("primary_key")
        if mode == "upsert" and not key:
            section.complain("mode", "An upsert needs a `primary_key`.")
        return DatabaseDestination(anchored(location, settings.root), table, mode, key)
    if not BUCKET_URL.match(location):
        refuse_keys(section, BUCKET, "a local file")
        return _files(section, location, full_path(settings.root, location, section.place("to")), table)
    if location.lower().endswith(".duckdb"):
        fix = "Export to a local .duckdb file, or as .parquet."
        section.complain("to", "A DuckDB file in a bucket cannot be locked, so its other tables could be lost.", fix)
    content = _files(section, location, Path(location.rstrip("/").rpartition("/")[2]), table)
    if isinstance(content, FolderDestination):
        location = location.rstrip("/")
    return BucketDestination(location, content, read_storage(location, "to", section, settings))


def _files(section: Section, location: str, path: Path, table: str) -> FileDestination | FolderDestination:
    partition_by = section.texts("partition_by")
    if "://" in location and not BUCKET_URL.match(location):
        fix = "Use a path, s3://, gs://, az://, sftp://, postgresql://, mysql:// or sqlite:///."
        section.complain("to", "This is not a kind of destination.", fix)
    elif partition_by and not location.lower().rstrip("/").endswith(".parquet"):
        section.complain("partition_by", "`partition_by` makes a folder of Parquet files.", "End `to` with .parquet.")
    elif not partition_by and not _EXPORT_FILE.fullmatch(location):
        fix = "Use .csv, .tsv, .json or .jsonl (each also .gz), .parquet, .xlsx, .duckdb, or a URL like sqlite:///a.db."
        section.complain("to", "This is not a kind of destination.", fix)
    if len(set(map(fold, partition_by))) < len(partition_by):
        section.complain("partition_by", "`partition_by` has one column twice.")
    section.choice("mode", ("replace",))
    refuse_keys(section, ("primary_key",), "a file")
    key_column, value_column = section.get("key", str), section.get("value", str)
    if (key_column or value_column) and not location.lower().endswith((".json", ".json.gz")):
        section.complain("key", "`key` and `value` make a JSON object, so they need a .json file.")
    elif value_column and not key_column:
        section.complain("value", "`value` needs a `key`.")
    if not _DELIMITED_FILE.fullmatch(location):
        refuse_keys(section, ("formulas",), "any file but a .csv or a .tsv")
    if partition_by:
        return FolderDestination(path, partition_by)
    return FileDestination(
        path, table, key_column, value_column, section.choice("formulas", EXPORT["formulas"].choices)
    )
