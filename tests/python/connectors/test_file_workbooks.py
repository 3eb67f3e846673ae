"""A workbook's cells keep their own types. The workbooks are written as XML, as other programs store them."""

import io
import warnings
import zipfile

import pytest

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
STRICT = {
    MAIN: "http://purl.oclc.org/ooxml/spreadsheetml/main",
    LINKS: "http://purl.oclc.org/ooxml/officeDocument/relationships",
}


def cell(value):
    if value is None:
        return "<c/>"
    if not isinstance(value, str):
        return f"<c><v>{value}</v></c>"
    return value if value.startswith("<") else f'<c t="inlineStr"><is><t>{value}</t></is></c>'


def links(*targets):
    listed = (
        f'<Relationship Id="r{at}" Type="{LINKS}/{kind}" Target="{to}"/>' for at, (kind, to) in enumerate(targets)
    )
    return f"<Relationships>{''.join(listed)}</Relationships>"


def workbook(*rows, after="", settings="", formats=(0,), copies=1, renamed=None):
    """`after` follows the sheet's rows, `settings` is in the workbook's own part, and a style's number indexes `formats`."""
    data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    sheets = "".join(f'<sheet name="Part {at}" r:id="r0"/>' for at in range(copies))
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in formats)
    parts = {
        "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
        "xl/_rels/workbook.xml.rels": links(("worksheet", "sheet.xml"), ("styles", "styles.xml")),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}"><sheets>{sheets}</sheets>{settings}</workbook>',
        "xl/styles.xml": f'<styleSheet xmlns="{MAIN}"><cellXfs>{styles}</cellXfs></styleSheet>',
        "xl/sheet.xml": f'<worksheet xmlns="{MAIN}"><sheetData>{data}</sheetData>{after}</worksheet>',
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in parts.items():
            for old, new in (renamed or {}).items():
                text = text.replace(old, new)
            archive.writestr(name, text)
    return packed.getvalue()


@pytest.fixture
def read(load):
    def read(*rows, options=None, **parts):
        with warnings.catch_warnings(action="error"):
            return load(workbook(*rows, **parts), name="data.xlsx", **options or {})

    return read


@pytest.mark.parametrize(
    ("cells", "type_name", "values"),
    [
        ([1.125, "3,5"], "VARCHAR", ["1.125", "3,5"]),
        (["1.10", "1.20"], "VARCHAR", ["1.10", "1.20"]),
        ([1.5, "1.10"], "VARCHAR", ["1.5", "1.10"]),
        (["12", "13"], "VARCHAR", ["12", "13"]),
        ([11, "12"], "BIGINT", ["11", "12"]),
        ([1.125, 2.375], "DOUBLE", ["1.125", "2.375"]),
        ([1, "N/A"], "BIGINT", ["1", None]),
        (["TRUE", "FALSE"], "VARCHAR", ["TRUE", "FALSE"]),
        (["2024-01-31", "2024-02-01"], "DATE", ["2024-01-31", "2024-02-01"]),
        (["a_x000D_b", "_x005F_x000D_", "_xD83D__xDE00_"], "VARCHAR", ["a\rb", "_x000D_", "😀"]),
    ],
)
def test_a_cell_keeps_its_type(read, cells, type_name, values):
    assert read(["id", "v"], *enumerate(cells)).column(1) == (type_name, values)


def test_a_setting_for_text_cells_changes_no_number(read):
    options = {"decimal": ",", "column_types": {"v": "double"}}
    assert read(["id", "v"], [1, 1.125], [2, "3,5"], options=options).column(1) == ("DOUBLE", ["1.125", "3.5"])


def test_merged_cells(read):
    merges = '<mergeCells><mergeCell ref="A1:C1"/><mergeCell ref="A3:A4"/><mergeCell ref="B5:C5"/></mergeCells>'
    table = read(["Sales"], ["region", "a", "b"], ["North", 1, 2], [None, 3, 4], ["South", 5], after=merges)
    assert table.rows == [("North", "1", "2"), ("North", "3", "4"), ("South", "5", "5")]


