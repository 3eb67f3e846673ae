"""Renders the text that uses Jinja, through the cache. Jinja itself is loaded only when it has work to do."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from etl_sql.core.errors import EtlError, Place
from etl_sql.core.hashing import digest
from etl_sql.core.secrets import Secrets
from etl_sql.project.cache import Cache
from etl_sql.project.directory import Directory
from etl_sql.project.environment import REQUIRED, environment_variable
from etl_sql.project.libraries import Libraries
from etl_sql.project.marks import Rendered, Scope, as_rendered, is_template
from etl_sql.project.works import Call, Setting, Text, Work
from etl_sql.project.yaml_file import Section

if TYPE_CHECKING:
    from etl_sql.project.jinja.rendering import Connection
    from etl_sql.project.jinja.sandbox import Sandbox

_ONLY_THE_TARGET = re.compile(r"[\w./-]*\{\{ *target\.name *\}\}[\w./-]*")
# The usual way to write a profile. Since its value is never cached, Jinja would otherwise be loaded for every command.
_ONLY_THE_ENVIRONMENT = re.compile(r"\{\{ *env_var\('(\w+)'(?:, *'([^'\\\n]*)')?\) *\}\}")
_COMPUTED_VARIABLE = re.compile(r"""\bvar\(\s*(?!(?:'[^']*'|"[^"]*")\s*[,)])""")
_TARGET = re.compile(r"\btarget\s*[.\[]\W*(?!type)\w")
# Many macros pass the target's database on, only to look a table up.
_TARGET_IN_A_MACRO = re.compile(r"\btarget\W+name\b|\b(el)?if\b[^%}]*\btarget\.(schema|database|dbname|user)\b")
_OWN = Scope()


class Templates:
    def __init__(
        self, cache: Cache, names: Mapping[str, Any], secrets: Secrets, libraries: Libraries | None = None
    ) -> None:
        """`names` holds project_name, vars and target."""
        self._cache = cache
        self._names = names
        self._secrets = secrets
        self.libraries = libraries or Libraries()
        self.libraries_digest = self.libraries.digest
        self._names_digest = digest(repr(names))
        self.context = digest(self._names_digest, self.libraries_digest)

    @cached_property
    def _sandbox(self) -> "Sandbox":
        from etl_sql.project.jinja.sandbox import Sandbox

        return Sandbox(self._names, self.libraries, self._secrets)

    @cached_property
    def macro_names(self) -> Mapping[str, Sequence[str]]:
        """The names of each package's macros."""
        return self._cache.remember(
            ("macros", self.libraries_digest),
            lambda: {package: list(blocks) for package, blocks in self.libraries.blocks.items()},
        )

    def defines(self, macro: str, package: str = "") -> bool:
        """Tells whether the project, or a node's package, has a macro or a variant of it."""
        return macro in self._defined.get(package, self._defined[""])

    @cached_property
    def _defined(self) -> dict[str, set[str]]:
        def stems(package: str) -> set[str]:
            return {re.sub("^(default|duckdb|postgres)__", "", name) for name in self.macro_names.get(package, ())}

        # A package that is searched for dbt's own macros speaks for the whole project.
        own = stems(self._names["project_name"]).union(*map(stems, self.libraries.search_orders.get("dbt", ())))
        return {"": own} | {package: own | stems(package) for package in self.macro_names}

    def draft(self, work: Work, scope: Scope = _OWN) -> Rendered:
        """Renders a template for its settings and inputs, before the other nodes are known."""
        if isinstance(work, Text) and not is_template(work.content):
            return as_rendered(work.content)
        slot = self._slot("draft", work, scope)
        return self._cache.remember(slot, lambda: self._sandbox.render(work, scope), keep=_holds_no_secret)

    def final(self, work: Work, scope: Scope, directory: Directory) -> Rendered:
        """Renders a template with the tables' real names. If it asks the database, the result says only that."""
        if isinstance(work, Text) and not is_template(work.content):
            return as_rendered(work.content)
        slot = self._slot("final", work, scope)
        cached: Rendered | None = self._cache.get(slot)
        with suppress(EtlError):
            if cached and all(
                list(directory.find(name, scope.package)) == was for name, was in cached["resolved"].items()
            ):
                return cached
        rendered = self._sandbox.render(work, scope, directory)
        if _holds_no_secret(rendered):
            self._cache.put(slot, rendered)
        return rendered

    def late(self, work: Work, scope: Scope, directory: Directory, connection: "Connection") -> Rendered:
        rendered = self._sandbox.render(work, scope, directory, connection)
        called = {
            name for name in rendered.get("macros", ()) if any(name in own for own in self.libraries.blocks.values())
        }
        if not called <= self.libraries.names_reached_by(self._words_of(work)):
            connection.database.rerun_always("calls a macro by a name that it works out")
        return rendered

    def _words_of(self, work: Work) -> str:
        return f"{work.content} {self._names!r}"

    def digest_of(self, work: Work, scope: Scope) -> str:
        """Returns a digest of all that a template's text depends on, apart from the database and the environment."""
        macros = self._cache.remember(
            ("used", self.context, work.content),
            lambda: self.libraries.digest_of_those_used(self._words_of(work)),
        )
        return digest(work.content, repr(scope), self._names_digest, macros)

    def texts_of(self, work: Work) -> str:
        """Returns a template, followed by all the macros that its words lead to."""
        return "\n".join(
            [work.content, *(text for own in self.libraries.texts_reached_by(work.content) for text in own)]
        )

    def code_of(self, work: Work, scope: Scope) -> str:
        """Is like `digest_of`, but is the same in every target unless the template goes by the target."""

        def compute() -> str:
            texts = self.texts_of(work)
            known = self._names.get("packages", {}).get(scope.package, self._names["vars"])
            used = known if _COMPUTED_VARIABLE.search(texts) else re.findall(r"""(?<=['"])[^'"\s]+(?=['"])""", texts)
            variables = [(name, repr(known[name])) for name in sorted({name for name in used if name in known})]
            goes_by_target = _TARGET.search(work.content) or _TARGET_IN_A_MACRO.search(texts)
            return digest(texts, variables, goes_by_target and repr(self._names["target"]))

        return self._cache.remember(("code", self.context, scope.package, work.content), compute)

    def call(self, call: Call, scope: Scope) -> str:
        return str(self.draft(call, scope)["value"])

    def setting(self, value: Any, place: Place, private: bool = False, scope: Scope = _OWN) -> Any:
        """A YAML value with its templates filled in. One that is a single {{ expression }} keeps its type.

        A `private` one could hold a secret from a variable, so it is not cached.
        """
        if not _holds_template(value):
            return value
        if isinstance(value, dict):
            return {key: self.setting(item, place, private, scope) for key, item in value.items()}
        if isinstance(value, list):
            return [self.setting(item, place, private, scope) for item in value]
        if (read := _ONLY_THE_ENVIRONMENT.fullmatch(value)) and "env_vars" not in self._names:
            try:
                return environment_variable(read[1], REQUIRED if read[2] is None else read[2], self._secrets)[0]
            except EtlError as error:
                raise type(error)(error.cause, place, error.fix) from None
        if private and not _ONLY_THE_TARGET.fullmatch(value):
            return self._sandbox.render(Setting(value, place), scope)["value"]
        return self.draft(Setting(value, place), scope)["value"]

    def section(
        self,
        section: Section,
        keep: Sequence[str] = ("description", "meta"),
        private: bool = False,
        scope: Scope = _OWN,
    ) -> Section:
        wanted = [key for key, value in section.data.items() if key not in keep and _holds_template(value)]
        filled = {key: self.setting(section.data[key], section.place(key), private, scope) for key in wanted}
        return section.replacing({**section.data, **filled}) if filled else section

    def is_needed_for(self, section: Section) -> bool:
        return _holds_template(dict(section.data))

    def _slot(self, stage: str, work: Work, scope: Scope) -> tuple[object, ...]:
        return self.context, stage, type(work).__name__, work.content, repr(scope)


def _holds_no_secret(rendered: Rendered) -> bool:
    return not rendered["secret"]


def _holds_template(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_template, value.values() if isinstance(value, dict) else value))
    return is_template(value)
