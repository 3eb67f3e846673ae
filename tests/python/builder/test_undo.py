"""`build --undo` on each kind of table that keeps its rows. test_any_history.py plays it in longer histories."""

import gzip
from pathlib import Path

import pytest
from harness import step
from servers import run_sql

import etl_sql

RULES = "rules=[{'name': 'small', 'check': 'v < 100'}], max_rejected='100%'"
KINDS = {
    "merge": ("incremental", "unique_key='id'"),
    "expression": ("incremental", "unique_key='id + 0'"),
    "delete+insert": ("incremental", "unique_key='id', incremental_strategy='delete+insert'"),
    "append": ("incremental", ""),
    "rules": ("incremental", f"unique_key='id', {RULES}"),
    "hook": ("incremental", "unique_key='id', post_hook='delete from {{ this }} where v = 30'"),
    "snapshot": ("snapshot", f"unique_key='id', {RULES}"),
}
COUNTED = "select count(*) as n, sum(v) as total from a"


def everything(days):
    names = days.sql("select table_name from information_schema.tables where table_name in ('a', 'a__rejects', 'b')")
    return {name: sorted(days.sql(f"select * from {name}"), key=repr) for (name,) in names}


def kept_rows(days):
    where = "table_schema = '_etl_sql' and table_name like 'undo.%'"
    names = days.sql(f"select table_name from information_schema.tables where {where}")
    return sum(days.sql(f'select count(*) from _etl_sql."{name}"')[0][0] for (name,) in names)


@pytest.mark.parametrize("kind", KINDS)
def test_runs_are_taken_back_and_so_is_the_undo(days, kind):
    days.model(*KINDS[kind]).models(b=COUNTED).day("(1, 10)", "(2, 20)", "(7, 700)")
    good = ("(2, 21)", "(3, 30)")
    days.day(*good)
    before = everything(days)
    days.day("(1, 11)", "(3, 31)", "(4, 400)", "(7, 70)")
    days.day("(1, 12)", "(2, 21)", "(5, 50)")
    after = everything(days)
    result = days.feed(*good).build(undo=3)
    assert result.published and step(result, "a").reason.startswith("took back 2 runs, from 3 to 4")
    assert everything(days) == before != after
    assert not days.build().published
    days.feed("(1, 12)", "(2, 21)", "(5, 50)").build(undo="last")
    assert everything(days) == after


def test_a_revert_and_one_command_mend_a_bad_release(days):
    days.model("incremental", "unique_key='id'").day("(1, 10)")
    days.model("incremental", "unique_key='id'", "select id, v * 100.5 as v, 'x' as extra from raw").day("(2, 20)")
    days.model("incremental", "unique_key='id'").build(undo="last")
    assert days.rows() == [(1, 10), (2, 20)] and days.columns() == ["id integer", "v integer"]


def test_a_new_column_is_taken_back_without_a_copy_of_the_table(days):
    days.model("incremental").day(*(f"({n}, 0)" for n in range(50)))
    assert kept_rows(days) == 0
    days.day("(50, 0, 'x')", columns="id, v, extra")
    assert kept_rows(days) == 1
    days.feed("(51, 0)").build(undo=2)
    assert days.columns() == ["id integer", "v integer"] and len(days.rows()) == 51 and (50, 0) not in days.rows()


@pytest.mark.parametrize("materialized", ["incremental", "table", "view"])
def test_a_full_refresh_is_taken_back(days, materialized):
    days.model("incremental", RULES).day("(1, 10)", "(2, 200)")
    days.day("(3, 30)")
    before = everything(days)
    days.model(materialized).build(full_refresh=True)
    assert days.rows() == [(3, 30)]
    days.model("incremental", RULES).build(undo="last")
    assert everything(days) == before


def test_a_table_that_the_runs_began_starts_from_nothing(days):
    days.model("table").day("(1, 10)")
    days.model("incremental").day("(2, 20)")
    days.day("(3, 30)")
    days.model("table").build(undo=2)
    assert days.rows() == [(3, 30)]


