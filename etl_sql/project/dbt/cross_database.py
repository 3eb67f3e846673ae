"""dbt's cross-database macros, such as `dbt.dateadd`, as functions that return SQL.

The SQL gives the values and types that dbt's does on the same engine, oddities included, so the engines do not always
agree with each other. Parameters have dbt's names, because callers pass them by keyword.
"""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cache

from etl_sql.core.errors import EtlError

# Macros that take no arguments, and give the same text on every engine.
_CONSTANTS = {
    "type_bigint": "bigint",
    "type_boolean": "boolean",
    "type_float": "float",
    "type_int": "integer",
    "type_numeric": "numeric(28,6)",
    "type_string": "TEXT",
    "type_timestamp": "timestamp",
    # A caller may strip the space on either side of these, with {{- and -}}.
    "except": " except ",
    "intersect": " intersect ",
    "current_timestamp": "now()",
    "current_timestamp_backcompat": "cast(now() as timestamp)",
    "current_timestamp_in_utc_backcompat": "timezone('utc', now())",
    "snapshot_get_time": "cast(now() as timestamp)",
}
_PARTS_IN_A_YEAR = {"quarter": 4, "month": 12}
_SECONDS_IN = {"hour": "3600", "minute": "60", "second": "1", "millisecond": "0.001", "microsecond": "0.000001"}
_MOST_POWERS_OF_TWO = 99


@cache
def macros_for(engine: str) -> Mapping[str, Callable[..., object]]:
    """Returns the macros by name, for `duckdb` or `postgres`. A macro is the same object each time."""
    macros = _Postgres() if engine == "postgres" else _DuckDB()
    methods = {name: getattr(macros, name) for name in vars(_Macros) if not name.startswith("_")}
    return methods | {name: _constant(text) for name, text in _CONSTANTS.items()}


def null_safe_equals(expr1: object, expr2: object) -> str:
    """Returns what `equals` gives in a project with the flag `enable_truthy_nulls_equals_macro`."""
    return f"(({expr1}) is not distinct from ({expr2}))"


def _constant(text: str) -> Callable[[], str]:
    return lambda: text


