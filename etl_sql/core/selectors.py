"""Works out what selectors pick: the operators along the graph, and unions, intersections and exclusions."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Problems, did_you_mean
from etl_sql.core.matching import METHODS, matching, method_of, selectable_as, source_readers
from etl_sql.core.nodes import Node, Test, UnitTest

_OPERATORS = r"(?s)(?P<at>@)?(?P<above>[0-9]{0,9}\+)?(?P<pattern>.*?)(?P<below>\+[0-9]{0,9})?"
_NEED_AN_EARLIER_RUN = ("state", "result", "source_status")
# These cannot be slips, so a project may well have no such node.
_MAY_MATCH_NOTHING = (
    *(f"resource_type:{kind}" for kind in ("seed", "source", "model", "snapshot", "test", "unit_test", "export")),
    *(f"resource_type:{kind}" for kind in ("analysis", "exposure", "metric", "saved_query", "semantic_model")),
    *(f"test_type:{kind}" for kind in ("generic", "singular", "data", "unit")),
)


class Term(NamedTuple):
    """A pattern, and how many steps to go from what it matches."""

    pattern: str
    above: float = 0
    below: float = 0
    with_inputs_of_readers: bool = False  # @: all that is below it, and all that is above any of that


class Combination(NamedTuple):
    operator: Literal["union", "intersection"]
    parts: Sequence["Definition"]
    without: Sequence["Definition"] = ()


# Text is as on the command line. An error stands for what is not supported, and is raised only if that is used.
Definition = str | Term | Combination | EtlError


class Picked(NamedTuple):
    keys: set[str]
    excluded: frozenset[str] = frozenset()  # by a definition, so that they do not come along with the others
    exclusions: tuple[str, ...] = ()  # the patterns that did so


class Selectors:
    def __init__(self, nodes: Mapping[str, Node], children: Mapping[str, Sequence[str]]) -> None:
        self._nodes = nodes
        self._children = children
        self.named: Mapping[str, Definition] = {}  # what `selector:NAME` stands for

    def pick(self, selectors: Iterable[str]) -> Picked:
        """Returns what any of the command line's selectors picks. One that names nothing is an error."""
        problems = Problems()
        found = []
        for selector in selectors:
            with problems.gathering():
                found += [self._pick_word(word) for word in self._split(selector, None)]
        problems.raise_any()
        return self._union(found)

    def unmatched_in(self, name: str) -> list[str]:
        """Returns the patterns of a named selector that name nothing. In such a selector that is no error."""
        self._evaluate(self._definition(name), (name,))  # What is refused is not to be called unmatched first.
        terms = self._terms(self._definition(name))
        return list(dict.fromkeys(term.pattern for term in terms if not self._names_something(term.pattern)))

    def _pick_word(self, word: str) -> Picked:
        texts = self._split(word, ",")
        for text in texts:
            pattern = self._term(text).pattern
            if not self._names_something(pattern):
                self._require_known_method(pattern)
                known = [name for node in self._nodes.values() for name in selectable_as(node)]
                fix = did_you_mean(pattern, known, "`etl-sql list` shows what there is.")
                raise EtlError(f"The selector '{text}' matches nothing.", fix=fix)
        picked = self._evaluate(word, ())
        if not picked.keys and len(texts) > 1:
            fix = "A comma keeps what both sides match. To select both, put a space between them."
            raise EtlError(f"The selector '{word}' matches nothing.", fix=fix)
        if not picked.keys and method_of(word) == "selector":
            raise EtlError(f"The selector '{word.partition(':')[2]}' of selectors.yml matches nothing.")
        return picked

    def _split(self, text: str, separator: str | None) -> list[str]:
        """Splits at spaces or at commas. A name that has one in it is tried whole first."""
        parts = text.split(separator)
        if not parts or (len(parts) > 1 and self._names_something(self._term(text).pattern)):
            return [text]
        return parts

    def _term(self, text: str) -> Term:
        name = text.strip("+")
        if any(fold(node.name) == fold(name) for node in self._nodes.values()):  # It may look like `@x` or `x+1`.
            return Term(name, math.inf if text.startswith("+") else 0, math.inf if text.endswith("+") else 0)
        parts = re.fullmatch(_OPERATORS, text)
        assert parts
        return Term(parts["pattern"], _steps(parts["above"]), _steps(parts["below"]), bool(parts["at"]))

    def _parsed(self, text: str) -> Combination:
        words = (map(self._term, self._split(word, ",")) for word in self._split(text, None))
        return Combination("union", [Combination("intersection", list(terms)) for terms in words])

    def _terms(self, definition: Definition) -> Iterator[Term]:
        if isinstance(definition, str):
            definition = self._parsed(definition)
        if isinstance(definition, Term):
            yield definition
        elif isinstance(definition, Combination):
            for part in (*definition.parts, *definition.without):
                yield from self._terms(part)

    def _names_something(self, pattern: str) -> bool:
        method = method_of(pattern)
        return bool(
            matching(self._nodes, pattern)
            or pattern in _MAY_MATCH_NOTHING
            or (method == "source" and source_readers(self._nodes, pattern))
            or (method == "selector" and pattern.partition(":")[2] in self.named)
        )

    def _require_known_method(self, pattern: str) -> None:
        method = method_of(pattern)
        if method in _NEED_AN_EARLIER_RUN:
            fix = "Leave it out: a step that has not changed since it last succeeded is skipped anyway."
            raise EtlError(f"The selector method '{method}:' is not supported.", fix=fix)
        if method == "selector":
            self._definition(pattern.partition(":")[2])
        if method and method not in METHODS:
            fix = did_you_mean(method, METHODS, f"The methods are: {', '.join(METHODS)}.")
            raise EtlError(f"The selector '{pattern}' matches nothing: there is no method '{method}:'.", fix=fix)

    def _definition(self, name: str) -> Definition:
        if name not in self.named:
            known = f"It has: {', '.join(self.named)}." if self.named else "Define it there, or use --select."
            raise EtlError(
                f"There is no selector '{name}' in selectors.yml.", fix=did_you_mean(name, self.named, known)
            )
        return self.named[name]

    def _evaluate(self, definition: Definition, within: tuple[str, ...]) -> Picked:
        """Returns what a definition picks. `within` has the named selectors that led to it."""
        if isinstance(definition, EtlError):
            raise definition
        if isinstance(definition, str):
            definition = self._parsed(definition)
        if isinstance(definition, Term):
            return self._evaluate_term(definition, within)
        parts = [self._evaluate(part, within) for part in definition.parts]
        picked = self._union(parts) if definition.operator == "union" else self._intersection(parts)
        unwanted = {key for part in definition.without for key in self._evaluate(part, within).keys}
        patterns = [term.pattern for part in definition.without for term in self._terms(part)]
        return Picked(picked.keys - unwanted, picked.excluded | unwanted, (*picked.exclusions, *patterns))

    def _evaluate_term(self, term: Term, within: tuple[str, ...]) -> Picked:
        if term.with_inputs_of_readers and (term.above or term.below):
            raise EtlError(f"'{term.pattern}' has both @ and +.", fix="@ already goes down and up, so leave out the +.")
        method = method_of(term.pattern)
        if method == "selector":
            name = term.pattern.partition(":")[2]
            if name in within:
                raise EtlError(f"These selectors of selectors.yml form a cycle: {', '.join([*within, name])}.")
            picked = self._evaluate(self._definition(name), (*within, name))
            keys = self._around(picked.keys, term)
            return picked._replace(keys=keys - picked.excluded)
        matched = matching(self._nodes, term.pattern)
        if not matched:
            self._require_known_method(term.pattern)
        if method == "exposure":
            # An exposure is no node. It would stand one step below those that are matched, with nothing below it.
            above = math.inf if term.with_inputs_of_readers else max(term.above - 1, 0)
            term = Term(term.pattern, above)
        keys = self._around(matched, term)
        if method == "source":
            keys |= self._below_source(term)
        return Picked(keys)

    def _below_source(self, term: Term) -> set[str]:
        """Returns what a term picks by way of dbt's sources. They are no nodes, so their readers are the first step."""
        readers = source_readers(self._nodes, term.pattern)
        if term.below or term.with_inputs_of_readers:
            return self._around(readers, term._replace(above=0, below=max(term.below - 1, 0)))
        return set(filter(self._is_test, readers))

    def _around(self, keys: set[str], term: Term) -> set[str]:
        def inputs(key: str) -> Sequence[str]:
            return self._nodes[key].inputs

        readers = self._children.__getitem__
        if term.with_inputs_of_readers:
            return _within(math.inf, _within(math.inf, keys, readers), inputs)
        return _within(term.above, keys, inputs) | _within(term.below, keys, readers)

    def _union(self, parts: Sequence[Picked]) -> Picked:
        keys = {key for part in parts for key in part.keys}
        excluded = frozenset(key for part in parts for key in part.excluded)
        if excluded:  # What one part excludes, another may pick.
            excluded = excluded.difference(*(self._with_tests(part.keys) - part.excluded for part in parts))
        return Picked(keys, excluded, tuple(pattern for part in parts for pattern in part.exclusions))

    def _intersection(self, parts: Sequence[Picked]) -> Picked:
        sides = [part.keys for part in parts]
        if len(sides) > 1 and any(all(map(self._is_test, side)) for side in sides):
            # In `orders,test_type:unit`, `orders` stands for its tests.
            sides = [self._with_tests(side) for side in sides]
        excluded = frozenset(key for part in parts for key in part.excluded)
        common = set.intersection(*sides) if sides else set()
        return Picked(common - excluded, excluded, tuple(pattern for part in parts for pattern in part.exclusions))

    def _with_tests(self, keys: set[str]) -> set[str]:
        tests = (node for node in self._nodes.values() if isinstance(node, Test | UnitTest))
        return keys | {test.key for test in tests if not keys.isdisjoint([test.subject, *test.inputs])}

    def _is_test(self, key: str) -> bool:
        return self._nodes[key].kind == "test"


def _steps(operator: str | None) -> float:
    """Returns how far `+`, `2+` or `+2` goes."""
    if not operator:
        return 0
    return math.inf if operator == "+" else int(operator.strip("+"))


def _within(steps: float, start: set[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(start)
    edge = start
    while edge and steps > 0:
        edge = {neighbour for key in edge for neighbour in neighbours(key)} - seen
        seen |= edge
        steps -= 1
    return seen
