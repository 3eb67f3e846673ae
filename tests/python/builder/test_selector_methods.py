"""dbt's selector methods, on nodes with the labels of a dbt project. The expected sets are those of `dbt ls`."""

import pytest

from etl_sql.builder.selection import EVERY_KIND, choose
from etl_sql.core import nodes
from etl_sql.core.errors import EtlError, Place
from etl_sql.core.graph import Graph


def model(file, fqn, *labels, reads=(), **more):
    name = more.pop("name", fqn.rpartition(".")[2])
    labels = (f"fqn:{fqn}", f"package:{fqn.partition('.')[0]}", *labels)
    return nodes.Model(name=name, place=Place(file), schema="main", query=None, labels=labels, reads=reads, **more)


def generic(name, kind, reads, *labels, subject=None):
    labels = (f"fqn:shop.{name}", "package:shop", "test_type:generic", f"test_name:{kind}", *labels)
    return nodes.Test(name=name, place=Place("models/s.yml"), query=None, labels=labels, reads=reads, subject=subject)


@pytest.fixture
def graph():
    owned = ("config.meta.owner:Ann Lee", "group:crm")
    return Graph(
        [
            model("models/staging/stg_orders.sql", "shop.staging.stg_orders", "source:shop.raw.orders"),
            model("models/staging/deep/stg_people.sql", "shop.staging.deep.stg_people", *owned, tags=("odd",)),
            model("models/marts/orders.sql", "shop.marts.orders", "exposure:dash", reads=("stg_orders", "stg_people")),
            model("models/orders/report.sql", "shop.orders.report", "access:public", reads=("orders", "dates")),
            model("models/marts/plan_v2.sql", "shop.marts.plan.v2", "version:latest", name="plan_v2"),
            model("dbt_packages/kit/models/dates.sql", "kit.dates", materialized="view"),
            generic("filled", "not_null", (), "source:shop.raw.orders"),
            generic("once", "unique", ("stg_orders",), subject="stg_orders"),
            generic("related", "relationships", ("orders", "stg_people"), subject="orders"),
        ]
    )


def picked(graph, select, exclude=()):
    return {graph.nodes[key].name for key in choose(graph, EVERY_KIND, [select], exclude).asked}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("staging", "stg_orders stg_people once related"),
        ("shop.staging.*", "stg_orders stg_people once related"),
        ("staging.stg_orders", "stg_orders once"),
        ("fqn:staging.deep", "stg_people related"),
        ("shop.*.stg_people", "stg_people related"),
        ("orders", "orders report related"),
        ("kit", "dates"),
        ("package:k*", "dates"),
        ("plan", "plan_v2"),
        ("plan.v2", "plan_v2"),
        ("version:latest", "plan_v2"),
        ("access:public group:crm", "report stg_people related"),
        ("config.meta.owner:Ann Lee", "stg_people related"),
        ("config.materialized:view", "dates"),
        ("test_name:unique", "once"),
        ("test_type:data", "filled once related"),
        ("tag:odd,resource_type:test", "related"),
        ("stg_orders,test_type:generic", "once"),
        ("stg_orders.sql", "stg_orders once"),
        ("file:dates", "dates"),
        ("path:models/marts", "orders plan_v2 related"),
        ("stg_people+1", "stg_people orders related"),
        ("1+report", "orders dates report related"),
        ("@stg_orders", "stg_orders stg_people orders report dates once related"),
        ("source:raw", "filled"),
        ("source:raw.orders", "filled"),
        ("source:shop.raw.*", "filled"),
        ("+source:raw", "filled"),
        ("source:raw+1", "filled stg_orders once"),
        ("source:raw+2", "filled stg_orders once orders related"),
        ("source:raw+", "filled stg_orders once orders related report"),
        ("@source:raw", "filled stg_orders stg_people orders report dates once related"),
        ("1+exposure:dash", "orders related"),
        ("exposure:shop.dash+", "orders related"),
        ("+exposure:dash", "orders stg_orders stg_people once related"),
    ],
)
def test_methods(graph, selector, expected):
    assert picked(graph, selector) == set(expected.split())


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("deep.stg_people", "matches nothing"),
        ("shop.stg_orders", "matches nothing"),
        ("source:orders", "matches nothing"),
        ("group:crn", "Did you mean 'group:crm'?"),
        ("pakage:kit", "Did you mean 'package'?"),
        ("@orders+", "both @ and +"),
        ("state:modified+", "'state:' is not supported.\n  Leave it out: a step that has not changed"),
        ("orders,result:error", "'result:' is not supported"),
        ("source_status:fresher+", "'source_status:' is not supported"),
    ],
)
def test_refusals(graph, selector, message):
    with pytest.raises(EtlError) as caught:
        graph.select([selector])
    assert message in str(caught.value)


def test_a_test_that_is_excluded_by_its_kind_does_not_guard_a_table(graph):
    assert choose(graph, EVERY_KIND, ["staging"], ["orders", "resource_type:test"]).keys == {"stg_orders", "stg_people"}


def test_a_name_that_looks_like_an_operator_is_a_name(project):
    project.write({"seeds/@a.csv": "n\n1\n", "seeds/a+1.csv": "n\n1\n", "seeds/a.csv": "n\n1\n"})
    assert {step["name"] for step in project.json("list", "-s", "@a", "a+1")["steps"]} == {"@a", "a+1"}


def test_source_also_means_a_source_of_project_yml(project):
    project.configure("sources: {raw: {from: raw.csv}}").write({"raw.csv": "n\n1\n"}).models(a="from raw", b="from a")
    assert [step["name"] for step in project.json("list", "-s", "source:raw+1")["steps"]] == ["raw", "a"]
