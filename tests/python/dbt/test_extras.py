"""Hooks, grants, comments, and the settings of tests."""

import pytest
from harness import built, statuses, step
from servers import run_sql

import etl_sql

AUDITED = """
    on-run-start: "create table if not exists main.audit (event text)"
    on-run-end: ["{% for name in schemas %} insert into main.audit values ('end of {{ name }}'); {% endfor %}"]
    models:
      +pre-hook: "insert into main.audit values ('before {{ this.name }}')"
      +post-hook: {sql: "insert into main.audit select 'after ' || count(*) from {{ this }}"}
"""


def test_hooks_that_write_wait_for_the_publish(dbt_on_each):
    project = dbt_on_each.configure(AUDITED).models(a="{{ config(materialized='table') }} select 1 as id")
    project.write({"tests/t.sql": "select * from {{ ref('a') }}"}).failure()
    assert project.rows("audit") == []
    project.write({"tests/t.sql": "select * from {{ ref('a') }} where false"}).build()
    assert project.sql("select * from main.audit") == [("before a",), ("after 1",), ("end of main",)]
    assert built(project.build()) == set() and len(project.rows("audit")) == 3


def test_a_hook_that_fails_publishes_nothing(dbt_on_each):
    project = dbt_on_each.models(a="{{ config(materialized='table') }} select 1 as id")
    project.build()
    project.models(
        a="{{ config(materialized='table', post_hook='insert into main.nowhere values (1)') }} select 2 as id"
    )
    message = project.failure()
    assert "models/a.sql:1" in message and "nowhere" in message and project.rows("a") == [(1,)]


def test_readers_and_tests_see_what_a_hook_does_to_its_own_table(dbt_on_each):
    hooks = [
        "delete from {{ this }} where id = 2",
        "alter table {{ this }} add column n int; update {{ this }} set n = id * 10",
    ]
    project = dbt_on_each.write(
        {"seeds/s.csv": "id\n1\n2\n", "tests/t.sql": "select * from {{ ref('a') }} where id = 2"}
    )
    project.models(
        a=f"{{{{ config(materialized='table', post_hook={hooks}) }}}} select * from {{{{ ref('s') }}}}",
        b="{{ config(materialized='table') }} select n from {{ ref('a') }}",
    )
    assert step(project.build(), "a").rows == 1 and project.rows("b") == [(10,)]
    assert built(project.build()) == set()


def test_a_pre_hook_changes_the_rows_that_an_incremental_model_goes_on_from(dbt_on_each):
    hook = "{% if is_incremental() %} delete from {{ this }} where day >= 2 {% endif %}"
    newer = "{% if is_incremental() %} where day > (select max(day) from {{ this }}) {% endif %}"
    project = dbt_on_each.models(
        a=f"{{{{ config(materialized='incremental', pre_hook='{hook}') }}}} select * from {{{{ ref('s') }}}} {newer}"
    )
    project.write({"seeds/s.csv": "day,n\n1,1\n2,1\n3,1\n"}).build()
    project.write({"seeds/s.csv": "day,n\n1,5\n2,5\n", "tests/t.sql": "select * from {{ ref('a') }}"}).failure()
    assert project.rows("a") == [(1, 1), (2, 1), (3, 1)]
    project.write({"tests/t.sql": "select * from {{ ref('a') }} where day = 3"}).build()
    assert project.rows("a") == [(1, 1), (2, 5)]


def test_a_pre_hook_that_empties_an_incremental_model_does_not_make_it_start_again(dbt_on_each):
    hook = "{% if is_incremental() %} delete from {{ this }} where id = 1 {% endif %}"
    newer = "{% if is_incremental() %} where id > 1 {% endif %}"
    project = dbt_on_each.models(
        a=f"{{{{ config(materialized='incremental', pre_hook='{hook}') }}}} select * from {{{{ ref('s') }}}} {newer}"
    )
    project.write({"seeds/s.csv": "id\n1\n"}).build()
    project.write({"seeds/s.csv": "id\n1\n2\n"}).build()
    assert project.rows("a") == [(2,)]


def test_a_hook_may_drop_its_table(dbt_on_each):
    project = dbt_on_each.configure("""seeds: {+post-hook: "{% do adapter.drop_relation(this) %}"}""")
    project.write({"seeds/s.csv": "id\n1\n"}).models(
        a="select {{ load_relation(ref('s')) is none }} as is_gone"
    ).build()
    assert project.kinds() == {"main.a": "view"} and project.rows("a") == [(True,)]


