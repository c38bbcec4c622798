"""Background processes in a sandbox."""

from __future__ import annotations

import asyncio

from ._address import route
from ._attachment import AsyncAttachment
from ._http import Server
from ._patience import Repeat, within
from ._records import Exit, ProcessStatus, decode


class AsyncProcess:
    """A background process. It goes on after its sandbox has slept."""

    def __init__(self, server: Server, sandbox_route: str, id: str) -> None:
        self.id = id
        self._server = server
        self._route = route(f"{sandbox_route}/processes", id)

    def __repr__(self) -> str:
        return f"<process {self.id}>"

    async def status(self) -> ProcessStatus:
        """Return its command, and how it ended if it has."""
        return decode(ProcessStatus, await self._server.call("GET", self._route))

    async def wait(self, timeout: float | None = None) -> Exit:
        """Return how it ended. After timeout seconds this raises TimeoutError, and the process goes on."""
        return await within(timeout, f"process {self.id}", self._wait())

    async def _wait(self) -> Exit:
        delay = 0.02
        # Attaching would tell at once, but at the price of downloading all of the output.
        while (ending := (await self.status()).exit) is None:
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, 1)
        return ending

    async def signal(self, name: str = "TERM") -> None:
        """Send it a signal, such as "INT" or "KILL"."""
        await self._server.call("POST", f"{self._route}/signal", {"signal": name}, repeat=Repeat.UNSENT)

    async def remove(self) -> None:
        """Kill it, and forget it and its output."""
        await self._server.call("DELETE", self._route, repeat=Repeat.UNSENT)

    async def attach(self, *, after: int = 0) -> AsyncAttachment:
        """Connect to its input, and to its output from the start or from a piece's cursor."""
        attachment = AsyncAttachment(self._server, f"{self._route}/attach", after)
        await self._server.persist(attachment._connect)
        return attachment
