"""Has a cluster read a source's files where they are. They and their folders' columns are those of any source."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from etl_sql.builder import shapes
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.fetching import has_to_load
from etl_sql.builder.jobs import Job
from etl_sql.builder.local_sources import load_local_files
from etl_sql.builder.materialisations import has_keyless_readers
from etl_sql.builder.source_producers import InPlaceProducer
from etl_sql.connectors.files.base import DataFile, Shape
from etl_sql.connectors.files.folders import folder_values
from etl_sql.connectors.files.load import load_folder_names
from etl_sql.core.columns import Columns
from etl_sql.core.errors import Missing, NotFound
from etl_sql.core.hashing import digest
from etl_sql.core.nodes import FileOptions, Source
from etl_sql.core.secrets import without_password
from etl_sql.engines.base import FileStamp, FolderColumns, InPlaceFiles
from etl_sql.engines.duckdb.engine import scratch


def read_in_place(job: Job, source: Source, producer: InPlaceProducer) -> bool:
    """Returns False, and reads nothing, if the files are just what they were last time."""
    settings = job.workspace.project.settings
    location = producer.location
    if "://" not in location:
        location = str(settings.root / os.path.expanduser(location))
    stamps = job.engine.file_stamps(location)
    if stamps is None:  # The engine is the empty database of a dry run.
        return load_local_files(job, source, producer.pattern)
    if producer.is_seen_here:
        stamps = _as_seen_here(job, source, producer, stamps)
    if not stamps:
        shown = without_password(producer.location)
        raise NotFound(Missing("file", shown), f"Spark finds no file at {shown}.", source.place._replace(text=""), "")
    if not has_to_load(job, digest(stamps)):
        return False
    # The catalog would store the address. And only with a copy can the next files be compared with these, which is
    # how a model with no key tells a new batch from files that were written again.
    is_copied = settings.secrets.appear_in(location) or (producer.is_seen_here and has_keyless_readers(job))
    files = InPlaceFiles(location, stamps, _folder_columns(job, source, producer, stamps))
    job.step.rows = job.engine.read_in_place(candidate_of(source.relation), files, source.options, not is_copied)
    return True


def _path_of(stamp: FileStamp) -> str:
    return unquote(stamp.url).removeprefix("file:")


def _as_seen_here(job: Job, source: Source, producer: InPlaceProducer, stamps: Sequence[FileStamp]) -> list[FileStamp]:
    """Returns the stamps of the files that the plan has listed, which has each once. Stops if Spark misses any."""
    by_path = {_path_of(stamp): stamp for stamp in stamps}
    files = job.workspace.recipes.files
    listed = {os.path.normpath(path): size for path, (_, size, *_) in files.listing(producer.pattern).stamps.items()}
    if missed := [path for path, size in listed.items() if size and path not in by_path]:
        cause = f"Spark does not see {files.relative(missed[0])}."
        fix = "It passes over names that start with _, and has to share this disk. Without `in_place` the file is read."
        raise failure_of(source, cause, fix)
    return [stamp for path, stamp in by_path.items() if path in listed]


def _folder_columns(job: Job, source: Source, producer: InPlaceProducer, stamps: Sequence[FileStamp]) -> FolderColumns:
    """Types the values in the names of the files' folders, and holds them to the types that they have had."""
    files = {}
    for stamp in {stamp.url.rpartition("/")[0]: stamp for stamp in reversed(stamps)}.values():
        shown = job.workspace.recipes.files.relative(without_password(_path_of(stamp)))
        is_named = not glob.has_magic(producer.location) and Path(shown).name == Path(producer.location).name
        files[stamp.url] = DataFile(Path(os.devnull), shown, is_from_glob=not is_named)  # Only its name is read.
    files = dict(sorted(files.items(), key=lambda item: item[1].shown))
    keys = Columns((key, "") for file in files.values() for key in folder_values(file))
    published = shapes.published_shape(job, source)
    if not keys:
        shapes.remember(job, source, published, Shape())
        return FolderColumns()
    options = FileOptions(
        column_types={name: kind for name, kind in source.options.column_types.items() if name in keys},
        null_values=source.options.null_values,
        optional_columns=source.options.optional_columns,
    )
    earlier = published._replace(required=[name for name in published.required if name in keys])
    with scratch() as local:
        shape = load_folder_names(local.execute, [*files.values()], options, ("sources", source.name), "found", earlier)
        number, *names = types = local.columns("FROM found")
        rows = local.execute("FROM found ORDER BY 1")
    required = [name for name in shape.required if name != number]
    shapes.remember(job, source, published, shape._replace(types=Columns(shape.types).only(names), required=required))
    values = {url: dict(zip(names, row[1:], strict=True)) for url, row in zip(files, rows, strict=True)}
    return FolderColumns(types.only(names), values)
