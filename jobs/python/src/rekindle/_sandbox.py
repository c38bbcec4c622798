"""Commands and files in one sandbox."""

from __future__ import annotations

import asyncio
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._address import image_route
from ._errors import NotFoundError
from ._files import FileReader, StrPath
from ._http import Server
from ._pack import file_chunks, folder_members, pack
from ._patience import Repeat
from ._process import AsyncProcess
from ._records import ExecResult, HostTraffic, Image, PortURL, ProcessStatus, SandboxStatus, decode
from ._specs import Command, ExecSpec, SandboxChange, document, id_or_random
from ._upload import rereading

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncSandbox(FileReader):
    """A machine that lasts as long as it is used. Leaving its `async with` block deletes it."""

    def __init__(self, server: Server, id: str) -> None:
        super().__init__(server, "/v1/sandboxes", id)

    def __repr__(self) -> str:
        return f"<sandbox {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.remove()

    async def status(self) -> SandboxStatus:
        """Return all that is known of the sandbox, without waking it."""
        return decode(SandboxStatus, await self._server.call("GET", self._route))

    async def traffic(self) -> list[HostTraffic]:
        """List the hosts that the sandbox has contacted, busiest first, without waking it."""
        traffic = await self._server.call("GET", f"{self._route}/traffic")
        return [decode(HostTraffic, host) for host in traffic["hosts"] or ()]

    async def tag(self, tags: Mapping[str, str | None]) -> SandboxStatus:
        """Set the given tags, and drop those that are None. The others stay."""
        return await self.change(tags=tags)

    async def change(self, **change: Unpack[SandboxChange]) -> SandboxStatus:
        """Change the given settings, without waking the sandbox.

        public_ports replaces the list, so an empty one makes every port private.
        network replaces the rules, and resets the connections that they do not allow.
        """
        return decode(SandboxStatus, await self._server.call("PATCH", self._route, document(change)))

    async def wake(self) -> SandboxStatus:
        """Wake the sandbox, as any call does, or bring a lost one back from its saved files."""
        return decode(
            SandboxStatus, await self._server.call("POST", f"{self._route}/wake", repeat=Repeat.UNANSWERED)
        )

    async def sleep(self) -> SandboxStatus:
        """Save the sandbox and free its VM. Its processes go on when the next call wakes it."""
        return decode(
            SandboxStatus, await self._server.call("POST", f"{self._route}/sleep", repeat=Repeat.UNANSWERED)
        )

    async def fork(self, id: str | None = None) -> AsyncSandbox:
        """Return a copy with the sandbox's files and processes, once it can run a command.

        The same id again is the same copy. This sandbox stays awake or asleep, and the copy outlives it.
        """
        request = {"id": id_or_random(id)}
        fork = await self._server.call("POST", f"{self._route}/fork", request, repeat=Repeat.UNANSWERED)
        return AsyncSandbox(self._server, fork["id"])

    async def commit(self, name: str) -> Image:
        """Make a named image of the sandbox's image and files, without its processes and settings."""
        return decode(Image, await self._server.call("PUT", image_route(name), {"sandbox": self.id}))

    async def url(self, port: int) -> PortURL:
        """Return a port's URL, with a link that lets a browser in. Using either wakes the sandbox."""
        return decode(PortURL, await self._server.call("POST", f"{self._route}/ports/{port:d}/link"))

    async def remove(self) -> None:
        """Delete the sandbox and its files, unless it is gone already."""
        with suppress(NotFoundError):
            await self._server.call("DELETE", self._route)

    async def exec(self, command: Command, **spec: Unpack[ExecSpec]) -> ExecResult:
        """Run a command to its end. One that fails, times out or runs out of memory raises nothing."""
        request = document(spec, command=command)
        return decode(
            ExecResult, await self._server.call("POST", f"{self._route}/exec", request, repeat=Repeat.UNSENT)
        )

    async def start(
        self,
        command: Command,
        *,
        open_stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        **spec: Unpack[ExecSpec],
    ) -> AsyncProcess:
        """Start a background process.

        With open_stdin, or a terminal of (rows, columns), whoever attaches can write to it.
        """
        size = {"rows": terminal[0], "cols": terminal[1]} if terminal else None
        request = document(spec, command=command, open_stdin=open_stdin, terminal=size)
        started = await self._server.call("POST", f"{self._route}/processes", request, repeat=Repeat.UNSENT)
        return self.process(started["id"])

    def process(self, id: str) -> AsyncProcess:
        """Return a background process, with no request. The sandbox's own command is "service"."""
        return AsyncProcess(self._server, self._route, id)

    async def processes(self) -> list[ProcessStatus]:
        """List the background processes, ended ones too, and the daemons that commands have left behind."""
        listing = await self._server.call("GET", f"{self._route}/processes")
        return [decode(ProcessStatus, process) for process in listing["processes"] or ()]

    async def write_file(self, path: StrPath, content: str | bytes, *, mode: int | None = None) -> None:
        """Replace a file at once, making the folders above it. Text is written as UTF-8."""
        data = content.encode() if isinstance(content, str) else content
        await self._put(path, lambda: [data], params={} if mode is None else {"mode": f"{mode:o}"})

    async def upload(self, source: StrPath, path: StrPath) -> None:
        """Copy a local file to the file path, or a local folder's content into that folder."""
        local = Path(source)
        mode = (await asyncio.to_thread(local.stat)).st_mode
        if stat.S_ISDIR(mode):
            await self._put(
                path,
                lambda: pack(folder_members(local, dated=True)),
                params={"unpack": True},
                headers={"Content-Type": "application/x-tar"},
            )
        else:
            query = {"mode": f"{mode & 0o777:o}"}
            await self._put(path, lambda: file_chunks(local), repeat=rereading(mode), params=query)

    async def remove_file(self, path: StrPath, *, recursive: bool = False) -> None:
        """Delete a file, a link or a folder, which must be empty unless recursive is set."""
        await self._server.call("DELETE", self._file_route(path), repeat=Repeat.UNSENT, recursive=recursive)

    async def _put(
        self,
        path: StrPath,
        read: Callable[[], Iterable[bytes]],
        *,
        repeat: Repeat = Repeat.ALWAYS,
        **options: Any,
    ) -> None:
        route = self._file_route(path)
        await self._server.persist(
            lambda: self._server.upload("PUT", route, read(), **options), repeat=repeat
        )
