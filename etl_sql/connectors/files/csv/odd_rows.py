"""Has DuckDB go through every row that was loaded, for the few that could be something other than data."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, groupby, zip_longest
from operator import itemgetter
from typing import NamedTuple

from etl_sql.connectors.files.base import FILE_NUMBER, Execute, LoadedTable
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.connectors.files.csv.sums import Column
from etl_sql.core.columns import fold
from etl_sql.core.type_names import is_numeric
from etl_sql.sql.quoting import literal, literals

# A row shows what it is in its first columns, so a wide table costs no more than this.
_MOST_COLUMNS, _MOST_AMOUNTS, _MOST_LABEL_COLUMNS, _MOST_TELLING = 60, 24, 4, 8
MOST_ALIKE = 50  # Of the rows that are odd in the very same way, so many are enough to judge by.
_LAST_ROWS = 3
_SAMPLED = 60
_FEW_VALUES = 5
_LARGE_TABLE_ROWS = 200_000
_LISTED_ROWS = 100
_SCALE = 10_000  # makes whole numbers of amounts
_LARGEST_AMOUNT = 10**14 - 1  # Anything greater is a code, and would swallow the digits of a sum.


class OddRow(NamedTuple):
    file: int
    number: int  # in the table
    cells: list[str]
    amounts: list[float | None]
    long_cell: tuple[int, str] | None  # a column and its text, if that could be several rows
    alike: int  # how many rows are odd in the very same way


class FileRows(NamedTuple):
    """One file's part of the table."""

    rows: range
    sums: list[float | None]  # of each amount
    spreads: list[float | None]  # how many usual amounts go into the greatest


class _Test(NamedTuple):
    """SQL for one way in which a row can be odd."""

    sign: str  # quick, and true of few rows
    proof: str = "true"  # slow, if only to prepare, so it is left out where no row has the sign

    @property
    def sql(self) -> str:
        return f"CASE WHEN {self.sign} THEN {self.proof} END"


