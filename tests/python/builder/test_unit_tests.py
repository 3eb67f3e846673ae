import pytest
from harness import statuses, step

import etl_sql


def unit(project, given, expect, more=""):
    project.write({"seeds/raw.csv": "id,amount,day\n1,2,2024-01-31\n"})
    if not (project.root / "models/a.sql").exists():
        project.models(a="select id, amount * 2 as twice, typeof(day) as kind from stage")
    text = f"unit_tests:\n  - name: u\n    model: a\n    given: [{given}]\n    expect: {expect}\n    {more}\n"
    project.models(stage="from raw").write({"models/u.yml": text})
    return step(etl_sql.test(project.root), "u")


@pytest.mark.parametrize(
    ("given", "expect"),
    [
        (
            "{input: stage, rows: [{id: 1, amount: 2}, {id: 2}]}",
            "{rows: [{id: 2, kind: DATE}, {ID: 1, twice: 4, kind: DATE}]}",
        ),
        ("{input: ref('stage'), rows: [{amount: 0.15}, {amount: 0.15}]}", "{rows: [{twice: 0.3}, {twice: 0.3}]}"),
        ('{input: stage, format: csv, rows: "id,amount\\n7,"}', "{format: sql, rows: 'select 7 as id, null as twice'}"),
        ("{input: stage, format: csv, fixture: few}", "{rows: [{twice: 6}]}"),
        ("", "{rows: []}"),
    ],
)
def test_it_passes_with_no_table_built(project, given, expect):
    outcome = unit(project.write({"tests/fixtures/few.csv": "amount\n3\n"}), given, expect)
    assert outcome.status == "passed", outcome.message
    assert not project.database.exists()


@pytest.mark.parametrize(
    ("given", "expect", "words"),
    [
        ("[{id: 1, amount: 2}]", "[{id: 1, twice: 5}]", "- expected   1      5\n  + found      1      4"),
        ("[{amount: 2}]", "[{twice: 4.4}]", "+ found"),
        ("[{id: 1}, {id: 1}]", "[{id: 1}]", "+ found"),
        ("[{id: 1}]", "[]", "+ found"),
        ("[{amont: 1}]", "[]", "Did you mean 'amount'?"),
        ("[{id: 1}]", "[{twise: 1}]", "Did you mean 'twice'?"),
        ("[{id: many}]", "[]", "do not fit"),
    ],
)
def test_it_fails(project, given, expect, words):
    outcome = unit(project, f"{{input: stage, rows: {given}}}", f"{{rows: {expect}}}")
    assert outcome.status == "failed" and words in outcome.message


def test_rules_apply_and_overrides_reach_them(project):
    rule = "{{ config(materialized='incremental', rules=[{'name': 'r', 'check': 'id < ' ~ var('top', 0)}]) }}"
    where = "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    project.write({"macros/m.sql": "{% macro label() %}1{% endmacro %}"})
    project.models(a=f"{rule} select id, {{{{ label() }}}} + {{{{ env_var('SHOP_N', 0) }}}} as n from stage {where}")
    given = "{input: stage, rows: [{id: 1}, {id: 2}, {id: 3}]}, {input: this, rows: [{id: 1}]}"
    overrides = "overrides: {vars: {top: 3}, env_vars: {SHOP_N: 10}, macros: {is_incremental: true, label: 5}}"
    outcome = unit(project, given, "{rows: [{id: 2, n: 15}]}", overrides)
    assert outcome.status == "passed", outcome.message


def test_an_input_that_has_never_been_fetched_takes_the_given_columns(project):
    project.configure("sources: {s: {from: 'http://127.0.0.1:1/'}}").models(a="select n + 1 as n from s")
    assert unit(project, "{input: s, rows: [{n: 1}]}", "{rows: [{n: 2}]}").status == "passed"


def test_build_runs_them_first_and_again_only_when_they_could_differ(project):
    unit(project, "{input: stage, rows: [{amount: 2}]}", "{rows: [{twice: 4}]}")
    assert project.build().steps[0].name == "u" and statuses(project.build())["u"] == "unchanged"
    result = etl_sql.build(project.models(a="select amount * 3 as twice from stage").root, select="a")
    assert statuses(result) == {"u": "failed", "a": "skipped"} and not result.published
