"""A step runs only when something that goes into it has changed."""

import os
import random
import shutil
import subprocess
import sys

import pytest
from harness import Project, built, statuses, step

import etl_sql
from etl_sql.builder.results import Observer

VIEW = "{{ config(materialized='view') }} "


@pytest.fixture
def shop(project):
    project.configure("vars: {least: 0}").write(
        {
            "seeds/raw.csv": "id\n1\n",
            "macros/m.sql": "create macro inner_one() as 1; create macro one() as inner_one(); create macro two() as 2",
            "macros/j.sql": "{% macro three() %}3{% endmacro %}",
            "models/a.sql": "select id + one() as id from raw where id > {{ var('least') }}",
            "models/b.sql": "select two() as id, {{ three() }} as n",
            "models/c.sql": "select id from a group by id",
            "models/s.yml": "models: [{name: c, description: Old, columns: [{name: id, tests: [unique]}]}]",
        }
    ).build()
    return project


def edit(project, name, old, new):
    path = project.root / name
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "old", "new", "rebuilt"),
    [
        ("seeds/raw.csv", "1", "2", {"raw": "the file changed", "a": "seed raw changed", "c": "model a changed"}),
        ("models/c.sql", "group by", "/* why */\n  group\n  by", {}),
        ("models/s.yml", "Old", "New", {}),
        ("macros/m.sql", "as 2", "as -- two\n 2", {}),
        ("macros/m.sql", "as 2", "as 4", {"b": "macro two changed"}),
        ("macros/m.sql", "as 1", "as 5", {"a": "macro inner_one changed", "c": "model a changed"}),
        ("macros/j.sql", "3", "6", {"b": "the SQL changed"}),
        ("project.yml", "0", "-1", {"a": "the SQL changed", "c": "model a changed"}),
        ("project.yml", "{least", "{unused: 1, least", {}),
    ],
)
def test_an_edit_rebuilds_what_it_affects_and_list_says_so_first(shop, name, old, new, rebuilt):
    edit(shop, name, old, new)
    for result in (etl_sql.list(shop.root), shop.build()):
        assert {step.name: step.reason for step in result.steps if step.kind != "test" and step.reason} == rebuilt


def test_a_new_file_time_or_a_lost_cache_rebuilds_nothing_and_nothing_is_written(shop):
    before = shop.database.read_bytes()
    os.utime(shop.root / "seeds/raw.csv", (1, 1))
    (shop.root / "target/cache.json").unlink()
    assert set(statuses(shop.build()).values()) == {"unchanged"} and shop.database.read_bytes() == before


def test_an_edit_of_the_same_size_and_time_is_noticed_in_a_large_file(project, monkeypatch):
    monkeypatch.setattr("etl_sql.project.cache._ALWAYS_HASHED_BYTES", 0)
    project.write({"seeds/raw.csv": "id\n1\n"}).build()
    with monkeypatch.context() as later:
        later.setattr("time.time_ns", lambda: 2**62)
        project.build()
    edit(project, "seeds/raw.csv", "1", "2")
    assert built(project.build()) == {"raw"}


def test_a_dropped_table_is_rebuilt(shop):
    shop.sql("drop table a")
    assert built(shop.build()) == {"a"}


@pytest.mark.parametrize(
    "sql",
    [
        "select now()",
        "select current_date",
        'select "current_date"',
        "select (timestamp '2020-01-01').age()",
        "select age(timestamp '2020-01-01')",
        "select random()",
        "select dice()",
        "from clock",
        "from theirs",
        "from range(9) using sample 1",
    ],
)
def test_what_can_change_by_itself_always_rebuilds(project, sql):
    project.sql("create table theirs as select 1")
    project.write({"macros/m.sql": "create macro dice() as uuid()"}).models(
        clock=VIEW + "select today()", a=sql, b="from a"
    )
    project.build()
    assert {"a", "b"} <= built(project.build(select="a+"))


def test_words_that_only_look_volatile_do_not(project):
    project.models(
        a="select 'now()' as now, 1 as random, age(date '2024-01-01', date '2020-01-01') -- current_date"
    ).build()
    assert built(project.build()) == set()


def test_a_model_that_reads_files_rebuilds_when_they_change(project):
    project.write({"in/a.csv": "n\n1\n"}).models(v=VIEW + "from read_csv('in/*.csv')", a="from v").build()
    assert built(project.build()) == set()
    assert "a" in built(project.write({"in/b.csv": "n\n2\n"}).build(select="a"))


