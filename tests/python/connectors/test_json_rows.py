"""Where the rows are in a JSON document. Each case is read as a file and as a reply."""

import json

import pytest
from web import fetched_rows, in_turn, refusal

from etl_sql.core.http_source import Paging

ROWS = [{"id": 1}, {"id": 2}]
TABLE = [["NAME", "POP"], ["Ohio", "11"], ["Utah", None]]
NAMED = [("Ohio", "11"), ("Utah", None)]


@pytest.fixture(params=["file", "reply"])
def source(request, project, web):
    """Gives a function that makes a project whose source `s` is a document."""

    def make(document, records=None):
        text = document if isinstance(document, str) else json.dumps(document, indent=1)
        web.routes["/s.json"] = in_turn(text)
        location = "s.json" if request.param == "file" else web.url("/s.json")
        settings = {"from": location, "records": records} if records else {"from": location}
        return project.write({"s.json": text}).configure(f"sources: {{s: {json.dumps(settings)}}}")

    return make


@pytest.mark.parametrize(
    ("document", "records"),
    [
        (ROWS, "."),
        ({"data": ROWS, "errors": [], "tags": ["a"]}, None),
        ({"data": ROWS, "included": [{"id": 9}]}, None),
        ({"records": ROWS, "data": [{"id": 9}]}, None),
        ({"type": "FeatureCollection", "bbox": [1, 2, 3, 4], "features": ROWS}, None),
        ([{"page": 1, "pages": 1, "total": 2}, ROWS], None),
        ([{"page": 1}, ROWS], "1"),
        ({"sets": [{"rows": []}, {"rows": ROWS}]}, "sets.-1.rows"),
        ({"a": {"x": 1}, "a.b": {"c": ROWS}}, "a.b.c"),
        ({"columns": ["id"], "data": [[1], [2]]}, None),
    ],
)
def test_where_the_rows_are(source, document, records):
    project = source(document, records)
    project.build()
    assert project.sql("select id from s") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("document", "records"),
    [
        (TABLE, None),
        ({"values": TABLE}, "values"),
        ({"columns": TABLE[0], "rows": TABLE[1:]}, None),
        ({"fields": [{"name": "NAME"}, {"name": "POP"}], "rows": TABLE}, None),
    ],
)
def test_arrays_under_a_header(source, document, records):
    project = source(document, records)
    project.build()
    assert list(project.types("s")) == ["NAME", "POP"] and project.sql("from s") == NAMED


@pytest.mark.parametrize("text", ['[["n", "x"], [%s, NaN]]', '{"data": [{"n": %s, "x": NaN}], "took": -Infinity}'])
def test_values_are_kept_as_they_were_written(source, text):
    project = source(text % "0.12345678901234567890123")
    project.build()
    assert project.sql("select n::text, lower(x::text) from s") == [("0.12345678901234567890123", "nan")]


@pytest.mark.parametrize(
    ("document", "records", "words"),
    [
        ([["a", "a"], [1, 2]], None, "not a header of distinct texts"),
        ([["a", 1], ["b", 2]], None, "not a header of distinct texts"),
        (TABLE[1:], None, "may be data and not a header"),
        ([["a", "b"], [1, 2], [3]], None, "row 3 is not one of 2 values"),
        ([["a"], {"a": 1}], None, "row 2 is not one of 1 value"),
        ({"columns": [1, 2], "data": TABLE}, None, "'columns' does not give their names"),
        ({"data": ROWS, "archived": ROWS}, None, "not clear where its rows are"),
        ({"data": [], "users": ROWS}, None, "users"),
        ('{"data": [{"id": 1}], "d\\u0061ta": [{"id": 2}]}', None, "'data' is there twice"),
        ('{"a": {"b": [{"id": 1}], "b": []}}', "a.b", "'b' is there twice"),
        ('{"data": [{"id": "\\ud800"}]}', None, "half of a character"),
        ([{"data": ROWS}], "data", "Remove `records`"),
        ({"data": ROWS}, "items", "has no 'items'"),
        ({"data": ROWS}, "data.2", "has no 'data.2'"),
    ],
)
def test_documents_whose_rows_cannot_be_told(source, document, records, words):
    assert words in source(document, records).failure()


@pytest.mark.parametrize("name", ["data.json", "data.jsonl"])
def test_records_is_not_ignored_for_a_series_of_objects(load, name):
    text = '{"data": [{"id": 1}]}\n{"data": [{"id": 2}]}\n'
    assert "Remove `records`" in load.refusal(text, name=name, records="data")


@pytest.mark.parametrize("text", ['{"data": []}', '[["id"]]'])
def test_a_file_with_no_rows(load, text):
    assert load(text, name="data.json", column_types={"id": "int"})[:2] == ({"id": "INTEGER"}, [])


def test_a_saved_page_loads(load):
    page = {"data": ROWS, "has_more": True, "total": 9, "next": "/r?page=2"}
    assert load(json.dumps(page), name="data.json").rows == [("1",), ("2",)]


def test_every_page_of_arrays_needs_the_header(web):
    paging = Paging("page", param="p")
    web.routes["/r"] = in_turn([["a"], ["x"]], [["a"], ["y"]], [["a"]])
    assert fetched_rows(web.url("/r"), paging=paging) == [{"a": "x"}, {"a": "y"}]
    web.routes["/r"] = in_turn([["a"], ["x"]], [["y"], ["z"]], [])
    assert "does not start with the header" in refusal(web.url("/r"), paging=paging)
