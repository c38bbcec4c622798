"""Requests to the server, and patience with its outages."""

from __future__ import annotations

import asyncio
import json
import socket
import threading
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import httpx

from ._address import is_loopback, parse_url, trusting
from ._errors import Error, UnreachableError, refusal
from ._patience import Outage, Repeat
from ._silence import LIMIT, Silence, Watchdog
from ._specs import encode

T = TypeVar("T")

# An exec, an upload or the waking of a sandbox takes as long as it takes, unless the server is silent.
_TIMEOUT = httpx.Timeout(None, connect=10)
# A follower loses nothing by asking again, which is how it leaves a dead connection.
# It gets a keep-alive every five seconds.
_FOLLOW_TIMEOUT = httpx.Timeout(LIMIT, connect=10)
# A server that hangs up on each follower sooner than this has not recovered.
_STEADY = 5
# Further uploads wait their turn.
_MAX_UPLOADS = 64


class _WatchedStream(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, watchdog: Watchdog) -> None:
        self._stream, self._watchdog = stream, watchdog

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            with self._watchdog.watching():
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Server:
    """One server's address, and the connections to it."""

    def __init__(self, url: str, token: str, ca_file: str | None, patience: float | None) -> None:
        self.url = parse_url(url)
        self.name = str(self.url.copy_with(userinfo=b"")).rstrip("/")
        self.is_loopback = is_loopback(self.url.host)
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token holds a line break or another character that no token has")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.tls = trusting(ca_file)
        self.call_patience = 30 if patience is None else patience
        self.follow_patience = 600 if patience is None else patience
        self.reached = False  # the address is right, so a refused connection is an outage
        settings: dict[str, Any] = {
            "base_url": self.url,
            "headers": self.headers,
            "verify": self.tls,
            "timeout": _TIMEOUT,
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            "trust_env": not self.is_loopback,  # a proxy's loopback is not ours
        }
        self._http, self._upload_http = httpx.AsyncClient(**settings), httpx.Client(**settings)
        self._upload_threads = ThreadPoolExecutor(_MAX_UPLOADS, "rekindle-upload")
        self._upload_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self.watchdog = Watchdog(self._http)

    async def close(self) -> None:
        self._upload_threads.shutdown(wait=False, cancel_futures=True)
        self._end_uploads()
        self._upload_http.close()
        await self._http.aclose()

    @asynccontextmanager
    async def open(self, method: str, path: str, **options: Any) -> AsyncIterator[httpx.Response]:
        """Make one request, with httpx's options, and yield a successful answer before its body is read."""
        with self._transport_errors():
            with self.watchdog.watching():
                response = await self._http.send(
                    self._http.build_request(method, path, **options), stream=True
                )
            try:
                assert isinstance(response.stream, httpx.AsyncByteStream)  # as the client is
                response.stream = _WatchedStream(response.stream, self.watchdog)
                if not response.is_success:
                    await response.aread()
                self._check(response)
                yield response
            finally:
                await response.aclose()

    async def exchange(self, method: str, path: str, **options: Any) -> Any:
        """Make one request, and return its answer's JSON, if it has any."""
        async with self.open(method, path, **options) as response:
            body = await response.aread()
        return self.parse(body) if body else None

    async def upload(self, method: str, path: str, chunks: Iterable[bytes], **options: Any) -> Any:
        """Exchange a request whose body is large, or comes from the disk.

        It takes a thread and a blocking socket. A server that refuses an upload hangs
        up, and asyncio meets the failed write by dropping the refusal unread.
        """
        abandoned, sent = threading.Event(), 0

        def body() -> Iterator[bytes]:
            nonlocal sent
            for chunk in chunks:
                sent += len(chunk)
                if abandoned.is_set():
                    raise asyncio.CancelledError  # to return would pass a part off as the whole
                yield chunk

        options.update(content=body(), extensions={"trace": self._note_socket})
        send = partial(self._upload_http.request, method, path, **options)
        try:
            with self._transport_errors(), self.watchdog.watching(lambda: sent):
                response = await asyncio.wrap_future(self._upload_threads.submit(send))
        except UnreachableError as error:
            if isinstance(error.__cause__, Silence):
                self._end_uploads()
            raise
        finally:
            abandoned.set()
        self._check(response)
        return self.parse(response.content) if response.content else None

    def _note_socket(self, step: str, details: dict[str, Any]) -> None:
        if step.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._upload_sockets.add(details["return_value"].get_extra_info("socket"))

    def _end_uploads(self) -> None:
        """Free the threads that wait for the server. Python would not exit without them."""
        for connection in self._upload_sockets.copy():
            with suppress(OSError):  # it is closed already
                connection.shutdown(socket.SHUT_RDWR)

    async def call(
        self, method: str, path: str, body: Any = None, *, repeat: Repeat = Repeat.ALWAYS, **query: Any
    ) -> Any:
        """Exchange JSON through an outage."""
        options: dict[str, Any] = {"params": query}
        if body is not None:
            options.update(content=encode(body), headers={"Content-Type": "application/json"})
        return await self.persist(lambda: self.exchange(method, path, **options), repeat=repeat)

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], *, repeat: Repeat = Repeat.ALWAYS, patience: float = 0
    ) -> T:
        """Repeat attempt through an outage, for a call's patience unless a longer one is given."""
        outage = Outage(max(patience, self.call_patience), repeat)
        while True:
            try:
                return await attempt()
            except Error as error:
                await self._sit_out(outage, error)

    async def follow(self, path: str, resume: Callable[[], dict[str, Any]]) -> AsyncGenerator[bytes, None]:
        """Yield each whole line of a stream, asking again with resume's options after a break.

        The server cuts the connection when it fails or stops, so a stream that ends cleanly is complete.
        """
        outage = Outage(self.follow_patience)
        while True:
            opened = None
            try:
                async with self.open("GET", path, timeout=_FOLLOW_TIMEOUT, **resume()) as response:
                    opened, rest = time.monotonic(), b""
                    async for chunk in response.aiter_bytes():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for line in lines:
                            outage.end()
                            if line:  # or it is a keep-alive, or ends an event
                                yield line
                if not rest:
                    return
                raise self.unreachable(EOFError("the answer was cut off"))
            except Error as error:
                if opened is not None and time.monotonic() - opened > _STEADY:
                    outage.end()
                await self._sit_out(outage, error)

    async def _sit_out(self, outage: Outage, error: Error) -> None:
        """Return when it is time to try again. An address that has never answered is reported at once."""
        unsent = isinstance(error, UnreachableError) and not error.sent
        if not self.reached and (unsent or isinstance(error.__cause__, Silence)):
            raise error
        await outage.sit_out(error)

    def _check(self, response: httpx.Response) -> None:
        self.reached = True
        if not response.is_success:
            raise refusal(self.name, response.status_code, response.headers, response.content)

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise self.unreachable(error, sent) from error

    def parse(self, data: bytes) -> Any:
        try:
            return json.loads(data)
        except ValueError as error:
            raise Error(f"{self.name} does not answer as a Rekindle server does: {error}") from error

    def unreachable(self, cause: Exception, sent: bool = True) -> UnreachableError:
        if isinstance(cause, httpx.ReadTimeout):
            cause = Silence()
        message = f"cannot reach the server at {self.name}: {str(cause) or type(cause).__name__}"
        if not (sent or self.reached):
            message += "; start one with `rekindle dev`, or set REKINDLE_URL to the address of yours"
        return UnreachableError(message, sent)
