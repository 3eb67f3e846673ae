"""Jinja's sandbox, with dbt's blocks, filters and return()."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

from etl_sql.project.jinja.rendering import MacroCall, current

Lookup = Callable[[str], Any]  # gives jinja2's `missing` for a name that it does not know
_READ_THE_CLOCK = ("now", "today", "utcnow")


class Return(Exception):
    """Carries the value of return() out of a macro."""


def return_(value: Any) -> NoReturn:
    raise Return(value)


class _TestBlocks(Extension):
    """Reads {% test name(...) %} as the macro test_name."""

    tags = {"test"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        macro = nodes.Macro(lineno=next(parser.stream).lineno)
        macro.name = "test_" + parser.parse_assign_target(name_only=True).name
        parser.parse_signature(macro)
        macro.body = parser.parse_statements(("name:endtest",), drop_needle=True)
        return macro


class _Lenient(jinja2.Undefined):
    """Is empty. In a draft anything can be done with it, since it may stand for an answer of the database."""

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        current().guess()

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "jinja_", "unsafe_", "alters_")):
            raise AttributeError(name)
        return self._itself()

    def __getitem__(self, key: object) -> Any:
        return self._itself()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._itself()

    def _itself(self) -> Any:
        return self if current().is_draft else self._fail_with_undefined_error()


class _Strict(_Lenient):
    """Is an error wherever it is used, apart from in a draft."""

    __slots__ = ()
    __hash__ = _Lenient.__hash__

    def __str__(self) -> str:
        self._itself()
        return ""

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __len__(self) -> int:
        return len(str(self))

    def __bool__(self) -> bool:
        return bool(str(self))

    def __eq__(self, other: object) -> bool:
        return bool(str(self))


class _Context(Context):
    lookup: Lookup

    def resolve_or_missing(self, key: str) -> Any:
        found = super().resolve_or_missing(key)
        return self.lookup(key) if found is missing else found


class Environment(SandboxedEnvironment):
    def __init__(self, is_lenient: bool) -> None:
        super().__init__(
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", _TestBlocks],
            undefined=_Lenient if is_lenient else _Strict,
            keep_trailing_newline=True,
            optimized=False,  # Folding constants takes longer than a template runs.
        )
        casts: dict[str, Callable[[Any], Any]] = {
            "as_text": str,
            "as_number": _as_number,
            "as_bool": _as_bool,
            "as_native": _as_native,
        }
        self.filters.update({name: partial(_cast, cast) for name, cast in casts.items()})
        self.filters["random"] = self._random
        self.filters["is_list"] = lambda value: isinstance(value, list)

    def template(self, text: str, name: str) -> jinja2.Template:
        return jinja2.Template.from_code(self, self.compile(text, name, name), {})

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(callee, Macro):
            if callee.name is None:  # The body of a {% call %} block, in which return() ends the macro around it.
                return callee(*args, **_own(kwargs))
            return call_noted(callee, args, _own(kwargs))
        if getattr(callee, "__name__", None) in _READ_THE_CLOCK:
            current().result["secret"] = True
        return super().call(context, callee, *args, **kwargs)

    def _random(self, items: Any) -> Any:
        import random

        current().result["secret"] = True
        return random.choice(list(items))


def run(template: jinja2.Template, lookup: Lookup) -> tuple[str, dict[str, Any]]:
    """Returns a template's text, and the names that it has set."""
    context = _Context(template.environment, {}, template.name, template.blocks)
    context.lookup = lookup
    return "".join(template.root_render_func(context)), context.vars


def call_macro(macro: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return macro(*args, **kwargs)
    except Return as returned:
        return returned.args[0]


def call_noted(macro: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a macro and notes what it gives, so that a mistake in that SQL can be traced to it."""
    rendering = current()
    is_outermost = not rendering.frames
    if rendering.connection and isinstance(macro, Macro):
        rendering.result.setdefault("macros", []).append(macro.name)
    if is_outermost:
        template_frame = sys._getframe(2)
        rendering.frames = [(template_frame, template_frame.f_lineno)]
    try:
        output = call_macro(macro, *args, **kwargs)
        if isinstance(output, str) and isinstance(macro, Macro):
            rendering.calls.append(MacroCall(macro, output, is_outermost, rendering.frames))
        return output
    finally:
        if is_outermost:
            rendering.frames = []


def _own(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's keyword arguments, without those that Jinja adds inside loops and blocks."""
    return {name: value for name, value in arguments.items() if name not in ("_loop_vars", "_block_vars")}


def _cast(cast: Callable[[Any], Any], value: object) -> Any:
    """Applies a filter such as as_bool. Under dbt these change a value only in YAML."""
    rendering = current()
    return value if rendering.scope.is_dbt and not rendering.is_yaml else cast(value)


def _as_number(value: object) -> Any:
    return json.loads(str(value))


def _as_bool(value: object) -> bool:
    return str(value).lower() == "true"


def _as_native(value: object) -> Any:
    import ast

    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        return value
