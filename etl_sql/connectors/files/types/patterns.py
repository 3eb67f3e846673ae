"""The ways in which a column of text can be a column of values. Each pattern means the same to Python and to DuckDB."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from etl_sql.core.type_names import scale_of
from etl_sql.sql.quoting import literal, literals

CELL = "\ue003"  # stands for the text in a reading's SQL


class TypePattern(NamedTuple):
    type: str
    pattern: str  # of the texts that it can be tried on
    value: str  # SQL, which may fail
    convention: str = ""  # readings of different conventions can give different values for the same text
    note: str = ""
    setting: tuple[str, str] | None = None  # what picks this convention in project.yml
    exact: str = ""  # SQL that is true where the value loses nothing
    quick: str = ""  # SQL that does the work of the pattern in less time

    def when(self, cell: str, is_known_to_match: bool = False) -> str:
        """A branch of a CASE."""
        matches = (
            f"{CELL} <> ''"
            if is_known_to_match
            else self.quick or f"regexp_full_match({CELL}, {literal(self.pattern)})"
        )
        condition = f"CASE WHEN {matches} THEN {self.exact} END" if self.exact else matches
        return f"WHEN {condition} THEN {self.value}".replace(CELL, cell)

    def matches(self, text: str) -> bool:
        return _compiled(self.pattern).fullmatch(text) is not None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def _all_match(pattern: str, texts: Collection[str]) -> bool:
    return all(map(_compiled(pattern).fullmatch, texts))


def _any_match(pattern: str, texts: Collection[str]) -> bool:
    return any(map(_compiled(pattern).fullmatch, texts))


# Numbers

# The marks between thousands that go with each decimal mark.
_THOUSANDS = {".": ("", ",", "'", "’", " ", "\u00a0", "\u202f"), ",": ("", ".", " ", "\u00a0", "\u202f")}
_NOT_A_NUMBER = "(?i:nan|[-+]?inf(?:inity)?)"
# Grouped like thousands, but more likely an address or a telephone number.
_GROUPED_CODE = r"\d{3}(?:[. ]\d{3}){2,3}|\d{1,3}(?:\.[12]\d\d){3}"
_SURE_DIGITS = {"DOUBLE": 15, "FLOAT": 6}  # how many any such number can have


def numbers(texts: Collection[str], declared: str | None = None, marks: str = ".,") -> Iterator[TypePattern]:
    """Narrowest first. Only what these texts use is allowed for, which keeps the SQL quick."""
    if not declared and (_all_match(_GROUPED_CODE, texts) or _all_match(_NOT_A_NUMBER, texts)):
        return
    joined = "\n".join(texts)
    for decimal in marks if "." in joined or "," in joined else marks[0]:
        for thousands in (mark for mark in _THOUSANDS[decimal] if mark in joined):
            whole, fraction, number = _number_patterns(decimal, thousands, bool(declared))
            if not _all_match(f"{number}|{_NOT_A_NUMBER}", texts):
                continue
            text = CELL
            for old, new in ((thousands, ""), (decimal.strip("."), "."), ("−" * ("−" in joined), "-")):
                text = f"replace({text}, {literal(old)}, {literal(new)})" if old else text
            is_plain = _all_match(fraction, texts)
            pattern = fraction if is_plain else f"{number}|{_NOT_A_NUMBER}"
            if is_whole := _all_match(whole, texts):
                pattern = whole
            if declared:
                types = [declared]
            elif is_whole:
                types = ["BIGINT", "DECIMAL(38,0)"]
            else:
                types = ["DOUBLE", f"DECIMAL(38,{min(max(_scale(each, decimal) for each in texts), 38)})"]
            if "−" not in joined:
                pattern = pattern.replace("−", "")
            used = [f"{decimal!r} as the decimal mark"] * (decimal == "," and "," in joined)
            note = " and ".join(used + [f"{thousands!r} between thousands"] * bool(thousands))
            for type_name in types:
                reading = TypePattern(
                    type_name,
                    pattern,
                    f"{text}::{type_name}",
                    decimal,
                    note and f"read with {note}",
                    ("decimal", decimal),
                )
                if type_name == "BIGINT" and is_whole and text == CELL and not declared and "-0" not in texts:
                    reading = reading._replace(quick=f"try_cast({CELL} AS BIGINT)::VARCHAR = {CELL}")
                is_short = is_plain and max(map(len, texts)) <= _SURE_DIGITS.get(type_name, 0)
                yield reading._replace(exact=_exactness(text, type_name, is_whole, is_plain, is_short, bool(declared)))
            break


@cache
def _number_patterns(decimal: str, thousands: str, declared: bool) -> tuple[str, str, str]:
    """Of whole numbers, of those or fractions, and of those with or without an exponent."""
    point, gap = re.escape(decimal), f"[{thousands}]"
    # A leading zero or plus marks a code, unless the user has said that it is a number.
    sign, digits = ("[-+−]?", r"\d+") if declared else ("[-−]?", r"0|[1-9]\d*")
    if thousands:
        digits += rf"|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+" + r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (thousands == ",")
    fraction = rf"{sign}(?:(?:{digits})(?:{point}\d+)?|{point}\d+)"
    # 12E3 is more often a code than a number.
    mantissa = rf"{sign}(?:\d|(?:{digits})?{point}\d+|\d+{point})"
    exponent = rf"{fraction}[eE][-+]\d{{1,3}}|{mantissa}[eE]\d{{1,3}}|{sign}[1-9]\d*e\d\d?"
    return f"{sign}(?:{digits})", fraction, f"{fraction}|{exponent}"


def _scale(text: str, decimal: str) -> int:
    mantissa, _, exponent = text.lower().partition("e")
    return max(len(mantissa.partition(decimal)[2]) - int(exponent or 0), 0)


def digits_of(number: str) -> str:
    """SQL for the significant digits in a number's text."""
    return f"trim(regexp_replace({number}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _exactness(text: str, type_name: str, is_whole: bool, is_plain: bool, is_short: bool, declared: bool) -> str:
    if type_name in _SURE_DIGITS:
        value, short = f"{text}::{type_name}", f"strlen({CELL}) <= {_SURE_DIGITS[type_name]}"
        if is_short:
            return short
        spellings = [f"{value}::VARCHAR"]
        if declared:  # Some programs print more digits than the double needs, and those are not lost.
            spellings.append(
                f"printf('%.' || least(greatest(strlen({digits_of(text)}) - 1, 0), 60) || 'e', {value}::DOUBLE)"
            )
        return f"{short} OR " * is_plain + f"{digits_of(text)} IN ({', '.join(map(digits_of, spellings))})"
    if is_whole:
        return ""
    scale = scale_of(type_name)
    places = f"strlen(regexp_extract({text}, '[.]([0-9]*[1-9])', 1))"
    if not is_plain:
        places += f" - coalesce(try_cast(regexp_extract({text}, '[eE](.*)', 1) AS INTEGER), 0)"
    return f"{places} <= {scale}"


