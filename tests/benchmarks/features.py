"""Each feature alone, and builds at ten times the size."""

import shutil
import statistics
import subprocess
import time

import duckdb
from measuring import header, program, row, timed, write
from tools import EtlSql
from workloads import Workload, models, write_data

ROWS = "select range as id, 'name ' || hash(range) % 5000 as name, hash(range, 1) % 100000 / 100 as amount, date '2024-01-01' + (range % 700)::int as day from range({})"
INCREMENTAL = (
    "{{ config(materialized='incremental', unique_key='id') }}"
    + ROWS.format("{{ var('n', 10000000) }}")
    + "{% if is_incremental() %} where range > (select max(id) from {{ this }}) {% endif %}"
)
BUILD = ("build",)


def copy(folder, name, rows, options="", select=ROWS):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    duckdb.execute(f"copy ({select.format(rows)}) to '{folder / name}' {options}")


def pipeline(folder, count, rows=1_000, refer=str):
    workload = Workload("", count, rows)
    write_data(workload, folder / "seeds")
    write(
        folder,
        EtlSql().files(workload, 0) | {f"models/{model.name}.sql": model.sql for model in models(workload, refer)},
    )


def many_models(folder):
    pipeline(folder, 300)
    write(folder, {"project.yml": "name: bench\ntargets: {dev: {}, prod: {database: target/prod.duckdb}}"})
    yield "`--help`", ("--help",)
    yield "`check`, 300 models, never built", ("check",)
    yield None, BUILD
    yield "`list`, 300 models", ("list",)
    yield "`show`", ("show", "stg_orders_0")
    yield "`test`, 600 tests", ("test",)
    yield "`docs`, 300 models", ("docs",)
    yield None, ("build", "--target", "prod")
    yield "`diff`, 302 tables", ("diff", "dev", "prod")
    yield "`compile`, 300 models and 600 tests", ("compile",)
    yield "`history`", ("history",)
    (folder / "target/bench.duckdb").unlink()
    edited = folder / "models/stg_orders_0.sql"
    edited.write_text(f"from ({edited.read_text()}\n) limit 999999")
    yield "`show --preview`, one of 300 models edited", ("show", "--preview", "stg_orders_0", "--defer", "prod")
    yield "`build --defer prod`, the same", ("build", "--defer", "prod")
    yield "`diff --defer prod`, the same", ("diff", "dev", "prod", "--defer", "prod")


def jinja(folder):
    pipeline(folder, 300, refer=lambda name: f"{{{{ ref('{name}') }}}}")
    yield "300 models with `ref()`", BUILD
    for path in (folder / "models").glob("*.sql"):
        path.write_text(
            "{% set names = [] %}{% for n in range(5) %}{% do names.append(n) %}{% endfor %}{{ note(names) }}\n"
            + path.read_text()
        )
    write(folder, {"macros/note.sql": "{% macro note(names) %}-- {{ names | join(', ') }}{% endmacro %}"})
    shutil.rmtree(folder / "target")
    yield "300 models with loops and macros", BUILD
    yield "the same, nothing changed", BUILD


def many_seeds(folder):
    for number in range(200):
        copy(folder, f"seeds/s{number}.csv", 20)
    yield "200 seeds of 20 rows", BUILD


def wide(folder):
    copy(
        folder,
        "seeds/wide.csv",
        10_000,
        select=f"select {', '.join(f'hash(range, {n}) % 1000 as c{n}' for n in range(500))} from range({{}})",
    )
    yield "A CSV of 500 columns and 10,000 rows", BUILD


def glob(folder):
    for number in range(1000):
        copy(folder, f"in/{number}.csv", 1000)
    write(folder, {"project.yml": "name: bench\nsources: {s: {from: in/*.csv}}"})
    yield "A glob of 1,000 files of 1,000 rows", BUILD


def drop_folder(folder):
    def drop(day):
        copy(folder, f"in/{day:03}.csv", 20_000)
        time.sleep(0.3 if day >= 364 else 0)  # A build would wait to see whether so new a file is whole.

    write(folder, {"project.yml": "name: bench\nsources: {s: {from: in/*.csv}}"})
    for day in range(365):
        drop(day)
    yield "A drop folder of 365 files of 20,000 rows", BUILD
    drop(365)
    yield "the same, with one more file", BUILD


def python_models(folder):
    write(folder, {"models/big.sql": ROWS.format(1_000_000)})
    yield None, BUILD
    for name, label, body in [
        ("small", "that gives one row", "return [{'n': 1}]"),
        ("frame", "that takes a million rows through pandas", "return dbt.ref('big').df()"),
        (
            "dicts",
            "that yields a million dicts",
            "return ({'id': n, 'name': f'n{n}', 'x': n / 7} for n in range(10**6))",
        ),
    ]:
        write(folder, {f"models/{name}.py": f"def model(dbt, session):\n    {body}\n"})
        yield f"A Python model {label}", ("build", "-s", name)


def formats(folder):
    for label, name, options in [
        ("CSV", "a.csv", ""),
        ("CSV, gzipped", "b.csv.gz", ""),
        ("JSON Lines", "c.jsonl", ""),
        ("a JSON array", "d.json", "(array true)"),
        ("Parquet", "e.parquet", ""),
    ]:
        copy(folder, f"seeds/{name}", 1_000_000, options)
        yield f"A million rows from {label}", BUILD
    messy = f"select id, ' ' || name as name, replace(amount::text, '.', ',') as amount, day from ({ROWS})"
    copy(folder, "messy.csv", 1_000_000, "(delimiter ';', new_line '\\r\\n', dateformat '%d.%m.%Y')", messy)
    (folder / "seeds/f.csv").write_bytes(
        "Bericht für März\r\n\r\n".encode("cp1252") + (folder / "messy.csv").read_bytes()
    )
    write(folder, {"project.yml": "name: bench\nseeds: {f: {encoding: cp1252}}"})
    yield "A million rows from a messy CSV", BUILD


