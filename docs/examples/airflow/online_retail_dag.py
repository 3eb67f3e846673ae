"""Builds the online retail pipeline every day, then prints its first 20 rows in the task's log.

Set these where the tasks run:

- `ETL_SQL_PROJECT_DIR`: the folder that holds project.yml.
- `ETL_SQL_EXECUTABLE`: the etl-sql program, if it is not on the PATH.
"""

from datetime import UTC, datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG


def etl_sql(arguments: str) -> str:
    # The worker's shell fills in the paths, inside quotes, so they may hold any character.
    return f'"${{ETL_SQL_EXECUTABLE:-etl-sql}}" {arguments} --project-dir "${{ETL_SQL_PROJECT_DIR:?}}"'


with DAG(
    "online_retail",
    doc_md=__doc__,
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,  # A build reads the inputs as they are now, so there is no past day to make up.
    max_active_runs=1,
):
    build = BashOperator(task_id="build", bash_command=etl_sql("build -s +online_retail"))
    show = BashOperator(task_id="show", bash_command=etl_sql("show online_retail"))
    build >> show
