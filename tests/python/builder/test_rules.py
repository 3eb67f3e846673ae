import random

import pytest
from harness import step

import etl_sql

ROWS = "id,amount,email\n1,5,a\n2,-1,\n3,,c\n4,7,\n5,200,e\n"
RULES = """
      - {name: positive, check: amount > 0}
      - {name: small, check: amount < 100, on_fail: reject}
      - {name: has_email, check: email is not null, on_fail: warn}"""


def with_rules(project, rules=RULES, more="", kind="models"):
    files = {
        "models": {"seeds/raw.csv": ROWS, "models/t.sql": "from raw order by id desc"},
        "seeds": {"seeds/t.csv": ROWS},
    }
    if kind == "sources":
        project.configure("sources: {t: {from: landing/*.csv}}")
    schema = f"{kind}:\n  - name: t\n    {more}\n    rules:{rules}\n"
    return project.write({**files.get(kind, {"landing/a.csv": ROWS}), "models/s.yml": schema})


@pytest.mark.parametrize("kind", ["models", "seeds", "sources"])
def test_each_row_is_kept_or_rejected_with_every_rule_that_it_broke(project, kind):
    for _ in range(2):  # An unchanged step reports the same.
        found = step(with_rules(project, kind=kind).build(), "t")
        assert (found.rows, found.rejected, found.warned) == (2, 3, 1)
        assert (found.rejected_by, found.warned_by) == ({"positive": 2, "small": 2}, {"has_email": 1})
    assert project.sql("select id from t") == ([(4,), (1,)] if kind == "models" else [(1,), (4,)])
    rejects = project.sql("select id, _failed_rules from t__rejects order by id")
    assert rejects == [(2, "positive,has_email"), (3, "positive,small"), (5, "small")]


def test_the_line_and_the_summary_give_the_counts(project):
    output = with_rules(project).configure("exports: [{model: t, to: out.csv}]").cli("build").stdout
    assert "3 rejected (positive 2, small 2); 1 warned (has_email 1)" in output
    assert "Rows: 5 extracted, 3 rejected (positive 2, small 2), 1 warned, 2 kept, 2 loaded." in output


@pytest.mark.parametrize(
    ("rules", "more", "words"),
    [
        (RULES, "max_rejected: 2", "3 of 5 rows were rejected"),
        (RULES, "max_rejected: 59.9%", "`max_rejected` is 59.9%"),
        (" [{name: never, check: false}]", "", "Every row was rejected"),
        (" [{name: small, check: amount < 100, on_fail: fail}]", "", "2 rows broke the rule 'small'"),
    ],
)
def test_too_many_rejects_fail_the_step_and_can_be_looked_at(project, rules, more, words):
    with_rules(project, " [{name: any, check: true}]").build()
    message = with_rules(project, rules, more).failure()
    assert words in message and "--unpublished t__rejects" in message
    assert etl_sql.show("t__rejects", project.root, unpublished=True)
    assert project.sql("select (select count(*) from t), (select count(*) from t__rejects)") == [(5, 0)]
    assert words in project.failure()


@pytest.mark.parametrize(("rules", "limit"), [(RULES, "3"), (RULES, "60%"), (" [{name: never, check: false}]", "100%")])
def test_rejects_up_to_the_limit_pass(project, rules, limit):
    with_rules(project, rules, f"max_rejected: {limit}").build()


def test_an_empty_input_passes(project):
    assert step(with_rules(project).models(t="from raw where false").build(), "t").rows == 0


def test_a_check_can_use_variables_macros_windows_and_other_tables(project):
    rules = """
      - {name: known, check: "id in (select id from {{ ref('allowed') }})"}
      - {name: big, check: "twice(t.id) > {{ var('least', 2) }}"}
      - {name: once, check: "count(*) over (partition by email) = 1 -- no repeats"}"""
    project.write({"macros/m.sql": "create macro twice(x) as 2 * x"}).models(allowed="select 3 as id")
    with_rules(project, rules, kind="seeds").build()
    project.models(allowed="select range as id from range(9)").build()
    assert project.sql("select id from t order by id") == [(3,), (5,)]


@pytest.mark.parametrize(
    ("check", "words"),
    [("amont > 0", "Did you mean 'amount'?"), ("amount", "true-or-false"), ("email::int > 0", "Could not convert")],
)
def test_a_wrong_check_is_reported_at_its_line(project, check, words):
    message = with_rules(project, f"{RULES}\n      - name: odd\n        check: {check}").failure()
    assert message.startswith("models/s.yml:9:") and words in message


def test_wrong_rules(project):
    assert "cannot have rules" in with_rules(project, more="config: {materialized: view}").error()
    assert "'check' is missing" in with_rules(project, " [{name: a}]").error()
    assert "number of rows or a percentage" in with_rules(project, more="max_rejected: 0.1").error()


def test_unreadable_lines_and_broken_rules_share_the_rejects(project):
    project.configure("seeds: {t: {on_bad_row: reject, rules: [{name: positive, check: n > 0}]}}")
    found = step(project.write({"seeds/t.csv": "id,n\n1,1\n2\n3,-1\n"}).build(), "t")
    assert (found.rows, found.rejected_by) == (1, {"too_few_fields": 1, "positive": 1})
    assert project.sql("select id, _failed_rules, _line from t__rejects") == [
        (3, "positive", None),
        (None, "too_few_fields", 3),
    ]


def test_rejects_are_published_and_selected_with_their_table(project):
    with_rules(project).models(count="select count(*) from t__rejects").build(select="+count")
    project.write({"seeds/raw.csv": ROWS + "6,0,f\n", "tests/few.sql": "from t__rejects where id = 6"})
    assert "Found 1 row" in project.failure(select="t")
    assert project.sql("select count(*) from t__rejects") == [(3,)]


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_equal_rows_kept_plus_rows_rejected(project, seed):
    chance = random.Random(seed)
    values = [chance.choice([None, *range(10)]) for _ in range(200)]
    bounds = [(chance.randint(0, 4), chance.choice(["reject", "warn"])) for _ in range(3)] + [(1, "reject")]
    rules = [
        {"name": f"r{at}", "check": f"n >= {bound}", "on_fail": action} for at, (bound, action) in enumerate(bounds)
    ]
    project.models(
        t=f"{{{{ config(rules={rules}) }}}} select unnest({str(values).replace('None', 'null')}) as n"
    ).build()
    least = max(bound for bound, action in bounds if action == "reject")
    assert [row[0] for row in project.sql("from t")] == [n for n in values if n is not None and n >= least]
    assert [row[0] for row in project.sql("from t__rejects")] == [n for n in values if n is None or n < least]
