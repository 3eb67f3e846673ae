"""Projects in DuckDB's SQL on the other engines: types between models, `check`, and `translation: best_effort`."""

import json

import duckdb
import pytest
from harness import built, statuses, step

import etl_sql


@pytest.fixture(params=["postgres", pytest.param("spark", marks=pytest.mark.spark)])
def shop(project, request):
    if request.param == "postgres":
        target = {"database": request.getfixturevalue("postgres_url")}
    else:
        target = request.getfixturevalue("spark_target")
    project.dialect = request.param
    project.settings = f"targets: {json.dumps({'dev': {}, 'there': target})}\n"
    project.write({"seeds/raw.csv": "ID,Name,n,seen\n1,ann,7,2024-01-31 10:00:00\n2,bo,8,2024-02-02 09:30:00.5\n"})
    return project.configure(project.settings)


def require_same_rows(shop, **options):
    shop.build(**options)
    shop.build(target="there", **options)
    done = shop.cli("diff", "dev", "there")
    assert done.exit_code == 0, done.output


def checked(shop):
    return etl_sql.check(shop.root, target="there")


TOTALS = (
    "select sum(n) as total, sign(sum(n)) as side, max(seen)::time as latest, max(seen) - min(seen) as span from raw"
)
READER = (
    "select total // 2 as half, date '2024-01-01' + interval (total) day as day, [total][1] % 4 as rest, side * 2 as twice, "
    "hour(latest) as hour, epoch(span) as seconds from totals"
)


@pytest.mark.parametrize("materialized", ["table", "view", "ephemeral", "incremental"])
def test_a_model_reads_the_types_that_duckdb_would_give_it(shop, materialized):
    shop.models(totals=f"{{{{ config(materialized='{materialized}') }}}} {TOTALS}", reader=READER)
    assert checked(shop).ok
    require_same_rows(shop)
    # This command does not build `totals`, so its types come from the state.
    shop.models(reader=READER + " where total // 5 = 3")
    assert built(shop.build(target="there")) == {"reader"}
    assert [row["half"] for row in etl_sql.show("reader", shop.root, target="there")] == [7]


def test_a_decimal_does_not_pass_for_an_integer(shop):
    shop.models(totals="select sum(n) as total from raw", reader="select total // 2 as half from totals")
    require_same_rows(shop)
    shop.models(totals="select sum(n)::decimal(38, 0) as total from raw")
    require_same_rows(shop)
    assert [row["half"] for row in etl_sql.show("reader", shop.root, target="there")] == [7.5]


def test_types_outlast_a_command_that_did_not_publish(shop):
    shop.models(totals=TOTALS, reader="select no_such_column from totals")
    assert not etl_sql.build(shop.root, target="there").ok
    assert statuses(shop.models(reader=READER).build(target="there"))["totals"] == "unchanged"
    require_same_rows(shop)


def test_the_fields_of_a_source_can_be_read(shop):
    shop.configure(shop.settings + "sources: {events: {from: 'in/*.jsonl'}, others: {from: others.jsonl}}")
    shop.write(
        {
            "in/1.jsonl": '{"id": 1, "who": {"Name": "ann", "age": 7}, "items": [{"n": 1}, {"n": 2}]}\n{"id": 2}\n',
            "others.jsonl": '{"id": 3, "who": {"Name": "cy", "age": 1}}\n',
        }
    ).models(
        people="select id, who from events union all select id, who from others",
        ages="select who.name, who.age // 2 as half from people",
        items="select id, item.n from events, unnest(items) as t(item)",
    )
    assert checked(shop).ok
    shop.build(target="there")
    assert statuses(checked(shop))["ages"] == "passed"
    shop.write({"in/2.jsonl": '{"id": 4, "who": {"Name": "di"}, "items": []}\n'}).build(target="there")
    ages = etl_sql.show("select * from ages order by name", shop.root, target="there")
    assert [tuple(row.values()) for row in ages] == [("ann", 3), ("cy", 0), ("di", None), (None, None)]
    assert sorted(row["n"] for row in etl_sql.show("items", shop.root, target="there")) == [1, 2]


