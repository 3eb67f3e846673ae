import signal

import pytest
from harness import step

import etl_sql

ENDLESS = "select count(*) from range(1000000000000) as t (n) where n % 7 = 9"


def outcomes(project):
    return [(run["run"], run["ok"], run["published"]) for run in etl_sql.history(project.root).runs]


def test_runs_are_listed_and_one_shows_its_steps(days):
    assert "No run" in days.cli("history").stdout
    days.model("incremental", "rules=[{'name': 'small', 'check': 'v < 100'}]").day("(1, 10)", "(2, 200)")
    days.models(b="select nope from a").failure(select="a+")
    assert outcomes(days) == [(2, False, False), (1, True, True)]
    assert "build --select a+" in days.cli("history").stdout
    first = step(etl_sql.history(days.root, run=1), "a")
    assert (first.reason, first.rows, first.rejected_by) == ("not built yet", 1, {"small": 1}) and first.seconds
    assert (
        "models/b.sql:1:8" in days.cli("history", "last").stdout
        and "nope" in days.json("history", "2")["steps"][0]["message"]
    )
    assert "no run 7" in days.error("history", "7")


def test_a_success_after_a_failure_is_recorded_even_if_it_built_nothing(project):
    project.models(a="select 1").build()
    project.models(a="select nope").failure()
    project.models(a="select 1")
    for _ in range(2):
        assert project.start("build").wait() == 0
    assert outcomes(project) == [(3, True, False), (2, False, False), (1, True, True)]


def test_so_is_that_of_a_source_which_failed_some_runs_ago(project, web):
    project.configure(f"sources: {{s: {{from: '{web.url('/rows')}', retries: 0}}}}").models(a="select 1")
    web.routes["/rows"] = rows = lambda _: [{"n": 1}]
    project.build()
    del web.routes["/rows"]
    project.failure()
    project.build(select="a")
    web.routes["/rows"] = rows
    for _ in range(2):
        project.build()
    assert [ok for _, ok, _ in outcomes(project)] == [True, True, False, True]


def test_a_mistake_in_the_project_is_recorded_and_one_in_the_command_is_not(project):
    project.models(a="select 1").build()
    project.error("build", "-s", "nope")
    project.models(a="select (", b="from {{ ref('nope') }}").error()
    latest, _ = etl_sql.history(project.root).runs
    assert not latest["ok"] and "models/a.sql" in latest["error"] and "named 'nope'" in latest["error"]


@pytest.mark.parametrize(
    "files",
    [
        {"tests/t.sql": "from people"},
        {"models/a.sql": "select ('Joe'' s ' || name)::int from people"},
        {"models/a.sql": "select regexp_matches('x', '(' || name) from people"},
        {"models/a.sql": "select stop(name) from people", "macros/m.sql": "create macro stop(x) as error('bad ' || x)"},
        {
            "models/a.sql": "{{ exceptions.raise_compiler_error(run_query('from ' ~ ref('people'))[0][1]) if execute }} select 1"
        },
        {"models/a.sql": "select error('bad name: ' || name) from people"},
        {"models/a.sql": "select id::tinyint from people"},
        {"models/a.sql": "select name::int from people"},
        {"models/a.sql": "{{ config(rules=[{'name': 'r', 'check': 'false', 'on_fail': 'fail'}]) }} from people"},
        {
            "models/a.sql": "{{ config(materialized='incremental', unique_key='name') }} from people union all from people"
        },
        {"project.yml": "name: shop\nseeds: {people: {column_types: {name: int}}}"},
        {"models/a.sql": "select error('{{ env_var(\"API_TOKEN\") }}')"},
    ],
)
def test_no_row_and_no_secret_is_stored(project, files, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "Zeta-1234567")
    project.write({"seeds/people.csv": "id,name\n77123,O'Zeta Smith\n", **files}).failure()
    stored = str(
        project.sql("select * exclude (seconds) from _etl_sql.steps") + project.sql("select error from _etl_sql.runs")
    )
    assert project.sql("from _etl_sql.steps where error is not null") and "Zeta" not in stored and "77123" not in stored


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_short_is_recorded(project, number):
    process = project.models(a="select 1 as n", slow=f"{ENDLESS} and n > (from a)").start("build")
    process.stdout.readline()
    process.send_signal(number)
    process.communicate()
    found = etl_sql.history(project.root, run="last")
    assert found.runs[0]["interrupted"] and not found.runs[0]["ok"]
    assert [each.name for each in found.steps if each.status == "built"] == ([] if number == signal.SIGKILL else ["a"])
