"""Drives the page as a reader would. Every test also proves that it logs no error and fetches nothing."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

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

    def open_page():
        page.goto(etl_sql.docs(project.root).as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []
    assert [url.rpartition("/")[2] for url in requests] == ["docs.html"]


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
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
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
