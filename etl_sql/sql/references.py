"""Finds what a query reads, and where its text says so. The text is never regenerated."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from etl_sql.core.columns import fold
from etl_sql.core.hashing import digest
from etl_sql.sql import functions
from etl_sql.sql.findings import Findings, Name, SqlMistake
from etl_sql.sql.main_tables import main_tables

_WRITES = {"insert", "update", "delete", "merge", "copy", "truncate"}
QUERY_STARTS = {"select", "with", "from", "values", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer", "("}
_ONE_SELECT = "Write a single SELECT. A model's table is made from it, with no CREATE or INSERT."
_TEXTS = {TokenType.STRING, TokenType.HEREDOC_STRING, TokenType.BYTE_STRING, TokenType.NATIONAL_STRING}
# As in 'now', 'now()', '10:00 today' and '[2020-01-01,"now")'
_RELATIVE_TIME = r'(?:^|[\[({,"\d])\s*(now|today|tomorrow|yesterday)\b'
BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}  # how each changes the depth


def tokens_of(text: str, dialect: str) -> list[Token]:
    tokenizer = Dialect.get_or_raise(dialect).tokenizer()
    try:
        return tokenizer.tokenize(text)
    except SqlglotError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        offset = len(text) - len(text[read:].lstrip())
        raise SqlMistake("A quote or a comment starts here and is never closed.", offset, "Close it.") from None


def split_statements(text: str, dialect: str) -> list[list[Token]]:
    statements: list[list[Token]] = [[]]
    for token in tokens_of(text, dialect):
        if token.token_type == TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return [statement for statement in statements if statement]


def spelling(text: str, token: Token) -> str:
    """A token as it was typed, but with one space inside keywords such as GROUP BY."""
    typed = text[token.start : token.end + 1]
    return typed if token.token_type in _TEXTS or typed[:1] in '"`' else " ".join(typed.split())


def digest_of(text: str, tokens: Sequence[Token], schemas: Collection[int]) -> str:
    """Returns a digest of the tokens, less the schemas at these offsets, so that it is the same in every target."""
    return digest([spelling(text, token) for token in tokens if token.start not in schemas])


def examine(text: str, dialect: str = "duckdb", schemas: Collection[int] = ()) -> Findings:
    """Finds what one SELECT uses. Anything but one SELECT is a mistake."""
    statements = split_statements(text, dialect)
    if not statements:
        raise SqlMistake("There is no SQL here.", None, "Write a SELECT, or delete the file.")
    if len(statements) > 1:
        raise SqlMistake("A second statement starts here.", statements[1][0].start, _ONE_SELECT)
    tokens = statements[0]
    words = [fold(spelling(text, token)) for token in tokens]
    _require_select(tokens, words)
    found = Findings(end=tokens[-1].end + 1, digest=digest_of(text, tokens, schemas))
    found["calls"] = calls_in(tokens, words)
    if cause := volatility(tokens, words, dialect):
        found["volatile"] = f"uses {cause}"
    if "over" in words:
        found["has_windows"] = True
    if "rowid" in words:
        found["uses_rowid"] = True
    try:
        tree = Dialect.get_or_raise(dialect).parser().parse(tokens, text)[0]
    except (SqlglotError, RecursionError):
        tree = None
    if tree is None or tree.find(exp.Command):
        found["unparsed"], found["pivots"] = True, "pivot" in words
        found["names"] = list(dotted_words(tokens))
    else:
        _Walk(text, found).visit(tree)
        found["main_tables"] = main_tables(tree)
    return found


def _require_select(tokens: Sequence[Token], words: Sequence[str]) -> None:
    if words[0] not in QUERY_STARTS:
        raise SqlMistake(f"This starts with '{tokens[0].text}', so it is not a SELECT.", tokens[0].start, _ONE_SELECT)
    # A write can follow a WITH clause or stand inside one.
    for index, word in enumerate(words[1:-2], start=1):
        if word in _WRITES and words[index - 1] in "()":
            following = words[index + 1 : index + 5]
            writes = {"update": "set" in following, "delete": following[0] == "from" and "with" in words[:index]}
            if writes.get(word, following[0] in ("into", "or")):
                raise SqlMistake(
                    f"This {word.upper()} changes a table; it is not a SELECT.", tokens[index].start, _ONE_SELECT
                )


def calls_in(tokens: Sequence[Token], words: Sequence[str]) -> list[str]:
    """Returns every word before a bracket. The tree is no use here: it has sqlglot's names, not the user's."""
    before_brackets = (token for token, following in zip(tokens, words[1:], strict=False) if following == "(")
    return sorted({fold(token.text) for token in before_brackets if token.token_type not in _TEXTS})


def volatility(tokens: Sequence[Token], words: Sequence[str], dialect: str) -> str | None:
    """Returns what in the query can give other rows from the same inputs."""
    if changing := sorted(functions.VOLATILE.intersection(calls_in(tokens, words))):
        return changing[0]
    if "tablesample" in words or ("using", "sample") in pairwise(words):
        return "a random sample"
    for at, token in enumerate(tokens):
        word = fold(token.text)
        if token.token_type in _TEXTS or token.token_type in (TokenType.RAW_STRING, TokenType.UNICODE_STRING):
            # PostgreSQL and Spark read such text as a time wherever one is expected, with or without a cast.
            if dialect != "duckdb" and (relative := re.search(_RELATIVE_TIME, word)):
                return f"'{relative[1]}'"
        elif word in functions.CLOCK_KEYWORDS or (word == "age" and _is_age_today(words, at)):
            return word
    return None


def _is_age_today(words: Sequence[str], at: int) -> bool:
    """Tells whether a call of age has one argument, as in age(x) and x.age(), and so counts from today."""
    if words[at + 1 : at + 2] != ["("]:
        return False
    if words[at - 1] == "." and words[at - 2] not in ("main", "pg_catalog"):
        return words[at + 2 : at + 3] == [")"]
    depth = 0
    for word in words[at + 1 :]:
        depth += BRACKETS.get(word, 0)
        if depth == 0:
            break
        if depth == 1 and word == ",":
            return False
    return True


def dotted_words(tokens: Sequence[Token]) -> Iterator[Name]:
    """Every word and a.b chain that could name a table, for SQL that has no tree."""
    chain: list[Token] = []
    for previous, token in zip([None, *tokens], [*tokens, None], strict=True):
        if token and token.token_type == TokenType.DOT:
            continue
        if chain and not (token and previous and previous.token_type == TokenType.DOT):
            for length in range(1, min(len(chain), 3) + 1):
                yield Name("word", chain[0].start, chain[length - 1].end + 1, [part.text for part in chain[:length]])
            chain = []
        if token and token.token_type not in _TEXTS:
            chain.append(token)


class _Walk:
    """Visits a tree, knowing at each point which names a WITH clause has taken."""

    def __init__(self, text: str, found: Findings) -> None:
        self.text, self.found = text, found
        self.names = found["names"] = []

    def visit(self, tree: exp.Expr) -> None:
        waiting: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
        while waiting:
            node, ctes = waiting.pop()
            clause = node.args.get("with_")
            for cte in clause.expressions if clause else ():
                body, with_itself = cte.this.unnest(), ctes | {fold(cte.alias)}
                if clause.recursive and isinstance(body, exp.Union) and not body.args.get("with_"):
                    # Only the side after UNION sees the CTE. The side before it reads the table of that name.
                    waiting += [(body.this, ctes), (body.expression, with_itself)]
                else:
                    waiting.append(
                        (cte.this, with_itself if clause.recursive and isinstance(body, exp.Union) else ctes)
                    )
                ctes = with_itself
            self._note(node, ctes)
            waiting += [(child, ctes) for child in node.iter_expressions() if child is not clause]

    def _note(self, node: exp.Expr, ctes: frozenset[str]) -> None:
        if isinstance(node, exp.Table | exp.Lateral) and isinstance(node.this, exp.Func):
            self._table_function(node.this, ctes)
        elif isinstance(node, exp.Table):
            if node.db or fold(node.name) not in ctes:
                # No alias may follow the name in DESCRIBE name, so none is to be added.
                self._add(
                    "table", node.parts, bool(node.alias) or isinstance(node.parent, exp.Describe | exp.Summarize)
                )
        elif isinstance(node, exp.Pivot) and not node.unpivot:
            chosen = node.fields or node.expressions
            if not all(isinstance(item, exp.In) and item.expressions for item in chosen):
                self.found["pivots"] = True
        elif isinstance(node, exp.Column) and node.db:
            self._add("column prefix", node.parts[:-1])
        elif isinstance(node, exp.Anonymous):
            name = fold(node.name)
            for argument in node.expressions:
                value = argument.expression if isinstance(argument, exp.PropertyEQ | exp.Kwarg) else argument
                for item in _items(value):
                    if (item.is_string and name != "query_table") or (isinstance(item, exp.Column) and not item.table):
                        self.found.setdefault("arguments", []).append([name, item.name])

    def _add(self, role: str, parts: Sequence[exp.Expr], aliased: bool = False) -> None:
        if all("start" in part.meta for part in parts):
            start, end = parts[0].meta["start"], parts[-1].meta["end"] + 1
            self.names.append(Name(role, start, end, [part.name for part in parts], aliased=aliased))
        else:
            self.found["hidden"] = True

    def _table_function(self, call: exp.Func, ctes: frozenset[str]) -> None:
        if isinstance(call, exp.Anonymous):
            name, arguments = fold(call.name), call.expressions
        elif "start" in call.meta:
            name, arguments = fold(self.text[call.meta["start"] : call.meta["end"] + 1]), list(call.iter_expressions())
        else:
            name, arguments = fold(call.sql_name()), []
        if name in functions.GENERATORS or isinstance(call, exp.Unnest | exp.Explode | exp.GenerateSeries):
            return
        items = _items(arguments[0]) if arguments else []
        spelled_out = bool(items) and all(item.is_string and "start" in item.meta for item in items)
        if name in ("query", "query_table"):
            if not spelled_out:
                self.found["hidden"] = True
                # Its offsets cannot be told, but SQL in dollar quotes still shows what to build first.
                for sql in (item.name for item in items if isinstance(item, exp.RawString)):
                    with suppress(SqlMistake):
                        inner = examine(sql if name == "query" else f"from {sql}")["names"]
                        self.found.setdefault("arguments", []).extend(["query_table", ".".join(n.parts)] for n in inner)
            for item in items if spelled_out else ():
                self._inside_string(item, "" if name == "query" else "from ", ctes)
            return
        if spelled_out and name in functions.FILE_READERS | functions.FILE_INSPECTORS:
            for item in items:
                self._add("file", [item], aliased=True)
        if not (spelled_out and name in functions.FILE_READERS):
            self.found.setdefault("table_functions", []).append(name)

    def _inside_string(self, string: exp.Expr, prefix: str, ctes: frozenset[str]) -> None:
        """Takes in what the SQL in a string literal reads, at offsets into the outer text."""
        start, sql = string.meta["start"], string.name
        try:
            inner = examine(prefix + sql)
        except SqlMistake:
            inner = None
        typed = self.text[start : string.meta["end"] + 1]
        if inner is None or inner.get("unparsed") or typed[1:-1] != sql.replace("'", "''"):
            self.found["hidden"] = True
            return
        for role, first, last, parts, quotes, aliased in inner["names"]:
            if len(parts) > 1 or fold(parts[0]) not in ctes:
                first, last = (start + 1 + len(sql[: at - len(prefix)].replace("'", "''")) for at in (first, last))
                self.names.append(Name(role, first, last, parts, quotes + 1, aliased and role == "file"))
        merge(self.found, inner)


def _items(value: exp.Expr) -> list[exp.Expr]:
    return list(value.expressions) if isinstance(value, exp.Array) else [value]


def merge(found: Findings, inner: Findings) -> None:
    """Adds what a nested query uses, apart from its names, whose offsets the caller must move."""
    whole: Any = found
    for key, value in cast(dict[str, Any], inner).items():
        if key not in ("end", "digest", "names", "main_tables"):
            whole[key] = [*whole.get(key, ()), *value] if isinstance(value, list) else whole.get(key) or value
