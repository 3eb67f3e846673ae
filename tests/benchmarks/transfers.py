"""A million rows of eight mixed columns into and out of each database, and in from a paged API, beside dlt."""

import json
import shutil
from statistics import median

import duckdb
from measuring import header, program, row, timed, write
from servers import fresh_mysql_database, fresh_postgres_database, run_sql, running_mysql, running_postgres
from web import Reply, serving

ROWS, PAGE = 1_000_000, 1_000
SELECT = f"""
    select range as id, 'name ' || hash(range) % 100000 as name, (hash(range, 1) % 10000000 / 100)::decimal(12, 2) as amount,
        (hash(range, 2) % 1000000 / 7) as ratio, range % 2 = 0 as is_even, date '2020-01-01' + (range % 1000)::int as day,
        timestamp '2020-01-01' + to_seconds(range) as moment, if(range % 3 = 0, null, 'note, "' || range % 97 || '"') as note
    from range({ROWS})"""
# connectorx is quicker than pyarrow, but cuts decimals to ten places.
DLT_IN = """
import dlt, sys
from dlt.sources.sql_database import sql_table
table = sql_table(sys.argv[1], table="events", backend="pyarrow", chunk_size=100_000)
dlt.pipeline("bench", pipelines_dir="state", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="main").run(table)
"""
DLT_OUT = """
import dlt, pyarrow.parquet, sys
is_postgres = sys.argv[1].startswith("postgres")
destination = (dlt.destinations.postgres if is_postgres else dlt.destinations.sqlalchemy)(sys.argv[1])
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=destination, dataset_name=sys.argv[2])
pipeline.run(pyarrow.parquet.read_table("../events.parquet"), table_name="copied", loader_file_format="csv" if is_postgres else "parquet")
"""
DLT_API = """
import dlt, pyarrow, sys
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import JSONLinkPaginator
pages = RESTClient(sys.argv[1], paginator=JSONLinkPaginator("next"), data_selector="data").paginate("/events")
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="main")
pipeline.run((pyarrow.Table.from_pylist(page) for page in pages), table_name="events")
"""


def rows_in(path):
    with duckdb.connect(path, read_only=True) as connection:
        return connection.execute(
            "select count(*), sum(id), sum(amount::decimal(18, 2)), count(note) from events"
        ).fetchall()


def side_by_side(label, scratch, repeats, settings, script, arguments, check):
    ours, theirs = [], []
    for _ in range(repeats):
        folder = scratch / "project"
        shutil.rmtree(folder, ignore_errors=True)
        write(folder, {"project.yml": f"name: bench\n{settings}", "run.py": script})
        ours.append(timed([program("etl-sql", "etl-sql"), "build"], folder, no_proxy="127.0.0.1")[0])
        command = [program("dlt", "python"), "run.py", *arguments]
        theirs.append(timed(command, folder, no_proxy="127.0.0.1", DLT_DATA_DIR=str(folder))[0])
        check(folder)
    row(label, f"**{median(ours):.1f} s ({median(theirs) / median(ours):.1f}×)**", f"{median(theirs):.1f} s")


def same_rows(folder):
    if rows_in(folder / "target/bench.duckdb") != rows_in(folder / "out.duckdb"):
        raise SystemExit("The tools gave different rows.")


def with_database(name, url, dataset, scratch, repeats):
    def both_loaded(folder):
        copied = "public.copied" if name == "PostgreSQL" else "copied"
        counts = [run_sql(url, f"select count(*), sum(id), count(note) from {table}") for table in ("events", copied)]
        if counts[0] != counts[1] or counts[0][0][0] != ROWS:
            raise SystemExit("The tools loaded different rows.")
        run_sql(url, f"delete from {copied}")

    theirs = url.replace("mysql:", "mysql+pymysql:")
    settings = f"sources: {{events: {{from: ../events.parquet}}}}\nexports: [{{model: events, to: '{url}'}}]"
    side_by_side(f"Parquet to {name}", scratch, repeats, settings, DLT_OUT, [theirs, dataset], both_loaded)
    settings = f"sources: {{events: {{from: '{url}', table: events}}}}"
    side_by_side(f"{name} to DuckDB", scratch, repeats, settings, DLT_IN, [theirs], same_rows)


def transfers(scratch, repeats, only):
    duckdb.execute(f"copy ({SELECT}) to '{scratch}/events.parquet'")
    header("a million rows", "etl-sql", "dlt")
    if not only or "postgres" in only:
        with running_postgres(is_durable=True) as server:
            with_database("PostgreSQL", fresh_postgres_database(server), "public", scratch, repeats)
    if not only or "mysql" in only:
        with running_mysql() as server:
            # As the superuser, since dlt cannot send the other user's password, which is not ASCII.
            name = fresh_mysql_database(server).rpartition("/")[2]
            with_database("MariaDB", server + name, name, scratch, repeats)
    if not only or "sqlite" in only:
        with_database("SQLite", f"sqlite:///{scratch}/events.db", "main", scratch, repeats)
    if not only or "api" in only:
        select = f"select to_json(list(events order by id))::text from ({SELECT}) as events group by id // {PAGE} order by id // {PAGE}"
        pages = [page for (page,) in duckdb.execute(select).fetchall()]

        def reply(request):
            number = int(request.query.get("page", 0))
            following = json.dumps(f"/events?page={number + 1}" if number + 1 < len(pages) else None)
            return Reply(
                f'{{"data": {pages[number]}, "next": {following}}}', headers={"Content-Type": "application/json"}
            )

        with serving() as web:
            web.routes["/events"] = reply
            settings = f"sources: {{events: {{from: '{web.url('/events')}', paginate: {{next_url: next}}}}}}"
            side_by_side(
                "An API of 1,000 pages to DuckDB", scratch, repeats, settings, DLT_API, [web.origin], same_rows
            )
