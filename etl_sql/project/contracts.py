"""Reads a model's contract."""

from collections.abc import Iterator, Sequence

from etl_sql.core.contracts import Constraint, Contract, PromisedColumn
from etl_sql.core.errors import EtlError
from etl_sql.project.definitions.tables import CONTRACT
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import unquoted

_TYPES = ("not_null", "unique", "primary_key", "check", "foreign_key", "custom")
_CONSTRAINT_KEYS = ("type", "name", "expression", "columns", "to", "to_columns")
# These are dbt's, and change no row.
_IGNORED_ON_CONSTRAINTS = ("warn_unenforced", "warn_unsupported")
_INSTEAD = {
    "foreign_key": "State it as a `relationships` test, which also keeps a failing table from being published.",
    "custom": "State it as a `check` constraint or as a test.",
}


def read_contract(layers: Sequence[Section], entry: Section | None, materialized: str) -> Contract | None:
    """Returns the contract, if one is enforced. `entry` is the model's entry in a YAML file."""
    enforcing = None
    has_aliases = True
    for layer in (layer for layer in layers if "contract" in layer):
        section = layer.section("contract").allow(CONTRACT)
        if (is_enforced := section.get("enforced", bool)) is not None:
            enforcing = layer if is_enforced else None
        if (alias_types := section.get("alias_types", bool)) is not None:
            has_aliases = alias_types
    if enforcing is None or materialized == "ephemeral":
        return None
    if entry is None or not entry.sections("columns"):
        fix = "List every column under the model's `columns` in a YAML file, each with its `data_type`."
        return Contract((), refusal=EtlError("This contract has no columns.", enforcing.place("contract"), fix))
    is_view = materialized == "view"
    try:
        columns = tuple(_column(column, has_aliases) for column in entry.sections("columns"))
        return Contract(columns, tuple(_constraints(entry, is_view)), is_view)
    except EtlError as refusal:
        return Contract((), refusal=refusal)


def _column(column: Section, has_aliases: bool) -> PromisedColumn:
    written = column.get("name", str) or ""
    data_type = column.get("data_type", str)
    if not data_type:
        cause = f"The column '{written}' has no `data_type`, which its model's contract needs."
        raise EtlError(cause, column.place("name"), "Add one.")
    if has_aliases and data_type.lower() == "string":
        data_type = "text"
    name = unquoted(written)
    return PromisedColumn(name, data_type, bool(column.get("quote", bool)) or name != written)


def _constraints(entry: Section, is_view: bool) -> Iterator[Constraint]:
    found: list[tuple[Section, tuple[str, ...]]] = [
        (section, (column.get("name", str) or "",))
        for column in entry.sections("columns")
        for section in column.sections("constraints")
    ]
    found += [(section, section.texts("columns")) for section in entry.sections("constraints")]
    for section, columns in found:
        section.allow(_CONSTRAINT_KEYS, _IGNORED_ON_CONSTRAINTS)
        if section.get("type", str, required=True) and (kind := section.choice("type", _TYPES)):
            expression = section.get("expression", str) or ""
            constraint = Constraint(kind, tuple(map(unquoted, columns)), expression, section.get("name", str))
            if not is_view:
                _require_verifiable(constraint, section)
            yield constraint


def _require_verifiable(constraint: Constraint, section: Section) -> None:
    kind = constraint.type
    place = section.place("type")
    if kind in _INSTEAD:
        raise EtlError(f"A `{kind}` constraint is not supported.", place, _INSTEAD[kind])
    if kind == "check":
        if not constraint.expression:
            raise EtlError("A `check` constraint needs an `expression`.", place, "Add one, such as: amount > 0")
    elif constraint.expression:
        raise EtlError(f"An `expression` on a `{kind}` constraint is not supported.", place, "Remove it.")
    elif not constraint.columns:
        raise EtlError(f"A model's `{kind}` constraint needs `columns`.", place, "List them.")
