"""Snapshots with a `strategy` have dbt's columns and values. Those with none can have `check_cols` too."""

import datetime
import hashlib

import pytest
from harness import built, statuses

import etl_sql

BY_TIME = "strategy='timestamp', updated_at='t'"
BY_ID = f"unique_key='id', {BY_TIME}"
TIMED = "id, v, t"
FAR = "dbt_valid_to_current=\"cast('9999-12-31' as date)\""


def at(day):
    return datetime.datetime(2024, 1, day)


def row(key, value, day):
    return f"({key}, '{value}', timestamp '{at(day)}')"


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def test_the_timestamp_strategy_goes_by_the_time_alone(days):
    days.model("snapshot", BY_ID).day(row(1, "a", 1), row(2, "b", 2), row(3, "c", 2), columns=TIMED)
    said = days.day(row(1, "a", 3), row(2, "other", 2), row(4, "d", 1), columns=TIMED)
    assert said == "opened 2 versions and closed 1"
    assert days.columns()[3:] == [
        "dbt_scd_id text",
        "dbt_updated_at timestamp",
        "dbt_valid_from timestamp",
        "dbt_valid_to timestamp",
    ]
    assert days.rows() == [
        (1, "a", at(1), md5("1|2024-01-01 00:00:00"), at(1), at(1), at(3)),
        (1, "a", at(3), md5("1|2024-01-03 00:00:00"), at(3), at(3), None),
        (2, "b", at(2), md5("2|2024-01-02 00:00:00"), at(2), at(2), None),
        (3, "c", at(2), md5("3|2024-01-02 00:00:00"), at(2), at(2), None),
        (4, "d", at(1), md5("4|2024-01-01 00:00:00"), at(1), at(1), None),
    ]
    assert built(days.build()) == set()


@pytest.mark.parametrize(("key", "hashed"), [("['id', 'v']", "1|a"), ("\"id || '-' || v\"", "1-a")])
def test_keys_and_times_may_be_expressions(days, key, hashed):
    days.model("snapshot", f"unique_key={key}, strategy='timestamp', updated_at='cast(t as date)'")
    days.day(row(1, "a", 1), row(1, "b", 1), columns=TIMED)
    days.day(row(1, "a", 2), row(1, "b", 1), columns=TIMED)
    assert days.rows("v, dbt_scd_id, dbt_valid_to") == sorted(
        [
            ("a", md5(f"{hashed}|2024-01-01"), at(2).date()),
            ("a", md5(f"{hashed}|2024-01-02"), None),
            ("b", md5(f"{hashed[:-1]}b|2024-01-01"), None),
        ],
        key=repr,
    )


def test_the_check_strategy_looks_only_at_its_columns(days):
    days.model("snapshot", "unique_key='id', strategy='check', check_cols=['v']")
    days.day("(1, 'a', 1)", "(2, 'b', 1)", "(3, 'c', 1)", columns="id, v, n")
    days.day("(1, 'a', 2)", "(2, null, 2)", columns="id, v, n")
    assert days.rows("id, v, n, dbt_valid_to is null") == [
        (1, "a", 1, True),
        (2, "b", 1, False),
        (2, None, 2, True),
        (3, "c", 1, True),
    ]
    assert days.sql("select max(dbt_valid_to) = max(dbt_valid_from) from a") == [(True,)]


def test_columns_come_after_dbts_own_and_stay_when_they_go(days):
    days.model("snapshot", "unique_key='id', strategy='check', check_cols='all'").day("(1, 'a')")
    days.day("(1, cast(null as integer))", columns="id, n")
    assert [column.split()[0] for column in days.columns()][-2:] == ["dbt_valid_to", "n"]
    assert days.rows("id, v, dbt_valid_to is null") == [(1, "a", False), (1, None, True)]


@pytest.mark.parametrize("setting", ["hard_deletes='invalidate'", "invalidate_hard_deletes=true"])
def test_a_key_that_goes_is_closed_and_may_return(days, setting):
    days.model("snapshot", f"{BY_ID}, {setting}").day(row(1, "a", 1), row(2, "b", 1), columns=TIMED)
    days.day(row(1, "a", 1), columns=TIMED)
    days.day(row(1, "a", 1), row(2, "b", 1), columns=TIMED)
    days.day(row(1, "a", 1), row(2, "B", 2), columns=TIMED)
    ends = [end for (end,) in days.sql("select dbt_valid_to from a where id = 2 order by 1 nulls last")]
    assert ends[0] == at(2) and ends[1] > at(31) and ends[2:] == [None]


