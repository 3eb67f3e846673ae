"""Each form is built twice with different inputs, and must match the same SQL run by hand."""

import duckdb
import pytest
from harness import step

MACROS = """
create macro top_id() as (select max(id) from orders);
create or replace function big_orders(least) as table select * from main.orders where id >= least;
create macro twice_top() as 2 * top_id();
create macro count_of(name) as table select count(*) as n from query_table(name);
create macro add_up(a) as a + top_id(), (a, b) as a + b + (select min(id) from items);
"""
FORMS = [
    ("select * from orders", "orders"),
    ("from ORDERS", "orders"),
    ('from "orders" select id', "orders"),
    ("from 'orders'", "orders"),
    ("table orders", "orders"),
    ("from o: orders select o.id", "orders"),
    ("from main.orders", "orders"),
    ("from shop.orders", "orders"),
    ("select shop.main.orders.id from shop.main.orders", "orders"),
    ("select main.orders.id, main.orders.kind from orders", "orders"),
    ("select orders.id from main . orders", "orders"),
    ("select * from orders;", "orders"),
    ("select * from orders; -- from items", "orders"),
    ("/* from items; */ select * from orders -- done", "orders"),
    ("select 'from items; é', 'main.orders' as s, id from main.orders", "orders"),
    ("select $$from items$$ as s", ""),
    ("select id as items from orders", "orders"),
    ("select items.id from orders as items", "orders"),
    ("with orders as (select 0 as id) from orders", ""),
    ("with ORDERS as (select 0 as id) from orders", ""),
    ("with orders as (select id + 1 as id from orders) from orders", "orders"),
    ("with orders as (select 0 as id) select id from orders union all select id from main.orders", "orders"),
    ("with a as (from orders), orders as (select 0 as id) from a", "orders"),
    ("select id from (with orders as (select 0 as id) from orders) union all select id from orders", "orders"),
    ("with items as (from orders) from (with x as (from items) from x)", "orders"),
    ("with recursive items as (select 1 as n union all select n + 1 from items where n < 3) from items", ""),
    ("with recursive items as (select id from items union select id + 1 from items where id < 9) from items", "items"),
    ("with recursive orders as (select id from orders) from orders", "orders"),
    ("with recursive a as (from items), items as (select 1 as id) from a", "items"),
    ("with x as materialized (from orders) from x", "orders"),
    ("pivot orders on kind in ('a', 'b') using sum(id)", "orders"),
    ("with items as (from orders) pivot items on kind in ('a') using sum(id)", "orders"),
    ("unpivot (select id, id * 2 as twice from orders) on id, twice into name n value v", "orders"),
    ("from orders pivot (sum(id) for kind in ('a', 'b'))", "orders"),
    ("from orders semi join items using (id)", "orders items"),
    ("from orders anti join items using (id)", "orders items"),
    ("select o.id, i.id as j from orders o asof join items i on o.id >= i.id", "orders items"),
    ("select orders.kind, items.id from orders positional join items", "orders items"),
    ("select o.id, n from orders o, lateral (select count(*) as n from items where id > o.id)", "orders items"),
    ("select o.kind from (orders o join items i on o.id = i.id)", "orders items"),
    ("select (select max(id) from items) as n", "items"),
    ('select id from orders where id in (from items) order by (select 1 from "größe" limit 1)', "orders items größe"),
    ("select id from orders limit (select count(*) from items)", "orders items"),
    ("select * replace ((select max(id) from items) as id) from orders", "orders items"),
    ("select id from orders qualify row_number() over (order by id) <= (select min(id) from items)", "orders items"),
    ("values ((select max(id) from items))", "items"),
    ("from range((select 3)), unnest((select list(id) from items))", "items"),
    ("(from items) union all by name (from orders)", "orders items"),
    ("select column_name, max from (summarize orders)", "orders"),
    ("from größe", "größe"),
    ('from "order" join "my table" using (id)', "order;my table"),
    ("from query_table('orders')", "orders"),
    ("from query_table('shop.main.orders')", "orders"),
    ("from query_table(['items', 'größe'])", "items größe"),
    ("from query('select ''it''''s'' as s, id from main.orders')", "orders"),
    ("with orders as (select 0 as id) from query_table('orders')", ""),
    ("select top_id() as n", "orders"),
    ("select twice_top() as n", "orders"),
    ("from big_orders(2)", "orders"),
    ("from count_of('items')", "items"),
    ("from count_of(items)", "items"),
    ("select add_up(1) as a, add_up(1, 2) as b", "orders items"),
    ("select 1 + 2, count(*), max(id)::text from orders", "orders"),
]


def inputs(size):
    numbers = f"select range as id from range(1, {size})"
    orders = f"select range as id, if(range % 2 = 0, 'a', 'b') as kind from range(1, {size + 2})"
    return {"orders": orders, "items": numbers, "größe": numbers, "order": numbers, "my table": numbers}


def by_hand(tmp_path, size, sql):
    (tmp_path / str(size)).mkdir()
    with duckdb.connect(tmp_path / str(size) / "shop.duckdb") as connection:
        for name, select in inputs(size).items():
            connection.execute(f'create table "{name}" as {select}')
        connection.execute(f"{MACROS} create table result as {sql}")
        return connection.sql("from result").columns, connection.sql("from result order by all").fetchall()


@pytest.mark.parametrize(("sql", "reads"), FORMS)
def test_a_query_depends_on_what_it_reads_and_gets_the_new_rows(project, tmp_path, sql, reads):
    view = "{{ config(materialized='view') }}" + sql
    project.write({"macros/all.sql": MACROS}).models(a_table=sql, a_view=view, via_view="from a_view")
    project.models(**inputs(3)).build()
    result = project.models(**inputs(5)).build()
    assert set(step(result, "a_table").inputs) == set(reads.split(";" if ";" in reads else None))
    columns, rows = by_hand(tmp_path, 5, sql)
    published = project.published()
    assert published["a_table"] == published["a_view"] == published["via_view"] == rows
    assert list(project.types("a_table")) == columns


