"""Every type, alone and nested, comes out of every format as it went in, or the export is refused."""

import csv
import json
import math
import zipfile
from decimal import Decimal

import duckdb
import openpyxl
import pytest
from openpyxl.utils.escape import unescape
from servers import run_sql

import etl_sql
from etl_sql.connectors.exports.write import write_file
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import EtlError
from etl_sql.core.formats import json_objects
from etl_sql.engines.duckdb.engine import scratch

WIDE = "123456789012345678901234567890123"
LONG = '{"n": 1234567890123456789.12, "tiny": 1e-400, "price": 1.10}'
# Each type, the text of a value, and that value's JSON if it is not the same text as a string.
VALUES = [
    ("boolean", "true", "true"),
    ("ubigint", "18446744073709551615", "18446744073709551615"),
    ("hugeint", WIDE, WIDE),
    ("uhugeint", WIDE, WIDE),
    ("bignum", WIDE * 2, WIDE * 2),
    ("decimal(38,2)", "12345678901234567890.10", "12345678901234567890.10"),
    ("decimal(2,2)", "-.12", "-0.12"),
    ("float", "0.1", "0.1"),
    ("double", "0.30000000000000004", "0.30000000000000004"),
    ("double", "5e-324", "5e-324"),
    ("double", "-inf", '"-Infinity"'),
    ("date", "0044-03-15 (BC)", None),
    ("timestamp", "infinity", None),
    ("timestamp_s", "2024-01-31 01:02:03", None),
    ("timestamp_ns", "2024-01-31 01:02:03.123456789", None),
    ("timestamptz", "2024-01-31 01:02:03.123456+00", None),
    ("time_ns", "01:02:03.123456789", None),
    ("timetz", "01:02:03.123456+00", None),
    ("interval", "1 month 2 days 25:00:03.004", None),
    ("blob", r"\x00\xFFa", None),
    ("bit", "0101", None),
    ("uuid", "00112233-4455-6677-8899-aabbccddeeff", None),
    ("enum('a', 'b HUGEINT')", "b HUGEINT", None),
    ("varchar", 'a\x01\x02, NaN ]\n"é"', None),
    ("json", LONG, LONG),
    ("json", '[NaN,\n-inf, "NaN,]",]', '["NaN", "-inf", "NaN,]"]'),
]
# Each way to nest a value, in SQL and in JSON. The double sends a struct the way of those that may hold NaN.
SHAPES = [
    ("@", "@"),
    ("[@, null]", "[@, null]"),
    ("[[@], [], null]", "[[@], [], null]"),
    ("array_value(@)", "[@]"),
    ("{'a HUGEINT''s': @, 'd': 'nan'::double}", """{"a HUGEINT's": @, "d": "NaN"}"""),
    ("map {'k': [{'v': @}]}", '{"k": [{"v": @}]}'),
]
NOT_FOR_PARQUET = [
    ("interval", "00:00:01.000123"),
    ("interval", "-00:00:01"),
    ("interval", "-1 day"),
    ("interval", "-1 month"),
    ("interval", "2000:00:00"),
    ("timetz", "01:02:03+02:30"),
    ("hugeint", "170141183460469231731687303715884105727"),
    ("uhugeint", "340282366920938463463374607431768211455"),
]


@pytest.fixture(scope="module")
def engine():
    with scratch() as opened:
        yield opened


def typed(type_name, text):
    return f"'{text}'::{type_name}"


def in_every_shape(value):
    return "select " + ", ".join(f"{sql.replace('@', value)} as c{at}" for at, (sql, _) in enumerate(SHAPES))


def exactly(text):
    return json.loads(text, parse_float=Decimal, parse_constant=pytest.fail)


def written(engine, select, path, **settings):
    assert write_file(engine, select, FileDestination(path, "t", **settings)) >= 1
    return path


