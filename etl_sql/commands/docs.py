"""`docs`: writes the page, with the columns that a dry run finds."""

from pathlib import Path

from etl_sql.builder.dry_run import DryRun, LastSeen
from etl_sql.builder.files import Files
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.state import State
from etl_sql.engines.base import Engine
from etl_sql.engines.local import EmptyDatabase
from etl_sql.project.loader import Project
from etl_sql.report.page import write_page


def write_docs(project: Project, engine: Engine, state: State) -> Path:
    seen = LastSeen(Recipes(project, state, Files(project.settings)), engine)
    with EmptyDatabase(project.settings.target) as empty:
        dry_run = DryRun(project, empty, seen, is_hurried=True)
        found = {key: dry_run.columns(key) or seen.of(table) for key, table in project.linker.tables.items()}
    return write_page(project, engine, state, {key: columns for key, columns in found.items() if columns})
