"""`dbt build` beside `etl-sql build`, on copies of any dbt projects, the tools taking turns."""

import os
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import median

import jinja2
import yaml
from measuring import header, row, timed
from tools import Dbt, EtlSql

SCENARIOS = ("from nothing", "nothing changed")


def database_of(project):
    """Returns the DuckDB file of the default target. One that a copy would share with the original is refused."""

    def filled(text):
        return jinja2.Template(text).render(env_var=os.environ.get)

    if not (project / "dbt_project.yml").is_file() or not (project / "profiles.yml").is_file():
        raise SystemExit(f"{project} needs a dbt_project.yml and a profiles.yml.")
    name = yaml.safe_load((project / "dbt_project.yml").read_text())["profile"]
    profile = yaml.safe_load((project / "profiles.yml").read_text())[filled(name)]
    output = profile["outputs"][filled(profile.get("target", "default"))]
    path = Path(filled(output.get("path", ":memory:")))
    if output["type"] != "duckdb" or path.is_absolute() or ".." in path.parts or ":" in str(path):
        raise SystemExit(f"The default target of {project} must be a DuckDB file, by a path inside the project.")
    return project / path


def fresh_copy(project, database, scratch):
    """Copies a project without what an earlier build left. Links, such as local packages, lead where they did."""
    folder = scratch / project.name
    built = {project / "target", project / "logs", project / ".git", database, Path(f"{database}.wal")}
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(
        project, folder, symlinks=True, ignore=lambda parent, names: [n for n in names if Path(parent, n) in built]
    )
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        link.unlink()
        link.symlink_to((project / link.relative_to(folder)).resolve())
    place = (folder / database.relative_to(project)).parent
    if not place.resolve().is_relative_to(folder.resolve()):
        raise SystemExit(f"The database of {project} is behind a link, so a build would change the original.")
    place.mkdir(parents=True, exist_ok=True)
    os.sync()
    return folder


def dbt_projects(folders, scratch, repeats, only):
    ours, theirs = EtlSql(), Dbt()
    databases = {folder: database_of(folder.resolve()) for folder in folders}
    multiples = defaultdict(list)
    header("project", *(f"{tool.name}, {scenario}" for scenario in SCENARIOS for tool in (theirs, ours)))
    for project, database in databases.items():
        samples = defaultdict(list)
        for tool in [theirs, ours] * repeats:
            command = [*tool.command(), "--profiles-dir", "."]
            folder = fresh_copy(project.resolve(), database, scratch)
            for scenario in SCENARIOS:
                samples[tool, scenario].append(timed(command, folder)[0])
        cells = []
        for scenario in SCENARIOS:
            their_time, our_time = (median(samples[tool, scenario]) for tool in (theirs, ours))
            multiples[scenario].append(their_time / our_time)
            cells += [f"{their_time:.2f} s", f"**{our_time:.2f} s ({their_time / our_time:.1f}×)**"]
        row(project, *cells)
    row("median", *(cell for scenario in SCENARIOS for cell in ("", f"**{median(multiples[scenario]):.1f}×**")))
