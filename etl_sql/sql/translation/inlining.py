"""Reads macro definitions, and replaces calls in SQL that is already in the engine's own dialect."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from sqlglot.tokenizer_core import Token, TokenType

from etl_sql.core.columns import fold
from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.macros import macro_bodies
from etl_sql.sql.references import spelling, split_statements

Argument = TypeVar("Argument")
DEEPEST = 40
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_AFTER_TABLE = frozenset(
    {"", ",", ")", ";", "on", "using", "where", "group by", "order by", "having", "window", "limit"}
)
_JOINING = frozenset({"join", "left", "right", "full", "inner", "cross", "natural", "union", "except", "intersect"})


class Overload(NamedTuple):
    parameters: dict[str, str | None]  # with the text of their defaults
    body: str
    is_table: bool
    is_typed: bool

    def bind(self, positional: Sequence[Argument], named: Mapping[str, Argument]) -> dict[str, Argument] | None:
        """The arguments by parameter, if a call with them is a call of this overload."""
        given = dict(zip(self.parameters, positional, strict=False)) | dict(named)
        required = {name for name, default in self.parameters.items() if default is None}
        fits = len(given) == len(positional) + len(named) and required <= given.keys() <= self.parameters.keys()
        return given if fits else None


class _Text:
    def __init__(self, text: str, dialect: str) -> None:
        self.text = text
        self.tokens: list[Token] = [token for statement in split_statements(text, dialect) for token in statement]
        self.words = [fold(spelling(text, token)) for token in self.tokens]

    def word(self, index: int) -> str:
        return self.words[index] if 0 <= index < len(self.words) else ""

    def name(self, index: int) -> str:
        is_quoted = self.tokens[index].token_type == TokenType.IDENTIFIER
        return fold(self.tokens[index].text) if is_quoted else self.words[index]

    def between(self, first: int, last: int) -> str:
        return self.text[self.tokens[first].start : self.tokens[last].end + 1]

    def items(self, opening: int) -> tuple[list[tuple[int, int]], int]:
        """The first and last token of each item in a bracket, and the token that closes it."""
        items, first, depth = [], opening + 1, 0
        for index in range(opening, len(self.words)):
            depth += _DEPTH.get(self.words[index], 0)
            if depth == 0 or (depth == 1 and self.words[index] == ","):
                items += [(first, index - 1)] if index > first else []
                first = index + 1
            if depth == 0:
                return items, index
        raise SqlMistake("This bracket is never closed.", self.tokens[opening].start, "Close it.")


@lru_cache(maxsize=1024)
def overloads(definition: str, dialect: str) -> list[Overload]:
    source, found, opening = _Text(definition, dialect), [], 0
    for first, last in macro_bodies(source.words):
        parameters: dict[str, str | None] = {}
        is_typed = False
        for start, end in source.items(opening)[0]:
            sign = next((index for index in range(start, end) if source.words[index] in (":=", "=>")), end + 1)
            parameters[source.name(start)] = source.between(sign + 1, end) if sign < end else None
            is_typed |= sign > start + 1
        is_table = source.words[first] == "table" and first < last
        found.append(Overload(parameters, source.between(first + is_table, last), is_table, is_typed))
        opening = last + 2
    return found


def inline_macros(sql: str, dialect: str, macros: Mapping[str, str]) -> str:
    """Replaces each macro call with the macro's body, and leaves all other text as written."""
    return _inline(sql, dialect, macros, {}, 0) if macros else sql


def _inline(text: str, dialect: str, macros: Mapping[str, str], arguments: Mapping[str, str], depth: int) -> str:
    source = _Text(text, dialect)
    pieces, done, index = [], 0, 0
    while index < len(source.tokens):
        name, start, replacement = source.name(index), source.tokens[index].start, None
        before, after = source.word(index - 1), source.word(index + 1)
        if before in (".", "::") or (before == "as" and after == "("):
            pass
        elif after == "(" and name in macros:
            closing = source.items(index + 1)[1]
            if (source.word(closing + 1), source.word(closing + 2)) != ("as", "("):  # a CTE's column list
                try:
                    replacement = _call(source, index, dialect, macros, arguments, depth)
                except SqlMistake as mistake:
                    raise SqlMistake(mistake.cause, start, mistake.fix) from None
                index = closing
        elif name in arguments and before != "as" and after not in ("(", ".", ":=", "=>"):
            replacement = arguments[name]
        if replacement is not None:
            pieces += [text[done:start], replacement]
            done = source.tokens[index].end + 1
        index += 1
    return "".join(pieces) + text[done:]


def _call(source: _Text, at: int, dialect: str, macros: Mapping[str, str], outer: Mapping[str, str], depth: int) -> str:
    name = source.name(at)
    if depth > DEEPEST:
        raise SqlMistake(f"The macro {name} calls itself.", None, "Write it without the loop.")
    items, closing = source.items(at + 1)
    positional, named = [], {}

    def argument(first: int, last: int) -> str:
        text = _inline(source.between(first, last), dialect, macros, outer, depth)
        return text if first == last else f"({text})"

    for first, last in items:
        if source.word(first + 1) in (":=", "=>"):
            named[source.name(first)] = argument(first + 2, last)
        else:
            positional.append(argument(first, last))
    for overload in overloads(macros[name], dialect):
        if (given := overload.bind(positional, named)) is None:
            continue
        if overload.is_typed:
            raise SqlMistake(f"The macro {name} has typed parameters, which need DuckDB.", None, "Cast in its body.")
        defaults = {key: f"({text})" for key, text in overload.parameters.items() if text is not None}
        body = f"({_inline(overload.body, dialect, macros, defaults | given, depth + 1)})"
        needs_alias = overload.is_table and source.word(closing + 1) in _AFTER_TABLE | _JOINING
        return f"{body} AS {source.between(at, at)}" if needs_alias else body
    raise SqlMistake(f"The macro {name} does not take these arguments.", None, "Compare the call with its definition.")
