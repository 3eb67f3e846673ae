"""Rows in an engine, and the few operations on them from which every merge is made. Each builds standard SQL."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etl_sql.core.columns import Columns
from etl_sql.core.errors import SqlError
from etl_sql.core.grid import grid
from etl_sql.core.queries import Relation
from etl_sql.core.type_names import digits_of, kind_of, leaves_of
from etl_sql.engines.base import Engine
from etl_sql.engines.local import rows_of
from etl_sql.sql import merging
from etl_sql.sql.quoting import identifier

_SAMPLE_ROWS, _SAMPLE_WIDTH = 5, 40
_MOST_DIGITS = 38  # of a decimal


class RowSet:
    """A query and its columns. Two rows are *twins* if their values are exactly alike, with NULL like NULL."""

    def __init__(self, engine: Engine, sql: str, columns: Columns) -> None:
        self.engine = engine
        self.sql = sql
        self.columns = columns

    @classmethod
    def of(cls, engine: Engine, relation: Relation) -> "RowSet":
        return cls.named(engine, engine.name(relation))

    @classmethod
    def named(cls, engine: Engine, name: str) -> "RowSet":
        """`name` is SQL that names a table."""
        sql = f"SELECT * FROM {name}"
        return cls(engine, sql, engine.columns(sql))

    def count(self) -> int:
        return int(self.aggregate("count(*)")[0])

    def is_empty(self) -> bool:
        return not self.engine.execute(f"SELECT 1 FROM ({self.sql}) AS found LIMIT 1")

    def aggregate(self, *values: str) -> tuple[Any, ...]:
        return self.engine.execute(f"SELECT {', '.join(values)} FROM ({self.sql}) AS found")[0]

    def has_values(self, column: str) -> bool:
        return not self.where(f"{self.quoted(column)} IS NOT NULL").is_empty()

    def quoted(self, *columns: str) -> str:
        """Returns SQL that lists the columns."""
        return ", ".join(identifier(self.columns.real_name(column)) for column in columns)

    def sample(self) -> str:
        return sample_of(self.engine, self.sql)

    def save(self, relation: Relation) -> "Saved":
        """Writes the rows to a table, which they may be read from."""
        count = self.engine.create_table(relation, self.sql)
        return Saved(RowSet(self.engine, f"SELECT * FROM {self.engine.name(relation)}", self.columns), count)

    def where(self, condition: str) -> "RowSet":
        return self._from(f"SELECT * FROM ({self.sql}) AS one WHERE {condition}")

    def only(self, names: Iterable[str]) -> "RowSet":
        return self.as_columns(self.columns.only(names))

    def as_columns(self, columns: Columns) -> "RowSet":
        """Returns the rows with exactly these columns and types. Those that they lack are NULL."""
        if columns.is_exactly(self.columns):
            return self
        sql = merging.as_columns(f"({self.sql}) AS one", self.columns, columns, self.engine.cast)
        return RowSet(self.engine, sql, columns)

    def with_values(self, values: Mapping[str, str], types: Mapping[str, str]) -> "RowSet":
        """Returns the rows with these columns set to SQL's values. `types` has the types of any new columns."""
        columns = self.columns.plus(types)
        replacing = Columns(values)
        listed = ", ".join(f"{replacing.get(name, identifier(name))} AS {identifier(name)}" for name in columns)
        return RowSet(self.engine, f"SELECT {listed} FROM ({self.sql}) AS one", columns)

    def with_computed(self, values: Mapping[str, str]) -> "RowSet":
        """Returns the rows with more columns, which have SQL's values in whatever types the engine gives them."""
        if not values:
            return self
        listed = ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
        sql = f"SELECT one.*, {listed} FROM ({self.sql}) AS one"
        return RowSet(self.engine, sql, self.engine.columns(sql))

    def beside(self, other: "RowSet", key: Sequence[str], taken: Mapping[str, str]) -> "RowSet":
        """Returns the rows whose key the other has. `taken` names new columns, and the other's that they copy."""
        listed = ", ".join(f"other.{other.quoted(theirs)} AS {identifier(name)}" for name, theirs in taken.items())
        join = f"({self.sql}) AS one JOIN ({other.sql}) AS other ON {self._same_key(other, key)}"
        types = {name: other.columns[theirs] for name, theirs in taken.items()}
        return RowSet(self.engine, f"SELECT one.*, {listed} FROM {join}", self.columns.plus(types))

    def with_values_of(self, other: "RowSet", key: Sequence[str], taken: Collection[str]) -> "RowSet":
        """Returns the rows with the other's values in the `taken` columns, wherever it has their key."""
        values = []
        for name in self.columns:
            column = identifier(name)
            chosen = f"CASE WHEN other.{other.quoted(key[0])} IS NULL THEN one.{column} ELSE other.{column} END"
            values.append(f"{chosen} AS {column}" if name in taken else f"one.{column}")
        join = f"({self.sql}) AS one LEFT JOIN ({other.sql}) AS other ON {self._same_key(other, key)}"
        return self._from(f"SELECT {', '.join(values)} FROM {join}")

    def union(self, other: "RowSet") -> "RowSet":
        """Returns these rows and then the other's, which take these columns."""
        rest = other.as_columns(self.columns).sql
        return self._from(f"SELECT * FROM ({self.sql}) AS one UNION ALL SELECT * FROM ({rest}) AS other")

    def keyed(self, key: Sequence[str]) -> "RowSet":
        """Returns the rows that have no NULL in their key."""
        return self.where(" AND ".join(f"{self.quoted(column)} IS NOT NULL" for column in key))

    def unkeyed(self, key: Sequence[str]) -> "RowSet":
        """Returns the rows that have a NULL in their key."""
        return self.where(" OR ".join(f"{self.quoted(column)} IS NULL" for column in key))

    def with_keys_in(self, other: "RowSet", key: Sequence[str]) -> "RowSet":
        return self.where(f"EXISTS (SELECT 1 FROM ({other.sql}) AS other WHERE {self._same_key(other, key)})")

    def with_keys_not_in(self, other: "RowSet", key: Sequence[str], condition: str | None = None) -> "RowSet":
        """Returns the rows whose key the other lacks. With a condition on `one` and `other`, only such pairs count."""
        same = self._same_key(other, key) + (f" AND {condition}" if condition else "")
        return self.where(f"NOT EXISTS (SELECT 1 FROM ({other.sql}) AS other WHERE {same})")

    def distinct_keys(self, key: Sequence[str]) -> "RowSet":
        return RowSet(
            self.engine, f"SELECT DISTINCT {self.quoted(*key)} FROM ({self.sql}) AS one", self.columns.only(key)
        )

    def repeated_keys(self, key: Sequence[str]) -> "RowSet":
        """Returns each key that several rows have, with their number as `occurrences`."""
        return self._counted_keys(key, "count(*) > 1")

    def unsound_keys(self, key: Sequence[str], may_repeat: bool) -> "RowSet":
        """Returns each key that has a NULL in it or is repeated, with the number of its rows."""
        faults = [f"{self.quoted(column)} IS NULL" for column in key]
        return self._counted_keys(key, " OR ".join(faults if may_repeat else ["count(*) > 1", *faults]))

    def without_twins_in(self, other: "RowSet", key: Sequence[str] = (), compared: Iterable[str] = ()) -> "RowSet":
        """Returns the rows that have no twin among the other's, by all columns unless some are `compared`.

        The columns must have the same types on both sides. A twin also has the same `key`.
        """
        return self.where(f"NOT {self._has_twin_in(other, key, compared)}")

    def with_twins_in(self, other: "RowSet") -> "RowSet":
        return self.where(self._has_twin_in(other, (), ()))

    def _has_twin_in(self, other: "RowSet", key: Sequence[str], compared: Iterable[str]) -> str:
        columns = self.columns.only(list(compared) or self.columns)
        same = self._equal(self.engine.exact_values("one", columns), self.engine.exact_values("other", columns))
        if key:
            same = f"{self._same_key(other, key)} AND {same}"
        other = other.as_columns(columns.plus(self.columns.only(key)))
        return f"EXISTS (SELECT 1 FROM ({other.sql}) AS other WHERE {same})"

    def without_fuller_twins_in(self, other: "RowSet", key: Sequence[str], compared: Sequence[str]) -> "RowSet":
        """Returns the rows that none of the other's has the same key as, and the same values wherever they have any."""
        other = other.as_columns(self.columns.only([*key, *compared]))
        conditions = [self._same_key(other, key)]
        for column in (self.columns.only([name]) for name in compared):
            same = self._equal(self.engine.exact_values("one", column), self.engine.exact_values("other", column))
            conditions.append(f"(one.{self.quoted(*column)} IS NULL OR {same})")
        return self.where(f"NOT EXISTS (SELECT 1 FROM ({other.sql}) AS other WHERE {' AND '.join(conditions)})")

    def minus(self, other: "RowSet", compared: Iterable[str] = ()) -> "RowSet":
        """Returns the rows less one for each twin among the other's, like EXCEPT ALL."""
        columns = self.columns.only(list(compared) or self.columns)
        values = self.engine.exact_values("other", columns)
        labelled = ", ".join(f"{value} AS v{at}" for at, value in enumerate(values))
        labels = [f"v{at}" for at in range(len(values))]
        theirs = f"SELECT {labelled} FROM ({other.as_columns(columns).sql}) AS other"
        counted = (
            f"SELECT {', '.join(labels)}, count(*) AS twins FROM ({theirs}) AS theirs GROUP BY {', '.join(labels)}"
        )
        same = self._equal(self.engine.exact_values("one", columns), [f"counted.{label}" for label in labels])
        return self._from(
            f"SELECT {self._listed('one')} FROM ({self._numbered(columns)}) AS one "
            f"LEFT JOIN ({counted}) AS counted ON {same} WHERE one._etl_sql_copy > coalesce(counted.twins, 0)"
        )

    def has_same_rows_as(self, other: "RowSet") -> bool:
        """Tells whether the other's rows are twins of these, one for one, in any order."""
        if self.count() != other.count():
            return False
        return self.as_columns(common_columns(self, other).only(self.columns)).minus(other).is_empty()

    def distinct(self) -> "RowSet":
        """Returns one of each set of twins."""
        numbered = self._numbered(self.columns)
        return self._from(f"SELECT {self._listed('one')} FROM ({numbered}) AS one WHERE one._etl_sql_copy = 1")

    def _numbered(self, columns: Columns) -> str:
        twins = ", ".join(self.engine.exact_values("one", columns))
        number = f"row_number() OVER (PARTITION BY {twins} ORDER BY 1)"
        return f"SELECT one.*, {number} AS _etl_sql_copy FROM ({self.sql}) AS one"

    def _counted_keys(self, key: Sequence[str], condition: str) -> "RowSet":
        listed = self.quoted(*key)
        sql = (
            f"SELECT {listed}, count(*) AS occurrences FROM ({self.sql}) AS keyed GROUP BY {listed} HAVING {condition}"
        )
        return RowSet(self.engine, sql, self.columns.only(key).plus({"occurrences": "BIGINT"}))

    def _same_key(self, other: "RowSet", key: Sequence[str]) -> str:
        return " AND ".join(f"one.{self.quoted(column)} = other.{other.quoted(column)}" for column in key)

    def _equal(self, ours: Sequence[str], theirs: Sequence[str]) -> str:
        pairs = zip(ours, theirs, strict=True)
        return " AND ".join(f"{one} {self.engine.null_safe_equals} {other}" for one, other in pairs)

    def _listed(self, alias: str) -> str:
        return ", ".join(f"{alias}.{identifier(name)}" for name in self.columns)

    def _from(self, sql: str) -> "RowSet":
        return RowSet(self.engine, sql, self.columns)


