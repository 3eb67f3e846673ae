"""Incremental models and snapshots neither double a row nor lose one."""

import shutil

import pytest
from harness import built, statuses, step

import etl_sql

KNOWN = "rules=[{'name': 'known', 'check': 'v in (from known)'}]"


def batch(project, *rows, header="id,v"):
    return project.write({"seeds/batch.csv": "\n".join([header, *rows, ""])})


def model(project, settings="", sql="from batch", materialized="incremental"):
    return project.models(a=f"{{{{ config(materialized='{materialized}', {settings}) }}}} {sql}")


def known(project, *values):
    return project.write({"seeds/known.csv": "\n".join(["name", *values, ""])})


def rows(project, name="a"):
    return [row[:2] for row in project.published()[name]]


def upgrade(project, monkeypatch):
    monkeypatch.setattr("etl_sql.builder.recipes.__version__", "99")


def move_the_seed(project, _):
    (project.root / "seeds/daily").mkdir()
    (project.root / "seeds/batch.csv").rename(project.root / "seeds/daily/batch.csv")


NOT_NEW_DATA = {
    "setting": lambda project, _: project.configure("targets: {dev: {settings: {preserve_insertion_order: false}}}"),
    "edit upstream": lambda project, _: project.models(stg="from batch where id > 0"),
    "model in between": lambda project, _: project.models(stg="from first", first="from batch"),
    "new lookup": lambda project, _: known(project, "a").models(stg="select batch.* from batch, known"),
    "the clock": lambda project, _: project.models(stg="from batch where today() is not null"),
    "seed's setting": lambda project, _: project.configure("seeds: {batch: {column_types: {v: text}}}"),
    "refresh upstream": lambda project, _: project.build(select="+stg", full_refresh=True),
    "adoption": lambda project, _: project.sql("comment on table a is null"),
    "lost state": lambda project, _: project.sql("drop schema _etl_sql cascade"),
    "upgrade": upgrade,
    "saved again": lambda project, _: project.write({"seeds/batch.csv": b"id,v\r\n1,a\r\n1,a\r\n"}),
    "moved seed": move_the_seed,
}


@pytest.mark.parametrize("change", NOT_NEW_DATA)
def test_with_no_key_only_new_data_adds_a_row_again(project, monkeypatch, change):
    model(batch(project, "1,a", "1,a").models(stg="from batch"), sql="from stg").build()
    NOT_NEW_DATA[change](project, monkeypatch)
    project.build(adopt="a")
    assert rows(project) == [(1, "a")] * 2
    next(project.root.rglob("batch.csv")).write_text("id,v\n1,a\n2,b\n")
    project.build()
    assert rows(project) == [(1, "a")] * 3 + [(2, "b")]


def test_with_no_key_a_batch_is_new_when_it_reaches_the_model(project):
    model(batch(project, "1,a").models(stg="from batch"), sql="from stg").build()
    etl_sql.seed(batch(project, "1,a", "2,b").root)
    model(project, sql="from stg where true").build(select="a")
    assert rows(project) == [(1, "a")]
    project.build()
    assert rows(project) == [(1, "a"), (1, "a"), (2, "b")]


def test_with_no_key_a_new_column_does_not_make_old_rows_new(project):
    model(batch(project, "1,a", "2,b"), sql="from batch where id = 1").build()
    for edit in ("", "where true"):
        model(project, sql=f"select *, 5 as more from batch {edit}").build()
        assert project.published()["a"] == [(1, "a", None), (2, "b", 5)]


def test_with_no_key_a_day_can_be_run_again_after_a_column_was_added(project):
    sql = "from batch where id = {{ var('day') }}"
    model(batch(project, "1,a"), sql=sql).build(vars={"day": 1})
    model(batch(project, "1,a", "2,b"), sql=f"select *, 5 as more {sql}").build(vars={"day": 2})
    assert "left out 1 row" in step(project.build(vars={"day": 1}), "a").message and len(rows(project)) == 2


@pytest.mark.parametrize("sql", ["from s", "from 'data/{{ var('day') }}.csv'"])
def test_with_no_key_each_days_file_is_a_new_batch(project, sql):
    project.configure("""sources: {s: {from: "data/{{ var('day') }}.csv"}}""")
    model(project.write({"data/1.csv": "id,v\n1,a\n", "data/2.csv": "id,v\n1,a\n2,b\n"}), sql=sql)
    for day in (1, 2, 2):
        project.build(vars={"day": day})
    assert rows(project) == [(1, "a"), (1, "a"), (2, "b")]


