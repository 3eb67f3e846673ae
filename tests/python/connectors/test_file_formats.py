import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pytest
from harness import step

import etl_sql

ROWS = '{"id": 1, "zip": "02134", "n": "7", "day": "2024-01-31"}', '{"id": 2, "late": true, "day": null}'


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("data.json", "\ufeff[\r\n{}, {}\r\n]", {}),
        ("data.jsonl", "{}\r\n\r\n{}", {}),
        ("data.jsonl", "{}\r{}\r", {}),
        ("data.json", "{}\n{}\n", {}),
        ("data.json", '{{"count": 2, "records": [{}, {}], "errors": []}}', {}),
        ("data.json", '{{"data": [{}, {}]}}', {}),
        ("data.json", '{{"a": {{"b": [{}, {}]}}}}', {"records": "a.b"}),
        ("data.JSONL.gz", "{}\n{}\n", {}),
    ],
)
def test_json_layouts(load, name, text, settings):
    content = text.format(*ROWS).encode()
    table = load(gzip.compress(content) if name.endswith("gz") else content, name=name, **settings)
    assert table.types == {"id": "BIGINT", "zip": "VARCHAR", "n": "VARCHAR", "day": "DATE", "late": "BOOLEAN"}
    assert table.rows == [("1", "02134", "7", "2024-01-31", None), ("2", None, None, None, "true")]


@pytest.mark.parametrize(
    ("values", "type_name", "last"),
    [
        (["1", "2.5"], "DOUBLE", "2.5"),
        (["1", "123456789012345678901234"], "DECIMAL(38,0)", "123456789012345678901234"),
        (["1.5", "0.12345678901234567891"], "DECIMAL(38,20)", "0.12345678901234567891"),
        (["1.5", "0.30000000000000004"], "DOUBLE", "0.30000000000000004"),
        (['"a"', '"x \\" 0.12345678901234567891"'], "VARCHAR", 'x " 0.12345678901234567891'),
        (["1", '"NA"'], "VARCHAR", "NA"),
        (['"2024-01-31"', '""'], "DATE", None),
        (['"a"', '" b "'], "VARCHAR", " b "),
        (["1", '{"a": 1}'], "VARCHAR", '{"a":1}'),
        (['{"a": 1}', '{"b": ["x"]}'], "STRUCT(a BIGINT, b VARCHAR[])", "{'a': NULL, 'b': [x]}"),
        (["[1]", "[18446744073709551615]"], "DECIMAL(38,0)[]", "[18446744073709551615]"),
        (["[1]", "[123456789012345678901234]"], "VARCHAR[]", "[123456789012345678901234]"),
        (["[1.5]", "[0.12345678901234567891]"], "VARCHAR[]", "[0.12345678901234567891]"),
        (["[1]", '[1, "a"]'], "JSON[]", """[1, '"a"']"""),
    ],
)
def test_json_values_keep_every_digit_however_late(load, values, type_name, last):
    text = "".join(f'{{"v": {value}}}\n' for value in [values[0]] * 400 + values[1:])
    found_type, found = load(text, name="data.jsonl").column()
    assert found_type == type_name and found[-1] in (last, last and last.replace("'", ""))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"a": 1},\n{"a": }]', "data.json:2:7: This is not valid JSON"),
        ('[{"a": 1},\n{"a": 2}', "ends too early"),
        ('{"data": [{"a": 1}', "ends too early"),
        ('[{"a": 1}, 2]', "Row 2 is not a JSON object"),
        ('[{"a": 1, "a": 2}]', "same key twice"),
        ('[{"a" : 1, "a": 2}]', "same key twice"),
        ('[{"a": 1, "a": 2, "b": {}}]', "same key twice"),
        (r'[{"a": 1, "a": 2, "b\u0022:": 3}]', "same key twice"),
        ('{"a": [{"x": 1}], "b": [{"x": 2}]}', "records: a"),
        ("[]", "columns are not known"),
        ('{"a": [1, 2], "b": [3, 4]}', "may be a table's columns"),
        ("", "is empty"),
        ('[{"a": ' + "[" * 150 + "]" * 150 + "}]", "more than 100 deep"),
        ('[{"a": ' + "[" * 200_000 + "]" * 200_000 + "}]", "more than 100 deep"),
    ],
    ids=range(14),
)
def test_json_that_cannot_be_loaded(load, text, words):
    assert words in load.refusal(text, name="data.json")