def test_a_copied_project_reads_its_own_files(project, tmp_path):
    project.write({"data/r.csv": "n\n1\n"})
    project.models(v=VIEW + "from read_csv('data/r.csv')", a="from v", b="select filename from 'data/r.csv'").build()
    copy = Project(shutil.copytree(project.root, tmp_path / "copy"))
    project.write({"data/r.csv": "n\n999\n"})
    copy.configure("exports: [{model: v, to: v.csv}]")
    assert "reads the files of the folder that it was built in" in etl_sql.export(copy.root).steps[0].message
    copy.models(a="select n from v").build()
    assert copy.published() == {"v": [(1,)], "a": [(1,)], "b": [(str(copy.root / "data/r.csv"),)]}


@pytest.mark.parametrize(
    ("name", "sql"), [("seeds/r.csv", "from r"), ("data/r.csv", "from 'data/r.csv'"), ("data/r.csv", "from v")]
)
def test_a_file_that_changes_during_a_run_and_is_put_back(project, name, sql):
    class Meddler(Observer):
        def planned(self, names):
            project.write({name: "n\n2\n"})

    project.write({"data/r.csv": "n\n1\n", name: "n\n1\n"}).models(v=VIEW + "from 'data/r.csv'", a=sql)
    project.build(observer=Meddler())
    assert project.sql("from a") == [(2,)]
    project.write({name: "n\n1\n"}).build()
    assert project.sql("from a") == [(1,)] and built(project.build()) == set()


@pytest.mark.parametrize("hidden", [".b.csv", "~$b.csv"])
def test_a_hidden_file_that_a_models_glob_reads_is_noticed(project, hidden):
    project.write({"data/a.csv": "n\n1\n", f"data/{hidden}": "n\n10\n"})
    project.models(a="select sum(n) from read_csv('data/*.csv')").build()
    (project.root / "data" / hidden).unlink()
    project.build()
    assert project.sql("from a") == [(1,)]


def test_a_macro_that_is_made_changed_or_dropped_by_hand_is_noticed(project):
    project.models(a="select round(1.7)::int").build()
    for statement, expected in [
        ("create macro round(x) as 5", 5),
        ("create or replace macro round(x) as 6", 6),
        ("drop macro round", 2),
    ]:
        project.sql(statement)
        project.build()
        assert project.sql("from a") == [(expected,)]


@pytest.mark.parametrize("select", [None, "a"])
def test_a_deleted_macro_that_a_view_left_in_the_database_is_not_used(project, select):
    project.write({"macros/m.sql": "create macro round(x) as floor(x)"})
    project.models(v=VIEW + "select round(1.7)::int", a="select round(1.7)::int").build()
    (project.root / "macros/m.sql").unlink()
    project.build(select=select)
    assert project.published() == {"v": [(2,)], "a": [(2,)]} and built(project.build()) == set()


def test_a_model_that_calls_a_deleted_macro_fails_as_it_would_from_nothing(project):
    project.write({"macros/m.sql": "create macro twice(x) as 2 * x"}).models(v=VIEW + "select twice(1)").build()
    (project.root / "macros/m.sql").unlink()
    assert "'twice', which is no longer in macros/" in project.failure() and project.sql("from v") == [(2,)]


def test_a_views_macro_that_is_dropped_by_hand_is_stored_again(project):
    project.write({"macros/m.sql": "create macro twice(x) as 2 * x"}).models(v=VIEW + "select twice(1)").build()
    project.sql("drop macro twice")
    assert step(project.build(), "v").reason == "macro twice is missing" and project.sql("from v") == [(2,)]


def test_a_view_of_the_clock_changes_no_table(project):
    assert [project.models(v=VIEW + "select now()").build().published for _ in range(2)] == [True, False]


def test_a_file_that_is_named_inside_a_string_of_sql_is_followed(project):
    project.write({"a.csv": "n\n1\n"}).models(a="from query('from read_csv(''a.csv'')')").build()
    assert project.write({"a.csv": "n\n2\n"}).build() and project.sql("from a") == [(2,)]


def test_refreshing_one_table_rebuilds_its_readers_later(shop):
    shop.sql("insert into raw values (100)")
    shop.build(select="a", full_refresh=True)
    shop.build(select="raw", full_refresh=True)
    assert built(shop.build()) == {"a", "c"} and shop.sql("from c") == [(2,)]


def test_a_view_follows_its_table_to_another_schema(project):
    project.models(a="select 1", v=VIEW + "from {{ ref('a') }}").build()
    project.models(a="{{ config(schema='other') }} select 1").build()
    etl_sql.clean(project.root, yes=True)
    assert project.sql("from v") == [(1,)]


def test_a_table_has_the_same_version_in_every_target(project):
    project.configure("targets: {dev: {schema: dev}, prod: {schema: prod}}")
    project.models(a="select 1", v=VIEW + "from {{ ref('a') }}", b="from {{ ref('v') }}").build()
    project.build(target="prod")
    assert project.sql("select count(*), count(distinct version) from _etl_sql.state where node = 'b'") == [(2, 1)]


