"""The input and output of a background process, over a WebSocket."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from ._errors import Error, OutputLostError, kind_of, refusal
from ._http import Server
from ._patience import Outage
from ._records import Exit, Output, decode
from ._silence import Silence

if TYPE_CHECKING:
    from typing_extensions import Self

_STDERR = 2  # the first byte of a binary message names its stream
_CLOSE_BASE = 4000  # plus an HTTP status, it is the code that closes a WebSocket for a fault
_EOF = json.dumps({"type": "eof"})


class AsyncAttachment:
    """A connection to a process. Iterating yields its output until it ends, across broken connections.

    As with a pipe, output that is not read holds the process up. Closing leaves it running.
    If some output was no longer kept, the iteration ends with OutputLostError.
    """

    _socket: ClientConnection

    def __init__(self, server: Server, route: str, cursor: int) -> None:
        self._server, self._route, self._cursor = server, route, cursor
        self._closed = self._stdin_closed = False
        self._stdin_bytes = 0  # what the process should have had, from anyone
        self.exit: Exit | None = None
        """How the process ended, once all of its output has been read."""
        self.skipped = 0
        """How many bytes of old output the runner no longer had."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        while self.exit is None and (message := await self._receive()) is not None:
            if isinstance(message, str):
                self._obey(self._server.parse(message.encode()))
                continue
            data = message[1:]
            self._cursor += len(data)
            return Output(
                stream="stderr" if message[0] == _STDERR else "stdout", data=data, cursor=self._cursor
            )
        await self.close()
        if self.skipped and self.exit is not None:
            raise OutputLostError(self.skipped)
        raise StopAsyncIteration

    async def write(self, data: str | bytes) -> None:
        """Send input. If a broken connection loses some, this or the reading of the output raises."""
        data = data.encode() if isinstance(data, str) else data
        step = 32 << 10
        for start in range(0, len(data), step):
            message = data[start : start + step]
            await self._send(message)
            self._stdin_bytes += len(message)

    async def close_stdin(self) -> None:
        """End its input."""
        self._stdin_closed = True
        await self._send(_EOF)

    async def resize(self, rows: int, columns: int) -> None:
        """Change the size of its terminal."""
        await self._send(json.dumps({"type": "resize", "terminal": {"rows": rows, "cols": columns}}))

    async def close(self) -> None:
        """Disconnect."""
        self._closed = True
        await self._socket.close()

    def _obey(self, control: dict[str, Any]) -> None:
        if control["type"] == "exit":
            self.exit = decode(Exit, control["exit"])
        elif control["type"] == "skip":
            self.skipped += control["offset"] - self._cursor
            self._cursor = control["offset"]

    async def _send(self, message: str | bytes) -> None:
        try:
            with self._server.watchdog.watching():
                await self._socket.send(message)
        except Silence as error:
            self._socket.transport.abort()
            raise self._server.unreachable(error) from error
        except ConnectionClosed as error:
            raise BrokenPipeError(
                f"write to the process: it has ended, or the connection has: {error}"
            ) from error

    async def _receive(self) -> str | bytes | None:
        outage = Outage(self._server.follow_patience)
        connected = True
        while not self._closed:
            try:
                if not connected:
                    await self._connect()
                with self._server.watchdog.watching():
                    return await self._socket.recv()
            except Silence as error:
                self._socket.transport.abort()
                failure: Error = self._server.unreachable(error)
            except ConnectionClosed as error:
                if error.rcvd and error.rcvd.code > _CLOSE_BASE:
                    status = error.rcvd.code - _CLOSE_BASE
                    raise kind_of(status)(error.rcvd.reason, status) from None
                failure = self._server.unreachable(error)
            except Error as error:
                failure = error
            connected = False
            if not self._closed:
                await outage.sit_out(failure)
        return None

    async def _connect(self) -> None:
        server = self._server
        try:
            opening = connect(
                f"ws{server.name.removeprefix('http')}{self._route}?offset={self._cursor}",
                additional_headers=server.headers,
                ssl=server.tls if server.url.scheme == "https" else None,
                proxy=None if server.is_loopback else True,
                compression=None,
                open_timeout=None,  # the sandbox may have to wake
                ping_timeout=None,  # a pong waits behind output that is not read
                close_timeout=1,  # and so does the answer to a close
                max_size=None,
            )
            with server.watchdog.watching():
                self._socket = await opening
        except InvalidStatus as error:
            answer = error.response
            raise refusal(server.name, answer.status_code, answer.headers, bytes(answer.body)) from None
        except (OSError, EOFError, WebSocketException, Silence) as error:
            raise server.unreachable(error, sent=not isinstance(error, OSError)) from error
        server.reached = True
        await self._resume_input()

    async def _resume_input(self) -> None:
        assert self._socket.response is not None  # the handshake is done
        arrived = int(self._socket.response.headers.get("Rekindle-Stdin-Bytes", "0"))
        if arrived < self._stdin_bytes:
            await self._socket.close()
            raise Error("the connection broke, and some of the process's input was lost with it")
        self._stdin_bytes = arrived
        if self._stdin_closed:
            with suppress(ConnectionClosed):  # the next read meets that too
                await self._socket.send(_EOF)
