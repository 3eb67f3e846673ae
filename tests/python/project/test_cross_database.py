"""The values and types here are those that dbt 1.11 gives on each engine."""

from contextlib import closing

import duckdb
import pytest
from servers import connect, fresh_postgres_database

from etl_sql.core.errors import EtlError
from etl_sql.project.dbt.cross_database import macros_for, null_safe_equals


class Dbt:
    """One engine's macros, as attributes, and a database to run their SQL on."""

    def __init__(self, engine, connection):
        self.engine, self.connection = engine, connection
        connection.execute("set timezone = 'UTC'")

    def __getattr__(self, name):
        return macros_for(self.engine)[name]

    def by_engine(self, on_duckdb, on_postgres):
        return on_duckdb if self.engine == "duckdb" else on_postgres

    def rows(self, select):
        return self.connection.execute(select).fetchall()

    def value(self, expression, source=""):
        return self.rows(f"select {expression} as x {source}")[0][0]

    def text(self, expression):
        return self.value(f"cast({expression} as text)")

    def type(self, expression):
        name = self.text(f"{self.by_engine('typeof', 'pg_typeof')}({expression})").lower()
        return name.removesuffix(" without time zone").removesuffix(" precision")


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def dbt(request):
    if request.param == "duckdb":
        connection = duckdb.connect()
    else:
        connection = connect(fresh_postgres_database(request.getfixturevalue("postgres_server")))
    with closing(connection):
        yield Dbt(request.param, connection)


def test_the_names_of_types(dbt):
    names = ["string", "timestamp", "float", "numeric", "bigint", "int", "boolean"]
    texts = [getattr(dbt, f"type_{name}")() for name in names]
    assert texts == ["TEXT", "timestamp", "float", "numeric(28,6)", "bigint", "integer", "boolean"]


def test_a_macro_is_the_same_object_each_time(dbt):
    assert dbt.dateadd is dbt.dateadd and dbt.type_int is dbt.type_int


def test_set_operators_need_no_space_around_them(dbt):
    assert dbt.rows(f"values (1), (2){getattr(dbt, 'except')()}select 1") == [(2,)]
    assert dbt.rows(f"values (1), (2){dbt.intersect()}select 1") == [(1,)]


def test_arrays(dbt):
    assert dbt.value(dbt.array_concat(dbt.array_append(dbt.array_construct(), 1), dbt.array_construct([2, 3]))) == [
        1,
        2,
        3,
    ]
    assert dbt.type(dbt.array_construct(data_type="bigint")) == "bigint[]"


def test_text(dbt):
    assert dbt.value(dbt.concat(["'a'", 1, "'b'"])) == "a1b"
    assert dbt.value(dbt.concat(["'a'", "null"])) is None
    assert dbt.value(dbt.hash(1)) == "c4ca4238a0b923820dcc509a6f75849b"
    assert dbt.value(dbt.length("'né'")) == 2
    assert dbt.value(dbt.position(substring_text="'c'", string_text="'abc'")) == 3
    assert dbt.value(dbt.replace("'aba'", "'a'", "'c'")) == "cbc"
    assert [dbt.value(dbt.right("'abc'", n)) for n in (0, 1, -1)] == ["", "c", "bc"]
    assert dbt.value(dbt.string_literal(dbt.escape_single_quotes("it's"))) == "it's"


def test_split_part(dbt):
    parts = [dbt.value(dbt.split_part("'a,b,c'", "','", n)) for n in (1, -1, -3, 4)]
    assert parts == ["a", "c", "a", dbt.by_engine(None, "")]
    assert dbt.value(dbt.split_part("'a--b'", "'--'", -1)) == dbt.by_engine("b", "")


def test_aggregates(dbt):
    source = "from (values (1, 'b'), (2, null), (3, 'a'), (4, 'c')) as t (n, s)"
    assert dbt.value(dbt.any_value("s"), source) == dbt.by_engine("b", "a")
    assert dbt.value(dbt.bool_or("n > 3"), source) is True
    assert dbt.value(dbt.listagg("s", order_by_clause="order by s"), source) == "a,b,c"
    assert dbt.value(dbt.listagg("s", "'|'", "order by n", limit_num=3), source) == "b|a"


def test_casts_and_comparisons(dbt):
    assert dbt.value(dbt.cast("'5'", dbt.type_int())) == dbt.value(dbt.safe_cast("'5'", "integer")) == 5
    assert [dbt.value(dbt.cast_bool_to_text(value)) for value in ("1 < 2", "null")] == ["true", None]
    assert [dbt.value(dbt.equals(value, value)) for value in (1, "null")] == [True, None]
    assert [dbt.value(null_safe_equals(value, "null")) for value in (1, "null")] == [False, True]
    if dbt.engine == "duckdb":
        assert dbt.value(dbt.safe_cast("'x'", "integer")) is None