class _Macros(ABC):
    """Each public method is a macro."""

    # Arrays

    def array_append(self, array: object, new_element: object) -> str:
        return f"array_append({array}, {new_element})"

    def array_concat(self, array_1: object, array_2: object) -> str:
        return f"array_cat({array_1}, {array_2})"

    def array_construct(self, inputs: object = (), data_type: object = "integer") -> str:
        elements = _texts("array_construct", "inputs", inputs)
        return f"array[{', '.join(elements)}]" if elements else f"array[]::{data_type}[]"

    # Text

    def concat(self, fields: object) -> str:
        return " || ".join(_texts("concat", "fields", fields))

    def hash(self, field: object) -> str:
        return f"md5({self.cast(field, _CONSTANTS['type_string'])})"

    def length(self, expression: object) -> str:
        return f"length({expression})"

    def position(self, substring_text: object, string_text: object) -> str:
        return f"position({substring_text} in {string_text})"

    def replace(self, field: object, old_chars: object, new_chars: object) -> str:
        return f"replace({field}, {old_chars}, {new_chars})"

    def right(self, string_text: object, length_expression: object) -> str:
        return f"right({string_text}, {length_expression})"

    @abstractmethod
    def split_part(self, string_text: object, delimiter_text: object, part_number: object) -> str: ...

    def escape_single_quotes(self, expression: object) -> str:
        return str(expression).replace("'", "''")

    def string_literal(self, value: object) -> str:
        """Puts quotes around a value. Escaping those inside it is left to the caller."""
        return f"'{value}'"

    # Aggregates

    @abstractmethod
    def any_value(self, expression: object) -> str: ...

    def bool_or(self, expression: object) -> str:
        return f"bool_or({expression})"

    def listagg(
        self, measure: object, delimiter_text: object = "','", order_by_clause: object = None, limit_num: object = None
    ) -> str:
        order = f" {order_by_clause}" if order_by_clause else ""
        if limit_num:
            return self._joined(f"(array_agg({measure}{order}))[1:{limit_num}]", delimiter_text)
        return f"string_agg({measure}, {delimiter_text}{order})"

    @abstractmethod
    def _joined(self, array: str, delimiter: object) -> str:
        """Returns SQL for an array's elements as one text."""

    # Casts and comparisons

    def cast(self, field: object, type: object) -> str:
        return f"cast({field} as {type})"

    def cast_bool_to_text(self, field: object) -> str:
        return self.cast(field, _CONSTANTS["type_string"])

    @abstractmethod
    def safe_cast(self, field: object, type: object) -> str: ...

    def equals(self, expr1: object, expr2: object) -> str:
        return f"({expr1} = {expr2})"

    # Dates and times

    def date(self, year: object, month: object, day: object) -> str:
        return f"make_date({year}, {month}, {day})"

    @abstractmethod
    def dateadd(self, datepart: object, interval: object, from_date_or_timestamp: object) -> str: ...

    @abstractmethod
    def datediff(self, first_date: object, second_date: object, datepart: object) -> str:
        """Counts the boundaries between two moments. 31 December is a year before 1 January."""

    def date_trunc(self, datepart: object, date: object) -> str:
        return f"date_trunc('{datepart}', {date})"

    def last_day(self, date: object, datepart: object) -> str:
        next_start = self.dateadd(datepart, 1, self.date_trunc(datepart, date))
        return f"cast({next_start} - interval '1 day' as date)"

    def snapshot_string_as_time(self, timestamp: object) -> str:
        return self.cast(self.string_literal(timestamp), "timestamp")

    # Series

    @abstractmethod
    def generate_series(self, upper_bound: object) -> str:
        """Returns a query for the numbers from 1 to the bound, as `generated_number`."""

    def date_spine(self, datepart: object, start_date: object, end_date: object) -> str:
        """Returns a query with a row for each step from the start, as many as `datediff` counts up to the end."""
        count = self.cast(self.datediff(start_date, end_date, datepart), "bigint")
        moment = self.dateadd(datepart, "spine_step", start_date)
        column = f"date_{datepart}"
        steps = f"generate_series(0, {count} - 1) as spine_steps (spine_step)"
        return f"select * from (select {moment} as {column} from {steps}) as spine where {column} <= {end_date}\n"

    def get_powers_of_two(self, upper_bound: object) -> int:
        """Returns the least exponent, from 1 up, at which a power of two reaches the bound."""
        bound = _positive("get_powers_of_two", upper_bound)
        for exponent in range(1, _MOST_POWERS_OF_TWO + 1):
            if bound <= 2**exponent:
                return exponent
        raise EtlError(f"The `upper_bound` of get_powers_of_two is too large: {bound}.")


class _DuckDB(_Macros):
    def split_part(self, string_text: object, delimiter_text: object, part_number: object) -> str:
        # A part that is not there is NULL, where DuckDB's own split_part gives ''.
        return f"string_split({string_text}, {delimiter_text})[{part_number}]"

    def any_value(self, expression: object) -> str:
        return f"arbitrary({expression})"  # Unlike DuckDB's any_value, it may pick a NULL.

    def _joined(self, array: str, delimiter: object) -> str:
        return f"list_aggregate({array}, 'string_agg', {delimiter})"

    def safe_cast(self, field: object, type: object) -> str:
        return f"try_cast({field} as {type})"

    def dateadd(self, datepart: object, interval: object, from_date_or_timestamp: object) -> str:
        return f"({from_date_or_timestamp} + {_one(datepart)} * cast({interval} as bigint))"

    def datediff(self, first_date: object, second_date: object, datepart: object) -> str:
        first = self.cast(first_date, "timestamp")
        second = self.cast(second_date, "timestamp")
        if datepart == "week":
            return _weeks_between(first, second, divided_by="//")
        return f"date_diff('{datepart}', {first}, {second})"

    def generate_series(self, upper_bound: object) -> str:
        return f"select generated_number from generate_series(1, {upper_bound}) as series (generated_number)"


