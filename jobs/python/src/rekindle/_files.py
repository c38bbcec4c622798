"""Reading files, which is the same for a task and a sandbox."""

from __future__ import annotations

import asyncio
import os
import posixpath
import tempfile
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import quote

import httpx

from ._address import route
from ._http import Server
from ._pack import CHUNK
from ._records import Entry, decode
from ._unpack import create, replacing, unpack

StrPath: TypeAlias = str | os.PathLike[str]


class FileReader:
    """A task or a sandbox, whose files are named by their absolute paths."""

    def __init__(self, server: Server, collection: str, id: str) -> None:
        self.id = id
        self._server = server
        self._route = route(collection, id)

    async def read_bytes(self, path: StrPath) -> bytes:
        """Return a file's content. For a large one, use download."""

        async def attempt() -> bytes:
            async with self._server.open("GET", self._file_route(path)) as response:
                if _is_listing(response):
                    raise IsADirectoryError(f"{path} is a folder; use list_files or download")
                return await response.aread()

        return await self._server.persist(attempt)

    async def read_text(self, path: StrPath, encoding: str = "utf-8") -> str:
        """Return a file's text."""
        return (await self.read_bytes(path)).decode(encoding)

    async def list_files(self, path: StrPath) -> list[Entry]:
        """List a folder."""
        listing = await self._server.call("GET", self._file_route(path), format="list")
        return [decode(Entry, entry) for entry in listing["entries"] or ()]

    async def download(self, path: StrPath, destination: StrPath) -> None:
        """Copy a file to the local file destination, or a folder's content into that local folder.

        Nothing is written outside destination, whatever names and links the folder holds.
        """
        await self._server.persist(lambda: self._download(path, Path(destination)))

    async def _download(self, path: StrPath, destination: Path) -> None:
        async with self._server.open("GET", self._file_route(path)) as response:
            if not _is_listing(response):
                await _save_file(response, destination)
                return
        async with self._server.open("GET", self._file_route(path), params={"format": "tar"}) as response:
            await asyncio.to_thread(destination.mkdir, parents=True, exist_ok=True)
            # Not in the temporary folder, which may be held in memory.
            with tempfile.TemporaryFile(dir=destination) as spool:
                await _copy(response, spool)
                spool.seek(0)
                await asyncio.to_thread(unpack, spool, posixpath.basename(_clean(path)), destination)

    def _file_route(self, path: StrPath) -> str:
        return f"{self._route}/files{quote(_clean(path), errors='surrogateescape')}"


def _clean(path: StrPath) -> str:
    """Resolve dots here, where they cannot climb into another route."""
    text = os.fspath(path)
    if not text.startswith("/"):
        raise ValueError(f"{text!r} is not an absolute path, such as /workspace/{text}")
    return posixpath.normpath("/" + text.lstrip("/"))


def _is_listing(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type", "").startswith("application/json"))


async def _save_file(response: httpx.Response, destination: Path) -> None:
    if await asyncio.to_thread(destination.is_dir):
        raise IsADirectoryError(f"{destination} is a folder; name the file to write")
    destination.parent.mkdir(parents=True, exist_ok=True)
    mode = int(response.headers.get("Rekindle-File-Mode", "644"), 8)
    with replacing(destination) as new, create(new, mode) as file:
        await _copy(response, file)


async def _copy(response: httpx.Response, file: IO[bytes]) -> None:
    async for chunk in response.aiter_bytes(CHUNK):
        await asyncio.to_thread(file.write, chunk)
