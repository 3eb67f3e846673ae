"""Chooses one version of each package that a project needs, directly or through others, and fetches it."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from etl_sql.commands.deps.archives import fetch_archive
from etl_sql.commands.deps.entries import DBT_PROJECT, Entry, entries_in, read_project_file
from etl_sql.commands.deps.git import fetch_repository
from etl_sql.commands.deps.hub import Hub, Listing
from etl_sql.commands.deps.packages import Package, Pins, identity, local_folder
from etl_sql.commands.deps.versions import Version, parse_version
from etl_sql.core.errors import EtlError, Place
from etl_sql.core.secrets import Secrets
from etl_sql.project.templates import Templates

_Identity = tuple[str, ...]
_MOST_ROUNDS = 50
_VERSIONS_SHOWN = 8


class _Conflict(EtlError):
    """No version suits all that ask for a package."""


class Resolver:
    def __init__(self, root: Path, work: Path, pins: Pins, templates: Templates, secrets: Secrets) -> None:
        self._root = root
        self._work = work
        self._pins = pins
        self._templates = templates
        self._secrets = secrets
        self._hub = Hub(work, secrets)
        self._fetched: dict[tuple[_Identity, str | None], Package] = {}

    def resolve(self, entries: Sequence[Entry], notice: Callable[[str], None]) -> list[Package]:
        """Returns every package to install. A chosen version asks for more, so it chooses until nothing changes."""
        chosen: dict[_Identity, Package] = {}
        for _ in range(_MOST_ROUNDS):
            following = {}
            conflicts = []
            requests = self._requests(entries, chosen)
            for key, asking in requests.items():
                try:
                    following[key] = self._choose(asking)
                except _Conflict as conflict:  # It may come from a version that is about to be given up.
                    conflicts.append(conflict)
            if _folders(following) == _folders(chosen):
                if conflicts:
                    raise conflicts[0]
                self._advise([entry for asking in requests.values() for entry in asking], notice)
                return list(following.values())
            chosen = following
        fix = "Ask for one version of each in packages.yml."
        raise EtlError("The packages' versions cannot be settled: each choice rules out another.", fix=fix)

    def _requests(self, entries: Sequence[Entry], chosen: Mapping[_Identity, Package]) -> dict[_Identity, list[Entry]]:
        """Returns the entries that ask for each package: the project's, and those of the versions chosen so far."""
        requests: dict[_Identity, list[Entry]] = {}
        waiting = list(entries)
        while waiting:
            entry = waiting.pop(0)
            key = identity(entry, self._root)
            if entry.kind == "package":
                key = (entry.kind, self._hub.present_name(entry.address, entry.place))
            if key not in requests and key in chosen:
                waiting += chosen[key].needs
            requests.setdefault(key, []).append(entry)
        return requests

    def _choose(self, asking: Sequence[Entry]) -> Package:
        entry = asking[0]
        version = None
        if entry.kind == "package":
            entry = self._with_one_name(asking)
            version = self._choose_version(entry, asking)
        elif entry.kind == "git":
            version = self._choose_revision(asking)
        key = (identity(entry, self._root), version)
        if key not in self._fetched:
            self._fetched[key] = self._fetch(entry, version)
        return self._fetched[key]._replace(entry=entry)

    def _with_one_name(self, asking: Sequence[Entry]) -> Entry:
        """Returns the first entry, with the new name of a renamed package unless the old one serves all."""
        entry = asking[0]
        listing = self._hub.listing(entry.address, entry.place)
        if all(other.address == entry.address for other in asking) and _suitable(listing, asking):
            return entry
        return entry._replace(address=self._hub.present_name(entry.address, entry.place))

    def _choose_version(self, entry: Entry, asking: Sequence[Entry]) -> str:
        listing = self._hub.listing(entry.address, entry.place)
        suitable = _suitable(listing, asking)
        pin = self._pins.get(identity(entry, self._root))
        if pin in suitable:
            return pin
        if usable := [version for version in suitable if listing.versions[version].suits_dbt]:
            return usable[-1]
        lines = [f"{other.place} asks for {', '.join(other.filled.texts('version'))}" for other in asking]
        if suitable:
            lines.append(f"These would do, but are not for dbt 1.11: {', '.join(suitable[-_VERSIONS_SHOWN:])}.")
        else:
            lines.append(f"The hub's latest are: {', '.join(list(_in_order(listing))[-_VERSIONS_SHOWN:]) or 'none'}.")
        raise _Conflict(f"No version of {entry.address} suits what is asked for.", fix="\n".join(lines))

    def _choose_revision(self, asking: Sequence[Entry]) -> str:
        revisions = {entry.revision for entry in asking if entry.revision}
        if len(revisions) > 1:
            lines = [f"{entry.place} asks for {entry.revision}" for entry in asking if entry.revision]
            raise _Conflict(f"{asking[0].shown} is asked for at several revisions.", fix="\n".join(lines))
        return self._pins.get(identity(asking[0], self._root)) or min(revisions, default="HEAD")

    def _fetch(self, entry: Entry, version: str | None) -> Package:
        work = Path(tempfile.mkdtemp(dir=self._work))
        needs = None
        if entry.kind == "package":
            assert version
            release = self._hub.listing(entry.address, entry.place).versions[version]
            folder = fetch_archive(release.downloads.tarball, work, entry.place)
            needs = self._hub.needs(release, f"{entry.address} {version}")
        elif entry.kind == "git":
            assert version
            folder, version = fetch_repository(entry, version, self._root, work)
        elif entry.kind == "tarball":
            folder = fetch_archive(entry.address, work, entry.place)
        else:
            folder = local_folder(entry, self._root)
        prefix = "/".join(part.rstrip("/") for part in (entry.shown, entry.subdirectory) if part) + "/"
        name = self._name_in(folder, entry, prefix)
        if needs is None:
            needs = entries_in(folder, prefix, self._templates, self._secrets) or []
        return Package(entry, version, needs, folder, name)

    def _name_in(self, folder: Path, entry: Entry, prefix: str) -> str:
        if not (folder / DBT_PROJECT).is_file():
            fixes = {"local": "The path counts from the project's folder.", "git": "Name its folder in `subdirectory`."}
            cause = f"This is not a package: there is no {prefix}{DBT_PROJECT}."
            raise EtlError(cause, entry.place, fixes.get(entry.kind, ""))
        place = Place(prefix + DBT_PROJECT)
        name = self._templates.setting(read_project_file(folder, DBT_PROJECT, prefix).get("name"), place, private=True)
        if not isinstance(name, str) or not re.fullmatch(r"[^\W\d]\w*", name):
            raise EtlError("A package needs a `name` of letters, digits and underscores.", place)
        return name

    def _advise(self, entries: Sequence[Entry], notice: Callable[[str], None]) -> None:
        for entry in entries:
            if entry.kind == "package":
                name = self._hub.present_name(entry.address, entry.place)
                if name != entry.address:
                    notice(f"{entry.place}: {entry.address} is now called {name}, and gets new versions only there.")
            is_unpinned = entry.kind == "git" and entry.revision in (None, "HEAD", "main", "master")
            if is_unpinned and entry.filled.get("warn-unpinned", bool) is not False:
                notice(f"{entry.place}: {entry.shown} follows a branch. Set `revision` to a tag or a commit.")


def _folders(chosen: Mapping[_Identity, Package]) -> dict[_Identity, Path]:
    """Returns what tells two choices apart. Each version is fetched once, into a folder of its own."""
    return {key: package.folder for key, package in chosen.items()}


def _in_order(listing: Listing) -> dict[str, Version]:
    versions = {text: version for text in listing.versions if (version := parse_version(text))}
    return dict(sorted(versions.items(), key=lambda item: item[1]))


def _suitable(listing: Listing, asking: Sequence[Entry]) -> list[str]:
    """Returns the versions that every entry accepts, oldest first. A range that names a prerelease takes those too."""
    bounds = [bound for entry in asking for bound in entry.bounds]
    takes_prereleases = any(entry.wants_prerelease for entry in asking)
    takes_prereleases |= any(not bound.version.is_release for bound in bounds)
    return [
        text
        for text, version in _in_order(listing).items()
        if (version.is_release or takes_prereleases) and all(bound.admits(version) for bound in bounds)
    ]
