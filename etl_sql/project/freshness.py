"""Reads how old a source's newest row may be, with dbt's settings."""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from etl_sql.core.errors import Place
from etl_sql.project.definitions.tables import AGE, AGE_LIMITS
from etl_sql.project.marks import Scope
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

_LIMITS = ("warn_after", "error_after")
_MOST_DAYS = 100_000


class Limits(NamedTuple):
    warn_after: datetime.timedelta | None
    error_after: datetime.timedelta | None
    filter: str | None  # SQL for the rows to look at
    field: str | None  # a column or SQL
    query: str | None  # in the place of those two
    place: Place


def read_freshness(layers: Sequence[Section], scope: Scope, templates: Templates) -> Limits | None:
    """Each setting comes from the last layer that names it. Null takes one away, or switches the check off."""
    holders: dict[str, Section] = {}
    origin = None  # the layer that says where the time is
    for layer in layers:
        if "freshness" in layer:
            section = templates.section(layer.section("freshness"), ("filter",), scope=scope).allow(AGE_LIMITS)
            holders |= dict.fromkeys(section, section)
        elif "freshness" in layer.data:
            holders = {}
        if "loaded_at_field" in layer.data or "loaded_at_query" in layer.data:
            origin = layer
    warn_after, error_after = (_length(holders[key].section(key)) if key in holders else None for key in _LIMITS)
    if warn_after is None and error_after is None:
        return None
    if origin and "loaded_at_field" in origin and "loaded_at_query" in origin:
        origin.complain("loaded_at_query", "Set `loaded_at_field` or `loaded_at_query`, and not both.")
    return Limits(
        warn_after,
        error_after,
        holders["filter"].get("filter", str) if "filter" in holders else None,
        origin.get("loaded_at_field", str) if origin else None,
        origin.get("loaded_at_query", str) if origin else None,
        origin.place("loaded_at_field") if origin else next(iter(holders.values())).place(),
    )


def _length(section: Section) -> datetime.timedelta | None:
    if not any(key in section for key in section):
        return None
    section.allow(AGE)
    if str(section.data.get("count")).isascii() and str(section.data.get("count")).isdigit():  # as a template gives it
        section = section.replacing({**section.data, "count": int(section.data["count"])})
    count = section.get("count", int, required=True)
    period = section.get("period", str, required=True) and section.choice("period", AGE["period"].choices)
    if count is not None and not 0 <= count <= _MOST_DAYS * 1440:
        section.complain("count", f"'count' must be from 0 to {_MOST_DAYS * 1440:,}.")
    elif count is not None and period:
        return datetime.timedelta(**{f"{period}s": count})
    return None