class Table:
    """A loaded table, and what its usual rows look like."""

    def __init__(self, execute: Execute, table: LoadedTable, samples: Mapping[str, Sequence[str]], named: int) -> None:
        """`samples` has the first values of each column, by its folded name. The first `named` ones have names."""
        self.named = named
        self._execute = execute
        self._is_large = table.rows > _LARGE_TABLE_ROWS
        self._types = list(table.columns.values())
        aliases = ", ".join(f"c{at}" for at in range(len(self._types)))
        self._from = f"{table.name} AS loaded({aliases})"
        self._file = FILE_NUMBER if table.has_file_numbers else "0::INTEGER"
        self.names = list(table.columns)
        self._samples = [[text.strip() for text in samples.get(fold(name), ())] for name in self.names[:_MOST_COLUMNS]]
        self._texts = [at for at in range(len(self._samples)) if self._types[at] == "VARCHAR"]
        # The columns of numbers and dates, also those that an odd row has turned into text.
        self.typed = [at for at in range(len(self._samples)) if at not in self._texts or self._is_mostly_values(at)]
        self.always_filled = _always_filled(self._samples)
        self.seldom_filled = [at for at, sample in enumerate(self._samples) if 2 * sample.count("") > len(sample)]
        self.has_notes_as_values = bool(self._texts) and _are_remarks(self._samples[self._texts[0]])
        self._amounts = [at for at in range(len(self._samples)) if self._is_amount(at)][:_MOST_AMOUNTS]

    def survey(self, delimiter: str | None) -> tuple[dict[int, FileRows], list[OddRow]]:
        """Returns each file's rows, and the odd ones with its first and last. A `delimiter` is sought in long cells."""
        long_cells = self._long_cells(delimiter) if delimiter else {}
        tests = [*self._tests(), *long_cells.values()]
        # Each amount gets a name, so that DuckDB works it out once.
        sizes = [f"{self._size_sql(column)} AS a{at}" for at, column in enumerate(self._amounts)]
        sums = ", ".join(f"sum(a{at})" for at in range(len(sizes)))
        spreads = ", ".join(self._spread_sql(column, f"a{at}") for at, column in enumerate(self._amounts))
        signs = ", ".join(f"bool_or({test.sign})" for test in tests)
        aggregates = f"min(number), max(number), [{sums}], [{spreads}], [{signs}]"
        columns = ", ".join(["rowid AS number", "*", *sizes])
        keys = "GROUP BY 1" if self._file == FILE_NUMBER else ""
        found = self._execute(f"SELECT {self._file}, {aggregates} FROM (SELECT {columns} FROM {self._from}) {keys}")
        files = {number: FileRows(range(first, last + 1), *sizes) for number, first, last, *sizes, _ in sorted(found)}
        rows = self.rows({at for file in files.values() for at in (file.rows[0], *file.rows[-_LAST_ROWS:])})
        if hit := [test for at, test in enumerate(tests) if any(file[-1][at] for file in found)]:
            rows |= self._odd_rows(hit, {at: test for at, test in long_cells.items() if test in hit})
        return files, [rows[number] for number in sorted(rows)]

    def rows(self, numbers: Collection[int]) -> dict[int, OddRow]:
        found = self._execute(f"SELECT {self._row_sql()}, NULL, 1 FROM {self._from} WHERE {_is_among(numbers)}")
        return {row[1]: OddRow(*row) for row in found}

    def count_of(self, column: int, text: str) -> int:
        return int(self._execute(f"SELECT count(*) FROM {self._from} WHERE c{column}::VARCHAR = {literal(text)}")[0][0])

    def rows_with(self, pattern: str) -> list[int]:
        """Returns the numbers of the rows in which a text matches a pattern."""
        matches = " OR ".join(f"regexp_full_match(c{at}, {literal(pattern)})" for at in self._texts)
        return [row[0] for row in self._execute(f"SELECT rowid FROM {self._from} WHERE {matches or 'false'}")]

    def amounts_at_the_ends(self, files: Mapping[int, FileRows], lengths: Sequence[int]) -> dict[int, list[Column]]:
        """Returns, for each file, so many of each amount from the top down and from the bottom up."""
        longest = max(lengths)
        ends = (end for file in files.values() for end in (file.rows[:longest], file.rows[-longest:]))
        is_near = (
            "true" if longest >= max(len(file.rows) for file in files.values()) / 2 else _is_among({*chain(*ends)})
        )
        amounts = ", ".join(f"try_cast({_SCALE} * {amount} AS BIGINT)" for amount in self._amounts_sql())
        found = self._execute(f"SELECT rowid, {self._file}, {amounts} FROM {self._from} WHERE {is_near}")
        columns = {}
        for number, rows in groupby(sorted(found), itemgetter(1)):
            values = zip(list(zip(*rows, strict=True))[2:], lengths, strict=True)
            columns[number] = [
                end for each, length in values for end in _from_each_end(files[number].rows, each, length)
            ]
        return columns

    def greatest_amounts(self) -> dict[int, list[float | None]]:
        """Returns the greatest of each amount, for each file."""
        greatest = ", ".join(f"max({amount})" for amount in self._amounts_sql())
        return dict(self._execute(f"SELECT {self._file}, [{greatest}] FROM {self._from} GROUP BY 1"))

    def running_sums(self, numbers: Collection[int]) -> dict[int, list[float]]:
        """Returns, for some rows, the sum of each amount from the table's first row up to that one."""
        amounts = self._amounts_sql()
        sums = ", ".join(f"coalesce(sum({amount}) OVER (ROWS UNBOUNDED PRECEDING), 0)" for amount in amounts)
        running = f"SELECT rowid AS rowid, [{sums}] FROM {self._from}"
        return {-1: [0.0] * len(amounts), **dict(self._execute(f"FROM ({running}) WHERE {_is_among(numbers)}"))}

    def _is_mostly_values(self, column: int) -> bool:
        sample = self._samples[column]
        return bool(heuristics.typed_columns([[text] for text in sample[:: len(sample) // _SAMPLED + 1]], 1))

    def _is_amount(self, column: int) -> bool:
        if column not in self._texts:
            return is_numeric(self._types[column])
        texts = list(filter(heuristics.is_filled, self._samples[column][:_SAMPLED]))
        return 2 * sum(map(heuristics.is_amount, texts)) > len(texts)

    def _size_sql(self, column: int) -> str:
        # Amounts that are text are too slow to add up in a large table.
        return "NULL::DOUBLE" if self._is_large and column in self._texts else self._amount_sql(column)

    def _spread_sql(self, column: int, amount: str) -> str:
        if self._is_large and column in self._texts:
            return f"pow(10, max(strlen(c{column})) - avg(strlen(c{column})) + 1)"
        return f"max(abs({amount})) / avg(abs({amount}))"

    def _odd_rows(self, tests: Sequence[_Test], long_cells: Mapping[int, _Test]) -> dict[int, OddRow]:
        long_cell = ", ".join(f"if({test.sql}, ({at}, c{at}), NULL)" for at, test in long_cells.items()) or "NULL"
        odd = f"""SELECT {self._row_sql()}, coalesce({long_cell}) AS long_cell, {self._oddity()} AS oddity
            FROM {self._from} WHERE {" OR ".join(test.sql for test in tests)}"""
        found = self._execute(
            f"""SELECT * EXCLUDE (oddity), count(*) OVER (PARTITION BY oddity, long_cell) FROM ({odd})
            QUALIFY row_number() OVER (PARTITION BY oddity, long_cell, file ORDER BY number) <= {MOST_ALIKE}"""
        )
        return {row[1]: OddRow(*row) for row in found}

    def _row_sql(self) -> str:
        cells = ", ".join(f"coalesce(c{at}::VARCHAR, '')" for at in range(len(self._samples)))
        amounts = ", ".join(self._amounts_sql())
        return f"{self._file} AS file, rowid AS number, [{cells}] AS cells, [{amounts}] AS amounts"

    def _amounts_sql(self) -> list[str]:
        return list(map(self._amount_sql, self._amounts))

    def _amount_sql(self, column: int) -> str:
        amount = _text_as_amount(f"c{column}", self._samples[column]) if column in self._texts else f"c{column}"
        # DuckDB drops a comparison of a bare column that its statistics settle.
        return f"if({amount} BETWEEN -{_LARGEST_AMOUNT} AND {_LARGEST_AMOUNT}, {amount}::DOUBLE, NULL)"

    def _tests(self) -> list[_Test]:
        years = [at for at in self._amounts if at not in self._texts and heuristics.is_year(self.names[at])][:3]
        tests = [_Test(" AND ".join(f"c{at} BETWEEN 1800 AND 2199" for at in years))] if len(years) > 1 else []
        if not self._texts:
            return [*tests, _Test("c0 IS NULL")] if 0 in self.always_filled and len(self.names) > 1 else tests
        tests.append(self._header_test())
        label_columns = self._texts[:_MOST_LABEL_COLUMNS] if self._amounts or self.typed else []
        for at in label_columns:
            tests.append(_Test(self._starts_with_total(at)))
            tests.append(_Test(f"suffix(c{at}, 'otal')"))
        if gaps := [f"c{at} IS NULL" for at in self.always_filled[:_MOST_TELLING]]:
            tests.append(_Test(" OR ".join(gaps), self._is_odd_with_gap()))
        if spoilt := [at for at in self.typed if at in self._texts][:_MOST_TELLING]:
            # A row that has words, and no value, in the columns of values.
            are_null = [f"c{at} IS NULL" for at in self.typed[:_MOST_TELLING] if at not in self._texts]
            has_text = f"coalesce({', '.join(f'c{at}' for at in spoilt)}) IS NOT NULL"
            has_no_value = " AND ".join(f"(c{at} IS NULL OR {_is_word(at)})" for at in spoilt)
            tests.append(_Test(" AND ".join([*are_null, has_text]), has_no_value))
        if 0 in self.typed and 0 in self._texts:
            tests.append(_Test("NOT regexp_matches(c0, '[0-9@]')"))
        return tests

    def _starts_with_total(self, column: int) -> str:
        matches = f"regexp_matches(c{column}, {literal(heuristics.STARTS_WITH_TOTAL)})"
        texts = set(self._samples[column])
        if not self._is_large or len(texts) > _FEW_VALUES:
            return matches
        # The pattern is slow, and a column of a few categories seldom has anything else.
        others = [text for text in sorted(texts) if not re.match(heuristics.STARTS_WITH_TOTAL, text)]
        return f"CASE WHEN c{column} NOT IN ({literals(others or [''])}) THEN {matches} END"

    def _header_test(self) -> _Test:
        spellings = {spelling for name in self.names for spelling in (name, name.lower(), name.upper(), name.title())}
        has_name = f"c{self._texts[0]} IN ({literals(sorted(spellings))})"
        numbers = [at for at in self.typed if at not in self._texts]
        if numbers and not any(map(heuristics.is_value, self.names)):  # A name would have made such a column text.
            return _Test(f"c{numbers[0]} IS NULL", has_name)
        return _Test(has_name)

    def _is_odd_with_gap(self) -> str:
        """Returns SQL for a row that lacks its first cell and any label, or has a note's or a total's, or is alone."""
        labels = [f"c{at}" for at in self._texts if at not in self.typed]
        filled = " + ".join(f"(c{at} IS NOT NULL)::INTEGER" for at in range(len(self._samples)))
        ways = [
            f"coalesce({', '.join(['c0::VARCHAR', *labels])}) IS NULL",
            f"regexp_matches({self._first_text}, {literal(heuristics.NOTE)})",
            f"({filled} = 1 AND regexp_matches({self._first_text}, '^[^0-9]*$|[ :*]'))",
            _mentions_total(f"concat_ws(' ', {', '.join(f'c{at}' for at in self._texts)})"),
        ]
        return " OR ".join(ways)

    @property
    def _first_text(self) -> str:
        return f"coalesce({', '.join(f'c{at}' for at in self._texts) or 'NULL'})"

    def _oddity(self) -> str:
        """Returns SQL for what makes a row odd, apart from its ordinary cells."""
        parts = [f"c{at} IS NULL" for at in self.always_filled[:_MOST_TELLING]]
        for at in self._texts:
            is_odd = _is_word(at) if at in self.typed else _mentions_total(f"c{at}")
            parts.append(f"if({is_odd}, c{at}, '')")
        return f"concat_ws('\x1f', {', '.join([*parts, self._first_text])})"

    def _long_cells(self, delimiter: str) -> dict[int, _Test]:
        """Returns, for each column of text, a test for a cell with a line break and a row's worth of delimiters."""
        tests = {}
        for at in (at for at, type_name in enumerate(self._types) if type_name == "VARCHAR"):
            has_break = f"contains(c{at}, chr(10)) OR contains(c{at}, chr(13))"
            delimiters = f"strlen(c{at}) - strlen(replace(c{at}, {literal(delimiter)}, ''))"
            tests[at] = _Test(has_break, f"{delimiters} >= {max(len(self.names) - 1 - at, 1)}")
        return tests


def _is_among(numbers: Collection[int]) -> str:
    if len(numbers) > _LISTED_ROWS:  # DuckDB parses one long text far more quickly than as many numbers.
        return f"rowid IN (SELECT unnest({literal(str(list(numbers)))}::BIGINT[]))"
    return f"rowid IN ({', '.join(map(str, numbers)) or 'NULL'})"


def _from_each_end(rows: range, values: Sequence[int | None], length: int) -> tuple[Column, Column]:
    """Takes so many amounts from each end of a file, or all of them if the two ends meet."""
    is_whole = 2 * length >= len(rows)
    length = len(rows) if is_whole else length
    return Column(rows, values[:length], is_whole), Column(rows[::-1], values[::-1][:length], is_whole)


def _always_filled(samples: Sequence[Sequence[str]]) -> list[int]:
    """Returns the columns that are filled but for headings, and for so few rows that they could be totals."""
    rows = list(zip_longest(*samples, fillvalue=""))
    rows = [row for row in rows if len(row) < 3 or row.count("") < len(row) - 1] or rows
    gaps = [column.count("") for column in zip(*rows, strict=True)]
    return [at for at, count in enumerate(gaps) if 2 * count <= len(rows) and count <= max(len(rows) // 8, 4)]


def _are_remarks(sample: Sequence[str]) -> bool:
    """Tells whether so many of a column's values read like notes that such a cell is only another value."""
    texts = sample[:_SAMPLED]
    like_notes = sum(heuristics.is_note(text) or heuristics.could_be_note(text) for text in texts)
    return like_notes > 3 and 4 * like_notes > len(texts)


def _text_as_amount(column: str, sample: Sequence[str]) -> str:
    """Returns SQL for the number in a text such as `$1,234.50` or `(12,5 €)`."""
    has_decimal_commas = any("," in re.sub(r"\D+$", "", text)[-3:] for text in sample)
    others = "[^0-9,]" if has_decimal_commas else "[^0-9.]"
    size = f"try_cast(replace(regexp_replace({column}, '{others}', '', 'g'), ',', '.') AS DOUBLE)"
    sign = f"if(regexp_matches({column}, '[-−(△▲]'), -1, 1)"
    return f"if(regexp_full_match({column}, {literal(heuristics.AMOUNT)}), {sign} * {size}, NULL)"


def _is_word(column: int) -> str:
    return f"NOT regexp_full_match(c{column}, {literal(heuristics.VALUE)})"


def _mentions_total(text: str) -> str:
    return f"regexp_matches({text}, {literal(heuristics.MENTIONS_TOTAL)})"
