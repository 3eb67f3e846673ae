"""A Spark Connect session: reaching it, running standard SQL in it, and its errors in one line."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from etl_sql.core.errors import FAILED, EtlError, Missing, Place, SqlError, missing_extra
from etl_sql.core.nodes import Target
from etl_sql.engines.spark import driver
from etl_sql.engines.spark.sql import original_offset, spelled
from etl_sql.engines.waiting import take_turn

try:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the versions of its own dependencies
        import pyarrow  # type: ignore[import-untyped]
        from pyspark.errors import PySparkException
        from pyspark.logger import PySparkLogger
        from pyspark.sql.connect import proto
        from pyspark.sql.connect.client import DefaultChannelBuilder
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.dataframe import DataFrame as DataFrame
        from pyspark.sql.connect.session import SparkSession
        from pyspark.util import is_remote_only
except ImportError:
    raise missing_extra("spark", "A Spark target") from None

OLDEST_SERVER = (4, 0)
SESSION_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",  # or ${x} in a literal would be replaced
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a ragged row could go unnoticed
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.hive.manageFilesourcePartitions": "true",  # or a partition could not be dropped
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "64",  # or each folder that is listed gets a task
}
_WAREHOUSE = "spark.sql.warehouse.dir"
_LOCAL = {
    "spark.master": "local[*]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "8",
}
_OWN_DRIVER = {
    "spark.app.name": "etl-sql",
    "spark.sql.catalogImplementation": "hive",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


class _Session(SparkSession):
    def __del__(self) -> None:
        """Does nothing, as `opened` closes it. In pyspark 4.0, to close it again can hang another session's request."""


class Client:
    def __init__(self, session: SparkSession) -> None:
        self.session = session

    def run(self, statement: str) -> None:
        """A statement that gives no rows."""
        with translating(statement):
            self.frame(statement)

    def frame(self, statement: str) -> DataFrame:
        return self.session.sql(spelled(statement))  # type: ignore[return-value]

    def batches(self, statement: str) -> Iterator[pyarrow.Table]:
        """Gives the rows in order as they arrive, in at least one batch. `DataFrame.toArrow` would hold them all."""
        plan = proto.Plan(root=proto.Relation(sql=proto.SQL(query=spelled(statement))))
        parts = self.session.client.to_table_as_iterator(plan, {})
        return (part for part in parts if isinstance(part, pyarrow.Table))

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        with translating(statement):
            batches = self.batches(statement)
            return [row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)]

    def insert(self, table: str, rows: pyarrow.Table) -> None:
        """Adds the rows to a table, as one file. `createDataFrame` asks for settings that an older server lacks."""
        stream = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(stream, rows.schema) as writer:
            writer.write_table(rows)
        sent = proto.Relation(local_relation=proto.LocalRelation(data=stream.getvalue().to_pybytes()))
        saving = proto.WriteOperation.SaveTable
        write = proto.WriteOperation(
            input=proto.Relation(repartition=proto.Repartition(input=sent, num_partitions=1, shuffle=False)),
            table=saving(table_name=spelled(table), save_method=saving.TABLE_SAVE_METHOD_INSERT_INTO),
        )
        with translating(""):
            self.session.client.execute_command(proto.Command(write_operation=write))


@contextmanager
def opened(target: Target, wait: float, on_wait: Callable[[str], None]) -> Iterator[Client]:
    settings = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in target.settings.items()}
    place = target.place._replace(text="")
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True  # They print each error as JSON.
    warnings.filterwarnings("ignore", module=r"pyspark\.sql\.connect\.")  # They repeat errors, or concern our settings.
    with ExitStack() as stack:
        is_remote = target.database.lower().startswith("sc://")
        url = target.database if is_remote else stack.enter_context(_own_server(target, settings, wait, on_wait))
        try:
            with translating(""):
                options = [] if is_remote else [("grpc.enable_http_proxy", 0)]
                session = _Session(DefaultChannelBuilder(url, options))
                stack.callback(_close, session)
                # By default a server that is not there is tried for ten minutes.
                session.client.set_retry_policies([DefaultPolicy(max_retries=3)])
                session.release_session_on_close = False
                version = session.version
        except SqlError as error:
            raise EtlError(f"Cannot connect to Spark: {error.cause}", place, exit_code=FAILED) from None
        _require_supported(version, place)
        session.release_session_on_close = True
        session.client.set_retry_policies([DefaultPolicy(max_retries=6)])
        # A driver of our own was started with the target's settings.
        wanted = SESSION_SETTINGS | {n: v for n, v in settings.items() if is_remote or n in SESSION_SETTINGS}
        for name, value in wanted.items():
            try:
                with translating(""):
                    session.conf.set(name, value)
            except SqlError as error:
                raise EtlError(f"The setting '{name}': {error.cause}", place) from None
        yield Client(session)


def _require_supported(version: str, place: Place) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
        cause = "The server runs Spark {}, and etl-sql needs {}.{} or later.".format(version, *OLDEST_SERVER)
        raise EtlError(cause, place, "Upgrade the server. Nothing was changed.")


def _close(session: SparkSession) -> None:
    with suppress(PySparkException):
        session.stop()


