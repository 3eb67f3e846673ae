"""The settings that say where a source's rows come from, and where an export's go."""

from etl_sql.project.definitions import TEXTS, ListOf, Named, Setting
from etl_sql.project.definitions.tables import FILE

OAUTH2 = {
    "token_url": Setting("Where to ask for a token.", is_required=True),
    "client_id": Setting("The client's id.", is_required=True),
    "client_secret": Setting("The client's secret. Read it with env_var().", is_required=True),
    "scope": Setting("The scopes to ask for.", TEXTS),
    "params": Setting("More fields for the request for a token, such as audience.", Named(str)),
    "header": Setting("The header that carries the bare token, if it is not sent as a bearer token."),
}
AUTH = {
    "username": Setting("The user, for basic authentication."),
    "password": Setting("The password, for basic authentication. Read it with env_var()."),
    "bearer": Setting("A bearer token. Read it with env_var()."),
    "oauth2": Setting("OAuth 2 with client credentials.", OAUTH2),
}
PAGINATE = {
    "next_url": Setting("The path in the reply to the next page's URL."),
    "link_header": Setting("Follow the Link header's rel=next.", bool),
    "page": Setting("The parameter that holds the page's number."),
    "offset": Setting("The parameter that holds the number of rows received so far."),
    "cursor": Setting("The path in the reply to the next page's cursor."),
    "param": Setting("The parameter that the cursor is sent in."),
    "body": Setting("The path in the body that the cursor is sent at. For a page or an offset, true."),
    "start": Setting("The first page's number or offset.", int),
    "while": Setting("The path in the reply to a flag that says whether there are more pages."),
}
HTTP = {
    "headers": Setting("Headers to send with each request.", Named(str)),
    "params": Setting("Parameters to add to the query.", Named(object)),
    "method": Setting("get by default.", ("get", "post")),
    "body": Setting("The body of a POST, which is sent as JSON.", [Named(object), ListOf(object)]),
    "auth": Setting("How to log in.", AUTH),
    "paginate": Setting("How to get the next page. false takes only the first.", [PAGINATE, bool]),
    "ignore_signs": Setting("Parts of a reply that wrongly suggest that rows are missing.", TEXTS),
    "format": FILE["format"],
    "timeout": Setting("For how many seconds the server may be silent. 60 by default.", float),
    "retries": Setting("How often a request is tried again. 8 by default.", int),
    "concurrency": Setting("With for_each, how many requests are made at a time.", int),
}
DATABASE = {
    "table": Setting("The database's table to copy."),
    "query": Setting("A query, in the database's own SQL, whose rows are copied."),
    "exclude_columns": Setting("Columns of the table to leave out.", TEXTS),
}
BUCKET = {"storage": Setting("Credentials and other options for the bucket or the SFTP server.", Named(object))}
ENDPOINT = {
    "from": Setting("A path or a glob, or the URL of a bucket, an API or a database."),
    **HTTP,
    **DATABASE,
    **BUCKET,
    "for_each": Setting("A query. The URL is fetched once for each of its rows."),
}
LOCAL = {
    "in_place": Setting("On Spark, let the cluster read the files where they are.", bool),
    "quiet_seconds": Setting("For how long a file has to be untouched before it counts as whole.", int),
}
CURSOR = {
    "cursor": Setting("A column that grows whenever a row is added or changed."),
    "lookback": Setting("How far before the cursor to start, such as 1 day."),
    "param": Setting("For an API, the parameter that carries the starting point."),
    "body": Setting("For an API, the path in the body that carries the starting point."),
    "template": Setting("For an API, a text that the starting point goes into at {cursor}."),
    "deletes": Setting("What happens to rows that a database no longer has.", ("keep", "remove")),
}
INCREMENTAL = {"unique_key": Setting("The columns that identify a row.", TEXTS), **CURSOR}
# These are what a YAML file under models/ has for a table. In project.yml they can stand under a source's `tables`.
DESCRIBING = {
    "description": Setting("What the table holds."),
    "columns": Setting("The columns' descriptions and tests.", ListOf(Named(object))),
    "tests": Setting("The older name of data_tests.", ListOf(object)),
    "data_tests": Setting("Tests of the whole table.", ListOf(object)),
}

EXPORT = {
    "model": Setting("The model, seed or source to export.", is_required=True),
    "to": Setting("A path, or the URL of a bucket or a database.", is_required=True),
    "name": Setting("The export's name. By default, the model's."),
    "table": Setting("The table to write in a database. By default, the model's name."),
    "mode": Setting("What happens to a database table's rows. replace by default.", ("replace", "append", "upsert")),
    "primary_key": Setting("The columns that identify a row in a database table.", TEXTS),
    "key": Setting("For a .json file, write one object whose keys are this column's values."),
    "value": Setting("With key, the column that gives the object's values."),
    "formulas": Setting("What to do with text that a spreadsheet would run as a formula.", ("keep", "escape")),
    "partition_by": Setting("Write a folder of Parquet files, split by these columns.", TEXTS),
    **BUCKET,
    "targets": Setting("The targets that write this export.", TEXTS),
    "tags": Setting("Tags, for selectors such as tag:daily.", TEXTS),
    "description": Setting("What the export is for."),
}
