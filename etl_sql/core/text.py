"""A file that the user wrote, and the way back to its lines from the SQL that it became."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from etl_sql.core.errors import NOT_UTF8_FIX, EtlError, Place


def require_plain_text(value: object, what: str, place: Place | None = None) -> None:
    """Stops at text that no path and no SQL can hold. Python makes surrogates of bytes that it cannot decode."""
    if not isinstance(value, str):
        return
    if "\0" in value:
        raise EtlError(f"{what} has a NUL character.", place, "Take it out. In SQL, chr(0) gives one.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise EtlError(f"{what} is not valid Unicode text.", place, NOT_UTF8_FIX) from None


class TextFile(NamedTuple):
    name: str
    text: str

    @classmethod
    def read(cls, root: Path, name: str) -> "TextFile":
        try:
            file = cls(name, (root / name).read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise EtlError("This file is not UTF-8 text.", Place(name, line), "Save it as UTF-8.") from None
        except OSError as error:
            raise EtlError(f"Cannot read this file: {error.strerror}.", Place(name)) from None
        if "\0" in file.text:
            line = file.text.count("\n", 0, file.text.index("\0")) + 1
            raise EtlError("This file has a NUL character, as UTF-16 does.", Place(name, line), "Save it as UTF-8.")
        return file

    def at(self, line: int, column: int | None = None) -> Place:
        lines = _lines_of(self.text)
        return Place(self.name, line, column, lines[line - 1] if 0 < line <= len(lines) else "")

    def trace(self, derived: str, offset: int) -> Place:
        """Where `offset` came from, in text derived from this file by a template or by renaming tables."""
        from difflib import SequenceMatcher

        ours, theirs = self.text.split("\n"), derived.split("\n")
        row = derived.count("\n", 0, offset)
        column = offset - derived.rfind("\n", 0, offset) - 1
        if ours[: row + 1] == theirs[: row + 1]:
            return self.at(row + 1, column + 1)
        for block in SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks():
            if block.b <= row < block.b + block.size:
                return self.at(block.a + row - block.b + 1, column + 1)
        word = re.split(r"(?<=.)\b", theirs[row][column:], maxsplit=1)[0]
        likeness = [SequenceMatcher(None, line, theirs[row]).ratio() + (word in line) / 2 for line in ours]
        best = max(range(len(ours)), key=likeness.__getitem__)
        if likeness[best] < 0.4:
            return Place(self.name, text=theirs[row])
        if ours[best][: column + 1] == theirs[row][: column + 1]:
            return self.at(best + 1, column + 1)
        if ours[best].endswith(rest := theirs[row][column:]):
            return self.at(best + 1, len(ours[best]) - len(rest) + 1)
        return self.at(best + 1, ours[best].find(word) + 1 if ours[best].count(word) == 1 else None)


@lru_cache(maxsize=8)
def _lines_of(text: str) -> list[str]:
    """Is remembered because each entry of a long YAML file asks for its own line."""
    return text.split("\n")
