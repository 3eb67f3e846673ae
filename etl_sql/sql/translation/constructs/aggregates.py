"""Aggregates and window functions. `{over}` stands for FILTER and OVER."""

from collections.abc import Sequence
from functools import partial

from etl_sql.sql.translation import types
from etl_sql.sql.translation.constructs.lists import list_of
from etl_sql.sql.translation.constructs.rules import AS_IS, REFUSED, Call, Rule, both
from etl_sql.sql.translation.values import Refusal, SortKey, Value


def _total_type(args: Sequence[Value]) -> str:
    return types.decimal(38, types.digits(args[0].type)[1]) if types.is_decimal(args[0].type) else "HUGEINT"


def _total(call: Call) -> str:
    """The engines' own totals are narrower than DuckDB's."""
    kind = types.engine_name(_total_type(call.args), call.dialect)
    is_narrow = call.dialect == "spark" and call.args[0].type not in ("TINYINT", "SMALLINT", "INTEGER")
    return call.fill(f"CAST(SUM({{distinct}}{f'CAST({{0}} AS {kind})' if is_narrow else '{0}'}){{over}} AS {kind})")


def _mean(call: Call) -> str:
    """The engines' own AVG of a decimal rounds. DuckDB divides counts of the smallest unit, and so rounds once."""
    scale = types.digits(call.args[0].type)[1]
    total, count = _total(call), call.fill("NULLIF(COUNT({distinct}{0}){over}, 0)")
    if 0 < scale <= 18:
        total = f"{total} * {10**scale}"
        count = f"({count} * {types.plain_cast(f'1e{scale}', 'DOUBLE', call.dialect)})"
    return f"({types.plain_cast(total, 'DOUBLE', call.dialect)} / {count})"


def _extreme(call: Call) -> str:
    if call.args[0].type == "BOOLEAN":
        return call.fill(f"BOOL_{'AND' if call.name == 'min' else 'OR'}({{0}}){{over}}")
    if call.args[0].type == "UUID":
        return call.fill("""CAST({name}(CAST({0} AS TEXT) COLLATE "C"){over} AS UUID)""")
    return call.fill("{name}({0:bytewise}){over}")


def without_window(call: Call) -> None:
    if call.over or call.distinct:
        raise Refusal(f"{call.name}() with {'OVER' if call.over else 'DISTINCT'}")


def _any_value(call: Call) -> str:
    """Takes the first value that is not NULL."""
    without_window(call)
    if call.dialect == "postgres":
        return f"((ARRAY_REMOVE({_list(call)}, NULL))[1])"
    return f"GET(ARRAY_COMPACT({_list(call)}), 0)" if call.order else call.fill("FIRST({0}, TRUE){over}")


def _grouping(call: Call) -> str:
    bits = (f"GROUPING({arg}) * {2**place}" for place, arg in enumerate(reversed(call.args)))
    return f"CAST({' + '.join(bits)} AS BIGINT)"


def _ratio_of_spreads(call: Call) -> str:
    """Where a column does not vary, DuckDB gives NaN."""
    spread = "SQRT(REGR_SXX({all}){over} * REGR_SYY({all}){over})" if call.name == "corr" else "REGR_SXX({all}){over}"
    ratio = f"COALESCE(REGR_SXY({{all}}){{over}} / NULLIF({spread}, 0), CAST('NaN' AS {{type}}))"
    if call.distinct or call.filter:
        raise Refusal(f"{call.name}() with DISTINCT or FILTER")
    return call.fill(f"(CASE WHEN REGR_COUNT({{all}}){{over}} > 0 THEN {ratio} END)")


def _comparison(keys: Sequence[SortKey]) -> str:
    cases = ""
    for index, key in enumerate(keys):
        left, right = f"_left.key{index}", f"_right.key{index}"
        less, null = 1 if key.descending else -1, -1 if key.nulls_first else 1
        cases += f"WHEN {left} < {right} THEN {less} WHEN {left} > {right} THEN {-less} "
        cases += f"WHEN {left} IS NULL AND {right} IS NOT NULL THEN {null} "
        cases += f"WHEN {left} IS NOT NULL AND {right} IS NULL THEN {-null} "
    return f"(_left, _right) -> CASE {cases}ELSE 0 END"


