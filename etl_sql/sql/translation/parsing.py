"""Parses DuckDB's SQL with every call left as it was written, and with macros expanded."""

from collections.abc import Callable, Mapping
from functools import cache

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from etl_sql.core.columns import fold
from etl_sql.sql.functions import SHIPPED
from etl_sql.sql.references import split_statements
from etl_sql.sql.translation.inlining import DEEPEST, overloads
from etl_sql.sql.translation.values import Refusal, origin

_MARK = "\0"
# These have a grammar of their own, which sqlglot must see.
_SYNTAX = frozenset(
    """
    ALL AND ANY ARRAY CASE CAST COLUMNS EXISTS EXTRACT FILTER GLOB ILIKE IN INTERVAL LIKE NOT OR POSITION SOME SUBSTRING
    TRIM TRY_CAST UNNEST XOR
    """.split()  # noqa: SIM905
)


@cache
def _dialect() -> Dialect:
    dialect = type(Dialect.get_or_raise("duckdb"))()
    dialect.INDEX_OFFSET = 0  # or sqlglot shifts some list indexes and not others
    dialect.to_json_path = lambda path: path  # type: ignore[method-assign]  # It is read in constructs/json_paths.py.
    return dialect


def parse(sql: str, macros: Mapping[str, str], refuse: Callable[[Refusal], None]) -> exp.Expr:
    # The shipped macros have translations of their own.
    own = {name: definition for name, definition in macros.items() if SHIPPED.get(name) != definition}
    root = exp.Paren(this=_parse(sql, own))
    if own:
        _expand(root, own, refuse, 0)
    tree: exp.Expr = root.this
    return tree


def _parse(sql: str, macros: Mapping[str, str]) -> exp.Expr:
    [tokens] = split_statements(sql, "duckdb")
    parser = _dialect().parser()
    # sqlglot reorders, drops and adds the arguments of functions that it knows, so their names are hidden from it.
    for index, token in enumerate(tokens[:-1]):
        if tokens[index + 1].token_type == TokenType.L_PAREN and _is_call(tokens, index):
            word = token.text.upper()
            is_known = word in parser.FUNCTIONS or word in parser.FUNCTION_PARSERS or word == "IF"
            if fold(token.text) in macros or (is_known and word not in _SYNTAX):
                token.text, token.token_type = _MARK + token.text, TokenType.VAR
    try:
        tree = parser.parse(_without_false_lambdas(tokens), sql)[0]
    except ParseError as error:
        details = error.errors[0] if error.errors else {}
        lines = sql.split("\n")[: (details.get("line") or 1) - 1]
        near = details.get("highlight") or ""
        offset = sum(len(line) + 1 for line in lines) + (details.get("col") or 0) - len(near)
        raise Refusal(f"The syntax near '{near}'", offset=max(offset, 0)) from None
    assert tree is not None
    for node in tree.find_all(exp.Anonymous, exp.Identifier):
        if isinstance(node.this, str):
            node.set("this", node.this.removeprefix(_MARK))
    return tree


def _without_false_lambdas(tokens: list[Token]) -> list[Token]:
    """sqlglot takes the argument `doc -> 'key'` for a lambda, unless it starts with a plus, which it then drops."""
    kinds = [token.token_type for token in tokens]
    paths = ([TokenType.ARROW, TokenType.STRING], [TokenType.ARROW, TokenType.NUMBER])
    result = []
    for index, token in enumerate(tokens):
        if index and kinds[index - 1] in (TokenType.L_PAREN, TokenType.COMMA) and kinds[index + 1 : index + 3] in paths:
            result.append(Token(TokenType.PLUS, "+", token.line, token.col, token.start, token.start))
        result.append(token)
    return result


def _is_call(tokens: list[Token], index: int) -> bool:
    before = tokens[index - 1].token_type if index else None
    if tokens[index].token_type == TokenType.STRING or before in (TokenType.ALIAS, TokenType.DCOLON):
        return False
    return not (tokens[index].token_type == TokenType.REPLACE and _follows_star(tokens, index))


def _follows_star(tokens: list[Token], index: int) -> bool:
    """`* REPLACE (…)` and `* EXCLUDE … REPLACE (…)` are not calls, which never hold an AS."""
    depth = 0
    for token in tokens[index + 1 :]:
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if depth == 0 or (depth == 1 and token.token_type == TokenType.ALIAS):
            break
    return depth == 1


def _expand(tree: exp.Expr, macros: Mapping[str, str], refuse: Callable[[Refusal], None], depth: int) -> None:
    # The innermost calls go first, so that an argument is expanded once.
    for call in reversed([node for node in tree.find_all(exp.Anonymous) if fold(node.name) in macros]):
        table = call.parent if isinstance(call.parent, exp.Table | exp.Lateral) and call.arg_key == "this" else None
        try:
            body = _body(call, macros, refuse, depth)
        except Refusal as refusal:
            refusal.node = refusal.node or call.copy()
            refuse(refusal)
            body = exp.select("*").from_("unknown") if table else exp.column("unknown")
        if table:
            alias = table.args.get("alias") or exp.TableAlias(this=exp.to_identifier(call.name))
            table.replace(exp.Subquery(this=body, alias=alias, joins=table.args.get("joins")))
        else:
            call.replace(exp.Paren(this=body))


def _body(call: exp.Anonymous, macros: Mapping[str, str], refuse: Callable[[Refusal], None], depth: int) -> exp.Expr:
    name = fold(call.name)
    named = {
        fold(each.this.name): each.expression
        for each in call.expressions
        if isinstance(each, exp.PropertyEQ | exp.Kwarg)
    }
    positional = [each for each in call.expressions if not isinstance(each, exp.PropertyEQ | exp.Kwarg)]
    choices = overloads(macros[name], "duckdb")
    overload = next((each for each in choices if each.bind(positional, named) is not None), None)
    if overload is None or depth > DEEPEST:
        raise Refusal(f"This call of the macro {name}")
    if any(each.is_typed for each in choices):
        raise Refusal(f"The macro {name}, which has typed parameters,")
    place = origin(call)[0], name

    def stamped(text: str) -> exp.Expr:
        tree = _parse(text, macros)
        for node in tree.walk():
            node.meta["origin"] = place
        return tree

    arguments = {key: stamped(f"select {text}").expressions[0] for key, text in overload.parameters.items() if text}
    arguments |= overload.bind(positional, named) or {}
    body = stamped(overload.body) if overload.is_table else stamped(f"select {overload.body}").expressions[0]
    root = exp.Paren(this=body)
    for column in list(root.find_all(exp.Column)):
        if not column.table and fold(column.name) in arguments:
            _substitute(column, arguments[fold(column.name)].copy())
    _expand(root, macros, refuse, depth + 1)
    expanded: exp.Expr = root.this
    return expanded


def _substitute(parameter: exp.Column, argument: exp.Expr) -> None:
    subqueries, node = 0, parameter.parent
    while node:
        subqueries, node = subqueries + isinstance(node, exp.Select), node.parent
    for column in argument.find_all(exp.Column):
        if not column.find_ancestor(exp.Select):
            column.meta["subqueries"] = column.meta.get("subqueries", 0) + subqueries
    parameter.replace(argument)