@pytest.mark.parametrize(
    ("stored", "settings"),
    [("", ""), ("<v></v>", ""), ("<v>0</v>", '<calcPr fullCalcOnLoad="1"/>')],
)
def test_a_formula_that_was_never_calculated(load, stored, settings):
    content = workbook(["a", "b"], [2, f"<c><f>A2*2</f>{stored}</c>"], settings=settings)
    assert "B2 has no stored result" in load.refusal(content, name="data.xlsx")


def test_a_calculated_formula_may_be_zero_or_empty(read):
    row = [0, "<c><f>A2*2</f><v>0</v></c>", '<c t="str"><f>""</f><v></v></c>']
    assert read(["a", "b", "c"], row).rows == [("0", "0", None)]


@pytest.mark.parametrize("number", [14, 27, 31, 36, 50, 57, 58])
def test_built_in_date_formats(read, number):
    assert read(["day"], ['<c s="1"><v>45322</v></c>'], formats=(0, number)).column() == ("DATE", ["2024-01-31"])


def test_the_calendar_of_1904(read):
    table = read(["day"], ['<c s="1"><v>43860</v></c>'], formats=(0, 14), settings='<workbookPr date1904="1"/>')
    assert table.rows == [("2024-01-31",)]


def test_a_strict_workbook_and_a_missing_style(read):
    rows = ["day", "n"], ['<c t="d"><v>2024-01-31T00:00:00</v></c>', '<c s="99"><v>5</v></c>']
    assert read(*rows, renamed=STRICT).rows == [("2024-01-31", "5")]


@pytest.mark.parametrize(
    "damage", [{"</sheetData>": ""}, {"<v>1<": "<v>one<"}, {"<c>": '<c t="s">'}, {'"sheet.xml"': '"gone.xml"'}]
)
def test_a_damaged_workbook(load, damage):
    assert "not a sound xlsx file" in load.refusal(workbook(["a"], [1], renamed=damage), name="data.xlsx")


def test_sheets_with_the_same_header(load):
    content = workbook(["a", "b"], [1, 2], copies=2)
    message = load.refusal(content, name="data.xlsx")
    assert "same header as 'Part 1'" in message
    assert load(content, name="data.xlsx", **load.advice(message)).rows == [("1", "2")]


def test_rows_are_counted_as_the_sheet_does(load):
    rows = ["One\nTwo"], ["a\nb", "n"], ["x\ny", 1.5], ["z", 2.5], ["w", 7], ["Total\n(EUR)", 11]
    message = load.refusal(workbook(*rows), name="data.xlsx", skip_rows=1)
    table = load(workbook(*rows), name="data.xlsx", skip_rows=1, **load.advice(message))
    assert message.startswith("data.xlsx:6:") and list(table.types) == ["a\nb", "n"]
    assert table.rows == [("x\ny", "1.5"), ("z", "2.5"), ("w", "7.0")]


def test_a_formula_or_a_merge_shows_what_a_row_is(load):
    rows = ["name", "n"], ["x", 2], ["y", 5]
    summed = workbook(*rows, ["Q1", "<c><f>SUM(B2:B3)</f><v>7</v></c>"])
    assert load.refusal(summed, name="data.xlsx").startswith("data.xlsx:4: This looks like a totals row")
    headed = workbook(*rows, ["South"], ["z", 1], after='<mergeCells><mergeCell ref="A4:B4"/></mergeCells>')
    message = load.refusal(headed, name="data.xlsx")
    assert [row[0] for row in load(headed, name="data.xlsx", **load.advice(message)).rows] == ["x", "y", "z"]


def test_a_row_whose_cells_are_all_merged_downwards_is_one_row(read):
    merges = '<mergeCells><mergeCell ref="A2:A3"/><mergeCell ref="B2:B3"/></mergeCells>'
    assert read(["name", "n"], ["x", 2], [], ["y", 5], after=merges).rows == [("x", "2"), ("y", "5")]


def test_hours_past_a_day(read):
    assert read(["took"], ['<c s="1"><v>1.25</v></c>'], formats=(0, 20)).rows == [("30:00:00",)]


def test_typed_dates_beside_real_ones(read):
    rows = ["day"], ['<c s="1"><v>45322</v></c>'], ["13/04/2024"]
    table = read(*rows, formats=(0, 14), options={"date_format": "%d/%m/%Y"})
    assert table.column() == ("DATE", ["2024-01-31", "2024-04-13"])
