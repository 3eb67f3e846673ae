"""What counts as a secret, and that none is printed or stored."""

import json

import pytest
from harness import step

import etl_sql
from etl_sql.builder.addresses import without_login
from etl_sql.core.secrets import Secrets, names_a_secret, without_credentials

TOKEN = "Zq9xS3cr3tValue77kPw2Lm"
VIEW = "{{ config(materialized='view') }} "


def leaks(text):
    return [TOKEN[at : at + 8] for at in range(len(TOKEN) - 7) if TOKEN[at : at + 8].lower() in text.lower()]


def all_that_is_stored(project):
    return "".join(path.read_bytes().decode("latin-1") for path in (project.root / "target").iterdir())


@pytest.mark.parametrize(
    "name",
    """api_key apikey apiKey APIKey X-Api-Key key access_token Authorization Cookie sig X-Amz-Signature client_secret
    password PGPASSWORD DB_PASS AWS_SECRET_ACCESS_KEY Ocp-Apim-Subscription-Key STRIPE_KEY_PROD TOKEN_GITHUB
    sslpassword X-Auth SSH_KEY_B64""".split(),  # noqa: SIM905
)
def test_names_of_secrets(name):
    assert names_a_secret(name)


@pytest.mark.parametrize(
    "name",
    """author assignee keyword design passenger sort_key unique_key primary_key page_token nextPageToken $skiptoken
    token_count max_tokens token_url secretary monkey signal pass_rate key_column password_min_length""".split(),  # noqa: SIM905
)
def test_other_names(name):
    assert not names_a_secret(name)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("{from: 'http://a/x?key=abc&author=ann', n: 0}", "{from: 'http://a/x?key=***&author=ann', n: 0}"),
        ("postgresql://ann:p@ss@host/db", "postgresql://ann:***@host/db"),
        ('{X-Api-Key: "two words", Authorization: Bearer abc}', '{X-Api-Key: "***", Authorization: Bearer ***}'),
        ("  password: two words  # old", "  password: ***  # old"),
        ("auth: {bearer: abc}", "auth: {bearer: ***}"),
        ("""Authorization: "Bearer {{ env_var('T') }}" token: ${T}""", None),
        ("{primary_key: id, key: city, token_count: 5, keyword: red}", None),
        ("sales/customer_key=7/token=x1/a.parquet", "sales/customer_key=7/token=***/a.parquet"),
        ("on a.key = b.key and a.token = b.token and token::int > 0", None),
    ],
)
def test_secrets_by_their_look(text, shown):
    assert without_credentials(text) == (shown or text)


def test_a_word_inside_a_secret_is_not_hidden_elsewhere():
    secrets = Secrets(["my-password-4711", "shop"])
    assert secrets.redact("password failed at the workshop: WORD-4711, 'my-p...', shop") == (
        "password failed at the workshop: ***, '***...', ***"
    )


def test_an_address_keeps_the_form_that_stored_digests_have():
    address = "mysql://ann:abc@host/db?ssl_key=a.pem&password=abc&sig=x1"
    assert without_login(address) == "mysql://ann:***@host/db?ssl_key=a.pem&password=***&sig=x1"


@pytest.mark.parametrize(
    ("name", "value", "expression"),
    [
        ("PEM", f"first line\n{TOKEN}\nlast", "env_var('PEM')"),
        ("NOTES", f"{TOKEN}\nsecond line", "env_var('NOTES')"),
        ("CONFIG", json.dumps({"a": [{"b": TOKEN}]}), "fromjson(env_var('CONFIG')).a[0].b"),
        ("API_TOKEN", TOKEN, "env_var('API_TOKEN')[3:15] | upper"),
        ("API_TOKEN", TOKEN, "'x' * 28 ~ env_var('API_TOKEN')"),
        ("UNUSED", "", "var('api_token')"),
        ("UNUSED", "", "var('shop').login.password | lower"),
    ],
)
def test_no_part_of_a_secret_is_printed_or_stored(project, monkeypatch, name, value, expression):
    monkeypatch.setenv(name, value)
    if "var('api_token')" in expression:
        project.configure(f"vars: {{api_token: {TOKEN}}}")
    given = json.dumps({"shop": {"login": {"password": TOKEN}}} if "shop" in expression else {})
    project.models(a=f"select '{{{{ {expression} }}}}'::int as n", b=f"select md5('{{{{ {expression} }}}}') as h")
    project.write({"tests/t.sql": f"select '{{{{ {expression} }}}}' as k"})
    printed = [project.cli(*command, "--vars", given).output for command in (["build", "--json"], ["check"], ["docs"])]
    assert "Could not convert" in printed[0]
    assert not leaks("".join(printed) + all_that_is_stored(project))


