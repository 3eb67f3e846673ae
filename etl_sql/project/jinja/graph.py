"""`model`, `graph`, `results` and `flags`. What dbt has there and this lacks is an error, and not empty."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etl_sql.core.errors import EtlError
from etl_sql.project.jinja.adapter import is_full_refresh
from etl_sql.project.jinja.rendering import current

_PARTS = ("nodes", "sources", "exposures", "groups", "metrics", "semantic_models", "saved_queries")
_NOT_KNOWN = ("compiled_code", "compiled_sql", "checksum", "constraints", "unrendered_config", "freshness", "macros")
_STATUSES = {"built": "success", "passed": "pass", "warned": "warn"}


class _Node(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        if name in _NOT_KNOWN and not current().is_draft:
            raise EtlError(f"A node's `{name}` is not supported in templates.")
        raise KeyError(name)


def described(node: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of a node, with all that is known of it by now."""
    rendering = current()
    rendering.guess()
    if rendering.directory is None:
        return _Node(copy.deepcopy(node))
    whole = _Node(copy.deepcopy(rendering.directory.with_code(node)))
    if "depends_on" in whole:
        whole["depends_on"] = _Node(whole["depends_on"])
    for holder in (whole, *whole.get("columns", {}).values()):
        if "doc(" in str(holder.get("description")):
            rendering.result["secret"] = True  # The cache does not follow the files of docs blocks.
            holder["description"] = rendering.directory.describe(holder)
    return whole


class Graph(Mapping[str, Any]):
    """It is empty in a draft. Otherwise it waits for the template's step, since only then are the tests known."""

    def __getitem__(self, name: str) -> Any:
        if name not in _PARTS:
            raise KeyError(name)
        rendering = current()
        rendering.guess()
        if rendering.directory is None:
            return {}
        rendering.connected().database.rerun_always("reads the graph")
        if name in rendering.directory.unlisted:
            raise EtlError(f"graph.{name} is not supported.")
        kinds = (name[:-1],) if name != "nodes" else ("model", "seed", "snapshot", "test")
        return {
            key: described(node) for key, node in rendering.directory.nodes.items() if key.partition(".")[0] in kinds
        }

    def __iter__(self) -> Iterator[str]:
        return iter(_PARTS)

    def __len__(self) -> int:
        return len(_PARTS)


class Results(Sequence[Any]):
    """What the steps that ran have come to, for on-run-end."""

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __iter__(self) -> Iterator[Any]:
        rendering = current()
        if rendering.directory is None:
            return
        for key, result in rendering.connected().database.results().items():
            if result.status in _STATUSES and (own_id := rendering.directory.ids.get(key)):
                is_test = own_id.startswith("test.")
                yield {
                    "node": described(rendering.directory.nodes[own_id]),
                    "status": _STATUSES[result.status],
                    "execution_time": result.seconds,
                    "message": result.message,
                    "failures": result.rows if is_test else None,
                    "adapter_response": {} if is_test else {"rows_affected": result.rows},
                }


class Flags:
    EMPTY = False

    def __init__(self, flags: Mapping[str, bool]) -> None:
        self.STORE_FAILURES = flags.get("store_failures", False)
        self.WARN_ERROR = flags.get("warn_error", False)

    @property
    def WHICH(self) -> str:
        rendering = current()
        rendering.guess()
        return "parse" if rendering.directory is None else rendering.connected().database.command()

    @property
    def FULL_REFRESH(self) -> bool:
        return is_full_refresh()


class Unsupported:
    """Stands for one of dbt's names. Jinja looks a name up even in a branch that it does not take."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> Iterator[Any]:
        rendering = current()
        rendering.guess()
        if not rendering.is_draft:
            raise EtlError(f"`{self._name}` is not supported in templates.")
        return iter(())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, key: object) -> Any:
        return next(iter(self), None)

    def get(self, key: object, default: Any = None) -> Any:
        return next(iter(self), default)