def test_deletions_as_records_under_other_names(days):
    names = "snapshot_meta_column_names={'dbt_valid_to': 'ends', 'dbt_is_deleted': 'gone'}"
    days.model("snapshot", f"{BY_ID}, hard_deletes='new_record', {FAR}, {names}")
    days.day(row(1, "a", 1), row(2, "b", 1), columns=TIMED)
    days.day(row(1, "a", 1), columns=TIMED)
    days.day(row(1, "A", 2), columns=TIMED)
    state = "id, v, gone, ends = '9999-12-31'"
    assert days.rows(state)[2:] == [(2, "b", "False", False), (2, "b", "True", True)]
    [(scd_id, time)] = days.sql("select dbt_scd_id, cast(dbt_valid_from as text) from a where gone = 'True'")
    assert scd_id == md5(f"{md5('2|2024-01-01 00:00:00')}|{time}")
    days.day(row(1, "A", 2), row(2, "b", 1), columns=TIMED)
    assert days.rows(state)[2:] == [(2, "b", "False", False), (2, "b", "False", True), (2, "b", "True", False)]


def test_a_snapshot_that_dbt_built_goes_on(days):
    days.sql(
        "create table a (id integer, v varchar(20), t timestamp, dbt_scd_id text, dbt_updated_at timestamp, "
        "dbt_valid_from timestamp, dbt_valid_to timestamp)"
    )
    days.sql(f"insert into a values (1, 'old', null, 'x', null, '{at(1)}', '{at(2)}')")
    days.sql(f"insert into a values (1, 'a', null, 'y', null, '{at(2)}', null)")
    days.sql("create view theirs as select v from a")
    days.model("snapshot", BY_ID).day(row(1, "new", 3), columns=TIMED, adopt=["a"])
    assert days.rows("v, dbt_valid_to") == [("a", at(3)), ("new", None), ("old", at(2))]
    assert len(days.sql("select * from theirs")) == 3


def test_no_version_ends_before_it_began_in_another_zone(days):
    days.model("snapshot", "unique_key='id', strategy='check', check_cols='all'").day("(1, 'a')")
    days.sql("update a set dbt_valid_from = dbt_valid_from + interval '9 hours'")
    days.day("(1, 'b')")
    assert days.rows("v, dbt_valid_to > dbt_valid_from") == [("a", True), ("b", None)]


def test_a_finer_time_widens_the_columns(days):
    days.model("snapshot", BY_ID).day("(1, 'a', date '2024-01-01')", columns=TIMED)
    days.day("(1, 'b', timestamp '2024-01-01 12:00')", columns=TIMED)
    noon = at(1).replace(hour=12)
    assert days.rows("dbt_valid_from, dbt_valid_to") == [(at(1), noon), (noon, None)]


def test_what_would_corrupt_a_snapshot_stops(days):
    settings = "unique_key='id', strategy='check', check_cols=['v'], updated_at='t'"
    days.model("snapshot", f"{settings}, {FAR}").day(row(1, "a", 1), columns=TIMED)
    before = days.rows()
    assert "NULL or repeated" in days.feed(row(1, "b", 2), row(1, "c", 3), columns=TIMED).failure()
    assert "(t) is NULL in 1 changed row" in days.feed("(1, 'b', cast(null as timestamp))", columns=TIMED).failure()
    days.feed(row(1, "b", 2), columns=TIMED)
    assert "ADD COLUMN dbt_is_deleted" in days.model("snapshot", f"{settings}, hard_deletes='new_record'").failure()
    message = days.model("snapshot", settings).failure()
    assert "marks 1 version as open" in message and days.rows() == before
    days.sql(message.partition("first run: ")[2])
    days.build()
    assert days.rows("v, dbt_valid_to") == [("a", at(2)), ("b", None)]