def test_a_failed_undo_changes_nothing(days):
    days.model("incremental", "unique_key='id'").models(b=COUNTED).day("(1, 10)")
    days.day("(1, 11)", "(2, 20)")
    before = everything(days)
    days.feed("(3, 30)").write({"tests/t.sql": "select * from a where v = 10"}).failure(undo=2)
    assert everything(days) == before
    assert etl_sql.show("select id from a order by id", days.root, unpublished=True) == [{"id": 1}, {"id": 3}]
    days.build(exclude="t")
    assert days.rows() == [(1, 11), (2, 20), (3, 30)]
    days.build(undo=2, exclude="t")
    assert days.rows() == [(1, 10), (3, 30)]


def test_a_view_that_the_bad_run_left_alone_is_tested_on_the_restored_rows(days):
    days.model("incremental").models(b="{{ config(materialized='view') }} select * from a").day("(1, 10)")
    days.day("(2, 20)", select="+a")
    days.feed("(1, 10)").write({"tests/t.sql": "select * from b where v = 20"}).build(undo=2)
    assert days.sql("select * from b") == [(1, 10)]


def test_a_cursor_goes_back_too(project, web):
    rows = [{"id": 1, "at": 1, "v": 10}]
    asked = []

    def reply(request):
        asked.append(request.query.get("since"))
        return [row for row in rows if row["at"] >= int(request.query.get("since", 0))]

    web.routes["/rows"] = reply
    source = f"{{from: '{web.url('/rows')}', incremental: {{cursor: at, unique_key: id, param: since}}}}"
    project.configure(f"sources: {{s: {source}}}").build()
    rows += [{"id": 2, "at": 2, "v": -1}, {"id": 3, "at": 3, "v": -1}]
    project.build()
    rows[1:] = [{"id": 2, "at": 2, "v": 20}]
    project.build(undo="last")
    assert asked[-1] == "1" and project.sql("select id, v from s order by id") == [(1, 10), (2, 20)]


def test_it_names_the_exports_that_it_cannot_take_back(project):
    url = f"sqlite:///{project.root}/out.db"
    project.configure("""
        exports:
          - {model: a, to: a.csv, name: file}
          - {model: a, to: "sqlite:///out.db", table: whole, name: whole}
          - {model: a, to: "sqlite:///out.db", table: log, mode: append, name: log}
          - {model: a, to: "sqlite:///out.db", table: latest, mode: upsert, primary_key: id, name: latest}
    """)
    for number in (1, 2):
        project.models(raw=f"select {number} as id", a="{{ config(materialized='incremental') }} from raw").build()
    outcome = project.models(raw="select 1 as id").cli("build", "--undo", "last")
    assert outcome.exit_code == 0 and "keep what they were sent: log, latest" in outcome.stdout
    assert (project.root / "a.csv").read_text().split() == ["id", "1"]
    assert run_sql(url, "select * from whole") == [(1,)] and run_sql(url, "select * from log") == [(1,), (2,)]


def test_rows_are_kept_only_as_long_as_the_settings_say(days):
    settings = (days.root / "project.yml").read_text()
    days.write({"project.yml": settings + "\nundo: {days: 0, runs: 2}"}).model("incremental", "unique_key='id'")
    for number in range(5):
        days.day(f"(1, {number})")
    assert kept_rows(days) == 4
    assert "Only the runs after 3" in days.error("build", "--undo", "3")
    days.feed("(2, 0)").build(undo=4)
    assert days.rows() == [(1, 2), (2, 0)]
    days.write({"project.yml": settings + "\nundo: false"}).day("(2, 1)")
    assert kept_rows(days) == 0 and "no longer kept" in days.error("build", "--undo", "last")


