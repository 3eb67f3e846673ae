"""Packages' macros, and templates that ask the database."""

import os

import pytest
from dbt_harness import with_package
from harness import built, statuses, step

import etl_sql

TABLE = "{{ config(materialized='table') }}"
PACKAGE = """
    {% macro word() %}{{ return(adapter.dispatch('word', 'pkg')()) }}{% endmacro %}
    {% macro default__word() %}{{ pkg._quoted('default') }}{{ undefined_here }}{% endmacro %}
    {% macro _quoted(text) %}'{{ text }}'{% endmacro %}
    {% macro never_called() %}{{ this is not Jinja ! }}{% endmacro %}
    {% macro names(relation) %}
      {%- if not (relation is mapping and relation.metadata.type.endswith('Relation')) %}{{ 1 / 0 }}{% endif -%}
      {{ adapter.get_columns_in_relation(relation) | map(attribute='name') | join(' ') }}
    {%- endmacro %}
    {% test at_most(model, column_name, top) %}select * from {{ model }} where {{ column_name }} > {{ top }}{% endtest %}
"""
PIVOT = """
    {%- set found = run_query('select distinct kind from ' ~ ref('s') ~ ' order by 1') -%}
    select {% for kind in found.columns[0].values() if execute %} '{{ kind }}' || {% endfor %} '' as kinds
"""


def variant(name, word):
    return {f"macros/{name}.sql": f"{{% macro {name}() %}}'{word}'{{% endmacro %}}"}


@pytest.mark.parametrize("kind", ["dbt", "project"])
def test_dispatch(request, kind):
    project = with_package(request.getfixturevalue(kind), "pkg", {"macros/m.sql": PACKAGE})

    def word():
        project.models(a="select {{ pkg.word() }}").build()
        return project.sql("from a")[0][0]

    assert word() == "default"
    with_package(project, "pkg", variant("duckdb__word", "engine") | variant("postgres__word", "wrong"))
    assert word() == "engine"
    project.write(variant("default__word", "project"))
    assert word() == "project"


def test_a_search_order_and_a_variant_of_dbts_own_macro(dbt):
    with_package(dbt, "pkg", {"macros/m.sql": PACKAGE})
    with_package(dbt, "shim", variant("duckdb__word", "shim"))
    dbt.configure("dispatch: [{macro_namespace: pkg, search_order: [absent, shim, pkg]}]").write(
        variant("default__type_int", "own")
    )
    dbt.models(
        a="select {{ pkg.word() }}, {{ dbt.type_int() }}, {{ type_int() }} as bare, {{ pkg.word == pkg['word'] }} as same"
    ).build()
    assert dbt.rows("a") == [("shim", "own", "own", True)]


def test_a_package_brings_its_tests_and_models_to_one_of_our_projects(project):
    with_package(project, "pkg", {"macros/m.sql": PACKAGE, "models/theirs.sql": "select 3 as n"})
    project.configure("models: {pkg: {+materialized: table}}").models(
        a="select n, '{{ pkg.names(ref('theirs')) }}' as names from theirs"
    )
    project.write({"models/s.yml": "models: [{name: a, columns: [{name: n, tests: [pkg.at_most: {top: 3}]}]}]"})
    assert set(statuses(project.build()).values()) == {"built", "passed"} and project.sql("from a") == [(3, "n")]
    with_package(project, "pkg", {"models/theirs.sql": "select 4 as n"})
    assert "Found 1 row" in project.failure()


def test_schemas_are_real_values_in_one_of_our_projects(project):
    project.models(
        a="{{ config(schema='mart') }} select {{ 1 if this.schema == 'mart' else 0 }} as x",
        b="select {{ 1 if this.schema == 'main' else 0 }}, {{ 1 if ref('a').schema == 'mart' else 0 }} as y, x from a",
    ).build()
    assert project.sql("from b") == [(1, 1, 1)]
    project.models(a="{{ config(schema='other') }} select 1 as x").build()
    assert project.sql("from b") == [(1, 0, 1)]


def test_a_template_sees_the_candidates_and_is_skipped_with_them(dbt_on_each):
    project = dbt_on_each.write({"seeds/s.csv": "kind\na\nb\n"}).models(
        kinds=PIVOT, top=TABLE + "select * from {{ ref('kinds') }}"
    )
    project.build()
    assert project.rows("top") == [("ab",)]
    project.write({"macros/m.sql": "{% macro unused() %}{% endmacro %}"})
    assert built(project.build()) == set()
    project.write({"seeds/s.csv": "kind\nc\n", "tests/t.sql": "select * from {{ ref('top') }} where kinds = 'c'"})
    assert "Found 1 row" in project.failure()
    assert project.rows("kinds") == project.rows("top") == [("ab",)]
    project.write({"seeds/s.csv": "kind\nd\n"}).build()
    assert project.rows("kinds") == project.rows("top") == [("d",)]


