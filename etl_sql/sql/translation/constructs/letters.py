"""Changes of case. DuckDB maps one letter to one letter, where the engines would turn ß into SS."""

import unicodedata
from functools import cache
from itertools import groupby

from etl_sql.sql.translation.constructs.rules import Call
from etl_sql.sql.translation.values import string

_UNICODE = 'COLLATE "und-x-icu"'
_SPARE = 0x10FF00  # private-use characters, which stand in for the awkward letters while the engine does the rest


@cache
def _awkward() -> tuple[str, str, str]:
    """The letters whose capital is longer than one letter, their stand-ins, and DuckDB's capitals for them."""
    blocks = (range(0xDF, 0x588), range(0x1E96, 0x2000), range(0xFB00, 0xFB18))
    letters = [chr(code) for block in blocks for code in block if len(chr(code).upper()) > 1]
    capitals = ["ẞ" if letter == "ß" else letter.title() if len(letter.title()) == 1 else letter for letter in letters]
    return "".join(letters), "".join(chr(_SPARE + index) for index in range(len(letters))), "".join(capitals)


def upper(sql: str, dialect: str) -> str:
    letters, spares, capitals = _awkward()
    hidden = f"TRANSLATE({sql}, '{letters}', '{spares}')"
    if dialect == "spark":
        return f"IF({sql} RLIKE '[^ -~]', TRANSLATE(UPPER({hidden}), '{spares}', '{capitals}'), UPPER({sql}))"
    general = f"""TRANSLATE(UPPER({hidden} {_UNICODE}) COLLATE "C", '{spares}', '{capitals}')"""
    return f"""(CASE WHEN {sql} COLLATE "C" ~ '[^ -~]' THEN {general} ELSE UPPER({sql} COLLATE "C") END)"""


def lower(sql: str, dialect: str) -> str:
    simple = f"REPLACE(REPLACE({sql}, 'İ', 'i'), 'Σ', 'σ')"
    return f"LOWER({simple})" if dialect == "spark" else f'(LOWER({simple} {_UNICODE}) COLLATE "C")'


@cache
def _marks_and_numbers() -> str:
    """What a word can hold, besides the letters and digits that PostgreSQL has a class for."""
    codes = [*range(0x20000), *range(0xE0100, 0xE01F0)]
    wanted = [code for code in codes if unicodedata.category(chr(code)) in ("Mn", "Mc", "Me", "Nl", "No")]
    runs = [[code for _, code in run] for _, run in groupby(enumerate(wanted), lambda pair: pair[1] - pair[0])]
    return "".join(chr(run[0]) + (f"-{chr(run[-1])}" if run[1:] else "") for run in runs)


def initcap(call: Call) -> str:
    text, dialect = call.args[0].sql, call.dialect
    word = "_word" if dialect == "spark" else "_word[1]"
    changed = f"{upper(f'LEFT({word}, 1)', dialect)} || {lower(f'SUBSTR({word}, 2)', dialect)}"
    if dialect == "spark":
        runs = string(r"[\p{L}\p{M}\p{N}]+|[^\p{L}\p{M}\p{N}]+", dialect)
        return f"ARRAY_JOIN(TRANSFORM(REGEXP_EXTRACT_ALL({text}, {runs}, 0), _word -> {changed}), '')"
    inside = f"[:alnum:]{_marks_and_numbers()}"
    words = (
        f"REGEXP_MATCHES({text} {_UNICODE}, '[{inside}]+|[^{inside}]+', 'g') WITH ORDINALITY AS _words(_word, _place)"
    )
    general = f"(SELECT STRING_AGG({changed}, '' ORDER BY _place) FROM {words})"
    return f"""(CASE WHEN {text} COLLATE "C" ~ '[^ -~]' THEN {general} ELSE INITCAP({text} COLLATE "C") END)"""
