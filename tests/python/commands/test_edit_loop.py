"""`compile`, `show --preview`, and what a terminal is shown."""

import json
import os
import pty
import subprocess

import pytest
from harness import COMMAND, step
from servers import run_sql

import etl_sql

SEED = {"seeds/raw.csv": "id,v\n1,10\n2,200\n"}
NEWER = "{{ config(materialized='incremental') }} from raw {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"


def on_a_terminal(project, *arguments, columns=60):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": "1"}
    subprocess.run([*COMMAND, *arguments], cwd=project.root, stdout=theirs, env=environment, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        return terminal.read(2**16).decode().splitlines()


def test_compiled_sql_runs_as_it_is_and_gives_the_models_rows(project):
    project.write(
        {
            **SEED,
            "macros/m.sql": "create macro twice(x) as 2 * x",
            "models/s.yml": "models: [{name: b, columns: [{name: n, tests: [unique]}]}]",
        }
    )
    project.models(a="{{ config(materialized='ephemeral') }} from raw", b="select twice(v) as n from {{ ref('a') }}")
    printed = project.cli("compile", "-s", "b").stdout
    project.build()
    assert project.sql(printed) == project.sql("from b") == [(20,), (400,)]
    files = etl_sql.compile(project.root).files
    assert files["b"] == "target/compiled/models/b.sql" and (project.root / files["b"]).read_text() == printed
    assert project.sql((project.root / files["unique_b_n"]).read_text()) == []


def test_an_incremental_model_compiles_to_the_form_that_would_run(project):
    project.write(SEED).models(a=NEWER)
    assert "max(id)" not in etl_sql.compile(project.root, select="a").sql
    project.build()
    assert project.sql(etl_sql.compile(project.root, select="a").sql) == []
    assert len(project.sql(etl_sql.compile(project.root, select="a", full_refresh=True).sql)) == 2


def test_sql_is_translated_before_anything_is_built(project, postgres_url):
    project.configure(f"targets: {json.dumps({'dev': {'database': postgres_url}})}").write(SEED)
    project.models(a="{{ config(materialized='ephemeral') }} from raw", b="select * exclude (id), v / 4 as part from a")
    sql = etl_sql.compile(project.root, select="b").sql
    project.build()
    assert (
        run_sql(postgres_url, sql) == [(10, 2.5), (200, 50.0)] and etl_sql.compile(project.root, select="b").sql == sql
    )


def test_compile_shows_no_secret_and_fails_where_it_cannot_know(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "Zeta-1234567")
    late = "select {{ run_query('select count(*) from ' ~ ref('a'))[0][0] if execute }}"
    result = etl_sql.compile(project.models(a="select md5('{{ env_var(\"API_TOKEN\") }}') as x", b=late).root)
    assert "Zeta" not in (project.root / result.files["a"]).read_text()
    assert not result.ok and "has not been built" in step(result, "b").message


def test_a_preview_builds_what_it_needs_and_changes_nothing(days):
    days.write(SEED).models(a="{{ config(rules=[{'name': 'r', 'check': 'v < 100'}]) }} select * from raw")
    days.models(b="select sum(v)::int as n from a")
    assert etl_sql.show("b", days.root, preview=True) == [{"n": 10}] and not days.database.exists()
    assert not days.sql("select * from information_schema.tables where table_schema in ('main', 'public', '_etl_sql')")
    days.build()
    days.write({"seeds/raw.csv": "id,v\n1,20\n"}).models(broken="select (")
    assert etl_sql.show("select n + 1 as m from b", days.root, preview=True) == [{"m": 21}]
    assert days.sql("select * from b") == [(10,)] and days.runs() == [1]
    with pytest.raises(etl_sql.EtlError, match=r"models/b\.sql:1:8"):
        etl_sql.show("b", days.models(b="select nope from a").root, preview=True)


def test_a_preview_of_an_incremental_model_has_its_earlier_rows(days):
    days.model("incremental", "unique_key='id'").day("(1, 10)", "(2, 20)")
    days.feed("(2, 21)")
    assert etl_sql.show("select v from a order by v", days.root, preview=True) == [{"v": 10}, {"v": 21}]
    assert days.rows() == [(1, 10), (2, 20)]


def test_a_preview_does_not_fetch_a_source_that_is_built(project, web):
    web.routes["/rows"] = lambda _: [{"n": 1}]
    project.configure(f"sources: {{s: {{from: '{web.url('/rows')}'}}}}").models(a="from s").build()
    assert etl_sql.show("a", project.models(a="select n + 1 as n from s").root, preview=True) == [{"n": 2}]
    assert len(web.requests) == 1


def test_show_says_when_its_rows_are_out_of_date(project, web):
    web.routes["/rows"] = lambda _: [{"n": 1}]
    project.configure(f"sources: {{s: {{from: '{web.url('/rows')}'}}}}").write(SEED)
    project.models(
        a=NEWER, b="select id, now() as at from a, s", v="{{ config(materialized='view') }} from raw"
    ).build()
    assert project.cli("show", "b").stderr == ""
    project.write({"seeds/raw.csv": "id,v\n3,1\n"})
    outcome = project.cli("show", "select count(*) from b", "--format", "csv")
    assert "b is out of date: it reads a" in outcome.stderr and outcome.stdout.split()[1] == "2"
    project.build(select="raw")
    assert project.cli("show", "v").stderr == "" and "seed raw changed" in project.cli("show", "a").stderr


def test_a_terminal_gets_lines_that_fit_and_no_unchanged_steps(project):
    wide = ", ".join(f"repeat('語x', 40) as text_{n}" for n in range(9))
    project.models(a_model_with_a_very_long_name_indeed=f"select 1234567890123 as n, {wide}")
    project.models(b="from a_model_with_a_very_long_name_indeed").build()
    shown = on_a_terminal(project, "show", "b")
    for line in (*shown, *on_a_terminal(project, "list")):
        assert len(line) + line.count("語") <= 60
    assert "1234567890123" in shown[2] and "more did not fit: text_" in shown[-1]
    assert "text_8" in project.cli("show", "b").stdout.splitlines()[0]
    assert [line[:14] for line in on_a_terminal(project, "build")] == ["2 unchanged in"]
    assert len(on_a_terminal(project, "build", "-v")) == len(project.cli("build").stdout.splitlines()) == 4


def test_an_unknown_setting_lists_only_those_of_its_kind_of_source(project):
    def listed(settings):
        return project.configure(f"sources: {{s: {{{settings}, zzz: 1}}}}").error().partition("settings here are")[2]

    file, api, database = map(
        listed, ["from: a.csv", "from: 'https://example.com'", "from: 'sqlite:///a.db', table: t"]
    )
    assert "delimiter" in file and "paginate" not in file and "query," not in file.replace("at_query", "")
    assert "paginate" in api and " table" not in api
    assert " table" in database and "delimiter" not in database and "paginate" not in database


def test_a_unit_test_names_the_rule_that_its_row_broke(project):
    project.write(SEED).models(a="{{ config(rules=[{'name': 'small', 'check': 'v < 100'}]) }} from raw")
    test = "{name: t, model: a, given: [{input: raw, rows: [{v: 500}]}], expect: {rows: [{v: 500}]}}"
    assert "rule 'small' rejected 1 row" in project.write({"models/s.yml": f"unit_tests: [{test}]"}).failure()
