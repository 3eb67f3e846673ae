"""Settles each column's type. A guess comes from a sample, and every value that breaks a guess joins the sample."""

import re
from collections.abc import Collection, Sequence

from etl_sql.connectors.files.base import PADDING, UNTIDY, Field, Reader
from etl_sql.connectors.files.csv.row_heuristics import MISSING
from etl_sql.connectors.files.types import patterns
from etl_sql.connectors.files.types.patterns import TypePattern
from etl_sql.core.columns import fold
from etl_sql.core.nodes import FileOptions
from etl_sql.core.type_names import is_numeric
from etl_sql.sql.quoting import literal, literals

MISFIT = "a value does not fit"
# The guess for a column in which nothing has been seen yet.
EMPTY = TypePattern("VARCHAR", "a^", "NULL")


class TypeGuess:
    def __init__(self, field: Field, index: int, options: FileOptions, declared: str | None) -> None:
        self.field, self.name, self.declared, self._options = field, field.name, declared, options
        self.text = f"t{index}"
        self.texts: dict[str, None] = {}  # distinct, in the order seen
        self.counterexamples: dict[TypePattern, str] = {}  # a value that each ruled-out reading would change
        self.candidates: list[TypePattern] = []  # the best reading of each convention; none for text
        self.conflict: str | None = None  # a value on which the candidates differ
        self.rare_comma: str | None = None
        self.is_surveyed = False
        formats = options.date_format
        self._own_format = (
            next((f for n, f in formats.items() if fold(n) == fold(self.name)), None)
            if isinstance(formats, dict)
            else None
        )
        self._shared_format = formats if isinstance(formats, str) else None
        self._marks = MISSING if field.form == "cell" or declared else frozenset()
        self._trims = options.trim and field.form == "cell"
        sample = [text.strip(PADDING) for text in field.sample] if self._trims else list(field.sample)
        self.is_padded = sample != field.sample
        # Counted in the sample, until a survey counts them in all the rows.
        self.null_values = sum(text in options.null_values for text in sample)
        self.missing_marks = sum(text.lower() in self._marks and text not in options.null_values for text in sample)
        self.see(sample)

    @property
    def is_as_given(self) -> bool:
        return self.field.form == "typed" and not self.declared and not self._own_format

    @property
    def date_format(self) -> str | None:
        """The file's format applies to the columns that are mostly spelled so."""
        if self._own_format or not self._shared_format or (self.declared and not patterns.is_date_type(self.declared)):
            return self._own_format
        pattern = re.compile(f"(?:{patterns.pattern_of(self._shared_format)})(?:[ ,T].*)?")
        return (
            self._shared_format
            if 2 * sum(1 for text in self.texts if pattern.fullmatch(text)) > len(self.texts)
            else None
        )

    @property
    def must_fit(self) -> bool:
        return self.declared not in (None, "VARCHAR") or self.date_format is not None

    def see(self, texts: Sequence[str]) -> None:
        for text in texts:
            if text and text.lower() not in self._marks and text not in self._options.null_values:
                self.texts[text] = None

    def patterns_for(self, texts: Sequence[str]) -> list[TypePattern]:
        declared, spelling = self.declared, self.date_format
        if spelling or (declared and patterns.is_date_type(declared)):
            found = list(patterns.dates(texts))
            if spelling:
                # A format that names the order of the date covers any times of day after it.
                found = [
                    r for r in found if r.setting and spelling.startswith(re.split("[ ,T]+%[HI]", r.setting[1])[0])
                ]
                found = found[:1] or [patterns.by_formats([spelling])]
                found = [found[0]._replace(note="")]
            elif not found and all(map(patterns.by_formats(["%Y%m%d"]).matches, texts)):
                found = [patterns.by_formats(["%Y%m%d"])]
            return list(filter(None, (patterns.converted(reading, declared or reading.type) for reading in found)))
        marks = "." if self.field.form in ("number", "typed") else ".,"
        if declared:
            return list(patterns.numbers(texts, declared, marks)) if is_numeric(declared) else [patterns.cast(declared)]
        if self.field.form == "number":
            return [
                *patterns.numbers(texts, marks=marks),
                *[patterns.BOOLEAN] * all(map(patterns.BOOLEAN.matches, texts)),
            ]
        return patterns.inferred(texts) if self.field.form == "cell" else list(patterns.iso_dates(texts))

    def possible(self) -> list[TypePattern]:
        """The best reading of each convention that nothing has ruled out."""
        if self.is_as_given or self.declared == "VARCHAR":
            return []
        if not self.texts:
            return [EMPTY]
        best: dict[str, TypePattern] = {}
        for reading in self.patterns_for(list(self.texts)):
            if reading not in self.counterexamples:
                best.setdefault(reading.convention, reading)
        return list(best.values())

    @property
    def needs_survey(self) -> bool:
        """Whether loading alone cannot check the guess, or cannot count what it must."""
        has_nulls = bool(self._options.null_values or (self.missing_marks and self.candidates))
        return not self.is_as_given and (len(self.candidates) > 1 or (has_nulls and not self.field.is_whole))

    def trimmed_sql(self, optimistic: bool) -> str:
        """If `optimistic`, a typed column is taken to have no padding. Any that it has will break the guess."""
        field = self.field
        if self.is_as_given:
            return field.sql
        raw = f"{field.sql}::VARCHAR" if field.form == "typed" else field.sql
        is_checked = field.is_whole or (optimistic and self.candidates not in ([], [EMPTY]))
        if not self._trims or (is_checked and not self.is_padded):
            return f"nullif({raw}, '')" if field.empty_is_null and not is_checked else raw
        # trim() is slow, so it is kept for the cells that could need it.
        ends = [f"prefix({raw}, '\u00a0')", *(f"suffix({raw}, '{space}')" for space in PADDING)]
        trimmed = f"nullif(trim({raw}, {literal(PADDING)}), '')"
        if field.is_untidied:
            trimmed = f"""if(regexp_matches({raw}, '^[ \t]+"'), {UNTIDY}, {trimmed})"""
        keep_empty = "" if field.empty_is_null else f"WHEN {raw} = '' THEN ''"
        return f"CASE {keep_empty} WHEN {raw} < '!' OR {' OR '.join(ends)} THEN {trimmed} ELSE {raw} END"

    def text_sql(self, optimistic: bool) -> str:
        trimmed = self.trimmed_sql(optimistic)
        if self.is_as_given or not self._options.null_values:
            return trimmed
        return f"CASE WHEN {trimmed} NOT IN ({literals(self._options.null_values)}) THEN {trimmed} END"

    def is_mark_sql(self) -> str:
        text = self.text
        return (
            f"(strlen({text}) < 5 AND lower({text}) IN ({literals(sorted(self._marks))}))" if self._marks else "false"
        )

    def value_sql(self) -> str:
        """The value, or an error if this text breaks the guess."""
        if not self.candidates:
            return self.text
        reading, text = self.candidates[0], self.text
        kept = text if reading is EMPTY and not self.must_fit else f"NULL::{self.declared or 'TIMESTAMP'}"
        marks = f"WHEN {self.is_mark_sql()} THEN {kept if reading is EMPTY else 'NULL'}" * bool(self.missing_marks)
        misfit = f"WHEN {text} <> '' THEN error({literal(MISFIT)})"
        if reading is EMPTY:
            return f"CASE {marks} {misfit} ELSE {kept} END"
        is_known = self.field.is_whole and all(map(reading.matches, self.texts))
        return f"CASE {marks} {reading.when(text, is_known)} {misfit * (not is_known or bool(reading.exact))} END"


