import gzip
import random
import threading
import time
from contextlib import closing

import pytest
from harness import example, step
from servers import connect, run_sql

import etl_sql

VIEW = "{{ config(materialized='view') }} "


@pytest.fixture
def shop(project, postgres_url):
    project.sql = lambda statement: run_sql(postgres_url, statement)
    return project.configure(f"dialect: postgres\ntargets: {{dev: {{database: '{postgres_url}'}}}}")


def test_other_peoples_views_grants_and_indexes_survive(shop):
    shop.models(a="select 1 as n", b="select * from a", v=VIEW + "select * from b", c="select 1 as n").build()
    shop.sql("create view theirs as select n from v; create index their_index on a (n); grant select on c, v to public")
    shop.models(a="select 2 as n, 'x'::text as more", c="select 2 as n").build()
    assert shop.sql("select * from theirs, v, c") == [(2, 2, "x", 2)]
    assert shop.sql("select indexname from pg_indexes where tablename = 'a'") == [("their_index",)]
    assert shop.sql(
        "select has_table_privilege('public', 'c', 'select') and has_table_privilege('public', 'v', 'select')"
    ) == [(True,)]
    message = shop.models(a="select 'x'::text as more", c="select 3 as n").failure()
    assert "their_index" in message and shop.sql("select * from theirs, c") == [(2, 2)]


def test_a_change_that_would_break_their_view_names_it(shop):
    shop.models(a="select 1 as n").build()
    shop.sql("create view theirs as select n from a")
    assert "view theirs" in shop.models(a="select 'x'::text as n").failure()
    assert "view theirs" in shop.models(a="select 1 as other").failure()
    (shop.root / "models/a.sql").unlink()
    assert "theirs" in shop.cli("clean", "--yes").stderr and shop.sql("select * from theirs") == [(1,)]


def test_their_rows_are_never_deleted_through_a_foreign_key(shop):
    shop.models(a="select 1 as n").build()
    shop.sql(
        "alter table a add primary key (n); create table child (n int references a on delete cascade); insert into child values (1)"
    )
    assert "child has a foreign key" in shop.models(a="select 1 as n union select 2").failure()
    assert shop.sql("select * from child") == [(1,)]


def test_columns_keep_the_models_order_when_rows_are_replaced(shop):
    shop.models(a="select 0 as id, 1 as debit, 2 as credit").build()
    shop.sql("create index their_index on a (id)")
    shop.models(a="select 0 as id, 3 as fee, 2 as credit, 1 as debit").build()
    assert shop.sql("select * from a") == [(0, 3, 2, 1)]
    for moved_or_renamed in ("select 3 as fee, 0 as id", "select 0 as key"):
        assert "their_index" in shop.models(a=moved_or_renamed).failure()
    assert shop.sql("select indexname from pg_indexes where tablename = 'a'") == [("their_index",)]


def test_access_is_no_wider_after_a_publish(shop):
    shop.sql("alter default privileges grant select on tables to public")
    shop.models(a="select 1 as n", b="select 1 as n", v=VIEW + "select * from a").build()
    shop.sql("revoke all on a, v from public; alter view v set (security_barrier = true)")
    shop.models(a="select 2 as n", b="select 2 as n", v=VIEW + "select n from a").build()
    readable = "select has_table_privilege('public', name, 'select') from unnest(array['a', 'b', 'v']) as name"
    assert shop.sql(readable) == [(False,), (True,), (False,)]
    assert shop.sql("select reloptions from pg_class where relname = 'v'") == [(["security_barrier=true"],)]


@pytest.mark.parametrize(
    ("theirs", "named"),
    [
        ("create table archive () inherits (a)", "archive inherits"),
        (
            "alter table a enable row level security, force row level security; "
            "create policy s on a for select using (true); create policy i on a for insert with check (true)",
            "row-level security",
        ),
    ],
)
def test_a_table_whose_rows_cannot_be_replaced_exactly_is_left(shop, theirs, named):
    shop.models(a="select 1 as n").build()
    shop.sql(theirs)
    assert named in shop.models(a="select 2 as n").failure() and shop.sql("select * from a") == [(1,)]


def test_a_database_that_replicates_every_table(shop, postgres_server, postgres_url):
    superuser = postgres_server.rpartition("/")[0] + "/" + postgres_url.rpartition("/")[2]
    run_sql(superuser, "create publication everything for all tables")
    shop.models(a="select 1 as n").build()
    assert shop.models(a="select 2 as n").build().published


def test_our_own_views_follow_any_change(shop):
    shop.models(a="select 1 as n", v=VIEW + "select * from a", w=VIEW + "select * from v").build()
    shop.models(a="select 'x'::text as other").build()
    shop.models(a="select 'y'::text as other").build(select="a")
    shop.models(v="select * from a").build()
    assert shop.sql("select other from w") == [("y",)]


