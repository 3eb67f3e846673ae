"""Drives the page as a reader would. Every test also proves that it logs no error and fetches nothing."""

import json
import os
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from web import Reply

import etl_sql

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOP = {
    "seeds/raw.csv": "id,price,quantity\n1,5,2\n2,-1,1\n",
    "seeds/other.csv": "code\nx\n",
    "models/orders.sql": "with priced as (select id, price * quantity as amount from raw) select * from priced",
    "models/revenue.sql": "select sum(amount) as total, count(*) as orders from orders",
    "models/wide.sql": "pivot other on code in ('x') using count(*)",
    "models/schema.yml": """
        models:
          - name: orders
            description: One row for each sale.
            rules: [{name: positive, check: amount > 0}]
            columns: [{name: id, data_tests: [unique]}]
    """,
}
REPEATED = {"seeds/raw.csv": "id,price,quantity\n1,5,2\n1,5,2\n2,-1,1\n3,-1,1\n4,1,1\n"}
BROKEN = "select error('no')::int as id, 1 as amount from raw"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser, project):
    page, errors, requests = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(address="", **options):
        page.goto("about:blank")  # Or a new address alone would not load the file again.
        page.goto(etl_sql.docs(project.root, **options).as_uri() + address)
        return page

    yield open_page
    page.close()
    assert errors == []
    assert {url.rpartition("/")[2] for url in requests} == {"docs.html"}


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def commands(page):
    return region(page, "What next").locator("code").all_inner_texts()


def typed(project, line):
    """What a command from the page prints."""
    outcome = project.cli(*shlex.split(line)[1:])
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


def search(page, words):
    page.get_by_role("combobox").fill(words)
    return page.get_by_role("option")


def add_run(project, **values):
    """Enters a run after the last one, by default a failure with no steps."""
    given = {"seconds": 0.1, "ok": False, "published": False, "interrupted": False, "error": "null"} | values
    columns = ", ".join(f"{value} as {name}" for name, value in given.items())
    project.sql(
        f"insert into _etl_sql.runs by name select run + 1 as run, owner, command, started_at, {columns}"
        " from _etl_sql.runs order by run desc limit 1"
    )


def test_search_pick_a_node_and_trace_a_column(project, visit):
    project.write(SHOP).build()
    project.write({"seeds/raw.csv": SHOP["seeds/raw.csv"] + "3,1,1\n"}).build()
    page = visit()
    panel = page.get_by_role("complementary")
    expect(page.locator(".card")).to_have_count(5)

    page.get_by_role("combobox").fill("each sale")
    page.get_by_role("option").click()
    expect(panel.locator("h2")).to_have_text("orders")
    expect(panel.get_by_role("region", name="Rules")).to_contain_text("1 rejected")
    expect(panel.get_by_role("region", name="Tests")).to_contain_text("unique_orders_idPassed")
    expect(panel.get_by_role("img", name="Rows in the last 2 builds: 1; 2")).to_be_visible()
    assert panel.get_by_role("region", name="SQL").locator("pre").text_content() == SHOP["models/orders.sql"]

    panel.get_by_role("link", name="amount").click()
    expect(page.locator(".field")).to_have_text(["price", "quantity", "amount", "total"])
    expect(page.locator(".wire")).to_have_count(3)
    expect(panel.locator(".trail a")).to_have_text(["raw.price", "raw.quantity", "revenue.total"])

    page.go_back()
    page.locator(".head", has_text="wide").click()
    panel.get_by_role("region", name="Columns").get_by_role("link").click()
    expect(panel).to_contain_text("Cannot be traced. PIVOT")


