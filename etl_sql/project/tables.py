"""Settles the settings of the project's seeds, sources and models, and makes a node of each."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from etl_sql.core.columns import fold
from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.nodes import REJECTS_SUFFIX, Model, PythonModel, Seed, Source, Table
from etl_sql.core.queries import Query, Relation
from etl_sql.core.text import TextFile
from etl_sql.project.compiler import Compiler
from etl_sql.project.config import (
    MODEL_KEYS,
    UNRENDERED_KEYS,
    Defaults,
    config_call,
    merged,
    read_config,
    read_partition_by,
    without_plus,
)
from etl_sql.project.contracts import read_contract
from etl_sql.project.dbt.defaults import DbtDefaults
from etl_sql.project.definitions.tables import EXTRAS, FRESHNESS, RULES, SEED, SOURCE_TABLE
from etl_sql.project.directory import Directory, Disabled, Unknown, Watched
from etl_sql.project.discovery import require_distinct_names
from etl_sql.project.file_options import read_file_options
from etl_sql.project.history import read_history
from etl_sql.project.labels import Labels, described, fqn_of
from etl_sql.project.marks import Rendered, Scope, is_template, mark
from etl_sql.project.properties import TEST_KEYS, Entry, Properties
from etl_sql.project.resources import Resource
from etl_sql.project.rules import RuleDraft, link_rules, read_limit, read_rules
from etl_sql.project.settings import Settings
from etl_sql.project.templates import Templates
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section

_KEYS: dict[str, Collection[str]] = {
    "seed": SEED,
    "source": SOURCE_TABLE,
    "model": MODEL_KEYS,
    "snapshot": (*MODEL_KEYS, "target_schema"),
}
_KINDS: dict[str, type[Table]] = {"seed": Seed, "source": Source, "model": Model, "snapshot": Model}


class _Draft(NamedTuple):
    """A table whose SQL cannot be linked until every table is known."""

    resource: Resource
    entry: Entry | None
    layers: Sequence[Section]
    scope: Scope
    rendered: Rendered | None
    fields: dict[str, Any]
    rules: list[RuleDraft]
    is_broken: bool = False


class Tables:
    def __init__(
        self,
        settings: Settings,
        templates: Templates,
        properties: Properties,
        dbt_defaults: DbtDefaults,
        directory: Directory,
        problems: Problems,
    ) -> None:
        self._settings = settings
        self._templates = templates
        self._properties = properties
        self._dbt_defaults = dbt_defaults
        self._directory = directory
        self._problems = problems
        self._defaults: dict[str, Defaults] = {}
        self._drafts: dict[str, _Draft] = {}
        self._modules: list[str] = []  # the texts of the Python files that are no models
        self._found: set[tuple[str, str]] = set()
        self.entries: dict[str, Entry] = {}  # of the tables that are switched on, by key

    def settle(self, resources: Sequence[Resource]) -> None:
        """Works out each table's settings, and enters it in the directory."""
        settings = self._settings
        if modules := [resource for resource in resources if resource.kind == "module"]:
            from etl_sql.project.python_models import note_unused_modules

            self._modules = [module.sql.text for module in modules if module.sql]
            resources = [resource for resource in resources if resource.kind != "module"]
            note_unused_modules(modules, [resource for resource in resources if resource.is_python], self._problems)
        own = [resource for resource in resources if not resource.is_dbt]
        require_distinct_names([(resource.name, resource.place) for resource in own], self._problems)
        self._found = {(resource.package.name, fold(resource.name)) for resource in resources}
        for kind in () if settings.is_dbt else ("seed", "model"):
            paths = [resource.place.file for resource in own if resource.kind == kind]
            packages = [package.name for package in settings.packages]
            self._defaults[kind] = Defaults(
                settings.file.section(f"{kind}s"), _KEYS[kind], paths, settings.name, packages
            )
        for name, source in settings.sources.items():
            if source.listed_as:
                self._directory.listed[fold(mark(source.source, source.listed_as)[1:-1])] = fold(name)
        drafts: list[_Draft] = []
        for resource in resources:
            with self._problems.about(fold(resource.name)):
                try:
                    drafts += filter(None, [self._draft(resource)])
                except EtlError:
                    drafts.append(self._broken_draft(resource))
                    raise
        self._enter(drafts)

    def linked(self, compiler: Compiler) -> list[Table]:
        nodes = []
        for key, draft in self._drafts.items():
            node = None
            with self._problems.about(key):
                node = None if draft.is_broken else self._link(draft, compiler)
            if node is None:
                from etl_sql.project.faults import broken_table

                node = broken_table(draft.resource, draft.fields, Labels(draft.scope.node, (), self._directory))
            nodes.append(node)
        return nodes

    def _broken_draft(self, resource: Resource) -> _Draft:
        """A table is known even if its file is broken, so that its readers and its tests need not be."""
        from etl_sql.project.faults import guessed_config

        entry = self._entry_of(resource)
        scope = Scope(resource.package.scope_name, resource.is_dbt, this=fold(resource.name))
        own = guessed_config(resource, self._problems)
        layers = [*self._first_layers(resource, fqn_of(resource, entry)), *_layers_of(entry), own]
        scope = self._scope(scope, resource, entry, layers)
        fields: dict[str, Any] = {"schema": self._settings.target.schema, "materialized": scope.config["materialized"]}
        with suppress(EtlError):  # The error that broke it has been reported.
            layers = self._filled(layers, scope)
            fields |= self._fields(resource, layers, self._scope(scope, resource, entry, layers))
        fields["tags"] = tuple(tag for layer in layers for tag in layer.texts("tags"))
        fields["has_rejects"] = False
        return _Draft(resource, entry, layers, scope, None, fields, [], is_broken=True)

    def _draft(self, resource: Resource) -> _Draft | None:
        """Returns the table with its settings, unless it is switched off."""
        package = resource.package
        entry = self._entry_of(resource)
        scope = Scope(package.scope_name, resource.is_dbt, this=fold(resource.name))
        fqn = fqn_of(resource, entry)
        layers = self._filled([*self._first_layers(resource, fqn), *_layers_of(entry)], scope)
        overriding = self._filled(self._dbt_defaults.overriding(package, resource.kind, fqn), scope)
        rendered = None
        if resource.is_python:
            from etl_sql.project.python_models import python_draft

            rendered, own = python_draft(resource, layers, self._problems)
            layers.append(own)
        elif resource.sql:
            early = (
                self._scope(scope, resource, entry, [*layers, *overriding]) if is_template(resource.sql.text) else scope
            )
            rendered = self._templates.draft(Text(resource.sql), early)
            layers.append(config_call(resource.sql, rendered, self._problems, resource.is_dbt))
        layers = [layer for layer in (*layers, *overriding) if layer.data]
        scope = self._scope(scope, resource, entry, layers)
        if not scope.config.get("enabled", True):
            if not resource.is_dbt:
                read_config(layers, _KEYS[resource.kind])  # for its mistakes
            self._directory.disabled.update(map(fold, [resource.name, scope.node["name"]]))
            return None
        fields = self._fields(resource, layers, scope)
        materialized = fields.get("materialized", "table")
        is_dbt = resource.is_dbt or resource.kind == "snapshot"
        fields = read_history(layers, materialized, is_dbt, resource.place, self._problems) | fields
        fields["contract"] = read_contract(layers, self._for_contract(entry, scope), materialized)
        fields["tags"] = tuple(tag for layer in layers for tag in layer.texts("tags"))
        rules = read_rules(layers)
        if rules and materialized in ("view", "ephemeral"):
            self._problems.add(
                "A view stores no rows, so it cannot have rules.", rules[0].place, f"Make {resource.name} a table."
            )
        fields["max_rejected"] = read_limit(layers)
        fields["sets_lines_aside"] = "options" in fields and fields["options"].on_bad_row == "reject"
        fields["has_rejects"] = fields["sets_lines_aside"] or any(rule.on_fail != "warn" for rule in rules)
        return _Draft(resource, entry, layers, scope, rendered, fields, rules)

    def _entry_of(self, resource: Resource) -> Entry | None:
        """Returns the table's entry in its own package's YAML, or else in the project's."""
        entries = self._properties.tables
        name = fold(resource.name)
        in_project = (self._settings.name, name)
        return entries.get((resource.package.name, name)) or (
            None if in_project in self._found else entries.get(in_project)
        )

    def _for_contract(self, entry: Entry | None, scope: Scope) -> Section | None:
        """Returns the entry, with the templates filled in that a contract may have."""
        if entry is None or not scope.config.get("contract"):
            return None
        section = entry.section
        unused = ("description", "meta", "config", *TEST_KEYS)
        scope = Scope(scope.package, scope.is_dbt)
        columns = [self._templates.section(column, unused, scope=scope).data for column in section.sections("columns")]
        filled = self._templates.section(section, (*unused, "columns", "rules"), scope=scope)
        return filled.replacing({**filled.data, "columns": columns})

    def _first_layers(self, resource: Resource, fqn: Sequence[str]) -> list[Section]:
        if resource.kind == "source":
            section = self._settings.sources[resource.name].section
            return [section.replacing({key: value for key, value in section.data.items() if key in SOURCE_TABLE})]
        if not resource.is_dbt and resource.kind in self._defaults:
            return list(self._defaults[resource.kind].of(resource.place.file))
        return self._dbt_defaults.own(resource.package, resource.kind, fqn)

    def _filled(self, layers: Sequence[Section], scope: Scope) -> list[Section]:
        scope = scope._replace(this=None)
        return [self._templates.section(layer, UNRENDERED_KEYS, scope=scope) for layer in layers if layer.data]

    def _scope(self, scope: Scope, resource: Resource, entry: Entry | None, layers: Sequence[Section]) -> Scope:
        usual = {"model": "view" if resource.is_dbt else "table", "source": "table"}.get(resource.kind, resource.kind)
        config = {"materialized": usual, **merged(layers)}
        if resource.kind != "model":  # dbt passes over what a folder of them is given.
            config["materialized"] = usual
        dialect = self._settings.target.engine if resource.is_dbt else self._settings.dialect
        return scope._replace(
            dialect=dialect, config=config, node=described(resource, entry, config, self._settings.target)
        )

    def _fields(self, resource: Resource, layers: Sequence[Section], scope: Scope) -> dict[str, Any]:
        settings = self._settings
        if resource.is_dbt:
            from etl_sql.project.dbt.config import read_dbt_config

            fields = read_dbt_config(layers, scope, resource.place, settings, self._templates)
        else:
            keys = (*_KEYS[resource.kind], *(["column_types"] if resource.is_python else []))
            fields = {"schema": settings.target.schema, **read_config(layers, keys)}
            if resource.kind == "snapshot":
                fields |= {"materialized": "snapshot", "schema": scope.config.get("target_schema") or fields["schema"]}
            if resource.kind in ("seed", "source"):
                fields["options"] = read_file_options(layers)
            else:
                fields["partition_by"] = read_partition_by(layers, scope.config["materialized"], settings.target.engine)
        if resource.kind == "seed":
            fields |= {"path": settings.root / resource.place.file, "data_name": fold(resource.name)}
        elif resource.kind == "source":
            fields |= self._source_fields(resource.name)
        return fields

    def _source_section(self, resource: Resource) -> Section:
        return self._settings.sources[resource.name].section

    def _source_fields(self, name: str) -> dict[str, Any]:
        from etl_sql.project.sources import (
            allow_source_keys,
            data_name,
            read_endpoint,
            read_incremental,
            request_digest,
        )

        section = self._settings.sources[name].section
        allow_source_keys(section, (*SOURCE_TABLE, *FRESHNESS))
        fields: dict[str, Any] = {
            "endpoint": read_endpoint(section, self._settings, self._templates),
            "data_name": data_name(name, section),
            "request": request_digest(section, self._settings),
            "quiet_seconds": section.get("quiet_seconds", int),
            "in_place": bool(section.get("in_place", bool)) and self._settings.target.engine == "spark",
        }
        if any(key in section for key in FRESHNESS):
            from etl_sql.project.freshness import read_freshness

            limits = read_freshness([section], Scope(), self._templates)
            if limits and not (limits.field or limits.query):
                section.complain(
                    "freshness", "`freshness` needs a `loaded_at_field`.", "Name a column that has each row's time."
                )
            elif not limits and "freshness" not in section.data:
                section.complain(None, "`loaded_at_field` has no use without `freshness`.", "Add that, or remove this.")
            self._directory.watched.append(Watched(name, mark(name), [section], Scope(), tags=section.texts("tags")))
        if "incremental" in section:
            fields |= read_incremental(self._templates.section(section.section("incremental")))
        return fields

    def _enter(self, drafts: Sequence[_Draft]) -> None:
        directory = self._directory
        counts = Counter(fold(draft.resource.name) for draft in drafts)
        named = []
        for draft in drafts:
            resource = draft.resource
            # A package's node gives way to any other of its name.
            is_namesake = counts[fold(resource.name)] > 1 and resource.package.folder
            name = f"{resource.package.name}.{resource.name}" if is_namesake else resource.name
            named.append((name, resource.place))
            relation = Relation(draft.fields["schema"], draft.fields.get("alias") or resource.name)
            if draft.fields.get("materialized") == "ephemeral":
                directory.ephemeral.add(fold(name))
                relation = relation._replace(name=f"__dbt__cte__{relation.name}") if resource.is_dbt else relation
            draft.fields.update(name=name, alias=None if relation.name == name else relation.name)
            self._enter_one(draft, fold(name), relation)
        if any(draft.resource.is_dbt for draft in drafts):
            require_distinct_names(named, self._problems)
        for key, draft in self._drafts.items():
            if draft.fields["has_rejects"]:
                rejects = directory.tables[key]._replace(name=directory.tables[key].name + REJECTS_SUFFIX)
                if directory.tables.setdefault(key + REJECTS_SUFFIX, rejects) is not rejects:
                    cause = f"Its rejected rows go to '{rejects.name}', and a file has that name."
                    self._problems.add(cause, draft.resource.place, "Rename that file.")
        for key, relation in directory.tables.items():
            if key in self._drafts and (other := directory.key_at(relation)) != key:
                cause = f"This would be built as {relation}, and so would '{other}'."
                self._problems.add(
                    cause, self._drafts[key].resource.place, "Give one of them another `alias` or `schema`."
                )
        directory.disabled -= directory.tables.keys()

    def _enter_one(self, draft: _Draft, key: str, relation: Relation) -> None:
        directory = self._directory
        node = {**draft.scope.node, "schema": relation.schema, "alias": relation.name}
        directory.tables[key] = relation
        directory.nodes[node["unique_id"]] = node
        directory.ids[key] = node["unique_id"]
        sql = draft.resource.sql
        directory.code[node["unique_id"]] = (sql.text if sql else "", draft.rendered["refs"] if draft.rendered else ())
        if node["version"] is not None:
            directory.other_names[fold(f"{node['name']}.v{node['version']}")] = key
        if node["version"] == node["latest_version"]:
            directory.other_names.setdefault(fold(node["name"]), key)
        kind = draft.resource.kind
        if kind == "seed" or (kind == "source" and "for_each" not in self._source_section(draft.resource)):
            directory.loaded.add(key)
        if draft.entry:
            self.entries[key] = draft.entry
        dialect = draft.fields.pop("dialect", draft.scope.dialect)
        is_best_effort = draft.fields.pop("translation", None) == "best_effort"
        scope = draft.scope._replace(this=key, node=node, dialect=dialect, is_best_effort=is_best_effort)
        self._drafts[key] = draft._replace(scope=scope)

    def _link(self, draft: _Draft, compiler: Compiler) -> Table:
        resource = draft.resource
        scope = draft.scope
        fields = dict(draft.fields)
        fields["rules"], fields["flagged"] = link_rules(fields["name"], draft.rules, scope, compiler)
        if resource.is_python:
            from etl_sql.project.python_models import python_fields

            fields |= python_fields(resource, draft.layers, scope, compiler, self._settings.root, self._modules)
        elif _KINDS[resource.kind] is Model:
            fields |= self._queries(draft, compiler)
        if resource.kind == "source" and (sql := self._source_section(resource).get("for_each", str)) is not None:
            place = self._source_section(resource).place("for_each")
            fields["for_each"] = compiler.query(Text(TextFile(place.file, sql), place), scope)
        if any(scope.config.get(key) for key in EXTRAS) and fields.get("materialized") != "ephemeral":
            from etl_sql.project.extras import read_extras

            entry = draft.entry.section if draft.entry else None
            fields["extras"] = read_extras(draft.layers, entry, scope, compiler, self._settings.target.engine)
        refs = draft.rendered["refs"] if draft.rendered else ()
        kind = PythonModel if resource.is_python else _KINDS[resource.kind]
        node = kind(**fields, place=resource.place, labels=Labels(scope.node, refs, self._directory))
        # Its rules and its incremental form read the table itself. Anywhere else, that is a cycle.
        main = fields.get("query") or fields.get("for_each")
        read = [key for query in node.queries for key in query.tables if query is main or key != node.key]
        read += [key for query in fields.get("named", {}).values() for key in query.tables]
        read += [key for hook in node.extras.hooks for key in hook.tables] if node.extras else []
        node.reads = tuple(dict.fromkeys(read))
        return node

    def _queries(self, draft: _Draft, compiler: Compiler) -> dict[str, Any]:
        resource = draft.resource
        scope = draft.scope
        assert resource.sql and draft.rendered
        work = Text(resource.sql)
        try:
            queries = {"query": compiler.query(work, scope, draft.rendered)}
            if draft.fields.get("materialized") == "incremental":
                again = draft.rendered if resource.is_dbt else None
                queries["incremental_query"] = compiler.query(work, scope._replace(is_incremental=True), again)
        except EtlError as error:
            if not resource.is_dbt or isinstance(error, Disabled | Unknown):
                raise
            # As under dbt, such a mistake stops only a command that takes this model.
            inputs = compiler.inputs(draft.rendered, work, scope)
            return {
                "query": Query("", resource.sql, "", inputs, dialect=scope.dialect),
                "refusal": draft.fields.get("refusal") or error,
            }
        return queries


def _layers_of(entry: Entry | None) -> list[Section]:
    if entry is None:
        return []
    section = entry.section
    if section.data.keys() <= {"name", "description", "columns", *TEST_KEYS}:
        return []
    beside_config = {key: section.data[key] for key in ("tags", "meta", "access", "group", *RULES) if key in section}
    return [section.replacing(beside_config), without_plus(section.section("config"))]
