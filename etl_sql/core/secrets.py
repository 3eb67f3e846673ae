"""Keeps passwords, tokens and the values of environment variables out of everything that is printed or stored."""

import re
from urllib.parse import quote, unquote

_SHORTEST = 4  # Anything shorter would be found in ordinary words.
_TELLING = 8  # so many characters of a secret give something away
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^\s\"']*)(?=@[^@\s]*)")
# As they stand in a quoted line of project.yml, or in a URL.
_NAMED = re.compile(
    r"(?i)((?:password|passwd|pwd|secret|token|api[-_]?key|bearer|authorization)"
    r"[\"']?\s*[:=]\s*+[\"']?+(?:(?:bearer|basic|token) )?+)"
    r"(?!\{\{|\$\{)[^\s\"'&,;}]+"
)


class Secrets:
    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}

    def add(self, value: object, stand_in: str = "***") -> None:
        text = str(value)
        for spelling in (text, unquote(text), quote(text, safe=""), text.replace("'", "''")):
            if len(spelling) >= _SHORTEST:
                self._stand_ins.setdefault(spelling, stand_in)
        self.add_url(text)

    def add_url(self, url: str) -> None:
        for match in _URL_PASSWORD.finditer(url):
            self.add(match[2])

    def redact(self, text: str) -> str:
        for secret in sorted(self._stand_ins, key=len, reverse=True):
            # A short word is hidden only where it stands alone.
            edge = r"\b" * (secret.isalpha() and len(secret) < _TELLING)
            pattern = f"{edge}{re.escape(secret)}{edge}"
            if len(secret) > 2 * _TELLING:  # A sample of rows cuts long values short.
                starts = (re.escape(secret[:length]) for length in range(min(len(secret), 200), _TELLING - 1, -1))
                pattern += rf"|(?:{'|'.join(starts)})(?=\.\.\.)"
            flags = re.IGNORECASE if len(secret) >= _TELLING else 0
            text = re.sub(pattern, self._stand_ins[secret].replace("\\", "\\\\"), text, flags=flags)
        return without_credentials(text)


def without_credentials(text: str) -> str:
    """Hides what is a credential by its look alone."""
    return _NAMED.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", text))


def without_password(url: str) -> str:
    """Returns the URL with only the password after its user's name hidden."""
    return _URL_PASSWORD.sub(r"\1***", url)


def names_a_secret(name: str) -> bool:
    """For a header or a query parameter."""
    return re.search("auth|key|token|secret|pass|cookie|sig", name, re.IGNORECASE) is not None
