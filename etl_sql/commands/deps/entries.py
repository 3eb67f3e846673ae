"""Reads what packages.yml asks for, and what dbt_project.yml says of a project or a package."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from etl_sql.commands.deps.versions import Bound, parse_bound
from etl_sql.core.errors import EtlError, Place, Problems
from etl_sql.core.secrets import Secrets, is_credential
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.templates import Templates
from etl_sql.project.yaml_file import Section
from etl_sql.project.yaml_limits import require_within_limits

DBT_PROJECT = "dbt_project.yml"
_LISTS = ("packages.yml", "dependencies.yml")
# Each kind of package, and the settings that it takes.
KEYS = {
    "package": ("package", "name", "version", "install_prerelease", "install-prerelease"),
    "git": ("git", "name", "revision", "subdirectory", "warn-unpinned"),
    "tarball": ("tarball", "name"),
    "local": ("local", "name"),
}
_HUB_NAME = r"[\w-][\w.-]*/[\w-][\w.-]*"
# Anything else could be taken by git for an option, or for several revisions.
_REVISION = r"[^-+\s:*^\\\x00-\x1f][^\s:*^\\\x00-\x1f]*"
_LOGIN = r"(?i)(?<=://)[^/?#]*@"


class Entry(NamedTuple):
    """One package that is asked for, with its templates filled in."""

    kind: str  # the key that names it: package (on the hub), git, tarball or local
    address: str
    bounds: tuple[Bound, ...]
    wants_prerelease: bool
    revision: str | None
    subdirectory: str | None
    filled: Section
    written: Section  # before the templates were filled in

    @property
    def place(self) -> Place:
        return self.written.place(self.kind)

    @property
    def shown(self) -> str:
        """Its address without credentials."""
        return without_login(self.address)


def entries_in(folder: Path, prefix: str, templates: Templates, secrets: Secrets) -> list[Entry] | None:
    """Returns what a project or a package asks for, or None if it has no list. `prefix` is its folder in messages."""
    problems = Problems()
    files = [yaml_file.parse(_read(folder, name, prefix), problems) for name in _LISTS if (folder / name).is_file()]
    for file in files:
        file.allow(["packages", "projects"], ["version"])
        if file.data.get("projects"):
            fix = "Ask for that project under `packages:`, with `git:` or `local:`."
            file.complain("projects", "`projects` is not supported: it needs dbt's hosted service.", fix)
    lists = [file for file in files if "packages" in file]
    if len(lists) > 1:
        lists[1].complain("packages", "packages.yml has `packages` too.", "Keep the list in one of the two files.")
    entries = [entry for file in lists for entry in read_entries(file, templates, secrets)]
    problems.raise_any()
    return entries if files else None


def read_entries(file: Section, templates: Templates | None, secrets: Secrets) -> list[Entry]:
    """Reads the list under `packages`. Its mistakes go to the file's problems."""
    entries = []
    for written in file.sections("packages"):
        for kind in ("git", "tarball"):
            hide_login(str(written.data.get(kind)), secrets)
        with file.problems.gathering():
            entry = _entry(written, templates.section(written, private=True) if templates else written)
            hide_login(entry.address, secrets)
            entries.append(entry)
    return entries


def read_project_file(folder: Path, name: str, prefix: str = "") -> Mapping[str, Any]:
    """Returns the settings of a project file. Little of it matters here, so it is read as leniently as dbt does."""
    file = _read(folder, name, prefix)
    try:
        require_within_limits(file.text)
        data = yaml.load(file.text, yaml.CSafeLoader)
    except (yaml.YAMLError, ValueError):
        data = yaml_file.parse(file, Problems()).data  # It reads more, or says what is wrong and where.
    return data if isinstance(data, dict) else {}


def hide_login(url: str, secrets: Secrets) -> None:
    """Keeps a URL's credentials out of messages. Git hosts take a token as the user's name too."""
    secrets.add_url(url)
    login = re.search(_LOGIN, url)
    if login and "{{" not in login[0] and url.lower().startswith("http") and ":" not in login[0]:
        secrets.add(login[0].removesuffix("@"))


def without_login(url: str) -> str:
    """Returns a URL without the credentials that are typed in it. A template that gives them stays."""
    login = re.search(_LOGIN, url)
    if login and "{{" not in login[0] and (url.lower().startswith("http") or ":" in login[0]):
        url = url.replace(login[0], "", 1)
    start, _, query = url.partition("?")
    if "://" not in start or not query:
        return url
    kept = [pair for pair in query.split("&") if "{{" in pair or not is_credential(*pair.partition("=")[::2])]
    return f"{start}?{'&'.join(kept)}" if kept else start


def _read(folder: Path, name: str, prefix: str) -> TextFile:
    try:
        return TextFile(prefix + name, TextFile.read(folder, name).text)
    except EtlError as error:
        raise EtlError(error.cause, Place(prefix + name), error.fix) from None


def _entry(written: Section, filled: Section) -> Entry:
    if "private" in filled:
        fix = "Use `git:` with the repository's URL, and env_var() for a token."
        raise EtlError("`private` packages are not supported.", written.place("private"), fix)
    kinds = [kind for kind in KEYS if kind in filled]
    if len(kinds) != 1:
        cause = f"This package has {', '.join(f'`{key}`' for key in written) or 'no settings'}."
        raise EtlError(cause, written.place(), "It needs exactly one of `package`, `git`, `tarball` and `local`.")
    (kind,) = kinds
    filled.allow(KEYS[kind])
    entry = Entry(
        kind=kind,
        address=filled.get(kind, str) or "",
        bounds=_bounds(filled) if kind == "package" else (),
        wants_prerelease=bool(filled.get("install_prerelease", bool) or filled.get("install-prerelease", bool)),
        revision=filled.get("revision", str) or None,
        subdirectory=filled.get("subdirectory", str) or None,
        filled=filled,
        written=written,
    )
    _require_sound(entry)
    return entry


def _bounds(section: Section) -> tuple[Bound, ...]:
    fix = 'Write `version: 1.2.0`, or a range: `version: [">=1.2.0", "<2.0.0"]`.'
    bounds = []
    for text in section.texts("version"):
        if not (bound := parse_bound(text)):
            raise EtlError(f"'{text}' is not a version.", section.place("version"), fix)
        bounds.append(bound)
    if not bounds:
        raise EtlError("'version' is missing.", section.place(), fix)
    return tuple(bounds)


def _require_sound(entry: Entry) -> None:
    if entry.kind == "package" and not re.fullmatch(_HUB_NAME, entry.address, re.ASCII):
        raise EtlError("This is not the name of a package on the hub.", entry.place, "Write it as OWNER/NAME.")
    if not entry.address or (entry.kind == "git" and entry.address.startswith("-")):
        raise EtlError("This is not the address of a package.", entry.place, "Give a URL or a path.")
    if entry.revision and not re.fullmatch(_REVISION, entry.revision):
        raise EtlError("This is not a branch, a tag or a commit.", entry.written.place("revision"))
    if entry.subdirectory:
        path = PurePosixPath(entry.subdirectory.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise EtlError(
                "'subdirectory' must be a folder inside the repository.", entry.written.place("subdirectory")
            )
