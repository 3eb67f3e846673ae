"""What the user is told about the columns: why a load must stop, or what was inferred."""

from collections import Counter
from collections.abc import Sequence

from etl_sql.connectors.files.base import Cells, Reader, as_yaml, quoted
from etl_sql.connectors.files.csv.row_heuristics import shape_of
from etl_sql.connectors.files.types.guesses import EMPTY, TypeGuess
from etl_sql.connectors.files.types.patterns import TypePattern
from etl_sql.core.errors import counted

_NUMBER_MEANINGS = {
    ".": "1,234.5 is a number; commas mark thousands",
    ",": "1.234,5 is a number; a comma starts the fraction",
}
_TRIED_EXAMPLES = 40


def require_fit(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    for column in columns:
        if column.must_fit and not column.candidates:
            value = _odd_value(column)[0] or next(iter(column.texts))
            wanted = " and ".join(
                filter(None, [column.declared, column.date_format and f"the format {column.date_format}"])
            )
            cause = f"{quoted(value)} in column '{column.name}' does not fit {wanted} exactly."
            choices = [({"null_values": marks}, "it means NULL")] if (marks := _as_null(reader, value)) else []
            fix = "Correct the value, or change the column's type or format."
            raise reader.refusal(cause, cells.locate(column.name, value), *choices, fix=fix)


def require_one_reading(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    ambiguous = [column for column in columns if column.conflict is not None]
    if not ambiguous:
        return
    column = ambiguous[0]
    value = column.conflict or ""
    subject, place = f"{quoted(value)} in column '{column.name}'", cells.locate(column.name, value)
    plain = [reading for reading in column.candidates if reading.setting]
    if len(plain) == 1:
        raise reader.refusal(
            f"The year of {subject} could be in the 1900s or in the 2000s.",
            place,
            (
                {"column_types": {**reader.options.column_types, column.name: "text"}},
                "keep it as text, for a model to work out",
            ),
            (_setting(reader, ambiguous, columns, plain[0]), "00 to 68 are 20xx, and 69 to 99 are 19xx"),
        )
    is_number = column.candidates[0].convention in _NUMBER_MEANINGS
    conventions = " or ".join(reading.convention.replace(" ", "-") for reading in plain)
    cause = (
        f"{subject} could be a fraction or have a thousands mark" if is_number else f"{subject} could be {conventions}"
    )
    choices = [
        (_setting(reader, ambiguous, columns, reading), _NUMBER_MEANINGS.get(reading.convention, reading.convention))
        for reading in plain
    ]
    raise reader.refusal(f"{cause}, and no other value there settles it.", place, *choices)


def _setting(
    reader: Reader, ambiguous: Sequence[TypeGuess], columns: Sequence[TypeGuess], chosen: TypePattern
) -> dict[str, object]:
    """The setting that picks this convention, for every column that is in doubt about it."""
    assert chosen.setting
    key, value = chosen.setting
    if key != "date_format":
        return {key: value}
    formats = {column.name: column.date_format for column in columns if column.date_format}
    formats |= {
        c.name: r.setting[1] for c in ambiguous for r in c.candidates if r.convention == chosen.convention and r.setting
    }
    others = [r for c in columns if c.name not in formats for r in c.candidates if r.setting and r.setting[0] == key]
    return {key: value if set(formats.values()) == {value} and not others else formats}


def describe(reader: Reader, cells: Cells, columns: Sequence[TypeGuess]) -> None:
    by_note: dict[str, list[str]] = {}
    nulled = {}
    for column in columns:
        reading = column.candidates[0] if column.candidates else None
        is_typed = reading is not None and (reading is not EMPTY or column.must_fit)
        if number := column.null_values + (column.missing_marks if is_typed else 0):
            nulled[column.name] = number
        if reading and reading.note:
            by_note.setdefault(reading.note, []).append(column.name)
        elif not reading and not column.declared and column.field.form != "typed":
            _explain_text(reader, cells, column)
    for note, names in by_note.items():
        reader.note(f"{_some(names)}: {note}")
    if nulled:
        each = _some([f"{number:,} in {name}" for name, number in nulled.items()])
        reader.note(f"read {counted(sum(nulled.values()), 'missing-value mark')} as NULL: {each}")


def _as_null(reader: Reader, value: str) -> list[str]:
    """The `null_values` that take in this value, if it could be such a mark: a word, an Excel error or a zero date."""
    is_mark = value.startswith(("#", "0000-00-00")) or not any(map(str.isdigit, value))
    return [*reader.options.null_values, value] if is_mark else []


def _explain_text(reader: Reader, cells: Cells, column: TypeGuess) -> None:
    value, is_mostly_typed = (column.rare_comma, True) if column.rare_comma else _odd_value(column)
    if value is None or not is_mostly_typed:
        return
    place = cells.locate(column.name, value)
    where = f"line {place.line} of {place.file}" if place.line else place.file
    hint = ""
    if column.rare_comma:
        hint = f"; if that is a fraction, set {as_yaml('decimal', ',')}"
    elif marks := _as_null(reader, value):
        hint = f"; if that means NULL, set {as_yaml('null_values', marks)}"
    reader.note(f"{column.name} is text, because of {quoted(value)} on {where}{hint}")


def _odd_value(column: TypeGuess) -> tuple[str | None, bool]:
    """A value that spoils the reading which most of the others have, and whether most do have one."""
    texts = list(column.texts)
    # Most rows can be typed though most distinct values are not, as among zeros and ones.
    rows = [text for text in column.field.sample if text in column.texts]
    fitting, is_mostly_typed = _fitting(column, texts)
    if not is_mostly_typed and len(rows) > len(texts):
        is_mostly_typed = _fitting(column, rows)[1]
    if not is_mostly_typed and not column.must_fit:
        return None, False
    # The first value that no reading can take together with a usual one and those before it.
    shapes = Counter(map(shape_of, fitting))
    kept = sorted(fitting, key=lambda text: -shapes[shape_of(text)])[:1]
    for text in texts:
        found = [reading for reading in column.patterns_for([*kept, text]) if reading.matches(text)]
        if not found:
            return text, is_mostly_typed
        if found != column.patterns_for(kept or [text]) or not kept:
            kept.append(text)
    return next(reversed(column.counterexamples.values()), None), is_mostly_typed


def _fitting(column: TypeGuess, texts: Sequence[str]) -> tuple[list[str], bool]:
    """Of some of the texts, those that have a reading, and whether that is most of them."""
    tried = texts[:: max(len(texts) // _TRIED_EXAMPLES, 1)]
    typed = {text for text in set(tried) if any(reading.matches(text) for reading in column.patterns_for([text]))}
    fitting = [text for text in tried if text in typed]
    return fitting, bool(fitting) and 2 * len(fitting) >= len(tried)


def _some(items: Sequence[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
