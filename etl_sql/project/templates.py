"""Renders the text that uses Jinja, through the cache. Jinja itself is loaded only when it has work to do."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from etl_sql.core.errors import Place
from etl_sql.core.hashing import digest
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project.cache import Cache
from etl_sql.project.marks import Rendered, is_template
from etl_sql.project.yaml_file import Section

if TYPE_CHECKING:
    from etl_sql.project.sandbox import Sandbox

_ONLY_THE_TARGET = re.compile(r"[\w./-]*\{\{ *target\.name *\}\}[\w./-]*")


class Templates:
    def __init__(
        self, cache: Cache, names: Mapping[str, Any], secrets: Secrets, libraries: Sequence[TextFile] = ()
    ) -> None:
        """`names` holds project_name, vars and target. `libraries` are the files that define Jinja macros."""
        self._cache, self._names, self._secrets, self._libraries = cache, names, secrets, libraries
        self.libraries_digest = digest(libraries)
        self.context = digest(repr(names), self.libraries_digest)

    @cached_property
    def _sandbox(self) -> "Sandbox":
        from etl_sql.project.sandbox import Sandbox

        return Sandbox(self._names, self._libraries, self._secrets)

    def sql(
        self, file: TextFile, this: str | None = None, place: Place | None = None, is_incremental: bool = False
    ) -> Rendered:
        """`place` is for SQL that stands in a YAML file."""
        if not is_template(file.text):
            return Rendered(value=file.text, config={}, refs=[], secret=False)
        return self._cached(
            ("sql", file.text, this, is_incremental), lambda: self._sandbox.render(file, this, place, is_incremental)
        )

    def defines_test(self, name: str) -> bool:
        return name in self._test_names

    @cached_property
    def _test_names(self) -> set[str]:
        return {name for library in self._libraries for name in re.findall(r"\{%-?\s*test\s+(\w+)", library.text)}

    def generic_test(self, name: str, arguments: Mapping[str, Any], place: Place) -> Rendered:
        return self._cached(("test", name, repr(arguments)), lambda: self._sandbox.call_test(name, arguments, place))

    def setting(self, value: Any, place: Place, private: bool = False) -> Any:
        """A YAML value with its templates filled in. One that is a single {{ expression }} keeps its type.

        A `private` one could hold a secret from a variable, so it is not cached.
        """
        if not _holds_template(value):
            return value
        if isinstance(value, dict):
            return {key: self.setting(item, place, private) for key, item in value.items()}
        if isinstance(value, list):
            return [self.setting(item, place, private) for item in value]
        if private and not _ONLY_THE_TARGET.fullmatch(value):
            return self._sandbox.evaluate(value, place)["value"]
        return self._cached(("setting", value), lambda: self._sandbox.evaluate(value, place))["value"]

    def section(
        self, section: Section, keep: Sequence[str] = ("description", "meta"), private: bool = False
    ) -> Section:
        wanted = [key for key, value in section.data.items() if key not in keep and _holds_template(value)]
        filled = {key: self.setting(section.data[key], section.place(key), private) for key in wanted}
        return section.replacing({**section.data, **filled}) if filled else section

    def is_needed_for(self, section: Section) -> bool:
        return _holds_template(dict(section.data))

    def _cached(self, key: tuple[object, ...], render: Callable[[], Rendered]) -> Rendered:
        return self._cache.remember((self.context, *key), render, keep=lambda rendered: not rendered["secret"])


def _holds_template(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_template, value.values() if isinstance(value, dict) else value))
    return is_template(value)
