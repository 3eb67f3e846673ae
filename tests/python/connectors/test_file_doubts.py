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
    "total of the last rows": lambda rows: [*rows, total("2024-01-01,Total Brand", rows[-2:])],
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


def test_a_total_among_a_few_categories_of_a_large_table(load, monkeypatch):
    monkeypatch.setattr("etl_sql.connectors.files.csv.odd_rows._LARGE_TABLE_ROWS", 0)
    rows = [line.replace(f"Campaign {at}", "Video" if at % 2 else "Search") for at, line in enumerate(report(700))]
    message = load.refusal(text_of(*rows[:500], "2024-01-01,Total: Video,5,1.5", *rows[500:]))
    assert message.startswith("data.csv:502: This looks like a totals row")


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


def grouped(label, groups, is_above=False):
    """A report with a subtotal for each group of three, and its data rows alone."""
    rows = report(3 * groups)
    lines = []
    for number in range(groups):
        group = rows[3 * number : 3 * number + 3]
        subtotal = total(label.format(number), group)
        lines += [subtotal, *group] if is_above else [*group, subtotal]
    return text_of(*lines), text_of(*rows)


@pytest.mark.parametrize("groups", [2, 200])
@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("label", [",Zone{} Ergebnis", ",Zone{} 集計", "2024-01-01,Result", ",(all)"])
def test_subtotals_are_found_by_their_sums_whatever_they_are_called(load, label, groups, is_above):
    text, clean = grouped(label, groups, is_above)
    message = load.refusal(text)
    assert message.startswith(f"data.csv:{2 if is_above else 5}: This looks like a totals row")
    assert load(text, **load.advice(message))[:2] == load(clean)[:2]


@pytest.mark.parametrize("label", [",", "2024-01-01,", "2024-01-01,Campaign {}"])
def test_no_label_is_offered_that_data_rows_have_too(load, label):
    message = load.refusal(grouped(label, 50)[0])
    assert "totals row" in message and "project.yml:" not in message


def test_the_sums_of_long_groups_and_of_amounts_with_both_signs(load):
    rows = report(3000)
    assert "data.csv:1502:" in load.refusal(text_of(*rows[:1500], total("2024-01-01,North", rows[:1500]), *rows[1500:]))
    signed = [row if at % 2 else ",-".join(row.rsplit(",", 1)) for at, row in enumerate(rows)]
    net = total("2024-01-01,Net", signed).rsplit(",", 1)[1]
    assert "data.csv:3002:" in load.refusal(text_of(*signed, f"2024-01-01,Net,5,{net}"))


def test_a_total_with_no_label_under_the_header(load):
    text = text_of(total(",", report(12)), *report(12))
    assert load(text, **load.advice(load.refusal(text)))[:2] == load(text_of(*report(12)))[:2]


@pytest.mark.parametrize("amount", ["{}円", "{} kr", "USD {}", "R$ {}", "{}-", "{}:30"])
def test_a_total_of_amounts_with_units(load, amount):
    rows = [("Rent", 812), ("Food", 317), ("Gas", 84), ("Total", 1213)]
    assert "totals row" in load.refusal("item,cost\n" + "".join(f"{a},{amount.format(b)}\n" for a, b in rows))


def test_the_levels_of_a_hierarchy_are_records(load):
    lines = ["name,parent,voters"]
    for state in (1, 2, 3):
        voters = [10_007 * state + 1_013 * town for town in range(3)]
        lines += [f"Town {state}{at},{state},{count}" for at, count in enumerate(voters)]
        lines.append(f"State {state},99,{sum(voters)}")
    table = load("\n".join(lines))
    assert len(table.rows) == 12 and "3 rows are sums of others, and have 99 in 'parent'" in table.notes


@pytest.mark.parametrize("seed", range(20))
def test_chance_sums_are_no_totals(load, seed):
    chance = random.Random(seed)
    lines = ["order,units,price,change,size"]
    for at in range(chance.choice([8, 60, 900])):
        units = int(chance.paretovariate(1))
        price = units * chance.choice([19.99, 5, 24.99])
        lines.append(f"A{at},{units},{price:.2f},{chance.randint(-40, 40)},{2 ** chance.randint(9, 15)}")
    assert len(load("\n".join(lines)).rows) == len(lines) - 1


SALES = "region,product,units,revenue\nNorth,Tea,10,105.5\nNorth,Jam,23,210.25\nSouth,Tea,7,77.1\nSouth,Jam,19,301\n"


@pytest.mark.parametrize(
    "footer",
    [
        "\nPrepared by,J Smith,,",
        "Page 1 of 1,,,",
        "Rows:,,4,",
        "-----,-----,-----,-----",
        "Min,,7,77.1\nMax,,23,301",
        "Company,All of it,59,693.85\nUnaudited figures*,,,",
        ",Closing balance,,12",
    ],
)
def test_more_footers(load, footer):
    assert load.refusal(SALES + footer).startswith(f"data.csv:{6 + footer.startswith(chr(10))}: This looks like")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("date,item,amount\nPending,Tea,-2.5\n2024-01-03,Rent,-800\n2024-01-02,Shop,-12.25\n", 3),
        ("sample,lead,zinc\nS1,<0.1,<0.5\nS2,0.4,1.2\nS3,0.9,1.1\n", 3),
        ("task,due,notes\nPlan,TBD,\nBuild,2024-02-01,x\nTest,2024-03-01,\n", 3),
        ('name,address\nAnn,"12 High St,\nLeeds,\nLS1 4AB"\nBob,x\n', 2),
        ('id,coords\n1,"[\n1,\n2,\n3\n]"\n2,x\n', 2),
        ("name,born\nAnn,1990\nBob,1985\nCy,2001\nMax,1994\n", 4),
        ("company,country,revenue\nShell,UK,380\nBP,UK,240\nEni,IT,130\nTotal,FR,263\n", 4),
        ("claim,loss,amount\nC1,Partial,1200\nC2,Total,18000\nC3,Partial,800\n", 3),
        ("n,why\n99999999999999999,big\n21,hunch\n7,luck\n22,Total guess\n5,age\n", 5),
        ("style,36,38,40\nA,1,0,4\nB,5,2,3\nC,0,7,1\n", 3),
        ("title,year\nUp,2009\nThe Man Who Went Up a Hill But Came Down a Mountain,\nHer,2013\n", 3),
    ],
)
def test_more_ordinary_rows(load, text, rows):
    assert len(load(text).rows) == rows


@pytest.mark.parametrize(
    "header", ["Sum,Years,,\nRow Labels,2022,2023,2024\n", ",People,People,Pay\nLand,2022,2023,2022\n"]
)
def test_a_second_header_row_of_years(load, header):
    text = header + "A,1,2,3\nB,4,5,6\nC,9,9,1\n"
    assert [row[0] for row in load(text, **load.advice(load.refusal(text))).rows] == ["A", "B", "C"]


@pytest.mark.parametrize(
    "text",
    [
        "name,score\nAnn,5\nBob,\nCy,7\nDi,8\n\nproduct,price,qty\nx,1.5,2\ny,2.5,3\n",
        "name,city,qty\nA,x,5\nB,y,7\nC,z,9\nproduct,brand,price\nX,k,1.5\nY,l,3.5\n",
        "region,2022,2023\nA,5,6\nB,7,8\nC,9,1\nproduct,2020,2021\nX,1,2\nY,3,4\n",
        "team,staff\nSales,5\nCare,9\n\nOf which:,\nPart time,3\n",
    ],
)
def test_more_second_tables(load, text):
    message = load.refusal(text)
    assert "Save each table" in message and "project.yml:" not in message
