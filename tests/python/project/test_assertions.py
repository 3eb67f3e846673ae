import pytest
from harness import statuses, step

import etl_sql

ORDERS = "id,status,select,customer\n1,open,a,1\n1,NO,b,2\n2,1.10,,9\n,open,c,\n,open,d,1\n"


def with_test(project, column, test, section="seeds"):
    schema = (
        f"{section}:\n  - name: orders\n    columns:\n      - name: {column}\n        data_tests:\n          - {test}\n"
    )
    files = {"seeds/orders.csv": ORDERS, "models/customers.sql": "select range as id from range(3)"}
    return project.write({**files, "models/schema.yml": schema})


@pytest.mark.parametrize(
    ("column", "test", "status", "rows"),
    [
        ("id", "unique", "failed", 1),
        ("select", "unique", "passed", 0),
        ("id", "not_null", "failed", 2),
        ("ID", "not_null: {where: \"status <> 'open'\"}", "passed", 0),
        ("id", 'not_null: {config: {where: "orders.customer in (from customers)"}}', "failed", 1),
        ("id", "not_null: {severity: warn}", "warned", 2),
        ("id", "not_null: {config: {error_if: '>2'}}", "warned", 2),
        ("id", "not_null: {config: {error_if: '>5', warn_if: '>2'}}", "passed", 2),
        ("status", "accepted_values: {values: [open, NO, 1.10]}", "passed", 0),
        ("status", "accepted_values: {arguments: {values: [open, null]}}", "failed", 2),
        ("status", "accepted_values: {values: \"{{ var('ok', ['open', 'NO']) }}\"}", "failed", 1),
        ("status", 'accepted_values: {values: ["it\'s"]}', "failed", 3),
        ("id", "accepted_values: {values: [1, 2], quote: false}", "passed", 0),
        ("customer", "relationships: {to: ref('customers'), field: id}", "failed", 1),
        ("customer", "relationships: {to: customers, field: id, where: customer < 9}", "passed", 0),
        ("customer", "relationships: {to: \"{{ ref('orders') }}\", field: id}", "failed", 1),
        ("id", 'unique: {column_name: "id || status"}', "passed", 0),
    ],
)
def test_column_tests(project, column, test, status, rows):
    (outcome,) = [step for step in etl_sql.build(with_test(project, column, test).root).steps if step.kind == "test"]
    assert (outcome.status, outcome.rows) == (status, rows), outcome.message


@pytest.mark.parametrize(
    ("column", "test"),
    [("idd", "unique"), ("orders", "not_null"), ("customer", "relationships: {to: customers, field: customer}")],
)
def test_a_test_on_a_missing_column_cannot_pass(project, column, test):
    assert "models/schema.yml:6: There is no column named" in with_test(project, column, test).failure()


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("uniqe", "Did you mean 'unique'?"),
        ("accepted_values: {value: [a]}", "Did you mean 'values'?"),
        ("accepted_values: {values: [null]}", "is empty"),
        ("relationships: {to: ref('custmers'), field: id}", "Did you mean 'customers'?"),
        ("relationships: {to: customers}", "'field' is missing"),
        ("unique: {severity: wran}", "Did you mean 'warn'?"),
        ("unique: {where: 'id >'}", "not valid SQL"),
    ],
)
def test_a_mistyped_test(project, test, expected):
    message = with_test(project, "id", test).error()
    assert expected in message and "models/schema.yml:6" in message


def test_a_failure_shows_the_count_and_a_few_rows(project):
    message = project.models(a="from range(100, 1100)").write({"tests/none.sql": "from a order by 1;"}).failure()
    assert "1,000 rows" in message and "104" in message and "105" not in message


@pytest.mark.parametrize("folder", ["macros", "tests/generic"])
def test_users_own_test_blocks(project, folder):
    block = """
        {% test at_most(model, column_name, top=1) %}
          {{ config(severity='warn') }} select {{ column_name }} as {{ column_name }}_seen
          from {{ model }} where {{ column_name }} > {{ top }}
        {% endtest %}"""
    project.write({f"{folder}/at_most.sql": block})
    assert step(with_test(project, "customer", "at_most").build(), "at_most_orders_customer").rows == 2
    with_test(project, "customer", "at_most: {top: 2, where: id = 2, config: {severity: error}}")
    assert "Found 1 row" in project.failure()


def test_a_schema_file_written_for_dbt(project):
    project.sql("create schema landing; create table landing.raw_people as select 1 as id")
    schema = """
        version: 2
        sources:
          - name: crm
            schema: landing
            loader: anything
            tables:
              - {name: people, identifier: raw_people, columns: [{name: id, tests: [unique]}]}
        models:
          - name: people
            description: '{{ doc("people") }}'
            meta: {owner: data}
            config: {materialized: view, tags: [core], meta: {a: 1}}
            columns:
              - name: id
                description: "{{ doc('id') }}"
                data_type: integer
                tests: [{not_null: {name: has_id}}, {unique: {config: {enabled: false}}}]
        exposures: []
    """
    project.write({"models/schema.yml": schema}).models(people="from {{ source('crm', 'people') }}")
    assert statuses(project.build()) == {"people": "built", "has_id": "passed", "unique_people_id": "passed"}


def test_the_test_command_reads_what_is_published_and_changes_nothing(project):
    project.models(a="select 1 as n").write(
        {"tests/small.sql": "from a where n > 1", "tests/fixtures/x.sql": "nonsense", "tests/fixtures/x.yml": "x: 1"}
    )
    assert "has not been built" in etl_sql.test(project.root).steps[0].message
    assert not project.database.exists()
    project.build()
    before = project.database.read_bytes()
    assert statuses(etl_sql.test(project.models(a="select 2 as n").root)) == {"small": "passed"}
    assert project.database.read_bytes() == before
    etl_sql.run(project.root)
    assert project.cli("test").exit_code == 1


@pytest.mark.parametrize("order", ["n", "hash(n)"])
@pytest.mark.parametrize("value", ["n", "n * 1000", "lpad(n::text, 6, '0')", "nullif(n, 7)"])
def test_unique_on_a_large_table(project, value, order):
    project.write({"models/s.yml": "models: [{name: a, columns: [{name: value, tests: [unique]}]}]"})
    sql = f"select {value} as value from (from range(30000) as t (n) %s) order by {order}"
    project.models(a=sql % "").build()
    assert "Found 1 row" in project.models(a=sql % "union all select 20000").failure()
