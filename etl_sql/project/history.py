"""Reads the settings of incremental models and snapshots."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from etl_sql.core.errors import EtlError, Place, Problems, did_you_mean
from etl_sql.core.history import History, MetaColumns, Strategy
from etl_sql.core.type_names import arguments_of
from etl_sql.project.definitions.tables import HISTORY, MERGE, SNAPSHOT, SNAPSHOT_STRATEGY
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import unquoted

# These are dbt's. A model that they would have an effect on is refused.
_PREDICATE_KEYS = ("incremental_predicates", "predicates")
_DUCKDB_MERGE_KEYS = (
    "merge_clauses",
    "merge_insert_condition",
    "merge_on_using_columns",
    "merge_update_condition",
    "merge_update_set_expressions",
)
# These change no row, except under the strategy `microbatch`, which is refused.
_INERT_KEYS = ("batch_size", "begin", "concurrent_batches", "event_time", "lookback", "merge_returning_columns")
UNSUPPORTED_KEYS = (*_PREDICATE_KEYS, *_DUCKDB_MERGE_KEYS, *_INERT_KEYS)
_INCREMENTAL_STRATEGIES = HISTORY["incremental_strategy"].choices
_SCHEMA_CHANGES = HISTORY["on_schema_change"].choices


class _Unsupported(EtlError):
    """A setting that stops its own node, and no other."""


class _Settings:
    """Finds the layer that has the last word on each setting."""

    def __init__(self, layers: Sequence[Section], is_dbt: bool, place: Place, problems: Problems) -> None:
        self.is_dbt = is_dbt
        self.place = place
        self.problems = problems
        # In dbt, a null takes back what an earlier layer has set.
        latest = {key: layer for layer in layers for key in layer if is_dbt or key in layer}
        self._layers = {key: layer for key, layer in latest.items() if key in layer}

    def __contains__(self, key: str) -> bool:
        return key in self._layers

    def raw(self, key: str) -> Any:
        return self._layers[key].data[key] if key in self else None

    def text(self, key: str) -> str | None:
        return self._layers[key].get(key, str) if key in self else None

    def flag(self, key: str) -> bool | None:
        return self._layers[key].get(key, bool) if key in self else None

    def choice(self, key: str, choices: Sequence[str]) -> str | None:
        return self._layers[key].choice(key, choices) if key in self else None

    def section(self, key: str) -> Section:
        return self._layers[key].section(key)

    def texts(self, key: str) -> tuple[str, ...]:
        return self._layers[key].texts(key) if key in self else ()

    def columns(self, key: str) -> tuple[str, ...]:
        return tuple(map(unquoted, self.texts(key)))

    def complain(self, key: str, cause: str, fix: str) -> None:
        self.problems.add(cause, self._place_of(key), fix)

    def unsupported(self, key: str, cause: str, fix: str) -> _Unsupported:
        return _Unsupported(cause, self._place_of(key), fix)

    def forbid(self, keys: Iterable[str], owner: str) -> None:
        """Reports settings that only `owner` has. A dbt project may set them for whole folders, to no effect."""
        for key in keys:
            if key in self and not self.is_dbt:
                self.problems.add(f"Only {owner} has `{key}`.", self.place, "Remove it.")

    def _place_of(self, key: str) -> Place:
        return self._layers[key].place(key) if key in self else self.place


def read_history(
    layers: Sequence[Section], materialized: str, is_dbt: bool, place: Place, problems: Problems
) -> dict[str, Any]:
    """Returns fields of a Table. Each layer overrides those before it."""
    settings = _Settings(layers, is_dbt, place, problems)
    fields: dict[str, Any] = {}
    if (full_refresh := settings.flag("full_refresh")) is not None:
        fields["full_refresh"] = full_refresh
    if materialized != "snapshot":
        settings.forbid(SNAPSHOT, "a snapshot")
    if materialized != "incremental" and not is_dbt:  # A slip is reported even where the setting does nothing.
        settings.choice("incremental_strategy", _INCREMENTAL_STRATEGIES)
        settings.choice("on_schema_change", ("append_new_columns",) if materialized == "snapshot" else _SCHEMA_CHANGES)
    try:
        if materialized == "incremental":
            fields |= _incremental(settings)
        elif materialized == "snapshot":
            fields |= _snapshot(settings)
    except _Unsupported as refusal:
        fields["refusal"] = refusal
    return fields


def _incremental(settings: _Settings) -> dict[str, Any]:
    strategy = _incremental_strategy(settings)
    key = () if strategy == "append" else tuple(part for text in settings.texts("unique_key") for part in _parts(text))
    _refuse_conditions(settings, strategy, has_key=bool(key))
    history = History(
        on_schema_change=_on_schema_change(settings),
        allows_null_keys=settings.is_dbt,
        is_always_refreshed=settings.is_dbt and settings.flag("full_refresh") is True,
    )
    if strategy == "merge" and key:
        updated, excluded = map(settings.columns, MERGE)
        if updated and excluded:
            cause = "A model cannot have both `merge_update_columns` and `merge_exclude_columns`."
            raise settings.unsupported("merge_exclude_columns", cause, "Remove one of them.")
        history = history._replace(update_columns=updated, exclude_columns=excluded)
    else:
        settings.forbid(MERGE, "a `merge` with a `unique_key`")
    return {"unique_key": key, "key_may_repeat": strategy == "delete+insert" and bool(key), "history": history}


def _incremental_strategy(settings: _Settings) -> str:
    written = settings.text("incremental_strategy")
    if not written:
        return "delete+insert" if settings.is_dbt else "merge"
    if written.lower() not in _INCREMENTAL_STRATEGIES:
        fix = did_you_mean(written, _INCREMENTAL_STRATEGIES, "Use append, merge or delete+insert.")
        if written == "microbatch":
            fix = "Use delete+insert with the day or the hour as its `unique_key`, and filter in is_incremental()."
        cause = f"The incremental_strategy '{written}' is not supported."
        raise settings.unsupported("incremental_strategy", cause, fix)
    return "delete+insert" if written.lower() == "default" else written.lower()


def _refuse_conditions(settings: _Settings, strategy: str, has_key: bool) -> None:
    """Refuses the settings by which dbt would replace other rows than those of the batch's keys."""
    keys = [*_PREDICATE_KEYS] if has_key else []
    if strategy == "merge":
        keys += _DUCKDB_MERGE_KEYS
    for key in keys:
        if settings.raw(key):
            fix = "Remove it if it only saves time. Otherwise, have the model select just the rows to be stored."
            raise settings.unsupported(key, f"The setting `{key}` is not supported.", fix)


