"""The form in which the address of a database or a file goes into a recipe."""

import re

from etl_sql.core.secrets import without_password

# Stored digests depend on this pattern, so it does not follow what counts as a secret elsewhere. With any change to
# it, an incremental source would start again, and an export that appends would send its batch twice.
_LOGIN_OPTION = (
    r"(?i)((?:password|passwd|pwd|secret|token|api[-_]?key|bearer|authorization)"
    r"[\"']?\s*[:=]\s*+[\"']?+(?:(?:bearer|basic|token) )?+)"
    r"(?!\{\{|\$\{)[^\s\"'&,;}]+"
)


def without_login(address: str) -> str:
    """Returns the address in a form that stays the same when its password changes."""
    return re.sub(_LOGIN_OPTION, r"\1***", without_password(address))
