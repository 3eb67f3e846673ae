"""Keeps the table in docs/dialects.md equal to the list of constructs. Run this file to rewrite the table."""

from pathlib import Path

from etl_sql.sql.translation.constructs import SECTIONS
from etl_sql.sql.translation.constructs.rules import AS_IS

PAGE = Path(__file__).parents[3] / "docs" / "dialects.md"
MARKER = "<!-- The rest of this page is generated from etl_sql/sql/translation/constructs/. -->\n"


def generated():
    lines = []
    for section, rules in SECTIONS.items():
        lines += ["", f"### {section}", "", "| Construct | Arguments | PostgreSQL | Spark | Note |", "| --- " * 5 + "|"]
        for rule in rules:
            name = rule.names if rule.role == "syntax" else ", ".join(f"`{each}`" for each in rule.names.split(", "))
            ways = [
                "refused" if way is None else AS_IS if way == AS_IS else "rewritten"
                for way in (rule.postgres, rule.spark)
            ]
            cells = (cell.replace("|", "\\|") for cell in (name, rule.parameters, *ways, rule.note))
            lines.append(f"| {' | '.join(cells)} |")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def test_the_table_is_up_to_date():
    assert PAGE.read_text() == generated(), "Run: python tests/python/sql/test_translation_docs.py"


if __name__ == "__main__":
    PAGE.write_text(generated())
