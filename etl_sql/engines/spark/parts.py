"""The text of a view that is one of our tables: a union of parts, each of which reads one version."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from etl_sql.core.queries import Relation
from etl_sql.engines.spark.sql import spelled
from etl_sql.sql.quoting import identifier

VERSION = "_etl_sql_v_"  # how a version's name starts
LONGEST_TEXT = 30_000  # A Hive metastore on Derby, as in target/spark, holds 32,700 characters of a view.
_UNION = " UNION ALL "
_NAME = r"`(?:[^`]|``)*+`"
_TEXT = r"'(?:[^'\\]|\\.)*+'"
_SQL = rf"(?:{_NAME}|{_TEXT}|[^`'\n])+?"
_PART = re.compile(
    rf"SELECT (?P<columns>\*|{_NAME}(?:, {_NAME})*)(?:, (?P<added>if\(regexp_extract\(_metadata{_SQL}))?"
    rf" FROM `(?P<schema>\w+)`\.`(?P<name>{VERSION}[0-9a-f]{{32}})`"
    rf"(?: WHERE (?P<condition>{_SQL}))?(?P<more>{_UNION}|$)",
    re.MULTILINE,
)


class Part(NamedTuple):
    """Rows of a version. Its texts are in Spark's SQL."""

    version: Relation
    columns: str = "*"  # They are listed if it is partitioned, since Spark moves the partition columns to the end.
    condition: str = ""
    added: str = ""  # the columns that files which are read in place have in the names of their folders

    @property
    def is_partitioned(self) -> bool:
        return self.columns != "*"

    @property
    def sql(self) -> str:
        columns = f"{self.columns}, {self.added}" if self.added else self.columns
        select = f"SELECT {columns} FROM {spelled(identifier(*self.version))}"
        return f"{select} WHERE {self.condition}" if self.condition else select


def reading(parts: Iterable[Part]) -> str:
    """Returns the view's text, in Spark's SQL."""
    return _UNION.join(part.sql for part in parts)


def parts_in(text: str) -> tuple[Part, ...]:
    """Returns the parts of a view, or none if it is not one of our tables. Other lines may follow its text."""
    parts = []
    at = 0
    while found := _PART.match(text, at):
        version = Relation(found["schema"], found["name"])
        parts.append(Part(version, found["columns"], found["condition"] or "", found["added"] or ""))
        if not found["more"]:
            return tuple(parts)
        at = found.end()
    return ()
