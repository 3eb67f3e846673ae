"""Incremental models, incremental sources and snapshots keep their rows."""

import pytest
from harness import built, statuses, step
from servers import run_sql

import etl_sql

FILTER = "{% if is_incremental() %} where t > (select max(t) from {{ this }}) {% endif %}"


def feed(project, *rows, columns="id, t, v"):
    select = (
        f"from (values {', '.join(rows)}) as rows ({columns})" if rows else "select 1 as id, 1 as t, '' as v limit 0"
    )
    return project.models(raw=select)


def incremental(project, settings="unique_key='id'", select="*", where=FILTER):
    return project.models(
        a=f"{{{{ config(materialized='incremental', {settings}) }}}} select {select} from raw {where}"
    )


def test_new_rows_are_added_and_changed_ones_replaced(project):
    incremental(feed(project, "(1, 1, 'a')", "(2, 1, 'b')")).models(child="from a").build()
    result = feed(project, "(2, 2, 'B')", "(3, 2, 'c')", "(4, 0, 'old')").build()
    assert project.published()["a"] == project.published()["child"] == [(1, 1, "a"), (2, 2, "B"), (3, 2, "c")]
    assert (step(result, "a").rows, step(result, "a").message) == (3, "added 1 row and replaced 1")
    assert built(project.build()) == set()
    project.build(full_refresh=True)
    assert [row[0] for row in project.published()["child"]] == [2, 3, 4]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("bad", ["(77, 5, 'x'), (77, 5, 'y')", "(null::int, 5, 'x')"])
def test_bad_keys_fail_with_examples(project, is_first, bad):
    if not is_first:
        incremental(feed(project, "(1, 1, 'a')")).build()
    message = incremental(feed(project, bad)).failure()
    assert "NULL or repeated" in message and ("77" in message or "NULL  " in message)


def test_rows_load_after_a_first_run_with_none(project):
    incremental(feed(project)).build()
    assert step(feed(project, "(1, 1, 'a')").build(), "a").rows == 1


def test_with_no_key_rows_are_appended_once(project):
    incremental(feed(project, "(1, 1, 'a')"), "", where="").build()
    feed(project, "(1, 1, 'a')", "(2, 2, 'b')").write(
        {"tests/t.sql": "select count(*) from a having count(*) = 3"}
    ).failure()
    project.failure()
    assert len(etl_sql.show("a", project.root, unpublished=True)) == 3 and len(project.sql("from a")) == 1
    project.write({"tests/t.sql": "select 1 limit 0"}).build()
    project.sql("drop schema _etl_sql cascade")
    project.build()
    assert len(project.sql("from a")) == 3


def test_columns_may_be_added_or_widened(project):
    incremental(feed(project, "(1, 1, 'a')")).build()
    message = step(
        incremental(feed(project, "(2, 2, 'b')"), select="v, id::bigint as id, t, 1.5 as w").build(), "a"
    ).message
    assert project.published()["a"] == [(1, 1, "a", None), (2, 2, "b", 1.5)] and project.types("a")["id"] == "BIGINT"
    assert "w is new" in message and "older SQL" in message


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1 as w", "1 as other"),
        ("1.5::double as w", "2 as w"),
        ("'x' as w", "2 as w"),
        ("9007199254740993 as w", "1::double as w"),
    ],
)
def test_a_removed_or_narrowed_column_stops_and_is_named(project, first, second):
    incremental(feed(project, "(1, 1, 'a')"), select=f"*, {first}").build()
    assert "The column 'w'" in incremental(feed(project, "(2, 2, 'b')"), select=f"*, {second}").failure()
    project.build(full_refresh=True)


def test_only_a_full_refresh_discards_rows(project):
    incremental(feed(project, "(1, 1, 'a')")).build()
    assert "--full-refresh" in feed(project, "(2, 2, 'b')").models(a="from raw").error()
    incremental(project, "full_refresh=false").build(full_refresh=True)
    assert len(project.sql("from a")) == 2


def test_an_adopted_table_keeps_its_rows(project):
    project.sql("create table a as select 1 as id, 1 as t, 'theirs' as v")
    incremental(feed(project, "(2, 2, 'b')")).build(adopt="a")
    assert len(project.sql("from a")) == 2


