"""The files that define Jinja macros, by package."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from etl_sql.core.errors import EtlError
from etl_sql.core.graph import reach
from etl_sql.core.hashing import digest
from etl_sql.core.text import TextFile

if TYPE_CHECKING:
    from etl_sql.project.blocks import Block

MATERIALIZATION = "materialization "  # before the name of one, among the names of macros
_WORD = re.compile(r"\w+")


class Libraries:
    def __init__(
        self,
        files: Mapping[str, Sequence[TextFile]] | None = None,
        of_dbt: Collection[str] = (),
        search_orders: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`of_dbt` are the packages that were written for dbt. `search_orders` are for adapter.dispatch()."""
        self._files = {package: own for package, own in (files or {}).items() if own}
        self.of_dbt = of_dbt
        self.search_orders = search_orders or {}
        self.digest = digest(self._files, self.search_orders)

    @cached_property
    def blocks(self) -> dict[str, dict[str, "Block"]]:
        """Each package's macros, by name."""
        return {package: _macros_in(files) for package, files in self._files.items()}

    def mention(self, word: str) -> bool:
        return any(word in file.text for files in self._files.values() for file in files)

    def digest_of_those_used(self, template: str) -> str:
        """Returns a digest of all the macros that a template's words lead to."""
        return digest(self.texts_reached_by(template), self.search_orders)

    def texts_reached_by(self, template: str) -> list[list[str]]:
        return [self._texts_by_name[name] for name in sorted(self.names_reached_by(template))]

    def names_reached_by(self, template: str) -> set[str]:
        """Returns the names of the macros that a template's words lead to, with those of their variants."""
        words = reach(_WORD.findall(template), lambda word: self._words_by_name.get(word, ()))
        return words & self._texts_by_name.keys()

    @cached_property
    def _texts_by_name(self) -> dict[str, list[str]]:
        """The text of each macro, under its name and under the name that it is a variant of."""
        texts: dict[str, list[str]] = {}
        for package, blocks in self.blocks.items():
            for name, block in blocks.items():
                # The project's own macros may use whatever their file sets around them.
                text = block.whole().lstrip() if package in self.of_dbt else block.file.text
                for each in {name, name.partition("__")[2]} - {""}:
                    texts.setdefault(each, []).append(text)
        return texts

    @cached_property
    def _words_by_name(self) -> dict[str, set[str]]:
        """The words in those texts, among which is each variant's own name."""
        return {name: set(_WORD.findall(" ".join(texts))) for name, texts in self._texts_by_name.items()}


def _macros_in(files: Sequence[TextFile]) -> dict[str, "Block"]:
    from etl_sql.project.blocks import blocks_in

    macros: dict[str, Block] = {}
    for block in (block for file in files for block in blocks_in(file)):
        if block.kind == "materialization":
            macros[MATERIALIZATION + block.name] = block
        elif block.kind in ("macro", "test") and macros.setdefault(block.macro_name, block) is not block:
            first = macros[block.macro_name]
            if first.file != block.file:
                cause = f"The macro '{block.macro_name}' is also defined in another file."
                raise EtlError(cause, block.file.at(block.line), f"Rename it, or the one in {first.file.name}.")
            macros[block.macro_name] = block
    return macros
