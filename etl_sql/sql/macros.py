"""Finds the CREATE MACRO statements in a file, and what each one reads."""

import re
from collections.abc import Collection, Iterator, Sequence

from sqlglot.tokenizer_core import Token

from etl_sql.sql.findings import Findings, MacroFindings, SqlMistake
from etl_sql.sql.references import BRACKETS, digest_of, examine, merge, spelling, split_statements, volatility

_OPENING = re.compile(r"create (or replace )?(temp |temporary )?(macro|function) (if not exists )?(\S+|\".*?\") \(")


def examine_macros(text: str, dialect: str, schemas: Collection[int] = ()) -> list[MacroFindings]:
    return [_examine_macro(text, tokens, dialect, schemas) for tokens in split_statements(text, dialect)]


def _examine_macro(text: str, tokens: Sequence[Token], dialect: str, schemas: Collection[int]) -> MacroFindings:
    words = [spelling(text, token).lower() for token in tokens]
    opening = words.index("(") if "(" in words else 0
    bodies = list(macro_bodies(words))
    if not _OPENING.fullmatch(" ".join(words[: opening + 1])) or not bodies:
        fix = "Write it as: create macro name(parameters) as expression; with no schema before the name."
        raise SqlMistake("This is not a CREATE MACRO statement.", tokens[0].start, fix)
    start = tokens[opening].start
    found = Findings(end=tokens[-1].end + 1 - start, digest=digest_of(text, tokens[opening:], schemas), names=[])
    # A parameter's default, as in (at := now()), is outside every body.
    if cause := volatility(tokens[opening:], words[opening:], dialect):
        found["volatile"] = f"uses {cause}"
    for first, last in bodies:
        is_table = words[first] == "table" and first < last
        prefix, offset = ("", tokens[first + 1].start) if is_table else ("select ", tokens[first].start)
        shift = offset - len(prefix)
        try:
            body = examine(prefix + text[offset : tokens[last].end + 1], dialect)
        except SqlMistake as mistake:
            raise SqlMistake(mistake.cause, (mistake.offset or 0) + shift, mistake.fix) from None
        moved = shift - start
        found["names"] += [name._replace(start=name.start + moved, end=name.end + moved) for name in body["names"]]
        merge(found, body)
    return MacroFindings(name=tokens[opening - 1].text, is_table=is_table, start=start, found=found)


def macro_bodies(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The first and last token of each overload's body."""
    depth = opened = 0
    overloads: list[tuple[int, int]] = []  # where the parameters open, and where the body starts
    for index, word in enumerate(words[:-1]):
        if word == "(" and depth == 0:
            opened = index
        depth += BRACKETS.get(word, 0)
        if word == "as" and depth == 0 and words[index - 1] == ")":
            in_table_body = overloads and words[overloads[-1][1]] == "table" and words[index + 1] != "table"
            if not overloads or (words[opened - 1] == "," and not in_table_body):
                overloads.append((opened, index + 1))
    ends = [opened - 2 for opened, _ in overloads[1:]] + [len(words) - 1]
    yield from ((first, last) for (_, first), last in zip(overloads, ends, strict=False))
