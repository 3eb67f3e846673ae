"""Names and values, written so that SQL reads them as nothing else."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

from etl_sql.core.queries import Mention, Query, Relation

_BACKTICK_DIALECTS = {"spark"}


def identifier(*parts: str) -> str:
    return ".".join(['"' + part.replace('"', '""') + '"' for part in parts])


def unquoted(text: str) -> str:
    """Returns the name that a quoted identifier stands for, and any other text as it is."""
    return text[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', text) else text


def in_dialect(name: str, dialect: str) -> str:
    """A name that `identifier` has quoted, as a dialect quotes it."""
    if dialect not in _BACKTICK_DIALECTS:
        return name
    return re.sub(r'"((?:[^"]|"")*)"', lambda part: "`" + part[1].replace('""', '"').replace("`", "``") + "`", name)


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | int | float):
        return str(value)
    return "'" + str(value).replace("'", "''") + "'"


def literals(values: Iterable[object]) -> str:
    return ", ".join(map(literal, values))


def rewrite(query: Query, replacement: Callable[[Mention], str | None]) -> str:
    """The query's own text, with only the given mentions changed."""
    pieces, done = [], 0
    for mention in query.mentions:
        text = _file(mention) if mention.form == "file" else replacement(mention)
        if text is not None:
            pieces += [query.text[done : mention.start], text.replace("'", "'" * 2**mention.quotes)]
            done = mention.end
    return "".join(pieces) + query.text[done:]


def last_name(query: Query, mention: Mention) -> str:
    """Returns a table's name as it was typed, without its schema."""
    return str(re.findall(r'"(?:[^"]|"")*"|`[^`]*`|[^.\s]+', query.text[mention.start : mention.end])[-1])


def aliased(query: Query, mention: Mention, replacement: str) -> str:
    """Returns what is to stand for a table, under the name that the rest of the query knows it by."""
    # The alias is the name as it was typed, so that it is folded just as the names before its columns are.
    return replacement if mention.aliased or mention.quotes else f"{replacement} AS {last_name(query, mention)}"


def _file(mention: Mention) -> str:
    """`from 'rates.csv'` is known as `rates`, whatever its whole path looks like."""
    stem = PurePath(str(mention.subject)).name.partition(".")[0]
    return literal(mention.subject) + ("" if mention.aliased or not stem else f" AS {identifier(stem)}")


def in_other_catalog(parts: Sequence[str]) -> Relation:
    """Returns the relation for a name such as lake.sales.orders. Its schema is the SQL for all but the last part."""
    return Relation(identifier(*parts[:-1]), parts[-1])
