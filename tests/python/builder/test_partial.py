"""`build --partial`, and errors in files that a command does not need."""

import pytest
from harness import statuses, step

import etl_sql

VIEW = "{{ config(materialized='view') }} "
RELATED = """
models:
  - name: orders
    columns: [{name: customer, data_tests: [{relationships: {to: ref('customers'), field: id}}]}]
"""


def partly(project, **options):
    result = etl_sql.build(project.root, partial=True, **options)
    assert not result.ok and not result.error
    return result


def values(project, table):
    return sorted(row[0] for row in project.sql(f"select * from {table}"))


def test_all_that_does_not_depend_on_a_failure_is_published_and_exported(project):
    project.configure("exports: [{model: finance, to: finance.csv}, {model: report, to: report.csv}]")
    project.models(raw="select 1 as n", finance="from raw", toy="from raw", report="from toy").build()
    project.models(raw="select 2 as n").write({"tests/t.sql": "from toy where n = 2"})
    assert "add --partial" in project.cli("build").stdout and values(project, "finance") == [1]
    outcome = project.cli("build", "--partial")
    assert outcome.exit_code == 1 and "Held back: toy, report, export report" in outcome.stdout
    assert project.published() == {"raw": [(2,)], "finance": [(2,)], "toy": [(1,)], "report": [(1,)]}
    assert [(project.root / f"{name}.csv").read_text().split()[1] for name in ("finance", "report")] == ["2", "1"]
    assert step(etl_sql.history(project.root, run="last"), "report").held_by == "t"
    assert etl_sql.show("t", project.root, unpublished=True) == [{"n": 2}]
    (project.root / "tests/t.sql").unlink()
    project.build()
    assert values(project, "report") == [2] and (project.root / "report.csv").read_text().split()[1] == "2"


@pytest.mark.parametrize(("customers", "published"), [("(1), (2)", [1, 2]), ("(2)", [1])])
def test_a_parent_is_published_if_the_old_child_passes_beside_it(days, customers, published):
    days.write({"models/s.yml": RELATED}).models(customers="select 1 as id", orders="select 1 as customer").build()
    partly(days.models(customers=f"select * from (values {customers}) as given (id)", orders="select 9 as customer"))
    assert values(days, "customers") == published and values(days, "orders") == [1]
    assert etl_sql.test(days.root).ok


@pytest.mark.parametrize(("customer", "published"), [(1, [1, 1]), (2, [1])])
def test_a_child_is_published_if_it_passes_beside_the_old_parent(days, customer, published):
    days.write({"models/s.yml": RELATED}).models(customers="select 1 as id", orders="select 1 as customer").build()
    partly(days.models(customers="select nope", orders=f"select 1 as customer union all select {customer}"))
    assert values(days, "orders") == published and etl_sql.test(days.root).ok


def test_a_table_whose_test_cannot_run_is_held_back(days):
    days.write({"models/s.yml": RELATED}).models(customers="select nope", orders="select 1 as customer", c="select 1")
    result = partly(days)
    assert sorted(result.held_back) == ["customers", "orders"] and result.published and values(days, "c") == [1]


@pytest.mark.parametrize(
    ("table", "edit", "published"),
    [
        ("select 2 as n", "select nope from t", [2]),
        ("select 2 as n", "select n frm t where", [2]),
        ("select -2 as n", "select nope from t", [1]),
        ("select -2 as n", "select n from t", [1]),
        ("select 2 as other", "select nope from t", [1]),
    ],
)
def test_a_view_that_stays_as_it_is_has_to_pass_on_the_new_rows(days, table, edit, published):
    days.models(t="select 1 as n", v=VIEW + "select n from t").write({"tests/x.sql": "select * from v where n < 0"})
    days.build()
    partly(days.models(t=table, v=VIEW + edit))
    assert values(days, "v") == published


def test_an_incremental_table_that_is_held_back_gets_its_batch_later(days):
    days.model("incremental").day("(1, 1)")
    partly(days.feed("(2, 2)").write({"tests/t.sql": "select * from a where v = 2"}))
    assert days.rows() == [(1, 1)]
    days.build(exclude="t")
    assert days.rows() == [(1, 1), (2, 2)]


BROKEN = {
    "syntax": {"models/toy.sql": "select from from where"},
    "template": {"models/toy.sql": "select {% if %} from raw"},
    "ref": {"models/toy.sql": "from {{ ref('nope') }}"},
    "variable": {"models/toy.sql": "select {{ var('nope') }} from raw"},
    "environment": {"models/toy.sql": "select '{{ env_var(\"ETL_SQL_NOPE\") }}' from raw"},
    "encoding": {"models/toy.sql": b"select '\xe9'"},
    "setting": {"models/toy.sql": "{{ config(materialised='view') }} from raw"},
    "yaml": {"models/toy.yml": "models:\n- name: toy\n  columns: ["},
    "entry": {"models/s.yml": "models:\n- {name: finance}\n- {name: toy, colums: []}"},
    "test": {"tests/t.sql": "from {{ ref('toy') }} where ("},
    "macro": {"models/toy.sql": "select f(n) from raw", "macros/f.sql": "create macro f(x) as 'abc"},
}


