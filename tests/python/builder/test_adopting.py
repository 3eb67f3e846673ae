import pytest
from harness import step
from servers import run_sql

import etl_sql

RULE = "unique_key='id', rules=[{'name': 'small', 'check': 'v < %d'}]"


def disown(days, *tables):
    for table in tables:
        days.sql(f"comment on table {table} is null")


@pytest.mark.parametrize("tables", [["a", "a__rejects"], ["a__rejects"]])
def test_adopted_rejects_are_kept_and_can_be_let_in(days, tables):
    days.model("incremental", RULE % 10).day("(1, 1)", "(2, 20)")
    disown(days, *tables)
    days.day("(1, 1)", adopt="a")
    assert days.sql("select id from a__rejects") == [(2,)]
    days.day("(3, 30)")
    assert sorted(days.sql("select id from a__rejects")) == [(2,), (3,)]
    days.model("incremental", RULE % 25).day("(3, 30)")
    assert days.rows() == [(1, 1), (2, 20)]


def test_an_undo_of_the_adoption_keeps_the_rejects(days):
    days.model("incremental", RULE % 10).day("(1, 1)", "(2, 20)")
    disown(days, "a", "a__rejects")
    days.day("(3, 30)", adopt="a")
    days.day("(1, 1)", undo="last")
    assert days.sql("select id from a__rejects") == [(2,)]


def test_a_table_that_is_only_named_like_the_rejects_is_not_emptied(days):
    days.sql("create table a as select 1 as id, 1 as v")
    days.sql("create table a__rejects as select 'mine' as note")
    assert "a__rejects has no column" in days.model("incremental", RULE % 10).feed("(2, 2)").failure(adopt="*")
    assert days.sql("select * from a__rejects") == [("mine",)]


def test_a_sum_of_integers_and_its_rejects_move_to_postgres(project, postgres_url):
    config = "materialized='incremental', unique_key='day', rules=[{'name': 'small', 'check': 'total < 100'}]"
    exports = ", ".join(f"{{model: {name}, to: '{postgres_url}', targets: [dev]}}" for name in ("a", "a__rejects"))
    project.configure(f"targets: {{dev: {{}}, team: {{database: '{postgres_url}'}}}}\nexports: [{exports}]")

    def totals_of(rows):
        return project.models(
            a=f"{{{{ config({config}) }}}} select day, sum(n) as total from {rows} t(day, n) group by 1"
        )

    assert totals_of("(values (1, 5), (2, 500))").build().ok
    assert step(totals_of("(values (3, 7))").build(target="team", adopt="a"), "a").status == "built"
    assert sorted(run_sql(postgres_url, "select day, total from a")) == [(1, 5), (3, 7)]
    assert run_sql(postgres_url, "select day, total from a__rejects") == [(2, 500)]
    assert etl_sql.build(project.root, target="team").ok
