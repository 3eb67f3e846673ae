"""The syntax that the translator writes itself, each with the samples that hold it to DuckDB's answer."""

from etl_sql.sql.translation.constructs.rules import AS_IS, REWRITTEN, Rule


def _syntax(name: str, postgres: str, spark: str, *samples: str, note: str = "") -> Rule:
    return Rule(name, "", "", postgres, spark, "; ".join(samples), note, "syntax")


def _as_is(name: str, *samples: str, note: str = "") -> Rule:
    return _syntax(name, AS_IS, AS_IS, *samples, note=note)


def _rewritten(name: str, *samples: str, note: str = "") -> Rule:
    return _syntax(name, REWRITTEN, REWRITTEN, *samples, note=note)


CLAUSES = [
    _as_is(
        "SELECT, WHERE, DISTINCT",
        "select * from edge where i > 0",
        'select KEY, p."LABEL" as "a ""b`", main.edge.id, 1 + 1 from main.edge, pair p where id = 1',
        "select distinct o, j > 0 from edge",
    ),
    _rewritten("FROM first", "from pair", "from pair select label where key > 1"),
    _rewritten(
        "* with EXCLUDE, REPLACE or RENAME",
        "select p.* exclude (key) replace (price * 2 as price) from pair p",
        "select * rename (key as k) from pair",
    ),
    _rewritten(
        "An alias used later in the same SELECT",
        "select i + 1 as a, a * 2 as c, -j as j, j as k from edge where c > 0",
        "select o, sum(i) as i, i + 1 as more from (select o, i as i from edge) where false group by o, i",
        "select o, sum(i) as i from edge group by o having i > 0",
    ),
    _as_is(
        "JOIN: inner, LEFT, RIGHT, FULL, CROSS",
        "select id, label from edge join pair on j = key",
        "select id, label from edge e left join pair p on e.j = p.key and p.price > 1 right join (select 1 z) on id "
        "= z",
        "select id, label from edge full outer join pair on j = key cross join (select 1)",
    ),
    _rewritten(
        "USING",
        "select * from (select id, j as key from edge) join pair using (key)",
        "select *, a.key from (select id, j as key from edge) a full join pair using (key) left join pair c using "
        "(key)",
        "select * from (select id, b as key from edge) right join pair using (key)",
    ),
    _rewritten("NATURAL joins", "select * from (select id, j as KEY from edge) natural left join pair"),
    _syntax(
        "SEMI and ANTI joins",
        REWRITTEN,
        AS_IS,
        "select id from edge semi join pair on j = key where id > 1 or o",
        "select * from pair anti join (select j as key from edge) using (key)",
    ),
    _as_is(
        "LATERAL",
        "select id, z from edge, (select j + 1 as z)",
        "select id, z from edge left join lateral (select count(*) z from pair where key = j) on true",
    ),
    _as_is(
        "WITH",
        "with pair as (select key + 1 as key from pair), b(k) as materialized (from pair) select * from b, pair",
        "select * from (with a as (select 1 x, 2 X, null n) select * from a)",
    ),
    _as_is(
        "WITH RECURSIVE",
        "with recursive n(x, s) as (select 1, 'a' union all select x + 1, s || 'b' from n where x < 4) from n",
        note="With UNION ALL.",
    ),
    _as_is(
        "Subqueries: scalar, EXISTS, IN",
        "select id, (select max(price) from pair where key = j), (select count(*) from pair where key = j) from edge",
        "select id from edge where exists (from pair where key = j) or not exists (from pair edge where key = i)",
        "select id from edge where j not in (select key from pair where key > 1) and i in (select price from pair)",
        "select id from edge where j not in (select key from pair)",
        "select id, j in (select key from pair), j not in (select key from pair), i in (select 7) from edge",
        "select id from edge where (j in (select key from pair)) is null",
        "select id, (select label from pair where key = j order by label limit 1) from edge",
    ),
    _as_is(
        "UNION, INTERSECT, EXCEPT",
        "select j from edge union select price from pair union all select null order by 1 desc limit 20",
        "select j from edge except all select key from pair",
        "select j from edge except select key from pair intersect select 2",
        "(select u from edge order by u limit 3) intersect all select u from edge order by u",
    ),
    _rewritten("UNION BY NAME", "select id, s from edge union all by name select label as S, key from pair"),
    _as_is(
        "VALUES", "from (values (1, 'a', null), (2.5, null, null)) v(n)", "values (1, date '2020-01-01'), (2, null)"
    ),
    _as_is(
        "GROUP BY, HAVING",
        "select j % 2 as odd, upper(u), count(*), 'x' from edge group by odd, 2, 4 having sum(i) > 0 or max(s) > 'a'",
        "select initcap(u), round(f, 1), count(*) from edge group by 1, 2",
        "select 5 as five, count(*) from edge where false group by five",
    ),
    _rewritten(
        "GROUP BY ALL",
        "select o, 1, sum(i), j + 1 as k from edge group by all",
        "select 1, count(*) from edge where false group by all",
    ),
    _syntax(
        "ROLLUP, CUBE, GROUPING SETS",
        AS_IS,
        REWRITTEN,
        "select o, count(*), sum(i), max(s), 'all' from edge where id < 0 group by rollup (o)",
        "select o, j + 1, count(*) + 1, rank() over (order by sum(d)) from edge where false group by cube (o, j + 1)",
        "select count(*) from edge where id < 0 group by grouping sets ((), (o), ())",
        "select o, count(*) from edge where id < 0 group by rollup (o) having count(*) > 0",
        "select o, u, count(*) from edge where id < 0 group by u, rollup (o)",
        "select count(*) from edge where id < 0 group by ()",
        "select 'day' as k, 5, date_trunc('day', ts), count(*) from edge group by k, 2, rollup (3)",
        "select k, upper(k), n, count(*) from (select 'day' as k, 5 as n from edge) group by cube (k, n)",
        "select o, j, sum(i) from edge group by rollup (o, j)",
        "select o, u, count(*) from edge group by u, cube (o)",
        "select o, j, count(*) from edge group by grouping sets ((o), (o, j))",
        note="A key must read a column, and be written in one way.",
    ),
    _as_is(
        "OVER, WINDOW",
        "select id, sum(d) over (partition by o order by j), avg(i) over w, count(*) over (w rows 1 preceding) from "
        "edge window w as (order by id)",
        "select id, min(s) over (order by id rows between 1 following and unbounded following), sum(i) over (order "
        "by j desc range between 1 preceding and 2 following) from edge",
        "select id, sum(i) filter (where o) over (order by id), count(*) filter (where o) over () from edge",
        "select id, list(s) over (order by id), string_agg(u) over (order by id) from edge",
        "select o, sum(sum(i)) over (order by o), rank() over (order by count(*)) from edge group by o",
        "select id, count(*) over (order by dt range between interval 8 days preceding and current row), sum(i) over "
        "(order by ts desc range between interval '9000 hours' preceding and current row) from edge",
        note="ROWS frames, and RANGE frames over integers or by a fixed number of days or less.",
    ),
    _rewritten(
        "QUALIFY",
        "select * from pair qualify row_number() over (partition by key order by label desc) = 1",
        "select distinct o, rank() over (order by o) as z from edge qualify z > 1 and id > 1 order by z",
    ),
    _rewritten("DISTINCT ON", "select distinct on (o) id, s from edge order by o, s desc, id"),
    _rewritten(
        "ORDER BY, ORDER BY ALL, LIMIT, OFFSET",
        "select s from edge order by s",
        "select id, -i as i from edge order by i desc, j nulls first, 1 limit 5 offset 2",
        "select u, j from edge order by all desc",
        "select u from edge group by u order by count(*) desc, lower(u), u",
        "select distinct u from edge order by u offset 1",
        note="NULLs come last, and text sorts by its bytes.",
    ),
    _rewritten(
        "unnest, range, generate_series",
        "select id, unnest(l) || '!' from edge",
        "select id, z from edge, unnest(l) as t(z)",
        "select * from range(3), generate_series(1, 2) g(n)",
        note="One `unnest` in a select list, with no grouping or windows.",
    ),
]