def test_json_with_declared_types(load):
    assert load('[{"a": "1.50", "A": 2}]', name="data.json", column_types={"a": "decimal(4,2)"}).rows == [("1.50", "2")]
    assert "'2.5'" in load.refusal('[{"a": 2.5}]', name="data.json", column_types={"a": "int"})
    assert load("[]", name="data.json", column_types={"a": "int"})[:2] == ({"a": "INTEGER"}, [])


def parquet(load, select):
    path = str(load.folder.parent / "made.parquet")
    load.engine.execute(f"copy ({select}) to '{path}'")
    with open(path, "rb") as file:
        return file.read()


def test_parquet_keeps_its_types(load):
    first = parquet(load, "select 1::int as id, '007' as code, 1.50 as amount, [1] as list")
    table = load(
        first,
        parquet(load, "select 'NA' as code, 2::bigint as id"),
        name="data.parquet",
        optional_columns=["amount", "list"],
    )
    assert table.types == {"id": "BIGINT", "code": "VARCHAR", "amount": "DECIMAL(3,2)", "list": "INTEGER[]"}
    assert table.rows == [("1", "007", "1.50", "[1]"), ("2", "NA", None, None)]
    assert load(first, name="data.parquet", column_types={"amount": "double"}).rows[0][2] == "1.5"
    assert "'1.50'" in load.refusal(first, name="data.parquet", column_types={"amount": "int"})
    assert "VARCHAR here and INTEGER" in load.refusal(first, parquet(load, "select 'x' as id"), name="data.parquet")
    assert "data.parquet: Cannot load" in load.refusal(first[:-9], name="data.parquet")


