"""YAML that remembers its lines, so that a wrong setting is reported where it stands."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import yaml
from yaml.reader import ReaderError

from etl_sql.core.errors import EtlError, Place, Problems, did_you_mean
from etl_sql.core.text import TextFile
from etl_sql.project.yaml_limits import TooLarge, require_within_limits
from etl_sql.project.yaml_spaces import require_plain_spaces

T = TypeVar("T")
_WANTED: dict[type, str] = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = int | float


class _Mapping(dict[Any, Any]):
    """Its keys are the text that was typed. A template finds `1: a` by the number too."""

    lines: dict[Any, int]

    def __missing__(self, key: object) -> Any:
        if not (isinstance(key, _NUMBER) and super().__contains__(as_text(key))):
            raise KeyError(key)
        return self[as_text(key)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (isinstance(key, _NUMBER) and super().__contains__(as_text(key)))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if isinstance(key, _NUMBER) and key in self else super().get(key, default)


class _List(list[Any]):
    lines: dict[Any, int]


class _Fraction(float):
    """Keeps its spelling, so that 1.10 is still 1.10 where it is used as text."""

    def __init__(self, spelling: str) -> None:
        self.spelling = str(spelling)

    def __repr__(self) -> str:
        return self.spelling


class _No(str):
    """An unquoted `no` or `off`: that text, and yet false in a condition, as YAML 1.1 users expect."""

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return str(self)


class _Loader(yaml.CSafeLoader):
    """Leaves NO, 010, 12:30 and 2024-01-31 as the text that was typed. YAML 1.1 would change each of them."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    on_repeat: Callable[[yaml.Node], None] | None = None  # is told of a key that is set twice, if that is no error

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError, RecursionError):  # Each tag fails in its own way.
            problem = f"this value cannot be read as !!{node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        if isinstance(value, str) and "\0" in value:
            raise yaml.MarkedYAMLError(problem="\\0 in double quotes is a NUL character", problem_mark=node.start_mark)
        return value


def _construct_mapping(loader: _Loader, node: yaml.MappingNode) -> _Mapping:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a value that starts with {{ needs quotes", problem_mark=key.start_mark)
        if key.value in seen and loader.on_repeat:
            loader.on_repeat(key)
        elif key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
        seen.add(key.value)
    loader.flatten_mapping(node)
    mapping = _Mapping((key.value, loader.construct_object(value)) for key, value in node.value)
    mapping.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
    return mapping


def _construct_list(loader: _Loader, node: yaml.SequenceNode) -> _List:
    items = _List(loader.construct_object(item) for item in node.value)
    items.lines = {index: item.start_mark.line + 1 for index, item in enumerate(node.value)}
    return items


for _tag, _pattern, _firsts in [
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "0|-?[1-9][0-9]*", "-0123456789"),
    ("float", r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?", "-.0123456789"),
    ("merge", "<<", "<"),
    ("no", "no|No|off|Off", "nNoO"),
]:
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_firsts))
_Loader.add_constructor("tag:yaml.org,2002:map", _construct_mapping)
_Loader.add_constructor("tag:yaml.org,2002:no", lambda _, node: _No(node.value))
_Loader.add_constructor("tag:yaml.org,2002:seq", _construct_list)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: _Fraction(node.value))


class _DbtLoader(_Loader):
    """Also has fractions as plain numbers, and `yes` and `no` as booleans, because dbt's templates get them so."""


class _Date(str):
    """A date's text, which also has its `year`, `strftime` and so on."""

    def __getattr__(self, name: str) -> Any:
        import datetime

        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(datetime.date.fromisoformat(self), name)


_DbtLoader.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile("(?:yes|Yes|YES|on|On|ON|NO|OFF)$"), list("yYoON")
)
_DbtLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile("-?[1-9][0-9]*(?:_[0-9]+)+$"), list("-123456789"))
_DbtLoader.add_implicit_resolver("tag:yaml.org,2002:date", re.compile(r"\d{4}-\d\d-\d\d$"), list("0123456789"))
_DbtLoader.add_constructor("tag:yaml.org,2002:date", lambda _, node: _Date(node.value))
_DbtLoader.add_constructor("tag:yaml.org,2002:no", lambda *_: False)
_DbtLoader.add_constructor("tag:yaml.org,2002:float", lambda _, node: float(node.value))


