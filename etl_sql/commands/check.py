"""`check`: every mistake that can be found without data."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from etl_sql.builder.database import opened
from etl_sql.builder.dry_run import DryRun, LastSeen, Unknown
from etl_sql.builder.explaining import column_named, failure_of, missing_table
from etl_sql.builder.files import Files
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.refusals import unusable_settings
from etl_sql.builder.results import Step
from etl_sql.builder.selection import Selection
from etl_sql.builder.source_producers import DatabaseProducer
from etl_sql.builder.state import State
from etl_sql.builder.unit_tests import UnitTester
from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import EtlError, Missing, UnsetVariable
from etl_sql.core.nodes import Export, Node, Source, Target, Test, UnitTest
from etl_sql.core.queries import Relation
from etl_sql.engines.base import Engine
from etl_sql.engines.local import EmptyDatabase
from etl_sql.project.loader import Project

_CATALOG = re.compile(r"(information_schema|pg_catalog|pg_temp|temp|system)\.|(\w+\.)?(pg|duckdb|sqlite)_")


def check(project: Project, selection: Selection, database: tuple[Engine, State] | None = None) -> list[Step]:
    """Unless a `database` is given, it opens the project's own if it can."""
    graph = project.graph
    files = Files(project.settings)
    nodes = graph.in_order(selection.asked)
    with ExitStack() as stack:
        if database is None:
            with suppress(EtlError):  # Without the database, less is known of sources and other people's tables.
                database = stack.enter_context(opened(project, True, 0, lambda _: None))
        engine, state = database or (None, State.blank(project.settings))
        seen = LastSeen(Recipes(project, state, files), engine)
        dry_run = DryRun(project, stack.enter_context(EmptyDatabase(project.settings.target)), seen)
        tester = UnitTester(dry_run)
        upstream = graph.in_order(graph.upstream(selection.asked))
        for node in upstream:
            dry_run.build(node)
        for node in nodes:
            with dry_run.checking(node):
                _check_reader(dry_run, tester, node)
        is_bound = {node.key: node.key not in dry_run.errors and node.key not in dry_run.unknown for node in upstream}
        own = [node for node in nodes if node.key not in state.deferred]
        for node, problem in (*unusable_settings(project, files, own), *_missing(dry_run, state, own)):
            if isinstance(problem, UnsetVariable):  # The environment is needed only when a source or an export is used.
                dry_run.unknown[node.key] = problem.cause[0].lower() + problem.cause[1:].rstrip(".")
            else:
                dry_run.errors.setdefault(node.key, []).append(problem)
        if not project.settings.target.file:
            _translate(dry_run, [node for node in upstream if is_bound[node.key] and node.key not in state.deferred])
    return [_step(dry_run, node) for node in nodes]


def _translate(dry_run: DryRun, nodes: Sequence[Node]) -> None:
    """Finds the refusals that depend on the types of columns."""
    from etl_sql.builder.dry_translation import DryTranslation

    with EmptyDatabase(dry_run.project.settings.target) as empty:
        translation = DryTranslation(dry_run, empty)
        for node in nodes:
            translation.check(node)


def _missing(dry_run: DryRun, state: State, nodes: Sequence[Node]) -> Iterator[tuple[Node, EtlError]]:
    """Finds the SQLite files that are not there, and the tables that are missing for SQL which could not be bound."""
    target = dry_run.project.settings.target
    is_all_known = dry_run.seen.is_open and not (dry_run.may_hooks_create or target.setup)
    for node in (node for node in nodes if node.key not in dry_run.errors):
        producer = dry_run.seen.recipes.producer(node) if isinstance(node, Source) else None
        if isinstance(producer, DatabaseProducer) and producer.endpoint.url.startswith("sqlite"):
            path = producer.endpoint.url.removeprefix("sqlite:///")
            if not os.path.isfile(path):
                yield node, failure_of(node, f"There is no file {producer.files.relative(path)}.")
        for query in node.queries if is_all_known and node.key in dry_run.unknown else ():
            for mention in query.mentions:
                if (
                    not mention.key
                    and isinstance(mention.subject, Relation)
                    and _is_missing(state, mention.subject, target)
                ):
                    place = query.place(query.text, mention.start)
                    missing = Missing("table", mention.subject.name)
                    yield node, missing_table(dry_run.project.linker, state, query, missing, place)


def _is_missing(state: State, table: Relation, target: Target) -> bool:
    # A name with no schema may also be in the engine's usual one, and a file's own name can stand for that too.
    is_anywhere = fold(table.schema) in (fold(target.schema), fold(target.catalog))
    schemas = [table.schema, *(("main", "public") if is_anywhere else ())]
    return not _CATALOG.match(fold(str(table))) and not any(state.entry(Relation(each, table.name)) for each in schemas)


def _check_reader(dry_run: DryRun, tester: UnitTester, node: Node) -> None:
    if node.refusal:
        return
    if isinstance(node, UnitTest):
        if dry_run.columns(node.subject) is None:
            raise Unknown(f"the columns of {dry_run.project.graph.nodes[node.subject].name} are not known")
        if node.subject not in dry_run.errors:
            tester.differences(node)
    elif isinstance(node, Test):
        dry_run.require_known(node.reads)
        dry_run.bind(node.query)
    elif isinstance(node, Export):
        dry_run.require_known(node.reads)
        for role, name in node.columns:
            column_named(node, name, dry_run.columns(node.reads[0]) or Columns(), role)


def _step(dry_run: DryRun, node: Node) -> Step:
    project = dry_run.project
    if errors := dry_run.errors.get(node.key):
        step = Step.of(project.graph, node, "failed")
        step.note(project.settings.secrets.redact("\n".join(dict.fromkeys(map(str, errors)))))
        return step
    if node.key in dry_run.unknown:
        return Step.of(project.graph, node, "skipped", dry_run.unknown[node.key])
    return Step.of(project.graph, node, "passed", dry_run.seen.recipes.state.deferred.get(node.key))
