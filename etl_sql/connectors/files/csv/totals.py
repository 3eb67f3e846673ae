"""Tells totals from the rows that only look like them, by their labels and by what their amounts add up to."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.odd_rows import FileRows, OddRow, Table

_ROUNDING = 0.005  # A total of figures that were rounded may be off by this share.
_LONGEST_LABEL = 80
_ROWS_ABOVE = 40  # A last row may be the sum of any number of the rows above it, up to this.
_SURE_DIGITS = 6  # So many digits do not add up by chance.


class _Candidate(NamedTuple):
    row: OddRow
    column: int
    label: str  # empty if it has none
    is_plain: bool  # it says "total" and little else


def find_totals(
    table: Table, files: Mapping[int, FileRows], rows: Sequence[OddRow], notes: Collection[int]
) -> dict[int, str]:
    """Returns the label of each total, by its row's number. `notes` are the numbers of the rows that are notes."""
    candidates = [candidate for row in rows if (candidate := _as_candidate(table, row)) and row.number not in notes]
    totals = _labelled_totals(table, files, candidates, notes) if candidates else {}
    for row in rows:
        file = files[row.file]
        if row.number in (file.first, file.last) and row.number not in totals and _is_sum_of_the_rest(row, file):
            totals[row.number] = next((cell for cell in row.cells if heuristics.is_word(cell)), "")
    return totals


def _as_candidate(table: Table, row: OddRow) -> _Candidate | None:
    has_amount = any(amount is not None for amount in row.amounts)
    if len(row.cells) < 2 or not (has_amount or any(cell[:1].isdigit() for cell in row.cells if 0 in table.typed)):
        return None
    words = {at: cell for at, cell in enumerate(row.cells) if len(cell) < _LONGEST_LABEL and heuristics.is_word(cell)}
    for is_label in (heuristics.says_total, heuristics.mentions_total, heuristics.is_statistic):
        for at, word in words.items():
            if is_label(word):
                return _Candidate(row, at, word, is_label is heuristics.says_total)
    if 0 in words and 0 in table.typed and not re.search(r"\d", words[0]):
        return _Candidate(row, 0, words[0], False)
    if not row.cells[0] and not words and 0 in table.always_filled:
        return _Candidate(row, 0, "", False)
    return None


def _labelled_totals(
    table: Table, files: Mapping[int, FileRows], candidates: Sequence[_Candidate], notes: Collection[int]
) -> dict[int, str]:
    """Judges rows with the same kind of label together, since among many some add up by chance."""
    others = {*notes, *(candidate.row.number for candidate in candidates)}
    ends = _at_the_ends(files, others)
    spans = _spans(files, candidates, others, ends)
    edges = {at - 1 for found in spans.values() for span in found for at in (span.start, span.stop)}
    sums = table.running_sums(edges)
    greatest = table.greatest_amounts()
    kinds: dict[int, object] = {}
    evidence = {}
    for candidate in candidates:
        row = candidate.row
        digits = max((_digits_summed(candidate, span, sums, others) for span in spans[row.number]), default=0)
        is_at_end = row.number in ends and row.alike <= len(files)
        if is_at_end or (digits >= _SURE_DIGITS and row.alike <= _ROWS_ABOVE):
            kinds[row.number] = row.number  # It is judged by itself.
        else:
            kinds[row.number] = (candidate.column, candidate.label if candidate.is_plain else bool(candidate.label))
        evidence[row.number] = digits > 0 or _stands_out(table, greatest[row.file], candidate, is_at_end)
    sizes = Counter(kinds.values())
    backed = Counter(kinds[number] for number, is_backed in evidence.items() if is_backed)
    return {
        candidate.row.number: candidate.label
        for candidate in candidates
        if 2 * backed[kinds[candidate.row.number]] > sizes[kinds[candidate.row.number]]
        and (candidate.is_plain or evidence[candidate.row.number])
    }


def _at_the_ends(files: Mapping[int, FileRows], numbers: Collection[int]) -> set[int]:
    """Returns those of the rows that have no other row between them and the top or the bottom of their file."""
    ends = set()
    for file in files.values():
        for order in (range(file.first, file.last + 1), range(file.last, file.first - 1, -1)):
            for number in order:
                if number not in numbers:
                    break
                ends.add(number)
    return ends


