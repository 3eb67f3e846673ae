import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the second process.")

START = """
import os, signal, sys
from etl_sql.project.parser_process import expect_parsing, parse_with, parsing_aside

own = os.getpid()

def is_aside():
    return os.getpid() != own

def dies_aside():
    if is_aside():
        os.kill(os.getpid(), signal.SIGKILL)
    return "here"
"""


def printed_by(script):
    return subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True).stdout.split()


def test_it_is_started_only_where_it_is_allowed_and_leaves_no_process():
    script = """
print(parse_with(is_aside))
with parsing_aside(lambda: print("meanwhile")):
    print(parse_with(is_aside), parse_with(is_aside))
try:
    os.wait()
except ChildProcessError:
    print("none")
import duckdb
with parsing_aside(print):
    print(parse_with(is_aside))
"""
    assert printed_by(script) == ["False", "meanwhile", "True", "True", "none", "False"]


def test_it_can_be_started_ahead_of_duckdb_for_templates_that_render_late():
    script = """
expect_parsing()
with parsing_aside(lambda: print("meanwhile")):
    expect_parsing()
    expect_parsing()
    import duckdb
    print(parse_with(is_aside))
try:
    os.wait()
except ChildProcessError:
    print("none")
"""
    assert printed_by(script) == ["True", "none"]


def test_the_work_is_done_here_once_the_other_process_is_gone():
    script = "with parsing_aside(print): print(parse_with(dies_aside), parse_with(is_aside))"
    assert printed_by(script) == ["here", "False"]


def test_the_program_reports_a_mistake_that_the_other_process_met(project):
    project.models(a="select 1 as n", b="select n\nfrom a where 'open")
    _, output = (process := project.start("build")).communicate()
    assert process.returncode == 2
    assert "models/b.sql:2" in output
