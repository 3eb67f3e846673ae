"""Finds totals by arithmetic alone: rows that are the exact sum of the rows beside them, beyond what chance explains.

Each such row gets a score: a score of 3 means that chance gives such a row once in 1,000 columns. A subtotal starts
where the last one ended, so the scores along such a chain add up.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SURE = 4.5
_GIVEN_UP = -3  # A chain of small numbers, which add up all the time, ends at this score.
_LEADING_ROWS = 3  # A chain may start below so many grand totals.
_LEVELS = 4
_COUNTED_VALUES = 2_000
_LONG_RUN = 8
_TRIES = 0.5  # what it costs a score that a run may start in a few places


class Column(NamedTuple):
    """Consecutive amounts as whole numbers, from one end of a file inwards."""

    rows: range
    values: Sequence[int | None]
    is_whole: bool  # they reach the other end


class _Link(NamedTuple):
    """A row that is the sum of those since the link before it."""

    at: int
    before: "_Link | None"
    gain: float
    score: float  # of the chain up to here


def exact_totals(columns: Sequence[Column]) -> set[int]:
    """Returns the rows that are totals by the evidence of all the columns together."""
    chains = [dict(_spans(column, _best_chain(column))) for column in columns]
    gains: dict[range, float] = defaultdict(float)
    for chain in chains:
        for span, gain in chain.items():
            gains[span] += max(gain, 0)
    sure = [chain for chain in chains if sum(gains[span] + min(gain, 0) for span, gain in chain.items()) >= _SURE]
    return {span[-1] for chain in sure for span in chain}


def _spans(column: Column, link: _Link) -> Iterator[tuple[range, float]]:
    """Gives each link of a chain as the rows that end with its total, and its gain."""
    while link.before:
        yield column.rows[link.before.at + 1 : link.at + 1], link.gain
        link = link.before


def _best_chain(column: Column) -> _Link:
    sample = Counter(column.values[:_COUNTED_VALUES])
    often = max(sample.total() / 50, 2)
    common = {value for value, count in sample.items() if count > often}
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
                best = max(last, best, key=lambda link: link.score)
                continue
        if seen <= _LEADING_ROWS:
            starts.setdefault(running, _Link(at, None, 0, 0))
    return best


def _gain(column: Column, start: int, at: int) -> float:
    """Returns the score of a row that is the sum of those from `start`."""
    parts = [value for value in column.values[start:at] if value]
    total = column.values[at] or 0
    if len(parts) < 2 or total in parts:
        return 0
    # 19.99 and 19.99 make 39.98 as easily as 1 and 1 make 2.
    unit = math.gcd(*parts)
    is_sum_of_all = column.is_whole and not any(column.values[:start]) and not any(column.values[at + 1 : at + 9])
    has_both_signs = min(parts) < 0 < max(parts)
    is_long = len(parts) >= _LONG_RUN and not has_both_signs
    if is_sum_of_all and (is_long or (len(parts) > 2 and abs(total) >= 100 * unit)):
        return _SURE
    # A running sum passes a given number with a chance of one in the size of its steps. With both signs, it comes back.
    step = sum(map(abs, parts)) / len(parts) / unit
    returns = math.sqrt(len(parts)) if has_both_signs else 1
    return math.log10(step / returns) - _TRIES
