"""What reading a piece of SQL turns up. It is plain JSON, so that a warm run can use it without sqlglot."""

from typing import NamedTuple, TypedDict


class Name(NamedTuple):
    role: str  # "table", "column prefix", "file", or "word" in SQL that did not parse
    start: int
    end: int
    parts: list[str]
    quotes: int = 0
    aliased: bool = False


class Findings(TypedDict, total=False):
    end: int  # before any final semicolon or comment
    digest: str
    names: list[Name]
    main_tables: list[int]  # where the names start of the tables that its rows come from
    calls: list[str]  # every word before a bracket
    table_functions: list[str]  # those whose rows could come from anywhere
    arguments: list[list[str]]  # function, and an argument that could name a table
    volatile: str
    hidden: bool  # a table's name is worked out at run time
    unparsed: bool
    uses_rowid: bool
    pivots: bool
    has_windows: bool


class MacroFindings(TypedDict):
    name: str
    is_table: bool
    start: int  # of the parameter list, which the offsets in `found` count from
    found: Findings


class Found(NamedTuple):
    """One statement of a hook."""

    text: str
    verb: str
    changes_rows: bool
    table: list[str]
    findings: Findings
    read: list[list[str]]  # every name that stands where a table or a file could be read
    comment: str | None


class SqlMistake(Exception):
    def __init__(self, cause: str, offset: int | None, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.offset, self.fix = cause, offset, fix
