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


@pytest.mark.parametrize(
    "publish_only",
    [kill_after_publishing, lambda project: etl_sql.run(project.root), lambda project: project.build(exclude="log")],
)
def test_a_batch_is_sent_before_it_is_replaced(shop, publish_only):
    publish_only(batch(shop, 2))
    batch(shop, 3).build()
    assert sent(shop) == [1, 2, 3]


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


def test_a_command_that_does_not_export_stops_too(shop):
    etl_sql.run(batch(shop, 2).root)
    assert "etl-sql export" in etl_sql.run(batch(shop, 3).root).error
    assert etl_sql.export(shop.root).ok and etl_sql.run(shop.root).ok and sent(shop) == [1, 2]


def test_a_batch_that_was_never_tested_is_not_sent_if_it_fails(shop):
    etl_sql.run(batch(shop, -2).write({"tests/positive.sql": "from a where n < 0"}).root)
    assert "Found 1 row" in batch(shop, 3).failure() and sent(shop) == [1]


def test_a_batch_is_owed_through_a_view(shop):
    shop.write({"seeds/raw.csv": "n\n2\n"}).models(a="{{ config(materialized='view') }} from raw").build()
    for command in (etl_sql.seed, etl_sql.run):
        assert command(shop.write({"seeds/raw.csv": "n\n3\n"}).root).ok
    shop.write({"seeds/raw.csv": "n\n4\n"}).build()
    assert sent(shop) == [1, 2, 3, 4]


def test_a_renamed_export_inherits_what_was_owed(shop):
    etl_sql.run(batch(shop, 2).root)
    batch(shop, 3).configure("exports: [{model: a, name: renamed, to: 'sqlite:///out.db', mode: append}]").build()
    assert sent(shop) == [1, 2, 3] and set(statuses(shop.build()).values()) == {"unchanged"}
