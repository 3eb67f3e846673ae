"""Runs every sample on DuckDB and, translated, on the real engines, and requires DuckDB's answer."""

import datetime
import math
import re
import struct
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from harness import REPOSITORY
from servers import connect, run_sql

from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.functions import SHIPPED
from etl_sql.sql.json_values import json_text
from etl_sql.sql.macros import examine_macros
from etl_sql.sql.quoting import identifier
from etl_sql.sql.translation import Known, translate, types, unsupported
from etl_sql.sql.translation.constructs import SECTIONS
from etl_sql.sql.translation.queries import Translator
from etl_sql.sql.translation.values import quoted, string

HERE = Path(__file__).parent
_LAST_DIGITS = 1e-13  # of a double, which depend on the order of additions and on the maths library
_NOT_IN_SPARK_4_0 = re.compile(r"with recursive |filter \(where \w+\) over ")


class Engine:
    """An engine beside a DuckDB that holds the same tables."""

    def __init__(self, dialect, duck):
        self.dialect, self.duck, self.tables, self.macros = dialect, duck, {}, dict(SHIPPED)

    def copy(self, table):
        columns = dict(self.describe(f"from {table}"))
        texts = self.duck.execute(f"select {', '.join(map(_as_text, columns.items()))} from {table}").fetchall()
        rows = [", ".join(map(self._literal, row, columns.values())) for row in texts]
        names = ", ".join(quoted(name, self.dialect) for name in columns)
        self.create(f"real_{table}", f"select * from (values ({'), ('.join(rows)})) as t({names})")
        self.tables[table] = Known(identifier(f"real_{table}"), columns)

    def _literal(self, text, kind):
        if "STRUCT(" in kind:
            sql, name = self._literal(text, "VARCHAR"), types.engine_name(kind, self.dialect)
            return f"from_json({sql}, '{name}')" if self.dialect == "spark" else f"cast({sql} as {name})"
        if isinstance(text, list):
            items = ", ".join(self._literal(item, kind[:-2]) for item in text)
            sql = f"array({items})" if self.dialect == "spark" else f"array[{items}]"
        else:
            sql = "null" if text is None else string(text, self.dialect)
        return f"cast({sql} as {types.engine_name(kind, self.dialect)})"

    def define(self, name, definition):
        self.duck.execute(f"create or replace macro {name}{definition}")
        self.macros[name] = definition

    def describe(self, sql):
        return [row[:2] for row in self.duck.execute(f"describe {sql}").fetchall()]

    def resolve(self, parts):
        return self.tables[parts[-1].lower()]

    def answer(self, sql):
        return self.run(translate(sql, self.dialect, self.resolve, self.macros, self.describe(sql)))

    def differences(self, sql):
        output = self.describe(sql)
        found = [mistake.cause for mistake in unsupported(sql, self.dialect, self.macros)]
        # A wrong type would be hidden by the final cast, and would mislead any expression around this one.
        inferred = [
            each.value.type for each in Translator(self.dialect, self.resolve).statement(sql, self.macros).columns
        ]
        found += [
            f"{name} is {kind}, not {ours}" for (name, kind), ours in zip(output, inferred, strict=True) if kind != ours
        ]
        columns, rows = self.answer(sql)
        for at, ((name, kind), column) in enumerate(zip(output, columns, strict=True)):
            if column[0] != name[: 63 if self.dialect == "postgres" else None] and name.isascii():
                found.append(f"{name} came back as {column[0]}")
            if kind == "FLOAT" and self.dialect == "postgres":  # Its driver reads the shortest text as a double.
                rows = [(*row[:at], _single(row[at]), *row[at + 1 :]) for row in rows]
            if types.is_plain(kind) and column[1] != self.type_name(kind):
                found.append(f"{name} is {kind}, but came back as {column[1]}")
        plain = ", ".join(
            f"#{n}::timestamp" if kind == types.ZONED else f"#{n}" for n, (_, kind) in enumerate(output, 1)
        )
        expected = self.duck.execute(f"select {plain} from ({sql}\n)").fetchall()
        expected, rows = ([tuple(map(_normal, row)) for row in each] for each in (expected, rows))
        if "order by" not in sql.rpartition(")")[2]:
            expected, rows = sorted(expected, key=_rank), sorted(rows, key=_rank)
        if len(rows) != len(expected):
            return [*found, f"{sql} gave {rows}, not {expected}"]
        for ours, theirs in zip(rows, expected, strict=True):
            pairs = zip(output, ours, theirs, strict=True)
            found += [
                f"{name} gave {a!r}, not {b!r}, in row {theirs[0]}" for (name, _), a, b in pairs if not _same(a, b)
            ]
        return found


