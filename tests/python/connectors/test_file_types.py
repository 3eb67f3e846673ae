"""A type is chosen only if every value in the whole file survives it."""

import pytest

TZ = "TIMESTAMP WITH TIME ZONE"
# The cells, the type, and the values if they are spelled otherwise.
COLUMNS = [
    ("1|-2|0", "BIGINT", None),
    ("1|-0|−3", "BIGINT", "1|0|-3"),
    ("10001|02134", "VARCHAR", None),
    ("4420|+4420", "VARCHAR", None),
    ("1|0x1F", "VARCHAR", None),
    ("1|1_000", "VARCHAR", None),
    ("1|12E3", "VARCHAR", None),
    ("1|9223372036854775807", "BIGINT", None),
    ("1|12345678901234567890", "DECIMAL(38,0)", None),
    ("1|" + "9" * 39, "VARCHAR", None),
    ("1|2.5|-.18", "DOUBLE", "1.0|2.5|-0.18"),
    ("1.5|59.56042372775033", "DOUBLE", None),
    ("1.5|9007199254740993", "DECIMAL(38,1)", "1.5|9007199254740993.0"),
    ("1|0.1234567890123456789", "DECIMAL(38,19)", "1.0000000000000000000|0.1234567890123456789"),
    ("1|1e3|2.5E-2|1e-300", "DOUBLE", "1.0|1000.0|0.025|1e-300"),
    ("1|1e999", "VARCHAR", None),
    ("1.5|NaN|-Inf", "DOUBLE", "1.5|nan|-inf"),
    ("Nan|Inf", "VARCHAR", None),
    ("1|NA|n/a|null|-|#N/A", "BIGINT", "1|·|·|·|·|·"),
    ("ZA|NA|-|null", "VARCHAR", None),
    ("NA|NA", "VARCHAR", None),
    ("7| 8 |\u00a09", "BIGINT", "7|8|9"),
    ("7|1,234,567", "BIGINT", "7|1234567"),
    ("7|1,234.5", "DOUBLE", "7.0|1234.5"),
    ("7|1,23,456", "BIGINT", "7|123456"),
    ("7|28,801|3,5", "DOUBLE", "7.0|28.801|3.5"),
    ("7|0,125", "DOUBLE", "7.0|0.125"),
    ("7|1.234,5|1.000", "DOUBLE", "7.0|1234.5|1000.0"),
    ("7|1\u202f234,5", "DOUBLE", "7.0|1234.5"),
    ("7|1'234.5", "DOUBLE", "7.0|1234.5"),
    ("7|1.234", "DOUBLE", "7.0|1.234"),
    ("1.5|1,5", "VARCHAR", None),
    ("192.168.100.200|10.100.200.100", "VARCHAR", None),
    ("601 234 567|602 345 678", "VARCHAR", None),
    ("3.13.12|3.11.10", "VARCHAR", None),
    ("true|FALSE", "BOOLEAN", "true|false"),
    ("T|F", "VARCHAR", None),
    ("08:30:00|23:59:59.5", "TIME", None),
    ("2024-01-31|NA", "DATE", "2024-01-31|·"),
    ("2024-01-31|2024-02-30", "VARCHAR", None),
    ("2024-01-31|2024-02-01T08:30", "TIMESTAMP", "2024-01-31 00:00:00|2024-02-01 08:30:00"),
    ("2024-01-31 00:00:00|2024-01-31 00:00:00.123456789", "TIMESTAMP_NS", None),
    ("2024-01-31T01:00:00Z|2024-01-31 01:00:00 +0100", TZ, "2024-01-31 01:00:00+00|2024-01-31 00:00:00+00"),
    ("2024-01-31 01:00:00|2024-01-31T01:00:00Z", "VARCHAR", None),
    ("01/02/2024|13/02/2024", "DATE", "2024-02-01|2024-02-13"),
    ("1/2/2024|2/13/2024", "DATE", "2024-01-02|2024-02-13"),
    ("01/01/2024|02/02/2024", "DATE", "2024-01-01|2024-02-02"),
    ("13/01/2024|01/13/2024", "VARCHAR", None),
    ("01.02.24|31.12.99", "DATE", "2024-02-01|1999-12-31"),
    ("12/1/10 8:26|12/13/10", "TIMESTAMP", "2010-12-01 08:26:00|2010-12-13 00:00:00"),
    ("1/13/2024 12:05 AM|1/2/2024 1:05:09 pm", "TIMESTAMP", "2024-01-13 00:05:00|2024-01-02 13:05:09"),
    ("2024/1/5|2024/12/31", "DATE", "2024-01-05|2024-12-31"),
    ("5 Jan 2024|6 JUNE 2024", "DATE", "2024-01-05|2024-06-06"),
    ("May 5, 2024|September 6, 2024", "DATE", "2024-05-05|2024-09-06"),
    ("05-Jan-24|06-Feb-99", "DATE", "2024-01-05|1999-02-06"),
    ("Monday, January 15, 2024|Friday, May 3, 2024", "DATE", "2024-01-15|2024-05-03"),
    ("Mon, 15 Jan 2024 08:00|Fri, 3 May 2024", "TIMESTAMP", "2024-01-15 08:00:00|2024-05-03 00:00:00"),
    ("2024. 1. 31.|2024. 02. 01.", "DATE", "2024-01-31|2024-02-01"),
    ("Jan 15 2024 10:30PM|Jan  5 2024  9:30AM", "TIMESTAMP", "2024-01-15 22:30:00|2024-01-05 09:30:00"),
    ("1/15/2024  1:30:00 PM|1/16/2024 1:30\u202fAM", "TIMESTAMP", "2024-01-15 13:30:00|2024-01-16 01:30:00"),
]


