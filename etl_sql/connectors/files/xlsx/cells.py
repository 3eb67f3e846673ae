"""Workbooks as cells whose types are the ones that the sheet states."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from etl_sql.connectors.files.base import (
    BREAKS,
    HIDDEN_BREAKS,
    MISSING_MARKS,
    PADDING,
    SHOW_BREAKS,
    Cells,
    DataFile,
    Field,
    Reader,
)
from etl_sql.connectors.files.csv.scan import Prepared, cells_of, prepare_files
from etl_sql.core.columns import fold
from etl_sql.core.errors import missing_extra
from etl_sql.sql.quoting import literal

# Among numbers, text like this is a number that was typed with a quote before it, or too long for a sheet.
_PLAIN_NUMBER = r"-?(?:0|[1-9]\d*)(?:{}\d*[1-9])?"


def read_workbooks(reader: Reader, files: Sequence[DataFile]) -> Cells:
    try:
        from etl_sql.connectors.files.xlsx.copying import DELIMITER, copy_sheet
    except ImportError:
        raise missing_extra("excel", f"Reading {files[0].shown}") from None
    # Numbers are written as the settings say that the text cells have theirs, so that one reading serves both.
    decimal = reader.options.decimal or {".": ","}.get(reader.options.thousands or "", ".")
    sheets = [copy_sheet(reader, file, decimal) for file in files]
    as_text = replace(reader, options=reader.options._replace(delimiter=DELIMITER, quote='"'))
    prepared = prepare_files(as_text, sheets, tidied=True)
    cells = cells_of(as_text, prepared, may_have_stray_quotes=False)
    with_values, with_breaks, texts = _stated_types(reader, prepared, decimal)
    for at, field in enumerate(cells.fields):
        key = fold(field.name)
        is_mixed = key in with_values
        stated = next((text for is_plain, text in texts.get(key, {}).items() if not (is_plain and is_mixed)), None)
        field = field._replace(stated_text=stated, decimal=decimal if is_mixed else None)
        cells.fields[at] = _with_line_breaks(field) if key in with_breaks else field
    return replace(cells, files=[shape._replace(delimiter=None) for shape in cells.files])


class _Stated(NamedTuple):
    with_values: set[str]  # the columns that have cells other than text
    with_breaks: set[str]
    texts: dict[str, dict[bool, str]]  # each column's first texts that are and are not plain numbers


def _with_line_breaks(field: Field) -> Field:
    sql = f"translate({field.sql}, {literal(HIDDEN_BREAKS)}, {literal(BREAKS)})"
    stated = field.stated_text and field.stated_text.translate(SHOW_BREAKS)
    return field._replace(sql=sql, sample=[text.translate(SHOW_BREAKS) for text in field.sample], stated_text=stated)


def _stated_types(reader: Reader, files: Sequence[Prepared], decimal: str) -> _Stated:
    plain_number = re.compile(_PLAIN_NUMBER.format(re.escape(decimal)))
    with_values = set()
    with_breaks: set[str] = set()
    texts: dict[str, dict[bool, str]] = {}
    for file in files:
        keys = list(map(fold, file.layout.names))
        for line, fields in _rows(file):
            if not line.isascii():
                own = zip(keys, fields, strict=False)
                with_breaks.update(key for key, field in own if any(mark in field for mark in HIDDEN_BREAKS))
            for key, field in zip(keys, fields, strict=False):
                if not field.startswith('"'):
                    if field:
                        with_values.add(key)
                elif False not in texts.setdefault(key, {}):
                    text = field[1:-1].replace('""', '"').strip(PADDING)
                    if text and text.lower() not in MISSING_MARKS and text not in reader.options.null_values:
                        texts[key].setdefault(plain_number.fullmatch(text) is not None, text)
    return _Stated(with_values, with_breaks, texts)


def _rows(file: Prepared) -> Iterator[tuple[str, list[str]]]:
    """Gives the text and the fields of each data row. A sheet's tidied copy has a line for each."""
    grammar = file.layout.grammar
    with file.path.open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            fields = line.removesuffix("\n").split(grammar.delimiter)
            if len(fields) > len(file.layout.names):  # A text has the delimiter in it.
                fields = next(grammar.records(line, True, 1)).fields
            yield line, fields