class Saved(NamedTuple):
    rows: RowSet
    size: int


def common_type(one: RowSet, other: RowSet, column: str) -> str | None:
    """Returns a type that holds every value of the column on both sides as it is, if there is one."""
    ours = one.columns[column]
    theirs = other.columns[column]
    if ours == theirs or not other.has_values(column):
        return ours
    if not one.has_values(column):
        return theirs
    if kind_of(ours) == kind_of(theirs) == "decimal":  # An engine's own union of two wide ones would drop places.
        (precision, scale), (other_precision, other_scale) = digits_of(ours), digits_of(theirs)
        places = max(scale, other_scale)
        whole = max(precision - scale, other_precision - other_scale)
        common: str | None = f"DECIMAL({min(whole + places, _MOST_DIGITS)},{places})"
    else:
        common = one.engine.common_type(ours, theirs)
    if common and _booleans_in(common) < max(_booleans_in(ours), _booleans_in(theirs)):  # `false` would become 0.
        return None
    return common if common and survives(one, column, common) and survives(other, column, common) else None


def common_columns(one: RowSet, *others: RowSet) -> Columns:
    """Returns the columns of all the sets together. Where no other type holds all of a column's values, text does."""
    for other in others:
        types = {name: common_type(one, other, name) or "VARCHAR" for name in one.columns if name in other.columns}
        one = one.as_columns(Columns({**one.columns, **types}).plus(other.columns)).union(other)
    return one.columns


def _booleans_in(type_name: str) -> int:
    return list(leaves_of(type_name)).count("BOOLEAN")


def survives(rows: RowSet, column: str, wider: str) -> bool:
    """Tells whether a cast to the other type changes none of the column's values."""
    own_type = rows.columns[column]
    value = rows.quoted(column)
    there_and_back = rows.engine.cast(rows.engine.cast(value, wider), own_type)
    try:
        return own_type == wider or rows.where(f"{there_and_back} IS DISTINCT FROM {value}").is_empty()
    except SqlError:  # A value does not fit, or there is no such cast.
        return False


def sample_of(engine: Engine, select: str) -> str:
    """Returns a few of a query's rows, as a table of text."""
    return grid(*rows_of(engine, select, _SAMPLE_ROWS), widest=_SAMPLE_WIDTH)