def test_the_keyboard_is_enough(project, visit):
    project.write(SHOP).build()
    page = visit()
    page.keyboard.type("/reven\n")
    expect(page.locator("h2")).to_have_text("revenue")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):  # past the zoom buttons, to its first column
        page.keyboard.press(key)
    expect(page.locator("#caption")).to_contain_text("Lineage of revenue.total")
    expect(page.locator(".traced > a")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".field")).to_have_count(0)
    for key in ("/", "Escape", "Tab", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h2")).to_have_text("orders")
    expect(page.locator(".picked .head")).to_be_focused()


def test_pan_zoom_and_fit(project, visit):
    project.write(SHOP)
    page = visit()
    card = page.locator(".head", has_text="orders")
    start = card.bounding_box()
    card.hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 + 80, start["y"] + start["height"] / 2, steps=4)
    page.mouse.up()
    assert card.bounding_box()["x"] == pytest.approx(start["x"] + 80, abs=2)
    assert "#" not in page.url
    page.get_by_role("button", name="Zoom in").click()
    assert card.bounding_box()["width"] > start["width"]
    page.get_by_role("button", name="Fit").click()
    assert card.bounding_box() == pytest.approx(start)


def test_a_large_project_opens_on_the_neighbourhood_of_its_failure(project, visit):
    project.models(m0="select 1 as a", **{f"m{n}": f"from m{n - 1}" for n in range(1, 45)})
    project.models(m20="select error('no')::int as a from m19").failure()
    page = visit()
    expect(page.locator(".head b")).to_have_text(["m18", "m19", "m20", "m21", "m22"])
    expect(page.locator(".head", has_text="m20").get_by_role("img", name="Failed")).to_be_visible()
    expect(page.locator(".more")).to_have_text(["+1", "+1"])
    page.get_by_role("button", name="All").click()
    expect(page.locator(".card")).to_have_count(45)


def test_users_text_stays_text(project, visit):
    text = "</script><!-- <img src=x onerror=console.log(1)> &amp; $script"
    entry = {"name": "__proto__", "description": text, "tags": [text], "rules": [{"name": text, "check": "true"}]}
    sql = f"select '{text}' as \"{text}\""
    project.write({"models/__proto__.sql": sql, "models/schema.yml": json.dumps({"models": [entry]})})
    project.configure(f"exports: [{json.dumps({'model': '__proto__', 'to': 'out.csv', 'name': text})}]").build()
    page = visit()
    expect(page.locator(".head b")).to_have_text(["__proto__", text])
    page.keyboard.type("/__proto__.</scr\n")
    expect(page.locator(".field")).to_have_text([text, text])
    expect(page.locator(".prose")).to_have_text(text)
    assert page.locator("pre").text_content() == sql
    expect(page.locator("img")).to_have_count(0)


def test_an_empty_project_follows_the_systems_theme_until_it_is_switched(project, visit):
    page = visit()
    expect(page.locator("#caption")).to_contain_text("0 nodes")
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_failed_first_build_shows_what_it_rejected(project, visit):
    project.write(SHOP | REPEATED).failure()
    page = visit("#node=orders")
    expect(region(page, "In run 1")).to_contain_text("Rows3Rejected2")
    expect(region(page, "Rules")).to_contain_text("2 rejected")
    expect(region(page, "As published earlier")).to_have_count(0)


def test_a_later_failed_build_tells_its_counts_from_the_published_ones(project, visit):
    project.write(SHOP).build()
    project.write(REPEATED).failure()
    for run in (2, 3):  # The second takes over the candidates of the first.
        page = visit("#node=orders")
        expect(region(page, f"In run {run}")).to_contain_text("Rows3Rejected2")
        expect(region(page, "As published earlier")).to_contain_text("Rows1Rejected1")
        expect(region(page, "Rules")).to_contain_text("2 rejected")
        expect(page.locator(".picked")).to_contain_text("3 rows")
        project.failure()


def test_a_step_that_counted_nothing_claims_no_count(project, visit):
    project.write(SHOP).models(orders=BROKEN).failure()
    page = visit("#node=orders")
    expect(page.locator("dt")).to_have_text(["Time taken"])
    expect(region(page, "Rules")).to_contain_text("on fail: reject")
    project.write(SHOP).build()
    project.models(orders=BROKEN).failure()
    page = visit("#node=orders")
    expect(page.locator(".note")).to_have_text("It failed in run 3, at models/orders.sql.")
    expect(region(page, "In run 3").locator("dt")).to_have_text(["Time taken"])
    expect(region(page, "As published earlier")).to_contain_text("Rows1Rejected1")
    expect(region(page, "Rules")).to_contain_text("Counted when it was last published.")


