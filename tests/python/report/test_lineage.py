import pytest

from etl_sql.core.errors import Place
from etl_sql.core.queries import Query
from etl_sql.core.secrets import Secrets
from etl_sql.project.loader import load_project
from etl_sql.report.flows import Flow, trace
from etl_sql.report.lineage import trace_project

INPUTS = {
    "seeds/a.csv": "id,X,tags\n1,2,p q\n",
    "seeds/b.csv": "id,y\n1,3\n",
    "macros/m.sql": """
        create macro twice(v) as v * 2;
        create macro top_y() as (select max(y) from b);
        create macro rows_of_b() as table select * from b;
    """,
}


def traced(project, built=True):
    """Each table's columns, with their origins as one text. A question mark stands for any gap."""
    loaded = load_project(project.root, None, {}, Secrets())
    if built:
        project.build()
    tables = loaded.linker.tables if built else ["a", "b"]
    types = {key: project.types(key) if built else {"id": "INTEGER"} for key in tables}
    return {
        key: {
            name: " ".join([*sorted(map(".".join, flow.origins)), *["?"] * bool(flow.gaps)])
            for name, _, flow in columns
        }
        for key, columns in trace_project(loaded, types).items()
    }


CASES = {
    "select x + id as Total, 1 as one from a where tags <> ''": {"Total": "a.id a.x", "one": ""},
    "with p as (select x as v from a), q as (select v * 2 as w from p) select * from q": {"w": "a.x"},
    "with p(m, n) as (select id, x from a) select n from p": {"n": "a.x"},
    "with a as (select y as x from {{ ref('b') }}) select x from a": {"x": "b.y"},
    "with a as (select x + 1 as id from {{ ref('a') }}) select id from a": {"id": "a.x"},
    "select main.a.x from main.a": {"X": "a.x"},
    "from b": {"id": "b.id", "y": "b.y"},
    "select * exclude (tags) replace (x + id as id) rename (x as z) from a": {"id": "a.id a.x", "z": "a.x"},
    "select l.x, r.* from a as l join b as r on l.id = r.id": {"X": "a.x", "id": "b.id", "y": "b.y"},
    "select id, y from a full join b using (id)": {"id": "a.id b.id", "y": "b.y"},
    "select * from (select a.id, b.id from a, b)": {"id": "a.id", "id_1": "b.id"},
    "select q from b as t(p, q)": {"q": "b.y"},
    "select id, x from a union all select y, id from b union select 1, 2": {"id": "a.id b.y", "X": "a.x b.id"},
    "(select x from a) union all (select y from b)": {"X": "a.x b.y"},
    "((select x from a))": {"X": "a.x"},
    "select id from a union all by name select y, id from b": {"id": "a.id b.id", "y": "b.y"},
    "select x from a except select y from b": {"X": "a.x"},
    "select (select max(y) + x from b) as s from a": {"s": "a.x b.y"},
    "select exists (select 1 from b where y = x) as e, x in (select id from b) as i from a": {
        "e": "a.x b.y",
        "i": "a.x b.id",
    },
    "select x + 1 as p, p * 2 as q from a": {"p": "a.x", "q": "a.x"},
    "select sum(x) over w as s from a window w as (partition by id)": {"s": "a.id a.x"},
    "select count(*), max(x) from a": {"count_star()": "", "max(x)": "a.x"},
    "select word from a, unnest(string_split(tags, ' ')) as t(word)": {"word": "a.tags"},
    "select v from a, lateral (select x + 1 as v)": {"v": "a.x"},
    "select list_transform([id], lambda v: v + x) as l from a": {"l": "a.id a.x"},
    "select tags.upper() as u, a.tags.lower() as l from a": {"u": "a.tags", "l": "a.tags"},
    "select s.f from (select {'f': x} as s from a)": {"f": "a.x"},
    "select b as whole from b": {"whole": "b.id b.y"},
    "select twice(x) as t from a": {"t": "a.x"},
    "select * from (values (1, 2)) as t(p, q), range(2) as r(i)": {"p": "", "q": "", "i": ""},
    "with recursive r(p, q, s, n) as (select id, x, 0, 0 from a union all select q, s, y, n + 1 from r, b where n < 3) "
    "select p, n from r": {"p": "a.id a.x b.y", "n": ""},
    # What cannot be traced says so, and leaves the rest alone.
    "select x + top_y() as t, id from a": {"t": "a.x ?", "id": "a.id"},
    "select * from rows_of_b()": {"id": "?", "y": "?"},
    "select x, y from a, rows_of_b()": {"X": "a.x", "y": "?"},
    "select x from a union all select y from rows_of_b()": {"X": "a.x ?"},
    "select x, id from a union all select * from rows_of_b()": {"X": "a.x ?", "id": "a.id ?"},
    "select * from read_csv('seeds/b.csv')": {"id": "?", "y": "?"},
    "select columns('^i'), x from a": {"id": "?", "X": "a.x"},
    "select i from a, range(x) as t(i)": {"i": "?"},
    "select #2 as second from a": {"second": "?"},
    "pivot b on y in (3) using sum(id)": {"3": "?"},
    "with p as (pivot b on y in (3) using sum(id)) select * from p": {"3": "?"},
    "select * from (pivot b on y in (3) using sum(id))": {"3": "?"},
    "select * from b unpivot (v for k in (id, y))": {"k": "?", "v": "?"},
}