def _list(call: Call) -> str:
    if call.dialect == "postgres":
        return call.fill("ARRAY_AGG({distinct}{0:bytewise}{order}){over}")
    # Spark's COLLECT_LIST drops NULLs and keeps no order, so it is given structs to sort.
    fields = "".join(f", 'key{index}', {key.value}" for index, key in enumerate(call.order))
    rows = call.fill("COLLECT_LIST({distinct}NAMED_STRUCT('item', {0}") + fields + call.fill(")){over}")
    ordered = f"ARRAY_SORT({rows}, {_comparison(call.order)})" if call.order else rows
    return f"IF(SIZE({rows}) > 0, {ordered}.item, NULL)"


def _joined(call: Call) -> str:
    separator = call.args[1].sql if call.args[1:] else "','"
    if call.dialect == "postgres":
        return call.fill("STRING_AGG({distinct}{0:bytewise}, ") + separator + call.fill("{order}){over}")
    return call.fill("IF(COUNT({0}){over} > 0, ") + f"ARRAY_JOIN({_list(call)}, {separator}), NULL)"


def _end(call: Call) -> str:
    without_window(call)
    if not call.order:
        raise Refusal(f"{call.name}() with no ORDER BY")
    if call.name == "last":
        call = call._replace(order=[SortKey(value, not down, not first) for value, down, first in call.order])
    return f"GET({_list(call)}, 0)" if call.dialect == "spark" else f"(({_list(call)})[1])"


def _by(call: Call) -> str:
    """DuckDB skips a row in which either value is NULL."""
    without_window(call)
    key, is_max = "(CASE WHEN {0} IS NOT NULL THEN {1:bytewise} END)", "max" in call.name
    if call.dialect == "spark":
        return call.fill(f"{'MAX' if is_max else 'MIN'}_BY({{0}}, {key.replace(':bytewise', '')}){{over}}")
    order = f"{key} {'DESC' if is_max else 'ASC'} NULLS LAST"
    return call.fill(f"((ARRAY_AGG(CASE WHEN {{1}} IS NOT NULL THEN {{0}} END ORDER BY {order}){{over}})[1])")


_aggregate, _ordered = partial(both, role="aggregate"), partial(both, role="ordered aggregate")
_TALLY = "CAST(SUM({distinct}CAST({0} AS INTEGER)){over} AS {type})"

