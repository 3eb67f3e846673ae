"""Where no note says otherwise, the types and values here are those that dbt 1.11 gives on each engine."""

import csv
import io
import json
import random
import subprocess
import sys

import pytest
from harness import REPOSITORY, step
from servers import run_sql

import etl_sql
from etl_sql.builder import dbt_seeds
from etl_sql.connectors.files.dbt_seeds import large

SHORT_NAMES = {
    "varchar": "text",
    "double precision": "double",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}


class Seeds:
    """A project with the one seed `s`, on one engine."""

    def __init__(self, project):
        self.project = project
        self.url = project.url

    def by_engine(self, on_duckdb, on_postgres):
        return on_postgres if self.url else on_duckdb

    def write(self, content, **settings):
        self.project.configure(f"seeds: {json.dumps({f'+{key}': value for key, value in settings.items()})}")
        return self.project.write({"seeds/s.csv": content if isinstance(content, bytes) else content.encode()})

    def load(self, content, **settings):
        """Builds the seed, and returns its notes."""
        loaded = step(self.write(content, **settings).build(), "s")
        assert loaded.rows == len(self.rows())
        return loaded.message or ""

    def failure(self, content, **settings):
        return self.write(content, **settings).failure()

    def sql(self, select):
        return run_sql(self.url, select) if self.url else self.project.sql(select)

    def types(self):
        attributes = "pg_attribute where attrelid = 'main.s'::regclass and attnum > 0 order by attnum"
        select = self.by_engine("describe s", f"select attname, format_type(atttypid, atttypmod) from {attributes}")
        names = {row[0]: row[1].lower().replace("numeric", "decimal") for row in self.sql(select)}
        return {column: SHORT_NAMES.get(name, name) for column, name in names.items()}

    def rows(self):
        """The values as text, in the order of the file."""
        texts = []
        for name, kind in self.types().items():
            value = f"""timezone('UTC', "{name}")""" if kind == "timestamptz" else f'"{name}"'
            texts.append(f"cast({value} as text)")
        return self.sql(f"select {', '.join(texts)} from main.s")

    def columns(self):
        values = zip(*self.rows(), strict=True)
        return {name: (kind, *cells) for (name, kind), cells in zip(self.types().items(), values, strict=True)}