def workbook(load, *rows, change=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(load.folder / "data.xlsx")


def test_xlsx(load):
    def change(book):
        book.active["B5"].number_format = "00000"
        book.create_sheet("Other").append(["x"])

    day = datetime.datetime(2024, 1, 31)
    rows = [1, "02134", 1.234, day, "a\nb"], [2, 501, "#N/A", day]
    workbook(load, ["Report"], [], ["id", "zip", "amount", "day", "note"], *rows, change=change)
    table = load(None, name="data.xlsx")
    assert table.rows == [("1", "02134", "1.234", "2024-01-31", "a\nb"), ("2", "00501", None, "2024-01-31", None)]
    assert table.types["day"] == "DATE" and "skipped 'Other'" in table.notes
    assert load(None, name="data.xlsx", sheet="Other").types == {"x": "VARCHAR"}
    assert "Did you mean 'Other'?" in load.refusal(None, name="data.xlsx", sheet="Othr")


def test_xlsx_text_with_a_tab_leaves_the_other_columns_their_types(load):
    workbook(load, ["note", "code", "amount"], ["a\tb", "12", 1], ["\t\tc", "13", 2])
    table = load(None, name="data.xlsx")
    assert table.types == {"note": "VARCHAR", "code": "VARCHAR", "amount": "BIGINT"}
    assert [row[1:] for row in table.rows] == [("12", "1"), ("13", "2")]


def test_xlsx_with_a_cover_sheet_and_a_margin(load):
    workbook(
        load, [], [None, "a", "b"], [None, 1, 2], change=lambda book: book.create_sheet("Read me", 0).append(["Hello"])
    )
    assert load(None, name="data.xlsx")[:2] == ({"a": "BIGINT", "b": "BIGINT"}, [("1", "2")])


def test_xlsx_that_cannot_be_loaded(load):
    workbook(load, ["a", "b"], [1, "=A2*2"])
    assert "B2 has no stored result" in load.refusal(None, name="data.xlsx")
    workbook(load, ["a", "b"], ["x", 1], ["Total", 1])
    assert "totals row" in load.refusal(None, name="data.xlsx")
    assert "not a sound xlsx" in load.refusal("a,b\n", name="data.xlsx")


def test_a_file_that_stops_leaves_the_previous_table(project):
    project.write({"seeds/a.csv": "id,day\n1,13/01/2024\n"}).build()
    outcome = project.write({"seeds/a.csv": "id,day\n2,12/01/2024\n"}).cli("seed")
    assert outcome.exit_code == 1 and 'date_format: "%d/%m/%Y"' in outcome.stdout
    assert project.sql("select id from a") == [(1,)]


def test_bad_lines_are_published_with_their_table(project):
    project.configure("seeds: {a: {on_bad_row: reject}}").write({"seeds/a.csv": "id,name\n1,x\n2\n"})
    result = project.models(lines="select _line, _text, id from a__rejects").build()
    assert (step(result, "a").rows, step(result, "a").rejected) == (1, 1)
    assert project.sql("from lines") == [(3, "2", None)] and step(project.build(), "a").rejected == 1
    project.configure("seeds: {a: {on_bad_row: pad}}").models(lines="select 1").build()
    assert set(project.published()) == {"a", "lines"}


def test_an_unknown_file_in_seeds_is_reported(project):
    message = project.write({"seeds/a.xls": "", "seeds/README.txt": "", "seeds/.DS_Store": ""}).error()
    assert "seeds/a.xls" in message and "README" not in message


def test_add(project, tmp_path):
    (file := tmp_path / "My People.CSV").write_text("zip;n\n02134;1\n")
    outcome = project.cli("add", str(file))
    assert outcome.exit_code == 0 and "zip     VARCHAR" in outcome.stdout and not project.database.exists()
    assert etl_sql.add(file, project.root).columns == {"zip": "VARCHAR", "n": "BIGINT"}
    file.write_text("other\n1\n")
    assert "is not replaced" in project.error("add", str(file))
    (file := tmp_path / "days.csv").write_text("a,day\nx,01/02/2024\n")
    outcome = project.cli("add", str(file), "--json")
    assert outcome.exit_code == 1 and "date_format" in json.loads(outcome.stdout)["steps"][0]["message"]


def test_xlsx_codes_and_durations_are_as_the_sheet_shows_them(load, tmp_path):
    book = openpyxl.Workbook()
    for row in [["zip", "took"], [21341234, datetime.timedelta(hours=30)], [100011234, datetime.timedelta(minutes=5)]]:
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = r"00000\-0000"
    book.save(tmp_path / "saved.xlsx")
    table = load((tmp_path / "saved.xlsx").read_bytes(), name="data.xlsx")
    assert table.rows == [("02134-1234", "30:00:00"), ("10001-1234", "00:05:00")]


PEOPLE = [("1", "Ann"), ("2", "Bob")]


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in members.items():
            archive.writestr(name.replace("_", "."), text)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("data.txt", "id\tname\n1\tAnn\n2\tBob\n", {}),
        ("data.dat", "id;name\n1;Ann\n2;Bob\n", {}),
        ("data.psv", "id|name\n1|Ann\n2|Bob\n", {}),
        ("data.tab", "id\tname\n1\tAnn\n2\tBob\n", {}),
        ("data.out", "id,name\n1,Ann\n2,Bob\n", {"format": "csv"}),
        ("data.txt", '{"id": 1, "name": "Ann"}\n{"id": 2, "name": "Bob"}\n', {"format": "jsonl"}),
        ("data.txt", " id  name\n  1  Ann\n  2\tBob \n", {"delimiter": "whitespace"}),
        ("data.json", '[["id", "name"], [1, "Ann"], [2, "Bob"]]', {}),
        ("data.zip", zipped(a_csv="id,name\n1,Ann\n", b_csv="name,id\nBob,2\n", README_txt="Hello"), {}),
    ],
    ids=range(9),
)
def test_more_names_and_forms(load, name, content, settings):
    assert load(content, name=name, **settings)[:2] == ({"id": "BIGINT", "name": "VARCHAR"}, PEOPLE)


