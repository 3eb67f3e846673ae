import subprocess
import sys

import pytest
from harness import statuses

import etl_sql

SEED = {"seeds/raw.csv": "id,amount,day\n1,2.5,2024-01-31\n"}


def errors(project):
    return [step.message for step in etl_sql.check(project.root).steps if step.status == "failed"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"models/a.sql": "select\n  amont from raw"}, "models/a.sql:2:3: There is no column"),
        ({"models/a.sql": "from rw"}, "models/a.sql:1:6: There is no table"),
        ({"models/a.sql": "select id,\n day * amount from {{ ref('raw') }}"}, "models/a.sql:2:2: No function matches"),
        ({"models/a.sql": "select id from raw, raw as other"}, "models/a.sql:1:8: Ambiguous"),
        ({"tests/t.sql": "from raw where nope"}, "tests/t.sql:1:16"),
        ({"models/s.yml": "seeds: [{name: raw, columns: [{name: idd, tests: [unique]}]}]"}, "models/s.yml:1"),
        ({"models/s.yml": "seeds:\n- name: raw\n  rules:\n  - {name: r, check: amont > 0}"}, "models/s.yml:4:22"),
        ({"models/a.sql": "{{ config(materialized='snapshot', unique_key='idd') }} from raw"}, "Did you mean 'id'?"),
        (
            {
                "models/a.sql": "{{ config(materialized='incremental') }} from raw\n"
                "{% if is_incremental() %}\nwhere dy > 0\n{% endif %}"
            },
            "models/a.sql:3:7",
        ),
        (
            {"project.yml": "name: shop\nexports: [{model: raw, to: a.json, key: idd}]"},
            "project.yml:2:41: The key 'idd'",
        ),
        ({"seeds/b.csv": "a,day\nx,01/02/2024\n"}, "seeds/b.csv:2"),
    ],
)
def test_each_mistake_is_found_once_on_a_project_that_was_never_built(project, files, expected):
    project.write(SEED).models(a="from raw", child="from a", grandchild="from child").write(files)
    (message,) = errors(project)
    assert expected in message and not (project.root / "target").exists()
    assert project.cli("check").exit_code == 1


def test_mistakes_in_separate_branches_and_rules_are_all_found(project):
    rules = "{{ config(rules=[{'name': 'x', 'check': 'nope1'}, {'name': 'y', 'check': 'nope2'}]) }}"
    found = "".join(
        errors(project.write(SEED).models(a=f"{rules} from raw", b="select nope3 from a", c="select nope4"))
    )
    assert [number for number in "1234" if f"'nope{number}'" in found] == list("1234")


def test_no_false_alarms(project):
    project.sql("create schema other; create table other.t as select 1 as n; create macro theirs() as 1")
    project.write(SEED).write({"macros/m.sql": "create macro top() as (select max(id) from raw)"}).models(
        a="{{ config(materialized='view', schema='s') }} select top() + n as n, error('only with rows') from other.t",
        b="{{ config(materialized='snapshot', unique_key='id', rules=[{'name': 'r', 'check': 'id > 0'}]) }} from raw",
        c="select valid_to, _failed_rules, n from b, b__rejects, s.a",
        d="select theirs()",
        wide="pivot raw on day using sum(amount)",
        narrow='select "2024-01-31" from wide',
    )
    found = statuses(etl_sql.check(project.root))
    assert {name for name, status in found.items() if status != "passed"} == {"d", "wide", "narrow"} and not errors(
        project
    )


def test_a_source_is_not_fetched(project, web):
    source = f"sources: {{s: {{from: '{web.url('/rows')}'%s}}}}"
    project.configure(source % "").models(a="select amont from s")
    assert "source s: it has never been loaded" in project.cli("check").stdout
    assert "Did you mean 'amount'?" in errors(project.configure(source % ", column_types: {amount: int}"))[0]
    assert not errors(project.models(a="select other from s")) and not web.requests
    web.routes["/rows"] = lambda _: [{"amount": 1}]
    project.build(select="s")
    assert errors(project) and len(web.requests) == 1


def test_it_needs_no_lock(project):
    project.write(SEED).models(a="from raw").build()
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, project.database], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        found = errors(project.models(a="select nope from raw"))
        holder.communicate(b"\n")
    assert len(found) == 1


def test_it_does_not_say_no_errors_when_it_could_check_no_sql(project):
    project.configure("sources: {s: {from: 'https://example.com/rows'}}").models(a="from s")
    assert "Nothing could be checked" in project.cli("check").stdout
    assert "No SQL could be checked" in project.write(SEED).cli("check").stdout


@pytest.mark.parametrize(
    ("source", "sql", "expected"),
    [
        ("from: 'https://example.com/rows'", "from s, nope", "no table named 'nope'"),
        ("from: 'https://example.com/rows'", "{{ config(indexes=[{'columns': ['n']}]) }} from raw.nope", "raw.nope"),
        ("from: 'https://example.com/rows'", "from 'nope.csv'", "nope.csv"),
        ("from: 'in/*.csv', column_types: {n: int}", "from s", "in/*.csv"),
        ("from: 'sqlite:///nope.db', table: t", "from s", "no file nope.db"),
        ("""from: "{{ env_var('ETL_SQL_NOPE') }}", table: t, query: select 1""", "from s", "either `table` or"),
        ("""from: "https://example.com/{{ env_var('ETL_SQL_NOPE') }}", paginate: {pge: p}""", "from s", "'pge'"),
    ],
)
def test_it_passes_no_missing_table_and_no_source_that_a_build_would_refuse(project, source, sql, expected):
    (message,) = errors(project.configure(f"sources: {{s: {{{source}}}}}").models(a=sql))
    assert expected in message


def test_a_source_whose_variable_is_not_set_is_left_unchecked(project):
    project.configure("""sources: {s: {from: "{{ env_var('ETL_SQL_NOPE') }}", table: t, column_types: {n: int}}}""")
    assert statuses(etl_sql.check(project.models(a="select n from s").root)) == {"s": "skipped", "a": "passed"}


def test_no_false_alarm_from_a_declared_type_or_from_columns_that_the_data_decides(project):
    project.configure("seeds: {raw: {column_types: {amount: double}}}").write(SEED)
    late = "select 0 as zero {% for row in run_query('from ' ~ ref('raw')) or [] %}, 1 as c{{ row[0] }} {% endfor %}"
    project.models(a="select amount - amount from raw", late=late, child="select c1 from late")
    assert not errors(project)
    project.build()
    assert set(statuses(etl_sql.check(project.root)).values()) == {"passed"}
