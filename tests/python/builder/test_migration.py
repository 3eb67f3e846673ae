"""The first build on a database of format 1 doubles nothing and loses nothing.

Release 0.1.0 made the database, by running this module.
"""

import gzip
import tempfile
from pathlib import Path

import pytest
from harness import Project
from servers import run_sql

import etl_sql

DATABASE = Path(__file__).with_name("formats") / "1-histories.duckdb.gz"
KNOWN = "rules=[{'name': 'known', 'check': 'v in (from known)'}]"
SETTINGS = """
sources:
  s: {from: "sqlite:///app.db", table: t, incremental: {cursor: changed, unique_key: id}}
exports:
  - {model: batch, to: "sqlite:///out.db", mode: append}
"""
FIRST, SECOND = "id,v\n1,a\n2,b\n3,b\n", "id,v\n1,a\n2,a\n"


def write(project, batch, more="", known="name\na\nc\n"):
    run_sql(url(project, "app"), "create table if not exists t as select 1 as id, 1 as changed union select 5, 5")
    project.write({"seeds/batch.csv": batch, "seeds/known.csv": known, "kinds.csv": "v\na\nc\n"})
    return project.configure(SETTINGS).models(
        stg="from batch",
        log=f"{{{{ config(materialized='incremental') }}}} select *{more} from stg",
        latest=f"{{{{ config(materialized='incremental', unique_key='id', {KNOWN}) }}}} from stg",
        checked=f"{{{{ config(materialized='incremental', {KNOWN}) }}}} from 'kinds.csv'",
        versions="{{ config(materialized='snapshot', unique_key='id') }} from stg",
    )


def url(project, name):
    return f"sqlite:///{project.root / name}.db"


@pytest.fixture
def shop(project):
    """The first batch has been exported. The second has been published by `run`, and `log` has gained a column.

    A row of `checked` was rejected and later got in, so it is both in the table and among its rejects.
    """
    write(project, SECOND, ", 5 as more").write({"target/shop.duckdb": gzip.decompress(DATABASE.read_bytes())})
    run_sql(
        url(project, "out"), "create table batch as select 1 as id, 'a' as v union select 2, 'b' union select 3, 'b'"
    )
    return project


def test_with_the_same_data_no_row_changes(shop):
    before = shop.published()
    assert etl_sql.list(shop.root).ok and etl_sql.test(shop.root).ok and shop.sql("from _etl_sql.format") == [(1,)]
    for _ in range(2):
        shop.build()
        assert shop.published() == before and len(before["log"]) == 5
    assert shop.sql("from _etl_sql.format") == [(2,)] and len(run_sql(url(shop, "out"), "select * from batch")) == 5


def test_a_new_batch_is_added_whole_after_the_one_that_was_owed(shop):
    assert "has not appended" in shop.write({"seeds/batch.csv": "id,v\n1,a\n4,a\n"}).failure()
    assert etl_sql.export(shop.root).ok and shop.build()
    assert shop.sql("select count(*) from log where id = 1") == [(3,)]
    assert [row[0] for row in run_sql(url(shop, "out"), "select * from batch")] == [1, 2, 3, 1, 2, 1, 4]


def test_a_selection_migrates_the_tables_that_it_leaves_alone(shop):
    shop.build(select="known")
    shop.write({"seeds/batch.csv": "id,v\n1,a\n"}).build(discard_unsent="batch")
    assert shop.sql("select count(*) from log where id = 1") == [(3,)]


def test_an_old_reject_is_let_in_only_if_its_key_has_no_row(shop):
    shop.write({"seeds/batch.csv": "id,v\n4,a\n", "seeds/known.csv": "name\na\nb\n"}).build(discard_unsent="batch")
    assert shop.published()["latest"] == [(1, "a"), (2, "a"), (3, "b"), (4, "a")]


def test_a_file_that_a_model_reads_is_a_new_batch_if_it_has_changed(shop):
    before = shop.published()["checked"]
    shop.write({"kinds.csv": "v\na\n"}).build()
    assert shop.published()["checked"] == [("a",), *before]


def test_a_copy_gets_the_rows_that_it_had_missed(shop):
    run_sql(url(shop, "app"), "insert into t values (3, 3)")
    shop.build()
    assert shop.published()["s"] == [(1, 1), (3, 3), (5, 5)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sample = Project(Path(folder))
        write(sample, FIRST, known="name\na\n").build()
        assert etl_sql.run(write(sample, SECOND).root).ok and etl_sql.run(write(sample, SECOND, ", 5 as more").root).ok
        with DATABASE.open("xb") as out:
            out.write(gzip.compress(sample.database.read_bytes(), mtime=0))
