"""The settings of models and seeds."""

from etl_sql.connectors.files.formats import FORMAT_NAMES
from etl_sql.core.history import MetaColumns
from etl_sql.engines import DIALECTS
from etl_sql.project.definitions import TEXTS, ListOf, Named, Setting

RULE = {
    "name": Setting("The rule's name, which the rejects and the summary show.", is_required=True),
    "check": Setting("A SQL condition that a good row meets.", is_required=True),
    "on_fail": Setting("What happens to a row that breaks it. reject by default.", ("reject", "warn", "fail")),
    "description": Setting("What the rule is for."),
}
RULES = {
    "rules": Setting("Conditions on each row. Rows that break one are set aside.", ListOf(RULE)),
    "max_rejected": Setting("A number or a percentage of rejected rows, above which the step fails."),
}
HOOK = {
    "sql": Setting("The SQL to run."),
    "transaction": Setting("false runs a post-hook after the publish.", bool),
    "index": Setting("dbt's, and has no effect.", object),
}
INDEX = {
    "columns": Setting("The columns to index.", TEXTS),
    "unique": Setting("Whether the index is unique.", bool),
    "type": Setting("On PostgreSQL, the kind of index, such as gin."),
}
PERSIST_DOCS = {
    "relation": Setting("Store the table's description as its comment.", bool),
    "columns": Setting("Store the columns' descriptions as their comments.", bool),
}
_HOOKS = [str, HOOK, ListOf([str, HOOK])]
HOOKS = {
    "sql_header": Setting("SQL to run on the connection that builds the table.", _HOOKS),
    "pre_hook": Setting("SQL to run before the table is built.", _HOOKS),
    "post_hook": Setting("SQL to run after the table is built.", _HOOKS),
}
EXTRAS = {
    **HOOKS,
    "grants": Setting("On PostgreSQL, who has each privilege.", Named(TEXTS)),
    "persist_docs": Setting("Which descriptions to store in the database.", PERSIST_DOCS),
    "indexes": Setting("Indexes to make on the table.", ListOf(INDEX)),
}
COMMON = {
    "enabled": Setting("false leaves the table out of the project.", bool),
    "schema": Setting("The schema that the table is built in. By default, the target's."),
    "alias": Setting("The table's name, if it is not that of its file."),
    "tags": Setting("Tags, for selectors such as tag:daily.", TEXTS),
    **RULES,
    **EXTRAS,
}

MERGE = {
    "merge_update_columns": Setting("The only columns that a merge changes in a stored row.", TEXTS),
    "merge_exclude_columns": Setting("Columns that a merge does not change in a stored row.", TEXTS),
}
SNAPSHOT_STRATEGY = {
    "updated_at": Setting("The column, or SQL, that tells when a row last changed."),
    "hard_deletes": Setting("What happens to a key that the input has lost.", ("ignore", "invalidate", "new_record")),
    "invalidate_hard_deletes": Setting("The older way to say hard_deletes: invalidate.", bool),
    "dbt_valid_to_current": Setting("SQL for the dbt_valid_to of a current version, in the place of NULL."),
    "snapshot_meta_column_names": Setting(
        "Other names for the columns that the snapshot adds.",
        {name: Setting(f"The name to use for {name}.") for name in MetaColumns()},
    ),
}
SNAPSHOT = {
    "allow_empty": Setting("Let an input with no rows close every key of a snapshot.", bool),
    "check_cols": Setting("The columns in which a change opens a new version, or all.", TEXTS),
    "strategy": Setting("Gives a snapshot dbt's columns, and says how it finds a change.", ("timestamp", "check")),
    **SNAPSHOT_STRATEGY,
}
FULL_REFRESH = {"full_refresh": Setting("false makes --full-refresh keep the table's rows.", bool)}
HISTORY = {
    "unique_key": Setting("The columns that identify a row of an incremental model or a snapshot.", TEXTS),
    "incremental_strategy": Setting(
        "How new rows join the stored ones. merge by default.", ("append", "merge", "delete+insert", "default")
    ),
    "on_schema_change": Setting(
        "What an incremental model does when its columns change.",
        ("ignore", "fail", "append_new_columns", "sync_all_columns"),
    ),
    **FULL_REFRESH,
    **MERGE,
    **SNAPSHOT,
}
CONTRACT = {
    "enforced": Setting("Fail unless the model has just the columns and types of its YAML entry.", bool),
    "alias_types": Setting("Whether the type `string` means text. true by default.", bool),
}
MODEL = {
    **COMMON,
    "materialized": Setting(
        "What the model is built as. table by default.", ("table", "view", "ephemeral", "incremental", "snapshot")
    ),
    "dialect": Setting("The SQL that the model is written in.", DIALECTS),
    "translation": Setting(
        "best_effort leaves to sqlglot what cannot be translated exactly.", ("exact", "best_effort")
    ),
    "contract": Setting("Holds the model to the columns of its YAML entry.", CONTRACT),
    "partition_by": Setting("On Spark, the columns that the table's files are split by.", TEXTS),
    **HISTORY,
}

FILE = {
    "column_types": Setting("DuckDB types, by column. A value that does not fit is an error.", Named(str)),
    "date_format": Setting("A strptime format such as %d/%m/%Y, or one for each column.", [str, Named(str)]),
    "decimal": Setting("The decimal mark, where a column could be read either way.", (".", ",")),
    "delimiter": Setting("One character, tab, whitespace, or none for a single column."),
    "doubtful_rows": Setting("keep says that every row under the header is data.", ("stop", "keep")),
    "encoding": Setting("The file's encoding, such as cp1252. utf-8 by default."),
    "format": Setting("The file's format, if its name does not tell.", FORMAT_NAMES),
    "header": Setting("true, false, or how many rows the header has.", [bool, int]),
    "null_values": Setting("More texts that mean NULL.", TEXTS),
    "on_bad_row": Setting("What happens to a row that cannot be read. fail by default.", ("fail", "reject", "pad")),
    "quote": Setting("The quote around values, or none if quotes are part of the text.", ('"', "'", "none")),
    "records": Setting("The dotted path to the rows in a JSON object."),
    "sheet": Setting("The name of the workbook's sheet."),
    "skip_footer": Setting("How many lines to leave out at the end.", int),
    "skip_rows": Setting("How many lines to leave out above the header.", int),
    "skip_rows_with": Setting("Leave out each row that has such a cell. * stands for anything.", TEXTS),
    "thousands": Setting("The thousands mark, where a column could be read either way.", (",", ".", " ", "'")),
    "trim": Setting("false keeps the spaces around values.", bool),
}
SEED = {**COMMON, **FILE}
# A source has these as a table. Those that say where its rows come from are in transfers.py.
SOURCE_TABLE = {
    **SEED,
    **FULL_REFRESH,
    "optional_columns": Setting("Columns that the source may leave out.", TEXTS),
    "file_column": Setting("The name of a column to add, with the file that each row came from."),
}

AGE = {
    "count": Setting("How many periods.", int),
    "period": Setting("The unit of the count.", ("minute", "hour", "day")),
}
AGE_LIMITS = {
    "warn_after": Setting("The age at which `etl-sql freshness` warns.", AGE),
    "error_after": Setting("The age at which `etl-sql freshness` fails.", AGE),
    "filter": Setting("A SQL condition on the rows to look at."),
}
FRESHNESS = {
    "freshness": Setting("How old the source's newest row may be.", AGE_LIMITS),
    "loaded_at_field": Setting("The column, or SQL, that gives each row's time."),
    "loaded_at_query": Setting("A query for the time of the newest row."),
}
