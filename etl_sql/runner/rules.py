"""Checks each row of a candidate against its rules. Every row ends up either kept or rejected."""

from etl_sql.engines.base import Engine
from etl_sql.errors import FAILED, EtlError, SqlError, counted
from etl_sql.nodes import Rule, Seed, Source, Table, fold
from etl_sql.runner.audit import sample_of
from etl_sql.runner.results import Step
from etl_sql.runner.state import candidate_of
from etl_sql.runner.workspace import Session, Workspace
from etl_sql.sql.merging import as_columns
from etl_sql.sql.quoting import identifier, literal

_FAILED_RULES = "_failed_rules"


class RulesBroken(EtlError):
    """The rows that are to blame are in the candidate of the table's rejects."""


def apply_rules(workspace: Workspace, session: Session, node: Table, step: Step) -> None:
    if not node.rules and not node.has_rejects:
        return
    engine, candidate, rejects = session.engine, candidate_of(node.relation), candidate_of(node.rejects)
    columns = list(engine.columns(f"SELECT * FROM {engine.name(candidate)}"))
    if node.has_rejects and _FAILED_RULES in map(fold, columns):
        cause = f"This has a column named {_FAILED_RULES}, which its rejects need for themselves."
        raise EtlError(cause, node.place, f"Leave it out, as in: select * exclude ({_FAILED_RULES})", FAILED)
    for rule in node.rules:
        require_condition(workspace, session, node, rule)
    broken, flagged = {rule.name: rule.flag for rule in node.rules}, engine.name(candidate)
    if node.flagged:
        with workspace.running(session, node.flagged) as sql:
            flagged = f"({sql}) AS flagged"
    is_rejected = " OR ".join(broken[rule.name] for rule in node.rules if rule.on_fail != "warn") or "false"
    is_warned = " OR ".join(broken[rule.name] for rule in node.rules if rule.on_fail == "warn") or "false"
    names = ", ".join(f"CASE WHEN {flag} THEN {literal(name)} END" for name, flag in broken.items()) or "''"
    own = ", ".join(map(identifier, columns))
    rejected_rows = f"SELECT {own}, concat_ws(',', {names}) AS {_FAILED_RULES} FROM {flagged} WHERE {is_rejected}"
    conditions = [is_rejected, f"({is_warned}) AND NOT ({is_rejected})"]
    conditions += [broken[rule.name] + f" AND NOT ({is_rejected})" * (rule.on_fail == "warn") for rule in node.rules]
    rows_in, bad_lines = (step.rows or 0) + step.rejected, step.rejected
    try:
        with engine.transaction():  # so that now() is the same in each statement
            counters = ", ".join(f"count(CASE WHEN {condition} THEN 1 END)" for condition in conditions)
            rejected, step.warned, *counts = engine.execute(f"SELECT {counters} FROM {flagged}")[0]
            if isinstance(node, Seed | Source) and node.options.on_bad_row == "reject":
                step.rejected_by = dict(
                    engine.execute(
                        f"SELECT {_FAILED_RULES}, count(*) FROM {engine.name(rejects)} GROUP BY 1 ORDER BY 1"
                    )
                )
                rejected_rows = _with_bad_lines(engine, rejected_rows, engine.name(rejects))
            step.rejected = engine.create_table(rejects, rejected_rows) if node.has_rejects else 0
            if rejected:
                step.rows = engine.create_table(candidate, f"SELECT {own} FROM {flagged} WHERE NOT ({is_rejected})")
    except SqlError:
        for rule in node.rules:  # Run alone, the one that is to blame reports itself.
            with workspace.running(session, rule.query) as sql:
                engine.execute(f"SELECT count(passes) FROM ({sql}) AS checked")
        raise
    finally:
        session.tables.pop(node.key, None)
    if (step.rows or 0) + step.rejected != rows_in or step.rejected != rejected + bad_lines:
        raise EtlError(
            "The rules gave different answers for the same rows.",
            node.place,
            "Take out what is random in them.",
            FAILED,
        )
    for rule, count in zip(node.rules, counts, strict=True):
        if count:
            (step.warned_by if rule.on_fail == "warn" else step.rejected_by)[rule.name] = count


def require_few_enough_rejects(engine: Engine, node: Table, step: Step, new_rejects: int) -> None:
    """An incremental table can be offered rows that it rejected before. Those alone are no reason to fail."""
    fatal = next((rule for rule in node.rules if rule.on_fail == "fail" and rule.name in step.rejected_by), None)
    rows_in, limit = (step.rows or 0) + step.rejected, node.max_rejected
    share, place, only = f"{step.rejected:,} of {counted(rows_in, 'row')}", node.place._replace(text=""), ""
    if fatal:
        cause = f"{counted(step.rejected_by[fatal.name], 'row')} broke the rule '{fatal.name}', which stops the build."
        place, only = (
            fatal.query.place("", None),
            f" WHERE position({literal(f',{fatal.name},')} IN ',' || {_FAILED_RULES} || ',') > 0",
        )
    elif new_rejects and limit is None and not step.rows:
        cause = f"Every row was rejected ({share}). If that can be right, set `max_rejected: 100%`."
    elif new_rejects and limit and step.rejected * 100 > limit.number * (rows_in if limit.is_percent else 100):
        cause = f"{share} were rejected, and `max_rejected` is {limit}."
    else:
        return
    raise RulesBroken(
        cause, place, sample_of(engine, f"SELECT * FROM {engine.name(candidate_of(node.rejects))}{only}"), FAILED
    )


def require_condition(workspace: Workspace, session: Session, node: Table, rule: Rule) -> None:
    """From here on, the table's name means its candidate."""
    session.teach_as(node.name, candidate_of(node.relation))
    with workspace.running(session, rule.query) as sql:
        types = list(session.engine.columns(sql).values())
    if types != ["BOOLEAN"]:
        cause = f"The check of rule '{rule.name}' must be one true-or-false value, and it is {', '.join(types)}."
        raise EtlError(cause, rule.query.place(sql, None), "Write a condition, such as: amount > 0", FAILED)


def _with_bad_lines(engine: Engine, rejected_rows: str, bad_lines: str) -> str:
    rows, lines = engine.columns(rejected_rows), engine.columns(f"SELECT * FROM {bad_lines}")
    sides = [(f"({rejected_rows}) AS rejected", rows), (bad_lines, lines)]
    return " UNION ALL ".join(as_columns(table, has, rows | lines, engine.cast) for table, has in sides)
