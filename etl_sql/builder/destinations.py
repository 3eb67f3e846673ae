"""Where exports go: whether it is safe to write there, and whether what was written is still there."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from etl_sql.builder.addresses import without_login
from etl_sql.builder.files import Files
from etl_sql.builder.state import Record
from etl_sql.connectors.buckets.address import Address, server_in
from etl_sql.core.columns import fold
from etl_sql.core.database_source import DatabaseSource
from etl_sql.core.endpoints import (
    BucketDestination,
    BucketSource,
    DatabaseDestination,
    Destination,
    FileDestination,
    FileSource,
    FolderDestination,
    sqlite_file,
)
from etl_sql.core.errors import EtlError
from etl_sql.core.hashing import digest, stamp_of
from etl_sql.core.nodes import Export, Source
from etl_sql.project.discovery import matching_files
from etl_sql.project.loader import Project

DESTINATION = "the destination"  # a part of an export's recipe
FOUND = "found"  # a fact of an export to a bucket: a digest of what was there after it was written


def place_of(destination: Destination) -> str:
    """Returns a destination's path or URL."""
    if isinstance(destination, BucketDestination):
        return Address.of(destination.url).shown()
    return str(destination.file or destination[0])


def destination_recipe(project: Project, files: Files, export: Export) -> dict[str, str]:
    """Returns digests of where an export goes, and of what is there now."""
    try:
        destination = export.destination()
    except EtlError:  # The export is not in use, or else the plan reports this.
        return {DESTINATION: ""}
    if isinstance(destination, BucketDestination):  # `storage` is left out, since keys come and go.
        server = server_in(destination.storage)
        return {DESTINATION: digest(without_login(destination.url), server, destination.content[1:])}
    recipe = {DESTINATION: digest(files.relative(without_login(place_of(destination))), destination[1:])}
    if isinstance(destination, FolderDestination):
        from etl_sql.connectors.exports.present import in_folder, summary

        recipe["its folder"] = summary(in_folder(destination.path))
    elif path := destination.file:
        if not path.is_file():
            recipe["its file"] = ""
        elif _holds_tables(destination):  # Others write to it too, so its content tells nothing.
            recipe["its file"] = "there"
        else:
            recipe["its file"] = project.settings.cache.digest_file(path)
    return recipe


def change_in_bucket(destination: BucketDestination, record: Record | None) -> str | None:
    """Returns why an export has to be written again, if the bucket does not hold what it left there."""
    from etl_sql.connectors.exports.present import in_bucket, summary

    before = record.facts.get(FOUND) if record else None
    if before is None:  # The login may only write.
        return None
    now = summary(in_bucket(destination))
    if now == before:
        return None
    what = "its folder" if isinstance(destination.content, FolderDestination) else "its file"
    return f"{what} changed" if now else f"{what} is missing"


def has_lost_its_table(project: Project, destination: Destination) -> bool:
    """Tells whether a database no longer has the table that an export wrote. Raises EtlError if it cannot be asked."""
    if isinstance(destination, DatabaseDestination):
        from etl_sql.connectors.databases.load import has_table

        return not has_table(destination)
    if not isinstance(destination, FileDestination) or not _holds_tables(destination):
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
    inputs = list(_inputs(project, files))
    taken: dict[tuple[str, str], Export] = {}
    partitioned = {_slot(each.destination()): each for each in exports if _is_partitioned(each.destination())}
    for export in exports:
        destination = export.destination()
        path = destination.file
        slot = _slot(destination)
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
        elif any(_is_overwritten(read, destination) for read in inputs):
            harm = "overwrite one of the project's own tables or inputs"
        elif (other := taken.setdefault(slot, export)) is not export and replaces:
            harm = f"overwrite the export at {other.place}"
        elif around := [each for (place, _), each in partitioned.items() if _is_inside(slot[0], place)]:
            harm = f"write into the folder of the export at {around[0].place}"
        else:
            continue
        yield export, EtlError(f"This export would {harm}.", export.place, "Send it somewhere else, such as exports/.")


