"""A project whose one input changes from day to day, on DuckDB or on PostgreSQL."""

import json

import pytest
from harness import Project, step
from servers import run_sql

import etl_sql
from etl_sql.project import history, tables


class Days(Project):
    """The model under test is `a`, and it reads `raw`. The SQL is in the engine's own dialect."""

    def __init__(self, root, url):
        super().__init__(root)
        self.url = url
        if url:
            self.configure(f"dialect: postgres\ntargets: {json.dumps({'dev': {'database': url}})}\n")

    def model(self, materialized, settings="", select="select * from raw"):
        return self.models(a=f"{{{{ config(materialized='{materialized}', {settings}) }}}} {select}")

    def feed(self, *rows, columns="id, v"):
        return self.models(raw=f"select * from (values {', '.join(rows)}) as given ({columns})")

    def day(self, *rows, columns="id, v", **options):
        """Builds with these rows as the input. Returns what the step of `a` says."""
        return step(self.feed(*rows, columns=columns).build(**options), "a").message

    def sql(self, statement):
        return run_sql(self.url, statement) if self.url else super().sql(statement)

    def rows(self, columns="*"):
        return sorted(self.sql(f"select {columns} from a"), key=repr)

    def runs(self):
        return [run["run"] for run in etl_sql.history(self.root).runs]

    def columns(self):
        """The names and types of `a`, with the short names that both engines take."""
        select = "select column_name, lower(data_type) from information_schema.columns where table_name = 'a'"
        short = {"character varying": "text", "varchar": "text", "timestamp without time zone": "timestamp"}
        return [f"{name} {short.get(kind, kind)}" for name, kind in self.sql(f"{select} order by ordinal_position")]


@pytest.fixture(params=["duckdb", "postgres"])
def days(request, tmp_path):
    return Days(tmp_path / "shop", request.getfixturevalue("postgres_url") if request.param == "postgres" else None)


@pytest.fixture
def as_dbt(monkeypatch):
    """Gives the settings of history the meanings that they have in a dbt project."""

    def read(layers, materialized, _, place, problems):
        return history.read_history(layers, materialized, True, place, problems)

    monkeypatch.setattr(tables, "read_history", read)
