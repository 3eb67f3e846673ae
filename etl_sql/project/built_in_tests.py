"""The four built-in column tests, made without Jinja and, where it can be, without parsing."""

from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.core.queries import STANDARD, Query
from etl_sql.project.linker import Linker
from etl_sql.project.marks import MARK, as_mark, as_rendered, is_template, mark, unmark
from etl_sql.project.yaml_file import Section, as_text
from etl_sql.sql import checks
from etl_sql.sql.quoting import identifier, in_dialect, literal

ARGUMENTS = {"unique": (), "not_null": (), "accepted_values": ("values", "quote"), "relationships": ("to", "field")}


def means_the_same_in_dbt(kind: str, arguments: Section, table: str, column: str | None, linker: Linker) -> bool:
    """Tells whether a test is so plain that ours counts what dbt's does. dbt takes every argument as SQL."""
    data = arguments.data
    if not (column or "").isidentifier() or not data.keys() <= set(ARGUMENTS[kind]) or data.get("quote") is False:
        return False
    tables = [table]
    if kind == "accepted_values":
        values = data.get("values")
        if not isinstance(values, list) or not all(map(_is_plain_value, values)):
            return False
    elif kind == "relationships":
        tables.append(as_mark(data.get("to")) or "")
        if not tables[1] or not str(data.get("field")).isidentifier():
            return False
    return all(linker.find(each[1:-1], arguments.place()).key for each in tables)


def _is_plain_value(value: object) -> bool:
    return not isinstance(value, bool | list | dict) and "'" not in str(value) and not is_template(value)


def built_in_test(
    kind: str, arguments: Section, table: str, column: str | None, where: str | None, place: Place, linker: Linker
) -> Query | None:
    """Returns the test's query, or None if its arguments are wrong."""
    # `column_name` may be an expression, as in dbt.
    expression = arguments.get("column_name", str, required=column is None)
    to = arguments.get("to", str, required=kind == "relationships")
    parent = to and (
        as_mark(to) or (to if MARK.fullmatch(to) or ("." in to and fold(to) not in linker.tables) else mark(to))
    )
    reads_ours = all(
        MARK.fullmatch(each) and linker.find(each[1:-1], place).key for each in filter(None, [table, parent])
    )
    is_plain = not where and not (expression and not expression.isidentifier())
    is_plain = is_plain and reads_ours and arguments.get("quote", bool) is not False
    # With any of the user's own SQL in it, all of it is in the project's dialect.
    dialect = STANDARD if is_plain else linker.dialect

    def quoted(name: str) -> str:
        return in_dialect(identifier(unquoted(name)), dialect)

    alias = quoted(unmark(table[1:-1])[-1])
    if expression and not expression.isidentifier():
        value = f"({expression})"
    else:
        value = f"{alias}.{quoted(expression or column or '')}"
    source = f"(select * from {table} as {alias} where ({where}\n)) as {alias}" if where else f"{table} as {alias}"
    if kind == "accepted_values":
        # A NULL in a NOT IN list would let every value through.
        values = [as_text(item) for item in arguments.get("values", list, required=True) or () if item is not None]
        if not values:
            if isinstance(arguments.data.get("values"), list):
                arguments.complain("values", "'values' is empty.", "List the values that the column may hold.")
            return None
        are_texts = arguments.get("quote", bool) is not False
        sql = checks.accepted_values(source, value, [literal(item) if are_texts else item for item in values])
    elif kind == "relationships":
        field = arguments.get("field", str, required=True)
        if not parent or not field:
            return None
        sql = checks.relationships(source, value, parent, quoted(field))
    else:
        sql = (checks.unique if kind == "unique" else checks.not_null)(source, value)
    if is_plain:
        return linker.own_query(sql, place)
    return linker.query({**as_rendered(sql), "refs": MARK.findall(sql)}, place)


def unquoted(column: str) -> str:
    return column[1:-1].replace('""', '"') if len(column) > 2 and column[0] == column[-1] == '"' else column