def table_of(cells):
    return "value\tother\n" + "".join(f"{cell}\tx{at}\n" for at, cell in enumerate(cells))


def expected(cells, values):
    return [None if value == "·" else value for value in (values or cells).split("|")]


@pytest.mark.parametrize(("cells", "type_name", "values"), COLUMNS)
def test_a_column(load, cells, type_name, values):
    assert load(table_of(cells.split("|"))).column() == (type_name, expected(cells, values))


@pytest.mark.parametrize(("cells", "type_name", "values"), COLUMNS)
def test_a_value_far_past_the_sample_is_read_as_it_would_be_on_row_two(load, monkeypatch, cells, type_name, values):
    monkeypatch.setattr("etl_sql.connectors.files.csv.scan._ALWAYS_TIDIED_BYTES", 0)
    first, *rest = cells.split("|")
    found_type, found = load(table_of([first] * 400 + rest)).column()
    assert (found_type, found[399:]) == (type_name, expected(cells, values))


def test_row_100_000(load):
    rows = [f"{n},{n},{n},2024-01-31,a\n" for n in range(1, 100_000)] + ['7,2.5,007,2024-01-31 08:00,"b,c"\n']
    table = load("id,amount,code,day,name\n" + "".join(rows))
    assert list(table.types.values()) == ["BIGINT", "DOUBLE", "VARCHAR", "TIMESTAMP", "VARCHAR"]
    assert table.rows[-1] == ("7", "2.5", "007", "2024-01-31 08:00:00", "b,c")
    assert table.notes == "code is text, because of '007' on line 100001"


