"""Reads a table's `rules` and `max_rejected`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from etl_sql.core.errors import Place
from etl_sql.core.nodes import Limit, Rule
from etl_sql.core.queries import Query
from etl_sql.core.text import TextFile
from etl_sql.project.compiler import Compiler
from etl_sql.project.definitions.tables import RULE
from etl_sql.project.marks import Scope, as_rendered, mark
from etl_sql.project.works import Text
from etl_sql.project.yaml_file import Section
from etl_sql.sql.quoting import identifier, in_dialect

_LIMIT = re.compile(r"(\d+)|(\d+(?:\.\d+)?) ?%")


class RuleDraft(NamedTuple):
    name: str
    check: str
    on_fail: str
    place: Place


def read_rules(layers: Sequence[Section]) -> list[RuleDraft]:
    """Rules from every level add up."""
    drafts: dict[str, RuleDraft] = {}
    for rule in (rule for layer in layers for rule in layer.sections("rules")):
        rule.allow(RULE)
        name, check = rule.get("name", str, required=True), rule.get("check", str, required=True)
        if name in drafts or "," in (name or ""):
            cause = (
                f"Another rule of this table is named '{name}'."
                if name in drafts
                else "A rule's name cannot hold a comma."
            )
            rule.complain("name", cause, "Rename it.")
        elif name and check:
            on_fail = rule.choice("on_fail", RULE["on_fail"].choices) or "reject"
            drafts[name] = RuleDraft(name, check, on_fail, rule.place("check"))
    return list(drafts.values())


def read_limit(layers: Sequence[Section]) -> Limit | None:
    layer = next((layer for layer in reversed(layers) if "max_rejected" in layer), None)
    if layer is None or (text := layer.get("max_rejected", str)) is None:
        return None
    if not (match := _LIMIT.fullmatch(text)):
        layer.complain(
            "max_rejected", "'max_rejected' must be a number of rows or a percentage.", "For example: 100, or 2.5%."
        )
        return None
    return Limit(float(match[1] or match[2]), is_percent=match[1] is None)


def link_rules(
    table: str, drafts: Sequence[RuleDraft], scope: Scope, compiler: Compiler
) -> tuple[tuple[Rule, ...], Query | None]:
    """Each rule alone, which tells whose a mistake is, and all of them together, which is what runs."""
    if not drafts:
        return (), None
    linker = compiler.linker
    rules = []
    flags = ["*"]
    source = f" from {mark(table)}" if scope.is_dbt else f" from {in_dialect(identifier(table), scope.dialect)}"
    together = as_rendered("")
    for index, draft in enumerate(drafts):
        work = Text(TextFile(draft.place.file, draft.check), draft.place)
        rendered = compiler.rendered(work, scope._replace(this=None))
        # The brackets keep `a > 0 from b` from passing for a condition.
        check, flag = f"({rendered['value'].strip().removesuffix(';')}\n)", f"_etl_sql_broke_{index}"
        query = linker.query({**rendered, "value": f"select {check} as passes{source}"}, draft.place, scope)
        rules.append(Rule(draft.name, query, draft.on_fail, flag))
        flags.append(f"{check} is not true as {flag}")
        together["refs"] += rendered["refs"]
        together["secret"] |= rendered["secret"]
    together["value"] = f"select {', '.join(flags)}{source}"
    return tuple(rules), linker.query(together, drafts[0].place, scope)
