"""The Jinja macros of the project and its packages, and which one a name means. Each is compiled on first use."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from etl_sql.core.errors import EtlError, did_you_mean
from etl_sql.project.blocks import Block
from etl_sql.project.jinja.environment import call_macro
from etl_sql.project.jinja.rendering import current

Callee = Callable[..., Any]
DBT = "dbt"


class Namespace(Mapping[str, Callee]):
    """A package's macros. It is a mapping, since the sandbox refuses an attribute that starts with an underscore."""

    def __init__(self, names: Callable[[], Iterator[str]], find: Callable[[str], Callee | None]) -> None:
        self._names = names
        self._find = find

    def __getitem__(self, name: str) -> Callee:
        if (macro := self._find(name)) is None:
            raise KeyError(name)
        return macro

    def __iter__(self) -> Iterator[str]:
        return self._names()

    def __len__(self) -> int:
        return len(list(self._names()))


class Macros:
    def __init__(
        self,
        root: str,
        blocks: Mapping[str, Mapping[str, Block]],
        compile_macro: Callable[[str, Block], Callee],
        built_in: Callable[[], Mapping[str, Callee]],
        search_orders: Mapping[str, Sequence[str]],
        dialect: Callable[[], str],
    ) -> None:
        """`blocks` has each package's macros by name. `built_in` and `dialect` tell those of the current rendering."""
        self.root = root
        self._blocks = blocks
        self._compile = compile_macro
        self._built_in = built_in
        self._search_orders = search_orders
        self._dialect = dialect
        # Packages compare macros by identity, so each is made once.
        self._compiled: dict[tuple[str, str], Callee] = {}
        self._dispatching = cache(lambda name: partial(self._call_dispatched, name))
        self.namespaces = {
            package: Namespace(own.__iter__, partial(self.of_package, package)) for package, own in blocks.items()
        }
        self.namespaces[DBT] = Namespace(lambda: iter(built_in()), self.of_dbt)

    def of_package(self, package: str, name: str) -> Callee | None:
        block = self._blocks.get(package, {}).get(name)
        if block and (package, name) not in self._compiled:
            self._compiled.setdefault((package, name), self._compile(package, block))
        return self._compiled.get((package, name))

    def of_node(self, name: str) -> Callee | None:
        """Returns the macro of the current node's package, or else that of the project."""
        return self.of_package(current().scope.package, name) or self.of_package(self.root, name)

    def of_dbt(self, name: str) -> Callee | None:
        """Returns one of dbt's own macros, which the project may replace with one such as `default__name`."""
        built_in = self._built_in()
        if name in built_in:
            return self._dispatching(name)
        return built_in.get(re.sub(r"^(default|duckdb|postgres)__", "", name))

    def find(self, name: str) -> Callee | None:
        """Returns the macro that a name such as `star` or `dbt_utils.star` means."""
        package, _, own = name.rpartition(".")
        if package:
            return self.namespaces[package].get(own) if package in self.namespaces else None
        return self.of_node(name) or self.of_dbt(name)

    def dispatch(self, macro_name: str, macro_namespace: str | None = None, packages: Any = None) -> Callee:
        """Returns the variant of a macro for the current dialect: that of the first package that has any."""
        if packages is not None:
            raise EtlError("adapter.dispatch() no longer takes `packages`.", fix="Pass macro_namespace instead.")
        variants = [f"{self._dialect()}__{macro_name}", f"default__{macro_name}"]
        order = self._search_orders.get(macro_namespace or "") or [self.root, macro_namespace or DBT]
        if macro_namespace is None:
            order = [current().scope.package, *order]
        for package in order:
            if package == DBT and macro_name in self._built_in():
                return self._built_in()[macro_name]
            for variant in variants:
                if macro := self.of_package(package, variant):
                    return macro
        known = [name for package in order for name in self._blocks.get(package, ())]
        fix = did_you_mean(variants[0], known, f"Define {variants[0]} in macros/.")
        raise EtlError(f"There is no macro {' or '.join(variants)} in {', '.join(filter(None, order))}.", fix=fix)

    def _call_dispatched(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return call_macro(self.dispatch(name, DBT), *args, **kwargs)
