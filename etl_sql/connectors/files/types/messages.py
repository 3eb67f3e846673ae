"""What the user is told about the columns: why a load must stop, or what was inferred."""

import re
from collections import Counter
from collections.abc import Sequence

from etl_sql.connectors.files.base import Cells, Choice, Reader, as_yaml, quoted, some
from etl_sql.connectors.files.csv.row_heuristics import shape_of
from etl_sql.connectors.files.types import patterns
from etl_sql.connectors.files.types.guesses import TypeGuess
from etl_sql.connectors.files.types.patterns import TypePattern
from etl_sql.core.columns import fold
from etl_sql.core.errors import counted

_NUMBER_MEANINGS = {
    ".": "1,234.5 is a number; commas mark thousands",
    ",": "1.234,5 is a number; a comma starts the fraction",
}
_TRIED_EXAMPLES = 40
_MOST_EXPLAINED = 20


def require_fit(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    for column in columns:
        if column.must_fit and not column.candidates:
            value = odd_value(column) or next(iter(column.texts))
            wanted = [column.declared, column.date_format and f"the format {column.date_format}"]
            cause = (
                f"{quoted(value)} in column '{column.name}' does not fit {' and '.join(filter(None, wanted))} exactly."
            )
            proposals = as_null(reader, value)
            if cells.files and not column.may_set_aside:
                proposals.append(({"on_bad_row": "reject"}, rejecting(reader)))
            fix = "Correct the value, or change the column's type or format."
            raise reader.refusal(cause, cells.locate(column.name, value), fix=fix, proposals=proposals)


def require_one_reading(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    """Stops if two conventions fit a column and give different values."""
    ambiguous = [column for column in columns if column.conflict is not None]
    if not ambiguous:
        return
    column = ambiguous[0]
    value = column.conflict or ""
    subject = f"{quoted(value)} in column '{column.name}'"
    place = cells.locate(column.name, value)
    plain = [pattern for pattern in column.candidates if pattern.setting]
    if len(plain) == 1:
        raise reader.refusal(
            f"The year of {subject} could be in the 1900s or in the 2000s.",
            place,
            (declaring(reader, column.name, "text"), "keep it as text, for a model to work out"),
            (_setting(ambiguous, columns, plain[0]), "00 to 68 are 20xx, and 69 to 99 are 19xx"),
        )
    if column.candidates[0].convention in _NUMBER_MEANINGS:
        cause = f"{subject} could be a fraction or have a thousands mark"
    else:
        cause = f"{subject} could be {' or '.join(pattern.convention.replace(' ', '-') for pattern in plain)}"
    choices = [
        (_setting(ambiguous, columns, pattern), _NUMBER_MEANINGS.get(pattern.convention, pattern.convention))
        for pattern in plain
    ]
    raise reader.refusal(f"{cause}, and no other value there settles it.", place, *choices)


def declaring(reader: Reader, column: str, type_name: str) -> dict[str, object]:
    """Returns the setting that declares a column's type, beside those that are declared already."""
    others = {name: given for name, given in reader.options.column_types.items() if fold(name) != fold(column)}
    return {"column_types": {**others, column: type_name}}


def rejecting(reader: Reader) -> str:
    return f"keep such rows in {reader.settings_at[1]}__rejects"


def as_null(reader: Reader, value: str) -> list[Choice]:
    """Offers a value as one of `null_values`, if it could be such a mark: a word, an Excel error or a zero date."""
    if value.startswith(("#", "0000-00-00")) or not any(map(str.isdigit, value)):
        return [({"null_values": [*reader.options.null_values, value]}, "it means NULL")]
    return []


def _setting(ambiguous: Sequence[TypeGuess], columns: Sequence[TypeGuess], chosen: TypePattern) -> dict[str, object]:
    """Returns the setting that picks a convention, for every column that is in doubt about it."""
    assert chosen.setting
    key, value = chosen.setting
    if key != "date_format":
        return {key: value}
    formats = {column.name: column.date_format for column in columns if column.date_format}
    for column in ambiguous:
        for pattern in column.candidates:
            if pattern.convention == chosen.convention and pattern.setting:
                formats[column.name] = pattern.setting[1]
    others = (pattern.setting for column in columns if column.name not in formats for pattern in column.candidates)
    has_other_dates = any(setting and setting[0] == key for setting in others)
    return {key: value if set(formats.values()) == {value} and not has_other_dates else formats}


def describe(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    """Notes what was inferred, what was read as NULL, and why a column of mostly values is text."""
    by_note: dict[str, list[str]] = {}
    nulled = {}
    explained = 0
    for column in columns:
        is_typed = bool(column.candidates) and not (column.is_empty and column.type_if_empty == "VARCHAR")
        if number := column.null_values + (column.missing_marks if is_typed else 0):
            nulled[column.name] = number
        if column.candidates and column.candidates[0].note:
            by_note.setdefault(column.candidates[0].note, []).append(column.name)
        elif column.stays_text and column.texts and patterns.inferred(list(column.texts)):
            by_note.setdefault("still text; --full-refresh works out the type again", []).append(column.name)
        elif column.candidates or column.declared or column.field.form == "typed":
            continue
        elif column.field.stated_text and not column.field.decimal:
            if patterns.inferred(list(column.texts)):
                by_note.setdefault("text, as the cells are; `column_types` converts it", []).append(column.name)
        elif explained < _MOST_EXPLAINED:
            explained += _explain_text(reader, cells, column)
    for note, names in by_note.items():
        reader.note(f"{some(names)}: {note}")
    if nulled:
        each = some([f"{number:,} in {name}" for name, number in nulled.items()])
        reader.note(f"read {counted(sum(nulled.values()), 'missing-value mark')} as NULL: {each}")


def _explain_text(reader: Reader, cells: Cells, column: TypeGuess) -> bool:
    """Names the value that makes a column text, if most of the others have a type. Returns whether it did."""
    value = column.rare_comma or column.field.stated_text or (odd_value(column) if _is_mostly_typed(column) else None)
    if value is None:
        return False
    place = cells.locate(column.name, value)
    where = f"line {place.line} of {place.file}" if place.line else place.file
    hint = ""
    if column.rare_comma:
        hint = f"; if that is a fraction, set {as_yaml('decimal', ',')}"
    elif choices := as_null(reader, value):
        hint = f"; if that means NULL, set {as_yaml('null_values', choices[0][0]['null_values'])}"
    reader.note(f"{column.name} is text, because of {quoted(value)} on {where}{hint}")
    return True


def _is_mostly_typed(column: TypeGuess) -> bool:
    # Most rows can be typed though most distinct values are not, as among zeros and ones.
    rows = [text for text in column.field.sample if text in column.texts]
    for texts in (list(column.texts), rows):
        tried = _spread(texts)
        if tried and 2 * len(_typed(column, tried)) >= len(tried):
            return True
    return False


def odd_value(column: TypeGuess) -> str | None:
    """Returns the first value that no pattern can take together with a usual one and those before it."""
    texts = list(column.texts)
    typed = _typed(column, _spread(texts))
    shapes = Counter(map(shape_of, typed))
    kept = sorted(typed, key=lambda text: -shapes[shape_of(text)])[:1]
    for text in texts:
        found = column.fitting([*kept, text])
        if not found:
            return text
        if not kept or found != column.patterns_for(kept):
            kept.append(text)
    return next(reversed(column.counterexamples.values()), None)


def _spread(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: max(len(texts) // _TRIED_EXAMPLES, 1)]


def _typed(column: TypeGuess, texts: Sequence[str]) -> list[str]:
    """Returns those of the texts that would have a type by themselves."""
    typed = {
        text
        for text in set(texts)
        if (column.must_fit or re.search(r"(?i)\d|true|false", text)) and column.fitting([text])
    }
    return [text for text in texts if text in typed]
