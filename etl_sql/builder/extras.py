"""What is done around one table's step: its hooks, grants and comments."""

from collections.abc import Callable, Iterator

from etl_sql.builder.candidates import Candidate, candidate_of
from etl_sql.builder.decisions import HOOKED, unrepeatable
from etl_sql.builder.hooks import run_now, run_or_put_off, statements_of
from etl_sql.builder.inquiry import Inquiry
from etl_sql.builder.jobs import Job
from etl_sql.builder.state import waiting_of
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Extras, Hook, Relation, Statement
from etl_sql.engines.base import Run
from etl_sql.sql.quoting import identifier, literal


def around(job: Job, extras: Extras, build: Callable[[], Candidate | None]) -> Candidate | None:
    """Builds a candidate between its hooks. Those that change the table's own rows change the candidate."""
    node = job.node
    is_incremental = job.merges
    for hook, statement in statements_of(extras.pre_hooks, _inquiry(job, job.merges), is_incremental):
        if _changes_own_table(job, statement):
            _change_stored_rows(job, hook, statement)
        else:
            job.statements += run_or_put_off(job.names, hook, statement, is_before=True)
    candidate = build()
    if job.published != node.relation:
        candidate = _whole(job, candidate)
    _point_at(job, candidate)
    for hook, statement in statements_of(extras.post_hooks, _inquiry(job, True), is_incremental):
        if not _changes_own_table(job, statement):
            job.statements += run_or_put_off(job.names, hook, statement, is_before=False)
            if candidate and statement.key == node.key and statement.verb in ("create", "alter"):
                candidate = candidate._replace(is_remade=True)
        elif statement.verb == "drop":
            job.temporary += candidate.tables if candidate else []
            return Candidate(node, "dropped", job.decision.version)
        else:
            candidate = _whole(job, candidate)
            _change(job, hook, statement, candidate_of(node.relation))
            job.step.rows = job.engine.count(candidate_of(node.relation))
    if candidate:
        candidate = candidate._replace(version=job.decision.version)
    version = candidate.version if candidate else job.state.version(node.relation) or ""
    job.statements += [
        Run(sql, "last", node.place) for sql in (*_comments(job, extras, version), *_grants(job, extras))
    ]
    return candidate


def _inquiry(job: Job, reads_itself: bool) -> Inquiry:
    inputs = [*job.node.reads, job.node.key] if reads_itself else job.node.reads
    return Inquiry(job.names, inputs, job.node.key, is_strict=False)


def _changes_own_table(job: Job, statement: Statement) -> bool:
    return statement.key == job.node.key and (statement.changes_rows or statement.verb == "drop")


def _change_stored_rows(job: Job, hook: Hook, statement: Statement) -> None:
    """Has a pre-hook change a copy of the published rows. A table that is built afresh has none that matter."""
    if statement.verb == "drop":
        job.continues = False
    if job.continues:
        if job.published == job.node.relation:
            copy = job.work_table("hooked")
            job.stored().save(copy)
            job.published = copy
        _change(job, hook, statement, job.published)
    job.merges = job.continues and not job.stored().is_empty()


def _change(job: Job, hook: Hook, statement: Statement, table: Relation) -> None:
    job.names.point(job.node.key, table)
    run_now(job.names, hook, statement)
    job.has_changed_rows = True
    if statement.query.volatile:
        job.decision = unrepeatable(job.decision, HOOKED)


def _whole(job: Job, candidate: Candidate | None) -> Candidate:
    """Returns the candidate as a whole table, which a hook can change."""
    node = job.node
    if candidate and candidate.form == "view":
        raise EtlError("A hook changes the rows of this view.", node.place, "Make it a table.", FAILED)
    if candidate and candidate.form == "table":
        return candidate
    rows = job.names.merged(candidate, job.published) if candidate else job.stored().sql
    job.step.rows = job.engine.create_table(candidate_of(node.relation), rows)
    job.step.status = "built"
    if candidate:
        job.temporary += filter(None, [candidate.replaced_keys])
        return candidate._replace(form="table", replaced_keys=None, removes_rows=True)
    # Its rejects stay as they are, but have to be of its version.
    companions = tuple(table for table in (node.rejects, waiting_of(node)) if job.state.version(table))
    for table in companions:
        job.engine.create_table(candidate_of(table), f"SELECT * FROM {job.engine.name(table)}")
    return Candidate(node, "table", job.decision.version, companions)


def _point_at(job: Job, candidate: Candidate | None) -> None:
    """Makes `this` mean the table as it will be. A view means that already."""
    node = job.node
    if candidate is None:
        job.names.point(node.key, job.published)
    elif candidate.form == "changes":
        job.names.define(node.key, job.names.merged(candidate, job.published))
    elif candidate.form == "table":
        job.names.point(node.key, candidate_of(node.relation))


def _comments(job: Job, extras: Extras, version: str) -> Iterator[str]:
    node = job.node
    table = job.engine.name(node.relation)
    if extras.comment:
        comment = f"{extras.comment}\n\n{job.state.label(node.materialized, version)}"
        yield f"COMMENT ON {'VIEW' if node.is_view else 'TABLE'} {table} IS {literal(comment)}"
    if extras.column_comments:
        columns = job.engine.columns_of(job.names.meanings[node.key])
        for name, comment in extras.column_comments:
            if name in columns:
                yield f"COMMENT ON COLUMN {table}.{identifier(columns.real_name(name))} IS {literal(comment)}"


def _grants(job: Job, extras: Extras) -> Iterator[str]:
    """Gives the statements that leave the table with just the grants that it names."""
    if extras.grants is None:
        return
    schema, name = job.engine.stored_as(job.node.relation)
    table = job.engine.name(job.node.relation)
    where = f"table_schema = {literal(schema)} AND table_name = {literal(name)} AND grantee <> current_user"
    for (grantee,) in job.engine.execute(
        f"SELECT DISTINCT grantee FROM information_schema.table_privileges WHERE {where}"
    ):
        yield f"REVOKE ALL ON {table} FROM {'PUBLIC' if grantee == 'PUBLIC' else identifier(grantee)}"
    for privilege, grantees in extras.grants:
        for grantee in grantees:
            role = grantee if grantee.isidentifier() else identifier(grantee.strip('"'))
            yield f"GRANT {privilege} ON {table} TO {role}"
