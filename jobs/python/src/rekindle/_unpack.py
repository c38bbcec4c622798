"""Writes what a guest sent to the local disk, and never outside the destination."""

from __future__ import annotations

import os
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO

from ._errors import Error


def unpack(file: IO[bytes], top: str, destination: Path) -> None:
    """Write what a tar has under the folder top into destination.

    A guest chose its names and links. Links are created as they are, and none is ever
    followed. Owners, set-id bits, devices and pipes are dropped.
    """
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if member.name != top:
                    _unpack_member(archive, member, top, destination)
    except tarfile.TarError as error:
        raise Error(f"read the folder: {error}") from error


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, top: str, root: Path) -> None:
    path = _locate(root, top, member.name)
    if member.isdir():
        if path.is_symlink():  # as an earlier copy may have left
            path.unlink()
        path.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)  # it must stay open to what follows
    elif member.issym():
        with replacing(path) as new:
            new.symlink_to(member.linkname)
    elif member.islnk():
        source = _locate(root, top, member.linkname)
        with replacing(path) as new:
            if source.is_symlink():  # which os.link follows on some systems
                new.symlink_to(os.readlink(source))
            else:
                os.link(source, new)
    elif member.isreg() and (content := archive.extractfile(member)):
        with replacing(path) as new:
            with create(new, member.mode) as output:
                shutil.copyfileobj(content, output)
            with suppress(OverflowError, ValueError):  # a time that this system cannot store
                os.utime(new, (member.mtime, member.mtime))


def _locate(root: Path, top: str, name: str) -> Path:
    """Return where a member belongs, having made the folders above it."""
    relative = PurePath(name.removeprefix(f"{top}/") if top else name)
    if relative.anchor or ".." in relative.parts or any(PurePath(part).drive for part in relative.parts):
        raise Error(f"refuse {name!r}: it lies outside the destination")
    folder = root
    for part in relative.parts[:-1]:
        folder /= part
        if folder.is_symlink():
            raise Error(f"refuse {name!r}: it lies behind the link {folder}")
        folder.mkdir(exist_ok=True)
    if not relative.parts:
        raise Error(f"refuse {name!r}: it would replace the destination")
    return folder / relative.name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a free name beside path, and rename it to path if the block succeeds.

    So a failure leaves nothing, and a link at path is replaced and not followed.
    """
    new = path.with_name(f".rekindle-{secrets.token_hex(8)}")
    try:
        yield new
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


def create(path: Path, mode: int) -> IO[bytes]:
    """Open a new file that has the permission bits of mode, less the umask."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o777))
