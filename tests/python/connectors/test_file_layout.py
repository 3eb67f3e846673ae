"""A file as people save it loads like the clean one, or says why not."""

import gzip
import re

import pytest

pytestmark = pytest.mark.usefixtures("either_size")

CLEAN = "id,name,amount\n1,Zoë,1.5\n2,Bob,20\n3,Cy,4.25\n"
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr, no final one": CLEAN.replace("\n", "\r").rstrip(),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("20\n", "20\r"),
    "no final line end": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "title": "Sales report\n" + CLEAN,
    "title with a comma, over semicolons": "Sales, by name\n\n" + CLEAN.replace(",", ";"),
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "comments": "# made by hand, on Monday, at noon\n# id,name\n" + CLEAN,
    "export details": "Exported by,Ann\nDate,2024-01-31\n" + CLEAN,
    "padded export details": "Report,,\nExported by,Ann,\nRows,3,\n\n" + CLEAN,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "bare separators": CLEAN.replace("2,", ",,\n2,", 1) + ",,\n , ,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator on the header": HEADER + ",\n" + BODY,
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces before quotes": CLEAN.replace("Bob", '   "Bob" '),
    "bom twice": "\ufeff\ufeff" + CLEAN,
    "title with as many commas as the header": "Sales, by name, 2024\n\n" + CLEAN,
    "details wider than the table": "Report,Sales,From,2024-01-01,To,2024-01-31\n\n" + CLEAN,
    "details as wide as the table": "Account,123,EUR\n,,\n" + CLEAN,
    "many details over semicolons": "key: value\n" * 200 + CLEAN.replace(",", ";"),
    "sqlcmd's dashes": HEADER + "\n--,----,--\n" + BODY,
    "psql's dashes": (HEADER + "\n---+------+---\n" + BODY).replace(",", " | "),
    "header again, quoted": CLEAN.replace("2,", '"id","name","amount"\n2,', 1),
    "header again": CLEAN.replace("2,", HEADER + "\n2,", 1),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_it_loads_like_the_clean_file(load, text):
    assert load(text)[:2] == load(CLEAN)[:2]


def test_the_clean_file(load):
    types = {"id": "BIGINT", "name": "VARCHAR", "amount": "DOUBLE"}
    assert load(CLEAN) == (types, [("1", "Zoë", "1.5"), ("2", "Bob", "20.0"), ("3", "Cy", "4.25")], "", [])
    assert load(gzip.compress(CLEAN.encode()), name="DATA.CSV.GZ") == load(CLEAN)


