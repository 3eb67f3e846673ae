"""Finds totals by arithmetic alone: rows that are the exact sum of the rows beside them, beyond what chance explains.

Each such row gets a score, which is about the number of digits that agree. A subtotal starts where the last one ended,
so the scores along such a chain add up.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SURE = 5
_GIVEN_UP = -3  # A chain of small numbers, which add up all the time, ends at this score.
_LEADING_ROWS = 3  # A chain may start below so many grand totals.
_LEVELS = 4
_COUNTED_VALUES = 2_000
_LONG_RUN = 10


class Column(NamedTuple):
    """Consecutive amounts as whole numbers, from one end of a file inwards."""

    rows: range
    values: Sequence[int | None]
    is_whole: bool  # they reach the other end


class _Link(NamedTuple):
    """A row that is the sum of those since the link before it."""

    at: int
    before: "_Link | None"
    gain: int
    score: int  # of the chain up to here


def exact_totals(columns: Sequence[Column]) -> set[int]:
    """Returns the rows that are totals by the evidence of all the columns together."""
    chains = [dict(_spans(column, _best_chain(column))) for column in columns]
    gains: Counter[range] = Counter()
    for chain in chains:
        gains.update({span: max(gain, 0) for span, gain in chain.items()})
    sure = [chain for chain in chains if sum(gains[span] + min(gain, 0) for span, gain in chain.items()) >= _SURE]
    return {span[-1] for chain in sure for span in chain}


def _spans(column: Column, link: _Link) -> Iterator[tuple[range, int]]:
    """Gives each link of a chain as the rows that end with its total, and its gain."""
    while link.before:
        yield column.rows[link.before.at + 1 : link.at + 1], link.gain
        link = link.before


def _best_chain(column: Column) -> _Link:
    sample = Counter(column.values[:_COUNTED_VALUES])
    common = {value for value, count in sample.items() if count > max(sample.total() / 50, 2)}
    best = last = _Link(-1, None, 0, 0)
    starts = {0: best}  # where a run may start, by the sum of all the rows up to there
    running = 0
    seen = 0
    previous = -1
    for at, value in enumerate(column.values):
        if not value:
            continue
        start = starts.get(running - value)
        if start is None and last.at == previous and last.before:
            # A total of subtotals counts each row once for each level below it.
            higher = (starts.get(running - level * value) for level in range(2, _LEVELS + 1))
            if any(higher):
                start = last
        running += value
        seen += 1
        previous = at
        if start is not None:
            gain = -1 if value in common else _gain(column, start.at + 1, at)
            if start.score + gain > _GIVEN_UP:
                last = starts[running] = _Link(at, start, gain, start.score + gain)
                best = last if last.score >= best.score else best
                continue
        if seen <= _LEADING_ROWS:
            starts.setdefault(running, _Link(at, None, 0, 0))
    return best


def _gain(column: Column, start: int, at: int) -> int:
    """Returns the score of a row that is the sum of those from `start`."""
    parts = [value for value in column.values[start:at] if value]
    total = column.values[at] or 0
    # 19.99 and 19.99 make 39.98 as easily as 1 and 1 make 2.
    digits = len(str(abs(total) // math.gcd(total, *parts)))
    if len(parts) < 2 or total in parts:
        return 0
    if digits < 2:
        return -1
    is_sum_of_all = column.is_whole and not any(column.values[:start]) and not any(column.values[at + 1 : at + 9])
    return digits - 1 + int(len(parts) > 2) + int(len(parts) >= _LONG_RUN) + (2 if is_sum_of_all else 0)
