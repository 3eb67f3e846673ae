import datetime
import gzip
import json
import subprocess
import sys

import duckdb
import openpyxl
import pytest
from harness import statuses, step
from servers import run_sql

import etl_sql

ROWS = """from (values
    (2, '', 12345678901234567890.10, 'nan'::double, date '2024-01-31'),
    (1, '=1+1,"é"', null, 0.1::double + 0.2, null)
) as t (id, note, wide, fraction, day) order by id desc"""


def exported(project, to, sql=ROWS, more=""):
    project.configure(f"exports: [{{model: a, to: '{to}', {more}}}]").models(a=sql).build()
    return project.root / to


def text_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def export_of(result):
    return next(step for step in result.steps if step.kind == "export")


@pytest.mark.parametrize("name", ["out/a.csv", "a.CSV.gz"])
def test_csv_keeps_values_and_order(project, name):
    assert text_of(exported(project, name, more="formulas: keep")).splitlines() == [
        "id,note,wide,fraction,day",
        '2,"",12345678901234567890.10,nan,2024-01-31',
        '1,"=1+1,""é""",,0.30000000000000004,',
    ]


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.jsonl", "a.jsonl.gz"])
def test_json_keeps_values_and_order(project, name):
    text = text_of(exported(project, name))
    rows = json.loads(f"[{','.join(text.splitlines())}]" if "jsonl" in name else text, parse_float=str)
    assert rows == [
        {"id": 2, "note": "", "wide": "12345678901234567890.10", "fraction": "NaN", "day": "2024-01-31"},
        {"id": 1, "note": '=1+1,"é"', "wide": None, "fraction": "0.30000000000000004", "day": None},
    ]


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "a,b\n"), ("a.tsv.gz", "a\tb\n"), ("a.json", "[]\n"), ("a.jsonl", "")]
)
def test_no_rows(project, name, text):
    assert text_of(exported(project, name, "select 1 as a, 2 as b where false")) == text


def test_a_json_object_by_key(project):
    sql = "from (values ('é', {'z': 1.5, 'a': [1]}), ('B', null)) as t (k, v)"
    expected = json.dumps({"é": {"z": 1.5, "a": [1]}, "B": None}, indent=2, sort_keys=True)
    assert text_of(exported(project, "a.json", sql, "key: k, value: V")) == expected
    assert (
        "more than once"
        in export_of(etl_sql.build(project.models(a="select 1 as k, 2 as v from range(2)").root)).message
    )
    assert text_of(project.root / "a.json") == expected and len(list(project.root.glob("*a.json*"))) == 1


def test_parquet_keeps_large_sums(project):
    path = exported(
        project, "a.parquet", "select sum(n) as total, [sum(n)] as l from (values (9007199254740993)) t (n)"
    )
    assert duckdb.execute("from read_parquet(?)", [str(path)]).fetchall() == [(9007199254740993, [9007199254740993])]


def test_xlsx_keeps_text_as_text(project):
    sheet = openpyxl.load_workbook(exported(project, "a.xlsx")).active
    assert list(sheet.values)[1:] == [
        (2, "", "12345678901234567890.10", "nan", datetime.datetime(2024, 1, 31)),
        (1, '=1+1,"é"', None, 0.30000000000000004, None),
    ]
    assert sheet["B3"].data_type == "s"


def test_a_duckdb_copy_can_be_held_open_during_builds(project):
    project.configure("exports: [{model: a, to: copy.duckdb}, {model: b, to: copy.duckdb}]")
    project.models(a="select 1", b="select 2").build()
    with duckdb.connect(project.root / "copy.duckdb", read_only=True) as dashboard:
        assert project.models(a="select 3").start("build").wait() == 0
        assert dashboard.execute("from a, b").fetchall() == [(1, 2)]
    with duckdb.connect(project.root / "copy.duckdb", read_only=True) as dashboard:
        assert dashboard.execute("from a, b").fetchall() == [(3, 2)]


def test_an_export_is_written_again_only_when_it_needs_to_be(project):
    path = exported(project, "a.csv", "select 1 as n")
    assert export_of(project.build()).status == "unchanged"
    path.unlink()
    assert export_of(project.build()).reason == "its file is missing"
    etl_sql.run(project.models(a="select 2 as n").root)
    assert path.read_text() == "n\n1\n"
    assert statuses(etl_sql.export(project.root)) == {"a": "built"} and path.read_text() == "n\n2\n"


def test_nothing_is_exported_after_a_failed_test(project):
    path = exported(project, "a.csv", "select 1 as n")
    result = etl_sql.build(project.models(a="select 2 as n").write({"tests/t.sql": "from a where n > 1"}).root)
    assert export_of(result).status == "skipped" and path.read_text() == "n\n1\n"


def test_a_failed_export_is_retried_though_nothing_else_changed(project):
    project.configure("exports: [{model: a, to: out/a.csv}]").models(a="select 1").write({"out": "in the way"})
    outcome = project.cli("build")
    assert outcome.exit_code == 1 and "Published." in outcome.stdout and "Cannot write out/a.csv" in outcome.stdout
    (project.root / "out").unlink()
    assert [step.status for step in project.build().steps] == ["unchanged", "built"]


