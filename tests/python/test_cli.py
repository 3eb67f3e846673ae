import json
import os
import pty
import subprocess
import sys
import typing

import duckdb
import pytest
from click.testing import CliRunner
from harness import REPOSITORY

import etl_sql
from etl_sql import cli


def test_init_gives_a_working_project_and_overwrites_nothing(tmp_path, monkeypatch):
    mine = tmp_path / "macros" / "money.sql"
    mine.parent.mkdir()
    mine.write_text("create macro money(amount) as 7")
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(cli.main, ["init"]).exit_code == 0
    monkeypatch.chdir(tmp_path / "models")
    assert [CliRunner().invoke(cli.main, [command]).exit_code for command in ("seed", "run", "test")] == [0, 0, 0]
    assert etl_sql.show("select sum(total) as total from customer_totals") == [{"total": 21}]
    assert etl_sql.init(tmp_path) == []


def test_json_is_one_document(project):
    document = project.write({"seeds/raw.csv": "id\n1\n"}).models(a="from raw").json("build")
    assert (document["ok"], document["published"], document["error"]) == (True, True, None)
    expected = {"kind": "model", "name": "a", "status": "built", "rows": 1, "rejected": 0, "warned": 0, "message": None}
    assert expected.items() <= document["steps"][1].items()


@pytest.mark.parametrize("arguments", [["-s", "nothing"], ["--no-such-option"], ["--vars", "[1"], ["--threads", "0"]])
def test_json_is_one_document_on_failure(project, arguments):
    outcome = project.cli("build", "--json", *arguments)
    document = json.loads(outcome.stdout)
    assert outcome.exit_code == 2 and not document["ok"] and document["error"] and document["steps"] == []


def test_show_keeps_every_value(project):
    values = "12345678901234567890.10 as d, '' as e, null::int as n, 'a,\"b' as s, [1.5::double, 'nan'] as l"
    project.models(a=f"select {values}, timestamptz '2026-01-01 01:00+01' as t").build()
    assert project.cli("show", "a", "--format", "csv").stdout.splitlines()[1] == (
        '12345678901234567890.10,"",,"a,""b","[1.5,NaN]",2026-01-01 00:00:00+00'
    )
    (row,) = json.loads(project.cli("show", "a", "--format", "json").stdout, parse_float=str)
    assert list(row.values())[:5] == ["12345678901234567890.10", "", None, 'a,"b', ["1.5", "NaN"]]


def test_show_limits_rows_and_escapes_control_characters(project):
    project.models(a="select chr(27) || '[2J' as s from range(30)").build()
    outcome = project.cli("show", "a")
    assert outcome.stdout.count("\\x1b[2J") == 20 and "--limit 0" in outcome.stderr
    assert len(etl_sql.show("a", project.root, limit=0)) == 30


@pytest.mark.parametrize("sql", ["drop table a", "copy a to 'out.csv'", "select 1; drop table a", "aa"])
def test_show_only_reads(project, sql):
    project.models(a="select 1").build()
    project.error("show", sql)
    assert project.published() == {"a": [(1,)]}


def test_show_works_while_a_model_is_broken(project):
    project.models(a="select 1 as n").build()
    assert etl_sql.show("a", project.models(b="select {{").root) == [{"n": 1}]


def on_a_terminal(project, **environment):
    ours, theirs = pty.openpty()
    clean = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    process = project.start("build", "--full-refresh", stdout=theirs, stderr=theirs, env=clean | environment)
    os.close(theirs)
    process.wait()
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def test_colour_and_progress_are_for_terminals(project):
    project.models(slow="select sleep_ms(900) is null")
    shown = on_a_terminal(project)
    assert "\x1b[32m" in shown and "[0/1]" in shown
    assert "\x1b[32m" not in on_a_terminal(project.models(slow="select 1"), NO_COLOR="1")
    assert "\x1b" not in "".join(project.start("build", "--full-refresh").communicate())


def imported_by(project, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "etl_sql", *arguments]
    log = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stderr
    return {line.split("|")[-1].strip() for line in log.splitlines()} & {"duckdb", "jinja2", "sqlglot", "yaml"}


def test_libraries_are_loaded_only_when_they_have_work(project):
    assert imported_by(project, "--help") == set()
    assert "jinja2" not in imported_by(project.models(a="select 1"), "build")
    assert "jinja2" in imported_by(project.models(b="select {{ 1 + 1 }}"), "build")
    assert imported_by(project, "build") == {"yaml"}
    assert imported_by(project, "build", "--full-refresh") == {"yaml", "duckdb"}


def test_a_run_that_spares_itself_the_database_still_notices_everything(project):
    def build(*arguments):
        process = project.start("build", "--json", *arguments)
        steps = json.loads(process.communicate()[0])["steps"]
        return process.returncode, [step["name"] for step in steps if step["status"] != "unchanged"]

    project.write({"seeds/raw.csv": "n\n1\n"}).models(a="from raw")
    assert [build(), build()] == [(0, ["raw", "a"]), (0, [])]
    with duckdb.connect(project.database):
        assert build("--wait", "0") == (3, [])
    project.sql("drop table a")
    assert build() == (0, ["a"])
    # Changes that are only in the log of a process that was killed.
    script = "import duckdb, os, sys; duckdb.connect(sys.argv[1]).execute('drop table a'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, project.database], check=True)
    assert build() == (0, ["a"])
    project.write({"seeds/raw.csv": "n\n2\n"})
    assert build() == (0, ["raw", "a"])


def test_every_command_and_option_is_documented():
    manual = (REPOSITORY / "docs" / "commands.md").read_text()
    for name, command in cli.main.commands.items():
        assert f"`{name}" in manual
        assert [o for p in command.params for o in p.opts if o.startswith("--") and o not in manual] == []


def test_a_scheduler_can_read_the_annotations_of_every_command():
    commands = [getattr(etl_sql, name) for name in etl_sql.__all__ if name.islower()]
    assert len(commands) > 10
    assert [command for command in commands if "return" not in typing.get_type_hints(command)] == []
