"""What the connections of one command know together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from etl_sql.builder.candidates import Candidate
from etl_sql.builder.state import State
from etl_sql.core.nodes import Query
from etl_sql.project.loader import Project


@dataclass
class Tables:
    """The project's tables as a command has them so far."""

    project: Project
    state: State
    candidates: Mapping[str, Candidate]  # by node; it grows as the steps finish
    leftover_macros: Collection[str] = ()
    common_options: str = ""  # for the commands that messages suggest
    is_full_refresh: bool = False
    unfinished: set[str] = field(default_factory=set)  # the nodes that may yet get a candidate
    put_off: set[tuple[str, ...]] = field(default_factory=set)  # the tables that hooks are to write in the publish
    # What each template that asks the database has given, by the id of its query.
    renderings: dict[int, "Rendering"] = field(default_factory=dict)


class Rendering(NamedTuple):
    query: Query
    notes: Sequence[str] = ()
