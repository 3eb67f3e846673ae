"""Finds where the table in a delimited file ends."""

from collections.abc import Sequence
from itertools import accumulate

from etl_sql.connectors.files.base import DataFile, Reader, quoted
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.records import Grammar, Record
from etl_sql.connectors.files.plain import chunks, line_breaks
from etl_sql.core.errors import Place, counted

_TAIL_BYTES, _BYTES_PER_LINE, _LONGEST_FOOTER = 2**16, 2**12, 40


def find_end(reader: Reader, file: DataFile, layout: Layout) -> int | None:
    """The byte at which a footer that is to be skipped begins. One that the user has not spoken of is refused."""
    skip = reader.options.skip_footer
    if skip == 0:
        return None
    size = file.path.stat().st_size
    start = max(0, size - _TAIL_BYTES - (skip or 0) * _BYTES_PER_LINE)
    with file.path.open("rb") as stream:
        stream.seek(start)
        raw = stream.read().splitlines(keepends=True)
    # The tail's first line may be cut, and in a short file the header is part of the tail.
    above = 1 if start else layout.first_line - 1
    offsets = list(accumulate(map(len, raw), initial=start))
    texts = [line.decode(errors="replace") for line in raw[above:][-(skip or 0) - 2 * _LONGEST_FOOTER :]]
    records = [next(layout.grammar.records(text, is_all=True)) for text in texts]
    offsets = offsets[len(raw) - len(records) :]
    while records and records[-1].is_blank:
        records.pop()
    kept = max(len(records) - (skip or 0), 0)
    first = _footer_start(reader, layout, records, kept)
    if first < kept:
        line = 1 + sum(map(line_breaks, chunks(reader, file, offsets[first])))
        raise reader.refusal(
            "This looks like a totals row or a footer, not like data.",
            Place(file.shown, line, None, records[first].text),
            ({"skip_footer": len(records) - first}, "leave it out"),
            ({"skip_footer": 0}, "it is data"),
        )
    if kept == len(records):
        return None
    example = next(record.text for record in records[kept:] if not record.is_blank)
    reader.note(f"skipped {counted(len(records) - kept, 'line')} at the end, starting {quoted(example, 40)}", file)
    return offsets[kept]


def _footer_start(reader: Reader, layout: Layout, lines: Sequence[Record], end: int) -> int:
    """The index of the first of the totals and remarks that come before `end`, or `end` if there are none."""
    first = at = end
    is_double_spaced = all(row.after_blank for row in layout.sample[:2])
    while at > max(end - _LONGEST_FOOTER, 0):
        at, record = _record_ending(layout.grammar, lines, at - 1)
        if record is None:
            break
        if record.is_blank or heuristics.is_statistic(record.cells):
            continue
        rows = [row.cells for row in layout.sample]
        if layout.is_all:
            later = layout.grammar.records("\n".join(line.text for line in lines[at:]), is_all=True)
            rows = rows[: max(len(rows) - sum(not each.is_blank for each in later), 0)]
        after_blank = at > 0 and lines[at - 1].is_blank and not is_double_spaced
        if heuristics.is_total(record.cells, rows, layout.is_all):
            first = at
        elif rows and heuristics.is_remark(record.cells, rows, layout.named, after_blank):
            is_set_aside = reader.options.on_bad_row == "reject" and len(record.fields) < layout.named
            first = first if is_set_aside else at
        else:
            break
    return first


def _record_ending(grammar: Grammar, lines: Sequence[Record], last: int) -> tuple[int, Record | None]:
    """The record that ends on this line and the index of its first line. A quoted cell can span several."""
    text = ""
    for at in range(last, -1, -1):
        text = f"{lines[at].text}\n{text}"
        if text.count('"') % 2 == 0:
            record, *more = grammar.records(text, is_all=True)
            return at, None if more else record
    return 0, None
