import datetime

import pytest
from harness import statuses, step

import etl_sql

LIMITS = "{warn_after: {count: 12, period: hour}, error_after: {count: 2, period: day}}"


def ago(hours):
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None, microsecond=0) - datetime.timedelta(hours=hours)


@pytest.mark.parametrize(("hours", "status", "exit_code"), [(11, "passed", 0), (13, "warned", 0), (49, "failed", 1)])
def test_our_own_source_is_graded_by_its_newest_row(days, hours, status, exit_code):
    source = f"{{from: s.csv, loaded_at_field: Loaded At, freshness: {LIMITS}}}"
    settings = (days.root / "project.yml").read_text()
    days.write(
        {
            "project.yml": f"{settings}\nsources: {{s: {source}}}",
            "s.csv": f"id,Loaded At\n1,{ago(99)}\n2,{ago(hours)}\n",
        }
    )
    assert "has not been built" in step(etl_sql.freshness(days.root), "s").message
    days.build()
    (found,) = days.json("freshness")["sources"]
    assert found["status"] == status and found["age_seconds"] // 3600 == hours
    assert days.cli("freshness").exit_code == exit_code


SOURCES = f"""
sources:
  - name: raw
    config: {{loaded_at_field: seen, freshness: {LIMITS}}}
    tables:
      - name: events
      - {{name: filtered, identifier: events, config: {{freshness: {{filter: id = 1}}}}}}
      - {{name: lenient, identifier: events, freshness: {{warn_after: null}}}}
      - {{name: unwatched, identifier: events, freshness: null}}
      - {{name: computed, identifier: events, loaded_at_field: "seen + interval '20 hours'"}}
      - {{name: asked, identifier: events, config: {{loaded_at_query: "select min(seen) from {{{{ this }}}}"}}}}
      - {{name: empty, identifier: events, freshness: {{filter: "false"}}}}
      - {{name: numeric, identifier: events, loaded_at_field: id}}
      - {{name: gone}}
"""


def test_dbts_settings_have_dbts_meanings(dbt_on_each):
    project = dbt_on_each.write({"models/s.yml": SOURCES})
    project.sql("create schema raw")
    project.sql(
        f"create table raw.events as select 1 as id, timestamp '{ago(60)}' as seen union all select 2, timestamp '{ago(24)}'"
    )
    assert project.models(a="select * from {{ source('raw', 'lenient') }}").cli("build").stderr == ""
    result = etl_sql.freshness(project.root)
    failed = ["filtered", "asked", "empty", "numeric", "gone"]
    expected = {"events": "warned", "lenient": "passed", "computed": "passed", **dict.fromkeys(failed, "failed")}
    assert statuses(result) == {f"raw.{name}": status for name, status in expected.items()}
    assert "not a timestamp" in step(result, "raw.numeric").message
    assert list(statuses(etl_sql.freshness(project.root, select="source:raw.events"))) == ["raw.events"]
    assert list(statuses(etl_sql.freshness(project.root, select="+a"))) == ["raw.lenient"]
    assert len(etl_sql.freshness(project.root, select="source:raw", exclude="source:raw.e*").steps) == 6
    assert "matches nothing" in project.error("freshness", "-s", "source:nope")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (f"freshness: {LIMITS}", "needs a `loaded_at_field`"),
        ("loaded_at_field: at", "no use without"),
        ("loaded_at_field: at, freshness: {warn_after: {count: 1, period: hours}}", "Did you mean 'hour'?"),
        ("loaded_at_field: at, freshness: {warn_after: {period: hour}}", "'count' is missing"),
        ("loaded_at_field: at, freshness: {warn_afer: {count: 1, period: hour}}", "Did you mean 'warn_after'?"),
    ],
)
def test_a_setting_that_would_check_nothing_is_an_error(project, settings, message):
    assert message in project.configure(f"sources: {{s: {{from: s.csv, {settings}}}}}").error("freshness")


def test_a_time_with_no_zone_is_in_utc_whatever_the_targets_zone(project):
    source = f"{{from: s.csv, loaded_at_field: seen, freshness: {LIMITS}}}"
    project.configure(f"targets: {{dev: {{settings: {{TimeZone: America/Los_Angeles}}}}}}\nsources: {{s: {source}}}")
    project.write({"s.csv": f"id,seen\n1,{ago(13)}\n"}).build()
    assert statuses(etl_sql.freshness(project.root)) == {"s": "warned"}
