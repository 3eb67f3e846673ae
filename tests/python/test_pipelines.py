"""The repository's own project gives its known results."""

import shutil
from datetime import datetime

import pytest
from harness import REPOSITORY, Project


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("root"))
    for folder in ("models", "seeds", "macros", "tests"):
        shutil.copytree(
            REPOSITORY / folder, project.root / folder, ignore=shutil.ignore_patterns("python", "benchmarks")
        )
    shutil.copy(REPOSITORY / "project.yml", project.root)
    project.database = project.root / "target" / "etl_sql.duckdb"
    project.result = project.build()
    return project


def test_online_retail(root):
    select = "select count(*), min(InvoiceDate)::date::timestamp, max(InvoiceDate)::date::timestamp from online_retail"
    assert root.sql(select) == [(32, datetime(2010, 12, 1), datetime(2011, 12, 9))]
    assert root.types("online_retail")["InvoiceNo"] == "VARCHAR"


def test_urls(root):
    assert root.sql("select id, domain_of_url from norm") == [(1, "hello.com"), (2, "world.org")]
