"""One IPython process, from its start to its end."""

import asyncio
import contextlib
import queue
import signal
import sys
import tempfile
from collections.abc import AsyncIterator

import zmq
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from .events import Message

_POLL_SECONDS = 0.25
_COMMAND = [
    sys.executable,
    "-m",
    "ipykernel_launcher",
    "--f={connection_file}",
    "--InteractiveShell.colors=NoColor",
    # The history is a database in the home folder, which the sandbox would save after every cell.
    "--HistoryManager.enabled=False",
]


class _Manager(AsyncKernelManager):
    # Looking the kernel up would import all of IPython into this process too.
    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(argv=_COMMAND, language="python")


class KernelDied(Exception):
    """The process ended, or never started."""


class Kernel:
    """It starts in the background, and is not started again once it has died."""

    def __init__(self, cwd: str) -> None:
        # Unix sockets leave every port to the user's programs.
        self._folder = tempfile.TemporaryDirectory(prefix="kernel-", ignore_cleanup_errors=True)
        self._manager = _Manager(
            transport="ipc",
            ip=f"{self._folder.name}/socket",
            connection_file=f"{self._folder.name}/kernel.json",
        )
        self._in_use = asyncio.Lock()
        self._client = asyncio.create_task(self._start(cwd))

    async def _start(self, cwd: str) -> AsyncKernelClient:
        try:
            await self._manager.start_kernel(cwd=cwd)
        except OSError as error:
            raise KernelDied(f"could not start: {error}") from error
        client = self._manager.client()
        # Past its default limit, ZeroMQ drops messages, even the one that ends a cell.
        client.context.setsockopt(zmq.RCVHWM, 0)
        client.start_channels(stdin=False, hb=False, control=False)
        try:
            await client.wait_for_ready()
        except RuntimeError as error:
            _disconnect(client)
            raise KernelDied("exited as it started") from error
        return client

    async def ready(self) -> None:
        await asyncio.shield(self._client)

    async def run(self, code: str, abandoned: asyncio.Event) -> AsyncIterator[Message]:
        """Yields what a cell puts out, and interrupts it once `abandoned` is set."""
        async with self._connection() as client:
            if abandoned.is_set():
                return
            request = client.execute(code, allow_stdin=False, stop_on_error=False)
            begun = interrupted = False
            async for message in self._replies(client, request):
                if message:
                    # A kernel ignores an interrupt that comes before it has taken up the cell.
                    begun = begun or message["msg_type"] == "execute_input"
                    yield message
                if abandoned.is_set() and begun and not interrupted:
                    interrupted = True
                    await self._manager.interrupt_kernel()

    async def run_silently(self, code: str) -> None:
        """Runs code that is not counted as a cell."""
        async with self._connection() as client:
            async for _ in self._replies(client, client.execute(code, silent=True, allow_stdin=False)):
                pass

    async def stop(self) -> None:
        """Kills the process. A cell that is running ends with KernelDied."""
        try:
            client = await self._client
        except KernelDied:
            client = None
        if await self._manager.is_alive():
            await self._manager.signal_kernel(signal.SIGKILL)
        async with self._in_use:
            if client:
                _disconnect(client)
            if self._manager.has_kernel:
                await self._manager.shutdown_kernel(now=True)
            self._folder.cleanup()

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[AsyncKernelClient]:
        client = await asyncio.shield(self._client)
        async with self._in_use:
            await self._check_alive()
            yield client

    async def _replies(self, client: AsyncKernelClient, request: str) -> AsyncIterator[Message | None]:
        """Yields the messages about a request until it is done, and None after each silent interval."""
        while True:
            try:
                message = await client.get_iopub_msg(timeout=_POLL_SECONDS)
            except queue.Empty:
                await self._check_alive()
                yield None
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            yield message
        # These repeat what was published, but would pile up unread.
        while await client.shell_channel.msg_ready():
            await client.get_shell_msg()

    async def _check_alive(self) -> None:
        if not await self._manager.is_alive():
            raise KernelDied("exited, ran out of memory or was stopped")


def _disconnect(client: AsyncKernelClient) -> None:
    client.context.destroy(linger=0)
