"""A database written in each released format opens whole.

The file for a new format is made once, by running this module, and is never made again.
"""

import gzip
import tempfile
from pathlib import Path

import pytest
from harness import Project, step

from etl_sql.builder.state import FORMAT

FOLDER = Path(__file__).with_name("formats")
FILES = {
    "macros/m.sql": "create macro twice(x) as 2 * x",
    "models/doubled.sql": "{{ config(materialized='view') }} select twice(n) as n from raw",
    "models/events.sql": "{{ config(materialized='incremental', rules=[{'name': 'small', 'check': 'n < 100'}]) }} from raw",
    "models/versions.sql": "{{ config(materialized='snapshot', unique_key='id') }} from raw",
    "tests/positive.sql": "from raw where n < 0",
}


def feed(project, rows):
    return project.write({**FILES, "seeds/raw.csv": f"id,n\n{rows}\n"}).build()


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_whole_and_goes_on(project, version):
    project.write({"target/shop.duckdb": gzip.decompress((FOLDER / f"{version}.duckdb.gz").read_bytes())})
    history = project.sql("from versions where valid_to is not null")
    result = feed(project, "1,30")
    assert step(result, "raw").reason == "the file changed" and not result.leftovers
    assert project.sql("from events") == [(1, 10), (1, 20), (1, 30)]
    assert project.sql("from events__rejects") == [(2, 200, "small")] and project.sql("from doubled") == [(60,)]
    assert len(history) == 1 and history[0] in project.sql("from versions")
    assert project.sql("select id, n from versions where valid_to is null") == [(1, 30)]
    assert project.sql("select run from _etl_sql.runs order by run") == [(1,), (2,), (3,)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sample = Project(Path(folder))
        feed(sample, "1,10")
        feed(sample, "1,20\n2,200")
        with (FOLDER / f"{FORMAT}.duckdb.gz").open("xb") as out:
            out.write(gzip.compress(sample.database.read_bytes(), mtime=0))
