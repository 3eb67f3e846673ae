"""A table remembers its shape from one day's files to the next."""

import json

import pytest
import yaml
from harness import step

from etl_sql.sql.quoting import literal

FIRST = "id,day,amount\n1,2024-01-01,1.5\n2,2024-01-02,20\n"
TYPES = {"id": "BIGINT", "day": "DATE", "amount": "DOUBLE"}


def landing(project, pattern="*.csv", **settings):
    return project.configure(yaml.safe_dump({"sources": {"s": {"from": f"landing/{pattern}", **settings}}}))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("row", "value"), [("3,2024-01-03,tbd", "'tbd'"), ("3,soon,4", "'soon'"), ("03,2024-01-03,4", "'03'")]
)
@pytest.mark.parametrize("is_seed", [True, False])
def test_a_number_or_a_date_does_not_turn_into_text(project, row, value, is_seed):
    name = "seeds/s.csv" if is_seed else "landing/a.csv"
    (project if is_seed else landing(project)).write({name: FIRST}).build()
    message = project.write({name: f"{FIRST}{row}\n4,2024-01-04,5\n"}).failure()
    assert f"{name}:4: {value} would turn" in message and "on_bad_row: reject" in message
    assert project.types("s") == TYPES


def test_the_value_can_be_accepted_or_its_row_rejected(project):
    landing(project).write({"landing/a.csv": FIRST}).build()
    project.write({"landing/b.csv": "id,day,amount\n3,2024-01-03,4\n4,2024-01-04,tbd\n5,2024-01-05,6\n"}).failure()
    result = landing(project, column_types={"amount": "double"}, on_bad_row="reject").build()
    assert (step(result, "s").rows, step(result, "s").rejected) == (4, 1)
    assert project.sql("select _file, _line, _text, _failed_rules from s__rejects") == [
        ("landing/b.csv", 3, "4,2024-01-04,tbd", "wrong_type:amount")
    ]
    landing(project, column_types={"amount": "text"}).build()
    assert project.sql("select amount from s") == [("1.5",), ("20",), ("4",), ("tbd",), ("6",)]


def test_a_refresh_starts_afresh(project):
    project.write({"seeds/s.csv": FIRST}).build()
    project.write({"seeds/s.csv": FIRST + "3,2024-01-03,tbd\n"}).failure()
    project.build(full_refresh=True)
    assert project.types("s")["amount"] == "VARCHAR"


def test_new_columns_and_wider_types_load(project):
    landing(project).write({"landing/a.csv": FIRST}).build()
    project.write({"landing/b.csv": "amount,id,day,note\n1,2.5,2024-01-03 08:00,x\n"}).build()
    assert project.types("s") == {"id": "DOUBLE", "day": "TIMESTAMP", "amount": "DOUBLE", "note": "VARCHAR"}


@pytest.mark.parametrize("name", ["0.csv", "a.csv", "b.csv"])
def test_a_file_that_lacks_a_column(project, name):
    landing(project).write({"landing/a.csv": FIRST}).build()
    message = project.write({f"landing/{name}": "id,day\n3,2024-01-03\n"}).failure()
    assert f"landing/{name}: This lacks 'amount'" in message
    landing(project, optional_columns=["amount"]).build()
    assert project.types("s") == TYPES and project.sql("select amount from s where id = 3") == [(None,)]


def test_a_renamed_column_gets_no_advice_that_splits_it(project):
    message = (
        landing(project).write({"landing/a.csv": FIRST, "landing/b.csv": FIRST.replace("amount", "sum")}).failure()
    )
    assert "It has 'sum' instead" in message and "project.yml:" not in message


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
@pytest.mark.parametrize(
    ("text", "words"),
    [("id;day;amount\n3;2024-01-03;4\n", "delimiter"), ('id,day,amount\n3,2024-01-03,"4,5"\n', "decimal mark")],
)
def test_another_delimiter_or_decimal_mark(project, name, text, words):
    landing(project).write({"landing/a.csv": FIRST}).build()
    message = project.write({f"landing/{name}": text}).failure()
    assert message.startswith(f"landing/{name}") and words in message