@pytest.mark.parametrize(("type_name", "text", "as_json"), VALUES)
def test_json_has_every_digit(engine, tmp_path, type_name, text, as_json):
    select = in_every_shape(typed(type_name, text))
    row = {f"c{at}": exactly(form.replace("@", as_json or json.dumps(text))) for at, (_, form) in enumerate(SHAPES)}
    (line,) = written(engine, select, tmp_path / "a.jsonl").read_text().splitlines()
    assert exactly(line) == row
    assert exactly(written(engine, select, tmp_path / "a.json").read_text()) == [row]
    by_key = written(engine, f"select 'k' as k, * from ({select})", tmp_path / "b.json", key="k")
    assert exactly(by_key.read_text()) == {"k": row}
    nested = {name: value for name, value in row.items() if name != "c0"}
    (shown,) = json_objects(engine.rows(f"select * exclude c0 from ({select})", None))
    assert exactly(shown) == nested
    _, cells = openpyxl.load_workbook(written(engine, select, tmp_path / "a.xlsx")).active.values
    assert list(cells[1:]) == list(next(engine.rows(f"select * exclude c0 from ({select})", None).values))
    if type_name == "json":
        assert cells[0] == text


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.duckdb"])
@pytest.mark.parametrize(("type_name", "text", "_"), VALUES)
def test_a_file_reads_back_the_same(engine, tmp_path, name, type_name, text, _):
    select = in_every_shape(typed(type_name, text))
    path = written(engine, select, tmp_path / name)
    if name == "a.parquet":  # It has lists, and no arrays of a fixed size.
        select = select.replace("array_value(", "list_value(")
    expected = engine.execute(f"select columns(*)::varchar from ({select})")
    if name == "a.csv":
        with path.open(newline="") as file:
            assert list(map(tuple, csv.reader(file)))[1:] == expected
    else:
        assert engine.execute(f"select columns(*)::varchar from '{path}'") == expected


def test_types_that_only_a_view_can_have(engine, tmp_path):
    select = f"""select (1, '{LONG}'::json) as t, union_value(j := '{LONG}'::json)::union(n int, j json) as u,
        [12345678901234567890.12::variant] as v"""
    assert exactly(written(engine, select, tmp_path / "a.jsonl").read_text()) == exactly(
        f'{{"t": [1, {LONG}], "u": {{"j": {LONG}}}, "v": [12345678901234567890.12]}}'
    )


@pytest.mark.parametrize("shape", [*(sql for sql, _ in SHAPES), "map {@: 1}", "union_value(a := @)", "(1, @)"])
@pytest.mark.parametrize(("type_name", "text"), NOT_FOR_PARQUET)
def test_parquet_refuses_what_it_would_change(engine, tmp_path, shape, type_name, text):
    with pytest.raises(EtlError, match="Cast it to text") as refusal:
        written(engine, f"select 1 as n, {shape.replace('@', typed(type_name, text))} as took", tmp_path / "a.parquet")
    assert refusal.value.cause.startswith(f"Column 'took' has '{text}', ")
    assert not list(tmp_path.iterdir())


def test_a_wide_integer_as_the_key_of_a_map(engine, tmp_path):
    path = written(engine, f"select map {{{WIDE}::hugeint: 1}} as m", tmp_path / "a.parquet")
    assert engine.execute(f"from '{path}'") == [({int(WIDE): 1},)]


def test_an_object_by_key_drops_no_repeated_key(engine, tmp_path):
    with pytest.raises(EtlError, match="the key 'a' twice"):
        written(engine, """select 1 as k, '{"b": 0, "a": 1, "a": 2}'::json as v""", tmp_path / "a.json", key="k")


def test_xlsx_keeps_empty_text_apart_from_null(engine, tmp_path):
    sheet = openpyxl.load_workbook(
        written(engine, "select '' as a, null::text as b, 1 as c", tmp_path / "a.xlsx")
    ).active
    assert list(sheet.values)[1] == ("", None, 1)


def test_xlsx_has_dates_and_times_in_their_formats_and_markup_as_text(engine, tmp_path):
    select = """select date '1900-03-01' as "<a>", timestamp '2024-02-29 13:14:15.123' as b, ' </t>&amp; ' as c, true"""
    header, cells = openpyxl.load_workbook(written(engine, select, tmp_path / "a.xlsx")).active.rows
    assert header[0].value == "<a>"
    assert [(str(cell.value), cell.number_format) for cell in cells] == [
        ("1900-03-01 00:00:00", "yyyy-mm-dd"),
        ("2024-02-29 13:14:15.123000", "yyyy-mm-dd h:mm:ss"),
        (" </t>&amp; ", "General"),
        ("True", "General"),
    ]


