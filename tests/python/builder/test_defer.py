"""`--defer`: a development target builds what differs, and reads the rest from production."""

import json
import shutil

import pytest
from harness import Project, built, statuses, step
from servers import run_sql

import etl_sql

VIEW = "{{ config(materialized='view') }} "
SOURCE = """{from: "{{ env_var('SHOP_URL') }}", table: orders}"""


class Shop(Project):
    def __init__(self, root, kind, url):
        super().__init__(root)
        self.url = url
        self.targets = {
            "files": {"dev": {"database": "dev.duckdb"}, "prod": {"database": "prod.duckdb"}},
            "schemas": {"dev": {"schema": "dev"}, "prod": {"schema": "prod"}},
            "postgres": {"dev": {"database": url, "schema": "dev"}, "prod": {"database": url, "schema": "prod"}},
        }[kind]

    def settings(self, more=""):
        return self.configure(f"targets: {json.dumps(self.targets)}\nsources: {{orders: {SOURCE}}}\n{more}")

    def shown(self, name, **options):
        return sorted(tuple(row.values()) for row in etl_sql.show(name, self.root, **options))


@pytest.fixture(params=["files", "schemas", "postgres"])
def shop(request, tmp_path, monkeypatch):
    """Production has had two days. The source's address is then taken away, as a pull request's CI would lack it."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    shop = Shop(tmp_path / "shop", request.param, url).settings()
    shop.write({"seeds/rates.csv": "rate\n2\n", "tests/positive.sql": "from total where n < 0"}).models(
        log="{{ config(materialized='incremental', rules=[{'name': 'r', 'check': 'n < 9'}]) }} from orders",
        clean=VIEW + "from log",
        total="select sum(n * rate)::int as n from {{ ref('clean') }}, rates",
        report=VIEW + "select total.n + rate as n from total, rates",
    )
    monkeypatch.setenv("SHOP_URL", app := f"sqlite:///{tmp_path}/app.db")
    run_sql(app, "create table orders (n integer)")
    for number in (1, 2):
        run_sql(app, "delete from orders")
        run_sql(app, f"insert into orders values ({number}), (9)")
        shop.build(target="prod")
    monkeypatch.delenv("SHOP_URL")
    return shop


def test_only_an_edited_model_and_its_children_are_built(shop):
    assert built(shop.build(defer="prod")) == set()
    before = shop.shown("select * from _etl_sql.state where owner like '%prod' or owner like '%main'", target="prod")
    result = shop.models(total="select sum(n * rate)::int + 1 as n from clean, rates").build(defer="prod")
    assert built(result) == {"total", "report"} and statuses(result)["positive"] == "passed"
    assert step(result, "orders").reason == "read from prod"
    assert shop.shown("report") == [(9,)] and shop.shown("report", target="prod") == [(8,)]
    assert before == shop.shown(
        "select * from _etl_sql.state where owner like '%prod' or owner like '%main'", target="prod"
    )
    assert built(shop.build(defer="prod")) == set()
    with pytest.raises(etl_sql.EtlError, match="has not been built"):
        shop.shown("log")
    assert shop.shown("log", defer="prod") == [(1,), (2,)] and len(shop.shown("log__rejects", defer="prod")) == 2


def test_a_pull_request_is_two_commands_in_another_folder(shop, tmp_path):
    shop.root = shutil.copytree(shop.root, tmp_path / "checkout")
    shop.models(report=VIEW + "select n * 10 as n from total")
    assert shop.cli("build", "--defer", "prod").exit_code == 0
    found = etl_sql.diff("prod", "dev", shop.root, defer="prod")
    assert [each.name for each in found.steps if each.status != "passed"] == ["report"]
    assert "only in" in step(found, "report").message and len(found.steps) == 7


def test_a_reverted_edit_reads_production_and_not_the_old_copy(shop):
    shop.write({"seeds/rates.csv": "rate\n100\n"}).build(defer="prod")
    assert shop.shown("total") == [(300,)]
    shop.write({"seeds/rates.csv": "rate\n2\n"}).models(new="from report").build(defer="prod")
    assert shop.shown("new") == [(8,)] and shop.shown("total", defer="prod") == [(6,)]


def test_a_selection_brings_along_what_differs_above_it(shop):
    shop.write({"seeds/rates.csv": "rate\n3\n"}).models(new="from total", other="select 1 as n")
    assert built(etl_sql.run(shop.root, defer="prod", select="new")) == {"rates", "total", "new"}


def test_tests_checks_and_previews_see_production(shop):
    assert etl_sql.test(shop.root, defer="prod").ok
    assert set(statuses(etl_sql.check(shop.root, defer="prod")).values()) == {"passed"}
    shop.write({"tests/few.sql": "from clean where n > 1"})
    assert not etl_sql.test(shop.root, defer="prod").ok and "few" in shop.failure(defer="prod")
    assert shop.models(new="select max(n) from clean").shown("new", defer="prod", preview=True) == [(2,)]
    assert (
        "no column named 'nope'"
        in step(etl_sql.check(shop.models(new="select nope from orders").root, defer="prod"), "new").message
    )


def test_what_goes_by_the_target_or_a_variable_is_built(shop, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{tmp_path}/app.db")
    asked = "{% set rows = run_query('select max(n) from ' ~ ref('log')) %} select {{ rows[0][0] if execute }} as n"
    shop.models(
        sampled="from log {% if target.name == 'dev' %} limit 1 {% endif %}",
        varied="select {{ var('n', 1) }} as n",
        late=asked,
        late_by_target=asked + ", '{{ target.name }}' as name",
        hooked="{{ config(post_hook='delete from {{ this }} where n = 1') }} from log",
        clock="select now() as at",
    ).build(target="prod")
    assert built(shop.build(defer="prod")) == {"sampled", "late_by_target"}
    assert built(shop.build(defer="prod", vars={"n": 2})) == {"varied", "late_by_target"}


def test_production_can_still_change_its_columns(shop, monkeypatch, tmp_path):
    shop.models(new=VIEW + "from total").build(defer="prod")
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{tmp_path}/app.db")
    shop.models(total="select 1.5 as n").build(target="prod")
    assert shop.shown("new") == [(6,)]


def test_a_dbt_projects_raw_tables_are_read_from_production(dbt):
    outputs = {name: {"type": "duckdb", "path": f"{name}.duckdb"} for name in ("dev", "prod")}
    dbt.write({"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": outputs}})})
    dbt.database = dbt.root / "prod.duckdb"
    dbt.sql("create schema raw; create table raw.t as select 1 as n")
    dbt.write({"models/s.yml": "sources: [{name: raw, tables: [{name: t, columns: [{name: n, tests: [unique]}]}]}]"})
    dbt.models(a="select * from {{ source('raw', 't') }}", b="select * from {{ ref('a') }}").build(target="prod")
    stored = dbt.database.read_bytes()
    dbt.models(b="select a.n + t.n + u.n as n from {{ ref('a') }} as a, {{ source('raw', 't') }} as t, raw.t as u")
    assert built(dbt.build(defer="prod")) == {"b"} and etl_sql.show("b", dbt.root) == [{"n": 3}]
    assert dbt.database.read_bytes() == stored


def test_what_cannot_be_deferred_to_is_refused(project, postgres_url):
    targets = {"dev": {}, "prod": {"database": "prod.duckdb"}, "team": {"database": postgres_url}}
    project.configure(f"targets: {json.dumps(targets)}").models(a="select 1")
    assert "Did you mean 'prod'?" in project.error("build", "--defer", "prd")
    assert "has no file" in project.error("build", "--defer", "prod")
    assert "the same tables" in project.error("build", "--defer", "dev")
    assert "another database" in project.error("build", "--defer", "team")


ASKS = "{% set rows = run_query('select 1 as one') %}"
ALIASED = "{{ config(schema=target.schema ~ '_%s', alias='sales') }} select %s as n"


@pytest.mark.parametrize(
    ("files", "edit"),
    [
        (
            {"models/m.sql": ASKS + "select f(1)", "macros/f.sql": "create macro f(x) as x"},
            {"macros/f.sql": "create macro f(x) as 2"},
        ),
        ({"models/m.sql": ASKS + "from 'n.csv'", "n.csv": "n\n1\n"}, {"n.csv": "n\n2\n"}),
        (
            {
                "models/m.sql": ASKS + "select {{ config.get('meta').n }}",
                "models/s.yml": "models: [{name: m, meta: {n: 1}}]",
            },
            {"models/s.yml": "models: [{name: m, meta: {n: 2}}]"},
        ),
        ({"models/m.sql": ASKS + "select {{ var('rate_' ~ 'eu', 1) }}"}, {"vars": {"rate_eu": 2}}),
        ({"models/m.sql": ASKS + "select {{ 1 if target.schema == 'prod' else 2 }}"}, {}),
        ({"models/m.sql": ASKS + "select if('{{ this.schema }}' = 'prod', 1, 2)"}, {}),
        (
            {
                "models/m.sql": "from {{ ref('eu') }}",
                "models/eu.sql": ALIASED % ("eu", 1),
                "models/us.sql": ALIASED % ("us", 2),
            },
            {"models/m.sql": "from {{ ref('us') }}"},
        ),
    ],
)
def test_any_edit_that_changes_the_rows_is_seen(project, files, edit):
    project.configure("targets: {dev: {schema: dev}, prod: {schema: prod}}").write(files).build(target="prod")
    project.write({name: text for name, text in edit.items() if name != "vars"}).build(
        defer="prod", vars=edit.get("vars")
    )
    assert project.sql("from prod.m") == [(1,)] and project.sql("from dev.m") == [(2,)]


def test_a_source_that_asks_for_other_rows_is_fetched(project, web):
    web.routes["/rows"] = lambda request: [{"region": request.headers["X-Region"]}]
    settings = f"targets: {{dev: {{schema: dev}}, prod: {{}}}}\nsources: {{s: {{from: '{web.url('/rows')}', headers: {{X-Region: %s}}}}}}"
    project.configure(settings % "eu").build(target="prod")
    project.configure(settings % "us").build(defer="prod")
    assert project.sql("from dev.s") == [("us",)]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    "setting",
    [
        "pre_hook='with gone as (delete from {{ ref(\"total\") }} returning *) select count(*) from gone'",
        "post_hook='create table dev.child () inherits ({{ ref(\"total\") }})'",
        "post_hook='alter table {{ this }} add foreign key (n) references {{ ref(\"total\") }} (n)'",
    ],
)
def test_a_hook_may_only_read_production(shop, setting):
    assert "This hook" in shop.models(new=f"{{{{ config({setting}) }}}} select 6 as n").failure(defer="prod")
    assert shop.shown("total", target="prod") == [(6,)]
    reading = "post_hook='create table dev.copied as select * from {{ ref(\"total\") }}'"
    shop.models(new=f"{{{{ config({reading}) }}}} select 6 as n").build(defer="prod")
    assert run_sql(shop.url, "table dev.copied") == [(6,)]


def test_an_earlier_branchs_tables_count_for_nothing(shop):
    model = "{{ config(materialized='incremental', unique_key='id') }} select %s as id from total"
    shop.models(new=model % 1).build(defer="prod")
    shop.models(new=model % 2)
    assert "out of date in dev" in step(etl_sql.diff("dev", "prod", shop.root, defer="prod"), "new").message
    shop.build(defer="prod")
    assert shop.shown("new") == [(2,)]


def test_a_hidden_input_does_not_lead_to_an_old_copy(project):
    project.configure("targets: {dev: {schema: dev}, prod: {schema: prod}}").models(a="select 1 as n").build()
    project.models(a="select 2 as n").build(target="prod")
    project.models(b="-- depends_on: {{ ref('a') }}\nfrom query_table('dev.' || 'a')")
    assert "leads to its old rows" in project.failure(defer="prod")


def test_productions_own_table_is_never_taken_over(project):
    project.configure("targets: {dev: {schema: dev}, prod: {schema: prod}}")
    project.models(a="{{ config(schema='marts') }} select 1").build(target="prod")
    project.models(a="{{ config(schema='marts') }} select 2")
    assert "a schema of its own" in project.error("build", "--defer", "prod", "--adopt", "*")
