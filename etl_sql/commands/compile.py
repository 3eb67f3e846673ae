"""`compile`: the SQL that each model and test would run, with the real names of its tables."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import quote

from etl_sql.builder.decisions import Decision
from etl_sql.builder.dry_run import DryRun, LastSeen
from etl_sql.builder.files import Files
from etl_sql.builder.jobs import Job
from etl_sql.builder.outdated import outdated
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.renaming import Renaming
from etl_sql.builder.results import Step
from etl_sql.builder.state import State
from etl_sql.builder.workspace import Workspace
from etl_sql.commands.results import Compiled
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Model, Node, PythonModel, Test
from etl_sql.core.queries import Query
from etl_sql.engines.base import Engine
from etl_sql.project.loader import Project
from etl_sql.sql.quoting import identifier

FOLDER = "target/compiled"


def compile_project(
    project: Project, engine: Engine, state: State, keys: Collection[str], full_refresh: bool, is_whole: bool
) -> Compiled:
    """Writes a file for each of the nodes that has SQL. If they are the whole project, the other files go."""
    root = project.settings.root
    redact = project.settings.secrets.redact
    result = Compiled()
    if is_whole:
        with suppress(FileNotFoundError):
            shutil.rmtree(root / FOLDER)
    with Workspace(Recipes(project, state, Files(project.settings)), engine) as workspace:
        workspace.tables.is_full_refresh = full_refresh
        compiler = _Compiler(workspace, full_refresh)
        for node in project.graph.in_order(keys):
            if not isinstance(node, Model | Test) or isinstance(node, PythonModel):
                continue
            step = Step.of(project.graph, node, "compiled")
            result.steps.append(step)
            path = f"{FOLDER}/{_path_of(node)}"
            try:
                sql = redact(compiler.sql_of(node, step))
            except EtlError as error:
                step.status = "failed"
                step.message = redact(str(error))
                result.ok = False
                (root / path).unlink(missing_ok=True)
                continue
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(f"{sql}\n", encoding="utf-8")
            result.files[node.name if node.name not in result.files else node.key] = path
            result.sql = sql
    return result


def _path_of(node: Node) -> str:
    """Returns a node's own file or, if it shares that with others, a file in a folder of that name."""
    file = PurePosixPath(*(part for part in PurePosixPath(node.place.file).parts if part not in ("/", "..")))
    if file.suffix.lower() == ".sql" and node.place.line is None:
        return str(file)
    return f"{file}/{quote(node.name, safe=' ')[:200]}.sql"


class _Compiler:
    def __init__(self, workspace: Workspace, full_refresh: bool) -> None:
        self._workspace = workspace
        self._project = workspace.project
        self._full_refresh = full_refresh

    def sql_of(self, node: Model | Test, step: Step) -> str:
        if node.refusal:
            raise node.refusal
        if isinstance(node, Model):
            job = Job(self._workspace, Decision(node, {}, is_refreshed=self._full_refresh), step)
            names = job.names
            query = job.rendered_query()
        else:
            names = self._workspace.names_for(node)
            query = names.rendering(node.query).query
        if isinstance(names, Renaming):
            self._tell_columns(names, query)
            return names.engine.spelled(names.stored_sql(query)).strip()
        macros = (self._project.linker.macros[key] for key in query.macros)
        statements = [f"CREATE TEMP MACRO {identifier(macro.name)}{names.stored_sql(macro.query)};" for macro in macros]
        return "\n".join([*statements, names.stored_sql(query).strip()])

    def _tell_columns(self, names: Renaming, query: Query) -> None:
        """Gives a translation the columns of its tables. Those of a table that is not current come from a dry run."""
        graph = self._project.graph
        if query.dialect == names.engine.dialect and not any(graph.makers[key].is_ephemeral for key in query.tables):
            return
        for key in graph.tables_behind(query.tables):
            node = graph.makers[key]
            is_published = self._workspace.state.entry(node.outputs[key]) is not None
            columns = None if is_published and node.key not in self._outdated else self._dry_run.columns(key)
            if columns is not None:
                names.assume(key, columns)
            elif is_published:
                names.point(key, node.outputs[key])
            elif key in query.tables and query.dialect != names.engine.dialect:
                cause = f"This cannot be translated until the columns of {node.name} are known."
                raise EtlError(cause, query.place("", None), f"Build it first: etl-sql build -s +{node.name}", FAILED)

    @cached_property
    def _outdated(self) -> Collection[str]:
        graph = self._project.graph
        return outdated(self._workspace.recipes, {node.key for node in graph.makers.values()})

    @cached_property
    def _dry_run(self) -> DryRun:
        workspace = self._workspace
        return DryRun(self._project, workspace.empty, LastSeen(workspace.recipes, workspace.engine), is_hurried=True)
