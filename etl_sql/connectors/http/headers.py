"""Reads the Link (RFC 8288), Retry-After (RFC 9110) and rate-limit headers."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_QUOTED = r'"(?:[^"\\]|\\.)*"'
# Commas and semicolons separate nothing inside <...> or quotes.
_LINK = re.compile(rf'<([^>]*)>((?:{_QUOTED}|[^,"<])*)')
_LINK_PARAMETER = re.compile(rf";\s*([^\s=;]+)\s*(?:=\s*({_QUOTED}|[^;]*))?")
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_SHORT_PARTS = {"remaining": "r", "reset": "t"}


def next_link(headers: Mapping[str, str]) -> str | None:
    for target, rest in _LINK.findall(headers.get("Link", "")):
        # Reversed, because only the first `rel` counts.
        parameters = {name.lower(): value.strip("\"' ") for name, value in reversed(_LINK_PARAMETER.findall(rest))}
        # With an anchor, the link is about some other resource.
        if "next" in parameters.get("rel", "").lower().split() and not parameters.get("anchor"):
            return str(target)
    return None


def is_rate_limited(headers: Mapping[str, str]) -> bool:
    """Whether the headers ask for a wait, or say that no requests are left."""
    return "Retry-After" in headers or _has_no_requests_left(headers)


def asked_wait(headers: Mapping[str, str]) -> float:
    """The seconds to wait before the next request. A date is measured by the server's clock, since ours may differ."""
    now = _moment(headers.get("Date", "")) or time.time()
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(_NUMBER, asked):
        return float(asked)
    if until := _moment(asked):
        return max(0, until - now)
    resets = _rate_limit(headers, "reset") if _has_no_requests_left(headers) else []
    return max(0, min((_seconds_until(reset, now) for reset in resets), default=0))


def _has_no_requests_left(headers: Mapping[str, str]) -> bool:
    remaining = _rate_limit(headers, "remaining")
    return 0 in remaining if remaining else bool(_rate_limit(headers, "reset"))


def _rate_limit(headers: Mapping[str, str], part: str) -> list[float]:
    """The numbers in headers such as X-RateLimit-Remaining, or in one such as `RateLimit: remaining=0, reset=5`."""
    numbers = []
    for name, value in headers.items():
        if re.fullmatch(rf"(x-)?rate-?limit-(.+-)?{part}(-.+)?", name, re.IGNORECASE):
            numbers += re.findall(rf"^\s*({_NUMBER})s?\s*$", value)
        elif name.lower() == "ratelimit":
            numbers += re.findall(rf"\b(?:{part}|{_SHORT_PARTS[part]})=({_NUMBER})", value)
    return list(map(float, numbers))


def _seconds_until(reset: float, now: float) -> float:
    """Servers give a reset as seconds from now, or as seconds or milliseconds since 1970."""
    if reset > 1e12:
        return reset / 1000 - now
    return reset - now if reset > 1e8 else reset


def _moment(text: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None
