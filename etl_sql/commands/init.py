"""The small project that `init` writes."""

import json
import os
import re
from pathlib import Path

from etl_sql.commands.json_schema import schema_text
from etl_sql.core.errors import FAILED, EtlError

_PROJECT = """\
# yaml-language-server: $schema=project.schema.json
name: {name}

# The database holds history that no build can bring back, so it is kept out of target/, which is safe to delete.
targets:
  dev:
    database: {database}
"""
_FILES = {
    ".gitignore": "target/\n/*.duckdb\n/*.duckdb.wal\n",
    "seeds/raw_orders.csv": """\
id,customer,ordered_on,amount
1,corner bakery,2026-01-05,120.50
2,HARBOUR CAFE,2026-01-06,80.00
3,corner bakery,2026-01-09,42.25
""",
    "models/orders.sql": """\
select id, initcap(customer) as customer, ordered_on, money(amount) as amount
from raw_orders
""",
    "models/customer_totals.sql": """\
select customer, count(*) as orders, sum(amount) as total
from orders
group by customer
order by total desc
""",
    "models/schema.yml": """\
models:
  - name: orders
    description: One row per order.
    columns:
      - name: id
        data_tests: [unique, not_null]
""",
    "macros/money.sql": "create macro money(amount) as cast(amount as decimal(18, 2));\n",
    "tests/amounts_are_positive.sql": """\
-- A test selects the rows that must not exist.
select * from orders where amount <= 0
""",
}


def write_starter(folder: Path) -> list[Path]:
    """Writes the project, and returns the files that were written. One that is already there is left as it is."""
    if (folder / "project.yml").exists() or (folder / "dbt_project.yml").exists():
        # Sample models would be built into a real project's database.
        return []
    name = re.sub(r"\W+", "_", Path(os.path.realpath(folder)).name).strip("_").lower() or "project"
    is_plain = name.isidentifier() and name not in ("true", "false", "null")
    database = f"{name}.duckdb"
    settings = _PROJECT.format(name=name if is_plain else json.dumps(name), database=database)
    written = []
    for relative, text in {**_FILES, "project.schema.json": schema_text(), "project.yml": settings}.items():
        path = folder / relative
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() and not path.is_symlink():
                path.write_text(text, encoding="utf-8")
                written.append(path)
        except OSError as error:
            raise EtlError(f"Cannot write {path}: {error.strerror}.", exit_code=FAILED) from None
    return written
