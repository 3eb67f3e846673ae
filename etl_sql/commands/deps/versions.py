"""Semantic versions, and the ranges that packages ask for."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_VERSION = r"v?([0-9]{1,18})\.([0-9]{1,18})\.([0-9]{1,18})(?:-?([0-9A-Za-z][0-9A-Za-z.-]{0,99}))?(?:\+[0-9A-Za-z.-]+)?"
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}


class Version(NamedTuple):
    """Its fields are in the order that sorts versions."""

    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]  # each part: whether it is a word, and its number or that word


class Bound(NamedTuple):
    comparison: str
    version: Version

    def admits(self, version: Version) -> bool:
        if self.comparison == "<" and self.version.is_release:  # <2.0.0 is meant to keep out 2.0.0-rc1 too.
            return version.numbers < self.version.numbers
        return _COMPARISONS[self.comparison](version, self.version)


def parse_version(text: str) -> Version | None:
    match = re.fullmatch(_VERSION, text.strip())
    if not match:
        return None
    parts = match[4].split(".") if match[4] else []
    prerelease = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version(tuple(map(int, match.group(1, 2, 3))), not parts, prerelease)


def parse_bound(text: str) -> Bound | None:
    """Reads `>=1.2.0` and the like. A version alone means exactly that one."""
    text = text.strip()
    comparison = next((sign for sign in _COMPARISONS if text.startswith(sign)), "")
    version = parse_version(text.removeprefix(comparison))
    return Bound(comparison or "=", version) if version else None
