"""Reads the Link (RFC 8288) and Retry-After (RFC 9110) headers."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_QUOTED = r'"(?:[^"\\]|\\.)*"'
# Commas and semicolons separate nothing inside <...> or quotes.
_LINK = re.compile(rf'<([^>]*)>((?:{_QUOTED}|[^,"<])*)')
_LINK_PARAMETER = re.compile(rf";\s*([^\s=;]+)\s*(?:=\s*({_QUOTED}|[^;]*))?")


def next_link(headers: Mapping[str, str]) -> str | None:
    for target, rest in _LINK.findall(headers.get("Link", "")):
        # Reversed, because only the first `rel` counts.
        parameters = {name.lower(): value.strip("\"' ") for name, value in reversed(_LINK_PARAMETER.findall(rest))}
        # With an anchor, the link is about some other resource.
        if "next" in parameters.get("rel", "").lower().split() and not parameters.get("anchor"):
            return str(target)
    return None


def asked_wait(headers: Mapping[str, str]) -> float:
    """Seconds. A date is measured by the server's own clock, since ours may differ."""
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    until = _moment(asked)
    return max(0, until - (_moment(headers.get("Date", "")) or time.time())) if until else 0


def _moment(text: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None
