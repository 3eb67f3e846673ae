"""How each kind of producer gives its rows. A new kind adds a class to source_producers.py and a function here."""

from functools import singledispatch

from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.producers import FileProducer, Producer, PythonProducer, QueryProducer
from etl_sql.builder.source_producers import BucketProducer, DatabaseProducer, HttpProducer, InPlaceProducer
from etl_sql.core.nodes import Seed, Source


@singledispatch
def produce(producer: Producer, job: Job) -> bool:
    """Writes the rows to the table's candidate. Returns False instead if they are just what they were last time."""
    raise AssertionError("A plan refuses a source whose settings cannot be filled in.")


@produce.register
def _select(producer: QueryProducer, job: Job) -> bool:
    model = producer.model
    query = job.rendered_query()
    candidate = candidate_of(model.relation)
    with job.names.reading(query) as sql, job.engine.transaction():
        job.take_translation()
        if model.partition_by:
            from etl_sql.builder.partitioning import write_rows

            job.step.rows = write_rows(job, sql)
            return True
        job.step.rows = job.engine.create_table(candidate, sql)
        if not (model.rules or model.contract or model.keeps_rows or model.extras or job.decision.patterns):
            job.label(candidate, model.materialized)  # Nothing is left to do, and one commit is quicker than two.
    return True


@produce.register
def _read_files(producer: FileProducer, job: Job) -> bool:
    if isinstance(producer.node, Seed) and producer.node.is_dbt:
        from etl_sql.builder.dbt_seeds import load_dbt_seed

        load_dbt_seed(job, producer.node)
        return True
    if isinstance(producer.node, Seed):
        from etl_sql.builder.loading import load_files
        from etl_sql.connectors.files.base import DataFile

        seed = producer.node
        load_files(job, seed, [DataFile(seed.path, seed.place.file)], seed.options)
        return True
    from etl_sql.builder.local_sources import load_local_files

    assert isinstance(producer.node, Source)
    return load_local_files(job, producer.node, producer.pattern)


@produce.register
def _read_in_place(producer: InPlaceProducer, job: Job) -> bool:
    from etl_sql.builder.cluster_sources import read_in_place

    assert isinstance(producer.node, Source)
    return read_in_place(job, producer.node, producer)


@produce.register
def _call_api(producer: HttpProducer, job: Job) -> bool:
    from etl_sql.builder.api_sources import fetch_from_api

    return fetch_from_api(job, producer.source, producer.endpoint)


@produce.register
def _read_database(producer: DatabaseProducer, job: Job) -> bool:
    from etl_sql.builder.database_sources import fetch_from_database

    return fetch_from_database(job, producer.source, producer.endpoint)


@produce.register
def _read_bucket(producer: BucketProducer, job: Job) -> bool:
    from etl_sql.builder.bucket_sources import fetch_from_bucket

    return fetch_from_bucket(job, producer.source, producer.endpoint)


@produce.register
def _run_python(producer: PythonProducer, job: Job) -> bool:
    from etl_sql.builder.python_models import run_python_model

    return run_python_model(job, producer.model)
