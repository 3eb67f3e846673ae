"""Files that the cluster reads itself. Nothing is guessed, and a value that does not fit its type stops the load."""

import re
from urllib.parse import unquote

from etl_sql.core.columns import Columns, fold
from etl_sql.core.errors import FAILED, EtlError, did_you_mean
from etl_sql.core.nodes import FileOptions
from etl_sql.core.type_names import kind_of, scale_of
from etl_sql.engines.base import InPlaceFiles, no_rows
from etl_sql.engines.duckdb.engine import scratch
from etl_sql.engines.spark import folders
from etl_sql.engines.spark.client import Client, DataFrame, translating
from etl_sql.engines.spark.sql import GLOB_CHARACTER, native, spark_name, storable
from etl_sql.sql.quoting import identifier, literal, literals

_DELIMITERS = {"csv": ",", "tsv": "\t", "txt": ","}
_CSV_OPTIONS = ("column_types", "delimiter", "header", "null_values", "trim")
_DATE = r"\d{4}-\d\d-\d\d"
_TIMESTAMP = rf"{_DATE}([ T]\d\d:\d\d(:\d\d(\.\d{{1,6}}0*)?)?)?"
# Spark's casts take more than these, and drop what does not fit.
_FORMS = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), r"[+-]?\d+"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)"),
    "BOOLEAN": "true|false|t|f|yes|no|y|n|1|0",
    "DATE": _DATE,
    "TIMESTAMP": _TIMESTAMP,
    "TIMESTAMP WITH TIME ZONE": rf"{_TIMESTAMP}(Z|[+-]\d\d(:?\d\d)?)?",
}


def kind_at(location: str) -> str:
    extension = re.search(r"(?:\.(\w+?))?(?:\.(?:gz|bz2|zst))?$", location.lower())
    return (extension and extension[1]) or "parquet"  # A folder has none.


def select_from(client: Client, view: str, files: InPlaceFiles, options: FileOptions) -> str:
    """Returns a query of the files' rows. It reads a temporary view of that name, which has the files' own columns."""
    kind = kind_at(files.location)
    if kind != "parquet" and kind not in _DELIMITERS:
        raise _refusal(f"Only Parquet and CSV can be read in place, and this is .{kind}.")
    with translating(""):
        rows = _rows(client, kind, [stamp.url for stamp in files.stamps], options)
        rows.createTempView(view)
        columns = rows.columns
    added = files.folders.types.without(Columns(dict.fromkeys(map(str.strip, columns), "")))
    options = options._replace(column_types=dict(Columns(options.column_types).without(added)))
    _require_applicable(options, kind)
    folders.require_same_values(client, files.folders, added)
    if kind == "parquet":
        _require_columns_in_last(client, files, columns, options)
        values = ["*"]
    else:
        types = _types(columns, options)
        values = [f"{_checked(name, types[name], options)} AS {identifier(name.strip())}" for name in columns]
    return f"SELECT {', '.join(values + folders.values_in('input_file_name()', files.folders, added))} FROM {view}"


def _rows(client: Client, kind: str, urls: list[str], options: FileOptions) -> DataFrame:
    paths = [re.sub(GLOB_CHARACTER, r"\\\g<0>", unquote(url)) for url in urls]
    reader = client.session.read.option("recursiveFileLookup", True)  # It then takes no folder for a partition.
    if kind == "parquet":
        return reader.option("mergeSchema", True).parquet(*paths)
    reader = reader.options(sep=options.delimiter or _DELIMITERS[kind], escape='"', header=True)
    # With multiLine, Spark's search for the header takes each file's path for a pattern.
    header = reader.csv(paths).schema
    strict = reader.options(multiLine=True, mode="FAILFAST", unescapedQuoteHandling="RAISE_ERROR")
    return strict.csv(paths, header, enforceSchema=False)  # Each file's header is checked.


def _require_columns_in_last(client: Client, files: InPlaceFiles, columns: list[str], options: FileOptions) -> None:
    """Stops if the last file by name has lost a column. To ask each file for its columns would take a job for each."""
    url = files.stamps[-1].url
    with translating(""):
        known = set(map(fold, [*_rows(client, "parquet", [url], options).columns, *options.optional_columns]))
    if missing := [name for name in columns if fold(name) not in known]:
        cause = f"{unquote(url)} lacks {', '.join(map(repr, missing))}, which earlier files have."
        fix = "List a column under `optional_columns` if it is to be NULL where it is missing."
        raise EtlError(cause, fix=fix, exit_code=FAILED)


def _require_applicable(options: FileOptions, kind: str) -> None:
    allowed = ("optional_columns", *(_CSV_OPTIONS if kind in _DELIMITERS else ()))
    for name, value in options._asdict().items():
        if value != FileOptions._field_defaults[name] and (name not in allowed or (name == "header" and value != 1)):
            raise _refusal(f"`{name}` does not apply to {kind} files that are read in place.")


def _types(columns: list[str], options: FileOptions) -> dict[str, str]:
    if not columns:
        raise EtlError("The file has no header.", exit_code=FAILED)
    if not options.column_types:
        return dict.fromkeys(columns, "VARCHAR")
    given, names = {fold(name): kind for name, kind in options.column_types.items()}, [c.strip() for c in columns]
    for name in options.column_types:
        if fold(name) not in map(fold, names):
            cause = f"`column_types` names '{name}', which the file does not have."
            raise EtlError(cause, fix=did_you_mean(name, names), exit_code=FAILED)
    if untyped := [name for name in names if fold(name) not in given]:
        cause = (
            f"A CSV file that is read in place needs a type for every column, and has none for {', '.join(untyped)}."
        )
        raise EtlError(cause, fix="Add them to `column_types`, or take that out to read all as text.", exit_code=FAILED)
    with scratch() as local:  # which knows every alias of a type
        described = local.columns(no_rows(local, {name: given[fold(name.strip())] for name in columns}))
    return dict(zip(columns, map(storable, described.values()), strict=True))


def _checked(column: str, type_name: str, options: FileOptions) -> str:
    text = f"trim({identifier(column)})" if options.trim else identifier(column)
    if type_name == "VARCHAR":
        # Spark puts this character in the place of bytes that are not UTF-8.
        fits, value, wanted = f"NOT contains({text}, '\ufffd')", text, "UTF-8 text"
    else:
        form = _FORMS.get(type_name)
        if kind_of(type_name) == "decimal":
            form = rf"[+-]?(?=\.?\d)\d*(\.\d{{0,{scale_of(type_name)}}}0*)?"
        if not form:
            raise _refusal(f"The column '{column}' cannot be read in place as {type_name}.")
        value, wanted = f"try_cast({text} AS {native(spark_name(type_name))})", type_name
        fits = f"{text} RLIKE {literal(f'(?i)^({form})$')} AND {value} IS NOT NULL"
    is_null = f"{text} IS NULL OR {text} IN ({literals(['', *options.null_values])})"
    complaint = (
        f"""concat({literal(f"The column '{column}' has '")}, {text}, {literal(f"', which is not {wanted}.")})"""
    )
    return f"CASE WHEN {is_null} THEN NULL WHEN {fits} THEN {value} ELSE raise_error({complaint}) END"


def _refusal(cause: str) -> EtlError:
    return EtlError(cause, fix=folders.WITHOUT_IN_PLACE, exit_code=FAILED)