def test_what_a_model_needs_is_prepared_at_once(dbt):
    dbt.configure("on-run-start: ['create schema if not exists raw', 'create or replace table raw.t as select 2 as n']")
    header = "{% call set_sql_header(config) %} create temp macro twice(x) as 2 * x; {% endcall %}"
    dbt.models(a=f"{{{{ config(materialized='table') }}}} {header} select twice(n) from raw.t").build()
    assert dbt.rows("a") == [(4,)]


def test_a_hook_cannot_change_another_model(dbt):
    dbt.models(
        a="{{ config(materialized='table') }} select 1",
        b="""{{ config(post_hook="delete from {{ ref('a') }}") }} select 1""",
    )
    assert "This hook changes 'a'" in dbt.failure()


@pytest.mark.parametrize("materialized", ["table", "incremental"])
def test_indexes_comments_and_vacuum_on_each_run(dbt_on_each, materialized):
    project = dbt_on_each.configure(f"""
        models:
          +materialized: {materialized}
          +unique_key: id
          +persist_docs: {{relation: true, columns: true}}
          +indexes: [{{columns: [id], unique: true}}]
          +post-hook: ["analyze {{{{ this }}}}", "{{{{ after_commit('vacuum') }}}}"]
    """)
    schema = """models: [{name: a, description: "{{ doc('a') }}", columns: [{name: ID, description: The key}, {name: gone, description: x}]}]"""
    project.write({"models/s.yml": schema, "models/d.md": "{% docs a %}It's a table.{% enddocs %}"}).models(
        a="select * from {{ ref('s') }}"
    )
    for n in (1, 2):
        project.write({"seeds/s.csv": f"id,n\n1,{n}\n"}).build()
    assert project.rows("a") == [(1, 2)] and built(project.build()) == set()
    if project.url:
        select = "select obj_description('main.a'::regclass), col_description('main.a'::regclass, 1), count(*) from pg_indexes where tablename = 'a'"
    else:
        select = "select t.comment, c.comment, index_count from duckdb_tables() t join duckdb_columns() c using (table_oid) where t.table_name = 'a' and column_name = 'id'"
    ((table, column, indexes),) = project.sql(select)
    assert table.startswith("It's a table.\n") and (column, indexes) == ("The key", 1)


def test_grants(dbt_on_each, request):
    project = dbt_on_each.models(a="select 1 as id")
    if not project.url:
        assert "`grants` has no effect" in project.configure("models: {+grants: {select: [reader]}}").notices()
        return
    run_sql(request.getfixturevalue("postgres_server"), "create role dbt_one; create role dbt_two")
    may_read = (
        "select has_table_privilege('dbt_one', 'main.a', 'select'), has_table_privilege('dbt_two', 'main.a', 'select')"
    )
    project.configure("models: {+grants: {select: [dbt_one]}, shop: {+grants: {+select: [dbt_two]}}}").build()
    assert project.sql(may_read) == [(True, True)]
    project.configure("models: {+grants: {select: [dbt_two]}}").build()
    assert project.sql(may_read) == [(False, True)]


@pytest.mark.parametrize(
    ("config", "status", "rows"),
    [
        ("{}", "failed", 2),
        ("{fail_calc: sum(n_records), error_if: '>5'}", "warned", 5),
        ("{limit: 1, error_if: between 2 and 9}", "warned", 1),
        ("{where: id > 5, fail_calc: sum(n_records)}", "passed", 0),
        ("{severity: \"{{ var('severity', 'warn') }}\", where: id = 1}", "warned", 1),
    ],
)
def test_the_settings_of_a_test(dbt_on_each, config, status, rows):
    schema = f"seeds: [{{name: s, columns: [{{name: id, data_tests: [unique: {{config: {config}}}]}}]}}]"
    project = dbt_on_each.write({"seeds/s.csv": "id\n1\n1\n2\n2\n2\n", "seeds/s.yml": schema})
    found = step(etl_sql.build(project.root), "unique_s_id")
    assert (found.status, found.rows) == (status, rows)


