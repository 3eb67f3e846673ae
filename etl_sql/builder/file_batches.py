"""An incremental source of files: which of them make its next batch, and whose row wins."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from etl_sql.builder import shapes
from etl_sql.builder.candidates import candidate_of
from etl_sql.builder.evolution import require_stored_columns
from etl_sql.builder.explaining import failure_of
from etl_sql.builder.jobs import Job
from etl_sql.builder.keys import require_key_columns
from etl_sql.builder.loading import load_no_rows
from etl_sql.builder.rowsets import RowSet, common_columns
from etl_sql.connectors.files.base import FILE_NUMBER, Shape
from etl_sql.core.errors import counted
from etl_sql.core.nodes import FileOptions, Source


class Dropped(NamedTuple):
    """One file of a folder or a bucket."""

    shown: str  # its path in the project, or its URL with no login
    version: str  # changes whenever its content does


Load = Callable[[Sequence[Dropped], FileOptions, Shape | None], Shape]


def load_batch(job: Job, source: Source, files: Sequence[Dropped], load: Load) -> None:
    """Loads the files that an incremental source has not had, or has had with other contents.

    Each file's version has to be a digest of its content, so that it is the same after a move.
    """
    history = _with_moves([Dropped(*file) for file in job.fact("loaded") or ()], files)  # in the order of loading
    latest = dict(history)
    new = sorted((file for file in files if latest.get(file.shown) != file.version), key=_turn)
    if history and new:
        job.step.note(f"read {counted(len(new), 'new or changed file')}")
    job.facts["loaded"] = [*history, *new]
    job.facts["options"] = json.dumps(source.options._asdict())
    has_other_options = job.fact("options") not in (None, job.facts["options"])
    again = _to_read_again(job, history, files) if history and has_other_options else []
    if not (again or new):
        load_no_rows(job, source)
        return
    published = shapes.published_shape(job, source)
    earlier_keys = None
    if again:
        published = published._replace(lacking=None)  # These files may be from before a column was added.
        if job.merges:
            earlier_keys = _keys_as_they_were_read(job, source, again, published, load)
    load([*again, *new], source.options._replace(keeps_file_numbers=True), published)
    _keep_the_latest(job, source)
    if earlier_keys:
        _remove_lost_keys(job, source, earlier_keys)
        if job.deleted_keys and len(again) < len(history):
            _require_the_same_keys(job, source, earlier_keys)


def _keep_the_latest(job: Job, source: Source) -> None:
    """Leaves only those rows in the batch whose key no later file has."""
    batch = job.batch()
    require_key_columns(job, batch)
    key = source.unique_key
    later = f"other.{batch.quoted(FILE_NUMBER)} > one.{batch.quoted(FILE_NUMBER)}"
    latest = batch.with_keys_not_in(batch, key, later).only(batch.columns.without([FILE_NUMBER]))
    size = latest.save(candidate_of(source.relation)).size
    if superseded := (job.step.rows or 0) - size:
        job.step.note(f"left out {counted(superseded, 'row')} that a later file has again")
    job.step.rows = size


def _with_moves(history: Sequence[Dropped], files: Sequence[Dropped]) -> list[Dropped]:
    """Gives a file that has only been moved, as into archive/, its new path. Read again, it could undo a correction."""
    turns = {file.shown: turn for turn, file in enumerate(history)}  # when each path was last loaded
    loaded = {history[turn] for turn in turns.values()}
    arrived = defaultdict(list)
    for file in sorted(set(files) - loaded):
        arrived[file.version, file.shown.rpartition("/")[2]].append(file)
    # What a path held before it was overwritten keeps its turn, and is new if it ever comes back.
    moved = [file if turns[file.shown] == turn else file._replace(version="") for turn, file in enumerate(history)]
    for file in sorted(loaded - set(files), key=lambda file: turns[file.shown], reverse=True):
        turn = turns[file.shown]
        *folders, name = file.shown.split("/")
        # Under another day's or partition's folder, the same name and content are rows of that one.
        telling = {folder for folder in folders if re.search("[0-9=]", folder)}
        places = arrived[file.version, name]
        for place in places:
            # Where it takes the place of a file that was loaded after it, it has been sent again.
            if telling <= set(place.shown.split("/")) and turns.get(place.shown, -1) < turn:
                moved[turn] = place
                places.remove(place)
                break
    return moved


def _to_read_again(job: Job, history: Sequence[Dropped], files: Sequence[Dropped]) -> list[Dropped]:
    """Returns the files loaded since the last one that is gone or changed. An older one could undo that one's rows."""
    present = set(files)
    again = list(takewhile(lambda file: file in present, reversed(history)))[::-1]
    job.step.note(f"read {counted(len(again), 'file')} again with the new settings")
    if older := len(history) - len(again):
        job.step.note(f"The rows of {counted(older, 'older file')} stay as they were read.")
    return again


def _keys_as_they_were_read(job: Job, source: Source, files: Sequence[Dropped], published: Shape, load: Load) -> RowSet:
    """Returns the keys that some files have by the last run's settings."""
    key = source.unique_key
    stored = job.stored()
    require_stored_columns(job, stored, key)
    message = job.step.message
    load(files, _last_options(job), published)
    job.step.message = message
    keys = job.batch().as_columns(stored.columns.only(key)).keyed(key)
    return keys.save(job.work_table("read")).rows


def _last_options(job: Job) -> FileOptions:
    stored = json.loads(job.fact("options"))
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
    }
    return FileOptions(**fields)


def _remove_lost_keys(job: Job, source: Source, earlier: RowSet) -> None:
    """Has the merge remove the rows that are now skipped, or that have another key and would be there twice."""
    key = source.unique_key
    lost = _keys_only_in(earlier, job.batch(), key).distinct_keys(key)
    deleted, size = lost.save(job.work_table("deleted"))
    job.deleted_keys = deleted if size else None


def _require_the_same_keys(job: Job, source: Source, earlier: RowSet) -> None:
    """Stops if the settings give rows other keys, since the rows of files that are not read again would keep theirs."""
    if not _keys_only_in(job.batch(), earlier, source.unique_key).is_empty():
        cause = "The new settings read the unique_key otherwise, and some earlier files cannot be read again."
        fix = (
            "Their rows could come to be there twice. Bring those files back and use --full-refresh, or undo the edit."
        )
        raise failure_of(source, cause, fix)


def _keys_only_in(rows: RowSet, others: RowSet, key: Sequence[str]) -> RowSet:
    """Returns the keys of `rows` that `others` lacks, in types that hold both."""
    types = common_columns(rows.only(key), others.only(key))
    return rows.as_columns(types).with_keys_not_in(others.as_columns(types), key)


def _turn(file: Dropped) -> list[object]:
    """Sorts by name as a person would, so that a-2.csv follows a.csv, and day10.csv follows day9.csv."""
    stem = re.sub(r"(?i)\.\w+(\.gz)?$", "", file.shown)
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,30})", stem))]
