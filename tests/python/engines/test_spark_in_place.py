"""Sources whose files the cluster reads itself."""

import json
import os
import shutil

import duckdb
import pytest
from clusters import on, spark_sql
from harness import built, step

import etl_sql
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import FileOptions
from etl_sql.core.queries import Relation
from etl_sql.engines.base import InPlaceFiles
from etl_sql.sql.quoting import literal

pytestmark = pytest.mark.spark


def put(path, select):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.sql(f"COPY ({select}) TO {literal(path)} (FORMAT parquet)")


def files_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


@pytest.fixture
def read(spark_target):
    url, schema = spark_target.values()
    return lambda select: sorted(spark_sql(url, select.format(schema)))


@pytest.mark.spark_client
def test_parquet_is_read_where_it_is_and_skipped_until_its_files_change(project, spark_target, tmp_path, read):
    lake = tmp_path / "the lake"
    put(lake / "day=1/a.parquet", "SELECT 1 AS n, {'a b': [1]} AS nested")
    put(lake / "day=2/a.parquet", "SELECT 2 AS n, 'x' AS later")
    optional = "optional_columns: [nested, later]"
    on(project, spark_target, f"sources: {{raw: {{from: 'file://{lake}', in_place: true, {optional}}}}}")
    project.models(total="select sum(n) as n from raw").write({"tests/small.sql": "select * from total where n > 100"})
    assert step(project.build(), "raw").rows == 2
    where = "select day, n, later, input_file_name() like '%/the%lake/day=%' from {}.raw"
    assert read(where) == [(1, 1, None, True), (2, 2, "x", True)]
    assert built(project.build()) == set()

    put(lake / "day=3/a.parquet", "SELECT 200 AS n")
    assert "Found 1 row" in project.failure()
    (lake / "day=1/half.parquet").write_text("PAR1")
    assert read("select n from {}.raw") == [(1,), (2,)]

    (lake / "day=1/half.parquet").unlink()
    put(lake / "day=3/a.parquet", "SELECT 3 AS n")
    assert built(project.build()) == {"raw", "total"} and read("select * from {}.total") == [(6,)]
    assert [row["n"] for row in etl_sql.show("raw", project.root, limit=0)].count(3) == 1
    before = files_in(lake)
    etl_sql.clean(project.root, all=True, yes=True)
    assert read("show tables in {}") == [] and files_in(lake) == before


def with_both_targets(project, spark_target, globs):
    sources = {name: {"from": f"{name}/{glob}", "in_place": True} for name, glob in globs.items()}
    targets = {"dev": spark_target, "local": {"database": "local.duckdb"}}
    return project.configure(f"targets: {json.dumps(targets)}\nsources: {json.dumps(sources)}")


def assert_same_as_on_duckdb(project, names):
    for target in ("local", "dev"):
        project.build(target=target)
    for name in names:
        ours, theirs = (etl_sql.show(name, project.root, limit=0, target=target) for target in ("local", "dev"))
        assert sorted(map(repr, theirs)) == sorted(map(repr, ours)) != []


@pytest.mark.spark_client
def test_the_files_and_the_columns_of_their_folders_are_those_that_duckdb_gives(project, spark_target):
    texts = ["a+b", "50%", "x%2Fy", "é z", "NULL", "__HIVE_DEFAULT_PARTITION__", "", "it's", "{a,b}[1]"]
    cases = {
        "deep": ("**/*.parquet", ["a.parquet", "x/a.parquet", "x/y/a.parquet", "x/.hidden/a.parquet", "x/other.bin"]),
        "flat": ("*.parquet", ["a.parquet", "b.parquet/c.parquet"]),
        "codes": ("*/*.parquet", ["z=01234/a.parquet", "z=5/a.parquet"]),
        "own": ("n=*/*.parquet", ["n=77/a.parquet"]),
        "named": ("d=1/a.parquet", ["d=1/a.parquet"]),
        "texts": ("**/*.parquet", [f"a%20k={text}/day=2024-01-0{n}/a.parquet" for n, text in enumerate(texts, 1)]),
        "typed": ("b=true/**", ["b=true/f=1.5/at=2024-01-01 10%3A00%3A00/a.parquet"]),
    }
    for name, (_, paths) in cases.items():
        for number, path in enumerate(paths):
            put(project.root / name / path, f"SELECT {number} AS n")
    (project.root / "flat/latest.parquet").symlink_to("a.parquet")
    project.write({"lines/a.csv": "t\na\n", "lines/z=01/b.csv": "t\nb\n", "lines/z=02/deeper/c.csv": "t\nc\n"})
    globs = {name: glob for name, (glob, _) in cases.items()} | {"lines": "**/*.csv"}
    assert_same_as_on_duckdb(with_both_targets(project, spark_target, globs), globs)

    shutil.rmtree(project.root / "codes/z=01234")  # What is left looks like a number.
    assert_same_as_on_duckdb(project, ["codes"])


