"""Tells a server that is silent from one that is only taking its time.

A frozen server's kernel still accepts connections, and a healthy one may say nothing for hours
while a command runs. So while a request is quiet, the server is asked for its health.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
import httpx

# How long a request may be idle before the server is asked.
QUIET = 6.0
# It is asked twice, since this process may itself have been stopped during one try.
PROBES, PROBE_TIMEOUT = 2, 7.0
LIMIT = QUIET + PROBES * PROBE_TIMEOUT


class Silence(httpx.TransportError):
    """The server has answered neither a request nor a check of its health."""

    def __init__(self) -> None:
        super().__init__(f"it has been silent for {LIMIT:.0f}s")


class Watchdog:
    """Watches one server, for all of a client's requests."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._asking = asyncio.Lock()
        self._verdict, self._verdict_at = True, -float("inf")

    @contextmanager
    def watching(self, progress: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Raise Silence in a block that waits for the server, unless progress gives something new."""
        with anyio.CancelScope() as scope:
            watcher = asyncio.create_task(self._watch(scope, progress))
            try:
                yield
            finally:
                watcher.cancel()
        if scope.cancelled_caught:
            raise Silence

    async def _watch(self, scope: anyio.CancelScope, progress: Callable[[], object]) -> None:
        while True:
            before, since = progress(), time.monotonic()
            await asyncio.sleep(QUIET)
            if progress() == before and not await self._answers(since) and progress() == before:
                return scope.cancel()

    async def _answers(self, since: float) -> bool:
        async with self._asking:
            if self._verdict_at < since + (0 if self._verdict else QUIET):
                self._verdict, self._verdict_at = await self._probe(), time.monotonic()
            return self._verdict

    async def _probe(self) -> bool:
        """Take any answer, and a refused connection too: such a server ends its requests itself."""
        for _ in range(PROBES):
            try:
                await self._http.get("/healthz", timeout=PROBE_TIMEOUT)
            except httpx.TimeoutException:
                continue
            except (httpx.HTTPError, RuntimeError):  # the latter, once the client is closed
                pass
            return True
        return False
