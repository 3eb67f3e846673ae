"""The grammar of delimited text."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from etl_sql.connectors.files.base import PADDING
from etl_sql.connectors.files.plain import line_breaks

NO_DELIMITER = "\x05"  # for a file of one column
NO_QUOTE = "\x04"  # for a file in which a quote is a character like any other
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


class Record(NamedTuple):
    line: int
    text: str
    fields: list[str]  # as typed, quotes and all
    broken: bool  # by a quote that is not closed where it should be
    quote: str

    @property
    def values(self) -> list[str]:
        """The fields without their quotes."""
        quote = self.quote
        return [field[1:-1].replace(quote * 2, quote) if field.startswith(quote) else field for field in self.fields]

    @property
    def cells(self) -> list[str]:
        """The values without the spaces around them."""
        return [value.strip(PADDING) for value in self.values]

    @property
    def is_blank(self) -> bool:
        return not any(field.strip(PADDING + "\x1a") for field in self.fields)

    @property
    def last_line(self) -> int:
        return self.line + line_breaks(self.text)


class Grammar:
    def __init__(self, delimiter: str, quote: str) -> None:
        self.delimiter = delimiter
        self.quote = quote
        self.separator = re.escape(delimiter)
        self.pad = "[{}]*+".format(" \t".replace(delimiter, ""))
        opened = f"{quote}[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*"
        in_quotes = opened + quote
        bare = f"(?!{self.pad}{quote})[^{self.separator}\\r\\n]*+"
        self.plain_field = f"(?:{in_quotes}|{bare})"  # what DuckDB reads as it is meant
        self.any_field = f"(?:{self.pad}{in_quotes}{self.pad}|{bare})"
        self._field = re.compile(
            f"(?:{self.pad}({in_quotes}){self.pad}|({bare}))(?:({self.separator})|\\r\\n|\\n|\\r|\\Z)"
        )
        self._open_to_the_end = re.compile(f"{self.pad}{opened}\\Z")

    def record(self, text: str, start: int, line: int, is_all: bool) -> tuple[Record, int] | None:
        """Returns the record at `start` and where the next begins, or None if more text is needed to tell."""
        first = _LINE.match(text, start)
        assert first
        end = first.end()
        fields = first[1].split(self.delimiter)
        broken = False
        if self.quote in first[1]:
            at = start
            parsed = []
            while match := self._field.match(text, at):
                parsed.append(match[1] or match[2])
                at = match.end()
                if not match[3]:
                    end = at
                    fields = parsed
                    break
            else:
                if not is_all and self._open_to_the_end.match(text, at):
                    return None
                broken = True
        if end == len(text) and not is_all:
            return None
        return Record(line, text[start:end].rstrip("\r\n"), fields, broken, self.quote), end

    def records(self, text: str, is_all: bool, line: int = 1, at: int = 0) -> Iterator[Record]:
        while at < len(text) and (found := self.record(text, at, line, is_all)):
            record, at = found
            line = record.last_line + 1
            yield record


class Row(NamedTuple):
    """A record that is not blank."""

    record: Record
    cells: list[str]
    after_blank: bool


def rows_of(records: Iterator[Record]) -> Iterator[Row]:
    after_blank = False
    for record in records:
        if not record.is_blank:
            yield Row(record, record.cells, after_blank)
        after_blank = record.is_blank


@cache
def grammar_of(delimiter: str, quote: str | None) -> Grammar:
    """Returns the grammar for a delimiter and the setting `quote`."""
    return Grammar(delimiter, NO_QUOTE if quote == "none" else quote or '"')
