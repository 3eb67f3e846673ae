"""Checks guesses against every value of the files."""

from collections.abc import Sequence

from etl_sql.connectors.files.base import Reader
from etl_sql.connectors.files.types.guesses import TypeGuess, staged
from etl_sql.connectors.files.types.patterns import NEGATIVE
from etl_sql.sql.quoting import literal, literals

_MOST_SHAPES = 500
_LONGEST_SIGNED_AMOUNT = 8  # Longer whole numbers after a plus are phone numbers.


def survey(reader: Reader, columns: Sequence[TypeGuess], source: str) -> None:
    """Finds what breaks each candidate and where they differ, and counts the marks for NULL, in one scan."""
    null_values = literals(reader.options.null_values)
    texts = []
    values = ["*"]
    odds = ["*"]
    questions = []
    for column in columns:
        text = column.text
        names = [f"{text}_{at}" for at in range(len(column.candidates))]
        is_null_value = f"{column.trimmed_sql(False)} IN ({null_values})" if null_values else "false"
        texts += [f"{column.text_sql(False)} AS {text}", f"{is_null_value} AS {text}_null"]
        values.append(f"{column.is_mark_sql()} AS {text}_mark")
        differ = " OR ".join(f"{names[0]} <> {name}" for name in names[1:])
        conflict = f"min(if({differ}, {text}, NULL))" if differ else "NULL"
        questions += [f"count_if({text}_mark)", f"count_if({text}_null)", conflict]
        for pattern, name in zip(column.candidates, names, strict=True):
            values.append(f"{column.tried_sql(pattern)} AS {name}")
            odds.append(f"if({name} IS NULL AND {text} <> '' AND NOT {text}_mark, {text}, NULL) AS {name}_odd")
            # The longest is the likeliest to widen a number's type in one go.
            questions += [f"any_value({name}_odd)", f"arg_max({name}_odd, strlen({name}_odd))"]
    layered = source
    for layer in (texts, values, odds, questions):
        layered = f"(SELECT {', '.join(layer)} FROM {layered})"
    answers = iter(reader.execute(f"FROM {layered}")[0])
    for column in columns:
        column.missing_marks = next(answers) or 0
        column.null_values = next(answers) or 0
        column.conflict = next(answers)
        column.is_surveyed = True
        for pattern in column.candidates:
            odd_texts = [text for text in (next(answers), next(answers)) if text is not None]
            if odd_texts and column.sets_misfits_aside:
                column.see(_of_each_shape(reader, column, column.is_misfit_sql(pattern), source))
            elif odd_texts:
                column.counterexamples[pattern] = odd_texts[0]
                column.see(odd_texts)


def _of_each_shape(reader: Reader, column: TypeGuess, condition: str, source: str) -> list[str]:
    """Returns examples of some texts, so that those which a wider pattern would take are not rejected with the rest."""
    shape = f"regexp_replace(regexp_replace({column.text}, '[0-9]', '9', 'g'), '\\pL+', 'a', 'g')"
    select = f"SELECT min({column.text}), max({column.text}) FROM {staged([column], source, False)} WHERE {condition}"
    found = reader.execute(f"{select} GROUP BY {shape} ORDER BY count(*) DESC, 1 LIMIT {_MOST_SHAPES}")
    return [text for pair in found for text in pair]


def find_negatives(reader: Reader, columns: Sequence[TypeGuess], source: str) -> bool:
    """Looks for a minus in the columns that are text only because of a plus. Returns whether it found any."""
    signed = [column for column in columns if _lacks_only_a_minus(column)]
    if not signed:
        return False
    firsts = (f"min({column.text}) FILTER (regexp_full_match({column.text}, {literal(NEGATIVE)}))" for column in signed)
    found = reader.execute(f"SELECT {', '.join(firsts)} FROM {staged(signed, source, False)}")[0]
    for column, negative in zip(signed, found, strict=True):
        column.see([negative or ""])
    return any(found)


def _lacks_only_a_minus(column: TypeGuess) -> bool:
    if column.candidates or column.declared or column.field.form != "cell" or column.field.is_whole:
        return False
    if not any(text.startswith("+") and len(text) <= _LONGEST_SIGNED_AMOUNT for text in column.texts):
        return False
    return not column.patterns_for(list(column.texts)) and bool(column.patterns_for([*column.texts, "-1"]))
