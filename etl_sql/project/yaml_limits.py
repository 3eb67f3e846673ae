"""Refuses YAML that would take far more time and memory than its length suggests."""

import re
from typing import Any, NamedTuple

import yaml

_MOST_ADDED = 250_000  # values that aliases may stand for, all together
_DEEPEST = 100
_CHARACTERS_PER_VALUE = 100  # A long text counts as several values.


class _Extent(NamedTuple):
    size: int
    depth: int


def require_within_limits(text: str) -> None:
    """Raises a YAML error if aliases multiply the text, or it nests too deeply. Only its events are read."""
    has_aliases = "&" in text and "*" in text
    if not has_aliases and not _may_be_deep(text):
        return
    anchored: dict[str | None, _Extent] = {}
    opened: list[tuple[str | None, _Extent]] = [(None, _Extent(0, 0))]  # the collections around an event, so far
    added = 0
    event: Any
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            # An alias of a collection inside that collection has no end.
            anchored[event.anchor] = _Extent(_MOST_ADDED + 1, 0)
            opened.append((event.anchor, _Extent(1, 1)))
            extent = _Extent(0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, extent = opened.pop()
            anchored[anchor] = extent
        elif isinstance(event, yaml.ScalarEvent):
            extent = _Extent(1 + len(event.value) // _CHARACTERS_PER_VALUE, 0)
            anchored[event.anchor] = extent
        elif isinstance(event, yaml.AliasEvent):
            extent = anchored.get(event.anchor, _Extent(0, 0))
            added += extent.size
        else:
            continue
        if added > _MOST_ADDED:
            raise TooLarge(problem=f"its aliases stand for over {_MOST_ADDED:,} values", problem_mark=event.start_mark)
        if len(opened) + extent.depth > _DEEPEST:
            raise TooLarge(problem=f"it is nested over {_DEEPEST} levels deep", problem_mark=event.start_mark)
        anchor, so_far = opened[-1]
        opened[-1] = (anchor, _Extent(so_far.size + extent.size, max(so_far.depth, extent.depth + 1)))


class TooLarge(yaml.MarkedYAMLError):
    """The text is valid YAML, and still cannot be read."""


def _may_be_deep(text: str) -> bool:
    """Tells whether the text has the long indents or the many open brackets that deep nesting needs."""
    if " " * (_DEEPEST // 2) in text or "- " * (_DEEPEST // 4) in text or "? " * (_DEEPEST // 4) in text:
        return True
    depth = 0
    for bracket in re.findall(r"[][{}]", text):
        depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
        if depth > _DEEPEST // 4:
            return True
    return False
