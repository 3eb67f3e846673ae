import json

import pytest
from harness import built, statuses
from servers import PASSWORD, run_sql
from web import Reply

import etl_sql


def api(project, web, more=""):
    source = f"{{from: '{web.url('/rows')}', records: data, paginate: {{page: page}}, retries: 0, {more}}}"
    return project.configure(f"sources: {{s: {source}}}").models(total="select count(*), sum(n) from s")


def pages(*contents):
    return lambda request: Reply({"data": [*contents, []][min(int(request.query["page"]) - 1, len(contents))]})


def test_a_glob_loads_every_file_and_notices_a_new_one(project):
    project.configure("sources: {s: {from: 'landing/**/*.csv', column_types: {n: int}, optional_columns: m}}").models(
        a="select sum(n) from s"
    )
    assert "No file matches" in project.failure()
    project.write({"landing/a.csv": "n\n1\n", "landing/2024/b.csv": "m,n\nx,2\n"}).build()
    assert built(project.build()) == set()
    assert built(etl_sql.run(project.write({"landing/c.csv": "n\n4\n"}).root, select="a")) == {"s", "a"}
    assert project.sql("from a") == [(7,)]


def test_a_source_that_gives_the_same_rows_leaves_its_children_alone(project, web):
    web.routes["/rows"] = pages([{"n": 1}], [{"n": 2, "late": "x"}])
    api(project, web).build()
    assert project.sql("from s") == [(1, None), (2, "x")]
    assert statuses(project.build()) == {"s": "unchanged", "total": "unchanged"} and len(web.requests) == 8


def test_a_failure_on_a_late_page_publishes_nothing(project, web):
    web.routes["/rows"] = pages([{"n": 1}])
    api(project, web).build()
    web.routes["/rows"] = lambda request: Reply(
        {"data": [{"n": request.query["page"]}]}, 500 if request.query["page"] == "40" else 200
    )
    assert "500" in project.failure()
    assert project.sql("from total") == [(1, 1)]


def test_an_empty_reply_keeps_the_columns(project, web):
    web.routes["/rows"] = pages()
    assert "column_types" in api(project, web).failure()
    web.routes["/rows"] = pages([{"n": 1}])
    project.build()
    web.routes["/rows"] = pages()
    project.build()
    assert project.sql("from total") == [(0, None)] and project.types("s") == {"n": "BIGINT"}


def test_a_database_source_takes_declared_types(project):
    run_sql(f"sqlite:///{project.root / 'in.db'}", "create table people as select '25' as age, 'x' as name")
    project.configure("sources: {people: {from: 'sqlite:///in.db', table: people, column_types: {age: int}}}").build()
    assert project.sql("from people") == [(25, "x")] and built(project.build()) == set()


def test_only_the_sources_in_use_need_their_environment(project):
    project.configure("""sources: {s: {from: "{{ env_var('SHOP_UNSET') }}", table: t}}""").models(
        a="select 1", b="from s"
    )
    project.build(select="a")
    assert project.cli("list").exit_code == 0 and "SHOP_UNSET is not set" in project.error()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{from: 'sqlite:///a.db', tabel: x}", "Did you mean 'table'?"),
        ("{from: 'sqlite:///a.db'}", "either `table` or `query`"),
        ("{from: a.csv, headers: {a: b}}", "does not apply to a file"),
        ("{from: 'ftp://127.0.0.1/a.csv'}", "not a kind of source"),
        ("{from: 'http://127.0.0.1/', paginate: {cursor: next}}", "'param' is missing"),
    ],
)
def test_wrong_settings(project, settings, words):
    assert words in project.configure(f"sources: {{s: {settings}}}").error("list")


def test_secrets_appear_nowhere(project, web, postgres_url, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "env-sesame")
    monkeypatch.setenv("SHOP_URL", postgres_url)
    web.routes["/echo"] = lambda request: Reply(f"bad token {request.headers['Authorization']} {request.target}", 401)
    project.configure(f"""
        sources:
          a:
            from: "{web.url("/echo")}?api_key=typed-sesame"
            headers: {{Authorization: "Bearer {{{{ env_var('SHOP_TOKEN') }}}}"}}
          b: {{from: "{web.url("/echo")}", auth: {{bearer: "{{{{ var('token', 'var-sesame') }}}}"}}}}
          c: {{from: "{{{{ env_var('SHOP_URL') }}}}", table: missing}}
          d: {{from: "{postgres_url}", query: select 1 as n}}
        exports:
          - {{model: d, to: "{postgres_url}"}}
    """).models(m="select '{{ env_var('SHOP_TOKEN') }}'::int")
    seen = [project.cli(*command).output for command in (["build", "--json"], ["build", "-s", "d"], ["list"])]
    assert [step["status"] for step in json.loads(seen[0].splitlines()[-1])["steps"]].count("failed") == 4
    seen += [path.read_bytes().decode("latin-1") for path in (project.root / "target").iterdir()]
    seen += [str(project.sql("from _etl_sql.state"))]
    seen.append(project.configure(f"sources: {{d: {{from: '{postgres_url}', tabel: x}}}}").error())
    for secret in ("sesame", PASSWORD, postgres_url.split(":")[2].partition("@")[0]):
        assert not [text[:2000] for text in seen if secret in text]


def test_a_secret_that_is_cut_short_or_recased_is_still_hidden(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "sk_sesame_" + "0123456789" * 7)
    project.models(a="select '{{ env_var('SHOP_TOKEN') | upper }}'::int")
    message = project.write({"tests/t.sql": "select '{{ env_var('SHOP_TOKEN') }}' as k"}).failure()
    shown = project.cli("show", "select md5('{{ env_var('SHOP_TOKEN') }}')").output
    assert "md5('${SHOP_TOKEN}')" in shown and "sesame" not in (message + shown).lower()
