"""Reads the settings of a source or an export that is in a bucket."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from etl_sql.connectors.buckets.address import Address
from etl_sql.core.endpoints import BucketSource
from etl_sql.core.secrets import is_credential
from etl_sql.project.discovery import full_path
from etl_sql.project.settings import Settings
from etl_sql.project.yaml_file import Section

BUCKET_URL = re.compile(r"(s3|gs|az|sftp)://", re.IGNORECASE)
_SERVER = r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?"
_FILE_OPTIONS = ("key_filename", "known_hosts")
_WAYS_TO_LOG_IN = ("anon", "browser", "cache", "cloud", "google_default")  # gcsfs takes these as its `token`.


def read_bucket_source(url: str, section: Section, settings: Settings) -> BucketSource:
    return BucketSource(url, read_storage(url, "from", section, settings))


def read_storage(url: str, url_key: str, section: Section, settings: Settings) -> dict[str, Any]:
    """Checks a bucket's URL, and returns `storage` with its secrets hidden and its files' paths made whole."""
    address = Address.of(url)
    given = section.section("storage")
    storage = dict(given.data)
    # The libraries read these variables themselves, and could quote one in an error.
    environment = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_"))}
    for secret in [*_secrets_in(storage), *_secrets_in(environment)]:
        settings.secrets.add(secret)
    if mistake := _mistake_in(address):
        section.complain(url_key, *mistake)
    for name in _FILE_OPTIONS:
        if path := given.get(name, str):
            storage[name] = str(full_path(settings.root, path, given.place(name)))
    token = storage.get("token")
    if address.scheme == "gs" and isinstance(token, str) and token.endswith(".json") and "{" not in token:
        storage["token"] = str(full_path(settings.root, token, given.place("token")))
    return storage


def _mistake_in(address: Address) -> tuple[str, str] | None:
    """Returns what is wrong with a URL, and how to put it right."""
    if address.scheme == "sftp":
        server = re.fullmatch(_SERVER, address.place)
        if not server or int(server["port"] or 22) > 65535:
            fix = "Write sftp://user@host:port/path. Put a password in `storage`, or percent-encode it."
            return "This URL's host or port cannot be read.", fix
    elif address.login or not re.fullmatch(r"[\w.$-]+", address.place):
        fix = (
            f"Write {address.scheme}://bucket/path, with no wildcard in the bucket. Keys and accounts go in `storage`."
        )
        return "This URL must start with only the name of a bucket.", fix
    if not address.path or address.path.endswith("/"):
        return "This URL names no file.", "Add a file's name, or for a source a glob such as *.csv."
    if {"", ".", ".."} & set(address.path.split("/")):
        return "This URL's path has //, /./ or /../ in it.", "Check that no part of it is missing."
    return None


def _secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif name.lower().endswith("connection_string"):
            yield from _secrets_in(dict(re.findall(r"(\w+)=([^;]*)", str(value))))
        elif value not in (None, *_WAYS_TO_LOG_IN) and is_credential(name, str(value)):
            yield str(value)
