"""Stops a load at rows that may not be data: totals, notes, other headers, and rows that stray quotes have joined."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from etl_sql.connectors.files.base import Choice, DataFile, Line, LoadedTable, Reader, Refusal
from etl_sql.connectors.files.csv import odd_lines
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.footer import footer_from
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.odd_rows import MOST_ALIKE, FileRows, OddRow, Table
from etl_sql.connectors.files.csv.row_kinds import Kind, kind_of
from etl_sql.connectors.files.csv.sums import exact_totals
from etl_sql.connectors.files.csv.tidy import label_patterns, lines_of_rows
from etl_sql.connectors.files.csv.totals import find_totals, label_of
from etl_sql.connectors.files.plain import line_breaks
from etl_sql.core.errors import Place

_MOST_LABELS = 12
_MOST_SUMS = 100_000  # of one file, that are looked at for their labels
# A subtotal is about as large as its group is long, so the amounts show how many rows hold a few groups.
_GROUPS_SEEN, _FEWEST_ROWS_SEEN = 6, 100
_CAUSES = {
    Kind.SAME_HEADER: "This looks like the header again.",
    Kind.TOTAL: "This looks like a totals row, not like data.",
    Kind.NOTE: odd_lines.NOTE,
}


class Part(NamedTuple):
    """The rows of one file."""

    file: DataFile
    layout: Layout
    end: int | None  # the byte at which `skip_footer` cuts it


class _Doubt(NamedTuple):
    row: OddRow
    kind: Kind
    label: str


def require_only_data(
    reader: Reader, parts: Sequence[Part], loaded: LoadedTable, samples: Mapping[str, Sequence[str]], has_quotes: bool
) -> None:
    """`samples` has the first values of each column, by its folded name."""
    if reader.options.doubtful_rows == "keep" or not loaded.rows:
        return
    named = len(loaded.columns) if len(parts) > 1 else parts[0].layout.named
    table = Table(reader.execute, loaded, samples, named)
    may_be_joined = has_quotes and len(table.names) > 1
    files, rows = table.survey(parts[0].layout.grammar.delimiter if may_be_joined else None)
    doubts = {}
    for row in rows:
        kind = kind_of(table, parts[row.file].layout, files[row.file], row)
        is_declared_data = reader.options.header and row.number == files[row.file].rows[0] and kind != Kind.JOINED
        if kind is not None and not is_declared_data:
            doubts[row.number] = _Doubt(row, kind, next(filter(None, row.cells), ""))
    if (sums := _sums(table, files, rows)) and not _are_a_level(reader, table, sums):
        doubts = {row.number: _Doubt(row, Kind.TOTAL, label_of(row)) for row in sums} | doubts
    if stated := _stated_kinds(reader, parts, files):
        doubts |= {number: _Doubt(row, stated[number], label_of(row)) for number, row in table.rows(stated).items()}
    totals = find_totals(table, files, rows, doubts)
    doubts |= {row.number: _Doubt(row, Kind.TOTAL, totals[row.number]) for row in rows if row.number in totals}
    if reader.options.skip_footer == 0:
        _accept_last_rows(doubts, files.values(), rows)
    if doubts:
        raise _refusal(reader, table, parts, files, [doubts[number] for number in sorted(doubts)])


def _sums(table: Table, files: Mapping[int, FileRows], rows: Sequence[OddRow]) -> list[OddRow]:
    """Returns the rows that are the exact sum of others. The files are read whole only if their ends show any."""
    columns = range(len(rows[0].amounts))
    if not columns or len(table.names) < 2:
        return []
    everything = [max(len(file.rows) for file in files.values())] * len(columns)
    spreads = [max(_finite(file.spreads[at]) for file in files.values()) for at in columns]
    lengths = [_FEWEST_ROWS_SEEN + int(_GROUPS_SEEN * spread) for spread in spreads]
    # Amounts of both signs have a total that need not be large.
    for row in rows:
        for at, (amount, total) in enumerate(zip(row.amounts, files[row.file].sums, strict=True)):
            if amount and total and math.isclose(total, 2 * amount):
                lengths[at] = everything[at]
    if not any(map(exact_totals, table.amounts_at_the_ends(files, lengths).values())):
        return []
    whole = table.amounts_at_the_ends(files, everything)
    numbers = [number for columns in whole.values() for number in sorted(exact_totals(columns))[:_MOST_SUMS]]
    return list(table.rows(numbers).values())


def _are_a_level(reader: Reader, table: Table, sums: Sequence[OddRow]) -> bool:
    """Tells whether sums are the records of a hierarchy: each has its own name, and a code marks their level."""
    labels = set(map(label_of, sums))
    if len(labels) < max(len(sums), 3) or "" in labels or any(map(heuristics.mentions_total, labels)):
        return False
    for at, cells in enumerate(zip(*(row.cells for row in sums), strict=True)):
        code, count = Counter(cells).most_common(1)[0]
        if code.isdigit() and count >= len(sums) - 1 and table.count_of(at, code) == count:
            reader.note(f"{count:,} rows are sums of others, and have {code} in '{table.names[at]}'")
            return True
    return False


def _finite(spread: float | None) -> float:
    return spread if spread and math.isfinite(spread) and spread < 1e12 else 0


def _stated_kinds(reader: Reader, parts: Sequence[Part], files: Mapping[int, FileRows]) -> dict[int, Kind]:
    """Returns the rows that their workbook shows to be totals or headings."""
    kinds: dict[int, Kind] = {}
    for number, file in files.items():
        if stated := parts[number].file.stated:
            lines = lines_of_rows(reader, *parts[number], range(len(file.rows)))
            kinds |= {file.rows[at]: Kind[stated[line.number]] for at, line in lines.items() if line.number in stated}
    return kinds


def _accept_last_rows(doubts: dict[int, _Doubt], files: Collection[FileRows], rows: Sequence[OddRow]) -> None:
    """Takes out the doubts about the end of each file, which `skip_footer: 0` says is data."""
    slight = {row.number for row in rows if len(heuristics.filled_cells(row.cells)) < 2}
    for file in files:
        for number in reversed(file.rows):
            if number not in slight and (number not in doubts or doubts[number].kind == Kind.JOINED):
                break
            doubts.pop(number, None)


def _refusal(
    reader: Reader, table: Table, parts: Sequence[Part], files: Mapping[int, FileRows], doubts: Sequence[_Doubt]
) -> Refusal:
    """Explains the doubtful rows of the first file that has any."""
    own = [doubt for doubt in doubts if doubt.row.file == doubts[0].row.file]
    part = parts[own[0].row.file]
    first = files[own[0].row.file].rows[0]
    found = lines_of_rows(reader, *part, [doubt.row.number - first for doubt in own])
    worst = min(own, key=lambda doubt: min(doubt.kind, Kind.TOTAL))
    line = found.get(worst.row.number - first, Line(None, ""))
    place = Place(part.file.shown, line.number, None, line.text.split("\n")[0])
    if worst.kind == Kind.JOINED:
        last = (line.number or 0) + line_breaks(line.text)
        cause = f"Quotes make one row of this line and all up to line {last}, though each of them looks like a row."
        fix = 'Put quotes around each of the two values, and write the quote in it twice: "5"" pipe".'
        proposals = odd_lines.reading_quotes_as_text(part.layout)
        return reader.refusal(cause, place, odd_lines.KEEP, fix=fix, proposals=proposals)
    if worst.kind == Kind.OTHER_HEADER:
        return odd_lines.second_table(reader, place)
    if worst.kind == Kind.REORDERED_HEADER:
        cause = "This is the header again with its names in another order, so the values below it would be crossed."
        fix = "Keep the parts as separate files, and load them as one source with a glob, which joins them by name."
        return reader.refusal(cause, place, odd_lines.KEEP, fix=fix, proposals=())
    numbers = sorted(line.number for line in found.values() if line.number)
    footer = footer_from(reader, part.file, part.layout, numbers[0], set(numbers)) if numbers else []
    proposals = [*footer, *_skipping(reader, table, doubts)]
    if own[-1].row.number - first == len(own) - 1 and part.layout.header and reader.options.header is None:
        proposals.append(({"header": len(own) + 1}, "leave out what stands between the names and the data"))
    keep: Choice = ({"skip_footer": 0}, "it is data") if footer else odd_lines.KEEP
    more = f" So do {len(own) - 1:,} more below it." if len(own) > 2 else ""
    fix = "" if proposals else "Export the file without such rows. Or keep them, and set them aside with a rule."
    return reader.refusal(_CAUSES[worst.kind] + more, place, keep, fix=fix, proposals=proposals)


def _skipping(reader: Reader, table: Table, doubts: Sequence[_Doubt]) -> list[Choice]:
    """Proposes to leave the rows out by their labels, if no other row has such a label."""
    labels = _shortened(list(dict.fromkeys(doubt.label for doubt in doubts)))
    proposals = odd_lines.skipping(reader, labels) if len(labels) <= _MOST_LABELS else []
    # Of the rows that are odd in the very same way, only the first are among the doubts.
    sampled = {doubt.label for doubt in doubts if doubt.row.alike > MOST_ALIKE}
    if proposals and (checked := tuple(label for label in labels if label not in sampled)):
        matching = table.rows_with(label_patterns(checked, '"').whole.pattern)
        if not set(matching) <= {doubt.row.number for doubt in doubts}:
            return []
    return proposals


def _shortened(labels: Sequence[str]) -> Sequence[str]:
    """Returns the labels, or patterns for them if there are many such as `North Total`."""
    if len(labels) <= _MOST_LABELS:
        return labels
    words = [label.split(" ") for label in labels]
    firsts = Counter(each[0] for each in words if len(each) > 1)
    lasts = Counter(each[-1] for each in words if len(each) > 1)
    patterns = []
    for label, (first, *rest) in zip(labels, words, strict=True):
        if rest and lasts[rest[-1]] > max(firsts[first] - 1, 1):
            patterns.append(f"* {rest[-1]}")
        else:
            patterns.append(f"{first} *" if rest and firsts[first] > 1 else label)
    return list(dict.fromkeys(patterns))
