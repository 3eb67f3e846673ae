"""Spark's SQL for the columns that files have in the names of their folders. Its own reading of them differs."""

import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from etl_sql.connectors.files.folders import NULLS
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.engines.base import FolderColumns
from etl_sql.engines.spark.client import Client
from etl_sql.engines.spark.sql import native, spark_name
from etl_sql.sql.quoting import identifier, literal, literals

WITHOUT_IN_PLACE = "Take out `in_place`, and etl-sql reads the files and sends the rows."


def values_in(url: str, folders: FolderColumns, names: Iterable[str]) -> list[str]:
    """Returns the items of a SELECT for these columns. `url` is SQL for the URL of a row's file."""
    return [f"{_value(url, folders, name)} AS {identifier(name)}" for name in names]


def require_same_values(client: Client, folders: FolderColumns, names: Collection[str]) -> None:
    """Stops unless Spark finds in each folder's name just the values that etl-sql's own reader does."""
    if not names:
        return
    values = ", ".join(["col1", *values_in("col1", folders, names)])
    for url, *found in client.rows(f"SELECT {values} FROM VALUES ({'), ('.join(map(literal, folders.values))})"):
        for name, value in zip(names, found, strict=True):
            if value != folders.values[url][name]:
                cause = f"Spark cannot read '{name}' as {folders.types[name]} from the folders of {unquote(url)}."
                raise EtlError(cause, fix=WITHOUT_IN_PLACE, exit_code=FAILED)


def _value(url: str, folders: FolderColumns, name: str) -> str:
    keys = {key for each in folders.values for key in re.findall(r"/([^/=]+)=", each) if unquote(unquote(key)) == name}
    folder = f"^.*/(?:{'|'.join(map(re.escape, sorted(keys)))})=([^/]*)/"
    written = f"regexp_extract({url}, {literal(folder)}, 1)"
    # The URL has encoded the name, which its writer had encoded already.
    value = f"try_cast({_decoded(_decoded(written))} AS {native(spark_name(folders.types[name]))})"
    return f"if({written} IN ({literals(NULLS)}), NULL, {value})"


def _decoded(text: str) -> str:
    """Undoes percent-encoding. Spark's function would make a space of a plus, and fail on a percent sign by itself."""
    return f"try_url_decode(replace(regexp_replace({text}, '%(?![0-9A-Fa-f]{{2}})', '%25'), '+', '%2B'))"
