import json
import re

import etl_sql

ORDERS = {
    "seeds/raw.csv": "id,amount\n1,5\n2,-1\n3,900\n",
    "models/orders.sql": "select * from raw",
    "models/total.sql": "select sum(amount) as amount from orders",
    "models/schema.yml": """
        models:
          - name: orders
            description: "Intro. {{ doc('orders') }} {{ doc('absent') }}"
            rules:
              - {name: positive, check: amount > 0, description: No refunds.}
              - {name: small, check: amount < 100, on_fail: warn}
            columns:
              - {name: ID, description: '{{ doc("shop", "key") }}', data_tests: [unique]}
    """,
    "models/notes.md": "{% docs orders %}\nOne row each.\n{% enddocs %}\n{% docs key %}The key.{% enddocs %}",
    "tests/few_rejects.sql": "from orders__rejects where amount < -50",
}


def document(project):
    text = etl_sql.docs(project.root).read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text, re.DOTALL)[1])


def nodes(project):
    return {node["key"]: node for node in document(project)["nodes"]}


def statuses(project):
    found = document(project)
    return {item.get("key") or item["name"]: item["status"] for item in found["nodes"] + found["tests"]}


def test_a_node_has_its_words_and_its_figures(project):
    project.write(ORDERS).build()
    found = document(project)
    assert [node["key"] for node in found["nodes"]] == ["raw", "orders", "total"]
    orders = found["nodes"][1]
    assert orders["description"] == "Intro. One row each. {{ doc('absent') }}"
    assert (orders["sql"], orders["rows"], orders["rejected"], orders["warned"]) == ("select * from raw", 2, 1, 1)
    assert orders["columns"][0] == {
        "name": "id",
        "type": project.types("orders")["id"],
        "description": "The key.",
        "origins": [[0, 0]],
        "gaps": [],
    }
    assert orders["rules"] == [
        {"name": "positive", "rows": 1, "on_fail": "reject", "check": "amount > 0", "description": "No refunds."},
        {"name": "small", "rows": 1, "on_fail": "warn", "check": "amount < 100", "description": ""},
    ]
    assert {found["tests"][index]["name"] for index in orders["tests"]} == {"few_rejects", "unique_orders_ID"}


def test_a_project_that_was_never_built_has_lineage_and_gets_no_database(project):
    total = nodes(project.write(ORDERS))["total"]
    assert (total["status"], total["rows"], total["columns"][0]["origins"]) == ("none", None, [[1, 1]])
    assert not project.database.exists()


def test_history_is_this_targets_and_marks_what_was_not_published(project):
    project.write(ORDERS).configure("targets: {dev: {}, prod: {schema: prod}}").build()
    project.write({"seeds/raw.csv": "id,amount\n1,5\n"}).build(target="prod")
    project.write({"seeds/raw.csv": "id,amount\n1,5\n1,5\n2,5\n"}).failure()
    orders = nodes(project)["orders"]
    assert [(run["rows"], run["published"]) for run in orders["history"]] == [(2, True), (3, False)]
    assert (orders["status"], orders["rows"], orders["published"]["rows"]) == ("unpublished", 3, 2)
    assert statuses(project)["unique_orders_ID"] == "failed"


def test_a_failure_shows_until_it_is_undone(project):
    project.write(ORDERS).build()
    well = statuses(project)
    assert set(well.values()) == {"built", "passed"}
    project.models(orders="select id, error('no')::int as amount from raw").failure()
    assert statuses(project).items() >= {"raw": "built", "orders": "failed", "total": "skipped"}.items()
    project.write(ORDERS).build()
    assert statuses(project) == well


def test_no_secret_and_no_row_is_in_the_page(project, monkeypatch):
    monkeypatch.setenv("SALT", "salt-from-env")
    monkeypatch.setenv("PIN", "q7z")  # too short to be redacted, so it must never be rendered
    monkeypatch.setenv("OUT", str(project.root / "folder-from-env"))
    project.write(
        {
            "seeds/raw.csv": "id,name\n1,name-in-a-row\n1,name-in-a-row\n",
            "models/m.sql": """
                -- was postgresql://ann:typed-in-sql@127.0.0.1/shop
                select id, name || '{{ env_var("PIN") }}' as name, '{{ env_var("SALT") }}' as salt from raw
            """,
            "models/schema.yml": """
                models:
                  - name: m
                    rules: [{name: r, check: "name <> '{{ env_var('PIN') }}'"}]
                    columns: [{name: id, data_tests: [{unique: {severity: warn}}]}]
            """,
        }
    ).configure("""
        sources:
          api: {from: "http://127.0.0.1:1/private-path", auth: {bearer: typed-token}, description: Send typed-token.}
          unset: {from: "{{ env_var('NOT_SET_ANYWHERE') }}"}
        exports:
          - {model: m, to: "{{ env_var('OUT') }}/m.csv"}
          - {model: api, to: "postgresql://ann:typed-password@127.0.0.1:1/shop"}
    """).build(select=["+m+"])
    found = nodes(project)
    assert '{{ env_var("SALT") }}' in found["m"]["sql"]
    assert [found[key]["medium"] for key in ("api", "unset", "export:m", "export:api")] == [
        "HTTP",
        "",
        "file",
        "database",
    ]
    text = json.dumps(document(project))
    for private in ("from-env", "q7z", "typed-", "private-path", "name-in-a-row", project.root.parent.name):
        assert private not in text


