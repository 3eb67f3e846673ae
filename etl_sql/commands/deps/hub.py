"""Asks dbt's package hub which versions a package has, and what each of them needs."""

import os
from pathlib import Path
from typing import Any

import msgspec

from etl_sql.commands.deps.downloads import NotThere, download
from etl_sql.commands.deps.entries import KEYS, Entry, hide_login, read_entries, without_login
from etl_sql.commands.deps.versions import Version, parse_bound
from etl_sql.core.errors import FAILED, EtlError, Place, Problems
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import TextFile
from etl_sql.project.yaml_file import Section

DBT_VERSION = Version((1, 11, 0), True, ())  # the dbt that a package has to work with
_USUAL_ADDRESS = "https://hub.getdbt.com"
_MOST_BYTES = 50 * 2**20


class _Downloads(msgspec.Struct):
    tarball: str


class Release(msgspec.Struct):
    downloads: _Downloads
    packages: list[dict[str, Any]] | None = None
    require_dbt_version: list[str] | str | None = None

    @property
    def suits_dbt(self) -> bool:
        required = self.require_dbt_version or []
        texts = required.split(",") if isinstance(required, str) else required
        return all(bound.admits(DBT_VERSION) for bound in map(parse_bound, texts) if bound)


class Listing(msgspec.Struct):
    versions: dict[str, Release] = {}
    redirectnamespace: str | None = None
    redirectname: str | None = None


class Hub:
    def __init__(self, work: Path, secrets: Secrets) -> None:
        self._address = (os.environ.get("DBT_PACKAGE_HUB_URL") or _USUAL_ADDRESS).rstrip("/")
        self._work = work
        self._secrets = secrets
        self._listings: dict[str, Listing] = {}
        hide_login(self._address, secrets)

    def listing(self, name: str, place: Place) -> Listing:
        if name not in self._listings:
            path = self._work / "listing.json"
            hub = without_login(self._address)
            try:
                download(f"{self._address}/api/v1/{name}.json", path, _MOST_BYTES, place)
                self._listings[name] = msgspec.json.decode(path.read_bytes(), type=Listing)
            except NotThere:
                raise EtlError(f"The hub at {hub} has no package {name}.", place, "Check its spelling.") from None
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                cause = f"What the hub at {hub} says of {name} cannot be read: {error}."
                raise EtlError(cause, place, "Check DBT_PACKAGE_HUB_URL, if it is set.", FAILED) from None
        return self._listings[name]

    def present_name(self, name: str, place: Place) -> str:
        """Returns what a package is called now, after any renamings."""
        seen = set()
        while name not in seen:
            seen.add(name)
            listing = self.listing(name, place)
            owner, _, own_name = name.partition("/")
            name = f"{listing.redirectnamespace or owner}/{listing.redirectname or own_name}"
        return name

    def needs(self, release: Release, label: str) -> list[Entry]:
        """Returns the packages that a release asks for. The hub may note more of each than packages.yml can."""
        known = {"private", *(key for keys in KEYS.values() for key in keys)}
        items = [
            {key: item[key] for key in item if key in known and item[key] is not None}
            for item in release.packages or []
        ]
        problems = Problems()
        entries = read_entries(Section({"packages": items}, TextFile(label, ""), None, problems), None, self._secrets)
        problems.raise_any()
        return entries
