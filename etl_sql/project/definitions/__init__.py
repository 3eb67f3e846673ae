"""The settings that project.yml can have. Its readers and its JSON Schema both take them from here."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """What a setting is for, and the form of its value.

    | form | the value is |
    | --- | --- |
    | `str`, `int`, `float`, `bool` | Text, a whole number, any number, or true or false. |
    | A tuple of words | One of them. |
    | A dict of settings | A mapping that can have those. |
    | `ListOf(form)` | A list. |
    | `Named(form)` | A mapping with any names. |
    | `object` | Anything. |
    | A list of forms | Any one of them. |
    """

    meaning: str
    form: Any = str
    is_required: bool = False

    @property
    def choices(self) -> tuple[str, ...]:
        assert isinstance(self.form, tuple)
        return self.form


class ListOf:
    def __init__(self, form: Any) -> None:
        self.form = form


class Named:
    def __init__(self, form: Any) -> None:
        self.form = form


Definitions = Mapping[str, Setting]
TEXTS = [str, ListOf(str)]