def parse(file: TextFile, problems: Problems, is_dbt: bool = False) -> "Section":
    """In a file that was written for dbt, what dbt only warns of is a note."""

    def note_repeat(key: yaml.Node) -> None:
        problems.note(
            f"'{key.value}' is set twice, and the last one counts.", Place(file.name, key.start_mark.line + 1)
        )

    require_plain_spaces(file)
    try:
        require_within_limits(file.text)
        loader = (_DbtLoader if is_dbt else _Loader)(file.text)
        loader.on_repeat = note_repeat if is_dbt else None
        data = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = file.at(mark.line + 1, mark.column + 1) if mark else Place(file.name)
        if isinstance(error, TooLarge):
            raise EtlError(f"This YAML is too large: {error.problem}.", place, "Write it more simply.") from None
        raise EtlError(f"This is not valid YAML: {error.problem}.", place, _fix_for(place.text)) from None
    except ReaderError as error:
        place = file.trace(file.text, len(file.text.encode()[: error.position].decode(errors="ignore")))
        raise EtlError("This is not valid YAML: it has a control character.", place, "Take it out.") from None
    if not isinstance(data, dict | None):
        raise EtlError("Expected settings, written as `name: value`.", file.at(1))
    return (DbtSection if is_dbt else Section)(data or {}, file, None, problems)


def _fix_for(line: str) -> str:
    if line.startswith("```"):
        return "Take out the ``` lines, which are Markdown."
    return "Indent with spaces, not tabs." if "\t" in line else "Check the indents, quotes and colons here."


class Section:
    """One mapping of settings. A wrong value is reported and then read as absent, so that loading goes on."""

    def __init__(self, data: Mapping[Any, Any], file: TextFile, line: int | None, problems: Problems) -> None:
        self.data, self.file, self.line, self.problems = data, file, line, problems

    def __contains__(self, key: str) -> bool:
        return self.data.get(key) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def line_of(self, key: object) -> int | None:
        return getattr(self.data, "lines", {}).get(key, self.line)

    def place(self, key: object = None) -> Place:
        line = self.line_of(key)
        return self.file.at(line) if line else Place(self.file.name)

    def complain(self, key: object, cause: str, fix: str = "") -> None:
        self.problems.add(cause, self.place(key), fix)

    def allow(self, known: Collection[str], ignored: Collection[str] = ()) -> "Section":
        for key in self.data:
            if key not in known and key not in ignored:
                fix = did_you_mean(key, [*known, *ignored], f"The settings here are: {', '.join(sorted(known))}.")
                self.complain(key, f"There is no setting '{key}' here.", fix)
        return self

    def replacing(self, values: Mapping[str, Any]) -> "Section":
        """The same place with other values."""
        data = _Mapping(values)
        data.lines = {key: line for key in values if (line := self.line_of(key if key in self.data else f"+{key}"))}
        return type(self)(data, self.file, self.line, self.problems)

    def get(self, key: Any, kind: type[T], required: bool = False) -> T | None:
        value: Any = self.data.get(key)
        if value is None:
            if required:
                self.complain(key, f"'{key}' is missing.", f"Add `{key}:` here.")
            return None
        if kind is str and not isinstance(value, dict | list):
            value = as_text(value)
        elif kind is bool and isinstance(value, str):
            value = FLAGS.get(value.lower(), value)
        if isinstance(value, kind) and not (kind is int and isinstance(value, bool)):
            return value
        self.complain(key, f"{f'{key!r}' if isinstance(key, str) else 'This'} must be {_WANTED[kind]}.")
        return None

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.get(key, str)
        if value is None or value.lower() in choices:
            return value and value.lower()
        self.complain(
            key, f"'{key}' cannot be '{value}'.", did_you_mean(value, choices, f"Use {' or '.join(choices)}.")
        )
        return None

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of texts, or a single one."""
        if not isinstance(self.data.get(key), list | tuple):
            return () if (single := self.get(key, str)) is None else (single,)
        items = self.items(key)
        return tuple(text for index in items if (text := items.get(index, str)) is not None)

    def section(self, key: Any) -> "Section":
        return type(self)(self.get(key, dict) or {}, self.file, self.line_of(key), self.problems)

    def items(self, key: str) -> "Section":
        """A list, as a section whose keys are its indexes."""
        values = self.get(key, list) or []
        data = _Mapping(enumerate(values))
        data.lines = getattr(values, "lines", {})
        return type(self)(data, self.file, self.line_of(key), self.problems)

    def sections(self, key: str) -> list["Section"]:
        items = self.items(key)
        return [items.section(index) for index in items if items.get(index, dict) is not None]


class DbtSection(Section):
    """Settings that were written for dbt, which passes over any that it does not know."""

    def allow(self, known: Collection[str], ignored: Collection[str] = ()) -> "Section":
        for key in self.data:
            if key not in known and key not in ignored:
                advice = did_you_mean(key, [*known, *ignored])
                self.problems.note(f"'{key}' has no effect here. {advice}".strip(), self.place(key))
        return self


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
