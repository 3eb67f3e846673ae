"""The JSON Schema of project.yml has to agree with what the commands accept."""

import json
import re

import pytest
import yaml
from harness import REPOSITORY
from jsonschema import Draft7Validator
from reading import sections_of
from servers import run_sql

import etl_sql
from etl_sql.project.definitions import ListOf, Named
from etl_sql.project.definitions.project import PROJECT
from etl_sql.project.definitions.tables import FRESHNESS, MODEL, SEED, SNAPSHOT, SOURCE_TABLE
from etl_sql.project.definitions.transfers import DATABASE, EXPORT, HTTP, INCREMENTAL, LOCAL

VALIDATOR = Draft7Validator(etl_sql.schema())


def samples():
    files = [REPOSITORY / "project.yml", *(REPOSITORY / "docs" / "examples").glob("*/project.yml")]
    yield from (path.read_text() for path in files)
    for page in (REPOSITORY / "docs").glob("*.md"):
        blocks = [block for section in sections_of(page.read_text()) for block in section]
        yield from (block.text for block in blocks if block.text.startswith("# project.yml"))


def test_the_published_schema_is_current_and_well_formed():
    Draft7Validator.check_schema(etl_sql.schema())
    published = json.loads((REPOSITORY / "docs" / "project.schema.json").read_text())
    assert published == etl_sql.schema(), "Run: etl-sql schema > docs/project.schema.json"


def test_every_sample_passes():
    texts = list(samples())
    assert len(texts) > 4
    assert [error.message for text in texts for error in VALIDATOR.iter_errors(yaml.safe_load(text))] == []


def test_a_new_project_points_editors_at_the_schema(tmp_path):
    etl_sql.init(tmp_path)
    text = (tmp_path / "project.yml").read_text()
    name = re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
    Draft7Validator(json.loads((tmp_path / name).read_text())).validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "models: {+materialized: View, staging: {a: {tags: x}}}",
        "models: {shop: {staging: {enabled: 'no', +post-hook: [{sql: select 1}], meta: {owner: 1}}}}",
        "models: {tags: {materialized: view}}",
        "models: {materialized: \"{{ 'view' }}\", enabled: '{{ true }}'}",
        "seeds: {raw: {header: 1, date_format: {}, skip_rows: '{{ 0 }}'}}",
        "models:\nseeds:\nsources:\nexports:\nundo: false\nversion: 1.0",
    ],
)
def test_what_builds_passes(project, text):
    project.write({"models/staging/a.sql": "select 1 as n", "models/tags/b.sql": "select 1", "seeds/raw.csv": "n\n1\n"})
    project.configure(text).build()
    VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "seeds: {raw: {skip_rows: -1}}",
        "undo: {days: -1}",
        "exports: [{model: a, to: }]",
        "seeds: {raw: {rules: [{name: a, check: }]}}",
        "sources: {s: {from: seeds/raw.csv, columns: [{name: n}]}}",
        "sources: {s: {from: 'sqlite:///a.db', tables: {t: {from: other}}}}",
        "sources: {s: {from: 'sqlite:///a.db', tables: {t: {tables: [u]}}}}",
    ],
)
def test_what_is_refused_does_not_pass(project, text):
    project.write({"models/a.sql": "select 1 as n", "seeds/raw.csv": "n\n1\n"})
    assert project.configure(text).cli("check").exit_code == 2
    assert not VALIDATOR.is_valid(yaml.safe_load(text))


def wrong_values(form):
    """Gives values that do not have a form: one of another type, and one that is wrong inside."""
    if form is object:
        return
    if isinstance(form, list):
        yield [[[]]] if not any(isinstance(each, ListOf) and each.form is object for each in form) else 1.5
    elif isinstance(form, dict):
        yield [1]
        yield {"no_such_setting": 1}
    elif isinstance(form, Named):
        yield [1]
    elif isinstance(form, ListOf):
        yield 1.5
    else:
        yield [1]
        yield from [] if form is str else ["no_such_word"]


PLACES = {
    "top": (PROJECT, lambda settings: {"name": "shop", **settings}),
    "seed": (SEED, lambda settings: {"seeds": {"raw": settings}}),
    "source": (SOURCE_TABLE | LOCAL, lambda settings: {"sources": {"s": {"from": "seeds/raw.csv", **settings}}}),
    "api": (HTTP, lambda settings: {"sources": {"s": {"from": "http://127.0.0.1:1/", **settings}}}),
    "database": (DATABASE, lambda settings: {"sources": {"s": {"from": "sqlite:///a.db", "table": "t", **settings}}}),
    "incremental": (
        INCREMENTAL,
        lambda settings: {"sources": {"s": {"from": "seeds/raw.csv", "incremental": {"unique_key": "n", **settings}}}},
    ),
    "freshness": (FRESHNESS, lambda settings: {"sources": {"s": {"from": "seeds/raw.csv", **settings}}}),
    "export": (EXPORT, lambda settings: {"exports": [{"model": "a", "to": "out.csv", **settings}]}),
    "model": (
        {key: setting for key, setting in MODEL.items() if key not in SNAPSHOT},
        lambda settings: {"models": {"a": {"materialized": "incremental", "unique_key": "n", **settings}}},
    ),
    "snapshot": (
        SNAPSHOT,
        lambda settings: {
            "models": {
                "a": {
                    "materialized": "snapshot",
                    "unique_key": "n",
                    "strategy": "check",
                    "check_cols": "all",
                    **settings,
                }
            }
        },
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_wrong_value_is_refused_by_both(project, place):
    project.write({"models/a.sql": "select 1 as n", "seeds/raw.csv": "n\n1\n"})
    run_sql(f"sqlite:///{project.root}/a.db", "create table t (n int)")
    definitions, within = PLACES[place]
    wrong = [{key: value} for key, setting in definitions.items() for value in wrong_values(setting.form)]
    project.write({"project.yml": json.dumps({"name": "shop", **within({})})})
    assert project.cli("check").exit_code == 0
    passed = []
    for settings in [*wrong, {"no_such_setting": 1}]:
        document = {"name": "shop", **within(settings)}
        project.write({"project.yml": json.dumps(document)})
        assert not VALIDATOR.is_valid(document), settings
        if "description" not in settings and project.cli("check").exit_code == 0:
            passed.append(settings)
    assert passed == []