def test_xlsx_names_its_sheet_after_the_table(engine, tmp_path):
    write_file(engine, "select 1", FileDestination(tmp_path / "a.xlsx", "sheet"))
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").sheetnames == ["sheet"]


def test_xlsx_keeps_text_that_an_escape_after_it_would_complete(engine, tmp_path):
    sheet = openpyxl.load_workbook(written(engine, "select '_x0041' || chr(1)", tmp_path / "a.xlsx")).active
    assert unescape(sheet["A2"].value) == "_x0041\x01"


def test_xlsx_has_nothing_that_libreoffice_would_take_for_a_short_escape(engine, tmp_path):
    path = written(engine, "select ' img_x2_xA_<y> '", tmp_path / "a.xlsx")
    assert openpyxl.load_workbook(path).active["A2"].value == " img_x2_xA_<y> "
    with zipfile.ZipFile(path) as archive:
        assert b"_x" not in archive.read("xl/worksheets/sheet1.xml")


def test_xlsx_has_as_text_the_numbers_that_a_spreadsheet_lacks(engine, tmp_path):
    select = f"select 5e-324 as a, '1{'0' * 400}'::bignum as b, 1e300 as c"
    sheet = openpyxl.load_workbook(written(engine, select, tmp_path / "a.xlsx")).active
    assert list(sheet.values)[1] == ("5e-324", f"1{'0' * 400}", 1e300)
    with pytest.raises(EtlError, match=r"Column 'note' has '😀😀.*32,767 characters"):
        written(engine, "select repeat('😀', 20000) as note", tmp_path / "a.xlsx")


def test_show_and_its_function_keep_long_numbers(project):
    project.models(a=f"select '{LONG}'::json as j, [12345678901234567890.12] as l, pi() as f").build()
    assert LONG in project.cli("show", "a", "--format", "json").stdout
    assert LONG.replace('"', '""') in project.cli("show", "a", "--format", "csv").stdout
    numbers = {"n": Decimal("1234567890123456789.12"), "tiny": Decimal("1e-400"), "price": 1.1}
    assert etl_sql.show("a", project.root) == [{"j": numbers, "l": [Decimal("12345678901234567890.12")], "f": math.pi}]


@pytest.mark.parametrize("kind", ["sqlite", "postgres_url", "mysql_url"])
def test_a_database_gets_the_long_numbers_inside_a_struct(project, request, kind):
    to = f"sqlite:///{project.root / 'out.db'}" if kind == "sqlite" else request.getfixturevalue(kind)
    project.configure(f"exports: {json.dumps([{'model': 'a', 'to': to}])}")
    project.models(a="select {'j': '[1234567890123456789.12]'::json} as s").build()
    ((text,),) = run_sql(to, "select s::text from a" if kind == "postgres_url" else "select s from a")
    assert exactly(text) == {"j": [Decimal("1234567890123456789.12")]}


FORMULAS = [
    "=1+1",
    " \t=A1",
    "＝1+1",
    "@SUM(1+1)",
    "+sum(A1:A9)",
    '-2+hyperlink("http://a", "b")',
    '+HYPERLINK ("http://a")',
    "-2+3+cmd|' /C calc'!A0",
    "+Sheet1!A1",
    "-A1*2",
    "+1+1",
]
PLAIN = [
    "+44 20 7946 0958",
    "+44(0)20 7946 0958",
    "+1 (555) 123-4567",
    "+1-555-123-4567",
    "-5",
    "-1.5e+10",
    "-",
    "=",
    "@name",
    "@ab12",
    "@NASA (official) hello!",
    "@ann thanks for the file(s)",
    "- milk (2 litres)",
    "a=SUM(1)",
]


def cells_of(engine, path, texts, **settings):
    select = "select unnest([{}]) as note".format(", ".join("'" + text.replace("'", "''") + "'" for text in texts))
    with written(engine, select, path, **settings).open(newline="") as file:
        return [cell for (cell,) in csv.reader(file)][1:]


@pytest.mark.parametrize("text", FORMULAS)
def test_csv_stops_at_a_formula(engine, tmp_path, text):
    with pytest.raises(EtlError, match="formulas: escape") as refusal:
        cells_of(engine, tmp_path / "a.csv", [*PLAIN, text])
    assert f"Column 'note' has '{text}'" in refusal.value.cause