def test_two_decimal_marks_on_the_first_day(load):
    assert "another decimal mark" in load.refusal("id;n\n1;1.5\n", "id;n\n2;2,5\n")


def test_a_footer_setting_takes_no_row_from_a_file_without_a_footer(project):
    landing(project, skip_footer=1).write({"landing/a.csv": FIRST + "Total,,21.5\n"}).build()
    assert "Does it lack its footer" in project.write({"landing/b.csv": FIRST}).failure()


@pytest.mark.parametrize("text", ["id,day,amount\n", "id,day,amount\n3,,\n", "id,day,amount\n3,NA,-\n"])
def test_a_file_with_no_values_changes_no_type(project, text):
    project.write({"seeds/s.csv": FIRST}).build()
    project.write({"seeds/s.csv": text}).build()
    assert project.types("s") == TYPES
    assert "would turn" in project.write({"seeds/s.csv": "id,day,amount\n3,,x\n"}).failure()


FULL = {"id": 1, "n": 5, "tags": [7], "who": {"age": 30}}
EMPTY = {"id": 2, "n": None, "tags": [], "who": {}}
NESTED = {"id": "BIGINT", "n": "BIGINT", "tags": "BIGINT[]", "who": "STRUCT(age BIGINT)"}


@pytest.mark.parametrize("days", [[[FULL, EMPTY]], [[EMPTY, FULL]], [[FULL], [EMPTY]], [[EMPTY], [FULL]]])
@pytest.mark.parametrize("is_incremental", [False, True])
def test_empty_json_values_say_nothing_about_a_type(project, web, days, is_incremental):
    incremental = {"incremental": {"cursor": "at", "param": "since", "unique_key": "id"}} if is_incremental else {}
    project.configure(yaml.safe_dump({"sources": {"s": {"from": web.url("/rows"), **incremental}}}))
    for day, rows in enumerate(days):
        web.routes["/rows"] = lambda request, day=day, rows=rows: [{**row, "at": day} for row in rows]
        project.build()
    stored_as_json = {"who": "JSON"} if is_incremental and days[0] == [EMPTY] else {}
    assert project.types("s") == {**NESTED, "at": "BIGINT", **stored_as_json}
    wanted = {1: (1, 5, [7], 30), 2: (2, None, [], None)}
    kept = [row for rows in (days if is_incremental else days[-1:]) for row in rows]
    assert project.sql("select id, n, tags, who.age::int from s order by id") == sorted(
        wanted[row["id"]] for row in kept
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"n": "five"}, "'n'"),
        ({"who": {"age": "old"}}, "'who.age'"),
        ({"tags": "none"}, "'tags'"),
        ({"tags": [8, "x"]}, "'tags'"),
    ],
)
def test_json_does_not_turn_into_text(project, change, words):
    landing(project, "*.jsonl").write({"landing/a.jsonl": lines(FULL)}).build()
    message = project.write({"landing/b.jsonl": lines(FULL | change)}).failure()
    assert message.startswith("landing/b.jsonl:1:") and f"would turn the column {words}" in message


def test_folders_become_columns(project):
    landing(project, "**/*.parquet")
    rows = "from (values (1, 2023, 'A/B'), (2, 2024, null)) t(id, year, shop)"
    project.sql(
        f"copy ({rows}) to {literal(str(project.root / 'landing'))} (format parquet, partition_by (year, shop))"
    )
    project.build()
    assert project.sql("select id, year, shop from s order by id") == [(1, 2023, "A/B"), (2, 2024, None)]


def test_a_source_keeps_its_types_when_one_day_would_fit_narrower_ones(project):
    landing(project).write({"landing/a.csv": "version,size,at\n1.2.3,1.5,2024-01-01 08:00\n"}).build()
    result = project.write({"landing/a.csv": "version,size,at\n1.10,2,2024-01-02\n"}).build()
    assert project.types("s") == {"version": "VARCHAR", "size": "DOUBLE", "at": "TIMESTAMP"}
    assert project.sql("select version from s") == [("1.10",)] and "version: still text" in step(result, "s").message
    landing(project, null_values=["?"]).build()
    assert project.types("s")["at"] == "DATE"


