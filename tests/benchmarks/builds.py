"""Whole builds on DuckDB and on PostgreSQL, the tools taking turns."""

import os
import shutil
from collections import defaultdict
from statistics import median

import duckdb
from measuring import header, program, row, timed, write
from servers import fresh_postgres_database, run_sql, running_postgres
from tools import PEERS, TOOLS, Dbt, EtlSql
from workloads import WORKLOADS, Workload, models, write_data

SCENARIOS = ("from nothing", "nothing changed", "last model edited")
API_SCRIPTS = {
    "the whole process": "import etl_sql; assert etl_sql.build().ok",
    "a later call": """
import etl_sql, pathlib, tempfile, time
with tempfile.TemporaryDirectory() as other:
    etl_sql.init(other)
    etl_sql.build(other)
began = time.perf_counter()
assert etl_sql.build().ok
pathlib.Path("seconds.txt").write_text(str(time.perf_counter() - began))
""",
}


def start_afresh(tool, workload, scratch):
    folder = scratch / "project"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(scratch / "data", folder / tool.data_folder(workload))
    write(folder, tool.files(workload, edit=0))
    tool.command()
    os.sync()
    return folder


def checksums(tool, workload, folder):
    """Numbers are compared by value, since the tools infer different types."""
    with duckdb.connect(folder / tool.database, read_only=True) as connection:
        cell = "coalesce(try_cast(columns(*)::text as decimal(38, 4))::text, columns(*)::text)"
        select = f"select count(*), sum(hash(concat_ws('|', *columns(*)))) from (select {cell} from {tool.schema}.{{}})"
        return [connection.execute(select.format(model.name)).fetchall() for model in models(workload, str)]


def on_duckdb(scratch, repeats, only):
    header("workload", "tool", *SCENARIOS, "peak memory")
    tools = [tool for tool in TOOLS if tool.name in only] or TOOLS
    for workload in [workload for workload in WORKLOADS if workload.name in only] or WORKLOADS:
        write_data(workload, scratch / "data")
        samples, results = defaultdict(list), {}
        for tool in tools * repeats:
            folder = start_afresh(tool, workload, scratch)
            for scenario in SCENARIOS:
                write(folder, tool.files(workload, edit=int(scenario == "last model edited")))
                samples[tool, scenario].append(timed(tool.command(), folder))
            results[tool] = results.get(tool) or checksums(tool, workload, folder)
        if different := [tool.name for tool in tools if results[tool] != results[tools[0]]]:
            raise SystemExit(f"Other rows came from {different}.")
        seconds = {key: median(sample[0] for sample in taken) for key, taken in samples.items()}
        for tool in tools:
            cells = [f"{seconds[tool, scenario]:.2f} s" for scenario in SCENARIOS]
            if isinstance(tool, EtlSql) and (peers := [peer for peer in PEERS if peer in tools]):
                ratios = [min(seconds[peer, name] for peer in peers) / seconds[tool, name] for name in SCENARIOS]
                cells = [f"**{cell} ({ratio:.1f}×)**" for cell, ratio in zip(cells, ratios, strict=True)]
            peak = median(sample[1] for sample in samples[tool, SCENARIOS[0]])
            row(
                f"{workload.models} models, {workload.rows:,} rows" * (tool is tools[0]),
                tool.name,
                *cells,
                f"{peak:.0f} MB",
            )


def through_the_api(scratch, repeats, only):
    """Times `etl_sql.build()` as a program's only call, and in a program that has built another project before."""
    header("workload", "`etl_sql.build()`", *SCENARIOS)
    tool, python = EtlSql(), program("etl-sql", "python")
    for workload in [workload for workload in WORKLOADS if workload.name in only] or WORKLOADS:
        write_data(workload, scratch / "data")
        samples = defaultdict(list)
        for way, script in [*API_SCRIPTS.items()] * repeats:
            folder = start_afresh(tool, workload, scratch)
            for scenario in SCENARIOS:
                write(folder, tool.files(workload, edit=int(scenario == "last model edited")))
                seconds = timed([python, "-c", script], folder)[0]
                own = folder / "seconds.txt"
                samples[way, scenario].append(float(own.read_text()) if own.exists() else seconds)
        for at, way in enumerate(API_SCRIPTS):
            label = "" if at else f"{workload.models} models, {workload.rows:,} rows"
            row(label, way, *(f"{median(samples[way, scenario]):.2f} s" for scenario in SCENARIOS))


def on_postgres(scratch, repeats, only):
    workload, tools, samples, results = Workload("postgres", 100, 1_000), [EtlSql(), Dbt()], defaultdict(list), {}
    write_data(workload, scratch / "data")
    with running_postgres(is_durable=True) as server:
        for tool in tools * repeats:
            tool.url = fresh_postgres_database(server)
            samples[tool].append(timed(tool.command(), start_afresh(tool, workload, scratch))[0])
            results[tool] = [
                run_sql(tool.url, f"select count(*), count(distinct {m.key}), max({m.key})::text from {m.name}")
                for m in models(workload, str)
            ]
    if results[tools[0]] != results[tools[1]]:
        raise SystemExit("The tools gave different rows.")
    ours, theirs = (median(samples[tool]) for tool in tools)
    header("workload", "etl-sql", "dbt-postgres")
    row("100 models and 200 tests, from nothing", f"**{ours:.2f} s ({theirs / ours:.1f}×)**", f"{theirs:.2f} s")
