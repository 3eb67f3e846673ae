"""Real, throwaway Spark on loopback. Each pytest process starts its own, when first asked."""

import os
import shutil
from importlib.util import find_spec

import pytest

_SMALL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    # A short-lived JVM on few cores is quicker without the optimising compiler.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def require_spark():
    has_java = shutil.which("java") or os.environ.get("JAVA_HOME")
    if lacking := "pyspark" if not find_spec("pyspark") else None if has_java else "java":
        reason = f"Spark is not installed: there is no {lacking}"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


@pytest.fixture(scope="session")
def spark_session(tmp_path_factory):
    """A local session with the engine's settings."""
    require_spark()
    from pyspark.sql import SparkSession

    settings = {
        "spark.sql.ansi.enabled": "true",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.variable.substitute": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = SparkSession.builder.master("local[2]").config(map=_SMALL | settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()