@pytest.mark.parametrize(
    ("part", "count", "expected"),
    [
        ("month", 1, "2024-02-29 00:00:00"),
        ("quarter", -1, "2023-10-31 00:00:00"),
        ("week", "1 + 1", "2024-02-14 00:00:00"),
        ("HOUR", -1, "2024-01-30 23:00:00"),
        ("day", "cast(null as integer)", None),
    ],
)
def test_dateadd(dbt, part, count, expected):
    added = dbt.dateadd(datepart=part, interval=count, from_date_or_timestamp=dbt.date(2024, 1, 31))
    assert (dbt.text(added), dbt.type(added)) == (expected, "timestamp")


def test_a_sum_that_is_subtracted_has_brackets_only_on_duckdb(dbt):
    day = dbt.date(2024, 1, 31)
    assert dbt.value(f"cast({day} as timestamp) - {dbt.dateadd('day', 1, day)}").days == dbt.by_engine(-1, 1)


@pytest.mark.parametrize(
    "part", ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"]
)
def test_datediff_counts_boundaries(dbt, part):
    saturday, sunday = "timestamp '2022-12-31 23:59:59.999999'", "date '2023-01-01'"
    assert dbt.value(f"2 * {dbt.datediff(saturday, sunday, part)}") == 2
    assert dbt.value(dbt.datediff(sunday, saturday, part)) == -1
    assert dbt.value(dbt.datediff("null", sunday, part)) is None
    on_postgres = "integer" if part in ("week", "day") else "double"
    assert dbt.type(dbt.datediff(saturday, sunday, part)) == dbt.by_engine("bigint", on_postgres)


def test_a_whole_week_back_counts_as_two(dbt):
    weeks = [dbt.value(dbt.datediff("'2024-01-17'", f"'2024-01-{day}'", "week")) for day in (24, 17, 11, 10, "09")]
    assert weeks == [1, 0, -1, -2, -1]


def test_the_ends_of_periods(dbt):
    ends = [dbt.text(dbt.last_day("date '2024-02-07'", part)) for part in ("week", "month", "quarter", "year")]
    assert ends == ["2024-02-11", "2024-02-29", "2024-03-31", "2024-12-31"]
    assert dbt.text(dbt.date_trunc("quarter", dbt.snapshot_string_as_time("2024-05-05"))) == "2024-04-01 00:00:00"


def test_the_current_time(dbt):
    assert dbt.type(dbt.current_timestamp()) == "timestamp with time zone"
    for macro in (dbt.current_timestamp_backcompat, dbt.current_timestamp_in_utc_backcompat, dbt.snapshot_get_time):
        assert dbt.type(macro()) == "timestamp" and dbt.value(f"{macro()} = now()")


def test_series(dbt):
    series = dbt.generate_series(upper_bound=3)
    assert dbt.rows(series) == [(1,), (2,), (3,)]
    assert dbt.type(f"(select max(generated_number) from ({series}) as s)") == dbt.by_engine("bigint", "double")
    assert [dbt.get_powers_of_two(bound) for bound in (1, 2, 4, 5)] == [1, 1, 2, 3]


def test_a_date_spine_steps_from_its_start_and_stops_before_its_end(dbt):
    spine = dbt.date_spine("month", "date '2024-01-31'", "(select date '2024-04-30')")
    months = dbt.rows(f"select cast(date_month as text) from ({spine}) as s")
    assert months == [("2024-01-31 00:00:00",), ("2024-02-29 00:00:00",), ("2024-03-31 00:00:00",)]
    assert dbt.rows(dbt.date_spine("day", "date '2024-01-31'", "date '2024-01-01'")) == []


@pytest.mark.parametrize(
    ("macro", "arguments", "message"),
    [
        ("datediff", ("a", "b", "decade"), "no date part 'decade'"),
        ("date", (2023, 2, 29), "is not a date"),
        ("date", ("y", 1, 1), "is not a date"),
        ("split_part", ("a", "b", "n"), "must be a number"),
        ("generate_series", (0,), "must be above zero"),
        ("get_powers_of_two", (2**100,), "too large"),
        ("array_construct", (None,), "must be a list"),
    ],
)
def test_arguments_that_are_refused_on_postgres(macro, arguments, message):
    with pytest.raises(EtlError, match=message):
        macros_for("postgres")[macro](*arguments)
