"""What the commands that do not build add to a result."""

from dataclasses import dataclass, field
from typing import Any

from etl_sql.builder.results import Result


@dataclass
class Added(Result):
    """What `add` did, with how the file will load, or what it found in a database."""

    file: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # name and type
    entry: str = ""  # for a database: the YAML to put in project.yml
    tables: list[dict[str, Any]] = field(default_factory=list)  # each with its key, its cursor, and why it is left out


@dataclass
class History(Result):
    """What `history` found. Its steps are those of the one run that was asked for."""

    runs: list[dict[str, Any]] = field(default_factory=list)  # the latest first


@dataclass
class Compiled(Result):
    """What `compile` wrote."""

    files: dict[str, str] = field(default_factory=dict)  # each step's name, and its file's path in the project
    sql: str | None = None  # if the selection was one model or test


@dataclass
class Freshness(Result):
    """What `freshness` found. Each source also has a step, which has `passed`, `warned` or `failed`."""

    sources: list[dict[str, Any]] = field(default_factory=list)
