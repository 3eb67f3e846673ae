"""The benchmark: python tests/benchmarks [SUITE...]. It prints Markdown tables."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))  # for the tests' throwaway servers

from builds import on_duckdb, on_postgres, through_the_api
from dbt_projects import dbt_projects
from features import features, scale
from transfers import transfers

SUITES = {
    "builds": on_duckdb,
    "api": through_the_api,
    "postgres": on_postgres,
    "transfers": transfers,
    "features": features,
    "scale": scale,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of: {', '.join(SUITES)}, dbt")
parser.add_argument("--project", nargs="+", type=Path, default=[], metavar="DIR", help="folders for the suite dbt")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", nargs="+", default=[], help="names of workloads, tools or cases")
arguments = parser.parse_args()
if arguments.project:
    SUITES["dbt"] = partial(dbt_projects, arguments.project)
elif "dbt" in arguments.suites:
    parser.error("the suite dbt needs --project DIR")
for name in arguments.suites or SUITES:
    with tempfile.TemporaryDirectory(prefix="etl-sql-benchmark-") as scratch:
        SUITES[name](Path(scratch), arguments.repeats, arguments.only)
    print()