def test_with_no_key_a_batch_that_comes_with_the_first_rule_is_new(project):
    model(batch(project, "1,a")).build()
    model(known(batch(project, "1,a", "2,a"), "a"), KNOWN).build()
    assert rows(project) == [(1, "a"), (1, "a"), (2, "a")]


@pytest.mark.parametrize(
    "sql",
    [
        "select id, v from batch join known on v = name",
        "from batch where v in (from known)",
        "with known as (from known), rows as (from {{ ref('batch') }}) select id, v from rows join known on v = name",
        "from (from 'seeds/batch.csv') semi join known on v = name",
    ],
)
def test_with_no_key_a_lookup_is_not_the_batch(project, sql):
    model(known(batch(project, "1,a", "2,b"), "a"), sql=sql).build()
    known(project, "a", "b").build()
    assert rows(project) == [(1, "a"), (2, "b")]
    batch(project, "1,a").build()
    assert rows(project) == [(1, "a"), (1, "a"), (2, "b")]


def test_with_no_key_a_batch_of_rejects_upstream_is_no_new_data(project):
    keyed = f"{{{{ config(materialized='incremental', unique_key='id', {KNOWN}) }}}} from batch"
    model(known(batch(project, "1,a"), "a").models(k=keyed), sql="from k").build()
    batch(project, "2,b").build()
    assert rows(project) == [(1, "a")]


def test_with_no_key_a_reject_still_waits_after_another_row_of_its_day(project):
    sql = "from batch {% if is_incremental() %} where day >= (select max(day) from {{ this }}) {% endif %}"
    model(known(batch(project, "1,a,1", "2,b,2", header="id,v,day"), "a"), KNOWN, sql).build()
    batch(project, "3,a,2", "4,c,2", header="id,v,day").build()
    project.build()
    known(project, "a", "b").build()
    assert rows(project) == [(1, "a"), (2, "b"), (3, "a")]


def test_rejects_are_not_left_over_while_their_table_has_still_to_check_them(project):
    model(known(batch(project, "1,a", "2,b"), "a"), KNOWN).build()
    assert model(project).build(select="known").leftovers == project.build().leftovers == []
    assert rows(project) == [(1, "a"), (2, "b")]


def test_with_no_key_a_table_upstream_that_keeps_rows_passes_on_only_its_new_data(project):
    keyed = "{{ config(materialized='incremental', unique_key='id') }} select *%s from batch where id = 1"
    model(batch(project, "1,a").models(k=keyed % ""), sql="select id, v from k").build()
    batch(project, "1,a", "2,b").build()
    project.models(k=keyed % ", 5 as more").build()
    project.build(select="k", full_refresh=True)
    project.build()
    assert rows(project) == [(1, "a")]


def test_with_no_key_a_loosened_rule_does_not_make_an_outside_table_new(project):
    project.sql("create table theirs as from (values (1, 'a'), (2, 'b')) as rows (id, v)")
    model(known(project, "a"), KNOWN, "from theirs").build()
    known(project, "a", "b").build()
    assert rows(project) == [(1, "a"), (2, "b")]


def test_with_no_key_a_table_outside_the_project_is_appended_when_it_changes(project):
    project.sql("create table theirs as select 1 as id, 'a' as v")
    model(project, sql="from theirs").build()
    assert built(project.build()) == set()
    project.sql("insert into theirs values (2, 'b')")
    project.build()
    assert rows(project) == [(1, "a"), (1, "a"), (2, "b")]


def test_delete_and_insert_replaces_every_row_of_the_batchs_keys(project):
    settings = "unique_key='id', incremental_strategy='delete+insert'"
    model(batch(project, "1,a", "1,b", "2,c", "2,c"), settings).models(child="from a").build()
    assert step(batch(project, "2,d", "3,e", "3,e").build(), "a").message == "replaced 2 rows with 3"
    assert rows(project) == rows(project, "child") == [(1, "a"), (1, "b"), (2, "d"), (3, "e"), (3, "e")]
    assert statuses(batch(project, "3,e", "3,e").build())["child"] == "unchanged"
    batch(project, "3,e").build()
    assert rows(project)[3:] == [(3, "e")] and "is NULL in the new rows" in batch(project, ",x").failure()


