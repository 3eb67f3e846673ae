"""Brings the records that format 1 wrote up to date. The next command that writes to the database stores them."""

from collections.abc import Mapping
from contextlib import suppress

from etl_sql.builder import origins
from etl_sql.builder.addresses import without_login
from etl_sql.builder.debts import new_debt
from etl_sql.builder.decisions import SETTINGS, Contents
from etl_sql.builder.destinations import DESTINATION, destination_recipe
from etl_sql.builder.files import Files, Listing, Pattern
from etl_sql.builder.origins import Origins
from etl_sql.builder.recipes import Recipes
from etl_sql.builder.state import UNPUBLISHED, Record, State
from etl_sql.core.errors import EtlError
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import Export, Node, Table
from etl_sql.project.loader import Project
from etl_sql.project.settings import Settings

_UNSENT = "unsent:"  # before the key of an export that failed to append


def migrated(project: Project, state: State) -> State:
    """Returns the state with the facts that format 1 did not record, as far as its recipes show them."""
    files = Files(project.settings)
    old = {key: state.records[key] for key in state.unmigrated}
    records = {
        key: record
        for key, record in state.records.items()
        if not (key in old and key.startswith((UNPUBLISHED, _UNSENT)))
    }
    found: dict[str, Origins] = {}
    for node in project.graph.nodes.values():
        record = old.get(node.key)
        if isinstance(node, Table) and record and state.record(node):
            batch = _origins(project, state, files, node, found)
            found[node.key] = origins.single(node.key, record.version) if node.keeps_rows else batch
            records[node.key] = record._replace(facts={"origins": sorted(found[node.key]), "batch": sorted(batch)})
        elif isinstance(node, Export) and node.appends:
            if _is_owed(project, state, node, old):
                records |= new_debt(node, is_due=_UNSENT + node.key in old)
            if record:
                records[node.record_key] = records.pop(node.key)._replace(
                    recipe=_append_recipe(project, files, node, record)
                )
    return state._replace(records=records, unmigrated={*state.unmigrated, *(records.keys() - state.records.keys())})


def _origins(project: Project, state: State, files: Files, node: Table, found: Mapping[str, Origins]) -> Origins:
    """Returns the data that a table's last run read, following it down from the seeds and sources."""
    recipe = state.records[node.key].recipe
    read = {}
    for key in node.reads:
        held = found.get(project.graph.makers[key].key) if _was_made_from(project, state, node, key) else None
        read[key] = Contents("", held or origins.unmatched())
    try:
        recipes = Recipes(project, state, _FilesAsTheyWere(project.settings, files, recipe))
        return recipes.producer(node).origins(recipe, read)
    except KeyError:  # It was another kind of node then.
        return origins.unmatched()


class _FilesAsTheyWere(Files):
    """Lists files as they are, but gives them other contents unless a recipe of format 1 shows that they were so."""

    def __init__(self, settings: Settings, files: Files, recipe: Mapping[str, str]) -> None:
        super().__init__(settings)
        self._files = files
        self._recipe = recipe

    def listing(self, pattern: Pattern) -> Listing:
        listing = self._files.listing(pattern)
        # Format 1 digested the same names and contents, but never those of dot-files.
        is_same = self._files.listing(pattern._replace(is_in_sql=False)).digest in self._recipe.values()
        return listing if is_same else listing._replace(contents="other")


def _was_made_from(project: Project, state: State, node: Node, key: str) -> bool:
    """Tells whether the node last read the table as it is published now."""
    maker = project.graph.makers[key]
    relation = maker.outputs[key]
    kind = maker.kind if key == maker.key else "rejects"
    return state.records[node.key].recipe.get(f"{kind} {relation.name}") == state.version(relation)


def _is_owed(project: Project, state: State, export: Export, old: Mapping[str, Record]) -> bool:
    table = project.graph.makers[export.reads[0]]
    if unsent := old.get(_UNSENT + export.key):
        return unsent.version == state.version(table.relation)
    return export.key in old and not _was_made_from(project, state, export, export.reads[0])


def _append_recipe(project: Project, files: Files, export: Export, record: Record) -> dict[str, str]:
    """Returns the recipe of an export that appends, so that the upgrade does not send its last batch again."""
    recipe = {part: value for part, value in record.recipe.items() if part != SETTINGS}
    with suppress(EtlError):
        destination = export.destination()
        if recipe[DESTINATION] == digest(without_login(str(destination[0])), destination[1:]):
            recipe[DESTINATION] = destination_recipe(project, files, export)[DESTINATION]
    return recipe
