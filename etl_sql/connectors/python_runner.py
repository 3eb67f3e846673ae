"""The process in which a Python model runs. It finds a request in a folder, and leaves the rows and a result there.

It is run as a script, and imports nothing of etl-sql's, so that it starts quickly.
"""

import datetime
import decimal
import enum
import hashlib
import importlib
import json
import math
import os
import sys
import threading
import traceback
import uuid
from collections.abc import Iterable, Mapping
from operator import countOf
from pathlib import Path
from typing import Any, NamedTuple

REQUEST, RESULT, TABLE, LINES = "request.json", "result.json", "rows.duckdb", "rows.jsonl"
_FORMS = "Return a DuckDB relation, a DataFrame or an Arrow table, or yield dicts."
_MODULE = "etl_sql_model"
_SCALARS = frozenset(
    {str, int, float, bool, type(None), datetime.date, datetime.datetime, datetime.time, datetime.timedelta, uuid.UUID}
)


class Unusable(Exception):
    """What the model gave cannot be a table."""


class This(NamedTuple):
    """The model's own table. As text, it is the name under which the session has its earlier rows."""

    database: str
    schema: str
    identifier: str

    def __str__(self) -> str:
        return '"{}"'.format(self.identifier.replace('"', '""'))


class Config:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __call__(self, **_: Any) -> None:
        """Does nothing, since the settings were read when the project was loaded."""

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, self.meta_get(key, default))

    def meta_get(self, key: str, default: Any = None) -> Any:
        return (self._values.get("meta") or {}).get(key, default)


class Dbt:
    """The first argument of `model`."""

    def __init__(self, request: Mapping[str, Any], session: Any) -> None:
        self.config = Config(request["config"])
        self.is_incremental: bool = request["is_incremental"]
        self.this = This(*request["this"])
        self._tables = {tuple(names): select for names, select in request["tables"]}
        self._session = session

    def ref(self, *names: str, v: object = None, version: object = None) -> Any:
        number = v or version
        return self._relation(".".join([*names, *([f"v{number}"] if number else [])]))

    def source(self, source: str, table: str) -> Any:
        return self._relation(source, table)

    def _relation(self, *names: str) -> Any:
        if names not in self._tables:
            raise LookupError(f"'{names[-1]}' is not named by a dbt.ref() or a dbt.source() in the model's own file.")
        return self._session.sql(self._tables[names]).set_alias(names[-1])


def main(folder: Path) -> None:
    request = json.loads((folder / REQUEST).read_text())
    root = os.getcwd()
    sys.path[:] = [str(folder), *request["path"]]
    threading.Thread(target=_end_with_the_build, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        result = _run(request, folder)
    except BaseException as error:
        result = _described(error, request["file"], root + os.sep)
    (folder / RESULT).write_text(json.dumps(result))


def _end_with_the_build(pipe: int) -> None:
    """Waits for the pipe from the build to close, as it does if that is killed."""
    os.read(pipe, 1)
    os._exit(1)


def _run(request: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    import duckdb

    session = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(folder / "spill")})
    session.execute("SET enable_progress_bar = false")
    # By default DuckDB types a pandas column of objects from 1,000 values, and rounds the others to fit.
    for name, value in {"TimeZone": "UTC", **request["settings"], "pandas_analyze_sample": sys.maxsize}.items():
        session.execute(f'SET GLOBAL "{name}" = ?', [value])
    dbt = Dbt(request, session)
    if request["own_rows"]:
        session.execute(f"CREATE VIEW {dbt.this} AS {request['own_rows']}")
    rows = _imported(request["file"], folder).model(dbt, session)
    if isinstance(rows, duckdb.DuckDBPyRelation):
        return _write_table(rows, folder / TABLE)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame | pandas.Series):
        rows = pandas.DataFrame(rows)
        if rows.shape == (0, 0):  # It was made from an empty list.
            return _write_lines([], folder / LINES)
        rows = _from_pandas(rows)
    elif not (hasattr(rows, "__arrow_c_stream__") or type(rows).__name__ in ("DataFrame", "LazyFrame")):
        if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
            raise Unusable(f"It returned {'nothing' if rows is None else f'a {type(rows).__name__}'}. {_FORMS}")
        return _write_lines(rows, folder / LINES)
    own = session.cursor()  # An Arrow stream may still be reading from the session.
    own.register("_etl_sql_frame", rows)
    return _write_table(own.table("_etl_sql_frame"), folder / TABLE)


def _imported(file: str, folder: Path) -> Any:
    """Imports the model by way of a module with a fixed name, which any worker process that it starts can find too."""
    code = f"__file__ = {file!r}\nexec(compile(__loader__.get_data(__file__), __file__, 'exec'))\n"
    (folder / f"{_MODULE}.py").write_text(code, encoding="utf-8")
    importlib.invalidate_caches()
    return importlib.import_module(_MODULE)


def _from_pandas(frame: Any) -> Any:
    """Returns a pandas frame in a form of which DuckDB loses no label and changes no value."""
    frame = _with_its_index(frame)
    _require_distinct(map(str, frame.columns))
    for name, column in frame.items():
        if column.dtype.name == "category":  # As an ENUM, it would have another type whenever it had other values.
            frame[name] = column = column.astype(object)
        if column.dtype.kind in "fO" and column.isna().all():  # pandas has only guessed its type.
            frame[name] = None
        elif column.dtype.name == "object":
            frame[name] = _with_plain_objects(str(name), column)
    return frame


