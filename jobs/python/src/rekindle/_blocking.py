"""The blocking client. Each class has the calls of its asynchronous namesake, and no logic of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._attachment import AsyncAttachment
from ._bridge import Blocking, calling, iterate, iterating, wrapping
from ._client import AsyncClient
from ._process import AsyncProcess
from ._records import Exit, Output
from ._sandbox import AsyncSandbox
from ._task import AsyncTask

if TYPE_CHECKING:
    from typing_extensions import Self


class Task(Blocking[AsyncTask]):
    """A task. Its files are the final ones once it has ended, else those of its last checkpoint."""

    status = calling(AsyncTask.status)
    wait = calling(AsyncTask.wait)
    events = iterating(AsyncTask.events)
    output = iterating(AsyncTask.output)
    state = calling(AsyncTask.state)
    traffic = calling(AsyncTask.traffic)
    signal = calling(AsyncTask.signal)
    cancel = calling(AsyncTask.cancel)
    retry = calling(AsyncTask.retry)
    remove = calling(AsyncTask.remove)
    read_bytes = calling(AsyncTask.read_bytes)
    read_text = calling(AsyncTask.read_text)
    list_files = calling(AsyncTask.list_files)
    download = calling(AsyncTask.download)

    @property
    def id(self) -> str:
        return self._inner.id


class Attachment(Blocking[AsyncAttachment]):
    """A connection to a process. Iterating yields its output until it ends, across broken connections.

    As with a pipe, output that is not read holds the process up. Closing leaves it running.
    """

    write = calling(AsyncAttachment.write)
    close_stdin = calling(AsyncAttachment.close_stdin)
    resize = calling(AsyncAttachment.resize)
    close = calling(AsyncAttachment.close)

    @property
    def exit(self) -> Exit | None:
        """How the process ended, once all of its output has been read."""
        return self._inner.exit

    @property
    def skipped(self) -> int:
        """How many bytes of old output the runner no longer had."""
        return self._inner.skipped

    def __iter__(self) -> Iterator[Output]:
        return iterate(self._inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Process(Blocking[AsyncProcess]):
    """A background process. It goes on after its sandbox has slept."""

    status = calling(AsyncProcess.status)
    wait = calling(AsyncProcess.wait)
    signal = calling(AsyncProcess.signal)
    remove = calling(AsyncProcess.remove)
    attach = wrapping(AsyncProcess.attach, Attachment)

    @property
    def id(self) -> str:
        return self._inner.id


class Sandbox(Blocking[AsyncSandbox]):
    """A machine that lasts as long as it is used. Leaving its `with` block deletes it."""

    status = calling(AsyncSandbox.status)
    traffic = calling(AsyncSandbox.traffic)
    tag = calling(AsyncSandbox.tag)
    change = calling(AsyncSandbox.change)
    sleep = calling(AsyncSandbox.sleep)
    wake = calling(AsyncSandbox.wake)
    fork = wrapping(AsyncSandbox.fork, lambda fork: Sandbox(fork))  # the class has no name yet
    commit = calling(AsyncSandbox.commit)
    url = calling(AsyncSandbox.url)
    remove = calling(AsyncSandbox.remove)
    exec = calling(AsyncSandbox.exec)
    start = wrapping(AsyncSandbox.start, Process)
    processes = calling(AsyncSandbox.processes)
    read_bytes = calling(AsyncSandbox.read_bytes)
    read_text = calling(AsyncSandbox.read_text)
    list_files = calling(AsyncSandbox.list_files)
    download = calling(AsyncSandbox.download)
    write_file = calling(AsyncSandbox.write_file)
    upload = calling(AsyncSandbox.upload)
    remove_file = calling(AsyncSandbox.remove_file)

    @property
    def id(self) -> str:
        return self._inner.id

    def process(self, id: str) -> Process:
        """Return a background process, with no request. The sandbox's own command is "service"."""
        return Process(self._inner.process(id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Client(Blocking[AsyncClient]):
    """Calls one Rekindle server, or several behind one address, from any number of threads.

    The arguments default to $REKINDLE_URL, $REKINDLE_TOKEN and $REKINDLE_CA_FILE.
    Once it has reached the server, a client waits out an outage of up to patience
    seconds: by default 30 for a call, and 600 when following or waiting.
    """

    submit = wrapping(AsyncClient.submit, Task)
    tasks = iterating(AsyncClient.tasks)
    create_sandbox = wrapping(AsyncClient.create_sandbox, Sandbox)
    sandboxes = iterating(AsyncClient.sandboxes)
    set_image = calling(AsyncClient.set_image)
    image = calling(AsyncClient.image)
    images = iterating(AsyncClient.images)
    remove_image = calling(AsyncClient.remove_image)
    set_secret = calling(AsyncClient.set_secret)
    secret = calling(AsyncClient.secret)
    secrets = iterating(AsyncClient.secrets)
    remove_secret = calling(AsyncClient.remove_secret)
    set_schedule = calling(AsyncClient.set_schedule)
    schedule = calling(AsyncClient.schedule)
    schedules = iterating(AsyncClient.schedules)
    pause_schedule = calling(AsyncClient.pause_schedule)
    resume_schedule = calling(AsyncClient.resume_schedule)
    run_schedule = wrapping(AsyncClient.run_schedule, Task)
    remove_schedule = calling(AsyncClient.remove_schedule)
    whoami = calling(AsyncClient.whoami)
    webhook_secret = calling(AsyncClient.webhook_secret)
    close = calling(AsyncClient.close)

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float | None = None,
    ) -> None:
        super().__init__(AsyncClient(url, token=token, ca_file=ca_file, patience=patience))

    def task(self, id: str) -> Task:
        """Return a task, with no request."""
        return Task(self._inner.task(id))

    def sandbox(self, id: str) -> Sandbox:
        """Return a sandbox, with no request."""
        return Sandbox(self._inner.sandbox(id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