def test_a_folder_is_read_to_any_depth(project, spark_target, read):
    for number, path in enumerate(["c.parquet", "plain/b", "z=01/a.parquet"]):
        put(project.root / "in" / path, f"SELECT {number} AS n")
    project.write({"in/_SUCCESS": ""})
    exports = "exports: [{model: raw, to: raw.csv}]"
    on(project, spark_target, f"sources: {{raw: {{from: in, in_place: true}}}}\n{exports}")
    assert project.cli("check").exit_code == 0
    project.build()
    assert (project.root / "raw.csv").read_text().split() == ["n,z", "0,", "1,", "2,01"]
    assert read("select * from {}.raw") == [(0, None), (1, None), (2, "01")]


def test_files_that_spark_would_read_otherwise_stop_the_step(project, spark_target):
    cases = {
        "hidden": ({"a": "1 AS n", "_b": "2 AS n"}, "Spark does not see hidden/_b.parquet"),
        "dotted": ({"day=31.01.2024/a": "1 AS n"}, "Spark cannot read 'day' as DATE"),
        "clash": ({"a": "1 AS n, 2 AS m", "b": "'x' AS n, 2 AS m"}, "differ in type: n is INT and STRING."),
        "renamed": ({"a": "1 AS n", "b": "2 AS m"}, "b.parquet lacks 'n'"),
        "stray": ({"z=1/a": "1 AS n", "zz/a": "2 AS n"}, "stray/zz/a.parquet: This lacks 'z'"),
        "absent": ({}, "Spark finds no file at absent/**/*.parquet"),
    }
    for name, (files, _) in cases.items():
        for path, values in files.items():
            put(project.root / name / f"{path}.parquet", f"SELECT {values}")
    result = etl_sql.build(with_both_targets(project, spark_target, dict.fromkeys(cases, "**/*.parquet")).root)
    for name, (_, message) in cases.items():
        assert message in step(result, name).message


def test_a_parquet_file_is_not_read_until_a_query_needs_its_values(project, spark_target, read):
    for day in (1, 2):
        put(project.root / f"in/day={day}/a.parquet", "SELECT range AS n FROM range(1000)")
    damaged = project.root / "in/day=1/a.parquet"
    damaged.write_bytes(b"PAR1" + b"\xff" * 500 + damaged.read_bytes()[504:])
    on(project, spark_target, "sources: {raw: {from: in, in_place: true}}").build()
    assert read("select max(n) from {}.raw where day = 2") == [(999,)]
    with pytest.raises(Exception, match="FAILED_READ_FILE"):
        read("select max(n) from {}.raw")


def test_files_that_are_too_many_to_name_go_by_their_time(engine, sql, tmp_path, monkeypatch):
    monkeypatch.setattr("etl_sql.engines.spark.listing.MOST_NAMED_FILES", 2)
    put(tmp_path / "0.parquet", "SELECT 1 AS n")
    for number in (1, 2):
        shutil.copy(tmp_path / "0.parquet", tmp_path / f"{number}.parquet")
    (tmp_path / "notes.txt").write_text("not one of the source's")
    os.utime(tmp_path / "notes.txt", (1e9, 1e9))
    location, table = f"{tmp_path}/**/*.parquet", Relation("shop", "raw")
    files = InPlaceFiles(location, engine.file_stamps(location))
    assert engine.read_in_place(table, files, FileOptions(), may_refer=True) == 3
    put(tmp_path / "late.parquet", "SELECT 2 AS n")
    assert sql("select count(*) from shop.raw") == [(3,)]
    os.utime(tmp_path / "late.parquet", (1e9, 1e9))
    with pytest.raises(Exception, match="changed or gone"):
        sql("select count(*) from shop.raw")