class _Postgres(_Macros):
    def split_part(self, string_text: object, delimiter_text: object, part_number: object) -> str:
        number = _number("split_part", "part_number", part_number)
        if number >= 0:
            return f"split_part({string_text}, {delimiter_text}, {number})"
        # From the end, dbt takes each character of a delimiter for a delimiter. PostgreSQL's own -1 would not.
        delimiters = f"length({string_text}) - length(replace({string_text}, {delimiter_text}, ''))"
        return f"split_part({string_text}, {delimiter_text}, {delimiters} + ({number + 2}))"

    def any_value(self, expression: object) -> str:
        return f"min({expression})"

    def _joined(self, array: str, delimiter: object) -> str:
        return f"array_to_string({array}, {delimiter})"

    def safe_cast(self, field: object, type: object) -> str:
        return self.cast(field, type)  # PostgreSQL has no cast that gives NULL for a bad value.

    def date(self, year: object, month: object, day: object) -> str:
        try:
            datetime.date(year, month, day)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            cause = f"date({year!r}, {month!r}, {day!r}) is not a date."
            raise EtlError(cause, fix="On PostgreSQL it takes three whole numbers, and not SQL.") from None
        return super().date(year, month, day)

    def dateadd(self, datepart: object, interval: object, from_date_or_timestamp: object) -> str:
        # dbt puts no brackets around the sum here, and they would change the value of `x - dateadd(...)`.
        return f"{from_date_or_timestamp} + ({_one(datepart)} * ({interval}))"

    def datediff(self, first_date: object, second_date: object, datepart: object) -> str:
        """Days and weeks are counted as integers, and the other parts as doubles."""
        part = str(datepart)
        if part == "day":
            return f"({self.cast(second_date, 'date')} - {self.cast(first_date, 'date')})"
        first = self.cast(first_date, "timestamp")
        second = self.cast(second_date, "timestamp")
        if part == "week":
            return _weeks_between(first, second, divided_by="/")
        if part == "year" or part in _PARTS_IN_A_YEAR:
            return f"({_ordinal(part, second)} - {_ordinal(part, first)})"
        if part in _SECONDS_IN:
            span = f"{self.date_trunc(part, second)} - {self.date_trunc(part, first)}"
            return self.cast(f"round(extract(epoch from {span}) / {_SECONDS_IN[part]})", "double precision")
        known = ", ".join(["year", *_PARTS_IN_A_YEAR, "week", "day", *_SECONDS_IN])
        raise EtlError(f"datediff has no date part '{part}' on PostgreSQL.", fix=f"Use one of these: {known}.")

    def generate_series(self, upper_bound: object) -> str:
        series = f"generate_series(1, {_positive('generate_series', upper_bound)}) as series (n)"
        return f"select cast(n as double precision) as generated_number from {series}"


def _one(datepart: object) -> str:
    """Returns SQL for an interval of one such part."""
    if str(datepart).lower() == "quarter":  # PostgreSQL's intervals have no such unit.
        return "interval '3 month'"
    return f"interval '1 {datepart}'"


def _ordinal(part: str, moment: str) -> str:
    """Returns SQL for the number of a moment's year, quarter or month, counted on from year to year."""
    year = f"date_part('year', {moment})"
    return year if part == "year" else f"({year} * {_PARTS_IN_A_YEAR[part]} + date_part('{part}', {moment}))"


def _weeks_between(first: str, second: str, divided_by: str) -> str:
    """Returns SQL that counts weeks, which begin on Sunday. `divided_by` is the operator that divides integers."""
    first_weekday = f"cast(date_part('dow', {first}) as integer)"
    second_weekday = f"cast(date_part('dow', {second}) as integer)"
    between_sundays = f"cast({second} as date) - cast({first} as date) + {first_weekday} - {second_weekday}"
    # Going back to the same day of the week, dbt counts one more: seven days back is -2.
    extra = f"case when {first} > {second} and {first_weekday} = {second_weekday} then 1 else 0 end"
    return f"(({between_sundays}) {divided_by} 7 - {extra})"


def _texts(macro: str, parameter: str, values: object) -> list[str]:
    if not isinstance(values, Iterable):
        raise EtlError(f"The `{parameter}` of {macro} must be a list, and not {values!r}.")
    return [str(value) for value in values]


def _number(macro: str, parameter: str, value: object) -> int | float | Decimal:
    if not isinstance(value, int | float | Decimal):
        raise EtlError(f"The `{parameter}` of {macro} must be a number, and not {value!r}.")
    return value


def _positive(macro: str, upper_bound: object) -> int | float | Decimal:
    bound = _number(macro, "upper_bound", upper_bound)
    if bound <= 0:
        raise EtlError(f"The `upper_bound` of {macro} must be above zero, and not {bound}.")
    return bound