def test_a_rule_that_stops_the_build_shows_its_count_and_how_to_see_its_rows(project, visit):
    schema = "models: [{name: orders, rules: [{name: positive, check: amount > 0, on_fail: fail}]}]"
    project.write(SHOP | REPEATED | {"models/schema.yml": schema}).failure()
    page = visit("#node=orders")
    expect(region(page, "In run 1")).to_contain_text("Rejected2")
    assert commands(page)[1] == "etl-sql show --unpublished orders__rejects"
    assert typed(project, commands(page)[1]).count("positive") == 2


def test_a_build_with_nothing_to_do_ends_a_failure_for_good(project, visit):
    project.write(SHOP).build()
    project.models(orders=BROKEN).failure()
    expect(visit().locator("#last-run")).to_contain_text("Last run failed")
    project.write(SHOP).build()
    project.models(orders="select id, 1 as amount from raw")  # An edit does not bring the old failure back.
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run succeeded")
    expect(page.locator("#legend")).to_have_text("Built 5")
    expect(page.locator("h3")).to_have_text(["Most rejected rows", "Slowest", "Keys"])


@pytest.mark.parametrize("select", [[], ["api+"]])
def test_a_remote_source_recovers_with_the_same_rows(project, visit, web, select):
    project.configure(f"sources: {{api: {{from: '{web.url('/rows')}'}}}}").models(copy="from api")
    web.routes["/rows"] = good = lambda request: [{"id": 1}]
    project.build()
    web.routes["/rows"] = lambda request: Reply({}, 404)
    project.failure()
    expect(visit().locator("#legend li")).to_have_text(["Failed 1", "Skipped 1"])
    web.routes["/rows"] = good
    project.build(select=select)
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run succeeded")
    expect(page.locator("#legend")).to_have_text("Built 2")


def test_what_was_held_back_is_listed_and_leads_to_its_failure(project, visit):
    project.write(SHOP | REPEATED).configure("exports: [{model: revenue, to: out/revenue.csv}]").failure()
    page = visit()
    held = region(page, "Held back")
    expect(held.locator(".cause")).to_have_text("By unique_orders_id")
    names = ["raw", "other", "orders", "revenue", "wide", "revenue (export)"]
    assert sorted(held.locator(".row > span:first-of-type").all_inner_texts()) == sorted(names)
    assert commands(page) == [
        "etl-sql history 1",
        "etl-sql show --unpublished unique_orders_id",
        "etl-sql build --partial",
        "etl-sql build",
    ]
    assert "unique_orders_id" in typed(project, commands(page)[0])
    held.get_by_role("link", name="revenue Not published").click()
    expect(page.locator(".note")).to_have_text("Run 1 did not publish it. Held back by unique_orders_id.")
    assert "21" in typed(project, commands(page)[1])
    page.locator(".note a").click()
    expect(page.locator("h2")).to_have_text("orders")
    expect(page.locator(".marked code").last).to_have_text("etl-sql show --unpublished unique_orders_id")


def test_a_long_list_of_held_tables_unfolds(project, visit):
    project.models(bad="select error('no')::int as a", **{f"m{n}": "select 1 as a" for n in range(12)}).failure()
    held = region(visit(), "Held back")
    expect(held.locator("a.row:visible")).to_have_count(8)
    held.get_by_text("4 more").click()
    expect(held.locator("a.row:visible")).to_have_count(12)


def test_commands_keep_the_target_and_the_selection(project, visit):
    project.write(SHOP | REPEATED).configure("target: dev\ntargets: {dev: {}, prod: {schema: prod}}")
    project.failure(target="prod", select=["orders+"], full_refresh=True)
    lines = commands(visit(target="prod"))
    assert lines == [  # All that it built is about the failure, so --partial would publish nothing.
        "etl-sql history 1 --target prod",
        "etl-sql show --unpublished unique_orders_id --target prod",
        "etl-sql build --select orders+ --target prod",
    ]
    assert "id" in typed(project, lines[1])


