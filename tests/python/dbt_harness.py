"""A small dbt project, on either engine that dbt projects can have."""

import textwrap
from urllib.parse import unquote, urlsplit

import yaml
from harness import Project
from servers import run_sql


class DbtProject(Project):
    """Its target's schema is `main`, on PostgreSQL too."""

    def __init__(self, root, url=None):
        self.root = root
        self.url = url
        self.database = root / "dev.duckdb"
        self.configure("")
        self.write({"profiles.yml": yaml.safe_dump({"shop": {"target": "dev", "outputs": {"dev": self.output()}}})})

    def output(self):
        if not self.url:
            return {"type": "duckdb", "path": "dev.duckdb"}
        parts = urlsplit(self.url)
        login = {"user": parts.username, "password": unquote(parts.password or "")}
        return {
            "type": "postgres",
            "host": parts.hostname,
            "port": parts.port,
            "dbname": parts.path[1:],
            "schema": "main",
            **login,
        }

    def configure(self, text):
        return self.write({"dbt_project.yml": "name: shop\nprofile: shop\n" + textwrap.dedent(text)})

    def sql(self, statement):
        return run_sql(self.url, statement) if self.url else super().sql(statement)

    def rows(self, table):
        return sorted(self.sql(f"select * from {table if '.' in table else f'main.{table}'}"), key=repr)

    def kinds(self):
        """Whether each of its own relations is a table or a view, by schema and name."""
        found = self.sql(
            "select table_schema, table_name, table_type from information_schema.tables "
            "where table_schema not in ('_etl_sql', 'pg_catalog', 'information_schema') and left(table_name, 8) <> '_etl_sql'"
        )
        return {f"{schema}.{name}": "view" if kind == "VIEW" else "table" for schema, name, kind in found}

    def notices(self, *arguments):
        outcome = self.cli(*(arguments or ["build"]))
        assert outcome.exit_code == 0, outcome.output
        return outcome.output


def with_package(project, name, files, settings=""):
    own = {"dbt_project.yml": f"name: {name}\n{textwrap.dedent(settings)}", **files}
    return project.write({f"dbt_packages/{name}/{path}": text for path, text in own.items()})
