"""The Spark engine by itself, through Spark Connect."""

import datetime
import gc
import subprocess
import sys
from importlib.util import find_spec

import pytest
from servers import free_port

from etl_sql.core.errors import BUSY, EtlError, SqlError
from etl_sql.core.nodes import FileOptions
from etl_sql.core.queries import Relation
from etl_sql.engines.base import (
    BrokenView,
    Drop,
    Edit,
    InPlaceFiles,
    KeepWorking,
    Merge,
    Replace,
    SetView,
    Stored,
    no_rows,
)
from etl_sql.engines.duckdb.engine import scratch
from etl_sql.engines.local import rows_of

pytestmark = pytest.mark.spark
ORDERS, NEW, VIEW = (Relation("shop", name) for name in ("orders", "_etl_sql_new_orders", "big"))


def publish(engine, select):
    engine.create_table(NEW, select)
    engine.apply([Replace(ORDERS, NEW, None)])


def versions(sql):
    return {name for _, name, _ in sql("show tables in shop like '_etl_sql_v_*'")}


def test_standard_quoting_is_converted_and_native_sql_is_not(engine):
    own = engine.native(r"""concat("it's", '\t')""")
    statement = (
        f"""SELECT 'a\\n''${{x}}"' AS "b `""c", {own} AS d, {engine.cast("'2024-01-31 01:02'", "TIMESTAMP")} AS t"""
    )
    assert engine.execute(statement) == [("a\\n'${x}\"", "it's\t", datetime.datetime(2024, 1, 31, 1, 2))]
    assert engine.columns(statement) == {'b `"c': "VARCHAR", "d": "VARCHAR", "t": "TIMESTAMP"}


@pytest.mark.parametrize(
    ("select", "culprit", "cause", "missing"),
    [
        ("select nope from values (1)", "nope", "`nope` cannot be resolved", None),
        ("select 1 from shop.absent", "shop.absent", "cannot be found", "absent"),
        ("select 1\nfrom values (1) where ) x", ") x", "Syntax error", None),
        ("select 1 / id as x from range(2)", "1 / id", "Division by zero", None),
    ],
)
@pytest.mark.spark_client
def test_an_error_is_one_line_with_its_place(engine, select, culprit, cause, missing):
    with pytest.raises(SqlError) as raised:
        engine.create_table(NEW, f"""SELECT '\\\\''😀' AS "a", * FROM ({engine.native(select)})""")
    error = raised.value
    assert cause in error.cause and "\n" not in error.cause and "SQLSTATE" not in error.cause
    assert error.missing_table == missing
    if cause != "Syntax error":
        assert error.statement[error.offset :].startswith(culprit)
    assert select in error.statement and error.offset is not None


