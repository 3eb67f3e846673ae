"""Quotes a server's own words about a failure: briefly, and with no part of a secret that was sent to it."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote_plus

from etl_sql.connectors.http.urls import plain_name

_LONGEST = 300  # characters
_SHORTEST_PART = 4  # of a secret
_SHORTEST_PART_IN_A_PLAIN_WORD = 8
_DEEPEST = 6
_HIDDEN = "***"
_MESSAGE_KEY = re.compile(r"errors?|(error)?(messages?|msg|description|details?|summary)|title|reason|hint")
_MARKUP_MESSAGE = re.compile(r"<message[^>]*>([^<]*)<", re.IGNORECASE)
_WORD = re.compile(r"""[^\s"'`,;()<>\[\]{}]+""")


def explanation(body: bytes, secrets: Collection[str]) -> str:
    """The message in an error's body, or nothing if it has none."""
    text = _message_in(body.decode(errors="replace").removeprefix("\ufeff").strip())
    if "\ufffd" in text:
        return ""
    # The text is shortened last, because a secret that was cut in two would not be recognised.
    for secret in sorted(secrets, key=len, reverse=True):
        edge = r"\b" if len(secret) < _SHORTEST_PART else ""
        text = re.sub(edge + re.escape(secret) + edge, _HIDDEN, text, flags=re.IGNORECASE)
    words = "".join(character if character.isprintable() else " " for character in text).split()
    text = _WORD.sub(lambda word: _unless_secret(word[0], secrets), " ".join(words[:_LONGEST]))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _message_in(text: str) -> str:
    if text.startswith("<"):
        return " ".join(_MARKUP_MESSAGE.findall(text))
    try:
        texts = list(_texts(json.loads(text, parse_int=str), "", 0))
    except (ValueError, RecursionError):
        return "" if text.startswith("{") else text
    messages = [text for key, text in texts if _MESSAGE_KEY.fullmatch(plain_name(key))]
    # Without a usual key, the keys tend to be the parameters that were wrong.
    return "; ".join(dict.fromkeys(messages or (f"{key}: {text}" if key else text for key, text in texts)))


def _texts(value: Any, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value:
        yield key, value
    elif isinstance(value, dict) and depth < _DEEPEST:
        for inner, member in value.items():
            yield from _texts(member, inner, depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            yield from _texts(item, key, depth + 1)


def _unless_secret(word: str, secrets: Collection[str]) -> str:
    """Hides a word that repeats a query, or that has a run of characters from a secret."""
    word = re.sub(r"(?<=[?&])([^?&=]+=)[^&]+", rf"\1{_HIDDEN}", word)
    bare = word.strip(".:!?")
    length = _SHORTEST_PART
    if bare.isalpha() and bare[1:].islower():  # An ordinary word often shares a few letters with a secret by chance.
        length = max(_SHORTEST_PART, min(len(bare), _SHORTEST_PART_IN_A_PLAIN_WORD))
    spellings = {bare.lower(), unquote_plus(bare).lower()}
    parts = {text[at : at + length] for text in spellings for at in range(len(text) - length + 1)}
    if any(part in secret for secret in map(str.lower, secrets) for part in parts):
        return _HIDDEN
    return word