@pytest.mark.parametrize("kind", BROKEN)
def test_an_error_blocks_only_a_command_that_needs_its_file(project, kind):
    project.models(raw="select 1 as n", finance="from raw", toy="from raw").build()
    project.models(raw="select 2 as n").write(BROKEN[kind])
    assert "add --partial" in project.error("build") and project.error("build", "-s", "toy")
    for command in ("check", "list", "compile", "build", "test"):
        outcome = project.cli(command, "-s", "+finance")
        assert outcome.exit_code == 0 and "outside the selection" in outcome.stderr, outcome.output
    assert values(project, "finance") == [2]
    assert "failed" in statuses(partly(project.models(raw="select 3 as n"))).values()
    assert values(project, "finance") == [3] and values(project, "toy") == [1]


@pytest.mark.parametrize("selector", ["raw+", "tag:daily"])
def test_a_broken_model_is_still_selected_by_what_its_text_shows(project, selector):
    project.models(raw="{{ config(tags='daily') }} select 1", toy="{{ config(tags=['daily']) }} {% if %} from raw")
    assert "models/toy.sql" in project.error("build", "-s", selector)


def test_a_broken_test_of_a_selected_table_stops_the_build(project):
    project.models(finance="select 1 as n").write({"tests/t.sql": "from finance where ("})
    assert "tests/t.sql" in project.error("build", "-s", "finance")


def test_a_broken_view_is_tested_as_it_is_published(days):
    days.models(t="select 1 as n", v=VIEW + "select n from t").write({"tests/x.sql": "select * from v where n < 0"})
    days.build()
    days.models(t="select 2 as n", v=VIEW + "select {% if %} from t").build(select="t")
    assert "tests/x.sql" in days.models(t="select -1 as n").failure(select="t") and values(days, "v") == [2]


def test_an_unset_variable_fails_only_its_own_source(project):
    project.configure("""sources: {s: {from: "{{ env_var('ETL_SQL_NOPE') }}"}}""").models(a="from s", b="select 1")
    assert statuses(partly(project)) == {"s": "failed", "a": "skipped", "b": "built"}


UNIQUE = "models: [{name: v, columns: [{name: n, data_tests: [unique]}]}]"
UNSET = "{{ env_var('ETL_SQL_NOPE') }}"


@pytest.mark.parametrize(
    "files",
    [
        {"models/v.sql": VIEW + "select n from {{ ref('tt') }}"},
        {"models/v.sql": VIEW + "select {% if %} n from {{ name }}"},
        {"models/s.yml": UNIQUE + "'"},
        {"models/s.yml": UNIQUE.replace("data_tests", "data_test")},
        {"models/s.yml": "", "tests/x.sql": f"select {UNSET} from {{{{ ref('the-t') }}}}"},
        {"models/s.yml": "", "tests/x.sql": f"select {UNSET} from aliased"},
        {
            "models/s.yml": "",
            "tests/x.sql": f"select {UNSET} from {{{{ m() }}}}",
            "macros/m.sql": "{% macro m() %}aliased{% endmacro %}",
        },
    ],
)
def test_an_error_elsewhere_does_not_take_away_a_tables_guard(days, files):
    table = "{{ config(alias='aliased') }} select 1 as n"
    days.models(**{"the-t": table}, v=VIEW + "select n from {{ ref('the-t') }}").write({"models/s.yml": UNIQUE}).build()
    days.models(**{"the-t": f"{table} union all select 1"}).write(files)
    assert days.cli("build", "-s", "the-t").exit_code != 0
    partly(days)
    assert values(days, "v") == [1]


def test_a_broken_child_still_guards_its_parent(days):
    days.write({"models/s.yml": RELATED}).models(customers="select 1 as id")
    days.models(orders="{{ config(schema='fin') }} select 1 as customer").build()
    days.models(orders=f"{{{{ config(schema='fin') }}}} select {UNSET}", customers="select 2 as id")
    assert "Found 1 row" in days.failure(select="customers")
    partly(days.models(customers="select 1 as id union all select 2"))
    assert values(days, "customers") == [1, 2]


@pytest.mark.parametrize("table", ["select -1 as n", "select 1 as other"])
def test_a_view_that_is_held_back_guards_the_tables_that_it_used_to_read(days, table):
    days.models(a="select 1 as n", b="select 1 as n", v=VIEW + "select n from a")
    days.write({"tests/x.sql": "select * from v where n < 0"}).build()
    partly(days.models(a=table, b="select 2 as n", v=VIEW + "select nope from b"))
    assert values(days, "v") == [1] and values(days, "b") == [2]
