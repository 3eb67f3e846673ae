"""The example dbt project gives the same tables and test results as real dbt, which REAL_DBT names."""

import json
import os
import shutil
import subprocess

import pytest
from dbt_harness import DbtProject
from harness import REPOSITORY
from servers import fresh_postgres_database

import etl_sql

STATUSES = {"pass": "passed", "warn": "warned", "fail": "failed"}
# Each day's rows, which are added to the seeds after any with the same id have been taken out.
DAYS = [
    {},
    {
        "raw_customers": [
            "2,Harbour Cafe,Hull,false,2026-01-07 08:00:00,",
            "4,Old Forge,Bath,true,2026-01-07 09:00:00,",
        ],
        "raw_orders": ["3,1,2026-01-06,card,142.25", "4,9,2026-01-07,voucher,5", "5,0,2026-01-07,cash,1"],
    },
    {
        "raw_customers": ["1,The Corner Bakery,Leeds,true,2026-01-09 08:00:00,"],
        "raw_orders": ["1,1,2026-01-05,card,1", "6,4,2026-01-09,cash,7.5"],
    },
]


@pytest.fixture
def projects(request, tmp_path):
    """Two copies of the example, each with a database of its own."""
    if not os.environ.get("REAL_DBT"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("REAL_DBT does not name dbt's program")
    made = []
    for name in ("one", "other"):
        url = (
            fresh_postgres_database(request.getfixturevalue("postgres_server")) if request.param == "postgres" else None
        )
        project = DbtProject(tmp_path / name, url)
        left_out = shutil.ignore_patterns("profiles.yml", "target", "dbt_packages", "*.duckdb")
        shutil.copytree(REPOSITORY / "docs/examples/dbt_shop", project.root, ignore=left_out, dirs_exist_ok=True)
        etl_sql.deps(project.root)
        made.append(project)
    return made


def add_rows(project, day):
    for name, rows in day.items():
        path = project.root / f"seeds/{name}.csv"
        ids = {row.partition(",")[0] for row in rows}
        kept = [line for line in path.read_text().splitlines() if line.partition(",")[0] not in ids]
        path.write_text("\n".join([*kept, *rows, ""]))


def by_dbt(project):
    """Builds, and returns each test's result."""
    environment = {**os.environ, "DO_NOT_TRACK": "1", "DBT_VERSION_CHECK": "false"}
    done = subprocess.run(
        [os.environ["REAL_DBT"], "build"], cwd=project.root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    results = json.loads((project.root / "target/run_results.json").read_text())["results"]
    tests = (result for result in results if result["unique_id"].startswith("test."))
    return {test["unique_id"].split(".")[2]: (STATUSES[test["status"]], test["failures"]) for test in tests}


def by_us(project):
    tests = (step for step in project.build(adopt="*").steps if step.kind == "test")
    return {step.name: (step.status.replace("unchanged", "passed"), step.rows) for step in tests}


def contents(project):
    """Each table's kind, columns and rows."""
    found = {}
    for name, kind in project.kinds().items():
        columns = project.sql(
            "select column_name, data_type, numeric_scale from information_schema.columns "
            f"where table_schema || '.' || table_name = '{name}' order by ordinal_position"
        )
        found[name] = (kind, columns, project.rows(name))
    return found


@pytest.mark.parametrize("projects", ["duckdb", "postgres"], indirect=True)
def test_the_two_tools_take_turns_on_two_databases(projects):
    """On each day both build, and then each goes on from what the other has left."""
    for day in DAYS:
        ours, theirs = projects
        for project in projects:
            add_rows(project, day)
        results = by_us(ours)
        assert results == by_dbt(theirs)
        tables = contents(ours)
        assert tables == contents(theirs)
        projects.reverse()
    assert len(tables) == 11 and {status for status, _ in results.values()} == {"passed", "warned"}
    assert [len(tables[name][2]) for name in ("main.customer_history", "main_history.city_history")] == [6, 5]
