"""Finds what would stop a command, before any of its work is done."""

from collections.abc import Collection, Iterator, Sequence

from etl_sql.builder.candidates import stored_macros
from etl_sql.builder.debts import appending
from etl_sql.builder.files import Files
from etl_sql.builder.selection import is_named
from etl_sql.builder.state import Label, State
from etl_sql.core.errors import EtlError, counted, did_you_mean
from etl_sql.core.nodes import Export, Node, Source, Table, Test
from etl_sql.project.loader import Project


def unusable_settings(project: Project, files: Files, nodes: Sequence[Node]) -> Iterator[tuple[Node, EtlError]]:
    """Finds the settings, sources and exports that cannot be used, and the SQL that cannot be translated."""
    exports = []
    for node in nodes:
        if node.refusal:
            yield node, node.refusal
            continue
        if project.settings.target.engine == "spark" and isinstance(node, Table) and node.extras and node.extras.hooks:
            yield node, EtlError("Hooks are not supported on Spark.", node.extras.hooks[0].place)
        if isinstance(node, Table) and node.contract and node.contract.refusal:
            yield node, node.contract.refusal
        try:
            if isinstance(node, Source):
                node.endpoint()
            elif isinstance(node, Export):
                node.destination()
                exports.append(node)
        except EtlError as error:
            yield node, error
    if exports:
        from etl_sql.builder.destinations import unsafe_destinations

        yield from unsafe_destinations(project, files, sorted(exports, key=lambda export: export.position))
    if not project.settings.target.file:
        from etl_sql.builder.translating import untranslatable

        yield from untranslatable(project, nodes)


def tables_in_the_way(project: Project, state: State, nodes: Sequence[Node], adopt: Collection[str]) -> list[EtlError]:
    """Finds the tables that the nodes would replace. A database that dbt has built gets one message for them all."""
    found = [error for node in nodes for error in other_peoples_tables(project, state, node, adopt)]
    if not project.settings.is_dbt or len(found) < 2:
        return found
    cause = f"{found[0].cause} The same holds for {len(found) - 1:,} more."
    fix = "If dbt built them, take them over: add --adopt '*'\nIncremental tables and snapshots keep their rows."
    return [EtlError(cause, fix=fix)]


def other_peoples_tables(project: Project, state: State, node: Node, adopt: Collection[str]) -> Iterator[EtlError]:
    """Finds what publishing the node would replace, though this project did not make it."""
    entries = [state.entry(node.failures)] if isinstance(node, Test) and node.failures else []
    if isinstance(node, Table) and not node.is_ephemeral:
        entries += [state.entry(relation) for relation in node.outputs.values()]
        entries += [state.functions().get(relation.folded()) for relation, _ in stored_macros(project, node)]
    for entry in entries:
        if not entry or state.our_label(entry) or is_named(adopt, entry.relation.name, node.key):
            continue
        label = Label.of(entry)
        maker = f"belongs to another project or target ({label.owner})" if label else "was not made by etl-sql"
        loss = "" if isinstance(node, Table) and node.keeps_rows else " and lose its rows"
        yield EtlError(
            f"The {entry.type.split()[0].lower()} {entry.relation} {maker}, so it will not be replaced.",
            node.place,
            f"Rename one of the two, or hand it over{loss}: add --adopt {entry.relation.name}",
        )


def lost_history(state: State, node: Table, is_refreshed: bool) -> Iterator[EtlError]:
    """Finds a change of `materialized` that would discard rows which no build can bring back."""
    stored = state.materialized(node)
    if stored == node.materialized:
        return
    if stored == "snapshot":
        cause = f"{node.relation} holds a snapshot's history, which a {node.materialized} would erase."
        fix = "Make it a snapshot again. To give the history up, remove the model and run `etl-sql clean`."
        yield EtlError(cause, node.place, fix)
    elif stored == "incremental" and not is_refreshed:
        record = state.records.get(node.key)
        rows = counted(record.counts["rows"], "row") if record and "rows" in record.counts else "rows"
        cause = f"{node.relation} holds the {rows} of earlier runs, which a {node.materialized} would discard."
        yield EtlError(cause, node.place, f"To discard them, add: -s {node.name} --full-refresh")


def left_out(project: Project, state: State, selected: Collection[str]) -> Iterator[EtlError]:
    """Finds the tables that --undo has to take back, and that the command does not select."""
    if names := [project.graph.makers[key].name for key in state.restored if key not in selected]:
        cause = f"--undo has to take back {', '.join(names)}, which this command leaves out."
        yield EtlError(cause, fix="Select it too, or the whole project.")


def faults_outside(project: Project, keys: Collection[str]) -> list[str]:
    """Returns a warning for each error in the project that spoils none of these nodes."""
    return [
        project.settings.secrets.redact(f"Warning: this error is outside the selection.\n{message}")
        for message, spoilt in project.faults.items()
        if spoilt.isdisjoint(keys)
    ]


def unknown_exports(project: Project, patterns: Collection[str]) -> Iterator[EtlError]:
    """Finds the names given to --discard-unsent that are not those of exports that append."""
    names = [name for export in appending(project) for name in (export.name, export.reads[0])]
    for pattern in patterns:
        if not is_named([pattern], *names):
            yield EtlError(f"There is no export named '{pattern}' that appends.", fix=did_you_mean(pattern, names))
