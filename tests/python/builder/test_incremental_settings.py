"""dbt's settings for incremental models, and its defaults."""

from decimal import Decimal

import pytest
from days import Days
from harness import built

import etl_sql

NEWER = "select * from raw {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
MERGE = "unique_key='id', incremental_strategy='merge'"


@pytest.mark.parametrize("strategy", ["", "incremental_strategy='default'"])
def test_dbts_default_with_a_key_is_delete_and_insert(days, as_dbt, strategy):
    days.model("incremental", f"unique_key='id', {strategy}").day("(1, 'a')", "(1, 'b')", "(2, 'c')")
    days.day("(1, 'd')", "(3, 'e')", "(3, 'e')")
    assert days.rows() == [(1, "d"), (2, "c"), (3, "e"), (3, "e")]


def test_with_no_key_each_days_rows_are_appended(days, as_dbt):
    days.model("incremental").day("(1, 'a')", "(1, 'a')")
    days.day("(1, 'a')", "(2, 'b')")
    days.day("(2, 'b')")
    assert days.rows() == [(1, "a")] * 3 + [(2, "b")] * 2


@pytest.mark.parametrize("settings", ["", "unique_key='id'"])
def test_a_table_that_dbt_built_goes_on(days, as_dbt, settings):
    days.sql("create table a as select * from (values (1, 'old'), (1, 'old'), (2, 'b')) as t (id, v)")
    days.model("incremental", settings, NEWER).day("(2, 'b')", "(3, 'c')", adopt=["a"])
    days.day("(3, 'c')", "(4, 'd')")
    assert days.rows() == [(1, "old"), (1, "old"), (2, "b"), (3, "c"), (4, "d")]


@pytest.mark.parametrize("settings", ["unique_key='id'", MERGE])
def test_under_dbt_a_row_with_a_null_key_is_added_once(days, as_dbt, settings):
    days.model("incremental", settings).day("(1, 'a')", "(null, 'b')")
    assert "NULL in 2 rows" in days.day("(1, 'A')", "(null, 'b')", "(null, 'c')")
    assert days.rows() == [(1, "A"), (None, "b"), (None, "c")]


def test_a_merge_of_repeated_keys_stops_under_dbt_too(days, as_dbt):
    assert "is repeated in the new rows" in days.model("incremental", MERGE).feed("(1, 'a')", "(1, 'b')").failure()


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
@pytest.mark.parametrize("key", ["id || '-' || v", "id, v", "id, coalesce(v, ',')", '\\"id\\", v'])
def test_a_key_may_be_sql(days, key, strategy):
    days.model("incremental", f"unique_key=\"{key}\", incremental_strategy='{strategy}'")
    days.models(n="select sum(n) as n from a").day("(1, 'a', 1)", "(1, 'b', 1)", columns="id, v, n")
    days.day("(1, 'a', 10)", "(2, 'a', 100)", columns="id, v, n")
    assert days.rows() == [(1, "a", 10), (1, "b", 1), (2, "a", 100)] and days.sql("select n from n") == [(111,)]
    assert not days.sql("select 1 from information_schema.tables where table_name like '%etl_sql%'")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("unique_key='id +'", "neither a column nor SQL"),
        ("unique_key='id + 1', merge_exclude_columns=['v']", "cannot have an expression"),
        ("unique_key='id + 1', rules=[{'name': 'r', 'check': 'id > 0'}]", "cannot have an expression"),
        ("unique_key='id', merge_update_columns=['vv']", "entry 'vv' is not one of its table's columns"),
    ],
)
def test_keys_and_columns_that_cannot_be_used(days, settings, message):
    assert message in days.model("incremental", settings).feed("(1, 'a')").failure()


@pytest.mark.parametrize("setting", ["merge_update_columns=['V']", "merge_exclude_columns=['n']"])
def test_a_merge_of_some_columns(days, setting):
    days.model("incremental", f"{MERGE}, {setting}").day("(1, 'a', null)", "(2, 'b', 1)", columns="id, v, n")
    said = days.day("(1, 'A', 2)", "(2, 'b', 2)", "(3, 'c', 2)", columns="id, v, n")
    assert days.rows() == [(1, "A", None), (2, "b", 1), (3, "c", 2)] and said == "added 1 row and replaced 1"


def test_dbt_ignores_a_new_column_and_stops_at_a_lost_one(days, as_dbt):
    days.model("incremental", "unique_key='id'").day("(1, 'a')")
    assert "does not get n" in days.day("(2, 'b', 5)", columns="id, v, n")
    assert days.rows() == [(1, "a"), (2, "b")]
    assert "'v' is gone" in days.feed("(3)", columns="id").failure()


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [("(2, 'b', 1)", "id, v, n", "n is new"), ("(2)", "id", "v is gone"), ("(2::bigint, 'b')", "id, v", "id is now")],
)
def test_fail_stops_at_any_change(days, row, columns, message):
    days.model("incremental", "on_schema_change='fail'").day("(1, 'a')")
    days.day("('b', 2)", columns="v, id")
    assert message in days.feed(row, columns=columns).failure() and days.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(("strategy", "kept"), [("merge", "b"), ("delete+insert", None)])
