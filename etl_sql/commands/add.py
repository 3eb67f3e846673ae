"""`add`: a data file into seeds/, and a trial load of it."""

import filecmp
import shutil
from pathlib import Path

from etl_sql.builder.results import Step
from etl_sql.commands.results import Added
from etl_sql.connectors.files import formats
from etl_sql.connectors.files.base import DataFile
from etl_sql.connectors.files.load import load_files
from etl_sql.core.columns import fold
from etl_sql.core.errors import FAILED, EtlError
from etl_sql.core.nodes import Seed
from etl_sql.engines.duckdb.engine import scratch
from etl_sql.project.discovery import files_under, name_of, with_suffix
from etl_sql.project.loader import Project


def copy_into_seeds(file: Path, root: Path) -> str:
    """The seed's path from the root. Adding the same file again changes nothing."""
    if not file.is_file():
        raise EtlError(f"There is no file {file}.")
    if not formats.format_of(file.name):
        raise EtlError(
            f"{file.name} is not a type of file that can be loaded.",
            fix=f"The types are: {', '.join(formats.EXTENSIONS)}.",
        )
    seeds = [path for path in files_under(root, "seeds") if not formats.is_note(path)]
    for other in seeds + with_suffix(files_under(root, "models"), ".sql"):
        if fold(name_of(other)) == fold(name_of(file.name)):
            if other in seeds and filecmp.cmp(file, root / other, shallow=False):
                return other
            raise EtlError(
                f"The project has {other} already, and it is not replaced.",
                fix="Rename the new file, or remove the old one.",
            )
    name = file.name.lstrip(".~$#")  # or it would be taken for an editor's leftover
    aside = root / "seeds" / f".{name}.part"
    try:
        aside.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, aside)
        aside.rename(aside.with_name(name))
    except OSError as error:
        aside.unlink(missing_ok=True)
        raise EtlError(f"Cannot copy {file}: {error.strerror}.", exit_code=FAILED) from None
    return f"seeds/{name}"


def preview(project: Project, path: str) -> Added:
    seed = project.graph.nodes.get(fold(name_of(path)))
    if not isinstance(seed, Seed):
        raise EtlError(f"Added {path}, but it is switched off with `enabled: false`.")
    step = Step(seed.kind, seed.name, "skipped", "only tried; `etl-sql seed` loads it")
    with scratch() as engine:
        try:
            loaded = load_files(
                engine.execute, [DataFile(seed.path, path)], seed.options, ("seeds", seed.name), "trial", "bad"
            )
        except EtlError as error:
            step.status, step.message = "failed", str(error)
            return Added(ok=False, steps=[step], file=path)
        step.rows, step.rejected, step.message = loaded.rows, loaded.bad_rows, "\n".join(loaded.notes) or None
        return Added(steps=[step], file=path, columns=dict(engine.columns("FROM trial")))