@pytest.mark.parametrize(
    "to",
    ["seeds/b.csv", "target/shop.duckdb", "sqlite:///target/shop.duckdb", "landing/new.csv", "rates.csv", "other.csv"],
)
def test_an_export_may_not_overwrite_an_input(project, to):
    project.configure(
        f"sources: {{s: {{from: landing/*.csv}}}}\nexports: [{{model: a, to: other.csv}}, {{model: a, to: '{to}'}}]"
    )
    assert "This export would" in project.models(a="from 'rates.csv'").error()


def test_a_dev_build_cannot_overwrite_production(project):
    targets = "targets: {dev: {}, prod: {schema: prod}}\nexports:\n"
    assert "targets: [prod]" in project.configure(targets + "  - {model: a, to: a.csv}").models(a="select 1").error()
    project.configure(
        targets
        + """  - {model: a, to: "{{ env_var('SHOP_UNSET') }}", targets: [prod]}\n"""
        + """  - {model: a, to: "{{ target.name }}.csv"}"""
    ).build()
    assert [path.name for path in project.root.glob("*.csv")] == ["dev.csv"]


def test_an_export_is_selected_with_its_model(project):
    project.configure("exports: [{model: a, to: a.csv}, {model: b, to: b.csv}]").models(a="select 1", b="from a")
    project.build(select="a")
    assert [path.name for path in project.root.glob("*.csv")] == ["a.csv"]


def test_the_same_append_does_not_double_the_rows(project):
    project.configure("exports: [{model: a, to: 'sqlite:///out.db', mode: append}]").models(a="select 1 as n").build()
    project.build(full_refresh=True)
    etl_sql.export(project.root)
    assert step(project.models(a="select 2 as n").build(), "a").rows == 1
    assert run_sql(f"sqlite:///{project.root / 'out.db'}", "select n from a") == [(1,), (2,)]


def test_production_is_safe_however_it_is_named(project, monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", "prod.duckdb")
    targets = """targets: {dev: {}, prod: {database: "{{ env_var('SHOP_DATABASE') }}"}}\n"""
    project.configure(targets).models(a="select '{{ target.name }}'").build(target="prod")
    assert (
        "overwrite production"
        in project.configure(targets + "exports: [{model: a, to: a.csv, table: '{{ target.name }}'}]").error()
    )
    result = etl_sql.build(project.configure(targets + "exports: [{model: a, to: prod.duckdb, targets: [dev]}]").root)
    assert "another target" in export_of(result).message


def test_export_first_runs_the_tests_that_have_not_passed(project):
    path = exported(project.write({"tests/small.sql": "from a where n > 1"}), "a.csv", "select 1 as n")
    assert statuses(etl_sql.export(project.root)) == {"a": "built"}
    assert "Did not run 1 test." in project.models(a="select 2 as n").cli("run").stdout
    assert (
        statuses(etl_sql.export(project.root)) == {"small": "failed", "a": "skipped"} and path.read_text() == "n\n1\n"
    )
    assert etl_sql.run(project.models(a="select 0 as n").root).tests_not_run == 1
    assert statuses(etl_sql.export(project.root)) == {"small": "passed", "a": "built"}
    assert statuses(project.build())["small"] == "unchanged"


@pytest.mark.parametrize("kind", ["sqlite", "duckdb", "postgres_url", "mysql_url"])
def test_a_destination_table_that_is_gone_is_written_again(project, request, kind):
    files = {"sqlite": f"sqlite:///{project.root / 'out.db'}", "duckdb": "out.duckdb"}
    to = files.get(kind) or request.getfixturevalue(kind)

    def there(statement):
        if kind != "duckdb":
            return run_sql(to, statement)
        with duckdb.connect(project.root / to) as connection:
            return connection.execute(statement).fetchall()

    project.configure(f"exports: {json.dumps([{'model': name, 'to': to} for name in 'ab'])}")
    project.models(a="select 1 as n", b="select 2 as n").build()
    there("drop table b")
    assert [step.reason for step in project.build().steps if step.kind == "export"] == [None, "its table is missing"]
    assert there("select n from b") == [(2,)]


def test_two_commands_that_write_one_file_lose_nothing(project):
    project.configure("""
        targets: {dev: {}, prod: {database: target/prod.duckdb}}
        exports: [{model: a, to: both.duckdb, table: "{{ target.name }}"}]
    """).models(a="select range, md5(range::text) from range(200000)")
    for target in ("dev", "prod"):
        etl_sql.run(project.root, target=target)
    processes = [project.start("export", "--target", target) for target in ("dev", "prod")]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    with duckdb.connect(project.root / "both.duckdb") as both:
        assert both.sql("show tables").fetchall() == [("dev",), ("prod",)]


def test_a_file_that_another_program_has_open_for_writing_is_not_replaced(project, monkeypatch):
    monkeypatch.setattr("etl_sql.connectors.file_locks.WRITER_SECONDS", 0)
    path = exported(project, "copy.duckdb", "select 1 as n")
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); held.sql(input())"
    with subprocess.Popen([sys.executable, "-c", script, path], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        result = etl_sql.build(project.models(a="select 2 as n").root)
        writer.communicate(b"create table theirs as select 7\n")
    assert "Another program is writing" in export_of(result).message
    project.build()
    with duckdb.connect(path) as copy:
        assert copy.sql("from a, theirs").fetchall() == [(2, 7)]
