"""What is owed to exports that append.

Such an export sends each batch once, and a batch is gone when the next one takes its place. So the publish records a
debt for the export, and only the export clears it.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from etl_sql.builder.state import OWED, Record, State
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Export
from etl_sql.project.loader import Project


class Debt(NamedTuple):
    """The facts of a debt's record."""

    table: str
    to: str  # the export's address, since its name can change with its place in the list
    is_due: bool  # The command that published the batch was to send it, so it has passed its tests.


def appending(project: Project) -> list[Export]:
    return [node for node in project.graph.nodes.values() if isinstance(node, Export) and node.appends]


def new_debt(export: Export, is_due: bool) -> dict[str, Record]:
    debt = Debt(export.reads[0], export.address, is_due)
    return {OWED + digest(debt.table, debt.to): Record("", {}, {}, debt._asdict())}


def owed_to(project: Project, state: State, export: Export) -> dict[str, Debt]:
    """Returns an export's debts, by key. It takes on those whose address or table has been edited since."""
    current = [(other.reads[0], other.address) for other in appending(project)]
    found = {}
    for key, debt in _debts(state):
        matches = (debt.table == export.reads[0], debt.to == export.address)
        if all(matches) or (any(matches) and (debt.table, debt.to) not in current):
            found[key] = debt
    return found


def lapsed(project: Project, state: State) -> list[str]:
    """Returns the keys of the debts to exports that have been taken out of the project."""
    claimed = {key for export in appending(project) for key in owed_to(project, state, export)}
    return [key for key, _ in _debts(state) if key not in claimed]


def refusal(export: Export, debts: Collection[Debt], common_options: str) -> EtlError:
    cause = f"The export '{export.name}' has not appended its last batch, and this would replace that batch."
    sending = f"To send it first, if it passes its tests: etl-sql export{common_options} -s {export.name}"
    if other := next((debt.table for debt in debts if debt.table != export.reads[0]), None):
        cause = f"The export '{export.name}' has not appended its last batch, which is in the table {other}."
        sending = "To send it first, point the export at that table again and run `etl-sql export`."
    fix = f"{sending}\nTo give it up, add: --discard-unsent {export.name}"
    return EtlError(cause, export.place._replace(text=""), fix, FAILED)


def _debts(state: State) -> Iterator[tuple[str, Debt]]:
    return ((key, Debt(**state.records[key].facts)) for key in state.keys_under(OWED))