def test_clean_drops_them_when_it_is_told_to(days):
    days.model("incremental", "unique_key='id'").day("(1, 1)")
    days.day("(1, 2)")
    assert "add --undo" in days.cli("clean", "--yes").stderr and kept_rows(days) == 2
    assert "2 rows kept to undo 2 runs" in days.cli("clean", "--undo", "--yes").stdout and kept_rows(days) == 0
    assert "no longer kept" in days.error("build", "--undo", "2")
    days.day("(1, 3)")
    (days.root / "models/a.sql").unlink()
    assert days.build().leftovers and etl_sql.clean(days.root, yes=True).steps and kept_rows(days) == 0
    etl_sql.clean(days.root, all=True, yes=True)
    assert not days.sql("select * from information_schema.tables where table_schema = '_etl_sql'")


def test_what_cannot_be_undone_is_refused(project):
    assert "No run has published" in project.error("build", "--undo", "last")
    for number in (1, 2):
        project.models(raw=f"select {number} as id", a="{{ config(materialized='incremental') }} from raw").build()
    assert "no run 0" in project.error("build", "--undo", "0")
    assert "is not a run" in project.error("build", "--undo", "yesterday")
    assert "has to take back a" in project.error("build", "--undo", "2", "-s", "raw")
    assert "cannot be used with --partial" in project.error("build", "--undo", "2", "--partial")
    assert project.sql("from a") == [(1,), (2,)]


def test_a_run_of_an_earlier_release_cannot_be_undone(project):
    stored = gzip.decompress(Path(__file__).with_name("formats").joinpath("1.duckdb.gz").read_bytes())
    project.write({"target/shop.duckdb": stored})
    assert [run["ok"] for run in etl_sql.history(project.root).runs] == [True, True]
    assert "an earlier release" in project.error("build", "--undo", "last")


@pytest.mark.parametrize("name", ["renamed", "A"])
def test_a_table_is_taken_back_whatever_its_model_was_called_meanwhile(project, name):
    keyed = "{{ config(materialized='incremental', unique_key='id', alias='%s') }} select %s as id"
    project.models(a=keyed % ("a", 1)).build()
    (project.root / "models/a.sql").unlink()
    project.models(**{name: keyed % (name if name == "A" else "a", 2)}).build()
    (project.root / f"models/{name}.sql").unlink()
    project.models(a=keyed % ("a", 1)).build(undo="last")
    assert project.sql("from a") == [(1,)]


def test_hooks_give_a_restored_table_its_index_and_do_not_change_its_rows_again(days):
    settings = "post_hook='update {{ this }} set v = v + 1', indexes=[{'columns': ['id']}]"
    days.model("incremental", settings).day("(1, 10)")
    days.day("(2, 20)")
    days.feed("(1, 10)").build(undo="last")
    assert days.rows() == [(1, 11)]
    assert days.sql("select count(*) from pg_catalog.pg_indexes where tablename = 'a'") == [(1,)]


def test_runs_that_change_no_row_do_not_push_a_real_change_out(project):
    project.configure("undo: {days: 0, runs: 1}").models(
        a="{{ config(materialized='incremental', unique_key='id') }} select id from raw"
    )
    for number in (1, 2, 2, 2):
        project.models(raw=f"select {number} as id, now() as at").build()
    project.models(raw="select 1 as id").build(undo=2)
    assert project.sql("from a") == [(1,)]


def test_a_selection_names_what_it_leaves_with_the_old_rows(project):
    project.configure("exports: [{model: b, to: b.csv, name: file}]").models(b="from a")
    for number in (1, 2):
        project.models(a=f"{{{{ config(materialized='incremental') }}}} select {number} as id").build()
    outcome = project.cli("build", "--undo", "2", "-s", "a")
    assert "until they are built: b, file" in outcome.stderr and "cannot be taken back" not in outcome.stdout


def test_an_undo_names_a_table_that_it_leaves_with_fewer_rows(days):
    days.model("incremental", "unique_key='id'")
    for day in (1, 2, 3):
        days.day(f"({day}, 0)")
    assert "fewer" not in days.cli("build", "--undo", "last").stderr
    assert "leaves a with 1 row fewer than it had" in days.cli("build", "--undo", "2").stderr
    assert days.rows("id") == [(1,), (3,)]