def test_the_step_says_what_it_skipped(load):
    notes = load("Sales report\n" + CLEAN + ",,\n\n").notes
    assert "skipped 1 line above the header, starting 'Sales report'" in notes and "2 blank lines" in notes


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (",a,A,a_2\n1,2,3,4\n", ["column1", "a", "A_3", "a_2"], [("1", "2", "3", "4")]),
        (",city\nAnn,Rome\nBob,Oslo\n", ["column1", "city"], [("Ann", "Rome"), ("Bob", "Oslo")]),
        ("a,b,\n1,2,\n3,4,note\n", ["a", "b", "column3"], [("1", "2", None), ("3", "4", "note")]),
        ("a,b\n", ["a", "b"], []),
        ("a;b", ["a", "b"], []),
        ("#id,b\n1,2\n", ["#id", "b"], [("1", "2")]),
        (
            '"a\nb",c\r\n"x\r\n\r\ny","5"" pipe"\r\nz,5" pipe\r\n',
            ["a\nb", "c"],
            [("x\r\n\r\ny", '5" pipe'), ("z", '5" pipe')],
        ),
        ("my tags\na;b\nc\nd;e;f\n", ["my tags"], [("a;b",), ("c",), ("d;e;f",)]),
        ("amount\n1,5\n2\n\n3,25\n", ["amount"], [("1.5",), ("2.0",), ("3.25",)]),
        ("name\nLee, Ann\nKay, Bob\n", ["name"], [("Lee, Ann",), ("Kay, Bob",)]),
        ("Our people\nname,city\nAnn,Rome\n", ["name", "city"], [("Ann", "Rome")]),
        ("By,Ann\nOn,2024-01-31\n\nname,score\nBob,3\n", ["name", "score"], [("Bob", "3")]),
        ("name,score\nAnn,2\n\nBob,3\n", ["name", "score"], [("Ann", "2"), ("Bob", "3")]),
        ("country,2015,2016\nPeru,7,8\n", ["country", "2015", "2016"], [("Peru", "7", "8")]),
        ("a,b,c\n1,2,3\n4,,\n", ["a", "b", "c"], [("1", "2", "3"), ("4", None, None)]),
        ("name,n\nAnn,1\nBob,2\nCy,3\n", ["name", "n"], [("Ann", "1"), ("Bob", "2"), ("Cy", "3")]),
        (
            "name,,\nAnn,,\nBob,,ask\nCy,,\n",
            ["name", "column2", "column3"],
            [("Ann", None, None), ("Bob", None, "ask"), ("Cy", None, None)],
        ),
        ("# of units\nfew\nmany\n", ["# of units"], [("few",), ("many",)]),
        ("Our ids\n\nid\n1\n2\n", ["id"], [("1",), ("2",)]),
        ("Exported,2024-01-31\nname,n\nAnn,1\n", ["name", "n"], [("Ann", "1")]),
        ("name,2024-01\nAnn,due\nBob,3\n", ["name", "2024-01"], [("Ann", "due"), ("Bob", "3")]),
        ("id,name,a;b\n1,Ann,x;y\n", ["id", "name", "a;b"], [("1", "Ann", "x;y")]),
        ("a,b\n++,--\n-,+\n", ["a", "b"], [("++", "--"), ("-", "+")]),
        ("name,n\r\r\nAnn,1\r\r\nBob,2\r\r\nCy,\r\r\n", ["name", "n"], [("Ann", "1"), ("Bob", "2"), ("Cy", None)]),
        ("a,n\nw,100\nx,200\ny,300\nz,600\n", ["a", "n"], [("w", "100"), ("x", "200"), ("y", "300"), ("z", "600")]),
        ("film,n\nUp,1\nTotal Recall,2\n", ["film", "n"], [("Up", "1"), ("Total Recall", "2")]),
    ],
)
def test_other_shapes(load, text, names, rows):
    table = load(text)
    assert (list(table.types), table.rows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (CLEAN + "Total,,25.75\n", 5, "totals row"),
        (CLEAN + ",,25.75\n", 5, "totals row"),
        (CLEAN + ",Grand total:,99\n\nSource: the till\n\n", 5, "totals row"),
        (CLEAN + "Generated on Monday,,\n", 5, "footer"),
        (CLEAN + "(3 rows affected)", 5, "footer"),
        (CLEAN + "4,Total,25.75\n", 5, "totals row"),
        (CLEAN + ",Gesamtergebnis,1\n", 5, "totals row"),
        (CLEAN + "9,England,25.75\n", 5, "totals row"),
        (CLEAN + "Total,,25.75\nAverage,,8.58\n", 5, "totals row"),
        (CLEAN + "\nSource: the till, Rome, 2024\n", 6, "footer"),
        (CLEAN + '\n"Notes:\nsome are estimates",,\n', 6, "footer"),
        (CLEAN + "TRAILER,3,\n", 5, "footer"),
        ("2024,Rome,1\n" + CLEAN, 1, "looks like data"),
        (HEADER + "\n,,EUR\n" + BODY, 2, "units"),
        (HEADER + "\nnumber,text,kg\n" + BODY, 2, "units"),
        (CLEAN + "4,Di\n", 5, "2 fields, and the header has 3"),
        (CLEAN + "4,Di,1,2\n", 5, "4 fields, and the header has 3"),
        (CLEAN + "4,Di,5,\n", 5, "4 fields, and the header has 3"),
        (CLEAN.replace("Cy", '"Cy"') + '4,"",5,\n', 5, "4 fields, and the header has 3"),
        (CLEAN + '4,"Di,5\n', 5, "not closed"),
        (CLEAN.replace("3,Cy", '4,"Di,5\n3,"Cy"'), 4, "not closed"),
        ('"id" "name" "amount"\n' + BODY.replace(",", " "), 1, "spaces between them"),
    ],
)
def test_it_stops_and_the_printed_settings_give_the_clean_rows(load, content, line, words):
    message = load.refusal(content)
    assert message.startswith(f"data.csv:{line}: ") and words in message
    assert load(content, **load.advice(message))[:2] == load(CLEAN)[:2]


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "Ann,Rome\nBob,Rome\n",
        "ann@example.org\nbob@example.org\n",
        "Ann,2015\nBob,300\n",
        "A001,Rome\nA002,Oslo\n",
    ],
)
def test_a_first_row_that_is_data(load, text):
    message = load.refusal(text)
    assert "looks like data" in message
    assert len(load(text, **load.advice(message)).rows) == text.count("\n")
    assert len(load(text, header=True).rows) == text.count("\n") - 1


def test_a_header_of_two_rows_joins_its_names(load):
    text = ",Men,,Women,\ntown,young,old,young,old\nOslo,1,2,3,4\n"
    table = load(text, **load.advice(load.refusal(text)))
    assert list(table.types) == ["town", "Men young", "Men old", "Women young", "Women old"]


