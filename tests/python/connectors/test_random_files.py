"""Random tables, saved in random dialects, come back with the same values."""

import datetime
import gzip
import random
from decimal import Decimal

import pytest

ALPHABET = "abcXYZ é元,;|\t\"\n\r'#"


def make_column(chance, rows, mark):
    """The type, and for each row its value and how it is typed. The last row settles any doubt."""
    kind = chance.choice(["whole", "fraction", "code", "text", "day", "wide"])
    if kind == "whole":
        return "BIGINT", [(str(n), str(n)) for n in (chance.randint(-(10**12), 10**12) for _ in range(rows))]
    if kind == "wide":
        return "DECIMAL(38,0)", [(str(n), str(n)) for n in (chance.randint(10**19, 10**30) for _ in range(rows))]
    if kind == "code":
        return "VARCHAR", [
            (code, code) for code in [*(f"{chance.randint(0, 99999):05}" for _ in range(rows - 1)), "00017"]
        ]
    if kind == "fraction":
        numbers = [Decimal(chance.randint(-(10**8), 10**8)).scaleb(-2) for _ in range(rows)]
        marks = str.maketrans(",.", ".," if mark == "," else ",.")
        spec = chance.choice([",.2f", ".2f"])
        return "DOUBLE", [(repr(float(n)), format(n, spec).translate(marks)) for n in numbers]
    if kind == "day":
        spelling = chance.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"])
        days = [datetime.date(1990, 1, 1) + datetime.timedelta(chance.randint(0, 15000)) for _ in range(rows - 1)]
        return "DATE", [(str(day), day.strftime(spelling)) for day in [*days, datetime.date(2024, 1, 31)]]
    texts = ["q" + "".join(chance.choices(ALPHABET, k=chance.randint(0, 8))) + "z" for _ in range(rows)]
    return "VARCHAR", [(text, text) for text in texts]


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("seed", range(60))
def test_a_random_table_in_a_random_dialect(load, seed):
    chance = random.Random(seed)
    rows, delimiter = chance.choice([1, 3, 20, 450]), chance.choice(",;\t|")
    ends, pad = chance.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]]), chance.choice(["", "", " "])
    quote_all, trailing, mark = chance.random() < 0.3, delimiter * (chance.random() < 0.2), chance.choice(".,")
    columns = [("BIGINT", [(str(n), str(n)) for n in range(1, rows + 1)])]
    columns += [make_column(chance, rows, mark) for _ in range(chance.randint(1, 5))]
    for _, cells in columns[1:]:
        for at in chance.sample(range(rows - 1), rows // 10):
            cells[at] = (None, None)

    def line(cells):
        quoted = [
            ""
            if cell is None
            else '"' + cell.replace('"', '""') + '"'
            if quote_all or set(cell) & set(f'{delimiter}"\r\n')
            else cell
            for cell in cells
        ]
        return (delimiter + pad).join(quoted) + trailing + chance.choice(ends)

    text = chance.choice(["", "\ufeff"]) + chance.choice(["", "", f"Monthly report{ends[0]}{ends[0]}"])
    text += line(f"name{at}" for at in range(len(columns)))
    for at in range(rows):
        text += line(cells[at][1] for _, cells in columns) + ends[0] * (chance.random() < 0.01)
    packed = chance.random() < 0.2
    table = load(gzip.compress(text.encode()) if packed else text, name="data.csv" + ".gz" * packed)
    assert table.types == {f"name{at}": type_name for at, (type_name, _) in enumerate(columns)}
    assert table.rows == [tuple(cells[at][0] for _, cells in columns) for at in range(rows)]
