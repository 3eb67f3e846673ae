import os
import signal

import pytest
from buckets import azure, azure_server, google, google_server, remote, s3, s3_server, sftp, sftp_server  # noqa: F401
from clusters import spark_connect_url, spark_session, spark_target  # noqa: F401
from days import as_dbt, days  # noqa: F401
from dbt_harness import DbtProject
from harness import Project
from loading import Loader
from servers import mysql_server, mysql_url, postgres_server, postgres_url  # noqa: F401
from web import other_web, web  # noqa: F401

from etl_sql.connectors.files.csv import scan
from etl_sql.engines.duckdb.engine import scratch

# A shell makes its background jobs ignore SIGINT, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# gRPC restarts its threads in a forked child, where they can crash it before it has started its program. A local Spark
# session starts Java in that way, and an earlier test may have used Spark Connect.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "false"


@pytest.fixture
def project(tmp_path):
    # Every test also proves that spaces and quotes in the path do no harm.
    return Project(tmp_path / "Ann's [new] shop")


@pytest.fixture
def load(tmp_path):
    (folder := tmp_path / "it's [1]").mkdir()
    with scratch() as engine:
        yield Loader(engine, folder)


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """Small and large files take different ways through the reader. This sends a small one down each."""
    if request.param == "large":
        monkeypatch.setattr(scan, "_ALWAYS_TIDIED_BYTES", 0)
        monkeypatch.setattr(scan, "_SAMPLE_ROWS", 1)


@pytest.fixture
def dbt(tmp_path):
    """A dbt project on DuckDB."""
    return DbtProject(tmp_path / "shop")


@pytest.fixture(params=["duckdb", "postgres"])
def dbt_on_each(request, tmp_path):
    return DbtProject(
        tmp_path / "shop", request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    )
