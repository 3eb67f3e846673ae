"""Renders templates, and explains their failures at the user's own lines."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import jinja2
from jinja2.runtime import Macro
from jinja2.utils import missing

from etl_sql.core.errors import EtlError, NotBuilt, Place, UnsetVariable, did_you_mean
from etl_sql.core.queries import MacroSpan
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile, require_plain_text
from etl_sql.project.blocks import Block
from etl_sql.project.directory import Directory, Disabled, Unknown
from etl_sql.project.jinja.adapter import Adapter
from etl_sql.project.jinja.built_in import built_in_macros
from etl_sql.project.jinja.context import Names, plain
from etl_sql.project.jinja.environment import Environment, Return, call_macro, call_noted, run
from etl_sql.project.jinja.macros import Macros, Namespace
from etl_sql.project.jinja.relations import TableName
from etl_sql.project.jinja.rendering import Connection, NeedsDatabase, Rendering, as_current, current
from etl_sql.project.libraries import Libraries
from etl_sql.project.marks import MARK, Rendered, Scope, as_mark, is_template, unmark
from etl_sql.project.parser_process import parse_with
from etl_sql.project.works import Call, GenericTest, Setting, Text, Work
from etl_sql.sql.quoting import identifier

_ONE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\}\}).)*?)-?\}\}", re.DOTALL)
_BARE_CALL = re.compile(r"\s*(env_var|ref|var|source)\s*\(.+\)\s*", re.DOTALL)  # as a test's argument may be
_MOST_SPANS = 200
_INLINE = "<setting>"
_BUILT_IN_TESTS = ("unique", "not_null", "accepted_values", "relationships")


class _Filtered(str):
    """Some of a table's rows as a subquery, which still has the table's name."""

    name: str
    identifier: str


class Sandbox:
    def __init__(self, names: Mapping[str, Any], libraries: Libraries, secrets: Secrets) -> None:
        self._environment = cache(Environment)
        self._template = cache(self._compile)
        self._libraries = libraries
        self._default_dialect = names.get("dialect", "duckdb")
        self._files: dict[int, tuple[TextFile, jinja2.Template]] = {}  # by the id of the template's globals
        self._macros = Macros(
            names["project_name"],
            {names["project_name"]: {}} | libraries.blocks,
            self._compile_macro,
            lambda: built_in(self._dialect()),
            libraries.search_orders,
            self._dialect,
        )
        adapter = Adapter(self._macros, self._dialect)
        built_in = built_in_macros(adapter, names)
        self._names = Names(names, secrets, adapter, self._value_of)
        self._overrides = {name: partial(_constant, value) for name, value in names.get("macros", {}).items()}
        self._context = Namespace(lambda: iter(self._names.fixed), self._in_context)

    def render(
        self, work: Work, scope: Scope, directory: Directory | None = None, connection: Connection | None = None
    ) -> Rendered:
        """Does some work: as a draft if there is no `directory`, and as far as it can if there is no `connection`."""
        result = Rendered(value=None, config={}, refs=[], secret=False, secrets=[])
        if directory:
            result["resolved"] = {}
        rendering = Rendering(scope, result, directory, connection, is_setting=isinstance(work, Setting | Call))
        rendering.is_yaml = isinstance(work, Setting | GenericTest)
        try:
            with as_current(rendering):
                result["value"] = self._do(work)
            require_plain_text(result["value"], "What this template gives")
        except NeedsDatabase:
            if rendering.is_setting:
                raise EtlError("A setting cannot ask the database.", work.place) from None
            result["is_late"] = True
        except Exception as error:  # A template can raise anything that Python can.
            is_enabled = result["config"].get("enabled", scope.config.get("enabled", True))
            if is_enabled or not (rendering.is_draft and scope.is_dbt):
                raise self._explain(error, work.place) from None
        if isinstance(work, Text | GenericTest) and result["value"] and (spans := self._spans(rendering)):
            result["spans"] = spans
        return result

    def _spans(self, rendering: Rendering) -> list[MacroSpan]:
        """Returns the parts of a rendered text that macros wrote, with each inner one before those around it."""
        text = rendering.result["value"]
        spans = []
        done = 0
        for call in rendering.calls:
            output = call.output.strip()
            macro = call.macro
            is_own = macro.name in self._libraries.blocks.get(self._macros.root, ())
            start = text.find(output, done) if output and (call.is_outermost or is_own) else -1
            if start < 0:
                continue
            if call.is_outermost:
                done = start + len(output)
            places = self._trail(call.frames)
            lines = output.split("\n")
            first = text.count("\n", 0, start)
            name = f"{macro.name} ({macro._func.__code__.co_filename})"
            line = places[0].line if places else None
            spans.append(MacroSpan(name, line, first, first + len(lines) - 1, lines[0], lines[-1]))
        return spans[:_MOST_SPANS]

    def _do(self, work: Work) -> Any:
        if isinstance(work, Text):
            if work.is_inline:
                return str(self._value_of(work.file.text))
            template = self._template(work.file.text, work.file, current().scope.is_dbt)
            return run(template, partial(self._lookup, ""))[0]
        if isinstance(work, Setting):
            return plain(self._value_of(work.text))
        if isinstance(work, Call):
            return str(call_macro(self._macros.find(work.macro) or _constant, *work.arguments)).strip()
        return self._generic_test(work)

    def _generic_test(self, test: GenericTest) -> str:
        package, _, name = test.name.rpartition(".")
        macro = self._macros.find(f"{package}.test_{name}" if package in self._macros.namespaces else f"test_{name}")
        if macro is None:
            fix = did_you_mean(
                test.name, self._test_names(), "Define it in macros/ with {% test name(model, column_name) %}."
            )
            if package and package not in self._macros.namespaces:
                fix = f"Add the package {package} to packages.yml, and run `etl-sql deps`."
            raise EtlError(f"There is no test '{test.name}'.", test.place, fix)
        arguments = {
            key: value if key == "column_name" else self._filled(value) for key, value in test.arguments.items()
        }
        current().is_yaml = False
        if test.column is not None:
            is_dbt = current().scope.is_dbt
            arguments["column_name"] = test.column if is_dbt else parse_with(_quoted_if_needed, test.column)
        return str(call_noted(macro, (), {"model": self._tested(test), **arguments}))

    def _tested(self, test: GenericTest) -> object:
        table = self._named(test.table)
        scope = current().scope
        if scope.is_dbt:
            return call_macro(self._lookup("", "get_where_subquery"), table)
        if not scope.config.get("where"):
            return table
        filtered = _Filtered(f"(select * from {table} where ({scope.config['where']}\n))")
        filtered.name = filtered.identifier = unmark(test.table[1:-1])[-1]
        return filtered

    def _named(self, marked: str) -> TableName:
        names = unmark(marked[1:-1])
        table: TableName = self._names.fixed["source" if len(names) > 1 else "ref"](*names)
        return table

    def _test_names(self) -> Iterator[str]:
        yield from _BUILT_IN_TESTS
        for package, blocks in self._libraries.blocks.items():
            prefix = "" if package == self._macros.root else f"{package}."
            yield from (prefix + name.removeprefix("test_") for name in blocks if name.startswith("test_"))

    def _filled(self, value: Any) -> Any:
        """Returns a test's argument with its templates filled in, at any depth."""
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._filled, value))
        if isinstance(value, str) and MARK.fullmatch(value):
            return self._named(value)
        if (named := as_mark(value)) and not self._macros.of_node(value.strip().partition("(")[0]):
            return self._named(named)
        if isinstance(value, str) and _BARE_CALL.fullmatch(value):
            return self._value_of(f"{{{{ {value} }}}}")
        return self._value_of(value) if is_template(value) else value

    def _value_of(self, text: str) -> Any:
        """Renders a setting. One that is a single {{ expression }} keeps its type."""
        if current().scope.is_dbt:  # dbt's Jinja drops the line end that YAML's `>` and `|` leave.
            text = text.removesuffix("\n")
        expression = _ONE_EXPRESSION.fullmatch(text.strip())
        source = f"{{% set result = {expression[1]} %}}" if expression else text
        template = self._template(source, TextFile(_INLINE, text), current().scope.is_dbt)
        output, names = run(template, partial(self._lookup, ""))
        if not expression:
            return output
        value = names["result"]
        return str(value) if isinstance(value, jinja2.Undefined) else value

    def _dialect(self) -> str:
        rendering = current()
        rendering.guess()  # A model may choose its dialect.
        return rendering.scope.dialect or self._default_dialect

    def _lookup(self, package: str, name: str) -> Any:
        """Returns what a name means in a macro of a package, or in a node's own text."""
        found = self._overrides.get(name) or self._macros.of_node(name)
        if found is not None:
            return found
        if (found := self._names.get(name, missing)) is not missing:
            return found
        if name in jinja2.defaults.DEFAULT_NAMESPACE:
            return self._environment(True).globals[name]
        if name == "context":
            return self._context
        if name in self._macros.namespaces:
            return self._namespace(name)
        return self._macros.of_dbt(name) or self._macros.of_package(package, name) or missing

    def _namespace(self, package: str) -> Mapping[str, Any]:
        """Returns a package's macros, with any that a unit test overrides."""
        own = self._macros.namespaces[package]
        if not self._overrides:
            return own
        return Namespace(own.__iter__, lambda name: self._overrides.get(f"{package}.{name}") or own.get(name))

    def _in_context(self, name: str) -> Any:
        found = self._lookup("", name)
        return None if found is missing else found

    def _compile(self, source: str, file: TextFile, is_lenient: bool) -> jinja2.Template:
        try:
            template = self._environment(is_lenient).template(source, file.name)
        except jinja2.TemplateSyntaxError as error:
            place = None if file.name == _INLINE else file.at(error.lineno)
            fix = "If these braces are not meant as Jinja, put {% raw %} and {% endraw %} around them."
            raise EtlError(f"The template failed: {error.message}", place, fix) from None
        if file.name != _INLINE:
            self._files[id(template.root_render_func.__globals__)] = (file, template)
        return template

    def _compile_macro(self, package: str, block: Block) -> Callable[..., Any]:
        if package in self._libraries.of_dbt:
            names = run(self._template(block.whole(), block.file, True), partial(self._lookup, package))[1]
        else:
            names = self._run_library(block.file)
        macro: Macro = names[block.macro_name]
        return macro

    def _run_library(self, file: TextFile) -> dict[str, Any]:
        """Runs one of the project's own files whole, since its macros may use names that it sets around them."""
        loading = Rendering(
            Scope(), Rendered(value=None, config={}, refs=[], secret=False, secrets=[]), is_setting=True
        )
        with as_current(loading):
            names = run(self._template(file.text, file, False), partial(self._lookup, ""))[1]
        return {
            name: _passing_on(value, loading.result) if isinstance(value, Macro) else value
            for name, value in names.items()
        }

    def _trail(self, frames: Iterable[tuple[Any, int]]) -> list[Place]:
        """Returns the lines of templates that some of Python's frames stand for."""
        found = ((self._files.get(id(frame.f_globals)), line) for frame, line in frames)
        return [known[0].at(known[1].get_corresponding_lineno(line)) for known, line in found if known]

    def _explain(self, error: Exception, place: Place) -> EtlError:
        trail = self._trail(traceback.walk_tb(error.__traceback__))
        if isinstance(error, EtlError) and error.place and error.place != place and error.place.line:
            trail.append(error.place)
        first = place if place.line else next(iter(trail), place)
        place = trail[-1] if trail else place
        caller = f"\nReached from {first}." if first.file != place.file else ""
        if isinstance(error, EtlError):
            kind = type(error) if isinstance(error, Disabled | Unknown | UnsetVariable | NotBuilt) else EtlError
            return kind(error.cause, place, (error.fix + caller).strip(), error.exit_code)
        if isinstance(error, Return):
            return EtlError("return() works only inside a macro.", place)
        fix = ""
        if undefined := re.match(r"'(\w+)' is undefined", str(error)):
            known = [*self._names.fixed, *self._macros.namespaces, *self._macros.namespaces[self._macros.root]]
            otherwise = "Define it as a macro in macros/, or read it with var(). For a package, run `etl-sql deps`."
            fix = did_you_mean(undefined[1], known, otherwise)
        cause = error.message if isinstance(error, jinja2.TemplateError) else f"{type(error).__name__}: {error}"
        cause = re.sub(r"'[\w.]*Namespace object' has no attribute", "there is nothing named", str(cause))
        cause = re.sub(r"'etl_sql[\w.]* object'", "this", cause).replace("Names._", "")
        return EtlError(f"The template failed: {cause}", place, (fix + caller).strip())


def _constant(value: Any, *_: Any, **__: Any) -> Any:
    return value


def _passing_on(macro: Macro, loaded: Rendered) -> Callable[..., Any]:
    """Returns the macro, made to pass on any secrets that its file read as it was run."""
    if not loaded["secret"]:
        return macro

    def call(*args: Any, **kwargs: Any) -> Any:
        current().result["secret"] = True
        current().result["secrets"] += loaded["secrets"]
        return call_macro(macro, *args, **kwargs)

    return call


def _quoted_if_needed(column: str) -> str:
    """Returns a column's name unquoted where it can be, because tests build names from it."""
    from sqlglot.dialects.duckdb import DuckDB

    is_plain = column.isidentifier() and column.lower() not in DuckDB.generator_class.RESERVED_KEYWORDS
    return column if is_plain else identifier(column)