@pytest.mark.parametrize("settings", ["", "unique_key='id'"])
def test_a_model_that_reads_itself_runs_until_it_adds_nothing(project, settings):
    step_by_step = "from batch where id <= {{ '(select max(id) + 1 from ' ~ this ~ ')' if is_incremental() else 1 }}"
    model(batch(project, "1,a", "2,b", "3,c"), settings, step_by_step)
    assert [project.build().published for _ in range(4)] == [True, True, True, False]
    assert rows(project) == [(1, "a"), (2, "b"), (3, "c")] and step(project.build(), "a").reason is None


@pytest.mark.parametrize("settings", ["", "unique_key='id',", "unique_key='id', incremental_strategy='delete+insert',"])
def test_earlier_rejects_are_checked_again_when_what_the_rules_read_changes(project, settings):
    model(known(batch(project, "1,a", "2,b", "3,c"), "a"), settings + KNOWN).build()
    batch(project, "4,a").build()
    assert "1 earlier reject passed" in step(known(project, "a", "b").build(), "a").message
    assert rows(project) == [(1, "a"), (2, "b"), (4, "a")] and rows(project, "a__rejects") == [(3, "c")]
    model(project, settings + "rules=[{'name': 'other', 'check': 'id <> 3'}]").build()
    assert project.sql("from a__rejects") == [(3, "c", "other")]


@pytest.mark.parametrize(
    "sql", ["select id, v, name from batch left join known on v = name", "select *, now() as loaded_at from batch"]
)
def test_with_no_key_a_reject_that_comes_again_with_other_values_gets_in_once(project, sql):
    newer = "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    model(known(batch(project, "1,a", "2,b"), "a"), KNOWN, f"{sql} {newer}").build()
    project.build()
    known(batch(project, "1,a", "2,b", "3,c"), "a", "b").build()
    assert rows(project) == [(1, "a"), (2, "b")]


def test_with_no_key_a_reject_that_an_edit_has_mended_is_not_let_in_as_well(project):
    model(known(batch(project, "1,a", "2,A"), "a"), KNOWN).build()
    model(project, KNOWN, "select id, lower(v) as v from batch").build()
    model(project, "", "select id, lower(v) as v from batch").build()
    assert rows(project) == [(1, "a"), (2, "a")]


def test_a_reject_that_would_make_a_column_text_stays_out(project):
    settings = f"unique_key='id', max_rejected=9, {KNOWN}"
    model(known(batch(project, "1,b,7x", header="id,v,n"), "a"), settings).build()
    assert "cannot be let in" in step(batch(project, "2,a,7", "3,b,8", header="id,v,n").build(), "a").message
    known(batch(project, "2,a,7", header="id,v,n"), "a", "b").build()
    assert project.published()["a"] == [(2, "a", 7), (3, "b", 8)] and rows(project, "a__rejects") == [(1, "b")]


def test_a_reject_never_replaces_a_later_row_of_its_key(project):
    model(known(batch(project, "1,b", "2,a"), "a"), f"unique_key='id', {KNOWN}").build()
    batch(project, "1,a", "2,b").build()
    known(batch(project, "3,a"), "a", "b").build()
    assert rows(project) == [(1, "a"), (2, "b"), (3, "a")] and rows(project, "a__rejects") == [(1, "b")]


def test_a_row_that_was_rejected_as_a_repeat_is_not_let_in_for_being_checked_alone(project):
    once = "{'name': 'once', 'check': 'row_number() over (partition by id order by v) = 1'}"
    model(known(batch(project, "1,a", "1,b"), "a", "b"), KNOWN.replace("]", f", {once}]")).build()
    known(batch(project, "2,a"), "a", "b", "c").build()
    assert rows(project) == [(1, "a"), (2, "a")] and rows(project, "a__rejects") == [(1, "b")]


def test_a_snapshot_leaves_a_key_open_when_its_new_version_is_rejected(project):
    model(known(batch(project, "1,a", "2,a", "3,a"), "a"), f"unique_key='id', {KNOWN}", materialized="snapshot").build()
    batch(project, "1,b", "2,a").build()
    assert project.sql("select id, v from a where valid_to is null order by id") == [(1, "a"), (2, "a")]


