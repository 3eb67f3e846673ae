import pytest
from harness import built, statuses, step

import etl_sql


@pytest.fixture
def shop(project):
    return project.configure("models: {staging: {tags: [early]}}").write(
        {
            "seeds/raw.csv": "id\n1\n",
            "seeds/unused.csv": "id\n1\n",
            "models/staging/stg_a.sql": "from raw",
            "models/staging/deep/stg_b.sql": "{{ config(tags='odd') }} from raw",
            "models/mart.sql": "from stg_a union from stg_b",
            "tests/filled.sql": "from mart where id is null",
        }
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-s stg_a", "stg_a"),
        ("-s MART", "mart filled"),
        ("-s +stg_a", "raw stg_a"),
        ("-s stg_a+", "stg_a mart filled"),
        ("-s tag:early", "stg_a stg_b"),
        ("-s tag:early,tag:odd", "stg_b"),
        ("-s staging", "stg_a stg_b"),
        ("-s models/staging/deep/", "stg_b"),
        ("-s models/mart.sql --exclude filled", "mart"),
        ("-s stg_*", "stg_a stg_b"),
        ("-s stg_a unused", "stg_a unused"),
        ("--exclude staging mart", "raw unused"),
        ("-s 1+mart", "stg_a stg_b mart filled"),
        ("-s raw+1", "raw stg_a stg_b"),
        ("-s @stg_a", "raw stg_a stg_b mart filled"),
        ("-s resource_type:seed", "raw unused"),
        ("-s config.materialized:table --exclude test_type:singular", "stg_a stg_b mart"),
        ("-s mart,resource_type:test", "filled"),
        ("-s file:stg_b.sql path:seeds/raw.csv", "stg_b raw"),
        ("-s fqn:staging.deep", "stg_b"),
        ("-s stg_a --exclude test_type:unit", "stg_a"),
    ],
)
def test_selectors(shop, arguments, expected):
    assert {step["name"] for step in shop.json("list", *arguments.split())["steps"]} == set(expected.split())


def test_a_selector_that_matches_nothing(shop):
    assert "Did you mean 'mart'?" in shop.error("build", "-s", "+marrt")
    assert "Did you mean 'tag:early'?" in shop.error("run", "--exclude", "tag:erly")
    assert "matches no seed" in shop.error("seed", "-s", "mart")


def test_run_loads_the_seeds_it_needs_when_they_are_missing_or_changed(shop):
    assert built(etl_sql.run(shop.root)) == {"raw", "stg_a", "stg_b", "mart"}
    assert statuses(etl_sql.run(shop.root, select="stg_a")) == {"stg_a": "unchanged"}
    shop.write({"seeds/raw.csv": "id\n2\n"})
    assert built(etl_sql.run(shop.root, select="stg_a")) == {"raw", "stg_a"}
    listed = etl_sql.list(shop.root)
    assert (step(listed, "stg_a").status, step(listed, "stg_b").reason) == ("unchanged", "seed raw changed")
    assert step(listed, "mart").status == "stale"


def test_a_parent_that_was_never_built_is_named(shop):
    assert "etl-sql build -s +stg_" in shop.failure(select="mart")


def test_a_test_that_fails_because_its_other_side_is_behind_names_the_selector_for_both(project):
    project.models(a="select 1", b="select 1").write({"tests/same.sql": "from a except from b"}).build()
    message = project.models(a="select 2", b="select 2").failure(select="a")
    assert "It also depends on b, which is not selected" in message and message.endswith("-s a +b")
    assert step(project.build(select=["a", "+b"]), "same").status == "passed"


def test_a_test_whose_other_side_is_current_still_guards_a_selection(project):
    project.models(a="select 1", b="select 1 where now() is not null").write({"tests/same.sql": "from a except from b"})
    project.build()
    assert "Found 1 row" in project.models(a="select 2").failure(select="a")


def test_the_tests_of_a_view_guard_the_table_under_it(project):
    project.models(a="select 1 as n", v="{{ config(materialized='view') }} from shop.main.a")
    project.write({"tests/small.sql": "from v where n > 1"}).build()
    assert "Found 1 row" in project.models(a="select 2 as n").failure(select="a")


def test_new_rows_reach_a_model_through_a_view_that_is_not_selected(project):
    view = "{{ config(materialized='view') }} from shop.main.a"
    project.models(a="select 1", v=view, c="from v").build()
    project.models(a="select 2").build(select=["a", "c"], exclude="v")
    assert project.sql("from c") == [(2,)]


def test_independent_models_build_side_by_side(project):
    import threading

    from etl_sql.builder.results import Observer

    class Meeting(Observer):
        both = threading.Barrier(2, timeout=30)

        def started(self, name):
            self.both.wait()

    assert built(project.models(a="select 1", b="select 2").build(threads=2, observer=Meeting())) == {"a", "b"}


VIEW = "{{ config(materialized='view') }} "


def test_views_that_share_an_edited_macro_are_tested_together(project):
    project.models(v=VIEW + "select m(1) as n", w=VIEW + "select m(1) as n")
    project.write({"macros/m.sql": "create macro m(x) as x", "tests/t.sql": "from w where n < 0"}).build()
    assert "Found 1 row" in project.write({"macros/m.sql": "create macro m(x) as -x"}).failure(select="v")


def test_an_edited_view_over_a_selected_table_is_still_tested(project):
    project.models(a="select 1 as n", v=VIEW + "from a").write({"tests/t.sql": "from v where n < 0"}).build()
    assert "Found 1 row" in project.models(a="select -1 as n", v=VIEW + "select n from a").failure(select="a")


def test_a_table_is_not_published_if_it_would_break_a_view(project):
    project.models(a="select 1 as x, 2 as y", v=VIEW + "select y from a").build()
    assert "models/v.sql: This view would stop working" in project.models(a="select 1 as x").failure(select="a")
    assert project.sql("from v") == [(2,)]


@pytest.fixture
def orders(project):
    related = "{relationships: {to: customers, field: id}}"
    project.write({"models/s.yml": f"models: [{{name: orders, columns: [{{name: id, tests: [{related}]}}]}}]"})
    return project.models(customers="select 1 as id", orders="select 1 as id")


@pytest.mark.parametrize(
    "options", [{"select": "orders"}, {"exclude": "customers"}, {"select": "customers"}, {"exclude": "orders"}]
)
def test_no_selection_publishes_an_orphan(orders, options):
    orders.build()
    assert "To build them together" in orders.models(customers="select 2 as id", orders="select 2 as id").failure(
        **options
    )


def test_a_table_can_be_built_before_those_that_refer_to_it_but_not_before_those_that_it_refers_to(orders):
    assert "-s orders +customers" in orders.failure(select="orders")
    assert step(orders.build(select="customers"), "relationships_orders_id").reason == "orders has not been built"


def test_excluding_a_folder_leaves_in_its_tests_of_other_tables(orders):
    (orders.root / "models/marts").mkdir()
    for name in ("orders.sql", "s.yml"):
        (orders.root / "models" / name).rename(orders.root / "models/marts" / name)
    orders.build()
    assert "Found 1 row" in orders.models(customers="select 2 as id").failure(exclude="marts")
    orders.build(exclude=["marts", "relationships_*"])


def test_a_view_that_comes_along_brings_its_unit_tests(project):
    project.write({"models/u.yml": "unit_tests: [{name: one, model: v, given: [], expect: {rows: [{n: 1}]}}]"})
    project.models(v=VIEW + "select 1 as n", a="from v").build()
    assert "not those expected" in project.models(v=VIEW + "select 2 as n").failure(select="a")
