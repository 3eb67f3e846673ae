"""The shape of an entry in the list of constructs, and how a call is matched to one."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from etl_sql.sql.translation import types
from etl_sql.sql.translation.casts import convert
from etl_sql.sql.translation.sharing import shared
from etl_sql.sql.translation.types import INTEGER_BITS, MOMENTS, NULL, UNKNOWN
from etl_sql.sql.translation.values import Refusal, SortKey, Value

AS_IS = "as is"
REWRITTEN = "rewritten"  # for a clause, which the translator writes itself
REFUSED = None


class Call(NamedTuple):
    name: str
    dialect: str
    args: Sequence[Value]
    type: str = UNKNOWN
    distinct: bool = False
    order: Sequence[SortKey] = ()
    filter: str = ""
    over: str = ""

    def fill(self, template: str) -> str:
        bytewise = "bytewise" if self.dialect == "postgres" else ""
        keys = ", ".join(key.sql(self.dialect) for key in self.order)
        return template.format(
            *self.args,
            name=self.name.upper(),
            all=", ".join(format(arg) for arg in self.args),
            all_bytewise=", ".join(format(arg, bytewise) for arg in self.args),
            type=types.engine_name(self.type, self.dialect) if "{type}" in template else "",
            distinct="DISTINCT " if self.distinct else "",
            order=f" ORDER BY {keys}" if keys else "",
            over=self.filter + self.over,
        )


Rewrite = str | Callable[[Call], str] | None


class Rule(NamedTuple):
    """One allowed construct. The differential test runs each sample on every engine, once for each of the names.

    A parameter is a DuckDB type, which narrower types are cast to, or one of the keys of `_KINDS`.
    All the `T` of a call, or all its `ordered`, `number` or `integer`, are first brought to one type.
    A rule with a FLOAT applies only if an argument is one. `...` repeats the last parameter.
    """

    names: str  # with commas between
    parameters: str
    returns: str | Callable[[Sequence[Value]], str]  # "same" is the type of the first argument
    postgres: Rewrite
    spark: Rewrite
    samples: str  # with semicolons between; @ stands for the name
    note: str = ""
    role: str = "scalar"  # or "aggregate", "ordered aggregate" (it heeds ORDER BY), "window" or "framed window"

    def rewrite(self, dialect: str) -> Rewrite:
        return self.spark if dialect == "spark" else self.postgres


def both(
    names: str,
    parameters: str,
    returns: str | Callable[[Sequence[Value]], str],
    rewrite: Rewrite,
    samples: str,
    note: str = "",
    role: str = "scalar",
) -> Rule:
    return Rule(names, parameters, returns, rewrite, rewrite, samples, note, role)


_KINDS: dict[str, Callable[[Value], bool]] = {
    "any": lambda value: value.type not in (types.MONTHS, types.SECONDS),
    "T": lambda value: value.type not in (types.MONTHS, types.SECONDS),
    "ordered": lambda value: types.is_ordered(value.type),
    "plain": lambda value: types.is_plain(value.type),
    "number": lambda value: types.is_number(value.type) or value.type == NULL,
    "integer": lambda value: value.type in INTEGER_BITS or value.type == NULL,
    "exact": lambda value: types.is_exact(value.type),
    "decimal": lambda value: types.is_decimal(value.type),
    "list": lambda value: types.is_list(value.type),
    "struct": lambda value: types.is_struct(value.type),
    "structs": lambda value: types.is_struct_list(value.type),
    "json": lambda value: value.type in ("JSON", "VARCHAR"),
    "duration": lambda value: value.type in ("INTERVAL", types.MONTHS, types.SECONDS),
    "fraction": lambda value: value.fraction is not None,
    "interval": lambda value: value.type in (types.MONTHS, types.SECONDS),
    "zoned": lambda value: value.type == types.ZONED,
    "printable": lambda value: types.is_ordered(value.type) or types.is_enum(value.type),
    "index": lambda value: value.type in INTEGER_BITS or value.type == NULL,
    "'text'": lambda value: isinstance(value.constant, str),
    "constant": lambda value: isinstance(value.constant, int),
    "count": lambda value: isinstance(value.constant, int) and value.constant >= 0,
    "positive": lambda value: isinstance(value.constant, int) and value.constant > 0,
}
_LITERALS = frozenset({"'text'", "constant", "count", "positive", "fraction"})
_UNIFIED = frozenset({"T", "ordered", "number", "integer"})
_CAST_TO = {"printable": "VARCHAR", "index": "INTEGER"}


def _parameters(rule: Rule, count: int) -> list[str]:
    kinds = rule.parameters.split(", ") if rule.parameters else []
    return kinds[:-1] + [kinds[-2]] * (count - len(kinds) + 1) if kinds[-1:] == ["..."] else kinds


def _accepts(kind: str, value: Value) -> bool:
    if kind in _LITERALS or (kind in _KINDS and value.type != UNKNOWN):
        return _KINDS[kind](value)
    if value.type in (kind, NULL, UNKNOWN):
        return True
    if kind == "VARCHAR":
        return types.is_enum(value.type)
    if kind in ("FLOAT", "DOUBLE"):
        return types.is_exact(value.type) or value.type == "FLOAT"
    return kind == "TIMESTAMP" and value.type in MOMENTS


def matches(rule: Rule, args: Sequence[Value]) -> bool:
    kinds = _parameters(rule, len(args))
    if "FLOAT" in kinds and all(arg.type != "FLOAT" for arg in args):
        return False
    is_beside_moment = any(arg.type in (*MOMENTS, UNKNOWN) for arg in args)
    return len(kinds) == len(args) and all(
        _accepts(kind, arg) or (kind == "TIMESTAMP" and is_beside_moment and _is_day(arg))
        for kind, arg in zip(kinds, args, strict=True)
    )


def _is_day(value: Value) -> bool:
    """Tells whether a value is text for a date. DuckDB may read such text as a DATE, and so drop any time in it."""
    return re.fullmatch(r"\d{4}-\d\d-\d\d", str(value.constant)) is not None


def apply(rule: Rule, call: Call) -> Value:
    rewrite, kinds = rule.rewrite(call.dialect), _parameters(rule, len(call.args))
    if rewrite is None:
        raise Refusal(describe(call))
    if any(arg.type == UNKNOWN for arg in call.args):
        if callable(rewrite) and "'text'" in kinds:
            rewrite(call)  # It can already refuse a pattern, a format or a unit.
        return Value("NULL", UNKNOWN)
    args = list(call.args)
    unified = [arg for arg, kind in zip(args, kinds, strict=True) if kind in _UNIFIED]
    common = types.common_unrounded if rule.returns == "BOOLEAN" else types.common
    unified_type = common(unified).replace(NULL, "INTEGER") if unified else ""
    for index, kind in enumerate(kinds):
        target = unified_type if kind in _UNIFIED else _CAST_TO.get(kind) if kind in _KINDS else kind
        if target and target != args[index].type:
            args[index] = convert(args[index], target, call.dialect)
    if callable(rule.returns):
        returns = rule.returns(args)
    else:
        returns = args[0].type if rule.returns == "same" else unified_type if rule.returns == "T" else rule.returns

    def write(values: Sequence[Value]) -> str:
        typed = call._replace(args=values, type=returns)
        return rewrite(typed) if callable(rewrite) else typed.fill(_template(rule, rewrite, typed))

    result = Value(shared(write, args, call.dialect) if rule.role == "scalar" else write(args), returns)
    # Every engine runs in UTC, so a zoned time is worked on as a plain one.
    if rule.returns == "TIMESTAMP" and "TIMESTAMP" in kinds and any(arg.type == types.ZONED for arg in call.args):
        return convert(result, types.ZONED, call.dialect)
    return result


def _template(rule: Rule, rewrite: str, call: Call) -> str:
    if rewrite != AS_IS:
        return rewrite
    if _is_operator(call.name):
        return (
            "({0} {name} {1})" if len(call.args) == 2 else "({0} {name})" if call.name[:2] == "IS" else "({name} {0})"
        )
    return "{name}({all})" if rule.role == "scalar" else "{name}({distinct}{all}){over}"


def _is_operator(name: str) -> bool:
    return not name[:1].islower()


def describe(call: Call) -> str:
    kinds = [arg.type for arg in call.args]
    if UNKNOWN in kinds or not kinds:
        return f"{call.name}{'' if _is_operator(call.name) else '()'} with these arguments"
    return f"{call.name} on {' and '.join(kinds)}" if _is_operator(call.name) else f"{call.name}({', '.join(kinds)})"
