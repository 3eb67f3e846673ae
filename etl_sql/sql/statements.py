"""Tells what each statement of a hook does, from its first words."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlglot.tokenizer_core import TokenType

from etl_sql.core.columns import fold
from etl_sql.core.hashing import digest
from etl_sql.sql.findings import Findings, Found, SqlMistake
from etl_sql.sql.references import BRACKETS, QUERY_STARTS, calls_in, dotted_words, spelling, tokens_of, volatility

_LEAD = "x "
_CHANGE_ROWS = ("insert", "update", "delete", "merge", "truncate")
_END_A_FROM = ("where", "select", "set", "group by", "order by", "having", "limit", "union", "returning", "when")
_NAME = r"(?P<name>\S+(?: \. \S+){0,2})"
# These match a statement's words, with a space between each two.
_TARGETS = [
    rf"(?:insert(?: or \w+)? into|merge into|update(?: only)?|delete from(?: only)?|truncate(?: table)?) {_NAME}",
    rf"copy {_NAME}(?: \(.*?\))? from ",
    rf"comment on (?:table|view) {_NAME} is ",
    r"copy .* to (?P<name>'\S+')",
    rf"create .*?index .*?on(?: only)? {_NAME}",
    rf"(?:create|drop|alter)(?: \w+){{0,4}}? (?:table|view)(?: if(?: not)? exists)?(?: only)? {_NAME}",
]
_CHANGES_COLUMNS = re.compile(
    rf"alter table(?: if exists)?(?: only)? {_NAME} "
    r"(?:(?:add|drop|rename)(?! (?:constraint|primary|foreign|unique|check|to)\b)|alter .*\btype )"
)


def is_query(text: str, dialect: str) -> bool:
    """Tells whether some SQL only selects."""
    try:
        return all(found.verb in QUERY_STARTS for found in statements_in(text, dialect)) and bool(text.strip())
    except SqlMistake:
        return True  # The mistake is reported when it is examined as one.


def statements_in(text: str, dialect: str) -> Iterator[Found]:
    for own in _texts_of_statements(text, dialect):
        # After a first word such as VACUUM, sqlglot takes all the rest for one token. So another word goes first.
        tokens = tokens_of(_LEAD + own, dialect)[1:]
        for token in tokens:
            token.start -= len(_LEAD)
            token.end -= len(_LEAD)
        words = [fold(spelling(own, token)) for token in tokens]
        start = _start_of_verb(words)
        verb = words[start].split()[0]
        rest = _spaced(words[start:])
        target = next(filter(None, (re.match(pattern, rest) for pattern in _TARGETS)), None)
        table = _parts(target["name"]) if target else []
        is_copied_in = verb == "copy" and target is not None and not target["name"].startswith("'")
        changes_rows = bool(table) and (verb in _CHANGE_ROWS or is_copied_in or bool(_CHANGES_COLUMNS.match(rest)))
        findings = Findings(
            end=len(own), digest=digest(own), calls=calls_in(tokens, words), names=list(dotted_words(tokens))
        )
        if cause := volatility(tokens, words, dialect):
            findings["volatile"] = f"uses {cause}"
        comment = ("" if words[-1] == "null" else tokens[-1].text) if verb == "comment" and table else None
        read = [name for name in _names_read(words) if name != table or verb not in ("delete", "copy")]
        yield Found(own, verb, changes_rows, table, findings, read, comment)


def _texts_of_statements(text: str, dialect: str) -> Iterator[str]:
    ends = [token.start for token in tokens_of(text, dialect) if token.token_type == TokenType.SEMICOLON]
    for start, end in pairwise([-1, *ends, len(text)]):
        if tokens := tokens_of(_LEAD + text[start + 1 : end], dialect)[1:]:
            yield (_LEAD + text[start + 1 : end])[tokens[0].start : tokens[-1].end + 1]


def _names_read(words: Sequence[str]) -> Iterator[list[str]]:
    """Gives the name after each FROM, JOIN and USING, and after each comma in such a clause. Some are no tables."""
    in_from = [False]  # at each depth of brackets
    for at, word in enumerate(words):
        if word == "(":
            in_from.append(False)
        elif word == ")" and len(in_from) > 1:
            in_from.pop()
        elif word in _END_A_FROM:
            in_from[-1] = False
        elif word in ("from", "join", "using") or (word == "," and in_from[-1]):
            in_from[-1] = True
            if name := re.match(_NAME, _spaced(words[at + 1 : at + 6])):
                yield from [_parts(name["name"])] if name["name"] != "(" else ()


def _spaced(words: Sequence[str]) -> str:
    """Joins words for the patterns above. A space in a quoted one would read as the end of that word."""
    return " ".join(word.replace(" ", "\0") if word[0] in "\"'" else word for word in words)


def _start_of_verb(words: list[str]) -> int:
    """Returns where a statement's own first word is, which may follow a WITH clause."""
    depth = 0
    for at, word in enumerate(words if words[0] == "with" else ()):
        depth += BRACKETS.get(word, 0)
        if depth == 0 and word in (*_CHANGE_ROWS, "select") and words[at - 1] == ")":
            return at
    return 0


def _parts(name: str) -> list[str]:
    """Returns the parts of a table's name without their quotes, or a file's name without its folder."""
    if name.startswith("'"):
        return [name.strip("'").replace("\0", " ").rpartition("/")[2]]
    words = name.split(" . ")
    return [word[1:-1].replace('""', '"').replace("\0", " ") if word.startswith('"') else word for word in words]
