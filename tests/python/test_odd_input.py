"""Odd YAML, paths and surroundings get a message that names the cause, and never a traceback."""

import os
import subprocess

import pytest

import etl_sql

RUNAWAY = "{a0: &a0 [1, 1], " + ", ".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)) + "}"
MERGED = "{a0: &a0 {x: 1}, " + ", ".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 40)) + "}"


@pytest.mark.parametrize("text", [RUNAWAY, MERGED, "{a: &a [*a]}"])
def test_runaway_aliases_are_refused_wherever_yaml_is_read(project, monkeypatch, text):
    words = "aliases stand for over 250,000 values"
    assert words in project.error("build", "--vars", text)
    monkeypatch.setenv("SHOP_YAML", text)
    assert words in project.models(a="select {{ fromyaml(env_var('SHOP_YAML')) | length }}").error()
    assert words in project.models(a="select 1").write({"models/s.yml": f"anchors: {text}"}).error()
    assert "project.yml:2" in project.configure(f"vars: {text}").error()


def test_ordinary_aliases_work(project):
    project.configure("vars: {a: &a {n: 1}, b: {<<: *a, m: 2}}").models(
        t="select {{ var('b').n + var('b').m }}"
    ).build()
    assert project.published() == {"t": [(3,)]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vars: {x: !!bool maybe}", "cannot be read as !!bool"),
        ("vars: {x: !!timestamp soon}", "cannot be read as !!timestamp"),
        ("vars: {x: !!seq a}", "cannot be read as !!seq"),
        (f"vars: {{x: {'[' * 400}{']' * 400}}}", "100 levels deep"),
        ("vars: {x: a\x01}", "control character"),
        ("```yaml", "Markdown"),
        ("target:\u00a0dev\nvars: {}", "no-break space"),
        ("vars: {a:\u00a01}", "no-break space"),
        ("\u3000vars: {}", "ideographic space"),
        ('exports: [{model: a, to: "a\\0.csv"}]', "NUL character"),
        ("exports: [{model: a, to: ~no_such_user/a.csv}]", "user who does not exist"),
        (f"exports: [{{model: a, to: {'x' * 300}.csv}}]", "too long"),
        ("targets: {dev: {database: loop/a.duckdb}}", "symbolic links"),
    ],
)
def test_a_mistake_in_project_yml(project, text, words):
    (project.root / "loop").symlink_to("loop")
    message = project.configure(text).models(a="select 1").error()
    assert "project.yml:2" in message and words in message


def test_a_no_break_space_is_right_inside_text(project):
    project.configure(
        "vars:\n  a: 10\u00a0km\n  b: |\n    note:\u00a0x\n  c:\n    - New\u00a0York\n  d: \u00a0\n# {note:\u00a0x\n"
    ).models(t="select '{{ var('a') }}', '{{ var('b') }}', '{{ var('c')[0] }}', '{{ var('d') }}'").build()
    assert project.published() == {"t": [("10\u00a0km", "note:\u00a0x\n", "New\u00a0York", "\u00a0")]}


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("select '\0'", "NUL character"),
        ("""select '{{ "\\ud800" }}'""", "not valid Unicode"),
        ("select '{{ env_var('SHOP_BYTES') }}'", "SHOP_BYTES is not valid Unicode"),
    ],
)
def test_characters_that_sql_cannot_hold(project, monkeypatch, sql, words):
    monkeypatch.setenv("SHOP_BYTES", "caf\udce9")
    assert words in project.models(a=sql).error()


def test_a_link_that_leads_to_itself(project):
    (project.models(a="select 1").root / "models/loop.sql").symlink_to("loop.sql")
    assert "models/loop.sql: Cannot read this file" in project.error()


def test_what_the_system_refuses_is_an_etl_error(tmp_path):
    with pytest.raises(etl_sql.EtlError, match="too long"):
        etl_sql.build(tmp_path / ("x" * 300))


def test_a_name_that_the_locale_cannot_spell(project):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = project.write({"project.yml": "name: café"}).models(a="select 1").start("build", env=ascii_only)
    _, errors = process.communicate()
    assert "Traceback" not in errors and (process.returncode == 0 or "PYTHONUTF8=1" in errors)


@pytest.mark.parametrize("command", [["list"], ["show", "select 1", "--format", "csv"]])
def test_output_that_nobody_reads(project, command):
    reading, writing = os.pipe()
    os.close(reading)
    process = project.models(a="select 1").start(*command, stdout=writing)
    os.close(writing)
    assert process.communicate()[1] == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk(project):
    with open("/dev/full", "w") as full:
        process = project.models(a="select 1").start("list", stdout=full, stderr=subprocess.PIPE)
        assert process.communicate()[1] == "Error: Cannot write the output: No space left on device.\n"
    assert process.returncode == 1