def exports(folder):
    write(folder, {"models/big.sql": ROWS.format(1_000_000), "models/sheet.sql": "from big limit 100000"})
    yield None, BUILD
    for name in ("out.csv", "out.csv.gz", "out.json", "out.parquet", "out.duckdb", "out.xlsx"):
        model = "sheet" if name.endswith("xlsx") else "big"
        write(folder, {"project.yml": f"name: bench\nexports: [{{model: {model}, to: {name}}}]"})
        yield f"{'100,000' if model == 'sheet' else 'A million'} rows to {name[3:]}", ("export",)
    (folder / "seeds").mkdir()
    shutil.copy(folder / "out.xlsx", folder / "seeds")
    yield "100,000 rows from .xlsx", ("seed",)
    write(folder, {"project.yml": "name: bench\nexports: [{model: big, to: days.parquet, partition_by: [day]}]"})
    yield "A million rows to 700 partitions", ("export",)


def keeping(folder):
    rules = (
        "{{ config(rules=[{'name': 'big', 'check': 'amount > 10'}, {'name': 'named', 'check': 'name is not null'}]) }}"
    )
    write(folder, {"models/a.sql": rules + ROWS.format(1_000_000)})
    yield "Two rules on a million rows", BUILD
    write(folder, {"models/b.sql": INCREMENTAL})
    yield "An incremental model of 10 million rows, from nothing", BUILD
    yield "the same, adding 1%", ("build", "--vars", "{n: 10100000}")
    yield "the same, undoing that", ("build", "--undo", "last")
    write(
        folder,
        {
            "models/c.sql": "{{ config(materialized='snapshot', unique_key='id') }}"
            + ROWS.format("{{ var('m', 1000000) }}")
        },
    )
    yield None, ("build", "-s", "c")
    yield "A snapshot of a million rows, 1% new", ("build", "-s", "c", "--vars", "{m: 1010000}")


def undo_cost(scratch, repeats):
    """Adds 1% to 10 million rows, over and over, in a project that keeps its undo and in one that does not."""
    header("adding 1% to 10 million rows", "`undo: false`", "by default", "slower by")
    for label, model in {
        "With a key": INCREMENTAL,
        "With no key": INCREMENTAL.replace(", unique_key='id'", ""),
    }.items():
        folders = {setting: scratch / f"undo_{setting}" for setting in ("false", "true")}
        times = {setting: [] for setting in folders}
        for step in range(3 * repeats + 1):
            for setting, folder in folders.items():
                write(folder, {"project.yml": f"name: bench\nundo: {setting}", "models/b.sql": model})
                arguments = ("build", "--vars", f"{{n: {10_000_000 + 100_000 * step}}}")
                times[setting].append(timed([program("etl-sql", "etl-sql"), *arguments], folder)[0])
        without, default = (statistics.median(seconds[1:]) for seconds in times.values())
        row(label, f"{without:.2f} s", f"{default:.2f} s", f"{default / without - 1:.0%}")
        for folder in folders.values():
            shutil.rmtree(folder)


def thousands(folder):
    pipeline(folder, 3000)
    yield "3,000 models, 6,000 tests", BUILD
    yield "the same, nothing changed", BUILD


def chain(folder):
    write(
        folder,
        {"models/m0.sql": "select 0 as n"}
        | {f"models/m{n}.sql": f"select n + 1 as n from m{n - 1}" for n in range(1, 2000)},
    )
    yield "A chain 2,000 deep", BUILD


def huge(folder):
    pipeline(folder, 8, 50_000_000)
    write(folder, {"project.yml": "name: bench\ntargets: {dev: {settings: {memory_limit: 1GB}}}"})
    yield "8 models, 50 million rows (2 GB), `memory_limit: 1GB`", BUILD


def large_seed(folder):
    for rows in (5_000_000, 50_000_000):
        write_data(Workload("", 0, rows), folder / "seeds")
        (folder / "seeds/customers.csv").unlink()
        shutil.rmtree(folder / "target", ignore_errors=True)
        yield f"A seed of {rows // 10**6} million rows", ("seed",)


def run_cases(cases, scratch, only):
    header("what", "time", "peak memory")
    for case in [case for case in cases if case.__name__ in only] or cases:
        folder = scratch / case.__name__
        write(folder, {"project.yml": "name: bench\n"})
        for label, arguments in case(folder):
            subprocess.run(["sync"], check=True)
            seconds, peak = timed([program("etl-sql", "etl-sql"), *arguments], folder)
            if label:
                row(label, f"{seconds:.2f} s", f"{peak:.0f} MB")
        shutil.rmtree(folder)


def features(scratch, repeats, only):
    cases = [many_models, jinja, many_seeds, wide, glob, drop_folder, formats, python_models, exports, keeping]
    run_cases(cases, scratch, only)
    if not only or "keeping" in only:
        print()
        undo_cost(scratch, repeats)


def scale(scratch, repeats, only):
    run_cases([thousands, chain, huge, large_seed], scratch, only)
