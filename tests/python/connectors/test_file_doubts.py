"""A doubtful row stops the load wherever it stands, the advice gives the right rows, and ordinary rows pass."""

import random

import pytest

pytestmark = pytest.mark.usefixtures("either_size")

HEADER = "day,campaign,clicks,cost"


def report(rows):
    chance = random.Random(rows)
    return [
        f"2024-01-{at % 28 + 1:02},Campaign {at},{chance.randint(1, 999)},{chance.randint(100, 99999) / 100}"
        for at in range(rows)
    ]


def total(label, lines):
    clicks = sum(int(line.split(",")[2]) for line in lines)
    cost = sum(float(line.split(",")[3]) for line in lines)
    return f"{label},{clicks},{cost:.2f}"


def text_of(*lines):
    return "\n".join([HEADER, *lines]) + "\n"


ODD = {
    "total at the top": lambda rows: [total("Total,", rows), *rows],
    "total in the middle": lambda rows: [*rows[:-3], total(",Subtotal", rows[:-3]), *rows[-3:]],
    "total with no label": lambda rows: [*rows, total(",", rows)],
    "several totals": lambda rows: [
        *rows,
        *(total(f",Total: {kind}", rows) for kind in ("Account", "Search", "Video")),
    ],
    "subtotals and a total": lambda rows: [
        *rows[:5],
        total(",North Total", rows[:5]),
        *rows[5:],
        total(",South Total", rows[5:]),
        total(",Grand Total", rows),
    ],
    "total that does not add up": lambda rows: [*rows, "Total,,99999999,1.5"],
    "note under the header": lambda rows: ["Note: costs are before tax,,,", *rows],
    "note in the middle": lambda rows: [*rows[:-3], "Source: the billing system,,,", *rows[-3:]],
    "notes under the table": lambda rows: [*rows, "", "* estimated,,,", "Figures may not add up,,,"],
    "heading of a section": lambda rows: [*rows[:-3], "", "Second half,,,", *rows[-3:]],
}


@pytest.mark.parametrize("size", [12, 700])
@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
def test_it_stops_and_the_first_advice_gives_the_data_rows(load, change, size):
    rows = report(size)
    lines = change(rows)
    first_odd = next(at for at, line in enumerate(lines, start=2) if line and line not in rows)
    message = load.refusal(text_of(*lines))
    assert message.startswith(f"data.csv:{first_odd}: ")
    assert load(text_of(*lines), **load.advice(message))[:2] == load(text_of(*rows))[:2]


def test_many_subtotals_get_a_pattern(load):
    rows = report(200)
    groups = [rows[at : at + 4] for at in range(0, 200, 4)]
    text = text_of(*(line for at, group in enumerate(groups) for line in [*group, total(f",Zone{at} Total", group)]))
    advice = load.advice(load.refusal(text))
    table = load(text, **advice)
    assert advice == {"skip_rows_with": ["* Total"]}
    assert "skipped 50 rows" in table.notes and table.rows == load(text_of(*rows)).rows


@pytest.mark.parametrize("size", [12, 700])
@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["day,campaign,cost,clicks", "2024-02-01,Late,1.5,7"], "another order"),
        (["", "month,region,visits,budget", "2024-02-01,North,7,1.5", "2024-03-01,South,8,2.5"], "another table"),
        (["month,region,visits,budget", "2024-02-01,North,7,1.5", "2024-03-01,South,8,2.5"], "another table"),
        (["", "region,visits", "North,7", "South,8"], "another table"),
    ],
)
def test_no_setting_is_offered_for_a_second_table(load, more, words, size):
    message = load.refusal(text_of(*report(size), *more))
    assert words in message and "project.yml:" not in message
    assert message.startswith(f"data.csv:{size + 2 + (more[0] == '')}: ")


def test_a_first_table_is_not_skipped_as_details(load):
    assert "two tables" in load.refusal("code,price\nA,1\nB,2\nC,3\n\n" + text_of(*report(20)))


@pytest.mark.parametrize("size", [3, 700])
def test_two_stray_quotes(load, size):
    rows = report(size)
    text = text_of(*rows, '2024-02-01,"Big sale,1,1.5', "2024-02-02,Plain,2,2.5", '2024-02-03,Screen 27",3,3.5')
    message = load.refusal(text)
    assert message.startswith(f"data.csv:{size + 2}: Quotes make one row")
    assert [row[1] for row in load(text, **load.advice(message)).rows[size:]] == ['"Big sale', "Plain", 'Screen 27"']


@pytest.mark.parametrize(
    "text",
    [
        "item,amount\nTea,10\nJam,20\nHam,30\nRye,60.1\n",
        "day,what,amount\n2024-01-01,Pay,100\n2024-01-02,Rent,-40\n2024-01-03,Food,-60\n",
        "id,name,city,amount\n1,Ann,Rome,5\n2,Bob,Oslo,6\n3,Cy,,700\n",
        "id,brand,price\n1,Shell,5.5\n2,Total,4.25\n3,Esso,6\n4,Total,4.5\n5,Aral,7\n",
        "id,title,stars\n1,Up,4\n2,Total Recall,3\n3,All That Jazz,5\n",
        'id,address,n\n1,"Main St 1,\nRome, Italy",2\n2,"High St 2,\nOslo, Norway",3\n',
        "id,remark\n1,Note: call back\n2,Source: a friend\n3,fine\n",
        "id,reading\n1,5\n2,pending\n3,7\n4,pending\n5,9\n",
    ],
)
def test_ordinary_rows_pass(load, text):
    assert len(load(text).rows) == text.count("\n") - text.count(",\n") - 1


def test_the_user_may_say_that_a_doubtful_row_is_data(load):
    rows = report(12)
    assert len(load(text_of(*rows, total(",Total", rows)), skip_footer=0).rows) == 13
    text = text_of(*rows[:6], total(",Total", rows[:6]), *rows[6:])
    assert "totals row" in load.refusal(text, skip_footer=0)
    assert len(load(text, doubtful_rows="keep").rows) == 13


@pytest.mark.parametrize("text", ["tag\nred\nblue;green\n", "2024-01-31,Coffee,-3.50\n", "Statement\nday,amount\n"])
def test_a_guess_never_leaves_no_rows(load, text):
    assert load.refusal(text).startswith("data.csv:")


def test_advice_that_would_lose_rows_is_not_offered(load):
    text = text_of(*report(6), total(",", report(6)), *report(9))
    message = load.refusal(text)
    assert "totals row" in message and "skip_footer" not in message


def test_advice_settles_a_title_a_header_and_a_footer_at_once(load):
    text = "Staff,,\n,,\nteam,people,pay\n,heads,EUR\nSales,3,10.5\nCare,4,20.25\nLegal,1,7\nTotal,8,37.75\n"
    table = load(text, **load.advice(load.refusal(text)))
    assert table.rows == [("Sales", "3", "10.5"), ("Care", "4", "20.25"), ("Legal", "1", "7.0")]


def test_single_quotes(load):
    text = "id,name\n1,'Lee'\n2,'O''Hara'\n"
    assert load(text, **load.advice(load.refusal(text))).rows == [("1", "Lee"), ("2", "O'Hara")]
    assert load(text, quote='"').rows[0] == ("1", "'Lee'")
