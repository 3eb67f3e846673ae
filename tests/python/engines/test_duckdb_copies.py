"""Copies of rows go to the system's temporary folder, which may be full while the database's own disk is not."""

import resource
from contextlib import contextmanager

import pytest

from etl_sql.core.errors import SqlError
from etl_sql.engines.duckdb.engine import scratch

SELECT = "select range, md5(range::text) from range(300000)"


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_copy_that_does_not_fit_leaves_the_database_usable(tmp_path):
    with scratch() as engine:
        with room_for(4_000_000), pytest.raises(SqlError, match="Could not write file"):
            engine.download(SELECT, tmp_path)
        assert engine.execute("select 1") == [(1,)]


def test_a_copy_with_no_log_tells_why_it_failed(tmp_path):
    with scratch() as engine, room_for(4_000_000), pytest.raises(SqlError) as raised:
        engine.copy_to_file({"copied": SELECT}, tmp_path / "rows.duckdb", is_logged=False)
    assert "Could not write file" in raised.value.cause.splitlines()[0]
