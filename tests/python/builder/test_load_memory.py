import duckdb
import pytest
from harness import step

from etl_sql.builder import load_memory

LIMIT = "select parse_formatted_bytes(current_setting('memory_limit')) as bytes from big limit 1"


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(load_memory, "_LARGE_BYTES", 0)


def write_seed(project, select):
    (project.root / "seeds").mkdir(exist_ok=True)
    duckdb.sql(select).write_csv(str(project.root / "seeds" / "big.csv"))


def configure(project, limit):
    project.configure(f"targets: {{dev: {{settings: {{threads: 1, memory_limit: {limit}}}}}}}")


def test_a_load_does_not_keep_its_table_in_memory(project):
    configure(project, "2GiB")
    write_seed(project, "select md5(range::text) || md5((-range)::text) as code from range(4000000)")
    project.models(cached="select sum(memory_usage_bytes) from duckdb_memory(), (from big limit 1)")
    assert step(project.build(), "big").rows == 4_000_000
    [(cached,)] = project.sql("from cached")
    assert cached < 100e6 < project.database.stat().st_size


def test_a_model_has_the_targets_own_limit_after_a_load(project):
    configure(project, "2GiB")
    write_seed(project, "from range(10)")
    assert project.models(limit_seen=LIMIT).build().ok
    assert project.sql("from limit_seen") == [(2 * 2**30,)]


def test_a_load_that_needs_more_than_its_first_lines_suggest_gets_it(project, monkeypatch):
    monkeypatch.setattr(load_memory, "_need_of", lambda _: 2**22)
    configure(project, "2GiB")
    write_seed(project, "from range(100000)")
    assert step(project.build(), "big").rows == 100_000


@pytest.mark.parametrize(("limit", "shown"), [("2GB", "1.8 GiB"), ("700MB", "667.5 MiB"), ("none", "16383.9 PiB")])
def test_the_limit_is_the_same_after_many_loads(project, limit, shown):
    configure(project, limit)
    project.write({f"seeds/{name}.csv": "n\n1\n" for name in "abc"})
    project.models(limit_seen="select current_setting('memory_limit') from a, b, c")
    assert project.build(threads=1).ok
    assert project.sql("from limit_seen") == [(shown,)]


def test_a_load_works_where_the_limit_cannot_be_changed(project):
    allowed = "[errors_as_json, enable_progress_bar, search_path, schema]"
    project.configure(f"targets: {{dev: {{settings: {{allowed_configs: '{allowed}', lock_configuration: true}}}}}}")
    write_seed(project, "from range(10)")
    assert step(project.build(), "big").rows == 10
