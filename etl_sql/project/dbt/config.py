"""The settings of a node that was written for dbt. Each takes effect, cannot change a row, or stops that node."""

import re
from collections.abc import Sequence
from typing import Any

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Place, did_you_mean
from etl_sql.core.nodes import FileOptions
from etl_sql.project.config import IGNORED_KEYS, MODEL_KEYS, last
from etl_sql.project.dbt.naming import database_of, relation_of
from etl_sql.project.definitions.tables import MODEL
from etl_sql.project.libraries import MATERIALIZATION
from etl_sql.project.marks import Scope
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section, as_text

# A dbt project's models are in the engine's own SQL, so none is translated.
_KEYS = (
    *(key for key in MODEL_KEYS if key != "translation"),
    "database",
    "target_database",
    "target_schema",
    "column_types",
    "delimiter",
)
# These are for other warehouses, for speed, or for dbt's other commands.
_NO_EFFECT_HERE = """
    auto_refresh automatic_clustering backup begin bind buckets cluster_by clustered_by compression copy_grants dist
    event_time file_format freshness hours_to_expiration kms_key_name labels liquid_clustered_by location_root
    on_configuration_change partition_by partition_expiration_days partitioned_by partitions query_tag quoting
    require_partition_filter secure snowflake_warehouse sort sort_type static_analysis table_format tblproperties
    tmp_relation_type transient unlogged
""".split()  # noqa: SIM905
# The macros by which a project can change how dbt writes each kind of table.
_INNER_MACROS = {
    "table": "create_table_as|get_create_table_as_sql",
    "view": "create_view_as|get_create_view_as_sql",
    "incremental": "create_table_as|get_incremental_(default|append|merge|delete_insert)_sql|get_.*merge_sql",
    "snapshot": "snapshot_(merge_sql|hash_arguments|get_time|staging_table|check_strategy|timestamp_strategy)",
    "seed": "load_csv_rows|create_csv_table",
}


def read_dbt_config(
    layers: Sequence[Section], scope: Scope, place: Place, settings: Settings, templates: Templates
) -> dict[str, Any]:
    """Returns fields of a Table."""
    _note_unknown(layers, templates)
    kind = scope.node["resource_type"]
    materialized = str(scope.config["materialized"])
    schema, alias = relation_of(scope, place, settings, templates)
    fields: dict[str, Any] = {"schema": schema, "alias": alias, "dialect": settings.target.engine}
    is_known = materialized in MODEL["materialized"].choices and (kind == "model") == (materialized != "snapshot")
    fields["materialized"] = materialized if is_known else "table"
    if not is_known and not materialized == kind == "seed":
        fix = "Use table, view, incremental or ephemeral, or leave this out with --exclude."
        fields["refusal"] = EtlError(f"The materialization '{materialized}' is not supported.", place, fix)
    elif macro := _inner_macro(materialized, settings, templates):
        cause = f"The project's {macro} changes how dbt builds a {materialized}, and that is not supported."
        fields["refusal"] = EtlError(cause, place, "Remove it, or leave this out with --exclude.")
    elif fold(database := database_of(scope, place, settings, templates)) not in (
        "",
        "none",
        fold(settings.target.catalog),
    ):
        cause = f"This is for the database '{database}', and models are built only in the target's."
        fields["refusal"] = EtlError(cause, place, "Remove its `database`, or leave it out with --exclude.")
    if kind == "seed":
        declared = (layer.section("column_types").data for layer in layers)
        types = {name: as_text(given).strip() for own in declared for name, given in own.items()}
        fields["options"] = FileOptions(column_types=types, delimiter=last(layers, "delimiter", str))
        fields |= {"is_dbt": True, "quote_columns": last(layers, "quote_columns", bool) is not False}
    return fields


def _inner_macro(materialized: str, settings: Settings, templates: Templates) -> str | None:
    pattern = rf"{MATERIALIZATION}{materialized}"
    if materialized in _INNER_MACROS:
        pattern += rf"|((default|{settings.target.engine})__)?({_INNER_MACROS[materialized]})"
    return next((name for name in templates.macro_names.get(settings.name, ()) if re.fullmatch(pattern, name)), None)


def _note_unknown(layers: Sequence[Section], templates: Templates) -> None:
    known = {*_KEYS, *IGNORED_KEYS, *_NO_EFFECT_HERE}
    for layer in layers:
        for key in layer:
            # A project's own setting is there to be read with config.get().
            quoted = (f"'{key}'", f'"{key}"')
            if key not in known and not any(
                word in layer.file.text or templates.libraries.mention(word) for word in quoted
            ):
                layer.problems.note(f"'{key}' has no effect here. {did_you_mean(key, known)}".strip(), layer.place(key))