def _with_its_index(frame: Any) -> Any:
    """Returns a copy with columns for the levels of the index that do more than number the rows."""
    wanted = []
    for number, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(number)
        if name is None:
            if len(labels) and labels.dtype.kind not in "iu":
                wanted.append(number)
        elif name not in list(frame.columns):
            wanted.append(number)
        elif not labels.equals(frame.set_index(name).index):
            raise Unusable(f"Its index and a column are both named '{name}', and have other values. Rename one.")
    if wanted:
        frame = frame.reset_index(wanted)
    return frame.reset_index(drop=True)


def _with_plain_objects(name: str, column: Any) -> Any:
    """Returns a column of objects without NumPy's numbers, of which DuckDB would make text, and with None for NaN."""
    numpy = sys.modules["numpy"]
    values = column.where(column.notna(), None).tolist()
    kinds = set(map(type, values))
    if any(issubclass(kind, numpy.number | numpy.bool_) for kind in kinds):
        values = [value.item() if isinstance(value, numpy.number | numpy.bool_) else value for value in values]
        kinds = set(map(type, values))
    if float in kinds and str not in kinds:
        for value in values:
            if isinstance(value, int | decimal.Decimal) and decimal.Decimal(repr(float(value))) != value:
                raise Unusable(f"Column '{name}' has floats, and {value} would change as one. Give it one type.")
    return sys.modules["pandas"].Series(values, dtype=object)


def _require_distinct(columns: Iterable[str]) -> None:
    names = [name.lower() for name in columns]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise Unusable(f"It gave two columns named '{repeated}'.")


def _write_table(relation: Any, path: Path) -> dict[str, Any]:
    """Works through the relation's own connection, which may be one that the model has opened."""

    def execute(statement: str) -> Any:
        return relation.query("_etl_sql_rows", statement)

    _require_distinct(relation.columns)
    file = str(path).replace("'", "''")
    execute(f"ATTACH '{file}' AS _etl_sql_out (TYPE duckdb, READ_WRITE, STORAGE_VERSION 'latest')")
    execute("SET force_compression = 'uncompressed'")
    execute("CREATE TABLE _etl_sql_out.main.rows AS FROM _etl_sql_rows")
    totals = "count(*), sum(md5_number(_etl_sql_row::VARCHAR) >> 65)::VARCHAR"
    [(count, checksum)] = execute(f"SELECT {totals} FROM _etl_sql_out.main.rows AS _etl_sql_row").fetchall()
    execute("DETACH _etl_sql_out")
    described = repr([relation.columns, list(map(str, relation.types)), count, checksum])
    return {
        "form": "table",
        "rows": count,
        "digest": hashlib.sha256(described.encode()).hexdigest()[:24],
        "untyped": [name for name, kind in zip(relation.columns, relation.types, strict=True) if kind.id == "null"],
    }


def _write_lines(rows: Iterable[Any], path: Path) -> dict[str, Any]:
    """Writes each row as it comes. The digest is a sum, so that it is the same in any order."""
    import msgspec

    encode = msgspec.json.Encoder(enc_hook=_plain_key, decimal_format="number").encode
    count = total = 0
    with path.open("wb") as out:
        for count, row in enumerate(rows, start=1):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise Unusable(f"Row {count:,} is a {type(row).__name__}, and not a dict. {_FORMS}")
            line = encode(row) if type(row) is dict and _SCALARS.issuperset(map(type, row.values())) else None
            # The encoder writes null for NaN too.
            if line is None or ((nulls := line.count(b"null")) and nulls != countOf(row.values(), None)):
                try:
                    plain = _plain(row)
                except Unusable as error:
                    raise Unusable(f"Row {count:,} has {error}") from None
                line = encode(plain)
            total += int.from_bytes(hashlib.blake2b(line, digest_size=12).digest())
            out.write(line + b"\n")
    return {"form": "lines", "rows": count, "digest": f"{total:x}"}


def _plain(value: Any) -> Any:
    """Returns a value in Python's own types. Stops at one that JSON would change, as it would bytes or a set."""
    if isinstance(value, float | decimal.Decimal):
        if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
            raise Unusable("NaN or infinity, which JSON lacks. Give None, or return a DataFrame.")
        return float(value) if isinstance(value, float) else value
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict | Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, str):
        return "".join(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # These are how pandas says None.
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") not in "mM":
        return _plain(value.tolist())
    raise Unusable(f"a value of the type {type(value).__name__}, which JSON lacks. Convert it.")


def _plain_key(key: Any) -> str:
    """Returns the text of a key that the encoder does not take as it is, such as one of NumPy's."""
    if key is None or isinstance(key, tuple):
        raise Unusable(f"{key} cannot name a column or a field.")
    return str(key)


def _described(error: BaseException, file: str, root: str) -> dict[str, Any]:
    """Describes an error with only those lines of its traceback that are in the project's own files."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == file
        or (frame.filename.startswith(root) and "site-packages" not in frame.filename and frame.filename != __file__)
    ]
    places = [[frame.filename.removeprefix(root), frame.lineno, None, frame.line or ""] for frame in frames]
    lines = [f"called from {name}:{number}: {text}" for name, number, _, text in reversed(places[:-1][-10:])]
    cause = str(error) if isinstance(error, Unusable) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return {"error": cause[:2000], "place": places[-1] if places else None, "traceback": "\n".join(lines)}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
