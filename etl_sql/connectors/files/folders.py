"""The columns that a glob's files have in the names of their folders, as in sales/year=2024/part.parquet."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from etl_sql.connectors.files.base import FILE_NUMBER, Cells, DataFile, Field
from etl_sql.core.columns import fold
from etl_sql.core.errors import Place
from etl_sql.sql.quoting import literal

NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


def with_folder_columns(cells: Cells) -> Cells:
    """Returns the cells with a column for each folder's key that is not a column in the files already."""
    present = {fold(field.name) for field in cells.fields}
    by_file = [folder_values(shape.file) for shape in cells.files]
    names = list(dict.fromkeys(key for values in by_file for key in values if fold(key) not in present))
    if not names:
        return cells
    fields = [_field(name, [values.get(name) for values in by_file]) for name in names]
    files = [
        shape._replace(names=[*shape.names, *(name for name in names if name in values and shape.names)])
        for shape, values in zip(cells.files, by_file, strict=True)
    ]

    def locate(name: str, value: str) -> Place:
        holding = (shape.file for shape, values in zip(files, by_file, strict=True) if values.get(name) == value)
        return Place(next(holding, files[0].file).shown) if name in names else cells.locate(name, value)

    # Only the last columns can be a trailing separator, so those stay last.
    named = max(
        (at + 1 for at, field in enumerate(cells.fields) if not field.unnamed_at_end), default=len(cells.fields)
    )
    return replace(cells, fields=[*cells.fields[:named], *fields, *cells.fields[named:]], files=files, locate=locate)


def folder_values(file: DataFile) -> dict[str, str | None]:
    """Returns the value of each key in the names of a file's folders."""
    folders = file.shown.replace("\\", "/").split("/")[:-1] if file.is_from_glob else []
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): None if value in NULLS else unquote(value) for key, equals, value in pairs if key and equals}


def _field(name: str, values: Sequence[str | None]) -> Field:
    listed = ", ".join("NULL" if value is None else literal(value) for value in values)
    sql = f"([{listed}]::VARCHAR[])[{f'{FILE_NUMBER} + 1' if len(values) > 1 else 1}]"
    return Field(name, sql, sample=[value for value in values if value is not None])