def choose_candidates(columns: Sequence[TypeGuess], options: FileOptions, delimiters: Collection[str]) -> None:
    possible = [column.possible() for column in columns]
    proven = {
        found[0].convention
        for column, found in zip(columns, possible, strict=True)
        if len(found) == 1 and _has_mark(column)
    }
    # 1.234 is a fraction, unless the file's other numbers or its semicolons suggest a decimal comma.
    doubts_points = "," in proven or (";" in delimiters and "." not in proven)
    stated = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    for column, found in zip(columns, possible, strict=True):
        if [reading.convention for reading in found] == [".", ","]:
            has_comma = any("," in text for text in column.texts)
            wanted = stated or (None if has_comma or doubts_points else ".")
            likeliest_first = found[::-1] if doubts_points else found
            found = [reading for reading in likeliest_first if wanted in (None, reading.convention)]
        elif found and found[0].convention == "," and "," in delimiters and not stated and not column.declared:
            # Among whole numbers in a comma-separated file, a rare "2,2" is as likely a list as a fraction.
            filled = [text for text in column.field.sample if text]
            if 10 * sum("," in text for text in filled) < len(filled):
                column.rare_comma = next((text for text in column.texts if "," in text), None)
                found = [] if column.rare_comma else found
        if found != column.candidates:
            column.candidates, column.conflict, column.is_surveyed = found, None, False


def _has_mark(column: TypeGuess) -> bool:
    return any("." in text or "," in text for text in column.texts)


def staged(columns: Sequence[TypeGuess], source: str, optimistic: bool) -> str:
    """A relation with each column's text, trimmed and with `null_values` taken out."""
    return (
        f"(SELECT {', '.join(f'{column.text_sql(optimistic)} AS {column.text}' for column in columns)} FROM {source})"
    )


def survey(reader: Reader, columns: Sequence[TypeGuess], source: str) -> None:
    """Checks the candidates against every value, in one scan."""
    texts, values, odds, questions = [], ["*"], ["*"], []
    for column in columns:
        text, names = column.text, [f"{column.text}_{at}" for at in range(len(column.candidates))]
        is_null_value = f"{column.trimmed_sql(False)} IN ({literals(reader.options.null_values)})"
        texts += [
            f"{column.text_sql(False)} AS {text}",
            f"{is_null_value if reader.options.null_values else 'false'} AS {text}_null",
        ]
        values.append(f"{column.is_mark_sql()} AS {text}_mark")
        differ = " OR ".join(f"{names[0]} <> {name}" for name in names[1:])
        questions += [
            f"count_if({text}_mark)",
            f"count_if({text}_null)",
            f"min(if({differ}, {text}, NULL))" if differ else "NULL",
        ]
        for reading, name in zip(column.candidates, names, strict=True):
            values.append(f"try(CASE {reading.when(text)} END) AS {name}")
            odds.append(f"if({name} IS NULL AND {text} <> '' AND NOT {text}_mark, {text}, NULL) AS {name}_odd")
            # The longest is the likeliest to widen a number's type in one go.
            questions += [f"any_value({name}_odd)", f"arg_max({name}_odd, strlen({name}_odd))"]
    for layer in (texts, values, odds, questions):
        source = f"(SELECT {', '.join(layer)} FROM {source})"
    answers = iter(reader.execute(f"FROM {source}")[0])
    for column in columns:
        column.missing_marks, column.null_values, column.conflict = (
            next(answers) or 0,
            next(answers) or 0,
            next(answers),
        )
        column.is_surveyed = True
        for reading in column.candidates:
            if odd_texts := [text for text in (next(answers), next(answers)) if text is not None]:
                column.counterexamples[reading] = odd_texts[0]
                column.see(odd_texts)
