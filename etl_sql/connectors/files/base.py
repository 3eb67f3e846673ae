"""What the parts of the reader hand each other."""

import glob
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError, Place
from etl_sql.core.nodes import FileOptions
from etl_sql.sql.quoting import literals

Execute = Callable[[str], list[tuple[Any, ...]]]

LONGEST_RECORD = 16 * 2**20
MOST_COLUMNS = 10_000
DEEPEST_JSON = 100
BAD_LINE_COLUMNS = {"_failed_rules": "VARCHAR", "_file": "VARCHAR", "_line": "BIGINT", "_text": "VARCHAR"}
PADDING = " \t\u00a0"
# The error that a scan raises when the files cannot be read as they are.
UNTIDY = "error('this CSV needs tidying')"


class DataFile(NamedTuple):
    path: Path
    shown: str  # how the user knows it


class Field(NamedTuple):
    """A column before it has a type."""

    name: str
    sql: str
    # cell: text that could be anything. string and number: JSON's. typed: the file has already given it a type.
    form: str = "cell"
    sample: Sequence[str] = ()
    unnamed_at_end: bool = False  # if it is empty too, it is only a trailing separator
    is_whole: bool = False  # the sample holds every value
    is_untidied: bool = False  # a quote after spaces is left in the text
    empty_is_null: bool = False


@dataclass
class Cells:
    """Files as a relation that DuckDB can scan."""

    fields: list[Field]
    source: str
    locate: Callable[[str, str], Place]  # a column's name, and a value in it
    recheck: Callable[[], None] = lambda: None  # a last scan, which fails if the files need tidying
    delimiters: Collection[str] = ()


@dataclass
class Reader:
    """One load's settings, tools and findings."""

    options: FileOptions
    execute: Execute
    settings_at: tuple[str, str]  # such as ("seeds", "orders")
    place: Place  # of the first file
    scratch: Callable[[], Path]  # gives the path for a new temporary file
    notes: list[str] = field(default_factory=list)
    bad_rows: list[Path] = field(default_factory=list)  # JSON Lines of _line, _text, _failed_rules and _file

    def note(self, text: str, file: DataFile | None = None) -> None:
        self.notes.append(f"{file.shown}: {text}" if file else text)

    def refusal(self, cause: str, place: Place, *choices: tuple[Mapping[str, Any], str], fix: str = "") -> EtlError:
        """An error that prints the lines of project.yml that settle it: the first choice, and others as comments."""
        lines = [fix] if fix else []
        if choices:
            section, name = self.settings_at
            lines += [
                f"{'Or settle' if fix else 'Settle'} it in project.yml:",
                f"  {section}:",
                f"    {as_yaml_key(name)}:",
            ]
        for index, (settings, meaning) in enumerate(choices):
            for at, (key, value) in enumerate(settings.items()):
                lines.append(f"      {'# or ' * bool(index)}{as_yaml(key, value)}" + f"    # {meaning}" * (not at))
        return EtlError(cause, place, "\n".join(lines), FAILED)


def as_yaml(key: str, value: Any) -> str:
    is_word = isinstance(value, str) and value.isalnum() and value[0].isalpha()
    return f"{key}: {value if is_word else json.dumps(value, ensure_ascii=False)}"


def as_yaml_key(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)


def path_list(paths: Iterable[Path | str]) -> str:
    """SQL for exactly these files. DuckDB would take brackets and stars in a path as a pattern."""
    return f"[{literals(glob.escape(str(path)) for path in paths)}]"


def quoted(text: str, longest: int = 60) -> str:
    return f"'{text[:longest]}{'...' * (len(text) > longest)}'"


def distinct_names(names: Sequence[str]) -> list[str]:
    """Blank names become column1, column2 by position, and a repeated one gets _2, _3."""
    reserved, made = {fold(name) for name in names}, dict[str, str]()
    counters: dict[str, count[int]] = {}
    for position, given in enumerate(names, start=1):
        stem = name = given or f"column{position}"
        while fold(name) in made or (name != given and fold(name) in reserved):
            name = f"{stem}_{next(counters.setdefault(fold(stem), count(2)))}"
        made[fold(name)] = name
    return list(made.values())


def require_few_enough_columns(number: int, place: Place) -> None:
    if number > MOST_COLUMNS:
        raise EtlError(f"This has more than {MOST_COLUMNS:,} columns, which is the limit.", place, exit_code=FAILED)
