"""A plan is a value: the steps that a command takes, why each has to run, and what would stop the command."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from etl_sql.builder import debts, refusals
from etl_sql.builder.decisions import Contents, Decision
from etl_sql.builder.files import Files
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.results import Step
from etl_sql.builder.selection import Selection, choose, views_affected
from etl_sql.builder.state import MACRO, State
from etl_sql.core.errors import EtlError
from etl_sql.core.nodes import Export, Node, Table, UnitTest
from etl_sql.project.loader import Project
from etl_sql.project.settings import Settings


class Request(NamedTuple):
    """A command and its options."""

    command: str
    kinds: Collection[str]
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()
    full_refresh: bool = False
    adopt: Sequence[str] = ()
    discard_unsent: Sequence[str] = ()
    partial: bool = False
    undo: int | str | None = None
    defer: Settings | None = None  # with the other target
    is_tested: bool = False  # The tables to export are known to have passed their tests.
    threads: int = 1
    common_options: str = ""  # the project, target and variables, for the commands that messages suggest
    own_options: str = ""  # the others, for the history

    @property
    def read_only(self) -> bool:
        return self.command == "test"


class Plan(NamedTuple):
    request: Request
    recipes: Recipes
    selection: Selection
    decisions: Mapping[str, Decision]  # for each selected node, inputs first
    contents: Mapping[str, Contents]  # what each table and view that they make or read is expected to hold
    refusals: Sequence[EtlError]
    failures: Mapping[str, EtlError] = {}  # With --partial, what would stop the command fails only its own node.

    @property
    def has_work(self) -> bool:
        """If it has none, the command's result is known without opening the database."""
        decisions = (decision for key, decision in self.decisions.items() if key not in self.selection.incidental)
        state = self.recipes.state
        # A success after a failure has to be entered in the history.
        has_to_tidy = state.candidates() or self.request.discard_unsent or state.has_failed
        return any(decision.reason for decision in decisions) or bool(has_to_tidy or self.failures or state.restored)

    @property
    def nodes(self) -> list[Node]:
        """The selected nodes in the order in which they are reported: unit tests first, and exports last."""

        def turn(node: Node) -> int:
            if isinstance(node, Export):
                return node.position  # They keep the order of project.yml, since one table may refer to another.
            return -1 if isinstance(node, UnitTest) else 0

        return sorted((decision.node for decision in self.decisions.values()), key=turn)

    @property
    def running(self) -> list[Node]:
        """The nodes that are expected to run."""
        return [decision.node for decision in self.decisions.values() if decision.reason]

    def decision_for(self, node: Node, contents: Mapping[str, Contents]) -> Decision:
        """Returns the node's decision, once its inputs are done and `contents` has what they came to hold.

        That is what was expected, unless a fetch had to tell, or a table that keeps rows gained none.
        """
        if all(contents[key] == self.contents[key] for key in node.inputs):
            return self.decisions[node.key]
        return _decide(self.recipes, self.request, self.selection, node, contents)

    def unchanged_step(self, decision: Decision) -> Step:
        """Returns the report of a step that does not run, with the counts of the run that it stands on."""
        step = Step.of(self.recipes.project.graph, decision.node, "unchanged")
        if record := self.recipes.state.record(decision.node):
            step.take_counts(record.counts)
        step.note(decision.note)
        step.reason = self.recipes.state.deferred.get(decision.node.key)
        return step


def make_plan(project: Project, state: State, request: Request) -> Plan:
    """Plans a command. It writes nothing, and does not need the project's database to be open."""
    if any(node.refusal for node in project.graph.makers.values()):
        from etl_sql.builder.published_views import with_broken_views_as_published

        project = with_broken_views_as_published(project, state)
    recipes = Recipes(project, state, Files(project.settings))
    selection = _select(recipes, request)
    decisions, contents = _decide_all(recipes, request, selection)
    nodes = [decision.node for key, decision in decisions.items() if key not in state.deferred]
    found = list(refusals.unusable_settings(project, recipes.files, nodes))
    for table in (node for node in nodes if isinstance(node, Table) and not node.refusal):
        found += [(table, error) for error in refusals.lost_history(state, table, decisions[table.key].is_refreshed)]
    general = [
        *refusals.unknown_exports(project, request.discard_unsent),
        *refusals.left_out(project, state, selection.keys),
    ]
    if not request.partial:
        general += [*(error for _, error in found), *refusals.tables_in_the_way(project, state, nodes, request.adopt)]
        return Plan(request, recipes, selection, decisions, contents, general)
    for node in nodes:
        found += [(node, error) for error in refusals.other_peoples_tables(project, state, node, request.adopt)]
    failures = {node.key: error for node, error in reversed(found)}
    return Plan(request, recipes, selection, decisions, contents, general, failures)