@pytest.mark.spark_client
def test_values_come_back_as_they_were_sent(engine):
    select = """
        SELECT 1::TINYINT AS "a b", 18446744073709551615::UBIGINT AS "c.d", (10 ** 15)::HUGEINT * 1000000 + 1 AS h,
            0.1::DOUBLE AS f, 1.50::DECIMAL(30,2) AS m, '' AS s, '\\xFF'::BLOB AS b, DATE '0001-01-01' AS d,
            TIMESTAMP '1500-01-01 01:02:03.000004' AS t, TIMESTAMPTZ '2024-01-01 00:00+05' AS z, TIME '01:02' AS o,
            '{"a":1}'::JSON AS j, ['x', NULL] AS l, {'p q': [1], 'r': 2::HUGEINT} AS r, MAP {'k': 1} AS p
        UNION ALL BY NAME SELECT NULL AS s"""
    with scratch() as local:
        engine.upload(ORDERS, local, select)
        sent = list(local.rows(select, None).values)
    assert list(rows_of(engine, f"SELECT * FROM {engine.name(ORDERS)}", None).values) == sent
    types = engine.columns(f"SELECT * FROM {engine.name(ORDERS)}")
    assert (types["h"], types["t"], types["z"]) == ("DECIMAL(38,0)", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
    assert (types["a b"], types["l"], types["o"]) == ("TINYINT", "VARCHAR[]", "VARCHAR")
    assert engine.columns(no_rows(engine, types)) == types == engine.all_columns()[ORDERS]


@pytest.mark.spark_client
def test_types_that_parquet_lacks_can_be_stored_and_shown(engine):
    engine.create_table(NEW, engine.native("select null n, interval '1 02' day to hour d, interval 14 months m"))
    assert list(rows_of(engine, f"SELECT * FROM {engine.name(NEW)}", 1).values) == [
        (None, "1 day 02:00:00", "1 year 2 months")
    ]


def test_a_large_upload_goes_in_batches(engine, monkeypatch, sql):
    monkeypatch.setattr("etl_sql.engines.spark.transfer.BATCH_BYTES", 1)
    with scratch() as local:
        engine.upload(ORDERS, local, "FROM range(5000)")
    assert sql("select count(distinct range), count(*) from shop.orders") == [(5000, 5000)]
    assert sql(f"select count(distinct _metadata.file_name) from shop.{versions(sql).pop()}") == [(3,)]


def test_wide_rows_go_in_messages_that_the_server_takes(engine, sql):
    with scratch() as local:
        engine.upload(ORDERS, local, "SELECT range AS id, repeat('x', 1000000) || range AS wide FROM range(140)")
    assert sql("select count(distinct id), count_if(substr(wide, 1000001) = id) from shop.orders") == [(140, 140)]


@pytest.mark.spark_client
def test_a_query_of_no_rows_is_downloaded_with_its_columns(engine):
    rows = rows_of(engine, "SELECT id, 1.5 AS n FROM range(3) WHERE id < 0 -- a comment")
    assert (rows.columns, rows.types, list(rows.values)) == (["id", "n"], ["BIGINT", "DECIMAL(2,1)"], [])


def test_a_table_of_several_files_is_downloaded_in_its_order(connect):
    with connect(**{"spark.sql.adaptive.enabled": False, "spark.sql.shuffle.partitions": 4}) as engine:
        engine.create_schema("shop")
        engine.create_table(ORDERS, "SELECT id, repeat(md5(string(id)), id) AS wide FROM range(200) ORDER BY id")
        rows = rows_of(engine, f"SELECT * FROM {engine.name(ORDERS)}", None).values
        assert [int(row[0]) for row in rows] == list(range(200))


def test_a_table_is_listed_once_under_a_name_that_the_catalog_can_hold(engine):
    names = [Relation("shop", name) for name in ("größe 1", "grüße 1")]
    for name in names:
        engine.create_table(name, 'SELECT 1 AS "a b"')
        engine.comment(Stored(name, "TABLE", "it's ours"))
    stored = [engine.stored_as(name) for name in names]
    assert engine.relations() == {name: Stored(name, "TABLE", "it's ours") for name in stored}
    assert engine.all_columns() == {engine.stored_as(name): {"a b": "INTEGER"} for name in stored}
    assert engine.tables_read(f"SELECT * FROM {engine.name(names[0])}", {}) == {stored[0]}
    assert engine.functions() == {}


def test_a_replaced_version_lasts_until_the_next_run_and_a_drop_leaves_none(connect, sql):
    with connect() as engine:
        engine.create_schema("shop")
        publish(engine, "SELECT 1 AS id")
        first = versions(sql)
        publish(engine, "SELECT 2 AS id")
    assert len(first) == 1 and first < versions(sql)
    with connect() as engine:
        assert len(versions(sql) - first) == len(versions(sql)) == 1
        assert sql("select * from shop.orders") == [(2,)]
        engine.apply([Drop(engine.relations()[ORDERS])])
    assert sql("show tables in shop") == sql("show tables in _etl_sql") == []


def test_a_merge_writes_again_only_the_versions_that_lose_rows(engine, sql, monkeypatch):
    def merge(select):
        engine.create_table(NEW, select)
        is_replaced = f"EXISTS (SELECT 1 FROM {engine.name(NEW)} AS changed WHERE changed.id = old.id)"
        engine.apply([Merge(ORDERS, NEW, is_replaced, "merged")])
        return engine.catalog.entry(ORDERS).versions

    monkeypatch.setattr("etl_sql.engines.spark.merging.MOST_VERSIONS", 3)
    publish(engine, "SELECT 1 AS id, 'a' AS v")
    first, second = merge("SELECT 2 AS id, 'b' AS v")
    assert merge("SELECT 2 AS id, 'c' AS v")[:1] == (first,) and second not in engine.catalog.entry(ORDERS).versions
    assert [len(merge(f"SELECT {key} AS id, 'd' AS v")) for key in (3, 4)] == [3, 2]
    assert sql("select * from shop.orders order by id") == [(1, "a"), (2, "c"), (3, "d"), (4, "d")]
    merge("SELECT 1.5 AS id, 'e' AS v, true AS more")
    assert sql("select id, more from shop.orders order by id limit 2") == [(1, None), (1.5, True)]


def test_a_view_follows_a_new_type_and_one_that_would_break_stops_everything(engine, sql):
    publish(engine, "SELECT 1 AS id")
    engine.apply([SetView(VIEW, f"SELECT id FROM {engine.name(ORDERS)}", "ours", None)])
    engine.create_table(NEW, "SELECT 1.5 AS id")
    engine.apply([Replace(ORDERS, NEW, None), KeepWorking(VIEW)])
    engine.create_table(NEW, "SELECT 2 AS other")
    with pytest.raises(BrokenView, match="`id`"):
        engine.apply([Replace(ORDERS, NEW, None), KeepWorking(VIEW)])
    assert sql("select * from shop.big") == sql("select * from shop.orders") == [(1.5,)]
    assert engine.relations()[VIEW] == Stored(VIEW, "VIEW", "ours")


def test_edits_to_one_table_add_up(engine, sql):
    columns = {"n": "BIGINT", "text": "VARCHAR", "ok": "BOOLEAN"}
    engine.apply(
        [
            Edit(ORDERS, columns, None, [(1, "\\'", True), (None, None, None)]),
            Edit(ORDERS, columns, None, [(2, "", False)]),
        ]
    )
    engine.apply([Edit(ORDERS, columns, "n = 2")])
    assert sql("select * from shop.orders order by n") == [(None, None, None), (1, "\\'", True)]


def test_a_second_run_is_told_who_holds_the_lock_and_a_reader_is_let_in(connect):
    notices = []
    with connect():
        with pytest.raises(EtlError, match=r"held by etl-sql of .* \(PID \d+\)") as raised, connect(False, 2, notices):
            pass
        with connect(read_only=True):
            pass
    assert raised.value.exit_code == BUSY and len(notices) == 1
    with connect():
        pass


def test_a_killed_run_holds_no_lock(connect, spark_target, sql, tmp_path):
    script = (
        "import os, sys; from etl_sql import engines; from etl_sql.core import errors, nodes\n"
        "target = nodes.Target('dev', 'spark', sys.stdin.read(), 'shop', {}, None, errors.Place(''))\n"
        "with engines.connect(target, False, 0, print): os.kill(os.getpid(), 9)"
    )
    (tmp_path / "killed.py").write_text(script)  # pyspark-client 4.3 cannot be imported under `python -c`.
    subprocess.run([sys.executable, tmp_path / "killed.py"], input=spark_target["database"], text=True)
    assert len(sql("show views in _etl_sql")) == 1
    with connect():
        pass
    assert sql("show views in _etl_sql") == []


def test_a_run_whose_claim_expired_publishes_nothing(connect, engine, sql, monkeypatch):
    engine.create_table(NEW, "SELECT 1 AS id")
    monkeypatch.setattr("etl_sql.engines.spark.lock.EXPIRY_SECONDS", 0)
    with connect(), pytest.raises(EtlError, match="another took its turn"):
        engine.apply([Replace(ORDERS, NEW, None)])
    assert sql("show tables in shop like 'orders'") == []


def test_an_ended_session_is_not_closed_again_while_another_is_in_use(connect, monkeypatch):
    with connect():
        pass
    closed = []
    monkeypatch.setattr("pyspark.sql.connect.client.SparkConnectClient.close", closed.append)
    gc.collect()
    assert closed == []


def test_mistakes_in_the_target_are_named(connect):
    for arguments, message in [
        ({"database": f"sc://127.0.0.1:{free_port()}"}, "Cannot connect to Spark: The server does not answer"),
        ({"spark.sql.shuffle.partitions": "many"}, "The setting 'spark.sql.shuffle.partitions'"),
        ({"database": f"spark://127.0.0.1:{free_port()}"}, "spark.sql.warehouse.dir"),
    ]:
        with pytest.raises(EtlError, match=message), connect(**arguments):
            pass


def test_a_server_that_is_too_old_is_named_with_its_version(connect, sql, monkeypatch):
    monkeypatch.setattr("etl_sql.engines.spark.client.OLDEST_SERVER", (4, 99))
    version = sql("select version()")[0][0].split()[0]
    with pytest.raises(EtlError, match=f"runs Spark {version}, and etl-sql needs 4.99 or later"), connect():
        pass
    assert sql("show schemas") == [("default",)]


@pytest.mark.spark_client
def test_the_client_alone_says_that_it_cannot_start_spark(connect, monkeypatch):
    if find_spec("pyspark.core"):
        monkeypatch.setattr("etl_sql.engines.spark.client.is_remote_only", lambda: True)
    with pytest.raises(EtlError, match="pyspark-client only talks to a server"), connect(database="spark-local"):
        pass


TYPES = {"id": "int", "price": "decimal(5,2)", "day": "date", "a note": "text"}


def read_csv(engine, project, lines, **options):
    project.write({"in/rows.csv": b"id,price,day,a note\n" + lines})
    location = str(project.root / "in/*.csv")
    files = InPlaceFiles(location, engine.file_stamps(location))
    return engine.read_in_place(ORDERS, files, FileOptions(**options), may_refer=True)


def test_csv_is_read_in_place_with_its_types_or_as_text(engine, project, sql):
    lines = b'01, 1.500 ,2024-02-29,"x, ""y""\nz\\"\n2,NA,,\n'
    assert read_csv(engine, project, lines, column_types=TYPES, null_values=("NA",)) == 2
    assert sql("select * from shop.orders") == [(1, 1.5, datetime.date(2024, 2, 29), 'x, "y"\nz\\'), (2, *[None] * 3)]
    read_csv(engine, project, lines)
    assert sql("select id, price from shop.orders") == [("01", "1.500"), ("2", "NA")]


def test_csv_that_does_not_fit_is_refused(engine, project):
    for lines, options, message in [
        (b"1.5,1,,\n", {}, "'id' has '1.5', which is not INTEGER"),
        (b"1,1.005,,\n", {}, "'price' has '1.005'"),
        (b"1,1000,,\n", {}, "'price' has '1000'"),
        (b"1,1,2024-01-01 10:00,\n", {}, "'day' has"),
        (b"1,1,,caf\xe9\n", {}, "not UTF-8"),
        (b"1,1,,x,y\n", {}, "rows.csv.*1,1,,x,y"),
        (b"1,1\n", {}, "rows.csv.*1,1"),
        (b"", {"column_types": {"id": "int"}}, "none for price, day, a note"),
        (b"", {"decimal": ","}, "`decimal` does not apply"),
    ]:
        with pytest.raises(EtlError, match=message):
            read_csv(engine, project, lines, **{"column_types": TYPES} | options)
    assert engine.relations() == {}


def test_an_edit_can_add_a_column(engine, sql):
    engine.apply([Edit(ORDERS, {"n": "BIGINT"}, rows=[(1,)])])
    engine.apply([Edit(ORDERS, {"n": "BIGINT", "more": "VARCHAR"}, rows=[(2, "b")], added=["more"])])
    assert sql("select * from shop.orders order by n") == [(1, None), (2, "b")]