def test_formulas_are_kept_or_escaped_and_other_text_is_left_alone(engine, tmp_path):
    path = tmp_path / "a.csv"
    assert cells_of(engine, path, PLAIN) == PLAIN
    assert cells_of(engine, path, PLAIN + FORMULAS, formulas="keep") == PLAIN + FORMULAS
    assert cells_of(engine, path, PLAIN + FORMULAS, formulas="escape") == PLAIN + [f"'{text}" for text in FORMULAS]


def test_a_formula_in_a_name_or_an_enum_and_a_change_of_the_setting(project):
    project.models(a="""select 1 as "=A1", '=2'::enum('=2') as e""")
    outcome = project.configure("exports: [{model: a, to: a.tsv}]").cli("build")
    assert outcome.exit_code == 1 and "A column is named '=A1'" in outcome.stdout
    for setting, text in [("escape", "'=A1\te\n1\t'=2\n"), ("keep", "=A1\te\n1\t=2\n")]:
        project.configure(f"exports: [{{model: a, to: a.tsv, formulas: {setting}}}]").build()
        assert (project.root / "a.tsv").read_text() == text


@pytest.mark.parametrize("to", ["a.xlsx", "a.json", "a.parquet", "a.duckdb", "sqlite:///a.db"])
def test_formulas_is_only_for_csv(project, to):
    project.configure(f"exports: [{{model: a, to: '{to}', formulas: keep}}]").models(a="select 1")
    assert "'formulas' does not apply" in project.error()


def zoned_nanoseconds(project, moment):
    (project.root / "seeds").mkdir(exist_ok=True)
    rows = f"select t, [{{'t': t}}] as inside from (select '{moment}'::timestamptz_ns as t)"
    with duckdb.connect() as connection:
        connection.execute(f"copy ({rows}) to ?", [str(project.root / "seeds/s.parquet")])
    return project


def stored_types(path):
    with duckdb.connect(path, read_only=True) as connection:
        return str(connection.execute("select data_type from duckdb_columns() where not internal").fetchall())


def test_zoned_nanoseconds_get_a_type_that_duckdb_1_5_opens(project):
    zoned_nanoseconds(project, "2024-01-31 01:02:03.123456+02")
    project.configure("exports: [{model: m, to: m.duckdb}]").models(m="select t::timestamptz_ns as t from s").build()
    assert "TIMESTAMPTZ_NS" not in stored_types(project.database) + stored_types(project.root / "m.duckdb")
    moment = "2024-01-30 23:02:03.123456+00"
    assert etl_sql.show("s", project.root) == [{"t": moment, "inside": [{"t": moment}]}]
    assert {step.status for step in project.build().steps} == {"unchanged"}


def test_zoned_nanoseconds_are_never_rounded(project):
    message = zoned_nanoseconds(project, "2024-01-31 01:02:03.123456789+02").failure()
    assert "Column 't' has '2024-01-30 23:02:03.123456789+00'" in message and "timestamp_ns" in message
    assert "TIMESTAMPTZ_NS" not in stored_types(project.database)
    project.configure("seeds: {s: {column_types: {t: text, inside: text}}}")
    project.models(m="select t::timestamptz_ns::timestamp_ns as t from s").build()
    assert etl_sql.show("m", project.root) == [{"t": "2024-01-30 23:02:03.123456789"}]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("from 'seeds/s.parquet'", "Column 't' holds TIMESTAMPTZ_NS"),
        ("select t::timestamp_ns at time zone 'UTC' as z from s", "Column 'z' holds"),
        ("select strptime('1 +01', '%n %z') as z", "Column 'z' holds"),
        ("select t::timestamptz_ns::date as d from s", "models/v.sql:1"),
        ("select fine(t)::date as d from s", "macros/fine.sql"),
    ],
)
def test_a_view_cannot_store_zoned_nanoseconds(project, sql, words):
    zoned_nanoseconds(project, "2024-01-31").configure("models: {v: {materialized: view}}")
    project.write({"macros/fine.sql": "create macro fine(t) as t::timestamptz_ns"})
    assert words in project.models(v=sql).failure()
    project.models(v="select t::timestamptz as t, 'timestamptz_ns' as was from 'seeds/s.parquet'").build()
