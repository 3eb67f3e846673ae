"""Tells what is a secret, and keeps secrets out of everything that is printed or stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from etl_sql.core.columns import fold
from etl_sql.core.secret_words import Hint, hint_in

HIDDEN = "***"
_SHORTEST = 4  # Anything shorter would be found in ordinary words.
_TELLING = 8  # So many characters of a secret give something away.
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^\s\"']*)(?=@[^@\s]*)")
# The patterns below are compiled on first use, which a build with nothing to do never comes to.
_URL_PARAMETER = r"[?&;]([\w.%-]+)=([^\s\"'&#]+)"
# Many APIs take their key as the user's name.
_USER_NAME = r"""(?:https?://(?=[^/@\s]*@)|\busername["']?: *["']?)([^\s"':@,}]+)"""
_NAME_BEFORE_VALUE = r"(?<![\w-])([\w-]++)[\"']?(?:\s*:(?![:=])\s*|=(?!=)|\s*=\s*(?=[\"']))"
_SCHEME = r"(?i:bearer |basic |token )?+"
_VALUE = rf"""'{_SCHEME}((?:[^'\n]|'')+)|"{_SCHEME}((?:[^"\\\n]|\\.)+)|{_SCHEME}([^\s"'&,;{{}}\[][^\s"'&,;}}]*)"""
_REST_OF_A_YAML_LINE = r"(?m)^[- ]*([\w-]+): +([^\s\"'{\[].*?) *(?: #|$)"
_NAMES_OR_NUMBERS = r"(?:(?:[^\W\d_]{1,15}+\d{0,2}+|\d{1,8}+)(?:[_., ]+|$))+|\d{4}-\d\d-\d\d"
_ORDINARY_WORD = r"[\W_]*[A-Za-z][a-z]{0,14}[\W_]*"


def names_a_secret(name: str) -> bool:
    """Tells by its whole words whether the name of a variable, a header or a parameter is that of a secret."""
    return hint_in(name) is not Hint.NONE


def is_secret(name: str, value: str) -> bool:
    """Tells whether a value is a secret under its name. `customer_key: customer_id` is none, nor is a key's file."""
    if not names_a_secret(name) or "{{" in value or value.lower() in ("true", "false", "none", "null"):
        return False
    if hint_in(name) is Hint.DOUBTFUL and re.fullmatch(_NAMES_OR_NUMBERS, value):
        return False
    return not (os.path.isabs(value) and os.path.exists(value))


def is_credential(name: str, value: str) -> bool:
    """Tells whether a header or a URL's parameter is a secret. There `key` alone is one, whatever its value."""
    return is_secret(name, value) or name.lower() == "key"


def looks_like_a_token(text: str) -> bool:
    """Tells whether a text may be a secret whatever its name: one long word that is not made of names or numbers."""
    return bool(re.fullmatch(r"[\w+=-]{16,}", text)) and not re.fullmatch(_NAMES_OR_NUMBERS, text)


class _Span(NamedTuple):
    start: int
    end: int
    stand_in: str


class Secrets:
    """The values that a command has come to know of, and what to show in their place."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # Each secret that a variable holds, and that variable's name. These can reach SQL, and so the database.
        self.of_variables: dict[str, str] = {}
        self._stand_ins: dict[str, str] = {}  # by each way to spell a value
        self._pieces: dict[str, str] = {}  # the same, by each run of characters that gives a secret away
        for value in values:
            self.add(value)

    def add(self, value: object, stand_in: str = HIDDEN) -> None:
        """Hides a secret, and any telling part of it."""
        for spelling in self._hide(str(value), stand_in):
            folded = fold(spelling)
            for at in range(len(folded) - _TELLING + 1):
                self._pieces.setdefault(folded[at : at + _TELLING], stand_in)

    def add_url(self, url: str) -> None:
        """Hides the password in a URL, and the parameters that are secrets."""
        for secret in _secrets_in_url(url):
            self.add(secret)

    def add_variable(self, name: str, value: object, stand_in: str = HIDDEN) -> list[str]:
        """Hides the secrets in a variable's value, however deep they are, and returns them."""
        found = [secret for secret in _secrets_in(str(name), value) if len(secret) >= _SHORTEST]
        for secret in found:
            if secret not in self.of_variables:
                self.add(secret, stand_in)
                self.of_variables[secret] = name
        return found

    def add_environment_variable(self, name: str, value: str) -> list[str]:
        """Hides all of the value in messages, since any may be a secret. Returns the parts that are known to be."""
        stand_in = f"${{{name}}}"
        for text in {value, *_texts_in(_parsed(value))}:
            if looks_like_a_token(text):
                self.add(text, stand_in)
            else:
                self._hide(text, stand_in)
        return self.add_variable(name, value, stand_in)

    def appear_in(self, text: str) -> bool:
        return any(self._spans(text))

    def redact(self, text: str) -> str:
        return without_credentials(_replaced(text, self._spans(text)))

    def _hide(self, text: str, stand_in: str) -> list[str]:
        """Hides a value where it stands whole, or a line of it does. Returns the spellings to look for."""
        spellings = [text, unquote(text), quote(text, safe="", errors="replace"), text.replace("'", "''")]
        spellings += [json.dumps(text)[1:-1], *(line.strip() for line in text.splitlines())]
        if not text.isascii():
            spellings += [text.upper(), text.lower()]
        spellings = [spelling for spelling in dict.fromkeys(spellings) if len(spelling) >= _SHORTEST]
        for spelling in spellings:
            self._stand_ins.setdefault(spelling, stand_in)
        return spellings

    def _spans(self, text: str) -> Iterator[_Span]:
        folded = fold(text)
        for spelling, stand_in in list(self._stand_ins.items()):
            yield from (_Span(start, end, stand_in) for start, end in _places_of(fold(spelling), folded))
        pieces = [item for item in list(self._pieces.items()) if item[0] in folded]
        parts = (_Span(at, at + _TELLING, stand_in) for piece, stand_in in pieces for at in _starts_of(piece, folded))
        for span in _joined(parts):
            # A secret may hold a word such as "password", which elsewhere is only that word.
            is_a_word = re.fullmatch(_ORDINARY_WORD, text[span.start : span.end])
            if not is_a_word or span.end - span.start > _TELLING + _SHORTEST:
                yield span


def without_credentials(text: str) -> str:
    """Hides what is a secret by its look alone: a URL's password, and the value after a secret's name."""
    if not any(sign in text for sign in ":="):  # Every pattern below has one, and most reasons do not.
        return text
    text = without_password(text)
    found = [match.span(2) for match in re.finditer(_URL_PARAMETER, text) if names_a_secret(unquote(match[1]))]
    found += [match.span(2) for match in re.finditer(_REST_OF_A_YAML_LINE, text) if is_secret(match[1], match[2])]
    found += _values_after_names(text)
    found += [match.span(1) for match in re.finditer(_USER_NAME, text) if looks_like_a_token(match[1])]
    # A template, or the stand-in for an environment variable, tells the user more than stars would.
    typed = (_Span(start, end, HIDDEN) for start, end in found if not re.match(r"(\w+ )?(\{\{|\$\{)", text[start:]))
    return _replaced(text, typed)


def without_password(url: str) -> str:
    """Returns the URL with only the password after its user's name hidden."""
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}", url)


