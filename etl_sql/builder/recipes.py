"""Works out each node's recipe: a named digest of each thing that goes into it."""

import dataclasses
import glob
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from etl_sql.builder.candidates import stored_macros
from etl_sql.builder.decisions import (
    FETCHED,
    FOLDER,
    INPUT_SCHEMAS,
    OWN_TABLE,
    RULES,
    SETTINGS,
    SQL,
    Contents,
    Decision,
    origins_of,
    settled,
)
from etl_sql.builder.files import Files, Pattern
from etl_sql.builder.producers import FileProducer, Producer, PythonProducer, QueryProducer
from etl_sql.builder.state import MACRO, MATERIALIZED, Record, State
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Export, Model, Node, PythonModel, Seed, Source, Table, Target, Test, UnitTest
from etl_sql.core.queries import Query
from etl_sql.core.version import __version__
from etl_sql.project.loader import Project

# These change how fast a query runs, and never its rows.
_RESOURCE_SETTINGS = {"memory_limit", "max_memory", "threads", "temp_directory", "max_temp_directory_size"}


class Recipes:
    """Reads the project, the stored state and the data files, and changes none of them."""

    def __init__(self, project: Project, state: State, files: Files) -> None:
        self.project = project
        self.state = state
        self.files = files
        self._graph = project.graph
        self._definitions: dict[str, dict[str, str]] = {}
        self._settings = digest(
            __version__, _bearing_on_rows(project.settings.target), *(hook.digest for hook in project.start_hooks)
        )

    def decide(
        self, node: Node, contents: Mapping[str, Contents], forced: str | None = None, is_refreshed: bool = False
    ) -> Decision:
        """Decides whether a node has to run. `contents` has what each node that it reads will hold by then."""
        definition = self._definition(node)
        recipe = dict(definition)
        contents = {key: contents[key] for key in node.inputs}
        read = {key: contents[self._graph.makers[key].key] for key in node.reads}
        patterns = {pattern for held in read.values() for pattern in held.patterns}
        for query in node.queries:
            recipe |= self.parts_read_by(query, contents)
            patterns.update(Pattern(pattern, is_in_sql=True) for pattern in query.files)
        if isinstance(node, Table) and node.extras:
            recipe |= self._versions(node.reads, contents)
        if isinstance(node, Export):
            from etl_sql.builder.destinations import destination_recipe

            recipe |= self._versions(node.reads, contents) | destination_recipe(self.project, self.files, node)
        if not isinstance(node, Table):
            return settled(
                Decision(node, recipe, "", frozenset(), frozenset(patterns), forced, self._volatility(node)), self.state
            )
        producer = self.producer(node)
        if producer.has_to_be_asked:
            record = self.state.record(node)
            recipe[FETCHED] = record.recipe.get(FETCHED, "") if record else ""
        if isinstance(node, Model) and node.reads_itself:
            # This is the version before the run, so the model runs again until a run leaves it as it is.
            recipe[OWN_TABLE] = self.state.version(node.relation) or "none"
        decision = Decision(
            node,
            recipe,
            definition=digest(definition),
            origins=producer.origins(recipe, read),
            patterns=frozenset(patterns.union(producer.patterns())),
            forced=forced or self._missing_macro(node),
            volatile=self._volatility(node),
            is_refreshed=is_refreshed,
            read=read,
        )
        return settled(decision, self.state)

    def producer(self, node: Table) -> Producer:
        if isinstance(node, PythonModel):
            return PythonProducer(node)
        if isinstance(node, Model):
            return QueryProducer(node, self.files)
        if isinstance(node, Seed):
            return FileProducer(node, Pattern(glob.escape(str(node.path))), self.files)
        from etl_sql.builder.source_producers import producer_of_source

        assert isinstance(node, Source)
        return producer_of_source(node, self.files)

    def published(self, node: Table) -> Contents:
        """Returns what a table holds if this command leaves it alone."""
        record = self.state.last_run(node)
        version = record.version if record else self.state.version(node.relation)
        return Contents(version or "", origins_of(record))

    def through_view(self, view: Table, contents: Mapping[str, Contents]) -> Contents:
        """Returns what a view holds if this command leaves it alone. Its rows still follow those of its inputs."""
        if view.key in self.state.deferred:
            return self.published(view)
        held = self.decide(view, contents).contents
        if self.is_as_defined(view):
            return held
        return held._replace(version=digest(held.version, self.state.version(view.relation)))

    def inputs_of(self, node: Node, contents: Mapping[str, Contents]) -> dict[str, Contents]:
        """Returns what all that a node reads holds: as `contents` has it, or else as it is published."""
        found: dict[str, Contents] = {}
        for key in (table.key for table in self._graph.in_order(self._graph.read_by(node))):
            table = self._graph.makers[key]
            found[key] = contents.get(key) or (
                self.through_view(table, found) if table.is_view else self.published(table)
            )
        return found

    def is_as_defined(self, node: Table) -> bool:
        """Tells whether the node's own definition is the one that its table was built by."""
        record = self.state.record(node)
        return record is not None and record.facts.get("definition") == digest(self._definition(node))

    def code(self, node: Table, target: Target) -> str:
        """Returns a digest of a table's definition that needs no secret and no fetch, and is the same in any folder.

        Two targets give the same one if they would build the table the same, under the settings of `target`.
        """
        hooks = (*self.project.start_hooks, *(node.extras.hooks if node.extras else ()))
        macros = self.project.linker.macros
        return digest(
            node.request if isinstance(node, Source) else self.producer(node).recipe().get("the file"),
            [
                (query.code or query.digest, [macros[key].query.digest for key in query.macros])
                for query in node.queries
            ],
            [
                mention.key for query in node.queries for mention in query.mentions if mention.key
            ],  # They may share an alias.
            (node.materialized, node.max_rejected, [(rule.name, rule.on_fail) for rule in node.rules]),
            (dataclasses.replace(node, extras=None) if node.extras else node).settings,
            [hook.code for hook in hooks],
            _bearing_on_rows(target),
        )

    def has_other_code(self, node: Table) -> bool:
        """Tells whether a table is published, and was built by other code than it has now."""
        record = self.state.last_run(node)
        return record is not None and record.facts.get("code") != self.code(node, self.project.settings.target)

    def branch(self, node: Table) -> str:
        """Returns a digest of the SQL of a table and of all the models above it."""
        above = self._graph.in_order(self._graph.upstream([node.key]))
        return digest(sorted((each.key, query.code or query.digest) for each in above for query in each.queries))

    def rendered_facts(self, node: Table, rendered: Query) -> dict[str, Any]:
        """Returns what only the text of a template that has asked the database shows it to depend on."""
        literals = " ".join(re.findall(r"'(?:[^']|'')*'", rendered.text))
        files = {
            self.files.relative(pattern): self.files.listing(Pattern(pattern, True)).digest
            for pattern in rendered.files
        }
        return {
            "macros": {key: self.project.linker.macros[key].query.digest for key in rendered.macros},
            "files": {self.project.settings.secrets.redact(name): value for name, value in files.items()},
            "names": sorted(name for name in self.target_names(node) if re.search(rf"\b{re.escape(name)}\b", literals)),
        }

    def target_names(self, node: Table) -> set[str]:
        """Returns the names of the target's database and schemas, which a template may write into a table's rows."""
        target = self.project.settings.target
        tables = (node, *(self._graph.makers[key] for key in node.inputs))
        return {target.catalog, target.schema, *(table.schema for table in tables)} - {""}

    def has_rendered_inputs_changed(self, record: Record) -> bool:
        """Tells whether a macro or a file has changed that such a template last led to. A missing file has not."""
        facts = record.facts.get("rendered", {})
        macros = self.project.linker.macros
        if any(key not in macros or macros[key].query.digest != was for key, was in facts.get("macros", {}).items()):
            return True
        listings = (
            (self.files.listing(self.files.pattern(name)._replace(is_in_sql=True)), was)
            for name, was in facts.get("files", {}).items()
        )
        return any(listing.stamps and listing.digest != was for listing, was in listings)

    def parts_read_by(self, query: Query, contents: Mapping[str, Contents]) -> dict[str, str]:
        """Returns the parts of a recipe for the files, tables and hand-made functions that a query reads."""
        parts: dict[str, str] = {}
        for pattern in query.files:
            # Two paths that differ only in a secret have one name.
            part = f"file {self.project.settings.secrets.redact(self.files.relative(pattern))}"
            parts[part] = parts.get(part, "") + self.files.listing(Pattern(pattern, is_in_sql=True)).digest
        parts |= {f"function {name}": "stored" for name in self.hand_made_functions(query)}
        return parts | self._versions(query.tables, contents)

    def hand_made_functions(self, query: Query) -> list[str]:
        """Returns those that the query takes from the database. They could read anything."""
        return sorted(self._hand_made.intersection(query.functions)) if query.functions else []

    def is_opaque(self, node: Node) -> bool:
        """Tells whether the node may read tables that its text does not show."""
        return any(query.opaque or self.hand_made_functions(query) for query in node.queries)

    @cached_property
    def leftover_macros(self) -> set[str]:
        """The macros that were stored for a view and are no longer in macros/, though the project calls their names."""
        called = {name for node in self._graph.nodes.values() for query in node.queries for name in query.functions}
        if not called or not self.project.settings.target.file:
            return set()
        ours = {relation.name for relation, entry in self.state.functions().items() if self.state.our_label(entry)}
        return ours & called

    @cached_property
    def _hand_made(self) -> set[str]:
        return {relation.name for relation, entry in self.state.functions().items() if not self.state.our_label(entry)}

    def _versions(self, tables: tuple[str, ...], contents: Mapping[str, Contents]) -> dict[str, str]:
        """Returns a part for each table's node. A query that reads the table being built finds no contents for it."""
        makers = (self._graph.makers[key] for key in tables)
        return {f"{maker.kind} {maker.name}": contents[maker.key].version for maker in makers if maker.key in contents}

    def _missing_macro(self, node: Table) -> str | None:
        """Says so if somebody has dropped a macro that was stored for a published view."""
        for relation, macro in stored_macros(self.project, node):
            if relation.folded() not in self.state.functions() and self.is_as_defined(node):
                return f"{MACRO}{macro.name} is missing"
        return None

    def _volatility(self, node: Node) -> str | None:
        for query in (self._graph.nodes[node.subject] if isinstance(node, UnitTest) else node).queries:
            if query.volatile:
                return query.volatile
            if functions := self.hand_made_functions(query):
                return f"calls {functions[0]}, which is not in macros/"
        return None

    def _definition(self, node: Node) -> dict[str, str]:
        """Returns what goes into a node apart from what it reads."""
        if node.key not in self._definitions:
            if isinstance(node, Table):
                parts = self._table_parts(node)
            elif isinstance(node, Test):
                parts = {SQL: node.query.digest}
            elif isinstance(node, UnitTest):
                parts = {"its model": self._model_under_test(node)}
            else:
                parts = {}
            macros = self.project.linker.macros
            parts |= {MACRO + key: macros[key].query.digest for query in node.queries for key in query.macros}
            if any(query.files for query in node.queries):
                # The SQL gets the files' whole paths. A view stores them, and `filename` puts them in rows.
                parts[FOLDER] = digest(self.project.settings.root)
            if not (isinstance(node, Export) and node.appends):  # A batch is not sent again for a setting.
                parts[SETTINGS] = digest(self._settings, node.name, node.settings)
            self._definitions[node.key] = parts
        return self._definitions[node.key]

    def _table_parts(self, node: Table) -> dict[str, str]:
        parts = self.producer(node).recipe()
        parts[MATERIALIZED] = node.materialized
        if node.rules or node.max_rejected:
            parts[RULES] = digest(
                node.max_rejected, [(rule.name, rule.query.digest, rule.on_fail) for rule in node.rules]
            )
        if node.is_view:
            parts[INPUT_SCHEMAS] = digest([self._graph.makers[key].outputs[key] for key in node.reads])
        return parts

    def _model_under_test(self, test: UnitTest) -> str:
        # The tables above the model give it its types. With overrides, any part of their templates can matter.
        above = self._graph.in_order(self._graph.upstream([test.subject]))
        templates = None
        if test.overrides:
            templates = (self.project.templates.context, [query.origin for node in above for query in node.queries])
        return digest([self._definition(node) for node in above], templates)


def _bearing_on_rows(target: Target) -> list[tuple[str, object]]:
    return sorted(item for item in target.settings.items() if item[0] not in _RESOURCE_SETTINGS)
