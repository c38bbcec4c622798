"""Creating and finding tasks, sandboxes, named images, secrets and schedules."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._address import DEFAULT_URL, image_route, schedule_route, secret_route
from ._errors import InvalidError
from ._http import Server
from ._patience import Repeat
from ._records import (
    Identity,
    Image,
    Overlap,
    SandboxState,
    SandboxStatus,
    Schedule,
    Secret,
    TaskState,
    TaskStatus,
    decode,
)
from ._sandbox import AsyncSandbox
from ._specs import Command, SandboxSpec, TaskRef, TaskSpec, document, id_of, id_or_random
from ._task import AsyncTask
from ._upload import Uploader

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncClient:
    """Calls one Rekindle server, or several behind one address, from one event loop.

    The arguments default to $REKINDLE_URL, $REKINDLE_TOKEN and $REKINDLE_CA_FILE.
    Once it has reached the server, a client waits out an outage of up to patience
    seconds: by default 30 for a call, and 600 when following or waiting.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float | None = None,
    ) -> None:
        self._server = Server(
            (url or os.environ.get("REKINDLE_URL") or DEFAULT_URL).strip(),
            (os.environ.get("REKINDLE_TOKEN", "") if token is None else token).strip(),
            ca_file or os.environ.get("REKINDLE_CA_FILE"),
            patience,
        )

    def __repr__(self) -> str:
        return f"<client of {self._server.name}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections. Tasks and sandboxes go on."""
        await self._server.close()

    async def submit(self, image: str, command: Command | None = None, **spec: Unpack[TaskSpec]) -> AsyncTask:
        """Have the server accept a task. The same id and spec again is the same task.

        Under files, a str is a file's text, a Path is a local file or folder to upload, and
        {"task": TASK, "path": PATH} is one of another task's final files.
        A local image is uploaded too, unless the runners can read it.
        """
        task = await self._prepare(document(spec, image=image, command=command))
        return self.task((await self._server.call("POST", "/v1/tasks", task))["id"])

    def task(self, id: str) -> AsyncTask:
        """Return a task, with no request."""
        return AsyncTask(self._server, id)

    async def tasks(
        self,
        *,
        state: TaskState | None = None,
        tags: Mapping[str, str] | None = None,
        owner: str | None = None,
        parent: TaskRef | None = None,
    ) -> AsyncGenerator[TaskStatus, None]:
        """Yield the tasks that match all that is given, newest first."""
        parent = None if parent is None else id_of(parent)
        async for found in self._list("tasks", tags, state=state, owner=owner, parent=parent):
            yield decode(TaskStatus, found)

    async def create_sandbox(
        self, image: str | None = None, command: Command | None = None, **spec: Unpack[SandboxSpec]
    ) -> AsyncSandbox:
        """Return a sandbox once it can run a command. The same id and spec again is the same sandbox.

        The command, if any, runs as a service. A fleet with no room raises UnavailableError at once.
        """
        if spec.get("from_task") and (image or spec.get("files")):
            # Uploads depend on the owner and the queue, which the task supplies.
            task = (await self.task(spec["from_task"]).status()).spec
            spec.setdefault("owner", task.get("owner", "default"))
            spec.setdefault("queue", task.get("queue", "default"))
        sandbox = await self._prepare(document(spec, image=image, command=command))
        created = await self._server.call("POST", "/v1/sandboxes", sandbox, repeat=Repeat.UNANSWERED)
        return self.sandbox(created["id"])

    def sandbox(self, id: str) -> AsyncSandbox:
        """Return a sandbox, with no request."""
        return AsyncSandbox(self._server, id)

    async def sandboxes(
        self, *, state: SandboxState | None = None, tags: Mapping[str, str] | None = None
    ) -> AsyncGenerator[SandboxStatus, None]:
        """Yield the sandboxes that match all that is given, newest first."""
        async for found in self._list("sandboxes", tags, state=state):
            yield decode(SandboxStatus, found)

    async def set_image(self, name: str, image: str, *, owner: str | None = None) -> Image:
        """Give an image a name, which the owner's tasks and sandboxes then use as "named:NAME".

        A local image is uploaded, so that the name outlasts its path. The owner defaults to the token's.
        """
        route, whose = image_route(name), document({"owner": owner})
        spec = await Uploader(self._server, whose, always=True).resolve({"image": image})
        return decode(Image, await self._server.call("PUT", route, spec, **whose))

    async def image(self, name: str, *, owner: str | None = None) -> Image:
        """Return a named image."""
        return decode(Image, await self._server.call("GET", image_route(name), **document({"owner": owner})))

    async def images(self, *, owner: str | None = None) -> AsyncGenerator[Image, None]:
        """Yield the named images, newest first."""
        async for found in self._list("images", None, owner=owner):
            yield decode(Image, found)

    async def remove_image(self, name: str, *, owner: str | None = None) -> None:
        """Delete a name. Tasks and sandboxes that have begun with its image keep that."""
        whose = document({"owner": owner})
        await self._server.call("DELETE", image_route(name), repeat=Repeat.UNSENT, **whose)

    async def set_secret(
        self,
        name: str,
        value: str,
        *,
        hosts: Sequence[str] | None = None,
        headers: Sequence[str] | None = None,
        expose: bool = False,
        owner: str | None = None,
    ) -> Secret:
        """Store a secret, which the owner's tasks and sandboxes then list under secrets.

        With hosts, the guest gets a placeholder, and its HTTPS requests to those hosts get the value
        in the given headers, or the usual ones for credentials. With expose, the guest gets the value.
        With neither, this rotates a secret that exists: it gets the new value, and keeps the rest.
        """
        route = secret_route(name)
        if re.search(r"[\ud800-\udfff]", value):  # a UnicodeEncodeError would hold the value
            raise InvalidError("value: must be text that UTF-8 can encode", 422, "value")
        spec = document({"value": value, "hosts": hosts, "headers": headers, "expose": expose})
        return decode(Secret, await self._server.call("PUT", route, spec, **document({"owner": owner})))

    async def secret(self, name: str, *, owner: str | None = None) -> Secret:
        """Return all of a secret but its value."""
        whose = document({"owner": owner})
        return decode(Secret, await self._server.call("GET", secret_route(name), **whose))

    async def secrets(self, *, owner: str | None = None) -> AsyncGenerator[Secret, None]:
        """Yield the secrets without their values, the last to be set first."""
        async for found in self._list("secrets", None, owner=owner):
            yield decode(Secret, found)

    async def remove_secret(self, name: str, *, owner: str | None = None) -> None:
        """Delete a secret. Requests that carry its placeholder then fail."""
        whose = document({"owner": owner})
        await self._server.call("DELETE", secret_route(name), repeat=Repeat.UNSENT, **whose)

    async def set_schedule(
        self,
        name: str,
        cron: str,
        image: str,
        command: Command | None = None,
        *,
        timezone: str | None = None,
        overlap: Overlap | None = None,
        **spec: Unpack[TaskSpec],
    ) -> Schedule:
        """Submit a task at each time that cron gives, with the tag schedule=NAME. It replaces any so named.

        The task is as for submit, with no id and no start_at. Its local files are uploaded now.
        The timezone defaults to UTC, and overlap to "skip". A paused schedule stays paused.
        """
        route, task = schedule_route(name), document(spec, image=image, command=command)
        task = await Uploader(self._server, task).resolve(task)
        schedule = document({"cron": cron, "timezone": timezone, "overlap": overlap, "task": task})
        return decode(Schedule, await self._server.call("PUT", route, schedule))

    async def schedule(self, name: str, *, owner: str | None = None) -> Schedule:
        """Return a schedule."""
        return decode(Schedule, await self._call_schedule("GET", name, owner))

    async def schedules(self, *, owner: str | None = None) -> AsyncGenerator[Schedule, None]:
        """Yield the schedules, newest first."""
        async for found in self._list("schedules", None, owner=owner):
            yield decode(Schedule, found)

    async def pause_schedule(self, name: str, *, owner: str | None = None) -> Schedule:
        """Keep a schedule from making tasks."""
        return decode(Schedule, await self._call_schedule("POST", name, owner, "/pause"))

    async def resume_schedule(self, name: str, *, owner: str | None = None) -> Schedule:
        """End a pause. The times that passed meanwhile make no task."""
        return decode(Schedule, await self._call_schedule("POST", name, owner, "/resume"))

    async def run_schedule(self, name: str, *, owner: str | None = None) -> AsyncTask:
        """Submit a schedule's task now. If its rule for overlap forbids that, this raises ConflictError."""
        return self.task((await self._call_schedule("POST", name, owner, "/run", Repeat.UNSENT))["id"])

    async def remove_schedule(self, name: str, *, owner: str | None = None) -> None:
        """Delete a schedule. The tasks that it has made stay."""
        await self._call_schedule("DELETE", name, owner, repeat=Repeat.UNSENT)

    async def webhook_secret(self, *, owner: str | None = None) -> str:
        """Return the secret that signs an owner's webhooks, as a Standard Webhooks library takes it."""
        found = await self._server.call("GET", "/v1/webhook-secret", **document({"owner": owner}))
        return str(found["secret"])

    async def whoami(self) -> Identity:
        """Say whose token the client has."""
        return decode(Identity, await self._server.call("GET", "/v1/whoami"))

    async def _call_schedule(
        self, method: str, name: str, owner: str | None, action: str = "", repeat: Repeat = Repeat.ALWAYS
    ) -> Any:
        whose = document({"owner": owner})
        return await self._server.call(method, schedule_route(name) + action, repeat=repeat, **whose)

    async def _prepare(self, spec: dict[str, Any]) -> dict[str, Any]:
        spec["id"] = id_or_random(spec.get("id"))
        return await Uploader(self._server, spec).resolve(spec)

    async def _list(
        self, kind: str, tags: Mapping[str, str] | None, **filters: str | None
    ) -> AsyncGenerator[dict[str, Any], None]:
        query = document(filters, tag=[f"{key}={value}" for key, value in (tags or {}).items()])
        while True:
            page = await self._server.call("GET", f"/v1/{kind}", **query)
            for found in page[kind] or ():
                yield found
            if not page["next"]:
                return
            query["cursor"] = page["next"]
