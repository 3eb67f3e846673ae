import datetime
import decimal
import json
import os
import signal
import textwrap
import time

import pytest
from harness import built, statuses, step

import etl_sql

MORNING = datetime.datetime(2024, 1, 2, 3)


def python(project, body, name="p", above=""):
    code = f"{above}\ndef model(dbt, session):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    return project.write({f"models/{name}.py": code.lstrip()})


def rows(project, table="p"):
    return sorted(project.sql(f"select * from {table}"), key=repr)


FORMS = {
    "relation": "return raw.project('id, v * 2 as v')",
    "sql": "return session.sql('select id, v * 2 as v from raw')",
    "pandas": "frame = raw.df(); frame['v'] *= 2; return frame",
    "pandas with an index": "return raw.df().groupby('id').sum() * 2",
    "arrow": "return raw.project('id, v * 2 as v').to_arrow_table()",
    "arrow reader": "return raw.project('id, v * 2 as v').arrow()",
    "list": "return [{'id': id, 'v': v * 2} for id, v in raw.fetchall()]",
    "generator": "yield from ({'id': id, 'v': v * 2} for id, v in raw.fetchall())",
    "numpy values": "yield from ({'id': id, 'v': v * 2} for id, v in raw.df().to_numpy())",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_model_takes_its_place_between_others(days, form):
    python(days.feed("(1, 10)", "(2, 20)"), f"raw = dbt.ref('raw')\n{FORMS[form]}")
    days.models(total="select cast(sum(v) as bigint) as v from p").build()
    assert rows(days) == [(1, 20), (2, 40)] and rows(days, "total") == [(60,)]
    days.feed("(1, 11)").build()
    assert rows(days, "total") == [(22,)]


def test_values_pass_through_unchanged(days):
    columns = (
        "cast(12345678901234567890.123 as decimal(30, 3)) as exact, cast(0.1 as float8) / 3 as real_one, '007' as code, "
        "'' as empty, cast(null as int) as nothing, date '0099-01-02' as early, true as flag, "
        "timestamp '2024-01-02 03:04:05.678901' as moment, timestamptz '2024-01-02 03:04:05+02' as zoned"
    )
    python(days.models(raw=f"select {columns}"), "return dbt.ref('raw')").build()
    assert days.sql("select count(*) from (select * from p except select * from raw) as x") == [(0,)]
    assert len(rows(days)) == 1


def test_dicts_are_typed_like_json(project):
    python(
        project,
        """
        yield {'n': 1, 'x': 1, 'code': '007', 'day': date(2024, 1, 2), 'at': datetime(2024, 1, 2, 3), 'tags': ['a']}
        yield {'n': 2**62, 'x': 0.1, 'code': '1', 'inner': {'k': True}, 'exact': Decimal('0.12345678901234567890')}
        """,
        above="from datetime import *\nfrom decimal import Decimal",
    ).build()
    assert project.sql("from p") == [
        (1, 1.0, "007", datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3), ["a"], None, None),
        (2**62, 0.1, "1", None, None, None, {"k": True}, decimal.Decimal("0.12345678901234567890")),
    ]


@pytest.mark.parametrize("returned", ["[{'n': n} for n in ns]", "session.sql('select unnest(?) as n', params=[ns])"])
def test_it_always_runs_and_its_children_only_if_the_rows_differ(days, returned):
    body = f"open('runs', 'a').write('x')\nns = json.load(open('ns.json'))\nreturn {returned}"
    python(days, body, above="import json").models(child="select count(*) as n from p")
    assert built(days.write({"ns.json": "[1, 2]"}).build()) == {"p", "child"}
    assert statuses(days.write({"ns.json": "[2, 1]"}).build()) == {"p": "unchanged", "child": "unchanged"}
    assert "child" not in built(python(days, f"# A comment\n{body}", above="import json").build())
    assert built(days.write({"ns.json": "[1, 2, 2]"}).build()) == {"p", "child"}
    assert rows(days, "child") == [(3,)] and (days.root / "runs").read_text() == "xxxx"


def test_rules_and_tests_guard_the_one_publish(days):
    python(
        days.feed("(1, 1)", "(2, -1)"), "dbt.config(rules=[{'name': 'up', 'check': 'v > 0'}])\nreturn dbt.ref('raw')"
    )
    days.write({"models/p.yml": "models: [{name: p, columns: [{name: id, tests: [unique]}]}]"}).build()
    assert rows(days) == [(1, 1)] and rows(days, "p__rejects") == [(2, -1, "up")]
    days.feed("(3, 1)", "(3, 2)").failure()
    assert rows(days) == [(1, 1)] and rows(days, "raw") == [(1, 1), (2, -1)]


