"""The producers of the entries under `sources:` in project.yml."""

from collections.abc import Mapping

from etl_sql.builder import origins
from etl_sql.builder.addresses import without_login
from etl_sql.builder.decisions import FETCHED, Contents
from etl_sql.builder.files import Files
from etl_sql.builder.origins import Origins
from etl_sql.builder.producers import FileProducer, Producer
from etl_sql.core.database_source import DatabaseSource
from etl_sql.core.endpoints import BucketSource, FileSource
from etl_sql.core.errors import EtlError
from etl_sql.core.hashing import digest
from etl_sql.core.http_source import HttpSource
from etl_sql.core.nodes import Source
from etl_sql.core.secrets import without_password

ASKED, QUERY = "the source", "the query"  # parts of a remote source's recipe


class InPlaceProducer(FileProducer):
    """A source whose files a cluster lists and reads itself."""

    def __init__(self, source: Source, location: str, files: Files) -> None:
        super().__init__(source, files.pattern(location), files)
        self.location = location

    @property
    def has_to_be_asked(self) -> bool:
        return True

    @property
    def is_seen_here(self) -> bool:
        """Whether its files are on this machine too, so that their contents are known."""
        return bool(self.files.listing(self.pattern).stamps)

    def recipe(self) -> dict[str, str]:
        asked = {ASKED: digest(without_password(self.location))}
        return asked | super().recipe() if self.is_seen_here else asked

    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        return super().origins(recipe, contents) if self.is_seen_here else origins.outside("")


class RemoteProducer(Producer):
    """What APIs and databases share. By itself, it stands for a source whose settings cannot be filled in."""

    is_remote = True

    def __init__(self, source: Source) -> None:
        self.source = source

    def recipe(self) -> dict[str, str]:
        return {ASKED: ""}

    def origins(self, recipe: Mapping[str, str], contents: Mapping[str, Contents]) -> Origins:
        return origins.single(self.source.data_name, recipe[FETCHED])

    def _increments(self) -> object:
        cursor = self.source.cursor
        return cursor and (cursor.column, cursor.param, cursor.deletes)


class HttpProducer(RemoteProducer):
    def __init__(self, source: Source, endpoint: HttpSource) -> None:
        super().__init__(source)
        self.endpoint = endpoint

    def recipe(self) -> dict[str, str]:
        recipe = {ASKED: digest(self.endpoint.asked, self._increments())}
        if self.source.for_each:
            recipe[QUERY] = self.source.for_each.digest
        return recipe


class BucketProducer(RemoteProducer):
    def __init__(self, source: Source, endpoint: BucketSource) -> None:
        super().__init__(source)
        self.endpoint = endpoint

    def recipe(self) -> dict[str, str]:
        return {ASKED: digest(without_password(self.endpoint.url))}


class DatabaseProducer(RemoteProducer):
    def __init__(self, source: Source, endpoint: DatabaseSource, files: Files) -> None:
        super().__init__(source)
        self.endpoint = endpoint
        self.files = files

    def recipe(self) -> dict[str, str]:
        endpoint = self.endpoint
        address = self.files.relative(without_login(endpoint.url).removeprefix("sqlite:///"))
        return {ASKED: digest(address, endpoint.asked, self._increments()), QUERY: digest(endpoint.query)}


def producer_of_source(node: Source, files: Files) -> Producer:
    try:
        endpoint = node.endpoint()
    except EtlError:  # The source is not in use, or else the plan reports this.
        return RemoteProducer(node)
    if isinstance(endpoint, FileSource) and node.in_place:
        return InPlaceProducer(node, endpoint.pattern, files)
    if isinstance(endpoint, FileSource):
        return FileProducer(node, files.pattern(endpoint.pattern), files)
    if isinstance(endpoint, BucketSource):
        return BucketProducer(node, endpoint)
    if isinstance(endpoint, HttpSource):
        return HttpProducer(node, endpoint)
    return DatabaseProducer(node, endpoint, files)
