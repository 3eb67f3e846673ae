"""Reads a seed in Python: one that is small, or that `large.py` has passed on."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etl_sql.connectors.files.dbt_seeds.base import Column, Execute, SeedFile, quoted
from etl_sql.connectors.files.dbt_seeds.columns import column_of, names_of, notes_on, with_date_formats
from etl_sql.core.errors import SqlError, counted

Values = Sequence[str | None]


class Contents(NamedTuple):
    columns: list[Column]
    values: list[Values]  # for each column, as text for the engine to cast
    lines: list[int]  # on which each row begins
    notes: list[str]


class _Record(NamedTuple):
    line: int
    cells: list[str]
    has_stray_quote: bool


def read(execute: Execute, file: SeedFile) -> Contents:
    """Reads the whole file. `execute` is used only for DuckDB's guesses, which matter only if it is the engine."""
    records = list(_records(file, _text(file)))
    if not records or not records[0].cells:
        raise file.error(1, "The first line is empty.", "It must name the seed's columns.")
    names, notes = names_of(file, records[0].cells)
    rows, short_lines = _rows(file, records[1:], len(names))
    if short_lines:
        lines = counted(len(short_lines), "line")
        notes.append(f"The last cells are missing, and so NULL, on {lines}. The first is line {short_lines[0]}.")
    cells: list[Sequence[str]] = [*zip(*(row.cells for row in rows), strict=True)] or [() for _ in names]
    counts = [Counter(column) for column in cells]
    columns = [column_of(file, name, count) for name, count in zip(names, counts, strict=True)]
    values = [_values(column, its_cells) for column, its_cells in zip(columns, cells, strict=True)]
    if file.engine == "duckdb":
        columns = with_date_formats(execute, file, columns, counts)
        has_other_quotes = any(cell.startswith(("'", ' "')) for count in counts for cell in count)
        if has_other_quotes or any(row.has_stray_quote for row in rows):
            notes += _unquote_as_duckdb(execute, file, columns, values)
    return Contents(columns, values, [row.line for row in rows], notes + notes_on(columns))


def _text(file: SeedFile) -> str:
    data = file.path.read_bytes()
    try:
        text = data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise file.error(line, f"The byte 0x{data[error.start]:02x} is not UTF-8.", "Save the file as UTF-8.") from None
    if file.engine == "duckdb":
        return text
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # also inside a cell
    if "\0" in text:
        raise file.error(text.count("\n", 0, text.index("\0")) + 1, "PostgreSQL cannot store the character NUL.")
    return text


def _records(file: SeedFile, text: str) -> Iterator[_Record]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=file.delimiter, strict=True)
    while (done := reader.line_num) < len(lines):
        try:
            yield _Record(done + 1, next(reader), has_stray_quote=False)
        except csv.Error:
            # Text after a closing quote does no harm on one line. A quote that is left open takes in other rows.
            cells = next(csv.reader([lines[done].rstrip("\r\n") + "\n"], delimiter=file.delimiter))
            if cells[-1].endswith("\n"):
                fix = 'Close it at the end of its cell. Inside quotes, write a quote twice: "a ""b"" c".'
                raise file.error(done + 1, "A quote is opened here and not closed properly.", fix) from None
            yield _Record(done + 1, cells, has_stray_quote=True)


def _rows(file: SeedFile, records: Sequence[_Record], width: int) -> tuple[list[_Record], list[int]]:
    """Returns the rows, each as wide as the header, and the lines of those that were filled up."""
    rows = []
    short_lines = []
    for record in records:
        cells = record.cells
        if len(cells) == width:
            rows.append(record)
            continue
        if not cells and width > 1 and file.engine == "duckdb":
            continue  # On PostgreSQL an empty line is a row of NULLs.
        is_short = len(cells) < width
        if any(cells[width:]) or (is_short and cells and file.engine == "duckdb"):
            cause = f"This row has {counted(len(cells), 'cell')}, and the header has {width}."
            fix = (
                "Give it a cell for each column." if is_short else f"Put quotes around a cell with {file.delimiter!r}."
            )
            raise file.error(record.line, cause, fix)
        if is_short and width > 1:
            short_lines.append(record.line)
        rows.append(record._replace(cells=(cells + [""] * width)[:width]))
    return rows, short_lines


def _values(column: Column, cells: Sequence[str]) -> Values:
    rewrites = column.reading.rewrites
    return list(map(rewrites.get, cells, cells)) if rewrites else cells


def _unquote_as_duckdb(execute: Execute, file: SeedFile, columns: Sequence[Column], values: list[Values]) -> list[str]:
    """Replaces text by what DuckDB reads, which guesses how the file is quoted. Returns notes on what that changed.

    A guess that gives other rows or columns is not followed.
    """
    try:
        rows = execute(f"FROM read_csv({file.arguments()}, all_varchar = true)")
    except SqlError as error:
        if not error.is_about_values:
            raise
        return []
    if len(rows) != len(values[0]) or len(rows[0]) != len(columns):
        return []
    notes = []
    for at, texts in enumerate(zip(*rows, strict=True)):
        if not columns[at].is_declared and columns[at].reading.type != "VARCHAR":
            continue
        changed = [its for ours, its in zip(values[at], texts, strict=True) if ours and ours != its]
        if changed:
            values[at] = [its if ours else ours for ours, its in zip(values[at], texts, strict=True)]
            example = quoted(changed[0]) if changed[0] else "NULL"
            notes.append(f"Column '{columns[at].name}' has unusual quotes. As in dbt, one cell is read as {example}.")
    return notes
