import pytest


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
        ("select 1 as x", "{{ config(enabled=false) }} select 1", "only in dev"),
    ],
)
def test_two_targets_in_one_file(project, dev, prod, words):
    project.configure("targets: {dev: {}, prod: {schema: prod}}")
    project.models(a=f"{{% if target.name == 'dev' %}} {dev} {{% else %}} {prod} {{% endif %}}").build()
    project.build(target="prod")
    outcome = project.cli("diff", "dev", "prod")
    assert outcome.exit_code == bool(words) and (words or "No difference") in outcome.stdout


def test_targets_that_were_never_built_prove_nothing(project):
    project.configure("targets: {dev: {}, prod: {schema: prod}}").models(a="select 1 as n")
    outcome = project.cli("diff", "dev", "prod")
    assert outcome.exit_code and "no table to compare" in outcome.stderr