def test_stored_failures_outlast_a_failed_build(dbt_on_each):
    project = dbt_on_each.configure("data_tests: {+store_failures: true}")
    project.write(
        {"seeds/s.csv": "id\n1\n1\n", "seeds/s.yml": "seeds: [{name: s, columns: [{name: id, tests: [unique]}]}]"}
    ).failure()
    assert project.kinds() == {"main_dbt_test__audit.unique_s_id": "table"}
    assert project.sql("select unique_field, n_records from main_dbt_test__audit.unique_s_id") == [(1, 2)]
    assert project.write({"seeds/s.csv": "id\n1\n"}).build().leftovers == []
    project.sql("insert into main.s values (1), (1)")
    assert not etl_sql.test(project.root).ok and project.rows("main_dbt_test__audit.unique_s_id") == [(1, 3)]


def test_arguments_are_sql_and_templates_as_in_dbt(dbt_on_each):
    schema = """
        models:
          - name: a
            data_tests: [unique: {arguments: {column_name: "name || 'x'"}}]
            columns:
              - name: name
                data_tests:
                  - accepted_values: {values: ["O''Brien", "{{ var('other', 'Ng') }}"]}
                  - relationships: {to: "ref('a')", field: lower(name), config: {severity: warn}}
              - {name: Mixed, quote: true, data_tests: [not_null]}
    """
    project = dbt_on_each.models(a="""select 'O''Brien' as name, 1 as "Mixed" union all select 'Ng', 2""")
    assert list(statuses(project.write({"models/s.yml": schema}).build()).values()) == [
        "built",
        "passed",
        "passed",
        "warned",
        "passed",
    ]


def test_flags(dbt):
    dbt.models(
        a="select {{ dbt.equals('null', 'null') }} as same, {{ get_intervals_between(dbt.date(2024, 1, 1), dbt.date(2024, 1, 4), 'day') }} as days"
    )
    dbt.write({"tests/t.sql": "{{ config(severity='warn') }} from {{ ref('a') }}"}).build()
    assert dbt.rows("a") == [(None, 3)]
    assert (
        "Found 1 row"
        in dbt.configure(
            "flags: {warn_error: true, store_failures: true, enable_truthy_nulls_equals_macro: true}"
        ).failure()
    )
    assert dbt.rows("main_dbt_test__audit.t") == [(True, 3)]


def test_a_pre_hook_that_replaces_a_table_of_its_own_waits(dbt):
    hook = "{% if load_relation(this) %} create or replace table backup as from {{ this }} {% endif %}"
    dbt.configure(f"models: {{+materialized: table, +pre-hook: '{hook}'}}")
    for n in (1, 2):
        dbt.models(a=f"select {n} as n").build()
    dbt.models(a="select 3 as n").write({"tests/t.sql": "from {{ ref('a') }}"}).failure()
    assert dbt.rows("backup") == [(1,)]


TABLE = "materialized='table'"
FAILING = {"tests/t.sql": "select 1 from {{ ref('a') }}"}
PASSING = {"tests/t.sql": "select 1 from {{ ref('a') }} where false"}


def hooked(*hooks, sql="select 1 as id union all select 2", config=TABLE, kind="post_hook"):
    return f"{{{{ config({config}, {kind}={list(hooks)}) }}}} {sql}"


def test_a_failed_build_takes_nothing_from_a_queue(dbt_on_each):
    project = dbt_on_each
    project.sql("create schema raw; create table raw.inbox as select 1 as id")
    emptying = "delete from raw.inbox where id in (select id from {{ this }})"
    project.models(a=hooked(emptying, sql="select * from raw.inbox", config="materialized='incremental'")).build()
    project.sql("insert into raw.inbox values (2)")
    project.write(FAILING).failure()
    project.write(PASSING).build()
    assert project.rows("a") == [(1,), (2,)] and project.rows("raw.inbox") == []


@pytest.mark.parametrize(
    "blocked",
    [
        "select id from raw.blocked",
        "select b.id from {{ this }} as t, raw.blocked as b",
        "{{ run_query('select id from raw.blocked')[0][0] if execute }}",
        "{{ env_var('BLOCKED') }}",
        "{{ env_var('BLOCKED') if execute }}",
    ],
)
def test_a_hook_runs_again_when_what_it_reads_may_have_changed(dbt, monkeypatch, blocked):
    dbt.models(a=hooked(f"delete from {{{{ this }}}} where id in ({blocked})"))
    for number in (1, 2):
        monkeypatch.setenv("BLOCKED", str(number))
        dbt.sql(f"create schema if not exists raw; create or replace table raw.blocked as select {number} as id")
        dbt.build()
        assert dbt.rows("a") == [(3 - number,)]


