"""Ways of writing that real projects and packages rely on."""


def test_a_folded_setting_loses_its_line_end(dbt_on_each):
    sources = """
        sources:
          - name: raw
            schema: main
            tables:
              - name: teams
                identifier: >
                  {% if target.type == 'other' %}TEAMS{% else %}{{ var('table', 's') }}{% endif %}
    """
    project = dbt_on_each.write({"seeds/s.csv": "id\n1\n", "models/sources.yml": sources})
    project.models(a="select * from {{ source('raw', 'teams') }}").build()
    assert project.rows("a") == [(1,)]


def test_a_seed_may_quote_a_column_itself(dbt_on_each):
    project = dbt_on_each.configure("seeds: {+quote_columns: false}")
    project.write({"seeds/s.csv": 'id,"""Order"""\n1,2\n'}).build()
    assert project.sql('select "Order" from main.s') == [(2,)]


def test_a_seed_that_is_looked_for_under_execute_is_an_input(dbt_on_each):
    found = "execute and adapter.get_relation(target.database, target.schema, 's') is not none"
    project = dbt_on_each.write({"seeds/s.csv": "id\n1\n"})
    project.models(a=f"select {{{{ 1 if {found} else 0 }}}} as found").build()
    assert project.rows("a") == [(1,)]


def test_a_result_can_have_its_columns_renamed_and_picked(dbt):
    model = """
        {% if execute %}
          {% set result = run_query('select 1 as "A", 2 as "B", 3 as "C"') %}
          {% set result = result.rename(result.column_names | map('lower')).rename({'c': 'd'}).exclude('a') %}
          select '{{ result.column_names | join }}' as names, {{ result.select(['d'])[0][0] }} as d
        {% endif %}
    """
    dbt.models(a=model).build()
    assert dbt.rows("a") == [("bd", 3)]


def test_the_graph_has_code_dependencies_and_the_columns_of_sources(dbt):
    sources = "sources: [{name: raw, schema: main, tables: [{name: s, columns: [{name: id}]}]}]"
    code = "select * from {{ source('raw', 's') }}"
    report = """
        -- depends_on: {{ ref('a') }}
        {% if execute %}
          {% set a = graph.nodes[model.depends_on.nodes[0]] %}
          {% set source = graph.sources[a.depends_on.nodes[0]] %}
          select $${{ a.raw_code }}$$ as code, '{{ source.unique_id }}' as id, '{{ source.columns | join }}' as names
        {% endif %}
    """
    dbt.write({"seeds/s.csv": "id\n1\n", "models/sources.yml": sources}).models(a=code, report=report).build()
    assert dbt.rows("report") == [(code, "source.shop.raw.s", "id")]


def test_filters_that_cast_do_so_only_in_yaml(dbt):
    dbt.configure("""models: {shop: {off_duty: {+enabled: "{{ 'False' | as_bool }}"}}}""")
    dbt.models(
        a="select {{ 1 if 'false' | as_bool else 0 }} as n, '{{ '1.50' | as_number }}' as t", off_duty="select x"
    )
    dbt.build()
    assert dbt.rows("a") == [(1, "1.50")]
