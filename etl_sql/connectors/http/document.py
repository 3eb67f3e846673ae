"""Parses a JSON reply in one pass, leaving each item of an array as the text that was sent."""

import json
import re
from collections.abc import Iterator
from typing import Any

_DECODE = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_SPACE = re.compile(r"[ \t\r\n]*")
_MARK = re.compile(r"[ \t\r\n]*(.?)[ \t\r\n]*", re.DOTALL)
MISSING = object()


class Object(dict[str, Any]):
    """Its values are Objects, lists of text, None, booleans, and strings. A number is the string that spells it."""

    text = ""

    def at(self, path: str) -> Any:
        """The value at a dotted path, or MISSING. A key may have dots of its own, as "@odata.nextLink" does."""
        if path in self:
            return self[path]
        for key, value in self.items():
            if isinstance(value, Object) and path.startswith(f"{key}."):
                return value.at(path[len(key) + 1 :])
        return MISSING

    def leaves(self) -> Iterator[tuple[str, Any]]:
        for key, value in self.items():
            if isinstance(value, Object):
                yield from ((f"{key}.{path}", leaf) for path, leaf in value.leaves())
            else:
                yield key, value


def parse(text: str) -> Any:
    value, end = _value(text, _past_space(text, 0))
    if (end := _past_space(text, end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _value(text: str, at: int) -> tuple[Any, int]:
    if text.startswith("{", at):
        return _object(text, at)
    return _array(text, at) if text.startswith("[", at) else _DECODE(text, at)


def _object(text: str, start: int) -> tuple[Object, int]:
    found, at = Object(), _past_space(text, start + 1)
    end, mark = at + 1, "}" if text.startswith("}", at) else ","
    while mark == ",":
        if not text.startswith('"', at):
            raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
        key, at = _DECODE(text, at)
        if key in found:
            raise json.JSONDecodeError("A key is there twice", text, at)
        found[key], at = _value(text, _mark(text, at, (":",)).end())
        match = _mark(text, at, (",", "}"))
        mark, end, at = match[1], match.end(1), match.end()
    found.text = text[start:end]
    return found, end


def _array(text: str, start: int) -> tuple[list[str], int]:
    items: list[str] = []
    at = _past_space(text, start + 1)
    if text.startswith("]", at):
        return items, at + 1
    while True:
        end = _DECODE(text, at)[1]
        items.append(text[at:end])
        match = _mark(text, end, (",", "]"))
        at = match.end()
        if match[1] == "]":
            return items, at


def _mark(text: str, at: int, marks: tuple[str, ...]) -> re.Match[str]:
    match = _MARK.match(text, at)
    assert match
    if match[1] not in marks:
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", text, match.start(1))
    return match


def _past_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    assert match
    return match.end()
