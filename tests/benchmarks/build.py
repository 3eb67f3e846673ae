"""Times whole builds, the tools taking turns: python tests/benchmarks/build.py [WORKLOAD...]"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import duckdb
from tools import TOOLS, write
from workloads import WORKLOADS, models, write_data

SCENARIOS = ("from nothing", "nothing changed", "last model edited")


def timed(tool, folder):
    """Seconds, and peak memory in MB."""
    began, peak = time.perf_counter(), 0
    for command in tool.commands():
        with (folder / "log.txt").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{tool.name} failed:\n{(folder / 'log.txt').read_text()[-3000:]}")
        peak = max(peak, usage.ru_maxrss / 1024)
    return time.perf_counter() - began, peak


def checksums(tool, workload, folder):
    with duckdb.connect(folder / tool.database, read_only=True) as connection:
        select = "select count(*), sum(hash(concat_ws('|', *columns(*)))) from {}.{}"
        return [
            connection.execute(select.format(tool.schema, model.name)).fetchall() for model in models(workload, str)
        ]


def measure(workload, scratch, repeats):
    write_data(workload, scratch / "data")
    samples, results = defaultdict(list), {}
    for _ in range(repeats):
        for tool in TOOLS:
            folder = scratch / "project"
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(scratch / "data", folder / "seeds")
            os.sync()
            for scenario in SCENARIOS:
                write(folder, tool.files(workload, edit=int(scenario == "last model edited")))
                samples[tool.name, scenario].append(timed(tool, folder))
            results[tool.name] = checksums(tool, workload, folder)
    if any(result != results[TOOLS[0].name] for result in results.values()):
        raise SystemExit(f"The tools gave different rows for {workload.name}.")
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[workload.name for workload in WORKLOADS])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"| workload | tool | {' | '.join(SCENARIOS)} | peak memory |\n|{' --- |' * 6}")
    for workload in (workload for workload in WORKLOADS if workload.name in arguments.workloads):
        with tempfile.TemporaryDirectory() as scratch:
            samples = measure(workload, Path(scratch), arguments.repeats)
        for tool in TOOLS:
            medians = [statistics.median(seconds for seconds, _ in samples[tool.name, name]) for name in SCENARIOS]
            peak = statistics.median(memory for _, memory in samples[tool.name, SCENARIOS[0]])
            cells = " | ".join(f"{seconds:.2f} s" for seconds in medians)
            print(
                f"| {workload.models} models, {workload.rows:,} rows | {tool.name} | {cells} | {peak:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