def test_check_lists_the_refusals_that_depend_on_types(shop):
    shop.models(
        a="select id, n::float as x, [n] as l from raw",
        b="select id,\n  x::text as t,\n  x % 2 as m,\n  hash(id) as h from a",
        c="{{ config(rules=[{'name': 'r', 'check': 'm::text <> t'}]) }} from b",
        grown="{{ config(materialized='incremental') }} from a\n{% if is_incremental() %} where l = l {% endif %}",
    ).write({"tests/odd.sql": "from a where x::text = ''"})
    assert etl_sql.check(shop.root).ok
    result = checked(shop)
    failed = {name for name, status in statuses(result).items() if status == "failed"}
    assert failed == {"b", "c", "grown", "odd"}
    message = step(result, "b").message
    assert all(message.count(f"models/b.sql:{line}:") == 1 for line in (2, 3, 4))
    assert "models/grown.sql:2" in step(result, "grown").message


def test_check_goes_by_the_types_that_the_engine_will_hold(shop):
    shop.configure(shop.settings + "seeds: {raw: {column_types: {n: ubigint, id: uinteger}}}")
    shop.models(a="select id + 1 as id, n from raw", b="select id // 2 as half, n // 2 as less, n + 1 as more from a")
    assert checked(shop).ok and shop.cli("compile", "-t", "there", "-s", "b").exit_code == 0
    require_same_rows(shop)


ODD_TYPES = """
select n::ubigint as n, size::enum('small', 'it''s big', 'huge') as size, id::uuid as id, doc::json as doc,
    span::interval as span, {'count': n::ubigint, 'at': time '09:05' + interval (n) hour, 'id': id::uuid} as s,
    [n::ubigint] as l
from (values
    (7, 'small', 'f0000000-0000-4000-8000-00000000000a', '"x"', '10 days'),
    (9, 'huge', '00000000-0000-4000-8000-00000000000b', '{"a": 1}', '9 days'),
    (11, 'it''s big', null, '5', '1 month')
) t(n, size, id, doc, span)
"""


@pytest.fixture
def odd_shop(shop):
    """Has the model `passed`, which passes on a source of types that an engine lacks."""
    duckdb.execute("copy (" + ODD_TYPES + ") to ?", [str(shop.root / "odd.parquet")])
    types = {"size": "enum('small', 'it''s big', 'huge')"}
    shop.settings += f"sources: {json.dumps({'odd': {'from': 'odd.parquet', 'column_types': types}})}\n"
    return shop.configure(shop.settings).models(passed="from odd")


def rows_on_each(shop, sql):
    return [list(etl_sql.show(sql, shop.root, target=target)) for target in ("dev", "there")]


def test_a_loaded_type_that_the_engine_lacks_acts_as_in_duckdb(odd_shop):
    odd_shop.models(
        reader="""select n, n // 2 as half, l[1] // 2 as item, s.count // 2 as field, hour(s.at) as hour,
            s.at > '9:00' as is_late, id = 'F0000000-0000-4000-8000-00000000000A' as is_first, s.id = id as is_same,
            rank() over (order by size) as place, upper(size) || size as loud, size in ('huge', 'no') as is_huge,
            coalesce(size, 'none') as named, doc ->> 'a' as a from passed""",
        sizes="select size::text as name, count(*) as n from passed group by size order by size desc limit 1",
    )
    assert checked(odd_shop).ok
    odd_shop.build()
    odd_shop.build(target="there")
    for sql in ("from reader order by n", "from sizes"):
        here, there = rows_on_each(odd_shop, sql)
        assert here == there


def test_what_a_stand_in_cannot_do_is_refused_by_check_and_build_alike(odd_shop):
    odd_shop.models(
        largest="select max(size) as m from passed",
        number="select doc::int as n from passed where n = 11",
        longest="select n from passed order by span desc limit 1",
    )
    refused = {"largest", "number", "longest"} if odd_shop.dialect == "spark" else {"largest", "number"}
    for result in (checked(odd_shop), etl_sql.build(odd_shop.root, target="there"), checked(odd_shop)):
        assert {name for name, status in statuses(result).items() if status == "failed"} == refused
        assert all("has no translation" in step(result, name).message for name in refused)


