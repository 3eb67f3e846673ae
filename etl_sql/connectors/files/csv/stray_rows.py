"""Stops a load at rows that may not be data: totals, notes, other headers, and rows that stray quotes have joined."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from etl_sql.connectors.files.base import Choice, DataFile, Line, LoadedTable, Reader, Refusal
from etl_sql.connectors.files.csv import odd_lines
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.footer import footer_from
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.odd_rows import FileRows, OddRow, Table
from etl_sql.connectors.files.csv.tidy import label_patterns, lines_of_rows
from etl_sql.connectors.files.csv.totals import find_totals
from etl_sql.connectors.files.plain import line_breaks
from etl_sql.core.errors import Place

# The kinds of doubtful row. Of several in a file, the first kind here is the one to tell the user of.
_JOINED, _OTHER_HEADER, _REORDERED_HEADER, _SAME_HEADER, _TOTAL, _NOTE = range(6)
_MOST_LABELS = 12


class Part(NamedTuple):
    """The rows of one file."""

    file: DataFile
    layout: Layout
    end: int | None  # the byte at which `skip_footer` cuts it


class _Doubt(NamedTuple):
    row: OddRow
    kind: int
    label: str


def require_only_data(
    reader: Reader, parts: Sequence[Part], loaded: LoadedTable, samples: Mapping[str, Sequence[str]], has_quotes: bool
) -> None:
    """`samples` has the first values of each column, by its folded name."""
    if reader.options.doubtful_rows == "keep" or not loaded.rows:
        return
    table = Table(reader.execute, loaded, samples)
    may_be_joined = has_quotes and len(table.names) > 1
    files, rows = table.survey(parts[0].layout.grammar.delimiter if may_be_joined else None)
    doubts = {}
    for row in rows:
        kind = _kind_of(table, parts[row.file].layout, files[row.file], row)
        is_declared_data = reader.options.header and row.number == files[row.file].first and kind != _JOINED
        if kind is not None and not is_declared_data:
            doubts[row.number] = _Doubt(row, kind, next(filter(None, row.cells), ""))
    totals = find_totals(table, files, rows, doubts)
    doubts |= {row.number: _Doubt(row, _TOTAL, totals[row.number]) for row in rows if row.number in totals}
    for number, file in files.items() if reader.options.skip_footer == 0 else ():
        _accept_last_rows(doubts, file, [row for row in rows if row.file == number])
    if doubts:
        number = doubts[min(doubts)].row.file
        own = [doubts[at] for at in sorted(doubts) if doubts[at].row.file == number]
        data = {cell for row in rows if row.number not in doubts for cell in row.cells}
        raise _refusal(reader, parts[number], files[number], own, data)


def _kind_of(table: Table, layout: Layout, file: FileRows, row: OddRow) -> int | None:
    """Returns what a row seems to be, if that is neither data nor a total."""
    if row.long_cell and _joins_rows(table, layout, row):
        return _JOINED
    cells = [cell.lower() for cell in row.cells]
    names = [name.lower() for name in table.names]
    filled = heuristics.filled_cells(cells)
    if filled and set(filled) <= set(names) and len(set(filled)) == len(filled) >= min(layout.named, 2):
        own = [name.lower() for name in layout.names]
        is_same = all(not cell or cell == name for cell, name in zip(cells, names, strict=False))
        return _SAME_HEADER if is_same and own[: len(names)] == names[: len(own)] else _REORDERED_HEADER
    if _is_note(table, file, row):
        return _NOTE
    words = heuristics.words_among_values(row.cells, table.typed)
    is_like_names = heuristics.are_names(row.cells) and len(set(filled)) == len(filled) > 1
    shared = sum(cell in names for cell in filled)
    if is_like_names and (words or shared > 1 or not table.typed):
        is_renamed = shared > 1 or (shared and (words or (cells[0] == names[0] and row.alike == 1 and len(filled) < 3)))
        if is_renamed or (len(words) > 1 and row.alike <= 2 and not any(word[0] in "#<>" for word in words)):
            return _OTHER_HEADER
    return None


def _is_note(table: Table, file: FileRows, row: OddRow) -> bool:
    filled = heuristics.filled_cells(row.cells)
    if not filled:
        return False
    is_last = row.number > file.last - 3
    if len(table.names) == 1:
        return is_last and heuristics.is_note(filled[0]) and not table.has_notes_as_values
    has_gap = any(not row.cells[at] for at in table.always_filled)
    is_misplaced = 0 in table.typed and heuristics.is_word(row.cells[0])
    if heuristics.is_note(filled[0]) and not table.has_notes_as_values:
        return is_misplaced or (has_gap and len(filled) < 3) or (is_last and bool(row.cells[0]) and not table.typed)
    if len(filled) > 1 or not has_gap or heuristics.is_value(filled[0]):
        return False
    is_code = " " not in filled[0] and any(map(str.isdigit, filled[0]))
    return (is_misplaced and not is_code) or (heuristics.could_be_note(filled[0]) and not table.has_notes_as_values)


def _joins_rows(table: Table, layout: Layout, row: OddRow) -> bool:
    """Tells whether the lines of a cell would be rows of the table, if its quotes were only text."""
    assert row.long_cell
    column, text = row.long_cell
    delimiter = layout.grammar.delimiter
    first, *middle, last = (
        line.split(delimiter) for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    )
    width = len(layout.names)
    whole = [cells for cells in middle if len(cells) in (layout.named, width, width + layout.extra_separator)]
    if 2 * len(whole) < sum(cells != [""] for cells in middle) or not layout.named <= column + len(first) <= width + 1:
        return False
    if not whole and len(last) != column + 1:
        return False
    rows = [[""] * (column + 1) + first[1:], *whole[:10], last[:-1]]
    checked = [cells[at].strip() for cells in rows for at in table.typed if at < len(cells) and cells[at].strip()]
    if checked:
        return 2 * sum(map(heuristics.is_word, checked)) < len(checked)
    if any(at in table.always_filled for at in table.typed if at < column):
        return False
    # With only text to go by, a space after each delimiter shows an address or a sentence.
    return not any(cell.startswith(" ") for cells in rows for cell in cells) and (bool(whole) or width > 2)


def _accept_last_rows(doubts: dict[int, _Doubt], file: FileRows, rows: Sequence[OddRow]) -> None:
    """Takes out the doubts about the end of a file, which `skip_footer: 0` says is data."""
    slight = {row.number for row in rows if len(heuristics.filled_cells(row.cells)) < 2}
    number = file.last
    while number in slight or (number in doubts and doubts[number].kind != _JOINED):
        doubts.pop(number, None)
        number -= 1


def _refusal(reader: Reader, part: Part, rows: FileRows, doubts: Sequence[_Doubt], data: Collection[str]) -> Refusal:
    """Explains one file's doubtful rows. `data` has the cells of the odd rows that turned out to be data."""
    file, layout, _ = part
    found = lines_of_rows(reader, *part, [doubt.row.number - rows.first for doubt in doubts])
    lines = [found.get(doubt.row.number - rows.first, Line(None, "")) for doubt in doubts]
    worst = min(range(len(doubts)), key=lambda at: min(doubts[at].kind, _TOTAL))
    kind = doubts[worst].kind
    line = lines[worst]
    place = Place(file.shown, line.number, None, line.text.split("\n")[0])
    if kind == _JOINED:
        last = (line.number or 0) + line_breaks(line.text)
        cause = f"Quotes make one row of this line and all up to line {last}, though each of them looks like a row."
        fix = 'Put quotes around each of the two values, and write the quote in it twice: "5"" pipe".'
        return reader.refusal(cause, place, odd_lines.KEEP, fix=fix, proposals=odd_lines.reading_quotes_as_text(layout))
    if kind == _OTHER_HEADER:
        return odd_lines.second_table(reader, place)
    if kind == _REORDERED_HEADER:
        cause = "This is the header again with its names in another order, so the values below it would be crossed."
        fix = "Keep the parts as separate files, and load them as one source with a glob, which joins them by name."
        return reader.refusal(cause, place, odd_lines.KEEP, fix=fix, proposals=())
    numbers = [line.number for line in lines if line.number]
    footer = footer_from(reader, file, layout, numbers[0], numbers) if numbers else []
    labels = _shortened(list(dict.fromkeys(doubt.label for doubt in doubts)))
    skips_data = any(map(label_patterns(tuple(labels), '"').whole.fullmatch, data))
    proposals = footer if skips_data else [*footer, *odd_lines.skipping(reader, labels)]
    keep: Choice = ({"skip_footer": 0}, "it is data") if footer else odd_lines.KEEP
    causes = {_SAME_HEADER: "This looks like the header again.", _TOTAL: "This looks like a totals row, not like data."}
    more = f" So do {len(doubts) - 1:,} more below it." if len(doubts) > 2 else ""
    return reader.refusal(causes.get(kind, odd_lines.NOTE) + more, place, keep, proposals=proposals)


def _shortened(labels: Sequence[str]) -> Sequence[str]:
    """Returns the labels, or patterns for them if there are many such as `North Total`."""
    if len(labels) <= _MOST_LABELS:
        return labels
    patterns = []
    for label in labels:
        words = label.split(" ")
        if len(words) > 1 and heuristics.says_total(words[-1]):
            label = f"* {words[-1]}"
        elif len(words) > 1 and heuristics.says_total(words[0]):
            label = f"{words[0]} *"
        patterns.append(label)
    return list(dict.fromkeys(patterns))