def test_an_edit_to_a_macro_reaches_a_template_that_asks(dbt):
    with_package(dbt, "pkg", {"macros/m.sql": PACKAGE}).write({"seeds/s.csv": "kind\na\n"})
    dbt.models(a=TABLE + "select '{{ pkg.names(ref('s')) }}' || {{ pkg.word() }}").build()
    dbt.write(variant("duckdb__word", "!")).build()
    assert dbt.rows("a") == [("kind!",)]


def test_a_question_beyond_the_inputs_is_asked_on_every_run(dbt_on_each):
    project = dbt_on_each
    project.sql("create schema raw; create table raw.t as select 1 as n")
    asked = "{{ run_query('select max(n) as most from raw.t').rows[0].most if execute }}"
    project.models(a=f"{TABLE} select {asked} as n", b=TABLE + "select * from {{ ref('a') }}")
    project.write({"tests/t.sql": f"select 1 where {asked} > 2"}).build()
    project.sql("insert into raw.t values (2)")
    project.build()
    assert project.rows("b") == [(2,)]
    project.sql("insert into raw.t values (3)")
    assert "Found 1 row" in project.failure()


def test_relations_and_columns(dbt_on_each):
    sql = """
        {% set found = adapter.get_relation(target.database, target.schema, 's') %}
        {% set columns = adapter.get_columns_in_relation(ref('v')) %}
        select '{{ found.type }} {{ load_relation(ref('v')).is_view }} {{ adapter.get_relation(none, 'no', 'such') }}',
          '{{ columns[0].column }} {{ columns[0].data_type | lower }} {{ columns[1].is_string() }}' as columns,
          '{{ load_relation(this) is none }}' as is_new
    """
    project = dbt_on_each.write({"seeds/s.csv": "kind\na\n"}).models(
        v="select 1.5::float8 as x, 'a'::text as y", a=TABLE + sql
    )
    project.build()
    assert project.rows("a") == [("table True None", f"x double{' precision' if project.url else ''} True", "True")]
    project.build()
    assert project.rows("a")[0][2] == "False"


def test_information_schema_shows_the_tables_as_they_will_be(dbt_on_each):
    asked = "select table_name from {{ target.database }}.information_schema.tables where table_schema = 'main' and table_name like '%part%' order by 1"
    sql = f"""
        -- depends_on: {{{{ ref('part_1') }}}} {{{{ ref('part_v') }}}}
        {{% call statement('parts', fetch_result=true) %}} {asked} {{% endcall %}}
        {{% for (name,) in load_result('parts').data %}} select n from main.{{{{ name }}}} union all {{% endfor %}}
        select count(*) from information_schema.columns where table_schema = 'main' and table_name like '%part%'
    """
    project = dbt_on_each.write({"seeds/part_1.csv": "n\n10\n"}).models(part_v="select 20 as n", a=TABLE + sql)
    project.build()
    assert project.rows("a") == [(10,), (2,), (20,)]
    project.write({"seeds/part_1.csv": "n,m\n11,0\n"}).build()
    assert project.rows("a") == [(11,), (20,), (3,)]
    project.write({"seeds/part_2.csv": "n\n5\n"}).build()
    assert project.rows("a") == [(11,), (20,), (4,), (5,)]
    assert "depends_on: {{ ref('part_3') }}" in project.models(part_3="select 6 as n").failure()


def test_a_table_that_is_not_an_input_is_not_asked_about(dbt):
    columns = "{{ adapter.get_columns_in_relation(api.Relation.create(schema='main', identifier='other')) | length }}"
    assert "depends_on: {{ ref('other') }}" in dbt.models(other="select 1", a=f"select {columns}").failure()


@pytest.mark.parametrize("write", ["run_query('create table t (x int)')", "adapter.drop_relation(ref('b'))"])
def test_a_template_cannot_write(dbt, write):
    assert "may only read" in dbt.models(b="select 1", a=f"{{% do {write} %}} select 1").failure()
    assert dbt.kinds() == {}


def test_an_incremental_model_asks_about_its_own_rows(dbt_on_each):
    last = "{{ run_query('select max(id) from ' ~ this)[0][0] if is_incremental() else 0 }}"
    project = dbt_on_each.models(
        a=f"{{{{ config(materialized='incremental') }}}} select id from {{{{ ref('s') }}}} where id > {last}"
    )
    for rows in ("1\n2\n", "2\n3\n", "2\n3\n"):
        project.write({"seeds/s.csv": "id\n" + rows}).build()
    assert project.rows("a") == [(1,), (2,), (3,)]


def test_a_templates_warning_is_shown(dbt):
    sql = "{% if execute and not load_relation(api.Relation.create(schema='raw', identifier='t')) %}{{ exceptions.warn('No raw.t') }}{% endif %} select 1"
    assert step(dbt.models(a=sql).build(), "a").message == "No raw.t"


