"""Contracts: the names and types of a model's columns, and the constraints on its rows."""

from decimal import Decimal

import pytest
from days import Days
from harness import built, statuses

import etl_sql

ID, V = "{name: id, data_type: int}", "{name: v, data_type: string}"


def promise(project, *columns, constraints="", enforced="true"):
    entry = f"name: a, config: {{contract: {{enforced: {enforced}}}}}, columns: [{', '.join(columns)}]"
    return project.write({"models/a.yml": f"models: [{{{entry}, constraints: [{constraints}]}}]"})


def test_a_table_gets_the_contracts_order(days):
    promise(days.model("table"), V, ID).day("(1, 'a')")
    assert days.columns() == ["v text", "id integer"] and days.rows() == [("a", 1)]
    assert built(days.build()) == set()


@pytest.mark.parametrize("materialized", ["table", "view", "incremental"])
def test_every_difference_is_named_and_nothing_is_published(days, materialized):
    promise(days.model(materialized), ID, V).feed("(1::bigint, 2)", columns="id, n")
    for _ in range(2):  # The second command must not take the first one's candidate for good.
        message = days.failure().lower()
        assert "id is bigint, and the contract says integer" in message
        assert "v is in the contract, and is not selected" in message and "n is selected, and is not in" in message
    assert days.columns() == []


def test_a_view_keeps_its_columns_and_has_no_rows_to_check(days):
    promise(days.model("view"), V, ID, constraints="{type: unique, columns: [id]}, {type: foreign_key}")
    assert "constraints are not checked" in days.day("(1, 'a')", "(1, 'b')")
    assert days.columns() == ["id integer", "v text"]


@pytest.mark.parametrize(
    ("column", "of_model", "rows", "message"),
    [
        ("{type: not_null}", "", ["(null, 'c')"], "not_null (id) is broken by 1 row"),
        ("{type: unique}", "", ["(1, 'c')"], "unique (id) is broken by 1 repeated value"),
        ("{type: primary_key}", "", ["(null, 'c')"], "primary_key (id) is broken by 1 row"),
        ("{type: primary_key}", "", ["(1, 'c')"], "primary_key (id) is broken by 1 repeated value"),
        ("{type: check, expression: id > 0}", "", ["(0, 'c')", "(-1, 'c')"], "check (id > 0) is broken by 2 rows"),
        ("", "{type: unique, name: pair, columns: [id, v]}", ["(1, 'c')", "(1, 'a')"], "pair, unique (id, v), is"),
    ],
)
def test_constraints_are_verified_before_publishing(days, column, of_model, rows, message):
    promise(days.model("table"), f"{{name: id, data_type: int, constraints: [{column}]}}", V, constraints=of_model)
    days.day("(1, 'a')", "(2, 'a')")
    days.feed("(1, 'a')", *rows)
    assert message in days.failure() and message in days.failure()
    assert days.rows() == [(1, "a"), (2, "a")]


def test_null_passes_unique_and_check(days):
    promise(days.model("table"), ID, V, constraints="{type: unique, columns: [id]}, {type: check, expression: id > 0}")
    days.day("(1, 'a')", "(null, 'b')", "(null, 'c')")
    assert len(days.rows()) == 3


def test_an_incremental_table_is_verified_as_it_will_be(days):
    unique = "{type: unique, columns: [v]}"
    promise(days.model("incremental", "unique_key='id'"), ID, V, constraints=unique).day("(1, 'a')", "(2, 'b')")
    assert "unique (v)" in days.feed("(3, 'a')").failure()
    days.day("(1, 'c')", "(3, 'a')")
    assert days.rows() == [(1, "c"), (2, "b"), (3, "a")]
    # A new constraint holds for the earlier rows too, though the run changes none.
    assert "broken by 1 row" in promise(days, ID, V, constraints="{type: check, expression: id <> 2}").failure()