@pytest.mark.usefixtures("either_size")
class TestEitherSize:
    def test_empty_cells(self, load):
        table = load('n,text,nothing\n1,"",\n"",,\n2,  ,\n3,a,\n')
        assert table.rows == [("1", "", None), (None, None, None), ("2", None, None), ("3", "a", None)]
        assert load("n,text\n1,\n,a\n").rows == [("1", None), (None, "a")]

    def test_missing_marks_are_counted(self, load):
        assert "3 missing-value marks as NULL: 2 in a, 1 in b" in load("a,b,c\n1,2,NA\nNA,-,x\nnull,3,y\n").notes

    def test_null_values_apply_to_every_column(self, load):
        table = load("a,b\n1,x\n-999,***\n***,y\n", null_values=["***", -999])
        assert table.rows == [("1", "x"), (None, None), (None, "y")] and "3 missing" in table.notes

    def test_an_odd_cell_is_named(self, load):
        notes = load("name,units\na,1\nClosed,2\nc,Closed\nd,4\n").notes
        assert notes.startswith("units is text, because of 'Closed' on line 4") and 'null_values: ["Closed"]' in notes

    def test_the_odd_cell_is_one_of_the_few(self, load):
        assert "'15/01/24' on line 3" in load("a,b\nx,15/01/2024\ny,15/01/24\nz,16/01/2024\n").notes
        assert "'no' on line 42" in load("a,b\n" + "x,0\nx,1\n" * 20 + "x,no\nx,yes\nx,maybe\n").notes

    @pytest.mark.parametrize(("good", "mark"), [("1", "#DIV/0!"), ("2024-01-31", "0000-00-00")])
    def test_a_mark_with_digits_is_offered_as_null(self, load, good, mark):
        assert f'null_values: ["{mark}"]' in load(f"a,b\nx,{good}\ny,{mark}\nz,{good}\n").notes

    def test_trim_false_keeps_spaces(self, load):
        assert load("a,b\n x ,\n y,z\n", trim=False).rows == [(" x ", None), (" y", "z")]

    def test_a_rare_comma_among_whole_numbers_is_not_taken_for_a_fraction(self, load):
        text = "a,b\n" + "x,2\n" * 20 + 'y,"2,4"\n'
        assert load(text).rows[-1] == ("y", "2,4") and load(text, decimal=",").rows[-1] == ("y", "2.4")


@pytest.mark.parametrize(
    ("text", "words", "settled"),
    [
        ("a,b\nx,01/02/2024\ny,03/04/2024\n", "day-first or month-first", "2024-02-01"),
        ("a,b\nx,1/2/2024 8:26\ny,3/4/2024\n", "day-first or month-first", "2024-02-01 08:26:00"),
        ("a,b\n01.02.2024,03/04/2024\n", "day-first or month-first", "2024-04-03"),
        ("a,b\nx,24-01-15\n", "day-first or year-first", "2015-01-24"),
        ("a,b\nx,9/24/55\n", "1900s", "9/24/55"),
        ('a,b\nx,"1,234"\ny,7\n', "thousands", "1234"),
        ("a;b\nx;1.234\ny;7\n", "thousands", "1234"),
        ("a;b\nx;5,125\ny;7\n", "thousands", "5.125"),
        ("a\tb\n1,5\t1.234\n", "thousands", "1234"),
    ],
)
def test_what_could_be_read_two_ways_is_refused_with_the_setting_that_settles_it(load, text, words, settled):
    message = load.refusal(text)
    assert message.startswith("data.csv:2:") and words in message
    assert load(text, **load.advice(message)).rows[0][1] == settled


def test_dates_that_agree_in_the_sample_and_differ_later_are_refused(load):
    assert "data.csv:402:" in load.refusal("a,b\n" + "x,01/01/2024\n" * 400 + "y,01/02/2024\n")


@pytest.mark.parametrize(
    ("settings", "cell", "value"),
    [
        ({"date_format": "%m/%d/%Y"}, "01/02/2024", "2024-01-02"),
        ({"date_format": {"B": "%m/%d/%y %H:%M"}}, "1/2/55 8:26", "2055-01-02 08:26:00"),
        ({"date_format": "%Y%m%d"}, "20240102", "2024-01-02"),
        ({"date_format": "%Y-%d-%m"}, "2024-01-02", "2024-02-01"),
        ({"date_format": "%y/%m/%d"}, "24/01/02", "2024-01-02"),
        ({"decimal": ","}, "1,234", "1.234"),
        ({"decimal": ","}, "1.234", "1234"),
        ({"thousands": ","}, "1,234", "1234"),
        ({"column_types": {"b": "text"}}, "1.50", "1.50"),
        ({"column_types": {"b": "int"}}, "007", "7"),
        ({"column_types": {"b": "int"}}, "3.0", "3"),
        ({"column_types": {"b": "decimal(10,3)"}}, "1,234.50", "1234.500"),
        ({"column_types": {"b": "double"}}, "0.10000000000000001", "0.1"),
        ({"column_types": {"b": "date"}}, "2024-01-02 00:00:00", "2024-01-02"),
        ({"column_types": {"b": "date"}}, "NA", None),
        ({"column_types": {"b": "boolean"}}, "yes", "true"),
    ],
)
def test_settings(load, settings, cell, value):
    assert load(f"a\tb\nx\t{cell}\n", **settings).rows == [("x", value)]


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("type_name", "good", "bad"),
    [
        ("integer", "1", "2.5"),
        ("integer", "1", "15e-1"),
        ("integer", "1", "3000000000"),
        ("integer", "1", "many"),
        ("decimal(10,2)", "1.25", "1.255"),
        ("decimal(4,2)", "1.25", "125"),
        ("double", "1.5", "1e999"),
        ("float", "1.5", "1e39"),
        ("date", "2024-01-02", "2024-01-02 08:00"),
        ("date", "2024-01-02", "2024-02-30"),
        ("timestamp", "2024-01-02 08:00", "2024-01-02 08:00:00+01"),
        ("timestamp", "2024-01-02 08:00", "2024-01-02 08:00:00.123456789"),
        ("boolean", "true", "perhaps"),
    ],
)
def test_a_value_that_does_not_fit_its_declared_type_is_never_rounded(load, type_name, good, bad):
    message = load.refusal(f"a,b\nx,{good}\ny,{bad}\nz,{good}\n", column_types={"b": type_name})
    assert message.startswith(f"data.csv:3: '{bad}' in column 'b' does not fit")


