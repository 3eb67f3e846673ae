"""The benchmark's projects, described once for every tool."""

from pathlib import Path
from typing import NamedTuple

import duckdb


class Workload(NamedTuple):
    name: str
    models: int
    rows: int


WORKLOADS = [
    Workload("small", 8, 1_000),
    Workload("medium", 8, 100_000),
    Workload("many", 300, 1_000),
    Workload("large", 8, 5_000_000),
]

# Each model has a key, which gets a `unique` and a `not_null` test. {name} stands for a table.
_PIPELINE = [
    ("stg_orders", "id", "select id, customer_id, lower(status) as status, ordered_on, amount, quantity from {orders}"),
    ("stg_customers", "id", "select id, trim(name) as name, upper(country) as country from {customers}"),
    (
        "paid_orders",
        "id",
        "select id, customer_id, ordered_on, amount * quantity as total from {stg_orders} where status = 'paid'",
    ),
    (
        "customer_totals",
        "customer_id",
        "select customer_id, count(*) as orders, sum(cast(total as decimal(18, 2))) as total from {paid_orders} group by customer_id",
    ),
    (
        "daily_sales",
        "ordered_on",
        "select ordered_on, count(*) as orders, max(total) as largest from {paid_orders} group by ordered_on",
    ),
    (
        "customer_facts",
        "id",
        "select c.id, c.country, coalesce(t.total, 0) as total from {stg_customers} as c left join {customer_totals} as t on t.customer_id = c.id",
    ),
    (
        "country_sales",
        "country",
        "select country, count(*) as customers, sum(total) as total from {customer_facts} group by country",
    ),
    (
        "country_ranks",
        "country",
        "select country, total, rank() over (order by total desc) as place from {country_sales}",
    ),
]
SEEDS = ("orders", "customers")


class Model(NamedTuple):
    name: str
    key: str
    sql: str


def models(workload, refer, edit=0):
    """Copies of one pipeline, in run order. `refer` spells a table's name. `edit` changes the last model."""
    made = []
    for index in range(workload.models):
        copy, (name, key, sql) = index // len(_PIPELINE), _PIPELINE[index % len(_PIPELINE)]
        names = {seed: refer(seed) for seed in SEEDS} | {other: refer(f"{other}_{copy}") for other, _, _ in _PIPELINE}
        if index == workload.models - 1:
            sql = sql.replace(" from ", f", {edit} as edition from ", 1)
        made.append(Model(f"{name}_{copy}", key, sql.format(**names)))
    return made


def write_data(workload, folder: Path):
    folder.mkdir(parents=True, exist_ok=True)
    customers = max(workload.rows // 20, 10)
    selects = {
        "orders": f"""
            select range + 1 as id, hash(range) % {customers} + 1 as customer_id,
                ['Paid', 'paid', 'open', 'VOID'][(hash(range, 1) % 4 + 1)::int] as status,
                date '2024-01-01' + (hash(range, 2) % 700)::int as ordered_on,
                (hash(range, 3) % 50000 / 100)::decimal(9, 2) as amount, hash(range, 4) % 9 + 1 as quantity
            from range({workload.rows})""",
        "customers": f"""
            select range + 1 as id, 'Customer ' || range as name, 'c' || hash(range) % 40 as country
            from range({customers})""",
    }
    with duckdb.connect() as connection:
        for name, select in selects.items():
            connection.sql(select).write_csv(str(folder / f"{name}.csv"))
