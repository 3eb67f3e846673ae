"""Has DuckDB go through every row that was loaded, for the few that could be something other than data."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from etl_sql.connectors.files.base import FILE_NUMBER, Execute, LoadedTable
from etl_sql.connectors.files.csv import row_heuristics as heuristics
from etl_sql.core.columns import fold
from etl_sql.core.type_names import is_numeric
from etl_sql.sql.quoting import literal, literals

# A row shows what it is in its first columns, so a wide table costs no more than this.
_MOST_COLUMNS, _MOST_AMOUNTS, _MOST_LABEL_COLUMNS, _MOST_TELLING = 60, 24, 4, 8
_MOST_ALIKE = 50  # Of the rows that are odd in the very same way, so many are enough to judge by.
_LAST_ROWS = 3
_SAMPLED = 60
_LARGE_TABLE_ROWS = 200_000
_AMOUNT = "[-+−($€£¥ ]{0,4}[.,]?\\d[\\d.,'’ \u00a0]*[%€)]?"


class OddRow(NamedTuple):
    file: int
    number: int  # in the table
    cells: list[str]
    amounts: list[float | None]
    long_cell: tuple[int, str] | None  # a column and its text, if that could be several rows
    alike: int  # how many rows are odd in the very same way


class FileRows(NamedTuple):
    """One file's part of the table."""

    first: int
    last: int
    sums: list[float | None]
    greatest: list[float | None]


