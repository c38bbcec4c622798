"""Replaces what only this machine can read with blobs."""

from __future__ import annotations

import asyncio
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import Error
from ._http import Server
from ._images import docker_blob, image_blob, readable_by, split_tag
from ._pack import file_chunks, folder_blob
from ._patience import Repeat
from ._specs import File, id_of


class Uploader:
    """Uploads for one task, sandbox or named image. With always, also an image that runners could read."""

    def __init__(self, server: Server, spec: Mapping[str, Any], *, always: bool = False) -> None:
        self._server = server
        self._shares_disk = server.is_loopback and not always
        self._owner = {"owner": spec["owner"]} if spec.get("owner") else {}  # blobs are private
        self._queue = spec.get("queue") or "default"

    async def resolve(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of spec that refers to nothing the runners cannot read."""
        spec = dict(spec)
        if "files" in spec:
            spec["files"] = {name: await self._file(file) for name, file in spec["files"].items()}
        if "image" in spec:
            spec["image"] = await self._image(spec["image"])
        return spec

    async def _file(self, file: File) -> File:
        if isinstance(file, Mapping) and file.keys() == {"from"}:
            file = Path(str(file["from"]))
        if isinstance(file, Mapping) and "task" in file:
            return {**file, "task": id_of(file["task"])}
        if isinstance(file, bytes):
            return {"blob": await self._put(lambda: [file])}
        if not isinstance(file, os.PathLike):
            return file
        path = Path(file)
        mode = (await asyncio.to_thread(path.stat)).st_mode
        if stat.S_ISDIR(mode):
            return {"blob": await self._put(lambda: folder_blob(path))}
        return {"blob": await self._put(lambda: file_chunks(path), repeat=rereading(mode))}

    async def _image(self, reference: str) -> str:
        scheme, _, rest = reference.partition(":")
        if not rest or scheme not in ("oci", "docker-archive", "docker-daemon"):
            return reference
        if scheme == "docker-daemon":
            return f"blob:{await self._put(lambda: docker_blob(rest))}"
        path, tag = split_tag(rest)
        # A path that is not on this machine can only mean the runners' own.
        if (self._shares_disk or not path.exists()) and await self._runners_read(path):
            return f"{scheme}:{path}:{tag}" if tag else f"{scheme}:{path}"
        path.stat()  # raises FileNotFoundError before a request is begun
        return f"blob:{await self._put(lambda: image_blob(path, tag))}"

    async def _runners_read(self, path: Path) -> bool:
        runners = (await self._server.call("GET", "/v1/runners"))["runners"] or ()
        verdicts = [readable_by(runner, path) for runner in runners if self._queue in runner["queues"]]
        return bool(verdicts) and all(verdicts)

    async def _put(self, read: Callable[[], Iterable[bytes]], *, repeat: Repeat = Repeat.ALWAYS) -> str:
        """Stream a blob to the server, and check that it arrived intact."""

        async def attempt() -> str:
            checksum = hashlib.sha256()

            def hashed() -> Iterator[bytes]:
                for chunk in read():
                    checksum.update(chunk)
                    yield chunk

            blob = await self._server.upload("POST", "/v1/blobs", hashed(), params=self._owner)
            if blob["digest"] != f"sha256:{checksum.hexdigest()}":
                raise Error(f"the server stored something else than was sent, with digest {blob['digest']}")
            return str(blob["digest"])

        return await self._server.persist(attempt, repeat=repeat)


def rereading(mode: int) -> Repeat:
    """Say whether the upload of a file of this mode can be repeated, which that of a pipe cannot."""
    return Repeat.ALWAYS if stat.S_ISREG(mode) else Repeat.UNSENT