@pytest.mark.parametrize(
    "content",
    [
        '[{"id": 1, "name": "Ann"},\n{"id": 2, "name": "Bob"}]',
        gzip.compress(b"id,name\n1,Ann\n2,Bob\n"),
        zipped(a_csv="id,name\n1,Ann\n2,Bob\n"),
        "id   name\n1    Ann\n2    Bob\n",
    ],
    ids=range(4),
)
def test_what_is_not_the_csv_that_its_name_says(load, content):
    assert load(content, **load.advice(load.refusal(content))).rows == PEOPLE


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("data.csv", "<!DOCTYPE html>\n<p>Please log in</p>\n", "a web page"),
        ("data.zip", zipped(a_csv="id\n1\n", b_json="[]"), "not one table"),
        ("data.zip", zipped(README_md="Hello"), "no data file"),
        ("data.zip", zipped(a_csv="id\n1\n")[:-30], "cannot be unpacked"),
        ("data.json", '[["id", "name"], [1]]', "row 2"),
    ],
    ids=range(5),
)
def test_files_that_hold_no_one_table(load, name, content, words):
    assert words in load.refusal(content, name=name)


def test_values_that_spaces_have_shifted(load):
    text = "id  city      n    m\n1   Rome      5    6\n2   Oslo      7    8\n3   New York       9\n"
    assert load.refusal(text, delimiter="whitespace").startswith("data.csv:4: The values here are not under")


def test_a_setting_that_the_format_lacks_is_named(load):
    assert "json has no use for `skip_rows`" in load('[{"a": 1}]', name="data.json", skip_rows=1).notes


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("5::bigint", "0.5::double", ["5.0", "0.5"]),
        ("1.5::decimal(9,1)", "2.25::decimal(12,2)", ["1.50", "2.25"]),
        ("date '2024-01-01'", "timestamp '2024-01-01 08:00'", ["2024-01-01 00:00:00", "2024-01-01 08:00:00"]),
        ("9007199254740993", "0.5::double", None),
        ("1::decimal(38,0)", "0.5::decimal(9,2)", None),
    ],
)
def test_parquet_files_get_a_wider_type_only_if_it_holds_every_value(load, first, second, values):
    files = [parquet(load, f"select {value} as a") for value in (first, second)]
    if values:
        assert load(*files, name="data.parquet").column()[1] == values
    else:
        assert "Column 'a' is" in load.refusal(*files, name="data.parquet")


def test_an_object_with_an_id_and_a_list_may_be_a_row(load):
    assert "not clear where its rows are" in load.refusal('{"id": 5, "items": [{"a": 1}]}', name="data.json")


def test_other_ways_to_separate_columns(load):
    assert load("id\x01name\n1\x01Ann\n2\x01Bob\n", name="data.dat").rows == PEOPLE
    assert "spaces between them" in load.refusal("name     age  city\nAnn      30   New York\nBob Li   40   Rome\n")


def test_json_numbers_among_text_stay_as_they_were_written(load):
    text = '[{"v": "x"}, {"v": 1.10}, {"v": 1e3}, {"v": {"a": 1.5}}]'
    assert load(text, name="data.json").column()[1] == ["x", "1.10", "1e3", '{"a":1.5}']
    assert load('[{"v": 1.10}]', name="data.json", column_types={"v": "text"}).rows == [("1.10",)]


def test_a_message_in_place_of_a_file_is_no_header(load):
    assert "may not be a header" in load.refusal("Invalid API key\n")
    assert load("Full name\n", header=True).types == {"Full name": "VARCHAR"}