def test_an_incremental_table_follows_its_contract(days):
    promise(days.model("incremental"), "{name: id, data_type: bigint}").day("(1::bigint)", columns="id")
    promise(days, ID, V).day("(2, 'b')")
    assert days.columns() == ["id integer", "v text"]
    promise(days, ID, "{name: v, data_type: int}").feed("(3, 3)")
    assert "Declare it as VARCHAR in the contract" in days.failure()
    days.model("incremental", "on_schema_change='ignore'").feed("(3, 'c', 1)", columns="id, v, n")
    assert "'n', which the table would not get" in promise(days, ID, V, "{name: n, data_type: int}").failure()


def test_constraints_do_nothing_unless_the_contract_is_enforced(days):
    promise(days.model("table"), ID, constraints="{type: unique, columns: [id]}, {type: custom}", enforced="false")
    days.day("(1, 'a')", "(1, 'b')")
    assert len(days.rows()) == 2


def test_names_keep_their_case_if_they_are_quoted(days):
    promise(days.model("table"), "{name: Id, data_type: int, quote: true, constraints: [{type: primary_key}]}")
    days.day("(1)", columns='"Id"')
    assert days.columns() == ["Id integer"]
    assert "Id is in the contract" in days.feed("(1)", columns="id").failure()


@pytest.mark.parametrize("materialized", ["table", "incremental"])
def test_postgres_takes_any_size_and_gives_the_declared_one(tmp_path, postgres_url, materialized):
    days = Days(tmp_path / "shop", postgres_url).model(materialized, "unique_key='id'")
    sizes = "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'a'::regclass and attnum > 0"
    columns = ["{name: ID, data_type: 'numeric(3,1)'}", "{name: v, data_type: varchar(2)}"]
    assert "rounds 1 value of id" in promise(days, *columns).day("(1.25, 'ab')")
    assert days.rows() == [(Decimal("1.3"), "ab")]
    assert "1 value too long" in days.feed("(1.3, 'abc')").failure()
    assert "does not fit" in days.feed("(100.0, 'a')").failure()
    promise(days, columns[0], "{name: v, data_type: varchar(9)}").day("(1.3, 'a')")
    assert days.sql(sizes) == [("numeric(3,1)",), ("character varying(9)",)]


def test_a_translated_model_has_duckdbs_names_for_its_types(project, postgres_url):
    project.configure(f"targets: {{dev: {{database: '{postgres_url}'}}}}").models(a="select 1.5::double as Share")
    assert built(promise(project, "{name: Share, data_type: double}").build()) == {"a"}


@pytest.mark.parametrize(
    ("columns", "constraints", "message"),
    [
        ([ID], "{type: foreign_key, columns: [id], to: \"ref('b')\", to_columns: [id]}", "`foreign_key` constraint"),
        ([ID], "{type: custom, expression: x}", "`custom` constraint"),
        ([ID], "{type: unique, columns: [id], expression: nulls not distinct}", "`expression` on a `unique`"),
        ([ID], "{type: check}", "needs an `expression`"),
        (["{name: id}"], "", "has no `data_type`"),
        ([], "", "has no columns"),
    ],
)
def test_a_contract_that_cannot_be_enforced_blocks_only_its_own_node(project, columns, constraints, message):
    promise(project.models(a="from b", b="select 1 as id"), *columns, constraints=constraints)
    assert message in project.error()
    assert built(project.build(select=["b"])) == {"b"}


@pytest.mark.parametrize(
    ("column", "constraints", "message"),
    [
        ("{name: id, data_type: text}", "", "id is INTEGER, and the contract says VARCHAR"),
        ("{name: id, data_type: integr}", "", "'integr' of the column 'id' is not a type"),
        (ID, "{type: check, expression: idd > 0}", "Did you mean 'id'?"),
    ],
)
def test_check_finds_a_broken_contract_without_data(project, column, constraints, message):
    result = etl_sql.check(promise(project.models(a="select 1 as id"), column, constraints=constraints).root)
    assert statuses(result) == {"a": "failed"} and message in result.steps[0].message
