"""Comparisons and conditions."""

from etl_sql.sql.translation.constructs.rules import AS_IS, Call, Rule, both

_PAIRS = (
    "i @ j; s @ u; d @ e; d @ i; f @ d; b @ 2; dt @ ts; dt @ '2020-02-29'; "
    "o @ (i > 0); i @ null; tz @ ts; s @ 'a'; g @ g; g @ 'F0000000-0000-4000-8000-000000000001'; "
    "d::decimal(38, 0) @ (w + 2)::decimal(38, 10); r @ 1.5; e::float @ e; r @ f; r @ b; o @ 1; ts::time @ '12:30:45'; "
    "ts - dt @ tz - ts"
)


def _among(call: Call) -> str:
    return f"({call.args[0]} IN ({', '.join(arg.sql for arg in call.args[1:])}))"


RULES = [
    both("=, <>, IS DISTINCT FROM, IS NOT DISTINCT FROM", "ordered, ordered", "BOOLEAN", AS_IS, _PAIRS),
    Rule("<, <=, >, >=", "ordered, ordered", "BOOLEAN", "({0:bytewise} {name} {1:bytewise})", AS_IS, _PAIRS),
    Rule(
        "BETWEEN",
        "ordered, ordered, ordered",
        "BOOLEAN",
        "({0:bytewise} BETWEEN {1:bytewise} AND {2:bytewise})",
        "({0} >= {1} AND {0} <= {2})",
        "i @ j and 7; s not @ 'B' and 'b'; d @ 0.06 - 0.01 and 2.5; ts @ '2020-01-01' and dt",
    ),
    both(
        "IN",
        "ordered, ordered, ...",
        "BOOLEAN",
        _among,
        "g @ (upper(g::text), null); i @ (1, 7, j); i not @ (1, null); s @ ('', 'a'); d @ (2.5, 0)",
    ),
    both("AND, OR", "BOOLEAN, BOOLEAN", "BOOLEAN", AS_IS, "o @ i > 0; o @ null; o or i > 0 @ j > 0"),
    both("NOT", "BOOLEAN", "BOOLEAN", AS_IS, "@ o; @ i > j; @ o is null"),
    both("IS NULL", "any", "BOOLEAN", AS_IS, "i @; l @; s is not null; i = j @"),
    both("IS TRUE, IS FALSE", "BOOLEAN", "BOOLEAN", AS_IS, "o @; (i > 0) is not true; o is not false; i > j @"),
    both(
        "coalesce, ifnull",
        "T, ...",
        "T",
        "COALESCE({all}, NULL)",
        "@(i, j); @(d, 0); @(s, 'x'); @(dt, ts); @(y, 1); @(f, e); @(l, l); @(r, d); @(d::decimal(38, 2), e); @(o, 2)",
    ),
    both("if", "BOOLEAN, T, T", "T", "(CASE WHEN {0} THEN {1} ELSE {2} END)", "@(o, i, d); @(i > 0, 'a', null)"),
    Rule(
        "greatest, least",
        "ordered, ...",
        "T",
        "{name}({all_bytewise})",
        "{name}({all}, NULL)",
        "@(i, j); @(s, u, 'B'); @(d, i, null); @(dt, ts); @(f, 0); @(i)",
    ),
]
