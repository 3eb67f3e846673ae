"""An error gives the user's own file, line and text, the cause and the fix."""

import pytest
from click.testing import CliRunner

from etl_sql import cli

ORDERS = {"models/orders.sql": "select 1 as id, 2 as amount, 'x' as note"}
LOOP = "{% for n in [1, 2, 3] %}\n  {{ n }} as c{{ n }},\n{% endfor %}\n"


@pytest.mark.parametrize(
    ("files", "exit_code", "expected"),
    [
        (
            {"models/a.sql": "select 'é',\n  amont\nfrom orders"},
            1,
            ["models/a.sql:2:3", "| amont", "Did you mean 'amount'?"],
        ),
        ({"models/a.sql": "select o.amont from main.orders o"}, 1, ["models/a.sql:1:8", "Did you mean 'amount'?"]),
        ({"models/a.sql": f"select\n{LOOP}  amont\nfrom {{{{ ref('orders') }}}}"}, 1, ["models/a.sql:5:3"]),
        ({"models/a.sql": "select 1\nfrom {{ ref('orders') }} where amont > 1"}, 1, ["a.sql:2:32", "ref('orders')"]),
        ({"models/a.sql": "select *\nfrom ordrs"}, 1, ["models/a.sql:2:6", "Did you mean 'orders'?"]),
        ({"models/a.sql": "select\n note::int from orders"}, 1, ["models/a.sql:2", "Could not convert string 'x'"]),
        ({"models/a.sql": "select lowr(note) from orders"}, 1, ["models/a.sql:1:8", '"lower"']),
        ({"tests/t.sql": "from orders\nwhere amont < 0"}, 1, ["tests/t.sql:2:7"]),
        (
            {"macros/m.sql": "\ncreate macro m() as\n (select amont from orders)", "models/a.sql": "select m()"},
            1,
            ["macros/m.sql:3"],
        ),
        ({"models/a.sql": "\nfrom {{ ref('ordrs') }}"}, 2, ["models/a.sql:2", "Did you mean 'orders'?"]),
        ({"models/a.sql": "select id\nfrom orders\nwere id = 1"}, 2, ["models/a.sql:3", "not valid SQL"]),
        ({"models/a.sql": "select 1,\n'open from orders"}, 2, ["models/a.sql:2:1", "never closed"]),
        ({"models/a.sql": "from b", "models/b.sql": "from a"}, 2, ["cycle", "models/a.sql", "models/b.sql"]),
        ({"models/a.sql": "from a"}, 2, ["'a' reads itself"]),
        ({"seeds/Orders.csv": "id\n1\n"}, 2, ["seeds/Orders.csv and models/orders.sql"]),
        ({"models/a.sql": "select 1;\nselect 2;"}, 2, ["models/a.sql:2:1", "second statement"]),
        ({"models/a.sql": "-- a\ndrop table orders"}, 2, ["models/a.sql:2:1", "not a SELECT"]),
        ({"models/a.sql": "with x as (select 1) delete from orders"}, 2, ["not a SELECT"]),
        ({"models/a.sql": "with x as (delete from orders returning *) from x"}, 2, ["not a SELECT"]),
        ({"models/a.sql": "from (with x as (delete from orders returning *) from x)"}, 2, ["not a SELECT"]),
        ({"models/a.sql": "with x as (update orders set id = 2 returning *) from x"}, 2, ["not a SELECT"]),
        ({"models/a.sql": " -- nothing\n"}, 2, ["models/a.sql: There is no SQL"]),
        ({"models/a.sql": "select 'é'".encode("cp1252")}, 2, ["models/a.sql:1", "UTF-8"]),
        ({"models/a.sql": "select\n{% if %}"}, 2, ["models/a.sql:2", "template"]),
        ({"models/a.sql": "select\n{{ vra('x') }}"}, 2, ["models/a.sql:2", "Did you mean 'var'?"]),
        ({"models/a.sql": "select {{ var('x') }}"}, 2, ["'x' is not set", "--vars"]),
        (
            {"models/a.sql": "\n{{ config(materialised='view') }} select 1"},
            2,
            ["models/a.sql:2", "Did you mean 'materialized'?"],
        ),
        ({"models/a.sql": "{{ config(materialized='veiw') }} select 1"}, 2, ["Did you mean 'view'?"]),
        ({"macros/m.sql": "select 1"}, 2, ["macros/m.sql:1", "not a CREATE MACRO"]),
        ({"project.yml": "name: shop\ntargts: {}"}, 2, ["project.yml:2", "Did you mean 'targets'?"]),
        ({"project.yml": "name: shop\nmodels:\n  ordrs: {tags: a}"}, 2, ["project.yml:3", "Did you mean 'orders'?"]),
        (
            {"project.yml": "name: shop\ntargets: {dev: {settings: {memory_limt: 1GB}}}"},
            2,
            ["Did you mean 'memory_limit'?"],
        ),
        ({"project.yml": "name: shop\nvars:\n\ta: 1"}, 2, ["project.yml:3", "not tabs"]),
        ({"project.yml": "name: shop\nvars: {}\nvars: {}"}, 2, ["project.yml:3", "set twice"]),
        ({"project.yml": "name: shop\ntarget: {{ env_var('A') }}"}, 2, ["project.yml:2", "needs quotes"]),
        ({"project.yml": ""}, 2, ["'name' is missing"]),
        ({"models/s.yml": "models:\n  - name: ordrs"}, 2, ["models/s.yml:2", "Did you mean 'orders'?"]),
        ({"models/s.yml": "models: {orders: 1}"}, 2, ["'models' must be a list"]),
    ],
)
def test_the_message(project, files, exit_code, expected):
    outcome = project.write(ORDERS).write(files).cli("build")
    assert outcome.exit_code == exit_code, outcome.output
    for text in expected:
        assert text in outcome.output
    assert "_etl_sql" not in outcome.output and "temp.main" not in outcome.output


def test_all_project_errors_are_reported_together_and_each_once(project):
    project.configure("colour: red").models(
        a="", b="from {{ ref('a') }}", c="from {{ ref('z') }}", d="from e", e="from d"
    )
    message = project.error()
    assert "4 errors" in message and "models/b.sql" not in message


def test_no_project_here(tmp_path):
    outcome = CliRunner().invoke(cli.main, ["build", "--project-dir", str(tmp_path)])
    assert outcome.exit_code == 2 and "etl-sql init" in outcome.stderr


def test_files_saved_on_windows_and_names_that_are_keywords(project):
    files = {
        "project.yml": "name: shop\nvars:\n  n: 1\n",
        "seeds/group.CSV": "id\n1\n",
        "models/order.SQL": '-- first\nselect id + {{ var(\'n\') }} as "from"\nfrom "group";\n',
        "models/s.yml": "models:\n  - name: order\n    columns:\n      - name: from\n        tests: [unique]\n",
    }
    project.write({name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in files.items()}).build()
    assert project.sql('from "order"') == [(2,)]


def test_errors_from_several_places_are_counted_once(project):
    message = project.configure("sources: {s: {from: a.csv, colour: red, size: 9}, t: {from: b.xyz}}").error()
    assert message.count("errors in the project") == 1 and "3 errors" in message
