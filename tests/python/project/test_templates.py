import pytest

MACROS = {
    "macros/a.sql": """
        {% macro names() %}{% do return(more(['x'])) %}{% endmacro %}
        {% macro from_orders() %}from {{ ref('orders') }}{% endmacro %}
        create macro least_age() as {{ var('min_age') }};
    """,
    "macros/b.sql": """
        {% macro last() %}{{ return('y') }}{% endmacro %}
        {% macro more(items) %}{% do items.append(last()) %}{{ return(items) }}{% endmacro %}
    """,
}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select {{ var('min_age') }}, {{ var('other', 2) }}, least_age()", (30, 2, 30)),
        ("select '{{ env_var('SHOP_COLOUR') }}', '{{ env_var('SHOP_UNSET', 'none') }}'", ("red", "none")),
        ("select {% for n in names() %}'{{ n }}'{{ ',' if not loop.last }}{% endfor %}", ("x", "y")),
        ("{% set l = [] %}{% do l.append(4) %} select {{ l[0] }}", (4,)),
        ("{{ from_orders() }}", (1,)),
        ("{{ shop.from_orders() }}", (1,)),
        ("with orders as (select 0) from {{ ref('orders') }}", (1,)),
        ("select {{ ref('orders') }}.id from {{ ref('shop', 'orders') }}", (1,)),
        ("select '{{ this.name }} {{ this.schema }} {{ target.name }} {{ is_incremental() }}'", ("a main dev False",)),
        ("{# note #} select {% raw %}'{{x}}'{% endraw %}", ("{{x}}",)),
    ],
)
def test_jinja_as_dbt_users_write_it(project, monkeypatch, sql, expected):
    monkeypatch.setenv("SHOP_COLOUR", "red")
    project.configure("vars: {min_age: 30}").write(MACROS).models(orders="select 1 as id", a=sql).build()
    assert project.sql("from a") == [expected]


def test_a_changed_variable_or_environment_is_never_served_from_the_cache(project, monkeypatch):
    project.models(a="select {{ var('n', 0) }}", b="select '{{ env_var('SHOP_KEY') }}'")
    for number in (1, 2):
        monkeypatch.setenv("SHOP_KEY", f"hunter{number}")
        assert project.cli("build", "--vars", f"{{n: {number}}}").exit_code == 0
        assert project.sql("from a, b") == [(number, f"hunter{number}")]
    assert "hunter" not in (project.root / "target/cache.json").read_text()


def test_a_damaged_cache_costs_only_time(project):
    project.models(a="select {{ 1 + 1 }}").build()
    cache = project.root / "target/cache.json"
    cache.write_text(cache.read_text().replace("select 2", "select 3"))
    project.build(full_refresh=True)
    assert project.sql("from a") == [(2,)]


def test_only_the_target_in_use_needs_its_environment(project):
    project.configure("""targets: {dev: {}, prod: {database: "{{ env_var('SHOP_UNSET') }}"}}""").models(a="select 1")
    project.build()
    assert "project.yml:2: The environment variable SHOP_UNSET is not set" in project.error("build", "--target", "prod")


def test_templates_run_in_a_sandbox(project):
    assert "unsafe" in project.models(a="select '{{ ref.__globals__.keys() }}'").error()


def test_settings_override_from_folder_to_yaml_to_the_model(project):
    project.configure("models: {shop: {+materialized: view, marts: {materialized: table, schema: marts}}}")
    project.write(
        {
            "models/a.sql": "select 1",
            "models/marts/b.sql": "select 1",
            "models/marts/c.sql": "select 1",
            "models/marts/d.sql": "{{ config(materialized='table') }} select 1",
            "models/marts/off.sql": "{{ config(enabled=false) }} select nonsense",
            "models/s.yml": "models: [{name: c, config: &v {materialized: view}}, {name: d, config: *v}]",
        }
    ).build()
    kinds = project.sql(
        "select table_schema, table_name, table_type from information_schema.tables where length(table_name) < 4"
    )
    assert sorted(kinds) == [
        ("main", "a", "VIEW"),
        ("marts", "b", "BASE TABLE"),
        ("marts", "c", "VIEW"),
        ("marts", "d", "BASE TABLE"),
    ]


def test_variables_as_dbt_projects_write_them(project):
    project.configure("vars: {flag: no, country: NO, shop: {n: 3}}")
    project.models(
        a="select {{ 1 if var('flag') else 0 }}, '{{ var('flag') }} {{ var('country') }}', {{ var('n', 0) }}"
    )
    project.build()
    assert project.sql("from a") == [(0, "no NO", 3)]


def test_a_template_that_reads_the_clock_is_rendered_each_time(project):
    project.write({"macros/m.sql": "{% macro now() %}{{ run_started_at }}{% endmacro %}"}).models(
        a="select '{{ now() }}'"
    )
    assert project.build() and project.sql("from a") != (project.build() and project.sql("from a"))