def test_a_partial_build_holds_only_what_it_names(project, visit):
    project.write(SHOP | {"tests/never.sql": "select 1 as a"}).write(REPEATED)
    assert etl_sql.build(project.root, partial=True).published
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run failed, and published in part")
    expect(region(page, "Needs a look").get_by_role("link")).to_have_count(2)
    expect(region(page, "Held back").locator(".cause")).to_have_text("By unique_orders_id")
    expect(region(page, "Held back").locator(".row")).to_contain_text(["orders", "revenue"])
    expect(page.locator("#legend li")).to_have_text(["Failed 1", "Not published 1", "Built 3"])
    assert "etl-sql build --partial" not in commands(page)


def test_a_mistake_in_the_project_is_placed_and_hides_no_earlier_failure(project, visit):
    project.write(SHOP | REPEATED).failure()
    add_run(project, error="'models/schema.yml:3: There is no setting named that.'")
    page = visit()
    expect(page.locator(".note")).to_contain_text("Run 2 stopped before its first step, at models/schema.yml:3.")
    expect(region(page, "Needs a look")).to_contain_text("Test of orders · run 1")
    assert commands(page)[:3] == [
        "etl-sql history 2",
        "etl-sql history 1",
        "etl-sql show --unpublished unique_orders_id",
    ]


def test_a_killed_run_is_not_called_a_failure(project, visit):
    project.write(SHOP).build()
    add_run(project, seconds="null", interrupted=True)
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run was killed, or is still running")
    expect(page.locator("#legend")).to_have_text("Built 5")
    assert commands(page) == ["etl-sql build"]


def test_an_interrupted_run_shows_how_far_it_got(project, visit):
    project.write(SHOP).build()
    add_run(project, interrupted=True)
    project.sql("""
        insert into _etl_sql.steps
        select * replace (2 as run, if(name = 'raw', 'built', 'interrupted') as status)
        from _etl_sql.steps where name in ('raw', 'orders')
    """)
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run was interrupted")
    expect(region(page, "Needs a look").get_by_role("link")).to_have_text(["ordersInterrupted"])
    expect(region(page, "Held back")).to_contain_text("By run 2rawNot published")


def test_a_failed_export_holds_no_table_back(project, visit):
    project.write(SHOP).configure("exports: [{model: revenue, to: 'sqlite:///out.db', table: t}]")
    project.write({"out.db": "This is not a database. " * 10})
    assert not etl_sql.build(project.root).ok
    page = visit()
    expect(page.locator("#last-run")).to_contain_text("Last run published, then failed")
    expect(region(page, "Needs a look").get_by_role("link")).to_have_text(["revenue (export)Failed"])
    expect(region(page, "Held back")).to_have_count(0)
    assert commands(page) == ["etl-sql history 1", "etl-sql build"]


def test_a_test_of_a_relationship_blames_only_the_child(project, visit):
    project.models(parent="select 1 as id", child="select 2 as id").write(
        {
            "models/schema.yml": """
                models:
                  - name: child
                    columns: [{name: id, data_tests: [{relationships: {to: ref('parent'), field: id}}]}]
            """
        }
    ).failure()
    page = visit()
    expect(page.locator(".card[data-status=failed] b")).to_have_text(["child"])
    expect(page.locator(".card[data-status=unpublished] b")).to_have_text(["parent"])
    expect(region(page, "Needs a look").locator(".under")).to_contain_text(["Test of child ·"])


def test_tests_that_read_no_table_need_a_look(project, visit):
    tests = {"tests/never.sql": "select 1 as a", "tests/maybe.sql": "{{ config(severity='warn') }} select 1 as a"}
    project.write(SHOP | tests).failure()
    page = visit()
    links = region(page, "Needs a look").get_by_role("link")
    expect(links).to_have_text(["neverFailed · 1 row", "maybeWarned · 1 row"])
    links.first.click()
    expect(page.locator(".marked pre")).to_be_in_viewport()


