"""Reads a model's contract."""

from collections.abc import Sequence

from etl_sql.core.contracts import Contract
from etl_sql.project.yaml_file import Section


def read_contract(layers: Sequence[Section], entry: Section | None, materialized: str) -> Contract | None:
    """`entry` is the model's entry in a YAML file."""
    for layer in layers:
        if layer.section("contract").get("enforced", bool):
            layer.complain(
                "contract", "Contracts are not enforced here.", "Remove it, and state what must hold as tests."
            )
    return None
