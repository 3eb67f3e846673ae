"""The repository's own project and its examples give their known results."""

import gzip
import json
from datetime import date
from decimal import Decimal

import pytest
from harness import REPOSITORY, copy_of_the_root, example
from servers import run_sql
from web import Reply

import etl_sql

CUSTOMERS = [
    (1, "Alice Johnson", "alice@example.com", 150.0, "medium", "example.com", 2, 1),
    (3, "Charlie Brown", "unknown@placeholder.com", 75.0, "low", "placeholder.com", 2, 1),
    (4, "Diana Prince", "diana@example.com", 320.0, "high", "example.com", 2, 1),
    (6, "Frank Miller", "frank@example.com", 95.5, "low", "example.com", 2, 1),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    project = copy_of_the_root(tmp_path_factory.mktemp("root"))
    project.build()
    return project


def test_customers(root, tmp_path):
    totals = copy_of_the_root(tmp_path).build(select="+customers").totals
    assert totals == {"extracted": 6, "rejected": 2, "warned": 1, "kept": 4, "loaded": 4}
    assert root.sql("from customer_tiers") == [("high", 1, 320), ("low", 2, Decimal("170.50")), ("medium", 1, 150)]
    url = f"sqlite:///{root.root}/exports/customers.db"
    assert run_sql(url, "select * from customers") == CUSTOMERS
    columns = run_sql(url, "select name, type, pk from pragma_table_info('customers')")
    assert columns[:4] == [("id", "INTEGER", 1), ("name", "TEXT", 0), ("email", "TEXT", 0), ("amount", "REAL", 0)]


def test_online_retail(root):
    select = "select count(*), min(InvoiceDate)::date, max(InvoiceDate)::date from online_retail"
    assert root.sql(select) == [(32, date(2010, 12, 1), date(2011, 12, 9))]
    assert root.sql("select count(*) from online_retail__rejects") == [(4,)]
    assert run_sql(f"sqlite:///{root.root}/exports/online_retail.db", "select count(*) from online_retail") == [(32,)]
    assert len(etl_sql.show("online_retail", root.root)) == 20


def test_registrations(root):
    cities = {"BERLIN": ["Eve"], "LONDON": ["Alice", "Carol"], "PARIS": ["Bob"]}
    assert (root.root / "exports/cities.json").read_text() == json.dumps(cities, indent=2, sort_keys=True)
    assert root.sql("select _failed_rules from registrations__rejects") == [("has_name",), ("score_in_range",)]


def test_people(root):
    assert root.sql("from people_over_30") == [("Peter", 35)]


def test_urls(root):
    assert gzip.decompress((root.root / "exports/norm.csv.gz").read_bytes()).decode().splitlines() == [
        "id,name,url,domain_of_url",
        "1,hello,http://hello.com/home,hello.com",
        "2,world,https://world.org/,world.org",
    ]


def test_customers_from_a_paged_api(tmp_path, web, monkeypatch):
    rows = json.loads((REPOSITORY / "seeds/api_customers.json").read_text())
    web.routes["/customers"] = lambda _: Reply({"data": rows[:2], "links": {"next": "/more"}})
    web.routes["/more"] = lambda _: Reply({"data": rows[2:], "links": {"next": None}})
    monkeypatch.setenv("CUSTOMERS_URL", web.url("/customers"))
    monkeypatch.setenv("CUSTOMERS_TOKEN", "sesame")
    folder = example("customers_api", tmp_path)
    assert etl_sql.build(folder).ok and web.requests[1].headers["Authorization"] == "Bearer sesame"
    assert run_sql(f"sqlite:///{folder}/exports/customers.db", "select * from customers") == CUSTOMERS


def test_people_from_mariadb_into_postgresql(tmp_path, mysql_url, postgres_url, monkeypatch):
    run_sql(mysql_url, "create table people (name varchar(50), age varchar(3))")
    run_sql(mysql_url, "insert into people values ('John', '25'), ('Ann', '30'), ('Peter', '35')")
    run_sql(postgres_url, "create table people (id serial, name text unique, age integer)")
    monkeypatch.setenv("MYSQL_URL", mysql_url)
    monkeypatch.setenv("POSTGRES_URL", postgres_url)
    assert etl_sql.build(example("people", tmp_path)).ok
    assert run_sql(postgres_url, "select * from people") == [(1, "Peter", 35)]