def test_rejects_of_earlier_runs_are_kept_once(project):
    incremental(feed(project, "(1, 1, 'a')", "(2, 5, '')"), "rules=[{'name': 'filled', 'check': \"v <> ''\"}]").build()
    feed(project, "(2, 5, '')").build()
    feed(project, "(3, 6, ''), (4, 7, 'd')").build()
    assert [[row[0] for row in project.published()[name]] for name in ("a", "a__rejects")] == [[1, 4], [2, 3]]


def snapshot(project, *rows):
    return feed(project, *rows, columns="id, v").models(
        a="{{ config(materialized='snapshot', unique_key='id') }} from raw"
    )


def versions(project):
    return project.sql("select id, v, valid_to is null from a order by id, valid_from")


def test_a_snapshot_keeps_every_version(project):
    for rows in (
        ["(1, 'a'), (2, 'x')"],
        ["(1, null), (2, 'x')"],
        ["(1, 'a')"],
        ["(1, 'a'), (2, 'x')"],
        ["(2, 'x'), (1, 'a')"],
    ):
        result = snapshot(project, *rows).models(child="from a").build()
    assert versions(project) == [(1, "a", False), (1, None, False), (1, "a", True), (2, "x", False), (2, "x", True)]
    assert statuses(result)["child"] == "unchanged" and project.published()["child"] == project.published()["a"]
    next_start = "lead(valid_from) over (order by valid_from)"
    assert (
        project.sql(f"from a where id = 1 qualify valid_to is distinct from {next_start} or valid_to <= valid_from")
        == []
    )


def test_nothing_but_clean_erases_a_snapshots_history(project):
    snapshot(project, "(1, 'a')").build()
    snapshot(project, "(1, 'b')").build()
    history = project.published()["a"]
    project.build(full_refresh=True)
    project.sql("drop schema _etl_sql cascade")
    (project.root / "target/cache.json").unlink()
    project.build()
    assert "history" in project.models(a="from raw").error("build", "--full-refresh")
    assert "repeated" in snapshot(project, "(1, 'c'), (1, 'd')").failure()
    assert project.published()["a"] == history


def test_clean_drops_only_what_we_made_and_names_history_first(project):
    project.sql("create table theirs as select 1")
    snapshot(project, "(1, 'a')").models(v="{{ config(materialized='view') }} select initcap('a')").build()
    for name in ("a", "v"):
        (project.root / f"models/{name}.sql").unlink()
    assert "No longer in the project: main.a, main.v" in project.cli("build").stderr
    assert "--yes" in project.error("clean")
    assert "main.a: its history of 1 row" in project.cli("clean", input="n\n").stdout and "a" in project.published()
    assert project.cli("clean", input="y\n").exit_code == 0 and set(project.published()) == {"theirs", "raw"}
    assert project.sql("from duckdb_functions() where not internal") == []
    project.cli("clean", "--all", "--yes")
    assert project.sql("select table_name from duckdb_tables()") == [("theirs",)]


