"""DuckDB's SQL for a value as JSON text, with every digit.

DuckDB's own to_json rounds the numbers inside a JSON value, widens a FLOAT and writes NaN, which is not JSON. So the
text of a value that has such parts is put together here.
"""

import json
from collections.abc import Iterable

from etl_sql.core.formats import STRING_OR_LAX_JSON
from etl_sql.core.type_names import kind_of, leaves_of, parts_of
from etl_sql.sql.nested import Member, item_of, members_of
from etl_sql.sql.quoting import literal

_CHANGED_BY_TO_JSON = {"JSON", "VARIANT", "FLOAT", "DOUBLE"}
_MAY_BE_LAX = r"(?i)(^|[\[:,])\s*-?(nan|inf)|,\s*[\]}]"


def json_text(value: str, type_name: str, is_strict: bool = True) -> str:
    """Returns SQL for a value's JSON text, which is NULL if the value is.

    Strict text is on one line, and has NaN and infinities as strings. Other text has them as DuckDB writes them.
    """
    leaves = _CHANGED_BY_TO_JSON.intersection(leaves_of(type_name))
    plain = f"to_json({value})::VARCHAR"
    if not leaves or (leaves == {"DOUBLE"} and not is_strict):
        return plain
    if type_name in ("JSON", "VARIANT"):
        text = f"{value}::JSON::VARCHAR"
        return _strict(text) if is_strict else text
    if type_name in ("FLOAT", "DOUBLE"):
        finite = plain if type_name == "DOUBLE" else f"{value}::VARCHAR"
        other = f"""'"' || {plain} || '"'""" if is_strict else plain
        return f"CASE WHEN isfinite({value}) THEN {finite} ELSE {other} END"
    joined = f"CASE WHEN {value} IS NOT NULL THEN {_from_parts(value, type_name, is_strict)} END"
    if leaves == {"DOUBLE"}:  # Where all are finite, to_json is right, and quicker.
        return f"CASE WHEN regexp_matches({plain}, 'NaN|Infinity') THEN {joined} ELSE {plain} END"
    return joined


def object_text(members: Iterable[Member], is_strict: bool = True) -> str:
    """Returns SQL for the text of a JSON object."""
    pieces: list[str] = []
    for member in members:
        key = json.dumps(member.name, ensure_ascii=False)
        separator = "," if pieces else ""
        pieces += [literal(f"{separator}{key}:"), _text_or_null(member.sql, member.type, is_strict)]
    return f"concat({', '.join([literal('{'), *pieces, literal('}')])})"


def _text_or_null(value: str, type_name: str, is_strict: bool) -> str:
    return f"coalesce({json_text(value, type_name, is_strict)}, 'null')"


def _from_parts(value: str, type_name: str, is_strict: bool) -> str:
    item = item_of(type_name)
    if kind_of(type_name) == "list":
        items = f"list_transform({value}, lambda {item}: {_text_or_null(item, parts_of(type_name)[0], is_strict)})"
        return f"concat('[', array_to_string({items}, ','), ']')"
    if type_name.startswith("MAP("):
        text = _text_or_null(f"{item}['value']", parts_of(type_name)[1], is_strict)
        entry = f"concat(to_json({item}['key']::VARCHAR)::VARCHAR, ':', {text})"
        entries = f"list_transform(map_entries({value}), lambda {item}: {entry})"
        return f"concat('{{', array_to_string({entries}, ','), '}}')"
    members = members_of(value, type_name)
    if type_name.startswith("TUPLE("):
        items = ", ".join(_text_or_null(member.sql, member.type, is_strict) for member in members)
        return f"concat('[', concat_ws(',', {items}), ']')"
    if type_name.startswith("UNION("):
        cases = " ".join(f"WHEN {literal(member.name)} THEN {object_text([member], is_strict)}" for member in members)
        return f"CASE union_tag({value})::VARCHAR {cases} END"
    return object_text(members, is_strict)


def _strict(text: str) -> str:
    """Returns SQL for JSON text as any reader takes it. JSON holds raw control characters only between its values."""
    # The two control characters stand for quotes until they enclose a word.
    marked = f"regexp_replace({text}, {literal(STRING_OR_LAX_JSON)}, '\\1\x01\\2\x02\\3', 'g')"
    mended = f"""replace(replace(replace({marked}, '\x01\x02', ''), '\x01', '"'), '\x02', '"')"""
    valid = f"CASE WHEN regexp_matches({text}, {literal(_MAY_BE_LAX)}) THEN {mended} ELSE {text} END"
    return f"replace(replace({valid}, chr(10), ' '), chr(13), ' ')"