@pytest.mark.parametrize(
    "line",
    [
        f"sources: {{s: {{from: 'http://127.0.0.1:1/x?key={TOKEN}', retrys: 0}}}}",
        f"sources: {{s: {{from: 'http://127.0.0.1:1/x?sig={TOKEN * 7}' oops}}}}",
        f"vars:\n  db_pass: my {TOKEN}: x",
    ],
)
def test_a_quoted_line_has_no_secret(project, line):
    message = project.configure(line).error()
    assert "***" in message and not leaks(message)


def test_the_argument_of_a_test_does_not_reach_the_cache(project):
    project.configure(f"vars: {{api_token: {TOKEN}}}").models(a="select 'x' as k").write(
        {
            "macros/t.sql": "{% test differs(model, column_name, to) %} from {{ model }} where k = '{{ to }}' {% endtest %}",
            "models/s.yml": """models: [{name: a, columns: [{name: k, tests: [{differs: {to: "{{ var('api_token') }}"}}]}]}]""",
        }
    ).build()
    assert not leaks(all_that_is_stored(project))


@pytest.mark.parametrize(
    ("sql", "advice", "mended"),
    [
        (VIEW + "select md5('@') as h", "materialized='table'", "select md5('@') as h"),
        (VIEW + "select salted('a') as h", "macros/salted.sql", "select salted('a') as h"),
        ("select md5('@')", "with AS", "select md5('@') as h"),
        ("select {'@': 1} as s", "out of the type", "select md5('@') as h"),
    ],
)
@pytest.mark.parametrize("secret", ["{{ var('api_token') }}", "{{ env_var('SHOP_KEY') | upper }}"])
def test_a_step_that_would_store_a_secret_fails(project, monkeypatch, secret, sql, advice, mended):
    monkeypatch.setenv("SHOP_KEY", TOKEN)
    given = {"api_token": TOKEN} if "api_token" in secret else {}
    project.write({"macros/salted.sql": f"create macro salted(x) as md5(x || '{secret}')"})
    project.models(a=sql.replace("@", secret))
    for message in (project.failure(vars=given), step(etl_sql.check(project.root, vars=given), "a").message):
        assert advice in message and not leaks(message)
    assert not leaks(all_that_is_stored(project))
    project.models(a=mended.replace("@", secret)).build(vars=given)
    assert not leaks(all_that_is_stored(project))


def test_a_source_cannot_name_a_column_by_a_secret(project):
    (project.root / "in.db").touch()
    project.configure(f"""
        vars: {{api_token: {TOKEN}}}
        sources: {{s: {{from: "sqlite:///in.db", query: "select length('{{{{ var('api_token') }}}}')"}}}}
    """)
    assert "would store a secret" in project.failure() and not leaks(all_that_is_stored(project))


def test_a_view_on_postgres_cannot_store_a_secret(project, postgres_url):
    project.configure(f"vars: {{api_token: {TOKEN}}}\ntargets: {{dev: {{database: '{postgres_url}'}}}}")
    assert "variable api_token" in project.models(a=VIEW + "select '{{ var('api_token') }}' as k").failure()


def test_what_is_no_secret_is_stored_and_shown(project, monkeypatch):
    environment = {"REGION": "eu-west-1", "DAY": "2024-01-31", "AUTHOR": "admin", "DB_PASSWORD": "admin"}
    for name, value in {**environment, "PWD": str(project.root.parent), "API_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)
    project.configure("vars: {primary_key: order_id, customer_key: customer_id, token_count: 5000, use_auth: true}")
    project.models(
        a=VIEW
        + """select '{{ env_var('REGION') }}', date '{{ env_var('DAY') }}' as {{ env_var('AUTHOR') }},
            {{ var('token_count') }} as {{ var('primary_key') }}, {{ var('use_auth') }} as {{ var('customer_key') }},
            '{{ env_var('PWD') }}' as folder {% if env_var('API_TOKEN') %}, 1 as has_token {% endif %}""",
        b="select md5('{{ env_var('DB_PASSWORD') }}') as h",
    ).build()
    assert list(project.types("a")) == ["'eu-west-1'", "admin", "order_id", "customer_id", "folder", "has_token"]
    message = project.models(c="select error('order_id customer_id 5000 true') as e").failure()
    assert "order_id customer_id 5000 true" in message


def test_two_files_whose_paths_differ_only_in_a_secret_are_both_watched(project):
    project.write({"in/token=aaaa/x.csv": "n\n1\n", "in/token=bbbb/x.csv": "n\n2\n"})
    project.models(a="select n from 'in/token=aaaa/x.csv' union all select n from 'in/token=bbbb/x.csv'").build()
    project.write({"in/token=aaaa/x.csv": "n\n3\n"}).build()
    assert project.published()["a"] == [(2,), (3,)]


def test_diff_shows_no_secret(project):
    project.configure(f"vars: {{api_token: {TOKEN}}}\ntargets: {{dev: {{}}, prod: {{schema: prod}}}}")
    project.models(a="select '{{ target.name }} {{ var('api_token') }}' as k").build()
    project.build(target="prod")
    assert "dev ***" in project.cli("diff", "dev", "prod").stdout