def test_an_audit_hook_with_the_clock_does_not_make_its_model_run(dbt):
    dbt.sql("create table audit (run text, moment timestamp)")
    dbt.models(a=hooked("insert into audit select '{{ invocation_id }}', now() from {{ this }}")).build()
    assert built(dbt.build()) == set() and len(dbt.rows("audit")) == 2


def test_a_statement_that_waits_reads_the_rows_of_its_turn(dbt_on_each):
    project = dbt_on_each
    project.sql("create schema raw; create table raw.quarantine (id int)")
    hooks = ["insert into raw.quarantine select * from {{ this }} where id = 1", "delete from {{ this }} where id = 1"]
    project.models(a=hooked(*hooks)).write(FAILING).failure()
    project.write(PASSING).build()
    assert (project.rows("a"), project.rows("raw.quarantine")) == ([(2,)], [(1,)])
    assert project.sql("select count(*) from information_schema.tables where table_name like '%frozen%'") == [(0,)]


@pytest.mark.parametrize(
    "reader",
    [
        "select * from latest",
        "select * from {{ ref('through') }}",
        "select {{ adapter.get_columns_in_relation(api.Relation.create(identifier='latest')) | length }}",
    ],
)
def test_nothing_reads_the_old_rows_of_what_a_hook_is_to_write(dbt, reader):
    dbt.sql("create table latest as select 0 as id")
    dbt.models(a=hooked("create or replace table latest as select * from {{ this }}"), through="select * from latest")
    dbt.models(b=f"{{{{ config({TABLE}) }}}} {reader} -- depends_on: {{{{ ref('a') }}}}")
    assert "only when the build is published" in dbt.failure()
    dbt.build(exclude="b")
    assert dbt.rows("through") == [(1,), (2,)]


def test_a_macro_of_a_hook_is_published_with_the_rest(dbt):
    dbt.configure("on-run-start: create or replace macro taxed(x) as x * {{ var('rate', 2) }}")
    dbt.models(a="select taxed(5) as n").write({"tests/t.sql": "from {{ ref('a') }} where n < 0"})
    assert etl_sql.check(dbt.root).ok
    dbt.build()
    assert "Found 1 row" in dbt.failure(vars={"rate": -1}) and dbt.rows("a") == [(10,)]


def test_a_hooks_comment_keeps_the_table_ours(dbt_on_each):
    project = dbt_on_each.models(a=hooked("comment on table {{ this }} is 'Ann''s'"))
    project.build()
    assert statuses(project.build()) == {"a": "unchanged"}
    select = (
        "select obj_description('main.a'::regclass)"
        if project.url
        else "select comment from duckdb_tables() where table_name = 'a'"
    )
    assert project.sql(select)[0][0].startswith("Ann's\n")


@pytest.mark.parametrize("dbt_on_each", ["postgres"], indirect=True)
def test_set_local_and_blocks_on_postgres(dbt_on_each):
    shown = "select current_setting('timezone') as zone"
    project = dbt_on_each.models(
        a=hooked("set local timezone = 'Asia/Tokyo'", sql=shown, kind="pre_hook"),
        b=f"{{{{ config({TABLE}) }}}} {shown} from {{{{ ref('a') }}}}",
    )
    project.build(threads=1)
    assert project.rows("a") + project.rows("b") == [("Asia/Tokyo",), ("UTC",)]
    assert "inside a block" in project.models(a=hooked("do $$ begin update {{ this }} set id = 0; end $$")).failure()


def test_on_run_end_has_the_results(dbt):
    dbt.sql("create table audit (name text, status text)")
    hook = "{% for result in results %} insert into audit values ('{{ result.node.name }}', '{{ result.status }}'); {% endfor %}"
    dbt.configure(f'on-run-end: "{hook}"').models(a="select 1").write(PASSING).build()
    assert dbt.rows("audit") == [("a", "success"), ("t", "pass")]


def test_dbts_flags_in_the_environment(dbt, monkeypatch):
    for number in (1, 2):
        dbt.models(
            a=f"{{{{ config(materialized='{'incremental' if number > 1 else 'table'}', unique_key='id') }}}} select {number} as id"
        ).build()
    assert dbt.rows("a") == [(1,), (2,)]
    monkeypatch.setenv("DBT_FULL_REFRESH", "True")
    dbt.write({"tests/t.sql": "{{ config(severity='warn') }} from {{ ref('a') }}"}).build(exclude="tag:unused")
    assert dbt.rows("a") == [(2,)]
    monkeypatch.setenv("DBT_WARN_ERROR", "1")
    assert "Found 1 row" in dbt.failure()
