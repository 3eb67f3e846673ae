"""Producers say where a table's rows come from: a query, files, an API or a database.

Each gives its parts of a recipe here, which is all that a plan needs, and its rows in production.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from etl_sql.builder import origins
from etl_sql.builder.decisions import FETCHED, FILES, SQL, Contents
from etl_sql.builder.files import Files, Pattern
from etl_sql.builder.origins import Origins
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Loaded, Model, PythonModel, Seed


class Producer(ABC):
    is_remote: ClassVar[bool] = False  # its rows cannot be had without a fetch

    @property
    def has_to_be_asked(self) -> bool:
        """Whether only its step can tell if its rows have changed."""
        return self.is_remote

    @abstractmethod
    def recipe(self) -> dict[str, str]:
        """Returns a digest of each thing that decides the rows, apart from what the node's SQL reads."""

    @abstractmethod
    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        """Returns the data that the rows come from. `contents` has each table that the node reads."""

    def patterns(self) -> list[Pattern]:
        """Returns the files that it reads, apart from those that SQL names."""
        return []


class QueryProducer(Producer):
    """A model's SELECT."""

    def __init__(self, model: Model, files: Files) -> None:
        self.model = model
        self.files = files
        self._queries = [query for query in (model.query, model.incremental_query) if query]

    def recipe(self) -> dict[str, str]:
        return {SQL: "".join(query.digest for query in self._queries)}

    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        read = self._read_by_main_tables(contents)
        if not origins.has_data(read):
            read = [contents[key].origins for query in self._queries for key in query.tables if key != self.model.key]
            read += [self._files(pattern) for query in self._queries for pattern in query.files]
            if any(query.opaque for query in self._queries):
                read.append(origins.outside(""))
        if not read and self.model.keeps_rows:  # An edit to such a model's own SQL is never a new batch.
            return origins.single(self.model.key, "")
        return origins.of_query(self.model.key, recipe[SQL], read)

    def _read_by_main_tables(self, contents: Mapping[str, Contents]) -> list[Origins]:
        """Returns the origins of the tables after FROM. A change in a table that is only joined is not a new batch."""
        read = []
        for query in self._queries:
            mentions = [mention for mention in query.main_mentions if mention.key != self.model.key]
            if not mentions:
                return []
            read += [contents[m.key].origins if m.key else self._files(str(m.subject)) for m in mentions]
        return read

    def _files(self, pattern: str) -> Origins:
        listing = self.files.listing(Pattern(pattern, is_in_sql=True))
        if not listing.stamps:
            return origins.outside("")
        # Files go by their path, unless a template makes that. Then each day's file follows the last.
        path = self.files.relative(pattern)
        return origins.single(
            digest(path if path in self.model.query.origin.text else self.model.key)[:12], listing.contents
        )


class PythonProducer(Producer):
    """A Python model. What it reads cannot be seen, so only its rows tell whether it has changed."""

    is_remote = True

    def __init__(self, model: PythonModel) -> None:
        self.model = model

    def recipe(self) -> dict[str, str]:
        return {}

    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        return origins.single(self.model.key, recipe[FETCHED])


class FileProducer(Producer):
    """A seed, or a source that names files."""

    def __init__(self, node: Loaded, pattern: Pattern, files: Files) -> None:
        self.node = node
        self.pattern = pattern
        self.files = files
        self._part = "the file" if isinstance(node, Seed) else FILES

    def recipe(self) -> dict[str, str]:
        return {self._part: self.files.listing(self.pattern).digest}

    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        return origins.single(self.node.data_name, self.files.listing(self.pattern).contents)

    def patterns(self) -> list[Pattern]:
        return [self.pattern]
