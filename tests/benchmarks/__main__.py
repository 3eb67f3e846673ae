"""The benchmark: python tests/benchmarks [SUITE...]. It prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))  # for the tests' throwaway servers

from builds import on_duckdb, on_postgres
from features import features, scale
from transfers import transfers

SUITES = {"builds": on_duckdb, "postgres": on_postgres, "transfers": transfers, "features": features, "scale": scale}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=list(SUITES), help=f"of: {', '.join(SUITES)}")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", nargs="+", default=[], help="names of workloads, tools or cases")
arguments = parser.parse_args()
for name in arguments.suites:
    with tempfile.TemporaryDirectory(prefix="etl-sql-benchmark-") as scratch:
        SUITES[name](Path(scratch), arguments.repeats, arguments.only)
    print()
