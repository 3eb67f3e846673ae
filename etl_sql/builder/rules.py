"""Checks each row of a table against its rules. Every row ends up either kept or rejected."""

from etl_sql.builder.names import Names
from etl_sql.builder.results import Step
from etl_sql.builder.rowsets import RowSet
from etl_sql.core.errors import FAILED, EtlError, SqlError, counted
from etl_sql.core.nodes import Rule, Table
from etl_sql.core.queries import Relation
from etl_sql.sql.quoting import identifier, literal

FAILED_RULES = "_failed_rules"
# A table that keeps rows may get only a few on a quiet day. Fewer rejects than this then show nothing to be amiss.
_FEWEST_TO_ALARM = 10


class RulesBroken(EtlError):
    """The rows that are to blame are in the candidate of the table's rejects."""


def apply_rules(names: Names, node: Table, step: Step, rows: Relation, rejects: Relation) -> None:
    """Moves the rows that break a rule from `rows` to `rejects`, and counts them in `step`.

    If `step` has rejected lines of a file already, those are in `rejects`, and they stay there.
    """
    if not node.rules and not node.has_rejects:
        return
    engine = names.engine
    columns = RowSet.of(engine, rows).columns
    if node.has_rejects and FAILED_RULES in columns:
        cause = f"This has a column named {FAILED_RULES}, which its rejects need for themselves."
        raise EtlError(cause, node.place, f"Leave it out, as in: select * exclude ({FAILED_RULES})", FAILED)
    try:
        for rule in node.rules:
            require_condition(names, node, rule, rows)
        _split(names, node, step, rows, rejects)
    except SqlError:
        for rule in node.rules:  # Run alone, the rule that is to blame reports itself.
            with names.running(rule.query) as sql:
                engine.execute(f"SELECT count(passes) FROM ({sql}) AS checked")
        raise
    finally:
        names.meanings.pop(node.key, None)


def require_condition(names: Names, node: Table, rule: Rule, rows: Relation) -> None:
    """Stops if the rule is not a condition on these rows. From here on, the table's name means them."""
    names.point(node.key, rows)
    with names.running(rule.query) as sql:
        types = list(names.engine.columns(sql).values())
    if types != ["BOOLEAN"]:
        cause = f"The check of rule '{rule.name}' must be one true-or-false value, and it is {', '.join(types)}."
        raise EtlError(cause, rule.query.place(sql, None), "Write a condition, such as: amount > 0", FAILED)


def require_few_enough_rejects(node: Table, step: Step, rejects: RowSet, new_rejects: int, is_batch: bool) -> None:
    """Stops if a rule says to, or if too many rows were rejected.

    A table that keeps rows can be offered some that it rejected before. Those are no reason to stop.
    """
    fatal = next((rule for rule in node.rules if rule.on_fail == "fail" and rule.name in step.rejected_by), None)
    rejected = new_rejects if is_batch else step.rejected
    rows_in = (step.rows or 0) + rejected
    limit = node.max_rejected
    share = f"{rejected:,} of {counted(rows_in, 'row')}"
    place = node.place._replace(text="")
    if fatal:
        cause = f"{counted(step.rejected_by[fatal.name], 'row')} broke the rule '{fatal.name}', which stops the build."
        place = fatal.query.place("", None)
        rejects = rejects.where(f"position({literal(f',{fatal.name},')} IN ',' || {FAILED_RULES} || ',') > 0")
    elif limit is None and not step.rows and new_rejects >= (_FEWEST_TO_ALARM if is_batch else 1):
        cause = f"Every row was rejected ({share}). If that can be right, set `max_rejected: 100%`."
    elif new_rejects and limit and rejected * 100 > limit.number * (rows_in if limit.is_percent else 100):
        cause = f"{share} were rejected, and `max_rejected` is {limit}."
    else:
        return
    raise RulesBroken(cause, place, rejects.sample(), FAILED)


def compares_rows(node: Table) -> bool:
    """Tells whether a rule's verdict on one row depends on the table's other rows."""
    queries = (rule.query for rule in node.rules)
    return any(query.has_windows or sum(mention.key == node.key for mention in query.mentions) > 1 for query in queries)


def _split(names: Names, node: Table, step: Step, rows: Relation, rejects: Relation) -> None:
    engine = names.engine
    columns = RowSet.of(engine, rows).columns
    flagged = engine.name(rows)
    if node.flagged:
        with names.running(node.flagged) as sql:
            flagged = f"({sql}) AS flagged"
    is_rejected = " OR ".join(rule.flag for rule in node.rules if rule.on_fail != "warn") or "false"
    is_warned = " OR ".join(rule.flag for rule in node.rules if rule.on_fail == "warn") or "false"
    conditions = [is_rejected, f"({is_warned}) AND NOT ({is_rejected})"]
    for rule in node.rules:
        conditions.append(f"{rule.flag} AND NOT ({is_rejected})" if rule.on_fail == "warn" else rule.flag)
    own = ", ".join(map(identifier, columns))
    broken = ", ".join(f"CASE WHEN {rule.flag} THEN {literal(rule.name)} END" for rule in node.rules) or "''"
    rejected_rows = RowSet(
        engine,
        f"SELECT {own}, concat_ws(',', {broken}) AS {FAILED_RULES} FROM {flagged} WHERE {is_rejected}",
        columns.plus({FAILED_RULES: "VARCHAR"}),
    )
    bad_lines = step.rejected
    rows_in = (step.rows or 0) + bad_lines
    with engine.transaction():  # so that now() is the same in each statement
        counters = ", ".join(f"count(CASE WHEN {condition} THEN 1 END)" for condition in conditions)
        rejected, step.warned, *counts = engine.execute(f"SELECT {counters} FROM {flagged}")[0]
        if node.sets_lines_aside:
            lines = RowSet.of(engine, rejects)
            by_cause = f"SELECT {FAILED_RULES}, count(*) FROM {engine.name(rejects)} GROUP BY 1 ORDER BY 1"
            step.rejected_by = dict(engine.execute(by_cause))
            rejected_rows = rejected_rows.as_columns(rejected_rows.columns.plus(lines.columns)).union(lines)
        if node.has_rejects:
            step.rejected = rejected_rows.save(rejects).size
        if rejected:
            step.rows = engine.create_table(rows, f"SELECT {own} FROM {flagged} WHERE NOT ({is_rejected})")
    if (step.rows or 0) + step.rejected != rows_in or step.rejected != rejected + bad_lines:
        cause = "The rules gave different answers for the same rows."
        raise EtlError(cause, node.place, "Take out what is random in them.", FAILED)
    for rule, count in zip(node.rules, counts, strict=True):
        if count:
            (step.warned_by if rule.on_fail == "warn" else step.rejected_by)[rule.name] = count