def test_an_incremental_model_reads_its_own_table(days):
    python(
        days,
        """
        dbt.config(materialized='incremental', unique_key='id')
        raw = dbt.ref('raw')
        if dbt.is_incremental:
            return raw.filter(f'v > (select max(v) from {dbt.this})')
        return raw
        """,
    )
    days.feed("(1, 1)", "(2, 5)").build()
    days.feed("(1, 6)", "(2, 2)", "(3, 7)").build()
    assert rows(days) == [(1, 6), (2, 5), (3, 7)]
    days.build(full_refresh=True)
    assert rows(days) == [(1, 6), (2, 2), (3, 7)]
    days.build(undo="last")
    assert rows(days) == [(1, 6), (2, 5), (3, 7)]


def test_an_incremental_model_with_no_key_does_not_add_the_same_rows_again(days):
    python(days, "dbt.config(materialized='incremental')\nreturn dbt.ref('raw')")
    for given in ("(1, 1)", "(1, 1)", "(2, 2)", "(2, 2)"):
        days.feed(given).build()
    assert rows(days) == [(1, 1), (2, 2)]


def test_a_snapshot_keeps_versions(days):
    python(days, "dbt.config(materialized='snapshot', unique_key='id')\nreturn dbt.ref('raw')")
    for given in ("(1, 1)", "(1, 1)", "(1, 2)"):
        days.feed(given).build()
    assert days.sql("select id, v, valid_to is null from p order by v") == [(1, 1, False), (1, 2, True)]


def test_no_rows_keep_the_columns(project):
    python(project, "return json.load(open('rows.json'))", above="import json")
    assert "column_types" in project.write({"rows.json": "[]"}).failure()
    project.write({"rows.json": '[{"n": 1}]'}).build()
    project.write({"rows.json": "[]"}).build()
    assert rows(project) == [] and project.types("p") == {"n": "BIGINT"}
    python(project, "dbt.config(column_types={'day': 'date'})\nreturn []", "q").build()
    assert project.types("q") == {"day": "DATE"}


def test_an_exception_shows_the_users_own_lines_and_publishes_nothing(project):
    project.write({"models/helpers.py": "import json\ndef parse(text):\n    return json.loads(text)\n"})
    python(
        project.models(a="select 1 as n"),
        "yield {'n': 1}\nprint('so far')\nyield parse('{')",
        above="from helpers import parse",
    )
    message = project.failure()
    assert "models/helpers.py:3" in message and "JSONDecodeError" in message and "so far" in message
    assert "models/p.py:5: yield parse('{')" in message
    assert "decoder.py" not in message and "python_runner" not in message
    assert project.published() == {} and not list(project.root.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "It returned nothing"),
        ("return {'n': [1]}", "It returned a dict"),
        ("return [(1, 2)]", "Row 1 is a tuple"),
        ("yield {'n': 1}; yield {'n': [float('nan')]}", "Row 2 has NaN"),
        ("yield {'n': object()}", "the type object"),
        ("yield {None: 1}", "None cannot name a column"),
        ("yield {'n': b'abc'}", "Row 1 has a value of the type bytes"),
        ("yield {'n': {'deep': [{1, 2}]}}", "the type set"),
        ("yield {'a': None, 'b': 'null', 'n': float('inf')}", "Row 1 has NaN"),
        ("import types; yield types.MappingProxyType({'n': float('nan')})", "Row 1 has NaN"),
        ("import decimal; yield {'n': decimal.Decimal('NaN')}", "Row 1 has NaN"),
        ("import pandas; return pandas.DataFrame([[1, 2]], columns=['n', 'n'])", "two columns named"),
        ("import pandas; return pandas.DataFrame({'n': [2**60 + 1, 0.5]}, dtype=object)", "would change"),
        ("import pandas; return pandas.DataFrame({'n': [7]}).groupby('n').agg(n=('n', 'count'))", "both named 'n'"),
        ("yield {'n': 1}; raise SystemExit(0)", "SystemExit"),
        ("yield {'n': 1}; import os; os._exit(0)", "before it gave all its rows"),
        ("return session.sql('select 1 as n, 2 as N')", "two columns named"),
        ("return session.sql(\"select 'x'::int as n\")", "Conversion"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("return getattr(dbt, 'ref')('a')", "is not named by a dbt.ref()"),
    ],
)
def test_what_cannot_be_a_table_fails_the_step(project, body, message):
    assert message in python(project.models(a="select 1"), body).failure()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def model(dbt, session)\n    pass", "models/p.py:1"),
        ("def model():\n    pass", "def model(dbt, session)"),
        ("def model(dbt, session):\n    return dbt.ref(name)", "have to be written out"),
        ("def model(dbt, session):\n    return dbt.ref('nope')", "nope"),
        ("def model(dbt, session):\n    return dbt.ref('p')", "cycle"),
        ("def model(dbt, session):\n    dbt.config(materialized='view')", "cannot be a view"),
        ("def model(dbt, session):\n    dbt.config(uniqe_key='id')", "unique_key"),
    ],
)
def test_a_mistake_in_the_file_is_found_before_anything_runs(project, code, message):
    assert message in project.write({"models/p.py": code}).error()


