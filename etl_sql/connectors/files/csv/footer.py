"""Where the table in a delimited file ends: by `skip_footer`, or as that setting would have to say."""

from collections.abc import Collection
from typing import NamedTuple

from etl_sql.connectors.files.base import Choice, DataFile, Reader, Skipped, quoted
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.records import Record
from etl_sql.connectors.files.plain import line_breaks, whole_lines
from etl_sql.core.errors import counted

_TAIL_BYTES, _BYTES_PER_LINE, _LONGEST_FOOTER = 2**16, 2**12, 60


class Footer(NamedTuple):
    offset: int  # the byte at which it begins
    skipped: Skipped


def find_footer(reader: Reader, file: DataFile, layout: Layout) -> Footer | None:
    """Returns the lines that `skip_footer` leaves out."""
    skip = reader.options.skip_footer
    if not skip:
        return None
    start, lines = _tail(file, layout, skip)
    records = [next(layout.grammar.records(line.decode(errors="replace"), is_all=True)) for line in lines[-skip:]]
    first = next((record for record in records if not record.is_blank), None)
    if first is None:
        return None
    reader.note(f"skipped {counted(len(records), 'line')} at the end, starting {quoted(first.text, 40)}", file)
    offset = start + sum(map(len, lines[:-skip]))
    return Footer(offset, Skipped(heuristics.lasting_label(first.cells), _could_be_data(first, layout)))


def _tail(file: DataFile, layout: Layout, wanted: int) -> tuple[int, list[bytes]]:
    """Returns the last lines under the header, up to the last that is not blank, and the byte at which they begin."""
    size = file.path.stat().st_size
    length = _TAIL_BYTES + wanted * _BYTES_PER_LINE
    while True:
        start = max(0, size - length)
        with file.path.open("rb") as stream:
            stream.seek(start)
            lines = stream.read().splitlines(keepends=True)
        above = 1 if start else layout.first_line - 1  # The first line of a tail may be cut.
        offset = start + sum(map(len, lines[:above]))
        lines = lines[above:]
        while lines and next(layout.grammar.records(lines[-1].decode(errors="replace"), is_all=True)).is_blank:
            lines.pop()
        if len(lines) >= wanted or not start:
            return offset, lines
        length *= 8


def _could_be_data(record: Record, layout: Layout) -> bool:
    cells = record.cells
    rows = [row.cells for row in layout.sample[:40] if row.record.text != record.text]
    label = next(filter(heuristics.is_word, cells), "")
    is_labelled = heuristics.says_total(label) or heuristics.is_note(label) or heuristics.could_be_note(label)
    if len(cells) < layout.named or is_labelled or (not cells[0] and all(row[0] for row in rows)):
        return False
    return not heuristics.words_among_values(cells, heuristics.typed_columns(rows, len(cells)))


def footer_from(
    reader: Reader, file: DataFile, layout: Layout, line: int, doubtful: Collection[int] = ()
) -> list[Choice]:
    """Proposes to skip all from a line on, if no row there could be data. `doubtful` are lines known not to be."""
    text = _text_from(reader, file, line)
    records = [record for record in layout.grammar.records(text, True, line) if not record.is_blank]
    if not records or len(records) > _LONGEST_FOOTER:
        return []
    length = records[-1].last_line - line + 1
    skipped_already = records[-1].last_line - (reader.options.skip_footer or 0)
    for record in records:
        label, *others = heuristics.filled_cells(record.cells) or [""]
        is_remark = heuristics.is_note(label) or heuristics.is_statistic(label) or heuristics.says_total(label)
        if others and not is_remark and record.line not in doubtful and record.line <= skipped_already:
            return []
    meaning = f"leave out the last {length} lines" if length > 1 else "leave out the last line"
    return [({"skip_footer": length}, meaning)]


def _text_from(reader: Reader, file: DataFile, line: int) -> str:
    """Returns the text from a line to the end, or nothing if that is too long for a footer."""
    text = ""
    passed = 0
    for chunk in whole_lines(reader, file):
        if passed + line_breaks(chunk) >= line - 1:
            text += b"".join(chunk.encode().splitlines(keepends=True)[max(line - 1 - passed, 0) :]).decode()
        passed += line_breaks(chunk)
        if len(text) > _LONGEST_FOOTER * _TAIL_BYTES:
            return ""
    return text
