"""Following and managing one task."""

from __future__ import annotations

import base64
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from ._address import named_route
from ._errors import NotFoundError, OutputLostError
from ._files import FileReader
from ._http import Server
from ._patience import Repeat, within
from ._records import Event, HostTraffic, Output, TaskStatus, decode
from ._specs import Overrides, document, encode
from ._upload import Uploader

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncTask(FileReader):
    """A task. Its files are the final ones once it has ended, else those of its last checkpoint."""

    def __init__(self, server: Server, id: str) -> None:
        super().__init__(server, "/v1/tasks", id)

    def __repr__(self) -> str:
        return f"<task {self.id}>"

    async def status(self) -> TaskStatus:
        """Return all that is known of the task."""
        return decode(TaskStatus, await self._server.call("GET", self._route))

    async def wait(self, timeout: float | None = None) -> TaskStatus:
        """Return the status once the task has ended, whether it succeeded or not.

        After timeout seconds this raises TimeoutError, and the task goes on.
        """
        return await within(timeout, f"task {self.id}", self._wait())

    async def _wait(self) -> TaskStatus:
        while not (status := await self._patient_status()).ended:
            async for _ in self.events():
                pass
        return status

    async def _patient_status(self) -> TaskStatus:
        ask = partial(self._server.exchange, "GET", self._route)
        return decode(TaskStatus, await self._server.persist(ask, patience=self._server.follow_patience))

    async def events(self, *, after: int = 0) -> AsyncGenerator[Event, None]:
        """Yield the events that follow the seq after, in order and once each, until the task has ended."""
        incarnation = ""

        def resume() -> dict[str, Any]:
            return {"headers": {"Last-Event-ID": str(after)}}

        async with aclosing(self._server.follow(f"{self._route}/events", resume)) as lines:
            async for line in lines:
                if not line.startswith(b"data:"):
                    continue  # an id, which the event repeats, or a keep-alive
                event = decode(Event, self._server.parse(line.removeprefix(b"data:")))
                if incarnation and event.incarnation != incarnation:
                    raise NotFoundError(f"task {self.id} was removed, and its id used again", 404)
                incarnation, after = event.incarnation, event.seq
                yield event

    async def output(
        self, *, follow: bool = True, attempt: int | None = None, after: int = 0, offset: int = 0
    ) -> AsyncGenerator[Output, None]:
        """Yield what the task, or one attempt, wrote: in order, once each, and with follow until it ends.

        A running task waits for a slow reader. If some output is no longer kept, this raises
        OutputLostError after the rest. To go on from a piece, pass its cursor as after, and its offset.
        """
        lost = 0

        def resume() -> dict[str, Any]:
            optional = {name: value for name, value in [("attempt", attempt), ("offset", offset)] if value}
            query = {"format": "jsonl", "follow": follow, "after": after} | optional
            return {"params": query, "headers": {"Rekindle-Keep-Alive": "true"}}

        async with aclosing(self._server.follow(f"{self._route}/logs", resume)) as lines:
            async for line in lines:
                piece = self._server.parse(line)
                after, offset, lost = piece["cursor"], piece.get("offset", 0), lost + piece.get("lost", 0)
                yield decode(Output, piece | {"data": base64.b64decode(piece["data"] or "")})
        if lost:
            raise OutputLostError(lost)

    async def state(self) -> bytes:
        """Return the state of the last checkpoint. Until there is one, this raises NotFoundError."""

        async def attempt() -> bytes:
            async with self._server.open("GET", f"{self._route}/state") as response:
                return await response.aread()

        return await self._server.persist(attempt)

    async def traffic(self) -> list[HostTraffic]:
        """List the hosts that the task has contacted, busiest first. While it runs, this lags by seconds."""
        traffic = await self._server.call("GET", f"{self._route}/traffic")
        return [decode(HostTraffic, host) for host in traffic["hosts"] or ()]

    async def signal(self, name: str, value: Any = None) -> TaskStatus:
        """Send a JSON value, which the task keeps until its program receives a signal of that name.

        The task gets it once, however often an outage has the request repeated.
        If the task has ended, this raises ConflictError.
        """
        route = named_route(f"{self._route}/signals", name, "a signal")
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_hex(16)}
        send = partial(self._server.exchange, "POST", route, content=encode(value), headers=headers)
        return decode(TaskStatus, await self._server.persist(send))

    async def cancel(self) -> TaskStatus:
        """Ask the task to stop. A running one has its grace period to exit, so wait to see it end."""
        return decode(TaskStatus, await self._server.call("POST", f"{self._route}/cancel"))

    async def retry(self, **overrides: Unpack[Overrides]) -> TaskStatus:
        """Run a failed or cancelled task again with fresh budgets, from its last checkpoint if any.

        A task that is queued or retrying takes the overrides, and keeps its place.
        """
        changes = document(overrides)
        if "image" in changes:
            changes = await Uploader(self._server, (await self.status()).spec | changes).resolve(changes)
        return decode(
            TaskStatus, await self._server.call("POST", f"{self._route}/retry", changes, repeat=Repeat.UNSENT)
        )

    async def remove(self) -> None:
        """Delete an ended task with its events, output and files, and free its id."""
        await self._server.call("DELETE", self._route, repeat=Repeat.UNSENT)
