"""A step runs only when something that goes into it has changed."""

import os
import random
import shutil

import pytest
from harness import Project, built, statuses, step

import etl_sql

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
    project.models(a="select 'now()' as now, 1 as random -- current_date").build()
    assert built(project.build()) == set()


def test_a_model_that_reads_files_rebuilds_when_they_change(project):
    project.write({"in/a.csv": "n\n1\n"}).models(v=VIEW + "from read_csv('in/*.csv')", a="from v").build()
    assert built(project.build()) == set()
    assert "a" in built(project.write({"in/b.csv": "n\n2\n"}).build(select="a"))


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
