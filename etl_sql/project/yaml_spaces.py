"""Finds the spaces from web pages and word processors, which look like YAML's own and are not."""

import re
import unicodedata
from contextlib import suppress

import yaml

from etl_sql.core.errors import EtlError
from etl_sql.core.text import TextFile

_SPACE = r"[\u00a0\u2000-\u200b\u202f\u3000]"
# Such a space in an indent or after a dash, after the colon of a key, before its value, or before that colon.
_ODD_SPACE = rf"(?m)^[- ]*{_SPACE}|(?:^[- ]*|\{{ *)[\w+]+(?::{_SPACE}|: +{_SPACE}(?=\w)|{_SPACE}(?=:))"


def require_plain_spaces(file: TextFile) -> None:
    """Stops at such a space that stands where YAML's own syntax needs a plain one."""
    if file.text.isascii():
        return
    found = [match.end() - 1 for match in re.finditer(_ODD_SPACE, file.text)]
    if not found:
        return
    texts: list[range] = []  # the quoted and block scalars, in which any character is right
    with suppress(yaml.YAMLError):
        for token in yaml.scan(file.text, yaml.CSafeLoader):
            if isinstance(token, yaml.ScalarToken) and not token.plain and token.start_mark and token.end_mark:
                texts.append(range(token.start_mark.index, token.end_mark.index))
    for offset in found:
        is_in_comment = "#" in file.text[file.text.rfind("\n", 0, offset) + 1 : offset]
        if is_in_comment or any(offset in text for text in texts):
            continue
        character = file.text[offset]
        cause = f"This is a {unicodedata.name(character).lower()} (U+{ord(character):04X}), which YAML takes for text."
        raise EtlError(cause, file.trace(file.text, offset), "Type a plain space in its place, or take it out.")