def test_a_snapshot_stops_when_all_that_is_left_of_its_input_is_an_old_reject(project):
    model(known(batch(project, "1,a", "9,z"), "a"), f"unique_key='id', {KNOWN}", materialized="snapshot").build()
    assert "would close every key" in batch(project, "9,z").failure()


def test_a_snapshot_stops_before_an_empty_input_closes_every_key(project):
    model(batch(project, "1,a"), "unique_key='id'", materialized="snapshot").build()
    message = model(project, "unique_key='id'", "from batch where false", "snapshot").failure()
    assert "would close every key" in message and "allow_empty" in message
    model(project, "unique_key='id', allow_empty=true", "from batch where false", "snapshot").build()
    assert project.sql("select valid_to is null from a") == [(False,)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("'bob' collate nocase", "'Bob' collate nocase"),
        ("'e' collate noaccent", "'é' collate noaccent"),
        ("['a' collate nocase]", "['A' collate nocase]"),
        ("interval 1 month", "interval 30 days"),
    ],
)
@pytest.mark.parametrize("materialized", ["snapshot", "incremental"])
def test_any_change_in_a_value_is_seen(project, materialized, before, after):
    for value in (before, after):
        result = model(project, "unique_key='id'", f"select 1 as id, {value} as v", materialized).build()
    assert step(result, "a").message.splitlines()[-1] in (
        "opened 1 version and closed 1",
        "added 0 rows and replaced 1",
    )


def test_a_full_refresh_is_advised_after_an_edit_and_not_for_other_variables(project):
    sql = "from batch where id = {{ var('day') }}"
    model(batch(project, "1,a", "2,b", "3,c"), sql=sql).build(vars={"day": 1})
    assert step(model(project, sql=f"-- one day\n{sql}").build(vars={"day": 2}), "a").message == "added 1 row"
    message = step(model(project, sql=f"{sql} and true").build(vars={"day": 3}), "a").message
    assert "older SQL" in message and "drop its 2 earlier rows" in message and "3}' -s a --full-refresh" in message


def test_a_renamed_project_does_not_start_its_history_again(project):
    model(batch(project, "1,a")).build()
    batch(project, "2,b").write({"project.yml": "name: store"})
    message = project.error()
    assert (
        "target/shop.duckdb holds the history of main.a" in message
        and not (project.root / "target/store.duckdb").exists()
    )
    project.database = shutil.move(project.database, project.root / "target/store.duckdb")
    project.build(adopt="*")
    assert rows(project) == [(1, "a"), (2, "b")]


def test_a_database_that_is_given_a_new_place_does_not_start_its_history_again(project):
    model(batch(project, "1,a")).configure("targets: {dev: {}, prod: {database: prod.duckdb}}").build()
    project.build(target="prod")
    assert (
        "rename target/shop.duckdb to shop.duckdb"
        in project.configure("targets: {dev: {database: shop.duckdb}}").error()
    )


def test_the_history_of_a_new_project_outlives_its_target_folder(tmp_path):
    etl_sql.init(tmp_path)
    etl_sql.build(tmp_path)
    shutil.rmtree(tmp_path / "target")
    assert built(etl_sql.build(tmp_path)) == set() and "*.duckdb" in (tmp_path / ".gitignore").read_text()


@pytest.mark.parametrize(
    ("key", "count"),
    [
        ("n", 0),
        ("-n", 0),
        ("nullif(n, 7)", 1),
        ("least(n, 29998)", 1),
        ("n % 29990", 10),
        ("if(n < 29998, n, 'nan'::double)", 1),
        ("(case n when 29998 then 'A' when 29999 then 'a' else format('{:05}', n) end) collate nocase", 1),
        ("union_value(n := if(n < 29998, n, null))", 1),
    ],
)
def test_the_key_of_a_large_batch_is_checked(project, key, count):
    config = "{{ config(materialized='incremental', unique_key='id') }}"
    project.models(big=f"{config} select {key} as id from range(30000) t(n)")
    if count:
        assert f"is NULL or repeated in the new rows: {count} value" in project.failure()
    else:
        assert project.build().ok