@contextmanager
def _own_server(target: Target, settings: dict[str, str], wait: float, on_wait: Callable[[str], None]) -> Iterator[str]:
    folder, place = target.root / "target" / "spark", target.place._replace(text="")
    if target.database.lower() == "spark-local":
        defaults = _LOCAL | {_WAREHOUSE: str(folder / "warehouse")}
    elif not target.database.lower().startswith("spark://"):
        raise EtlError(f"'{target.database}' is no Spark address.", place, "Write spark-local, sc://… or spark://…")
    elif _WAREHOUSE in settings:
        defaults = {"spark.master": target.database}
    else:
        fix = f"Under the target's `settings`, set {_WAREHOUSE} to a folder or URL that every worker can reach."
        raise EtlError("A standalone cluster needs shared storage for its tables.", place, fix)
    if is_remote_only():
        fix = 'Use an sc:// address, or replace it: pip uninstall pyspark-client && pip install ".[spark]"'
        raise EtlError("pyspark-client only talks to a server, and this target has to start Spark.", place, fix)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        lock = stack.enter_context(_sole_use(folder / "driver.lock", wait, on_wait))
        try:
            url = stack.enter_context(driver.serving(_OWN_DRIVER | defaults | settings, folder, [lock]))
        except driver.NotStarted as error:
            fix = "Its log is target/spark/driver.log." * (folder / "driver.log").exists()
            raise EtlError(f"Spark did not start: {error}", place, fix, FAILED) from None
        yield url


@contextmanager
def _sole_use(path: Path, wait: float, on_wait: Callable[[str], None]) -> Iterator[int]:
    """The embedded catalog admits one process, even for reading."""
    import fcntl  # Windows has none, and can still use Spark Connect.

    def attempt() -> str | None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return path.read_text() or "another command"
        return None

    with path.open("a") as file:
        take_turn(attempt, "The database", wait, on_wait)
        path.write_text(f"etl-sql (PID {os.getpid()})")
        yield file.fileno()


@contextmanager
def translating(statement: str) -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        raise _translate(error, statement) from None


def _translate(error: PySparkException, statement: str) -> SqlError:
    message, condition = error.getMessage().strip(), error.getCondition() or ""
    # A failed task's own error is inside the job's.
    if inner := re.match(r"(?s)(?:\(\S+\) )?Job aborted.*?\w(?:Exception|Error): (.*)", message):
        message = inner[1]
    causes = re.findall(r"Caused by: \S+: (.+)", str(error))
    if causes and "Exception thrown in awaitResult" in message:  # as Spark 4.0 reports a subquery's error
        message = causes[-1]
    if causes and condition.startswith("FAILED_READ_FILE"):
        message = f"{_first_line(message)} {_first_line(causes[-1])}"
    if condition == "CANNOT_MERGE_SCHEMAS":
        message = _clash_of((error.getMessageParameters() or {}).values())
    if condition == "RETRIES_EXCEEDED" or "StatusCode.UNAVAILABLE" in message:
        message = "The server does not answer."
    elif details := re.search(r'(?s)^<_\w+ of RPC.*?details = "(.*?)"\n', message):
        message = details[1]
    missing = None
    if condition == "TABLE_OR_VIEW_NOT_FOUND":
        relation = (error.getMessageParameters() or {}).get("relationName", "")
        missing = Missing("table", relation.rpartition("`.`")[2].strip("`"))
    offset = _offset(error, spelled(statement))
    problem = SqlError(
        _first_line(message), statement, None if offset is None else original_offset(statement, offset), missing
    )
    problem.sqlstate = error.getSqlState()
    problem.is_about_values = (problem.sqlstate or "").startswith("22")
    return problem


def _clash_of(schemas: Iterable[str]) -> str:
    """Names the columns that have another type in each of two schemas, such as "STRUCT<n: INT>"."""
    types = defaultdict(set)
    for name, type_name in re.findall(r"(`[^`]+`|\w+): (\w+(?:\([\d,]+\))?)", " ".join(schemas)):
        types[name].add(type_name)
    clashes = [f"{name} is {' and '.join(sorted(kinds))}" for name, kinds in types.items() if len(kinds) > 1]
    return f"Spark cannot join files whose columns differ in type: {', '.join(clashes) or 'one in a list or a map'}."


def _first_line(message: str) -> str:
    line = message.strip().partition("\n")[0]
    return re.sub(r"^(\(\S+\) )?(\[[A-Z_.0-9]+\] )?| ?SQLSTATE: \w+.*|;? line \d+ pos \d+;?$", "", line)


def _offset(error: PySparkException, sent: str) -> int | None:
    for context in error.getQueryContext() or ():
        with suppress(PySparkException):  # Only a context in SQL has a place.
            # It may be a place in a view. Spark counts the index in characters, but cuts the fragment in UTF-16.
            there = sent.encode("utf-16-le")[2 * context.startIndex() :]
            if context.fragment() and there.startswith(context.fragment().encode("utf-16-le")):
                return context.startIndex()
    if found := re.search(r"\(line (\d+), pos (\d+)\)", error.getMessage()):
        return sum(len(line) + 1 for line in sent.split("\n")[: int(found[1]) - 1]) + int(found[2])
    return None
