"""Makes an error fit to be stored: its place and its cause, with no secret and none of a row's values."""

import re
from itertools import accumulate, takewhile

from etl_sql.core.columns import fold
from etl_sql.core.nodes import Node
from etl_sql.project.loader import Project

_LONGEST_LINE = 500
_PLACE = re.compile(r"""[^'":]+\.\w+(:\d+)*: """)
_ROLES = "column|named|rule|table|relation|cursor|export|variable|setting|function|with name"
_NAME = re.compile(rf"""(\b(?:{_ROLES}) (?:'[^']*'|"[^"]*"))""")
# From the first quote to the last, since a value may have quotes in it. A line may also end before the closing one.
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:(.*)\1(?!\w)|.*)""")
_LONG_NUMBER = re.compile(r"(?<=[ (=])-?\d[\d.-]{2,}\d\b")


def without_values(project: Project, node: Node | None, message: str, has_free_text: bool) -> str:
    """Returns the first line of each error. Below it come samples of rows, lines of files and an engine's details."""
    queries = node.queries if node else []
    queries += [project.linker.macros[key].query for query in queries for key in query.macros]
    written = " ".join(query.origin.text for query in queries)
    errors = message.split("\n\n") if re.match(r"\d+ errors in the project", message) else [message]
    lines = []
    for error in errors:
        line = project.settings.secrets.redact(error.partition("\n")[0])[:_LONGEST_LINE]
        start = place.end() if (place := _PLACE.match(line)) else 0
        cause = line[start:]
        lines.append(
            line[:start] + (_as_far_as_written(cause, written) if has_free_text else _masked(project, cause, written))
        )
    return "\n".join(lines)


def _as_far_as_written(cause: str, written: str) -> str:
    """Returns the start of a cause that stands in the step's own SQL."""
    starts = list(takewhile(lambda start: start in written, accumulate(re.findall(r"\s*\S+", cause))))
    known = starts[-1] if starts else ""
    return known if known == cause else f"{known} ... (the rest may quote a row)".strip()


def _masked(project: Project, cause: str, written: str) -> str:
    """Leaves out quoted text and long numbers, unless they are names or stand in the step's own SQL."""

    def quoted(found: re.Match[str]) -> str:
        is_known = found[2] is not None and (found[2] in written or fold(found[2]) in project.graph.makers)
        return found[0] if is_known else f"{found[1]}...{found[1]}"

    def masked(text: str) -> str:
        return _LONG_NUMBER.sub(lambda found: found[0] if found[0] in written else "...", _QUOTED.sub(quoted, text))

    return "".join(piece if at % 2 else masked(piece) for at, piece in enumerate(_NAME.split(cause)))
