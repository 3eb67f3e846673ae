"""The files at a location as the cluster sees them, and a part that reads just those for as long as they last."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import reduce
from operator import xor
from pathlib import Path
from urllib.parse import unquote

from etl_sql.connectors.buckets.globs import matches
from etl_sql.connectors.files.table_formats import MARKERS, folders_above, not_plain_files
from etl_sql.core.columns import Columns
from etl_sql.core.errors import SqlError
from etl_sql.core.queries import Relation
from etl_sql.engines.base import FileStamp, InPlaceFiles
from etl_sql.engines.spark.client import Client, translating
from etl_sql.engines.spark.folders import values_in
from etl_sql.engines.spark.parts import LONGEST_TEXT, Part
from etl_sql.engines.spark.sql import GLOB_CHARACTER, duckdb_name, spark_name, spelled
from etl_sql.sql.quoting import identifier, literal

MOST_NAMED_FILES = 500  # The text of a view has room for so many.
_MODIFIED = "unix_micros(_metadata.file_modification_time)"
_HASH = "xxhash64(_metadata.file_path, _metadata.file_size, _metadata.file_modification_time)"
_NO_SUCH_PATH = "42K03"


def matching_files(client: Client, location: str, root: Path) -> list[FileStamp]:
    """Returns the files that a path or a glob names by the rules for any source, or else all that a folder holds."""
    pattern = _pattern(location, root)
    stamps = _files_under(client, _hadoop_glob(pattern))
    if glob.has_magic(location.removeprefix(str(root))):
        parts = _path_of(pattern).split("/")
        return [stamp for stamp in stamps if matches(parts, _path_of(unquote(stamp.url)).split("/"))]
    return stamps


def _pattern(location: str, root: Path) -> str:
    """Returns the glob for a location. The project's own folder is no pattern."""
    if not location.startswith(str(root)):
        return location
    return os.path.normpath(glob.escape(str(root)) + location.removeprefix(str(root)))


def _path_of(address: str) -> str:
    return posixpath.normpath(re.sub(r"^[\w+.-]+:(//[^/]*)?", "", address))


def _hadoop_glob(pattern: str) -> str:
    """Returns a glob for the files that a pattern matches, or for folders above them. Hadoop takes ** for *."""
    above = re.sub(r"/\*\*(/.*)?$", "/", pattern)
    plain = re.sub(r"[\\{}]", r"\\\g<0>", above)
    return re.sub(r"\[([\[*?])\]", r"\\\1", plain)


def _files_under(client: Client, hadoop_glob: str) -> list[FileStamp]:
    """Returns the files that a glob matches, and those at any depth in the folders that it does. None is opened."""
    try:
        with translating(""):
            files = client.session.read.format("binaryFile").option("recursiveFileLookup", True).load(hadoop_glob)
            rows = files.selectExpr("_metadata.file_path", _HASH, _MODIFIED).collect()
    except SqlError as error:
        if error.sqlstate == _NO_SUCH_PATH:
            return []
        raise
    return sorted(FileStamp(*row) for row in rows)


def require_plain_files(client: Client, urls: Collection[str]) -> None:
    """Stops if the files belong to a table whose log tells which of them count."""
    if not urls:
        return
    urls = list(map(unquote, urls))
    top = re.split(r"(?<!/)/(?!/)", min(urls))[0] + "/"  # such as file:/ or s3a://bucket/
    markers = _markers_in(client, top, folders_above(url.removeprefix(top) for url in urls))
    for marker in sorted(markers):
        for kind, name in MARKERS.items():
            folder, is_of_kind, _ = marker.rpartition(f"/{name.partition('/')[0]}/")
            if is_of_kind and any(url.startswith(f"{folder}/") for url in urls):
                raise not_plain_files(f"{folder}/", kind)


def _markers_in(client: Client, top: str, folders: Sequence[str]) -> list[str]:
    # Between braces Hadoop has no way to escape a character, so a wildcard stands for it.
    plain = (re.sub(rf"{GLOB_CHARACTER}|[,:]", "?", folder) for folder in folders)
    choices = ",".join(folder + marker for folder in plain for marker in MARKERS.values())
    try:
        with translating(""):
            found = client.session.read.format("binaryFile").load(f"{top}{{{choices}}}").inputFiles()
    except SqlError as error:
        if error.sqlstate == _NO_SUCH_PATH or len(folders) == 1:
            return []
        # A folder above the files may be closed to this user, and the others have still to be looked at.
        half = len(folders) // 2
        return _markers_in(client, top, folders[:half]) + _markers_in(client, top, folders[half:])
    return [re.sub(r"^file:///", "file:/", unquote(url)) for url in found]


def refer_to(client: Client, version: Relation, view: str, files: InPlaceFiles, root: Path) -> Part | None:
    """Makes a version of Parquet files where they are, unless Spark cannot. The view has their columns.

    Nothing that no build has tested can be read through the part: it passes over any other file, and fails if one of
    its own has changed or gone.
    """
    with translating(""):
        schema = client.frame(f"SELECT * FROM {view}").schema
        can_list = str(client.session.conf.get("spark.sql.runSQLOnFiles")).lower() == "true"
    own = Columns((field.name, duckdb_name(field.dataType.jsonValue())) for field in schema.fields)
    if not can_list or "_metadata" in own:  # Such a column hides the file's own.
        return None
    path = _hadoop_glob(_pattern(files.location, root))
    added = values_in("_metadata.file_path", files.folders, files.folders.types.without(own))
    part = Part(version, condition=spelled(_only_as_listed(client, path, files)), added=spelled(", ".join(added)))
    if len(part.sql) > LONGEST_TEXT:
        return None
    columns = ", ".join(f"{identifier(name)} {spark_name(type_name)}" for name, type_name in own.items())
    # With a path the table is external, so to drop it deletes no file. Hive would make a folder of a glob.
    options = f"path {literal(path)}, skipHiveMetadata 'true', recursiveFileLookup 'true'"
    # The client's `createTable` would also fetch every row.
    client.run(f"CREATE TABLE {identifier(*version)} ({columns}) USING parquet OPTIONS ({options})")
    return part


def _only_as_listed(client: Client, path: str, files: InPlaceFiles) -> str:
    """Returns a condition that only rows of these files meet, and that fails unless all are as they were."""
    listed = _is_among(files.stamps)
    if len(files.stamps) > MOST_NAMED_FILES:
        # Too many to name go by their time. One that is moved in with an earlier time then counts as a change.
        newest = max(stamp.modified for stamp in files.stamps)
        listed = f"{_MODIFIED} <= {newest}L"
        if others := [s for s in set(_files_under(client, path)).difference(files.stamps) if s.modified <= newest]:
            listed = f"{listed} AND NOT {_is_among(sorted(others))}"
    hashes = reduce(xor, (stamp.hash for stamp in files.stamps))
    complaint = f"Files of {files.location} have changed or gone since their source was built. Build it again."
    # A session keeps a table's list of files, and makes this one afresh for each query.
    are_as_they_were = (
        f"SELECT if(bit_xor({_HASH}) = {hashes}L, true, raise_error({literal(complaint)})) "
        f"FROM binaryFile.{identifier(path)} WITH ('recursiveFileLookup' = 'true') WHERE {listed}"
    )
    return f"{listed} AND ({are_as_they_were})"


def _is_among(stamps: Sequence[FileStamp]) -> str:
    return f"{_HASH} IN ({', '.join(f'{stamp.hash}L' for stamp in stamps)})"