@pytest.mark.parametrize("kind", ["dbt", "project"])
@pytest.mark.parametrize("mistake", ["sum(,)", "no_such_column"])
def test_a_mistake_in_a_macros_sql_names_the_macro_and_the_models_line(request, kind, mistake):
    project = request.getfixturevalue(kind).write(
        {"macros/m.sql": f"{{% macro total() %}}\n1 +\n{mistake}\n+ 1{{% endmacro %}}"}
    )
    output = project.models(a="select\n  1 as one,\n  {{ total() }} as total\nfrom range(1)").cli("build").output
    assert "models/a.sql:3" in output and "The macro total (macros/m.sql)" in output and f"| {mistake}" in output


def test_the_graph(dbt):
    names = "{{ graph.nodes.values() | selectattr('resource_type', 'eq', 'seed') | map(attribute='name') | sort | join if execute }}"
    dbt.write({"seeds/x.csv": "a\n1\n"}).models(a=f"select '{names}'").build()
    dbt.write({"seeds/y.csv": "a\n1\n"}).build()
    assert dbt.rows("a") == [("xy",)]


def test_a_project_with_nothing_to_do_loads_no_library(dbt):
    with_package(dbt, "pkg", {"macros/m.sql": PACKAGE}).write({"seeds/s.csv": "kind\na\n"})
    dbt.models(a="select '{{ pkg.names(ref('s')) }}' as names")
    for _ in range(3):
        _, imports = dbt.start("build", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    assert "yaml" in imports and not any(f" {name}\n" in imports for name in ("jinja2", "sqlglot", "duckdb"))


def test_a_test_on_an_excluded_model_is_left_out(dbt):
    columns = "{{ adapter.get_columns_in_relation(ref('odd')) | length }}"
    dbt.write({"tests/t.sql": f"select * from {{{{ ref('a') }}}} where {columns} = 0"})
    dbt.models(a="select 1", odd="{{ config(materialized='external') }} select 1")
    assert statuses(dbt.build(exclude="odd")) == {"a": "built", "t": "skipped"}


def test_a_catalog_that_would_show_the_old_tables_is_not_asked(dbt):
    asked = "{{ run_query('select count(*) from duckdb_columns()')[0][0] if execute }}"
    assert (
        "information_schema.columns" in dbt.models(b="select 1", a=f"select {asked} from {{{{ ref('b') }}}}").failure()
    )


def test_a_macro_that_is_called_by_a_computed_name(dbt):
    dbt.models(b="select 1", a=TABLE + "select {{ adapter.dispatch('wo' ~ 'rd')() if load_relation(ref('b')) }}")
    for word in ("one", "two"):
        dbt.write(variant("default__word", word)).build()
        assert dbt.rows("a") == [(word,)]


def test_what_a_template_finds_in_model_and_graph(dbt):
    schema = """
        models:
          - {name: a, description: "{{ doc('a') }}", columns: [{name: x, config: {meta: {mask: true}}, tests: [not_null]}]}
        exposures: [{name: board, depends_on: ["ref('a')"]}]
    """
    tests = "graph.nodes.values() | selectattr('resource_type', 'eq', 'test') | map(attribute='attached_node') | join"
    exposed = "graph.exposures.values() | map(attribute='depends_on.nodes') | list"
    shown = (
        f"{{{{ [model.columns.x.meta.mask, model.description, {tests}, {exposed}, flags.WHICH, var('day').year] }}}}"
    )
    dbt.configure("vars: {day: 2024-01-31}").write(
        {"models/s.yml": schema, "models/a.md": "{% docs a %}Text{% enddocs %}"}
    )
    etl_sql.run(dbt.models(a=f"select $${shown}$$ as x").root)
    assert dbt.rows("a") == [("[True, 'Text', 'model.shop.a', [['model.shop.a']], 'run', 2024]",)]


@pytest.mark.parametrize(
    "expression",
    ["model.compiled_code", "'x' in selected_resources", "invocation_args_dict.get('x')", "adapter.config"],
)
def test_what_is_not_known_is_not_empty(dbt, expression):
    assert "is not supported" in dbt.models(a=f"select '{{{{ {expression} }}}}'").error()


def test_describe_and_show_tables(dbt):
    listed = "{{ run_query('show tables').columns[0].values() | join if execute }}"
    dbt.models(
        b=TABLE + "select 1 as id",
        a=TABLE + f"select column_name, '{listed}' as tables from (describe {{{{ ref('b') }}}})",
    )
    dbt.build()
    assert dbt.rows("a") == [("id", "b")]


def test_a_number_as_a_key_and_settings_that_nobody_gave(dbt):
    facts = "var('m')[1], 2 in var('m'), var('m').get(2), config.get('unique_key', 'x'), model.contract.enforced"
    dbt.configure("vars: {m: {1: a, 2: b}}").models(a=f"select '{{{{ [{facts}] | join(' ') }}}}'").build()
    assert dbt.rows("a") == [("a True b None False",)]
