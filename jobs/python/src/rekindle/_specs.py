"""The keyword arguments that describe tasks, sandboxes and commands. The server checks their values."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from ._errors import InvalidError

if TYPE_CHECKING:
    from ._blocking import Task
    from ._task import AsyncTask

# A string runs under /bin/sh -c.
Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
# Seconds, or a text with a unit such as "10m".
Duration: TypeAlias = float | timedelta | str
# A task, or its id.
TaskRef: TypeAlias = "str | Task | AsyncTask"
# A text, bytes, a local file or folder, or as in a task file:
# {"from": PATH}, {"blob": DIGEST} or {"task": TASK, "path": PATH}.
File: TypeAlias = str | bytes | os.PathLike[str] | Mapping[str, TaskRef]
Network: TypeAlias = Literal["public", "none"] | Mapping[str, Sequence[str]]

_DURATIONS = {
    "timeout",
    "stall_timeout",
    "stop_grace_period",
    "checkpoint_every",
    "snapshot_every",
    "idle_timeout",
}


class _MachineSpec(TypedDict, total=False):
    id: str
    workdir: str
    user: str
    env: Mapping[str, str]
    files: Mapping[str, File]
    secrets: Sequence[str]
    vcpus: int
    disk: str
    memory: str
    max_memory: str
    persist: Literal["all"] | Sequence[str]
    network: Network
    owner: str
    tags: Mapping[str, str]
    queue: str
    checkpoint_every: Duration


class Concurrency(TypedDict, total=False):
    key: str
    limit: int


class TaskSpec(_MachineSpec, total=False):
    entrypoint: Command
    input: Any
    on_oom: Literal["task", "process"]
    timeout: Duration
    stall_timeout: Duration
    stop_grace_period: Duration
    retries: int
    retry_on_exit: bool | Sequence[int]
    snapshot_every: Duration
    priority: int
    start_at: datetime | str
    after: Sequence[TaskRef]
    concurrency: Concurrency
    webhook: str


class Overrides(TypedDict, total=False):
    memory: str
    max_memory: str
    timeout: Duration
    env: Mapping[str, str]
    image: str
    command: Command
    queue: str
    disk: str
    stall_timeout: Duration


class SandboxSpec(_MachineSpec, total=False):
    from_task: str
    start: bool
    idle_timeout: Duration
    on_idle: Literal["sleep", "delete"]
    public_ports: Sequence[int]


class SandboxChange(TypedDict, total=False):
    idle_timeout: Duration
    public_ports: Sequence[int]
    network: Network
    tags: Mapping[str, str | None]


class ExecSpec(TypedDict, total=False):
    env: Mapping[str, str]
    workdir: str
    user: str
    stdin: str
    timeout: Duration


def document(spec: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    """Return a spec in the forms that the server reads."""
    return {key: _field(key, value) for key, value in {**spec, **more}.items() if value is not None}


def _field(key: str, value: Any) -> Any:
    if key in _DURATIONS:
        return _with_unit(value)
    if key == "after":
        return [value] if isinstance(value, str) else [id_of(task) for task in value]
    if key == "start_at" and isinstance(value, datetime):
        if value.utcoffset() is None:
            raise InvalidError("start_at: needs a time zone, as datetime.now(timezone.utc) has", 422, key)
        return value.astimezone(timezone.utc).isoformat()
    return value


def id_of(task: TaskRef) -> str:
    return task if isinstance(task, str) else task.id


def id_or_random(id: str | None) -> str:
    """Name what a request creates, so that one whose answer was lost is safe to repeat."""
    return id or secrets.token_hex(8)


def encode(body: Any) -> bytes:
    """Return a request as JSON, in which paths and any kind of mapping may appear."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"{type(value).__name__} cannot be sent as JSON")

    return json.dumps(
        body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
    ).encode()


def _with_unit(duration: Duration) -> str:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return duration if isinstance(duration, str) else f"{duration:.6f}s"
