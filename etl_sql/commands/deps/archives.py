"""Unpacks a package's tar archive, and keeps it to its own folder."""

import lzma
import os
import shutil
import stat
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from etl_sql.commands.deps.downloads import download
from etl_sql.commands.deps.entries import DBT_PROJECT, without_login
from etl_sql.core.errors import FAILED, EtlError, Place

MOST_BYTES = 500 * 2**20  # unpacked
MOST_FILES = 100_000


class _Refused(Exception):
    """Says what is wrong with an archive."""


def fetch_archive(url: str, work: Path, place: Place) -> Path:
    """Downloads and unpacks an archive in an empty folder, and returns the folder of the package in it."""
    archive = work / "archive"
    folder = work / "unpacked"
    download(url, archive, MOST_BYTES, place)
    folder.mkdir()
    try:
        with tarfile.open(archive) as opened:
            _unpack(opened, folder)
    except _Refused as refusal:
        raise EtlError(f"The archive {without_login(url)} {refusal}.", place, exit_code=FAILED) from None
    except (tarfile.TarError, EOFError, FileNotFoundError, ValueError, lzma.LZMAError, zlib.error):
        raise EtlError(f"{without_login(url)} is not a sound tar archive.", place, exit_code=FAILED) from None
    archive.unlink()
    tops = [top for top in folder.iterdir() if not top.is_symlink() and (top / DBT_PROJECT).is_file()]
    if len(tops) == 1 and not (folder / DBT_PROJECT).is_file():
        folder = tops[0]
    drop_outward_links(folder)
    return folder


def drop_outward_links(folder: Path) -> None:
    """Removes the links that lead out of a downloaded package, through which it could read the user's files."""
    inside = os.path.realpath(folder)
    links = [path for path in folder.rglob("*") if path.is_symlink()]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(inside)]:
        link.unlink()


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    links = []
    total = 0
    for count, member in enumerate(archive, 1):
        path = _inside(folder, member.name)
        total += _inside(folder, member.linkname).stat().st_size if member.islnk() else member.size
        if total > MOST_BYTES:
            raise _Refused(f"is larger than the limit of {MOST_BYTES / 2**20:g} MB")
        if count > MOST_FILES:
            raise _Refused(f"has more than the limit of {MOST_FILES:,} files")
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links.append((path, member.linkname))
        elif member.isdir():
            path.mkdir(exist_ok=True)
        elif member.islnk():
            shutil.copy(_inside(folder, member.linkname), path)
        elif member.isfile():
            _write(archive, member, path)
    # Links are made last, and only where nothing is yet, so that nothing is written through one.
    for path, target in links:
        if os.path.lexists(path):
            raise _Refused(f"has a link in the place of other files: {path.relative_to(folder)}")
        path.symlink_to(target)


def _inside(folder: Path, name: str) -> Path:
    relative = PurePosixPath(name.replace("\\", "/"))
    if ".." in relative.parts or not (folder / relative).is_relative_to(folder) or relative.is_absolute():
        raise _Refused(f"has a file outside its own folder: {name}")
    return folder / relative


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = archive.extractfile(member)
    assert content
    with content, path.open("wb") as out:
        shutil.copyfileobj(content, out)
    if member.mode & stat.S_IXUSR:
        path.chmod(path.stat().st_mode | stat.S_IXUSR)
