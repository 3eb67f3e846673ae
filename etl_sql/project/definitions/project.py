"""The settings at the top of project.yml, and those of a target."""

from etl_sql.engines import DIALECTS
from etl_sql.project.definitions import Named, Setting

TARGET = {
    "database": Setting("The path of a DuckDB file, a postgresql://, sc:// or spark:// URL, or spark-local."),
    "schema": Setting("The schema that tables are built in, unless they name another."),
    "settings": Setting("The engine's own settings, such as memory_limit.", Named(object)),
}
UNDO = {
    "days": Setting("For how many days the rows for --undo are kept. 7 by default.", int),
    "runs": Setting("For how many runs they are kept, however old those are. 10 by default.", int),
}
# What stands under `models`, `seeds`, `sources` and `exports` is defined in the other files here.
PROJECT = {
    "dbt": Setting("Whether to read the dbt_project.yml that is beside this file.", bool),
    "name": Setting("The project's name."),
    "vars": Setting("Variables, which templates read with var().", Named(object)),
    "target": Setting("The target to use when there is no --target."),
    "targets": Setting("The databases that the project can be built in, by name.", Named(TARGET)),
    "dialect": Setting("The SQL that models are written in.", DIALECTS),
    "models": Setting("Settings for all models, or for those of a folder, a package or a name.", object),
    "seeds": Setting("Settings for all seeds, or for those of a folder, a package or a name.", object),
    "sources": Setting("Tables that are loaded from files, buckets, APIs and databases, by name.", object),
    "exports": Setting("Files and database tables to write after a publish.", object),
    "undo": Setting("How long the rows for --undo are kept. false keeps none.", [bool, UNDO]),
}
IGNORED_AT_TOP = ("version", "description")