# Dates and times

_PARTS = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": "(?:0?[1-9]|1[0-2])",
    "%d": r"(?:0?[1-9]|[12]\d|3[01])",
    "%b": "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
    "%B": "(?i:january|february|march|april|may|june|july|august|september|october|november|december)",
    "%a": "(?i:mon|tue|wed|thu|fri|sat|sun)",
    "%A": "(?i:(?:mon|tues|wednes|thurs|fri|satur|sun)day)",
    "%H": r"(?:[01]?\d|2[0-3])",
    "%I": "(?:0?[1-9]|1[0-2])",
    "%M": r"[0-5]\d",
    "%S": r"[0-5]\d",
    "%f": r"\d{1,6}",
    "%p": "(?i:[ap]m)",
    "%%": "%",
}
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "day first", "month first", "year first"
_DATE_FORMATS = [
    *((f"%Y{s}%m{s}%d", _YEAR_FIRST) for s in "-/."),
    *((f"%d{s}%m{s}{year}", _DAY_FIRST) for year in ("%Y", "%y") for s in ("/", ".", "-", ". ")),
    *((f"%m{s}%d{s}{year}", _MONTH_FIRST) for year in ("%Y", "%y") for s in "/.-"),
    *((f"%y{s}%m{s}%d", _YEAR_FIRST) for s in "-/"),
    *((f"%d{s}%b{s}{year}", _DAY_FIRST) for year in ("%Y", "%y") for s in (" ", "-", "/", "")),
    *((spelling, _DAY_FIRST) for spelling in ("%d %b, %Y", "%d. %b %Y")),
    *((spelling, _MONTH_FIRST) for spelling in ("%b %d, %Y", "%b %d %Y", "%b-%d-%Y", "%b. %d, %Y")),
    *((f"{weekday}, %d %b %Y", _DAY_FIRST) for weekday in ("%A", "%a")),
    *((f"{weekday}, %b %d, %Y", _MONTH_FIRST) for weekday in ("%A", "%a")),
    *((spelling, _YEAR_FIRST) for spelling in ("%Y-%b-%d", "%Y. %m. %d.", "%Y.%m.%d.")),
]
_CLOCKS = [
    *("%H:%M", "%H:%M:%S", "%H:%M:%S.%f"),
    *(f"{clock}{gap}%p" for gap in (" ", "", "\u202f") for clock in ("%I:%M", "%I:%M:%S")),
]
# Rules out most columns before each format is tried.
_LIKE_A_DATE = (
    rf"(?:\d+(?:[-/.]|\. )\d+(?:[-/.]|\. )|(?:\w+, )?[\d. /-]{{0,5}}{_PARTS['%b']}[A-Za-z]{{0,6}}[-/. ]*)\d\d?.{{0,32}}"
)
_TIMES_OF_DAY = ["", *(f"{gap}{clock}" for gap in (" ", ", ", "T") for clock in _CLOCKS)]
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_CLOCK = r"[T ](?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{{1,{}}}0*)?)?".format
_ISO_FORMS = [
    ("DATE", _ISO_DATE),
    ("TIMESTAMP", f"{_ISO_DATE}(?:{_ISO_CLOCK(6)})?"),
    ("TIMESTAMP_NS", f"{_ISO_DATE}(?:{_ISO_CLOCK(9)})?"),
    ("TIMESTAMP WITH TIME ZONE", rf"{_ISO_DATE}{_ISO_CLOCK(6)}(?:Z| UTC| ?[-+][01]\d(?::?[0-5]\d)?)"),
]
# Two-digit years up to 68 are taken as 20xx. From this one on, that is as likely to be wrong as right.
_FIRST_DOUBTFUL_YEAR = 2035