def _on_schema_change(settings: _Settings) -> str | None:
    if not settings.is_dbt:
        # Here `append_new_columns` is a name for the default, which also stops at a column that has gone.
        chosen = settings.choice("on_schema_change", _SCHEMA_CHANGES)
        return None if chosen == "append_new_columns" else chosen
    chosen = settings.text("on_schema_change") or "ignore"
    if chosen not in _SCHEMA_CHANGES:
        fix = did_you_mean(chosen, _SCHEMA_CHANGES, f"Use {' or '.join(_SCHEMA_CHANGES)}.")
        raise settings.unsupported("on_schema_change", f"'on_schema_change' cannot be '{chosen}'.", fix)
    return chosen


def _parts(key: str) -> list[str]:
    """Splits a key such as `day, coalesce(shop, 0)` at its outermost commas."""
    is_list = "," in key and not re.search(r"[\[{]", key)
    return [unquoted(part) for part in (arguments_of(f"({key})") if is_list else [key]) if part]


def _snapshot(settings: _Settings) -> dict[str, Any]:
    key = tuple(part for text in settings.texts("unique_key") for part in _parts(text))
    if not key:
        settings.complain("unique_key", "A snapshot needs a `unique_key`.", "Name the column that identifies a row.")
    check_cols = () if settings.raw("check_cols") == "all" else settings.columns("check_cols")
    history = History(check_cols=check_cols)
    if "strategy" in settings:
        history = history._replace(on_schema_change="append_new_columns", strategy=_strategy(settings))
    elif settings.is_dbt:
        settings.complain("strategy", "A snapshot needs a `strategy`.", "Set it to timestamp or check.")
    else:
        settings.forbid(SNAPSHOT_STRATEGY, "a snapshot with a `strategy`")
    allow_empty = settings.flag("allow_empty")
    return {
        "unique_key": key,
        "allow_empty": settings.is_dbt if allow_empty is None else allow_empty,
        "history": history,
    }


def _strategy(settings: _Settings) -> Strategy:
    name = settings.text("strategy") or "check"
    updated_at = settings.text("updated_at")
    if name not in SNAPSHOT["strategy"].choices:
        fix = did_you_mean(name, SNAPSHOT["strategy"].choices, "Use timestamp or check.")
        raise settings.unsupported("strategy", f"The snapshot strategy '{name}' is not supported.", fix)
    if name == "check" and not settings.raw("check_cols"):
        settings.complain("strategy", "The strategy `check` needs `check_cols`.", "List the columns, or say 'all'.")
    if name == "timestamp" and not updated_at:
        fix = "Name the column that tells when a row last changed."
        settings.complain("strategy", "The strategy `timestamp` needs `updated_at`.", fix)
    if name == "timestamp" and settings.raw("check_cols"):
        fix = "Remove it, or use the strategy `check`."
        settings.complain("check_cols", "The strategy `timestamp` has no `check_cols`.", fix)
    return Strategy(
        name,
        unquoted(updated_at) if updated_at else None,
        _hard_deletes(settings),
        settings.text("dbt_valid_to_current") or None,
        _meta_columns(settings),
    )


def _hard_deletes(settings: _Settings) -> str:
    if "hard_deletes" in settings and "invalidate_hard_deletes" in settings:
        cause = "A snapshot cannot have both `hard_deletes` and `invalidate_hard_deletes`."
        raise settings.unsupported("invalidate_hard_deletes", cause, "Keep only `hard_deletes`.")
    if settings.flag("invalidate_hard_deletes"):
        return "invalidate"
    return settings.choice("hard_deletes", SNAPSHOT["hard_deletes"].choices) or "ignore"


def _meta_columns(settings: _Settings) -> MetaColumns:
    usual = MetaColumns()
    if "snapshot_meta_column_names" not in settings:
        return usual
    section = settings.section("snapshot_meta_column_names").allow(usual)
    names = MetaColumns(*(unquoted(section.get(name, str) or name) for name in usual))
    if len({name.lower() for name in names}) < len(names):
        cause = "Two of the `snapshot_meta_column_names` are the same."
        settings.complain("snapshot_meta_column_names", cause, "Give each column a name of its own.")
    return names