@pytest.mark.parametrize("sql", CASES)
def test_a_query(project, sql):
    assert traced(project.write(INPUTS).models(m=sql))["m"] == CASES[sql]


@pytest.mark.parametrize(
    ("dialect", "sql"), [("postgres", 'select "Id" as v from a'), ("spark", "select `Id` as v from a")]
)
def test_a_query_is_read_in_its_own_dialect(dialect, sql):
    found = trace(Query(sql, Place("m.sql"), "", dialect=dialect), {len(sql) - 1: "a"}, {"a": ["Id"]}, ())
    assert found.columns == [("v", Flow(frozenset({("a", "id")})))]


def test_sql_that_sqlglot_cannot_parse_costs_only_its_own_lineage(project):
    sql = "select max(y) as v from (pivot {{ ref('a') }} join {{ ref('b') }} using (id) on x in (2) using sum(id))"
    found = traced(project.write(INPUTS).models(m=sql, child="from m"))
    assert (found["m"], found["child"]) == ({"v": "?"}, {"v": "m.v"})


def test_a_table_of_the_same_name_in_another_schema_is_not_ours(project):
    project.sql("create schema raw; create table raw.a as select 1 as x")
    project.write(INPUTS).models(m="select theirs.x as t, a.x from raw.a as theirs, a")
    assert traced(project)["m"] == {"t": "?", "X": "a.x"}


def test_both_forms_of_an_incremental_model_count(project):
    project.write(INPUTS).models(
        m="""
        {{ config(materialized='incremental', unique_key='id') }}
        select id, {% if is_incremental() %} x + (select max(v) from {{ this }}) {% else %} id {% endif %} as v from a
        """,
        s="{{ config(materialized='snapshot', unique_key='id') }} select id, y + 1 from b",
    )
    found = traced(project)
    assert found["m"] == {"id": "a.id", "v": "a.id a.x"}
    assert found["s"] == {"id": "b.id", "(y + 1)": "b.y", "valid_from": "", "valid_to": ""}


def test_rejects_and_exports_carry_columns_on(project):
    project.write(INPUTS).configure("""
        seeds: {b: {rules: [{name: big, check: y > 0}]}}
        exports: [{model: a, to: out/a.json, key: id, value: x}, {model: b, to: out/b.csv}]
    """)
    found = traced(project)
    assert found["b__rejects"] == {"id": "b.id", "y": "b.y", "_failed_rules": ""}
    assert found["export:a"] == {"id": "a.id", "X": "a.x"}
    assert found["export:b"] == {"id": "b.id", "y": "b.y"}


def test_unknown_columns_are_taken_from_the_sql(project):
    project.write(INPUTS).models(m="select id as n from a", child="select * from m")
    assert traced(project, built=False)["child"] == {"n": "m.n"}


def test_a_column_that_the_sql_no_longer_makes_is_not_matched_by_position(project):
    loaded = load_project(project.write(INPUTS).models(m="select id as new from a").root, None, {}, Secrets())
    (column,) = trace_project(loaded, {"a": {"id": "INTEGER"}, "m": {"old": "INTEGER"}})["m"]
    assert not column.flow.origins and "not found in the SQL" in "".join(column.flow.gaps)
