"""Copies a file's data rows into a file that is strict CSV, and accounts for every line that is left out or mended.

Sound rows are passed over by the thousand with one regular expression. Python looks only at the others.
"""

import os
import re
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from etl_sql.connectors.files.base import LONGEST_RECORD, PADDING, DataFile, Line, Reader, bad_row
from etl_sql.connectors.files.csv import odd_lines
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.layout import Layout, too_long
from etl_sql.connectors.files.csv.records import Grammar, Record, Row, rows_of
from etl_sql.connectors.files.plain import chunks, line_breaks
from etl_sql.core.errors import Place, counted

# A CR that ends the text so far could be half of a CRLF.
_END = r"(?:\r\n|\n|\r(?=[^\n]))"
_ANY_LINE = re.compile(rf"[^\r\n]*+{_END}")
_ROWS_AHEAD = 12
_KEPT_AHEAD = 2**16  # characters that are left for the next turn, so that an odd line is seen with those after it


def tidy(reader: Reader, file: DataFile, layout: Layout, end: int | None) -> Path:
    """Returns the path of the copy. `end` is the byte at which a footer begins."""
    copy = reader.scratch()
    tidier = _Tidier(reader, file, layout)
    tidier.copy(copy, end)
    for (verb, noun, more), (number, line) in tidier.oddities.items():
        where = f"the first at line {line}" if number > 1 else f"at line {line}"
        reader.note(f"{verb} {counted(number, noun)}{more}, {where}", file)
    return copy


def lines_of_rows(
    reader: Reader, file: DataFile, layout: Layout, end: int | None, rows: Collection[int]
) -> dict[int, Line]:
    """Finds the lines that became some rows of the table. The file's first row is number 0."""
    tidier = _Tidier(replace(reader, bad_rows=[]), file, layout, sorted(rows, reverse=True))
    tidier.copy(Path(os.devnull), end)
    return tidier.found


class Labels(NamedTuple):
    """Patterns for the texts of `skip_rows_with`."""

    whole: re.Pattern[str]  # of a cell
    part: re.Pattern[str]  # as it stands in the file


@cache
def label_patterns(labels: tuple[str, ...], quote: str) -> Labels:
    whole = (".*".join(map(re.escape, label.split("*"))) for label in labels)
    parts = (re.escape(max(re.split(f"[*{quote}]", label), key=len)) for label in labels)
    return Labels(re.compile("|".join(whole), re.DOTALL), re.compile("|".join(parts)))