VALUES = [
    _as_is(
        "Literals",
        r"1; -2147483648; 3000000000; 0.50; .5 + d; 1e2; 1_000; 'it''s \ ${x} é {0} %s'; true; date '2020-02-29'; "
        r"timestamp '2020-02-29 01:02:03.5'",
    ),
    _as_is(
        "CASE, nullif",
        "case when i > 0 then d when o then 1 end; case j when 0 then 'none' when 2 then s else u end; "
        "case when o then y else 1 end; nullif(i, 7); nullif(i, d); nullif(s, ''); "
        "case when j <> 0 then i // j else 0 end",
    ),
    _rewritten(
        "CAST among numbers and booleans",
        "f::int; d::int; e::bigint; e::decimal(9, 2); f::decimal(12, 2); f::decimal(38, 10); f::decimal(9, 0); "
        "i::decimal; d::double; r::double; b::hugeint; j::smallint; o::int; i::boolean; w::double; "
        "f::float; d::float; w::float; b::float; h::float; o::float; r::bigint; r::decimal(18, 1)",
    ),
    _rewritten(
        "CAST among dates and times",
        "ts::date; dt::timestamp; tz::timestamp; tz::date; ts::timestamptz; dt::timestamptz; ts::time; date(ts); "
        "date(dt::text)",
    ),
    _rewritten(
        "CAST to text",
        "i::text; d::varchar; w::text; h::text; (d * e)::text; coalesce(d, 0)::text; o::text; dt::text; ts::text; "
        "g::text; s::varchar(1); tz::text; ts::time::text; f::text; (i / j)::text; (f * 1e10)::text; (f / 1e5)::text; "
        "(f / 1e12)::text; pow(2, j - 46)::text; round(f / 100, 1)::text",
        note="Not from FLOAT or INTERVAL.",
    ),
    _rewritten(
        "CAST from text",
        "(ts::text || ' UTC')::timestamp; (ts::text || ' UTC')::timestamptz; (ts::text || ' UTC')::date; "
        "n::int; n::bigint; n::decimal(9, 2); n::double; ts::text::timestamp; ts::text::date; dt::text::timestamptz; "
        "o::text::boolean; 'nan'::double; n::float; ts::time::text::time; time '1:02'; '23:59:59.50'::time; "
        "upper(g::text)::uuid",
        note="Plain numbers and UUIDs, and ISO dates and times in UTC.",
    ),
    _rewritten(
        "TRY_CAST",
        "try_cast(x as int); try_cast(x as tinyint); try_cast(x as decimal(4, 1)); try_cast(x as double); "
        "try_cast(x as date); try_cast(x as timestamp); try_cast(x as boolean); try_cast(s as int); "
        "try_cast(n as int); try_cast(i as bigint); try_cast('x' as int); try_cast('-' as int); "
        "try_cast('.' as double); try_cast('' as double); try_cast('0000-00-00' as date); "
        "try_cast(strftime(dt, '%d/%m/%Y') as date); try_cast(strftime(ts, '%m-%d-%Y %H:%M') as timestamp); "
        "try_cast(b as int); try_cast(e as tinyint); try_cast(e as decimal(5, 2)); try_cast(i as decimal(2, 1)); "
        "try_cast(f as smallint); try_cast(i / j as int); try_cast(f as decimal(3, 2)); try_cast(r as int); "
        "try_cast(f * 1e35 as float); try_cast(i / j as float); try_cast(u as time); try_cast(h as bigint); "
        "try_cast(s as uuid)",
    ),
]
