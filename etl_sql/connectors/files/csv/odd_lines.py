"""Explains the lines that tidying stumbles on: one of the wrong width, and what follows a blank line."""

import re
from collections.abc import Callable, Sequence

from etl_sql.connectors.files.base import Choice, DataFile, Reader, Refusal
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.footer import footer_from
from etl_sql.connectors.files.csv.layout import BROKEN_QUOTE, QUOTE_ADVICE, Layout, header_below
from etl_sql.connectors.files.csv.records import Record, Row
from etl_sql.connectors.files.csv.start import SEVERAL_TABLES, cells_below, place_of
from etl_sql.core.errors import Place, counted

KEEP: Choice = ({"doubtful_rows": "keep"}, "every such row is data")
NOTE = "This looks like a note, a heading or a footer, not like data."
_LONGEST_LABEL = 200
_BREAKDOWN = re.compile("(?:of which|thereof|memorandum items?|davon|darunter|dont):?", re.IGNORECASE)


def require_data_after_blank(
    reader: Reader, file: DataFile, layout: Layout, record: Record, ahead: Callable[[], list[Row]]
) -> None:
    """Stops if a record after a blank line is a note or starts another table. `ahead` gives it and the next rows."""
    filled = heuristics.filled_cells(record.cells)
    is_lone_word = layout.named > 1 and len(filled) == 1 and not heuristics.is_value(filled[0])
    if reader.options.doubtful_rows == "keep" or not (is_lone_word or heuristics.are_names(record.cells)):
        return
    rows = ahead()
    if table := _next_table(layout, rows):
        raise second_table(reader, place_of(file, table))
    if is_lone_word and _BREAKDOWN.fullmatch(filled[0]):  # The rows under it are counted above it already.
        raise second_table(reader, place_of(file, rows[0]))
    if not is_lone_word or _are_lone_cells_usual(layout, record.line):
        return
    footer = footer_from(reader, file, layout, record.line)
    if not footer or reader.options.skip_footer != 0:
        raise reader.refusal(NOTE, place_of(file, rows[0]), KEEP, proposals=[*footer, *skipping(reader, filled)])


def second_table(reader: Reader, place: Place) -> Refusal:
    refusal = reader.refusal(
        "This looks like the header of another table.", place, KEEP, fix=SEVERAL_TABLES, proposals=()
    )
    refusal.is_final = True
    return refusal


def skipping(reader: Reader, labels: Sequence[str]) -> list[Choice]:
    """Proposes to leave out the rows that have these texts."""
    if not all(
        label.strip("*") and len(label) <= _LONGEST_LABEL and not heuristics.is_value(label) for label in labels
    ):
        return []
    listed = list(dict.fromkeys([*reader.options.skip_rows_with, *labels]))
    return [({"skip_rows_with": listed}, "leave out each row that has such a cell")]


def reading_quotes_as_text(layout: Layout) -> list[Choice]:
    """Proposes `quote: none`, unless the file also has quotes that are in order."""
    records = [row.record for row in layout.sample if row.record.last_line == row.record.line]
    if any(record.broken and f"\\{record.quote}" in record.text for record in records):
        return []  # Its quotes are escaped with a backslash.
    for record in filter(None, [layout.header, *records]):
        if not record.broken and any(field.startswith(record.quote) for field in record.fields):
            return []
    return [({"quote": "none"}, "quotes are part of the text")]


def bad_row_refusal(reader: Reader, file: DataFile, layout: Layout, rule: str, rows: Sequence[Row]) -> Refusal:
    """Returns the refusal for the first of these rows, which breaks a rule."""
    row = rows[0]
    place = place_of(file, row)
    reject: Choice = ({"on_bad_row": "reject"}, f"keep such lines in {reader.settings_at[1]}__rejects")
    if rule == "unclosed_quote":
        proposals = [*reading_quotes_as_text(layout), reject] if _has_broken_quotes(layout) else [reject]
        return reader.refusal(BROKEN_QUOTE, place, fix=QUOTE_ADVICE, proposals=proposals)
    is_near_top = any(other.record.line == row.record.line for other in layout.sample[:1])
    if not is_near_top and (table := _next_table(layout, rows)):
        return second_table(reader, place_of(file, table))
    label, *others = heuristics.filled_cells(row.cells) or [""]
    if not is_near_top and _is_footer(layout, label, others):
        footer = footer_from(reader, file, layout, row.record.line)
        return reader.refusal(NOTE, place, proposals=[*footer, *skipping(reader, [label]), reject])
    proposals = header_below(layout.sample) if is_near_top else []
    model = "header" if layout.header else "first row"
    cause = f"This row has {counted(len(row.cells), 'field')}, and the {model} has {len(layout.names)}."
    if rule == "too_many_fields":
        if layout.header and all(len(other.cells) > len(layout.names) for other in layout.sample):
            meaning = "the header lacks a name; call the columns column1, column2, ..."  # as R saves row names
            proposals.append(({"skip_rows": layout.first_line - 1, "header": False}, meaning))
        fix = "Put quotes around any value that holds the delimiter."
        return reader.refusal(cause, place, fix=fix, proposals=[*proposals, reject])
    pad: Choice = ({"on_bad_row": "pad"}, "the missing fields are the last ones")
    if reader.options.delimiter == "whitespace":  # An empty cell anywhere in the row would move the others.
        return reader.refusal(cause, place, proposals=[*proposals, reject])
    return reader.refusal(cause, place, pad, proposals=[*proposals, *([pad] if _are_cut_short(layout) else []), reject])


def _next_table(layout: Layout, rows: Sequence[Row]) -> Row | None:
    """Finds the header of another table among these rows, under any titles."""
    at = next((at for at, row in enumerate(rows) if len(heuristics.filled_cells(row.cells)) > 1), None)
    while at is not None and at < len(rows) - 1 and heuristics.is_comment(rows[at].record.text):
        at += 1
    if at is None or layout.is_header(rows[at].record):
        return None
    return rows[at] if heuristics.starts_a_table(rows[at].cells, cells_below(rows, at)) else None


def _are_lone_cells_usual(layout: Layout, line: int) -> bool:
    """Tells whether many of the rows above a line have only one cell filled."""
    above = [row for row in layout.sample if row.record.line < line]
    return 4 * sum(len(heuristics.filled_cells(row.cells)) == 1 for row in above) > len(above)


def _is_footer(layout: Layout, label: str, others: Sequence[str]) -> bool:
    if heuristics.is_note(label) or heuristics.says_total(label) or heuristics.is_underline(label):
        return True
    is_first_typed = 0 in heuristics.typed_columns(layout.first_rows, 1)
    return not others and not heuristics.is_value(label) and (is_first_typed or heuristics.could_be_note(label))


def _has_broken_quotes(layout: Layout) -> bool:
    """Tells whether quotes go wrong again and again, as they do in a file that does not use them for cells."""
    return sum(row.record.broken for row in layout.sample) > 1


def _are_cut_short(layout: Layout) -> bool:
    """Tells whether many rows are short, and what they have is in the right columns."""
    short = [row.cells for row in layout.sample if len(row.cells) < layout.named]
    whole = [row.cells for row in layout.sample if len(row.cells) >= layout.named]
    typed = heuristics.typed_columns(whole, layout.named)
    is_usual = not whole or (len(short) > 1 and 20 * len(short) > len(whole))
    return is_usual and not any(heuristics.words_among_values(cells, typed) for cells in short)