def test_append_new_columns_keeps_a_lost_column_only_under_dbt(days, request, strategy, kept):
    settings = f"unique_key='id', incremental_strategy='{strategy}', on_schema_change='append_new_columns'"
    days.model("incremental", settings).day("(1, 'a')", "(2, 'b')")
    assert "'v' is gone" in days.feed("(2, 5)", "(3, 6)", columns="id, n").failure()
    request.getfixturevalue("as_dbt")
    days.build()
    assert days.rows() == [(1, "a", None), (2, kept, 5), (3, None, 6)]


@pytest.mark.parametrize("settings", ["", MERGE, "unique_key='id', incremental_strategy='delete+insert'"])
def test_sync_all_columns(days, settings):
    days.model("incremental", f"on_schema_change='sync_all_columns', {settings}")
    days.day("(1::bigint, 'a')", "(2, 'b')")
    days.feed("(2, 5)", columns="id, n").write({"tests/t.sql": "select n from a where n = 5"}).failure()
    assert days.rows() == [(1, "a"), (2, "b")]
    days.write({"tests/t.sql": "select n from a where n = 6"}).build()
    assert days.columns() == ["id integer", "n integer"]
    assert days.rows() == [(1, None), (2, 5), *([] if settings else [(2, None)])]


@pytest.mark.parametrize("policy", ["ignore", "sync_all_columns"])
def test_no_value_is_rounded_into_a_type(days, policy):
    days.model("incremental", f"on_schema_change='{policy}'").day("(1, 1.25::decimal(5,2))")
    days.day("(2, 7)")
    assert days.rows() == [(1, Decimal("1.25")), (2, 7)]
    days.day("(3, 0.125::decimal(4,3))")
    assert [value for _, value in days.rows()] == [Decimal("1.25"), 7, Decimal("0.125")]


def test_a_batch_takes_the_stored_type_if_it_fits(days, as_dbt):
    days.model("incremental").day("(1, 1)")
    days.day("(2::bigint, '7')")
    assert days.columns() == ["id integer", "v integer"] and days.rows() == [(1, 1), (2, 7)]
    assert "was INTEGER and is now VARCHAR" in days.feed("(3, '007')").failure()
    assert "id is now BIGINT" in days.day("(5000000000, 1)")


@pytest.mark.parametrize(("materialized", "settings"), [("incremental", ""), ("snapshot", "unique_key='id'")])
def test_postgres_cuts_no_text_to_the_size_of_another_run(tmp_path, postgres_url, materialized, settings):
    days = Days(tmp_path / "shop", postgres_url).model(materialized, settings)
    days.day("(1, 'abcde'::varchar(5))")
    days.day("(2, 'ab'::varchar(2))")
    size = (
        "select character_maximum_length from information_schema.columns where (table_name, column_name) = ('a', 'v')"
    )
    assert days.sql(size) == [(5,)]
    days.day("(3, 'abcdefg'::varchar(9))")
    assert days.rows("v") == [("ab",), ("abcde",), ("abcdefg",)]


def test_under_dbt_full_refresh_overrules_the_option(days, as_dbt):
    days.model("incremental", "full_refresh=false", NEWER).day("(2, 'b')")
    days.day("(1, 'a')", "(3, 'c')", full_refresh=True)
    assert days.rows() == [(2, "b"), (3, "c")]
    days.model("incremental", "full_refresh=true", NEWER).build()
    assert days.rows() == [(1, "a"), (3, "c")] and built(days.build()) == set()


def test_elsewhere_full_refresh_true_only_allows_the_option(days):
    days.model("incremental", "full_refresh=true").day("(1, 'a')")
    days.day("(2, 'b')")
    assert len(days.rows()) == 2


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("incremental_strategy='microbatch', event_time='t', batch_size='day', begin='2024-01-01'", "microbatch"),
        ("incremental_strategy='insert_overwrite'", "insert_overwrite"),
        ("unique_key='id', incremental_predicates=['id > 0']", "`incremental_predicates`"),
        ("unique_key='id', predicates=['id > 0']", "`predicates`"),
        (f"{MERGE}, merge_update_condition='true'", "`merge_update_condition`"),
        ("incremental_strategy='merge', merge_on_using_columns=['id']", "`merge_on_using_columns`"),
        (f"{MERGE}, merge_update_columns=['id'], merge_exclude_columns=['id']", "cannot have both"),
        ("on_schema_change='sync'", "cannot be 'sync'"),
    ],
)
def test_what_is_not_supported_blocks_only_its_own_node(project, as_dbt, settings, named):
    project.models(a=f"{{{{ config(materialized='incremental', {settings}) }}}} from b", b="select 1 as id")
    assert named in project.error()
    assert built(project.build(select=["b"])) == {"b"} and not etl_sql.check(project.root).ok


def test_a_dbt_folders_settings_may_have_no_effect_on_a_model(project, as_dbt):
    project.configure("models: {+incremental_strategy: microbatch, +unique_key: id, +predicates: [x], +strategy: y}")
    unset = "materialized='incremental', incremental_strategy=none, unique_key=none"
    project.models(a=f"{{{{ config({unset}) }}}} from b", b="select 1 as n")
    assert built(project.build()) == {"a", "b"}
