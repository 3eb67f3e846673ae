"""The text of what a source reads."""

from collections.abc import Sequence

from etl_sql.connectors.databases.address import failure
from etl_sql.core.columns import fold
from etl_sql.core.errors import did_you_mean


def table_parts(table: str) -> list[str]:
    """The schema, if there is one, and the table."""
    return table.split(".", 1)


def one_statement(query: str, dialect: str) -> str:
    """The query without its closing semicolon, so that it can stand in brackets."""
    if ";" not in query:
        return query
    import sqlglot

    try:
        tokens = sqlglot.tokenize(query, dialect)
    except sqlglot.TokenError:
        return query  # The server has better words for what is wrong.
    ends = [at for at, token in enumerate(tokens) if token.token_type == sqlglot.TokenType.SEMICOLON]
    if ends and len(ends) < len(tokens) - ends[0]:
        raise failure("The query holds more than one statement.", "Make it a single SELECT.")
    return query[: tokens[ends[0]].start] if ends else query


def require_distinct(names: Sequence[str]) -> None:
    if not names:
        raise failure("The source gives no columns.", "Name a table that has some, or make the query a SELECT.")
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise failure(f"The source has two columns named '{name}'.", "Use a query that renames one with AS.")
        seen.add(fold(name))


def positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Returns where each wanted column is among a source's. One that is wanted twice is given once."""
    folded = [fold(name) for name in names]
    for name in wanted:
        if fold(name) not in folded:
            fix = did_you_mean(name, names, f"Its columns are {', '.join(names)}.")
            raise failure(f"The source has no column '{name}' to tell new rows by.", fix)
    return list(dict.fromkeys(folded.index(fold(name)) for name in wanted))