class Postgres(Engine):
    def __init__(self, connection, duck):
        super().__init__("postgres", duck)
        self.connection = connection

    def create(self, name, sql):
        self.connection.execute(f"drop table if exists {name}; create table {name} as {sql}")

    def run(self, sql):
        cursor = self.connection.execute(sql)
        return [(column.name, column.type_display) for column in cursor.description], cursor.fetchall()

    def type_name(self, kind):
        name = types.engine_name(kind, "postgres").lower().replace("decimal", "numeric")
        return {"boolean": "bool", "smallint": "int2", "integer": "int4", "bigint": "int8", "real": "float4"}.get(
            name, name
        )


class Spark(Engine):
    def __init__(self, session, duck):
        super().__init__("spark", duck)
        self.session = session

    def create(self, name, sql):
        # A checkpoint, so that Spark runs each query as it would on a table, and does not fold it to constants.
        self.session.sql(sql).coalesce(1).localCheckpoint().createOrReplaceTempView(name)

    def run(self, sql):
        frame = self.session.sql(sql)
        columns = [(field.name, field.dataType.simpleString()) for field in frame.schema]
        frame = frame.toDF(*(f"c{index}" for index in range(len(columns))))
        # The client would move a zoned time to its own zone.
        plain = [
            f"cast(c{n} as timestamp_ntz)" if kind == "timestamp" else f"c{n}" for n, (_, kind) in enumerate(columns)
        ]
        return columns, frame.selectExpr(*plain).collect()

    def type_name(self, kind):
        return types.engine_name(kind, "spark").lower().removesuffix("_ltz")


def _as_text(column):
    if "STRUCT(" in column[1]:
        return json_text(identifier(column[0]), column[1])
    return f"{identifier(column[0])}::varchar{'[]' * column[1].endswith('[]')}"


def _normal(value):
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.time):  # Spark has DuckDB's text for it.
        return value.isoformat().rstrip("0") if value.microsecond else value.isoformat()
    return str(value) if type(value).__name__ == "UUID" else value


def _single(number):
    return number and struct.unpack("f", struct.pack("f", number))[0]


def _rank(row):
    return [(value is None, repr(value) if isinstance(value, list | None) else value) for value in row]