def test_long_names_do_not_collide(shop):
    long = "é" * 40
    shop.models(
        **{f"{long}1": "select 1 as n", f"{long}2": "select 2 as n"},
        both=f'select a.n + b.n as n from "{long}1" a, "{long}2" b',
    )
    assert shop.build().published and shop.sql('select * from "both"') == [(3,)]
    result = shop.build()
    assert not result.published and not result.leftovers
    assert "63 bytes" in shop.models(both=f"select 1 as {'x' * 64}").failure()


def test_a_long_reader_cannot_hang_a_publish(shop, postgres_url):
    shop.models(a="select 1 as n").build()
    with closing(connect(postgres_url)) as reader:
        reader.execute("begin; select * from a")
        outcome = shop.models(a="select 2 as n").cli("build", "--wait", "0.3")
        assert outcome.exit_code == 3 and f"PID {reader.info.backend_pid}" in outcome.stderr
    assert shop.build().published and shop.sql("select * from a") == [(2,)]


def test_runs_take_turns(shop):
    first = shop.models(a="select 1 as n", slow="select n from a, pg_sleep(60)").start("build")
    first.stdout.readline()
    outcome = shop.cli("build", "--wait", "0.1")
    first.terminate()
    first.communicate(timeout=30)
    assert outcome.exit_code == 3 and "etl-sql" in outcome.stderr and first.returncode == 143


def test_a_reader_never_sees_a_missing_table_or_a_mix(shop, postgres_url):
    def at_version(number):
        return shop.models(
            a=f"select {number} as n", b="select * from a", c="select * from b", v=VIEW + "select * from b"
        )

    at_version(0).write({"tests/t.sql": "select * from a where n % 5 = 4"}).build()
    shop.sql("create index on c (n)")  # so that one table has its rows replaced, while the others are swapped
    seen, stop = set(), threading.Event()

    def poll(statement):
        with closing(connect(postgres_url)) as reader:
            while not stop.wait(0.002):
                try:
                    seen.add(tuple(reader.execute(statement).fetchall()))
                except Exception as error:
                    seen.add(str(error))

    readers = [threading.Thread(target=poll, args=[f"select * from {order}"]) for order in ("a, b, c, v", "v, c, b, a")]
    for reader in readers:
        reader.start()
    chance = random.Random(3)
    try:
        for number in range(1, 13):
            if number % 2:
                etl_sql.build(at_version(number).root)
                continue
            process = at_version(number).start("build")
            for _ in range(chance.randint(3, 5)):
                process.stdout.readline()
            time.sleep(chance.random() * 0.03)
            process.kill()
            process.communicate()
    finally:
        stop.set()
        for reader in readers:
            reader.join()
    assert len(seen) > 4 and seen <= {((number,) * 4,) for number in range(13) if number % 5 != 4}


def test_the_urls_example(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("POSTGRES_URL", postgres_url)
    folder = example("urls_postgres", tmp_path)
    result = etl_sql.build(folder, vars={"version": 2024})
    assert result.ok, result
    assert run_sql(postgres_url, "select domain_of_url from urls_2024.norm") == [("hello.com",), ("world.org",)]
    assert gzip.decompress((folder / "exports/norm.csv.gz").read_bytes()).startswith(b"id,name,url,domain_of_url\n")


@pytest.mark.parametrize(
    "clock",
    [
        "'now'::timestamp",
        "'now()'::timestamp",
        "'[2020-01-01,now]'::tsrange",
        "date 'today'",
        "date '2024-01-01' < 'Yesterday 10:00'",
        "age(date '2024-01-01')",
    ],
)
def test_every_spelling_of_the_clock_rebuilds(shop, clock):
    shop.models(a=f"select {clock} as x", b="select 'not now' as x").build()
    assert [step.name for step in shop.build().steps if step.status == "built"] == ["a"]


@pytest.mark.parametrize("values", [("'{\"a\": 1}'::json", "'{\"a\": 2}'::json"), ("'bob'::citext", "'Bob'::citext")])
def test_a_snapshot_sees_a_change_in_a_type_with_a_loose_equality_or_none(shop, values):
    shop.sql("create extension citext")
    for at, value in enumerate([values[0], values[0], values[1]]):
        shop.models(
            a=f"{{{{ config(materialized='snapshot', unique_key='id') }}}} select max(1) as id, {value} as v where {at} >= 0"
        )
        shop.build()
    assert shop.sql("select valid_to is null from a order by valid_from") == [(False,), (True,)]
    assert step(shop.build(), "a").reason is None


def test_state_of_format_1_gains_its_facts_under_somebodys_view(shop):
    log = "{{ config(materialized='incremental') }} select * from raw"
    shop.write({"seeds/raw.csv": "n\n1\n"}).models(log=log).build()
    shop.sql("alter table _etl_sql.state drop column facts; update _etl_sql.format set version = 1")
    shop.sql("create view theirs as select node from _etl_sql.state")
    shop.models(log=f"{log} where true").build()
    assert shop.sql("select * from log") == [(1,)] and shop.sql("select * from _etl_sql.format") == [(2,)]
    assert shop.sql("select count(facts), count(*) from _etl_sql.state") == [(2, 2)]