@pytest.fixture
def seeds(dbt_on_each):
    return Seeds(dbt_on_each)


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Sends a small file down each of the two ways through the reader."""
    if request.param == "large":
        take_for_large(monkeypatch)


def take_for_large(monkeypatch):
    monkeypatch.setattr(dbt_seeds, "_LARGE_BYTES", {"duckdb": 0, "postgres": 0})
    monkeypatch.setattr(large, "_SAMPLE_ROWS", 1)


def table(**columns):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def test_types_are_dbts(seeds, any_size):
    cases = {
        "whole": (["1", "27.0"], ("integer", "1", "27")),
        "written": ([" +5 ", "1.5e3"], ("integer", "5", "1500")),
        "fraction": (["2.50", ".5"], ("double", "2.5", "0.5")),
        "printed": (["0.30000000000000004", "0.10000000000000001"], ("double", "0.30000000000000004", "0.1")),
        "huge": (["1e30", "NULL"], ("double", "1e+30", None)),
        "empty": (["", "null"], ("integer", None, None)),
        "late": (["", "TRUE"], ("boolean", None, "true")),
        "flag": (["true", "False"], ("boolean", "true", "false")),
        "no_flag": (["true", "1"], ("text", "true", "1")),
        "yes": (["yes", "no"], ("text", "yes", "no")),
        "day": (["2024-02-29", " 2024-1-2"], ("date", "2024-02-29", "2024-01-02")),
        "spaced": (["2024-01-02 03:04:05", "2024-1-2 3:4:5"], ("timestamp", *["2024-01-02 03:04:05"] * 2)),
        "iso": (
            ["2024-01-02T03:04:05.5Z", "2024-01-02T03:04"],
            ("timestamp", "2024-01-02 03:04:05.5", "2024-01-02 03:04:00"),
        ),
        "fine": (["2024-01-02 03:04:05.5", ""], ("text", "2024-01-02 03:04:05.5", None)),
        "utc": (["2024-01-02 03:04:05 UTC", ""], ("text", "2024-01-02 03:04:05 UTC", None)),
        "mixed": (["2024-01-02", "2024-01-02T03:04"], ("text", "2024-01-02", "2024-01-02T03:04")),
        "code": (["007", "A7"], ("text", "007", "A7")),
        "words": ([" it's ", 'a "b",\nc\\'], ("text", " it's ", 'a "b",\nc\\')),
    }
    assert seeds.load(table(**{name: cells for name, (cells, _) in cases.items()})) == ""
    assert seeds.columns() == {name: expected for name, (_, expected) in cases.items()}


def test_an_impossible_date_makes_its_column_text(seeds, any_size):
    seeds.load("day\n2023-02-28\n2023-02-29\n")
    assert seeds.columns() == {"day": ("text", "2023-02-28", "2023-02-29")}


def test_nulls_and_line_breaks_differ_by_engine(seeds, any_size):
    seeds.load('n,t\n1,x\n2,""\n3,Null\n4, null \n5, \n6,"a\r\nb"\n,\n')
    rest = seeds.by_engine((" null ", " ", "a\r\nb"), (None, None, "a\nb"))
    assert seeds.columns()["t"] == ("text", "x", None, None, *rest, None)


def test_empty_lines_are_rows_on_postgres_or_with_one_column(seeds, any_size):
    notes = seeds.load("a,b\n1,x\n\n2,y\n")
    assert seeds.rows() == [("1", "x"), *seeds.by_engine([], [(None, None)]), ("2", "y")]
    assert ("The first is line 3" in notes) == seeds.by_engine(False, True)
    seeds.load("a\n1\n\n2\n")
    assert seeds.rows() == [("1",), (None,), ("2",)]


def test_values_that_dbt_would_damage_are_kept(seeds, any_size):
    cases = {
        "zip": (["10001", "02134"], "text", "dbt would make 2134 of '02134'"),
        "pair": (["1", "1,2"], "text", "'1,2'"),
        "period": (["1", "2024_01"], "text", "dbt would make 202401 of '2024_01'"),
        "phone": (["1", "+14155551234"], "text", "lose the +"),
        "money": (["$1", "€1"], "text", seeds.by_engine("'$1'", "tell $ from €")),
        "share": (["1", "5%"], "text", "%"),
        "person": (["Nan", "Inf"], "text", "no number"),
        "hash": (["1", "12e999"], "text", "every digit of '12e999'"),
        "big": (["1", "2147483648"], "bigint", "'2147483648' does not fit"),
        "bigger": (["1", "9223372036854775808"], "decimal(38,0)", "does not fit"),
        "nanos": (["2024-01-02T03:04:05", "2024-01-02T03:04:05.123456789"], "text", "to microseconds"),
    }
    notes = seeds.load(table(**{name: case[0] for name, case in cases.items()})).splitlines()
    assert seeds.columns() == {name: (kind, *cells) for name, (cells, kind, _) in cases.items()}
    for note, (name, (_, _, words)) in zip(notes, cases.items(), strict=True):
        assert note.startswith(f"Column '{name}' is ") and words in note


def test_digits_that_a_double_would_lose_make_a_decimal(seeds, any_size):
    assert "is DECIMAL(38,3)" in seeds.load("x\n1.5\n0.125\n123456789012345678.5\n")
    assert seeds.columns() == {"x": ("decimal(38,3)", "1.500", "0.125", "123456789012345678.500")}


def test_an_offset_is_not_dropped(seeds, any_size):
    notes = seeds.load("t\n2024-01-02T03:00:00+02:00\n2024-01-02T03:00:00-05:30\n")
    kind = seeds.by_engine("timestamptz", "timestamp")
    assert seeds.columns() == {"t": (kind, "2024-01-02 01:00:00", "2024-01-02 08:30:00")}
    assert ("would drop the offset" in notes) == seeds.by_engine(True, False)


def test_only_postgres_reads_through_signs_and_thousands_marks(seeds, any_size):
    notes = seeds.load(table(price=["$5", "-$1,000"], n=["1", "1,000"]))
    texts = {"price": ("text", "$5", "-$1,000"), "n": ("text", "1", "1,000")}
    numbers = {"price": ("integer", "5", "-1000"), "n": ("integer", "1", "1000")}
    assert seeds.columns() == seeds.by_engine(texts, numbers)
    assert seeds.by_engine("does not read '$5' as a number", "loses its $") in notes


def test_declared_types_are_in_the_engines_dialect(seeds, any_size):
    declared = {"f": "float", "zip": "integer not null", "list": "text[]", "doc": seeds.by_engine("json", "jsonb")}
    content = table(f=["0.5"], zip=["02134"], list=[seeds.by_engine("[a]", "{a}")], doc=["[1]"], Other=["1"])
    notes = seeds.load(content, column_types={**declared, "other": "text", "absent": "text"})
    assert notes == "As in dbt, 'other' in `column_types` does not apply to 'Other'."
    kinds = seeds.by_engine(["float", "integer", "varchar[]", "json"], ["double", "integer", "text[]", "jsonb"])
    assert list(seeds.types().values()) == [*kinds, "integer"]
    assert seeds.rows() == [("0.5", "2134", seeds.by_engine("[a]", "{a}"), "[1]", "1")]


def test_a_declared_type_rounds_and_says_how_often(seeds, any_size):
    content = table(
        price=["1.005", "2.500", "1.005", "1e-3"],
        single=["0.1", "1.5", "16777217", "1234567"],
        day=["2024-01-02", "2024-01-02 00:00:00", "2024-01-02 00:00:01", ""],
        at=["2024-01-02 03:00:00 UTC", "2024-01-02 03:00:00+02", "2024-01-02", ""],
    )
    notes = seeds.load(
        content, column_types={"price": "numeric(12,2)", "single": "real", "day": "date", "at": "timestamp"}
    )
    assert notes.splitlines() == [
        "Column 'price' is declared as numeric(12,2), which rounds 3 values, such as '1.005'.",
        "Column 'single' is declared as real, which rounds 1 value, such as '16777217'.",
        "Column 'day' is declared as date, which drops the time of 1 value, such as '2024-01-02 00:00:01'.",
        "Column 'at' is declared as timestamp, which rounds or drops the offset of 1 value, such as "
        "'2024-01-02 03:00:00+02'.",
    ]
    assert seeds.columns()["price"] == ("decimal(12,2)", "1.01", "2.50", "1.01", "0.00")


def test_each_engine_has_its_own_order_for_a_declared_date(seeds, any_size):
    notes = seeds.load("n,day\n1,01/02/2024\n", column_types={"day": "date"})
    assert seeds.rows() == [("1", seeds.by_engine("2024-02-01", "2024-01-02"))]
    assert ("is read as %d/%m/%Y" in notes) == seeds.by_engine(True, False)


def test_only_duckdb_guesses_at_quotes(seeds, any_size):
    seeds.load("n,t\n1,'a'\n2,''\n")
    assert seeds.columns()["t"] == ("text", *seeds.by_engine(("a", None), ("'a'", "''")))


def test_names(seeds, any_size):
    notes = seeds.load("\ufeffId;;Id; Full Name\n1;2;3;a,b\n", delimiter=";")
    assert list(seeds.types()) == ["Id", "b", "Id_2", " Full Name"] and seeds.rows() == [("1", "2", "3", "a,b")]
    assert "Column 2 has no name" in notes and "Column 3 repeats the name 'Id'" in notes
    seeds.load("Id, Name\n1,2\n", quote_columns=False, column_types={"Id": "text"})
    assert seeds.types() == seeds.by_engine({"Id": "text", "Name": "integer"}, {"id": "text", "name": "integer"})
    assert "s.csv:1: Columns 1 and 2 would both be named" in seeds.failure("a,A\n1,2\n", quote_columns=False)


def test_a_file_with_only_a_header(seeds, any_size):
    seeds.load("a,b\n", column_types={"b": "date"})
    assert seeds.types() == {"a": "integer", "b": "date"} and seeds.rows() == []


def test_a_short_row_is_filled_up_only_on_postgres(seeds, any_size):
    content = "a,b\n1,2\n3\n"
    if seeds.url:
        assert "on 1 line. The first is line 3." in seeds.load(content)
        assert seeds.rows() == [("1", "2"), ("3", None)]
    else:
        assert "s.csv:3: This row has 1 cell, and the header has 2." in seeds.failure(content)


def test_errors_name_the_line_and_leave_the_table_alone(seeds, any_size):
    seeds.load("a\n1\n")
    assert "seeds/s.csv:1: The first line is empty." in seeds.failure("")
    assert "s.csv:4: This row has 3 cells" in seeds.failure('a,b\n1,"x\ny"\n2,y,z\n')
    assert "s.csv:3: A quote is opened here" in seeds.failure('a,b\n0,w\n1,"x\n2,y\n')
    assert "s.csv:3: A quote is opened here" in seeds.failure('a,b\n0,w\n1,"x\n2,y\n3,"z\n')
    assert "s.csv:3: The byte 0xe9 is not UTF-8." in seeds.failure(b"a\nx\n\xe9\n")
    assert "must be one character" in seeds.failure("a\n2\n", delimiter="||")
    bad_value = seeds.failure('a,b\n"x\ny",1\nz,two\nz,3\n', column_types={"a": "text", "b": "integer"})
    assert "s.csv:4: Column 'b' is declared as integer, which cannot take 'two'" in bad_value
    repeated = seeds.failure("a\n1\n2\n1\n", column_types={"a": "integer primary key"})
    assert "s.csv:4: Column 'a' is declared as integer primary key, which cannot take '1'" in repeated
    assert "Column 'a' is declared as nonsense, which is refused" in seeds.failure(
        "a\n3\n", column_types={"a": "nonsense"}
    )
    if seeds.url:
        assert "s.csv:3: " in seeds.failure("a\nabc\nabcd\n", column_types={"a": "varchar(3)"})
        assert "s.csv:3: PostgreSQL cannot store" in seeds.failure("a\nx\ny\0\n")
    assert seeds.rows() == [("1",)]


def test_a_seed_with_a_key_can_be_built_again(seeds, any_size):
    for content in ("a\n1\n", "a\n2\n", "a\n3\n"):
        seeds.load(content, column_types={"a": "integer primary key"})
    assert seeds.rows() == [("3",)]


def test_no_work_table_outlasts_a_failure_and_the_next_build(seeds, any_size):
    seeds.failure("a\n1\nx\n", column_types={"a": "integer"})
    seeds.load("a\n1\n")
    assert seeds.sql("select table_name from information_schema.tables where table_schema = 'main'") == [("s",)]


def test_the_reader_of_other_files_is_not_imported():
    code = "import sys, etl_sql.builder.dbt_seeds; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True, text=True
    ).stdout.split()
    assert "etl_sql.builder.dbt_seeds" in modules and "etl_sql.connectors.files.load" not in modules


def test_check_knows_the_columns(dbt):
    seeds = Seeds(dbt)
    project = seeds.write("a,doc,n\n1,{},2\n", column_types={"doc": seeds.by_engine("json", "jsonb"), "n": "float"})
    assert etl_sql.check(project.models(m="select a + n as total, doc from s").root).ok
    assert not etl_sql.check(project.models(m="select missing from s").root).ok


def test_a_large_file_is_not_read_in_python(seeds, monkeypatch):
    monkeypatch.delattr(dbt_seeds.small, "read")
    lines = [f'{n}.0,"name, {n}",{n / 7},2024-01-02T03:04:05Z,{n}.005,{n}' for n in range(10_000)]
    content = "\n".join(["id,name,ratio,at,price,zip", *lines, ",null,,,,02134"])
    notes = seeds.load(content, column_types={"price": "numeric(12,2)"})
    assert list(seeds.types().values()) == ["integer", "text", "double", "timestamp", "decimal(12,2)", "text"]
    assert "rounds 10,000 values" in notes and "'02134'" in notes
    assert seeds.rows()[-1] == (None, None, None, None, None, "02134")


KINDS_OF_CELL = [
    ["1", "-20", "3.0", " 4", "1e3", "+5", "2147483648", "007", "1_000", "1e25"],
    ["0.5", "1.10", "7", "1e-7", "0.30000000000000004", "0.1234567890123456789", "NaN", "$1.50", "1,000.5"],
    ["true", "FALSE", " true", "tRue"],
    ["2024-01-02", "2024-1-2", " 2024-01-02", "0001-01-01"],
    ["2024-01-02 03:04:05", "2024-01-02  3:04:05"],
    ["2024-01-02T03:04:05", "2024-01-02T03:04:05.25Z", "2024-01-02T03", "2024-01-02T03:04:05+05:30"],
    ["", "", "null", "NULL", "nULL", " ", "\xa0", "x", "a\nb", 'q"q'],
]


@pytest.mark.parametrize("seed", range(3))
def test_the_size_of_a_file_changes_no_type_or_value(seeds, monkeypatch, seed):
    chance = random.Random(seed)
    for _ in range(4):
        kinds = [chance.choice(KINDS_OF_CELL) * 6 + KINDS_OF_CELL[-1] for _ in range(6)]
        content = table(**{f"c{at}": chance.choices(cells, k=3) for at, cells in enumerate(kinds)})
        seeds.load(content)
        expected = seeds.columns()
        with monkeypatch.context() as patch:
            take_for_large(patch)
            assert step(seeds.project.build(full_refresh=True), "s").status == "built"
        assert seeds.columns() == expected, content