def test_a_date_does_not_turn_into_a_number(project):
    project.write({"seeds/s.csv": "id,day\n1,2024-01-01\n"}).build()
    message = project.write({"seeds/s.csv": "id,day\n2,45293\n"}).failure()
    assert message.startswith("seeds/s.csv:2: '45293' would turn the column 'day' from DATE into BIGINT")


def test_the_remembered_decimal_mark_settles_a_number(project):
    landing(project).write({"landing/a.csv": "id;n\n1;1.234,5\n"}).build()
    assert project.write({"landing/a.csv": "id;n\n2;1.234\n"}).build().ok and project.sql("from s") == [(2, 1234)]


@pytest.mark.parametrize(
    ("settings", "first", "second"),
    [
        ({"skip_footer": 1}, "n,amount\na,1.5\nb,2.25\nAcme,3.75\n", "n,amount\nc,7\nd,9\n"),
        ({"skip_footer": 1}, "n,amount\na,1.5\nb,2.25\nTotal,3.75\n", "n,amount\nc,7\nd,\n"),
        ({"header": 2}, "n,city\nName,Town\na,Rome\n", "n,city\nc,Oslo\nd,Bern\n"),
    ],
)
def test_settings_skip_only_what_they_skipped_before(project, settings, first, second):
    landing(project, **settings).write({"landing/a.csv": first}).build()
    project.write({"landing/b.csv": first}).build()
    assert project.write({"landing/c.csv": second}).failure().startswith("landing/c.csv: What `header` or")


@pytest.mark.parametrize("text", ["{}", "null", "[]", '{"data": null, "count": 0}'])
def test_a_day_with_no_json_rows(project, text):
    landing(project, "*.json").write({"landing/a.json": '{"data": [{"a": 1}], "count": 1}'}).build()
    project.write({"landing/b.json": text}).build()
    assert project.sql("from s") == [(1,)]


def test_the_file_with_the_odd_json_value_is_named(project):
    landing(project, "*.jsonl").write({"landing/a.jsonl": lines({"n": 5})}).build()
    assert project.write({"landing/b.jsonl": lines({"n": ""})}).failure().startswith("landing/b.jsonl:1: ''")


@pytest.mark.parametrize("empty", [[], {}])
@pytest.mark.parametrize("is_one_file", [True, False])
def test_an_empty_list_or_object_fits_any_type(project, empty, is_one_file):
    full = {"n": 5, "day": "2024-01-31", "who": {"age": 30}, "tags": [7]}
    landing(project, "*.jsonl").write({"landing/a.jsonl": lines(full)}).build()
    types = project.types("s")
    rows = [full, dict.fromkeys(full, empty)] if is_one_file else [dict.fromkeys(full, empty)]
    project.write({"landing/a.jsonl": lines(*rows)}).build()
    assert project.types("s") == types
    assert project.sql("select count(n), count(day), count(who.age), count(tags[1]) from s") == [(len(rows) - 1,) * 4]


def test_a_column_that_started_as_empty_objects_keeps_each_object_as_it_came(project, web):
    incremental = {"cursor": "id", "param": "since", "unique_key": "id"}
    project.configure(yaml.safe_dump({"sources": {"s": {"from": web.url("/rows"), "incremental": incremental}}}))
    for rows in [{"id": 1, "v": {}}], [{"id": 2, "v": {"a": 1}}, {"id": 3, "v": {"b": 2}}], [{"id": 4, "v": {}}]:
        web.routes["/rows"] = lambda request, rows=rows: rows
        project.build()
    assert project.sql("select v from s order by id") == [("{}",), ('{"a":1}',), ('{"b":2}',), ("{}",)]
