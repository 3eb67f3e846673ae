"""Takes a JSON object apart without rewriting its values, which would round long numbers."""

import json
import re

USUAL_ROWS_KEYS = ("records", "data", "results", "items", "rows", "value")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_PUNCTUATION = re.compile(r"\s*(.?)\s*", re.DOTALL)


def members(text: str) -> tuple[dict[str, str], int]:
    """The text of each value in the object that `text` starts with, and where that object ends."""
    found: dict[str, str] = {}
    mark, at = _expect(text, 0, "{")
    if text.startswith("}", at):
        return found, at + 1
    while mark != "}":
        if not text.startswith('"', at):
            raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
        key, at = _DECODER.raw_decode(text, at)
        _, start = _expect(text, at, ":")
        at = _DECODER.raw_decode(text, start)[1]
        if key in found:
            raise json.JSONDecodeError(f"The key '{key}' is there twice", text, start)
        found[key] = text[start:at]
        mark, at = _expect(text, at, ",}")
    return found, at


def _expect(text: str, at: int, marks: str) -> tuple[str, int]:
    match = _PUNCTUATION.match(text, at)
    assert match
    if not match[1] or match[1] not in marks:
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", text, match.start(1))
    return match[1], match.end()
