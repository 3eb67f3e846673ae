"""Has DuckDB read a large seed.

The first rows give each column a type, and a pattern for the cells that agree with it. DuckDB collects the cells that
do not, and the type is decided again with those. A file that is odd in other ways is left to `small.py`.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from etl_sql.connectors.files.dbt_seeds.base import Column, Execute, Reading, SeedFile
from etl_sql.connectors.files.dbt_seeds.columns import column_of, names_of, notes_on, with_date_formats
from etl_sql.connectors.files.dbt_seeds.declared import ANYTHING
from etl_sql.sql.quoting import literal

_SAMPLE_ROWS = 100
_MOST_REWRITES = 50  # of one column, each of which is compared with every cell
_SPACE = r"[\pZ\t-\r\x1c-\x1f\x85]"  # all that Python strips
_LIKE_NULL = f"(?i){_SPACE}*(null)?{_SPACE}*"


class Scan(NamedTuple):
    columns: list[Column]
    select: str  # DuckDB's SQL for the rows, as c0, c1 and so on. Declared columns are still text.
    notes: list[str]


def scan(execute: Execute, file: SeedFile) -> Scan | None:
    """Returns the columns and a query for the rows, or None if Python has to read the file.

    A bad row or an impossible date raises SqlError, here or when the query runs. Python then has to read it too.
    """
    sample = _sample(file) if _reads_alike(file) else None
    if not sample:
        return None
    names, notes = names_of(file, sample[0])
    counts = [Counter(cells) for cells in zip(*sample[1:], strict=True)]
    guesses = [column_of(file, name, count) for name, count in zip(names, counts, strict=True)]
    source = _source(file, len(names))
    columns = list(guesses)
    for at, unusual in _unusual_cells(execute, source, guesses).items():
        counts[at] = Counter({**counts[at], **unusual})
        columns[at] = column_of(file, names[at], counts[at])
        if guesses[at].reading.plain and not columns[at].reading.plain:
            return None  # Its type now depends on every cell.
    columns = with_date_formats(execute, file, columns, counts)
    values = [_value(file, column, f"c{at}") for at, column in enumerate(columns)]
    if None in values:
        return None
    select = ", ".join(f"{value} AS c{at}" for at, value in enumerate(values))
    return Scan(columns, f"SELECT {select} FROM {source}", notes + notes_on(columns))


def _reads_alike(file: SeedFile) -> bool:
    """Tells whether the file is free of what DuckDB, when it is told how to quote, reads otherwise than dbt does."""
    data = file.path.read_bytes()
    delimiter = file.delimiter.encode()
    marks = [delimiter + b' "', b'\n "', b'" ' + delimiter, b'" \n', b'" \r', b'"  ']
    if file.engine == "duckdb":
        marks += [delimiter + b"'", b"\n'"]
    else:
        marks += [b"\n\n", b"\n\r", b"\r\r", b"\0"]
    # Looking for one byte is many times quicker than looking for two, and most files have no quote at all.
    return not any(all(byte in data for byte in mark) and mark in data for mark in marks)


def _sample(file: SeedFile) -> list[list[str]] | None:
    """Returns the header and the first rows, if they are well formed."""
    with file.path.open(encoding="utf-8-sig", newline="") as lines:
        try:
            header, *rows = islice(csv.reader(lines, delimiter=file.delimiter, strict=True), _SAMPLE_ROWS + 1)
        except (csv.Error, ValueError):
            return None
    rows = list(filter(None, rows))
    return [header, *rows] if rows and all(len(row) == len(header) for row in rows) else None


def _source(file: SeedFile, width: int) -> str:
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    options = f"""auto_detect = false, quote = '"', escape = '"', compression = 'none', columns = {{{columns}}}"""
    return f"read_csv({file.arguments()}, {options})"


def _unusual_cells(execute: Execute, source: str, columns: Sequence[Column]) -> dict[int, dict[str, int]]:
    """Returns the cells that are not plain, with their counts, by the place of each column that has any."""
    doubts = []
    for at, column in enumerate(columns):
        cell = f"c{at}"
        if column.reading.plain != ANYTHING:
            doubts.append(f"CASE WHEN {_is_plain(column.reading, cell)} THEN NULL ELSE {cell} END AS {cell}")
    if not doubts:
        return {}
    cells = f"(SELECT {', '.join(doubts)} FROM {source}) UNPIVOT (cell FOR name IN (COLUMNS(*)))"
    found: dict[int, dict[str, int]] = {}
    for name, cell, count in execute(f"SELECT name, cell, count(*) FROM {cells} GROUP BY ALL ORDER BY ALL"):
        found.setdefault(int(name[1:]), {})[cell] = count
    return found


def _is_plain(reading: Reading, cell: str) -> str:
    if not reading.plain:
        return "false"
    matches = f"regexp_full_match({cell}, {literal(reading.plain)})"
    if reading.is_double:
        return f"{matches} OR (contains({cell}, '.') AND CAST(TRY_CAST({cell} AS DOUBLE) AS VARCHAR) = {cell})"
    return matches


def _value(file: SeedFile, column: Column, cell: str) -> str | None:
    """Returns SQL for a column's value, or None if too many of its cells have to be rewritten."""
    reading = column.reading
    is_plain = re.compile(reading.plain or "").fullmatch
    # DuckDB reads a bare number as Python does.
    is_bare = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?").fullmatch
    rewrites = {old: new for old, new in reading.rewrites.items() if new is None or not (is_plain(old) or is_bare(old))}
    rewrites.pop("", None)
    if len(rewrites) > _MOST_REWRITES:
        return None
    cases = [f"WHEN {cell} = {literal(old)} THEN {literal(new)}" for old, new in rewrites.items()]
    text = cell
    if file.engine == "postgres" and reading.plain == ANYTHING:
        cases = [f"WHEN regexp_full_match({cell}, {literal(_LIKE_NULL)}) THEN NULL"]
        text = f"replace(replace({cell}, chr(13) || chr(10), chr(10)), chr(13), chr(10))"
    if cases:
        text = f"CASE {' '.join(cases)} ELSE {text} END"
    return column.dated(text) if column.is_declared else f"CAST({text} AS {reading.type})"
