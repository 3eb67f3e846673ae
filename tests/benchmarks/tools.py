"""How each tool is given a workload, with its best ordinary settings."""

import json
from urllib.parse import unquote, urlsplit

from measuring import program
from workloads import SEEDS, models

# From this size on, the peers do better reading a file in a model than loading it as a seed.
LARGE_ROWS = 10_000
SEED_COLUMNS = {
    "orders": {
        "id": "bigint",
        "customer_id": "bigint",
        "status": "text",
        "ordered_on": "date",
        "amount": "double",
        "quantity": "bigint",
    },
    "customers": {"id": "bigint", "name": "text", "country": "text"},
}


def column_tests(workload):
    entries = [
        f"  - name: {model.name}\n    columns:\n      - name: {model.key}\n        data_tests: [unique, not_null]\n"
        for model in models(workload, str)
    ]
    return "models:\n" + "".join(entries)


def reading(seed):
    return f"select * from read_csv('data/{seed}.csv')"


class Tool:
    database, schema, url = "bench.duckdb", "main", None

    def data_folder(self, workload):
        return "data" if workload.rows >= LARGE_ROWS else "seeds"


class EtlSql(Tool):
    name, database = "etl-sql", "target/bench.duckdb"

    def data_folder(self, workload):
        return "seeds"

    def files(self, workload, edit):
        files = {f"models/{model.name}.sql": model.sql for model in models(workload, str, edit)}
        target = f"targets: {{dev: {{database: '{self.url}'}}}}\n" if self.url else ""
        return files | {"project.yml": f"name: bench\n{target}", "models/schema.yml": column_tests(workload)}

    def command(self):
        return [program("etl-sql", "etl-sql"), "build"]


class Dbt(Tool):
    name = "dbt"

    def files(self, workload, edit):
        files = {f"models/{m.name}.sql": m.sql for m in models(workload, lambda name: f"{{{{ ref('{name}') }}}}", edit)}
        output = {"type": "duckdb", "path": self.database, "threads": 2}
        if self.url:
            url = urlsplit(self.url)
            output = {"type": "postgres", "host": url.hostname, "port": url.port, "dbname": url.path[1:], "threads": 2}
            output |= {"user": url.username, "password": unquote(url.password), "schema": "public"}
        if workload.rows >= LARGE_ROWS:
            files |= {f"models/{seed}.sql": reading(seed) for seed in SEEDS}
        return files | {
            "dbt_project.yml": "name: bench\nprofile: bench\nmodels: {bench: {+materialized: table}}\n",
            "profiles.yml": json.dumps({"bench": {"target": "dev", "outputs": {"dev": output}}}),
            "models/schema.yml": column_tests(workload),
        }

    def command(self):
        return [program("dbt", "dbt"), "build", "--no-version-check"]


class SqlMesh(Tool):
    name, schema = "SQLMesh", "shop"

    def files(self, workload, edit):
        files = {}
        for name, key, sql in models(workload, "shop.{}".format, edit):
            audits = f"unique_values(columns := ({key})), not_null(columns := ({key}))"
            files[f"models/{name}.sql"] = f"MODEL (name shop.{name}, kind FULL, audits ({audits}));\n{sql}"
        for seed in SEEDS:
            columns = f"columns ({', '.join(map(' '.join, SEED_COLUMNS[seed].items()))})"
            kind, sql = (
                ("FULL", reading(seed)) if workload.rows >= LARGE_ROWS else (f"SEED (path '../seeds/{seed}.csv')", "")
            )
            files[f"models/{seed}.sql"] = f"MODEL (name shop.{seed}, kind {kind}, {columns});\n{sql}"
        connection = {"type": "duckdb", "database": self.database}
        config = {"gateways": {"local": {"connection": connection}}, "model_defaults": {"dialect": "duckdb"}}
        return files | {"config.yaml": json.dumps(config)}

    def command(self):
        return [program("sqlmesh", "sqlmesh"), "plan", "--auto-apply", "--no-prompts"]


class SqlBuild(Tool):
    name, schema = "SQLBuild", "dev"

    def files(self, workload, edit):
        is_large = workload.rows >= LARGE_ROWS
        files = {}
        for name, key, sql in models(
            workload, lambda n: f'__{"seed" if n in SEEDS and not is_large else "ref"}("{n}")', edit
        ):
            files[f"models/{name}.sql"] = (
                f'MODEL (description "{name}", columns ({key} (audits [not_null, unique])));\n{sql}'
            )
        if is_large:
            files |= {
                f"models/{seed}.sql": f'MODEL (description "{seed}", sql_analysis false);\n{reading(seed)}'
                for seed in SEEDS
            }
        else:
            seeds = [
                {
                    "name": seed,
                    "description": seed,
                    "columns": [{"name": n, "type": t.upper()} for n, t in SEED_COLUMNS[seed].items()],
                }
                for seed in SEEDS
            ]
            files["seeds/seeds.yml"] = json.dumps({"seeds": seeds})
        files["sqlbuild_project.toml"] = (
            f'name = "bench"\nadapter = "duckdb"\ndefault_target = "dev"\n[connections.local]\ndatabase = "{self.database}"\n'
            '[defaults]\nmaterialized = "table"\n[targets.dev]\nconnection = "local"\nschema = "dev"\n'
        )
        return files

    def command(self):
        return [program("sqlbuild", "sqb"), "build", "--concurrency", "2"]


class BareDuckDB(Tool):
    """The same statements one after another, with no ordering, checking of values, skipping or publishing."""

    name = "bare DuckDB"

    def data_folder(self, workload):
        return "data"

    def files(self, workload, edit):
        statements = [f"create or replace table {seed} as {reading(seed)}" for seed in SEEDS]
        for name, key, sql in models(workload, str, edit):
            statements += [
                f"create or replace table {name} as {sql}",
                f"select count(*) from {name} where {key} is null",
                f"select count(*) from (select {key} from {name} group by 1 having count(*) > 1)",
            ]
        script = "import duckdb\nwith duckdb.connect('bench.duckdb') as db:\n"
        return {"run.py": f"{script}    for sql in {json.dumps(statements)}:\n        db.execute(sql).fetchall()\n"}

    def command(self):
        return [program("etl-sql", "python"), "run.py"]


PEERS = [SqlBuild(), SqlMesh(), Dbt()]
TOOLS = [EtlSql(), *PEERS, BareDuckDB()]
