"""Whole builds on DuckDB and on PostgreSQL, the tools taking turns."""

import os
import shutil
from collections import defaultdict
from statistics import median

import duckdb
from measuring import header, row, timed, write
from servers import fresh_postgres_database, run_sql, running_postgres
from tools import PEERS, TOOLS, Dbt, EtlSql
from workloads import WORKLOADS, Workload, models, write_data

SCENARIOS = ("from nothing", "nothing changed", "last model edited")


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