def test_a_pivot_statement_may_find_its_own_columns(project):
    project.models(**inputs(3), wide="pivot orders on kind using sum(id)").build()
    assert project.sql("select a, b from wide") == [(6, 4)]


UNPARSED = "from (pivot {} join items using (id) on kind in ('a') using sum(id))"


def test_sql_that_sqlglot_cannot_parse_asks_for_ref_and_then_runs(project):
    project.models(**inputs(3), wide=UNPARSED.format("orders"))
    assert "ref('orders')" in project.error()
    project.models(wide=UNPARSED.format("{{ ref('orders') }}").replace("items", "{{ ref('items') }}")).build()
    project.models(**inputs(6)).build()
    assert project.sql("from wide") == [(6,)]


@pytest.mark.parametrize(
    "sql",
    [
        "from query_table('it' || 'ems')",
        "select count(*) from query('from ' || 'items')",
        UNPARSED.format("{{ ref('orders') }}"),
        "from their_view",
        "select their_macro()",
    ],
)
def test_a_hidden_input_is_refused_until_it_is_declared(project, sql):
    project.models(**inputs(3)).build()
    project.sql("create view their_view as from items; create macro their_macro() as (select max(id) from items)")
    project.models(**inputs(6), sly=sql)
    assert "-- depends_on: {{ ref('items') }}" in project.failure()
    project.models(sly="-- depends_on: {{ ref('items') }}\n" + sql).build()
    fresh = project.sql(sql.replace("{{ ref('orders') }}", "orders"))
    assert sorted(project.sql("from sly")) == sorted(fresh)


def test_models_in_other_schemas_are_found_by_either_name(project):
    project.write({"macros/m.sql": "create macro top_id() as (select max(id) from orders)"})
    project.models(
        bare="from orders",
        dotted="select staging.orders.id from staging.orders",
        seen="{{ config(materialized='view', schema='marts') }} select id + top_id() from query_table('orders')",
    )
    for number in (1, 2):
        project.models(orders=f"{{{{ config(schema='staging') }}}} select {number} as id").build()
        assert project.sql("from bare, dotted, marts.seen, staging.orders") == [(number, number, 2 * number, number)]


@pytest.mark.parametrize("schema", ["raw", "main"])
def test_somebody_elses_table_with_a_models_name_is_not_that_model(project, schema):
    project.sql(f"create schema if not exists {schema}; create table {schema}.orders as select 1 as id")
    project.models(
        orders=f"{{{{ config(schema='staging') }}}} select id + 1 as id from {schema}.orders",
        both=f"select a.id as ours, b.id as theirs from orders a, {schema}.orders b",
    ).build()
    assert project.sql('from "both"') == [(2, 1)]


def test_a_model_reads_files_from_the_project_whatever_the_working_directory(project, tmp_path, monkeypatch):
    (tmp_path / "rates.csv").write_text("n\n9\n")
    monkeypatch.chdir(tmp_path)
    project.write({"rates.csv": "n\n1\n"}).models(
        a="from 'rates.csv' select rates.n", b="from read_csv('rates.csv')"
    ).build()
    assert project.published() == {"a": [(1,)], "b": [(1,)]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bOB smith", "Bob Smith"),
        ("anne-marie  o'neil", "Anne-Marie  O'Neil"),
        ("élan 3RD", "Élan 3rd"),
        ("", ""),
        (None, None),
    ],
)
def test_initcap_works_in_a_published_view(project, text, expected):
    value = "null::text" if text is None else f"$${text}$$"
    project.models(names=f"{{{{ config(materialized='view') }}}} select initcap({value})").build()
    assert project.sql("from names") == [(expected,)]


@pytest.mark.parametrize(
    "sql",
    [
        "select max(id) from query_table(items)",
        "select max(id) from query($$from items$$)",
        "select max(rowid) + 1 from items",
        "select max(i.rowid) + 1 from main.items as i",
        "select sum(count)::int from histogram_values(items, id)",
    ],
)
def test_other_ways_to_reach_a_table(project, sql):
    for size in (3, 6):
        project.models(**inputs(size), a=sql).build()
        assert project.sql("from a") == [(size - 1,)]


def test_a_declared_input_still_cannot_be_read_by_a_name_that_leads_to_its_old_rows(project):
    project.configure("targets: {dev: {schema: s}}").models(a="select 1").build()
    project.models(a="select 2", b="-- depends_on: {{ ref('a') }}\nfrom query_table('s.' || 'a')")
    assert "old rows" in project.failure()


def test_a_hidden_read_of_a_view_is_refused(project):
    project.models(v="{{ config(materialized='view') }} select 1").build()
    assert "ref('v')" in project.models(b="from query_table('v' || '')").failure()


@pytest.mark.parametrize("materialized", ["table", "view"])
def test_what_a_deleted_model_left_is_not_read(project, materialized):
    project.models(a=f"{{{{ config(materialized='{materialized}') }}}} select 1", b="from a").build()
    (project.root / "models/a.sql").unlink()
    assert "left over" in project.failure()


def test_a_view_in_another_schema_may_use_macros_that_call_macros(project):
    project.write({"macros/m.sql": "create macro f(x) as x + 1; create macro g(x) as f(x) * 2"})
    project.models(v="{{ config(materialized='view', schema='mart') }} select g(1)").build()
    assert project.sql("from mart.v") == [(4,)]