def _holds_tables(destination: Destination) -> bool:
    if isinstance(destination, FileDestination):
        return destination.path.suffix.lower() == ".duckdb"
    return isinstance(destination, DatabaseDestination)


def _is_partitioned(destination: Destination) -> bool:
    content = destination.content if isinstance(destination, BucketDestination) else destination
    return isinstance(content, FolderDestination)


def _is_inside(place: str, folder: str) -> bool:
    return place.startswith((f"{folder}/", f"{folder}{os.sep}"))


def _slot(destination: Destination) -> tuple[str, str]:
    """Returns the place that a destination takes up, and the table if there can be several."""
    if isinstance(destination, BucketDestination):
        return _in_bucket(destination.url, destination.storage), ""
    if isinstance(destination, FolderDestination) or not _holds_tables(destination):
        return place_of(destination), ""
    return place_of(destination), fold(destination.table)


def _in_bucket(url: str, storage: Mapping[str, Any]) -> str:
    """Returns a path that differs between two servers, or two of a server's users, that have the same URL."""
    address = Address.of(url)
    owner = digest(address.scheme, address.place, address.login.partition(":")[0], server_in(storage))
    return f"{owner}/{address.path}"


def _inputs(project: Project, files: Files) -> Iterator[str | BucketSource | DatabaseSource]:
    """Finds all that the project reads: patterns of files, and tables of databases."""
    for table in project.linker.tables.values() if not project.settings.target.file else ():
        yield from (DatabaseSource(project.settings.target.database, name) for name in (table.name, str(table)))
    for node in project.graph.nodes.values():
        yield from (pattern for query in node.queries for pattern in query.files)
        with suppress(EtlError):  # One whose settings cannot be filled in is not being read.
            endpoint = node.endpoint() if isinstance(node, Source) else None
            if isinstance(endpoint, FileSource):
                yield files.pattern(endpoint.pattern).glob
            elif isinstance(endpoint, BucketSource | DatabaseSource):
                yield endpoint


def _is_overwritten(read: str | BucketSource | DatabaseSource, destination: Destination) -> bool:
    place, table = _slot(destination)
    if isinstance(read, BucketSource):
        return _could_match(_in_bucket(read.url, read.storage), place, destination)
    if isinstance(read, str) and isinstance(destination, FolderDestination):
        is_matched = _could_match(Path(os.path.normpath(read)).as_posix(), destination.path.as_posix(), destination)
        return is_matched or any(_is_inside(os.path.realpath(file), place) for file in matching_files(read))
    if isinstance(read, str):
        pattern = os.path.normpath(read)
        is_matched = fnmatch(place, pattern.replace("**/", "*")) and (
            "**" in pattern or place.count(os.sep) == pattern.count(os.sep)
        )
        return is_matched or place in map(os.path.realpath, matching_files(read))
    is_same = without_login(place) == without_login(str(sqlite_file(read.url) or read.url))
    return is_same and (isinstance(destination, FileDestination) or fold(read.table or "") == table)


def _could_match(pattern: str, place: str, destination: Destination) -> bool:
    """Tells whether a glob could find the file, or any file in the folder, that is written at a place."""
    from etl_sql.connectors.buckets.globs import matches

    content = destination.content if isinstance(destination, BucketDestination) else destination
    names = place.split("/")
    if isinstance(content, FolderDestination):
        names += [*(f"{column}=1" for column in content.partition_by), "part-0.parquet"]
    return pattern == place or _is_inside(pattern, place) or matches(pattern.split("/"), names)


def _databases(project: Project) -> set[Path]:
    root, targets = project.settings.root, project.settings.file.section("targets")
    named = [targets.section(name).data.get("database") for name in targets]
    paths = (Path(os.path.realpath(root / str(path))) for path in named if path)
    return {Path(project.settings.target.database), *paths}