AGGREGATES = [
    _aggregate("count", "", "BIGINT", "COUNT(*){over}", "@(*); @(); @(*) filter (where i > 0)"),
    _aggregate(
        "count", "any", "BIGINT", AS_IS, "@(i); @(distinct s); @(l); @(distinct j) filter (where o); @(1); @(null)"
    ),
    _aggregate(
        "sum",
        "exact",
        _total_type,
        _total,
        "@(i); @(b); @(d); @(w); @(distinct j); @(d) filter (where i > 99); @(d * e)",
    ),
    # DuckDB starts from a positive zero, and PostgreSQL from the first value.
    Rule(
        "sum",
        "DOUBLE",
        "DOUBLE",
        "(SUM({distinct}{0}){over} + 0)",
        AS_IS,
        "@(f); @(distinct f); @(r); @(-f) filter (where f = 0)",
        role="aggregate",
    ),
    _aggregate("sum, count_if, countif", "BOOLEAN", "HUGEINT", _TALLY, "@(o); @(i > 99); @(o) filter (where i > 99)"),
    _aggregate("avg, mean", "exact", "DOUBLE", _mean, "@(i); @(d); @(w); @(distinct j); @(e) filter (where i > 99)"),
    _aggregate("avg, mean", "DOUBLE", "DOUBLE", "AVG({distinct}{0}){over}", "@(f); @(r)"),
    Rule(
        "min, max",
        "ordered",
        "same",
        _extreme,
        AS_IS,
        "@(i); @(s); @(u); @(d); @(f); @(ts); @(o); @(g); @(i / j); @(r); @(ts::time); @(ts - dt)",
        role="aggregate",
    ),
    _aggregate("bool_and, bool_or", "BOOLEAN", "BOOLEAN", AS_IS, "@(o); @(i > 0)"),
    _aggregate(
        "stddev, stddev_samp, stddev_pop, variance, var_samp, var_pop",
        "DOUBLE",
        "DOUBLE",
        AS_IS,
        "@(f); @(i); @(d) filter (where i = 7)",
    ),
    _aggregate("covar_pop, covar_samp", "DOUBLE, DOUBLE", "DOUBLE", AS_IS, "@(f, i)"),
    _aggregate("corr, regr_slope", "DOUBLE, DOUBLE", "DOUBLE", _ratio_of_spreads, "@(e, j); @(i, 1)"),
    _aggregate(
        "grouping, grouping_id",
        "any, ...",
        "BIGINT",
        _grouping,
        "select o, j, @(o), @(j, o), count(*) from edge group by cube (o, j); "
        "select j + 1 as k, @(j + 1) from edge group by rollup (k) having @(j + 1) = 1 or k > 1 order by @(j + 1), k; "
        "select o, @(o), @(o, j) from edge where false group by rollup (o, j); select o, @(o) from edge group by o",
    ),
    _ordered(
        "any_value",
        "plain",
        "same",
        _any_value,
        "@(id % 3); @(if(id > 9, 'late', null)); @(s order by id desc); @(i order by i nulls first); "
        "@(d) filter (where id = 5)",
    ),
    _aggregate(
        "arg_max, arg_min, max_by, min_by",
        "plain, plain",
        "same",
        _by,
        "@(s, id); @(id, s); @(i, dt); @(id, d) filter (where d is null)",
    ),
    _ordered(
        "list, array_agg",
        "plain",
        list_of,
        _list,
        "@(s order by s); @(i order by o desc, s nulls first, id); @(distinct u order by u desc); "
        "@(d order by id) filter (where i > 99)",
    ),
    _ordered(
        "string_agg, group_concat, listagg", "printable", "VARCHAR", _joined, "@(s order by s); @(i order by id desc)"
    ),
    _ordered(
        "string_agg, group_concat, listagg",
        "printable, 'text'",
        "VARCHAR",
        _joined,
        "@(s, ' {} ' order by id); @(distinct u, '' order by u); @(s, '-') filter (where s is null)",
    ),
    _ordered("first, last", "plain", "same", _end, "@(s order by id); @(i order by s desc, id)", "With ORDER BY."),
]

_window, _framed = partial(both, role="window"), partial(both, role="framed window")
_COUNTED = "CAST({name}({all}){over} AS BIGINT)"
_BY_ID = "over (partition by o order by id)"

WINDOWS = [
    _window(
        "row_number",
        "",
        "BIGINT",
        _COUNTED,
        f"@() {_BY_ID}; @() over (order by s desc, id); @() over (partition by id)",
    ),
    _window(
        "rank, dense_rank",
        "",
        "BIGINT",
        _COUNTED,
        "@() over (order by j); @() over (order by u nulls first); @() over ()",
    ),
    _window("percent_rank, cume_dist", "", "DOUBLE", AS_IS, "@() over (partition by o order by j desc)"),
    _window("ntile", "positive", "BIGINT", _COUNTED, f"@(3) {_BY_ID}"),
    _window("lag, lead", "plain", "same", AS_IS, f"@(s) {_BY_ID}; @(i) over (order by id rows 1 preceding)"),
    _window("lag, lead", "plain, count", "same", AS_IS, f"@(d, 2) {_BY_ID}; @(d, 0) {_BY_ID}"),
    _window(
        "lag, lead",
        "T, count, T",
        "same",
        AS_IS,
        f"@(d, 1, 0) {_BY_ID}; @(s, 2, 'none') {_BY_ID}; @(i, 1, 0.5) {_BY_ID}; @(i, 1, j) {_BY_ID}",
    ),
    _framed(
        "first_value, last_value",
        "plain",
        "same",
        AS_IS,
        f"@(s) {_BY_ID}; @(i) over (order by id rows between 1 preceding and 2 following)",
    ),
    _framed("nth_value", "plain, positive", "same", AS_IS, f"@(s, 2) {_BY_ID}"),
    Rule(
        "first_value IGNORE NULLS, last_value IGNORE NULLS",
        "plain",
        "same",
        REFUSED,
        lambda call: call.fill(call.name.split()[0] + "({0}) IGNORE NULLS{over}"),
        f"last_value(i ignore nulls) {_BY_ID}; first_value(s ignore nulls) {_BY_ID}",
        role="framed window",
    ),
]
