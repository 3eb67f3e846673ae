"""The key by which a batch's rows replace stored ones. Each part of it is a column, or in a model any SQL."""

from etl_sql.builder.data_tests import LARGE_ROWS
from etl_sql.builder.explaining import column_named, failure_of
from etl_sql.builder.expressions import checked_sql, is_name
from etl_sql.builder.jobs import Job
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.errors import counted
from etl_sql.core.nodes import Model
from etl_sql.sql.merging import key_columns


def require_key_columns(job: Job, rows: RowSet) -> None:
    for part in job.node.unique_key:
        if is_name(part) or not isinstance(job.node, Model):
            column_named(job.node, part, rows.columns, "unique_key")


class Key:
    def __init__(self, job: Job, batch: RowSet) -> None:
        """Stops if the key names a column that the batch does not have."""
        self._job = job
        require_key_columns(job, batch)
        named = key_columns(job.node.unique_key, batch.columns)
        self.names = tuple(named)  # of its columns in the rows that `added_to` gives
        self.expressions = {name: part for name, part in named.items() if name not in batch.columns}
        self.plain_columns = tuple(name for name in named if name not in self.expressions)

    def __str__(self) -> str:
        return f"unique_key ({', '.join(self._job.node.unique_key)})"

    def added_to(self, rows: RowSet) -> RowSet:
        """Returns the rows with a column for each expression in the key."""
        values = {name: checked_sql(self._job, rows, sql, "unique_key") for name, sql in self.expressions.items()}
        return rows.with_computed(values)

    def require_sound(self, rows: RowSet, what: str = "the new rows") -> None:
        """Stops if the key does not tell the rows apart. `what` names them."""
        node = self._job.node
        may_be_null = node.history.allows_null_keys
        if not self.names or (may_be_null and node.key_may_repeat):
            return
        rows = self.added_to(rows)
        if self._is_surely_sound(rows):
            return
        if may_be_null:
            unsound = rows.keyed(self.names).repeated_keys(self.names)
            fault = "repeated"
        else:
            unsound = rows.unsound_keys(self.names, node.key_may_repeat)
            fault = "NULL" if node.key_may_repeat else "NULL or repeated"
        if count := unsound.count():
            raise failure_of(node, f"The {self} is {fault} in {what}: {counted(count, 'value')}.", unsound.sample())

    def _is_surely_sound(self, rows: RowSet) -> bool:
        """Tells whether the engine can prove a key of one column sound without counting each value."""
        engine = self._job.engine
        if len(self.names) > 1 or (self._job.step.rows or 0) < LARGE_ROWS:
            return False
        has_nulls = not rows.where(f"{rows.quoted(self.names[0])} IS NULL").is_empty()
        return not has_nulls and engine.is_surely_unique(f"({rows.sql})", self.names[0])