@pytest.mark.parametrize(
    ("kind", "later"),
    [
        ("'snapshot', strategy='check', check_cols=['id']", "2 as id"),
        ("'incremental', on_schema_change='ignore'", "2 as id, sign(9) as total"),
    ],
    ids=["left out", "narrower"],
)
def test_a_stored_column_keeps_its_type_through_a_later_batch(shop, kind, later):
    config = f"{{{{ config(materialized={kind}, unique_key='id') }}}}"
    shop.models(reader="select id, total // 2 as half from kept")
    for items in ("1 as id, (select sum(n) from raw) as total", later):
        shop.models(kept=f"{config} select {items}").build()
        shop.build(target="there")
        here, there = rows_on_each(shop, "from reader order by id")
        assert here == there and here[0]["half"] == 7


def test_a_source_keeps_its_times_of_day_from_batch_to_batch(shop):
    source = {"from": "in/*.csv", "incremental": {"unique_key": "id"}}
    shop.configure(shop.settings + f"sources: {json.dumps({'shifts': source})}")
    shop.models(reader="select id, hour(starts) as hour, starts::text as written from shifts")
    shop.write({"in/1.csv": "id,starts\n1,09:30:00.50\n"})
    require_same_rows(shop)
    shop.write({"in/1.csv": "id,starts\n2,10:00:00.250\n"})
    require_same_rows(shop)


def test_check_finds_a_name_that_is_too_long_for_the_engine(shop):
    shop.models(a="select coalesce(n, 1000000, 2000000, 3000000, 4000000, 5000000, 6000000, 7000000) from raw")
    for result in (checked(shop), etl_sql.build(shop.root, target="there")):
        assert result.ok if shop.dialect == "spark" else "shorter name with AS" in step(result, "a").message


def test_check_reads_past_a_published_model_in_the_engines_dialect(shop):
    number = "1.5::numeric" if shop.dialect == "postgres" else "1.5"
    shop.models(own=f"{{{{ config(dialect='{shop.dialect}') }}}} select cast(1 as real) as x, {number} as y")
    shop.models(passed_on="from own").build(target="there")
    result = checked(shop.models(reader="select x::text as t from own"))
    assert [statuses(result)[name] for name in ("own", "passed_on", "reader")] == ["skipped", "passed", "failed"]


def test_best_effort_leaves_a_refused_model_to_sqlglot(shop):
    sql = "select * exclude (seen), reverse(NAME) as Backwards, twice(n) / 4 as part from {{ ref('raw') }} order by id"
    shop.write({"macros/twice.sql": "create macro twice(x) as x * 2"}).models(a=sql, b="select backwards from a")
    assert "translation: best_effort" in shop.error("build", "-t", "there")

    shop.configure(shop.settings + "models: {translation: best_effort}")
    result = checked(shop)
    assert result.ok and (statuses(result)["a"], statuses(result)["b"]) == ("skipped", "passed")
    result = shop.build(target="there")
    message = step(result, "a").message
    assert "sqlglot" in message and "reverse()" in message and "etl-sql diff TARGET there -s a" in message
    assert step(result, "b").message is None
    require_same_rows(shop)

    assert "reverse()" in shop.models(a="{{ config(translation='exact') }}" + sql).error("build", "-t", "there")
    assert "best_effort" in shop.models(a="{{ config(translation='best') }}" + sql).error()


def test_best_effort_serves_views_and_rules(shop):
    shop.models(
        a="{{ config(materialized='view', translation='best_effort') }} with r as (from raw) select reverse(name) as s from r",
        b="{{ config(translation='best_effort', rules=[{'name': 'r', 'check': 'reverse(s) = s or ascii(s) = 110'}]) }} from a",
    )
    require_same_rows(shop)
    assert [row["s"] for row in etl_sql.show("b", shop.root, target="there")] == ["nna"]


def test_an_engine_that_cannot_run_sqlglots_sql_says_whose_it_is(shop):
    shop.models(a="{{ config(translation='best_effort') }} select jaro_similarity(name, 'an') as near from raw")
    message = step(etl_sql.build(shop.root, target="there"), "a").message
    assert "left to sqlglot. The function jaro_similarity()" in message
