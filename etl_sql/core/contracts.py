"""What a model's YAML promises about its columns."""

from typing import NamedTuple


class Contract(NamedTuple):
    columns: tuple[tuple[str, str], ...]  # each name, with its type as it was written
