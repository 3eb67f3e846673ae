"""Tells the totals among the rows that have a total's label or gaps from those that only look like totals."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.odd_rows import FileRows, OddRow, Table

_ROUNDING = 0.005  # A total of figures that were rounded may be off by this share.
_LONGEST_LABEL = 80
_MOST_PARTS = 12  # rows that a last total is tried as the sum of
_UNMISTAKABLE = re.compile("grand|sub|zwischen|:", re.IGNORECASE)
_AVERAGE = re.compile("average|avg|mean", re.IGNORECASE)
_LABELS = {"total": heuristics.says_total, "mention": heuristics.mentions_total, "statistic": heuristics.is_statistic}


class _Candidate(NamedTuple):
    row: OddRow
    column: int
    label: str
    says: str  # total, mention (as "North Total" and "Total Recall" do), statistic or nothing
    has_gap: bool
    is_misplaced: bool  # its label stands where the other rows have a value
    has_other_text: bool  # as a row about a product that is named Total has


def find_totals(
    table: Table, files: Mapping[int, FileRows], rows: Sequence[OddRow], known: Collection[int]
) -> dict[int, str]:
    """Returns the label of each total, by its row's number. `known` are the rows already found not to be data."""
    candidates = [candidate for row in rows if row.number not in known and (candidate := _as_candidate(table, row))]
    if not candidates:
        return {}
    breaks = {*known, *(candidate.row.number for candidate in candidates)}
    ends = _at_the_ends(files, breaks)
    spans = _spans(files, candidates, breaks)
    last_parts = {each.row.number: _last_parts(files, each) for each in candidates if each.row.number in ends}
    runs = [span for found in (*spans.values(), *last_parts.values()) for span in found]
    sums = table.running_sums({at - 1 for span in runs for at in (span.start, span.stop)})
    maxima = table.greatest_amounts()
    totals: dict[int, str] = {}
    # Among many rows with one kind of label, some add up by chance. So most of them have to.
    groups: dict[tuple[int, str, bool], list[tuple[_Candidate, bool]]] = defaultdict(list)
    for candidate in candidates:
        row = candidate.row
        is_at_end = row.number in ends and row.alike <= len(files)
        adds_up = any(_adds_up(candidate, span, sums) for span in spans[row.number])
        adds_up = adds_up or any(_is_exact_sum(row, span, sums) for span in last_parts.get(row.number, ()))
        is_total = adds_up or _stands_out(candidate, is_at_end, maxima[row.file])
        kind = candidate.label if candidate.says == "total" else candidate.says
        groups[candidate.column, kind, is_at_end].append((candidate, is_total))
    for (_, _, is_at_end), group in groups.items():
        found = [candidate for candidate, is_total in group if is_total]
        if is_at_end or 2 * len(found) > len(group):
            found += [candidate for candidate, _ in group if candidate.says == "total" and not is_at_end]
            totals |= {candidate.row.number: candidate.label for candidate in found}
    return totals


def label_of(row: OddRow) -> str:
    """Returns the cell by which a row that is known to be a total could be told from the others."""
    words = [cell for cell in row.cells if heuristics.is_word(cell) and not heuristics.is_amount(cell)]
    return next(filter(heuristics.mentions_total, words), words[-1] if words else "")


def _as_candidate(table: Table, row: OddRow) -> _Candidate | None:
    cells = row.cells[: table.named]
    if len(cells) < 2 or not any(heuristics.is_amount(cell) or heuristics.is_value(cell) for cell in cells):
        return None
    words = {at: cell for at, cell in enumerate(cells) if heuristics.is_word(cell) and not heuristics.is_amount(cell)}
    has_gap = any(not row.cells[at] for at in table.always_filled)
    has_other_text = any(at not in table.typed and not heuristics.mentions_total(word) for at, word in words.items())
    for says, is_label in _LABELS.items():
        for at, word in words.items():
            if len(word) < _LONGEST_LABEL and is_label(word):
                is_alone = len(words) == 1 or not has_other_text
                return _Candidate(row, at, word, says, has_gap, at in table.typed, not is_alone)
    is_misplaced = 0 in words and 0 in table.typed and not re.search(r"\d", words[0])
    if is_misplaced or (not cells[0] and not words and 0 in table.always_filled):
        return _Candidate(row, 0, cells[0], "nothing", has_gap, is_misplaced, has_other_text)
    return None


