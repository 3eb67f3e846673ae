"""Translates an expression: finds its columns and its type, and hands each call to its entry in constructs/."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlglot import exp

from etl_sql.core.columns import fold
from etl_sql.core.type_names import arguments_of
from etl_sql.sql.translation import literals, types
from etl_sql.sql.translation.casts import convert
from etl_sql.sql.translation.constructs import json_paths, structs, translate_call
from etl_sql.sql.translation.constructs.rules import Call
from etl_sql.sql.translation.scopes import ANYTHING, REST, Known, Query, Scope
from etl_sql.sql.translation.values import Refusal, SortKey, Value, blaming, quoted, string

_PAIR = ("this", "expression")
_LONGEST = 1_000_000  # Where sharing.py cannot name an argument, nested rewrites multiply.
# Syntax that is only another way to write a call: its name in constructs/, and where its arguments are.
_SPELLINGS: dict[type[exp.Expr], tuple[str, tuple[str, ...]]] = {
    exp.Add: ("+", _PAIR), exp.Sub: ("-", _PAIR), exp.Mul: ("*", _PAIR), exp.Div: ("/", _PAIR),
    exp.IntDiv: ("//", _PAIR), exp.Mod: ("%", _PAIR), exp.Pow: ("pow", _PAIR), exp.DPipe: ("||", _PAIR),
    exp.EQ: ("=", _PAIR), exp.NEQ: ("<>", _PAIR), exp.LT: ("<", _PAIR), exp.LTE: ("<=", _PAIR), exp.GT: (">", _PAIR),
    exp.GTE: (">=", _PAIR), exp.NullSafeEQ: ("IS NOT DISTINCT FROM", _PAIR),
    exp.NullSafeNEQ: ("IS DISTINCT FROM", _PAIR), exp.And: ("AND", _PAIR), exp.Or: ("OR", _PAIR),
    exp.Not: ("NOT", ("this",)), exp.Neg: ("-", ("this",)), exp.Between: ("BETWEEN", ("this", "low", "high")),
    exp.In: ("IN", ("this", "expressions")), exp.Like: ("LIKE", _PAIR), exp.ILike: ("ILIKE", _PAIR),
    exp.RegexpFullMatch: ("regexp_full_match", _PAIR), exp.StartsWith: ("starts_with", _PAIR),
    exp.StrPosition: ("strpos", ("this", "substr")), exp.Substring: ("substring", ("this", "start", "length")),
    exp.Array: ("list_value", ("expressions",)),
    exp.CurrentDate: ("today", ()), exp.CurrentTimestamp: ("now", ()),
    exp.Localtimestamp: ("current_localtimestamp", ()), exp.AtTimeZone: ("timezone", ("zone", "this")),
}  # fmt: skip
_NAMES = {
    "joins": "A join in brackets",
    "pivots": "PIVOT",
    "pivot": "PIVOT",
    "sample": "SAMPLE",
    "regexplike": "The ~ operator",
    "tuple": "A row value",
    "bytestring": "An e'…' string",
    "propertyeq": "A named argument",
    "dot": "A method",
    "limit_options": "LIMIT with PERCENT or TIES",
    "when": "AT",
    "jsonextract": "-> with no ->> after it",
    "offset": "WITH ORDINALITY",
}


class Expressions(ABC):
    def __init__(self, dialect: str, resolve: Callable[[Sequence[str]], Known] | None, collects: bool = False) -> None:
        """With no `resolve`, tables have unknown columns. If it `collects`, refusals are listed and not raised."""
        self.dialect, self.resolve = dialect, resolve
        self._collects = collects
        self.refusals: list[Refusal] = []
        self._aliases: set[str] = set()

    @abstractmethod
    def query(self, node: exp.Expr, outer: Scope | None) -> Query: ...

    @abstractmethod
    def function(self, node: exp.Expr, scope: Scope) -> Value: ...

    @abstractmethod
    def unnest(self, node: exp.Expr, scope: Scope) -> Value: ...

    @property
    def knows_types(self) -> bool:
        """Whether every value so far has its real type and SQL. One that was refused has neither."""
        return self.resolve is not None and not self.refusals

    def refuse(self, refusal: Refusal) -> None:
        if not self._collects:
            raise refusal
        self.refusals.append(refusal)

    def allow(self, node: exp.Expr, *keys: str) -> None:
        """Refuses every part of a node but these, so that nothing which sqlglot parsed is dropped unseen."""
        for key, part in node.args.items():
            if part and key not in keys:
                place = part[0] if isinstance(part, list) else part
                name = _NAMES.get(key) or f"{key.strip('_').upper()} in {node.key.upper()}"
                self.refuse(Refusal(name, place if isinstance(place, exp.Expr) else node))

    def alias(self, name: str) -> str:
        """A name that no other table in the statement has, so that a subquery never hides one."""
        stem = candidate = name.encode()[:50].decode(errors="ignore")
        while candidate.lower() in self._aliases:
            candidate = f"{stem}_{len(self._aliases)}{'_' * (len(candidate) - len(stem))}"
        self._aliases.add(candidate.lower())
        return quoted(candidate, self.dialect)

    def call(self, name: str, *args: Value) -> Value:
        if name in ("date_part", "datepart") and args and str(args[0].constant).lower() == "epoch":
            return self.call("epoch", *args[1:])
        return translate_call(Call(name, self.dialect, args))

    def value(self, node: exp.Expr, scope: Scope) -> Value:
        try:
            value = self._value(node, scope)
            if len(value.sql) > _LONGEST:
                raise Refusal("Nesting this deep, unless its inner part moves to a model of its own,")
            return value
        except Refusal as refusal:
            refusal.node = refusal.node or node
            self.refuse(refusal)
            return ANYTHING

    def condition(self, node: exp.Expr, scope: Scope) -> str:
        with blaming(node):
            return convert(self.value(node, scope), "BOOLEAN", self.dialect).sql

    def sort_key(self, node: exp.Expr, value: Value) -> SortKey:
        self.allow(node, "this", "desc", "nulls_first")
        if types.is_enum(value.type):
            value = _place_in_enum(value, self.dialect)
        if not types.is_ordered(value.type):
            raise Refusal(f"Sorting by {value.type}", node)
        return SortKey(self.non_literal(value), bool(node.args.get("desc")), bool(node.args.get("nulls_first")))

    def non_literal(self, value: Value) -> Value:
        """In GROUP BY and ORDER BY, an engine takes a bare number for a position."""
        if re.fullmatch(r"[-(\d)]+|NULL|TRUE|FALSE", value.sql):
            return Value(f"COALESCE({value}, NULL)", value.type)
        return value

    def require_comparable(self, values: Iterable[Value], node: exp.Expr) -> None:
        for value in values:
            if not (types.is_ordered(value.type) or types.is_list(value.type) or types.is_enum(value.type)):
                raise Refusal(f"Comparing values of {value.type}", node)

    def _value(self, node: exp.Expr, scope: Scope) -> Value:
        if (literal := literals.read(node, self.dialect)) is not None:
            return literal
        if isinstance(node, exp.In) and node.args.get("query"):
            return self._in_query(node, scope)
        if type(node) in _SPELLINGS:
            return self._spelled(node, scope)
        if isinstance(node, exp.Anonymous | exp.Window | exp.Filter | exp.IgnoreNulls | exp.WithinGroup):
            return self.function(node, scope)
        if isinstance(node, exp.Unnest | exp.Explode):
            return self.unnest(node, scope)
        if handler := _HANDLERS.get(type(node)):
            return handler(self, node, scope)
        raise unknown(node)

    def _spelled(self, node: exp.Expr, scope: Scope, *more: Value) -> Value:
        name, keys = _SPELLINGS[type(node)]
        self.allow(node, *keys, "negate", "safe", "value_constructor", "returns_list_for_maps")
        parts = [part for key in keys for part in (node.expressions if key == "expressions" else [node.args.get(key)])]
        args = [self.value(part, scope) for part in parts if part is not None]
        if name == "-" and len(args) == 1 and isinstance(args[0].constant, int) and args[0].type in types.INTEGER_BITS:
            return Value(f"(- {args[0]})", args[0].type, -args[0].constant)
        result = self.call(name, *args, *more)
        return self.call("NOT", result) if node.args.get("negate") else result

    def _column(self, node: exp.Column, scope: Scope) -> Value:
        self.allow(node, "this", "table", "db", "catalog")
        if not isinstance(node.this, exp.Identifier):
            raise Refusal("This use of *")
        names = [part.name for part in node.parts]
        # A schema and a table may come before the column, and fields after it.
        at = next((index + 1 for index, name in enumerate(names[:-1]) if scope.has_table(name)), 0)
        if at == 1 and names[2:] and scope.has_table(names[1]) and fold(names[0]) == fold(names[1]):
            at = 2  # The schema has the name of its table.
        value, depth = scope.find(names[at - 1] if at else "", names[at])
        if depth < node.meta.get("subqueries", 0) and self.knows_types:
            raise Refusal(f"Passing {node.name} to a macro whose subquery has a column of that name")
        for name in names[at + 1 :]:
            value = self._field(value, name)
        return value

    def _field(self, value: Value, name: str) -> Value:
        return self.call("struct_extract", value, Value("", "VARCHAR", name))

    def _dot(self, node: exp.Dot, scope: Scope) -> Value:
        if not isinstance(node.expression, exp.Identifier):
            raise unknown(node)
        return self._field(self.value(node.this, scope), node.expression.name)

    def _bracket(self, node: exp.Bracket, scope: Scope) -> Value:
        self.allow(node, "this", "expressions", "returns_list_for_maps")
        args = [self.value(part, scope) for part in (node.this, *node.expressions)]
        return self.call("struct_extract" if isinstance(args[-1].constant, str) else "list_extract", *args)

    def struct(self, node: exp.Expr, scope: Scope) -> Value:
        if not all(isinstance(each, exp.PropertyEQ) for each in node.expressions):
            raise Refusal("A struct with a field that has no name")
        fields = {each.this.name: self.value(each.expression, scope) for each in node.expressions}
        return structs.packed(fields, self.dialect)

    def json_text(self, node: exp.Expr, scope: Scope) -> Value:
        """Translates `->>`, along with each `->` before it, as one path."""
        paths: list[Value] = []
        while (pair := _json_arguments(node, is_last=not paths)) is not None:
            paths.insert(0, self.value(pair[1], scope))
            node = pair[0]
        if not paths:
            raise Refusal("json_extract_string() with these arguments")
        return self.call("json_extract_string", self.value(node, scope), json_paths.joined(paths))

    def _paren(self, node: exp.Paren, scope: Scope) -> Value:
        return self.value(node.this, scope)

    def _escape(self, node: exp.Escape, scope: Scope) -> Value:
        if not isinstance(node.this, exp.Like | exp.ILike):
            raise unknown(node)
        return self._spelled(node.this, scope, self.value(node.expression, scope))

    def _is(self, node: exp.Is, scope: Scope) -> Value:
        self.allow(node, *_PAIR, "negate")
        if not isinstance(node.expression, exp.Null | exp.Boolean):
            raise unknown(node)
        result = self.call(f"IS {self.value(node.expression, scope)}", self.value(node.this, scope))
        return self.call("NOT", result) if node.args.get("negate") else result

    def _cast(self, node: exp.Cast, scope: Scope) -> Value:
        self.allow(node, "this", "to", "safe", "requires_string")
        inner = node.this.unnest() if isinstance(node.this, exp.Paren) else node.this
        if node.to.is_type("interval") and isinstance(inner, exp.DPipe) and inner.expression.is_string:
            return literals.interval(self.value(inner.this, scope), inner.expression.name.strip(), self.dialect)
        value = self.value(node.this, scope)
        if node.to.is_type("interval") and isinstance(value.constant, str):
            return self._interval(exp.Interval(this=exp.Literal.string(value.constant)), scope)
        return convert(value, literals.type_name(node.to), self.dialect, trying=isinstance(node, exp.TryCast))

    def _case(self, node: exp.Case, scope: Scope) -> Value:
        subject = self.value(node.this, scope) if node.this else None
        tests = [
            self.call("=", subject, self.value(branch.this, scope)).sql
            if subject
            else self.condition(branch.this, scope)
            for branch in node.args["ifs"]
        ]
        otherwise = self.value(node.args.get("default") or exp.Null(), scope)
        results = [self.value(branch.args["true"], scope) for branch in node.args["ifs"]]
        kind = types.common([otherwise, *results])
        whens = (
            f"WHEN {test} THEN {convert(each, kind, self.dialect)}" for test, each in zip(tests, results, strict=True)
        )
        return Value(f"(CASE {' '.join(whens)} ELSE {convert(otherwise, kind, self.dialect)} END)", kind)

    def _trim(self, node: exp.Trim, scope: Scope) -> Value:
        self.allow(node, *_PAIR, "position")
        name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.args.get("position") or "", "trim")
        return self.call(name, *(self.value(part, scope) for part in (node.this, node.expression) if part))

    def _extract(self, node: exp.Extract, scope: Scope) -> Value:
        return self.call("date_part", Value("", "VARCHAR", node.this.name), self.value(node.expression, scope))

    def _interval(self, node: exp.Interval, scope: Scope) -> Value:
        unit = node.args.get("unit")
        if unit and not isinstance(unit, exp.Var):
            raise Refusal("This INTERVAL")
        return literals.interval(self.value(node.this, scope), unit.name if unit else "", self.dialect)

    def _single_column(self, node: exp.Expr, scope: Scope) -> Query:
        query = self.query(node, scope)
        if len(query.columns) != 1 and REST not in query.columns:
            raise Refusal("A subquery with several columns")
        return query._replace(columns=query.columns[:1])

    def _scalar(self, node: exp.Subquery, scope: Scope) -> Value:
        query = self._single_column(node, scope)
        return Value(f"({query.sql(['value'], self.dialect)})", query.columns[0].value.type)

    def _exists(self, node: exp.Exists, scope: Scope) -> Value:
        query = self.query(node.this, scope)
        names = [f"column{index}" for index in range(len(query.columns))]
        return Value(f"(EXISTS ({query.sql(names, self.dialect)}))", "BOOLEAN")

    def _in_query(self, node: exp.In, scope: Scope) -> Value:
        self.allow(node, "this", "query")
        value, query = self.value(node.this, scope), self._single_column(node.args["query"], scope)
        members = query.columns[0].value._replace(constant=None)
        self.call("=", value, members)
        kind = types.common([value, members])
        query = query if members.type == kind else query.converted([kind], self.dialect)
        value, rows = convert(value, kind, self.dialect), query.sql(["value"], self.dialect)
        if self.dialect == "postgres" or _only_filters(node):
            return Value(f"({value} IN ({rows}))", "BOOLEAN")
        # Anywhere else, Spark's IN gives false where it should give NULL.
        alias = self.alias("_members")
        exists, test = f"EXISTS (SELECT 1 FROM ({rows}) AS {alias} WHERE", f"({alias}.value = {value})"
        return Value(
            f"(CASE WHEN {exists} {test}) THEN TRUE WHEN NOT {exists} {test} IS NULL) THEN FALSE END)", "BOOLEAN"
        )


_HANDLERS: dict[type[exp.Expr], Callable[[Expressions, Any, Scope], Value]] = {
    exp.Column: Expressions._column,
    exp.Dot: Expressions._dot,
    exp.Bracket: Expressions._bracket,
    exp.Struct: Expressions.struct,
    exp.JSONExtractScalar: Expressions.json_text,
    exp.Paren: Expressions._paren,
    exp.Escape: Expressions._escape,
    exp.Is: Expressions._is,
    exp.Cast: Expressions._cast,
    exp.TryCast: Expressions._cast,
    exp.Case: Expressions._case,
    exp.Trim: Expressions._trim,
    exp.Extract: Expressions._extract,
    exp.Interval: Expressions._interval,
    exp.Subquery: Expressions._scalar,
    exp.Exists: Expressions._exists,
}


def _json_arguments(node: exp.Expr, is_last: bool) -> Sequence[exp.Expr] | None:
    """Returns the document and the path of a `->>` that is the last step, or of a `->` that is not."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    operator, function = (
        (exp.JSONExtractScalar, "json_extract_string") if is_last else (exp.JSONExtract, "json_extract")
    )
    if isinstance(node, operator):
        return node.this, node.expression
    is_call = isinstance(node, exp.Anonymous) and fold(node.name) == function and len(node.expressions) == 2
    return node.expressions if is_call else None


def _place_in_enum(value: Value, dialect: str) -> Value:
    members = (string(member[1:-1].replace("''", "'"), dialect) for member in arguments_of(value.type))
    places = " ".join(f"WHEN {member} THEN {place}" for place, member in enumerate(members))
    return Value(f"(CASE {value} {places} END)", "INTEGER")


def _only_filters(node: exp.Expr) -> bool:
    """Whether a condition is where NULL and false are alike, or is a plain NOT IN of a WHERE."""
    is_negated = isinstance(node.parent, exp.Not)
    above = node.parent.parent if node.parent and is_negated else node.parent
    while isinstance(above, exp.And | exp.Paren) or (isinstance(above, exp.Or) and not is_negated):
        above = above.parent
    return isinstance(above, exp.Where | exp.Having) and isinstance(above.parent, exp.Select)


def unknown(node: exp.Expr) -> Refusal:
    return Refusal(_NAMES.get(node.key) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper(), node)
