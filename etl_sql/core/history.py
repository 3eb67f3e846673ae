"""How a table that keeps its rows takes in a batch."""

from typing import NamedTuple


class MetaColumns(NamedTuple):
    """The names of the columns that a snapshot with a `strategy` adds, in their order."""

    scd_id: str = "dbt_scd_id"
    updated_at: str = "dbt_updated_at"
    valid_from: str = "dbt_valid_from"
    valid_to: str = "dbt_valid_to"
    is_deleted: str = "dbt_is_deleted"  # only with `hard_deletes: new_record`


class Strategy(NamedTuple):
    """How a snapshot in dbt's form opens and closes versions."""

    name: str  # timestamp or check
    updated_at: str | None = None  # a column or SQL; without it, a version begins at the time of the run
    hard_deletes: str = "ignore"  # or invalidate, or new_record
    valid_to_current: str | None = None  # SQL for what an open version has in the place of NULL
    columns: MetaColumns = MetaColumns()

    @property
    def added_columns(self) -> tuple[str, ...]:
        return self.columns if self.hard_deletes == "new_record" else self.columns[:-1]


class History(NamedTuple):
    # One of dbt's four values, with dbt's meaning. With None, columns may be added or widened and nothing else.
    on_schema_change: str | None = None
    update_columns: tuple[str, ...] = ()  # the only ones that a merge changes in a stored row
    exclude_columns: tuple[str, ...] = ()  # or those that it leaves as they are
    allows_null_keys: bool = False  # A row with a NULL in its key is added, and replaces none.
    is_always_refreshed: bool = False  # Every run starts from nothing.
    check_cols: tuple[str, ...] = ()  # of a snapshot: those in which a change counts, if not all
    strategy: Strategy | None = None
