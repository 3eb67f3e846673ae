"""Copies a file's data rows into a file that is strict CSV, and accounts for every line that is left out or mended.

Sound rows are passed over by the thousand with one regular expression. Python looks only at the others.
"""

import json
import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TextIO

from etl_sql.connectors.files.base import LONGEST_RECORD, PADDING, DataFile, Reader
from etl_sql.connectors.files.csv.layout import BROKEN_QUOTE, QUOTE_ADVICE, Layout, too_long
from etl_sql.connectors.files.csv.records import Record, grammar_of
from etl_sql.connectors.files.plain import chunks, line_breaks
from etl_sql.core.errors import EtlError, Place, counted

# A CR that ends the text so far could be half of a CRLF.
_END = r"(?:\r\n|\n|\r(?=[^\n]))"
_FIXES = {"unclosed_quote": QUOTE_ADVICE, "too_many_fields": "Put quotes around any value that holds the delimiter."}


def tidy(reader: Reader, file: DataFile, layout: Layout, end: int | None) -> Path:
    copy = reader.scratch()
    with ExitStack() as stack:
        tidier = _Tidier(reader, file, layout, stack.enter_context(copy.open("w", encoding="utf-8", newline="")), stack)
        text = ""
        for chunk in chunks(reader, file, end):
            text = tidier.take(text + chunk, is_all=False)
        tidier.take(text, is_all=True)
    for (verb, noun, more), (number, line) in tidier.oddities.items():
        reader.note(f"{verb} {counted(number, noun)}{more}, {'the first ' * (number > 1)}at line {line}", file)
    return copy


@cache
def _patterns(
    delimiter: str, width: int, extra_separator: bool, names: tuple[str, ...]
) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For a run of sound rows, and for one of them."""
    grammar = grammar_of(delimiter)
    field, separator = grammar.plain_field, grammar.separator
    row = f"({field}(?:{separator}{field}){{{width - 1}}}){f'{separator} ?' * extra_separator}"
    header = separator.join(f'"?{re.escape(name)}"?' for name in names)
    not_data = f"[{separator}{PADDING}\x1a]*+[\\r\\n]" + f"|\ufeff?{header}[\\r\\n]" * (len(names) > 1)
    return re.compile(f"(?:(?!{not_data}){row}{_END}){{1,1000}}"), re.compile(rf"{row}(?:\r\n|\n|\r)")


class _Tidier:
    def __init__(self, reader: Reader, file: DataFile, layout: Layout, out: TextIO, stack: ExitStack) -> None:
        self._reader, self._file, self._layout, self._out, self._stack = reader, file, layout, out, stack
        self._width, self._line = len(layout.names), 1
        names = tuple(field.strip('"') for field in layout.header.fields) if layout.header else ()
        self._run, self._row = _patterns(layout.grammar.delimiter, self._width, layout.extra_separator, names)
        self._rejects: TextIO | None = None
        self.oddities: dict[tuple[str, str, str], tuple[int, int]] = {}  # how many of each kind, and the first line

    def take(self, text: str, is_all: bool) -> str:
        """Deals with the whole records in `text`, and returns the rest."""
        at = 0
        while self._line < self._layout.first_line and (skipped := re.compile(rf"[^\r\n]*+{_END}").match(text, at)):
            at, self._line = skipped.end(), self._line + 1
        while at < len(text) and self._line >= self._layout.first_line:
            if (run := self._run.match(text, at)) and run.end() - at <= LONGEST_RECORD:
                rows, at = run[0], run.end()
                self._line += line_breaks(rows)
                is_strict = "\r" not in rows and not self._layout.extra_separator
                self._out.write(rows if is_strict else "\n".join(self._row.findall(rows)) + "\n")
            elif found := self._layout.grammar.record(text, at, self._line, is_all):
                record, at = found
                self._mend(record)
                self._line = record.last_line + 1
            else:
                break
        if len(text) - at > LONGEST_RECORD:
            raise too_long(Place(self._file.shown, self._line))
        return text[at:]

    def _mend(self, record: Record) -> None:
        fields, width, on_bad_row = record.fields, self._width, self._reader.options.on_bad_row
        if len(record.text) > LONGEST_RECORD:
            raise too_long(Place(self._file.shown, record.line))
        if record.is_blank:
            return self._count(record, "skipped", "blank line")
        if self._layout.is_header(record):
            return self._count(record, "skipped", "repeat", " of the header")
        if record.broken:
            return self._set_aside(record, "unclosed_quote", BROKEN_QUOTE)
        if (
            len(fields) > width
            and not any(record.cells[width:])
            and (self._layout.extra_separator or on_bad_row == "pad")
        ):
            fields = fields[:width]
        is_short = len(fields) < self._layout.named
        if len(fields) > width or (is_short and on_bad_row != "pad"):
            model = "header" if self._layout.header else "first row"
            cause = f"This row has {counted(len(fields), 'field')}, and the {model} has {width}."
            return self._set_aside(record, "too_few_fields" if is_short else "too_many_fields", cause)
        if is_short:
            self._count(record, "padded", "short row", " with NULL")
        self._out.write(self._layout.grammar.delimiter.join(fields + [""] * (width - len(fields))) + "\n")
        return None

    def _count(self, record: Record, verb: str, noun: str, more: str = "") -> None:
        number, line = self.oddities.get((verb, noun, more), (0, record.line))
        self.oddities[verb, noun, more] = (number + 1, line)

    def _refusal(self, record: Record, rule: str, cause: str) -> EtlError:
        reader, layout = self._reader, self._layout
        choices: list[tuple[dict[str, object], str]] = []
        if layout.header and len(layout.sample) > 1 and all(len(row.cells) > self._width for row in layout.sample):
            # As R's write.table saves row names. To reject the bad rows would leave none.
            meaning = "the header lacks a name; call the columns column1, column2, ..."
            choices.append(({"skip_rows": layout.first_line - 1, "header": False}, meaning))
        choices.append(({"on_bad_row": "reject"}, f"keep such lines in {reader.settings_at[1]}__rejects"))
        if rule == "too_few_fields":
            choices.append(({"on_bad_row": "pad"}, "fill short rows with NULL"))
        place = Place(self._file.shown, record.line, None, record.text.splitlines()[0])
        return reader.refusal(cause, place, *choices, fix=_FIXES.get(rule, ""))

    def _set_aside(self, record: Record, rule: str, cause: str) -> None:
        reader = self._reader
        if reader.options.on_bad_row != "reject":
            raise self._refusal(record, rule, cause)
        if not self._rejects:
            reader.bad_rows.append(reader.scratch())
            self._rejects = self._stack.enter_context(reader.bad_rows[-1].open("w", encoding="utf-8"))
        row = {"_failed_rules": rule, "_file": self._file.shown, "_line": record.line, "_text": record.text}
        self._rejects.write(json.dumps(row) + "\n")
