"""What the translator does without an engine: refusing, and inlining macros."""

import pytest

from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.translation import Known, inline_macros, translate, unsupported

MACROS = {
    "twice": "(x, by := 2) as x * by",
    "odd": "(x) as hash(twice(x))",
    "above": "(n) as table select * from t where t.n > n",
    "found": "(x) as (select max(i) from t where f > x)",
}


@pytest.mark.parametrize(
    ("sql", "construct", "at"),
    [
        ("select 1, levenshtein(s, 'a') from t", "levenshtein()", "levenshtein"),
        ("select 1, odd(i) from t", "hash(), in the macro odd,", "odd"),
        ("select twice(hash(i)) from t", "hash() has", "hash"),
        ("select regexp_matches(s, '(?i)a') from t", "(? in the regular expression", "regexp"),
        ("select regexp_extract(s, s) from t", "regexp_extract()", "regexp"),
        ("select strftime(d, '%U') from t", "%U", "strftime"),
        ("select * from t asof join u on a > b", "ASOF JOIN", "u on"),
        ("select * from read_csv('a.csv')", "read_csv()", "read_csv"),
    ],
)
@pytest.mark.parametrize("dialect", ["postgres", "spark"])
def test_refusals_that_need_no_types(sql, construct, at, dialect):
    [mistake] = unsupported(sql, dialect, MACROS)
    assert construct in mistake.cause
    assert sql[mistake.offset :].startswith(at)
    assert f"config(dialect='{dialect}')" in mistake.fix


def test_every_refusal_is_listed():
    assert [each.offset for each in unsupported("select hash(a), bar(b) from t", "spark", {})] == [7, 16]


@pytest.mark.parametrize(
    ("item", "construct"),
    [
        ("f::text", "DOUBLE to VARCHAR"),
        ("j = j", "JSON"),
        ("f % 2", "%"),
        ("found(i)", "Passing i"),
        ("round(round(round(round(f / i, 2) / i, 2) / i, 2) / i, 2)", "Nesting this deep"),
    ],
)
def test_refusals_that_need_types(item, construct):
    sql, table = f"select {item} from t", Known('"t"', {"i": "INTEGER", "f": "DOUBLE", "j": "JSON"})
    assert unsupported(sql, "postgres", MACROS) == []
    with pytest.raises(SqlMistake, match=construct):
        translate(sql, "postgres", lambda parts: table, MACROS, [("a", "VARCHAR")])


def test_unknown_types_pass_through():
    sql = translate("select J from t", "spark", lambda parts: Known('"s"."x"', {"j": "JSON"}), {}, [("j", "JSON")])
    assert sql == "SELECT `t`.`j` AS `j` FROM `s`.`x` AS `t`"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select  twice(a + 1), 'twice(1)' -- twice(2)", "select  ((a + 1) * (2)), 'twice(1)' -- twice(2)"),
        ("select s.twice(1), odd(b), twice(1, by := 3)", "select s.twice(1), (hash((b * (2)))), (1 * 3)"),
        ("select * from above(3)", "select * from (select * from t where t.n > 3) AS above"),
    ],
)
def test_inlining_changes_only_the_calls(sql, expected):
    assert inline_macros(sql, "postgres", MACROS) == expected
