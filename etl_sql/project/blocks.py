"""Finds the macros, tests, snapshots and docs in a file, without Jinja."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from etl_sql.core.errors import EtlError
from etl_sql.core.text import TextFile

_OPEN = r"\{%[-+]?\s*"
_CLOSE = r"\s*[-+]?%\}"
# Comments and raw text are matched only to be passed over.
_TAGS = re.compile(
    rf"\{{#.*?#\}}|{_OPEN}raw{_CLOSE}.*?{_OPEN}endraw{_CLOSE}"
    rf"|{_OPEN}(?P<kind>macro|test|snapshot|materialization|docs)\s+(?P<name>\w+).*?%\}}"
    rf"|{_OPEN}end(?P<end>macro|test|snapshot|materialization|docs){_CLOSE}",
    re.DOTALL,
)


class Block(NamedTuple):
    kind: str
    name: str
    file: TextFile
    opening: tuple[int, int]  # the offsets of its first tag
    closing: tuple[int, int]

    @property
    def macro_name(self) -> str:
        return f"test_{self.name}" if self.kind == "test" else self.name

    @property
    def line(self) -> int:
        return self.file.text.count("\n", 0, self.opening[0]) + 1

    def whole(self) -> str:
        """Returns its text with both tags, after as many line breaks as keep its lines' numbers."""
        return "\n" * (self.line - 1) + self.file.text[self.opening[0] : self.closing[1]]

    def body(self) -> str:
        """Returns what stands between its tags, likewise."""
        text = self.file.text
        return "\n" * text.count("\n", 0, self.opening[1]) + text[self.opening[1] : self.closing[0]]


def blocks_in(file: TextFile) -> Iterator[Block]:
    """Gives the outermost blocks."""
    opened: list[re.Match[str]] = []
    for tag in _TAGS.finditer(file.text):
        if tag["kind"]:
            opened.append(tag)
        elif opened and tag["end"] == opened[-1]["kind"]:
            first = opened.pop()
            if not opened:
                yield Block(first["kind"], first["name"], file, first.span(), tag.span())
    if opened:
        kind = opened[-1]["kind"]
        place = file.at(file.text.count("\n", 0, opened[-1].start()) + 1)
        raise EtlError(f"This {kind} is never closed.", place, f"End it with {{% end{kind} %}}.")