def _at_the_ends(files: Mapping[int, FileRows], numbers: Collection[int]) -> set[int]:
    """Returns those of the rows that have no other row between them and the top or the bottom of their file."""
    ends: set[int] = set()
    for file in files.values():
        for order in (file.rows, reversed(file.rows)):
            ends.update(takewhile(numbers.__contains__, order))
    return ends


def _spans(
    files: Mapping[int, FileRows], candidates: Sequence[_Candidate], breaks: Collection[int]
) -> dict[int, list[range]]:
    """Returns the runs that each candidate could be the sum of: up or down, to the next break or to the file's end."""
    after = dict(pairwise(sorted(breaks)))
    before = {later: earlier for earlier, later in after.items()}
    spans = {}
    for row in (candidate.row for candidate in candidates):
        rows = files[row.file].rows
        starts = {rows.start, max(before.get(row.number, -1) + 1, rows.start)}
        stops = {rows.stop, min(after.get(row.number, rows.stop), rows.stop)}
        found = [*(range(start, row.number) for start in starts), *(range(row.number + 1, stop) for stop in stops)]
        spans[row.number] = [span for span in found if span]
    return spans


def _last_parts(files: Mapping[int, FileRows], candidate: _Candidate) -> list[range]:
    """Returns the short runs just above a row such as "Total Cases", whose first row may be an unlabelled subtotal."""
    if candidate.says != "mention":
        return []
    number = candidate.row.number
    starts = range(max(number - _MOST_PARTS, files[candidate.row.file].rows.start), number - 1)
    return [range(start, number) for start in starts]


def _is_exact_sum(row: OddRow, span: range, sums: Mapping[int, Sequence[float]]) -> bool:
    """Tells whether one of a row's amounts is the sum of a run, and is too large to be so by chance."""
    triples = zip(row.amounts, sums[span.start - 1], sums[span.stop - 1], strict=True)
    return any(
        amount and abs(amount) > 20 and math.isclose(after - before, amount) for amount, before, after in triples
    )


def _adds_up(candidate: _Candidate, span: range, sums: Mapping[int, Sequence[float]]) -> bool:
    """Tells whether any of a row's amounts is about what its label promises for a run of rows."""
    if len(span) < 2 and candidate.says != "total":
        return False
    for amount, before, after in zip(candidate.row.amounts, sums[span.start - 1], sums[span.stop - 1], strict=True):
        if not amount:
            continue
        # One digit adds up by chance, as the ids 1, 2 and 3 do.
        is_telling = candidate.says == "total" or len(span) > 2 or len(f"{amount:e}".split("e")[0].strip("-0.")) > 1
        expected = _expected(candidate, after - before, len(span))
        if is_telling and any(abs(each - amount) < _ROUNDING * abs(amount) for each in expected):
            return True
    return False


def _expected(candidate: _Candidate, total: float, rows: int) -> list[float]:
    if candidate.says == "statistic":
        return [total / rows] if _AVERAGE.match(candidate.label) and not candidate.has_other_text else []
    # Subtotals among the rows double their sum.
    return [total, total / 2] if rows > 3 and not candidate.has_other_text and candidate.label else [total]


def _stands_out(candidate: _Candidate, is_at_end: bool, maxima: Sequence[float | None]) -> bool:
    """Tells whether a row differs from the others enough to be a total that does not add up, as one of rates."""
    amounts = [(amount, most) for amount, most in zip(candidate.row.amounts, maxima, strict=True) if amount]
    is_greatest = bool(amounts) and all(amount == most for amount, most in amounts)
    if candidate.says == "total":
        if candidate.has_gap or candidate.is_misplaced or _UNMISTAKABLE.search(candidate.label):
            return True
        return not candidate.has_other_text and (is_at_end or is_greatest)
    if candidate.says == "mention":
        return candidate.is_misplaced or (is_greatest and (candidate.has_gap or (is_at_end and len(amounts) > 2)))
    if candidate.says == "statistic":
        return candidate.is_misplaced or (candidate.has_gap and is_at_end and not candidate.has_other_text)
    return False