def test_a_failure_that_was_deleted_still_explains_the_last_run(project, visit):
    project.write(SHOP | {"tests/never.sql": "select 1 as a"}).failure()
    (project.root / "tests" / "never.sql").unlink()
    page = visit()
    expect(region(page, "Needs a look")).to_contain_text("neverFailedNo longer in the project")
    expect(region(page, "Held back").locator(".cause")).to_have_text("By never")


def test_search_finds_tests_rules_paths_and_statuses(project, visit):
    project.write(SHOP | REPEATED).configure("exports: [{model: revenue, to: out/takings.csv}]").failure()
    page = visit()
    expect(search(page, "takings.csv")).to_have_text(["revenueout/takings.csvfile export"])
    expect(search(page, "Not published").locator(".name")).to_have_text(["orders", "other", "raw", "revenue", "wide"])
    expect(search(page, "held back")).to_have_count(6)
    expect(search(page, "failed")).to_have_text(["orderstable", "unique_orders_idtest"])
    search(page, "unique").click()
    expect(page.locator("h2")).to_have_text("orders")
    expect(page.locator(".marked")).to_contain_text("unique_orders_idFailed")
    expect(search(page, "amount > 0")).to_have_text(["orders.positiverule"])
    search(page, "positive").click()
    expect(page.locator(".marked")).to_contain_text("2 rejected")
    expect(page.locator(".marked")).to_be_in_viewport()


def test_arrows_move_in_the_graph_after_a_search(project, visit):
    project.write(SHOP)
    page = visit()
    focused = page.locator("#world :focus")
    page.keyboard.press("ArrowDown")
    expect(focused).to_have_count(1)
    for _ in range(2):  # The second time, it is picked already.
        page.keyboard.type("/revenue\n")
        expect(focused).to_contain_text("revenue")
        page.keyboard.press("ArrowLeft")
        expect(focused).to_contain_text("orders")
    search(page, "revenue.total").click()
    expect(focused).to_have_text("total")
    page.keyboard.press("ArrowLeft")
    expect(focused).to_have_text("amount")
    page.locator(".traced > a").focus()
    page.keyboard.press("ArrowLeft")
    expect(focused).to_have_count(1)


def test_a_phone_shows_the_last_result_and_whole_names(project, visit):
    name = "monthly_recurring_revenue_by_customer_segment_and_region"
    project.models(**{f"{name}_v{n}": "select 1 as a" for n in (1, 2)}, bad="select error('no')::int as a").failure()
    page = visit()
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_role("link", name="Last run failed")).to_be_in_viewport(ratio=1)
    names = search(page, "monthly").locator(".name")
    expect(names).to_have_text([f"{name}_v1", f"{name}_v2"])
    assert page.get_by_role("listbox").bounding_box()["width"] > 350
    for element in (*names.all(), page.locator("html"), page.locator("#panel"), page.locator("#last-run .clipped")):
        assert element.evaluate("element => element.scrollWidth <= element.clientWidth")


def test_a_failures_name_stays_text_and_is_quoted_for_the_shell(project, visit):
    name = "it's <img src=x>; $HOME"
    project.models(m="select 1 as a").write({f"tests/{name}.sql": "select a + 41 as b from m"}).failure()
    page = visit()
    expect(region(page, "Held back").locator(".cause")).to_have_text(f"By {name}")
    expect(page.locator("img")).to_have_count(0)
    assert "42" in typed(project, commands(page)[1])


def test_the_commands_after_a_failed_undo_undo_too(project, visit):
    project.write(SHOP).build()
    project.write(REPEATED).failure(undo=1)
    lines = commands(visit())
    assert "etl-sql build --undo 1" in lines and "etl-sql build --partial" not in lines


def test_the_page_is_written_around_a_file_with_an_error(project, visit):
    project.write(SHOP).models(toy="select ( from orders")
    assert etl_sql.build(project.root, partial=True).published
    expect(region(visit(), "Needs a look")).to_contain_text("toy")
