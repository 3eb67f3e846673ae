"""What the steps of one command share: the engine, the candidates so far, and a connection for each thread."""

import threading
from contextlib import ExitStack

from etl_sql.builder.candidates import Candidate
from etl_sql.builder.load_memory import LoadMemory
from etl_sql.builder.names import Names, Shadowing
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.source_snapshots import SourceSnapshots
from etl_sql.builder.tables import Tables
from etl_sql.core.nodes import Node, Table
from etl_sql.engines.base import Engine
from etl_sql.engines.duckdb.engine import DuckDB
from etl_sql.engines.local import EmptyDatabase


class Workspace(ExitStack):
    def __init__(self, recipes: Recipes, engine: Engine, common_options: str = "") -> None:
        """`common_options` are for the commands that messages suggest."""
        super().__init__()
        self.common_options = common_options
        self.recipes = recipes
        self.project = recipes.project
        self.state = recipes.state
        self.engine = engine
        self.candidates: dict[str, Candidate] = {}  # by node; only the main thread adds to it
        self.memory = LoadMemory(engine)
        self.stopping = threading.Event()
        self.empty = self.enter_context(EmptyDatabase(self.project.settings.target))
        self.tables = Tables(self.project, self.state, self.candidates, recipes.leftover_macros, common_options)
        self.snapshots = SourceSnapshots(self.project.settings.sources)
        self.callback(self.snapshots.close)
        self._thread = threading.local()

    def interrupt(self) -> None:
        self.stopping.set()
        self.engine.interrupt()
        self.snapshots.close()

    def names(self) -> Names:
        """Returns this thread's connection."""
        if not hasattr(self._thread, "names"):
            self._thread.names = self._names_on(self.engine.fork())
        names: Names = self._thread.names
        return names

    def fresh_names(self) -> Names:
        """Returns a connection on which no name has a meaning yet."""
        if isinstance(self.engine, DuckDB):  # Its temporary views would outlast the meanings.
            return self._names_on(self.engine.fork())
        return self._names_on(self.names().engine)

    def names_for(self, node: Node) -> Names:
        """Returns the connection for a node's step."""
        is_opaque = self.recipes.is_opaque(node)
        # An incremental model reads its published table as `this`, which its name must mean to no other step.
        # So may a hook, which can also change the settings of its connection.
        has_own_meanings = isinstance(node, Table) and (node.keeps_rows or bool(node.extras and node.extras.hooks))
        names = self.fresh_names() if is_opaque or has_own_meanings else self.names()
        names.verifies_inputs = is_opaque
        names.step_of = [node.key]
        return names

    def _names_on(self, engine: Engine) -> Names:
        if isinstance(engine, DuckDB):
            return Shadowing(self.tables, engine)
        from etl_sql.builder.renaming import Renaming

        return Renaming(self.tables, engine, self.empty)
