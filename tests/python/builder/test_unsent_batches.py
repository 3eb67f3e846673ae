"""What a build owes to an export that appends is never lost, and never sent twice."""

import pytest
from harness import statuses
from servers import run_sql

import etl_sql
from etl_sql.builder.results import Observer


@pytest.fixture
def shop(project):
    project.url = f"sqlite:///{project.root / 'out.db'}"
    project.configure("exports: [{model: a, name: log, to: 'sqlite:///out.db', mode: append}]")
    batch(project, 1).build()
    return project


def batch(project, number):
    return project.models(a=f"select {number} as n")


def sent(project):
    return [n for (n,) in run_sql(project.url, "select n from a")]


def refuse(project, condition="true"):
    run_sql(
        project.url, f"create trigger closed before insert on a when {condition} begin select raise(abort, 'no'); end"
    )


class Killer(Observer):
    def published(self):
        raise KeyboardInterrupt


def kill_after_publishing(project):
    with pytest.raises(KeyboardInterrupt):
        project.build(observer=Killer())


def test_a_batch_survives_a_kill_after_its_publish(shop):
    kill_after_publishing(batch(shop, 2))
    batch(shop, 3).build()
    assert sent(shop) == [1, 2, 3]


@pytest.mark.parametrize("options", [["run"], ["build", "--exclude", "log"]])
def test_a_batch_that_no_build_was_to_send_is_neither_sent_unasked_nor_replaced(shop, options):
    assert batch(shop, 2).cli(*options).exit_code == 0
    assert "etl-sql export" in batch(shop, 3).failure() and sent(shop) == [1]
    assert etl_sql.export(shop.root).ok and shop.build() and sent(shop) == [1, 2, 3]


def test_a_batch_that_was_there_before_its_export_is_owed_once_that_fails(shop):
    run_sql(shop.url, "create table other (n integer check (n > 5))")
    shop.configure("exports: [{model: a, name: log, to: 'sqlite:///out.db', table: other, mode: append}]")
    assert not etl_sql.build(shop.root).ok
    assert "--discard-unsent log" in etl_sql.build(batch(shop, 7).root).error


def test_a_table_that_is_built_again_with_the_same_rows_is_no_new_batch(shop, monkeypatch):
    run_sql(shop.url, "delete from a")  # as the reader of a queue would
    monkeypatch.setattr("etl_sql.builder.recipes.__version__", "99")
    for options in ({}, {"full_refresh": True}, {}):
        shop.build(**options)
    assert sent(shop) == []
    assert etl_sql.run(batch(shop, 2).root).ok and shop.build(full_refresh=True) and sent(shop) == [2]


def test_a_batch_that_cannot_be_sent_stops_the_build_until_it_can(shop):
    refuse(shop)
    assert not etl_sql.build(batch(shop, 2).root).ok
    outcome = batch(shop, 3).cli("build")
    assert outcome.exit_code == 1 and "--discard-unsent log" in outcome.stderr and shop.sql("from a") == [(2,)]
    run_sql(shop.url, "drop trigger closed")
    shop.build()
    assert sent(shop) == [1, 2, 3]


def test_a_batch_can_be_given_up(shop):
    refuse(shop, "new.n = 2")
    assert not etl_sql.build(batch(shop, 2).root).ok
    assert batch(shop, 3).cli("build", "--discard-unsent", "log").exit_code == 0
    assert sent(shop) == [1, 3]


def test_a_batch_that_is_given_up_is_not_sent_though_it_stays_published(shop):
    etl_sql.run(batch(shop, 666).root)
    assert "Did you mean 'log'?" in shop.error("build", "--discard-unsent", "lgo")
    shop.build(discard_unsent="log")
    shop.build()
    assert sent(shop) == [1]


def test_a_command_that_does_not_export_stops_too(shop):
    etl_sql.run(batch(shop, 2).root)
    assert "etl-sql export" in etl_sql.run(batch(shop, 3).root).error
    assert etl_sql.export(shop.root).ok and etl_sql.run(shop.root).ok and sent(shop) == [1, 2]


