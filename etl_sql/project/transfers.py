"""What sources and exports share. Their templates are filled in only when used, since they may need secrets."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from etl_sql.core.errors import Problems, UnsetVariable
from etl_sql.project.discovery import full_path
from etl_sql.project.marks import is_template
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

T = TypeVar("T")
_EXPRESSION = re.compile(r"\{\{.*?\}\}")
_TEXTS = ("from", "to", "table", "query", "primary_key")
DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite)(\+\w+)?://", re.IGNORECASE)


def deferred(section: Section, templates: Templates, read: Callable[[Section], T]) -> Callable[[], T]:
    @cache
    def resolve() -> T:
        problems = Problems()
        own = Section(section.data, section.file, section.line, problems)
        try:
            filled = templates.section(own, private=True)
        except UnsetVariable:  # A mistake in the rest would be one in any environment, so it comes first.
            if stand_in := _with_stand_ins(own):
                read(stand_in)
                problems.raise_any()
            raise
        value = read(filled)
        problems.raise_any()
        return value

    if not templates.is_needed_for(section):  # Then its mistakes can be reported now, with the project's others.
        with section.problems.gathering():
            resolve()
    return resolve


def _with_stand_ins(section: Section) -> Section | None:
    """Returns a source's or an export's settings with something for each template, if it is plainly a URL."""

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if not is_template(value):
            return value
        return 1 if _EXPRESSION.fullmatch(value) else _EXPRESSION.sub("1", value)

    location = "from" if "from" in section else "to"
    data = {key: filled(value) for key, value in section.data.items() if key in _TEXTS or not is_template(value)}
    if data.get(location) == 1 and location == "from" and any(key in section for key in ("table", "query")):
        data[location] = "postgresql://"
    elif data.get(location) == 1 and any(key in section for key in ("paginate", "auth", "headers", "params")):
        data[location] = "https://"
    return section.replacing(data) if re.match(r"\w+://", str(data.get(location))) else None


def refuse_keys(section: Section, keys: Iterable[str], what: str) -> None:
    for key in (key for key in keys if key in section):
        section.complain(key, f"'{key}' does not apply to {what}.", "Remove it.")


def anchored(url: str, root: Path) -> str:
    """A SQLite path is relative to the project. With a fourth slash it is absolute."""
    scheme, _, path = url.partition("://")
    if not scheme.lower().startswith("sqlite"):
        return url
    return f"sqlite:///{full_path(root, path.removeprefix('/'))}"
