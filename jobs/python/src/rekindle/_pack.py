"""Streams local files and folders, as tars that depend on names, modes and contents alone."""

from __future__ import annotations

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TypeAlias

from ._errors import Error

# A header, and for a regular file its content, which is open until the next member is asked for.
Member: TypeAlias = tuple[tarfile.TarInfo, IO[bytes] | None]

CHUNK = 256 << 10

# The year 2000. It is not 1970, which zip cannot store.
_TIME = 946684800


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk


def folder_blob(folder: Path) -> Iterator[bytes]:
    """Yield a tar whose first header tells it from a file that happens to be a tar."""
    yield tarfile.TarInfo.create_pax_global_header({"REKINDLE.folder": "1"})
    yield from pack(folder_members(folder))


def folder_members(folder: Path, prefix: str = "", *, dated: bool = False) -> Iterator[Member]:
    """Yield what folder holds, in name order. Links stay links. With dated, all keep their times."""
    for path in sorted(folder.iterdir()):
        info = path.lstat()
        header = _header(prefix + path.name, stat.S_IMODE(info.st_mode) & 0o777)
        if dated:
            header.mtime = int(info.st_mtime)
        if stat.S_ISREG(info.st_mode):
            header.size = info.st_size
            with path.open("rb") as file:
                yield header, file
        elif stat.S_ISDIR(info.st_mode):
            header.type = tarfile.DIRTYPE
            yield header, None
            yield from folder_members(path, f"{header.name}/", dated=dated)
        elif stat.S_ISLNK(info.st_mode):
            header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, os.readlink(path)
            yield header, None
        else:
            raise Error(f"{path} is a socket, pipe or device; only files, folders and links can be uploaded")


def archive_members(file: IO[bytes]) -> Iterator[Member]:
    """Yield what a tar holds, compressed or not, without its times and owners."""
    with tarfile.open(fileobj=file, mode="r|*") as archive:
        for found in archive:
            header = _header(found.name, found.mode)
            header.type, header.linkname, header.size = found.type, found.linkname, found.size
            yield header, archive.extractfile(found) if found.isreg() else None


def pack(members: Iterable[Member]) -> Iterator[bytes]:
    """Yield a tar. TarFile can only write one to a file, and all of a member at once."""
    for header, content in members:
        yield header.tobuf(tarfile.PAX_FORMAT)
        if content is None:
            continue
        left = header.size
        while chunk := content.read(min(left, CHUNK)):
            left -= len(chunk)
            yield chunk
        if left or content.read(1):
            raise Error(f"{header.name} changed in size while it was read")
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, mode: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.mode, header.mtime = mode, _TIME
    return header
