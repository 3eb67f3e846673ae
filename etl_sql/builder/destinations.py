"""Where exports go: whether it is safe to write there, and whether what was written is still there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from etl_sql.builder.addresses import without_login
from etl_sql.builder.files import Files
from etl_sql.core.columns import fold
from etl_sql.core.database_source import DatabaseSource
from etl_sql.core.endpoints import DatabaseDestination, Destination, FileDestination, FileSource, sqlite_file
from etl_sql.core.errors import EtlError
from etl_sql.core.hashing import digest, stamp_of
from etl_sql.core.nodes import Export, Source
from etl_sql.project.discovery import matching_files
from etl_sql.project.loader import Project

DESTINATION = "the destination"  # a part of an export's recipe


def destination_recipe(project: Project, files: Files, export: Export) -> dict[str, str]:
    """Returns digests of where an export goes, and of what is there now."""
    try:
        destination = export.destination()
    except EtlError:  # The export is not in use, or else the plan reports this.
        return {DESTINATION: ""}
    address = files.relative(without_login(str(destination.file or destination[0])))
    recipe = {DESTINATION: digest(address, destination[1:])}
    if path := destination.file:
        if not path.is_file():
            recipe["its file"] = ""
        elif _holds_tables(destination):  # Others write to it too, so its content tells nothing.
            recipe["its file"] = "there"
        else:
            recipe["its file"] = project.settings.cache.digest_file(path)
    return recipe


def has_lost_its_table(project: Project, destination: Destination) -> bool:
    """Tells whether a database no longer has the table that an export wrote. Raises EtlError if it cannot be asked."""
    if isinstance(destination, DatabaseDestination):
        from etl_sql.connectors.databases.load import has_table

        return not has_table(destination)
    if not _holds_tables(destination):
        return False

    def tables() -> list[str]:
        from etl_sql.engines.duckdb.file import tables_in

        return [fold(entry.relation.name) for entry in tables_in(destination.path) if entry.relation.schema == "main"]

    # The answer is cached, so that a build with nothing to do need not import DuckDB.
    stamp = stamp_of(destination.path)
    names = project.settings.cache.remember(("tables", destination.path, stamp), tables) if stamp else tables()
    return fold(destination.table) not in names


def unsafe_destinations(project: Project, files: Files, exports: Sequence[Export]) -> Iterator[tuple[Export, EtlError]]:
    """Finds the exports that would overwrite what the project reads, or another export."""
    inputs = list(_inputs(project, files)) if exports else []
    taken: dict[tuple[str, str], Export] = {}
    for export in exports:
        destination = export.destination()
        path = destination.file
        slot = (str(path or destination[0]), fold(destination.table) if _holds_tables(destination) else "")
        replaces = not isinstance(destination, DatabaseDestination) or destination.mode == "replace"
        folders = (
            folder
            for kind in ("models", "seeds", "macros", "tests")
            for folder in project.settings.packages[0].folders(kind)
        )
        if path and any(path.is_relative_to(os.path.realpath(project.settings.root / folder)) for folder in folders):
            harm = "write into a folder that the project reads"
        elif path and path in _databases(project):
            harm = "overwrite the project's database"
        elif any(_is_overwritten(read, slot, isinstance(destination, FileDestination)) for read in inputs):
            harm = "overwrite one of the project's own tables or inputs"
        elif (other := taken.setdefault(slot, export)) is not export and replaces:
            harm = f"overwrite the export at {other.place}"
        else:
            continue
        yield export, EtlError(f"This export would {harm}.", export.place, "Send it somewhere else, such as exports/.")


def _holds_tables(destination: Destination) -> bool:
    return isinstance(destination, DatabaseDestination) or destination.path.suffix.lower() == ".duckdb"


def _inputs(project: Project, files: Files) -> Iterator[str | DatabaseSource]:
    """Finds all that the project reads: patterns of files, and tables of databases."""
    for table in project.linker.tables.values() if not project.settings.target.file else ():
        yield from (DatabaseSource(project.settings.target.database, name) for name in (table.name, str(table)))
    for node in project.graph.nodes.values():
        yield from (pattern for query in node.queries for pattern in query.files)
        with suppress(EtlError):  # One whose settings cannot be filled in is not being read.
            endpoint = node.endpoint() if isinstance(node, Source) else None
            if isinstance(endpoint, FileSource):
                yield files.pattern(endpoint.pattern).glob
            elif isinstance(endpoint, DatabaseSource):
                yield endpoint


def _is_overwritten(read: str | DatabaseSource, slot: tuple[str, str], is_whole_file: bool) -> bool:
    place, table = slot
    if isinstance(read, str):
        pattern = os.path.normpath(read)
        is_matched = fnmatch(place, pattern.replace("**/", "*")) and (
            "**" in pattern or place.count(os.sep) == pattern.count(os.sep)
        )
        return is_matched or place in map(os.path.realpath, matching_files(read))
    is_same = without_login(place) == without_login(str(sqlite_file(read.url) or read.url))
    return is_same and (is_whole_file or fold(read.table or "") == table)


def _databases(project: Project) -> set[Path]:
    root, targets = project.settings.root, project.settings.file.section("targets")
    named = [targets.section(name).data.get("database") for name in targets]
    paths = (Path(os.path.realpath(root / str(path))) for path in named if path)
    return {Path(project.settings.target.database), *paths}
