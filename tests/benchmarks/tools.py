"""How each tool is given a workload."""

import json
import sys
from pathlib import Path

from workloads import SEEDS, models


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def column_tests(workload):
    entries = [
        f"  - name: {model.name}\n    columns:\n      - name: {model.key}\n        data_tests: [unique, not_null]\n"
        for model in models(workload, str)
    ]
    return "models:\n" + "".join(entries)


class EtlSql:
    name = "etl-sql"
    database, schema = "target/bench.duckdb", "main"

    def files(self, workload, edit):
        files = {f"models/{model.name}.sql": model.sql for model in models(workload, str, edit)}
        return files | {"project.yml": "name: bench\n", "models/schema.yml": column_tests(workload)}

    def commands(self):
        return [[str(Path(sys.executable).with_name("etl-sql")), "build"]]


class BareDuckDB:
    """The same statements one after another, with no ordering, checking of values, skipping or publishing."""

    name = "bare DuckDB"
    database, schema = "bench.duckdb", "main"

    def files(self, workload, edit):
        statements = [f"create or replace table {seed} as from read_csv('seeds/{seed}.csv')" for seed in SEEDS]
        for name, key, sql in models(workload, str, edit):
            statements += [
                f"create or replace table {name} as {sql}",
                f"select count(*) from {name} where {key} is null",
                f"select count(*) from (select {key} from {name} group by 1 having count(*) > 1)",
            ]
        script = "import duckdb\nwith duckdb.connect('bench.duckdb') as db:\n"
        return {"run.py": f"{script}    for sql in {json.dumps(statements)}:\n        db.execute(sql).fetchall()\n"}

    def commands(self):
        return [[sys.executable, "run.py"]]


TOOLS = [EtlSql(), BareDuckDB()]
