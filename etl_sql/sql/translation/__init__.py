"""Turns DuckDB's SQL into PostgreSQL's or Spark's, with the same answers, or refuses.

sqlglot only parses, except in best_effort.py. Every value is typed as DuckDB types it, and written by an entry in
constructs/.
"""

from collections.abc import Callable, Mapping, Sequence

from etl_sql.sql.findings import SqlMistake
from etl_sql.sql.translation.inlining import inline_macros
from etl_sql.sql.translation.queries import Translator
from etl_sql.sql.translation.scopes import Known
from etl_sql.sql.translation.values import Refusal

__all__ = ["Known", "column_types", "inline_macros", "refusals", "translate", "unsupported"]


def translate(
    sql: str,
    dialect: str,
    resolve: Callable[[Sequence[str]], Known],
    macros: Mapping[str, str],
    output: Sequence[tuple[str, str]],
) -> str:
    """One SELECT that DuckDB has bound, as the engine's SQL. `output` is DuckDB's description of its columns."""
    translator = Translator(dialect, resolve)
    try:
        return translator.statement(sql, macros).conformed(output, dialect)
    except Refusal as refusal:
        raise refusal.mistake(dialect) from None


def column_types(
    sql: str, dialect: str, resolve: Callable[[Sequence[str]], Known], macros: Mapping[str, str]
) -> list[str]:
    """The translator's own types for the columns of a query that it does not refuse."""
    return [column.value.type for column in Translator(dialect, resolve).statement(sql, macros).columns]


def unsupported(sql: str, dialect: str, macros: Mapping[str, str]) -> list[SqlMistake]:
    """Every refusal that can be told without the types of columns."""
    return refusals(sql, dialect, None, macros, None)


def refusals(
    sql: str,
    dialect: str,
    resolve: Callable[[Sequence[str]], Known] | None,
    macros: Mapping[str, str],
    output: Sequence[tuple[str, str]] | None,
) -> list[SqlMistake]:
    """Every refusal in a query, where `translate` stops at the first."""
    translator = Translator(dialect, resolve, collects=True)
    try:
        query = translator.statement(sql, macros)
        if output is not None and not translator.refusals:
            query.conformed(output, dialect)
    except Refusal as refusal:
        translator.refusals.append(refusal)
    mistakes = (refusal.mistake(dialect) for refusal in translator.refusals)
    distinct = {(mistake.offset or 0, mistake.cause): mistake for mistake in mistakes}
    return [distinct[key] for key in sorted(distinct)]