def test_a_title_or_one_column(load):
    text = "Our people\nname;city\nAnn;Rome\n"
    assert load(text, **load.advice(load.refusal(text))).rows == [("Ann", "Rome")]
    assert len(load(text, delimiter="none").rows) == 2


def test_a_header_with_too_few_names_is_not_taken_for_a_title(load):
    assert "3 fields, and the header has 2" in load.refusal('"a","b"\n"1",5,6\n"2",7,8\n')
    assert "3 fields, and the header has 2" in load.refusal("a,b\nx,y,z\nq,r,s\n")


def test_the_advice_for_unnamed_row_names_keeps_the_rows(load):
    text = '"a","b"\n"1",5,6\n"2",7,8\n'
    assert load(text, **load.advice(load.refusal(text))).rows == [("1", "5", "6"), ("2", "7", "8")]


def test_a_row_count_under_one_column(load):
    text = "name\nAnn\nBob\n(2 rows)\n"
    assert load(text, **load.advice(load.refusal(text))).rows == [("Ann",), ("Bob",)]


def test_bad_rows_are_set_aside_or_padded(load):
    text = 'a,b\n1,"x\ny"\n2\n3,x,y\n4,z\n'
    table = load(text, on_bad_row="reject")
    assert table.rows == [("1", "x\ny"), ("4", "z")]
    assert table.bad_rows == [(4, "2", "too_few_fields"), (5, "3,x,y", "too_many_fields")]
    assert "data.csv:5:" in load.refusal(text, on_bad_row="pad")
    table = load("a,b\n1,x\n2\n3,y,\n", on_bad_row="pad")
    assert table.rows == [("1", "x"), ("2", None), ("3", "y")] and "padded 1 short row" in table.notes


@pytest.mark.parametrize(("encoding", "name"), [("utf-16", "Zoë"), ("utf-16-le", "Zoe"), ("cp932", "元日")])
def test_encodings_are_never_guessed(load, encoding, name):
    content = CLEAN.replace("Zoë", name).encode(encoding)
    message = load.refusal(content)
    assert "not UTF-8" in message and "`encoding`" in message and not re.search("cp\\d|utf-16|latin", message)
    assert load(content, encoding=encoding).rows[0][1] == name


def test_faults_past_the_first_rows(load):
    long = ("id,name\n" + "1,abcdefghijklmnopqrstuvwxyz\n" * 20_000).encode()
    assert "data.csv:20002: This is not UTF-8" in load.refusal(long + b"2,\xe9\n3,a\n")
    assert "data.csv:20002: This row has 3" in load.refusal(long + b"2,a,\n3,a\n")
    assert "data.csv:20002: This looks like a totals" in load.refusal(long + b"Total,20000\n")
    assert "data.csv:20002: A quote" in load.refusal(long + b'2,"x" "y"\n3,a\n')
    assert len(load(long + b",\r\nid,name\n2,a\r\n").rows) == 20_001


def test_empty_and_cut_off_files(load):
    assert "is empty" in load.refusal("") and "is empty" in load.refusal("\ufeff\n \n")
    assert "cut off" in load.refusal(gzip.compress(CLEAN.encode())[:-5], name="data.csv.gz")
    assert "not a sound gzip" in load.refusal(CLEAN, name="data.csv.gz")


def test_limits(load):
    assert "more than 10,000 columns" in load.refusal(",".join(f"c{n}" for n in range(10_001)))
    assert "longer than 16 MB" in load.refusal('a,b\n1,"' + "x" * 17_000_000)
    assert len(load(f'a,b\n1,"{"x" * 3_000_000}"\n2,y\n').rows[0][1]) == 3_000_000


def test_a_late_file_of_a_large_glob_is_checked_like_the_first(load):
    many = [f"id,n\n{number},2\n" for number in range(30)]
    table = load(*many, "id,n\n30,2.5\n", "A title\nn,id\n3,31\n")
    assert table.types["n"] == "DOUBLE" and [row[0] for row in table.rows] == [str(number) for number in range(32)]
    assert "30data.csv:3: This looks like a totals row" in load.refusal(*many, "id,n\n30,2\nTotal,2\n")


def test_files_are_joined_by_name_and_typed_together(load):
    table = load("id,day\n1,01/02/2024\n", "Day,ID,extra\n13/02/2024,2.5,x\n", "id,day,extra\n")
    assert table.rows == [("1.0", "2024-02-01", None), ("2.5", "2024-02-13", "x")]
    assert "1data.csv:2:" in load.refusal("a,b\n1,2\n", "a,b\n1,x\n", column_types={"b": "int"})