def test_a_failure_gives_its_place_and_no_value_or_address(project, web):
    project.write({"seeds/raw.csv": "id,name\n7712345,name-in-a-row\n"})
    project.models(said="select error('bad ' || name) as x from raw", cast="select id::tinyint as x from raw")
    project.configure(f"""
        sources:
          api: {{from: "{web.url("/private-path")}"}}
          db: {{from: "sqlite:///{project.root.parent}/gone.db", table: t}}
    """).failure()
    found = document(project)
    assert {failure["name"]: failure["places"] for failure in found["failures"]} == {
        "api": [],
        "db": ["project.yml:5"],
        "said": ["models/said.sql"],
        "cast": ["models/cast.sql:1:10"],
    }
    for private in ("7712345", "name-in-a-row", "private-path", "127.0.0.1", project.root.parent.name):
        assert private not in json.dumps(found)


def test_a_failure_stands_until_a_run_comes_to_its_node(project):
    broken = "select id, error('no')::int as amount from raw"
    project.write(ORDERS).models(other="select 1 as a").build()
    project.models(orders=broken).failure()
    project.build(select=["other"])
    assert statuses(project).items() >= {"orders": "failed", "total": "skipped"}.items()
    project.write(ORDERS).build()
    assert set(statuses(project).values()) == {"built", "passed"}


def test_a_warning_ends_when_its_rows_are_taken_back(project):
    project.write({"seeds/raw.csv": "n\n1\n", "tests/small.sql": "{{ config(severity='warn') }} from raw where n > 5"})
    project.build()
    project.write({"seeds/raw.csv": "n\n9\n"}).build()
    assert statuses(project)["small"] == "warned"
    project.write({"seeds/raw.csv": "n\n1\n"}).build()
    assert statuses(project)["small"] == "passed"


def test_a_history_that_an_earlier_release_wrote_is_read_as_it_is(project):
    project.write(ORDERS).build()
    project.write({"seeds/raw.csv": "id,amount\n1,5\n1,5\n"}).failure()
    added = {"runs": ["interrupted", "options", "error"], "steps": ["new_rows", "warned_by", "held_by", "error"]}
    for table, columns in added.items():
        for column in columns:
            project.sql(f"alter table _etl_sql.{table} drop column {column}")
    found = document(project)
    assert (found["last_run"]["result"], found["failures"][0]["name"]) == ("failed", "unique_orders_ID")
    assert [(node["status"], node["held_by"]) for node in found["nodes"]] == [("unpublished", [0])] * 3
    assert "options" not in project.types("_etl_sql.runs")


def test_users_text_cannot_end_the_script_that_holds_it(project):
    sql = "select '</script><!-- <script>' as \"</SCRIPT>\", '$title \u2028' as b"
    project.models(m=sql).build()
    assert nodes(project)["m"]["sql"] == sql
    text = (project.root / "target" / "docs.html").read_text(encoding="utf-8").lower()
    assert (text.count("<script"), text.count("</script"), text.count("<!--")) == (3, 3, 0)


def test_the_policy_allows_no_address(project):
    text = etl_sql.docs(project.root).read_text(encoding="utf-8")
    policy = re.search(r'"Content-Security-Policy" content="(.*?)"', text)[1]
    assert policy.startswith("default-src 'none';")
    sources = {source for directive in policy.split(";") for source in directive.split()[1:]}
    assert {source for source in sources if not source.startswith("'sha256-")} == {"'none'", "data:"}


def test_a_unit_test_is_listed_under_its_model_without_its_rows(project):
    unit = """
        unit_tests:
          - name: adds_up
            model: total
            given: [{input: ref('orders'), rows: [{amount: 424242}]}]
            expect: {rows: [{amount: 424242}]}
    """
    project.write(ORDERS | {"models/units.yml": unit}).build()
    found = document(project)
    (index,) = found["nodes"][2]["tests"]
    assert (found["tests"][index]["name"], found["tests"][index]["status"]) == ("adds_up", "passed")
    assert "424242" not in json.dumps(found)


def test_a_page_that_cannot_be_written_is_reported_and_leaves_nothing(project):
    (project.models(m="select 1 as a").root / "target" / "docs.html").mkdir(parents=True)
    assert "Cannot write" in project.error("docs")
    assert not list(project.root.glob("target/.docs*"))