def iso_dates(texts: Collection[str]) -> Iterator[TypePattern]:
    for type_name, pattern in _ISO_FORMS:
        if _all_match(pattern, texts):
            text = f"regexp_replace({CELL}, ' ([-+])', '\\1')" if "ZONE" in type_name else CELL
            yield TypePattern(type_name, pattern, f"{text}::{type_name}", _YEAR_FIRST)
            return


def dates(texts: Collection[str]) -> Iterator[TypePattern]:
    if iso := list(iso_dates(texts)):
        yield from iso
        return
    if not _all_match(_LIKE_A_DATE, texts):
        return
    for day, convention in _DATE_FORMATS:
        if not _all_match(f"(?:{pattern_of(day)}|{pattern_of(day.replace('%b', '%B'))})(?:[ ,T].*)?", texts):
            continue
        spellings = dict.fromkeys(month + time for month in (day, day.replace("%b", "%B")) for time in _TIMES_OF_DAY)
        used = [spelling for spelling in spellings if _any_match(pattern_of(spelling), texts)]
        reading = by_formats(used, convention)._replace(setting=("date_format", used[0] if len(used) == 1 else day))
        if _all_match(reading.pattern, texts):
            if "%y" not in day:
                yield reading
                continue
            yield reading._replace(note=f"{reading.note}, in the years 1969 to {_FIRST_DOUBTFUL_YEAR - 1}")
            earlier = f"year({reading.value}) >= {_FIRST_DOUBTFUL_YEAR}"
            value = f"{reading.value} - to_years(CASE WHEN {earlier} THEN 100 ELSE 0 END)"
            yield reading._replace(value=value, convention=f"{convention}, a century earlier", setting=None)


def by_formats(formats: list[str], convention: str = "") -> TypePattern:
    """By strptime formats, of which each text may use any."""
    together = "".join(formats)
    type_name = (
        "TIMESTAMP WITH TIME ZONE"
        if re.search("%[zZ]", together)
        else "TIMESTAMP"
        if re.search("%-?[HIcX]", together)
        else "DATE"
    )
    value = f"strptime({CELL}, [{literals(formats)}])::{type_name}"
    return TypePattern(
        type_name, "|".join(map(pattern_of, formats)), value, convention, f"read as {' or '.join(formats)}"
    )


@cache
def pattern_of(spelling: str) -> str:
    # Without its zeros, 1.2.10 is a version number. With no separators, 2024111 could be two different days.
    is_padded = "%d.%m.%y" in spelling or "%m.%d.%y" in spelling or re.search("%[md]%[mdYy]|%[Yy]%[md]", spelling)
    parts: Mapping[str, str] = _PARTS | (
        {"%m": "(?:0[1-9]|1[0-2])", "%d": r"(?:0[1-9]|[12]\d|3[01])"} if is_padded else {}
    )
    escaped = re.sub(r"[][.(){}+*?|$^\\]", r"\\\g<0>", spelling).replace(" ", " +")
    return re.sub("%-?(.)", lambda match: parts.get(f"%{match[1]}", ".+?"), escaped)


# The rest

BOOLEAN = TypePattern("BOOLEAN", "(?i:true|false)", f"{CELL}::BOOLEAN")
_TIME = TypePattern("TIME", r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?", f"{CELL}::TIME")


def inferred(texts: Collection[str]) -> list[TypePattern]:
    return [
        *numbers(texts),
        *dates(texts),
        *(reading for reading in (BOOLEAN, _TIME) if _all_match(reading.pattern, texts)),
    ]


def is_date_type(type_name: str) -> bool:
    return re.fullmatch(r"DATE|TIMESTAMP[\w ]*", type_name) is not None


def converted(reading: TypePattern, type_name: str) -> TypePattern | None:
    """A date's reading as another type of date, for the values that lose nothing by it."""
    if "ZONE" in reading.type and "ZONE" not in type_name:
        return None
    value = f"({reading.value})::{type_name}"
    exact = "" if reading.type in ("DATE", type_name) else f"{value}::{reading.type} = {reading.value}"
    return reading._replace(type=type_name, value=value, exact=exact)


def cast(type_name: str) -> TypePattern:
    """For a declared type that has no spellings of its own here."""
    pattern = r"[^.]*(?:\.\d{1,6}0*(?:\D.*)?)?" if type_name.startswith("TIME") else "(?s:.*)"
    return TypePattern(type_name, pattern, f"{CELL}::{type_name}")