def test_only_a_build_runs_the_code(project):
    python(project.models(a="select 1 as n", b="select n from p"), "return dbt.ref('a')", above="open('ran', 'w')")
    for command in ("list", "check", "compile", "docs"):
        assert project.cli(command).exit_code == 0
    project.build(select="a")
    assert not (project.root / "ran").exists() and not os.path.exists("ran")
    assert built(project.build(select="a+")) == {"p", "b"} and (project.root / "ran").exists()


def test_check_goes_by_the_published_columns(project):
    python(project.models(b="select n from p"), "yield {'n': 1}").build()
    assert "nope" in project.models(b="select nope from p").cli("check").output


def test_it_reads_sources_seeds_views_and_rejects(project):
    project.configure("sources: {s: {from: s.csv, rules: [{name: up, check: n > 0}]}}")
    project.write({"s.csv": "n\n1\n-2\n", "seeds/d.csv": "n\n4\n"}).models(
        v="{{ config(materialized='view') }} select n * 2 as n from d"
    )
    python(project, "return dbt.ref('s').union(dbt.ref('s__rejects').project('n')).union(dbt.ref('v'))").build()
    assert rows(project) == [(-2,), (1,), (8,)]


def test_it_cannot_change_a_published_table(project):
    python(project.models(a="select 1 as n"), "dbt.ref('a')\nsession.execute('delete from a')")
    assert "does not exist" in project.failure()


def test_a_secret_that_it_prints_or_raises_is_not_shown(project, monkeypatch):
    monkeypatch.setenv("GEO_API_KEY", "k3y-0f-the-geocoder")
    python(project, "print(os.environ['GEO_API_KEY'])\nraise ValueError(os.environ['GEO_API_KEY'])", above="import os")
    shown = project.cli("build").output + project.cli("history", "1").output + json.dumps(project.json("build"))
    assert "ValueError" in shown and "k3y-0f" not in shown


def test_an_edited_module_counts_as_an_edit(project):
    python(project.write({"models/rates.py": "RATE = 1"}), "yield {'n': RATE}", above="from rates import RATE").build()
    project.write({"models/rates.py": "RATE = 'x'"})
    assert "the code changed" in project.cli("show", "p").stderr
    project.build()
    assert rows(project) == [("x",)]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_its_process_ends_with_the_build(project, how):
    python(
        project,
        "open('pid.new', 'w').write(str(os.getpid()))\nos.rename('pid.new', 'pid')\ntime.sleep(600)",
        above="import os, time",
    )
    with project.start("build") as process:
        while not (project.root / "pid").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(how)
    status = f"/proc/{(project.root / 'pid').read_text()}/status"
    for _ in range(500):
        if not os.path.exists(status) or "zombie" in open(status).read():  # noqa: SIM115
            return
        time.sleep(0.02)
    pytest.fail("The model is still running.")


def test_a_preview_runs_it_and_publishes_nothing(project):
    python(project.models(a="select 1 as n"), "return dbt.ref('a').project('n + 1 as n')")
    assert etl_sql.show("p", project.root, preview=True) == [{"n": 2}]
    assert project.published() == {}


def test_what_it_prints_is_a_note(project):
    assert step(python(project, "print('3 geocoded')\nyield {'n': 1}").build(), "p").message == "3 geocoded"


def test_a_file_that_is_neither_a_model_nor_imported_is_pointed_out(project):
    project.write(
        {
            "models/slip.py": "def Model(dbt, session): pass",
            "models/lib/__init__.py": "",
            "models/lib/rates.py": "RATE = 1",
        }
    )
    shown = python(project, "yield {'n': RATE}", above="from lib.rates import RATE").cli("build").output
    assert shown.count("no function `model`") == 1 and "models/slip.py" in shown and rows(project) == [(1,)]


PANDAS = "import numpy as np, pandas as pd\nfrom datetime import *\nfrom decimal import Decimal"


