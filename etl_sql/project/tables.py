"""Finds the project's seeds, sources and models, and settles each one's settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etl_sql.connectors.files import formats
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place, Problems
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import REJECTS_SUFFIX, Model, Relation, Seed, Source, Table
from etl_sql.core.text import TextFile
from etl_sql.project.config import COMMON_KEYS, MODEL_KEYS, Defaults, config_call, read_config, without_plus
from etl_sql.project.contracts import read_contract
from etl_sql.project.discovery import name_of, read_files, require_distinct_names
from etl_sql.project.file_options import FILE_KEYS, read_file_options
from etl_sql.project.history import read_history
from etl_sql.project.linker import Linker
from etl_sql.project.marks import Rendered
from etl_sql.project.properties import Properties
from etl_sql.project.rules import RULE_KEYS, RuleDraft, link_rules, read_limit, read_rules
from etl_sql.project.settings import Settings
from etl_sql.project.sources import ASKING_KEYS, ENDPOINT_KEYS, read_endpoint, read_incremental
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section

_INPUT_KEYS = (*COMMON_KEYS, *FILE_KEYS)
_SOURCE_KEYS = (*_INPUT_KEYS, "full_refresh", "optional_columns")


class _Draft(NamedTuple):
    """A table whose SQL cannot be linked until every table is known."""

    kind: type[Table]
    fields: dict[str, Any]
    rules: list[RuleDraft]
    sql: tuple[TextFile, Rendered] | None


class Tables:
    def __init__(self, settings: Settings, templates: Templates, properties: Properties, problems: Problems) -> None:
        self._settings, self._templates, self._properties, self._problems = settings, templates, properties, problems
        self.relations: dict[str, Relation] = {}
        self.disabled: set[str] = set()
        self._drafts: list[_Draft] = []

    def find(self, seed_folder: Sequence[str], model_paths: Sequence[str]) -> None:
        seed_paths, sources = list(self._seed_paths(seed_folder)), self._settings.file.section("sources")
        places = [(name_of(path), Place(path)) for path in (*seed_paths, *model_paths)]
        places += [(name, sources.place(name)) for name in sources]
        require_distinct_names(places, self._problems)
        # A table is known even if its file is broken, so that one mistake is not reported again by each reader.
        self.relations = {fold(name): Relation(self._settings.target.schema, name) for name, _ in places}
        self._find_seeds(seed_paths)
        self._find_sources(sources)
        self._find_models(model_paths)

    def linked(self, linker: Linker) -> Iterator[Table]:
        for kind, fields, rule_drafts, sql in self._drafts:
            with self._problems.gathering():
                dialect = fields.pop("dialect", linker.dialect)
                fields["rules"], fields["flagged"] = link_rules(
                    fields["name"], rule_drafts, dialect, self._templates, linker
                )
                if sql:
                    fields["query"] = linker.query(sql[1], sql[0], dialect)
                if sql and fields.get("materialized") == "incremental":
                    again = self._templates.sql(sql[0], fields["name"], is_incremental=True)
                    fields["incremental_query"] = linker.query(again, sql[0], dialect)
                node = kind(**fields)
                # Its rules and its incremental form read the table itself. Anywhere else, that is a cycle.
                main = fields.get("query")
                read = (key for query in node.queries for key in query.tables if query is main or key != node.key)
                node.reads = tuple(dict.fromkeys(read))
                yield node

    def _seed_paths(self, paths: Sequence[str]) -> Iterator[str]:
        """Gives the data files. One whose name does not tell its format needs that setting."""
        settings = self._settings.file.section("seeds")
        for path in (path for path in paths if not formats.is_note(path)):
            if formats.format_of(path) or _sets_format(settings.data, path):
                yield path
            else:
                fix = f"Move it out of seeds/, or set its `format`. These names tell: {', '.join(formats.EXTENSIONS)}."
                self._problems.add("This name does not tell what format the file is in.", Place(path), fix)

    def _find_seeds(self, paths: Sequence[str]) -> None:
        defaults = Defaults(self._settings.file.section("seeds"), _INPUT_KEYS, paths, self._settings.name)
        for path in paths:
            with self._problems.gathering():
                layers = self._layers(name_of(path), *defaults.of(path))
                own: dict[str, Any] = {
                    "path": self._settings.root / path,
                    "options": read_file_options(layers),
                    "data_name": fold(name_of(path)),
                }
                self._add(Seed, name_of(path), Place(path), layers, _INPUT_KEYS, own)

    def _find_sources(self, sources: Section) -> None:
        for name in sources:
            with self._problems.gathering():
                keys = (*_SOURCE_KEYS, *ENDPOINT_KEYS, "incremental", "in_place")
                section = sources.section(name).allow(keys, ("description",))
                rest = {key: value for key, value in section.data.items() if key in _SOURCE_KEYS}
                layers = self._layers(name, section.replacing(rest))
                own: dict[str, Any] = {
                    "endpoint": read_endpoint(section, self._settings, self._templates),
                    "options": read_file_options(layers),
                    "data_name": digest(name, [repr(section.data.get(key)) for key in ASKING_KEYS])[:12],
                    "in_place": bool(section.get("in_place", bool)),
                }
                if "incremental" in section:
                    own |= read_incremental(self._templates.section(section.section("incremental")))
                self._add(Source, name, sources.place(name), layers, _SOURCE_KEYS, own)

    def _find_models(self, paths: Sequence[str]) -> None:
        defaults = Defaults(self._settings.file.section("models"), MODEL_KEYS, paths, self._settings.name)
        for file in read_files(self._settings.root, paths, self._problems):
            with self._problems.gathering():
                name = name_of(file.name)
                rendered = self._templates.sql(file, this=name)
                layers = [*self._layers(name, *defaults.of(file.name)), config_call(file, rendered, self._problems)]
                self._add(Model, name, Place(file.name), layers, MODEL_KEYS, {}, (file, rendered))

    def _layers(self, name: str, *defaults: Section) -> list[Section]:
        layers = list(defaults)
        if (entry := self._properties.entries.get(fold(name))) is not None:
            beside_config = {key: entry.data[key] for key in ("tags", *RULE_KEYS) if key in entry}
            layers += [entry.replacing(beside_config), without_plus(entry.section("config"))]
        return [self._templates.section(layer, keep=("description", "meta", "rules")) for layer in layers if layer.data]

    def _add(
        self,
        kind: type[Table],
        name: str,
        place: Place,
        layers: Sequence[Section],
        keys: Sequence[str],
        own: dict[str, Any],
        sql: tuple[TextFile, Rendered] | None = None,
    ) -> None:
        config, rules = read_config(layers, keys), read_rules(layers)
        if not config.pop("enabled", True):
            self.relations.pop(fold(name), None)
            self.disabled.add(fold(name))
            return
        if rules and config.get("materialized") == "view":
            self._problems.add(
                "A view stores no rows, so it cannot have rules.", rules[0].place, f"Make {name} a table."
            )
        materialized = config.get("materialized", "table")
        config |= read_history(layers, materialized, False, place, self._problems)
        config["contract"] = read_contract(layers, self._properties.entries.get(fold(name)), materialized)
        schema = config.setdefault("schema", self._settings.target.schema)
        self.relations[fold(name)] = Relation(schema, name)
        sets_lines_aside = "options" in own and own["options"].on_bad_row == "reject"
        has_rejects = sets_lines_aside or any(rule.on_fail != "warn" for rule in rules)
        fields: dict[str, Any] = {"name": name, "place": place, "max_rejected": read_limit(layers)}
        fields |= {"has_rejects": has_rejects, "sets_lines_aside": sets_lines_aside}
        self._drafts.append(_Draft(kind, fields | config | own, rules, sql))
        if has_rejects:
            rejects = Relation(schema, name + REJECTS_SUFFIX)
            if fold(rejects.name) in self.relations:
                self._problems.add(
                    f"Its rejected rows go to '{rejects.name}', and a file has that name.", place, "Rename that file."
                )
            self.relations[fold(rejects.name)] = rejects


def _sets_format(settings: Mapping[str, Any], path: str) -> bool:
    """Tells whether the settings under `seeds:` give a `format` for a file or for a folder that it is in."""
    names = {fold(name_of(path)), *map(fold, path.split("/")[1:-1])}
    if "format" in settings or "+format" in settings:
        return True
    return any(
        isinstance(inner, dict) and fold(key) in names and _sets_format(inner, path) for key, inner in settings.items()
    )