@pytest.fixture(params=["sqlite", "postgres_url", "mysql_url"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/in.db" if request.param == "sqlite" else request.getfixturevalue(request.param)


def test_an_incremental_database_source(project, url):
    def insert(*rows):
        run_sql(url, f"insert into events values {', '.join(rows)}")

    run_sql(url, f"create table events (id integer, at_time {'datetime' if 'mysql' in url else 'timestamp'}, v text)")
    insert("(1, '2024-01-01 00:00:00', 'a')", "(2, '2024-01-10 00:00:00', 'b')", "(9, '2999-01-01 00:00:00', 'typo')")
    settings = "{cursor: at_time, unique_key: id, lookback: 1 day}"
    project.configure(f"sources: {{s: {{from: '{url}', table: events, incremental: {settings}}}}}").models(
        child="from s"
    ).build()
    assert set(statuses(project.build()).values()) == {"unchanged"}
    run_sql(url, "update events set v = 'unseen' where id = 1")
    insert(
        "(3, '2024-01-10 00:00:00', 'equal')",
        "(4, '2024-01-09 12:00:00', 'late')",
        "(5, null, 'undated')",
        "(6, '2024-02-01 00:00:00', 'new')",
    )
    project.write({"tests/t.sql": "from s where id = 6"}).failure()
    result = project.write({"tests/t.sql": "select 1 limit 0"}).build()
    assert [row[2] for row in project.published()["child"]] == ["a", "b", "equal", "late", "undated", "new", "typo"]
    assert step(result, "s").rows == 7


def test_an_incremental_api_source(project, web):
    settings = "{cursor: at, unique_key: id, lookback: 1 hour, param: since}"
    project.configure(f"sources: {{s: {{from: '{web.url('/rows')}', incremental: {settings}}}}}")
    replies = [
        [{"id": 1, "at": "2024-01-01T12:00:00Z", "n": 1, "note": "x", "gone": 1}],
        [],
        [{"id": 2, "at": None, "n": 1.5, "note": "2024-01-01T00:00:00Z"}],
    ]
    for rows in replies:
        web.routes["/rows"] = lambda _, rows=rows: rows
        result = project.build()
    assert [request.query.get("since") for request in web.requests] == [None, *["2024-01-01T11:00:00Z"] * 2]
    assert project.sql("select id, n, note, gone from s") == [(1, 1, "x", 1), (2, 1.5, "2024-01-01T00:00:00Z", None)]
    assert "1 row with no at" in step(result, "s").message


@pytest.mark.parametrize(
    "edit", ["rules=[{'name': 'r', 'check': 't > 0', 'on_fail': 'warn'}]", "tags='x') }}{{ config("]
)
def test_an_edit_to_a_keyless_model_does_not_append_the_same_input_again(project, edit):
    incremental(feed(project, "(1, 1, 'a')", "(1, 1, 'a')"), "", where="").build()
    incremental(project, edit, select="*, 5 as more", where="").build()
    assert len(project.sql("from a")) == 2


def test_a_narrower_key_does_not_replace_several_rows_with_one(project):
    incremental(feed(project, "(1, 1, 'a')", "(1, 2, 'b')"), "unique_key=['id', 't']").build()
    assert "would replace several" in incremental(feed(project, "(1, 3, 'c')", "(2, 3, 'd')")).failure()


def test_rejects_outlast_an_empty_table_pass_when_their_rules_go_and_come_back_if_dropped(project):
    rules = "max_rejected='100%', rules=[{'name': 'filled', 'check': \"v <> ''\"}]"
    incremental(feed(project, "(1, 1, '')"), rules).build()
    feed(project, "(2, 2, '')", "(3, 2, 'c')").build()
    assert len(project.sql("from a__rejects")) == 2
    incremental(project).build()
    assert [row[0] for row in project.published()["a"]] == [1, 2, 3] and "a__rejects" not in project.published()
    incremental(project, rules).build()
    project.sql("drop table a__rejects")
    project.build()
    assert "a__rejects" in project.published()


def test_adopting_does_not_erase_a_snapshot_whose_comment_was_overwritten(project):
    snapshot(project, "(1, 'a')").build()
    project.sql("comment on table a is 'customer history'")
    assert "history" in project.models(a="from raw").error("build", "--adopt", "a")


def test_a_text_cursor_with_offsets_and_an_edited_query(project):
    url = f"sqlite:///{project.root}/in.db"
    run_sql(url, "create table t as select 1 as id, '2024-01-01T10:00:00+05:00' as u, 'A' as token")
    source = """sources: {s: {from: 'sqlite:///in.db', query: "select * from t where token = '%s'", incremental: {cursor: u, unique_key: id}}}"""
    project.configure(source % "A").build()
    run_sql(url, "insert into t values (2, '2024-01-01T11:00:00+05:00', 'A'), (3, '2020-01-01T00:00:00+05:00', 'B')")
    assert step(project.build(), "s").rows == 2
    assert step(project.configure(source % "B").build(), "s").rows == 3


def test_appending_an_incremental_table_sends_each_row_once(project, url):
    project.configure(f"exports: [{{model: a, to: '{url}', mode: append}}]")
    incremental(feed(project, "(1, 1, 'a')", "(1, 1, 'a')"), "", where="").build()
    assert feed(project, "(1, 1, 'a')", "(2, 2, null)").build().totals["loaded"] == 2
    assert run_sql(url, "select id from a order by id") == [(1,), (1,), (1,), (2,)]