def test_one_odd_value_among_many_objects_is_not_rounded(days):
    python(
        days,
        """
        usual = [Decimal('1.5'), 1, date(2024, 1, 1), np.int64(3), Decimal('NaN')]
        odd = [Decimal('1.2345'), 1.75, datetime(2024, 1, 1, 5), np.int64(4), Decimal('123456789.01')]
        return pd.DataFrame([usual] * 5001 + [odd] + [usual] * 5000, columns=list('abcde'), dtype=object)
        """,
        above=PANDAS,
    ).build()
    assert days.sql("select * from p where e is not null") == [
        (decimal.Decimal("1.2345"), 1.75, datetime.datetime(2024, 1, 1, 5), 4, decimal.Decimal("123456789.01"))
    ]


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ("frame.describe().loc[['count', 'max']]", [("count", 2.0), ("max", 2.0)]),
        ("frame.groupby('k')['v'].sum()", [("a", 1), ("b", 2)]),
        ("frame.set_index('k', drop=False)", [("a", 1), ("b", 2)]),
        ("frame[frame.v > 1]", [("b", 2)]),
        ("[{'k': pd.NA, 'v': pd.NaT, 'at': pd.Timestamp('2024-01-02 03:00')}]", [(None, None, MORNING)]),
    ],
)
def test_pandas_keeps_its_labels_and_its_gaps(project, returned, expected):
    python(project, f"frame = pd.DataFrame({{'k': ['a', 'b'], 'v': [1, 2]}})\nreturn {returned}", above=PANDAS).build()
    assert rows(project) == expected


def test_batches_of_pandas_merge_whatever_types_it_guesses(days):
    body = "dbt.config(materialized='incremental', unique_key='id')\nreturn eval(open('batch').read())"
    python(days, body, above=PANDAS)
    for batch in (
        "{'id': [1, 2], 'n': [1, None], 'c': pd.Categorical(['a', 'a']), 't': [datetime(2024, 1, 2, 3), None]}",
        "{'id': [3], 'n': [3], 'c': pd.Categorical(['b']), 't': [np.nan]}",
        "[]",
        "{'id': [], 'n': [], 'c': [], 't': []}",
    ):
        days.write({"batch": f"pd.DataFrame({batch})"}).build()
    assert rows(days) == [(1, 1.0, "a", MORNING), (2, None, "a", None), (3, 3.0, "b", None)]


def test_an_empty_frame_keeps_the_types_that_its_readers_need(days):
    python(days, "return pd.DataFrame(json.load(open('rows.json')), columns=['n'])", above=f"import json\n{PANDAS}")
    days.models(child="select n + 1 as n from p").write({"rows.json": "[[1]]"}).build()
    days.write({"rows.json": "[]"}).build()
    assert rows(days, "child") == []


def test_batches_of_dicts_may_fill_and_add_nested_fields(project):
    body = "dbt.config(materialized='incremental', unique_key='id')\nreturn json.load(open('rows.json'))"
    python(project, body, above="import json")
    project.write({"rows.json": '[{"id": 1, "inner": {"a": 1, "b": null}, "tags": []}]'}).build()
    project.write({"rows.json": '[{"id": 2, "inner": {"b": 2, "c": "x"}, "tags": [3]}]'}).build()
    assert rows(project) == [(1, {"a": 1, "b": None, "c": None}, []), (2, {"a": None, "b": 2, "c": "x"}, [3])]


def test_an_edit_is_not_a_new_batch(days):
    def both(returned):
        python(days, f"dbt.config(materialized='incremental')\nreturn {returned}")
        return python(days, f"return {returned}", "plain")

    days.write({"seeds/raw.csv": "id\n1\n2\n"}).models(
        staged="select id from raw where id < 2", child="{{ config(materialized='incremental') }} select id from plain"
    )
    both("dbt.ref('staged')").build()
    both("dbt.ref('staged').project('id, 0 as extra')").build()
    days.models(staged="select id from raw").build()
    assert rows(days) == [(1, None), (2, 0)] and rows(days, "child") == [(1,), (2,)]
    days.write({"seeds/raw.csv": "id\n2\n3\n"}).build()
    assert rows(days) == [(1, None), (2, 0), (2, 0), (3, 0)] and rows(days, "child") == [(1,), (2,), (2,), (3,)]


def test_a_changed_lookup_does_not_double_a_batch(days):
    python(days, "dbt.config(materialized='incremental')\nreturn dbt.ref('raw').join(dbt.ref('names'), 'id')")
    days.write({"seeds/raw.csv": "id\n1\n", "seeds/names.csv": "id,name\n1,a\n2,b\n3,c\n"}).build()
    days.write({"seeds/raw.csv": "id\n2\n3\n"}).build()
    assert "unique_key" in days.write({"seeds/names.csv": "id,name\n1,a\n2,b\n3,d\n"}).failure()
    assert rows(days) == [(1, "a"), (2, "b"), (3, "c")]


