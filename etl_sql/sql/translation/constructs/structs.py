"""Structs, and lists of them. PostgreSQL holds both as JSON."""

from collections.abc import Mapping, Sequence

from etl_sql.core.columns import fold
from etl_sql.core.type_names import fields_of
from etl_sql.sql.translation import types
from etl_sql.sql.translation.constructs.lists import element_of
from etl_sql.sql.translation.constructs.rules import REWRITTEN, Call, Rule
from etl_sql.sql.translation.types import plain_cast
from etl_sql.sql.translation.values import Refusal, Value, quoted, string


def _is_held(kind: str) -> bool:
    """Tells whether a field of this type has the same value in JSON as in a struct."""
    if types.is_struct(kind) or types.is_struct_list(kind):
        return True
    return (types.is_plain(kind) or types.is_list(kind)) and not kind.startswith("INTERVAL")


def packed(fields: Mapping[str, Value], dialect: str) -> Value:
    if any(value.type == types.UNKNOWN for value in fields.values()):
        return Value("NULL", types.UNKNOWN)
    for value in fields.values():
        if not _is_held(value.type):
            raise Refusal(f"A struct with a field of {value.type}")
    pairs = ", ".join(f"{string(name, dialect)}, {value}" for name, value in fields.items())
    kind = types.struct({name: value.type for name, value in fields.items()})
    return Value(f"{'NAMED_STRUCT' if dialect == 'spark' else 'JSONB_BUILD_OBJECT'}({pairs})", kind)


def _field(args: Sequence[Value]) -> tuple[str, str]:
    """Returns the real name and the type of the field that is asked for."""
    for name, kind in fields_of(args[0].type).items():
        if fold(name) == fold(str(args[1].constant)):
            return name, kind
    raise Refusal(f"The field {args[1].constant}")


def _extract(call: Call) -> str:
    if call.args[0].type == types.UNKNOWN:
        return "NULL"
    name, kind = _field(call.args)
    if call.dialect == "spark":
        return f"({call.args[0]}).{quoted(name, 'spark')}"
    key = string(name, "postgres")
    part = f"NULLIF({call.args[0]} -> {key}, 'null')"
    if kind == "JSON" or types.is_struct(kind) or types.is_struct_list(kind):
        return part
    if types.is_enum(kind):
        return f"({call.args[0]} ->> {key})"
    if not _is_held(kind):
        raise Refusal(f"A field of {kind}")
    if types.is_list(kind):
        items = plain_cast(f"ARRAY(SELECT JSONB_ARRAY_ELEMENTS_TEXT({part}))", kind, "postgres")
        return f"(CASE WHEN {part} IS NOT NULL THEN {items} END)"
    return plain_cast(f"{call.args[0]} ->> {key}", kind, "postgres")


RULES = [
    Rule(
        "Struct literals",
        "",
        "",
        REWRITTEN,
        REWRITTEN,
        "({'a': i, 'B c': s})['b C']; struct_pack(f := i / j, at := tz).f; {'x': {'d': w, 'l': l}}.x.l; "
        "{'ts': ts}.ts; {'tz': tz}.tz",
        "`{'a': x}` and `struct_pack(a := x)`.",
        "syntax",
    ),
    Rule(
        "struct_extract",
        "struct, 'text'",
        lambda args: _field(args)[1],
        _extract,
        _extract,
        "p.n; nest.p.N + 1; p['the name']; @(p, 'price'); p.at.day; nest.p.at.day; (p).at.ratio; p.at is null; p.tags; "
        "p.tags[1]; select p.n % 2, count(*) from nest group by p.n; select unnest(ps).k from nest; "
        "select id, item.k, item is null from nest, unnest(ps) as t(item)",
        "Also as `s.field` and `s['field']`.",
    ),
    Rule(
        "list_extract",
        "structs, index",
        element_of,
        "NULLIF({0} -> (CASE WHEN {1} < 0 THEN {1} WHEN {1} > 0 THEN {1} - 1 END), 'null')",
        "TRY_ELEMENT_AT({0}, IF({1} = 0, NULL, {1}))",
        "ps[1].k; ps[j].k; ps[-1] is null",
    ),
    Rule(
        "len, length, array_length",
        "structs",
        "BIGINT",
        "CAST(JSONB_ARRAY_LENGTH({0}) AS BIGINT)",
        "CAST(SIZE({0}) AS BIGINT)",
        "@(ps)",
    ),
]
