"""Writes CSV and TSV, and watches for text that a spreadsheet would run as a formula."""

from pathlib import Path

from etl_sql.connectors.exports.base import DuckDB, copy_to
from etl_sql.connectors.files.formats import extension_of
from etl_sql.core.columns import Columns
from etl_sql.core.endpoints import FileDestination
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.sql.narrowing import refusal
from etl_sql.sql.quoting import identifier, literal, literals

_TYPES_WITH_ANY_TEXT = ("VARCHAR", "ENUM", "BLOB", "UNION", "VARIANT")
_CELL = r"\$?[A-Z]{1,3}\$?\d+"
# What makes a formula of text that starts with a sign or an @. Phone numbers, handles and bulleted prose have none.
_AFTER_A_SIGN = (
    r"(.*[^\pL\s])?\s*[\pL_][\pL\d_.]*\(",  # a call, unless a word comes before it, as in "the file(s)"
    r".*\b[A-Z]{2,}\(",  # a call in capitals
    rf'\s*[A-Z][A-Z.]+\s+\(\s*("|\d+[-+*/^,;]|{_CELL})',  # a call with a space before its bracket
    r""".*\S\|.*\S![\w'"$]""",  # another program, as in cmd|'/c calc'!A0
    r".*[\w'\]]![$A-Z]+\d",  # a cell of another sheet
    r"\s*\(*[\d.]+\s*[+*^&]\s*[\d(]",  # arithmetic
)
_FORMULA = rf"(?s)^\s*([=＝].|[-+]{_CELL}($|[-+*/^&:])|[-+@－＋＠]({'|'.join(_AFTER_A_SIGN)}))"
_PROBLEM = "which a spreadsheet would run as a formula"
_FIX = (
    "Add `formulas: escape` to the export to put a ' before such text, or `formulas: keep` to write it as it is.\n"
    "In an .xlsx export, text stays text."
)


def write_delimited(database: DuckDB, select: str, destination: FileDestination, path: Path) -> int:
    if destination.formulas != "keep":
        columns = database.columns(select)
        escapes = destination.formulas == "escape"
        header = _header(database, columns, escapes)
        cells = (f"{_cell(name, columns[name], escapes)} AS {identifier(header[name])}" for name in columns)
        select = f"SELECT {', '.join(cells)} FROM (\n{select}\n)"
    delimiter = "," if extension_of(destination.path.name) == ".csv" else "\t"
    return copy_to(database, select, path, f"FORMAT csv, HEADER true, DELIMITER {literal(delimiter)}, COMPRESSION none")


def _header(database: DuckDB, columns: Columns, escapes: bool) -> dict[str, str]:
    """Returns what each column is called in the file."""
    header = {name: name for name in columns}
    for (name,) in database.execute(f"FROM unnest([{literals(columns)}]) AS names (name) WHERE {_is_formula('name')}"):
        if not escapes:
            raise EtlError(f"A column is named '{name}', {_PROBLEM}.", fix=_FIX, exit_code=FAILED)
        header[name] = f"'{name}"
    return header


def _cell(name: str, type_name: str, escapes: bool) -> str:
    if type_name.endswith("]") or not type_name.startswith(_TYPES_WITH_ANY_TEXT):
        return identifier(name)
    text = f"{identifier(name)}::VARCHAR"
    instead = f"'''' || {text}" if escapes else refusal(name, text, _PROBLEM, _FIX)
    return f"CASE WHEN {_is_formula(text)} THEN {instead} ELSE {text} END"


def _is_formula(text: str) -> str:
    """Returns a condition on text. Its first character spares nearly all text the regular expression."""
    first = f"unicode({text})"
    may_be = f"{first} NOT BETWEEN {ord('A')} AND {ord('＋') - 1} AND {first} NOT BETWEEN {ord('0')} AND {ord('9')}"
    return f"CASE WHEN {may_be} THEN regexp_matches({text}, {literal(_FORMULA)}) END"
