"""Reads a checked subset of DuckDB's regular expressions, and writes each so that an engine matches the same text."""

import re
from typing import NamedTuple

from etl_sql.sql.translation.values import Refusal

_SHORTHANDS = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t\n\f\r "}
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "f": "\f"}
_COUNT = re.compile(r"([*+?])|\{(0|[1-9]\d?)(,(0|[1-9]\d?)?)?\}")
_WORD = f"[{_SHORTHANDS['w']}]"
_BOUNDARY = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_LONGEST = 20_000


class Part(NamedTuple):
    kind: str  # "character", "anchor", "sequence", "choice", "group" or "repeat"
    text: str = ""
    parts: tuple["Part", ...] = ()
    number: int = 0  # of a group
    least: int = 0
    most: int | None = None
    lazy: bool = False

    def can_be_empty(self) -> bool:
        if self.kind == "choice":
            return any(part.can_be_empty() for part in self.parts)
        if self.kind == "repeat" and self.least == 0:
            return True
        return self.kind != "character" and all(part.can_be_empty() for part in self.parts)

    def always_fills(self, group: int) -> bool:
        is_optional = self.kind == "choice" or (self.kind == "repeat" and self.least == 0)
        return self.number == group or (not is_optional and any(part.always_fills(group) for part in self.parts))


class Pattern:
    def __init__(self, text: str, dialect: str) -> None:
        self._text, self._at, self._dialect, self.groups = text, 0, dialect, 0
        self.root = self._choice()
        if self._at < len(text):
            raise self._refusal(")")

    def for_testing(self) -> str:
        """Enough to tell whether there is a match."""
        return _plain(self.root, False)

    def for_extracting(self) -> str:
        """With its groups, and preferring the match that DuckDB prefers."""
        return _plain(self.root, True) if self._dialect == "spark" else _prioritised(self.root, "")

    def _refusal(self, syntax: str) -> Refusal:
        return Refusal(f"{syntax} in the regular expression '{self._text}'")

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self._at)
        self._at += len(text) * found
        return found

    def _next(self) -> str:
        if self._at == len(self._text):
            raise self._refusal("The unfinished part")
        self._at += 1
        return self._text[self._at - 1]

    def _choice(self) -> Part:
        options = [self._sequence()]
        while self._take("|"):
            options.append(self._sequence())
        return Part("choice", parts=tuple(options)) if options[1:] else options[0]

    def _sequence(self) -> Part:
        parts = []
        while self._text[self._at : self._at + 1] not in ("", "|", ")"):
            groups = self.groups
            part = self._atom()
            if count := _COUNT.match(self._text, self._at):
                self._at = count.end()
                least = int(count[2] or count[1] == "+")
                most = (
                    1
                    if count[1] == "?"
                    else None
                    if count[1]
                    else int(count[4])
                    if count[4]
                    else None
                    if count[3]
                    else least
                )
                # Engines disagree about which turn of a loop a group keeps, and about turns that match nothing.
                if part.can_be_empty() or (most != 1 and self.groups > groups):
                    raise self._refusal("Repeating a capturing group or a part that can be empty")
                part = Part("repeat", parts=(part,), least=least, most=most, lazy=self._take("?"))
            parts.append(part)
        return Part("sequence", parts=tuple(parts))

    def _atom(self) -> Part:
        if self._take(r"\b"):
            return Part("anchor", _BOUNDARY)
        character = self._next()
        if character == "(":
            number = 0
            if not self._take("?:"):
                if self._take("?"):
                    raise self._refusal("(?")
                number = self.groups = self.groups + 1
            inner = self._choice()
            self._next()
            return Part("group", parts=(inner,), number=number)
        if character in "^$":
            return Part("anchor", {"^": r"\A", "$": r"\z"}[character] if self._dialect == "spark" else character)
        if character in "*+?{":
            raise self._refusal(character)
        if character == "\\" and (letter := self._text[self._at : self._at + 1]).lower() in _SHORTHANDS:
            self._at += 1
            return Part("character", f"[{'^' * letter.isupper()}{_SHORTHANDS[letter.lower()]}]")
        return Part(
            "character", self._class() if character == "[" else r"[^\n]" if character == "." else self._one(character)
        )

    def _one(self, character: str) -> str:
        if character == "\\":
            character = self._next()
            if character.isalnum() and character not in _CONTROLS:
                raise self._refusal(f"\\{character}")
            character = _CONTROLS.get(character, character)
        return (
            "\\" + character
            if character.isascii() and character.isprintable() and not character.isalnum()
            else character
        )

    def _class(self) -> str:
        opening, members = "[^" if self._take("^") else "[", ""
        while not (members and self._take("]")):
            if self._take("[:"):
                raise self._refusal("[:")
            if shorthand := next((ranges for letter, ranges in _SHORTHANDS.items() if self._take("\\" + letter)), None):
                members += shorthand
                continue
            members += self._one(self._next())
            if not self._text.startswith("-]", self._at) and self._take("-"):
                members += "-" + self._one(self._next())
        return f"{opening}{members}]"


def _plain(part: Part, capturing: bool) -> str:
    inner = [_plain(each, capturing) for each in part.parts]
    if part.kind == "group":
        return f"({'' if capturing and part.number else '?:'}{inner[0]})"
    if part.kind == "repeat":
        return f"{inner[0]}{{{part.least},{'' if part.most is None else part.most}}}{'?' * (part.lazy and capturing)}"
    return part.text + ("|" if part.kind == "choice" else "").join(inner)


def _prioritised(part: Part, rest: str) -> str:
    """PostgreSQL takes the longest match, and DuckDB the first that works.

    So each later option is barred wherever an earlier one, and the `rest` of the pattern, would match.
    That leaves PostgreSQL one way through.
    """
    if part.kind == "group":
        return f"({'' if part.number else '?:'}{_prioritised(part.parts[0], rest)})"
    if part.kind == "repeat":
        return _prioritised_repeat(part, rest)
    plain = [_plain(each, False) for each in part.parts]
    if part.kind == "choice":
        bars = [f"(?!(?:{'|'.join(plain[:index])}){rest})" if index else "" for index in range(len(plain))]
        return "|".join(bar + _prioritised(each, rest) for bar, each in zip(bars, part.parts, strict=True))
    text = "".join(_prioritised(each, "".join(plain[index + 1 :]) + rest) for index, each in enumerate(part.parts))
    if len(text) > _LONGEST:
        raise Refusal("A regular expression with so many optional parts")
    return part.text + text


def _prioritised_repeat(part: Part, rest: str) -> str:
    [inner] = part.parts
    if part.most == 0:
        return ""
    if inner.kind == "character" and part.least == part.most:
        return _plain(part, False)
    later = part._replace(least=max(part.least - 1, 0), most=part.most and part.most - 1)
    after = ("" if later.most == 0 else _plain(later, False)) + rest
    turn = _prioritised(inner, after)
    if part.least:
        return turn + _prioritised_repeat(later, rest)
    go, stop = (f"(?!{rest})", "") if part.lazy else ("", f"(?!{_plain(inner, False)}{after})")
    if part.most is None:
        return f"(?:{go}{turn})*{stop}"
    return f"(?:{go}{turn}{_prioritised_repeat(later, rest)}|{stop})"