def test_a_rejected_row_has_not_been_deleted(days):
    rules = "rules=[{'name': 'known', 'check': \"v <> 'bad'\"}]"
    days.model("snapshot", f"unique_key='id + 1', {BY_TIME}, hard_deletes='invalidate', {rules}")
    days.day(row(1, "a", 1), row(2, "b", 1), row(3, "c", 1), columns=TIMED)
    days.day(row(1, "a", 1), row(2, "bad", 2), columns=TIMED)
    assert days.rows("id, dbt_valid_to is null") == [(1, True), (2, True), (3, False)]


def test_an_empty_input_closes_every_key_only_in_a_dbt_project(days, request):
    settings = f"{BY_ID}, hard_deletes='invalidate'"
    days.model("snapshot", settings).day(row(1, "a", 1), columns=TIMED)
    assert "allow_empty" in days.model("snapshot", settings, "select * from raw where false").failure()
    request.getfixturevalue("as_dbt")
    days.build()
    assert days.rows("dbt_valid_to is null") == [(False,)]


def test_check_cols_without_a_strategy(days):
    days.model("snapshot", "unique_key='id', check_cols=['v']").day("(1, 'a', 1)", "(2, 'b', 1)", columns="id, v, n")
    days.day("(1, 'a', 2)", "(2, 'B', 2)", columns="id, v, n")
    assert days.rows("id, v, n, valid_to is null") == [(1, "a", 1, True), (2, "B", 2, True), (2, "b", 1, False)]
    assert "check_cols entry 'vv'" in days.model("snapshot", "unique_key='id', check_cols=['vv']").failure()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strategy='timestamp'", "needs `updated_at`"),
        ("strategy='check'", "needs `check_cols`"),
        (f"{BY_TIME}, check_cols=['v']", "has no `check_cols`"),
        (f"{BY_TIME}, hard_deletes='invalid'", "Did you mean 'invalidate'"),
        (f"{BY_TIME}, hard_deletes='ignore', invalidate_hard_deletes=true", "cannot have both"),
        (f"{BY_TIME}, snapshot_meta_column_names={{'dbt_valid_to': 'dbt_scd_id'}}", "are the same"),
        ("hard_deletes='invalidate'", "Only a snapshot with a `strategy`"),
    ],
)
def test_settings_that_do_not_go_together(project, settings, message):
    project.models(a=f"{{{{ config(materialized='snapshot', unique_key='id', {settings}) }}}} select 1 as id")
    assert message in project.error()


def test_a_dbt_snapshot_needs_a_strategy(project, as_dbt):
    project.models(a="{{ config(materialized='snapshot', unique_key='id') }} select 1 as id")
    assert "needs a `strategy`" in project.error()


def test_a_custom_strategy_blocks_only_its_own_node(project):
    project.models(a="{{ config(materialized='snapshot', unique_key='id', strategy='mine') }} from b", b="select 1 id")
    assert "strategy 'mine' is not supported" in project.error()
    assert built(project.build(select=["b"])) == {"b"}
    assert statuses(etl_sql.check(project.root)) == {"b": "passed", "a": "failed"}


def test_check_knows_the_added_columns(project):
    project.models(
        a=f"{{{{ config(materialized='snapshot', {BY_ID}) }}}} select 1 as id, now() as t",
        b="select dbt_valid_to from a",
        c="{{ config(materialized='snapshot', unique_key='id', strategy='timestamp', updated_at='tt + 1') }} select 1 id",
    )
    result = etl_sql.check(project.root)
    assert statuses(result) == {"a": "passed", "b": "passed", "c": "failed"}
    assert "In the updated_at `tt + 1`: There is no column named 'tt'" in "".join(s.message or "" for s in result.steps)


def test_two_targets_do_not_differ_by_the_time_of_their_runs(project):
    project.configure("targets: {dev: {database: dev.duckdb}, prod: {database: prod.duckdb}}").models(
        a="{{ config(materialized='snapshot', unique_key='id', strategy='check', check_cols='all') }} select 1 as id"
    )
    project.build()
    project.build(target="prod")
    outcome = project.cli("diff", "dev", "prod")
    assert outcome.exit_code == 0, outcome.output