@cache
def _row_patterns(
    grammar: Grammar, width: int, extra_separator: bool, names: tuple[str, ...]
) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Returns patterns for a run of sound rows, and for one of them."""
    field = grammar.plain_field
    separator = grammar.separator
    row = f"({field}(?:{separator}{field}){{{width - 1}}})"
    if extra_separator:
        row += f"{separator} ?"
    not_data = f"[{separator}{PADDING}\x1a]*+[\\r\\n]"
    if len(names) > 1:
        header = separator.join(f"{grammar.quote}?{re.escape(name)}{grammar.quote}?" for name in names)
        not_data += f"|\ufeff?{header}[\\r\\n]"
    return re.compile(f"(?:(?!{not_data}){row}{_END}){{1,1000}}"), re.compile(rf"{row}(?:\r\n|\n|\r)")


class _Tidier:
    def __init__(self, reader: Reader, file: DataFile, layout: Layout, wanted: list[int] | None = None) -> None:
        """`wanted` are the numbers of the rows whose lines are to be found, the last first."""
        self._reader = reader
        self._file = file
        self._layout = layout
        self._width = len(layout.names)
        self._wanted = wanted
        labels = reader.options.skip_rows_with
        self._labels = label_patterns(labels, layout.grammar.quote) if labels else None
        names = tuple(layout.header.values) if layout.header else ()
        self._run, self._row = _row_patterns(layout.grammar, self._width, layout.extra_separator, names)
        self._line = 1
        self._rows = 0  # counted only while lines are wanted
        self._is_after_blank = False
        # Where a blank line follows every row, it shows nothing.
        self._heeds_blanks = wanted is None and not all(row.after_blank for row in layout.sample[:2])
        self._stack = ExitStack()
        self._rejects: TextIO | None = None
        self.oddities: dict[tuple[str, str, str], tuple[int, int]] = {}  # how many of each kind, and the first line
        self.found: dict[int, Line] = {}

    def copy(self, path: Path, end: int | None) -> None:
        with self._stack, path.open("w", encoding="utf-8", newline="") as self._out:
            text = ""
            for chunk in chunks(self._reader, self._file, end):
                text = self._take(text + chunk, is_all=False)
                if self._wanted == []:
                    return
            self._take(text, is_all=True)

    def _take(self, text: str, is_all: bool) -> str:
        """Deals with the whole records in `text`, and returns the rest."""
        at = 0
        while self._line < self._layout.first_line and (skipped := _ANY_LINE.match(text, at)):
            at = skipped.end()
            self._line += 1
        end = len(text) if is_all else len(text) - _KEPT_AHEAD
        run_end = -1
        while at < end and self._line >= self._layout.first_line:
            if run_end < at:  # A run stops short of any row that `skip_rows_with` may name.
                label = self._labels and self._labels.part.search(text, at)
                run_end = label.start() if label else len(text)
            run = None if self._is_after_blank else self._run.match(text, at, run_end)
            if run and run.end() - at <= LONGEST_RECORD:
                self._pass_on(run[0])
                at = run.end()
            elif found := self._layout.grammar.record(text, at, self._line, is_all):
                record, after = found
                self._look_at(record, text, at)
                self._line = record.last_line + 1
                at = after
            else:
                break
        if len(text) - at > LONGEST_RECORD + _KEPT_AHEAD:
            raise too_long(Place(self._file.shown, self._line))
        return text[at:]

    def _pass_on(self, rows: str) -> None:
        """Copies a run of sound rows."""
        lines = line_breaks(rows)
        if self._wanted:
            count = len(self._row.findall(rows)) if self._layout.grammar.quote in rows else lines
            if self._wanted[-1] < self._rows + count:
                for record in self._layout.grammar.records(rows, True, self._line):
                    self._count_row(record)
            else:
                self._rows += count
        elif self._layout.extra_separator or ("\r" in rows and self._layout.grammar.quote in rows):
            self._out.write("\n".join(self._row.findall(rows)) + "\n")
        elif "\r" in rows:  # With no quotes, every line break ends a row.
            self._out.write(rows.replace("\r\n", "\n").replace("\r", "\n"))
        else:
            self._out.write(rows)
        self._line += lines

    def _count_row(self, record: Record) -> None:
        if self._wanted and self._wanted[-1] == self._rows:
            self.found[self._wanted.pop()] = Line(record.line, record.text)
        self._rows += 1

    def _look_at(self, record: Record, text: str, at: int) -> None:
        """Copies, mends, skips, sets aside or refuses a record that starts at `at` in the text."""
        if len(record.text) > LONGEST_RECORD:
            raise too_long(Place(self._file.shown, record.line))
        is_after_blank = self._is_after_blank
        self._is_after_blank = record.is_blank and self._heeds_blanks
        if record.is_blank:
            return self._count(record, "skipped", "blank line")
        if self._layout.is_header(record):
            return self._count(record, "skipped", "repeat", " of the header")
        if self._labels and any(map(self._labels.whole.fullmatch, record.cells)):
            return self._count(record, "skipped", "row", " by `skip_rows_with`")

        def ahead() -> list[Row]:
            return list(islice(rows_of(self._layout.grammar.records(text, True, record.line, at)), _ROWS_AHEAD))

        fields, rule = self._mended(record)
        if rule and self._reader.options.on_bad_row == "reject":
            return self._set_aside(record, rule)
        if is_after_blank:
            odd_lines.require_data_after_blank(self._reader, self._file, self._layout, record, ahead)
        if rule:
            raise odd_lines.bad_row_refusal(self._reader, self._file, self._layout, rule, ahead())
        self._count_row(record)
        self._out.write(self._layout.grammar.delimiter.join(fields + [""] * (self._width - len(fields))) + "\n")
        return None

    def _mended(self, record: Record) -> tuple[list[str], str | None]:
        """Returns a record's fields, and the rule that it breaks if it cannot be a row."""
        fields = record.fields
        may_pad = self._reader.options.on_bad_row == "pad"
        if record.broken:
            return fields, "unclosed_quote"
        if len(fields) > self._width:
            is_only_padding = heuristics.used_width(record.cells) <= self._width
            if is_only_padding and (self._layout.extra_separator or may_pad):
                return fields[: self._width], None
            return fields, "too_many_fields"
        if len(fields) < self._layout.named:
            if not may_pad:
                return fields, "too_few_fields"
            self._count(record, "padded", "short row", " with NULL")
        return fields, None

    def _count(self, record: Record, verb: str, noun: str, more: str = "") -> None:
        number, line = self.oddities.get((verb, noun, more), (0, record.line))
        self.oddities[verb, noun, more] = (number + 1, line)

    def _set_aside(self, record: Record, rule: str) -> None:
        if not self._rejects:
            path = self._reader.scratch()
            self._reader.bad_rows.append(path)
            self._rejects = self._stack.enter_context(path.open("w", encoding="utf-8"))
        self._rejects.write(bad_row(self._file, Line(record.line, record.text), rule))
