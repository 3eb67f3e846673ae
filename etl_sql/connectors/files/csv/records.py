"""The grammar of delimited text."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from etl_sql.connectors.files.base import PADDING
from etl_sql.connectors.files.plain import line_breaks

NO_DELIMITER = "\x01"  # for a file of one column
_QUOTED = r'"[^"]*+(?:""[^"]*+)*"'
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


class Record(NamedTuple):
    line: int
    text: str
    fields: list[str]  # as typed, quotes and all
    broken: bool = False  # by a quote that is not closed where it should be

    @property
    def cells(self) -> list[str]:
        return [unquoted(field).strip(PADDING) for field in self.fields]

    @property
    def is_blank(self) -> bool:
        return not any(field.strip(PADDING + "\x1a") for field in self.fields)

    @property
    def last_line(self) -> int:
        return self.line + line_breaks(self.text)


def unquoted(field: str) -> str:
    return field[1:-1].replace('""', '"') if field.startswith('"') else field


class Grammar:
    def __init__(self, delimiter: str) -> None:
        self.delimiter, self.separator = delimiter, re.escape(delimiter)
        self.pad = "[{}]*+".format(" \t".replace(delimiter, ""))
        bare = f'(?!{self.pad}")[^{self.separator}\\r\\n]*+'
        self.plain_field = f"(?:{_QUOTED}|{bare})"  # what DuckDB reads as it is meant
        self.any_field = f"(?:{self.pad}{_QUOTED}{self.pad}|{bare})"
        self._field = re.compile(
            f"(?:{self.pad}({_QUOTED}){self.pad}|({bare}))(?:({self.separator})|\\r\\n|\\n|\\r|\\Z)"
        )
        self._open_to_the_end = re.compile(f'{self.pad}"[^"]*+(?:""[^"]*+)*\\Z')

    def record(self, text: str, start: int, line: int, is_all: bool) -> tuple[Record, int] | None:
        """The record at `start` and where the next begins, or None if more text is needed to tell."""
        first = _LINE.match(text, start)
        assert first
        end, fields, broken = first.end(), first[1].split(self.delimiter), False
        if '"' in first[1]:
            at, parsed = start, []
            while match := self._field.match(text, at):
                parsed.append(match[1] or match[2])
                at = match.end()
                if not match[3]:
                    end, fields = at, parsed
                    break
            else:
                if not is_all and self._open_to_the_end.match(text, at):
                    return None
                broken = True
        if end == len(text) and not is_all:
            return None
        return Record(line, text[start:end].rstrip("\r\n"), fields, broken), end

    def records(self, text: str, is_all: bool, line: int = 1) -> Iterator[Record]:
        at = 0
        while at < len(text) and (found := self.record(text, at, line, is_all)):
            record, at = found
            line = record.last_line + 1
            yield record


@cache
def grammar_of(delimiter: str) -> Grammar:
    return Grammar(delimiter)