def _spans(
    files: Mapping[int, FileRows], candidates: Sequence[_Candidate], others: Collection[int], ends: Collection[int]
) -> dict[int, list[range]]:
    """Returns, for each candidate, the runs of rows that it could be the sum of."""
    numbers = sorted(others)
    before = dict(zip(numbers[1:], numbers, strict=False))
    after = dict(pairwise(numbers))
    spans = {}
    for row in (candidate.row for candidate in candidates):
        file = files[row.file]
        starts = {file.first, max(before.get(row.number, -1) + 1, file.first)}
        stops = {file.last + 1, min(after.get(row.number, file.last + 1), file.last + 1)}
        if row.number in ends:
            starts.update(range(max(row.number - _ROWS_ABOVE, file.first), row.number))
        found = [*(range(start, row.number) for start in starts), *(range(row.number + 1, stop) for stop in stops)]
        spans[row.number] = [span for span in found if span]
    return spans


def _digits_summed(
    candidate: _Candidate, span: range, sums: Mapping[int, Sequence[float]], others: Collection[int]
) -> int:
    """Returns how many digits of a row's amounts are those of the sum of a run of rows."""
    if len(span) < 2 and not candidate.is_plain:
        return 0
    is_whole_block = span.start - 1 in others or span.start == 0 or span.start > candidate.row.number
    digits = 0
    misses = 0
    for amount, before, after in zip(candidate.row.amounts, sums[span.start - 1], sums[span.stop - 1], strict=True):
        total = after - before
        if not amount:
            continue
        if abs(total - amount) <= 1e-9 * max(abs(after), abs(amount)):
            digits += _digits(amount)
        elif is_whole_block and _is_near(candidate, span, total, amount):
            digits = max(digits, 2)
        else:
            misses += 1
    if digits < 2 and misses and not candidate.is_plain:  # One digit adds up by chance, as the ids 1, 2 and 3 do.
        return 0
    is_telling = is_whole_block or candidate.is_plain or digits > 2
    return digits if is_telling and (candidate.label or digits > 1 or len(span) > 2) else 0


def _is_near(candidate: _Candidate, span: range, total: float, amount: float) -> bool:
    """Tells whether an amount with a label is about the sum, half of it because of subtotals, or the average."""
    if heuristics.is_statistic(candidate.label):
        expected = [total / len(span)]
    elif len(span) > 3 and heuristics.mentions_total(candidate.label):
        expected = [total, total / 2]
    else:
        expected = [total] if candidate.label else []
    return any(abs(each - amount) < _ROUNDING * abs(amount) for each in expected)


def _stands_out(table: Table, maxima: Sequence[float | None], candidate: _Candidate, is_at_end: bool) -> bool:
    """Tells whether a row with a label differs from the others enough to be a total that does not add up."""
    row = candidate.row
    amounts = [(amount, greatest) for amount, greatest in zip(row.amounts, maxima, strict=True) if amount]
    greatest = sum(amount == greatest for amount, greatest in amounts)
    has_gap = any(not row.cells[at] for at in table.always_filled)
    is_misplaced = candidate.column in table.typed
    if candidate.is_plain:
        is_unmistakable = re.search("(?i)grand|sub|zwischen|:", candidate.label) is not None
        return is_at_end or has_gap or is_misplaced or is_unmistakable or greatest == len(amounts) > 0
    if heuristics.is_statistic(candidate.label):
        return is_misplaced or (is_at_end and has_gap and candidate.label.lower() not in ("max", "min"))
    if not heuristics.mentions_total(candidate.label):
        return False
    return is_misplaced or (greatest == len(amounts) > 0 and (has_gap or (is_at_end and greatest > 2)))


def _is_sum_of_the_rest(row: OddRow, file: FileRows) -> bool:
    """Tells whether more digits of a row with any label add up than would by chance."""
    if file.last - file.first < 3 or len(row.cells) < 2:
        return False
    digits = others = 0
    for amount, total in zip(row.amounts, file.sums, strict=True):
        if amount and total is not None and abs(total - 2 * amount) <= 1e-9 * abs(total):
            digits += _digits(amount)
        elif amount:
            others += 1
    return digits > 2 + min(others, _SURE_DIGITS)


def _digits(amount: float) -> int:
    return len(re.sub(r"e.*|\D", "", f"{amount:.12e}").strip("0"))
