"""The examples in docs/http.md, taken from that page and run on mocks."""

import re
from datetime import datetime, timedelta

import pytest
from harness import REPOSITORY, built, step
from services import KEY, GitHub, GitLab, Shopify, Stripe
from web import Reply

from etl_sql.connectors.http import client


def example(heading):
    manual = (REPOSITORY / "docs" / "http.md").read_text()
    return re.search(rf"^#+ {re.escape(heading)}$.*?```yaml\n(.*?)```", manual, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture
def mock(project, web, monkeypatch):
    """Starts a service's mock, and gives the project the example for it."""
    monkeypatch.setattr(client, "FIRST_BACKOFF", 0.001)
    monkeypatch.setenv("SHOPIFY_CLIENT_ID", "app")
    for name in ("GITHUB_TOKEN", "STRIPE_SECRET_KEY", "SHOPIFY_CLIENT_SECRET", "GITLAB_TOKEN"):
        monkeypatch.setenv(name, KEY)

    def start(service, heading):
        settings = example(heading).replace(service.origin, web.origin)
        assert "https:" not in settings
        project.configure(settings)
        return service(web)

    return start


def day(number):
    return f"{datetime(2024, 1, 1) + timedelta(days=number):%Y-%m-%dT%H:%M:%SZ}"


def test_github(project, web, mock):
    def issue(number, **more):
        state = "closed" if number % 2 else "open"
        usual = {"state": state, "updated_at": day(number), "labels": [], "assignee": None, "user": {"login": "ann"}}
        return {"id": 1000 + number, "number": number, **usual, **more}

    def assert_copied():
        rows = [(name, each["id"], each["state"], "pull_request" in each) for name in issues for each in issues[name]]
        assert project.sql("select repo, id, state, pull_request is not null from issues order by all") == sorted(rows)

    github = mock(GitHub, "GitHub")
    pull = issue(300, pull_request={"merged_at": None}, labels=[{"name": "bug"}], assignee={"login": "bo"})
    issues = {"shop": [issue(number) for number in range(250)], "site.io": [pull, issue(301)]}
    issues |= {f"empty{number}": [] for number in range(100)}
    for name, rows in issues.items():
        github.add_repo(name, rows)
    github.refusals = [Reply({"message": "You have exceeded a secondary rate limit"}, 403, {"retry-after": "0"})]
    project.build()
    assert_copied()

    issues["shop"][0] |= {"state": "closed", "updated_at": day(400)}
    web.requests.clear()
    project.build()
    assert_copied()
    assert [each.query["since"] for each in web.requests if "/shop/" in each.path] == ["2024-09-05T23:00:00Z"]

    issues["moved"] = [issue(-1, assignee={"login": "cy"})]
    github.add_repo("moved", issues["moved"])
    project.build()
    assert_copied()


def test_stripe(project, mock):
    stripe = mock(Stripe, "Stripe")
    usual = {"object": "charge", "amount_refunded": 0, "currency": "usd", "metadata": {}, "created": 1679090539}
    stripe.charges += [{"id": f"ch_{number}", "amount": number, **usual} for number in range(200)]
    stripe.refusals = [Reply({"error": {"code": "rate_limit"}}, 429)]
    assert "fetched 2 pages" in step(project.build(), "charges").message
    assert not built(project.build())
    stripe.charges[5] |= {"amount_refunded": 5, "metadata": {"reason": "broken"}}
    stripe.charges.append({"id": "ch_new", "amount": 100, **usual})
    project.build()
    assert project.sql("select count(*), sum(amount), sum(amount_refunded) from charges") == [(201, 20_000, 5)]


def test_shopify(project, web, mock):
    def put_order(number, changed, lines):
        key = f"gid://shopify/Order/{number}"
        items = [{"id": f"gid://shopify/LineItem/{number}0{n}", "sku": "007", "quantity": 2} for n in range(lines)]
        price = {"shopMoney": {"amount": f"{lines}.10", "currencyCode": "EUR"}}
        shop.orders[key] = {"id": key, "name": f"#{number}", "updatedAt": changed, "totalPriceSet": price}
        shop.orders[key]["lines"] = items

    def assert_copied():
        rows = sorted((key, f"{len(each['lines'])}.10", len(each["lines"])) for key, each in shop.orders.items())
        joined = "shopify_orders as orders join order_lines on order_id = orders.id and sku = '007'"
        select = f"select orders.id, totalPriceSet.shopMoney.amount, count(*) from {joined} group by all order by all"
        assert project.sql(select) == rows

    shop = mock(Shopify, "Shopify")
    for number in range(1, 103):
        put_order(number, day(number), lines=150 if number == 1 else 1)
    shop.refusals = [{"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}]
    project.build()
    assert_copied()
    assert len(shop.tokens) == 1

    put_order(2, day(200), lines=3)
    web.requests.clear()
    project.build()
    assert_copied()
    first = next(each for each in web.requests if "graphql" in each.path)
    assert first.json["variables"] == {"filter": "updated_at:>='2024-04-11T23:00:00Z'"}

    del shop.orders["gid://shopify/Order/3"]
    message = project.failure()
    assert "gid://shopify/Order/3" in message and "ignore_signs: [data.order]" in message
    project.write({"project.yml": (project.root / "project.yml").read_text() + "    ignore_signs: [data.order]\n"})
    project.build()
    assert_copied()


def test_gitlab(project, web, mock):
    gitlab = mock(GitLab, "GitLab (GraphQL)")
    issues = gitlab.issues["acme/shop"] = [
        {"id": f"gid://gitlab/Issue/{number}", "title": "Slow", "state": "opened", "updatedAt": day(number)}
        for number in range(230)
    ]
    assert "fetched 3 pages" in step(project.build(), "gitlab_issues").message
    issues[0] |= {"state": "closed", "updatedAt": day(300)}
    project.build()
    assert web.requests[-1].json["variables"] == {"project": "acme/shop", "since": "2024-08-16T23:00:00Z"}
    before = project.published()
    assert project.sql("select state, count(*) from gitlab_issues group by all order by all") == [
        ("closed", 1),
        ("opened", 229),
    ]

    issues[1] |= {"title": None, "updatedAt": day(301)}
    assert "Cannot return null for non-nullable field" in project.failure()
    gitlab.issues.clear()
    assert "'data.project' is null" in project.failure(full_refresh=True)
    assert project.published() == before
