"""An engine holds a type that it lacks as another: a HUGEINT as a decimal, a UUID as text, or a struct as JSON.

A table's step records the types that were meant, so that its readers are translated as DuckDB would run them.
"""

from collections.abc import Collection, Mapping

from etl_sql.builder.state import State
from etl_sql.core.columns import Columns
from etl_sql.core.nodes import Table
from etl_sql.core.type_names import element_of, fields_of, kind_of, leaves_of, with_leaves
from etl_sql.sql.quoting import identifier

FACT = "types"
WIDE_INTEGERS = ("DECIMAL(38,0)", "numeric(39,0)")  # as a model gives a HUGEINT, and as a load or an export does
# DuckDB's type, and the names under which the engines report its stand-ins.
_STAND_INS = {
    "HUGEINT": (*WIDE_INTEGERS, "DECIMAL(20,0)"),  # The last is a UBIGINT field that was passed on.
    "UHUGEINT": WIDE_INTEGERS,
    "UBIGINT": ("DECIMAL(20,0)",),
    "TINYINT": ("SMALLINT",),
    "INTERVAL": ("interval day to second", "VARCHAR"),
}
# Those that an engine may hold as text, by their names up to any bracket.
_MAY_BE_TEXT = ("TIME", "TIME_NS", "TIME WITH TIME ZONE", "UUID", "JSON", "VARIANT", "UNION", "ENUM", "BIT", "BIGNUM")
# Each is translated as a type that has all its values, and gives the same answers for them.
_TRANSLATED_AS = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "HUGEINT",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
}


def worth_recording(columns: Mapping[str, str]) -> dict[str, str]:
    """Returns those of a table's types that an engine may not tell."""
    return {name: kind for name, kind in columns.items() if "STRUCT(" in kind or any(map(_stand_ins, leaves_of(kind)))}


def after_merge(earlier: Mapping[str, str], batch: Mapping[str, str], texts: Collection[str]) -> Columns:
    """Returns the types that are meant once a batch has joined the stored rows. `texts` are stored as real text."""
    given = Columns(batch)

    def stays(name: str, kind: str) -> bool:
        if name not in given:
            return True
        # A wide integer stays one through a batch of narrower ones.
        return kind in ("HUGEINT", "UBIGINT") and kind_of(given[name]) == "integer" and given[name] != "HUGEINT"

    return Columns(item for item in earlier.items() if stays(*item)).plus(given.without(texts))


def recorded(state: State, node: Table) -> Mapping[str, str]:
    record = state.last_run(node)
    return record.facts.get(FACT, {}) if record else {}


def as_meant(stored: Columns, meant: Mapping[str, str]) -> Columns:
    """Returns the columns that an engine reports, with DuckDB's type in the place of each stand-in."""
    own = Columns(meant)
    return Columns((name, _as_meant(kind, own.get(name, kind))) for name, kind in stored.items())


def as_translated(stored: Columns, meant: Mapping[str, str]) -> Columns:
    """Is like `as_meant`, in the translator's terms. It has to know which INTERVALs are only text."""
    from etl_sql.sql.translation.types import TEXT_INTERVAL

    columns = {}
    for name, kind in as_meant(stored, meant).items():
        leaves = zip(leaves_of(stored[name]), leaves_of(kind), strict=False)
        as_text = {"INTERVAL": TEXT_INTERVAL} if ("VARCHAR", "INTERVAL") in leaves else {}
        columns[name] = with_leaves(kind, _TRANSLATED_AS | as_text)
    return Columns(columns)


def as_read_back(columns: Columns, dialect: str, is_loaded: bool) -> Columns:
    """Returns the types that a table's readers are translated with, once an engine holds these columns of DuckDB's."""
    from etl_sql.sql.translation.types import unmarked

    stored = Columns((name, _stored(kind, dialect, is_loaded)) for name, kind in columns.items())
    return as_translated(stored, {name: unmarked(kind) for name, kind in columns.items()})


def _as_meant(stored: str, meant: str) -> str:
    if stored.endswith("]") and meant.endswith("]"):
        return f"{_as_meant(element_of(stored), element_of(meant))}[]"
    if all(each.startswith("STRUCT(") and each.endswith(")") for each in (stored, meant)):
        fields = as_meant(Columns(fields_of(stored)), fields_of(meant))
        return f"STRUCT({', '.join(f'{identifier(name)} {kind}' for name, kind in fields.items())})"
    return meant if stored in _stand_ins(meant) else stored


def _stand_ins(kind: str) -> tuple[str, ...]:
    if kind.startswith("STRUCT("):
        return ("JSON",)
    return ("VARCHAR",) if kind.partition("(")[0] in _MAY_BE_TEXT else _STAND_INS.get(kind, ())


def _stored(kind: str, dialect: str, is_loaded: bool) -> str:
    if kind.islower() or (kind.removesuffix("[]") == "INTERVAL" and not is_loaded):
        return kind
    if dialect == "spark":
        from etl_sql.engines.spark.sql import storable

        return storable(kind)
    from etl_sql.connectors.databases.postgres_types import duckdb_name, for_value
    from etl_sql.connectors.databases.values import Value

    return duckdb_name(for_value(Value("", kind.replace('"NULL"', "INTEGER")))[0])