def test_the_state_of_a_view_does_not_grow_with_the_chain_above_it(project):
    project.models(m10="select 1 as n", **{f"m{at}": VIEW + f"from m{at - 1}" for at in range(11, 40)}).build()
    sizes = "select distinct length(recipe || facts) from _etl_sql.state where node <> 'm10'"
    assert len(project.sql(sizes)) == 1


def test_a_build_with_nothing_to_do_does_not_import_duckdb(shop):
    shop.configure("vars: {least: 0}\nexports: [{model: a, to: 'sqlite:///out.db'}]").build()
    script = "import sys, etl_sql; print(len(etl_sql.build(sys.argv[1]).steps), 'duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, shop.root], text=True).split() == ["6", "False"]


def test_which_tests_run_again(shop):
    shop.write({"tests/loose.sql": "{{ config(severity='warn') }} from c"}).build()
    assert {name: statuses(shop.build())[name] for name in ("unique_c_id", "loose")} == {
        "unique_c_id": "unchanged",
        "loose": "warned",
    }
    assert statuses(etl_sql.test(shop.root))["unique_c_id"] == "passed"
    etl_sql.run(shop.models(c="from a union all from a").root)
    assert "Found 1 row" in shop.failure() and "Found 1 row" in shop.failure()


def test_a_test_that_fails_on_a_table_edited_by_hand_is_not_skipped_afterwards(shop):
    shop.sql("insert into c from c")
    assert not etl_sql.test(shop.root).ok and "Found 1 row" in shop.failure()


def test_fixing_the_last_of_100_models_rebuilds_one(project):
    project.models(m0="select 0 as n", **{f"m{at}": f"select n + 1 as n from m{at - 1}" for at in range(1, 99)})
    project.models(m99="select nope from m98").failure()
    result = project.models(m99="from m98").build()
    assert built(result) == {"m99"} and step(result, "m5").rows == 1 and project.sql("from m99") == [(98,)]


def test_runs_and_steps_can_be_queried(shop):
    shop.build()
    shop.models(b="select nope").failure()
    assert shop.sql("select run, command, ok, published from _etl_sql.runs") == [
        (1, "build", True, True),
        (2, "build", False, False),
    ]
    assert etl_sql.show("select name, status from _etl_sql.steps where run = 2", shop.root) == [
        {"name": "b", "status": "failed"}
    ]


def test_a_newer_format_is_refused(shop):
    shop.sql("update _etl_sql.format set version = version + 1")
    assert "Upgrade etl-sql" in shop.error()


SHAPES = [
    "select n + f() as n from {0}",
    "from {0} union all from {1}",
    "select max(n) + {{{{ var('v') }}}} as n from {0}",
    "select g(n) as n from {0}",
]


@pytest.mark.parametrize("seed", range(6))
def test_after_any_edits_a_build_equals_a_build_from_nothing(project, tmp_path, seed):
    chance, names = random.Random(seed), ["s0", "s1", *(f"m{at}" for at in range(6))]

    def edit_seed(name=None):
        project.write({f"seeds/{name or chance.choice(names[:2])}.csv": f"n\n{chance.randint(1, 3)}\n"})

    def edit_model(name=None):
        name = name or chance.choice(names[2:])
        config = chance.choice(
            ["", "", VIEW, "{{ config(rules=[{'name': 'odd', 'check': 'n % 2 = 1'}], max_rejected='100%') }}"]
        )
        project.models(
            **{name: config + chance.choice(SHAPES).format(*chance.choices(names[: names.index(name)], k=2))}
        )

    def edit_macros():
        project.write(
            {
                "macros/m.sql": f"create macro f() as {chance.randint(1, 3)};"
                "create macro g(x) as x * f() + (select min(n) from s0)"
            }
        )

    def edit_variable():
        project.configure(f"vars: {{v: {chance.randint(1, 3)}}}")

    def run_some():
        chance.choice([etl_sql.run, etl_sql.build])(
            project.root, select=chance.choice(["{}", "+{}", "{}+"]).format(chance.choice(names[2:]))
        )

    def fail():
        project.write({"tests/t.sql": f"from {chance.choice(names)} union all select 1"}).failure()
        (project.root / "tests/t.sql").unlink()

    def drop():
        tables = project.sql("select schema_name, table_name from duckdb_tables() order by all")
        project.sql("drop table {}.{}".format(*chance.choice(tables)) if tables else "select 1")

    for name in names:
        (edit_seed if name in names[:2] else edit_model)(name)
    edit_macros()
    edit_variable()
    for number in range(6):
        for action in chance.choices([edit_seed, edit_model, edit_macros, edit_variable, run_some, fail, drop], k=5):
            action()
        project.build()
        fresh = Project(tmp_path / str(number))
        shutil.copytree(project.root, fresh.root, ignore=shutil.ignore_patterns("target"), dirs_exist_ok=True)
        fresh.build()
        assert project.published() == fresh.published()
