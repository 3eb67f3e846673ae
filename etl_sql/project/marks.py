"""What a template gives: text in which a mark stands for each table that it names."""

import re
from typing import Any, NotRequired, TypedDict

# ref() and source() leave these marks, because a table's schema is not known until every model is rendered.
MARK = re.compile("\ue000([^\ue000\ue001]*)\ue001")
_JINJA = re.compile(r"\{[{%#]")


class Rendered(TypedDict):
    value: Any
    config: dict[str, Any]
    refs: list[str]  # the inside of each mark that was made
    secret: bool  # it read a secret, the environment or the clock, so nothing made from it may be cached
    secrets: NotRequired[list[str]]  # those that it read


def mark(*names: str) -> str:
    return "\ue000" + "\ue002".join(names) + "\ue001"


def unmark(inside: str) -> list[str]:
    return inside.split("\ue002")


def is_template(value: object) -> bool:
    return isinstance(value, str) and _JINJA.search(value) is not None
