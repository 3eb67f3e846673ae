"""The versions of a snapshot's rows: what each form of snapshot has to give, and the form with `valid_from`."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Sequence

from etl_sql.builder.evolution import next_columns
from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.keys import Key
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.nodes import VALID_FROM, VALID_TO
from etl_sql.sql.quoting import literal

_STAMPS = (VALID_FROM, VALID_TO)


class Versions(ABC):
    is_open: str  # the condition that a row is its key's current version

    @abstractmethod
    def first(self) -> RowSet:
        """Returns the batch with each row as an open version."""

    @abstractmethod
    def changes(self, rejected_keys: RowSet | None) -> RowSet:
        """Returns the stored versions that end, closed, and those that begin, in the table's next columns."""


class OwnVersions(Versions):
    """Those of a snapshot with no `strategy`."""

    is_open = f"{VALID_TO} IS NULL"

    def __init__(self, job: Job, key: Key, batch: RowSet) -> None:
        self._job = job
        self._key = key
        self._batch = batch
        self._checked = checked_columns(job, batch)

    def first(self) -> RowSet:
        return _opened(self._batch, self._now(None))

    def changes(self, rejected_keys: RowSet | None) -> RowSet:
        job = self._job
        key = self._key.names
        stored = job.stored()
        columns = next_columns(job, stored, self._batch, own=_STAMPS)
        current = stored.as_columns(columns).where(self.is_open)
        self._key.require_sound(current, "the versions that are open")
        current = self._key.added_to(current)
        rows = self._key.added_to(self._batch.as_columns(columns))
        ending = without_undecided(current.without_twins_in(rows, key, self._checked), rows, rejected_keys, key)
        require_rows(job, ending)
        beginning = rows.without_twins_in(current, key, self._checked)
        (latest,) = stored.aggregate(job.engine.cast(f"max(coalesce({VALID_TO}, {VALID_FROM}))", "TIMESTAMP"))
        now = self._now(latest)
        return ending.only(columns).with_values({VALID_TO: now}, {}).union(_opened(beginning, now))

    def _now(self, latest: datetime.datetime | None) -> str:
        """Returns SQL for the time in UTC. It is after every earlier version, even if the clock has been set back."""
        now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
        if latest:
            now = max(now, latest + datetime.timedelta(microseconds=1))
        return self._job.engine.cast(literal(now), "TIMESTAMP")


def _opened(rows: RowSet, now: str) -> RowSet:
    never = rows.engine.cast("NULL", "TIMESTAMP")
    return rows.with_values({VALID_FROM: now, VALID_TO: never}, dict.fromkeys(_STAMPS, "TIMESTAMP"))


def checked_columns(job: Job, batch: RowSet) -> list[str]:
    """Returns the columns in which a change opens a version."""
    node = job.node
    names = node.history.check_cols or batch.columns
    return [column_named(node, name, batch.columns, "check_cols entry") for name in names]


def without_undecided(ending: RowSet, rows: RowSet, rejected_keys: RowSet | None, key: Sequence[str]) -> RowSet:
    """Returns the versions that end, less those of the keys whose new row was rejected, and so has not gone."""
    if not rejected_keys:
        return ending
    undecided = rejected_keys.as_columns(ending.columns.only(key)).with_keys_not_in(rows, key)
    return ending.with_keys_not_in(undecided, key)


def require_rows(job: Job, ending: RowSet) -> None:
    """Stops if versions would end only because the input is empty."""
    if not job.step.rows and not job.node.allow_empty and (count := ending.count()):
        cause = f"The input has no rows that pass, which would close every key ({count:,}) of the snapshot."
        raise failure_of(job.node, cause, "If that can be right, add to the model's config(): allow_empty=true")
