"""Reads the settings of incremental models and snapshots."""

from collections.abc import Sequence
from typing import Any

from etl_sql.core.errors import Place, Problems
from etl_sql.project.yaml_file import Section

HISTORY_KEYS = ("unique_key", "incremental_strategy", "on_schema_change", "full_refresh", "allow_empty")


def read_history(
    layers: Sequence[Section], materialized: str, is_dbt: bool, place: Place, problems: Problems
) -> dict[str, Any]:
    """Returns fields of a Table. Each layer overrides those before it."""
    config: dict[str, Any] = {}
    for layer in layers:
        layer.choice("on_schema_change", ("append_new_columns",))
        values = {
            "full_refresh": layer.get("full_refresh", bool),
            "allow_empty": layer.get("allow_empty", bool),
            "incremental_strategy": layer.choice("incremental_strategy", ("append", "merge", "delete+insert")),
            "unique_key": layer.texts("unique_key") or None,
        }
        config |= {key: value for key, value in values.items() if value is not None}
    strategy = config.pop("incremental_strategy", None)
    if materialized == "incremental":
        if strategy == "append":
            config.pop("unique_key", None)
        config["key_may_repeat"] = strategy == "delete+insert" and "unique_key" in config
    if materialized == "snapshot" and "unique_key" not in config:
        problems.add("A snapshot needs a `unique_key`.", place, "Name the column that identifies a row.")
    if "allow_empty" in config and materialized != "snapshot":
        problems.add("Only a snapshot has `allow_empty`.", place, "Remove it.")
    return config