@pytest.mark.spark_client
def test_a_published_source_fails_rather_than_show_files_that_no_build_has_seen(project, spark_target, read):
    first, second = project.root / "in/a.parquet", project.root / "in/b.parquet"
    put(first, "SELECT 1 AS n")
    put(second, "SELECT 2 AS n")
    on(project, spark_target, "sources: {raw: {from: in/*.parquet, in_place: true}}")
    project.models(seen="{{ config(materialized='view') }} select n from raw").build()
    assert read("select * from {}.seen") == [(1,), (2,)]
    for change, rows in [
        (lambda: put(first, "SELECT 7 AS n"), [(2,), (7,)]),
        (lambda: os.utime(first, (1e9, 1e9)), [(2,), (7,)]),
        (second.unlink, [(7,)]),
    ]:
        change()
        for select in ("select * from {}.seen", "select count(*) from {}.raw"):
            with pytest.raises(Exception, match="changed or gone since their source was built"):
                read(select)
        with pytest.raises(EtlError, match="changed or gone since their source was built"):
            list(etl_sql.show("seen", project.root))
        project.build()
        assert read("select * from {}.seen") == rows
    shutil.move(project.root / "in", project.root / "moved")
    on(project, spark_target, "sources: {raw: {from: moved, in_place: true}}").build()
    assert read("select * from {}.seen") == [(7,)] and list(etl_sql.show("raw", project.root)) == [{"n": 7}]
    assert files_in(project.root / "moved") == [first.relative_to(first.parent)]


def test_csv_is_skipped_too_and_rules_still_split_parquet(project, spark_target, read):
    put(project.root / "in/a.parquet", "SELECT unnest([1, -1]) AS n")
    rules = "rules: [{name: positive, check: n > 0}]"
    sources = f"{{text: {{from: 'file://{project.root.parent}/*.csv', in_place: true}}, raw: {{from: in, in_place: true, {rules}}}}}"
    (project.root.parent / "a.csv").write_text("n\n1\n")
    on(project, spark_target, f"sources: {sources}").build()
    assert read("select n from {}.raw") == [(1,)] and read("select n from {}.raw__rejects") == [(-1,)]
    assert built(project.build()) == set()
    (project.root.parent / "b.csv").write_text("n\n2\n")
    assert built(project.build()) == {"text"} and read("select n from {}.text") == [("1",), ("2",)]


def test_files_that_are_written_again_are_no_new_batch_for_a_model_with_no_key(project, spark_target, read):
    path = project.root / "in/a.parquet"
    on(project, spark_target, "sources: {raw: {from: in/*.parquet, in_place: true}}")
    project.models(log="{{ config(materialized='incremental') }} select n from raw")
    for values in ("[1, 2]", "[2, 1]", "[2, 3]"):
        put(path, f"SELECT unnest({values}) AS n")
        project.build()
    assert read("select * from {}.log") == [(1,), (2,), (2,), (3,)]


def test_the_folders_of_delta_iceberg_and_hudi_tables_are_refused(project, spark_target):
    lake = project.root / "lake"
    for folder in ("delta/day=1", "ice/data", "hudi", "plain", "split/region=eu"):
        put(lake / folder / "a.parquet", "SELECT 1 AS n")
    logs = ["delta/_delta_log/0.json", "ice/metadata/0-a.metadata.json", "hudi/.hoodie/hoodie.properties"]
    project.write({f"lake/{name}": "{}" for name in [*logs, "split/region=eu/_delta_log/0.json"]})
    project.write({"lake/metadata/notes.json": "{}"})
    wanted = {
        "delta": "delta/ is a Delta",
        "delta/day=1/*.parquet": "delta/ is a Delta",
        "split": "region=eu/ is a Delta",
        "ice": "ice/ is an Iceberg",
        "ice/data": "ice/ is an Iceberg",
        "h*/*.parquet": "hudi/ is a Hudi",
    }
    sources = (f"s{at}: {{from: 'lake/{name}', in_place: true}}" for at, name in enumerate([*wanted, "plain"]))
    result = etl_sql.build(on(project, spark_target, f"sources: {{{', '.join(sources)}}}").root)
    for at, message in enumerate(wanted.values()):
        assert message in step(result, f"s{at}").message and "catalog" in step(result, f"s{at}").message
    assert built(result) == {f"s{len(wanted)}"} and not result.published