def test_a_module_may_filter_on_this_and_a_row_offered_again_is_rejected_once(days):
    days.write({"models/newer.py": "def newer(dbt, raw): return raw.filter(f'id > (select max(id) from {dbt.this})')"})
    python(
        days,
        """
        dbt.config(materialized='incremental', rules=[{'name': 'up', 'check': 'v > 0'}])
        return newer(dbt, dbt.ref('raw')) if dbt.is_incremental else dbt.ref('raw')
        """,
        above="from newer import newer",
    )
    days.feed("(1, 1)", "(2, -1)").build()
    days.feed("(1, 1)", "(2, -1)", "(3, 1)").build()
    assert rows(days) == [(1, 1), (3, 1)] and rows(days, "p__rejects") == [(2, -1, "up")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("post_hook='update {{ this }} set n = n * 100'", 100),
        ("materialized='incremental', unique_key='id', post_hook='update {{ this }} set n = n * 100'", 100),
        ("materialized='incremental', pre_hook='{% if is_incremental() %} delete from {{ this }} {% endif %}'", 1),
    ],
)
def test_hooks_get_the_rows_even_if_they_are_the_same(days, settings, expected):
    python(days, f"dbt.config({settings})\nyield {{'id': 1, 'n': 1}}").build()
    days.build()
    assert rows(days) == [(1, expected)]


def test_hooks_get_a_fetched_sources_rows_too(project, web):
    web.routes["/rows"] = lambda request: [{"n": 1}]
    hook = "update {{ this }} set n = n * 100"
    project.configure(f"sources: {{s: {{from: '{web.url('/rows')}', post_hook: '{hook}'}}}}").build()
    project.build()
    assert rows(project, "s") == [(100,)]


def test_meta_is_filled_from_variables(project):
    python(project, "yield {'rate': int(dbt.config.get('rate'))}")
    project.write({"models/p.yml": """models: [{name: p, config: {meta: {rate: "{{ var('rate', 3) }}"}}}]"""}).build()
    assert rows(project) == [(3,)]
    assert project.cli("build", "--vars", "{rate: 9}").exit_code == 0 and rows(project) == [(9,)]


def test_a_model_may_have_the_name_of_a_library(project):
    python(project, "yield {'n': calendar.monthrange(2024, 2)[1]}", "calendar", above="import calendar")
    python(project, "yield yaml.safe_load('n: 1')", "yaml", above="import yaml").build()
    assert rows(project, "calendar") == [(29,)] and rows(project, "yaml") == [(1,)]


def test_it_may_start_workers_and_leave_files_and_threads_open(project):
    python(
        project,
        """
        log.write('done')
        with multiprocessing.get_context('spawn').Pool(1) as pool:
            return pool.map(row, [1, 2])
        """,
        above="import multiprocessing\nlog = open('log', 'a')\ndef row(n): return {'n': n}",
    )
    python(project, "Thread(target=Event().wait).start()\nyield {'n': 1}", "q", above="from threading import *").build()
    assert rows(project) == [(1,), (2,)] and (project.root / "log").read_text() == "done"


def test_the_password_in_a_variables_url_is_not_shown(project, monkeypatch):
    monkeypatch.setenv("LEGACY", "oracle://scott:t1ger-of-ours@127.0.0.1/erp")
    python(project, "raise ValueError(os.environ['LEGACY'].split(':')[2])", above="import os")
    assert "ValueError" in project.failure() and "t1ger" not in project.failure()


def test_models_may_copy_their_inputs_at_the_same_time(project):
    for name in "pqrs":
        python(project, "return dbt.ref('a').count('*')", name)
    project.models(a="select md5(range::text) as n from range(200000)").build(threads=4)
    assert [rows(project, name) for name in "pqrs"] == [[(200000,)]] * 4


def test_a_column_that_began_empty_takes_the_type_of_its_first_values(days):
    body = "dbt.config(materialized='incremental', unique_key='id')\nreturn pd.DataFrame(json.load(open('rows.json')))"
    python(days, body, above=f"import json\n{PANDAS}")
    days.write({"rows.json": '[{"id": 1, "n": null}]'}).build()
    days.write({"rows.json": '[{"id": 2, "n": 2.5}]'}).build()
    assert rows(days) == [(1, None), (2, 2.5)]
