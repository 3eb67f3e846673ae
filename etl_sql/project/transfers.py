"""What sources and exports share. Their templates are filled in only when used, since they may need secrets."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from etl_sql.core.errors import Problems
from etl_sql.project.discovery import full_path
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

T = TypeVar("T")
DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite)(\+\w+)?://", re.IGNORECASE)


def deferred(section: Section, templates: Templates, read: Callable[[Section], T]) -> Callable[[], T]:
    @cache
    def resolve() -> T:
        problems = Problems()
        value = read(templates.section(Section(section.data, section.file, section.line, problems), private=True))
        problems.raise_any()
        return value

    if not templates.is_needed_for(section):  # Then its mistakes can be reported now, with the project's others.
        with section.problems.gathering():
            resolve()
    return resolve


def refuse_keys(section: Section, keys: tuple[str, ...], what: str) -> None:
    for key in (key for key in keys if key in section):
        section.complain(key, f"'{key}' does not apply to {what}.", "Remove it.")


def anchored(url: str, root: Path) -> str:
    """A SQLite path is relative to the project. With a fourth slash it is absolute."""
    scheme, _, path = url.partition("://")
    if not scheme.lower().startswith("sqlite"):
        return url
    return f"sqlite:///{full_path(root, path.removeprefix('/'))}"
