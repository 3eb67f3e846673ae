import pytest
from harness import statuses

import etl_sql


@pytest.fixture
def shop(project):
    return project.write(
        {
            "seeds/raw.csv": "id\n1\n",
            "models/staging/a.sql": "{{ config(tags='daily') }} from raw",
            "models/staging/b.sql": "from raw",
            "models/mart.sql": "from a union from b",
            "models/report.sql": "from mart",
            "tests/a_filled.sql": "from a where id is null",
            "tests/mart_filled.sql": "from mart where id is null",
        }
    )


def define(project, definition, more=""):
    base = "{name: base, description: x, definition: staging}"
    return project.write({"selectors.yml": f"selectors:\n- {base}\n- name: it\n  definition: {definition}\n  {more}"})


def listed(project, *arguments):
    return {step["name"] for step in project.json("list", *arguments)["steps"]}


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("'1+b report'", "raw b report"),
        ("{tag: daily}", "a a_filled"),
        ("{method: path, value: models/staging}", "a b a_filled"),
        ("{method: fqn, value: mart, parents: true, parents_depth: 1}", "a b mart a_filled mart_filled"),
        ("{method: fqn, value: raw, children: true, children_depth: 1, indirect_selection: eager}", "raw a b a_filled"),
        ("{method: fqn, value: b, children: true, exclude: [mart]}", "b report"),
        ("{method: tag, value: daily, childrens_parents: true}", "raw a b mart report a_filled mart_filled"),
        ("{union: [staging, report, {exclude: [{tag: daily}]}]}", "b report"),
        ("{intersection: [a+, +mart]}", "a mart a_filled mart_filled"),
        ("{intersection: [a+, 'resource_type:test']}", "a_filled mart_filled"),
        ("{union: [a, mart, {exclude: ['resource_type:test']}]}", "a mart"),
        ("{union: [{union: [a, {exclude: ['resource_type:test']}]}, mart]}", "a mart mart_filled"),
        ("{union: [{method: selector, value: base}, {exclude: [b]}]}", "a a_filled"),
        ("""{method: fqn, value: "{{ var('model', 'b') }}"}""", "b"),
    ],
)
def test_definitions(shop, definition, expected):
    define(shop, definition)
    assert listed(shop, "--selector", "it") == listed(shop, "-s", "selector:it") == set(expected.split())


def test_a_build_leaves_out_the_tests_that_a_selector_excludes(shop):
    define(shop, "{union: [staging, {exclude: [a_filled]}]}").write({"tests/a_filled.sql": "from a"})
    assert statuses(shop.build(selector="it")) == {"raw": "built", "a": "built", "b": "built"}
    assert statuses(etl_sql.run(shop.root, selector="it", exclude="b")) == {"a": "unchanged"}


def test_the_default_holds_only_where_nothing_else_is_selected(shop):
    define(shop, "b", """default: "{{ target.name == 'dev' | as_bool }}" """)
    assert "default selector 'it'" in shop.cli("list").stderr
    assert listed(shop) == {"b"}
    assert listed(shop, "-s", "report") == {"report"}
    assert listed(shop, "--exclude", "a+") == {"raw", "b"}
    assert "report" in listed(define(shop, "b", """default: "{{ target.name == 'prod' | as_bool }}" """))


def test_a_part_that_matches_nothing_is_only_mentioned(shop):
    outcome = define(shop, "{union: [b, {exclude: ['tag:draft']}]}").cli("list", "--selector", "it")
    assert outcome.exit_code == 0 and "'tag:draft' matches nothing" in outcome.stderr


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("{method: fqn, value: a, indirect_selection: cautious}", "selectors.yml:4: `indirect_selection: cautious`"),
        ("{method: state, value: modified}", "'state:' is not supported"),
        ("{method: selector, value: it}", "form a cycle: it, it"),
        ("{method: selector, value: bass}", "Did you mean 'base'?"),
        ("{tag: none}", "'it' of selectors.yml matches nothing"),
    ],
)
def test_a_selector_that_cannot_be_used_stops_only_the_commands_that_use_it(shop, definition, message):
    assert message in define(shop, definition).error("list", "--selector", "it")
    assert listed(shop, "--selector", "base") == {"a", "b", "a_filled"}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("{method: tag}", "'value' is missing"),
        ("{method: tag, value: a, parent: true}", "Did you mean 'parents'?"),
        ("{method: tag, value: a, parents: true, parents_depth: -1}", "whole number"),
        ("{exclude: [a]}", "not the definition of a selector"),
        ("{union: a}", "must be a list"),
        ("", "'definition' is missing"),
        ("a\n- {name: it, definition: b}", "two selectors named 'it'"),
        ("a\n  default: true\n- {name: other, definition: b, default: true}", "'it' is the default already"),
    ],
)
def test_mistakes_in_the_file(shop, definition, message):
    assert message in define(shop, definition).error("list")


def test_mistakes_in_the_option(shop):
    assert "no selector 'it' in selectors.yml" in shop.error("build", "--selector", "it")
    assert "cannot be used together" in define(shop, "a").error("build", "--selector", "it", "-s", "b")


def test_a_suggested_command_keeps_the_selector_and_the_profiles(project):
    project.models(a="select 1", b="select 1").write({"tests/same.sql": "from a except from b"})
    define(project, "a").build()
    message = project.models(a="select 2", b="select 2").failure(selector="it", profiles_dir="profiles")
    assert message.endswith("--profiles-dir profiles -s selector:it +b")
