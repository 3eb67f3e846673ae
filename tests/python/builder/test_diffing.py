import pytest

WIDEST = "170141183460469231731687303715884105727::hugeint"
VIEW = "{{ config(materialized='view') }} "


@pytest.mark.parametrize(
    ("dev", "prod", "words"),
    [
        ("from (values (1), (2), (null))", "from (values (null), (2), (1))", None),
        ("select 0.1::double + 0.2 as x, 'nan'::double as y", "select 0.3::double as x, 'nan'::double as y", None),
        ("select 1.0::double as x", "select 1.00001::double as x", "1 in dev, 1 in prod"),
        ("select 'inf'::double as x", "select 1::double as x", "no match"),
        ("select null::double as x", "select 0::double as x", "no match"),
        ("from (values (1), (1), (2))", "from (values (1), (2), (2))", "1 in dev, 1 in prod"),
        ("from range(3)", "from range(2)", "3 rows in dev and 2 in prod"),
        ("select '' as x", "select null::text as x", "no match"),
        ("select 1 as x", "select 1 as x, 2 as y", "y is only in prod"),
        ("select null as x", "select null::text as x", "and VARCHAR in prod"),
        ("select 1 as x", "select '1' as x", "INTEGER in dev and VARCHAR in prod"),
        ("select interval '1.000123 seconds' as x", "select interval '1.000124 seconds' as x", "00:00:01.000124"),
        ("select [interval '-1 day'] as x", "select [interval '-1 day'] as x", None),
        ("select interval '1 month' as x", "select interval '30 days' as x", "no match"),
        ("select {'a': [interval '1 month']} as x", "select {'a': [interval '30 days']} as x", "no match"),
        ("select '01:00:00+01'::timetz as x", "select '00:00:00+00'::timetz as x", "no match"),
        (f"select map {{{WIDEST}: 1}} as x", f"select map {{{WIDEST}: 1}} as x", None),
        (f"select map {{{WIDEST}: 1}} as x", f"select map {{{WIDEST} - 1: 1}} as x", "no match"),
        (f"select {WIDEST} as x", "select 0.5::decimal(38, 30) as x", "no match"),
        ("select 'a' collate nocase as x", "select 'A' collate nocase as x", "no match"),
        ("select ['a' collate nocase] as x", "select ['A' collate nocase] as x", "no match"),
        ("select 1::union(a int, b text) as x", "select '1'::text::union(a int, b text) as x", "no match"),
        ("select '[1234567890123456789.12]'::json as x", "select [1234567890123456789.13] as x", "no match"),
        (VIEW + "select [1::variant] as x, (1, 2) as y", VIEW + "select [1::variant] as x, (1, 2) as y", None),
        ("select 1 as x", "{{ config(enabled=false) }} select 1", "only in dev"),
    ],
)
def test_two_targets_in_one_file(project, dev, prod, words):
    project.configure("targets: {dev: {}, prod: {schema: prod}}")
    project.models(a=f"{{% if target.name == 'dev' %}} {dev} {{% else %}} {prod} {{% endif %}}").build()
    project.build(target="prod")
    outcome = project.cli("diff", "dev", "prod")
    assert outcome.exit_code == bool(words) and (words or "No difference") in outcome.stdout


def test_two_engines_are_compared_to_the_last_digit(project, postgres_url):
    project.configure(f"dialect: duckdb\ntargets: {{dev: {{}}, pg: {{database: '{postgres_url}'}}}}")
    sql = """{{ config(dialect=target.type) }} select interval '-1.000123 seconds' as i, interval '1 month' as m,
        {% if target.name == 'dev' %} interval '36 hours' as h, 0.50::decimal(2, 2) as d, 100 as n, {'a': 1.5} as j
        {% else %} interval '1 day 12 hours' as h, 0.5::numeric as d, 100.0::numeric as n, '{"a": 1.50}'::jsonb as j
        {% endif %}"""
    project.models(a=sql).build()
    project.build(target="pg")
    assert "No difference" in project.cli("diff", "dev", "pg").stdout
    for old, new in [("1.000123", "1.000124"), ("1 month", "30 days"), ("1.50", "1.5000000000000000001")]:
        project.models(a=sql.replace(old, new)).build(target="pg")
        assert "no match" in project.cli("diff", "dev", "pg").stdout


def test_targets_that_were_never_built_prove_nothing(project):
    project.configure("targets: {dev: {}, prod: {schema: prod}}").models(a="select 1 as n")
    outcome = project.cli("diff", "dev", "prod")
    assert outcome.exit_code and "no table to compare" in outcome.stderr