def test_settings_that_match_nothing(load):
    assert "Did you mean 'amount'?" in load.refusal("id,amount\n1,2\n", column_types={"amont": "int"})
    assert "is not a type" in load.refusal("id,amount\n1,2\n", column_types={"amount": "integr"})
    assert "No column has dates like" in load.refusal("id,day\n1,2024-01-02\n", date_format="%d/%m/%Y")
    assert "'31/13/2024'" in load.refusal("a,b\n1,01/02/2024\n2,02/02/2024\n3,31/13/2024\n", date_format="%d/%m/%Y")


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("cells", "settings", "type_name", "values"),
    [
        (["+50.00", "12.5"], {}, "DOUBLE", ["50.0", "12.5"]),
        (["+50", "7", "-3"], {}, "BIGINT", ["50", "7", "-3"]),
        (["+442079460958", "+15551234567"], {}, "VARCHAR", ["+442079460958", "+15551234567"]),
        (["１２", "－３．５", "4"], {}, "DOUBLE", ["12.0", "-3.5", "4.0"]),
        (["０１２", "３４"], {}, "VARCHAR", ["０１２", "３４"]),
        (["0.1", "16777217"], {"column_types": {"v": "float"}}, "FLOAT", ["0.1", "16777216.0"]),
        (["9007199254740993"], {"column_types": {"v": "double"}}, "DOUBLE", ["9007199254740992.0"]),
        (["2024-01-31T08:00:00Z"], {"column_types": {"v": "timestamp"}}, "TIMESTAMP", ["2024-01-31 08:00:00"]),
    ],
)
def test_signs_wide_digits_and_declared_types(load, cells, settings, type_name, values):
    text = "id,v\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells))
    assert load(text, **settings).column(1) == (type_name, values)


@pytest.mark.parametrize(("other", "value"), [("12.5", "1934"), ("1,234,567", "1934"), ("12,5", "1.934")])
def test_another_column_settles_a_comma(load, other, value):
    assert load(f"name\ta\tb\nx\t1,934\t{other}\n").rows[0][1] == value


@pytest.mark.parametrize("rows", ["1.200|12,5 %\n3.125|7,5 %\n", "1.200|a\n950|b\n"])
def test_a_point_that_may_mark_thousands_stops_the_load(load, rows):
    assert "could be a fraction or have a thousands mark" in load.refusal(f"amount|share\n{rows}")


def test_lists_of_numbers_beside_decimal_points_stay_text(load):
    assert load('choices,price\n"1,2",3.5\n"3,4",4.5\n').column() == ("VARCHAR", ["1,2", "3,4"])


def test_a_very_wide_file_keeps_its_types(load):
    row = ",".join(["7", "1.5", " x ", "2024-01-02"] * 400)
    table = load(",".join(f"c{at}" for at in range(1600)) + f"\n{row}\n{row}\n")
    assert table.rows == [("7", "1.5", "x", "2024-01-02") * 400] * 2