def forecast(project: Project, state: State, keys: Iterable[str]) -> Plan:
    """Returns the plan of a build of these nodes and all above them, for the commands that only look."""
    return plan_for(Recipes(project, state, Files(project.settings)), project.graph.upstream(keys), Request("list", ()))


def plan_for(recipes: Recipes, keys: set[str], request: Request) -> Plan:
    """Returns a plan of exactly these nodes."""
    selection = Selection(keys, set(), set())
    return Plan(request, recipes, selection, *_decide_all(recipes, request, selection), refusals=[])


def _select(recipes: Recipes, request: Request) -> Selection:
    """Returns the selection, with any edited view that it would change all the same."""
    graph = recipes.project.graph
    selection = choose(graph, request.kinds, request.select, request.exclude)
    if request.is_tested:
        return selection._replace(needed=set())
    if "model" not in request.kinds:
        return selection
    state = recipes.state
    excluded = graph.select(request.exclude) | graph.selectors.pick(request.select).excluded
    affected = views_affected(graph, selection.keys, excluded) | views_with_leftover_macros(recipes)
    views = (graph.makers[key] for key in affected - selection.keys)
    more = [view.key for view in views if state.record(view) and not (view.refusal or recipes.is_as_defined(view))]
    if request.defer:  # Whatever differs above the selection cannot be read from the other target.
        more += graph.upstream(selection.asked & graph.makers.keys()) - state.deferred.keys() - excluded
    if more:
        selection = choose(graph, request.kinds, request.select, request.exclude, more)
    return selection._replace(asked=selection.asked | (selection.needed & state.restored.keys()))


def views_with_leftover_macros(recipes: Recipes) -> set[str]:
    """Returns the published views that still call a macro which has to be dropped."""
    parts = [MACRO + name for name in recipes.leftover_macros]
    views = (node for node in recipes.project.graph.makers.values() if node.is_view and parts)
    return {
        view.key
        for view in views
        if (record := recipes.state.record(view)) and any(part in record.recipe for part in parts)
    }


def _decide_all(
    recipes: Recipes, request: Request, selection: Selection
) -> tuple[dict[str, Decision], dict[str, Contents]]:
    graph = recipes.project.graph
    selected = selection.keys
    read = graph.through_views(parent for key in selected for parent in graph.nodes[key].inputs)
    decisions = {}
    contents: dict[str, Contents] = {}
    for node in graph.in_order(selected | read):
        if node.key in selected:
            decisions[node.key] = _decide(recipes, request, selection, node, contents)
            contents[node.key] = decisions[node.key].contents
        elif graph.is_view(node.key):
            contents[node.key] = recipes.through_view(graph.makers[node.key], contents)
        else:
            contents[node.key] = recipes.published(graph.makers[node.key])
    return decisions, contents


def _decide(
    recipes: Recipes, request: Request, selection: Selection, node: Node, contents: Mapping[str, Contents]
) -> Decision:
    if node.key in recipes.state.deferred:
        held = recipes.published(node) if isinstance(node, Table) else Contents("")
        return Decision(node, {}, version=held.version, origins=held.origins)
    is_asked = node.key in selection.asked
    is_refreshed = is_asked and request.full_refresh
    forced = None
    if is_refreshed:
        forced = "--full-refresh"
    elif is_asked and request.command in ("test", "export"):
        forced = "it was asked for"
    decision = recipes.decide(node, contents, forced, is_refreshed)
    if decision.reason:
        return decision
    if isinstance(node, Table) and recipes.producer(node).has_to_be_asked:
        # No version is expected, so all that reads the source is decided again once it has been fetched.
        return decision._replace(
            reason=f"it has to {'run' if node.kind == 'model' else 'be fetched'} to tell", version="not fetched yet"
        )
    if isinstance(node, Table) and node.extras and node.key in recipes.state.restored:
        return decision._replace(reason="--undo", is_only_restored=True)
    if isinstance(node, Export):
        return _look_at_destination(recipes, request, node, decision)
    return decision


def _look_at_destination(recipes: Recipes, request: Request, export: Export, decision: Decision) -> Decision:
    """Decides on an export whose table is as it was when the export was last written."""
    from etl_sql.builder.destinations import change_in_bucket, has_lost_its_table
    from etl_sql.core.endpoints import BucketDestination, FileDestination

    if export.appends and debts.owed_to(recipes.project, recipes.state, export):
        return decision._replace(reason="its last batch was not sent")
    what = "table"
    try:
        destination = export.destination()
        may_ask = request.command != "list" or isinstance(destination, FileDestination)  # `list` waits for nobody.
        if may_ask and isinstance(destination, BucketDestination):
            what = "file"
            return decision._replace(reason=change_in_bucket(destination, recipes.state.record(export)))
        if may_ask and has_lost_its_table(recipes.project, destination):
            return decision._replace(reason="its table is missing")
    except EtlError as error:
        note = f"Could not check that its {what} is still there. {error.cause}"
        return decision._replace(note=recipes.project.settings.secrets.redact(note))
    return decision
