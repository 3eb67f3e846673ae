"""Jinja with the names that dbt users know, in a sandbox."""

import copy
import datetime
import json
import os
import re
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import jinja2
import yaml
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment

from etl_sql.core.errors import EtlError, Place, UnsetVariable, did_you_mean
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile, require_plain_text
from etl_sql.project.marks import Rendered, is_template, mark
from etl_sql.project.yaml_limits import require_within_limits
from etl_sql.sql.quoting import identifier

_REQUIRED: Any = object()
_FROM_THE_CLOCK = ("invocation_id", "modules", "run_started_at")
_DBT_ONLY = ("adapter", "api", "dbt", "dbt_utils", "dbt_expectations", "graph", "run_query", "statement")
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}", re.DOTALL)


class _Return(Exception):
    """Carries the value of return() out of a macro."""


class _TestBlocks(Extension):
    """Reads {% test name(...) %} as the macro test_name."""

    tags = {"test"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        macro = nodes.Macro(lineno=next(parser.stream).lineno)
        macro.name = "test_" + parser.parse_assign_target(name_only=True).name
        parser.parse_signature(macro)
        macro.body = parser.parse_statements(("name:endtest",), drop_needle=True)
        return macro


class _Context(Context):
    def resolve_or_missing(self, key: str) -> Any:
        if key in _FROM_THE_CLOCK:
            self.environment.on_clock()  # type: ignore[attr-defined]
        return super().resolve_or_missing(key)


class _Environment(SandboxedEnvironment):
    context_class = _Context
    on_clock: Callable[[], None]

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().call(context, callee, *args, **kwargs)
        except _Return as returned:
            if isinstance(callee, Macro):
                return returned.args[0]
            raise


class _TableName(str):
    """What ref() and `this` give: SQL for the table, with the attributes that dbt has."""

    name: str
    identifier: str

    @classmethod
    def of(cls, *names: str) -> "_TableName":
        table = cls(mark(*names))
        table.name = table.identifier = names[-1]
        return table

    @property
    def schema(self) -> str:
        return mark("", self.name, "schema")


class _Config:
    """config(...) sets, and config.get(...) reads back."""

    def __init__(self, current: Callable[[], dict[str, Any]]) -> None:
        self._current = current

    def __call__(self, settings: Mapping[str, Any] | None = None, **more: Any) -> str:
        self._current().update(_plain({**(settings or {}), **more}))
        return ""

    def get(self, name: str, default: Any = None) -> Any:
        return self._current().get(name, default)


class Sandbox:
    def __init__(self, names: Mapping[str, Any], libraries: Sequence[TextFile], secrets: Secrets) -> None:
        self._jinja = _Environment(
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", _TestBlocks],
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
        )
        self._jinja.filters.update(
            as_text=str, as_number=json.loads, as_bool=lambda value: str(value).lower() == "true"
        )
        del self._jinja.filters["random"]  # A rendering is cached, so it would be random once.
        self._jinja.on_clock = lambda: self._current.update({"secret": True})
        self._vars, self._secrets, self._environment = names["vars"], secrets, names.get("env_vars", {})
        self._compiled: dict[str, tuple[TextFile, jinja2.Template]] = {}
        self._current = Rendered(value=None, config={}, refs=[], secret=False, secrets=[])
        # Every template shares this one dict, so macros see each other and the model that calls them.
        self._names: dict[str, Any] = {
            **self._jinja.globals,
            "config": _Config(lambda: self._current["config"]),
            "env_var": self._env_var,
            "exceptions": SimpleNamespace(raise_compiler_error=_raise, warn=lambda *_: ""),
            "execute": True,
            "fromjson": json.loads,
            "fromyaml": _from_yaml,
            "invocation_id": str(uuid.uuid4()),
            "modules": {
                "datetime": {name: getattr(datetime, name) for name in ("date", "datetime", "time", "timedelta")}
            },
            "print": lambda *_: "",
            "run_started_at": datetime.datetime.now(datetime.UTC),
            "is_incremental": lambda: False,
            "log": lambda *_, **__: "",
            "project_name": names["project_name"],
            "ref": self._ref,
            "return": _return,
            "source": self._source,
            "target": names.get("target", self._jinja.undefined(name="target")),
            "tojson": json.dumps,
            "var": self._var,
            "zip": zip,
        }
        self._macros: dict[str, Macro] = {}
        self._names.setdefault(names["project_name"], self._macros)
        self._broken_library: EtlError | None = None
        self._library_is_secret = False  # What a library read as it was loaded may be in any rendering.
        self._library_secrets: list[str] = []
        try:
            for library in libraries:
                self._load(library)
        except EtlError as error:
            self._broken_library = error
        self._names |= {name: lambda *_, value=value, **__: value for name, value in names.get("macros", {}).items()}

    def render(self, file: TextFile, this: str | None, place: Place | None, is_incremental: bool) -> Rendered:
        self._names["is_incremental"] = lambda: is_incremental
        self._names["this"] = _TableName.of(this) if this else self._jinja.undefined(name="this")
        self._names["model"] = {"name": this} if this else self._jinja.undefined(name="model")
        if place:
            return self._guarded(place, lambda: str(self._value_of(file.text)))
        return self._guarded(Place(file.name), lambda: str(self._run(file)))

    def evaluate(self, text: str, place: Place) -> Rendered:
        return self._guarded(place, lambda: _plain(self._value_of(text)))

    def call_test(self, name: str, arguments: Mapping[str, Any], place: Place) -> Rendered:
        macro = self._macros.get(f"test_{name.rpartition('.')[2]}")
        if macro is None and not self._broken_library:
            own = [known.removeprefix("test_") for known in self._macros if known.startswith("test_")]
            known = ["unique", "not_null", "accepted_values", "relationships", *own]
            fix = did_you_mean(name, known, "Define it in macros/ with {% test name(model, column_name) %}.")
            raise EtlError(f"There is no test '{name}'.", place, fix)
        context = self._jinja.from_string("").new_context()
        named = {**arguments, "model": _TableName(arguments["model"])}
        named["model"].name = named["model"].identifier = named.pop("model_name")
        if column := named.pop("_column", None):
            from sqlglot.dialects.duckdb import DuckDB

            # Unquoted where it can be, because tests build names from it.
            is_plain = column.isidentifier() and column.lower() not in DuckDB.generator_class.RESERVED_KEYWORDS
            named["column_name"] = column if is_plain else identifier(column)
        return self._guarded(place, lambda: str(self._jinja.call(context, macro, **named)))

    def _load(self, library: TextFile) -> None:
        def define() -> None:
            for name, macro in vars(self._run(library)).items():
                if isinstance(macro, Macro):
                    if name in self._macros:
                        raise EtlError(
                            f"The macro '{name}' is also defined in another file.", fix="Rename one of them."
                        )
                    self._macros[name] = self._names[name] = macro

        loaded = self._guarded(Place(library.name), define)
        self._library_is_secret = loaded["secret"]
        self._library_secrets = loaded["secrets"]

    def _run(self, file: TextFile) -> Any:
        template = jinja2.Template.from_code(self._jinja, self._jinja.compile(file.text, file.name, file.name), {})
        self._compiled[file.name] = (file, template)
        return template.make_module(self._names, shared=True)

    def _value_of(self, text: str) -> Any:
        expression = _ONE_EXPRESSION.fullmatch(text.strip())
        if not expression:
            return str(self._jinja.from_string(text).make_module(self._names, shared=True))
        return self._jinja.compile_expression(expression[1].strip("-"), undefined_to_none=False)(self._names)

    def _guarded(self, place: Place, work: Callable[[], Any]) -> Rendered:
        if self._broken_library:
            raise self._broken_library
        current = Rendered(
            value=None, config={}, refs=[], secret=self._library_is_secret, secrets=list(self._library_secrets)
        )
        self._current = current
        try:
            current["value"] = work()
            require_plain_text(current["value"], "What this template gives")
        except Exception as error:  # A template can raise anything that Python can.
            raise self._explain(error, place) from None
        return current

    def _explain(self, error: Exception, place: Place) -> EtlError:
        trail = [
            self._compiled[name][0].at(self._compiled[name][1].get_corresponding_lineno(line))
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (name := frame.f_code.co_filename) in self._compiled
        ]
        place = trail[-1] if trail else place
        caller = f"\nReached from {trail[0]}." if trail and trail[0].file != place.file else ""
        if isinstance(error, EtlError):
            return type(error)(error.cause, place, (error.fix + caller).strip())
        fix = ""
        if isinstance(error, _Return):
            return EtlError("return() works only inside a macro.", place)
        if isinstance(error, jinja2.TemplateSyntaxError):
            if error.filename and error.source:
                place = TextFile(error.filename, error.source).at(error.lineno)
            fix = "If these braces are not meant as Jinja, put {% raw %} and {% endraw %} around them."
        elif undefined := re.match(r"'(\w+)' is undefined", str(error)):
            fix = did_you_mean(undefined[1], self._names, "Define it as a macro in macros/, or read it with var().")
            if undefined[1] in _DBT_ONLY:
                fix = "dbt's packages and its access to the database are not supported. Write a macro in macros/."
        cause = error.message if isinstance(error, jinja2.TemplateError) else f"{type(error).__name__}: {error}"
        cause = re.sub(r"'[\w.]*(_TableName|SimpleNamespace|_Config) object'", "this", str(cause)).replace(
            "Sandbox._", ""
        )
        return EtlError(f"The template failed: {cause}", place, (fix + caller).strip())

    def _ref(self, *names: str) -> _TableName:
        if not 1 <= len(names) <= 2:
            raise EtlError("ref() takes the name of a model or a seed.")
        return self._noted(_TableName.of(str(names[-1])))

    def _source(self, source: str, table: str) -> _TableName:
        return self._noted(_TableName.of(source, table))

    def _noted(self, table: _TableName) -> _TableName:
        self._current["refs"].append(table[1:-1])
        return table

    def _var(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self._vars:
            if default is _REQUIRED:
                fix = f"Set it under `vars:` in project.yml, or pass --vars '{{{name}: ...}}'."
                raise EtlError(f"The variable '{name}' is not set.", fix=did_you_mean(name, self._vars, fix))
            value = default
        elif is_template(self._vars[name]):
            value = self._value_of(self._vars[name])
        else:  # A copy, so that `do list.append` in one model cannot change the next.
            value = copy.deepcopy(self._vars[name])
        self._note_secrets(self._secrets.add_variable(name, value))
        return value

    def _env_var(self, name: str, default: Any = _REQUIRED) -> Any:
        if name in self._environment:
            return str(self._environment[name])
        self._current["secret"] = True
        if name not in os.environ and default is _REQUIRED:
            fix = f"Set it, or give a default: env_var('{name}', '...')."
            raise UnsetVariable(f"The environment variable {name} is not set.", fix=fix)
        if name in os.environ:
            self._note_secrets(self._secrets.add_environment_variable(name, os.environ[name]))
            require_plain_text(os.environ[name], f"The environment variable {name}")
        else:
            self._note_secrets(self._secrets.add_variable(name, default))
        return os.environ.get(name, default)

    def _note_secrets(self, secrets: list[str]) -> None:
        if secrets:
            self._current["secret"] = True
            self._current["secrets"] += secrets


def _from_yaml(text: str) -> Any:
    try:
        require_within_limits(text)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:  # Its own message quotes a part of the text, which may be a secret.
        raise EtlError(f"fromyaml() cannot read this text: {error.problem}.") from None


def _plain(value: Any) -> Any:
    """The value as the cache would give it back."""
    return json.loads(json.dumps(value, default=str))


def _return(value: Any) -> NoReturn:
    raise _Return(value)


def _raise(message: object) -> NoReturn:
    raise EtlError(str(message))
