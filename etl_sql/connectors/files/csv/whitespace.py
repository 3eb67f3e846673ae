"""Files whose columns are lined up with spaces."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from etl_sql.connectors.files.base import DataFile, Reader
from etl_sql.connectors.files.csv.layout import Layout
from etl_sql.connectors.files.csv.records import grammar_of
from etl_sql.connectors.files.plain import whole_lines
from etl_sql.core.errors import Place

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)")


def with_tabs(reader: Reader, file: DataFile) -> DataFile:
    """Returns a copy of the file that has the same lines, with one tab between their fields."""
    copy = file._replace(path=reader.scratch())
    field = _field_pattern(reader)
    with copy.path.open("w", encoding="utf-8", newline="") as out:
        out.writelines("\t".join(field.findall(line)) + "\n" for line in _lines(reader, file))
    return copy


def require_under_their_names(reader: Reader, file: DataFile, layout: Layout) -> None:
    """Stops at a row of the right width that has a space in one value and nothing in place of another.

    That shows only where the values stand under the names of their columns. `file` is the one with the spaces.
    """
    if not layout.header:
        return
    field = _field_pattern(reader)
    lines = islice(enumerate(_lines(reader, file), start=1), layout.header.line - 1, None)
    names = [match.span() for match in field.finditer(next(lines)[1].expandtabs())]
    lined_up = 0
    astray: list[Place] = []
    for number, line in lines:
        fields = list(field.finditer(line.expandtabs()))
        if number < layout.first_line or len(fields) != len(names):
            continue
        if not _is_shifted(fields, names):
            lined_up += 1
        elif len(astray) <= lined_up + len(layout.sample):
            astray.append(Place(file.shown, number, None, line))
        else:
            return  # Spaces only separate this file's values, and do not line them up.
    if astray and len(astray) < lined_up and reader.options.doubtful_rows != "keep":
        fix = 'Put quotes around a value that has a space, and write "" for an empty one.'
        keep = ({"doubtful_rows": "keep"}, "each value is in the right place")
        raise reader.refusal(
            "The values here are not under their columns' names.", astray[0], keep, fix=fix, proposals=()
        )


def _is_shifted(fields: Sequence[re.Match[str]], names: Sequence[tuple[int, int]]) -> bool:
    """Tells whether two fields are one space apart while some column has nothing under its name."""
    spans = [field.span() for field in fields]
    if all(after[0] - before[1] > 1 for before, after in pairwise(spans)):
        return False
    own = zip(spans, names, strict=True)
    missed = [name for (start, end), name in own if end <= name[0] or start >= name[1]]
    return any(all(end <= left or start >= right for start, end in spans) for left, right in missed)


def _field_pattern(reader: Reader) -> re.Pattern[str]:
    quote = grammar_of("\t", reader.options.quote).quote
    return re.compile(f"(?:{quote}[^{quote}]*{quote})+(?![^ \t])|[^ \t]+")


def _lines(reader: Reader, file: DataFile) -> Iterator[str]:
    for chunk in whole_lines(reader, file):
        yield from _LINE.findall(chunk)[:-1]