def test_a_batch_that_was_never_tested_is_not_sent_if_it_fails(shop):
    etl_sql.run(batch(shop, -2).write({"tests/positive.sql": "from a where n < 0"}).root)
    assert not etl_sql.export(shop.root).ok and not etl_sql.build(shop.root).ok and sent(shop) == [1]


def test_a_batch_is_owed_through_a_view(shop):
    shop.write({"seeds/raw.csv": "n\n2\n"}).models(a="{{ config(materialized='view') }} from raw").build()
    for command in (etl_sql.seed, etl_sql.run):
        assert command(shop.write({"seeds/raw.csv": "n\n3\n"}).root).ok
    assert "has not appended" in shop.write({"seeds/raw.csv": "n\n4\n"}).failure()
    assert etl_sql.export(shop.root).ok and shop.build() and sent(shop) == [1, 2, 3, 4]


def test_a_view_over_an_incremental_table_sends_each_row_once(shop):
    for number in (2, 3):
        view = "{{ config(materialized='view') }} from kept"
        shop.models(a=view, kept=f"{{{{ config(materialized='incremental') }}}} select {number} as n").build()
    assert sent(shop) == [1, 2, 3]


def test_a_renamed_export_inherits_what_was_owed(shop):
    kill_after_publishing(batch(shop, 2))
    batch(shop, 3).configure("exports: [{model: a, name: renamed, to: 'sqlite:///out.db', mode: append}]").build()
    assert sent(shop) == [1, 2, 3] and set(statuses(shop.build()).values()) == {"unchanged"}


def test_a_batch_is_owed_to_its_destination_wherever_that_is_listed(project):
    first, second = ({"model": "a", "to": "sqlite:///out.db", "table": name, "mode": "append"} for name in "ab")
    project.url = f"sqlite:///{project.root / 'out.db'}"
    kill_after_publishing(batch(project, 1).configure(f"exports: {[first]}"))
    batch(project, 2).configure(f"exports: {[second, first]}").build()
    assert sent(project) == [1, 2] and run_sql(project.url, "select n from b") == [(2,)]


def test_a_batch_is_not_forgotten_when_its_model_is_renamed(shop):
    kill_after_publishing(batch(shop, 2))
    (shop.root / "models/a.sql").rename(shop.root / "models/b.sql")
    shop.configure("exports: [{model: b, name: log, to: 'sqlite:///out.db', mode: append}]")
    assert "which is in the table a" in shop.failure()


def test_a_view_over_a_file_has_a_new_batch_when_the_file_changes(shop):
    for number in (2, 3):
        shop.write({"a.csv": f"n\n{number}\n"}).models(a="{{ config(materialized='view') }} from 'a.csv'").build()
    assert sent(shop) == [1, 2, 3]


def test_a_view_of_the_latest_rows_is_sent_before_it_moves_on(shop):
    def day(number):
        view = "{{ config(materialized='view') }} select max(n) as n from kept"
        return shop.models(a=view, kept=f"{{{{ config(materialized='incremental') }}}} select {number} as n")

    day(2).build()
    kill_after_publishing(day(3))
    day(4).build()
    assert sent(shop) == [1, 2, 3, 4]


def test_a_view_that_only_joins_a_table_that_keeps_rows_sends_each_batch_whole(shop):
    kept = "{{ config(materialized='incremental') }} select 0 as extra"
    shop.models(a="{{ config(materialized='view') }} select n + extra as n from raw join kept on true", kept=kept)
    for rows in ("2", "2\n3"):
        shop.write({"seeds/raw.csv": f"n\n{rows}\n"}).build()
    assert sent(shop) == [1, 2, 2, 3]


def test_a_new_name_does_not_send_a_batch_again(shop):
    run_sql(shop.url, "delete from a")
    shop.configure("exports: [{model: a, name: renamed, to: 'sqlite:///out.db', mode: append}]").build()
    assert sent(shop) == []