def _same(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        if ours == theirs == 0:
            return math.copysign(1, ours) == math.copysign(1, theirs)
        return math.isclose(ours, theirs, rel_tol=_LAST_DIGITS) or (math.isnan(ours) and math.isnan(theirs))
    return ours == theirs


@pytest.fixture(scope="module", params=["postgres", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request):
    with closing(duckdb.connect(config={"threads": 1})) as duck:
        duck.execute("set TimeZone = 'UTC'")
        duck.execute(f"create macro initcap{SHIPPED['initcap']}")
        duck.execute((HERE / "translation_tables.txt").read_text())
        if request.param == "spark":
            yield _filled(Spark(request.getfixturevalue("spark_session"), duck))
            return
        server = request.getfixturevalue("postgres_server")
        # In this collation, a sorts before B.
        run_sql(server, "drop database if exists translation")
        run_sql(server, "create database translation template template0 locale_provider icu icu_locale 'en-US'")
        with closing(connect(server.rpartition("/")[0] + "/translation")) as connection:
            connection.execute("set timezone = 'UTC'; set jit = off")
            yield _filled(Postgres(connection, duck))


def _filled(engine):
    for (table,) in engine.duck.execute("show tables").fetchall():
        engine.copy(table)
    return engine


def samples(rule):
    names = [""] if rule.role == "syntax" else rule.names.split(", ")
    written = (_named(sample, name) for name in names for sample in rule.samples.split("; ") if sample)
    return list(dict.fromkeys(written))


def _named(sample, name):
    """@ stands for the name, except in quotes and in the ^@ operator."""
    pieces = sample.split("'")
    pieces[::2] = [piece.replace("@", name).replace(f"^{name}", "^@") for piece in pieces[::2]]
    return "'".join(pieces)


def queries(section, expressions):
    whole = [each for each in expressions if each.startswith("select ")]
    if section == "Clauses" or whole == expressions:
        return expressions
    if whole:
        return whole + queries(section, [each for each in expressions if each not in whole])
    batches = [expressions[start : start + 40] for start in range(0, len(expressions), 40)]
    lists = [", ".join(f"{each} as {identifier(each)}" for each in batch) for batch in batches]
    if section == "Aggregates":
        return [f"select id % 3, {items} from edge group by 1" for items in lists] + [
            f"select {items} from edge where id < 0" for items in lists
        ]
    return [f"select id, {items} from edge left join nest using (id)" for items in lists]


def test_every_construct_has_a_sample():
    assert [rule.names for rules in SECTIONS.values() for rule in rules if not samples(rule)] == []


@pytest.mark.parametrize("section", SECTIONS)
def test_samples_give_duckdbs_answer(engine, section):
    allowed = [sample for rule in SECTIONS[section] if rule.rewrite(engine.dialect) for sample in samples(rule)]
    if engine.dialect == "spark" and engine.session.version.startswith("4.0."):
        allowed = [sample for sample in allowed if not _NOT_IN_SPARK_4_0.search(sample)]
    found = []
    for sql in queries(section, list(dict.fromkeys(allowed))):
        try:
            found += engine.differences(sql)
        except Exception as error:
            found.append(f"{sql[:200]} failed: {str(error)[:500]}")
    assert not found, "\n".join(found)


@pytest.mark.parametrize("section", SECTIONS)
def test_what_the_list_refuses_is_refused(engine, section):
    for rule in SECTIONS[section]:
        for sample in samples(rule) if rule.rewrite(engine.dialect) is None else []:
            with pytest.raises(SqlMistake, match="has no translation"):
                engine.answer(queries(section, [sample])[0])


@pytest.mark.parametrize(
    "sql",
    (HERE / "translation_queries.txt").read_text().split(";")[:-1],
    ids=lambda sql: sql.split("-- ")[1].split("\n")[0],
)
def test_whole_queries_give_duckdbs_answer(engine, sql):
    engine.define("net", "(price, cut := 0.1) as price * (1 - cut), (a, b, c) as a * b + c")
    engine.define("dear", "(floor) as table select * from pair where price > floor")
    assert engine.answer(sql)[1]
    assert engine.differences(sql) == []


def test_each_row_draws_one_random_number_for_each_call(engine):
    sql = "select round(random() * 1e6, 2), nullif(floor(random() * 2), 0), random() = random() from range(300)"
    rounded, picked, are_equal = zip(*engine.answer(sql)[1], strict=True)
    assert len(set(rounded)) > 290 and all(round(number, 2) == number for number in rounded)
    assert set(picked) == {None, 1} and not any(are_equal)
    assert 60 < len(engine.answer("from range(300) where random() < 0.5 order by random()")[1]) < 240


@pytest.mark.parametrize(
    "item",
    [
        "strptime(x, '%Y-%m-%d')",
        "try_strptime('epoch' || left(x, 0), '%d')",
        "('{\"a\": [' || id || ']}') ->> 'a'",
        "(f * 1e20)::text",
        "try_cast(n as time)",
    ],
)
def test_a_value_that_cannot_be_matched_stops_the_query(engine, item):
    with pytest.raises(Exception, match="Not in a form that every engine reads alike"):
        engine.answer(f"select {item} as a from edge")


@pytest.mark.parametrize(
    ("sql", "engines"),
    [
        ("select 5 as k, o, count(*) from edge group by rollup (k, o)", ()),
        ("select 'day' as k, count(*) from edge group by grouping sets ((k), ()) having k is null", ()),
        ("select j::int as k, j, count(*) from edge group by rollup (j::int, j)", ()),
        ("select j::int as k, j, count(*) from edge group by k, cube (j)", ()),
        ("select u::text as k, u, count(*) from edge group by grouping sets ((1), (u))", ()),
        ("select j::bigint as k, j, count(*) from edge group by rollup (k, j)", ("postgres", "spark")),
        ("select count(distinct z) from edge, lateral (select random() + id * 0 as z)", ()),
        ("select count(distinct (select random() + id * 0)) from edge", ()),
        ("select count(distinct z) from edge, (select random() as z)", ("postgres", "spark")),
        ("""select '{" a": 1, "a": 2}' ->> ' a' as a""", ("postgres",)),
        ("select s.a from (select {'a': 1} as s union all select {'A': 2})", ()),
        ("select if(o, {'a': 0.1::float}, {'a': f}).a as a from edge", ()),
        ("select if(o, {'a': o}, {'a': i}).a as a from edge", ()),
        (
            "select s.a, s.t from (select {'a': i, 't': dt} s from edge union all select {'a': d, 't': ts} from edge)",
            ("postgres",),
        ),
    ],
)
def test_a_query_is_refused_unless_the_engine_gives_duckdbs_answer(engine, sql, engines):
    if engine.dialect in engines:
        assert engine.differences(sql) == []
    else:
        with pytest.raises(SqlMistake, match="has no translation"):
            engine.answer(sql)


def test_the_second_of_two_equal_keys_is_never_taken(engine):
    sql = """select '{"a": {"b": 1, "b": 2}, "a": {"b": 3}}' ->> '$.a.b' as b"""
    if engine.dialect == "postgres":
        assert engine.differences(sql) == []
    else:
        with pytest.raises(Exception, match=r"MALFORMED_RECORD|DUPLICATE_KEY"):
            engine.answer(sql)


def test_a_decimal_quantile_is_duckdbs_where_the_processor_rounds_each_step(engine):
    """Where it fuses the multiplication and the addition, as ARM does, DuckDB's own can be one unit away."""
    rows = "(select n % 300 as g, (n * 7919 % 1000 * 0.01)::decimal(9, 2) as d from range(2000) t(n)) group by g"
    found = dict(engine.answer(f"select g, quantile_cont(d, 0.3) as q from {rows}")[1])
    groups = engine.duck.execute(f"select g, quantile_cont(d, 0.3), list((d * 100)::int order by d) from {rows}")
    for group, quantile, cents in groups.fetchall():
        place, part = divmod((len(cents) - 1) * 0.3, 1)
        low, high = cents[int(place) :][:2]
        assert found[group] * 100 == int(low + (high - low) * part)
        assert abs(found[group] - quantile) * 100 <= 1


def test_the_root_project_gives_duckdbs_answer(engine):
    text = (REPOSITORY / "macros/domain_of_url.sql").read_text()
    [macro] = examine_macros(text, "duckdb")
    engine.define(macro["name"], text[macro["start"] :][: macro["found"]["end"]])
    inputs = {
        "original": "select id, s as name, ['http://[::1]:8/', '[a@b/c]', '[a]b', s][id % 4 + 1] as url from edge",
        "raw_registrations": "select s as name, n as score, u as city from edge",
        "raw_people": "select s as name, d as age from edge",
        "raw_online_retail": "select s InvoiceNo, u StockCode, s Description, b Quantity, ts::text InvoiceDate, "
        "f UnitPrice, i CustomerID, u Country from edge",
    } | dict.fromkeys(
        ("api_customers", "csv_customers", "customers__rejects"),
        "select id, s as name, s as email, f as amount from edge",
    )
    first = ("customer_feeds", "customers", "registrations")
    models = sorted(REPOSITORY.glob("models/*/*.sql"), key=lambda path: (path.stem not in first, path.stem))
    checks = [path for path in REPOSITORY.glob("tests/*/*.sql") if path.parent.name not in ("python", "benchmarks")]
    for name, sql in [*inputs.items(), *((path.stem, path.read_text()) for path in models + checks)]:
        sql = sql.replace("{{ var('min_age') }}", "30").replace("order by id", "")
        assert name in inputs or engine.differences(sql) == [], name
        if name not in [path.stem for path in checks]:
            engine.duck.execute(f"create or replace table {name} as {sql}")
            engine.copy(name)