def _values_after_names(text: str) -> Iterator[tuple[int, int]]:
    """Finds the secrets that stand as `name: value` or `name=value`."""
    for name in re.finditer(_NAME_BEFORE_VALUE, text):
        match = re.compile(_VALUE).match(text, name.end()) if names_a_secret(name[1]) else None
        if not match or not match.lastindex:
            continue
        start = match.start(match.lastindex)
        value = match[match.lastindex]
        if text.endswith("/", 0, name.start()):  # It is a folder of a path, as in sales/customer_key=7/a.parquet.
            value = value.partition("/")[0]
        if value and is_secret(name[1], value):
            yield start, start + len(value)


def _secrets_in(name: str, value: object) -> list[str]:
    """Finds the secrets in a value. A mapping that is named like a secret has only such fields, if it has any."""
    value = _parsed(value)
    if isinstance(value, Mapping):
        named = [secret for key, item in value.items() for secret in _secrets_in(str(key), item)]
        return named or _secrets_in(name, list(value.values()))
    if isinstance(value, list | tuple):
        return [secret for item in value for secret in _secrets_in(name, item)]
    text = str(value)
    if in_url := _secrets_in_url(text):
        return in_url
    return [text] if is_secret(name, text) or "PRIVATE KEY-----" in text else []


def _secrets_in_url(url: str) -> list[str]:
    if "://" not in url:
        return []
    found = [match[2] for match in _URL_PASSWORD.finditer(url)]
    found += filter(looks_like_a_token, re.findall(_USER_NAME, url))
    if "=" in url:
        found += [value for name, value in re.findall(_URL_PARAMETER, url) if is_credential(unquote(name), value)]
    return [secret for secret in found if "{{" not in secret]


def _parsed(value: object) -> object:
    """Returns what a text holds if it is a JSON object or array, and any other value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _texts_in(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def _places_of(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Finds where a value stands whole, and where it is cut short as in a sample of rows."""
    is_short_word = value.isalpha() and len(value) < _TELLING  # It counts only where it stands alone.
    for start in _starts_of(value[:_SHORTEST], text):
        end = start + len(value)
        if not text.startswith(value, start):
            cut = text.find("...", start + _SHORTEST, end + 2)
            if cut >= 0 and value.startswith(text[start:cut]):
                yield start, cut
        elif not (is_short_word and re.search(r"\w", text[start - 1 : start] + text[end : end + 1])):
            yield start, end


def _starts_of(piece: str, text: str) -> Iterator[int]:
    start = text.find(piece)
    while start >= 0:
        yield start
        start = text.find(piece, start + 1)


def _joined(spans: Iterable[_Span]) -> list[_Span]:
    """Makes one span of those that overlap."""
    joined: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if joined and span.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def _replaced(text: str, spans: Iterable[_Span]) -> str:
    pieces = []
    done = 0
    for span in _joined(spans):
        pieces += [text[done : span.start], span.stand_in]
        done = span.end
    return "".join(pieces) + text[done:]