class Table:
    """A loaded table, and what its usual rows look like."""

    def __init__(self, execute: Execute, table: LoadedTable, samples: Mapping[str, Sequence[str]]) -> None:
        self._execute = execute
        self._types = list(table.columns.values())
        aliases = ", ".join(f"c{at}" for at in range(len(self._types)))
        self._from = f"{table.name} AS loaded({aliases})"
        self._file = FILE_NUMBER if table.has_file_numbers else "0::INTEGER"
        self.names = list(table.columns)
        self._samples = [[text.strip() for text in samples.get(fold(name), ())] for name in self.names[:_MOST_COLUMNS]]
        self._texts = [at for at in range(len(self._samples)) if self._types[at] == "VARCHAR"]
        # The columns of numbers and dates, also those that an odd row has turned into text.
        self.typed = [at for at in range(len(self._samples)) if at not in self._texts or self._is_mostly_values(at)]
        self.always_filled = [at for at, sample in enumerate(self._samples) if self._is_always_filled(sample)]
        # In a column of remarks or of titles, a cell that reads like a note is only a value.
        first_text = self._samples[self._texts[0]] if self._texts else []
        like_notes = sum(heuristics.is_note(text) or heuristics.could_be_note(text) for text in first_text[:_SAMPLED])
        self.has_notes_as_values = like_notes > 3 and 4 * like_notes > len(first_text[:_SAMPLED])
        self._amounts = [at for at in self.typed if self._is_amount(at)][:_MOST_AMOUNTS]

    def _is_mostly_values(self, column: int) -> bool:
        sample = self._samples[column]
        return bool(heuristics.typed_columns([[text] for text in sample[:: len(sample) // _SAMPLED + 1]], 1))

    def _is_always_filled(self, sample: Sequence[str]) -> bool:
        """Tells whether a column is filled but for so few rows that they could be totals and notes."""
        return 2 * sample.count("") <= len(sample) and sample.count("") <= max(len(sample) // 8, 4)

    def _is_amount(self, column: int) -> bool:
        if column not in self._texts:
            return is_numeric(self._types[column])
        values = [text for text in self._samples[column][:_SAMPLED] if heuristics.is_value(text)]
        return 2 * sum(map(heuristics.is_date, values)) < len(values)

    def files(self, rows: int, is_thorough: bool) -> dict[int, FileRows]:
        """Returns each file's rows and sums. In a large table, only a thorough look adds up amounts that are text."""
        amounts = self._amounts_sql(with_text=is_thorough or rows <= _LARGE_TABLE_ROWS)
        sums = ", ".join(f"sum({amount})" for amount in amounts)
        greatest = ", ".join(f"max({amount})" for amount in amounts) if is_thorough else ""
        found = self._execute(
            f"SELECT {self._file}, min(rowid), max(rowid), [{sums}], [{greatest}] FROM {self._from} GROUP BY 1"
        )
        return {number: FileRows(*rest) for number, *rest in found}

    def odd_rows(self, files: Collection[FileRows], delimiter: str | None) -> list[OddRow]:
        """Returns the odd rows, and each file's first and last ones. With a `delimiter`, also looks for long cells."""
        ends = {
            at
            for file in files
            for at in (file.first, *range(max(file.last - _LAST_ROWS + 1, file.first), file.last + 1))
        }
        cells = ", ".join(f"coalesce(c{at}::VARCHAR, '')" for at in range(len(self._samples)))
        long_cells = self._long_cells(delimiter) if delimiter else {}
        long_cell = ", ".join(f"if({test}, ({at}, c{at}), NULL)" for at, test in long_cells.items()) or "NULL"
        select = f"""SELECT {self._file} AS file, rowid AS number, [{cells}] AS cells,
            [{", ".join(self._amounts_sql(with_text=True))}] AS amounts, coalesce({long_cell}) AS long_cell"""
        found = self._execute(f"{select}, 1 FROM {self._from} WHERE rowid IN ({', '.join(map(str, ends))})")
        if tests := [*self._tests(), *long_cells.values()]:
            odd = f"{select}, {self._oddity()} AS oddity FROM {self._from} WHERE {' OR '.join(tests)}"
            found += self._execute(
                f"""SELECT * EXCLUDE (oddity), count(*) OVER (PARTITION BY oddity, long_cell) FROM ({odd})
                QUALIFY row_number() OVER (PARTITION BY oddity, long_cell, file ORDER BY number) <= {_MOST_ALIKE}"""
            )
        rows = {row[1]: OddRow(*row) for row in found}
        return [rows[number] for number in sorted(rows)]

    def running_sums(self, numbers: Collection[int]) -> dict[int, list[float]]:
        """Returns, for some rows, the sum of each amount from the table's first row up to that one."""
        amounts = self._amounts_sql(with_text=True)
        sums = ", ".join(f"coalesce(sum({amount}) OVER (ROWS UNBOUNDED PRECEDING), 0)" for amount in amounts)
        wanted = f"SELECT unnest({literal(str(list(numbers)))}::BIGINT[])"
        running = f"SELECT rowid AS number, [{sums}] FROM {self._from}"
        return {-1: [0.0] * len(amounts), **dict(self._execute(f"FROM ({running}) WHERE number IN ({wanted})"))}

    def _amounts_sql(self, with_text: bool) -> list[str]:
        amounts = []
        for at in self._amounts:
            if at not in self._texts:
                amounts.append(f"if(isfinite(c{at}::DOUBLE), c{at}::DOUBLE, NULL)")
            elif with_text:
                is_comma = any(text.rstrip("%€) ")[-3:].count(",") for text in self._samples[at])
                digits = f"replace(regexp_replace(c{at}, '[^0-9{',' if is_comma else '.'}]', '', 'g'), ',', '.')"
                sign = f"if(regexp_matches(c{at}, '[-−(]'), -1, 1)"
                amounts.append(
                    f"if(regexp_full_match(c{at}, {literal(_AMOUNT)}), {sign} * try_cast({digits} AS DOUBLE), NULL)"
                )
            else:
                amounts.append("NULL::DOUBLE")
        return amounts

    def _tests(self) -> list[str]:
        """Returns SQL for each way in which a row can be odd. What is slow comes after what few rows pass."""
        if not self._texts:
            return ["c0 IS NULL"] if 0 in self.always_filled and len(self.names) > 1 else []
        first = f"c{self._texts[0]}"
        spellings = {spelling for name in self.names for spelling in (name, name.lower(), name.upper(), name.title())}
        tests = [f"{first} IN ({literals(sorted(spellings))})"]
        for at in self._texts[:_MOST_LABEL_COLUMNS] if self._amounts else ():
            tests += [f"regexp_matches(c{at}, {literal(heuristics.STARTS_WITH_TOTAL)})", f"suffix(c{at}, 'otal')"]
        if gaps := [f"c{at} IS NULL" for at in self.always_filled[:_MOST_TELLING]]:
            tests.append(f"CASE WHEN {' OR '.join(gaps)} THEN {self._is_odd_with_gap()} END")
        if spoilt := [at for at in self.typed if at in self._texts][:_MOST_TELLING]:
            is_null = [f"c{at} IS NULL" for at in self.typed[:_MOST_TELLING] if at not in self._texts]
            has_no_value = [f"(c{at} IS NULL OR {self._is_word(at)})" for at in spoilt]
            has_word = " OR ".join(f"c{at} IS NOT NULL" for at in spoilt)
            tests.append(f"CASE WHEN {' AND '.join([*is_null, f'({has_word})'])} THEN {' AND '.join(has_no_value)} END")
        if 0 in self.typed and 0 in self._texts:
            tests.append("NOT regexp_matches(c0, '[0-9]')")
        return tests

    def _is_odd_with_gap(self) -> str:
        """Returns SQL for a row that lacks its first cell and any label, or has a note's or a total's, or is alone."""
        texts = [f"c{at}" for at in self._texts]
        labels = [f"c{at}" for at in self._texts if at not in self.typed]
        patterns = [f"regexp_matches({text}, {literal(heuristics.MENTIONS_TOTAL)})" for text in texts]
        is_alone = " + ".join(f"(c{at} IS NOT NULL)::INTEGER" for at in range(len(self._samples)))
        first = f"coalesce({', '.join(texts)})"
        return " OR ".join(
            [
                f"coalesce({', '.join(['c0::VARCHAR', *labels])}) IS NULL",
                f"regexp_matches({first}, {literal(heuristics.NOTE)})",
                f"({is_alone} = 1 AND regexp_matches({first}, '^[^0-9]*$|[ :*]'))",
                *patterns,
            ]
        )

    def _is_word(self, column: int) -> str:
        return f"NOT regexp_full_match(c{column}, {literal(heuristics.VALUE)})"

    def _oddity(self) -> str:
        """Returns SQL for what makes a row odd, apart from its ordinary cells."""
        parts = [f"c{at} IS NULL" for at in self.always_filled[:_MOST_TELLING]]
        for at in self._texts:
            is_odd = (
                self._is_word(at)
                if at in self.typed
                else f"regexp_matches(c{at}, {literal(heuristics.MENTIONS_TOTAL)})"
            )
            parts.append(f"if({is_odd}, c{at}, '')")
        if self._texts:
            parts.append(f"coalesce({', '.join(f'c{at}' for at in self._texts)})")
        return f"concat_ws('\x1f', '', {', '.join(parts)})"

    def _long_cells(self, delimiter: str) -> dict[int, str]:
        """Returns, for each column of text, SQL for a cell with a line break and a row's worth of delimiters."""
        tests = {}
        for at in (at for at, type_name in enumerate(self._types) if type_name == "VARCHAR"):
            delimiters = f"strlen(c{at}) - strlen(replace(c{at}, {literal(delimiter)}, ''))"
            has_break = f"contains(c{at}, chr(10)) OR contains(c{at}, chr(13))"
            least = max(len(self.names) - 1 - at, 1)
            tests[at] = f"CASE WHEN strlen(c{at}) > {least} AND ({has_break}) THEN {delimiters} >= {least} END"
        return tests
